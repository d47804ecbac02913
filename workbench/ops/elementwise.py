"""Elementwise operators: arithmetic, comparison, choice, rounding and casts."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.op import Map, Op, Restride
from workbench.core.values import Spec, Value
from workbench.ops.declare import broadcast_shapes, chain, elementwise_op, linear_op


def _test(name: str, impl: Callable[..., Any], kernel: str) -> Op:
    return elementwise_op(name, impl, kernel, dtype=bool)


def _arithmetic(ufunc: np.ufunc, symbol: Callable[..., Value]) -> Callable[..., Value]:
    """On floats Python's operator is far quicker, but on integers it would warn of overflow."""
    return lambda x, y: symbol(x, y) if isinstance(x, np.floating) else ufunc(x, y)


_add = _arithmetic(np.add, operator.add)
_subtract = _arithmetic(np.subtract, operator.sub)
_multiply = _arithmetic(np.multiply, operator.mul)

equal = _test("equal", np.equal, "x == y")
not_equal = _test("not_equal", np.not_equal, "x != y")
less = _test("less", operator.lt, "x < y")
less_equal = _test("less_equal", operator.le, "x <= y")
greater = _test("greater", operator.gt, "x > y")
greater_equal = _test("greater_equal", operator.ge, "x >= y")
isfinite = _test("isfinite", np.isfinite, "x - x == T(0)")
logical_not = _test("logical_not", np.logical_not, "not x")

bitwise_and = elementwise_op("bitwise_and", np.bitwise_and, "x & y")
bitwise_or = elementwise_op("bitwise_or", np.bitwise_or, "x | y")
bitwise_xor = elementwise_op("bitwise_xor", np.bitwise_xor, "x ^ y")
_SHIFT_FITS = "np.uint64(y) < np.uint64(64)"
left_shift = elementwise_op("left_shift", np.left_shift, f"x << y if {_SHIFT_FITS} else T(0)")
right_shift = elementwise_op(
    "right_shift", np.right_shift, f"x >> y if {_SHIFT_FITS} else T(T(0) - T(x < T(0)))"
)

floor = elementwise_op("floor", np.floor, "np.floor(x)")
ceil = elementwise_op("ceil", np.ceil, "np.ceil(x)")
trunc = elementwise_op("trunc", np.trunc, "np.trunc(x)")
rint = elementwise_op("rint", np.rint, "np.rint(x)")
sign = elementwise_op("sign", np.sign, "T(x > T(0)) - T(x < T(0)) if x == x else x")
floor_divide = elementwise_op("floor_divide", np.floor_divide, "floor_divide(x, y)")

add = elementwise_op("add", _add, "x + y", lambda t: t, lambda t: t)
subtract = elementwise_op("subtract", _subtract, "x - y", lambda t: t, lambda t: -t)
negative = elementwise_op("negative", np.negative, "-x", lambda t: -t)
multiply = elementwise_op("multiply", _multiply, "x * y", lambda y: y, lambda x: x)
divide = elementwise_op(
    "divide",
    operator.truediv,
    "x / y",
    lambda y: 1 / y,
    # As one factor, -out / y can leave the range where the whole product does not.
    lambda t, y, out: chain(chain(t, out), -1 / y),
)
square = elementwise_op("square", np.square, "x * x", lambda x: 2 * x)
absolute = elementwise_op("absolute", np.absolute, "abs(x)", lambda x: sign(x))
remainder = elementwise_op(
    "remainder", np.remainder, "remainder(x, y)", lambda t: t, lambda x, y: -floor_divide(x, y)
)

# Choosing, not multiplying by 0 or 1, keeps an inf or NaN on the other side out.
where: Op = elementwise_op(
    "where",
    lambda x, y, z: np.asarray(np.where(x, y, z))[()],
    "y if x else z",
    None,
    lambda t, x: where(x, t, t.dtype.type(0)),
    lambda t, x: where(x, t.dtype.type(0), t),
)


