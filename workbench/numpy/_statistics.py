"""NumPy's means, variances, covariances and histograms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError, ShapeError, UnsupportedError
from workbench.core.values import Value, is_complex, real_dtype
from workbench.numpy._arguments import as_axes, as_shape, numpy_errors
from workbench.numpy._checks import check_real, raise_if_any
from workbench.numpy._convert import (
    as_float,
    concrete_indices,
    concrete_or_none,
    constant,
    has_tracer,
    strong,
    traced,
    unbox,
    unbox_as,
)
from workbench.numpy._dispatch import implements
from workbench.numpy._lengths import as_length
from workbench.numpy._reductions import extreme, in_sum_dtype, mask_for, masked, sum_
from workbench.numpy._squares import squared_size, with_square
from workbench.numpy._traced import Array, Traced
from workbench.ops import index, maths


def _floats(a: Array, dtype: Any) -> Array:
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise UnsupportedError(
            f"A mean cannot be taken in {np.dtype(dtype)}.", "Use a float dtype."
        )
    return as_float(strong(a)) if dtype is None else in_sum_dtype(a, dtype)


def _spread_in(a: Array, dtype: Any) -> Array:
    """The data of a variance. NumPy's `dtype` has no plain meaning for complex data."""
    if dtype is not None and (np.dtype(dtype).kind == "c" or is_complex(traced(a))):
        raise UnsupportedError("A variance of complex numbers takes no dtype.", "Cast them first.")
    return _floats(a, dtype)


def _count(a: Array, axis: Any, keepdims: bool, where: Array) -> Array:
    if where is True:
        shape = a.shape
        return a.dtype.type(math.prod([shape[i] for i in as_axes(axis, len(shape))]))
    return sum_(mask_for(a, where), axis, keepdims=keepdims).astype(a.dtype)


@implements(np.mean)
def mean(
    a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Array = True
) -> Array:
    a = _floats(a, dtype)
    return sum_(a, axis, keepdims=keepdims, where=where) / _count(a, axis, keepdims, where)


_mean = mean  # for the functions that have an argument of that name


@implements(np.var)
def var(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Array = 0,
    keepdims: bool = False,
    where: Array = True,
    mean: Array = None,
    correction: Array = None,
) -> Array:
    if correction is not None and ddof != 0:
        raise ArgumentValueError("Both ddof and correction are given.", "Give one of them.")
    a = _spread_in(a, dtype)
    centre = _mean(a, axis, keepdims=True, where=where) if mean is None else mean
    squares = traced(
        (squared_size if is_complex(a) else np.square)(masked(traced(a - centre), where, 0))
    )
    bias_correction = Traced(unbox_as(ddof if correction is None else correction, squares.dtype))
    degrees_of_freedom = np.maximum(_count(squares, axis, keepdims, where) - bias_correction, 0)
    return sum_(squares, axis, dtype, keepdims=keepdims) / degrees_of_freedom


@implements(np.std)
def std(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Array = 0,
    keepdims: bool = False,
    where: Array = True,
    mean: Array = None,
    correction: Array = None,
) -> Array:
    a = _spread_in(a, dtype)
    if a.size and mean is None:
        # Equal numbers can differ from their rounded mean. The derivative of that noise would be of
        # order 1, so shift them to exactly 0 first.
        a = a - extreme(np.max, masked(constant(a), where, -np.inf), axis, keepdims=True)
    options = {"ddof": ddof, "keepdims": keepdims, "where": where, "correction": correction}
    variance = traced(var(a, axis, dtype, mean=mean, **options))
    size = Traced(maths.root(variance.value))
    if a.size and has_tracer([a, mean]):
        size = _with_scaled_derivative(size, a if mean is None else a - mean, axis, mean, options)
    return with_square(size, lambda: variance)


