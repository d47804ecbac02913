"""Tells the user that a wait is for kernels: once in a terminal, and in passing in a notebook."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

from workbench import notebook

_MESSAGE = "Workbench is compiling kernels; they are kept for later runs."
#: The seconds of compiling, in a process or in a notebook's cell, after which the user is told.
_NOTICEABLE = 1.0
#: The seconds after the latest kernel for which a notebook goes on showing the message.
_SHOWN_FOR = 1.5


class Notice:
    def __init__(self) -> None:
        self._seconds = 0.0
        self._display: Any = None
        #: It will take the message away. None while that is not shown.
        self._timer: threading.Timer | None = None
        self._lock = threading.Lock()

    def count(self, seconds: float) -> None:
        """Note the time that one kernel took."""
        if os.environ.get("WORKBENCH_QUIET"):
            return
        before, self._seconds = self._seconds, self._seconds + seconds
        if not hasattr(shell := notebook.shell(), "kernel"):
            if before < _NOTICEABLE <= self._seconds and sys.stderr is not None:
                print(_MESSAGE, file=sys.stderr, flush=True)
        elif threading.current_thread() is threading.main_thread():  # No cell waits for another.
            shell.events.register("post_run_cell", self._end_cell)  # It is registered just once.
            if self._seconds >= _NOTICEABLE:
                self._show()
        else:
            self._seconds = before

    def _show(self) -> None:
        from IPython.display import DisplayHandle

        with self._lock:
            if self._display is None:
                # It starts empty, since nbval compares a display's first contents.
                self._display = DisplayHandle()
                self._display.display({}, raw=True)
            if self._timer is None:
                self._display.update({"text/plain": _MESSAGE}, raw=True)
            else:
                self._timer.cancel()
            self._timer = threading.Timer(_SHOWN_FOR, self._hide)
            self._timer.daemon = True
            self._timer.start()

    def _hide(self) -> None:
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None
                self._display.update({}, raw=True)

    def _end_cell(self, result: Any) -> None:
        self._hide()
        self._seconds, self._display = 0.0, None


notice = Notice()
