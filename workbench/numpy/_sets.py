"""NumPy's functions that find distinct elements. A value's derivative goes to its first place."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench.numpy._arguments import as_axis
from workbench.numpy._convert import concrete_or_none, constant, strong, traced
from workbench.numpy._dispatch import implements, implements_family
from workbench.numpy._indexing import take
from workbench.numpy._lengths import true_positions
from workbench.numpy._traced import Array, Traced


def _distinct(ar: Array, axis: int | None, equal_nan: bool) -> list[Array]:
    """The first index of each distinct element, the inverse, and the counts."""
    if (numbers := concrete_or_none(ar)) is not None or not ar.size:
        numbers = np.zeros(ar.shape) if numbers is None else numbers
        return list(np.unique(numbers, True, True, True, axis, equal_nan=equal_nan)[1:])
    rows = np.ravel(constant(ar)) if axis is None else np.moveaxis(constant(ar), axis, 0)
    size, is_flat = len(rows), rows.ndim == 1
    rows = rows.reshape(size, math.prod(rows.shape[1:]))
    merges_nan = equal_nan and is_flat  # NumPy never merges rows that hold a NaN.
    # A stable sort is slower, and only matters for the order among NaNs that stay apart.
    order = np.argsort(rows[:, 0]) if merges_nan else np.lexsort(rows.T[::-1])
    rows = rows[order]
    differs = rows[1:] != rows[:-1]
    if merges_nan:  # NaN sorts last.
        differs &= ~np.isnan(rows[:-1])
    is_first = np.concatenate([[True], np.any(differs, 1)])
    fix = "Sort it, and compare neighbours."
    starts = Traced(true_positions(traced(is_first).value, "np.unique's result", fix))
    inverse, first = np.zeros_like(order), np.zeros_like(starts)
    inverse[order] = np.minimum(np.cumsum(is_first), len(starts)) - 1
    first[inverse[::-1]] = np.arange(size)[::-1]  # The last write counts.
    return [
        first,
        inverse.reshape(ar.shape) if axis is None else inverse,
        np.diff(starts, append=size),
    ]


@implements(np.unique)
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,  # False only permits another order.
) -> Any:
    ar = strong(ar)
    axis = None if axis is None else as_axis(axis, ar.ndim)
    extras = _distinct(ar, axis, equal_nan)
    values = Traced(take(ar, extras[0], axis))
    wanted = zip(extras, (return_index, return_inverse, return_counts), strict=True)
    chosen = [extra for extra, flag in wanted if flag]
    return (values, *chosen) if chosen else values


@implements_family(np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values)
def unique_by_name(function: Any, x: Array) -> Any:
    names = "values", "indices", "inverse_indices", "counts"
    results = dict(zip(names, unique(x, True, True, True, equal_nan=False), strict=True))
    if function is np.unique_values:
        return results["values"]
    kind = type(function(0))  # NumPy's named tuple
    return kind(*(results[name] for name in kind._fields))


@implements(np.union1d)
def union1d(ar1: Array, ar2: Array) -> Array:
    return unique(np.concatenate([strong(ar1), strong(ar2)], None))


@implements(np.setdiff1d)
def setdiff1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    values = np.ravel(strong(ar1)) if assume_unique else unique(ar1)
    return values[np.isin(values, strong(ar2), invert=True)]


@implements(np.intersect1d)
def intersect1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    values = unique(ar1).astype(np.result_type(strong(ar1), strong(ar2)))
    return traced(values)[np.isin(values, strong(ar2))]
