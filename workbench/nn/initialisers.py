"""Initialisers: functions ``(rng, shape, dtype) -> array`` that make a parameter's first value.

A weight has the shape ``(*kernel, n_in, n_out)``. Its fan-in is ``prod(kernel) * n_in``, and its
fan-out ``prod(kernel) * n_out``. Draws are made in float64, so one seed gives the same numbers in
either dtype, to rounding. A complex draw has independent parts, each with half the variance.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from workbench.core.errors import ArgumentTypeError, ShapeError
from workbench.core.interpreter import name_of
from workbench.core.values import Shape
from workbench.numpy._arguments import as_shape

Initialiser: TypeAlias = Callable[[np.random.Generator, Shape, np.dtype], np.ndarray]

_CONTRACT = "Give a function (rng, shape, dtype) -> array, such as wb.nn.he_normal."


def as_initialiser(initialiser: Any, name: str) -> Initialiser:
    if not callable(initialiser):
        raise ArgumentTypeError(f"{name} is a {type(initialiser).__name__}.", _CONTRACT)
    try:
        inspect.signature(initialiser).bind("rng", "shape", "dtype")
    except ValueError:  # A function written in C may have no signature to check.
        pass
    except TypeError:
        what = f"{name} is {name_of(initialiser)}, which does not take three arguments."
        raise ArgumentTypeError(what, _CONTRACT) from None
    return initialiser


def initialised(
    initialiser: Initialiser, rng: np.random.Generator, shape: Shape, dtype: np.dtype
) -> np.ndarray:
    """Call `initialiser`, and check and copy its result. A shared array would tie parameters."""
    try:
        made = np.asarray(initialiser(rng, shape, dtype))
    except TypeError as error:  # as from np.zeros, which takes three arguments but other ones
        what = f"The initialiser {name_of(initialiser)} failed: {error}"
        raise ArgumentTypeError(what, _CONTRACT) from error
    if made.shape != shape or made.dtype.kind not in "biuf" + np.dtype(dtype).kind:
        raise ShapeError(
            f"The initialiser {name_of(initialiser)} was asked for numbers of shape {shape}, "
            f"but gave {made.dtype} of shape {made.shape}.",
            _CONTRACT,
        )
    return np.array(made, dtype, order="C")


def _generator(rng: Any) -> np.random.Generator:
    if not isinstance(rng, np.random.Generator):
        raise ArgumentTypeError(
            f"An initialiser needs a NumPy generator first, but got a {type(rng).__name__}.",
            "Give the rng that Layer.init gets, or np.random.default_rng(seed).",
        )
    return rng


def _drawn(draw: Callable[[Shape], np.ndarray], shape: Any, dtype: Any) -> np.ndarray:
    shape = as_shape(shape)
    if np.dtype(dtype).kind != "c":
        return draw(shape).astype(dtype)
    return np.asarray((draw(shape) + 1j * draw(shape)) / math.sqrt(2), dtype)


def _fans(shape: Any) -> tuple[int, int]:
    """The fan-in and fan-out. A vector counts as one row."""
    *kernel, n_in, n_out = (1, 1, *as_shape(shape))
    return max(math.prod(kernel) * n_in, 1), max(math.prod(kernel) * n_out, 1)


def zeros(rng: np.random.Generator, shape: Any, dtype: Any = np.float32) -> np.ndarray:
    """An initialiser that gives zeros.

    Examples
    --------
    >>> wb.nn.setup(0, wb.nn.Dense(1, 2, init_weight=wb.nn.zeros))[0]["weight"]
    array([[0., 0.]], dtype=float32)
    """
    return np.zeros(as_shape(shape), dtype)


def ones(rng: np.random.Generator, shape: Any, dtype: Any = np.float32) -> np.ndarray:
    """An initialiser that gives ones.

    Examples
    --------
    >>> wb.nn.setup(0, wb.nn.Dense(1, 2, init_bias=wb.nn.ones))[0]["bias"]
    array([1., 1.], dtype=float32)
    """
    return np.ones(as_shape(shape), dtype)


def normal(
    rng: np.random.Generator, shape: Any, dtype: Any = np.float32, *, std: float = 1.0
) -> np.ndarray:
    """An initialiser that draws normally, with mean 0 and the standard deviation `std`.

    Examples
    --------
    >>> from functools import partial
    >>> layer = wb.nn.Embedding(100, 100, init_weight=partial(wb.nn.normal, std=0.02))
    >>> print(f"{wb.nn.setup(0, layer)[0]['weight'].std():.3f}")
    0.020
    """
    return _drawn(lambda size: std * _generator(rng).standard_normal(size), shape, dtype)


def uniform(
    rng: np.random.Generator, shape: Any, dtype: Any = np.float32, *, limit: float = 1.0
) -> np.ndarray:
    """An initialiser that draws uniformly within ``±limit``.

    Examples
    --------
    >>> print(f"{wb.nn.uniform(np.random.default_rng(0), 1000, limit=3).max():.1f}")
    3.0
    """
    return _drawn(lambda size: _generator(rng).uniform(-limit, limit, size), shape, dtype)


def glorot_uniform(
    rng: np.random.Generator, shape: Any, dtype: Any = np.float32, *, gain: float = 1.0
) -> np.ndarray:
    """Draw uniformly, with variance ``gain² * 2 / (fan_in + fan_out)``. Also called Xavier.

    Parameters
    ----------
    rng : numpy.random.Generator
    shape : tuple of int
        ``(n_in, n_out)``, or ``(*kernel_size, n_in, n_out)``. `fan_in` and `fan_out` are `n_in`
        and `n_out`, times the size of the kernel.
    dtype : float32 or float64
    gain : float
        Scales the draw. To give it to a layer, use ``functools.partial``.

    Examples
    --------
    >>> print(f"{wb.nn.glorot_uniform(np.random.default_rng(0), (100, 300)).var():.4f}")
    0.0050
    """
    return uniform(rng, shape, dtype, limit=gain * math.sqrt(6 / sum(_fans(shape))))


def glorot_normal(
    rng: np.random.Generator, shape: Any, dtype: Any = np.float32, *, gain: float = 1.0
) -> np.ndarray:
    """Draw normally, with variance ``gain² * 2 / (fan_in + fan_out)``.

    The arguments are those of `glorot_uniform`.

    Examples
    --------
    >>> print(f"{wb.nn.glorot_normal(np.random.default_rng(0), (100, 300)).var():.3f}")
    0.005
    """
    return normal(rng, shape, dtype, std=gain * math.sqrt(2 / sum(_fans(shape))))


def he_uniform(
    rng: np.random.Generator, shape: Any, dtype: Any = np.float32, *, gain: float = 1.0
) -> np.ndarray:
    """Draw uniformly, with variance ``gain² * 2 / fan_in``, for `relu`. Also called Kaiming.

    The arguments are those of `glorot_uniform`.

    Examples
    --------
    >>> print(f"{wb.nn.he_uniform(np.random.default_rng(0), (100, 300)).var():.3f}")
    0.020
    """
    return uniform(rng, shape, dtype, limit=gain * math.sqrt(6 / _fans(shape)[0]))


def he_normal(
    rng: np.random.Generator, shape: Any, dtype: Any = np.float32, *, gain: float = 1.0
) -> np.ndarray:
    """Draw normally, with variance ``gain² * 2 / fan_in``, for `relu`.

    The arguments are those of `glorot_uniform`.

    Examples
    --------
    >>> print(f"{wb.nn.he_normal(np.random.default_rng(0), (100, 300)).var():.3f}")
    0.020
    """
    return normal(rng, shape, dtype, std=gain * math.sqrt(2 / _fans(shape)[0]))


def lecun_normal(
    rng: np.random.Generator, shape: Any, dtype: Any = np.float32, *, gain: float = 1.0
) -> np.ndarray:
    """Draw normally, with variance ``gain² / fan_in``, for `selu`.

    The arguments are those of `glorot_uniform`.

    Examples
    --------
    >>> print(f"{wb.nn.lecun_normal(np.random.default_rng(0), (100, 300)).var():.3f}")
    0.010
    """
    return normal(rng, shape, dtype, std=gain * math.sqrt(1 / _fans(shape)[0]))


def orthogonal(
    rng: np.random.Generator, shape: Any, dtype: Any = np.float32, *, gain: float = 1.0
) -> np.ndarray:
    """Draw a matrix with orthogonal columns of length `gain`, or such rows if it is wide.

    All axes but the last count as rows.

    Examples
    --------
    >>> q = wb.nn.orthogonal(np.random.default_rng(0), (5, 3), np.float64)
    >>> np.allclose(q.T @ q, np.eye(3))
    True
    """
    shape = as_shape(shape)
    rows, columns = math.prod(shape[:-1]), math.prod(shape[-1:])
    wide = np.result_type(dtype, np.float64)
    q, r = np.linalg.qr(normal(rng, (max(rows, columns), min(rows, columns)), wide))
    q = gain * q * np.copysign(1, np.diag(r).real)  # LAPACK's choice of signs would bias the draw.
    return (q if rows >= columns else q.T).reshape(shape).astype(dtype, order="C")
