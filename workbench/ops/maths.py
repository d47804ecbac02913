"""Elementwise operators: powers, exponentials, logarithms, and circular and hyperbolic functions.

Partials are written in the form that stays accurate in the tails, which is not always the one in
the textbook.
"""

from __future__ import annotations

import functools
import math

import numpy as np
import scipy.special

from workbench.core.config import config
from workbench.core.interpreter import Tracer
from workbench.core.op import Op
from workbench.core.values import Value, is_complex
from workbench.ops.complex_parts import imag, real, times_i
from workbench.ops.declare import chain, elementwise_op
from workbench.ops.elementwise import (
    absolute,
    bitwise_and,
    bitwise_or,
    greater_equal,
    is_zero,
    less,
    nan_if_moved,
    one_where,
    square,
    stop_gradient,
    strong_multiply,
    where,
)
from workbench.ops.expressions import apply_expression

_LN2, _LN10 = math.log(2), math.log(10)

exp = elementwise_op("exp", np.exp, "exp(x)", lambda out: out)
exp2 = elementwise_op("exp2", np.exp2, "exp2(x)", lambda out: _LN2 * out)
expm1 = elementwise_op("expm1", np.expm1, "expm1(x)", lambda x: exp(x))
log = elementwise_op("log", np.log, "log(x)", lambda x: 1 / x)
log2 = elementwise_op("log2", np.log2, "log2(x)", lambda x: 1 / _LN2 / x)
log10 = elementwise_op("log10", np.log10, "log10(x)", lambda x: 1 / _LN10 / x)
log1p = elementwise_op("log1p", np.log1p, "log1p(x)", lambda x: 1 / (1 + x))

# As the slope, out * (1 - out) would cancel for large x. out * expit(-x) would not, but its own
# derivative would cancel near 0.
expit = elementwise_op(
    "expit",
    scipy.special.expit,
    "d = exp(-abs(x)); (1 if x >= 0 else d) / (1 + d)",
    lambda x: 0.25 * sech_squared(0.5 * x),
)


def _gap(x: Value, y: Value) -> Value:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(x == y, x.dtype.type(0), x - y)[()]


#: x - y, but 0 for equal infinities, so that logaddexp has the slopes ½ there, as at other ties.
gap = elementwise_op(
    "gap",
    _gap,
    "0 if x == y else x - y",
    lambda t: t,
    lambda t: -t,
    decomposition="0 if (x == y) & (abs(x) == inf) else x - y",
)
logaddexp = elementwise_op(
    "logaddexp",
    np.logaddexp,
    f"x + {_LN2} if x == y else (x if x > y else y) + log1p(exp(-abs(x - y)))",
    lambda x, y: expit(gap(x, y)),
    lambda x, y: expit(gap(y, x)),
)
logaddexp2 = elementwise_op(
    "logaddexp2",
    np.logaddexp2,
    f"x + 1 if x == y else fma(log1p(exp2(-abs(x - y))), {1 / _LN2}, x if x > y else y)",
    lambda x, y: expit(_LN2 * gap(x, y)),
    lambda x, y: expit(_LN2 * gap(y, x)),
)


def _gaussian(x: Value) -> Value:
    with np.errstate(over="ignore"):
        return np.exp(-x * x)


#: exp(-x²). As one operator, it and its derivatives are 0 where x² would overflow.
gaussian = elementwise_op(
    "gaussian", _gaussian, "exp(-x * x)", lambda x, out: -2 * strong_multiply(x, out)
)
ERF_SLOPE = 2 / math.sqrt(math.pi)
erf = elementwise_op("erf", scipy.special.erf, "erf(x)", lambda x: ERF_SLOPE * gaussian(x))


def _over_or_zero(numerator: Value, length: Value) -> Value:
    """numerator / length, with the convention that it is 0 where a length is 0."""
    vanishes = is_zero(length)
    return where(vanishes, length.dtype.type(0), numerator / one_where(vanishes, length))


sqrt = elementwise_op("sqrt", np.sqrt, "sqrt(x)", lambda out: 0.5 / out)
#: sqrt, with the slope 0 at 0 by convention. It is for a sum of squares, as in norm and std.
root = elementwise_op(
    "root",
    np.sqrt,
    "sqrt(x)",
    lambda out: _over_or_zero(0.5, out),
    # A constant at 0 would give a smooth function of a norm a wrong Hessian of 0. This gives NaN.
    decomposition="x ** 1.5 if x == 0 else sqrt(x)",
)
cbrt = elementwise_op("cbrt", np.cbrt, "cbrt(x)", lambda out: 1 / (3 * square(out)))
hypot = elementwise_op(
    "hypot", np.hypot, "hypot(x, y)", lambda x, y: direction(x, y), lambda x, y: direction(y, x)
)


