"""Activations, and the softmax family. They are accurate for inputs of any size, and at ±inf."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from workbench.core.errors import ShapeError
from workbench.nn.inputs import as_floats, as_real, choose, is_within
from workbench.nn.options import as_flag
from workbench.nn.reductions import total, without_derivative
from workbench.numpy._arguments import as_axes
from workbench.numpy._convert import unbox
from workbench.numpy._subset_rules import map_lines
from workbench.numpy._traced import Array, Traced, box
from workbench.ops.maths import gap
from workbench.ops.reduce import Axes

#: With these, `selu` keeps the mean 0 and variance 1 of normally distributed inputs.
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
#: Beyond this, the gates of `gelu`, `silu` and `mish` have rounded to 0 or 1.
_SATURATED = 1000.0


def relu(x: Array) -> Array:
    """``max(x, 0)``. Its slope at 0 is 0, and a NaN stays a NaN.

    Examples
    --------
    >>> wb.nn.relu(np.array([-1.0, 2.0]))
    array([0., 2.])
    """
    x = as_real(x)
    return choose(x <= 0, 0, x)


def sigmoid(x: Array) -> Array:
    """``1 / (1 + exp(-x))``.

    Examples
    --------
    >>> wb.nn.sigmoid(np.array([-1000.0, 0.0, 1000.0]))
    array([0. , 0.5, 1. ])
    """
    return scipy.special.expit(as_floats(x))


def softplus(x: Array) -> Array:
    """``log(1 + exp(x))``, a smooth `relu`.

    Examples
    --------
    >>> wb.nn.softplus(np.array([-1000.0, 1000.0]))
    array([   0., 1000.])
    """
    return np.logaddexp(as_floats(x), 0)


def log_sigmoid(x: Array) -> Array:
    """The logarithm of `sigmoid`, which stays exact where that would round to 0.

    Examples
    --------
    >>> wb.nn.log_sigmoid(-1000.0)
    np.float64(-1000.0)
    """
    return -softplus(-as_floats(x))


def tanh(x: Array) -> Array:
    """The hyperbolic tangent, as ``np.tanh`` has it.

    Examples
    --------
    >>> wb.nn.tanh(np.array([-1000.0, 0.0]))
    array([-1.,  0.])
    """
    return np.tanh(as_floats(x))


def leaky_relu(x: Array, negative_slope: float = 0.01) -> Array:
    """`x` above 0, and ``negative_slope * x`` at 0 and below.

    Examples
    --------
    >>> wb.nn.leaky_relu(np.array([-100.0, 2.0]))
    array([-1.,  2.])
    """
    x = as_floats(x)
    slope = as_floats(negative_slope, x.dtype)
    if is_within(x):
        return choose(x > 0, x, slope * x)
    unused = (x > 0) | ((x == -np.inf) & (slope == 0))  # where the product could be 0 * inf
    return choose(x > 0, x, slope * choose(unused, 0, x))


def elu(x: Array, alpha: float = 1.0) -> Array:
    """`x` above 0, and ``alpha * (exp(x) - 1)`` at 0 and below.

    Examples
    --------
    >>> wb.nn.elu(np.array([-1000.0, 1000.0]))
    array([  -1., 1000.])
    """
    x = as_floats(x)
    # The inner choice keeps an overflow on the side not taken out of the derivative.
    return choose(x > 0, x, as_floats(alpha, x.dtype) * np.expm1(choose(x > 0, 0, x)))


def selu(x: Array) -> Array:
    """``1.0507 * elu(x, 1.6733)``, for networks that keep their activations normalised.

    Examples
    --------
    >>> wb.nn.selu(np.array([-1000.0, 1.0])).round(4)
    array([-1.7581,  1.0507])
    """
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


def _gated(x: Array, gate: Callable[[Array], Array]) -> Array:
    """``x * gate(x)``, for a gate that rises from 0 to 1. It avoids 0 * inf for large `x`."""
    x = as_floats(x)
    if is_within(x, _SATURATED):
        return x * gate(x)
    moderate = choose(abs(without_derivative(x)) > _SATURATED, 0, x)
    return choose(x > _SATURATED, x, moderate * gate(moderate))


def _approximate_ndtr(x: Array) -> Array:
    # (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
    return sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * np.square(x)))


def gelu(x: Array, approximate: bool = False) -> Array:
    """``x * Φ(x)``, where Φ is the normal distribution function.

    With `approximate`, Φ is ``(1 + tanh(sqrt(2 / π) * (x + 0.044715 * x³))) / 2``.

    Examples
    --------
    >>> wb.nn.gelu(np.array([-1.0, 1000.0])).round(4).tolist()
    [-0.1587, 1000.0]
    """
    exact = not as_flag(approximate, "approximate")
    return _gated(x, scipy.special.ndtr if exact else _approximate_ndtr)


def silu(x: Array) -> Array:
    """``x * sigmoid(x)``, also known as swish.

    Examples
    --------
    >>> wb.nn.silu(np.array([0.0, 1000.0]))
    array([   0., 1000.])
    """
    return _gated(x, sigmoid)


def mish(x: Array) -> Array:
    """``x * tanh(softplus(x))``.

    Examples
    --------
    >>> wb.nn.mish(np.array([0.0, 1000.0]))
    array([   0., 1000.])
    """
    return _gated(x, lambda x: np.tanh(softplus(x)))


def _subtract_max(x: Array, axis: Any) -> tuple[Array, Array, Axes]:
    """``x - max(x)``, whose exp cannot overflow, along with the maximum and the axes.

    The shift cancels, so it needs no derivative.
    """
    x = as_floats(x)
    axes = as_axes(axis, x.ndim)
    if any(x.shape[i] == 0 for i in axes):
        raise ShapeError(
            f"An array of shape {x.shape} has no entries along axis {axis}.",
            "Give at least one score.",
        )
    top = np.max(without_derivative(x), axes, keepdims=True)
    if is_within(top):
        with np.errstate(over="ignore"):  # An overflow to -inf is harmless: its exp is 0.
            return x - top, top, axes
    gaps = gap(unbox(x), unbox(top))
    return box(gaps) if type(x) is Traced else gaps, top, axes


def _nan_if_undefined(result: Array, top: Array, is_tied: Array) -> Array:
    """NaN where all scores are -inf or several are inf, since those have no ratio."""
    if is_within(top):
        return result
    undefined = (top == -np.inf) | ((top == np.inf) & is_tied)
    return result + choose(undefined, top.dtype.type(np.nan), top.dtype.type(0))


def _log_sum_exp(gaps: Array, axes: Axes) -> tuple[Array, Array, Array]:
    """``pivot, gaps - pivot, log(sum(exp(gaps - pivot)))``, accurate if one score dominates.

    The pivot is 0, but has the derivative of the top score. So the slope in that score is minus
    the sum of the other slopes, and not 1 - p, which cancels.
    """
    is_top = gaps == 0
    ones = is_top.astype(gaps.dtype)
    ties = np.maximum(total(ones, axes, keepdims=True), 1)  # With a NaN, no score is the top.
    pivot = total(choose(is_top, gaps, 0), axes, keepdims=True) / ties
    shifted = gaps - pivot
    others = total(np.exp(shifted) - ones, axes, keepdims=True)  # Adding 1 would round them away.
    return pivot, shifted, np.log1p(others + (ties - 1))


def logsumexp(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    """``log(sum(exp(x)))``. Where all entries are -inf, it is -inf with slope 0.

    Parameters
    ----------
    x : array
    axis : int or tuple of int, optional
        The axes to sum over; by default all.
    keepdims : bool
        Whether those axes stay, with size 1.

    Examples
    --------
    >>> wb.nn.logsumexp(np.array([1000.0, 1000.0])) - np.log(2)
    np.float64(1000.0)
    """
    gaps, top, axes = _subtract_max(x, axis)
    pivot, _, log_sum = _log_sum_exp(gaps, axes)
    result = choose(top == -np.inf, -np.inf, top + pivot + log_sum)
    return result if keepdims else np.sum(result, axes)


def softmax(x: Array, axis: Any = -1) -> Array:
    """Turn scores into probabilities along `axis`. A score of -inf gets 0.

    Examples
    --------
    >>> wb.nn.softmax(np.array([1000.0, 1000.0, -np.inf]))
    array([0.5, 0.5, 0. ])
    """
    if (rows := map_lines(softmax, x, axis)) is not None:
        return rows
    gaps, top, axes = _subtract_max(x, axis)
    weights = np.exp(gaps)
    mass = total(weights, axes, keepdims=True)
    shares = weights * (1 / _nan_if_undefined(mass, top, mass > 1))
    # The shares add up to 1 already. Dividing again makes their derivatives add up to 0, which
    # restores the derivative of a dominant score, where 1 - p has lost its digits.
    return shares * (1 / total(shares, axes, keepdims=True))


def log_softmax(x: Array, axis: Any = -1) -> Array:
    """The logarithm of `softmax`, which stays exact where that would round to 0.

    Examples
    --------
    >>> wb.nn.log_softmax(np.array([0.0, 1000.0]))
    array([-1000.,     0.])
    """
    if (rows := map_lines(log_softmax, x, axis)) is not None:
        return rows
    gaps, top, axes = _subtract_max(x, axis)
    _, shifted, log_sum = _log_sum_exp(gaps, axes)
    return shifted - _nan_if_undefined(log_sum, top, log_sum > 0)
