"""The carry of `scan` and `while_loop`: the user's tree, which each step hands to the next."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from workbench.core.errors import ArgumentTypeError, ShapeError
from workbench.core.trees import Tree, flatten_like, paths
from workbench.core.values import Value, Values, describe
from workbench.numpy._convert import cast_weak, check_fits, is_weak, result_type
from workbench.numpy._traced import Traced
from workbench.ops.elementwise import cast
from workbench.transforms.flat_tree import FlatTree, is_array, is_writable, to_operand, to_result

T = TypeVar("T")


class _FlagIsComputed(Exception):
    """A step gives an array for a Python boolean, which is static. In `init` it is an array too."""

    def __init__(self, init: Tree) -> None:
        self.init = init


class Carry:
    """Turns the carry from a tree into operands and back, and learns its dtypes on the way."""

    def __init__(self, init: Tree) -> None:
        self._start_from(init)

    def _start_from(self, init: Tree) -> None:
        self._init = init = FlatTree(init, is_array, exact=True)
        init.check_leaves("init")
        for leaf in init.leaves:
            check_fits(leaf)
        self._dtypes = [value.dtype for value in init.values]
        self._weak = [is_weak(init.leaves[place]) for place in init.places]
        #: Which parts are arrays in every step, even if they have no axes.
        self._arrays = [is_writable(init.leaves[place]) for place in init.places]
        self._casts = [cast_weak if weak else cast for weak in self._weak]

    def __len__(self) -> int:
        return len(self._dtypes)

    def _start(self) -> list[Value]:
        """The first carry, in the dtypes that are known so far."""
        return list(map(operator.call, self._casts, self._init.values, self._dtypes))

    def settled(self, trace: Callable[[Values], T]) -> tuple[list[Value], T]:
        """Call `trace` on the first carry until a step changes no dtype. Give the last of both."""
        assumed = None
        while assumed != (self._dtypes, self._weak, self._arrays):
            assumed = (list(self._dtypes), list(self._weak), list(self._arrays))
            try:
                traced = trace(start := self._start())
            except _FlagIsComputed as found:
                self._start_from(found.init)
                assumed = None
        return start, traced

    def as_argument(self, values: Values) -> Tree:
        """The tree as a step gets it."""
        boxes = list(map(Traced, values, self._weak))
        for box, writable in zip(boxes, self._arrays, strict=True):
            box.is_scalar = box.is_scalar and not writable
        return self._init.replaced(boxes)

    def as_result(self, values: Values) -> Tree:
        """The tree as the caller gets it."""
        return self._init.replaced(map(to_result, values))

    def values_of(self, tree: Tree) -> list[Value]:
        """The operands in what a step returned, which must be like the first carry."""
        init, result = self._init, []
        leaves = flatten_like(init.structure, tree, "the carry that the step returns", "init")
        for place, (old, new) in enumerate(zip(init.leaves, leaves, strict=True)):
            if type(old) is bool and is_array(new):
                with_array = [*init.leaves[:place], np.bool_(old), *init.leaves[place + 1 :]]
                raise _FlagIsComputed(init.structure.unflatten(with_array))
            if place not in init.places and not (new is old or (not is_array(new) and new == old)):
                raise ArgumentTypeError(
                    f"{paths(init.structure, 'carry')[place]} is {old!r}, "
                    "which a step cannot change.",
                    "Make it a NumPy value, such as np.False_ for False.",
                )
        for i, (place, old) in enumerate(zip(init.places, init.values, strict=True)):
            leaf = leaves[place]
            value = to_operand(leaf) if is_array(leaf) else None
            if value is None or value.shape != old.shape:
                found = type(leaf).__name__ if value is None else describe(value)
                raise ShapeError(
                    f"{paths(init.structure, 'carry')[place]} starts as {describe(old)}, "
                    f"but the step returns {found}.",
                    "Give init the shapes that the step returns.",
                )
            # As in a Python loop, a carry that starts as 0 takes the dtype of what is added to it.
            self._dtypes[i] = result_type(Traced(self._dtypes[i].type(0), self._weak[i]), leaf)
            self._weak[i] = self._weak[i] and is_weak(leaf)
            self._arrays[i] = self._arrays[i] and (is_writable(leaf) or bool(value.shape))
            result.append((cast_weak if is_weak(leaf) else cast)(value, self._dtypes[i]))
        return result
