"""NumPy's medians, quantiles and percentiles, with their forms that skip NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import ShapeError
from workbench.numpy._arguments import as_axes, check_choice
from workbench.numpy._checks import check_real, raise_if_any
from workbench.numpy._convert import (
    as_float,
    concrete_or_none,
    constant,
    has_tracer,
    is_weak,
    strong,
    traced,
)
from workbench.numpy._dispatch import implements_family
from workbench.numpy._reductions import axes_first
from workbench.numpy._traced import Array
from workbench.ops.reduce import kept_shape


def _plotting_position(alpha: float, beta: float) -> Callable[[Array, Array], Array]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _midpoint(place: Array) -> Array:
    return (np.floor(place) + np.ceil(place)) / 2


# Each method gives the place, counted from 0, of the quantile q among n sorted numbers. The
# definitions are those of Hyndman and Fan.
_PICKING: dict[str, Callable[[Array, Array], Array]] = {
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
}
_INTERPOLATING: dict[str, Callable[[Array, Array], Array]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: _midpoint((n - 1) * q),
    "averaged_inverted_cdf": lambda n, q: _midpoint(n * q) - 0.5,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


class _Samples:
    """An array's slices, each sorted along a new first axis, which puts their NaNs last."""

    def __init__(self, a: Array, axis: Any, skips_nan: bool) -> None:
        a = strong(a)
        axes = as_axes(axis, a.ndim)
        self.sorted, self.kept_shape = axes_first(a, axes), kept_shape(a.shape, axes)
        self.shape = self.sorted.shape[1:]
        if not len(self.sorted):
            self.sorted = np.full((1, *self.shape), np.nan, as_float(a).dtype)
        self.sorted = traced(np.sort(self.sorted, 0))
        self.skips_nan = skips_nan
        self.count = np.sum(~np.isnan(self.sorted), 0) if skips_nan else len(self.sorted)

    def at(self, place: Array) -> Array:
        """The numbers at integer positions, which broadcast against the shape of one result."""
        inside = np.maximum(np.fmin(place, self.count - 1), 0).astype(np.int64)
        picked = self.sorted[(inside, *np.ix_(*map(range, self.shape)))]
        if self.skips_nan or picked.dtype.kind != "f":
            return traced(picked)
        return np.where(np.isnan(self.sorted[-1]), self.sorted[-1], picked)

    def between(self, place: Array, dtype: np.dtype) -> Array:
        last = self.count - 1
        place = np.where(place < 0, 0, np.where(place > last, last, place))
        low = np.floor(place)
        if has_tracer(place):  # At the top, the slope in q is that of the last interval.
            low = np.where((low == last) & (low > 0), low - 1, low)
        part = traced(place - low).astype(dtype)
        below, above = as_float(self.at(low)), as_float(self.at(low + 1))
        # Starting from the nearer end makes both ends exact.
        upper = part >= 0.5
        step = (above - below) * np.where(upper, -(1 - part), part)
        return (np.where(upper, above, below) + step).astype(dtype)


@implements_family(np.quantile, np.nanquantile, np.percentile, np.nanpercentile)
def quantile(
    function: Any,
    a: Array,
    q: Array,
    axis: Any = None,
    *,
    overwrite_input: bool = False,  # This only allows an optimisation.
    method: str = "linear",
    keepdims: bool = False,
) -> Array:
    check_choice("method", method, *_INTERPOLATING, *_PICKING)
    check_real(f"The arguments of np.{function.__name__}", a, q)
    q_max = 100 if function in (np.percentile, np.nanpercentile) else 1
    skips_nan = function in (np.nanquantile, np.nanpercentile)
    samples, levels = _Samples(a, axis, skips_nan), as_float(strong(q)) / q_max
    if q_max == 1 and method == "linear" and traced(q).dtype.kind in "iub":
        method = "lower"  # These are the extremes, which keep the array's dtype.
    if levels.ndim > 2:
        raise ShapeError(f"q has shape {levels.shape}.", "Give it at most two axes.")
    what = "q is out of range." if concrete_or_none(q) is None else f"q is {concrete_or_none(q)}."
    invalid = ~((levels >= 0) & (levels <= 1))
    levels = raise_if_any(invalid, levels, what, f"Give numbers from 0 to {q_max}.")

    q_shape = levels.shape + (1,) * len(samples.shape)
    count = traced(samples.count).astype(levels.dtype)
    if method in _PICKING:
        result = samples.at(_PICKING[method](count, constant(levels).reshape(q_shape)))
    else:
        floats = as_float(samples.sorted).dtype
        dtype = floats if is_weak(q) else np.result_type(samples.sorted, levels)
        result = samples.between(_INTERPOLATING[method](count, levels.reshape(q_shape)), dtype)
    return result.reshape(levels.shape + samples.kept_shape) if keepdims else result


@implements_family(np.median, np.nanmedian)
def median(
    function: Any,
    a: Array,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    samples = _Samples(as_float(a), axis, skips_nan=function is np.nanmedian)
    count = samples.count
    result = samples.at(count // 2)
    if samples.skips_nan or count % 2 == 0:
        result = samples.at((count - 1) // 2) / 2 + result / 2
    result = result + 0  # NumPy takes a mean, which is never -0.0.
    return result.reshape(samples.kept_shape) if keepdims else result
