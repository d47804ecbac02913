"""NumPy's ufuncs and Python's operators on traced values: promotion, then one operator."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special

from workbench.core.errors import ArgumentValueError, UnsupportedError
from workbench.core.op import OPS, Tracer, Value
from workbench.numpy._convert import (
    PYTHON_NUMBERS,
    checked_dtype,
    has_tracer,
    is_weak,
    unbox,
    unbox_as,
)
from workbench.numpy._dispatch import NO_RULE, call_numpy, numpy_name, write_out
from workbench.numpy._traced import Array, Traced, box
from workbench.ops import elementwise as ew
from workbench.ops import maths

_BOOL, _INT = np.dtype(bool), np.dtype(np.int64)
_WEAK_KINDS = {"b": _BOOL, "i": int, "f": float}


def _logical(op: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *operands: op(*(ew.cast(x, _BOOL) for x in operands))


def _rounding(op: Callable[..., Value]) -> Callable[..., Value]:
    return lambda x: op(x) if x.dtype.kind == "f" else x


def _isnan(x: Value) -> Value:
    return ew.not_equal(x, x)


def _invert(x: Value) -> Value:
    return ew.logical_not(x) if x.dtype == _BOOL else ew.bitwise_xor(x, ~x.dtype.type(0))


def _skipping_nan(op: Callable[..., Value]) -> Callable[..., Value]:
    return lambda x, y: ew.where(_isnan(x), y, ew.where(_isnan(y), x, op(x, y)))


def _power(x: Value, y: Value) -> Value:
    if y.dtype.kind == "i" and not isinstance(y, Tracer) and np.any(y < 0):
        raise ArgumentValueError(
            "Integers cannot be raised to a negative power.", "Make the base a float."
        )
    return maths.power(x, y)


#: What serves each ufunc, given operands in the dtypes of the loop that NumPy would choose.
UFUNCS: dict[np.ufunc, Callable[..., Value]] = {
    **{
        ufunc: op
        for name, op in OPS.items()
        if isinstance(ufunc := getattr(np, name, None), np.ufunc)
    },
    scipy.special.expit: maths.expit,
    scipy.special.erf: maths.erf,
    np.positive: lambda x: x,
    np.conjugate: lambda x: x,
    np.fabs: ew.absolute,
    np.reciprocal: lambda x: (
        1 / x if x.dtype.kind == "f" else ew.cast(1 / ew.cast(x, np.dtype(float)), x.dtype)
    ),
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
    np.isinf: lambda x: ew.equal(ew.isfinite(x), _isnan(x)),
    np.invert: _invert,
    np.logical_not: _logical(ew.logical_not),
    np.logical_and: _logical(ew.bitwise_and),
    np.logical_or: _logical(ew.bitwise_or),
    np.logical_xor: _logical(ew.bitwise_xor),
}

#: ``np.add.reduce`` and the like, by ufunc and method name. They take NumPy's arguments.
METHODS: dict[tuple[np.ufunc, str], Callable[..., Any]] = {}


@functools.cache
def _loop(ufunc: np.ufunc, *kinds: Any) -> tuple[np.dtype, ...]:
    """The dtypes to which NumPy would cast operands of these kinds. int and float are weak."""
    if all(isinstance(kind, type) for kind in kinds):
        kinds = tuple(map(np.dtype, kinds))
    try:
        dtypes = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))
    except TypeError:
        names = " and ".join(np.dtype(kind).name for kind in kinds)
        raise UnsupportedError(
            f"{numpy_name(ufunc)} is not defined for {names}.", "Cast with .astype first."
        ) from None
    return tuple(map(checked_dtype, dtypes[: ufunc.nin]))


def apply_ufunc(ufunc: np.ufunc, args: Sequence[Array]) -> Value:
    values: list[Any] = []
    kinds: list[Any] = []
    for x in args:
        kind = type(x)
        if kind is float or kind is int:
            values.append(x)
            kinds.append(kind)
        else:
            values.append(value := unbox(x))
            kinds.append(
                _WEAK_KINDS[value.dtype.kind] if kind is Traced and x.weak else value.dtype
            )
    operands = [
        unbox_as(value, dtype) if type(value) in PYTHON_NUMBERS else ew.cast(value, dtype)
        for value, dtype in zip(values, _loop(ufunc, *kinds), strict=True)
    ]
    return UFUNCS[ufunc](*operands)


def apply_operator(ufunc: np.ufunc, *args: Array) -> Array:
    """Serve one of Python's operators. Among Python numbers it gives a Python number."""
    if not all(map(is_weak, args)):
        return box(apply_ufunc(ufunc, args))
    if ufunc not in (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert):
        # To Python, True + True is 2, and 2 ** -1 is 0.5.
        negative_power = ufunc is np.power and type(args[1]) is int and args[1] < 0
        args = tuple(_as_python_number(x, float if negative_power else int) for x in args)
    return box(apply_ufunc(ufunc, args), weak=True)


def _as_python_number(x: Array, least: type) -> Array:
    if type(x) is not Traced:
        return x if type(x) is float else least(x)
    return x if x.dtype.kind == "f" else Traced(ew.cast(x.value, np.dtype(least)), weak=True)


def call_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Serve ``__array_ufunc__``."""
    if method == "__call__" and not kwargs and ufunc in UFUNCS:
        return box(apply_ufunc(ufunc, args))
    if not has_tracer([args, list(kwargs.values())]):
        return call_numpy(getattr(ufunc, method), args, kwargs)
    kwargs = dict(kwargs)
    (out, *_) = kwargs.pop("out", (None,))
    name = numpy_name(ufunc) + ("" if method == "__call__" else f".{method}")
    if method == "__call__" and ufunc in UFUNCS:
        result = _call_with_options(ufunc, args, out, **kwargs)
    elif (ufunc, method) in METHODS:
        result = METHODS[ufunc, method](*args, **kwargs)
    else:
        raise UnsupportedError(f"{name} has no rule for traced values.", NO_RULE)
    return result if out is None else write_out(out, result)


def _call_with_options(
    ufunc: np.ufunc,
    args: Sequence[Any],
    out: Any,
    dtype: Any = None,
    where: Any = True,
    **rest: Any,
) -> Array:
    if rest or (where is not True and out is None):
        raise UnsupportedError(
            f"{numpy_name(ufunc)} cannot take {next(iter(rest), 'where')}= with a traced value.",
            "It supports out=, dtype=, and where= together with out=.",
        )
    if dtype is not None:
        args = [Traced(unbox_as(x, checked_dtype(dtype))) for x in args]
    if where is True:
        return box(apply_ufunc(ufunc, args))
    # Ones stand in where nothing is to be computed, so that no inf or NaN arises there.
    args = [x if type(x) in PYTHON_NUMBERS else np.where(where, x, np.True_) for x in args]
    return np.where(where, box(apply_ufunc(ufunc, args)), out)
