"""Picks the arguments to differentiate with respect to, and copies the rest for each run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.interpreter import name_of
from workbench.core.snapshots import snapshot
from workbench.core.trees import flatten
from workbench.core.values import FLOAT, Values, is_inexact
from workbench.transforms.calling import Function, argument_names, call, is_transform, leaf_names
from workbench.transforms.flat_tree import to_argument, to_operand
from workbench.viz._nested.events import Observation
from workbench.viz._nested.observe import observe


def _kind(leaf: Any) -> str:
    if (
        type(leaf) in (int, float, complex)
        or type(leaf) is np.ndarray
        or isinstance(leaf, np.number)
    ):
        return np.asarray(leaf).dtype.kind if np.size(leaf) else ""
    return ""


def unwrap_transforms(f: Function) -> Function:
    """The function inside grad, jit and the like. It stops at vmap, which changes the arguments."""
    while is_transform(f) and not name_of(f).startswith("vmap("):
        f = f.__wrapped__  # type: ignore[attr-defined]
    return f


class Variables:
    """A call's floating and complex arguments, or its integers if there are none of those."""

    def __init__(self, args: Sequence[Any]) -> None:
        self._args = args
        self._leaves, self._structure = flatten(tuple(args), exact=True)
        kinds = list(map(_kind, self._leaves))
        wanted = {"f", "c"}.intersection(kinds) or {"i"}
        self._indices = [index for index, kind in enumerate(kinds) if kind in wanted]

    def arguments(self, variables: Sequence[Any] = ()) -> tuple[Any, ...]:
        """The arguments with copies of their arrays, and `variables` for the first variables."""
        given = dict(zip(self._indices, variables, strict=False))
        others = {id(x): x for index, x in enumerate(self._leaves) if index not in given}
        copies = {key: snapshot(x) if type(x) is np.ndarray else x for key, x in others.items()}
        return self._structure.unflatten(
            given[index] if index in given else copies[id(x)]
            for index, x in enumerate(self._leaves)
        )

    def values(self) -> Values:
        values = [to_operand(self._leaves[index]) for index in self._indices]
        return [x if is_inexact(x) else x.astype(FLOAT) for x in values]

    def names(self, f: Function) -> list[str]:
        every = leaf_names(argument_names(f, len(self._args)), self._args, exact=True)
        return [every[index] for index in self._indices]

    def observe_traced(self, f: Function) -> Observation:
        """Observe a run in which the variables are traced, so that plain NumPy calls show too."""

        def run(tracers: Values = ()) -> Any:
            leaves = [self._leaves[index] for index in self._indices]
            return call(f, self.arguments(list(map(to_argument, tracers, leaves))), {})

        return observe(run, (), self.values())