def _with_scaled_derivative(size: Array, a: Array, axis: Any, mean: Array, options: Any) -> Array:
    """Keep the value of `size`, but take its derivative from scaled data if squares overflow."""
    largest = extreme(np.max, masked(abs(constant(a)), options["where"], 0), axis, keepdims=True)
    limit = float(np.finfo(a.dtype).max) ** 0.25
    unsafe = np.isfinite(largest) & ((largest > limit) | ((largest < 1 / limit) & (largest > 0)))
    if type(unsafe) is not Traced and not unsafe.any():
        return size
    scale = np.where(unsafe, largest, 1)
    scaled = traced(var(a / scale, axis, mean=None if mean is None else 0, **options))
    scaled = (Traced(maths.root(scaled.value)) * scale.reshape(size.shape)).astype(size.dtype)
    change = np.where(np.isfinite(scaled), scaled - constant(scaled), scaled)
    return traced(constant(size) + change)


def _weights_for(a: Array, weights: Array, axis: Any) -> Array:
    if weights.shape == a.shape:
        return weights
    axes = as_axes(axis, a.ndim)
    if axis is None or weights.shape != tuple(a.shape[i] for i in axes):
        raise ShapeError(
            f"Weights of shape {weights.shape} do not fit shape {a.shape} with axis={axis}.",
            "Give them the array's shape, or the sizes of the axes named.",
        )
    spread = weights.reshape(weights.shape + (1,) * (a.ndim - len(axes)))
    return np.moveaxis(spread, range(len(axes)), axes)


