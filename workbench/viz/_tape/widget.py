"""The tape view as a widget.

Stepping happens in the page. Sliders, groups and the mode ask the kernel for a new scene.
"""

from __future__ import annotations

import time
import traceback
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from workbench.core.config import settings
from workbench.core.errors import ArgumentValueError
from workbench.core.source import is_users_file
from workbench.debugging.time_limit import OutOfTime
from workbench.transforms.calling import Function
from workbench.viz._arguments import check_function, explicit_call, saved_point, with_keywords
from workbench.viz._tape import summary
from workbench.viz._tape.data import build_scene
from workbench.viz._tape.figure import draw
from workbench.viz._tape.graph import MOST_INPUTS, VisibleGraph
from workbench.viz._tape.recording import recorded
from workbench.viz._tape.sliders import moved_arguments, sliders_for
from workbench.viz._tape.sweep import Sweep
from workbench.viz._text import first_lines, shortened
from workbench.viz._view import View, script, styles

#: A call that a slider starts is stopped after these seconds, or so many times the first call's.
LEAST_SECONDS, TIMES_AS_LONG = 3, 10


def _problem(error: BaseException) -> str:
    """What went wrong in a request, with the user's line."""
    frames = [x for x in traceback.extract_tb(error.__traceback__) if is_users_file(x.filename)]
    if isinstance(error, OutOfTime):
        text = f"The function did not return, so a loop may never end there. {error}"
    else:
        text = f"{type(error).__name__}: {error}".removesuffix(": ")
    lines = first_lines(text, 12)
    if frames and (line := frames[-1].line) and line not in text:  # Our own errors quote it.
        lines.append(f"It was at line {frames[-1].lineno}: {line}")
    return "\n".join(shortened(each, 400) for each in lines)


class TapeView(View):
    """The widget that `wb.viz.tape` returns."""

    _esm = script("tape-graph", "tape-viewport", "tape-panel", "tape-player", "tape-inputs", "tape")
    _css = styles("tape", "tape-graph")

    def __init__(self, f: Function, args: tuple[Any, ...], mode: str) -> None:
        self._point, self._settings = saved_point(f, args), settings.get()
        self._sliders = sliders_for(self._point)
        self._widths: dict[str, float] = {}
        with np.errstate(all="ignore"):  # The view reports a NaN itself, at the user's line.
            start, recording = time.perf_counter(), recorded(f, args)
            self._seconds = max(LEAST_SECONDS, TIMES_AS_LONG * (time.perf_counter() - start))
            self._show(Sweep(recording, wrt=0 if mode == "forward" else None), {}, {})
        super().__init__()
        self.on_msg(self._on_request)

    def _show(self, sweep: Sweep, inputs: dict[int, float], is_open: dict[str, bool]) -> None:
        """Show a sweep. If building its scene fails, the view stays as it was.

        `inputs` are the values that sliders have set, by position. `is_open` has the groups that
        the user opened or closed, by key, with the latest last.
        """
        self._scene = scene = build_scene(VisibleGraph(sweep, is_open), self._widths)
        self._sweep, self._inputs, self._is_open = sweep, inputs, is_open
        # Boxes only grow, so that the graph holds still under a slider.
        self._widths = {node.name: node.width for node in scene.nodes if node.kind != "group"}
        sliders = [replace(x, value=inputs.get(x.input, x.value)) for x in self._sliders]
        self._data = {
            **asdict(scene),
            "sliders": list(map(asdict, sliders)),
            "inputs": [each.name for each in sweep.recording.inputs[:MOST_INPUTS]],
            "wrt": sweep.wrt,
        }

    @np.errstate(all="ignore")
    def _carry_out(self, request: dict[str, Any]) -> None:
        sweep, inputs, is_open = self._sweep, self._inputs, dict(self._is_open)
        if "group" in request:
            is_open.pop(request["group"], None)
            is_open[request["group"]] = request["open"]
        elif "wrt" in request:
            sweep = Sweep(sweep.recording, request["wrt"])
        else:
            inputs = {**inputs, request["input"]: float(request["value"])}
            args = moved_arguments(self._point, inputs)
            sweep = Sweep(recorded(self._point.f, args, self._seconds), sweep.wrt)
        self._show(sweep, inputs, is_open)

    def _on_request(self, widget: Any, request: dict[str, Any], buffers: Any) -> None:
        """The page waits for a reply, so it gets one whatever happens."""
        problem, token = "Interrupted.", settings.set(self._settings)
        try:
            self._carry_out(request)
            problem = ""
        except BaseException as error:  # Even sys.exit in the user's function must end only that.
            problem = _problem(error)
        finally:
            settings.reset(token)
            self.send({"problem": problem})

    def figure(self) -> Figure:
        """The source and the graph, with every value and derivative, as a new Matplotlib figure.

        It has the mode, the inputs and the open groups that the page now shows.

        Examples
        --------
        >>> figure = wb.viz.tape(np.exp, 0.0).figure()
        >>> "v1 = exp(x)" in [text.get_text() for text in figure.axes[0].texts]
        True
        """
        return draw(self._scene)

    def __repr__(self) -> str:
        with np.errstate(all="ignore"):
            return summary.text(self._sweep)


def tape(f: Function, /, *args: Any, mode: str = "reverse", **kwargs: Any) -> TapeView:
    """Show the graph of ``f(*args)`` beside its source, and step through its sweeps.

    It runs `f` once, as `wb.record` does, and again whenever a slider moves. There is a backward
    sweep if the result is one number. If `f` takes derivatives itself, the operators that compute
    them are on the tape. Function calls and loops, including `wb.scan` and `wb.while_loop`, are
    collapsible groups. If an input is compared and has a derivative of 0, it runs `f` at a few
    points nearby, and says so if the result depends on that input only through comparisons.

    Parameters
    ----------
    f : callable
    *args : trees
        Every number and array in them is an input. Wrap data in `wb.Const` to leave it out.
    mode : {"reverse", "forward"}
        The mode to start in. Forward mode gives the first input a tangent of ones.
    **kwargs
        Passed to `f`, and held fixed.

    Returns
    -------
    widget
        An ipywidgets widget with ``.figure()`` and ``.save(path)``. It prints as a table.

    Examples
    --------
    >>> def f(x, y):
    ...     return x * y + np.sin(x)
    >>> wb.viz.tape(f, 2.0, 3.0)
    Tape of f: 2 inputs, 3 operators
    step          value   adjoint
    x             2       2.584
    y             3       2
    v1 = x * y    6       1
    v2 = sin(x)   0.9093  1
    v3 = v1 + v2  6.909   1
    """
    check_function("tape", f)
    if mode not in ("reverse", "forward"):
        raise ArgumentValueError(
            f"tape has no mode {mode!r}.",
            'Use "reverse" or "forward". If it is meant for f, bind it with functools.partial.',
        )
    f = with_keywords("tape", f, args, kwargs)
    return TapeView(*explicit_call(f, args), mode)
