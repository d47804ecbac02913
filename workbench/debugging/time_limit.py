"""Stops a call of the user's function that does not end, at a point that the user did not choose.

A signal would not do: only the main thread gets one, and Jupyter may handle a widget's messages in
another. So a second thread has Python raise an exception in the first, as an interrupt does.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
#: The function may catch the exception, so it is raised again after this many seconds.
_AGAIN_AFTER = 0.2


class OutOfTime(Exception):
    """A call was stopped. The traceback shows where it was."""


def within(seconds: float, run: Callable[[], T]) -> T:
    """``run()``, or `OutOfTime` after `seconds`. One long call of compiled code ends first."""

    class Stop(BaseException):
        """No ``except Exception`` catches it, and neither does another `within`."""

    thread, ended, is_running = ctypes.c_ulong(threading.get_ident()), threading.Event(), True

    def watch() -> None:
        ended.wait(seconds)
        while is_running:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(Stop))
            ended.wait(_AGAIN_AFTER)

    watcher = threading.Thread(target=watch, daemon=True)
    try:
        try:
            watcher.start()
            return run()
        finally:
            is_running = False  # First, since Python can raise `Stop` in any call.
            ended.set()
            watcher.join()  # A last `Stop` arrives here, and not in the caller's code.
            del watcher  # Freed later, it would run a callback, in which Python ignores a `Stop`.
    except Stop as stop:
        message = f"It was stopped after {seconds:.3g} s."
        raise OutOfTime(message).with_traceback(stop.__traceback__) from None
