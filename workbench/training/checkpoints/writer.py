"""Saves one run again and again, and destroys no file that the run does not continue.

Such a file is kept beside the new one as a backup, named ``<name>.earlier-<number>``.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import shutil
import sys
import threading
import weakref
from collections.abc import Callable

import numpy as np

from workbench.core.errors import warn
from workbench.training.checkpoints import file
from workbench.training.checkpoints.atomic import check_target, discard
from workbench.training.checkpoints.branches import history_of, whole_history
from workbench.training.checkpoints.divergence import DivergenceCheck, is_fault_of_state
from workbench.training.checkpoints.nodes import are_equal, to_nodes
from workbench.training.history import ResumeInfo
from workbench.training.record import RunRecord
from workbench.training.run import LIVE, Callback, Run, remember, stop_at_exit

#: The writers of this process, by their run and the key of their checkpoint. Each lives as long as
#: it is attached to its run.
_writers: weakref.WeakValueDictionary[tuple[Run, str], Writer] = weakref.WeakValueDictionary()
_CLAIMING = threading.Lock()
_MOST_BACKUPS = 5


def writer_of(run: Run, key: str) -> Writer | None:
    return _writers.get((run, key))


@atexit.register
def _save_at_exit() -> None:
    stop_at_exit()
    with _CLAIMING:
        writers = list(_writers.values())
    for writer in writers:
        writer.finish()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_writers.clear)  # Their runs stay in the parent.


class _ReplacedError(Exception):
    """A run in another process, or `wb.save`, has put another run in this one's file."""


