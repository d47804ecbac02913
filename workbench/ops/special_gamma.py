"""Elementwise operators that are quotients of gamma functions, and Hurwitz's zeta function."""

from __future__ import annotations

import functools
import math

import numpy as np
import scipy.special

from workbench.core.op import Op
from workbench.core.values import Value
from workbench.ops.declare import elementwise_op
from workbench.ops.declare_special import family_op, in_float64, lacking
from workbench.ops.elementwise import cast
from workbench.ops.expressions import apply_expression
from workbench.ops.special import digamma, polygamma, psi


@functools.cache
def gauss_legendre(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and weights for integrating from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def _polygamma_difference(x: np.ndarray, y: np.ndarray, order: int) -> np.ndarray:
    result = psi(x + y, order) - psi(x, order)
    # For a short step that cancels, so the next derivative is integrated over the step.
    if (is_short := abs(y) < x / 8).any():
        (nodes, weights), x, y = gauss_legendre(7), x[is_short], y[is_short]
        result[is_short] = y * (psi(x[:, None] + y[:, None] * nodes, order + 1) @ weights)
    return result


#: The derivatives in x of `digamma_difference`.
polygamma_difference: Op = family_op(
    "polygamma_difference",
    _polygamma_difference,
    lambda x, y, order: polygamma_difference(x, y, order=order + 1),
    lambda x, y, order: polygamma(x + y, order=order + 1),
)


def _short_step() -> str:
    """Eight steps of ψ(x + 1) = ψ(x) + 1/x, and then ψ(x) ≈ log x - 1/2x - Σ B_2k / 2k x^2k.

    Each difference of two terms is written with the factor y, so that nothing cancels. For the
    polynomial p that takes Horner's rule for p(v), and for the quotient (p(u) - p(v)) / (u - v).
    """
    lines = ["r = 1 / (x + 8); s = 1 / (x + y + 8); u = r * r; v = s * s; p = 0; q = 0"]
    for coefficient in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        lines.append(f"p = p * v + {coefficient}; q = q * u + p")
    steps = " + ".join(f"y / (x + {k}) / (x + y + {k})" for k in reversed(range(8)))
    return "; ".join([*lines, f"short = y * r * s * (0.5 + (r + s) * q) + log1p(y * r) + {steps}"])


_SHORT_STEP = _short_step()


@np.errstate(all="ignore")
def _digamma_difference(x: Value, y: Value) -> Value:
    result, is_short = psi(x + y, 0) - psi(x, 0), abs(y) < x / 8
    if not is_short.any():
        return result
    return np.where(is_short, apply_expression(f"{_SHORT_STEP}; short", x, y), result)[()]


#: ψ(x + y) - ψ(x), which keeps its digits where y is far smaller than x.
digamma_difference = elementwise_op(
    "digamma_difference",
    _digamma_difference,
    f"{_SHORT_STEP}; short if abs(y) < x / 8 else digamma(x + y) - digamma(x)",
    lambda x, y: polygamma_difference(x, y, order=1),
    lambda x, y: polygamma(x + y, order=1),
    decomposition="digamma(x + y) - digamma(x)",
)
betaln = elementwise_op(
    "betaln",
    scipy.special.betaln,
    "betaln(x, y)",
    lambda x, y: -digamma_difference(x, y),
    lambda x, y: -digamma_difference(y, x),
    decomposition="gammaln(x) + gammaln(y) - gammaln(x + y)",
)
gammasgn = elementwise_op(
    "gammasgn",
    scipy.special.gammasgn,
    "gammasgn(x)",
    decomposition="-1 if (x < 0) & (floor(x) % 2 == 1) else 1",
)
beta = elementwise_op(
    "beta",
    scipy.special.beta,
    "beta(x, y)",
    lambda x, y, out: -out * digamma_difference(x, y),
    lambda x, y, out: -out * digamma_difference(y, x),
    decomposition="gammasgn(x) * gammasgn(y) * gammasgn(x + y) * exp(betaln(x, y))",
)
#: Γ(x + y) / Γ(x).
poch = elementwise_op(
    "poch",
    scipy.special.poch,
    "poch(x, y)",
    lambda x, y, out: out * digamma_difference(x, y),
    lambda x, y, out: out * digamma(x + y),
    decomposition="gammasgn(x + y) * gammasgn(x) * exp(gammaln(x + y) - gammaln(x))",
)


def exp_derivatives(slopes: list[Value]) -> list[Value]:
    """The derivatives 0 to n of exp(f), each over exp(f), from the derivatives 1 to n of f."""
    found = [slopes[0].dtype.type(1)]
    for n in range(len(slopes)):
        found.append(sum(math.comb(n, k) * found[n - k] * slopes[k] for k in range(n + 1)))
    return found


def _rgamma_derivative(x: np.ndarray, order: int) -> np.ndarray:
    # ψ has poles where 1/Γ has its zeros, so on the left 1/Γ(x) = Γ(1 - x) sin(πx) / π is used.
    right = exp_derivatives([-psi(x, k) for k in range(order)])[order] * scipy.special.rgamma(x)
    gammas = exp_derivatives([(-1) ** (k + 1) * psi(1 - x, k) for k in range(order)])
    whole = np.rint(x.real)
    sine, cosine, left = np.sin(np.pi * (x - whole)), np.cos(np.pi * (x - whole)), 0 * x
    for k in range(order + 1):
        left += math.comb(order, k) * np.pi ** (k - 1) * sine * gammas[order - k]
        sine, cosine = cosine, -sine
    return np.where(x.real < 0.5, left * (1 - 2 * (whole % 2)) * scipy.special.gamma(1 - x), right)


rgamma_derivative: Op = family_op(
    "rgamma_derivative", _rgamma_derivative, lambda x, order: rgamma_derivative(x, order=order + 1)
)
rgamma = elementwise_op(
    "rgamma",
    scipy.special.rgamma,
    "rgamma(x)",
    lambda x: rgamma_derivative(x, order=1),
    decomposition="gammasgn(x) * exp(-gammaln(x))",
)


def _zeta_slope(x: Value, y: Value) -> Value:
    return -cast(x, y.dtype) * hurwitz_zeta(x + x.dtype.type(1), y)


#: The sum of (y + k)^-x over k = 0, 1, ...
hurwitz_zeta: Op = elementwise_op(
    "hurwitz_zeta",
    in_float64(scipy.special.zeta),
    None,
    lacking("scipy.special.zeta", "its exponent"),
    _zeta_slope,
)
