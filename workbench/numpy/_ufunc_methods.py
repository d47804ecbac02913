"""The methods of ufuncs: `reduce`, `accumulate`, `reduceat`, `outer` and `at`."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.numpy import _reductions
from workbench.numpy._arguments import as_axes, as_axis, as_ints, numpy_errors
from workbench.numpy._convert import (
    checked_dtype,
    concrete_or_none,
    is_weak,
    strong,
    traced,
    unbox,
    unbox_as,
)
from workbench.numpy._cumulative import associative_scan
from workbench.numpy._dispatch import check_in_place, numpy_name, writable
from workbench.numpy._indexing import locate, positions
from workbench.numpy._lengths import as_length
from workbench.numpy._mask_indexing import masked_index
from workbench.numpy._subsets import subset_of
from workbench.numpy._traced import Array, Traced
from workbench.numpy._ufuncs import METHODS
from workbench.ops import index

_ASSOCIATIVE = (
    np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.hypot, np.logaddexp,
    np.logaddexp2, np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or,
    np.bitwise_xor, np.gcd,
)  # fmt: skip


def _in_reduction_dtype(ufunc: Any, array: Array, dtype: Any) -> Array:
    """`array` in the dtype in which NumPy would reduce it."""
    array = traced(array)
    with numpy_errors(f"{numpy_name(ufunc)}.reduce"):
        dtype = ufunc.reduce(np.ones(1, array.dtype), dtype=dtype).dtype
    return Traced(unbox_as(array, checked_dtype(dtype)))


def reduce(
    ufunc: Any,
    array: Array,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> Array:
    a = _in_reduction_dtype(ufunc, array, dtype)
    axis = axis if a.ndim else None
    if ufunc in (np.add, np.multiply):
        whole = _reductions.sum_ if ufunc is np.add else _reductions.prod
        return whole(a, axis, a.dtype, keepdims=keepdims, initial=initial, where=where)
    if ufunc in (np.maximum, np.minimum):
        which = np.max if ufunc is np.maximum else np.min
        return _reductions.extreme(which, a, axis, keepdims=keepdims, initial=initial, where=where)
    axes = as_axes(axis, a.ndim)
    if len(axes) > 1 and ufunc not in _ASSOCIATIVE:
        raise ArgumentValueError(
            f"{numpy_name(ufunc)}.reduce depends on the order, so it cannot span the axes {axes}.",
            "Reduce one axis at a time.",
        )
    if initial is None and ufunc.identity is not None:
        initial = np.array(ufunc.identity).astype(a.dtype)
    terms = _reductions.axes_first(a, axes)
    if initial is None and (where is not True or not len(terms)):
        raise ArgumentValueError(
            f"{numpy_name(ufunc)}.reduce has no value for an empty selection.", "Give initial=."
        )
    kept = _reductions.axes_first(_reductions.mask_for(a, where), axes)
    if ufunc in _ASSOCIATIVE and len(terms):
        start = None if initial is None else _reductions.start_value(initial, a)
        # Those without an identity, such as fmax, are idempotent: `start` may repeat.
        if where is not True:
            neutral = start if ufunc.identity is None else np.array(ufunc.identity).astype(a.dtype)
            terms = traced(np.where(kept, terms, neutral))
        total = _reductions.pairwise_reduce(ufunc, terms)
        total = total if start is None else ufunc(start, total)
    else:
        first = terms[0] if initial is None else _reductions.start_value(initial, a)
        total = np.broadcast_to(traced(first), terms.shape[1:])
        for i in range(initial is None, len(terms)):
            step = ufunc(total, terms[i])
            total = step if where is True else np.where(kept[i], step, total)
    return _reductions.with_kept_axes(total, a, axes) if keepdims else total


def accumulate(ufunc: Any, array: Array, axis: Any = 0, dtype: Any = None) -> Array:
    a = _in_reduction_dtype(ufunc, array, dtype)
    if ufunc in (np.add, np.multiply):
        return (np.cumsum if ufunc is np.add else np.cumprod)(a, as_axis(axis, a.ndim), a.dtype)
    if ufunc in _ASSOCIATIVE:
        return associative_scan(ufunc, a, axis)
    totals = list(np.moveaxis(a, axis, 0))
    for i in range(1, len(totals)):
        totals[i] = ufunc(totals[i - 1], totals[i])
    return np.stack(totals, axis) if totals else a


def reduceat(ufunc: Any, array: Array, indices: Any, axis: Any = 0, dtype: Any = None) -> Array:
    a = _in_reduction_dtype(ufunc, array, dtype)
    terms, starts = np.moveaxis(a, axis, 0), as_ints(indices, "A start")
    for start in starts:
        if not 0 <= start < len(terms):
            raise index.bad_index(start, len(terms), axis)
    spans = itertools.pairwise([*starts, len(terms)])
    totals = [reduce(ufunc, terms[i : max(i + 1, j)], 0, a.dtype) for i, j in spans]
    return np.stack(totals, axis) if totals else np.moveaxis(terms[:0], 0, axis)


def outer(ufunc: Any, a: Array, b: Array, /, **options: Any) -> Array:
    a, b = strong(a), strong(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **options)


def at(ufunc: Any, a: Array, indices: Any, b: Array = None, /) -> None:
    a, others = writable(a), [] if b is None else [b]
    if a.is_scalar or ufunc.nout != 1:
        raise ArgumentTypeError(
            f"{numpy_name(ufunc)}.at needs an array to write one result into.",
            "Call the ufunc, and bind its result.",
        )
    if ufunc in (np.add, np.subtract):
        check_in_place(np.result_type(a, traced(b) if isinstance(b, list | tuple) else b), a.dtype)
        terms = b.astype(a.dtype) if subset_of(b) else Traced(unbox_as(b, a.dtype))
        terms = terms if ufunc is np.add else np.negative(terms)
        masked = masked_index(a, indices)
        if masked and (whole := masked.whole_of(terms, a.dtype)) is not None:
            a.write(masked.write(index.scatter_add, a.value, whole))
        else:
            a.write(locate(a.shape, indices).add(a.value, unbox_as(terms, a.dtype)))
        return

    targets = traced(traced(positions(a))[indices])
    others = [unbox_as(x, np.result_type(a, x)) if is_weak(x) else x for x in others]
    others = [np.broadcast_to(traced(x), targets.shape).flatten() for x in others]
    flat, known = a.flatten(), concrete_or_none(targets)
    if known is not None:
        _update_in_rounds(ufunc, flat, known.ravel(), others)
    elif targets.size:
        _update_sorted(ufunc, flat, targets.flatten(), others)
    a[...] = flat.reshape(a.shape)


def _update_in_rounds(ufunc: Any, flat: Array, targets: np.ndarray, others: list[Array]) -> None:
    """An element that is indexed several times is updated once in each of as many rounds."""
    waiting = np.arange(targets.size)
    while waiting.size:
        places, first = np.unique(targets[waiting], return_index=True)
        flat[places] = ufunc(flat[places], *(x[waiting[first]] for x in others))
        waiting = np.delete(waiting, first)


def _update_sorted(ufunc: Any, flat: Array, targets: Array, others: list[Array]) -> None:
    """For abstract `targets`. Sorted, an element's updates form a run, whose last write counts."""
    order = np.argsort(targets, stable=True)
    targets, others = targets[order], [x[order] for x in others]
    if ufunc in _ASSOCIATIVE and ufunc(flat[:0], others[0][:0]).dtype == flat.dtype:
        totals, reach = others[0].astype(flat.dtype), 1
        while reach < len(totals):  # Each round doubles the part of its run that a total covers.
            combined = ufunc(totals[:-reach], totals[reach:])
            totals[reach:] = np.where(targets[reach:] == targets[:-reach], combined, totals[reach:])
            reach *= 2
        flat[targets] = ufunc(flat[targets], totals)
        return
    ranks = np.arange(len(targets)) - np.searchsorted(targets, targets)
    what = f"the longest run of equal indices in {numpy_name(ufunc)}.at"
    values = ufunc(flat[targets], *others).astype(flat.dtype)
    rounds = as_length(unbox(ranks.max() + 1), what, "Give indices that are not traced.")
    for rank in range(1, rounds):
        is_due = ranks == rank
        values[is_due] = ufunc(np.roll(values, 1)[is_due], *(x[is_due] for x in others))
    flat[targets] = values


METHODS.update(reduce=reduce, accumulate=accumulate, reduceat=reduceat, outer=outer, at=at)
