"""Operators that work along axes: sums, maxima, minima and cumulative sums."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.core.errors import ShapeError
from workbench.core.interpreter import OPS
from workbench.core.op import OUT, Derivative, Fold, Op
from workbench.core.values import Shape, Spec, Value
from workbench.ops.declare import linear_op
from workbench.ops.elementwise import cast, equal, strong_multiply
from workbench.ops.index import flip
from workbench.ops.long_sums import LONG_SUM, without_drift
from workbench.ops.shape import broadcast, reshaped

Axes = tuple[int, ...]  # sorted and not negative


def kept_shape(shape: Shape, axes: Axes) -> Shape:
    """The shape of a reduction with ``keepdims=True``."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _reduced_spec(x: Value, axes: Axes, keepdims: bool) -> Spec:
    dropped = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return Spec(kept_shape(x.shape, axes) if keepdims else dropped, x.dtype)


def _batch_reduction(name: str) -> Callable[..., Value]:
    def batch(batched: Sequence[bool], x: Value, axes: Axes, keepdims: bool) -> Value:
        return OPS[name](x, axes=tuple(axis + 1 for axis in axes), keepdims=keepdims)

    return batch


def _restore_axes(reduced: Value, shape: Shape, axes: Axes) -> Value:
    """Make a reduction's result broadcast against its operand, which has `shape`."""
    return reshaped(reduced, kept_shape(shape, axes)) if reduced.shape else reduced


def accurate_sum(x: Value, axes: Axes, keepdims: bool) -> Value:
    """A sum for derivative rules: see `long_sums`."""
    if type(x) is np.ndarray and (
        x.size <= LONG_SUM or (x.flags.c_contiguous and axes[:1] == (x.ndim - len(axes),))
    ):  # Along the last axes NumPy sums pairwise, which is accurate.
        return sum_(x, axes=axes, keepdims=keepdims)
    terms = math.prod(map(x.shape.__getitem__, axes))
    return without_drift(terms, sum_, x, axes=axes, keepdims=keepdims)


sum_: Op = linear_op(
    "sum",
    lambda x, axes, keepdims: np.add.reduce(x, axes, x.dtype, keepdims=keepdims),
    _reduced_spec,
    transpose=lambda cotangent, wanted, x, axes, keepdims: [
        broadcast(_restore_axes(cotangent, x.shape, axes), x.shape)
    ],
    batch=_batch_reduction("sum"),
    kernel=Fold("total + x"),
    on_tangents=accurate_sum,
)


def unbroadcast(x: Value, shape: Shape) -> Value:
    """Sum `x` over the axes along which an array of `shape` was broadcast to make it."""
    axes = _broadcast_axes(shape, x.shape)
    return reshaped(accurate_sum(x, axes, keepdims=len(shape) == len(x.shape)), shape)


@functools.lru_cache(maxsize=1024)
def _broadcast_axes(old: Shape, new: Shape) -> Axes:
    added = len(new) - len(old)
    return (*range(added), *(i for i, size in enumerate(old, added) if size != new[i]))


def _check_not_empty(name: str, x: Value, axes: Axes) -> None:
    if any(x.shape[axis] == 0 for axis in axes):
        raise ShapeError(
            f"{name} has no value over an empty axis, and the array has shape {x.shape}.",
            "Check the array's size first.",
        )


def limits(dtype: np.dtype) -> np.ndarray:
    """The lowest and the highest number of a dtype."""
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    return np.array([False, True] if dtype.kind == "b" else [-np.inf, np.inf], dtype)


def _extreme(name: str, ufunc: np.ufunc, kernel: Fold) -> Op:
    def infer(x: Value, axes: Axes, keepdims: bool) -> Spec:
        _check_not_empty(name, x, axes)
        return _reduced_spec(x, axes, keepdims)

    def shares(x: Value, out: Value, axes: Axes) -> Value:
        """1 at the extreme, shared equally among ties, and 0 elsewhere."""
        hits = cast(equal(x, _restore_axes(out, x.shape, axes)), x.dtype)
        with np.errstate(invalid="ignore"):  # Nothing equals a NaN, so its shares are 0 / 0 = NaN.
            return hits / sum_(hits, axes=axes, keepdims=True)

    def jvp(tangents: Sequence[Value], out: Value, x: Value, axes: Axes, keepdims: bool) -> Value:
        return accurate_sum(
            strong_multiply(tangents[0], shares(x, out, axes)), axes=axes, keepdims=keepdims
        )

    def vjp(cotangent: Value, _: Any, out: Value, x: Value, axes: Axes, keepdims: bool) -> Any:
        return [strong_multiply(_restore_axes(cotangent, x.shape, axes), shares(x, out, axes))]

    return Op(
        name,
        lambda x, axes, keepdims: ufunc.reduce(x, axes, keepdims=keepdims),
        infer,
        Derivative(jvp, vjp, keeps=lambda wanted: (0, OUT)),
        _batch_reduction(name),
        kernel,
    )


max_ = _extreme(
    "max", np.maximum, Fold("x if (x >= total) | (x != x) else total", lambda t: limits(t)[0])
)
min_ = _extreme(
    "min", np.minimum, Fold("x if (x <= total) | (x != x) else total", lambda t: limits(t)[1])
)


def _arg_extreme(name: str, impl: Callable[..., Value]) -> Op:
    def infer(x: Value, axis: int) -> Spec:
        _check_not_empty(name, x, (axis,))
        return Spec(_reduced_spec(x, (axis,), False).shape, np.dtype(np.int64))

    return Op(name, impl, infer, None, lambda batched, x, axis: OPS[name](x, axis=axis + 1))


argmax = _arg_extreme("argmax", np.argmax)
argmin = _arg_extreme("argmin", np.argmin)


def _accurate_cumsum(x: Value, axis: int) -> Value:
    return without_drift(x.shape[axis], cumsum, x, axis=axis)


cumsum: Op = linear_op(
    "cumsum",
    lambda x, axis: np.cumsum(x, axis, x.dtype),
    lambda x, axis: Spec(x.shape, x.dtype),
    transpose=lambda cotangent, wanted, x, axis: [
        flip(_accurate_cumsum(flip(cotangent, axis), axis=axis), axis)
    ],
    batch=lambda batched, x, axis: cumsum(x, axis=axis + 1),
    on_tangents=_accurate_cumsum,
)
