"""The formulas of the distributions of counts.

Each probability is also a gamma or beta density in the parameter. That form keeps its digits for
large counts, and has the true slope where the parameter is at an end of its range.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from workbench.numpy._traced import Array
from workbench.ops.special_densities import beta_density, gamma_density
from workbench.scipy._stats.stand_ins import Formulas, replaced
from workbench.scipy._stats.univariate import Discrete, by_operators, whole_number


class Poisson(Discrete):
    shapes = ("mu",)
    mu: Array

    def has_valid_shapes(self) -> Array:
        return self.mu >= 0

    def standard_logpmf(self, k: Array) -> Array:
        return special.xlogy(k, self.mu) - special.gammaln(k + 1) - self.mu

    def standard_pmf(self, k: Array) -> Array:
        return by_operators(gamma_density, k + 1, self.mu)

    def standard_cdf(self, z: Array) -> Array:
        return special.gammaincc(z + 1, self.mu)

    def standard_sf(self, z: Array) -> Array:
        return special.gammainc(z + 1, self.mu)

    def standard_moments(self) -> tuple[Array, Array]:
        return self.mu, self.mu


class Binomial(Discrete):
    shapes = ("n", "p")
    n: Array
    p: Array

    @property
    def high(self) -> Array:  # type: ignore[override]
        return self.n

    def has_valid_shapes(self) -> Array:
        return (self.n >= 0) & (np.floor(self.n) == self.n) & (self.p >= 0) & (self.p <= 1)

    def standard_logpmf(self, k: Array) -> Array:
        n = whole_number(self.n)
        ways = special.gammaln(n + 1) - (special.gammaln(k + 1) + special.gammaln(n - k + 1))
        return ways + special.xlogy(k, self.p) + special.xlog1py(n - k, -self.p)

    def standard_pmf(self, k: Array) -> Array:
        n = whole_number(self.n)
        return by_operators(beta_density, k + 1, n - k + 1, self.p) / (n + 1)

    def _failures(self, k: Array) -> Array:
        """With no trials no count is inside, and the one that stands in must give no NaN."""
        return replaced(self.n - k, self.n == 0, 1)

    def standard_cdf(self, z: Array) -> Array:
        return special.betaincc(z + 1, self._failures(z), self.p)

    def standard_sf(self, z: Array) -> Array:
        return special.betainc(z + 1, self._failures(z), self.p)

    def standard_moments(self) -> tuple[Array, Array]:
        return self.n * self.p, self.n * self.p * (1 - self.p)


class Bernoulli(Discrete):
    shapes, high, methods = ("p",), 1, Discrete.methods | {"entropy"}
    p: Array

    def has_valid_shapes(self) -> Array:
        return (self.p >= 0) & (self.p <= 1)

    def standard_logpmf(self, k: Array) -> Array:
        return special.xlogy(k, self.p) + special.xlog1py(1 - k, -self.p)

    def standard_pmf(self, k: Array) -> Array:
        return k * self.p + (1 - k) * (1 - self.p)

    standard_cdf = standard_pmf  # The only count inside is 0.

    def standard_sf(self, z: Array) -> Array:
        return self.standard_pmf(1 - z)

    def standard_moments(self) -> tuple[Array, Array]:
        return self.p, self.p * (1 - self.p)

    def standard_entropy(self) -> Array:
        return special.entr(self.p) + special.entr(1 - self.p)


class NegativeBinomial(Discrete):
    shapes = ("n", "p")
    n: Array
    p: Array

    def has_valid_shapes(self) -> Array:
        return (self.n > 0) & (self.p > 0) & (self.p <= 1)

    def standard_logpmf(self, k: Array) -> Array:
        ways = special.gammaln(self.n + k) - special.gammaln(k + 1) - special.gammaln(self.n)
        return ways + self.n * np.log(self.p) + special.xlog1py(k, -self.p)

    def standard_pmf(self, k: Array) -> Array:
        return by_operators(beta_density, self.n, k + 1, self.p) * self.p / (self.n + k)

    def standard_cdf(self, z: Array) -> Array:
        return special.betainc(self.n, z + 1, self.p)

    def standard_sf(self, z: Array) -> Array:
        return special.betaincc(self.n, z + 1, self.p)

    def standard_moments(self) -> tuple[Array, Array]:
        mean = self.n * (1 - self.p) / self.p
        return mean, mean / self.p


FORMULAS: dict[str, type[Formulas]] = {
    "poisson": Poisson,
    "binom": Binomial,
    "bernoulli": Bernoulli,
    "nbinom": NegativeBinomial,
}
