"""Locks that a forked child can take, even if another thread of its parent held them."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def fork_safe_lock() -> threading.RLock:
    """A re-entrant lock. What it protects must be usable after a holder stops at any point."""
    _locks.add(lock := threading.RLock())
    return lock


def cached_property(method: Callable[[Any], T]) -> functools.cached_property[T]:
    """Python 3.11 gives each cached property one lock for all instances."""
    cached = functools.cached_property(method)
    cached.lock = fork_safe_lock()  # type: ignore[attr-defined]
    return cached


def _after_fork() -> None:
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
