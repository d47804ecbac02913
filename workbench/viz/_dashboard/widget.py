"""The dashboard as a widget. It takes numbers from any thread, and sends them in batches.

All curves are in one synced trait of bounded size. So a second display or a reloaded page is
complete at once, and a lost or late message does no harm.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Mapping
from typing import Any

import traitlets
from matplotlib.figure import Figure

from workbench.core.errors import ArgumentTypeError
from workbench.core.trees import Tree
from workbench.training.cells import start_listeners
from workbench.training.run import Callback, Run
from workbench.training.train_state import TrainState
from workbench.viz._dashboard import busy_kernel, other_runs
from workbench.viz._dashboard.controls import key_of, reply_to
from workbench.viz._dashboard.data import DashboardData
from workbench.viz._dashboard.figure import PageSettings, draw
from workbench.viz._dashboard.inputs import check_log_arguments, pictures_in, split_values
from workbench.viz._dashboard.monitor import RunMonitor
from workbench.viz._dashboard.outputs import CellOutputs
from workbench.viz._dashboard.run_log import LogBuffer
from workbench.viz._text import counted
from workbench.viz._view import View, script, styles

#: Seconds between messages: at first, and while nothing changes.
_SHORTEST_DELAY, _IDLE_DELAY = 0.3, 0.5
#: Once curves are long, a message changes little, and drawing it may take a core from the run. So
#: the least delay grows by this factor with each message, up to this many seconds.
_DELAY_GROWTH, _SETTLED_DELAY = 1.6, 1.5
#: The delay after a message is at least this many times the CPU time of making it.
_DELAY_PER_WORK = 160

_dashboards: weakref.WeakSet[Dashboard] = weakref.WeakSet()


def _list_new_run() -> None:
    """Have the dashboards on the page list a run that has started, unless it is over at once."""
    for dashboard in list(_dashboards):
        if dashboard._is_displayed():
            with dashboard._lock:
                dashboard._publish_soon(_SETTLED_DELAY)


start_listeners.append(_list_new_run)


class _NamedCallback(Callback):
    """A dashboard as a callback for a run with a name."""

    shows_run = True

    def __init__(self, dashboard: Dashboard, name: str) -> None:
        self._dashboard, self._name = dashboard, name

    def on_start(self, run: Run) -> None:
        self._dashboard._monitor(run, self._name)

    def __call__(self, run: Run) -> None:
        self._dashboard._on_step(run, self._name)

    def __repr__(self) -> str:
        return f"Dashboard.named({self._name!r})"


class Dashboard(View, Callback):
    """A live view of training, for `wb.fit` or for a loop of your own.

    It shows the loss and each stat, the gradient norm and update size of each layer, the learning
    rate, the speed, the TrainState, and the figures that you log. Each run in `wb.runs()` has a
    row with its own controls, which pause, resume and stop it, and change its learning rate.

    Pass it in ``callbacks`` to `wb.fit`, or call `log`. Unless you have displayed it, it shows
    itself when `fit` starts. Each further run is drawn over the earlier ones, up to six.

    Examples
    --------
    >>> dashboard = wb.viz.Dashboard()
    >>> for step in range(1, 101):
    ...     dashboard.log(step, {"loss": 1 / step})
    >>> dashboard
    Dashboard: 1 run
    train: step 100, with loss
    """

    shows_run = True
    _esm = script(
        "chart-axes", "chart", "dashboard-cards", "dashboard-runs", "dashboard-outputs", "dashboard"
    )
    _css = styles("dashboard")
    # Pictures are large, so a page gets them all when it opens, and then just the new ones.
    _pictures = traitlets.Any().tag(sync=True, to_json=lambda _, view: view._all_pictures())
    _new_pictures = traitlets.Dict().tag(sync=True)
    #: The rows of the live runs that it does not draw.
    _other_runs = traitlets.List(traitlets.Dict()).tag(sync=True)
    #: What a page that is reloaded during a run may have to put back.
    _live_outputs = traitlets.Any().tag(sync=True, to_json=lambda _, view: view._to_restore())
    #: The newest PNG for the outputs that the notebook saves.
    _stored_picture = traitlets.Dict().tag(sync=True)
    #: The answer to the last command of a control.
    _reply = traitlets.Dict().tag(sync=True)
    # The page sets these three: for each chart whose box was clicked, whether its axis is
    # logarithmic; the weight of the running mean; and the number of the run that the user picked.
    _log_scale = traitlets.Dict(traitlets.Bool()).tag(sync=True)
    _smoothing = traitlets.CFloat(0).tag(sync=True)
    _picked = traitlets.Int(None, allow_none=True).tag(sync=True)

    def __init__(self) -> None:
        self._contents = DashboardData()
        self._monitors: dict[Run, RunMonitor] = {}
        #: By the name of the run. Each is flushed by the next message, for which a timer is set.
        self._buffers: dict[str, LogBuffer] = {}
        # `_lock` guards the contents. It is reentrant, since a schedule may call `log` under it.
        self._lock, self._publishing = threading.RLock(), threading.RLock()
        self._timer: threading.Timer | None = None
        self._delay, self._work = _SHORTEST_DELAY, 0.0
        self._least_delay = _SHORTEST_DELAY
        self._outputs, self._others = CellOutputs(self), other_runs.OtherRuns()
        # A count of 0 makes the page count displays, which finds one inside another widget.
        super().__init__(_data=self._contents.snapshot(), _view_count=0)
        self.on_msg(lambda _, command, buffers: self._on_command(command))
        busy_kernel.answer_for(self.model_id, self)
        _dashboards.add(self)

    def log(
        self,
        step: int,
        values: Mapping[str, Any],
        *,
        run: str = "train",
        state: TrainState | None = None,
        grads: Tree = None,
    ) -> None:
        """Add a step of a loop written by hand. Any thread may call it, as often as it likes.

        Parameters
        ----------
        step : int
        values : dict
            A number for each curve, or a Matplotlib figure, by name. NaN and inf are reported, not
            drawn. A figure is drawn at once, and closed if pyplot holds it.
        run : str
            The run that the curves belong to. Curves of one name share a chart. When a curve
            comes back to its first step, as when a cell is run again, a new run begins.
        state : TrainState, optional
            The state after this step, for its summary, learning rate and update sizes.
        grads : tree, optional
            This step's gradients, for their norm in each layer.

        Examples
        --------
        >>> dashboard = wb.viz.Dashboard()
        >>> dashboard.log(10, {"loss": 0.4, "accuracy": 0.9})
        >>> dashboard.log(10, {"loss": np.inf}, run="held out")
        >>> dashboard
        Dashboard: 2 runs
        train: step 10, with loss, accuracy
        held out: step 10, with loss
        held out: loss first became inf at step 10.
        """
        with self._lock:
            buffer = self._buffers.get(run) if type(run) is str else None
            if buffer is not None and buffer.try_append(step, values, state, grads):
                return
        check_log_arguments(step, values, run, state)
        (floats, pictures), step = split_values(values), int(step)
        with self._lock:
            if run in self._buffers:
                self._buffers.pop(run).flush()
            log = self._contents.log(run, step, floats, state, grads)
            self._contents.add_pictures(log, step, pictures)
            self._buffers[run] = LogBuffer(log)
            self._publish_soon()
        self._outputs.refresh_after_cell()

    def named(self, name: str) -> Callback:
        """This dashboard as a callback for `wb.fit`, with a name for the run in place of "train".

        Examples
        --------
        >>> def objective(model, ps, st, data):
        ...     return ps**2, st, {}
        >>> dashboard = wb.viz.Dashboard()
        >>> for rule in wb.optim.Descent(0.1), wb.optim.Adam(0.1):
        ...     ts = wb.TrainState(None, 8.0, {}, rule)
        ...     callbacks = [dashboard.named(type(rule).__name__)]
        ...     run = wb.fit(objective, ts, [None], epochs=5, callbacks=callbacks)
        >>> dashboard
        Dashboard: 2 runs
        Descent: finished at step 5 of 5, with loss
        Adam: finished at step 5 of 5, with loss
        """
        if not isinstance(name, str):
            raise ArgumentTypeError(
                f"A run's name must be a string, but named got a {type(name).__name__}.",
                'Write dashboard.named(f"lr {rate}").',
            )
        return _NamedCallback(self, name)

    def figure(self) -> Figure:
        """The dashboard as it is now, as a new Matplotlib figure.

        Examples
        --------
        >>> dashboard = wb.viz.Dashboard()
        >>> dashboard.log(1, {"loss": 2.5})
        >>> dashboard.figure().axes[0].lines[0].get_xydata()
        array([[1. , 2.5]])
        """
        with self._lock:
            self._catch_up()
            snapshot, pictures = self._contents.snapshot(), self._contents.figures.pictures()
        settings = PageSettings(self._log_scale, self._smoothing, self._picked)
        return draw(snapshot, pictures, settings)

    def __repr__(self) -> str:
        with self._lock:
            self._catch_up()
            return str(self._contents)

    def __call__(self, run: Run) -> None:
        """Log the newest step of a `Run`. `wb.fit` calls this."""
        self._on_step(run, "train")

    def _on_step(self, run: Run, name: str) -> None:
        if not isinstance(run, Run):
            raise ArgumentTypeError(
                f"A Dashboard is called with a Run, but got a {type(run).__name__}.",
                'Pass it to wb.fit in callbacks, or write dashboard.log(step, {"loss": loss}).',
            )
        # It has no monitor yet if another callback calls this one.
        (self._monitors.get(run) or self._monitor(run, name)).on_step()

    def on_start(self, run: Run) -> None:
        self._monitor(run, "train")

    def _monitor(self, run: Run, name: str) -> RunMonitor:
        with self._lock:
            if run in self._monitors:
                return self._monitors[run]
            self._catch_up()
            log = self._contents.start(name, key_of(run))
            monitor = self._monitors[run] = RunMonitor(run, log, self._lock)
            other_runs.names[run] = log.name
        self._publish()
        total = run.record.total_steps
        length = "" if total is None else f" of {counted(total, 'step')}"
        self._outputs.show_unless_displayed(f"Dashboard of a run{length}")
        run.attach(self)
        return monitor

    def is_on_page(self, run: Run) -> bool:
        with self._lock:
            monitor = self._monitors.get(run)
            return bool(
                monitor and monitor.log in self._contents.runs and self._outputs.is_on_page()
            )

    def on_log(self, run: Run, logged: Mapping[str, Any]) -> None:
        if pictures := pictures_in(logged):
            with self._lock:
                self._contents.add_pictures(self._monitors[run].log, run.step, pictures)

    def on_end(self, run: Run) -> None:
        with self._publishing:
            with self._lock:
                monitor = self._monitors.pop(run, None)
            if monitor is None:
                return
            monitor.finish()
            self._publish()
        # JupyterLab recreates the view of a refreshed output, which would take a control's focus.
        if not (self._outputs.refresh_after_cell() or self._monitors):
            self._outputs.refresh()

    def _on_command(self, command: Mapping[str, Any]) -> None:
        reply = reply_to(command)
        self._publish()
        self._reply = reply

    def _is_live(self) -> bool:
        return bool(self._monitors or self._other_runs or self._outputs.awaits_end_of_cell)

    def _to_restore(self) -> list[dict[str, Any]]:
        is_training = self._monitors or self._outputs.awaits_end_of_cell
        return self._outputs.on_page() if is_training else []

    def _is_displayed(self) -> bool:
        return self.comm is not None and self._outputs.is_on_page()

    def _catch_up(self) -> None:
        while self._buffers:
            self._buffers.popitem()[1].flush()
        for monitor in self._monitors.values():
            monitor.catch_up()

    def _all_pictures(self) -> dict[str, bytes]:
        with self._lock:
            return self._contents.figures.pictures()

    def _publish_soon(self, least: float = 0) -> None:
        if self._timer is None:
            timer = threading.Timer(max(self._delay, least), self._on_timer)
            timer.daemon = True
            timer.start()
            self._timer = timer

    def _on_timer(self) -> None:
        self._publish()
        statuses = {run.status for run in list(self._monitors)}
        self._outputs.keep_picture_recent(is_paused=statuses == {"paused"})

    def _saved_data(self) -> dict[str, Any]:
        self._publish()
        return {}

    def _publish(self) -> None:
        with self._publishing:  # An older snapshot must not overtake a newer one.
            with self._lock:
                if self._timer is not None:
                    self._timer.cancel()
                    self._timer = None
                self._catch_up()
                started = time.thread_time()
                snapshot, pictures = self._contents.snapshot(), self._contents.figures.take_unsent()
                others = self._others.rows({log.key for log in self._contents.runs})
            if pictures:
                self._new_pictures = pictures
            self._least_delay = min(_DELAY_GROWTH * self._least_delay, _SETTLED_DELAY)
            least = _IDLE_DELAY if self._monitors and snapshot == self._data else self._least_delay
            with self.hold_sync():  # One message, so that no run is in both lists or in neither.
                self._data, self._other_runs = snapshot, others
            # One slow message, such as the first, is no reason for a long delay.
            earlier, self._work = self._work, time.thread_time() - started
            self._delay = max(least, _DELAY_PER_WORK * min(earlier, self._work))
            with self._lock:
                # Paused runs and other runs make no calls, so poll them.
                if self._monitors or (others and self._is_displayed()):
                    self._publish_soon()

    def _ipython_display_(self) -> None:
        self._publish()
        self._outputs.show_for_user()
        if self._other_runs:
            with self._lock:
                self._publish_soon()
