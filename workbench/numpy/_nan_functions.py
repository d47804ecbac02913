"""NumPy's functions that skip or replace NaN. An element that is skipped has slope 0."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.values import is_complex, is_inexact
from workbench.numpy import _cumulative, _reductions, _statistics
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import traced, unbox
from workbench.numpy._dispatch import implements, implements_family
from workbench.numpy._reductions import arg_extreme, extreme, mask_for
from workbench.numpy._traced import Array, Traced
from workbench.ops.complex_parts import make_complex


def _filled(a: Array, neutral: float) -> Array:
    a = traced(a)
    return np.where(np.isnan(a), neutral, a) if is_inexact(a) else a


def _filling(function: Callable[..., Array], neutral: float) -> Callable[..., Array]:
    @functools.wraps(function)
    def filling(a: Array, *args: Any, **options: Any) -> Array:
        return function(_filled(a, neutral), *args, **options)

    return filling


def _masking(function: Callable[..., Array]) -> Callable[..., Array]:
    @functools.wraps(function)
    def masking(a: Array, *args: Any, where: Array = True, **options: Any) -> Array:
        a = traced(a)
        return function(a, *args, where=mask_for(a, where) & ~np.isnan(a), **options)

    return masking


implements(np.nansum)(_filling(_reductions.sum_, 0))
implements(np.nanprod)(_filling(_reductions.prod, 1))
implements(np.nancumsum)(_filling(_cumulative.cumsum, 0))
implements(np.nancumprod)(_filling(_cumulative.cumprod, 1))
implements(np.nanmean)(_masking(_statistics.mean))
implements(np.nanvar)(_masking(_statistics.var))
implements(np.nanstd)(_masking(_statistics.std))


@implements_family(np.nanmax, np.nanmin)
def nan_extreme(
    function: Any,
    a: Array,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> Array:
    a = traced(a)
    plain, neutral = (np.max, -np.inf) if function is np.nanmax else (np.min, np.inf)
    filled = _filled(a, neutral)
    result = extreme(plain, filled, axis, keepdims=keepdims, initial=initial, where=where)
    if initial is not None or not is_inexact(a):
        return result
    return np.where(np.all(np.isnan(a), axis, keepdims=keepdims), np.nan, result)


@implements_family(np.nanargmax, np.nanargmin)
def nan_arg_extreme(function: Any, a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    a = traced(a)
    plain, neutral = (np.argmax, -np.inf) if function is np.nanargmax else (np.argmin, np.inf)
    place = arg_extreme(plain, _filled(a, neutral), axis, keepdims=keepdims)
    what = "A slice holds only NaN, so it has no extreme."
    return raise_if_any(np.all(np.isnan(a), axis), place, what, "Leave such slices out first.")


@implements(np.nan_to_num, boxes=True)
def nan_to_num(
    x: Array, copy: bool = True, nan: Array = 0.0, posinf: Array = None, neginf: Array = None
) -> Array:
    x = traced(x)
    result: Array = np.copy(x) if copy and not x.is_scalar else x
    if not is_inexact(x):
        return result if result.ndim else result[()]
    if is_complex(x):
        real, imag = (
            unbox(nan_to_num(part, True, nan, posinf, neginf)) for part in (x.real, x.imag)
        )
        cleaned = Traced(make_complex(real, imag))
    else:
        cleaned = _finite(x, nan, posinf, neginf)
    if result.is_scalar:
        return cleaned[()]
    result[...] = cleaned
    return result if result.ndim else result[()]


def _finite(x: Array, nan: Array, posinf: Array, neginf: Array) -> Array:
    largest, cleaned = np.finfo(x.dtype).max, x
    for is_replaced, number in (
        (np.isnan(x), nan),
        (x == np.inf, largest if posinf is None else posinf),
        (x == -np.inf, -largest if neginf is None else neginf),
    ):
        cleaned = np.where(is_replaced, traced(number).astype(x.dtype), cleaned)
    return cleaned
