"""Python's integers, which have no bounds, as traced int64: a result is exact, or it is refused."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.core.values import Value
from workbench.numpy._checks import refusing
from workbench.numpy._convert import OUT_OF_RANGE, unbox, unbox_as
from workbench.numpy._traced import Array, Traced
from workbench.ops import elementwise as ew
from workbench.ops import maths

_FLOAT = np.dtype(np.float64)

#: The operators that can leave the range of int64, each with the same in floats.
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


def exact(ufunc: np.ufunc, args: list[Array], result: Traced) -> Traced:
    """The int64 `result` of an operator on Python integers, if it is what Python would give."""
    if ufunc in (np.floor_divide, np.remainder):
        fix = "Python raises here too. Guard the division with wb.cond."
        result = refusing(ew.is_zero(unbox(args[1])), result, "An integer is divided by 0.", fix)
    if ufunc in (np.left_shift, np.right_shift):
        is_negative = ew.less(unbox(args[1]), np.int64(0))
        result = refusing(is_negative, result, "A shift is negative.", "Shift the other way.")
    if ufunc not in _IN_FLOATS or (ufunc is np.floor_divide and _is_fixed_above_zero(args[1])):
        return result
    # Wrapping around moves a result by a multiple of 2**64, far more than rounding does.
    with np.errstate(all="ignore"):
        estimate = _IN_FLOATS[ufunc](*(unbox_as(x, _FLOAT) for x in args))
        error = ew.absolute(estimate - ew.cast(result.value, _FLOAT))
    what = f"A traced Python integer is an int64, and this {ufunc.__name__} overflows it."
    return refusing(ew.greater(error, _FLOAT.type(2**62)), result, what, OUT_OF_RANGE)


def as_whole_float(ufunc: np.ufunc, args: list[Array], result: Traced) -> Traced:
    """The same where an operand is an integer that has become a float, to be differentiated."""
    if not all(type(x) is int or (type(x) is Traced and _is_int(x)) for x in args):
        return result
    if ufunc in (np.floor_divide, np.remainder):
        what = "A differentiated integer is a float64, and this one has lost its last digits."
        result = refusing(np.abs(args[0] * 1.0) > 2**53, result, what, "Wrap it in wb.Const.")
    result.was_int = ufunc in _IN_FLOATS or ufunc in (np.remainder, np.positive)
    return result


def _is_int(x: Traced) -> bool:
    return x.was_int or x.dtype.kind == "i"


def _is_fixed_above_zero(number: Array) -> bool:
    return type(number) is int and number > 0
