"""NumPy's elementwise functions that are not ufuncs, such as `where`, `clip` and `round`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.core.values import is_complex, is_inexact
from workbench.numpy._arguments import as_int
from workbench.numpy._checks import check_real
from workbench.numpy._convert import as_float, constant, promote, strong, traced, unbox_as
from workbench.numpy._dispatch import implements, implements_family
from workbench.numpy._indexing import in_range, take_along_axis
from workbench.numpy._traced import Array, Traced
from workbench.ops import elementwise as ops
from workbench.ops import special


@implements(np.where)
def where(condition: Array, x: Array = None, y: Array = None, /) -> Array:
    if x is None and y is None:
        return np.nonzero(traced(condition))
    if x is None or y is None:
        raise ArgumentTypeError("where got just one of its two choices.", "Give both or neither.")
    return Traced(ops.where(unbox_as(condition, np.dtype(bool)), *promote(x, y)))


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Array = 0) -> Array:
    if not len(condlist) or len(condlist) != len(choicelist):
        raise ArgumentValueError(
            f"There are {len(choicelist)} choices for {len(condlist)} conditions.",
            "Give one for each, and at least one.",
        )
    *choices, result = promote(*choicelist, default)
    for condition, choice in reversed(list(zip(map(traced, condlist), choices, strict=True))):
        if condition.dtype != bool:
            raise ArgumentTypeError(f"A condition has dtype {condition.dtype}.", "Give booleans.")
        result = ops.where(condition.value, choice, result)
    return Traced(result)


@implements(np.choose)
def choose(a: Array, choices: Any, *, mode: str = "raise") -> Array:
    places = traced(in_range(a, len(choices), mode))
    # Here a negative index does not count from the end, so it is moved out of range.
    places = places - len(choices) * (places < 0)
    places, *options = np.broadcast_arrays(traced(places), *map(traced, promote(*choices)))
    return take_along_axis(np.stack(options), places[None], 0)[0]


@implements(np.clip)
def clip(
    a: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None
) -> Array:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ArgumentValueError(
            "clip got its bounds twice.", "Give a_min and a_max, or min and max."
        )
    a = strong(a)
    for bounds, limit in (((a_min, min), np.maximum), ((a_max, max), np.minimum)):
        for bound in bounds:
            a = a if bound is None else limit(a, bound)
    return a


@implements(np.fix)
def fix(x: Array) -> Array:
    return np.trunc(traced(x))


@implements(np.sinc)
def sinc(x: Array) -> Array:
    if not is_complex(x := as_float(x)):
        return Traced(special.sinc(x.value))
    # Near 0 the derivatives of the quotient would cancel, so Taylor's series takes over.
    is_near, angle = abs(constant(x)) < 0.25, np.pi * x
    near, far = np.where(is_near, angle, 0), np.where(is_near, 1, angle)
    terms = [(-1) ** n / math.factorial(2 * n + 1) for n in range(11, -1, -1)]
    return np.where(is_near, np.polyval(np.array(terms, x.dtype), near * near), np.sin(far) / far)


@implements_family(np.isposinf, np.isneginf)
def is_infinity(function: Any, x: Array) -> Array:
    check_real(f"The argument of np.{function.__name__}", x)
    return traced(x) == (np.inf if function is np.isposinf else -np.inf)


@implements(np.round, np.around)
def round_(a: Array, decimals: Any = 0) -> Array:
    a, decimals = traced(a), as_int(decimals, "decimals")
    if not is_inexact(a) and decimals >= 0:
        return a
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale
    return rounded.astype(a.dtype)


@implements(np.isclose)
def isclose(
    a: Array, b: Array, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Array:
    a, b = (as_float(constant(x)) for x in promote(a, b))
    with np.errstate(invalid="ignore"):
        close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.allclose)
def allclose(
    a: Array, b: Array, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Array:
    return np.all(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> Array:
    a1, a2 = strong(a1), strong(a2)
    if a1.shape != a2.shape:
        return False
    return np.all((a1 == a2) | (np.isnan(a1) & np.isnan(a2)) if equal_nan else a1 == a2)


@implements(np.array_equiv)
def array_equiv(a1: Array, a2: Array) -> Array:
    a1, a2 = strong(a1), strong(a2)
    sizes = zip(reversed(a1.shape), reversed(a2.shape), strict=False)
    return all(m == n or 1 in (m, n) for m, n in sizes) and np.all(a1 == a2)
