"""The matrix product, with NumPy's rules for vectors and stacks."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from workbench.core.config import settings
from workbench.core.errors import ShapeError
from workbench.core.op import Derivative, Op
from workbench.core.values import Shape, Spec, Value, is_complex
from workbench.ops.complex_parts import conj
from workbench.ops.declare import align_batches, broadcast_shapes, chain
from workbench.ops.elementwise import cast, is_zero, isfinite, logical_not, where
from workbench.ops.long_sums import LONG_SUM, without_drift
from workbench.ops.reduce import unbroadcast
from workbench.ops.shape import reshaped, transpose


def as_matrices(x: Shape, y: Shape) -> tuple[Shape, Shape]:
    """The shapes with a vector on the left as a row, and one on the right as a column."""
    return (1, *x) if len(x) == 1 else x, (*y, 1) if len(y) == 1 else y


@functools.lru_cache(maxsize=1024)
def _product_shape(x: Shape, y: Shape) -> Shape:
    if not x or not y:
        raise ShapeError(
            f"matmul needs arrays, but got the shapes {x} and {y}.", "Use * to scale by a number."
        )
    left, right = as_matrices(x, y)
    if left[-1] != right[-2]:
        raise ShapeError(
            f"matmul cannot multiply the shapes {x} and {y}: {left[-1]} is not {right[-2]}.",
            "The left needs as many columns as the right has rows. Transpose or reshape one.",
        )
    stack = broadcast_shapes("matmul", left[:-2], right[:-2])
    return stack + x[-2:-1] + (y[-1:] if len(y) > 1 else ())


def flipped(x: Value) -> Value:
    """The transpose of each matrix."""
    if (last := len(x.shape) - 1) == 1:
        return transpose(x, axes=(1, 0))
    return transpose(x, axes=(*range(last - 1), last, last - 1))


def adjoint(x: Value) -> Value:
    """The conjugate transpose of each matrix."""
    return flipped(conj(x))


def _all_rows(x: Value) -> Value:
    return reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _accurate_matmul(x: Value, y: Value) -> Value:
    """A product that sums in float64 over a long inner axis, such as a batch in a gradient."""
    if (depth := x.shape[-1]) <= LONG_SUM:
        return matmul(x, y)
    (*_, rows, _), (*_, columns) = as_matrices(x.shape, y.shape)
    if depth < 4 * max(rows, columns):  # Casting a large square matrix would cost too much.
        return matmul(x, y)
    # BLAS multiplies two matrices in blocks, so only the sum over blocks loses digits.
    return without_drift(depth if 1 in (rows, columns) else depth // 128, matmul, x, y)


def times(x: Value, y: Value) -> Value:
    """A product that is a step of the chain rule, and so follows `strong_zero`."""
    if not settings.get().strong_zero:
        return matmul(x, y) if x.shape[-1] <= LONG_SUM else _accurate_matmul(x, y)

    def flags(condition: Value) -> Value:
        return cast(logical_not(condition), x.dtype)

    zero, x_finite, y_finite = x.dtype.type(0), isfinite(x), isfinite(y)
    # An inf or NaN counts only in the sums where it meets something other than zero.
    counted = matmul(flags(x_finite), flags(is_zero(y))) + matmul(
        flags(is_zero(x)), flags(y_finite)
    )
    finite_part = _accurate_matmul(where(x_finite, x, zero), where(y_finite, y, zero))
    with np.errstate(invalid="ignore"):
        return where(is_zero(counted), finite_part, matmul(x, y))


def _jvp(tangents: Sequence[Value], out: Value, x: Value, y: Value) -> Value:
    dx, dy = tangents
    if dx is None or dy is None:
        return times(x, dy) if dx is None else times(dx, y)
    return times(dx, y) + times(x, dy)


def _vjp(cotangent: Value, wanted: Sequence[int], out: Value, x: Value, y: Value) -> list[Value]:
    if is_complex(out):  # Each operand's cotangent reads only the other.
        x, y = conj(x) if 1 in wanted else x, conj(y) if 0 in wanted else y
    if len(x.shape) == len(y.shape) == 2:  # The code after this is for vectors and stacks.
        return [times(flipped(x), cotangent) if i else times(cotangent, flipped(y)) for i in wanted]
    if len(x.shape) == len(y.shape) == 1:
        return [chain(cotangent, x if i else y) for i in wanted]

    left, right = as_matrices(x.shape, y.shape)
    cotangent = reshaped(cotangent, _product_shape(left, right))

    def of_x() -> Value:
        result = times(cotangent, flipped(reshaped(y, right)))
        return reshaped(result if result.shape == left else unbroadcast(result, left), x.shape)

    def of_y() -> Value:
        if len(right) == 2:  # One product over all rows, and no stack of products to sum.
            return reshaped(times(flipped(_all_rows(x)), _all_rows(cotangent)), y.shape)
        result = times(flipped(reshaped(x, left)), cotangent)
        return result if result.shape == right else unbroadcast(result, right)

    return [of_y() if i else of_x() for i in wanted]


def _batch(batched: Sequence[bool], x: Value, y: Value) -> Value:
    x_batch, y_batch = x.shape[: batched[0]], y.shape[: batched[1]]
    x_shape, y_shape = x.shape[batched[0] :], y.shape[batched[1] :]
    shape = (x_batch or y_batch) + _product_shape(x_shape, y_shape)
    # Against one shared matrix, the whole batch is a single product.
    if not y_batch and y.ndim <= 2:
        return reshaped(matmul(_all_rows(x), y), shape)
    if not x_batch and x.ndim <= 2 and len(y_shape) == 1:
        return matmul(y, flipped(x) if x.ndim == 2 else x)
    if not x_batch and x.ndim == 2 and len(y_shape) == 2 and y_shape[1] == 1:
        return reshaped(matmul(reshaped(y, y.shape[:2]), flipped(x)), shape)
    left, right = as_matrices(x_shape, y_shape)
    stacks = reshaped(x, x_batch + left), reshaped(y, y_batch + right)
    return reshaped(matmul(*align_batches(batched, stacks)), shape)


matmul: Op = Op(
    "matmul",
    np.matmul,
    lambda x, y: Spec(_product_shape(x.shape, y.shape), x.dtype),
    Derivative(_jvp, _vjp, keeps=lambda wanted: [1 - i for i in wanted]),
    _batch,
)
