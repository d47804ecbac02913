"""Keeps the results of callbacks during one call of a jitted function, so that each runs once.

A function that branches may be started several times for one call: a plan stops at a guard that
fails, and another plan, a new trace or the plain function starts from the top. All of them make the
same callbacks up to there, in the same order.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from workbench.core.values import Values, is_inexact


class _Entry(NamedTuple):
    #: The callback's name, and the shapes and dtypes of its operands and results.
    signature: object
    operands: Values
    results: Values


def _are_close(old: Values, new: Values) -> bool:
    """Equal, but for the rounding in which two plans may differ."""
    for x, y in zip(old, new, strict=True):
        scale = np.max(np.abs(x[np.isfinite(x)]), initial=1) if is_inexact(x) else 0
        if not np.allclose(x, y, rtol=0, atol=1e-3 * scale, equal_nan=True):
            return False
    return True


class Journal:
    """The callbacks of the attempts so far, and how far the present one has come."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._next = 0
        #: Whether the present attempt may be given up, so that its results are worth keeping.
        self._keeps = False
        #: That of a jitted function which calls this one while it runs as plain Python.
        self._outer = journal.get()

    @property
    def is_idle(self) -> bool:
        """Whether it has no results to give or to keep, as for a function with one path."""
        return not (self._keeps or self._entries or self._outer)

    def restart(self, keeps: bool) -> None:
        self._next, self._keeps = 0, keeps

    def results(self, signature: object, operands: Values, run: Callable[[], Values]) -> Values:
        """Those of the next callback: from an earlier attempt, or else from ``run()``."""
        if self._next < len(self._entries):
            entry = self._entries[self._next]
            if entry.signature == signature and _are_close(entry.operands, operands):
                self._next += 1
                return entry.results
        results = self._outer.results(signature, operands, run) if self._outer else run()
        if self._keeps:
            entry = _Entry(signature, [x.copy() for x in operands], results)
            self._entries.insert(self._next, entry)
            self._next += 1
        return results


journal: ContextVar[Journal | None] = ContextVar("journal", default=None)


def start_attempt(may_be_repeated: bool) -> None:
    """Say that the function of the present call starts from the top."""
    if (current := journal.get()) is not None:
        current.restart(may_be_repeated)
