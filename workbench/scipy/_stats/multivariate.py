"""The multivariate normal and Dirichlet distributions, with SciPy's shapes and checks."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.stats
from scipy import special

from workbench.core.errors import ShapeError
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import constant, has_tracer, unbox
from workbench.numpy._traced import Array, Traced
from workbench.ops.matrices import mirrored
from workbench.ops.substitution import under_triangle
from workbench.scipy._stats.stand_ins import Formulas, as_float64, replaced

#: SciPy takes eigenvalues below this share of the largest as 0. A point is outside the support if
#: its distance from it is a thousand times that.
_CUTOFF = 1e6 * np.finfo(float).eps
_ADD_JITTER = "Make it positive definite, as by adding a small multiple of np.eye(n)."


class _Factored(NamedTuple):
    """What a density needs of a covariance. Its functions take points, less the mean, as rows."""

    squared_distance: Callable[[Array], Array]
    log_determinant: Array
    rank: Array
    is_outside: Callable[[Array], Array] = lambda rows: np.False_


def _squares(rows: Array) -> Array:
    return np.sum(np.square(rows), -1)


def _off_support(null: Array, largest: Array) -> Callable[[Array], Array]:
    """`null` projects on the null space of a covariance that has this largest eigenvalue."""
    return lambda rows: np.sqrt(_squares(constant(rows @ null))) >= 1e3 * _CUTOFF * largest


_KNOWN: weakref.WeakKeyDictionary[Any, _Factored] = weakref.WeakKeyDictionary()


def _of_constant(cov: Any) -> _Factored:
    """From one of SciPy's `Covariance` objects, which has factored the matrix already."""
    if cov not in _KNOWN:
        identity = np.eye(cov.shape[-1])
        white = cov.whiten(identity)
        found = _Factored(lambda rows: _squares(rows @ white), cov.log_pdet, cov.rank)
        if cov.rank < len(identity):
            null = identity - white @ white.T @ cov.covariance
            largest = np.linalg.eigvalsh(cov.covariance)[-1]
            found = found._replace(is_outside=_off_support(null, largest))
        _KNOWN[cov] = found
    return _KNOWN[cov]


def _of_variances(variances: Array) -> _Factored:
    what = "multivariate_normal got a variance that is not positive."
    variances = raise_if_any(variances <= 0, variances, what, "Write it as np.exp(u).")
    return _Factored(
        lambda rows: np.sum(np.square(rows) / variances, -1),
        np.sum(np.log(variances)),
        len(variances),
    )


def _of_definite(cov: Array) -> _Factored:
    lower = np.linalg.cholesky(cov)
    return _Factored(
        lambda rows: _squares(Traced(under_triangle(unbox(lower), unbox(rows.T), lower=True)).T),
        2 * np.sum(np.log(np.diagonal(lower))),
        len(cov),
    )


def _of_semidefinite(cov: Array) -> _Factored:
    """It has no eigenvectors in it, which have no derivative where eigenvalues repeat."""
    cov = Traced(mirrored(unbox(cov)))
    values = np.linalg.eigvalsh(constant(cov))
    largest = np.max(np.abs(values))
    what = "multivariate_normal got a covariance with a negative eigenvalue."
    cov = raise_if_any(values < -_CUTOFF * largest, cov, what, _ADD_JITTER)
    inverse, rank = np.linalg.pinv(cov, _CUTOFF, hermitian=True), np.sum(values > _CUTOFF * largest)
    null, filler = np.eye(len(cov)) - inverse @ cov, np.where(rank == 0, 1, largest)
    is_off = _off_support(null, largest)
    return _Factored(
        lambda rows: np.sum(rows @ inverse * rows, -1),
        np.linalg.slogdet(cov + filler * null)[1] - (len(cov) - rank) * np.log(filler),
        rank,
        lambda rows: is_off(rows) & (rank < len(cov)),
    )


