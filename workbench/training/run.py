"""A run of `fit`: its loop, its controls, its hooks for callbacks, and the list of all runs."""

from __future__ import annotations

import atexit
import collections
import contextvars
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench.core.boundary import boundary
from workbench.core.errors import ArgumentTypeError, ArgumentValueError, warn
from workbench.core.source import thread_origin, user_sources
from workbench.derivatives.built_in import AutoReverse
from workbench.optim.in_place import Commit
from workbench.optim.settings import Rate
from workbench.training.batch_data import kept_batch
from workbench.training.batching import BatchStream, Item
from workbench.training.finite import non_finite_error
from workbench.training.history import History, ResumeInfo, add_scalars
from workbench.training.record import PickledRun, Position, RunRecord
from workbench.training.stepper import Stepper, StepResult
from workbench.training.train_state import TrainState, with_settings

LIVE = ("running", "paused")

#: The runs that have started and whose callbacks have not yet been told of the end, oldest first.
_active: dict[Run, None] = {}
#: Ended runs that the program may have no variable for. Each holds a model, so few are kept.
_ended: collections.deque[Run] = collections.deque(maxlen=3)


class Callback:
    """The base of callbacks that need more than a call after each step. All hooks are optional.

    Attributes
    ----------
    order : int
        Callbacks are called by rising order. It is 0 for a function, 1 for `EarlyStopping` and 2
        for `Checkpoint`.
    shows_run : bool
        Whether it takes the place of the progress bar.

    Examples
    --------
    >>> class Report(wb.Callback):
    ...     def on_end(self, run):
    ...         print(run.record.status, dict(run.record.latest))
    >>> ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.25))
    >>> objective = lambda model, ps, st, data: (ps**2, st, {})
    >>> run = wb.fit(objective, ts, [None], epochs=3, callbacks=[Report()])
    finished {'step': 3, 'loss': 4.0}
    """

    order = 0
    shows_run = False

    def on_start(self, run: Run) -> None:
        """Called before the first step, in the thread that called `fit`."""

    def on_resume(self, run: Run, row: Mapping[str, float]) -> None:
        """Called next if the run resumes another, with the numbers logged at its last step."""

    def __call__(self, run: Run) -> Any:
        """Called after each step. It may return a dict to log."""

    def on_log(self, run: Run, logged: Mapping[str, Any]) -> None:
        """Called with each dict that a callback returns. The history keeps only its numbers."""

    def on_end(self, run: Run) -> None:
        """Called when the run has ended, also by an error or an interrupt."""

    def is_on_page(self, run: Run) -> bool:
        """Whether an output in the notebook still shows the run through this callback."""
        return False

    def _resume_info(self, run: Run) -> ResumeInfo | None:
        """What it adds to the run's state, for a later run that resumes from that."""
        return None


