"""A table of vectors, looked up by index."""

from __future__ import annotations

from workbench.core.trees import Tree
from workbench.nn.built_in import BuiltIn, Specs
from workbench.nn.initialisers import Initialiser, as_initialiser, normal
from workbench.nn.inputs import as_indices, one_input
from workbench.nn.options import as_size
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Array, box
from workbench.ops.index import take


class Embedding(BuiltIn):
    """``weight[x]``, from whole numbers of shape ``(...)`` to vectors ``(..., size)``.

    Its parameters are ``{"weight": (count, size)}``. An index outside 0 to ``count - 1`` raises
    an `IndexError`, also if it is negative, and also when compiled.

    Parameters
    ----------
    count, size : int
        The number of vectors, and the length of each.
    init_weight : callable
        A function ``(rng, shape, dtype) -> array``; by default standard normal.

    Examples
    --------
    >>> layer = wb.nn.Embedding(3, 2)
    >>> layer([2, 0], {"weight": np.arange(6.0).reshape(3, 2)}, {})[0]
    array([[4., 5.],
           [0., 1.]])
    """

    def __init__(self, count: int, size: int, *, init_weight: Initialiser = normal) -> None:
        self.count, self.size = as_size(count, "count"), as_size(size, "size")
        self.init_weight = as_initialiser(init_weight, "init_weight")

    def _parameter_specs(self) -> Specs:
        return {"weight": ((self.count, self.size), self.init_weight)}

    def __call__(self, x: Array, ps: Tree, st: Tree) -> tuple[Array, Tree]:
        weight = self._checked_parameters(ps)["weight"]
        rows = as_indices(
            one_input(x, type(self).__name__),
            self.count,
            f"The index {{}} is not valid for the embedding's {self.count} vectors.",
            f"Give whole numbers from 0 to {self.count - 1}, or make count larger.",
        )
        # NumPy would not dispatch weight[rows] for a plain weight and traced rows.
        return box(take(unbox(weight), unbox(rows))), st
