"""The rule of each ufunc: an operator of the same name, or a short formula in operators."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from workbench.core.interpreter import OPS
from workbench.core.values import Value, is_inexact
from workbench.numpy._special_rules import SPECIAL_UFUNCS
from workbench.ops import bits, maths
from workbench.ops import elementwise as ew
from workbench.ops.complex_parts import conj
from workbench.ops.index import check_bounds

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


COMPARISONS = frozenset(
    [np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal]
)


def _exactly(test: Callable[..., Value]) -> Callable[..., Value]:
    """NumPy compares int64 with uint64 in neither dtype, since neither holds the other."""

    @functools.wraps(test, assigned=(), updated=())
    def compare(x: Value, y: Value) -> Value:
        if x.dtype == y.dtype:
            return test(x, y)
        signed, unsigned = (x, y) if x.dtype.kind == "i" else (y, x)
        by_sign = test(*(np.int64(0 if each is signed else 1) for each in (x, y)))
        by_size = test(ew.cast(x, unsigned.dtype), ew.cast(y, unsigned.dtype))
        return ew.where(_is_negative(signed), by_sign, by_size)

    return compare


def _reciprocal(x: Value) -> Value:
    return 1 / x if is_inexact(x) else ew.cast(1 / ew.cast(x, np.dtype(float)), x.dtype)


def _power(x: Value, y: Value) -> Value:
    if y.dtype.kind == "i":
        y = check_bounds(
            y, low=0, high=np.iinfo(y.dtype).max,
            what="An integer cannot be raised to the negative power {}.",
            fix="Make the base a float, as in 10.0**k.",
        )  # fmt: skip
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


def unwrapped_ufunc(function: Any) -> Any:
    """With SCIPY_ARRAY_API=1, `scipy.special` has wrappers in the place of its ufuncs."""
    inner = getattr(function, "__wrapped__", None)
    return inner if isinstance(inner, np.ufunc) else function


#: Each gets its operands in the dtypes of the loop that NumPy would choose.
UFUNCS: dict[Any, Callable[..., Value]] = {
    **{
        ufunc: op
        for name, op in OPS.items()
        for module in (scipy.special, np)
        if isinstance(ufunc := unwrapped_ufunc(getattr(module, name, None)), np.ufunc)
    },
    **{test: _exactly(OPS[test.__name__]) for test in COMPARISONS},
    np.positive: lambda x: x,
    np.conjugate: conj,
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
    **SPECIAL_UFUNCS,
}
UFUNCS = {unwrapped_ufunc(function): rule for function, rule in UFUNCS.items()}
