"""What the distributions of one variable share: location and scale, supports, and invalid input.

A subclass gives formulas for the standard distribution, with the location 0 and the scale 1. They
get only points inside the support. Others are replaced by one inside, and their results by
constants, so they have the slope 0 and send no NaN to a parameter that they share with the rest.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from workbench.core.values import Value
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import has_tracer, unbox
from workbench.numpy._diagnosis import not_finite_because
from workbench.numpy._traced import Array, Traced
from workbench.ops.elementwise import nan_if_moved
from workbench.scipy._stats.stand_ins import Formulas, as_float64, may_hold, replaced

_Formula = Callable[[Array], Array]
_OUTSIDE = "A point has the probability 0: check that the data lie in the distribution's support."
_METHODS = frozenset(["cdf", "sf", "logcdf", "logsf", "mean", "var", "std"])


def by_operators(function: Callable[..., Value], *arrays: Array) -> Array:
    """Apply a function that is written in operators."""
    return Traced(function(*(unbox(as_float64(x)) for x in arrays)))


def whole_number(k: Array) -> Array:
    """A count. A probability jumps as that moves, so the derivative in it is NaN."""
    return k + by_operators(nan_if_moved, k) if has_tracer(k) else k


def _explain(condition: Array, reason: str) -> None:
    """Tell `explain_nan`, if it is running, why the result will not be finite."""
    if (report := not_finite_because.get()) and may_hold(condition):
        report(reason)


def _logarithm(share: Array, rest: Array) -> Array:
    """log(share), where share + rest = 1."""
    is_most = share > 0.5
    of_most = np.log1p(-np.where(is_most, rest, 0))
    return np.where(is_most, of_most, np.log(np.where(is_most, 1, share)))


class Univariate(Formulas):
    """The shapes are attributes under SciPy's names."""

    shapes: ClassVar[tuple[str, ...]] = ()
    defaults: ClassVar[dict[str, float]]
    #: The ends of the standard support, and a point between them.
    low: Array = -np.inf
    high: Array = np.inf
    inner: ClassVar[float]

    @classmethod
    @functools.cache
    def signature(cls) -> inspect.Signature:
        kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        defaults = dict.fromkeys(cls.shapes, empty) | cls.defaults
        return inspect.Signature(
            [inspect.Parameter(x, kind, default=defaults[x]) for x in defaults]
        )

    def __init__(self, loc: Array, scale: Array = 1, **shapes: Array) -> None:
        self.loc, self.scale = as_float64(loc), as_float64(scale)
        self._shapes = {name: as_float64(x) for name, x in shapes.items()}
        vars(self).update(self._shapes)
        self.is_valid = self.has_valid_shapes() & (self.scale > 0) & (self.loc == self.loc)
        _explain(
            ~self.is_valid,
            "A distribution has an invalid parameter, such as a scale that is not above 0. "
            "Keep it in range, as by writing it as np.exp(u) or scipy.special.expit(u).",
        )
        #: A factor that makes a result NaN for invalid parameters, and its derivatives too.
        self._spoiler = np.where(self.is_valid, 1, np.nan) if may_hold(~self.is_valid) else None

    def has_valid_shapes(self) -> Array:
        return functools.reduce(np.logical_and, [x > 0 for x in self._shapes.values()], np.True_)

    def _spoiled(self, x: Array) -> Array:
        return x if self._spoiler is None else x * self._spoiler

    def _result(self, x: Array, *points: Array) -> Array:
        """`x` in the shape of all arguments, which its formula may not have read."""
        shape = np.broadcast_shapes(*map(np.shape, (x, self.is_valid, *points)))
        return x if np.shape(x) == shape else np.broadcast_to(x, shape)

    def _piecewise(self, z: Array, formula: _Formula, *ends: tuple[Array, float]) -> Array:
        """The formula at z, but where the condition of an end holds, that end's value."""
        is_outside = functools.reduce(np.logical_or, [condition for condition, _ in ends])
        result = formula(replaced(z, is_outside, self.inner))
        for condition, value in ends:
            if np.isinf(value):
                _explain(self._if_valid(condition), _OUTSIDE)
            result = replaced(result, self._if_valid(condition), value)
        return self._result(result, z)

    def _if_valid(self, condition: Array) -> Array:
        return condition & self.is_valid

    def standard_cdf(self, z: Array, /) -> Array:
        raise NotImplementedError

    def standard_sf(self, z: Array, /) -> Array:
        raise NotImplementedError

    def standard_logcdf(self, z: Array) -> Array:
        return _logarithm(self.standard_cdf(z), self.standard_sf(z))

    def standard_logsf(self, z: Array) -> Array:
        return _logarithm(self.standard_sf(z), self.standard_cdf(z))

    def standard_moments(self) -> tuple[Array, Array]:
        """The mean and the variance."""
        raise NotImplementedError

    def standard_entropy(self) -> Array:
        raise NotImplementedError

    def mean(self) -> Array:
        return self._result(self._spoiled(self.loc + self.scale * self.standard_moments()[0]))

    def var(self) -> Array:
        return self._result(self._spoiled(self.scale**2 * self.standard_moments()[1]))

    def std(self) -> Array:
        return self._result(self._spoiled(self.scale * np.sqrt(self.standard_moments()[1])))

    def entropy(self) -> Array:
        return self._result(self._spoiled(self.standard_entropy() + np.log(self.scale)))


