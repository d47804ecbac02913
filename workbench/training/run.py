"""A run of `fit`: its loop, its record, and the controls that act on it from any thread."""

from __future__ import annotations

import contextvars
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import ArgumentValueError, warn
from workbench.core.trees import Tree
from workbench.derivatives.built_in import AutoReverse
from workbench.numpy._traced import Array
from workbench.optim.in_place import Commit
from workbench.optim.rules import Rate
from workbench.training import cells, mathtext, registry
from workbench.training.callbacks import Callback
from workbench.training.feeding import Feed, Item
from workbench.training.finite import refusal
from workbench.training.history import History, add_scalars
from workbench.training.past import Past, StoppingState
from workbench.training.registry import LIVE
from workbench.training.stepper import Carry, Outcome, Stepper
from workbench.training.train_state import TrainState, with_settings


class _Position(NamedTuple):
    """The last whole step. One assignment replaces it, so no interrupt can leave half of it."""

    stepper: Stepper
    carry: Carry
    #: How many rows of the history count, and the last of them.
    rows: int
    latest: dict[str, Any]
    #: The trained arrays before that step and their gradients, once there has been a step.
    update: tuple[list[Array], list[list[Array]]] | None = None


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
        self, stepper: Stepper, feed: Feed, callbacks: Sequence[Callback], background: bool
    ) -> None:
        self._position = _Position(stepper, stepper.start, 0, {})
        self._items, self._total_steps = feed
        self._callbacks, self._background = callbacks, background
        self._history = History()
        self._status = "running"
        #: Whether the loop has come to rest in a pause, with the callbacks of its last step done.
        self._is_resting = False
        self._error: BaseException | None = None
        self._kept: tuple[_Position, TrainState] | None = None
        self._past = stepper.ts._past.compacted()
        #: Each has its ``_detach`` called at the end, if it has one.
        self._attached: list[Any] = []
        # Runs may share a callback, so it keeps here what it knows of this one: the state of each
        # EarlyStopping, the checksum of each Validation's data by prefix, and the writer of each
        # Checkpoint by path.
        self._stopping: dict[Callback, StoppingState] = {}
        self._checksums: dict[str, Callable[[], int | None]] = {}
        self._writers: dict[str, Any] = {}
        #: The notebook output that last spoke of the run, and whether each display still shows it.
        self._output: cells.Output | None = None
        self._displays: list[Callable[[], bool]] = []
        self._thread = threading.current_thread()
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._ended = threading.Event()

    @property
    def state(self) -> TrainState:
        """The TrainState after the last whole step. It is a copy, so it is safe to keep."""
        stopping, position, kept = self._stopping, self._position, self._kept
        if kept is None or kept[0] is not position:
            kept = self._kept = position, position.stepper.state(position.carry)._detached()
        # Callbacks may have logged more at this step since the copy was made.
        vars(kept[1])["_past"] = self._past_at(position.rows, stopping)
        return kept[1]

    def _past_at(self, rows: int, stopping: dict[Callback, StoppingState]) -> Past:
        """The past of this run's state after so many steps."""
        own = tuple(stopping.values())
        watched = {each.monitor for each in own}
        unused = (each for each in self._past.stopping if each.monitor not in watched)
        return Past((*self._past.histories, self._history.first(rows)), (*own, *unused))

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

    @property
    def _latest(self) -> dict[str, Any]:
        return self._position.latest

    def _peek(self) -> TrainState:
        """Like `state`, but with the run's own arrays, so it is for reading only."""
        position = self._position
        return position.stepper.state(position.carry)

    def _snapshot(self) -> _Record:
        """The state, for reading only, and the history of one and the same step."""
        stopping, (stepper, carry, rows, _, _) = self._stopping, self._position
        past = self._past_at(rows, stopping)
        return _Record(stepper.state(carry)._with(_past=past), past.histories[-1], self._status)

    @classmethod
    def _from_snapshot(cls, ts: TrainState, history: dict[str, np.ndarray], status: str) -> Run:
        """A run that has ended. It makes no steps, so any function serves as its objective."""
        run = cls(Stepper(AutoReverse(), print, ts), Feed(iter(()), None), (), False)
        rows = len(history["step"])
        latest = {name: column[-1].item() for name, column in history.items()} if rows else {}
        run._position = run._position._replace(rows=rows, latest=latest)
        run._history, run._status = History(history), "stopped" if status in LIVE else status
        run._ended.set()
        return run

    def _last_update(self) -> tuple[Tree, Tree, Tree] | None:
        """The parameters before and after the last whole step, and its gradients, for reading.

        A leaf that is not trained has None for a gradient, and each place of a tied array has
        its own share. Before the first step there is nothing to give.
        """
        stepper, carry, _, _, update = self._position
        if update is None:
            return None
        before, gradients = update
        parameters = stepper.pairing.parameters
        return parameters(before), parameters(carry.values), stepper.layout.tree(gradients)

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
        self._become("paused")

    def resume(self) -> None:
        """Let a paused run go on."""
        self._become("running")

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
        self._become("stopped")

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
            old = self._position.stepper
            ts = with_settings(self._peek(), lr, settings)
            new = Stepper(old.backend, old.objective, ts, for_a_loop=True)
            self._position = self._position._replace(stepper=new, carry=new.start)

    def wait(self, timeout: float | None = None, *, or_pause: bool = False) -> Run:
        """Wait for the end of the run, or `timeout` seconds, and return the run.

        If the run failed, this raises its error. An interrupt while waiting ends the run, and is
        raised too. With `or_pause`, it also returns once the run is paused and its callbacks are
        done. Use that in a notebook, where no click on Resume arrives while a cell waits.
        """
        if threading.current_thread() is self._thread and not self._ended.is_set():
            raise ArgumentValueError(
                "A callback cannot wait for its own run.", "Call wait() on what fit returns."
            )
        try:
            if or_pause:
                with self._lock:
                    self._changed.wait_for(self._is_still, timeout)
                    if self._status in LIVE:
                        return self
            self._ended.wait(timeout)
        except KeyboardInterrupt as interrupt:
            if self._become("interrupted"):
                self._attach_to(interrupt)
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
        return _Record, (self.state, self.history, self.status)

    def _become(self, status: str) -> bool:
        """Take on a status, unless the run has ended."""
        with self._lock:
            if is_live := self._status in LIVE:
                self._status = status
                self._changed.notify_all()
            return is_live

    def _is_still(self) -> bool:
        return self._is_resting if self._status == "paused" else self._status != "running"

    def _may_go_on(self) -> bool:
        if self._status == "paused":
            with self._lock:
                self._is_resting = True
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._status != "paused")
                self._is_resting = False
        return self._status in LIVE

    def _start(self) -> None:
        try:
            has_thread = self._launch()
        except KeyboardInterrupt as interrupt:
            # It came as the run began or ended, perhaps hard upon another.
            self._end(self._error or interrupt)
            self._attach_to(interrupt)
            raise
        if not has_thread and self._error is not None:
            raise self._error

    def _launch(self) -> bool:
        """Attach the callbacks and train. Say whether another thread does the training."""
        try:
            registry.active[self] = None
            for callback in self._callbacks:
                if hasattr(callback, "_attach"):
                    callback._attach(self)
                self._attached.append(callback)
            if (row := self._past.last_row()).get("step") == self._peek().step:
                for callback in self._callbacks:
                    if hasattr(callback, "_catch_up"):
                        callback._catch_up(self, row)
            cells.show_earlier_runs(self)
        except BaseException as error:
            self._end(error)
            return False
        if not self._background:
            self._work()
            return False
        mathtext.lock_parser()
        # The copy of the context holds wb.config and np.errstate.
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=(self._work, True), daemon=True
        )
        self._thread.start()
        return True

    #: Each is called with the run and all that a callback logs; the history keeps only numbers.
    _listeners: tuple[Any, ...] = ()

    def _work(self, is_unwatched: bool = False) -> None:
        try:
            while self._may_go_on() and (item := next(self._items, None)) and self._step(item):
                for callback in self._callbacks:
                    if (logged := callback(self)) is not None and isinstance(logged, Mapping):
                        _, _, rows, latest, _ = self._position
                        add_scalars(latest, dict(logged), "A callback")
                        self._history.write(rows - 1, latest)
                        for listener in self._listeners:
                            listener(self, logged)
        except BaseException as error:
            self._end(error, is_unwatched)
        else:
            self._end(None, is_unwatched)

    def _step(self, item: Item) -> bool:
        """Make one step, and say whether it was committed before the run ended."""
        epoch, index, batch = item
        while True:
            position = self._position
            stepper, carry, rows, _, _ = position
            outcome = stepper.advance(carry, batch)
            with self._lock:
                if not self._may_go_on():
                    return False
                if self._position is not position:
                    continue  # It was adjusted meanwhile, and this step had the old settings.
                step = int(stepper.ts.step) + carry.done
                if outcome.fault:
                    where = f"epoch {epoch}, item {index} (step {step})"
                    raise refusal(outcome.fault, where, self.state, batch)
                row = {"step": step + 1, "loss": float(outcome.loss)}
                add_scalars(row, outcome.stats, "The objective")
                self._history.write(rows, row)
                update = carry.values, outcome.gradients
                self._commit(_Position(stepper, outcome.carry, rows + 1, row, update), outcome)
                return True

    def _commit(self, position: _Position, outcome: Outcome) -> None:
        if not outcome.cells:
            self._position = position
            return
        commit = Commit("wb.fit")
        commit.set_cells(outcome.cells)
        commit.set(self, _position=position)
        commit.run()

    def _end(self, error: BaseException | None, is_unwatched: bool = False) -> None:
        """`is_unwatched` says that no caller will be handed the error."""
        try:
            if error is None:
                self._become("finished")
            else:
                self._record(error)
            while self._attached:
                try:
                    if hasattr(callback := self._attached.pop(0), "_detach"):
                        callback._detach(self)
                except BaseException as late:
                    if self._error is None:
                        self._record(late)
            if isinstance(self._error, KeyboardInterrupt):
                self._report_interrupt()
            elif self._error is not None and is_unwatched:
                self._report_failure(self._error)
        finally:
            self._items, self._callbacks = iter(()), ()
            self._checksums, self._writers, self._displays = {}, {}, []
            registry.active.pop(self, None)
            self._ended.set()

    def _record(self, error: BaseException) -> None:
        interrupted = isinstance(error, KeyboardInterrupt)
        with self._lock:
            self._error, self._status = error, "interrupted" if interrupted else "failed"
            self._changed.notify_all()
        self._attach_to(error)

    def _attach_to(self, error: BaseException) -> None:
        """A blocking fit that raises returns no run, so the error leads to it."""
        vars(error).setdefault("state", self.state)
        is_new = "run" not in vars(error)
        vars(error).setdefault("run", self)
        if isinstance(error, KeyboardInterrupt):
            registry.remember(self)
        if is_new and self._position.rows:
            error.add_note(
                f"Training had reached step {self._peek().step}. This error's .run has the last "
                "whole state and the history; in a notebook, see sys.last_value.run."
            )

    def _report_interrupt(self) -> None:
        warn(
            f"Training was interrupted at step {self._peek().step}. "
            "wb.runs(ended=True)[-1].state holds that step, whole; pass it to wb.fit to go on."
        )

    def _report_failure(self, error: BaseException) -> None:
        """It is printed, as a thread's error is, since a filter may hide a warning."""
        registry.remember(self)
        print(
            f"A background run failed at step {self._peek().step}. Its .wait() raises this error "
            f"with its traceback, and wb.runs(ended=True) lists the run.\n"
            f"{type(error).__name__}: {error}",
            file=sys.stderr,
        )


class _Record(NamedTuple):
    """What is left of a run that was pickled or copied."""

    state: TrainState
    history: dict[str, np.ndarray]
    status: str
