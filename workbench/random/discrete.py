"""Draws of booleans and whole numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.numpy._checks import raise_if_any
from workbench.numpy._traced import Array
from workbench.ops.poisson_quantile import poisson_quantile
from workbench.random.arguments import apply, as_array, as_floats, draw_shape, int_dtype, shaped
from workbench.random.continuous import uniform
from workbench.random.keys import Key, open_uniform, random_bits

_HALF, _LOW_HALF = np.uint64(32), np.uint64(2**32 - 1)


def bernoulli(key: Key, p: Array = 0.5, shape: Any = None) -> Array:
    """Draw booleans that are True with probability `p`. The shape defaults to that of `p`.

    Examples
    --------
    >>> wb.random.bernoulli(wb.random.key(0), np.array([0.0, 1.0]))
    array([False,  True])
    """
    return uniform(key, draw_shape(shape, p)) < p


def _high_product(x: Array, y: Array) -> Array:
    """The high 64 bits of the 128 in x y, by long multiplication of halves."""
    x1, x0, y1, y0 = x >> _HALF, x & _LOW_HALF, y >> _HALF, y & _LOW_HALF
    middle = x1 * y0 + ((x0 * y0) >> _HALF)
    return x1 * y1 + (middle >> _HALF) + ((x0 * y1 + (middle & _LOW_HALF)) >> _HALF)


def _bound(x: Array, name: str, dtype: np.dtype, less: int) -> Array:
    """``x - less``, which must fit in `dtype`, as an array of that dtype with an axis."""
    least, most = int(np.iinfo(dtype).min) + less, int(np.iinfo(dtype).max) + less
    what, fix = f"{name} is out of range for {dtype}.", f"Give a number from {least} to {most}."
    if type(x) is int:
        if not least <= x <= most:
            raise ArgumentValueError(what, fix)
        return np.full(1, x - less, dtype)
    x = np.atleast_1d(as_array(x, name))
    if x.dtype.kind not in "iu":
        raise ArgumentTypeError(f"{name} is of dtype {x.dtype}.", "Give whole numbers.")
    own = np.iinfo(x.dtype)
    x = raise_if_any((x < max(least, own.min)) | (x > min(most, own.max)), x, what, fix)
    return x.astype(dtype) - dtype.type(less)


def randint(key: Key, shape: Any, low: Array, high: Array, dtype: Any = np.int64) -> Array:
    """Draw whole numbers from `low` up to `high`, which is left out. All are equally likely.

    Parameters
    ----------
    key : Key
        The same key gives the same numbers.
    shape : int or tuple of int
    low, high : int or array of int
        They broadcast with `shape`.
    dtype : an integer dtype

    Examples
    --------
    >>> np.unique(wb.random.randint(wb.random.key(0), (100,), 1, 7))
    array([1, 2, 3, 4, 5, 6])
    """
    dtype = int_dtype(dtype)
    first, last = _bound(low, "low", dtype, 0), _bound(high, "high", dtype, 1)
    shape = draw_shape(shape, low, high)
    what, fix = "high is not above low.", "Give low < high, since high itself is never drawn."
    first = raise_if_any(last < first, first, what, fix).astype(np.uint64)
    span = last.astype(np.uint64) - first + np.uint64(1)  # 0 stands for 2**64
    # The offset is the whole part of span × a fraction of 128 bits, so its bias is below 2**-64.
    upper, lower = random_bits(key, shape, 2)
    carried = _high_product(lower, span)
    offset = _high_product(upper, span) + (upper * span + carried < carried).astype(np.uint64)
    return shaped((first + np.where(span == 0, upper, offset)).astype(dtype), shape)


def poisson(key: Key, lam: Array, shape: Any = None, dtype: Any = np.int64) -> Array:
    """Draw counts from the Poisson distribution.

    Parameters
    ----------
    key : Key
        The same key gives the same numbers.
    lam : number or array
        The mean, of 0 or more. It broadcasts with `shape`.
    shape : int or tuple of int, optional
    dtype : an integer dtype
        A count that does not fit in it raises.

    Examples
    --------
    >>> wb.random.poisson(wb.random.key(0), [0, 2.5], (10_000, 2)).mean(axis=0).round(1)
    array([0. , 2.5])
    """
    lam = as_floats(lam, "lam")
    shape, dtype = draw_shape(shape, lam), int_dtype(dtype)
    what = "lam has an entry that is negative or not finite."
    lam = raise_if_any(~((lam >= 0) & (lam < np.inf)), lam, what, "Give means of 0 or more.")
    counts = apply(poisson_quantile, lam, open_uniform(key, shape)[0])
    what, fix = f"A count does not fit in {dtype}.", "Give a wider dtype or a smaller lam."
    counts = raise_if_any(counts >= float(np.iinfo(dtype).max + 1), counts, what, fix)
    return shaped(counts.astype(dtype), shape)
