"""The tape view as a widget. Stepping happens in the page, so it needs nothing of the kernel."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import traitlets
from matplotlib.figure import Figure

from workbench.ad.calling import Function
from workbench.ad.record import record
from workbench.core.errors import ArgumentTypeError, UnsupportedError
from workbench.core.interpreter import inside_transform
from workbench.viz._tape.data import Scene, scene
from workbench.viz._tape.figure import draw
from workbench.viz._view import View, static


class TapeView(View):
    """What `wb.viz.tape` gives."""

    _esm = static("dom.js", "tape.js")
    _css = static("view.css", "tape.css")
    _data = traitlets.Dict().tag(sync=True)

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        super().__init__(_data=asdict(scene))

    def figure(self) -> Figure:
        """The source and the graph, with every value and adjoint, as a new Matplotlib figure.

        Examples
        --------
        >>> figure = wb.viz.tape(np.exp, 0.0).figure()
        >>> "v1 = exp(x)" in [text.get_text() for text in figure.axes[0].texts]
        True
        """
        return draw(self._scene)

    def __repr__(self) -> str:
        return str(self._scene)


def tape(f: Function, *args: Any) -> TapeView:
    """Show the graph of ``f(*args)`` beside its source, and step through both sweeps.

    It runs `f` once, through `wb.record`. There is a backward sweep if the result is one number.
    If `f` takes derivatives itself, the operators that compute them are on the tape. Of more than
    100 operators it draws the first and last 20, and says so.

    Parameters
    ----------
    f : callable
    *args : trees
        Every number and array in them is an input. Wrap data in `wb.Const` to leave it out.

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
    if not callable(f):
        raise ArgumentTypeError(
            f"tape needs a function, but got a {type(f).__name__}.",
            "Pass the function and then its arguments, as in wb.viz.tape(f, x).",
        )
    if inside_transform():
        raise UnsupportedError(
            "tape was called inside a transform.",
            "Put the transform inside it instead, as in wb.viz.tape(wb.grad(f), x).",
        )
    return TapeView(scene(record(f, *args)))
