"""Turns what users pass to layers and losses into arrays, plain or traced."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, IndexingError, WorkbenchError
from workbench.core.interpreter import peek
from workbench.numpy._columns import check_columns
from workbench.numpy._convert import has_traced, known, traced, unbox
from workbench.numpy._traced import Array, box
from workbench.ops.index import check_bounds, check_index
from workbench.transforms.flat_tree import is_labelled


def is_batch_tuple(x: Any) -> bool:
    """Whether it is a tuple of arrays, as `wb.batches` gives."""
    return isinstance(x, tuple) and any(getattr(part, "ndim", 0) for part in x)


def one_input(x: Any, layer: str) -> Any:
    """The input of a layer that takes one array. NumPy would stack a tuple along a new axis."""
    if not is_batch_tuple(x):
        return x
    if len(x) > 1:
        raise ArgumentTypeError(
            f"{layer} takes one array, but got a tuple of {len(x)}.",
            "For a batch of inputs and targets, give batch[0]. For rows, give np.stack(rows).",
        )
    return x[0]


def as_array(x: Array) -> Array:
    """An array, list, number or data frame as an array, which is traced if `x` is.

    A tuple of one array, as from ``wb.batches(x)``, stands for that array.
    """
    if is_batch_tuple(x) and len(x) == 1:
        x = x[0]
    if has_traced(x):
        return traced(x)
    try:
        return unbox(x)
    except WorkbenchError:
        if not isinstance(x, np.ma.MaskedArray | np.matrix):
            if (floats := _from_other_floats(x)) is not None:
                return floats
            _refuse_text(x)
            check_columns(x)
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
    if mask.dtype == bool:
        return mask
    # Read as booleans, a mask of 0 and -inf or -10000 that is to be added would say the opposite.
    fix = "Give booleans that are True where a position takes part, as with tokens != 0."
    if mask.dtype.kind == "f":
        raise ArgumentTypeError(f"{name} has the dtype {mask.dtype}.", fix)
    return checked(mask, mask < 0, f"{name} holds a negative number.", fix) != 0


def checked(x: Array, faults: Array, what: str, fix: str) -> Array:
    """`x`, unless one of `faults` is True. Then it raises, compiled too."""
    zeros = box(check_bounds(unbox(faults.astype(np.int64)), low=0, high=0, what=what, fix=fix))
    # Adding the zeros makes the result depend on the check, so that a compiled plan keeps it.
    return x + zeros.astype(x.dtype)


def is_within(x: Array, limit: float = np.inf) -> bool:
    """Whether all of `x` is known to lie strictly between ±`limit`. Under jit it is not known.

    Eager code asks this to skip the passes that only extreme numbers need.
    """
    numbers = known(x)
    return numbers is not None and (
        not numbers.size or bool(-limit < numbers.min() and numbers.max() < limit)
    )


def choose(condition: Array, a: Array, b: Array) -> Array:
    """Like np.where, but it gives a number for numbers, as a ufunc does."""
    result = np.where(condition, a, b)
    return result[()] if isinstance(result, np.ndarray) and not result.shape else result