def _file_version(path: str) -> tuple[int, ...] | None:
    """What changes when a file is replaced or written. None if there is nothing in it to lose."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status.st_size else None


def check_replaceable(path: str) -> None:
    """Refuse a file that is not a checkpoint which this release can read."""
    if _file_version(check_target(path)) is not None:
        try:
            file.summary(path)
        except file.CheckpointError as error:
            raise file.CheckpointError(
                error._what, "It was not replaced. Choose another path, or move or delete it."
            ) from None


def _backups(target: str) -> dict[int, str]:
    """The paths of the backups of `target`, by their number, oldest first."""
    folder, name = os.path.split(target)
    pattern = re.compile(re.escape(name) + r"\.earlier-([1-9][0-9]*)")
    matches = filter(None, map(pattern.fullmatch, os.listdir(folder)))
    return dict(sorted((int(match[1]), os.path.join(folder, match[0])) for match in matches))


def _next_backup(target: str) -> str:
    return f"{target}.earlier-{max(_backups(target), default=0) + 1}"


def _back_up(target: str) -> str:
    """Give the file a second name, so that the next save does not destroy it, and return that."""
    path = _next_backup(target)
    try:
        os.link(target, path)
    except FileExistsError:
        raise
    except OSError:  # The file system has no hard links.
        try:
            shutil.copy2(target, path)
        except BaseException:
            discard(path)
            raise
    return path


def _holds_start_of(path: str, record: RunRecord) -> bool:
    """Whether the file holds the same run at this step or an earlier one."""
    with contextlib.suppress(file.CheckpointError):
        if (saved := file.read(path)).kind == "Run":
            old, new = history_of(saved.items[".history"]), whole_history(record)
            rows = len(old["step"])
            return rows > 0 and all(np.array_equal(old[k], new[k][:rows]) for k in ("step", "loss"))
    return False


class Writer(Callback):
    """The saves of one run. Any thread may call it.

    `path_of` gives the path for a step. `is_direct` is false if another callback calls the
    Checkpoint, and so chooses every step that is saved.
    """

    def __init__(self, run: Run, path_of: Callable[[int], str], is_direct: bool) -> None:
        self._run, self._path_of, self._is_direct = run, path_of, is_direct
        self._divergence = DivergenceCheck(run.record)
        #: The history in the file that the run resumes from.
        self._history: ResumeInfo | None = None
        self._lock = threading.RLock()
        self._is_open = True
        #: The versions of the files that this run wrote or resumes from, and those that it wrote.
        self._versions: dict[str, tuple[int, ...] | None] = {}
        self._written: set[str] = set()
        #: The path and step of the newest of them, and whether its state had diverged.
        self._newest: tuple[str, int] | None = None
        self._newest_diverged = False
        #: The backup of the last save that proved healthy, and its step.
        self._healthy: tuple[str, int] | None = None
        #: What to tell the user after a save, by topic. Each topic comes once in a run.
        self._warnings: dict[str, str] = {}
        self._warned: set[str] = set()
        self.error: Exception | None = None

    def claim(self, key: str) -> None:
        """Stop the other runs of this process that save to the same checkpoint."""
        with _CLAIMING:
            others = [writer for (_, its_key), writer in _writers.items() if its_key == key]
            _writers[self._run, key] = self
        for other in others:
            was_live = other._run.status in LIVE
            other._run.stop()
            other.finish()
            if was_live:
                remember(other._run)
                step = other._run.step
                warn(
                    f"An earlier run that saves to {other._path_of(step)!r} was stopped at step "
                    f"{step}, since a new run takes over that checkpoint."
                )

    def resume(self, start: file.SavedNode) -> None:
        """Take the file as this run's own, if it holds `start`, the state that the run has."""
        step = self._run.step
        target = os.path.realpath(self._path_of(step))
        with contextlib.suppress(OSError, file.CheckpointError):
            version = _file_version(target)
            if file.summary(target).step not in (step, None):
                return
            saved = file.read(target)
            state = saved.items[".state"] if saved.kind == "Run" else saved
            if state.kind != "TrainState" or not all(
                are_equal(state.items[part], start.items[part]) for part in (".step", ".parameters")
            ):
                return
            self._versions[target], self._newest = version, (target, step)
            if saved.kind == "Run":  # A state that went through tree_map has lost its history.
                self._history = ResumeInfo((history_of(saved.items[".history"]),))

    def _resume_info(self, run: Run) -> ResumeInfo | None:
        return self._history

    def finish(self) -> None:
        """Save the last whole step, and write no more."""
        with self._lock:
            # A run that made no step has nothing to put in an earlier file's place.
            if self._is_direct and self._run.record.latest:
                self.save(is_last=True)
            if self._is_open and self.error is None and self._healthy is not None:
                discard(self._healthy[0])
            self._is_open = False

    def on_end(self, run: Run) -> None:
        self.finish()

    def save(self, is_last: bool = False) -> None:
        with self._lock:
            if not self._is_open:
                return
            record = self._run.record
            path = self._path_of(record.step)
            had_failed = self.error is not None
            try:
                self._save(check_target(path), record)
            except Exception as error:
                self.error = error
                if is_last or not had_failed:
                    then = "Save it with wb.save(path, run)." if is_last else "Training goes on."
                    warn(
                        f"Step {record.step} could not be saved to {path!r}. {then}\n"
                        f"{type(error).__name__}: {error}"
                    )
            else:
                self.error = None
            for topic, message in self._warnings.items():
                if topic not in self._warned:
                    self._warned.add(topic)
                    warn(message)

    def _save(self, target: str, record: RunRecord) -> None:
        step = record.step
        has_diverged = is_fault_of_state(record.error) or self._divergence.has_diverged(record)
        held = self._step_in(target)
        is_worth_keeping = _file_version(target) is not None and (
            held is None or not self._newest_diverged
        )
        aside = f"{target}.diverged"
        try:
            if has_diverged and is_worth_keeping:
                self._write(aside, record)
                held = self._roll_back(target, record)
                keeps = "is left as it was" if held is None else f"holds step {held}"
                self._warnings["diverged"] = (
                    f"The run has diverged, so step {step} was saved to {aside!r}. "
                    f"{target!r} {keeps}."
                )
                return
            if held is not None and self._divergence.was_healthy(record, held):
                if self._healthy is None:  # Each run that was killed has left one.
                    self._prune(target)
                old, self._healthy = self._healthy, (_back_up(target), held)
                discard(old and old[0])
            self._write(target, record)
        except _ReplacedError:
            self._run.stop()
            file.write(path := _next_backup(target), to_nodes(record, "run"))
            self._is_open = False
            self._warnings["taken"] = (
                f"Another run has saved to {target!r}, so this one was stopped at step {step}, "
                f"which is saved in {path!r}."
            )
            return
        self._newest, self._newest_diverged = (target, step), has_diverged
        if aside in self._written and _file_version(aside) == self._versions[aside]:
            discard(aside)  # The run has recovered.

    def _step_in(self, target: str) -> int | None:
        """The step of this run that the file holds, or None if it holds something else."""
        if self._newest is None or self._newest[0] != target:
            return None
        return self._newest[1] if _file_version(target) == self._versions[target] else None

    def _roll_back(self, target: str, record: RunRecord) -> int | None:
        """Put the last healthy save back in place, and give the step that the file then holds."""
        held = self._step_in(target)
        if held is None or self._healthy is None or self._divergence.was_healthy(record, held):
            return held
        path, step = self._healthy
        if self._divergence.was_usable(record, held):
            self._warnings["later"] = (
                f"Step {held}, with a higher loss, is kept in {_back_up(target)!r}."
            )
        os.replace(path, target)
        self._versions[target] = _file_version(target)
        self._newest, self._healthy = (target, step), None
        self._prune(target)
        return step

    def _write(self, target: str, record: RunRecord) -> None:
        root, kept, version = to_nodes(record, "run"), None, _file_version(target)
        if version is not None and version != self._versions.get(target):
            check_replaceable(target)
            # Equal losses prove nothing by themselves: a restarted run repeats those of the last.
            may_be_own = target in self._written or not self._is_direct
            if not (may_be_own and _holds_start_of(target, record)):
                if target in self._written and file.summary(target).kind == "Run":
                    raise _ReplacedError
                kept = _back_up(target)
        is_written = False
        try:
            file.write(target, root)
            is_written = True
        finally:
            # An interrupt may come after the file was replaced.
            if is_written or _file_version(target) != version:
                self._note_write(target, kept)
            else:
                discard(kept)

    def _note_write(self, target: str, kept: str | None) -> None:
        self._versions[target] = _file_version(target)
        self._written.add(target)
        if kept is not None:
            at = "" if (step := file.summary(kept).step) is None else f" at step {step}"
            self._warnings["kept"] = (
                f"{target!r} held a checkpoint{at} that this run does not continue. It is kept "
                f"in {kept!r}."
            )
            self._prune(target)

    def _prune(self, target: str) -> None:
        """Delete the oldest backups beyond `_MOST_BACKUPS`.

        The one with the most steps stays, so that many short trials cannot push out a long run.
        """
        steps = {}
        for path in _backups(target).values():
            with contextlib.suppress(OSError, file.CheckpointError):  # It is not ours to delete.
                steps[path] = file.summary(path).step or 0
        longest = max(reversed(steps), key=steps.__getitem__, default=None)
        if deleted := [path for path in steps if path != longest][: 1 - _MOST_BACKUPS]:
            for path in deleted:
                discard(path)
            self._warnings["deleted"] = (
                f"At most {_MOST_BACKUPS} earlier checkpoints are kept, so "
                f"{', '.join(map(repr, deleted))} was deleted."
            )