def magnitude(x: Value) -> Value:
    """The absolute value of a real or a complex number."""
    return hypot(real(x), imag(x)) if is_complex(x) else absolute(x)


def _direction(x: Value, y: Value) -> Value:
    with np.errstate(invalid="ignore"):
        is_sign = (x == 0) | (np.isinf(x) & np.isfinite(y))
        return np.where(is_sign, np.sign(x), x / np.hypot(x, y))[()]


#: x / hypot(x, y), and 0 at the origin. The quotient rule would cancel where x is far above y.
direction: Op = elementwise_op(
    "direction",
    _direction,
    "sign(x) if (x == 0) | ((abs(x) == inf) & isfinite(y)) else x / hypot(x, y)",
    lambda x, y: _over_or_zero(direction(y, x), hypot(x, y)) * direction(y, x),
    lambda x, y, out: -_over_or_zero(direction(y, x), hypot(x, y)) * out,
    decomposition=(
        "sign(x) if ((x == 0) & (y == 0)) | ((abs(x) == inf) & isfinite(y)) else x / hypot(x, y)"
    ),
)


def _power_slope(t: Value, x: Value, y: Value, out: Value) -> Value:
    """t * y * x ** (y - 1), which is 0 for y = 0 even where x ** -1 is infinite."""
    if is_complex(y):
        return chain(t, _complex_power_slope(x, y))
    is_one_number = not isinstance(y, Tracer) and y.ndim == 0
    if is_one_number and y == 1:
        return t
    if is_one_number and y >= 0:
        return chain(t, 2 * x if y == 2 else y * power(x, one_where(y == 0, y - 1)))
    # For y < 0, x ** (y - 1) overflows or underflows before x ** y does, so it is out / x.
    if is_one_number:
        return chain(chain(t, out), y * (1 / x))  # A plan shares the reciprocal with x ** y.
    at_zero, falls = is_zero(x), less(y, y.dtype.type(0))
    lower = where(falls, y.dtype.type(-1), one_where(bitwise_and(at_zero, is_zero(y)), y - 1))
    slope = y * power(x, lower)
    if isinstance(y, Tracer):  # At x = 0 the slope jumps as y passes 0 or 1.
        jumps = bitwise_and(at_zero, bitwise_or(is_zero(y), is_zero(y - 1)))
        slope = where(jumps, slope + nan_if_moved(y), slope)
    return chain(where(falls, chain(t, out), t), slope)


def _complex_power_slope(x: Value, y: Value) -> Value:
    if not isinstance(y, Tracer) and y.ndim == 0 and y == 2:
        return 2 * x
    return y * power(x, one_where(bitwise_and(is_zero(x), is_zero(y)), y - 1))


def power_slope_in_exponent(x: Value, y: Value, out: Value) -> Value:
    """out * log(x). But 0 ** y is flat in y, and so is inf ** y where that is 0."""
    at_zero, vanishes, fixed = is_zero(x), is_zero(out), stop_gradient(y)
    if is_complex(y):  # At a branch point there is no derivative in x.
        return where(vanishes, nan_if_moved(x), out * log(one_where(vanishes, x)))
    slope = out * log(one_where(bitwise_or(at_zero, vanishes), x))
    # Near x = 0 this is x ** y * log(x), whose k-th derivative in x is 0 for y > k, else infinite.
    with config(strong_zero=True), np.errstate(all="ignore"):
        steep = strong_multiply(power(x, one_where(is_zero(fixed), fixed)), x.dtype.type(-np.inf))
    return where(bitwise_and(at_zero, greater_equal(y, y.dtype.type(0))), steep, slope)


power: Op = elementwise_op("power", np.power, "x ** y", _power_slope, power_slope_in_exponent)

sin: Op = elementwise_op("sin", np.sin, "sin(x)", lambda x: cos(x))
cos: Op = elementwise_op("cos", np.cos, "cos(x)", lambda x: -sin(x))
tan = elementwise_op("tan", np.tan, "tan(x)", lambda x, out: _tan_slope(x, out))
arcsin = elementwise_op("arcsin", np.arcsin, "arcsin(x)", lambda x: 1 / _cosine_from_sine(x))
arccos = elementwise_op("arccos", np.arccos, "arccos(x)", lambda x: -1 / _cosine_from_sine(x))
arctan = elementwise_op("arctan", np.arctan, "arctan(x)", lambda x: square(_inverse_hypot(x)))
arctan2 = elementwise_op(
    "arctan2",
    np.arctan2,
    "arctan2(x, y)",
    lambda t, x, y: _over_sum_of_squares(t, y, x),
    lambda t, x, y: -_over_sum_of_squares(t, x, y),
)

