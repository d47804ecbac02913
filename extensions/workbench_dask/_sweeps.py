"""Hyperparameter sweeps: several runs of `wb.fit` at once, each on a worker."""

from __future__ import annotations

import contextlib
import math
import queue
import time
import traceback
import uuid
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, Event, Future, get_worker

import workbench as wb
from workbench_dask._errors import ArgumentTypeError, ArgumentValueError
from workbench_dask._serialization import Payload, has_strong_zero, instances_in
from workbench_dask._workers import check_client

_SECONDS_BETWEEN_REPORTS = 0.1
Columns = dict[str, list[float]]


class SweepRun(NamedTuple):
    """How one run of a `sweep` ended.

    Attributes
    ----------
    state, history, status
        As those of a `wb.Run`.
    error : Exception or None
        Why it failed, if it did.

    Examples
    --------
    >>> wb.dask.SweepRun._fields
    ('state', 'history', 'status', 'error')
    """

    state: wb.TrainState
    history: dict[str, np.ndarray]
    status: str
    error: BaseException | None = None

    def __repr__(self) -> str:
        losses = self.history["loss"]
        loss = f", loss {losses[-1]:.3g}" if len(losses) else ""
        error = f", {type(self.error).__name__}" if self.error else ""
        return f"<SweepRun {self.status}: {len(losses):,} steps{loss}{error}>"


def _unstarted(ts: wb.TrainState, status: str, error: BaseException | None = None) -> SweepRun:
    return SweepRun(ts, {"step": np.zeros(0, np.int64), "loss": np.zeros(0)}, status, error)


def _columns(history: Mapping[str, np.ndarray], start: int = 0) -> Columns:
    return {name: column[start:].tolist() for name, column in history.items()}


class _Reporter:
    """A worker's callback: it sends new rows of the history, and stops the run on an interrupt."""

    def __init__(self, name: str, topic: str, has_dashboard: bool) -> None:
        self._name, self._topic, self._has_dashboard = name, topic, has_dashboard
        self._sent, self._next_report = 0, -math.inf
        self.stop = Event(topic)

    def __call__(self, run: wb.Run) -> None:
        if time.monotonic() < self._next_report:
            return
        if self._has_dashboard:
            history = run.history
            report = self._name, self._sent, _columns(history, self._sent)
            get_worker().log_event(self._topic, report)
            self._sent = len(history["step"])
        if self.stop.is_set():
            run.stop()
        self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS


