"""Starts the worker threads, which then run `runtime.threads.SERVE` without the GIL."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import os
from typing import Any

import numpy as np

from workbench.compiler.compile_lock import compiling
from workbench.compiler.cpu import abi, library
from workbench.compiler.cpu.processor import threads
from workbench.compiler.cpu.runtime.threads import SERVE, TAKE_TASKS

_api: Any = ctypes.pythonapi
_memory = np.zeros(abi.POOL_WORDS + abi.LINE, np.int64)
#: The pool's words, which start at a cache line.
_words = _memory[-_memory.ctypes.data % 64 // 8 :]
_api.Py_IncRef(ctypes.py_object(_memory))  # A worker may read it until the process ends.
_is_started = False


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _start() -> None:
    serve = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(library.address(SERVE))
    _words[abi.TAKE_TASKS] = library.address(TAKE_TASKS)
    # Python's own locks can be used without the GIL, on every system.
    _words[abi.ACQUIRE_LOCK] = _address(_api.PyThread_acquire_lock)
    _words[abi.RELEASE_LOCK] = _address(_api.PyThread_release_lock)
    with contextlib.suppress(AttributeError, OSError, TypeError):  # Windows has none.
        _words[abi.SCHED_YIELD] = _address(ctypes.CDLL(None).sched_yield)
    new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", _api))
    _words[abi.THREADS] = threads()
    for thread in range(1, threads()):
        _words[abi.LOCKS + abi.LINE * thread] = lock = new_lock()
        _api.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
        with contextlib.suppress(RuntimeError):  # If it cannot start, the others do its share.
            _thread.start_new_thread(serve, (_words.ctypes.data, thread))


def address() -> int:
    """The pool's address. The first call starts its threads."""
    global _is_started
    if not _is_started:
        with compiling():
            if not _is_started:
                _start()
                _is_started = True
    return _words.ctypes.data


def _after_fork() -> None:
    """A child process has none of the threads, and must not go on with the parent's job."""
    _words[:] = 0
    if _is_started:
        _start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
