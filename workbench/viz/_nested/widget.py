"""The nested view as a widget. The page has all it needs, and tells the kernel what it shows."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import traitlets
from matplotlib.figure import Figure

from workbench.transforms.calling import Function
from workbench.viz._arguments import check_function, with_keywords
from workbench.viz._nested.data import NestedScene, build_scene
from workbench.viz._nested.figure import draw
from workbench.viz._nested.text import text
from workbench.viz._view import View, script, styles


class NestedView(View):
    """The widget that `wb.viz.nested` returns."""

    _esm = script("nested-parts", "nested")
    _css = styles("nested")
    #: The positions of the variant and of the operator that the page shows.
    _shown = traitlets.List(traitlets.Int()).tag(sync=True)
    #: Whether it shows what is inside implicit rules.
    _opened = traitlets.Bool().tag(sync=True)

    def __init__(self, scene: NestedScene) -> None:
        self._scene = scene
        super().__init__(_data=asdict(scene), _shown=[0, scene.variants[0].start])

    def figure(self) -> Figure:
        """The levels, the operator that the page shows, and the pairings, as a Matplotlib figure.

        Examples
        --------
        >>> figure = wb.viz.nested(wb.grad(np.sin), 0.0).figure()
        >>> "t1 = cos(x)" in [text.get_text() for text in figure.axes[0].texts]
        True
        """
        return draw(self._scene, self._shown[0], self._shown[1], self._opened)

    def __repr__(self) -> str:
        return text(self._scene)


def nested(f: Function, /, *args: Any, **kwargs: Any) -> NestedView:
    """Show the transforms that run in ``f(*args)``, and follow each operator down through them.

    For a nested derivative, it says whether that was switched to forward over reverse, and why.
    The implicit rule of a solver is one step, which its + opens.
    If `f`, or the function inside its transforms, returns one number, the view also computes its
    second derivative in each pairing of forward and reverse mode, which calls `f` many times.
    If the call takes a third or higher derivative, the pairings are those of the third.

    Parameters
    ----------
    f : callable
        Such as ``wb.grad(wb.grad(g))``, or any function that calls transforms.
    *args : trees
        The pairings differentiate with respect to all their numbers, integers too.
        Wrap data in `wb.Const` to leave it out.
    **kwargs
        Passed to `f`, and held fixed.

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
      The forward sweep
        2 > 1 > NumPy  v1 = sin(x)      [0, 0, 0]
      The backward sweep of level 2
        2 > 1 > NumPy  t1 = cos(x)      [1, 1, 1]
        2 > 1 > NumPy  ∂₂x = ∂₂v1 * t1  [1, 1, 1]
      where
        x = [0, 0, 0]  the argument x of sin
        ∂₂v1 = 1       the adjoint of v1 at level 2, from which its backward sweep starts
    """
    check_function("nested", f)
    f = with_keywords("nested", f, args, kwargs)
    return NestedView(build_scene(f, args))
