"""Elementwise operators: arithmetic, comparison, choice, rounding and casts."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from workbench.core.op import Map, Op, Restride
from workbench.core.values import Spec, Value
from workbench.ops.complex_parts import real
from workbench.ops.declare import broadcast_shapes, chain, elementwise_op, linear_op


def _arithmetic(ufunc: np.ufunc, symbol: Callable[..., Value]) -> Callable[..., Value]:
    """On floats Python's operator is far quicker, but on integers it would warn of overflow."""
    return lambda x, y: symbol(x, y) if isinstance(x, np.inexact) else ufunc(x, y)


_add = _arithmetic(np.add, operator.add)
_subtract = _arithmetic(np.subtract, operator.sub)
_multiply = _arithmetic(np.multiply, operator.mul)

equal = elementwise_op("equal", np.equal, "x == y", dtype=bool)
not_equal = elementwise_op("not_equal", np.not_equal, "x != y", dtype=bool)
less = elementwise_op("less", operator.lt, "x < y", dtype=bool)
less_equal = elementwise_op("less_equal", operator.le, "x <= y", dtype=bool)
greater = elementwise_op("greater", operator.gt, "x > y", dtype=bool)
greater_equal = elementwise_op("greater_equal", operator.ge, "x >= y", dtype=bool)
isfinite = elementwise_op("isfinite", np.isfinite, "x - x == 0", dtype=bool)
logical_not = elementwise_op("logical_not", np.logical_not, "not x", dtype=bool)

bitwise_and = elementwise_op("bitwise_and", np.bitwise_and, "x & y")
bitwise_or = elementwise_op("bitwise_or", np.bitwise_or, "x | y")
bitwise_xor = elementwise_op("bitwise_xor", np.bitwise_xor, "x ^ y")
_SHIFT_FITS = "(y >= 0) & (y < 64)"
left_shift = elementwise_op("left_shift", np.left_shift, f"x << y if {_SHIFT_FITS} else 0")
right_shift = elementwise_op(
    "right_shift", np.right_shift, f"x >> y if {_SHIFT_FITS} else T(0 - (x < 0))"
)

floor = elementwise_op("floor", np.floor, "floor(x)")
ceil = elementwise_op("ceil", np.ceil, "ceil(x)")
trunc = elementwise_op("trunc", np.trunc, "trunc(x)")
rint = elementwise_op("rint", np.rint, "rint(x)")
sign = elementwise_op("sign", np.sign, "(x > 0) - (x < 0) if x == x else x")
# fmod leaves a rest with the sign of x. Where y has the other sign, it has rounded the quotient up.
_BY_FMOD = "rest = fmod(x, y); up = (rest != 0) & ((rest < 0) ^ (y < 0))"
floor_divide = elementwise_op(
    "floor_divide",
    np.floor_divide,
    # floor(x / y) would make 1 // 0.1 ten, since the quotient is rounded first.
    Map(
        f"{_BY_FMOD}; x / y if y == 0 else copysign(rint((x - rest) / y) - up, x / y)",
        on_integers="x // y",
    ),
)

add = elementwise_op("add", _add, "x + y", lambda t: t, lambda t: t)
subtract = elementwise_op("subtract", _subtract, "x - y", lambda t: t, lambda t: -t)
negative = elementwise_op("negative", np.negative, "-x", lambda t: -t)
multiply = elementwise_op("multiply", _multiply, "x * y", lambda y: y, lambda x: x)
divide = elementwise_op(
    "divide",
    operator.truediv,
    "x / y",
    lambda y: 1 / y,
    # The factor -out / y may overflow or underflow where t * out / y does not.
    lambda t, y, out: chain(chain(t, out), -1 / y),
)
square = elementwise_op("square", np.square, "x * x", lambda x: 2 * x)
absolute = elementwise_op("absolute", np.absolute, "abs(x)", lambda x: sign(x))
remainder = elementwise_op(
    "remainder",
    np.remainder,
    Map(f"{_BY_FMOD}; copysign(rest + y if up else rest, y)", on_integers="x % y"),
    lambda t: t,
    lambda x, y: -floor_divide(x, y),
)

# The partials select, since multiplying by 0 would let an inf or NaN through.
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


def _factor(x: Value, other: Value) -> Value:
    """`x`, or 0 where it is inf or NaN and the other factor is 0."""
    return where(bitwise_and(is_zero(other), logical_not(isfinite(x))), x.dtype.type(0), x)


#: x * y, where 0 times inf or NaN is 0.
strong_multiply: Op = elementwise_op(
    "strong_multiply",
    _strong_multiply,
    "0 if (x == 0) | (y == 0) else x * y",
    lambda t, y: strong_multiply(t, y),
    lambda t, x: strong_multiply(t, x),
    decomposition=lambda x, y: _factor(x, y) * _factor(y, x),
)


@np.errstate(invalid="ignore")
def _masked_multiply(x: Value, y: Value, z: Value) -> Value:
    product = y * z
    fits = broadcast_shapes("multiply", x.shape, product.shape) == product.shape
    if fits and not np.isnan(product).any():
        return product
    is_plain = x | ~np.isnan(product) | ((y != 0) & (z != 0))
    return np.where(is_plain, product, product.dtype.type(0))[()]


#: y * z. Where the mask `x` is false, 0 times inf or NaN is 0, and the product has no derivative.
masked_multiply: Op = elementwise_op(
    "masked_multiply",
    _masked_multiply,
    "y * z if x | ((y != 0) & (z != 0)) else 0",
    None,
    lambda t, x, z: masked_multiply(x, where(x, t, t.dtype.type(0)), z),
    lambda t, x, y: masked_multiply(x, where(x, t, t.dtype.type(0)), y),
    decomposition=lambda x, y, z: where(x, y, _factor(y, z)) * where(x, z, _factor(z, y)),
)


def _share(x: Value, y: Value) -> Value:
    half = x.dtype.type(0.5)
    return half * (x >= y) + half * (x > y) + (x != x)


#: The slope of maximum(x, y) in x: 1 or 0, and ½ at a tie. It is 1 where x is NaN.
share = elementwise_op("share", _share, "0.5 if x == y else (x > y) | (x != x)")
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
    decomposition=lambda x: x,
)


def cast(x: Value, dtype: np.dtype) -> Value:
    """`x` in this dtype. A complex number that becomes a real one keeps its real part."""
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        return cast(real(x), dtype)
    return astype(x, dtype=dtype)


def is_zero(x: Value) -> Value:
    return equal(x, x.dtype.type(0))


def one_where(condition: Value, x: Value) -> Value:
    """`x` with 1 where the condition holds, which keeps a formula from dividing by 0 there."""
    return where(condition, x.dtype.type(1), x)


def nan_if_moved(x: Value) -> Value:
    """Zero, whose tangent is NaN wherever the tangent of `x` is not zero. `x` must be finite."""
    return strong_multiply(x - stop_gradient(x), x.dtype.type(np.nan))
