"""Bessel functions. Their derivatives in the argument are sums of neighbouring orders.

Those sums, unlike the forms that divide by the argument, hold at 0 too.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import scipy.special

from workbench.core.op import Op
from workbench.core.values import Value, real_dtype
from workbench.ops.declare import elementwise_op
from workbench.ops.declare_special import family_op, lacking, last_operand_op
from workbench.ops.elementwise import cast


def _of_any_order(name: str, slope: Callable[[Value, Value], Value]) -> Op:
    return last_operand_op(
        name, f"{name}(x, y)", lambda x, y: slope(cast(x, real_dtype(y.dtype)), y), "its order"
    )


def _of_one_order(name: str, slope: Callable[..., Value]) -> Op:
    return elementwise_op(name, getattr(scipy.special, name), f"{name}(x)", slope)


jv: Op = _of_any_order("jv", lambda v, x: 0.5 * (jv(v - 1, x) - jv(v + 1, x)))
yv: Op = _of_any_order("yv", lambda v, x: 0.5 * (yv(v - 1, x) - yv(v + 1, x)))
iv: Op = _of_any_order("iv", lambda v, x: 0.5 * iv(v - 1, x) + 0.5 * iv(v + 1, x))
kv: Op = _of_any_order("kv", lambda v, x: -0.5 * (kv(v - 1, x) + kv(v + 1, x)))

j0: Op = _of_one_order("j0", lambda x: -j1(x))
j1: Op = _of_one_order("j1", lambda x: 0.5 * (j0(x) - jv(x.dtype.type(2), x)))
y0: Op = _of_one_order("y0", lambda x: -y1(x))
y1: Op = _of_one_order("y1", lambda x, out: y0(x) - out / x)
i0: Op = _of_one_order("i0", lambda x: i1(x))
i1: Op = _of_one_order("i1", lambda x: 0.5 * i0(x) + 0.5 * iv(x.dtype.type(2), x))

_ASYMPTOTIC_TERMS = 36


def _asymptotic_derivative(v: np.ndarray, x: np.ndarray, kind: str, order: int) -> np.ndarray:
    """Hankel's series, whose term k is a multiple of x^(-k-½), differentiated term by term."""
    sign, term = (-1, (2 * np.pi * x) ** -0.5) if kind == "i" else (1, (2 / np.pi * x) ** -0.5)
    total = np.zeros(x.shape)
    for k in range(_ASYMPTOTIC_TERMS):
        total += math.prod(-k - 0.5 - n for n in range(order)) * term
        term = term * sign * (v - k - 0.5) * (v + k + 0.5) / (2 * (k + 1) * x)
    return total * x**-order


def _scaled_derivative(v: np.ndarray, x: np.ndarray, kind: str, order: int) -> np.ndarray:
    """For x > 0 the slope of f = ive is (f(v - 1) + f(v + 1)) / 2 - f(v). For kve it is minus that.

    That cancels for large x, where all orders have nearly the same value.
    """
    function, sign = (scipy.special.ive, 1) if kind == "i" else (scipy.special.kve, -1)
    size = abs(x)
    result, is_far = np.empty(x.shape), size > 30 + v * v / 4
    if is_far.any():
        result[is_far] = _asymptotic_derivative(v[is_far], size[is_far], kind, order)
    shifts = range(-order, order + 1)
    weights = [(-1) ** k * (-sign / 2) ** order * math.comb(2 * order, order + k) for k in shifts]
    result[~is_far] = function(v[~is_far, None] + shifts, size[~is_far, None]) @ weights
    # Only I of a whole order is real for x < 0, and it is even or odd as that order is.
    return np.where(x < 0, (-1.0) ** (v + order) if kind == "i" else np.nan, 1) * result


#: The derivatives in x of ive(v, x) for the `kind` "i", and of kve for "k". At 0 they are those
#: from the right.
scaled_bessel_derivative: Op = family_op(
    "scaled_bessel_derivative",
    _scaled_derivative,
    lambda v, x, kind, order: lacking(f"scipy.special.{kind}ve", "its order")(v),
    lambda v, x, kind, order: scaled_bessel_derivative(v, x, kind=kind, order=order + 1),
)
ive = _of_any_order("ive", lambda v, x: scaled_bessel_derivative(v, x, kind="i", order=1))
kve = _of_any_order("kve", lambda v, x: scaled_bessel_derivative(v, x, kind="k", order=1))
i0e = _of_one_order(
    "i0e", lambda x: scaled_bessel_derivative(x.dtype.type(0), x, kind="i", order=1)
)
i1e = _of_one_order(
    "i1e", lambda x: scaled_bessel_derivative(x.dtype.type(1), x, kind="i", order=1)
)
