"""NumPy's elementwise functions that are no ufuncs: choosing, clipping, rounding, comparing."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError
from workbench.core.interpreter import concrete
from workbench.numpy._convert import as_float, as_int, promote, traced, unbox, unbox_as
from workbench.numpy._dispatch import implements
from workbench.numpy._traced import Array, Traced
from workbench.ops import elementwise as ops


@implements(np.where)
def where(condition: Array, x: Array = None, y: Array = None, /) -> Array:
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ArgumentTypeError("where got just one of its two choices.", "Give both or neither.")
    return Traced(ops.where(unbox_as(condition, np.dtype(bool)), *promote(x, y)))


@implements(np.nonzero)
def nonzero(a: Array) -> tuple[np.ndarray, ...]:
    return np.nonzero(concrete(unbox(a), "np.nonzero"))


@implements(np.clip)
def clip(
    a: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None
) -> Array:
    for bounds, limit in (((a_min, min), np.maximum), ((a_max, max), np.minimum)):
        for bound in bounds:
            a = a if bound is None else limit(a, bound)
    return traced(a)


@implements(np.round, np.around)
def round_(a: Array, decimals: Any = 0) -> Array:
    a, decimals = traced(a), as_int(decimals, "decimals")
    if a.dtype.kind != "f" and decimals >= 0:
        return a
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale
    return rounded.astype(a.dtype)


@implements(np.isclose)
def isclose(
    a: Array, b: Array, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Array:
    a, b = (as_float(Traced(ops.stop_gradient(x))) for x in promote(a, b))
    with np.errstate(invalid="ignore"):
        close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.allclose)
def allclose(
    a: Array, b: Array, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Array:
    return np.all(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: Array, a2: Array) -> Array:
    a1, a2 = traced(a1), traced(a2)
    return a1.shape == a2.shape and np.all(a1 == a2)