class Continuous(Univariate):
    methods = _METHODS | {"logpdf", "pdf", "ppf", "isf", "median", "interval", "entropy"}
    defaults: ClassVar[dict[str, float]] = {"loc": 0, "scale": 1}
    inner = 0.5
    #: Whether the distribution function takes its slope from inside at the ends of the support.
    is_closed = False

    def standard_logpdf(self, z: Array) -> Array:
        raise NotImplementedError

    def standard_pdf(self, z: Array) -> Array:
        return np.exp(self.standard_logpdf(z))

    def standard_ppf(self, q: Array, /) -> Array:
        raise NotImplementedError

    def standard_isf(self, q: Array, /) -> Array:
        raise NotImplementedError

    def vanishes(self, z: Array) -> Array:
        """Where the density is 0."""
        if self.low == -np.inf:
            return np.abs(z) == np.inf
        return (z < self.low) | (z > min(self.high, np.finfo(float).max))

    def _if_valid(self, condition: Array) -> Array:
        return condition  # Invalid parameters make z NaN, which meets no condition.

    def _standardised(self, x: Array) -> Array:
        return (as_float64(x) - self.loc) / self._spoiled(self.scale)

    def logpdf(self, x: Array) -> Array:
        z, offset = self._standardised(x), np.log(self._spoiled(self.scale))
        return self._piecewise(
            z, lambda z: self.standard_logpdf(z) - offset, (self.vanishes(z), -np.inf)
        )

    def pdf(self, x: Array) -> Array:
        z, scale = self._standardised(x), self._spoiled(self.scale)
        return self._piecewise(z, lambda z: self.standard_pdf(z) / scale, (self.vanishes(z), 0))

    def _cumulative(self, x: Array, formula: _Formula, below: float, above: float) -> Array:
        z = self._standardised(x)
        is_below = z < self.low if self.is_closed and below > -np.inf else z <= self.low
        is_closed_above = self.is_closed and above > -np.inf and self.high < np.inf
        is_above = z > self.high if is_closed_above else z >= self.high
        return self._piecewise(z, formula, (is_below, below), (is_above, above))

    def cdf(self, x: Array) -> Array:
        return self._cumulative(x, self.standard_cdf, 0, 1)

    def sf(self, x: Array) -> Array:
        return self._cumulative(x, self.standard_sf, 1, 0)

    def logcdf(self, x: Array) -> Array:
        return self._cumulative(x, self.standard_logcdf, -np.inf, 0)

    def logsf(self, x: Array) -> Array:
        return self._cumulative(x, self.standard_logsf, 0, -np.inf)

    def _quantile(self, q: Array, formula: _Formula, at_zero: float, at_one: float) -> Array:
        q = as_float64(q)
        factor = replaced(1.0, (q < 0) | (q > 1), np.nan)
        z = self._result(formula(q * factor), q)
        for end, value in (0, at_zero), (1, at_one):
            # An infinite end stays, whatever the parameters. At the others the slope is one-sided.
            z = replaced(z, q == end, value) if np.isinf(value) else z
        return self._spoiled(self.loc + self.scale * z) * factor

    def ppf(self, q: Array) -> Array:
        return self._quantile(q, self.standard_ppf, self.low, self.high)

    def isf(self, q: Array) -> Array:
        return self._quantile(q, self.standard_isf, self.high, self.low)

    def median(self) -> Array:
        return self.ppf(0.5)

    def interval(self, confidence: Array) -> tuple[Array, Array]:
        share = as_float64(confidence)
        what, fix = "The confidence of an interval is not in [0, 1].", "Pass 0.95 for 95%."
        share = raise_if_any((share < 0) | (share > 1), share, what, fix)
        return self.ppf((1 - share) / 2), self.ppf((1 + share) / 2)


class Discrete(Univariate):
    methods = _METHODS | {"logpmf", "pmf"}
    defaults: ClassVar[dict[str, float]] = {"loc": 0}
    low, inner = 0, 0

    def standard_logpmf(self, k: Array) -> Array:
        raise NotImplementedError

    def standard_pmf(self, k: Array) -> Array:
        raise NotImplementedError

    def _mass(self, k: Array, formula: _Formula, outside: float) -> Array:
        k = as_float64(k) - self.loc
        is_outside = (k < 0) | (k > self.high) | (np.floor(k) < k) | (k == np.inf)
        result = self._piecewise(k, lambda k: formula(whole_number(k)), (is_outside, outside))
        return self._spoiled(result)

    def logpmf(self, k: Array) -> Array:
        return self._mass(k, self.standard_logpmf, -np.inf)

    def pmf(self, k: Array) -> Array:
        return self._mass(k, self.standard_pmf, 0)

    def _cumulative(self, x: Array, formula: _Formula, below: float, above: float) -> Array:
        k = np.floor(as_float64(x) - self.loc)
        ends = (k < 0, below), (k >= self.high, above), (k != k, np.nan)
        return self._spoiled(self._piecewise(k, formula, *ends))

    def cdf(self, k: Array) -> Array:
        return self._cumulative(k, self.standard_cdf, 0, 1)

    def sf(self, k: Array) -> Array:
        return self._cumulative(k, self.standard_sf, 1, 0)

    def logcdf(self, k: Array) -> Array:
        return self._cumulative(k, self.standard_logcdf, -np.inf, 0)

    def logsf(self, k: Array) -> Array:
        return self._cumulative(k, self.standard_logsf, 0, -np.inf)
