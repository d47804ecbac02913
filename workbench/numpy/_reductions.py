"""NumPy's reductions: sums, products, extremes and truth tests along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError, ShapeError
from workbench.core.op import Op
from workbench.core.values import is_inexact
from workbench.numpy._arguments import as_axes
from workbench.numpy._convert import checked_dtype, flat_or_axis, traced, unbox, unbox_as
from workbench.numpy._dispatch import implements, implements_family
from workbench.numpy._product_scaling import without_overflow
from workbench.numpy._traced import Array, Traced
from workbench.ops import reduce as ops
from workbench.ops.elementwise import cast

_SUMMED_IN = {"b": np.dtype(np.int64), "i": np.dtype(np.int64), "u": np.dtype(np.uint64)}


def _reduce(op: Op, a: Array, axis: Any, keepdims: bool) -> Array:
    value = unbox(a)
    ndim = len(value.shape)
    # NumPy lets a number be reduced along its first or last axis.
    axes = () if not ndim and axis in (0, -1) else tuple(sorted(as_axes(axis, ndim)))
    if axes:
        return Traced(op(value, axes=axes, keepdims=bool(keepdims)))
    # A sum starts from 0.0, so it is never -0.0.
    return Traced(value + 0 if op is ops.sum_ and is_inexact(value) else value)


def in_sum_dtype(a: Array, dtype: Any) -> Array:
    """`a` in the dtype in which NumPy would sum it."""
    if dtype is not None:
        return Traced(unbox_as(traced(a), checked_dtype(dtype)))
    value = unbox(a)
    return Traced(cast(value, _SUMMED_IN.get(value.dtype.kind, value.dtype)))


def mask_for(a: Array, where: Array) -> Array:
    """A reduction's ``where=``, in the shape of its array."""
    where = traced(where)
    if where.dtype != bool:
        raise ArgumentTypeError(f"where= has dtype {where.dtype}.", "Give a mask of booleans.")
    return np.broadcast_to(where, a.shape)


def masked(a: Array, where: Array, neutral: Any) -> Array:
    """`a` with `neutral` in the places that ``where=`` leaves out."""
    return a if where is True else traced(np.where(mask_for(a, where), a, a.dtype.type(neutral)))


def start_value(initial: Array, a: Array) -> Array:
    """A reduction's ``initial=``, in the dtype of its array."""
    value = unbox_as(initial, a.dtype)
    if value.shape:
        raise ShapeError(f"initial= has shape {value.shape}.", "Give one number.")
    return Traced(value)


def axes_first(a: Array, axes: Sequence[int]) -> Array:
    """`a` with `axes` merged into one, which comes first."""
    rest = [size for i, size in enumerate(a.shape) if i not in axes]
    count = math.prod(a.shape[i] for i in axes)
    return np.moveaxis(a, axes, range(len(axes))).reshape([count, *rest])


def with_kept_axes(reduced: Array, a: Array, axes: tuple[int, ...]) -> Array:
    return traced(reduced).reshape(ops.kept_shape(a.shape, axes))


def pairwise_reduce(combine: Callable[[Array, Array], Array], terms: Array) -> Array:
    """Reduce the first axis, which is not empty, by combining neighbours until one is left."""
    while len(terms) > 1:
        even = len(terms) // 2 * 2
        pairs = combine(terms[0:even:2], terms[1:even:2])
        terms = np.concatenate([pairs, terms[even:]]) if even < len(terms) else pairs
    return terms[0]


@implements(np.sum)
def sum_(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> Array:
    a = in_sum_dtype(a, dtype)
    total = _reduce(ops.sum_, masked(a, where, 0), axis, keepdims)
    return total if initial is None else total + start_value(initial, a)


@implements(np.prod)
def prod(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> Array:
    # The derivatives of a tree of multiplications are right at zeros, unlike prod / x.
    a = in_sum_dtype(a, dtype)
    axes = as_axes(axis, a.ndim)
    factors = axes_first(masked(a, where, 1), axes)
    if len(factors):
        total = without_overflow(lambda x: pairwise_reduce(np.multiply, x), factors, -1)
    else:
        total = np.ones(factors.shape[1:], a.dtype)
    total = total if initial is None else total * start_value(initial, a)
    return with_kept_axes(total, a, axes) if keepdims else total


@implements_family(np.max, np.amax, np.min, np.amin)
def extreme(
    function: Any,
    a: Array,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> Array:
    a, is_max = traced(a), function in (np.max, np.amax)
    op = ops.max_ if is_max else ops.min_
    if initial is None:
        if where is not True:
            raise ArgumentValueError(
                f"{op.name} has no value where the mask leaves nothing.", "Give initial= too."
            )
        return _reduce(op, a, axis, keepdims)
    start, (lowest, highest) = start_value(initial, a), ops.limits(a.dtype)
    if not a.size:
        return np.broadcast_to(start, _reduce(ops.sum_, a, axis, keepdims).shape)
    result = _reduce(op, masked(a, where, lowest if is_max else highest), axis, keepdims)
    return np.maximum(result, start) if is_max else np.minimum(result, start)


@implements(np.ptp)
def ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return extreme(np.max, a, axis, keepdims=keepdims) - extreme(np.min, a, axis, keepdims=keepdims)


def _truth(a: Array) -> Array:
    return Traced(unbox_as(a, np.dtype(bool)))


@implements(np.count_nonzero)
def count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum_(_truth(a), axis, keepdims=keepdims)


@implements(np.any)
def any_(a: Array, axis: Any = None, *, keepdims: bool = False, where: Array = True) -> Array:
    return sum_(_truth(a), axis, keepdims=keepdims, where=where) > 0


@implements(np.all)
def all_(a: Array, axis: Any = None, *, keepdims: bool = False, where: Array = True) -> Array:
    return sum_(~_truth(a), axis, keepdims=keepdims, where=where) == 0


@implements_family(np.argmax, np.argmin)
def arg_extreme(function: Any, a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    a, op = traced(a), ops.argmax if function is np.argmax else ops.argmin
    searched, along = flat_or_axis(a, axis)
    place = Traced(op(searched.value, axis=along))
    return with_kept_axes(place, a, as_axes(axis, a.ndim)) if keepdims else place


@implements(np.trace)
def trace(a: Array, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Array:
    return sum_(np.diagonal(traced(a), offset, axis1, axis2), -1, dtype)
