"""NumPy's ufuncs and Python's operators on traced values: promotion, then one operator."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.core.op import Value
from workbench.numpy._convert import (
    PYTHON_NUMBERS,
    checked_dtype,
    has_tracer,
    is_weak,
    narrowed,
    traced,
    unbox,
    unbox_as,
)
from workbench.numpy._dispatch import NO_RULE, call_numpy, call_rule, numpy_name, write_out
from workbench.numpy._squares import POWERS, SIZES, smooth_power, with_squares_of
from workbench.numpy._traced import Array, Traced, box
from workbench.numpy._ufunc_rules import COMPARISONS, UFUNCS
from workbench.ops import elementwise as ew

_BOOL = np.dtype(bool)
_BITWISE = frozenset([np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert])
_WEAK_KINDS = {"b": _BOOL, "i": int, "f": float}

#: ``reduce`` and the like, by name. Each takes the ufunc, and then NumPy's arguments.
METHODS: dict[str, Callable[..., Any]] = {}


@functools.cache
def _loop(ufunc: np.ufunc, dtype: Any, casting: Any, *kinds: Any) -> tuple[np.dtype, ...]:
    """The dtypes to which NumPy would cast operands of these kinds. int and float are weak."""
    if dtype is None and all(isinstance(kind, type) for kind in kinds):
        kinds = tuple(map(np.dtype, kinds))
    given, signature = (*kinds, *[None] * ufunc.nout), (None,) * ufunc.nin + (dtype,) * ufunc.nout
    try:
        dtypes = ufunc.resolve_dtypes(given, signature=signature, casting=casting)
    except (TypeError, ValueError):
        names = " and ".join(np.dtype(kind).name for kind in kinds)
        wish = "" if dtype is None else f", with dtype={dtype} and casting={casting!r}"
        raise UnsupportedError(
            f"{numpy_name(ufunc)} is not defined for {names}{wish}.", "Cast with .astype first."
        ) from None
    return tuple(map(checked_dtype, dtypes[: ufunc.nin]))


def _operands(
    ufunc: np.ufunc, args: Sequence[Array], dtype: Any = None, casting: str = "same_kind"
) -> list[Value]:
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
    loop = _loop(ufunc, dtype, casting, *kinds)
    if (
        loop[0].kind != "f" and ufunc in COMPARISONS
    ):  # A Python integer need not fit, to be compared.
        values = [unbox(x) for x in args]
        if any(kind is int for kind in kinds):
            loop = _loop(ufunc, dtype, casting, *(value.dtype for value in values))
    for i, own in enumerate(loop):
        if type(values[i]) in PYTHON_NUMBERS:
            values[i] = unbox_as(values[i], own)
        elif values[i].dtype != own:
            values[i] = (narrowed if kinds[i] is int else ew.cast)(values[i], own)
    return values


def apply_ufunc(ufunc: np.ufunc, args: Sequence[Array]) -> Value:
    return UFUNCS[ufunc](*_operands(ufunc, args))


def _boxed_result(ufunc: np.ufunc, args: Sequence[Array], weak: bool = False) -> Array:
    if ufunc in POWERS and type(args[0]) is Traced and args[0].square:
        power = smooth_power(ufunc, *args)
        if power is not None:
            return box(ew.cast(unbox(power), args[0].dtype), weak)
    try:
        result = box(apply_ufunc(ufunc, args), weak)
    except UnsupportedError:
        if has_tracer(args):
            raise
        return call_numpy(ufunc, args, {})  # Constants may be of any dtype, such as complex.
    return with_squares_of(result, args) if ufunc in SIZES else result


def apply_operator(ufunc: np.ufunc, *args: Array) -> Array:
    """Serve one of Python's operators. Among Python numbers it gives a Python number."""
    if not all(map(is_weak, args)):
        return _boxed_result(ufunc, args)
    if ufunc not in _BITWISE and float not in map(type, args):
        # To Python, True + True is 2, and 2 ** -1 is 0.5.
        negative_power = ufunc is np.power and type(args[1]) is int and args[1] < 0
        args = tuple(_as_python_number(x, float if negative_power else int) for x in args)
    return _boxed_result(ufunc, args, weak=True)


def _as_python_number(x: Array, least: type) -> Array:
    if type(x) is not Traced:
        return x if type(x) is float else least(x)
    return x if x.dtype.kind == "f" else Traced(ew.cast(x.value, np.dtype(least)), weak=True)


def call_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Serve ``__array_ufunc__``."""
    if method == "__call__" and not kwargs and ufunc in UFUNCS and ufunc.nout == 1:
        return _boxed_result(ufunc, args)
    if not has_tracer([args, list(kwargs.values())]):
        return call_numpy(getattr(ufunc, method), args, kwargs)
    name = numpy_name(ufunc) + ("" if method == "__call__" else f".{method}")
    if ufunc not in UFUNCS or (method != "__call__" and ufunc.signature):
        raise UnsupportedError(f"{name} has no rule for traced values.", NO_RULE)
    kwargs = dict(kwargs)
    if method == "__call__":
        return call_rule(name, functools.partial(_call_with_options, ufunc, args), (), kwargs)
    if method == "outer":
        return METHODS[method](ufunc, *args, **kwargs)
    (out,) = kwargs.pop("out", (None,))
    if out is not None and kwargs.get("dtype") is None:
        kwargs["dtype"] = np.result_type(out, unbox(args[0]).dtype)
    result = call_rule(name, functools.partial(METHODS[method], ufunc), args, kwargs)
    return result if out is None else write_out(out, result)


def _call_with_options(
    ufunc: np.ufunc,
    args: Sequence[Any],
    out: tuple[Array, ...] = (),
    dtype: Any = None,
    where: Array = True,
    casting: str = "same_kind",
) -> Any:
    targets = out or (None,) * ufunc.nout
    operands = _operands(ufunc, args, None if dtype is None else checked_dtype(dtype), casting)
    if where is not True:
        if any(target is None for target in targets):
            raise UnsupportedError(
                f"{numpy_name(ufunc)} got where= without out=, which leaves elements undefined.",
                "Give out= too, as in out=np.zeros_like(x).",
            )
        # Where nothing is to be computed, a harmless number keeps inf and NaN from arising.
        mask, harmless = unbox_as(where, _BOOL), 2 if ufunc is np.arccosh else 0.5
        operands = [
            ew.where(mask, x, x.dtype.type(harmless if x.dtype.kind == "f" else 1))
            for x in operands
        ]
    values = UFUNCS[ufunc](*operands)
    results = []
    for value, target in zip(values if ufunc.nout > 1 else [values], targets, strict=True):
        if target is not None and casting == "unsafe":
            value = ew.cast(value, target.dtype)
        result = box(value) if where is True else np.where(where, traced(value), target)
        results.append(result if target is None else write_out(target, result))
    return tuple(results) if ufunc.nout > 1 else results[0]
