"""A callback that ends a run which has ceased to improve, and keeps its best state."""

from __future__ import annotations

import math
import numbers

from workbench.core.errors import ArgumentTypeError, ArgumentValueError, warn
from workbench.training.run import Run
from workbench.training.train_state import TrainState, as_count


class EarlyStopping:
    """A callback that stops the run when a logged number no longer improves.

    It looks at each step on which the number is logged, after the callbacks that log. A NaN or an
    infinity is never an improvement. It starts afresh in a new run, unless that run goes on from
    the step at which its last one ended.

    Parameters
    ----------
    monitor : str
        A name in the history.
    patience : int
        The run stops at this many values in a row without an improvement.
    mode : {"min", "max"}
        Whether lower or higher is better.
    min_delta : float
        A gain of no more than this does not renew the patience.

    Attributes
    ----------
    best : float or None
        The best value so far.
    best_state : TrainState or None
        A copy of the state in whose row of the history that value stands.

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

    _shows_run = False
    _reads_logs = True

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
        self._last_step: int | None = None
        self._reset()

    def _reset(self) -> None:
        self.best: float | None = None
        self.best_state: TrainState | None = None
        #: The value that last renewed the patience, signed so that lower is better.
        self._mark = math.inf
        self._waited = 0
        self._has_seen = False

    def _attach(self, run: Run) -> None:
        if run._peek().step != self._last_step:
            self._reset()
        elif self._waited >= self._patience:
            self._waited = 0

    def __call__(self, run: Run) -> None:
        if (value := run._latest.get(self._monitor)) is None:
            return
        self._has_seen = True
        sign = 1 if self._mode == "min" else -1
        score = sign * value if math.isfinite(value) else math.inf
        if score < (math.inf if self.best is None else sign * self.best):
            self.best, self.best_state = value, run._peek()._detached()
        if score < self._mark - self._min_delta:
            self._mark, self._waited = score, 0
        else:
            self._waited += 1
            if self._waited >= self._patience:
                run.stop()

    def _detach(self, run: Run) -> None:
        self._last_step = run._peek().step
        if run._latest and run.status == "finished" and not self._has_seen:
            warn(
                f"EarlyStopping never saw {self._monitor!r}, so it did nothing. The run logged "
                f"{', '.join(map(repr, run.history))}. Name one of them, or add a wb.Validation "
                "that runs on the same steps."
            )

    def __repr__(self) -> str:
        return f"EarlyStopping({self._monitor!r}, patience={self._patience}, mode={self._mode!r})"
