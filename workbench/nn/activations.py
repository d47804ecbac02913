"""Activations, and the functions around softmax. None overflows on a large input."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.special

from workbench.ad.transforms import stop_gradient
from workbench.core.errors import ShapeError
from workbench.nn.inputs import as_array, as_floats, choose
from workbench.nn.options import as_flag
from workbench.numpy._convert import as_axes
from workbench.numpy._traced import Array

#: With these, `selu` keeps the mean 0 and variance 1 of normally distributed inputs.
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def relu(x: Array) -> Array:
    """``max(x, 0)``. Its slope at 0 is 0, and a NaN stays a NaN.

    Examples
    --------
    >>> wb.nn.relu(np.array([-1.0, 2.0]))
    array([0., 2.])
    """
    x = as_array(x)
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
    return choose(x > 0, x, as_floats(negative_slope, x.dtype) * x)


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


def gelu(x: Array, approximate: bool = False) -> Array:
    """``x * Φ(x)``, where Φ is the normal distribution function.

    With `approximate`, Φ is ``(1 + tanh(sqrt(2 / π) * (x + 0.044715 * x³))) / 2``.

    Examples
    --------
    >>> wb.nn.gelu(np.array([-1.0, 1000.0])).round(4).tolist()
    [-0.1587, 1000.0]
    """
    x = as_floats(x)
    if not as_flag(approximate, "approximate"):
        return x * scipy.special.ndtr(x)
    near = np.clip(x, -30, 30)  # Beyond, Φ has rounded to 0 or 1, and the cube could overflow.
    # (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
    return x * sigmoid(math.sqrt(8 / math.pi) * near * (1 + 0.044715 * np.square(near)))


def silu(x: Array) -> Array:
    """``x * sigmoid(x)``, also known as swish.

    Examples
    --------
    >>> wb.nn.silu(np.array([0.0, 1000.0]))
    array([   0., 1000.])
    """
    x = as_floats(x)
    return x * sigmoid(x)


def mish(x: Array) -> Array:
    """``x * tanh(softplus(x))``.

    Examples
    --------
    >>> wb.nn.mish(np.array([0.0, 1000.0]))
    array([   0., 1000.])
    """
    x = as_floats(x)
    return x * np.tanh(softplus(x))


def _largest(x: Array, axis: Any) -> tuple[Array, tuple[int, ...]]:
    """The shift that keeps exp from overflowing. It cancels, so it needs no derivative."""
    axes = as_axes(axis, x.ndim)
    if any(x.shape[i] == 0 for i in axes):
        raise ShapeError(
            f"An array of shape {x.shape} has no entries along axis {axis}.",
            "Give at least one score.",
        )
    return np.max(stop_gradient(x), axes, keepdims=True), axes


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
    x = as_floats(x)
    top, axes = _largest(x, axis)
    shift = choose(np.isfinite(top), top, 0)
    with np.errstate(over="ignore"):  # Only beside an inf, which is the result anyway.
        total = np.sum(np.exp(x - shift), axes, keepdims=True)
    vanishes = total == 0
    result = choose(vanishes, -np.inf, np.log(choose(vanishes, 1, total)) + shift)
    return result if keepdims else np.sum(result, axes)


def softmax(x: Array, axis: Any = -1) -> Array:
    """Turn scores into probabilities along `axis`. A score of -inf gets 0.

    Examples
    --------
    >>> wb.nn.softmax(np.array([1000.0, 1000.0, -np.inf]))
    array([0.5, 0.5, 0. ])
    """
    x = as_floats(x)
    top, axes = _largest(x, axis)
    weights = np.exp(x - top)
    return weights / np.sum(weights, axes, keepdims=True)


def log_softmax(x: Array, axis: Any = -1) -> Array:
    """The logarithm of `softmax`, which stays exact where that would round to 0.

    Examples
    --------
    >>> wb.nn.log_softmax(np.array([0.0, 1000.0]))
    array([-1000.,     0.])
    """
    x = as_floats(x)
    top, axes = _largest(x, axis)
    shifted = x - top
    return shifted - np.log(np.sum(np.exp(shifted), axes, keepdims=True))
