"""The dashboard as a widget: it takes numbers from any thread, and sends them a few times a second.

The whole drawing is one synced trait of bounded size. So a second display or a reloaded page is
right at once, and a message that is lost or late does no harm.
"""

from __future__ import annotations

import numbers
import threading
import time
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import traitlets
from IPython import get_ipython
from IPython.display import DisplayHandle
from matplotlib.figure import Figure

from workbench.core.errors import ArgumentTypeError
from workbench.core.op import describe
from workbench.viz._dashboard.data import Board, Follower
from workbench.viz._dashboard.figure import draw
from workbench.viz._view import View, counted, static

_SHORTEST_PAUSE = 0.1
#: The pause after a message is at least this many times the work of making it.
_PAUSE_PER_WORK = 30


def _number(name: Any, value: Any) -> float:
    if not isinstance(name, str):
        raise ArgumentTypeError(
            f"A curve's name must be a string, but log got {name!r}.", 'Write {"loss": loss}.'
        )
    is_numpy = isinstance(value, np.ndarray | np.generic)
    if is_numpy and value.size == 1 and value.dtype.kind in "biuf":
        return float(value.item())
    if isinstance(value, numbers.Real):
        return float(value)
    found = describe(value) if is_numpy else f"a {type(value).__name__}"
    raise ArgumentTypeError(
        f"log needs one real number for {name!r}, but got {found}.",
        "Reduce an array with np.mean, and log outside the function that is differentiated.",
    )


def _running_cell() -> int | None:
    """The number of the notebook cell that is running, or None outside a notebook."""
    shell = get_ipython()
    return shell.execution_count if shell and hasattr(shell, "kernel") else None


class Dashboard(View):
    """Live curves of the loss and each stat, for `wb.fit` or for a loop of your own.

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

    _esm = static("dom.js", "chart.js", "dashboard.js")
    _css = static("view.css", "dashboard.css")
    _data = traitlets.Dict().tag(sync=True)
    #: The charts that have a logarithmic axis. The page's switches set it.
    _log_scale = traitlets.List(traitlets.Unicode(), ["loss"]).tag(sync=True)

    def __init__(self) -> None:
        self._board = Board()
        self._fits: weakref.WeakKeyDictionary[Any, Follower] = weakref.WeakKeyDictionary()
        self._lock, self._publishing = threading.Lock(), threading.Lock()
        self._timer: threading.Timer | None = None
        self._pause = _SHORTEST_PAUSE
        self._outputs: list[tuple[DisplayHandle, str]] = []
        self._placed_by_user = False
        self._shown_in_cell: int | None = None
        # A count of 0 asks the page to count views, which finds one inside another widget.
        super().__init__(_data=self._board.snapshot(), _view_count=0)

    def log(self, step: int, values: Mapping[str, Any], *, run: str = "train") -> None:
        """Add a point to some curves. Any thread may call it, as often as it likes.

        Parameters
        ----------
        step : int
        values : dict
            A number for each curve, by name. NaN and inf are reported, not drawn.
        run : str
            The run that the curves belong to. Curves of one name share a chart. When a curve
            comes back to its first step, as when a cell is run again, a new run begins.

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
        if not (
            isinstance(step, numbers.Integral)
            and isinstance(values, Mapping)
            and isinstance(run, str)
        ):
            kinds = ", ".join(type(each).__name__ for each in (step, values, run))
            raise ArgumentTypeError(
                f"log needs a whole-numbered step, a dict and the name of a run, but got {kinds}.",
                'Write dashboard.log(step, {"loss": loss}, run="train").',
            )
        floats = {name: _number(name, value) for name, value in values.items()}
        with self._lock:
            self._board.add(run, int(step), floats)
            self._publish_soon()

    def figure(self) -> Figure:
        """The curves so far, as a new Matplotlib figure.

        Examples
        --------
        >>> dashboard = wb.viz.Dashboard()
        >>> dashboard.log(1, {"loss": 2.5})
        >>> dashboard.figure().axes[0].lines[0].get_xydata()
        array([[1. , 2.5]])
        """
        with self._lock:
            snapshot = self._board.snapshot()
        return draw(snapshot, self._log_scale)

    def __repr__(self) -> str:
        with self._lock:
            return str(self._board)

    def __call__(self, run: Any) -> None:
        """Log the newest step of a `Run`. `wb.fit` calls this."""
        if not hasattr(run, "_latest"):
            raise ArgumentTypeError(
                f"A Dashboard is called with a Run, but got a {type(run).__name__}.",
                'Pass it to wb.fit in callbacks, or write dashboard.log(step, {"loss": loss}).',
            )
        if run not in self._fits:  # Another callback stands between it and fit.
            self._attach(run)
        with self._lock:
            self._fits[run].take(run._latest)
            self._publish_soon()

    def _attach(self, run: Any) -> None:
        with self._lock:
            series = self._board.start("train")
            self._fits[run] = Follower(series)
            series.step = int(run.state.step)
            if run._total_steps is not None:
                series.goal = series.step + run._total_steps
        self._publish()
        if self._view_count and not self._outputs:
            self._placed_by_user = True
        # Its own output goes when that cell is run again, so it shows itself once in each cell.
        if not self._placed_by_user and _running_cell() not in (None, self._shown_in_cell):
            self._shown_in_cell = _running_cell()
            length = "" if run._total_steps is None else f" of {counted(run._total_steps, 'step')}"
            self._show(f"Dashboard of a run{length}")

    def _detach(self, run: Any) -> None:
        with self._lock:
            follower = self._fits[run]
            follower.take(run._latest)
            if run.status == "failed":
                follower.series.error = f"{type(run._error).__name__}: {run._error}"
        self._publish()
        self._renew_pictures()

    def _publish_soon(self) -> None:
        if self._timer is None:
            timer = threading.Timer(self._pause, self._publish)
            timer.daemon = True
            timer.start()
            self._timer = timer

    def _publish(self) -> None:
        with self._publishing:  # An older snapshot must not overtake a newer one.
            started = time.thread_time()
            with self._lock:
                if self._timer is not None:
                    self._timer.cancel()
                    self._timer = None
                for run, follower in self._fits.items():
                    follower.series.status = run.status
                snapshot = self._board.snapshot()
            self._data = snapshot
            self._pause = max(_SHORTEST_PAUSE, _PAUSE_PER_WORK * (time.thread_time() - started))

    def _ipython_display_(self) -> None:
        self._placed_by_user = True
        self._publish()
        self._show(repr(self))

    def _show(self, text: str) -> None:
        data, metadata = self._repr_mimebundle_()
        output = DisplayHandle()
        output.display({**data, "text/plain": text}, metadata=metadata, raw=True)
        self._outputs.append((output, text))

    def _renew_pictures(self) -> None:
        """Put the finished curves in the PNG that a saved notebook keeps.

        The text stays as it was first shown, for that is what nbval compares with a saved one.
        """
        if self._outputs and _running_cell() is not None:
            data, metadata = self._repr_mimebundle_()
            for output, text in self._outputs:
                output.update({**data, "text/plain": text}, metadata=metadata, raw=True)
