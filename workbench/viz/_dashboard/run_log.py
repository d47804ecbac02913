"""What a dashboard keeps of one run: its curves, its progress and what went wrong."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.training.history import joined
from workbench.training.record import RunRecord
from workbench.training.run import LIVE
from workbench.training.train_state import TrainState
from workbench.viz._dashboard.controls import why_no_control
from workbench.viz._dashboard.curve import Curve
from workbench.viz._dashboard.diagnostics import Diagnostics
from workbench.viz._dashboard.failure import Problem
from workbench.viz._dashboard.timing import Speedometer

MOST_CHARTS = 12
#: If more steps than this wait for the next message, the training thread adds them itself.
MOST_BUFFERED = 2048
_PLAIN_NUMBERS = frozenset({float, np.float32, np.float64, np.int64})
_PLAIN_STEPS = (int, np.int64)


@dataclass(eq=False)
class RunLog:
    """One run. `status` is that of a `Run`, or "" for a loop that calls `Dashboard.log`."""

    name: str
    #: How many runs came before it, and the index of its colour.
    number: int
    color: int
    #: Identifies its row in the page, and the run in the commands of its controls.
    key: str
    status: str = ""
    is_background: bool = False
    step: int = 0
    #: The step at which it should end, if that is known.
    goal: int | None = None
    #: The last step of the earlier runs whose curves it continues.
    resumed_at: int | None = None
    failed_step: int | None = None
    failure: Problem | None = None
    curves: dict[str, Curve] = field(default_factory=dict)
    has_more_curves: bool = False
    speedometer: Speedometer = field(default_factory=Speedometer)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)

    def follow(self, record: RunRecord) -> None:
        """Take the progress of a run of `fit`."""
        self.is_background, self.step = record.is_background, max(self.step, record.step)
        self.failed_step = record.failed_step
        if record.total_steps is not None:
            self.goal = record.step - record.steps_made + record.total_steps

    def inherit(self, record: RunRecord) -> None:
        """Begin the curves with the history of the runs that this one resumes."""
        if not record.inherited.rows():
            return
        columns = joined(*record.inherited.histories)
        steps = columns.pop("step")
        for name, values in columns.items():
            if (is_logged := ~np.isnan(values)).any():
                if len(self.curves) == MOST_CHARTS:
                    self.has_more_curves = True
                    break
                self.curves[name] = Curve.of(steps[is_logged], values[is_logged])
        self.resumed_at = int(steps[-1])

    def add(self, step: int, values: Mapping[str, float]) -> None:
        if step > self.step:
            self.step = step
        for name, value in values.items():
            if name not in self.curves:
                if len(self.curves) == MOST_CHARTS:
                    self.has_more_curves = True
                    continue
                self.curves[name] = Curve(step)
            self.curves[name].add(step, value)

    def starts_over(self, step: int, values: Mapping[str, float]) -> bool:
        """Whether a curve is back at its first step, as when a cell is run again."""
        if step >= self.step:
            return False
        curves = (self.curves[name] for name in values if name in self.curves)
        if self.status and self.status not in LIVE:  # A loop by hand follows a run of `fit`.
            return any(step < curve.last_step for curve in curves)
        return any(curve.first_step == step < curve.last_step for curve in curves)

    def all_curves(self) -> list[Curve]:
        diagnostics = self.diagnostics
        by_layer = [*diagnostics.gradient_norms.values(), *diagnostics.update_sizes.values()]
        return [*self.curves.values(), *by_layer, *filter(None, [diagnostics.rate_curve])]

    def progress(self) -> str:
        return f"step {self.failed_step or self.step:,}" + (
            f" of {self.goal:,}" if self.goal else ""
        )

    def problems(self) -> list[Problem]:
        found = [
            Problem(f"{name} first became {first[1]} at step {first[0]:,}.")
            for name, curve in self.curves.items()
            if (first := curve.first_nonfinite)
        ]
        if self.diagnostics.nonfinite_gradients:
            step, layers = self.diagnostics.nonfinite_gradients
            what = f"at step {step:,} the gradient is not finite in {', '.join(layers)}."
            advice = "To find the operator, call wb.explain_nan with that step's loss function."
            found.append(Problem(what, advice=advice))
        if self.failure:
            found.append(self.failure)
        return [problem._replace(what=f"{self.name}: {problem.what}") for problem in found]

    def nonfinite_step(self, name: str) -> int | None:
        """The step at which a curve became NaN or inf, or its run failed, to mark on its chart."""
        if broken := self.curves[name].first_nonfinite:
            return broken[0]
        return self.failed_step if name == "loss" else None

    def row(self) -> dict[str, Any]:
        """What the run's row and its controls show."""
        speed = None if self.status == "paused" else self.speedometer.speed()
        left = self.goal - self.step if self.goal and self.status == "running" else None
        rates = self.diagnostics.rates
        return {
            "key": self.key,
            "number": self.number,
            "name": self.name,
            "color": self.color,
            "status": self.status,
            "progress": self.progress(),
            "done": self.step / self.goal if self.goal else None,
            "speed": speed,
            "seconds_left": left / speed if left and speed else None,
            "rate": " to ".join(dict.fromkeys(f"{rate:.4g}" for rate in rates[:1] + rates[-1:])),
            "summary": self.diagnostics.summary,
            "is_background": self.is_background,
            "why_no_control": why_no_control(self.status, self.is_background),
        }


class LogBuffer:
    """The fast path of `Dashboard.log`. The caller holds the dashboard's lock.

    A training step leaves the processor's caches cold, so each Python call after it takes
    microseconds. A step that has only finite numbers for existing curves is therefore just appended
    to a list, which is added to the `RunLog` before the next message to the page.
    """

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
        if grads is not None:
            self._run.diagnostics.last_gradients = step, grads
        return True

    def flush(self) -> None:
        run = self._run
        for step, values in self._rows:
            run.add(int(step), {name: float(value) for name, value in values.items()})
        if self._rows and not run.status:
            run.speedometer.mark(run.step, self._time)
        if self._state is not None:
            run.diagnostics.set_state(self._state)
