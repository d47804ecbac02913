"""The fast path of a jitted call: it recognises arguments like an earlier call's.

That takes far less Python than `Arguments` does to work out a key.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.trees import Const, flatten
from workbench.transforms.flat_tree import is_array

_layout = operator.attrgetter("shape", "dtype", "strides")


class FastPath:
    """Remembers a call's `args`, and how `Arguments` made `operands` of them."""

    def __init__(self, args: tuple[Any, ...], operands: Sequence[Any]) -> None:
        leaves, self._structure = flatten(args, exact=True)
        self._is_flat = len(leaves) == len(args) and all(map(operator.is_, leaves, args))
        self._types = list(map(type, leaves))
        self._fixed = [(i, leaf) for i, leaf in enumerate(leaves) if not is_array(leaf)]
        # These are positions among the leaves.
        self._operands = [i for i, leaf in enumerate(leaves) if is_array(leaf)]
        made = dict(zip(self._operands, operands, strict=False))
        self._arrays = [i for i, x in made.items() if x is leaves[i] and type(x) is np.ndarray]
        self._layouts = [_layout(leaves[i]) for i in self._arrays]
        self._numbers = [(i, x.dtype) for i, x in made.items() if _is_number(leaves[i], x.dtype)]
        #: Whether each operand is an array that needed no copy, or a number. A Const's contents
        #: may change while it stays the same object.
        self.is_usable = len(self._arrays + self._numbers) == len(made) and Const not in self._types

    def operands(self, args: tuple[Any, ...]) -> list[np.ndarray] | None:
        """The arrays for the plan, if these arguments would have the same key."""
        if self._is_flat:
            leaves = list(args)
        else:
            leaves, structure = flatten(args, exact=True)
            if structure != self._structure:
                return None
        if list(map(type, leaves)) != self._types:
            return None
        if self._arrays:
            is_all = len(self._arrays) == len(leaves)
            arrays = leaves if is_all else map(leaves.__getitem__, self._arrays)
            if list(map(_layout, arrays)) != self._layouts:
                return None
        try:
            for i, dtype in self._numbers:
                leaves[i] = np.array(leaves[i], dtype)
        except OverflowError:
            return None
        for i, leaf in self._fixed:
            if leaves[i] is not leaf:
                return None
        return list(map(leaves.__getitem__, self._operands)) if self._fixed else leaves


def _is_number(leaf: Any, dtype: np.dtype) -> bool:
    """Whether it is a number that got the dtype of its type, as a huge `int` does not."""
    is_number = type(leaf) in (int, float) or isinstance(leaf, np.generic)
    return is_number and dtype == np.dtype(type(leaf))
