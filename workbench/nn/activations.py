"""Activations, and the functions around softmax. None overflows on a large input."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.special

from workbench.ad.transforms import stop_gradient
from workbench.core.errors import ShapeError
from workbench.nn.inputs import as_array, as_floats, choose
from workbench.numpy._convert import as_axes
from workbench.numpy._traced import Array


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
