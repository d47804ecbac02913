"""NumPy's reductions and statistics."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.core.op import Op, Value
from workbench.numpy._convert import as_axes, as_axis, as_float, checked_dtype, traced, unbox_as
from workbench.numpy._dispatch import implements
from workbench.numpy._traced import Array, Traced
from workbench.ops import maths
from workbench.ops import reduce as ops
from workbench.ops.elementwise import stop_gradient


def _reduce(op: Op, value: Value, axis: Any, keepdims: bool) -> Traced:
    axes = tuple(sorted(as_axes(axis, value.ndim)))
    return Traced(op(value, axes=axes, keepdims=bool(keepdims)) if axes else value)


def _widened(a: Array, dtype: Any) -> Value:
    """`a` in the dtype in which NumPy would sum it."""
    a = traced(a)
    default = {"b": np.int64, "i": np.int64, "u": np.uint64}.get(a.dtype.kind, a.dtype)
    return unbox_as(a, checked_dtype(default if dtype is None else dtype))


def _count(a: Traced, axis: Any) -> int:
    return math.prod(a.shape[i] for i in as_axes(axis, a.ndim))


@implements(np.sum)
def sum_(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    return _reduce(ops.sum_, _widened(a, dtype), axis, keepdims)


@implements(np.prod)
def prod(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    # A tree of plain products, whose derivatives are right at zeros, unlike prod / x.
    a = Traced(_widened(a, dtype))
    axes, count = as_axes(axis, a.ndim), _count(a, axis)
    rest = [size for i, size in enumerate(a.shape) if i not in axes]
    factors = np.moveaxis(a, axes, range(len(axes))).reshape([count, *rest])
    while len(factors) > 1:
        even = len(factors) // 2 * 2
        pairs = factors[0:even:2] * factors[1:even:2]
        factors = np.concatenate([pairs, factors[even:]]) if even < len(factors) else pairs
    result = factors[0] if count else np.ones(rest, a.dtype)
    return np.reshape(result, ops.kept_shape(a.shape, axes)) if keepdims else result


@implements(np.max, np.amax)
def max_(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _reduce(ops.max_, traced(a).value, axis, keepdims)


@implements(np.min, np.amin)
def min_(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _reduce(ops.min_, traced(a).value, axis, keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum_(traced(a).astype(bool), axis, keepdims=keepdims)


@implements(np.any)
def any_(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return count_nonzero(a, axis, keepdims=keepdims) > 0


@implements(np.all)
def all_(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return count_nonzero(a, axis, keepdims=keepdims) == _count(traced(a), axis)


def _position(op: Op) -> Callable[..., Array]:
    def position(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
        a = traced(a)
        searched = np.ravel(a) if axis is None else a
        result = Traced(op(searched.value, axis=as_axis(axis or 0, searched.ndim)))
        return (
            result.reshape(ops.kept_shape(a.shape, as_axes(axis, a.ndim))) if keepdims else result
        )

    return position


argmax = implements(np.argmax)(_position(ops.argmax))
argmin = implements(np.argmin)(_position(ops.argmin))


@implements(np.cumsum)
def cumsum(a: Array, axis: Any = None, dtype: Any = None) -> Array:
    value = _widened(a if axis is not None else np.ravel(traced(a)), dtype)
    return Traced(ops.cumsum(value, axis=as_axis(axis or 0, value.ndim)))


def _floats(a: Array, dtype: Any) -> Traced:
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise UnsupportedError(
            f"A mean cannot be taken in {np.dtype(dtype)}.", "Use a float dtype."
        )
    return as_float(a) if dtype is None else Traced(_widened(a, dtype))


@implements(np.mean)
def mean(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    a = _floats(a, dtype)
    return sum_(a, axis, keepdims=keepdims) / _count(a, axis)


@implements(np.var)
def var(
    a: Array, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Array:
    a = _floats(a, dtype)
    squares = np.square(a - mean(a, axis, keepdims=True))
    return sum_(squares, axis, keepdims=keepdims) / max(_count(a, axis) - float(ddof), 0)


@implements(np.std)
def std(
    a: Array, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Array:
    # Equal numbers can differ from their rounded mean, and the slope of that noise is not small.
    a = _floats(a, dtype)
    if _count(a, axis):
        a = a - Traced(stop_gradient(max_(a, axis, keepdims=True).value))
    return Traced(maths.root(var(a, axis, ddof=ddof, keepdims=keepdims).value))


@implements(np.trace)
def trace(a: Array, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Array:
    return sum_(np.diagonal(traced(a), offset, axis1, axis2), -1, dtype)
