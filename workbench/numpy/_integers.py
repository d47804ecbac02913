"""Python's unbounded integers, traced as int64: a result is either exact or an error."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.core.values import Value
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import OUT_OF_RANGE, unbox, unbox_as
from workbench.numpy._traced import Array, Traced
from workbench.ops import elementwise as ew
from workbench.ops import maths

_FLOAT = np.dtype(np.float64)

#: The operators that can overflow int64, each with its equivalent in floats.
_IN_FLOATS: dict[np.ufunc, Callable[..., Value]] = {
    np.add: ew.add,
    np.subtract: ew.subtract,
    np.multiply: ew.multiply,
    np.negative: ew.negative,
    np.absolute: ew.absolute,
    np.power: maths.power,
    np.floor_divide: ew.divide,
    # Any shift of 64 places overflows, and a longer one would make 0 * inf.
    np.left_shift: lambda x, y: x * maths.exp2(ew.minimum(y, _FLOAT.type(64))),
}


def check_exact(ufunc: np.ufunc, args: list[Array], result: Traced) -> Traced:
    """Give the int64 `result` of an operator on Python integers, or raise if Python's differs."""
    if ufunc in (np.floor_divide, np.remainder):
        fix = "Python raises here too. Guard the division with wb.cond."
        result = raise_if_any(
            ew.is_zero(unbox(args[1])), result, "An integer is divided by 0.", fix
        )
    if ufunc in (np.left_shift, np.right_shift):
        is_negative = ew.less(unbox(args[1]), np.int64(0))
        result = raise_if_any(is_negative, result, "A shift is negative.", "Shift the other way.")
    only_shrinks = ufunc is np.floor_divide and type(args[1]) is int and args[1] > 0
    if ufunc not in _IN_FLOATS or only_shrinks:
        return result
    # Wrapping around moves a result by a multiple of 2**64, far more than rounding does.
    with np.errstate(all="ignore"):
        estimate = _IN_FLOATS[ufunc](*(unbox_as(x, _FLOAT) for x in args))
        error = ew.absolute(estimate - ew.cast(result.value, _FLOAT))
    what = f"A traced Python integer is an int64, and this {ufunc.__name__} overflows it."
    return raise_if_any(ew.greater(error, _FLOAT.type(2**62)), result, what, OUT_OF_RANGE)


def check_exact_in_floats(ufunc: np.ufunc, args: list[Array], result: Traced) -> Traced:
    """Like `check_exact`, for integers that have become floats in order to be differentiated."""
    if not all(type(x) is int or (type(x) is Traced and _is_int(x)) for x in args):
        return result
    if ufunc in (np.floor_divide, np.remainder):
        what = "A differentiated integer is a float64, and this one has lost its last digits."
        result = raise_if_any(np.abs(args[0] * 1.0) > 2**53, result, what, "Wrap it in wb.Const.")
    result.was_int = ufunc in _IN_FLOATS or ufunc in (np.remainder, np.positive)
    return result


def _is_int(x: Traced) -> bool:
    return x.was_int or x.dtype.kind == "i"
