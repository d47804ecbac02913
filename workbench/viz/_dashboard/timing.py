"""Measures the speed of a run, and limits the time that the dashboard's diagnostics take."""

from __future__ import annotations

import contextlib
import math
import time
from collections import deque
from collections.abc import Iterator

_SECONDS_PER_MARK, _MARKS = 0.25, 12
#: A speed over less time than this says little.
_SHORTEST_SPAN = 0.05

#: Diagnostics may take this share of a run's time, plus this many seconds.
_SHARE, _ALLOWANCE = 0.003, 0.01
#: Within that budget, aim for `_SAMPLES` samples in a run, denser at its start (the gap is at most
#: 1 / `_GROWTH` of the steps so far), and for one every `_SECONDS_PER_SAMPLE`.
_SAMPLES, _GROWTH, _SECONDS_PER_SAMPLE = 60, 8, 0.2


class Speedometer:
    """Steps a second, over the last few seconds."""

    def __init__(self) -> None:
        self._marks: deque[tuple[float, int]] = deque(maxlen=_MARKS)
        self._next_mark = -math.inf
        self._last = 0.0, 0

    def mark(self, step: int, now: float) -> None:
        self._last = now, step
        if now > self._next_mark:
            self._marks.append(self._last)
            self._next_mark = now + _SECONDS_PER_MARK

    def speed(self) -> float | None:
        (now, step), (then, earlier) = self._last, self._marks[0] if self._marks else self._last
        is_known = now - then > _SHORTEST_SPAN and step > earlier
        return (step - earlier) / (now - then) if is_known else None


class Throttle:
    """Picks the steps at which to make a measurement that costs too much to make at all of them."""

    def __init__(self) -> None:
        self._first_step: int | None = None
        self._next_step = -math.inf
        #: When the next sample is due at the latest, and when the time spent so far is paid off.
        self._overdue = self._paid_off = -math.inf
        self._last_cost = 0.0

    def is_due(self, step: int, now: float) -> bool:
        wanted = step >= self._next_step or now >= self._overdue
        return wanted and now >= self._paid_off - _ALLOWANCE / _SHARE

    @contextlib.contextmanager
    def measuring(self, step: int, goal: int | None = None) -> Iterator[None]:
        """Charge the time spent in this block to the budget, and schedule the next measurement."""
        started = time.thread_time()
        yield
        cost, now = time.thread_time() - started, time.monotonic()
        # A garbage collection that falls in one measurement must not leave a long gap after it.
        cost, self._last_cost = min(cost, 3 * self._last_cost), cost
        if self._first_step is None:
            self._first_step = step
        stride = (step - self._first_step) // _GROWTH
        if goal is not None:
            stride = min(stride, (goal - self._first_step) // _SAMPLES)
        self._next_step = step + max(1, stride)
        self._overdue = now + _SECONDS_PER_SAMPLE
        self._paid_off = max(self._paid_off, now) + cost / _SHARE
