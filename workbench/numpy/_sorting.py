"""NumPy's functions that sort and search. Each element's derivative moves with it."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError, ShapeError
from workbench.core.op import Op
from workbench.core.values import is_complex, is_inexact
from workbench.numpy._arguments import as_axis, as_ints, check_choice
from workbench.numpy._checks import check_real, raise_if_any
from workbench.numpy._convert import flat_or_axis, promote, strong, traced
from workbench.numpy._dispatch import implements, implements_family
from workbench.numpy._indexing import take, take_along_axis
from workbench.numpy._traced import Array, Traced
from workbench.ops import sort as ops
from workbench.ops.index import bad_index
from workbench.ops.shape import move_axis


def _order(op: Op, a: Array, axis: int, **params: Any) -> Array:
    last = a.ndim - 1
    return Traced(move_axis(op(move_axis(a.value, axis, last), **params), last, axis))


def _is_stable(kind: str | None, stable: bool | None) -> bool:
    check_choice("kind", kind, None, "quicksort", "heapsort", "mergesort", "stable")
    if kind is not None and stable is not None:
        raise ArgumentValueError("Both kind and stable are given.", "Give one of them.")
    return bool(stable) or kind in ("mergesort", "stable")


def _ranked(a: Array, descending: bool | None) -> Array:
    """Numbers that rise in the order asked for. NaN comes last in both."""
    return a if not descending else -a if is_inexact(a) else ~a


@implements(np.argsort)
def argsort(
    a: Array,
    axis: Any = -1,
    kind: Any = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Array:
    a, axis = flat_or_axis(np.atleast_1d(traced(a)), axis)
    is_stable = _is_stable(kind, stable) or bool(descending)
    return _order(ops.argsort, traced(_ranked(a, descending)), axis, stable=is_stable)


@implements(np.sort)
def sort(
    a: Array,
    axis: Any = -1,
    kind: Any = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Array:
    _is_stable(kind, stable)  # Every kind gives the same numbers.
    a, axis = flat_or_axis(a, axis)
    order = _order(ops.argsort, traced(_ranked(a, descending)), axis, stable=True)
    return take_along_axis(a, order, axis)


@implements(np.sort_complex)
def sort_complex(a: Array) -> Array:
    a = traced(sort(a))
    return a if is_complex(a) else a.astype(np.complex64 if a.dtype.char in "bhBH" else complex)


@implements_family(np.partition, np.argpartition)
def partition(
    function: Any, a: Array, kth: Any, axis: Any = -1, kind: str = "introselect"
) -> Array:
    a, axis = flat_or_axis(a, axis)
    check_choice("kind", kind, "introselect")
    pivots, size = as_ints(kth, "kth"), a.shape[axis]
    for pivot in pivots:
        if not -size <= pivot < size:
            raise bad_index(pivot, size, axis)
    if function is np.argpartition:
        return _order(ops.argpartition, a, axis, kth=pivots)
    return take_along_axis(a, _order(ops.partition_order, a, axis, kth=pivots), axis)


@implements(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Array:
    columns = [traced(key) for key in keys]
    if len({key.shape for key in columns}) != 1:
        shapes = [key.shape for key in columns]
        raise ShapeError(f"lexsort got keys of shapes {shapes}.", "Give keys of one shape.")
    order = argsort(columns[0], as_axis(axis, columns[0].ndim), stable=True)
    for key in columns[1:]:
        refined = argsort(take_along_axis(key, order, axis), axis, stable=True)
        order = take_along_axis(order, refined, axis)
    return order


@implements(np.searchsorted)
def searchsorted(a: Array, v: Array, side: str = "left", sorter: Array = None) -> Array:
    check_choice("side", side, "left", "right")
    a, v = strong(a), strong(v)
    if a.ndim != 1:
        raise ShapeError(f"A table of shape {a.shape} cannot be searched.", "Give a vector.")
    table, values = promote(a if sorter is None else a[sorter], np.ravel(v))
    return traced(ops.searchsorted(table, values, side=side)).reshape(v.shape)


@implements(np.digitize)
def digitize(x: Array, bins: Array, right: bool = False) -> Array:
    check_real("The arguments of np.digitize", x, bins)
    bins, side = traced(bins), "left" if right else "right"
    rising = searchsorted(bins, x, side)
    turns = np.any(bins[1:] < bins[:-1]) & np.any(bins[1:] > bins[:-1])
    what = "The bins of np.digitize are not monotonic."
    rising = raise_if_any(turns, rising, what, "Sort them.")
    if not len(bins):
        return rising
    return np.where(bins[0] > bins[-1], len(bins) - searchsorted(bins[::-1], x, side), rising)


@implements(np.isin)
def isin(
    element: Array, test_elements: Array, assume_unique: bool = False, invert: bool = False
) -> Array:
    # `assume_unique` only allows an optimisation.
    element, table = strong(element), sort(test_elements, None)
    if not len(table):
        return np.full(element.shape, invert)
    nearest = Traced(take(table, searchsorted(table, element), mode="clip"))
    return nearest != element if invert else nearest == element
