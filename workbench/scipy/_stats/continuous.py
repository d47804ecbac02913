"""The formulas of the continuous distributions of one variable, in their standard form."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from workbench.numpy._traced import Array
from workbench.ops.special_densities import beta_density, log_t_density
from workbench.ops.special_gamma import digamma_difference
from workbench.scipy._stats.stand_ins import Formulas, replaced
from workbench.scipy._stats.univariate import Continuous, by_operators

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_NORMAL_ENTROPY = _LOG_ROOT_TWO_PI + 0.5


class _Symmetric(Continuous):
    def standard_sf(self, z: Array) -> Array:
        return self.standard_cdf(-z)

    def standard_logsf(self, z: Array) -> Array:
        return self.standard_logcdf(-z)

    def standard_isf(self, q: Array) -> Array:
        return -self.standard_ppf(q)


class Normal(_Symmetric):
    def logpdf(self, x: Array) -> Array:
        """It needs no case for infinite points, and without one it takes half the time."""
        return self.standard_logpdf(self._standardised(x)) - np.log(self._spoiled(self.scale))

    def standard_logpdf(self, z: Array) -> Array:
        return -0.5 * np.square(z) - _LOG_ROOT_TWO_PI

    def standard_cdf(self, z: Array) -> Array:
        return special.ndtr(z)

    def standard_logcdf(self, z: Array) -> Array:
        return special.log_ndtr(z)

    def standard_ppf(self, q: Array) -> Array:
        return special.ndtri(q)

    def standard_moments(self) -> tuple[Array, Array]:
        return 0, 1

    def standard_entropy(self) -> Array:
        return _NORMAL_ENTROPY


class StudentT(_Symmetric):
    shapes = ("df",)
    df: Array

    def standard_logpdf(self, z: Array) -> Array:
        return by_operators(log_t_density, self.df, z)

    def standard_cdf(self, z: Array) -> Array:
        return special.stdtr(self.df, z)

    def standard_ppf(self, q: Array) -> Array:
        return special.stdtrit(self.df, q)

    def standard_moments(self) -> tuple[Array, Array]:
        variance = 1 + 2 / (replaced(self.df, self.df <= 2, 3) - 2)
        infinite = np.where(self.df > 1, np.inf, np.nan)
        return np.where(self.df > 1, 0, np.inf), replaced(variance, self.df <= 2, infinite)

    def standard_entropy(self) -> Array:
        df = replaced(self.df, self.df == np.inf, 1)
        spread = (df + 1) / 2 * by_operators(digamma_difference, df / 2, 0.5)
        return replaced(spread, self.df == np.inf, 0.5) - self.standard_logpdf(0)


class Cauchy(_Symmetric):
    def standard_logpdf(self, z: Array) -> Array:
        return -2 * np.log(np.hypot(z, 1)) - math.log(math.pi)

    def standard_cdf(self, z: Array) -> Array:
        return np.arctan2(1, -z) / math.pi

    def standard_ppf(self, q: Array) -> Array:
        # tan(π (q - ½)) would lose the tails' digits.
        return np.sin(math.pi * (q - 0.5)) / np.sin(math.pi * np.where(q < 0.5, q, 1 - q))

    def standard_moments(self) -> tuple[Array, Array]:
        return np.nan, np.nan

    def standard_entropy(self) -> Array:
        return math.log(4 * math.pi)


class Laplace(_Symmetric):
    def standard_logpdf(self, z: Array) -> Array:
        return -np.abs(z) - math.log(2)

    def _log_tail(self, z: Array) -> Array:
        """The logarithm of the smaller tail. With `abs`, the cdf would have the slope 0 at 0."""
        return np.where(z > 0, -z, z) - math.log(2)

    def standard_cdf(self, z: Array) -> Array:
        tail = np.exp(self._log_tail(z))
        return np.where(z > 0, 1 - tail, tail)

    def standard_logcdf(self, z: Array) -> Array:
        log_tail = self._log_tail(z)
        return np.where(z > 0, np.log1p(-np.exp(log_tail)), log_tail)

    def standard_ppf(self, q: Array) -> Array:
        return np.where(q > 0.5, -1, 1) * np.log(2 * np.where(q > 0.5, 1 - q, q))

    def standard_moments(self) -> tuple[Array, Array]:
        return 0, 2

    def standard_entropy(self) -> Array:
        return 1 + math.log(2)


class Uniform(Continuous):
    low, high, is_closed = 0, 1, True

    def standard_logpdf(self, z: Array) -> Array:
        return 0 * z  # It keeps a NaN.

    def standard_cdf(self, z: Array) -> Array:
        return z

    def standard_sf(self, z: Array) -> Array:
        return 1 - z

    standard_ppf, standard_isf = standard_cdf, standard_sf

    def standard_moments(self) -> tuple[Array, Array]:
        return 0.5, 1 / 12

    def standard_entropy(self) -> Array:
        return 0


class Exponential(Continuous):
    low, is_closed = 0, True

    def standard_logpdf(self, z: Array) -> Array:
        return -z

    standard_logsf = standard_logpdf

    def standard_cdf(self, z: Array) -> Array:
        return -np.expm1(-z)

    def standard_sf(self, z: Array) -> Array:
        return np.exp(-z)

    def standard_ppf(self, q: Array) -> Array:
        return -np.log1p(-q)

    def standard_isf(self, q: Array) -> Array:
        return -np.log(q)

    def standard_moments(self) -> tuple[Array, Array]:
        return 1, 1

    def standard_entropy(self) -> Array:
        return 1


class LogNormal(Continuous):
    shapes, low = ("s",), 0
    s: Array

    def vanishes(self, z: Array) -> Array:
        return (z <= 0) | (z == np.inf)

    def standard_logpdf(self, z: Array) -> Array:
        log_z = np.log(z)
        return -0.5 * np.square(log_z / self.s) - log_z - (np.log(self.s) + _LOG_ROOT_TWO_PI)

    def standard_cdf(self, z: Array) -> Array:
        return special.ndtr(np.log(z) / self.s)

    def standard_sf(self, z: Array) -> Array:
        return special.ndtr(-np.log(z) / self.s)

    def standard_logcdf(self, z: Array) -> Array:
        return special.log_ndtr(np.log(z) / self.s)

    def standard_logsf(self, z: Array) -> Array:
        return special.log_ndtr(-np.log(z) / self.s)

    def standard_ppf(self, q: Array) -> Array:
        return np.exp(self.s * special.ndtri(q))

    def standard_isf(self, q: Array) -> Array:
        return np.exp(-self.s * special.ndtri(q))

    def standard_moments(self) -> tuple[Array, Array]:
        spread = np.square(self.s)
        return np.exp(spread / 2), np.exp(spread) * np.expm1(spread)

    def standard_entropy(self) -> Array:
        return _NORMAL_ENTROPY + np.log(self.s)


class Gamma(Continuous):
    shapes, low = ("a",), 0
    a: Array

    def vanishes(self, z: Array) -> Array:
        return (z < 0) | ((z == 0) & (self.a > 1))

    def standard_logpdf(self, z: Array) -> Array:
        return special.xlogy(self.a - 1, z) - z - special.gammaln(self.a)

    def standard_cdf(self, z: Array) -> Array:
        return special.gammainc(self.a, z)

    def standard_sf(self, z: Array) -> Array:
        return special.gammaincc(self.a, z)

    def standard_ppf(self, q: Array) -> Array:
        return special.gammaincinv(self.a, q)

    def standard_isf(self, q: Array) -> Array:
        return special.gammainccinv(self.a, q)

    def standard_moments(self) -> tuple[Array, Array]:
        return self.a, self.a

    def standard_entropy(self) -> Array:
        a, is_large = self.a, self.a > 250
        exact = a + special.gammaln(a) + (1 - a) * special.digamma(a)
        # For a large shape that cancels, and Stirling's series takes over.
        r = 1 / np.where(is_large, a, 1)
        series = (
            _NORMAL_ENTROPY - np.log(r) / 2 - r * (1 / 3 + r * (1 / 12 + r * (1 / 90 - r / 120)))
        )
        return np.where(is_large, series, exact)


class ChiSquared(Gamma):
    """A gamma distribution with half the shape and twice the scale."""

    shapes = ("df",)

    def __init__(self, df: Array, loc: Array, scale: Array) -> None:
        super().__init__(loc, scale, a=df)
        self.a, self.scale = self.a / 2, 2 * self.scale


class Beta(Continuous):
    shapes, low, high = ("a", "b"), 0, 1
    a: Array
    b: Array

    def vanishes(self, z: Array) -> Array:
        return (z < 0) | (z > 1) | ((z == 0) & (self.a > 1)) | ((z == 1) & (self.b > 1))

    def standard_logpdf(self, z: Array) -> Array:
        powers = special.xlog1py(self.b - 1, -z) + special.xlogy(self.a - 1, z)
        return powers - special.betaln(self.a, self.b)

    def standard_pdf(self, z: Array) -> Array:
        return by_operators(beta_density, self.a, self.b, z)

    def standard_cdf(self, z: Array) -> Array:
        return special.betainc(self.a, self.b, z)

    def standard_sf(self, z: Array) -> Array:
        return special.betaincc(self.a, self.b, z)

    def standard_ppf(self, q: Array) -> Array:
        return special.betaincinv(self.a, self.b, q)

    def standard_isf(self, q: Array) -> Array:
        return special.betainccinv(self.a, self.b, q)

    def standard_moments(self) -> tuple[Array, Array]:
        n = self.a + self.b
        return self.a / n, self.a / n * (self.b / n) / (n + 1)

    def standard_entropy(self) -> Array:
        a, b = self.a, self.b
        first, second = (by_operators(digamma_difference, *pair) for pair in [(a, b), (b, a)])
        return special.betaln(a, b) + (a - 1) * first + (b - 1) * second


FORMULAS: dict[str, type[Formulas]] = {
    "norm": Normal,
    "t": StudentT,
    "cauchy": Cauchy,
    "laplace": Laplace,
    "uniform": Uniform,
    "expon": Exponential,
    "lognorm": LogNormal,
    "gamma": Gamma,
    "chi2": ChiSquared,
    "beta": Beta,
}
