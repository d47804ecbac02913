"""The quick way in for a loop written by hand.

A train step leaves the processor's caches cold, so each Python call after it takes microseconds.
A step that brings nothing new but numbers is therefore only put aside, to be filed with others.
"""

from __future__ import annotations

import math
import time
from typing import Any

import numpy as np

from workbench.training.train_state import TrainState
from workbench.viz._dashboard.run_log import MOST_WAITING, RunLog

_PLAIN_NUMBERS = frozenset({float, np.float32, np.float64, np.int64})
_PLAIN_STEPS = (int, np.int64)


class LogBuffer:
    """Steps of one series that wait to be filed. It takes no lock of its own."""

    def __init__(self, series: RunLog) -> None:
        self._series = series
        self._rows: list[tuple[int, dict[str, Any]]] = []
        self._step, self._time = series.step, 0.0
        self._state: TrainState | None = None

    def takes(self, step: Any, values: Any, state: Any, grads: Any) -> bool:
        """Put a call of `log` aside, unless it needs checking, drawing or measuring."""
        now = time.monotonic()
        if not (
            type(step) in _PLAIN_STEPS
            and step >= self._step
            and type(values) is dict
            and (state is None or type(state) is TrainState)
            and len(self._rows) < MOST_WAITING
            and self._series.diagnostics.can_skip(step, now, state is not None, grads is not None)
        ):
            return False
        curves = self._series.curves
        for name, value in values.items():
            if name not in curves or type(value) not in _PLAIN_NUMBERS or not math.isfinite(value):
                return False
        self._rows.append((step, values.copy()))
        self._step, self._time = step, now
        if state is not None:
            self._state = state
        return True

    def file(self) -> None:
        series = self._series
        for step, values in self._rows:
            series.add(int(step), {name: float(value) for name, value in values.items()})
        if self._rows and not series.status:
            series.speedometer.mark(series.step, self._time)
        if self._state is not None:
            series.diagnostics.show_state(self._state)
