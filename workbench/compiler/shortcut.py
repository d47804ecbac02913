"""Recognises a call like an earlier one, with far less Python than working out its key takes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from workbench.core.trees import Const, flatten
from workbench.numpy._convert import DTYPES
from workbench.transforms.flat_tree import is_array

_layout = operator.attrgetter("shape", "dtype", "strides")


class Shortcut:
    """The arguments of one call, in all that its key depends on."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        leaves, self._structure = flatten(args, exact=True)
        #: Whether the arrays can go to a plan as they are, and nothing else can change within.
        self.serves = all(map(_is_simple, leaves))
        self._is_flat = len(leaves) == len(args) and all(map(operator.is_, leaves, args))
        self._types = list(map(type, leaves))
        self._operands = [i for i, leaf in enumerate(leaves) if is_array(leaf)]
        self._arrays = [i for i in self._operands if type(leaves[i]) is np.ndarray]
        self._layouts = [_layout(leaves[i]) for i in self._arrays]
        self._numbers = [(i, np.result_type(x)) for i, x in enumerate(leaves) if _is_number(x)]
        self._fixed = [(i, leaf) for i, leaf in enumerate(leaves) if not is_array(leaf)]

    def operands(self, args: tuple[Any, ...]) -> list[np.ndarray] | None:
        """The arrays for the plan, if these arguments are alike."""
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
            for place, dtype in self._numbers:
                leaves[place] = np.array(leaves[place], dtype)
        except OverflowError:
            return None
        for place, leaf in self._fixed:
            if leaves[place] is not leaf:
                return None
        return list(map(leaves.__getitem__, self._operands)) if self._fixed else leaves


def _is_simple(leaf: Any) -> bool:
    if type(leaf) is np.ndarray:
        return leaf.flags.c_contiguous and leaf.dtype in DTYPES
    return _is_number(leaf) if is_array(leaf) else type(leaf) is not Const


def _is_number(leaf: Any) -> bool:
    if type(leaf) is int:
        return abs(leaf) < 2**63
    return type(leaf) is float or (isinstance(leaf, np.generic) and leaf.dtype in DTYPES)
