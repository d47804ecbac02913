"""The tape view as a widget.

Stepping happens in the page. Sliders, groups and the mode ask the kernel for a new scene.
"""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from workbench.core.config import settings
from workbench.core.errors import ArgumentValueError
from workbench.transforms.calling import Function
from workbench.viz._arguments import check_function, explicit_call
from workbench.viz._tape import summary
from workbench.viz._tape.arguments import SavedArguments
from workbench.viz._tape.data import build_scene
from workbench.viz._tape.figure import draw
from workbench.viz._tape.graph import MOST_INPUTS
from workbench.viz._tape.state import TapeState
from workbench.viz._view import View, static


class TapeView(View):
    """The widget that `wb.viz.tape` returns."""

    _esm = static(
        "common.js", "tape-graph.js", "tape-viewport.js", "tape-panel.js", "tape-player.js",
        "tape-inputs.js", "tape.js",
    )  # fmt: skip
    _css = static("view.css", "tape.css", "tape-graph.css")

    def __init__(self, f: Function, args: tuple[Any, ...], mode: str) -> None:
        self._f, self._arguments, self._settings = f, SavedArguments(f, args), settings.get()
        self._state = TapeState.initial(f, args, wrt=0 if mode == "forward" else None)
        self._scene = build_scene(self._state.sweep, self._state.root, self._state.opened, {})
        super().__init__(_data=self._for_page())
        self.on_msg(self._on_request)

    def _for_page(self) -> dict[str, Any]:
        state = self._state
        sliders = [
            asdict(replace(slider, value=state.changes.get(slider.input, slider.value)))
            for slider in self._arguments.sliders
        ]
        names = [each.name for each in state.sweep.recording.inputs[:MOST_INPUTS]]
        return {
            **asdict(self._scene),
            "sliders": sliders,
            "inputs": names,
            "wrt": state.sweep.wrt,
        }

    def _state_after(self, request: dict[str, Any]) -> TapeState:
        if "group" in request:
            return self._state.with_group(request["group"], request["open"])
        if "wrt" in request:
            return self._state.in_mode(request["wrt"])
        changes = {**self._state.changes, request["input"]: float(request["value"])}
        return self._state.run_again(self._f, self._arguments.trees(changes), changes)

    def _on_request(self, widget: Any, request: dict[str, Any], buffers: Any) -> None:
        """Carry out a request. If it fails, keep the scene. Always reply, since the page waits."""
        problem, token = "Interrupted.", settings.set(self._settings)
        try:
            with np.errstate(all="ignore"):  # The view itself marks a NaN.
                state = self._state_after(request)
            # Boxes only grow, so that the graph holds still under a slider.
            widths = {node.name: node.width for node in self._scene.nodes if node.kind != "group"}
            self._scene = build_scene(state.sweep, state.root, state.opened, widths)
            self._state, problem = state, ""
            self._data = self._for_page()
        except Exception as error:  # The user's function may raise anything.
            problem = f"{type(error).__name__}: {error}"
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
            return summary.text(self._state.sweep)


def tape(f: Function, *args: Any, mode: str = "reverse") -> TapeView:
    """Show the graph of ``f(*args)`` beside its source, and step through its sweeps.

    It runs `f` once, as `wb.record` does, and again whenever a slider moves. There is a backward
    sweep if the result is one number. If `f` takes derivatives itself, the operators that compute
    them are on the tape. Function calls and loops are collapsible groups.

    Parameters
    ----------
    f : callable
    *args : trees
        Every number and array in them is an input. Wrap data in `wb.Const` to leave it out.
    mode : {"reverse", "forward"}
        The mode to start in. Forward mode gives the first input a tangent of ones.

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
        raise ArgumentValueError(f"tape has no mode {mode!r}.", 'Use "reverse" or "forward".')
    return TapeView(*explicit_call(f, args), mode)
