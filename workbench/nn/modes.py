"""Training and test mode: a Python boolean named "training" in a layer's states."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError
from workbench.core.trees import Tree, flatten
from workbench.derivatives.shadows import Duplicated
from workbench.transforms.states import StateCell, stateful_in


def is_training(st: Tree) -> bool:
    # As a Python boolean it is static under jit, so a plan holds just one mode's operators.
    if not isinstance(mode := st["training"], bool | np.bool_):
        raise ArgumentTypeError(
            f"st['training'] is a {type(mode).__name__}, but a mode is Python's True or False.",
            "Set it with wb.nn.trainmode(st) or wb.nn.testmode(st), outside any jit or vmap.",
        )
    return bool(mode)


def _in_mode(st: Tree, training: bool, name: str) -> Tree:
    layers = stateful_in(st)
    if callable(st) and not layers and not isinstance(st, Duplicated):
        raise ArgumentTypeError(
            f"{name} takes states, but got a {type(st).__name__}.", f"Write st = wb.nn.{name}(st)."
        )
    leaves, structure = flatten(st, exact=True)  # `exact` includes a StatefulLayer's st.
    new = structure.unflatten(
        training if path[-1:] == ("training",) and _is_flag(leaf) else leaf
        for path, leaf in zip(structure.paths(), leaves, strict=True)
    )
    # A layer that appears twice still has one set of states.
    cells: dict[StateCell, StateCell] = {}
    for layer, copy in zip(layers, stateful_in(new), strict=True):
        copy._cell = cells.setdefault(layer._cell, copy._cell)
    return new


def _is_flag(leaf: Any) -> bool:
    return isinstance(leaf, bool) or (
        getattr(leaf, "dtype", None) == np.bool_ and not np.ndim(leaf)
    )


def trainmode(st: Tree) -> Tree:
    """Give the states with every layer in training mode, as `setup` makes them.

    Each boolean under the key ``"training"`` is set, in your own layers too. The arrays are
    shared with `st`, which stays as it was. It takes what `testmode` takes.

    Examples
    --------
    >>> _, st = wb.nn.setup(0, wb.nn.Dropout(0.5))
    >>> wb.nn.trainmode(wb.nn.testmode(st))["training"]
    True
    """
    return _in_mode(st, True, "trainmode")


def testmode(st: Tree) -> Tree:
    """Give the states with every layer in test mode, and leave `st` as it was.

    There `Dropout` drops nothing, and `BatchNorm` uses its running statistics. The mode has
    nothing to do with differentiation, which works in both.

    For a `StatefulLayer`, a `wb.Duplicated` or a tree that holds some, it gives a copy with the
    same parameters. To change the layer itself, write ``m.st = testmode(m.st)``.

    Examples
    --------
    >>> layer = wb.nn.Dropout(0.5)
    >>> ps, st = wb.nn.setup(0, layer)
    >>> layer(np.ones(4), ps, wb.nn.testmode(st))[0]
    array([1., 1., 1., 1.])
    """
    return _in_mode(st, False, "testmode")


# Otherwise pytest would collect it as a test wherever it is imported by name.
testmode.__test__ = False  # type: ignore[attr-defined]
