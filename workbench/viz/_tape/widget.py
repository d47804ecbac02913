"""The tape view as a widget.

Stepping happens in the page. Sliders, folds and the mode ask the kernel for a new scene.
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
from workbench.viz._tape.data import scene
from workbench.viz._tape.figure import draw
from workbench.viz._tape.graph import MOST_INPUTS
from workbench.viz._tape.sliders import Arguments
from workbench.viz._tape.state import State
from workbench.viz._view import View, static


class TapeView(View):
    """What `wb.viz.tape` gives."""

    _esm = static(
        "common.js", "tape-graph.js", "tape-viewport.js", "tape-panel.js", "tape-player.js",
        "tape-inputs.js", "tape.js",
    )  # fmt: skip
    _css = static("view.css", "tape.css", "tape-graph.css")

    def __init__(self, f: Function, args: tuple[Any, ...], mode: str) -> None:
        self._f, self._arguments, self._settings = f, Arguments(f, args), settings.get()
        self._state = State.first(f, args, seeded=0 if mode == "forward" else None)
        self._scene = scene(self._state.sweep, self._state.root, self._state.opened, {})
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
            "seeded": state.sweep.seeded,
        }

    def _after(self, request: dict[str, Any]) -> State:
        if "fold" in request:
            return self._state.folded(request["fold"], request["open"])
        if "seeded" in request:
            return self._state.in_mode(request["seeded"])
        changes = {**self._state.changes, request["input"]: float(request["value"])}
        return self._state.run_again(self._f, self._arguments.trees(changes), changes)

    def _on_request(self, widget: Any, request: dict[str, Any], buffers: Any) -> None:
        """Do what the page asks, or keep the scene and say why not. The page waits for a reply."""
        problem, token = "Interrupted.", settings.set(self._settings)
        try:
            with np.errstate(all="ignore"):  # The view itself marks a NaN.
                state = self._after(request)
            # Boxes only grow, so that the graph holds still under a slider.
            widths = {node.name: node.width for node in self._scene.nodes if node.kind != "fold"}
            self._scene = scene(state.sweep, state.root, state.opened, widths)
            self._state, problem = state, ""
            self._data = self._for_page()
        except Exception as error:  # It may be any of the user's.
            problem = f"{type(error).__name__}: {error}"
        finally:
            settings.reset(token)
            self.send({"problem": problem})

    def figure(self) -> Figure:
        """The source and the graph, with every value and derivative, as a new Matplotlib figure.

        It has the mode, the inputs and the open folds that the page now shows.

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
    them are on the tape. Function calls and loops fold, so that a long tape stays small.

    Parameters
    ----------
    f : callable
    *args : trees
        Every number and array in them is an input. Wrap data in `wb.Const` to leave it out.
    mode : {"reverse", "forward"}
        How the page's switch starts. Forward mode gives the first input a tangent of ones.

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