class MultivariateNormal(Formulas):
    methods = frozenset(["logpdf", "pdf", "entropy"])

    def __init__(
        self, mean: Array = None, cov: Any = 1, allow_singular: bool = False, seed: Any = None
    ) -> None:
        is_object = isinstance(cov, scipy.stats.Covariance)
        self._cov = cov if is_object else as_float64(1 if cov is None else cov)
        shape, self.allow_singular = tuple(self._cov.shape), allow_singular
        if mean is None:
            mean = np.zeros(shape[0] if len(shape) > 1 else 1)
        self.mean = np.atleast_1d(as_float64(mean))
        self.dim = shape[0] if is_object else self.mean.size
        if self.mean.size == 1:
            self.mean = np.broadcast_to(np.ravel(self.mean), self.dim)
        if self.mean.shape != (self.dim,) or shape not in [(), (self.dim,), (self.dim,) * 2]:
            raise ShapeError(
                f"multivariate_normal got a mean of shape {self.mean.shape} and a cov of {shape}.",
                "Give a vector of n means, and one variance, n variances or an n by n matrix. "
                "For several distributions use wb.vmap.",
            )

    @classmethod
    def from_frozen(cls, frozen: Any) -> Formulas:
        return cls(frozen.mean, frozen.cov_object)

    @property
    def cov(self) -> Array:
        if isinstance(self._cov, scipy.stats.Covariance):
            return self._cov.covariance
        return self._cov if self._cov.ndim == 2 else self._cov * np.eye(self.dim)

    def _factored(self, allow_singular: bool) -> _Factored:
        cov = self._cov
        if isinstance(cov, scipy.stats.Covariance):
            return _of_constant(cov)
        if cov.ndim < 2 and not allow_singular:
            return _of_variances(np.broadcast_to(cov, self.dim))
        if not has_tracer(cov):
            frozen = scipy.stats.multivariate_normal(None, self.cov, allow_singular)
            return _of_constant(frozen.cov_object)
        return _of_semidefinite(self.cov) if allow_singular else _of_definite(cov)

    def logpdf(self, x: Array) -> Array:
        x, cov = as_float64(x), self._factored(self.allow_singular)
        x = x[:, None] if x.ndim == self.dim == 1 else np.atleast_1d(x)
        if x.shape[-1] not in (1, self.dim):
            raise ShapeError(
                f"multivariate_normal has {self.dim} variables, but got points of shape {x.shape}.",
                "Put each point's coordinates along the last axis.",
            )
        rows = np.reshape(x - self.mean, (-1, self.dim))
        constants = cov.rank * math.log(2 * math.pi) + cov.log_determinant
        result = -0.5 * (cov.squared_distance(rows) + constants)
        result = replaced(result, cov.is_outside(rows), -np.inf)
        return np.squeeze(np.reshape(result, x.shape[:-1]))

    def pdf(self, x: Array) -> Array:
        return np.exp(self.logpdf(x))

    def entropy(self) -> Array:
        cov = self._factored(allow_singular=True)
        return (cov.rank * (math.log(2 * math.pi) + 1) + cov.log_determinant) / 2


class Dirichlet(Formulas):
    methods = frozenset(["logpdf", "pdf", "mean", "var", "cov", "entropy"])

    def __init__(self, alpha: Array, seed: Any = None) -> None:
        alpha = as_float64(alpha)
        if alpha.ndim != 1:
            raise ShapeError(
                f"dirichlet takes one vector as alpha, but got the shape {alpha.shape}.",
                "For several distributions use wb.vmap.",
            )
        what = "dirichlet got an alpha that is not positive."
        self.alpha = raise_if_any(alpha <= 0, alpha, what, "Write it as np.exp(u).")

    @classmethod
    def from_frozen(cls, frozen: Any) -> Formulas:
        return cls(frozen.alpha)

    def _log_beta(self) -> Array:
        return np.sum(special.gammaln(self.alpha)) - special.gammaln(np.sum(self.alpha))

    def logpdf(self, x: Array) -> Array:
        size, is_single = len(self.alpha), unbox(x).dtype == np.float32
        x = as_float64(x)
        if not x.ndim or len(x) not in (size - 1, size):
            raise ShapeError(
                f"dirichlet has {size} variables, but got points of shape {x.shape}.",
                "Put each point's coordinates along the first axis. The last may be left out.",
            )
        if len(x) < size:
            x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
        alpha = np.reshape(self.alpha, (-1,) + (1,) * (x.ndim - 1))
        # SciPy adds float32 in float32, where the sum may round to 1.
        slack = size * np.finfo(np.float32).eps if is_single else 1e-9
        x = raise_if_any(
            (x < 0) | (x > 1) | ((x == 0) & (alpha < 1)) | (np.abs(np.sum(x, 0) - 1) > slack),
            x,
            "dirichlet got a point outside the simplex, or a 0 whose alpha is below 1.",
            "Give positive numbers that add up to 1 along the first axis, as softmax does.",
        )
        return np.squeeze(np.sum(special.xlogy(alpha - 1, x), 0) - self._log_beta())

    def pdf(self, x: Array) -> Array:
        return np.exp(self.logpdf(x))

    def mean(self) -> Array:
        return np.squeeze(self.alpha / np.sum(self.alpha))

    def var(self) -> Array:
        total = np.sum(self.alpha)
        return np.squeeze(self.alpha * (total - self.alpha) / (total * total * (total + 1)))

    def cov(self) -> Array:
        shares = self.alpha / (total := np.sum(self.alpha))
        return np.squeeze((np.diag(shares) - np.outer(shares, shares)) / (total + 1))

    def entropy(self) -> Array:
        logs = special.digamma(self.alpha) - special.digamma(np.sum(self.alpha))
        return self._log_beta() - np.sum((self.alpha - 1) * logs)


FORMULAS: dict[str, type[Formulas]] = {
    "multivariate_normal": MultivariateNormal,
    "dirichlet": Dirichlet,
}
