"""Refuses the later use of an array that a function with a custom rule has written into.

The function and its rules work on copies, so the caller's array would miss the write.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import ViewWriteError, WorkbenchError
from workbench.core.interpreter import Tracer
from workbench.core.snapshots import same_bits
from workbench.core.trees import Tree
from workbench.core.values import Value, Values
from workbench.guards.aliases import private_writes
from workbench.numpy._traced import Traced
from workbench.numpy._unusable import Unusable
from workbench.transforms.flat_tree import FlatTree


class Copies:
    """The caller's traced arrays, and the copies of them that a custom function gets."""

    def __init__(self, args: FlatTree) -> None:
        leaves = enumerate(args.leaves[place] for place in args.places)
        self._args = args
        self._arrays = {i: x for i, x in leaves if type(x) is Traced and not x.is_scalar}
        self._given: list[tuple[Traced, Any, Value]] = []

    def note(self, given: Tree, operands: Values) -> None:
        if self._arrays:
            leaves, places = self._args.structure.flatten_up_to(given), self._args.places
            self._given += [(x, leaves[places[i]], operands[i]) for i, x in self._arrays.items()]

    def call(self, name: str, function: Callable[..., Values], operands: Values) -> Values:
        """Make the call, and then each array unusable whose copy was written into."""
        # A rule may give its copy to a transform, which writes into a copy of that.
        token = private_writes.set(passed_on := list[Any]())
        try:
            results = function(*operands)
        finally:
            private_writes.reset(token)
        for array, copy, value in self._given:
            if _was_written(copy, value) or any(x is copy for x in passed_on):
                array.root.write(Unusable(array.root, functools.partial(_refusal, name)))
        self._arrays, self._given = {}, []
        return results


def _was_written(copy: Any, value: Value) -> bool:
    if isinstance(value, Tracer):
        return copy.value is not value
    return not same_bits(copy, np.asarray(value))


def _refusal(name: str) -> WorkbenchError:
    return ViewWriteError(
        f"{name} wrote into this array, but under a transform a function with a custom rule gets a "
        "copy, so the write is lost.",
        f"Let {name} return the changed array, or start it with x = x.copy().",
    )
