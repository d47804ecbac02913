"""Turns what users pass to layers and losses into arrays, plain or traced."""

from __future__ import annotations

import numpy as np

from workbench.numpy._convert import has_traced, traced, unbox
from workbench.numpy._traced import Array


def as_array(x: Array) -> Array:
    """An array, list, number or data frame as an array, which is traced if `x` is."""
    return traced(x) if has_traced(x) else unbox(x)


def as_floats(x: Array, dtype: np.dtype | None = None) -> Array:
    """`x` as an array of `dtype`. By default floats stay as they are, and the rest is float64."""
    x = as_array(x)
    if dtype is None:
        dtype = x.dtype if x.dtype.kind == "f" else np.dtype(np.float64)
    return x if x.dtype == dtype else x.astype(dtype)


def choose(condition: Array, a: Array, b: Array) -> Array:
    """Like np.where, but it gives a number for numbers, as a ufunc does."""
    result = np.where(condition, a, b)
    return result[()] if isinstance(result, np.ndarray) and not result.shape else result
