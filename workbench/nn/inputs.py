"""Converts the inputs of layers and losses to arrays, plain or traced."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, IndexingError, WorkbenchError
from workbench.core.interpreter import peek
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import concrete_or_none, has_traced, traced, unbox
from workbench.numpy._diagnosis import check_columns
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
    """Convert float16 to float32, and long double to float64. Give None for anything else."""
    if not (isinstance(x, np.ndarray | np.generic) or is_labelled(x)):
        return None
    array = np.asarray(x)
    if array.dtype.kind != "f":
        return None
    return array.astype(np.float32 if array.itemsize < 4 else np.float64)


def _refuse_text(x: Any) -> None:
    """Raise an error that says where `x` holds text, dates or missing values, if it does."""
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


def as_real(x: Array) -> Array:
    """Like `as_array`, but complex numbers raise."""
    if (x := as_array(x)).dtype.kind == "c":
        raise ArgumentTypeError(
            f"The layers and functions of wb.nn take real numbers, but got {x.dtype}.",
            "Give the parts as features: np.concatenate([z.real, z.imag], axis=-1). Or write a "
            "layer of your own in NumPy.",
        )
    return x


def as_floats(x: Array, dtype: np.dtype | None = None) -> Array:
    """`x` as an array of `dtype`. By default floats stay as they are, and the rest is float64."""
    x = as_real(x)
    if dtype is None:
        dtype = x.dtype if x.dtype.kind == "f" else np.dtype(np.float64)
    return x if x.dtype == dtype else x.astype(dtype)


def as_indices(indices: Array, count: int, what: str, fix: str) -> Array:
    """Whole numbers from 0 to ``count - 1`` as int64. Any other raises, also under `jit`.

    `what` is the error message, with a {} for the bad number.
    """
    indices = as_real(indices)
    if (seen := peek(unbox(indices))) is not None:
        seen = seen.astype(np.int64) if seen.dtype == bool else seen
        good = (seen >= 0) & (seen < count) & (seen == np.floor(seen))
        if not np.all(good):
            raise IndexingError(what.format(np.ravel(seen)[np.argmin(good)]), fix)
    is_float = indices.dtype.kind == "f"
    bounds = {"low": 0, "high": count - 1, "what": what, "fix": fix, "error": IndexingError}
    rows = check_bounds(unbox(indices if is_float else indices.astype(np.int64)), **bounds)
    return box(check_index(rows, size=count, axis=0) if is_float else rows)


def as_mask(mask: Array, name: str) -> Array:
    """Booleans, from booleans or integers."""
    mask = as_real(mask)
    if mask.dtype == bool:
        return mask
    # An additive mask, of 0 and -inf or -10000, would mean the opposite if read as booleans.
    fix = "Give booleans that are True where a position takes part, as with tokens != 0."
    if mask.dtype.kind == "f":
        raise ArgumentTypeError(f"{name} has the dtype {mask.dtype}.", fix)
    return raise_if_any(mask < 0, mask, f"{name} holds a negative number.", fix) != 0


def is_within(x: Array, limit: float = np.inf) -> bool:
    """Whether all of `x` is known to lie strictly between ±`limit`. Under jit it is not known.

    Eager code uses this to skip the extra work that only extreme numbers need.
    """
    numbers = concrete_or_none(x)
    return numbers is not None and (
        not numbers.size or bool(-limit < numbers.min() and numbers.max() < limit)
    )


def choose(condition: Array, a: Array, b: Array) -> Array:
    """Like np.where, but it gives a number for numbers, as a ufunc does."""
    result = np.where(condition, a, b)
    return result[()] if isinstance(result, np.ndarray) and not result.shape else result
