"""NumPy's ufuncs, such as `np.sin` and `np.add`, on traced values.

A call unboxes its operands, casts them to the dtypes that NumPy would use, applies the operator
from the table `UFUNCS`, and boxes the result. `apply_ufunc` does that for the plain case.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.core.values import Value, is_complex, is_inexact
from workbench.numpy._complex_ufuncs import complex_rule
from workbench.numpy._convert import (
    PYTHON_NUMBERS,
    cast_weak,
    checked_dtype,
    has_tracer,
    is_weak,
    number_as,
    traced,
    unbox,
    unbox_as,
)
from workbench.numpy._dispatch import box_result, call_numpy, call_rule, numpy_name, write_out
from workbench.numpy._integers import check_exact, check_exact_in_floats
from workbench.numpy._methods import NO_RULE
from workbench.numpy._object_arrays import check_complex_result
from workbench.numpy._operators import handler
from workbench.numpy._squares import NORMS, POWERS, smooth_power, with_squares_of
from workbench.numpy._subset_rules import ufunc_on_subsets
from workbench.numpy._traced import Array, Traced, box
from workbench.numpy._ufunc_rules import COMPARISONS, UFUNCS
from workbench.ops import elementwise as ew

_BOOL = np.dtype(bool)
_BITWISE = frozenset([np.bitwise_and, np.bitwise_or, np.bitwise_xor])
_WEAK_TYPES = {"b": _BOOL, "i": int, "f": float, "c": complex}

#: The ufunc methods such as ``reduce``, by name. `_ufunc_methods` registers them.
METHODS: dict[str, Callable[..., Any]] = {}


@functools.cache
def _operand_dtypes(ufunc: np.ufunc, dtype: Any, casting: Any, *kinds: Any) -> tuple[np.dtype, ...]:
    """The dtypes to which NumPy would cast these operands. Python's types mean weak."""
    if dtype is None and all(isinstance(kind, type) for kind in kinds):
        kinds = tuple(map(np.dtype, kinds))
    given, signature = (*kinds, *[None] * ufunc.nout), (None,) * ufunc.nin + (dtype,) * ufunc.nout
    try:
        dtypes = ufunc.resolve_dtypes(given, signature=signature, casting=casting)
    except (TypeError, ValueError):
        names = " and ".join(np.dtype(kind).name for kind in kinds)
        options = "" if dtype is None else f", with dtype={dtype} and casting={casting!r}"
        raise UnsupportedError(
            f"{numpy_name(ufunc)} is not defined for {names}{options}.", "Cast with .astype first."
        ) from None
    return tuple(map(checked_dtype, dtypes[: ufunc.nin]))


@functools.cache
def _casts(ufunc: np.ufunc, dtype: Any, casting: Any, kinds: tuple[Any, ...]) -> dict[int, Any]:
    """For each operand that must be cast, by position, the dtype to cast it to."""
    dtypes = _operand_dtypes(ufunc, dtype, casting, *kinds)
    return {i: own for i, own in enumerate(dtypes) if isinstance(kinds[i], type) or kinds[i] != own}


def _operands(
    ufunc: np.ufunc, args: Sequence[Array], dtype: Any = None, casting: str = "same_kind"
) -> list[Value]:
    """Unbox the arguments, and cast them as NumPy would."""
    values: list[Any] = []
    kinds: list[Any] = []
    for x in args:
        kind: Any = type(x)
        if kind is Traced:
            value = x.value
            kind = _WEAK_TYPES[value.dtype.kind] if x.weak else value.dtype
        elif kind is float or kind is int or kind is complex:
            value = x
        else:
            value = unbox(x)
            kind = value.dtype
        values.append(value)
        kinds.append(kind)
    casts = _casts(ufunc, dtype, casting, tuple(kinds))
    if not casts:
        return values
    if ufunc in COMPARISONS and _operand_dtypes(ufunc, dtype, casting, *kinds)[0].kind not in "fc":
        values = [unbox(x) for x in args]  # As in NumPy, ``int8_array < 1000`` is no overflow.
        casts = _casts(ufunc, dtype, casting, tuple(value.dtype for value in values))
    for i, own in casts.items():
        if type(value := values[i]) in PYTHON_NUMBERS:
            values[i] = number_as(value, own)
        elif value.dtype != own:
            values[i] = (cast_weak if kinds[i] is int else ew.cast)(value, own)
    return values


