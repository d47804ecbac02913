"""The incomplete gamma and beta functions, Student's distribution function, and their inverses.

The slope of each in its last operand is a density. That of an inverse q follows from
differentiating F(a, q) = p, which gives dq = (dp - ∂F/∂a da) / density(q).
"""

from __future__ import annotations

import math

import numpy as np
import scipy.special

from workbench.core.op import Op
from workbench.core.values import Value
from workbench.ops.declare import elementwise_op
from workbench.ops.declare_special import family_op, last_operand_op
from workbench.ops.elementwise import cast, is_zero, one_where, where
from workbench.ops.maths import exp, log, power_slope_in_exponent
from workbench.ops.special import digamma, polygamma, psi
from workbench.ops.special_densities import beta_density, gamma_density, log_t_density
from workbench.ops.special_gamma import exp_derivatives, gauss_legendre

#: Up to this x, so many terms of the power series of P(a, x) are enough.
_SERIES_LIMIT, _TERMS = 1.5, 22
#: Each element takes a row of nodes or terms, so this many are done at a time.
_CHUNK = 2048


def _series_factors(a: np.ndarray, x: np.ndarray, order: int) -> list[np.ndarray]:
    """The derivatives in a of exp(x) (1 + Σ (-x)^k / k! · a / (a + k))."""
    k = np.arange(1, _TERMS)
    terms, inverse = np.cumprod(-x[:, None] / k, axis=1), 1 / (a[:, None] + k)
    sums = [1 + a * np.sum(terms * inverse, axis=1)]
    terms *= -k * inverse
    for n in range(1, order + 1):
        terms *= -n * inverse
        sums.append(np.sum(terms, axis=1))
    return [np.exp(x) * each for each in sums]


def _tail_factors(a: np.ndarray, x: np.ndarray, order: int) -> list[np.ndarray]:
    """The derivatives in a of ∓a ∫ exp(a w - x (e^w - 1)) |dw|, from 0 away from the mode.

    That is the integral of the density over the smaller tail, with t = x e^w. Its integrand is
    smooth and falls all the way, so one rule of quadrature serves every a and x.
    """
    side, fall = np.where(x < a, -1, 1), 38 + 2 * order
    end = side * 2 * fall / (abs(x - a) + np.hypot(x - a, np.sqrt(2 * fall) * np.sqrt(x)))
    for _ in range(6):  # Newton's method finds where the exponent has fallen by that much.
        end -= (x * (np.expm1(end) - end) + (x - a) * end - fall) / (x * np.expm1(end) + (x - a))
    nodes, weights = gauss_legendre(40)
    w = end[:, None] * nodes
    terms, moments = np.exp((a - x)[:, None] * w - x[:, None] * (np.expm1(w) - w)), []
    for _ in range(order + 1):
        moments.append(-end * (terms @ weights))
        terms *= w
    return [a * moments[n] + n * moments[n - 1] for n in range(order + 1)]


def _gammainc_derivative(a: np.ndarray, x: np.ndarray, order: int) -> np.ndarray:
    """P(a, x), or else P - 1, is x^a exp(-x) / Γ(a + 1) times a factor. This is Leibniz's rule."""
    factors = np.full((order + 1, len(x)), np.nan)
    for method, serves in (_series_factors, x <= _SERIES_LIMIT), (_tail_factors, x > _SERIES_LIMIT):
        places = np.flatnonzero(serves)
        for start in range(0, len(places), _CHUNK):
            chunk = places[start : start + _CHUNK]
            factors[:, chunk] = method(a[chunk], x[chunk], order)
    fronts = exp_derivatives(
        [np.log(x) - psi(a + 1, 0), *(-psi(a + 1, k) for k in range(1, order))]
    )
    total = sum(math.comb(order, k) * fronts[order - k] * factors[k] for k in range(order + 1))
    front = gamma_density(a + 1, x)
    is_flat = (front == 0) | ((a == np.inf) & (x >= 0) & (x < np.inf))
    return np.where(a < 0, np.nan, np.where(is_flat, 0, front * total))


def _density_derivative(a: Value, x: Value, order: int) -> Value:
    """The derivative in a of the gamma density."""
    at_zero, density = is_zero(x), gamma_density(a, x)
    slopes = [log(one_where(is_zero(density), x)) - digamma(a)]
    slopes += [-polygamma(a, order=k) for k in range(1, order)]
    # Near 0 it is x^(a-1) log(x)^order. Its derivatives in x are 0 or infinite, as these are.
    with np.errstate(all="ignore"):
        steep = power_slope_in_exponent(where(at_zero, x, x.dtype.type(1)), a - 1, density)
    steep = where(is_zero(a - 1), x.dtype.type(-np.inf), steep)
    return where(at_zero, (-1) ** (order + 1) * steep, density * exp_derivatives(slopes)[order])


#: The derivatives of gammainc(x, y) in its shape x.
gammainc_derivative: Op = family_op(
    "gammainc_derivative",
    _gammainc_derivative,
    lambda a, x, order: gammainc_derivative(a, x, order=order + 1),
    _density_derivative,
)
gammainc = elementwise_op(
    "gammainc",
    scipy.special.gammainc,
    "gammainc(x, y)",
    lambda x, y: gammainc_derivative(x, y, order=1),
    lambda x, y: gamma_density(x, y),
)
gammaincc = elementwise_op(
    "gammaincc",
    scipy.special.gammaincc,
    "gammaincc(x, y)",
    lambda x, y: -gammainc_derivative(x, y, order=1),
    lambda x, y: -gamma_density(x, y),
)


def _quantile_slope_in_shape(x: Value, out: Value) -> Value:
    slope = -gammainc_derivative(x, out, order=1) / gamma_density(x, one_where(is_zero(out), out))
    return where(is_zero(out), out, slope)


gammaincinv = elementwise_op(
    "gammaincinv",
    scipy.special.gammaincinv,
    None,
    _quantile_slope_in_shape,
    lambda x, out: 1 / gamma_density(x, out),
)
gammainccinv = elementwise_op(
    "gammainccinv",
    scipy.special.gammainccinv,
    None,
    _quantile_slope_in_shape,
    lambda x, out: -1 / gamma_density(x, out),
)


def _beta_density(a: Value, b: Value, x: Value) -> Value:
    return beta_density(cast(a, x.dtype), cast(b, x.dtype), x)


def _t_density(df: Value, x: Value) -> Value:
    return exp(log_t_density(cast(df, x.dtype), x))


# These have no kernel, since SciPy's C++ for them may call Python to report an error.
_SHAPES, _DF = ("its shape a", "its shape b"), "its degrees of freedom"
betainc = last_operand_op("betainc", None, lambda x, y, z: _beta_density(x, y, z), *_SHAPES)
betaincc = last_operand_op("betaincc", None, lambda x, y, z: -_beta_density(x, y, z), *_SHAPES)
betaincinv = last_operand_op(
    "betaincinv", None, lambda x, y, out: 1 / _beta_density(x, y, out), *_SHAPES
)
betainccinv = last_operand_op(
    "betainccinv", None, lambda x, y, out: -1 / _beta_density(x, y, out), *_SHAPES
)
stdtr = last_operand_op("stdtr", None, lambda x, y: _t_density(x, y), _DF)
stdtrit = last_operand_op("stdtrit", None, lambda x, out: 1 / _t_density(x, out), _DF)
