"""Distances between points, for `scipy.spatial.distance`.

They are computed from differences. The quicker |x|² + |y|² - 2 x·y would lose the distance of near
points that are far from the origin.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import distance

from workbench.core.errors import ArgumentTypeError, ShapeError, UnsupportedError
from workbench.numpy._arguments import check_choice
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import has_tracer, strong, traced, unbox
from workbench.numpy._dispatch import write_out
from workbench.numpy._squares import with_square
from workbench.numpy._traced import Array, Traced
from workbench.ops import maths
from workbench.scipy._dispatch import implements
from workbench.transforms.scan import scan

#: Up to so many differences are held at once. A larger job runs in blocks that fit in the cache.
_MOST_AT_ONCE, _BLOCK = 2**20, 2**17
#: Maps two arrays of points, which broadcast, to one number for each pair.
_Measure = Callable[[Array, Array], Array]


class _Pairs:
    """The pairs of a column of `x` and one of `y`, or without `y`, of two different ones of `x`.

    Points are columns here, since NumPy is slow along a short last axis.
    """

    def __init__(self, x: Array, y: Array = None) -> None:
        self.x, self.y, self.dimensions = x, y, len(x)

    def points(self) -> Array:
        return self.x if self.y is None else np.concatenate([self.x, self.y], axis=1)

    def moved(self, change: Callable[[Array], Array]) -> _Pairs:
        return _Pairs(change(self.x), None if self.y is None else change(self.y))

    def measured(self, measure: _Measure) -> Array:
        if self.y is not None:
            return _table(measure, self.x, self.y)
        return _table(measure, self.x, self.x)[np.triu_indices(self.x.shape[1], 1)]

    def summed(self, term: Callable[[Array], Array], w: Array) -> Array:
        """Σ w term(u - v)."""
        return self.measured(lambda u, v: _sum(term(u - v), w))


def _table(measure: _Measure, x: Array, y: Array) -> Array:
    (d, n), m = x.shape, y.shape[1]
    if n > m:
        return _table(lambda v, u: measure(u, v), y, x).T
    y = y.ravel().reshape(d, 1, m)  # This lays its rows out in order.
    if n * y.size <= _MOST_AT_ONCE:
        return measure(x[:, :, None], y)
    # Reverse mode through a scan computes each block's differences again, and so keeps none.
    rows = min(n, max(1, _BLOCK // y.size))
    columns = np.minimum(np.arange(n + -n % rows), n - 1)  # The last block is filled up.
    blocks = np.moveaxis(x[:, columns.reshape(-1, rows, 1)], 1, 0)
    return scan(lambda _, block: ((), measure(block, y)), (), blocks)[1].reshape(-1, m)[:n]


def _sum(terms: Array, w: Array) -> Array:
    return np.sum(terms if w is None else w.reshape(-1, *[1] * (terms.ndim - 1)) * terms, axis=0)


def _norm(square: Array) -> Array:
    return with_square(Traced(maths.root(unbox(square))), lambda: traced(square))


def _sqeuclidean(pairs: _Pairs, w: Array = None) -> Array:
    return pairs.summed(np.square, w)


def _euclidean(pairs: _Pairs, w: Array = None) -> Array:
    return _norm(_sqeuclidean(pairs, w))


def _cityblock(pairs: _Pairs, w: Array = None) -> Array:
    return pairs.summed(np.abs, w)


def _chebyshev(pairs: _Pairs, w: Array = None) -> Array:
    def largest(u: Array, v: Array) -> Array:
        sizes = np.abs(u - v)
        counts = ~np.isnan(sizes)  # SciPy passes over a NaN.
        sizes = np.where(counts if w is None else counts & (w[:, None, None] > 0), sizes, 0)
        return np.max(sizes, axis=0) if pairs.dimensions else np.sum(sizes, axis=0)

    return pairs.measured(largest)


def _minkowski(pairs: _Pairs, p: Array = 2.0, w: Array = None) -> Array:
    p = raise_if_any(p <= 0, p, "The Minkowski distance has a p of 0 or less.", "Give p > 0.")
    if not has_tracer(p) and float(p) in (1, 2, np.inf):
        return {1: _cityblock, 2: _euclidean, np.inf: _chebyshev}[float(p)](pairs, w)
    is_finite = np.isfinite(p)
    order = np.where(is_finite, p, 1.0) if has_tracer(p) else float(p)
    total = pairs.summed(lambda d: np.abs(d) ** order, w)
    # At 0 a Euclidean norm stands in, for its slope of 0 and its rules for higher derivatives.
    vanishes = total == 0
    stand_in = _euclidean(pairs, None if w is None else w ** (2 / order))
    lengths = np.where(vanishes, stand_in, np.where(vanishes, 1, total) ** (1 / order))
    return np.where(is_finite, lengths, _chebyshev(pairs, w)) if has_tracer(p) else lengths


def _cosine(pairs: _Pairs, w: Array = None) -> Array:
    # For unit vectors, 1 - u·v = |u - v|² / 2, which keeps its digits at small angles.
    with np.errstate(invalid="ignore", divide="ignore"):
        units = pairs.moved(lambda x: x / np.sqrt(_sum(x * x, w)))
    return _sqeuclidean(units, w) / 2


def _correlation(pairs: _Pairs, w: Array = None) -> Array:
    weight = pairs.dimensions if w is None else np.sum(w)
    return _cosine(pairs.moved(lambda x: x - _sum(x, w) / weight), w)


def _seuclidean(pairs: _Pairs, V: Array = None) -> Array:
    return _euclidean(pairs, 1 / (np.var(pairs.points(), axis=1, ddof=1) if V is None else V))


def _mahalanobis(pairs: _Pairs, VI: Array = None) -> Array:
    if VI is None:
        points = pairs.points()
        if points.shape[1] <= pairs.dimensions:
            raise ShapeError(
                f"The covariance of points of shape {points.T.shape} is singular.",
                "Give more points than dimensions, or give VI.",
            )
        VI = np.linalg.inv(np.atleast_2d(np.cov(points)))
    return _norm(pairs.summed(lambda d: d * np.tensordot(VI, d, 1), None))


def _canberra(pairs: _Pairs, w: Array = None) -> Array:
    def measure(u: Array, v: Array) -> Array:
        sizes = np.abs(u) + np.abs(v)
        return _sum(np.where(sizes == 0, 0, np.abs(u - v) / np.where(sizes == 0, 1, sizes)), w)

    return pairs.measured(measure)


def _braycurtis(pairs: _Pairs, w: Array = None) -> Array:
    return pairs.measured(lambda u, v: _sum(np.abs(u - v), w) / _sum(np.abs(u + v), w))


#: Each metric, with its name and SciPy's short forms of it.
_METRICS: dict[Callable[..., Array], str] = {
    _euclidean: "euclidean euclid eu e",
    _sqeuclidean: "sqeuclidean sqeuclid sqe",
    _cityblock: "cityblock cblock cb c",
    _chebyshev: "chebyshev chebychev cheby cheb ch",
    _minkowski: "minkowski pnorm mi m",
    _cosine: "cosine cos",
    _correlation: "correlation co",
    _seuclidean: "seuclidean se s",
    _mahalanobis: "mahalanobis mahal mah",
    _canberra: "canberra",
    _braycurtis: "braycurtis",
}


def _doubles(name: str, x: Array, *sizes: int | None) -> Array:
    """An argument as float64, after a check of its shape. None stands for any size."""
    x = strong(x)
    if x.ndim != len(sizes) or any(n not in (None, m) for n, m in zip(sizes, x.shape, strict=True)):
        shape = str(sizes).replace("None", "any")
        raise ShapeError(f"{name} has the shape {x.shape}.", f"Give it the shape {shape}.")
    if x.dtype.kind == "c":
        raise ArgumentTypeError(f"{name} is complex.", "Give its two parts as separate columns.")
    return x.astype(float)


def _distances(pairs: _Pairs, metric: Any, out: Array, options: dict[str, Any]) -> Array:
    name = metric.lower() if isinstance(metric, str) else None
    compute = next((f for f, names in _METRICS.items() if name in names.split()), None)
    if compute is None:
        raise UnsupportedError(
            f"The metric {metric!r} has no rule for traced values.",
            f"Name one of {', '.join(names.split()[0] for names in _METRICS.values())}. For a "
            "function of your own: wb.vmap(wb.vmap(metric, (None, 0)), (0, None))(XA, XB).",
        )
    known = list(inspect.signature(compute).parameters)[1:]
    options = {key: value for key, value in options.items() if value is not None}
    if unknown := options.keys() - known:
        raise ArgumentTypeError(
            f"The metric {metric!r} takes no {min(unknown)}=.", f"It takes {', '.join(known)}."
        )
    ranks = {"p": 0, "w": 1, "V": 1, "VI": 2}
    options = {
        key: _doubles(key, x, *[pairs.dimensions] * ranks[key]) for key, x in options.items()
    }
    if (w := options.get("w")) is not None:
        options["w"] = raise_if_any(w < 0, w, "A weight is negative.", "Give weights of 0 or more.")
    result = compute(pairs, **options)
    return result if out is None else write_out(out, result)


@implements(distance.cdist)
def cdist(
    XA: Array, XB: Array, metric: Any = "euclidean", *, out: Array = None, **kwargs: Any
) -> Array:
    x = _doubles("XA", XA, None, None)
    return _distances(_Pairs(x.T, _doubles("XB", XB, None, x.shape[1]).T), metric, out, kwargs)


@implements(distance.pdist)
def pdist(X: Array, metric: Any = "euclidean", *, out: Array = None, **kwargs: Any) -> Array:
    return _distances(_Pairs(_doubles("X", X, None, None).T), metric, out, kwargs)


@implements(distance.squareform)
def squareform(X: Array, force: str = "no", checks: bool = True) -> Array:
    check_choice("force", force.lower(), "no", "tomatrix", "tovector")
    x = np.atleast_1d(strong(X))
    n = len(x) if x.ndim > 1 else (1 + math.isqrt(1 + 8 * len(x))) // 2
    if x.shape == (n * (n - 1) // 2,) and force.lower() != "tovector":
        places = distance.squareform(np.arange(1, len(x) + 1))  # The diagonal reads a 0.
        return np.concatenate([np.zeros(1, x.dtype), x])[places]
    if x.shape != (n, n) or force.lower() == "tomatrix":
        raise ShapeError(
            f"squareform cannot convert the shape {x.shape}, with force={force!r}.",
            "Give a square matrix, or a vector of n (n - 1) / 2 distances.",
        )
    if checks:
        faults = (x != x.T) | (np.eye(n, dtype=bool) & (x != 0))
        what = "The matrix of distances is not symmetric, or its diagonal is not 0."
        x = raise_if_any(faults, x, what, "To read just its upper triangle, pass checks=False.")
    return x[np.triu_indices(n, 1)]
