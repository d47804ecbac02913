"""The user's function as one of its floats alone, for runs that leave the arguments as they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.interpreter import name_of
from workbench.core.snapshots import snapshot
from workbench.core.trees import flatten
from workbench.core.values import FLOAT, Values
from workbench.transforms.calling import Function, argument_names, call, is_transform, leaf_names
from workbench.transforms.flat_tree import to_argument, to_operand
from workbench.viz._nested.observe import observe
from workbench.viz._nested.trace import Trace


def _kind(leaf: Any) -> str:
    if type(leaf) in (int, float) or type(leaf) is np.ndarray or isinstance(leaf, np.number):
        return np.asarray(leaf).dtype.kind if np.size(leaf) else ""
    return ""


def under_transforms(f: Function) -> Function:
    """The function that grad, jit and the like were given. Under vmap it takes other arguments."""
    while is_transform(f) and not name_of(f).startswith("vmap("):
        f = f.__wrapped__  # type: ignore[attr-defined]
    return f


class Subject:
    """The variables are the floats among the arguments, or the integers if there are no floats."""

    def __init__(self, args: Sequence[Any]) -> None:
        self._args = args
        self._leaves, self._structure = flatten(tuple(args), exact=True)
        kinds = list(map(_kind, self._leaves))
        wanted = "f" if "f" in kinds else "i"
        self._places = [place for place, kind in enumerate(kinds) if kind == wanted]

    def arguments(self, variables: Sequence[Any] = ()) -> tuple[Any, ...]:
        """The arguments with copies of their arrays, and `variables` for the first variables."""
        given = dict(zip(self._places, variables, strict=False))
        others = {id(x): x for place, x in enumerate(self._leaves) if place not in given}
        copies = {key: snapshot(x) if type(x) is np.ndarray else x for key, x in others.items()}
        return self._structure.unflatten(
            given[place] if place in given else copies[id(x)]
            for place, x in enumerate(self._leaves)
        )

    def values(self) -> Values:
        values = [to_operand(self._leaves[place]) for place in self._places]
        return [x if x.dtype.kind == "f" else x.astype(FLOAT) for x in values]

    def names(self, f: Function) -> list[str]:
        every = leaf_names(argument_names(f, len(self._args)), self._args, exact=True)
        return [every[place] for place in self._places]

    def watched(self, f: Function) -> Trace:
        """A run in which even the plain NumPy calls on the variables go through the engine."""

        def run(tracers: Values = ()) -> Any:
            leaves = [self._leaves[place] for place in self._places]
            return call(f, self.arguments(list(map(to_argument, tracers, leaves))), {})

        return observe(run, (), self.values())
