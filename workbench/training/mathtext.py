"""Lets the callbacks of several runs lay out Matplotlib figures at the same time.

Matplotlib has one parser for all formulas, such as the labels of a log axis. It holds a lock while
it draws a figure, but not in ``tight_layout``, so two threads that plot corrupt the parser's state.
A lock around each whole callback would make runs wait for each other, and could deadlock them. So
a callback that lays out text runs under ``sys.setprofile``, which takes Matplotlib's lock in this
thread just for each call of the parser. That slows its Python code, so other callbacks do not.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any

from workbench.guards.captures import Captures

#: Methods that measure text outside Matplotlib's lock, and those by which a callback makes or
#: updates a figure, which a notebook measures when it is shown.
_PLOTTING = {"tight_layout", "savefig", "get_tightbbox", "get_window_extent", "clabel", "show"}
_PLOTTING |= {"figure", "subplots", "add_subplot", "plot", "canvas", "set_data", "set_ydata"}


def drawing_lock() -> threading.RLock:
    """The lock that Matplotlib holds while it draws any figure."""
    from matplotlib.figure import Figure

    return Figure._render_lock  # type: ignore[attr-defined, no-any-return]


def lays_out_text(callback: Any) -> bool:
    """Whether a callback, or any code of the user's that it can reach, may plot."""
    reach = Captures([callback], data=False)
    functions = (x for x in reach.covered.values() if type(x) is FunctionType)
    uses_seaborn = any(str(x.__module__).startswith("seaborn.") for x in functions)
    return uses_seaborn or not _PLOTTING.isdisjoint(reach.attribute_uses)


@contextlib.contextmanager
def formulas_locked() -> Iterator[None]:
    """Within it, this thread holds `drawing_lock` whenever it parses a formula."""
    from matplotlib.mathtext import MathTextParser

    if sys.getprofile() is not None:  # A thread has one profiler, and it cannot be put back.
        with drawing_lock():
            yield
        return
    parse = MathTextParser.parse.__code__

    def watch(frame: FrameType, event: str, _: Any) -> None:
        if frame.f_code is parse:
            if event == "call":
                held.enter_context(drawing_lock())
            elif event == "return":
                held.close()

    with contextlib.ExitStack() as held:
        sys.setprofile(watch)
        try:
            yield
        finally:
            sys.setprofile(None)
