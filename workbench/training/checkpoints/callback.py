"""A callback that saves a run as it goes."""

from __future__ import annotations

import os
import re

from workbench.core.errors import ArgumentValueError
from workbench.training.checkpoints.atomic import Path, as_path, check_target, check_writable
from workbench.training.checkpoints.nodes import to_nodes
from workbench.training.checkpoints.writer import Writer, check_replaceable, writer_of
from workbench.training.run import Callback, Run

_STEP = re.compile(r"\{step(?::([^{}]*))?\}")


class Checkpoint(Callback):
    """A callback that saves the run, with its history, at each call and when the run ends.

    It is called after all other callbacks, so the file holds what they log and adjust.
    `wb.every` thins it out. The last whole step is saved after an error or an interrupt too.
    A save that fails gives a warning, and the run goes on.

    It replaces only the file that the run resumes from, and its own saves. Another checkpoint at
    the path is kept as ``<path>.earlier-<number>``, and any other file is refused. The state of a
    run that has diverged goes to ``<path>.diverged``. An earlier run that still saves to the path
    is stopped.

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

    order = 2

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
        #: The same for every spelling of the path.
        self._key = os.path.normcase(check_target(first))
        self.error: Exception | None = None

    def _path(self, step: int) -> str:
        name = _STEP.sub(lambda match: format(step, match[1] or ""), self._name)
        return os.path.join(self._folder, name)

    def _existing_paths(self, start: int) -> list[str]:
        """The paths at which a save after step `start` might find a file."""
        if (field := _STEP.search(self._name)) is None:
            return [self._path(start)]
        names = (name[field.start() :] for name in os.listdir(self._folder))
        steps = {int(digits[0]) for name in names if (digits := re.search("[0-9]+", name))}
        return [self._path(step) for step in sorted(steps) if step > start]

    def _open(self, run: Run, is_direct: bool) -> Writer:
        """Start a writer. What cannot be saved is refused before any other run is stopped."""
        ts = run.record.state
        start = to_nodes(ts, "ts")
        check_writable(self._path(ts.step))
        for path in self._existing_paths(int(ts.step)):
            check_replaceable(path)
        writer = Writer(run, self._path, is_direct)
        writer.claim(self._key)
        if is_direct:
            writer.resume(start)
        return writer

    def on_start(self, run: Run) -> None:
        self.error = None
        if writer_of(run, self._key) is None:
            run.attach(self._open(run, is_direct=True))

    def __call__(self, run: Run) -> None:
        # It has no writer yet if another callback calls this one.
        writer = writer_of(run, self._key) or self._open(run, is_direct=False)
        try:
            writer.save()
            self.error = writer.error
        finally:
            run.attach(writer)

    def on_end(self, run: Run) -> None:
        if writer := writer_of(run, self._key):
            writer.finish()
            self.error = writer.error

    def __repr__(self) -> str:
        return f"Checkpoint({os.path.join(self._folder, self._name)!r})"