#: 1 - x². The product is accurate near 1, but the product rule would cancel near 0.
one_minus_square: Op = elementwise_op(
    "one_minus_square", lambda x: (1 - x) * (1 + x), "(1 - x) * (1 + x)", lambda x: -2 * x
)


def _tan_slope(x: Value, out: Value) -> Value:
    """Far from the real axis, tan(x) is near ±i, and the sum would cancel."""
    return _tanh_slope(times_i(x)) if is_complex(x) else 1 + square(out)


def _plus_one(x: Value) -> Value:
    """x + 1. On a branch cut the sign of a zero imaginary part matters, and this keeps it."""
    return x - -1 if is_complex(x) else x + 1


def _cosine_from_sine(x: Value) -> Value:
    """sqrt(1 - x²), on the branch that goes with arcsin."""
    return sqrt(-(x - 1)) * sqrt(_plus_one(x)) if is_complex(x) else sqrt(one_minus_square(x))


def _inverse_hypot(x: Value) -> Value:
    """1 / sqrt(1 + x²), without overflow."""
    return 1 / (_cosine_from_sine(times_i(x)) if is_complex(x) else hypot(x, x.dtype.type(1)))


def _over_sum_of_squares(t: Value, a: Value, b: Value) -> Value:
    """t * a / (a² + b²), in an order that neither overflows nor underflows."""
    return chain(chain(t, direction(a, b)), 1 / hypot(a, b))


def _sech_squared(x: Value) -> Value:
    """4d / (1 + d)² with d = exp(-|x|)², mostly in place, which is faster."""
    top = np.exp(-abs(x))
    top *= top
    bottom = top + 1
    bottom *= bottom
    top *= 4
    top /= bottom
    return top


sinh: Op = elementwise_op("sinh", np.sinh, "sinh(x)", lambda x: cosh(x))
cosh: Op = elementwise_op("cosh", np.cosh, "cosh(x)", lambda x: sinh(x))
# 1 - tanh(x)² would cancel: in float32 it is 0 from x = 9 on.
tanh: Op = elementwise_op("tanh", np.tanh, "tanh(x)", lambda x: _tanh_slope(x))
sech_squared: Op = elementwise_op(
    "sech_squared",
    _sech_squared,
    "d = exp(-2 * abs(x)); 4 * d / fma(d, d + 2, 1)",
    lambda x, out: -2 * tanh(x) * out,
    decomposition="4 * expit(2 * x) * expit(-2 * x)",
)


def _tanh_slope(x: Value) -> Value:
    if not is_complex(x):
        return sech_squared(x)
    # The function is even, so it is computed on the side where the exponential is small.
    small = exp(2 * where(less(part := real(x), part.dtype.type(0)), x, -x))
    return 4 * small / square(1 + small)


def _tanh_part(name: str, expression: str) -> Op:
    """An operator that only the compiler uses. With a source given, it stays out of the table."""
    impl = functools.partial(apply_expression, expression)
    return elementwise_op(name, impl, expression, source=tanh.source)


# Where a plan needs both tanh(x) and its slope, they follow from one exponential, with no
# cancellation: for g = exp(2|x|) - 1 and s = 1 / (g + 2), |tanh| = g s and sech² = 4 s (1 - s).
tanh_growth = _tanh_part("tanh_growth", "expm1(2 * abs(x))")
tanh_from_growth = _tanh_part("tanh", "copysign(1 if y > 1e30 else y / (y + 2), x)")
tanh_share = _tanh_part("tanh_share", "1 / (x + 2)")
sech_squared_from_share = _tanh_part("sech_squared", "4 * x * (1 - x)")

arcsinh = elementwise_op("arcsinh", np.arcsinh, "arcsinh(x)", _inverse_hypot)
arccosh = elementwise_op(
    "arccosh", np.arccosh, "arccosh(x)", lambda x: 1 / sqrt(x - 1) / sqrt(_plus_one(x))
)
arctanh = elementwise_op("arctanh", np.arctanh, "arctanh(x)", lambda x: 1 / one_minus_square(x))
