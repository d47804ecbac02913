"""A callback that ends a run that no longer improves, and keeps its best state."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping

from workbench.core.errors import ArgumentTypeError, ArgumentValueError, warn
from workbench.training.history import ResumeInfo, StoppingState
from workbench.training.run import Callback, Run
from workbench.training.train_state import TrainState, as_count
from workbench.training.validation import checksum_behind


class EarlyStopping(Callback):
    """A callback that stops the run when a logged number no longer improves.

    It looks at each step on which the number is logged, after the callbacks that log. A NaN or an
    infinity is never an improvement. A run that resumes another, from its state or its file, goes
    on with that run's count, best value and best state, unless the validation data has changed.

    Parameters
    ----------
    monitor : str
        A name in the history.
    patience : int
        The run stops at this many values in a row without an improvement.
    mode : {"min", "max"}
        Whether lower or higher is better.
    min_delta : float
        A gain of no more than this does not count as an improvement.

    Examples
    --------
    >>> def objective(model, ps, st, target):
    ...     return (ps - target) ** 2, st, {}
    >>> ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.25))
    >>> stopping = wb.EarlyStopping(patience=2)
    >>> run = wb.fit(objective, ts, [0.0], epochs=99, callbacks=[wb.Validation([2.0]), stopping])
    >>> run.status, run.state.step, stopping.best_state.step, stopping.best_state.parameters
    ('stopped', 4, 2, 2.0)
    """

    order = 1

    def __init__(
        self,
        monitor: str = "val_loss",
        *,
        patience: int = 5,
        mode: str = "min",
        min_delta: float = 0.0,
    ) -> None:
        if not isinstance(monitor, str):
            raise ArgumentTypeError(
                f"monitor is {monitor!r}.",
                "Give a name in the history, as in wb.EarlyStopping('val_loss', patience=5).",
            )
        if mode not in ("min", "max"):
            raise ArgumentValueError(
                f"mode is {mode!r}.", "Give 'min' if lower is better, or 'max' if higher is."
            )
        if not isinstance(min_delta, numbers.Real) or not 0 <= float(min_delta) < math.inf:
            raise ArgumentValueError(f"min_delta is {min_delta!r}.", "Give a number, 0 or more.")
        self._monitor: str = monitor
        self._mode: str = mode
        self._min_delta: float = float(min_delta)
        self._patience: int = as_count(patience, "patience")
        #: Several runs may share the callback, so each has a state of its own while it lasts.
        self._states: dict[Run, StoppingState] = {}
        #: The state that changed last, and the step at which a run last ended.
        self._state: StoppingState = StoppingState(monitor, mode, self._min_delta, None)
        self._last_step: int | None = None

    @property
    def best(self) -> float | None:
        """The best value so far."""
        return self._state.best

    @property
    def best_state(self) -> TrainState | None:
        """A copy of the state at whose step the best value was logged."""
        return self._state.best_state

    def _set(self, run: Run, state: StoppingState) -> None:
        self._state = self._states[run] = state

    def _resume_info(self, run: Run) -> ResumeInfo | None:
        state = self._states.get(run)
        return None if state is None else ResumeInfo(stopping=(state,))

    def _first_state(self, run: Run) -> StoppingState:
        """That of an earlier run whose values compare with this run's, or else a fresh one."""
        record = run.record
        data = checksum_behind(self._monitor, record.callbacks)
        known = sorted(record.inherited.stopping, key=lambda x: x.min_delta != self._min_delta)
        if record.step - record.steps_made == self._last_step:
            known.append(self._state)
        for each in known:
            if (each.monitor, each.mode, each.data) == (self._monitor, self._mode, data):
                # If that run was stopped early, the count starts again.
                waited = each.waited if each.waited < self._patience else 0
                return each._replace(min_delta=self._min_delta, waited=waited)
        return StoppingState(self._monitor, self._mode, self._min_delta, data)

    def on_start(self, run: Run) -> None:
        self._set(run, self._first_state(run))

    def on_resume(self, run: Run, row: Mapping[str, float]) -> None:
        # The earlier run may have been saved before EarlyStopping saw its last step.
        same = [x for x in run.record.inherited.stopping if x[:4] == self._states[run][:4]]
        if same and same[0].step != row["step"]:
            self._observe(run, row)

    def __call__(self, run: Run) -> None:
        if is_new := run not in self._states:  # Another callback calls this one.
            self.on_start(run)
        self._observe(run, run.record.latest)
        if is_new:
            run.attach(self)

    def _observe(self, run: Run, row: Mapping[str, float]) -> None:
        if (value := row.get(self._monitor)) is None:
            return
        state = self._states[run]._replace(step=int(row["step"]))
        sign = 1 if self._mode == "min" else -1
        score = sign * value if math.isfinite(value) else math.inf
        if score < (math.inf if state.best is None else sign * state.best):
            ts = run.record.state
            # Its own stopping states would keep every earlier best state alive.
            ts = ts._with(_resume_info=ts._resume_info._replace(stopping=()))
            state = state._replace(best=value, best_state=ts._deep_copy())
        has_improved = score < state.mark - self._min_delta
        waited = 0 if has_improved else state.waited + 1
        self._set(run, state._replace(mark=score if has_improved else state.mark, waited=waited))
        if not has_improved and waited >= self._patience:
            run.stop()

    def on_end(self, run: Run) -> None:
        self._state, self._last_step = self._states.pop(run, self._state), run.step
        if run.record.latest and run.status == "finished" and self._state.step is None:
            warn(
                f"EarlyStopping never saw {self._monitor!r}, so it did nothing. The run logged "
                f"{', '.join(map(repr, run.history))}. Name one of them, or add a wb.Validation "
                "that runs on the same steps."
            )

    def __repr__(self) -> str:
        return f"EarlyStopping({self._monitor!r}, patience={self._patience}, mode={self._mode!r})"
