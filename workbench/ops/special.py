"""Elementwise operators: error functions, gamma functions, entropy terms and sinc."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special

from workbench.core.op import CallImpl, Derivative, Op
from workbench.core.values import Spec, Value
from workbench.ops.declare import chain, elementwise_op
from workbench.ops.elementwise import (
    bitwise_and,
    is_zero,
    one_where,
    square,
    strong_multiply,
    where,
)
from workbench.ops.maths import ERF_SLOPE, exp, gaussian, log, log1p


def _derivatives_op(name: str, formula: Callable[[np.ndarray, int], np.ndarray]) -> Op:
    """Declare one operator for a function's derivatives of every `order`, computed in float64."""

    def impl(x: Value, order: int) -> Value:
        return np.asarray(formula(np.asarray(x, np.float64), order), x.dtype)[()]

    def jvp(tangents: Sequence[Value], out: Value, x: Value, order: int) -> Value:
        return chain(tangents[0], op(x, order=order + 1))

    def vjp(cotangent: Value, wanted: Any, out: Value, x: Value, order: int) -> list[Value]:
        return [jvp([cotangent], out, x, order)]

    op: Op = Op(
        name,
        impl,
        lambda x, order: Spec(x.shape, x.dtype),
        Derivative(jvp, vjp, keeps=lambda wanted: (0,)),
        lambda batched, x, order: op(x, order=order),
    )
    return op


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

#: The derivatives of digamma, which is order 0.
polygamma = _derivatives_op("polygamma", lambda x, order: scipy.special.polygamma(order, x))
gammaln = elementwise_op(
    "gammaln",
    scipy.special.gammaln,
    "gammaln(x) if isfinite(x) else x",
    lambda x: polygamma(x, order=0),
)
gamma = elementwise_op(
    "gamma",
    scipy.special.gamma,
    CallImpl(),
    lambda x, out: out * polygamma(x, order=0),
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


sinc_derivative = _derivatives_op("sinc_derivative", _sinc_derivative)
sinc = elementwise_op(
    "sinc",
    np.sinc,
    "1 if x == 0 else sin(pi * x) / (pi * x)",
    lambda x: sinc_derivative(x, order=1),
)