class Run:
    """What `fit` returns, and what it hands to callbacks.

    Examples
    --------
    >>> def objective(model, ps, st, data):
    ...     return ps**2, st, {}
    >>> ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.25))
    >>> run = wb.fit(objective, ts, [None], epochs=3, background=True).wait()
    >>> run
    <Run finished: 3 of 3 steps, loss 4>
    >>> run.state.parameters, run.history["loss"]
    (1.0, array([64., 16.,  4.]))
    """

    def __init__(
        self,
        stepper: Stepper,
        batches: BatchStream,
        callbacks: Sequence[Callback],
        background: bool,
    ) -> None:
        self._position = Position(stepper, stepper.start, 0, {})
        self._items, self._total_steps = batches
        self._background = background
        #: Those to call after each step, and those whose other hooks are called.
        self._callbacks = callbacks
        self._attached: tuple[Callback, ...] = ()
        self._history = History()
        self._resume_info = stepper.ts._resume_info.compacted()
        self._status = "running"
        self._error: BaseException | None = None
        self._adjustments = 0
        self._failed_in_step = False
        #: For `wb.viz.compiled`, from `kept_batch`. It is None until a batch has come.
        self._first_batch: tuple[Any, ...] | None = None
        #: Whether the loop is waiting in a pause, with the callbacks of its last step done.
        self._is_idle = False
        #: Once the run has ended, the callbacks that have yet to be told.
        self._to_notify: list[Callback] | None = None
        self._copy: tuple[Position, TrainState] | None = None
        self._thread = threading.current_thread()
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._ended = threading.Event()

    @property
    def record(self) -> RunRecord:
        """The run as of its last whole step, for reading. No array is copied."""
        attached = self._attached
        # These are read before the position, so that they are never a step ahead of it.
        added = [info for each in attached if (info := each._resume_info(self)) is not None]
        return RunRecord(
            self._status,
            self._error,
            self._failed_in_step,
            self._total_steps,
            self._background,
            self._adjustments,
            attached,
            self._resume_info,
            added,
            self._position,
            self._history,
        )

    @property
    def state(self) -> TrainState:
        """The TrainState after the last whole step. It is a copy, so it is safe to keep."""
        record, copy = self.record, self._copy
        position = record._position
        if copy is None or copy[0] is not position:
            copy = self._copy = position, position.stepper.state(position.carry)._deep_copy()
        # Callbacks may have logged more at this step since the copy was made.
        vars(copy[1])["_resume_info"] = record._resume_info()
        return copy[1]

    @property
    def step(self) -> int:
        """The step of `state`, without the cost of its copy."""
        return self._position.step

    @property
    def history(self) -> dict[str, np.ndarray]:
        """An array for "step", for "loss" and for each number logged, with NaN where it was not.

        Each has one entry for each step of this run so far.
        """
        return self._history.first(self._position.rows)

    @property
    def status(self) -> str:
        """One of "running", "paused", "finished", "stopped", "interrupted" and "failed"."""
        return self._status

    @classmethod
    def _loaded(cls, ts: TrainState, history: dict[str, np.ndarray], status: str) -> Run:
        """A run that has ended. It makes no steps, so any function serves as its objective."""
        run = cls(Stepper(AutoReverse(), print, ts), (iter(()), None), (), False)
        rows = len(history["step"])
        latest = {name: column[-1].item() for name, column in history.items()} if rows else {}
        run._position = run._position._replace(rows=rows, latest=latest)
        run._history, run._status = History(history), "stopped" if status in LIVE else status
        run._to_notify = []
        run._ended.set()
        return run

    def attach(self, callback: Callback) -> None:
        """Have a `Callback`'s `on_log` and `on_end` called, though `fit` was not given it.

        A callback that another one calls attaches itself so. If the run has ended, `on_end` is
        called at once.
        """
        if not isinstance(callback, Callback):
            raise ArgumentTypeError(
                f"attach got a {type(callback).__name__}.", "Give an instance of wb.Callback."
            )
        with self._lock:
            if self._to_notify is None:
                if all(each is not callback for each in self._attached):
                    self._attached += (callback,)
                return
        callback.on_end(self)

    def pause(self) -> None:
        """Hold a background run at its last whole step, until `resume` or `stop`.

        Examples
        --------
        >>> ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.25))
        >>> objective = lambda model, ps, st, data: (ps**2, st, {})
        >>> run = wb.fit(objective, ts, [None], until=10**9, background=True)
        >>> run.pause()
        >>> run.status
        'paused'
        >>> run.resume()
        >>> run.stop()
        >>> run.wait().status
        'stopped'
        """
        if not self._background and self._status in LIVE:
            raise ArgumentValueError(
                "A blocking run cannot be paused, since nothing could resume it.",
                "Start it with background=True, or end it with run.stop().",
            )
        self._set_status("paused")

    def resume(self) -> None:
        """Let a paused run go on."""
        self._set_status("running")

    def stop(self) -> None:
        """End the run at its last whole step. A callback or another thread may call it.

        Examples
        --------
        >>> def objective(model, ps, st, data):
        ...     return ps**2, st, {}
        >>> ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.25))
        >>> wb.fit(objective, ts, [None], epochs=9, callbacks=[wb.every(2, lambda run: run.stop())])
        <Run stopped: 2 of 9 steps, loss 16>
        """
        self._set_status("stopped")

    def adjust(self, lr: Rate | None = None, **settings: Any) -> None:
        """Change the optimiser's settings for all further steps, as `wb.adjust` does.

        Parameters
        ----------
        lr : float or callable, optional
            The new learning rate or schedule.
        **settings
            Others by name, such as ``beta1=0.8``.

        Examples
        --------
        >>> def objective(model, ps, st, data):
        ...     return ps**2, st, {}
        >>> ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.25))
        >>> halve = lambda run: run.adjust(run.state.optimizer.lr / 2)
        >>> wb.fit(objective, ts, [None], epochs=2, callbacks=[halve]).state.optimizer
        Descent(lr=0.0625)
        """
        with self._lock:
            old, carry, *_ = self._position
            ts = with_settings(old.state(carry), lr, settings)
            new = Stepper(old.backend, old.objective, ts, is_reused=True)
            self._position = self._position._replace(stepper=new, carry=new.start)
            self._adjustments += 1

    def explain(self) -> str:
        """Say why each trace of the train step was made, as a jitted function's `explain` does.

        Runs with one objective share their step, if their states derive from one TrainState.
        ``wb.viz.compiled(run)`` shows its plan.

        Examples
        --------
        >>> def objective(model, ps, st, data):
        ...     return np.sum(ps * data), st, {}
        >>> ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.25))
        >>> print(wb.fit(objective, ts, [np.ones(4), np.ones(4), np.ones(2)]).explain())
        Trace 1: the first call.
        Trace 2: `data` changed from float64[4] to float64[2].
        """
        stepper: Any = self._position.stepper
        return stepper.step.explain() if stepper.backend.compile else "The run does not compile."

    @boundary
    def wait(self, timeout: float | None = None, *, or_pause: bool = False) -> Run:
        """Wait for the end of the run, or `timeout` seconds, and return the run.

        If the run failed, this raises its error. An interrupt while waiting ends the run, and is
        raised too. With `or_pause`, it also returns once the run is paused and its callbacks are
        done. Use that in a notebook, so that other cells can run during the pause.
        """
        if threading.current_thread() is self._thread and not self._ended.is_set():
            raise ArgumentValueError(
                "A callback cannot wait for its own run.", "Call wait() on what fit returns."
            )
        try:
            if or_pause:
                with self._lock:
                    self._changed.wait_for(self._is_idle_or_over, timeout)
                    if self._status in LIVE:
                        return self
            self._ended.wait(timeout)
        except KeyboardInterrupt as interrupt:
            if self._set_status("interrupted"):
                self._annotate(interrupt)
                self._report_interrupt()
                self._ended.wait()
            raise
        if self._error is not None and self._status == "failed":
            raise self._error
        return self

    def __repr__(self) -> str:
        _, _, rows, latest, _ = self._position
        total = "" if self._total_steps is None else f" of {self._total_steps:,}"
        loss = f", loss {latest['loss']:.3g}" if latest else ""
        failed = self._status == "failed" and self._error is not None
        error = f", {type(self._error).__name__}" if failed else ""
        return f"<Run {self._status}: {rows:,}{total} steps{loss}{error}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # An error carries its run, and must still be able to leave a worker process.
        return PickledRun, (self.state, self.history, self.status)

    def _set_status(self, status: str) -> bool:
        """Set the status unless the run has ended, and say whether it was set."""
        with self._lock:
            if is_live := self._status in LIVE:
                self._status = status
                self._changed.notify_all()
            return is_live

    def _is_idle_or_over(self) -> bool:
        return self._is_idle if self._status == "paused" else self._status != "running"

    def _may_continue(self) -> bool:
        """Wait while the run is paused, and say whether it is still going."""
        if self._status == "paused":
            with self._lock:
                self._is_idle = True
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._status != "paused")
                self._is_idle = False
        return self._status in LIVE

    def _start(self) -> None:
        try:
            has_thread = self._launch()
        except KeyboardInterrupt as interrupt:
            # It came as the run began or ended, perhaps right after another.
            self._end(self._error or interrupt)
            self._annotate(interrupt)
            raise
        if not has_thread and self._error is not None:
            raise self._error

    def _launch(self) -> bool:
        """Attach the callbacks and train. Say whether another thread does the training."""
        try:
            _active[self] = None
            for callback in self._callbacks:
                callback.on_start(self)
                self.attach(callback)
            if (row := self._resume_info.last_row()).get("step") == self.step:
                for callback in self._callbacks:
                    callback.on_resume(self, row)
        except BaseException as error:
            self._end(error)
            return False
        if not self._background:
            self._work()
            return False
        # The copy of the context holds wb.config and np.errstate.
        context = contextvars.copy_context()
        context.run(thread_origin.set, user_sources())
        self._thread = threading.Thread(target=context.run, args=(self._work, True), daemon=True)
        self._thread.start()
        return True

    def _work(self, in_thread: bool = False) -> None:
        is_stepping = True
        try:
            while self._may_continue() and (item := next(self._items, None)) and self._step(item):
                is_stepping = False
                for callback in self._callbacks:
                    if (logged := callback(self)) is not None and isinstance(logged, Mapping):
                        _, _, rows, latest, _ = self._position
                        add_scalars(latest, dict(logged), "A callback")
                        self._history.write(rows - 1, latest)
                        for each in self._attached:
                            each.on_log(self, logged)
                is_stepping = True
        except BaseException as error:
            self._failed_in_step = is_stepping
            self._end(error, in_thread)
        else:
            self._end(None, in_thread)

    def _step(self, item: Item) -> bool:
        """Make one step, and say whether it was committed before the run ended."""
        epoch, index, batch = item
        if self._first_batch is None:
            self._first_batch = kept_batch(batch) if self._position.stepper.backend.compile else ()
        while True:
            position = self._position
            stepper, carry, rows, _, _ = position
            result = stepper.advance(carry, batch)
            with self._lock:
                if not self._may_continue():
                    return False
                if self._position is not position:
                    continue  # It was adjusted meanwhile, and this step had the old settings.
                step = position.step + 1
                if result.problem:
                    where = f"epoch {epoch}, item {index} (step {step})"
                    raise non_finite_error(result.problem, where, self.state, batch)
                row = {"step": step, "loss": float(result.loss)}
                add_scalars(row, result.stats, "The objective")
                self._history.write(rows, row)
                update = carry.values, result.gradients
                self._commit(Position(stepper, result.carry, rows + 1, row, update), result)
                return True

    def _commit(self, position: Position, result: StepResult) -> None:
        if not result.cells:
            self._position = position
            return
        commit = Commit("wb.fit")
        commit.set_cells(result.cells)
        commit.set(self, _position=position)
        commit.run()

    def _end(self, error: BaseException | None, in_thread: bool = False) -> None:
        """End the run. `in_thread` says that no caller of `fit` is there to get the error."""
        try:
            if error is None:
                self._set_status("finished")
            else:
                self._set_error(error)
            with self._lock:
                if self._to_notify is None:
                    self._resume_info = self._resume_info.merged(self.record._added)
                    self._to_notify = list(self._attached)
            while self._to_notify:
                try:
                    self._to_notify.pop(0).on_end(self)
                except BaseException as late:
                    if self._error is None:
                        self._set_error(late)
            self._attached = ()
            if isinstance(self._error, KeyboardInterrupt):
                self._report_interrupt()
            elif self._error is not None and in_thread:
                self._report_failure(self._error)
        finally:
            self._items, self._callbacks = iter(()), ()
            _active.pop(self, None)
            self._ended.set()

    def _set_error(self, error: BaseException) -> None:
        interrupted = isinstance(error, KeyboardInterrupt)
        with self._lock:
            self._error, self._status = error, "interrupted" if interrupted else "failed"
            self._changed.notify_all()
        self._annotate(error)

    def _annotate(self, error: BaseException) -> None:
        """A blocking fit that raises returns no run, so the error gets .run and .state."""
        vars(error).setdefault("state", self.state)
        is_new = "run" not in vars(error)
        vars(error).setdefault("run", self)
        if isinstance(error, KeyboardInterrupt):
            remember(self)
        if is_new and self._position.rows:
            error.add_note(
                f"Training had reached step {self.step}. This error's .run has the last "
                "whole state and the history; in a notebook, see sys.last_value.run."
            )

    def _report_interrupt(self) -> None:
        warn(
            f"Training was interrupted at step {self.step}. "
            "wb.runs(ended=True)[-1].state holds that step, whole; pass it to wb.fit to go on."
        )

    def _report_failure(self, error: BaseException) -> None:
        """It is printed, as a thread's error is, since a filter may hide a warning."""
        remember(self)
        print(
            f"A background run failed at step {self.record.failed_step}. Its .wait() raises this "
            f"error with its traceback, and wb.runs(ended=True) lists the run.\n"
            f"{type(error).__name__}: {error}",
            file=sys.stderr,
        )