def apply_ufunc(ufunc: np.ufunc, args: Sequence[Array], weak: bool = False) -> Array:
    """Apply a ufunc that has one result, without options."""
    for x in args:
        if type(x) is Traced and x.subset and (result := ufunc_on_subsets(ufunc, args)) is not None:
            return result
    if ufunc in POWERS and type(args[0]) is Traced and args[0].square:
        power = smooth_power(ufunc, *args)
        if power is not None:
            return box(ew.cast(unbox(power), args[0].dtype), weak)
    try:
        operands = _operands(ufunc, args)
        is_on_complex = operands[-1].dtype.kind == "c"
        rule = complex_rule(ufunc) if is_on_complex else UFUNCS[ufunc]
        result = box(rule(*operands), weak)
    except UnsupportedError:
        if has_tracer(args):
            raise
        return call_numpy(ufunc, args, {})  # Constants may be of any dtype, such as float16.
    if is_on_complex and not any(x.shape for x in operands):
        check_complex_result(args)
    return with_squares_of(result, args) if ufunc in NORMS else result


def apply_operator(ufunc: np.ufunc, args: Sequence[Array]) -> Array:
    """Apply one of Python's operators. Among Python numbers it follows Python's rules."""
    for x in args:
        if not is_weak(x):
            return apply_ufunc(ufunc, args)
    if ufunc in _BITWISE or float in map(type, args) or complex in map(type, args):
        return apply_ufunc(ufunc, args, weak=True)
    # To Python, True + True is 2, ~True is -2, and 2 ** -1 is 0.5.
    negative_power = ufunc is np.power and type(args[1]) is int and args[1] < 0
    args = [_as_python_number(x, float if negative_power else int) for x in args]
    result = apply_ufunc(ufunc, args, weak=True)
    if result.dtype.kind == "i":
        return check_exact(ufunc, args, result)
    return check_exact_in_floats(ufunc, args, result)


def _as_python_number(x: Array, least: type) -> Array:
    if type(x) is not Traced:
        return x if type(x) is float else least(x)
    return x if is_inexact(x) else Traced(ew.cast(x.value, np.dtype(least)), weak=True)


@handler
def call_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a ufunc, or one of its methods such as ``reduce``, with any options."""
    if method == "__call__" and not kwargs and ufunc in UFUNCS and ufunc.nout == 1:
        return apply_ufunc(ufunc, args)
    if not has_tracer([args, list(kwargs.values())]):
        return call_numpy(getattr(ufunc, method), args, kwargs)
    name = numpy_name(ufunc) + ("" if method == "__call__" else f".{method}")
    if ufunc not in UFUNCS or (method != "__call__" and ufunc.signature):
        raise UnsupportedError(f"{name} has no rule for traced values.", NO_RULE)
    kwargs = dict(kwargs)
    if method == "__call__":
        return call_rule(name, functools.partial(_call_with_options, ufunc, args), (), kwargs)
    if method == "outer":
        return box_result(METHODS[method](ufunc, *args, **kwargs))
    (out,) = kwargs.pop("out", (None,))
    if out is not None and kwargs.get("dtype") is None:
        kwargs["dtype"] = np.result_type(out, unbox(args[0]).dtype)
    result = box_result(call_rule(name, functools.partial(METHODS[method], ufunc), args, kwargs))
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
        # Masked-out elements get a number in the function's domain, so they make no NaN or warning.
        mask, safe = unbox_as(where, _BOOL), 2 if ufunc is np.arccosh else 0.5
        operands = [ew.where(mask, x, x.dtype.type(safe if is_inexact(x) else 1)) for x in operands]
    values = (complex_rule(ufunc) if is_complex(operands[-1]) else UFUNCS[ufunc])(*operands)
    results = []
    for value, target in zip(values if ufunc.nout > 1 else [values], targets, strict=True):
        if target is not None and casting == "unsafe":
            value = ew.cast(value, target.dtype)
        result = box(value) if where is True else np.where(where, traced(value), target)
        results.append(result if target is None else write_out(target, result))
    return tuple(results) if ufunc.nout > 1 else results[0]
