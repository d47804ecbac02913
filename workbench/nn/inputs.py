"""Turns what users pass to layers and losses into arrays, plain or traced."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.ad.leaves import is_labelled
from workbench.core.errors import ArgumentTypeError, IndexingError, WorkbenchError
from workbench.core.interpreter import peek
from workbench.numpy._convert import has_traced, traced, unbox
from workbench.numpy._traced import Array, box
from workbench.ops.index import check_bounds, check_index


def as_array(x: Array) -> Array:
    """An array, list, number or data frame as an array, which is traced if `x` is."""
    if has_traced(x):
        return traced(x)
    try:
        return unbox(x)
    except WorkbenchError:
        if not isinstance(x, np.ma.MaskedArray | np.matrix):
            if (floats := _from_other_floats(x)) is not None:
                return floats
            _refuse_text(x)
        raise


def _from_other_floats(x: Any) -> np.ndarray | None:
    """Half and extended precision, in which no operator works, as the nearest that one does."""
    if not (isinstance(x, np.ndarray | np.generic) or is_labelled(x)):
        return None
    array = np.asarray(x)
    if array.dtype.kind != "f":
        return None
    return array.astype(np.float32 if array.itemsize < 4 else np.float64)


def _refuse_text(x: Any) -> None:
    """Say where text, dates or missing values stand, if they do."""
    if hasattr(x, "columns"):
        parts = [(f"The column {name!r}", column) for name, column in x.items()]
    elif is_labelled(x) and x.name is not None:
        parts = [(f"The column {x.name!r}", x)]
    elif is_labelled(x) or isinstance(x, np.ndarray | list | tuple | str):
        parts = [("The data", x)]
    else:
        return
    for place, part in parts:
        if getattr(getattr(part, "dtype", None), "kind", "") in ("m", "M"):
            fix = "Leave it out, or turn it into numbers, such as days since a start."
            raise ArgumentTypeError(f"{place} holds dates or times, not numbers.", fix) from None
        for item in _items(part):
            if isinstance(item, str | bytes):
                raise ArgumentTypeError(
                    f"{place} holds text, such as {str(item)!r}, where numbers are needed.",
                    "Leave it out, or number its values: np.unique(text, return_inverse=True)[1].",
                ) from None
            if item is None or type(item).__name__ == "NAType":
                fix = "Fill it in, or drop its row."
                raise ArgumentTypeError(f"{place} has a missing value.", fix) from None


def _items(part: Any) -> list[Any]:
    if isinstance(part, list | tuple):
        return [item for inner in part for item in _items(inner)]
    return list(np.asarray(part).flat)


def as_floats(x: Array, dtype: np.dtype | None = None) -> Array:
    """`x` as an array of `dtype`. By default floats stay as they are, and the rest is float64."""
    x = as_array(x)
    if dtype is None:
        dtype = x.dtype if x.dtype.kind == "f" else np.dtype(np.float64)
    return x if x.dtype == dtype else x.astype(dtype)


def as_indices(indices: Array, count: int, what: str, fix: str) -> Array:
    """Whole numbers from 0 to ``count - 1`` as int64. Any other raises, compiled too.

    `what` has a {} for the number at fault.
    """
    indices = as_array(indices)
    if (known := peek(unbox(indices))) is not None:
        known = known.astype(np.int64) if known.dtype == bool else known
        good = (known >= 0) & (known < count) & (known == np.floor(known))
        if not np.all(good):
            raise IndexingError(what.format(np.ravel(known)[np.argmin(good)]), fix)
    is_float = indices.dtype.kind == "f"
    bounds = {"low": 0, "high": count - 1, "what": what, "fix": fix, "error": IndexingError}
    rows = check_bounds(unbox(indices if is_float else indices.astype(np.int64)), **bounds)
    return box(check_index(rows, size=count, axis=0) if is_float else rows)


def as_mask(mask: Array, name: str) -> Array:
    """Booleans, from booleans or integers."""
    mask = as_array(mask)
    if mask.dtype.kind == "f":
        # Read as booleans, a mask of 0 and -inf that is meant to be added would say the opposite.
        raise ArgumentTypeError(
            f"{name} has the dtype {mask.dtype}.",
            "Give booleans that are True where a position takes part, as with tokens != 0.",
        )
    return mask if mask.dtype == bool else mask != 0


def choose(condition: Array, a: Array, b: Array) -> Array:
    """Like np.where, but it gives a number for numbers, as a ufunc does."""
    result = np.where(condition, a, b)
    return result[()] if isinstance(result, np.ndarray) and not result.shape else result
