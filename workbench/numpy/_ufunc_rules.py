"""What serves each ufunc: an operator of the same name, or a short formula in operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from workbench.core.errors import ArgumentValueError
from workbench.core.op import OPS, Tracer, Value
from workbench.ops import bits, maths, special
from workbench.ops import elementwise as ew

_BOOL = np.dtype(bool)


def _logical(op: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *operands: op(*(ew.cast(x, _BOOL) for x in operands))


def _rounding(op: Callable[..., Value]) -> Callable[..., Value]:
    return lambda x: op(x) if x.dtype.kind == "f" else x


def _isnan(x: Value) -> Value:
    return ew.not_equal(x, x)


def _isinf(x: Value) -> Value:
    return ew.equal(ew.isfinite(x), _isnan(x))


def _is_negative(x: Value) -> Value:
    return ew.less(x, x.dtype.type(0))


def _invert(x: Value) -> Value:
    return ew.logical_not(x) if x.dtype == _BOOL else ew.bitwise_xor(x, ~x.dtype.type(0))


def _skipping_nan(op: Callable[..., Value]) -> Callable[..., Value]:
    return lambda x, y: ew.where(_isnan(x), y, ew.where(_isnan(y), x, op(x, y)))


def _reciprocal(x: Value) -> Value:
    return 1 / x if x.dtype.kind == "f" else ew.cast(1 / ew.cast(x, np.dtype(float)), x.dtype)


def _power(x: Value, y: Value) -> Value:
    if y.dtype.kind == "i" and not isinstance(y, Tracer) and np.any(y < 0):
        raise ArgumentValueError(
            "Integers cannot be raised to a negative power.", "Make the base a float."
        )
    return maths.power(x, y)


def _negated_where(condition: Value, x: Value) -> Value:
    return ew.where(condition, ew.negative(x), x)


def _heaviside(x: Value, at_zero: Value) -> Value:
    return ew.where(ew.is_zero(x), at_zero, 0.5 * ew.sign(x) + 0.5)


def _fmod(x: Value, y: Value) -> Value:
    """The remainder that has the sign of x."""
    if x.dtype.kind == "f":
        negative = bits.signbit(x)
        return _negated_where(negative, ew.remainder(_negated_where(negative, x), ew.absolute(y)))
    rest = ew.remainder(x, y)
    agrees = ew.bitwise_or(ew.is_zero(rest), ew.equal(_is_negative(x), _is_negative(y)))
    return ew.where(agrees, rest, ew.subtract(rest, y))


def _modf(x: Value) -> tuple[Value, Value]:
    finite = ew.where(_isinf(x), ew.sign(x), x)
    return _fmod(finite, x.dtype.type(1)), ew.trunc(x)


def _frexp(x: Value) -> tuple[Value, Value]:
    exponent = bits.exponent(x)
    return bits.scale_binary(ew.negative(exponent), x), exponent


#: Each gets its operands in the dtypes of the loop that NumPy would choose.
UFUNCS: dict[Any, Callable[..., Value]] = {
    **{
        ufunc: op
        for name, op in OPS.items()
        for module in (scipy.special, np)
        if isinstance(ufunc := getattr(module, name, None), np.ufunc)
    },
    np.positive: lambda x: x,
    np.conjugate: lambda x: x,
    np.fabs: ew.absolute,
    np.reciprocal: _reciprocal,
    np.power: _power,
    np.float_power: maths.power,
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.radians: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.degrees: lambda x: x * (180 / math.pi),
    np.fmax: _skipping_nan(ew.maximum),
    np.fmin: _skipping_nan(ew.minimum),
    np.floor: _rounding(ew.floor),
    np.ceil: _rounding(ew.ceil),
    np.trunc: _rounding(ew.trunc),
    np.isnan: _isnan,
    np.isinf: _isinf,
    np.invert: _invert,
    np.logical_not: _logical(ew.logical_not),
    np.logical_and: _logical(ew.bitwise_and),
    np.logical_or: _logical(ew.bitwise_or),
    np.logical_xor: _logical(ew.bitwise_xor),
    np.copysign: lambda x, y: _negated_where(bits.signbit(y), ew.absolute(x)),
    np.heaviside: _heaviside,
    np.fmod: _fmod,
    np.divmod: lambda x, y: (ew.floor_divide(x, y), ew.remainder(x, y)),
    np.modf: _modf,
    np.frexp: _frexp,
    np.ldexp: lambda x, exponent: bits.scale_binary(exponent, x),
    scipy.special.digamma: lambda x: special.polygamma(x, order=0),
    scipy.special.log_expit: lambda x: -maths.logaddexp(-x, x.dtype.type(0)),
    scipy.special.ndtr: lambda x: 0.5 * special.erfc(x * -math.sqrt(0.5)),
}