def _strong_multiply(x: Value, y: Value) -> Value:
    with np.errstate(invalid="ignore"):
        product = x * y
    undefined = np.isnan(product)
    if not undefined.any():
        return product
    return np.where(undefined & ((x == 0) | (y == 0)), product.dtype.type(0), product)[()]


#: A product in which zero wins over inf and NaN.
strong_multiply: Op = elementwise_op(
    "strong_multiply",
    _strong_multiply,
    "T(0) if (x == T(0)) | (y == T(0)) else x * y",
    lambda t, y: strong_multiply(t, y),
    lambda t, x: strong_multiply(t, x),
)


@np.errstate(invalid="ignore")
def _masked_multiply(x: Value, y: Value, z: Value) -> Value:
    product = y * z
    if (
        broadcast_shapes("multiply", x.shape, product.shape) == product.shape
        and not np.isnan(product).any()
    ):
        return product
    is_plain = x | ~np.isnan(product) | ((y != 0) & (z != 0))
    return np.where(is_plain, product, product.dtype.type(0))[()]


#: y * z. At the elements that `x` does not flag as used, zero wins over inf and NaN, and the
#: product is a constant.
masked_multiply: Op = elementwise_op(
    "masked_multiply",
    _masked_multiply,
    "y * z if x | ((y != T(0)) & (z != T(0))) else T(0)",
    None,
    lambda t, x, z: masked_multiply(x, where(x, t, t.dtype.type(0)), z),
    lambda t, x, y: masked_multiply(x, where(x, t, t.dtype.type(0)), y),
)


def _share(x: Value, y: Value) -> Value:
    half = x.dtype.type(0.5)
    return half * (x >= y) + half * (x > y) + (x != x)


#: The share that x has in maximum(x, y): all, none, or half at a tie. A NaN is passed on whole.
share = elementwise_op("share", _share, "T(0.5) if x == y else T((x > y) | (x != x))")
maximum = elementwise_op(
    "maximum",
    np.maximum,
    "x if (x > y) | (x != x) else y",
    lambda t, x, y: strong_multiply(t, share(x, y)),
    lambda t, x, y: strong_multiply(t, share(y, x)),
)
minimum = elementwise_op(
    "minimum",
    np.minimum,
    "x if (x < y) | (x != x) else y",
    lambda t, x, y: strong_multiply(t, share(-x, -y)),
    lambda t, x, y: strong_multiply(t, share(-y, -x)),
)

astype: Op = linear_op(
    "astype",
    lambda x, dtype: x.astype(dtype),
    lambda x, dtype: Spec(x.shape, dtype),
    transpose=lambda cotangent, wanted, x, dtype: [cast(cotangent, x.dtype)],
    batch=lambda batched, x, dtype: astype(x, dtype=dtype),
    kernel=Map("x"),
)

stop_gradient: Op = Op(
    "stop_gradient",
    lambda x: x,
    lambda x: Spec(x.shape, x.dtype),
    derivative=None,
    batch=lambda batched, x: stop_gradient(x),
    kernel=Restride(lambda shape, strides: (0, strides)),
)


#: Marks the start of a recomputation, which the compiler must not merge with the first one.
recompute: Op = linear_op(
    "recompute",
    lambda x: x,
    lambda x: Spec(x.shape, x.dtype),
    transpose=lambda cotangent, wanted, x: [cotangent],
    batch=lambda batched, x: recompute(x),
    kernel=Restride(lambda shape, strides: (0, strides)),
)


def cast(x: Value, dtype: np.dtype) -> Value:
    return x if x.dtype == dtype else astype(x, dtype=dtype)


def is_zero(x: Value) -> Value:
    return equal(x, x.dtype.type(0))


def one_where(condition: Value, x: Value) -> Value:
    """`x` with 1 in the places where it would spoil a formula."""
    return where(condition, x.dtype.type(1), x)


def nan_if_moved(x: Value) -> Value:
    """Zero, with the derivative NaN wherever that of the finite `x` is not zero."""
    return strong_multiply(x - stop_gradient(x), x.dtype.type(np.nan))
