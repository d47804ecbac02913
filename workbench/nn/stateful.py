"""A model with its parameters and states, as one object that can be called."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError
from workbench.core.trees import Tree, flatten, register_node
from workbench.nn.layer import Layer
from workbench.numpy._traced import Array, Traced
from workbench.transforms.states import StateCell, Stateful


class StatefulLayer(Stateful):
    """A model that holds its parameters and states, and is called as ``m(x)``.

    It is a tree whose leaves are those of `ps`, so its gradient has ``.ps`` too. Each call
    updates `st`. After a differentiation, `st` is as after one plain call of the function.

    Parameters
    ----------
    model : Layer
        Or any function ``(x, ps, st) -> (y, st)``.
    ps, st : tree
        As from `setup`.

    Attributes
    ----------
    model, ps, st
        As given, or as calls have changed them. Assign to `st` to change the mode.

    Examples
    --------
    >>> layer = wb.nn.Dense(2, 1)
    >>> m = wb.nn.StatefulLayer(layer, *wb.nn.setup(0, layer))
    >>> (g,) = wb.gradient(lambda m: np.sum(m(np.array([3.0, 4.0]))), m)
    >>> g.ps["weight"]
    array([[3.],
           [4.]], dtype=float32)
    """

    def __init__(self, model: Layer, ps: Tree, st: Tree) -> None:
        if not callable(model) or isinstance(model, type | StatefulLayer):
            raise ArgumentTypeError(
                f"The model is a {type(model).__name__}, not a layer.",
                "Write wb.nn.StatefulLayer(model, *wb.nn.setup(0, model)).",
            )
        self.model, self.ps, self._cell = model, ps, StateCell(st)

    @property
    def st(self) -> Tree:
        """The states, as the last call left them. Assign to it to change the mode."""
        return self._cell.tree

    @st.setter
    def st(self, st: Tree) -> None:
        self._cell.write(st)

    def __call__(self, x: Array, ps: Tree = None, **options: Any) -> Array:
        """Give the model's output, with other parameters if `ps` is given, and update `st`."""
        result = self.model(x, self.ps if ps is None else ps, _copy_arrays(self.st), **options)
        if not isinstance(result, tuple) or len(result) != 2:
            raise ArgumentTypeError("The model did not return a pair.", "Return (y, st).")
        self.st = result[1]
        return result[0]

    def __copy__(self) -> StatefulLayer:
        return StatefulLayer(self.model, self.ps, self.st)

    def __reduce__(self) -> tuple[Any, ...]:
        return StatefulLayer, (self.model, self.ps, self.st)

    def __repr__(self) -> str:
        leaves = flatten(self.ps)[0]
        if all(hasattr(leaf, "shape") for leaf in leaves):
            return f"StatefulLayer of {self.model!r}"
        return f"StatefulLayer(ps={self.ps!r})"  # such as an optimiser's state, which mirrors it


def _copy_arrays(st: Tree) -> Tree:
    """Copy the states, so that a layer that writes into them cannot change those that are kept."""
    leaves, structure = flatten(st, exact=True)
    return structure.unflatten(
        copy.copy(x) if isinstance(x, np.ndarray) or (type(x) is Traced and not x.is_scalar) else x
        for x in leaves
    )


@dataclass(frozen=True)
class _Static:
    """The part of a `StatefulLayer` that is not a child in the tree. Only the model is compared."""

    model: Any
    born: int = field(compare=False, repr=False)
    st: Tree = field(default=None, compare=False, repr=False)


def _unflatten(static: _Static, parts: Iterable[Any]) -> StatefulLayer:
    layer = object.__new__(StatefulLayer)
    ps, *states = parts
    # A copy has states of its own, but counts as made where its original was.
    layer.model, layer.ps = static.model, ps
    layer._cell = StateCell(states[0] if states else static.st, static.born)
    return layer


register_node(
    StatefulLayer,
    lambda m: ([m.ps], _Static(m.model, m._cell.born, m.st), ["ps"]),
    _unflatten,
    exactly=(lambda m: ([m.ps, m.st], _Static(m.model, m._cell.born), ["ps", "st"]), _unflatten),
)
