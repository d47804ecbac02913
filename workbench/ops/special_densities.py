"""The densities of the gamma, beta and t distributions, composed from operators.

They are the slopes of the incomplete gamma and beta functions. They stay accurate for large shapes,
and at the ends of the support they have their one-sided derivatives of every order.
"""

from __future__ import annotations

import math

import numpy as np

from workbench.core.interpreter import peek
from workbench.core.values import Value
from workbench.ops.elementwise import (
    bitwise_and,
    equal,
    floor,
    greater_equal,
    is_zero,
    less,
    nan_if_moved,
    one_where,
    square,
    where,
)
from workbench.ops.maths import exp, log, log1p, power
from workbench.ops.special import gammaln, nan_if_negative
from workbench.ops.special_gamma import poch

#: From this shape on, the terms of Stirling's series below are enough.
_LARGE = 16
#: log k! - log(√(2πk) (k/e)^k), as a polynomial in 1/k² that is then divided by k.
_STIRLING = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


def _never(condition: Value) -> bool:
    known = peek(condition)
    return known is not None and not known.any()


def _log_gamma_density(a: Value, x: Value) -> Value:
    plain = (a - 1) * log(x) - x - gammaln(a)
    if _never(is_large := greater_equal(a, a.dtype.type(_LARGE))):
        return plain
    # The three terms are each near a log(a), and cancel. Stirling's formula removes that part.
    k = where(is_large, a - 1, a.dtype.type(_LARGE))
    excess, series = (x - k) / k, a.dtype.type(0)
    for coefficient in _STIRLING:
        series = series * square(1 / k) + coefficient
    is_far = less(excess, a.dtype.type(-0.5))
    log_ratio = where(is_far, log(x) - log(k), log1p(one_where(is_far, excess)))
    return where(
        is_large, k * (log_ratio - excess) - 0.5 * log(2 * math.pi * k) - series / k, plain
    )


def _factors(a: Value, x: Value) -> tuple[Value, Value]:
    """u and v with density = exp(u) v. Near 0, v is the power of x, whose logarithm has a pole."""
    one, a, x = x.dtype.type(1), nan_if_negative(a), nan_if_negative(x)
    is_near, at_infinity = is_zero(floor(x)), equal(x, x.dtype.type(np.inf))
    if _never(is_near) and _never(at_infinity):
        return _log_gamma_density(a, x), one
    inside = _log_gamma_density(a, one_where(is_near, one_where(at_infinity, x)))
    # At x = 0 the density jumps from inf to 1 to 0 as a passes 1.
    jump = nan_if_moved(where(bitwise_and(is_zero(x), equal(a, one)), a, one))
    return (
        where(is_near, -x - gammaln(a), where(at_infinity, x.dtype.type(-np.inf), inside)),
        power(where(is_near, x, one), a - 1) + jump,
    )


def gamma_density(a: Value, x: Value) -> Value:
    """x^(a-1) exp(-x) / Γ(a)."""
    logarithm, factor = _factors(a, x)
    return exp(logarithm) * factor


def beta_density(a: Value, b: Value, x: Value) -> Value:
    """x^(a-1) (1-x)^(b-1) / B(a, b). With n = a + b it is n g(a, nx) g(b, n - nx) / g(n, n)."""
    n = a + b
    (left, first), (right, second) = _factors(a, n * x), _factors(b, n * (1 - x))
    return n * exp(left + right - _log_gamma_density(n, n)) * first * second


def log_t_density(df: Value, x: Value) -> Value:
    """The log density of Student's t, which is the normal's for infinite `df`."""
    is_normal = equal(df, df.dtype.type(np.inf))
    df = one_where(is_normal, df)
    constant = log(poch(0.5 * df, df.dtype.type(0.5))) - 0.5 * log(math.pi * df)
    result = constant - 0.5 * (df + 1) * log1p(square(x) / df)
    if _never(is_normal):
        return result
    return where(is_normal, -0.5 * square(x) - 0.5 * math.log(2 * math.pi), result)