def runs(*, ended: bool = False) -> list[Run]:
    """List the runs that are going or paused in this process, oldest first.

    Parameters
    ----------
    ended : bool
        List instead the last three runs that you may have no variable for: those that were
        interrupted, that failed in the background, that a new run stopped to take over their
        checkpoint, that were stopped from a dashboard, or that ended after their output in a
        notebook was cleared.

    Examples
    --------
    >>> ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.25))
    >>> objective = lambda model, ps, st, data: (ps**2, st, {})
    >>> run = wb.fit(objective, ts, [None], until=10**9, background=True)
    >>> run in wb.runs()
    True
    >>> for each in wb.runs():
    ...     each.stop()
    >>> wb.runs()
    []
    """
    return list(_ended) if ended else [run for run in list(_active) if run.status in LIVE]


def remember(run: Run) -> None:
    """Keep a run that has ended for ``runs(ended=True)``."""
    if run not in _ended:
        _ended.append(run)


@atexit.register
def stop_at_exit() -> None:
    """Stop the background runs, and say so, since Python does not wait for them."""
    for run in list(_active):
        if run._set_status("stopped"):
            print(
                f"Python is exiting, so a run was stopped at step {run.step}. To let it finish, "
                "call run.wait().",
                file=sys.stderr,
            )


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_active.clear)  # Their threads stay in the parent.
