"""Reads the `like` of a `wb.callback`, and holds what its function returns to that."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ShapeError, UnsupportedError, WorkbenchError
from workbench.core.interpreter import name_of
from workbench.core.trees import Tree, flatten, flatten_like, paths
from workbench.core.values import Spec, Value, describe
from workbench.numpy._convert import PYTHON_NUMBERS, checked_dtype, has_tracer


def captured_value_error(callback: Any) -> WorkbenchError:
    return UnsupportedError(
        f"The callback {name_of(callback.function)} uses a traced value that is not among its "
        "arguments.",
        "Pass it as one, as in wb.callback(function, like, x).",
        callback.source,
    )


def _has_spec(leaf: Any) -> bool:
    return hasattr(leaf, "shape") and hasattr(leaf, "dtype") and not isinstance(leaf, type)


class Like:
    """The structure of a result, and a `Spec` for each of its leaves that is not None."""

    def __init__(self, like: Tree) -> None:
        leaves, self._structure = flatten(like, lambda node: type(node) is Spec, exact=True)
        self._places = [place for place, leaf in enumerate(leaves) if leaf is not None]
        self.specs: list[Spec] = []
        for place in self._places:
            leaf = np.asarray(x) if type(x := leaves[place]) in PYTHON_NUMBERS else x
            if not _has_spec(leaf):
                raise ArgumentTypeError(
                    f"{paths(self._structure, 'like')[place]} is {x!r}, which has no shape and "
                    "dtype.",
                    "Give an array like the result, such as np.zeros(3), or None for no result.",
                )
            self.specs.append(Spec(tuple(leaf.shape), checked_dtype(leaf.dtype)))

    def filled(self, values: Iterable[Any]) -> Tree:
        leaves = [None] * self._structure.num_leaves
        for place, value in zip(self._places, values, strict=True):
            leaves[place] = value
        return self._structure.unflatten(leaves)

    def checked(self, returned: Tree, callback: Any) -> list[Value]:
        """The arrays in what the function of `callback` returned. Each fits its dtype."""
        try:
            parts = flatten_like(self._structure, returned, "the callback's result", "like")
        except ShapeError as error:
            raise ShapeError(error._what, error._fix, callback.source) from None
        arrays = []
        for place, spec in zip(self._places, self.specs, strict=True):
            if has_tracer(parts[place]):
                raise captured_value_error(callback)
            array = _as_numbers(parts[place])
            if array is None or array.shape != spec.shape or not _fits(array, spec.dtype):
                kind = "None" if parts[place] is None else f"a {type(parts[place]).__name__}"
                found = kind if array is None else describe(array)
                is_shape = array is not None and array.shape != spec.shape
                raise (ShapeError if is_shape else ArgumentTypeError)(
                    f"The callback {name_of(callback.function)} returned {found}, "
                    f"but {paths(self._structure, 'like')[place]} is {describe(spec)}.",
                    "Give `like` the shapes and dtypes of the result, or convert the result.",
                    callback.source,
                )
            arrays.append(array)
        return arrays


def _as_numbers(part: Any) -> np.ndarray | None:
    if type(part) is not np.ndarray and np.ma.is_masked(
        part
    ):  # The numbers under its mask mean nothing.
        return None
    try:
        array = np.asarray(part)
    except ValueError:  # a ragged list
        return None
    return array if array.dtype.kind in "biufc" else None


def _fits(array: np.ndarray, dtype: np.dtype) -> bool:
    """Whether a cast would at most round floats."""
    if array.dtype == dtype:
        return True
    if array.dtype.kind in "iu" and dtype.kind in "iu":
        return np.array_equal(array.astype(dtype), array)
    return np.can_cast(array.dtype, dtype, "same_kind")
