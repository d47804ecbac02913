"""A callback that saves a run as it goes."""

from __future__ import annotations

import contextlib
import os
import re

import numpy as np

from workbench.core.errors import ArgumentValueError, warn
from workbench.training.checkpoints import file
from workbench.training.checkpoints.atomic import Path, as_path, check_target
from workbench.training.checkpoints.branches import history_of
from workbench.training.checkpoints.saving import save
from workbench.training.checkpoints.storing import are_equal, stored
from workbench.training.history import joined
from workbench.training.run import Run

_STEP = re.compile(r"\{step(?::([^{}]*))?\}")


class Checkpoint:
    """A callback that saves the run, with its history, at each call and when the run ends.

    It is called after all other callbacks, so the file holds what they log and adjust.
    Thin it out with `wb.every`. The last whole step is saved after an error or an interrupt too.
    A save that fails gives a warning, and the run goes on. If the run starts from the state that
    the file holds, the file's history is kept, and the new steps follow it.

    Parameters
    ----------
    path : str or path
        The file, which each save replaces. With ``{step}`` or ``{step:06}`` in the file's name,
        each step that is saved has a file of its own.

    Attributes
    ----------
    error : Exception or None
        Why the latest save failed, if it did.

    Examples
    --------
    >>> def objective(model, ps, st, data):
    ...     return ps**2, st, {}
    >>> ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.25))
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = folder + "/run.safetensors"
    ...     saving = wb.every(2, wb.Checkpoint(path))
    ...     run = wb.fit(objective, ts, [None], until=5, callbacks=[saving])
    ...     wb.load(path, like=ts).step
    5
    """

    _shows_run = False
    _saves_run = True

    def __init__(self, path: Path) -> None:
        name = as_path(path, "Checkpoint('run.safetensors')")
        # The working folder may change while the run goes on.
        self._folder, self._name = os.path.split(os.path.join(os.getcwd(), name))
        try:
            first = self._path(0)
        except ValueError as error:
            raise ArgumentValueError(
                f"{name!r} has no format for a whole number.", "Write {step} or {step:06}."
            ) from error
        check_target(first)
        self._earlier: list[dict[str, np.ndarray]] = []
        self.error: Exception | None = None

    def _path(self, step: int) -> str:
        name = _STEP.sub(lambda match: format(step, match[1] or ""), self._name)
        return os.path.join(self._folder, name)

    def _attach(self, run: Run) -> None:
        ts = run._peek()
        start = stored(ts, "ts")  # What cannot be saved is refused now, not after hours.
        self._earlier, self.error = [], None
        with contextlib.suppress(OSError, file.CheckpointError):
            if ts.step and (saved := file.read(self._path(ts.step))).kind == "Run":
                state = saved.items[".state"]
                if all(are_equal(state.items[k], start.items[k]) for k in (".step", ".parameters")):
                    self._earlier = [history_of(saved.items[".history"])]

    def __call__(self, run: Run) -> None:
        self._save(run, is_last=False)

    def _detach(self, run: Run) -> None:
        if run._latest:  # A run that made no step has nothing to put in an earlier file's place.
            self._save(run, is_last=True)

    def _save(self, run: Run, is_last: bool) -> None:
        record = run._snapshot()
        path = self._path(record.state.step)
        try:
            save(path, record._replace(history=joined(*self._earlier, record.history)))
        except Exception as error:
            is_news = is_last or self.error is None
            self.error = error
            if is_news:
                then = "Save the run with wb.save(path, run)." if is_last else "Training goes on."
                warn(
                    f"Step {record.state.step} could not be saved to {path!r}. {then}\n"
                    f"{type(error).__name__}: {error}"
                )
        else:
            self.error = None

    def __repr__(self) -> str:
        return f"Checkpoint({os.path.join(self._folder, self._name)!r})"
