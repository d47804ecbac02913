"""Lets Numba and LLVM work undisturbed by other threads, by signals and by a fork.

Neither survives an exception at an arbitrary point. A KeyboardInterrupt is lost in their
finalizers and callbacks, and one that comes while Numba is imported leaves it unusable. A
child that is forked during an import or a compile inherits locks that nobody will release.
"""

from __future__ import annotations

import contextlib
import logging  # noqa: F401  Its fork handler takes a lock that Numba needs, so it must run after ours.
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

#: The signals whose handlers commonly raise: interrupts, time limits and requests to end.
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGALRM", "SIGTERM") if hasattr(signal, name)
]
_lock = threading.RLock()


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    """Call Python's signal handlers when the block ends, and not inside it."""
    if threading.current_thread() is not threading.main_thread():  # Handlers run only there.
        yield
        return
    handlers = {number: x for number in _SIGNALS if callable(x := signal.getsignal(number))}
    arrived: dict[int, Any] = {}
    is_open = True

    def defer(number: int, frame: Any) -> None:
        if is_open:
            arrived[number] = frame
        else:  # Another signal's handler raised before this one's was put back.
            handlers[number](number, frame)

    try:
        for number in handlers:
            signal.signal(number, defer)
        yield
    finally:
        is_open = False
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number, frame in arrived.items():
            handlers[number](number, frame)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """A block that runs in one thread at a time. Signals and forks wait for its end."""
    with _lock, signals_deferred():
        yield


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _lock.acquire(),
        after_in_parent=lambda: _lock.release(),
        after_in_child=_in_child,
    )
