"""The rules for the functions of `scipy.special` that are not ufuncs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.special

from workbench.core.errors import ArgumentValueError, UnsupportedError
from workbench.core.values import FLOAT, is_complex, is_inexact
from workbench.nn import activations
from workbench.numpy._arguments import as_axes
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import (
    constant,
    has_traced,
    has_tracer,
    promote,
    strong,
    traced,
    unbox,
    unbox_as,
)
from workbench.numpy._pandas import elementwise, has_labels
from workbench.numpy._traced import Array, Traced
from workbench.ops import special
from workbench.ops.elementwise import cast, strong_multiply
from workbench.ops.special_gamma import hurwitz_zeta
from workbench.scipy._dispatch import NO_RULE, implements


def _inexact(*arrays: Array) -> list[Array]:
    """The arrays in their common dtype, which is float64 for integers."""
    return [Traced(x if is_inexact(x) else cast(x, FLOAT)) for x in promote(*arrays)]


def _real(name: str, x: Array) -> Array:
    (x,) = _inexact(x)
    if is_complex(x):
        raise UnsupportedError(f"scipy.special.{name} has no rule for complex values.", NO_RULE)
    return x


def _weighted_terms(gaps: Array, b: Array) -> Array:
    """b exp(gaps). A weight of 0 hides an inf or a NaN, but the slope in that weight keeps it."""
    exponentials = np.exp(constant(gaps))
    is_hidden = (b == 0) & ~np.isfinite(exponentials)
    hidden = Traced(strong_multiply(unbox(b), unbox(exponentials)))
    return np.where(is_hidden, hidden, b * np.exp(np.where(is_hidden, 0, gaps)))


@np.errstate(all="ignore")
def _signed_logsumexp(a: Array, b: Array, axes: tuple[int, ...], signed: bool) -> list[Array]:
    sizes = np.real(constant(a))
    top = np.max(np.where(b == 0, -np.inf, sizes), axes, keepdims=True)
    top = np.where(np.isfinite(top), top, 0)
    terms = _weighted_terms(a - top, b)
    leading, rest = (
        np.sum(np.where(part, terms, 0), axes, keepdims=True)
        for part in (sizes == top, sizes != top)
    )
    total = leading + rest
    # Adding the rest to the leading terms rounds it. What was lost matters if the result is near 0.
    lost = constant((rest - (total - leading)) / total)
    lost = np.where(np.isfinite(lost), np.real(lost) if signed else lost, 0)
    is_empty = np.all(sizes == -np.inf, axes, keepdims=True)
    logarithm = np.log(np.where(is_empty, 1, np.abs(total) if signed else total))
    return [np.where(is_empty, -np.inf, top + (logarithm + lost)), np.sign(total)]


@implements(scipy.special.logsumexp)
def logsumexp(
    a: Array, axis: Any = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a, weights = np.broadcast_arrays(*map(np.atleast_1d, _inexact(a, 1 if b is None else b)))
    axes = as_axes(axis, a.ndim)
    if not a.size:
        nothing = np.sum(a, axes, keepdims=True)
        results = [nothing - np.inf, constant(nothing) - 1]
    elif b is None and not return_sign and not is_complex(a):
        return activations.logsumexp(a, axes, keepdims)
    else:
        results = _signed_logsumexp(a, weights, axes, return_sign)
    value, sign = (x if keepdims else np.squeeze(x, axes) for x in results)
    return (value, sign) if return_sign else value


@implements(scipy.special.softmax)
def softmax(x: Array, axis: Any = None) -> Array:
    if is_complex(x := _inexact(x)[0]):
        weights = np.exp(x - np.max(np.real(constant(x)), axis, keepdims=True))
        return weights / np.sum(weights, axis, keepdims=True)
    # `wb.nn` gives the limit for one score of inf, where SciPy gives NaN.
    return activations.softmax(np.where(x == np.inf, np.nan, x), axis)


@implements(scipy.special.log_softmax)
def log_softmax(x: Array, axis: Any = None) -> Array:
    x = _real("log_softmax", x)
    has_inf = np.any(x == np.inf, axis, keepdims=True)
    with np.errstate(invalid="ignore"):
        return np.where(has_inf, constant(x) - np.inf, activations.log_softmax(x, axis))


@implements(scipy.special.softplus)
def softplus(x: Array, **kwargs: Any) -> Array:
    return np.logaddexp(0, x if has_labels(type(x)) else traced(x), **kwargs)


@implements(scipy.special.sinc)
def sinc(x: Array) -> Array:
    return np.sinc(traced(x))


def _any_zeta(x: Array, q: Array) -> Array:
    return (zeta if has_traced([x, q]) else scipy.special.zeta)(x, q)


@implements(scipy.special.zeta)
def zeta(x: Array, q: Array = None) -> Array:
    if q is None:
        raise UnsupportedError("Riemann's zeta function has no rule for traced values.", NO_RULE)
    if has_labels(type(x)) or has_labels(type(q)):  # SciPy calls a ufunc, which aligns them.
        return elementwise("scipy.special.zeta", _any_zeta, [x, q])
    return Traced(hurwitz_zeta(*(unbox(_real("zeta", each)) for each in _inexact(x, q))))


@implements(scipy.special.polygamma)
def polygamma(n: Array, x: Array) -> Array:
    x = _real("polygamma", x)
    if not has_tracer(n) and np.ndim(n) == 0 and n >= 0 and n % 1 == 0:
        if n == 0:
            return scipy.special.digamma(x).astype(FLOAT)
        return Traced(special.polygamma(unbox_as(x, FLOAT), order=int(n)))
    n = _real("polygamma", n).astype(FLOAT)
    above = np.where(n == 0, 1, n) + 1
    higher = (-1.0) ** constant(above) * scipy.special.gamma(above) * zeta(above, x)
    return np.where(n == 0, scipy.special.digamma(x), higher)


@implements(scipy.special.multigammaln)
def multigammaln(a: Array, d: Any) -> Array:
    if np.ndim(d) or d % 1:
        raise ArgumentValueError(
            "multigammaln takes a whole number as the dimension d.", "Pass an integer."
        )
    a, d = _real("multigammaln", strong(a)), int(d)
    a = raise_if_any(
        a <= (d - 1) / 2,
        a,
        f"multigammaln needs a > (d - 1) / 2, which is {(d - 1) / 2}.",
        "Keep `a` above that, as by writing it as (d - 1) / 2 + np.exp(u).",
    )
    terms = scipy.special.gammaln(a[..., None] - np.arange(d, dtype=a.dtype) / 2)
    return np.sum(terms, -1).astype(FLOAT) + d * (d - 1) / 4 * math.log(math.pi)
