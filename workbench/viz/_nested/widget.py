"""The nested view as a widget. The page has all it needs, and tells the kernel what it shows."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import traitlets
from matplotlib.figure import Figure

from workbench.core.errors import ArgumentTypeError, UnsupportedError
from workbench.core.interpreter import inside_transform
from workbench.transforms.calling import Function
from workbench.viz._nested.data import Scene, scene
from workbench.viz._nested.figure import draw
from workbench.viz._nested.text import text
from workbench.viz._view import View, static


class NestedView(View):
    """What `wb.viz.nested` gives."""

    _esm = static("common.js", "nested-parts.js", "nested.js")
    _css = static("view.css", "nested.css")
    #: The positions of the path and of the operator that the page shows.
    _shown = traitlets.List(traitlets.Int()).tag(sync=True)

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        super().__init__(_data=asdict(scene), _shown=[0, scene.paths[0].start])

    def figure(self) -> Figure:
        """The levels, the operator that the page shows, and the pairings, as a Matplotlib figure.

        Examples
        --------
        >>> figure = wb.viz.nested(wb.grad(np.sin), 0.0).figure()
        >>> "t1 = cos(x)" in [text.get_text() for text in figure.axes[0].texts]
        True
        """
        return draw(self._scene, *self._shown)

    def __repr__(self) -> str:
        return text(self._scene)


def nested(f: Function, *args: Any) -> NestedView:
    """Show the transforms that run in ``f(*args)``, and follow each operator down through them.

    It also shows where the nested switch changed the path, or why it stood aside. If `f`, or the
    function under its transforms, returns one number, the four pairings of forward and reverse
    mode each compute its second derivative, and are compared. For that `f` is called many times.

    Parameters
    ----------
    f : callable
        Such as ``wb.grad(wb.grad(g))``, or any function that calls transforms.
    *args : trees
        The pairings differentiate in all their floats. Wrap data in `wb.Const` to leave it out.

    Returns
    -------
    widget
        An ipywidgets widget with ``.figure()`` and ``.save(path)``. It prints as text.

    Examples
    --------
    >>> wb.viz.nested(wb.vmap(wb.grad(np.sin)), np.zeros(3))
    Levels of vmap(grad(sin)): 2 levels
    level              mode     line  operators
    1 vmap(grad(sin))  batch    1     3
      2 grad(sin)      reverse  1     1
    NumPy                             3
    Following sin(x), line 1
      When the line runs
        2 > 1 > NumPy  y = sin(x)
      The backward sweep of level 2
        2 > 1 > NumPy  t1 = cos(x)
        2 > 1 > NumPy  t2 = ∂₂y * t1
    """
    if not callable(f):
        raise ArgumentTypeError(
            f"nested needs a function, but got a {type(f).__name__}.",
            "Pass the function and then its arguments, as in wb.viz.nested(wb.grad(f), x).",
        )
    if inside_transform():
        raise UnsupportedError(
            "nested was called inside a transform.",
            "Put the transform inside it instead, as in wb.viz.nested(wb.grad(f), x).",
        )
    return NestedView(scene(f, args))
