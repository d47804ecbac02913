"""Elementwise operators: error functions, gamma functions, entropy terms and sinc."""

from __future__ import annotations

import math

import numpy as np
import scipy.special

from workbench.core.op import CallImpl, Op
from workbench.core.values import Value, is_complex
from workbench.ops.complex_polygamma import complex_polygamma
from workbench.ops.declare import elementwise_op
from workbench.ops.declare_special import family_op
from workbench.ops.elementwise import (
    bitwise_and,
    is_zero,
    less,
    one_where,
    square,
    strong_multiply,
    where,
)
from workbench.ops.maths import ERF_SLOPE, exp, gaussian, log, log1p

erfc = elementwise_op("erfc", scipy.special.erfc, "erfc(x)", lambda x: -ERF_SLOPE * gaussian(x))
erfinv = elementwise_op(
    "erfinv", scipy.special.erfinv, "erfinv(x)", lambda out: exp(square(out)) / ERF_SLOPE
)
ndtri = elementwise_op(
    "ndtri",
    scipy.special.ndtri,
    "ndtri(x)",
    lambda out: math.sqrt(2 * math.pi) * exp(square(out) / 2),
)
logit = elementwise_op(
    "logit",
    scipy.special.logit,
    # Near ½ the quotient is near 1, where its logarithm would lose digits.
    "log(x / (1 - x)) if x < 0.25 else log1p((2 * x - 1) / (1 - x))",
    lambda x: 1 / (x * (1 - x)),
)


def psi(x: np.ndarray, order: int) -> np.ndarray:
    """SciPy's polygamma, which itself would compute both of these for every order."""
    if not order:
        return scipy.special.digamma(x)
    if is_complex(x):
        return complex_polygamma(x, order)
    return (-1) ** (order + 1) * scipy.special.gamma(order + 1) * scipy.special.zeta(order + 1, x)


#: The derivatives of digamma, which is order 0.
polygamma: Op = family_op("polygamma", psi, lambda x, order: polygamma(x, order=order + 1))
digamma = elementwise_op(
    "digamma", scipy.special.digamma, "digamma(x)", lambda x: polygamma(x, order=1)
)
gammaln = elementwise_op(
    "gammaln",
    scipy.special.gammaln,
    "gammaln(x) if isfinite(x) else x",
    lambda x: digamma(x),
)
#: The logarithm of Γ on its principal branch. On the positive reals it is gammaln.
loggamma = elementwise_op("loggamma", scipy.special.loggamma, None, lambda x: digamma(x))
gamma = elementwise_op(
    "gamma",
    scipy.special.gamma,
    CallImpl(),
    lambda x, out: out * digamma(x),
    decomposition="size = exp(gammaln(x)); -size if (x < 0) & (floor(x) % 2 == 1) else size",
)


def _weighted_reciprocal(x: Value, y: Value) -> Value:
    """x / y, which is 0 for x = 0 even where y is 0, and there has an infinite slope in x."""
    vanish = bitwise_and(is_zero(x), is_zero(y))
    return where(vanish, strong_multiply(x, x.dtype.type(np.inf)), x / one_where(vanish, y))


xlogy = elementwise_op(
    "xlogy",
    scipy.special.xlogy,
    "0 if (x == 0) & (y == y) else x * log(y)",
    lambda y: log(y),
    _weighted_reciprocal,
)
xlog1py = elementwise_op(
    "xlog1py",
    scipy.special.xlog1py,
    "0 if (x == 0) & (y == y) else x * log1p(y)",
    lambda y: log1p(y),
    lambda x, y: _weighted_reciprocal(x, 1 + y),
)


def nan_if_negative(x: Value) -> Value:
    """`x`, with NaN as its value and as all its derivatives where it is negative."""
    return x * where(less(x, x.dtype.type(0)), x.dtype.type(np.nan), x.dtype.type(1))


entr = elementwise_op(
    "entr",
    scipy.special.entr,
    "-inf if x < 0 else 0 if x == 0 else -x * log(x)",
    lambda x: -1 - log(nan_if_negative(x)),
)
rel_entr = elementwise_op(
    "rel_entr",
    scipy.special.rel_entr,
    "rel_entr(x, y)",
    lambda x, y: 1 + log(nan_if_negative(x)) - log(nan_if_negative(y)),
    lambda x, y: -_weighted_reciprocal(nan_if_negative(x), nan_if_negative(y)),
    decomposition="inf if (x < 0) | (y < 0) else 0 if (x == 0) & (y == y) else x * log(x / y)",
)


def _sinc_derivative(x: np.ndarray, order: int) -> np.ndarray:
    """With u = πx and s(u) = sin(u) / u, this is π^order times a derivative of s."""
    near = np.abs(x) < (1 + order / 2) / np.pi

    # Near 0 the quotient rule cancels, so Taylor's series is differentiated term by term.
    u, series = np.pi * np.where(near, x, 0), np.zeros(x.shape)
    for power in reversed(range(order % 2, 24 + 2 * order, 2)):
        sign = (-1) ** ((power + order) // 2)
        series = series * u * u + sign / ((power + order + 1) * math.factorial(power))
    series = series * u ** (order % 2)

    # Elsewhere, differentiating u s = sin(u) n times gives u s⁽ⁿ⁾ + n s⁽ⁿ⁻¹⁾ = sin⁽ⁿ⁾(u).
    far = np.where(near, 1, x)
    whole = np.rint(far)  # Subtracting it before multiplying by π keeps the phase exact.
    angle, sign = np.pi * (far - whole), 1 - 2 * (whole % 2)
    sine, cosine, value = sign * np.sin(angle), sign * np.cos(angle), np.zeros(x.shape)
    for n in range(order + 1):
        value = (sine - n * value) / np.pi / far
        sine, cosine = cosine, -sine
    return np.pi**order * np.where(near, series, value)


sinc_derivative: Op = family_op(
    "sinc_derivative", _sinc_derivative, lambda x, order: sinc_derivative(x, order=order + 1)
)
sinc = elementwise_op(
    "sinc",
    np.sinc,
    "1 if x == 0 else sin(pi * x) / (pi * x)",
    lambda x: sinc_derivative(x, order=1),
)