@implements(np.average)
def average(
    a: Array,
    axis: Any = None,
    weights: Array = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    if weights is None:
        a = _floats(a, None)
        result, total = mean(a, axis, keepdims=keepdims), _count(a, axis, keepdims, True)
    else:
        a, weights = as_float(strong(a)), strong(weights)
        dtype = np.result_type(a, weights)
        weights = _weights_for(a, weights, axis)
        total = sum_(weights, axis, dtype, keepdims=keepdims)
        total = raise_if_any(
            total == 0, total, "The weights sum to zero.", "Give an element a weight."
        )
        result = sum_(a * weights, axis, keepdims=keepdims) / total
    return (result, np.broadcast_to(total, result.shape)) if returned else result


def _observation_weights(weights: Array, name: str, count: int, dtype: np.dtype) -> Array:
    weights = in_sum_dtype(weights, dtype)
    if weights.shape != (count,):
        raise ShapeError(
            f"{name} has shape {weights.shape}, for {count} observations.", "Give one for each."
        )
    if name == "fweights":
        what = "fweights are not whole numbers."
        weights = raise_if_any(
            weights != np.floor(weights), weights, what, "Use aweights for those."
        )
    what = f"{name} has a negative entry."
    return raise_if_any(weights < 0, weights, what, "Give weights of 0 or more.")


@implements(np.cov)
def cov(
    m: Array,
    y: Array = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Array = None,
    aweights: Array = None,
    *,
    dtype: Any = None,
) -> Array:
    def variables(x: Array, is_first: bool) -> Array:
        x = _floats(x, np.result_type(traced(x), np.float64) if dtype is None else dtype)
        if x.ndim > 2:
            raise ShapeError(f"cov got shape {x.shape}.", "Give it vectors or matrices.")
        # NumPy takes a second argument with one row for one variable, whatever rowvar says.
        is_one = x.ndim < 2 or (len(x) == 1 and not is_first)
        return np.atleast_2d(x) if rowvar or is_one else x.T

    x = variables(m, True)
    x = x if y is None else np.concatenate([x, variables(y, False)])
    count, kind = x.shape[1], real_dtype(x.dtype)
    frequency, reliability = (
        np.ones(count, kind) if w is None else _observation_weights(w, name, count, kind)
        for name, w in (("fweights", fweights), ("aweights", aweights))
    )
    weights = frequency * reliability
    total = np.sum(weights)
    bias_correction = (
        (not bias if ddof is None else as_shape(ddof)[0]) * np.sum(weights * reliability) / total
    )
    centred = x - np.sum(x * weights, 1, keepdims=True) / total
    return np.squeeze(
        centred @ (centred * weights).T.conj() / np.maximum(total - bias_correction, 0)
    )


@implements(np.corrcoef)
def corrcoef(x: Array, y: Array = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = np.sqrt(np.diagonal(c).real)
    c = c / spread[:, None] / spread
    # Only rounding goes past ±1, so the clip must not touch the derivative.
    return c + constant(np.clip(c.real, -1, 1) - c.real)


@implements(np.bincount)
def bincount(x: Array, /, weights: Array = None, minlength: Any = 0) -> Array:
    (least,), bins = as_shape(minlength), strong(x)
    if concrete_or_none(bins) is not None:
        rows = concrete_indices(x, "A bin")
        with numpy_errors("np.bincount"):
            counts = np.bincount(rows, minlength=least)
        length, rows = len(counts), rows.astype(index.INDEX)
    else:
        length, rows = _abstract_bins(bins, least)
        counts = index.scatter_add(np.zeros(length, index.INDEX), rows, np.ones(bins.shape, int))
    if weights is None:
        return counts
    check_real("The weights of np.bincount", weights)
    values = unbox_as(weights, np.dtype(np.float64))
    if values.shape != rows.shape:
        raise ShapeError(
            f"bincount got weights of shape {values.shape} for shape {rows.shape}.",
            "Give one weight for each number.",
        )
    return Traced(index.scatter_add(np.zeros(length), rows, values))


def _abstract_bins(bins: Array, least: int) -> tuple[int, Value]:
    """How many bins there are, and each number's row. A plan holds while the first is the same."""
    if bins.ndim != 1:
        raise ShapeError(f"bincount got shape {bins.shape}.", "Give it a vector.")
    faults = (bins < 0) | (bins != np.floor(bins))  # A differentiated integer is a float.
    what = "np.bincount got a number that is negative, or not whole."
    rows = raise_if_any(faults, bins, what, "Give whole numbers from 0 up.").astype(index.INDEX)
    fix = "For a fixed length, use np.add.at(np.zeros(n), bins, weights)."
    length = as_length(unbox(np.max(rows + 1, initial=least)), "np.bincount's result", fix)
    return length, unbox(np.clip(rows, 0, length - 1))  # in range even where the guard fails


def _bin_edges(a: Array, bins: Array, ends: Any) -> Array:
    if isinstance(bins, str):
        raise UnsupportedError(f"bins={bins!r} is not supported here.", "Give a count or edges.")
    if np.ndim(bins) == 0:
        if ends is None:
            ends = (np.min(a), np.max(a)) if a.size else (0, 1)
        margin = (ends[0] == ends[1]) * as_float(a).dtype.type(0.5)
        bins = np.linspace(traced(ends[0] - margin), ends[1] + margin, as_shape(bins)[0] + 1)
    edges = traced(bins)
    faults = edges.ndim != 1 or len(edges) < 2 or ~(edges[:-1] <= edges[1:])
    fix = "Give edges that rise, or a range that is finite."
    return raise_if_any(faults, edges, "The bin edges are not an increasing vector.", fix)


@implements(np.histogram)
def histogram(
    a: Array, bins: Array = 10, range: Any = None, density: Any = None, weights: Array = None
) -> tuple[Array, Array]:
    a = strong(a)
    weights = traced(np.ones(a.shape, np.int64) if weights is None else weights)
    if weights.shape != a.shape:
        raise ShapeError(
            f"histogram got weights of shape {weights.shape} for shape {a.shape}.",
            "Give one weight for each number.",
        )
    edges = _bin_edges(a, bins, range)
    # The first and the last bin collect what is out of range. The top edge is in range.
    places = np.searchsorted(edges, a, "right") - (a == edges[-1])
    totals = np.zeros_like(weights, shape=len(edges) + 1)
    np.add.at(totals, places, weights)
    counts = totals[1:-1]
    return counts / np.diff(edges).astype(float) / np.sum(counts) if density else counts, edges
