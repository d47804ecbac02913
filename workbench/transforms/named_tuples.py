"""Refuses a named tuple whose own ``__new__`` would change it when a transform rebuilds it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import optree

from workbench.core.errors import ArgumentTypeError
from workbench.core.trees import Structure, Tree, flatten_with_types
from workbench.numpy._convert import has_traced


def with_own_constructor(kinds: Iterable[type]) -> list[type]:
    """The subclasses of named tuples among `kinds` that override ``__new__``."""
    return [
        kind
        for kind in kinds
        if kind is not tuple
        and optree.is_namedtuple_class(kind)
        and any("__new__" in vars(x) and "_fields" not in vars(x) for x in kind.__mro__[:-2])
    ]


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (not has_traced([old, new]) and np.array_equal(old, new))


def rebuilt(structure: Structure, leaves: Sequence[Any], kinds: list[type]) -> Tree:
    """The tree with these leaves. `kinds` are its named tuples with constructors of their own."""
    refusal = ArgumentTypeError(
        f"A transform rebuilds {' and '.join(kind.__name__ for kind in kinds)} from its fields, "
        "which its __new__ does not take as they are.",
        "Move that work to a classmethod or a property, or use a dataclass.",
    )
    try:
        tree = structure.unflatten(leaves)
    except TypeError as error:
        raise refusal from error
    if not all(map(_is_same, leaves, structure.flatten_up_to(tree))):
        raise refusal
    return tree


def check_named_tuples(tree: Tree) -> None:
    leaves, structure, kinds = flatten_with_types(tree, exact=True)
    if constructed := with_own_constructor(kinds):
        rebuilt(structure, leaves, constructed)
