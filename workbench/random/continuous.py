"""Draws of real numbers.

Each is a smooth function of its parameters and of uniform numbers, so it can be differentiated.
Gamma draws invert the distribution function, where rejection sampling would jump as `a` changes.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.special

from workbench.core.errors import ShapeError
from workbench.numpy._checks import raise_if_any
from workbench.numpy._traced import Array
from workbench.ops.elementwise import stop_gradient
from workbench.random.arguments import apply, as_floats, draw_shape, float_dtype, shaped
from workbench.random.keys import Key, open_uniform, random_bits, unit_interval

#: Below this logarithm of a gamma draw x, the first term of P(a, x) is exact to rounding.
_LOG_OF_TINY = -40.0
#: From this `a` on, the Cornish-Fisher series of a gamma draw is exact to 12 digits or more.
_LARGE = 1e4
#: The least `a` for which log(u) / a cannot overflow.
_LEAST = 1e-306


def uniform(
    key: Key, shape: Any = (), low: Array = 0, high: Array = 1, dtype: Any = np.float64
) -> Array:
    """Draw numbers uniformly between `low` and `high`, which may be differentiated.

    Parameters
    ----------
    key : Key
        The same key gives the same numbers.
    shape : int or tuple of int
    low, high : number or array
        They broadcast with `shape`, and each entry of the result has a draw of its own.
    dtype : float32 or float64

    Examples
    --------
    >>> bool(np.all(wb.random.uniform(wb.random.key(0), (100,), low=2, high=3) >= 2))
    True
    """
    shape, dtype = draw_shape(shape, low, high), float_dtype(dtype)
    numbers = low + (high - low) * shaped(unit_interval(random_bits(key, shape)[0], dtype), shape)
    return numbers.astype(dtype)


def normal(key: Key, shape: Any = (), dtype: Any = np.float64) -> Array:
    """Draw from the standard normal distribution, by Box and Muller's method.

    Parameters
    ----------
    key : Key
        The same key gives the same numbers.
    shape : int or tuple of int
    dtype : float32 or float64

    Examples
    --------
    >>> wb.random.normal(wb.random.key(0), (2, 3), dtype=np.float32).dtype
    dtype('float32')
    """
    shape, dtype = draw_shape(shape), float_dtype(dtype)
    first, second = (unit_interval(bits, dtype) for bits in random_bits(key, shape, 2))
    return shaped(np.sqrt(-2 * np.log(1 - first)) * np.cos(2 * math.pi * second), shape)


def _concentration(a: Array, name: str) -> Array:
    a = as_floats(a, name)
    return raise_if_any(a < 0, a, f"{name} has a negative entry.", "Give numbers of 0 or more.")


def _cornish_fisher(a: Array, z: Array) -> Array:
    """The gamma quantile at the normal quantile `z`, as a series in 1 / √a."""
    root, zz = np.sqrt(a), z * z
    series = (((12 * zz - 243) * zz - 923) * zz + 1472) / 204120
    series = ((9 * zz + 256) * zz - 433) * z / 38880 + series / root
    series = -((3 * zz + 7) * zz - 16) / 810 + series / root
    series = (zz - 7) * z / 36 + series / root
    return root * (root + z) + (zz - 1) / 3 + series / root


def _gamma_and_log(a: Array, u: Array) -> tuple[Array, Array]:
    """The x with P(a, x) = u, and its logarithm, which is finite even where x underflows."""
    is_large = a >= _LARGE
    # Near 0, P(a, x) = x^a / Γ(a + 1).
    safe = np.where(is_large, 1.0, np.maximum(a, _LEAST))
    log_tiny = (np.log(u) + scipy.special.gammaln(safe + 1)) / safe
    is_tiny = log_tiny < _LOG_OF_TINY
    x = np.where(
        is_large,
        _cornish_fisher(np.where(is_large, a, _LARGE), scipy.special.ndtri(u)),
        scipy.special.gammaincinv(np.where(is_tiny, 1.0, safe), u),
    )
    log_x = np.where(is_tiny, np.where(a == 0, -np.inf, log_tiny), np.log(x))
    return np.where(is_tiny, np.exp(np.minimum(log_tiny, 0)), x), log_x


def _gamma(key: Key, a: Array, shape: Any, dtype: Any, part: int) -> Array:
    a = _concentration(a, "a")
    shape, dtype = draw_shape(shape, a), float_dtype(dtype)
    return shaped(_gamma_and_log(a, open_uniform(key, shape)[0])[part].astype(dtype), shape)


def gamma(key: Key, a: Array, shape: Any = None, dtype: Any = np.float64) -> Array:
    """Draw from the gamma distribution of scale 1. The draws can be differentiated in `a`.

    For a tiny `a` many draws underflow to 0. `loggamma` gives their logarithms.

    Parameters
    ----------
    key : Key
        The same key gives the same numbers.
    a : number or array
        The shape parameter, of 0 or more. It broadcasts with `shape`.
    shape : int or tuple of int, optional
    dtype : float32 or float64

    Examples
    --------
    >>> mean = lambda a: np.mean(wb.random.gamma(wb.random.key(0), a, (10_000,)))
    >>> np.round(wb.value_and_grad(mean)(3.0), 1)
    array([3., 1.])
    """
    return _gamma(key, a, shape, dtype, 0)


def loggamma(key: Key, a: Array, shape: Any = None, dtype: Any = np.float64) -> Array:
    """The logarithms of the draws of `gamma`, which stay finite where those underflow.

    Examples
    --------
    >>> key = wb.random.key(0)
    >>> wb.random.gamma(key, 1e-6), np.isfinite(wb.random.loggamma(key, 1e-6))
    (np.float64(0.0), np.True_)
    """
    return _gamma(key, a, shape, dtype, 1)


def beta(key: Key, a: Array, b: Array, shape: Any = None, dtype: Any = np.float64) -> Array:
    """Draw from the beta distribution. The draws can be differentiated in `a` and `b`.

    Parameters
    ----------
    key : Key
        The same key gives the same numbers.
    a, b : number or array
        They broadcast with `shape`. The mean is ``a / (a + b)``.
    shape : int or tuple of int, optional
    dtype : float32 or float64

    Examples
    --------
    >>> wb.random.beta(wb.random.key(0), 1, 3, (10_000,)).mean().round(2)
    np.float64(0.25)
    """
    a, b = _concentration(a, "a"), _concentration(b, "b")
    shape, dtype = draw_shape(shape, a, b), float_dtype(dtype)
    a = raise_if_any((a == 0) & (b == 0), a, "a and b are both 0.", "Give positive numbers.")
    u, v = open_uniform(key, shape, 2)
    log_odds = _gamma_and_log(a, u)[1] - _gamma_and_log(b, v)[1]
    return shaped(scipy.special.expit(log_odds).astype(dtype), shape)


def dirichlet(key: Key, alpha: Array, shape: Any = None, dtype: Any = np.float64) -> Array:
    """Draw vectors that sum to 1, from the Dirichlet distribution. They can be differentiated.

    Parameters
    ----------
    key : Key
        The same key gives the same numbers.
    alpha : array
        The concentrations, along its last axis. Its other axes broadcast with `shape`.
    shape : int or tuple of int, optional
        The shape of the result, without its last axis.
    dtype : float32 or float64

    Examples
    --------
    >>> wb.random.dirichlet(wb.random.key(0), [1, 1, 2], (10_000,)).mean(axis=0).round(2)
    array([0.25, 0.25, 0.5 ])
    """
    alpha = _concentration(alpha, "alpha")
    if not alpha.ndim or not alpha.shape[-1]:
        raise ShapeError(f"alpha has shape {alpha.shape}.", "Give an entry for each component.")
    shape, dtype = (*draw_shape(shape, alpha[..., 0]), alpha.shape[-1]), float_dtype(dtype)
    is_empty = np.all(alpha == 0, axis=-1)
    alpha = raise_if_any(is_empty, alpha, "alpha is all 0.", "Give positive numbers.")
    logs = _gamma_and_log(alpha, open_uniform(key, shape)[0])[1]
    weights = np.exp(logs - apply(stop_gradient, np.max(logs, axis=-1, keepdims=True)))
    return (weights / np.sum(weights, axis=-1, keepdims=True)).astype(dtype)