def _fit(pickled: bytes, name: str, topic: str, has_dashboard: bool) -> bytes:
    payload, reporter = Payload.load(pickled), _Reporter(name, topic, has_dashboard)
    objective, ts, data, callbacks, options, strong_zero = payload.contents
    if reporter.stop.is_set():
        return payload.encode(_unstarted(ts, "stopped"))
    try:
        with wb.config(strong_zero=strong_zero):
            callbacks = [*callbacks, reporter]
            run = wb.fit(objective, ts, data, callbacks=callbacks, progress=False, **options)
    except Exception as error:
        error.add_note("On the worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
        if (failed := getattr(error, "run", None)) is None:
            return payload.encode(_unstarted(ts, "failed", error))
        return payload.encode(SweepRun(failed.state, failed.history, "failed", error))
    return payload.encode(SweepRun(run.state, run.history, run.status))


class _DashboardFeed:
    """Logs each step of each run once and in order, even if a run restarts on another worker."""

    def __init__(self, dashboard: Any) -> None:
        self._dashboard = dashboard
        self._shown: dict[str, int] = {}

    def add(self, name: str, start: int, columns: Columns) -> None:
        shown = self._shown.get(name, 0)
        if self._dashboard is None or start > shown:  # The final history fills any gap.
            return
        for i in range(shown - start, len(columns["step"])):
            row = {key: column[i] for key, column in columns.items() if not math.isnan(column[i])}
            self._shown[name] = start + i + 1
            self._dashboard.log(row.pop("step"), row, run=name)


def _for_run(setting: Any, name: str, what: str) -> Any:
    if not isinstance(setting, Mapping):
        return setting
    if name not in setting:
        raise ArgumentValueError(
            f"{what} is a dict with no entry for the run {name!r}.",
            "Give one entry for each run, or one value for all.",
        )
    return setting[name]


def _check_arguments(states: Any, dashboard: Any) -> None:
    if not isinstance(states, Mapping) or not all(
        isinstance(name, str) and isinstance(ts, wb.TrainState) for name, ts in states.items()
    ):
        raise ArgumentTypeError(
            "sweep needs a dict from each run's name to its TrainState.",
            'Write {f"lr {lr}": wb.adjust(ts, lr) for lr in (0.1, 0.01)}.',
        )
    if dashboard is not None and (isinstance(dashboard, type) or not hasattr(dashboard, "log")):
        raise ArgumentTypeError(f"dashboard is {dashboard!r}.", "Give a wb.viz.Dashboard().")


def _callbacks(callbacks: Any) -> list[Any]:
    if not isinstance(callbacks, Iterable):
        raise ArgumentTypeError(
            f"callbacks is a {type(callbacks).__name__}.", "Give a list, as in callbacks=[f]."
        )
    return list(callbacks)


def _check_checkpoints(callbacks: Mapping[str, list[Any]]) -> None:
    """Raise if two runs have the same checkpoint, since they would overwrite each other."""
    owners: dict[str, str] = {}
    for name, own in callbacks.items():
        for checkpoint in map(repr, instances_in(own, wb.Checkpoint)):
            if (owner := owners.setdefault(checkpoint, name)) != name:
                raise ArgumentValueError(
                    f"The runs {owner!r} and {name!r} would both save to {checkpoint}.",
                    "Give each a path of its own, as in "
                    'callbacks={name: [wb.Checkpoint(f"{name}.safetensors")] for name in states}.',
                )


def sweep(
    client: Client,
    objective: Callable[..., Any] | Mapping[str, Callable[..., Any]],
    states: Mapping[str, wb.TrainState],
    data: Any,
    *,
    epochs: int = 1,
    until: int | None = None,
    backend: wb.Backend = wb.AutoReverse(compile=True),  # noqa: B008
    callbacks: Any = (),
    dashboard: Any = None,
) -> dict[str, SweepRun]:
    """Run `wb.fit` for each of several TrainStates, side by side on the workers, and wait for all.

    A run that fails gives a warning and leaves the others going; if all fail, the first error is
    raised. An interrupt stops each run at the end of a step, and has the runs in its ``.runs``.

    Parameters
    ----------
    client : distributed.Client
    states : dict
        A TrainState for each run, by name.
    objective, data, callbacks
        As for `wb.fit`, or a dict with one for each run. Each run gets copies of its own.
    epochs, until, backend
        As for `wb.fit`.
    dashboard : wb.viz.Dashboard, optional
        It draws every run while it trains. Display it first.

    Returns
    -------
    dict
        A `SweepRun` for each name.

    Examples
    --------
    >>> from distributed import Client
    >>> def objective(model, ps, st, data):
    ...     return ps**2, st, {}
    >>> states = {f"lr {r}": wb.TrainState(None, 8.0, {}, wb.optim.Descent(r)) for r in (0.25, 0.5)}
    >>> with wb.dask.local_cluster(2) as cluster, Client(cluster) as client:
    ...     wb.dask.sweep(client, objective, states, [None], epochs=3)
    {'lr 0.25': <SweepRun finished: 3 steps, loss 4>,
     'lr 0.5': <SweepRun finished: 3 steps, loss 0>}
    """
    check_client(client)
    _check_arguments(states, dashboard)
    callbacks = {name: _callbacks(_for_run(callbacks, name, "callbacks")) for name in states}
    _check_checkpoints(callbacks)
    options = {"epochs": epochs, "until": until, "backend": backend}

    def payload(name: str) -> Payload:
        problem = _for_run(objective, name, "objective"), states[name], _for_run(data, name, "data")
        return Payload.dump((*problem, callbacks[name], options, has_strong_zero()))

    runs = _run_all(client, {name: payload(name) for name in states}, states, dashboard)
    errors = {name: run.error for name, run in runs.items() if run.error is not None}
    if errors and len(errors) == len(runs):
        first = next(iter(errors.values()))
        vars(first)["runs"] = runs
        first.add_note("Every run of the sweep failed. This error's .runs has them all.")
        raise first
    for name, error in errors.items():
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        warnings.warn(f"The run {name!r} failed, and has its .error. {reason}", stacklevel=2)
    return runs


def _result_or_failure(future: Future, payload: Payload, ts: wb.TrainState) -> SweepRun:
    try:
        return payload.decode(future.result())
    except Exception as error:  # Such as a run that killed one worker after another.
        return _unstarted(ts, "failed", error)


def _run_all(
    client: Client, payloads: dict[str, Payload], states: Mapping[str, Any], dashboard: Any
) -> dict[str, SweepRun]:
    """Start the runs, and pass their reports to the dashboard until all have ended."""
    topic = f"workbench-sweep-{uuid.uuid4().hex}"
    reports: queue.SimpleQueue[tuple[str, int, Columns]] = queue.SimpleQueue()
    stop, feed, interrupted = Event(topic, client), _DashboardFeed(dashboard), None
    runs: dict[str, SweepRun] = {}
    client.subscribe_topic(topic, lambda event: reports.put(event[1]))
    try:
        futures = {
            name: client.submit(
                _fit, payload.pickled, name, topic, dashboard is not None, key=f"{topic}-{i}"
            )
            for i, (name, payload) in enumerate(payloads.items())
        }
        while len(runs) < len(futures):
            try:
                with contextlib.suppress(queue.Empty):
                    feed.add(*reports.get(timeout=_SECONDS_BETWEEN_REPORTS / 2))
                for name, future in futures.items():
                    if name not in runs and future.done():
                        run = _result_or_failure(future, payloads[name], states[name])
                        feed.add(name, 0, _columns(run.history))
                        runs[name] = run
            except KeyboardInterrupt as interrupt:
                if interrupted:
                    vars(interrupt)["runs"] = runs  # those that have ended
                    raise
                interrupted = interrupt
                stop.set()
    except BaseException:
        stop.set()  # Dask cannot cancel a task that is running.
        raise
    finally:
        client.unsubscribe_topic(topic)
    runs = {name: runs[name] for name in futures}
    if interrupted:
        vars(interrupted)["runs"] = runs
        warnings.warn(
            "The sweep was interrupted. The interrupt's .runs has each run at its last full step; "
            "in a notebook, see sys.last_value.runs.",
            stacklevel=3,
        )
        raise interrupted
    return runs
