"""The fast path of `Dashboard.log`.

A training step leaves the processor's caches cold, so each Python call after it takes microseconds.
A step that has only finite numbers for existing curves is therefore just appended to a list, which
is processed in bulk before the next message to the page.
"""

from __future__ import annotations

import math
import time
from typing import Any

import numpy as np

from workbench.training.train_state import TrainState
from workbench.viz._dashboard.run_log import MOST_BUFFERED, RunLog

_PLAIN_NUMBERS = frozenset({float, np.float32, np.float64, np.int64})
_PLAIN_STEPS = (int, np.int64)


class LogBuffer:
    """Steps that have yet to be added to a `RunLog`. The caller holds the dashboard's lock."""

    def __init__(self, run: RunLog) -> None:
        self._run = run
        self._rows: list[tuple[int, dict[str, Any]]] = []
        self._step, self._time = run.step, 0.0
        self._state: TrainState | None = None

    def try_append(self, step: Any, values: Any, state: Any, grads: Any) -> bool:
        """Buffer a call of `log`, or return False if it needs checking, drawing or measuring."""
        now = time.monotonic()
        if not (
            type(step) in _PLAIN_STEPS
            and step >= self._step
            and type(values) is dict
            and (state is None or type(state) is TrainState)
            and len(self._rows) < MOST_BUFFERED
            and self._run.diagnostics.can_skip(step, now, state is not None, grads is not None)
        ):
            return False
        curves = self._run.curves
        for name, value in values.items():
            if name not in curves or type(value) not in _PLAIN_NUMBERS or not math.isfinite(value):
                return False
        self._rows.append((step, values.copy()))
        self._step, self._time = step, now
        if state is not None:
            self._state = state
        return True

    def flush(self) -> None:
        run = self._run
        for step, values in self._rows:
            run.add(int(step), {name: float(value) for name, value in values.items()})
        if self._rows and not run.status:
            run.speedometer.mark(run.step, self._time)
        if self._state is not None:
            run.diagnostics.set_state(self._state)
