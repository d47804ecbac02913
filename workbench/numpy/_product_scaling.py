"""Keeps a pairwise product from overflowing where NumPy's left-to-right product does not.

The product of adjacent factors is the ratio of two cumulative products, so it can be out of range
though neither of those is. Then the factors are scaled to keep the cumulative product near 1, and
the scale is restored at the end.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.values import is_inexact
from workbench.numpy._convert import concrete_or_none, constant, traced
from workbench.numpy._traced import Array

_IN_ORDER = 3  # Up to so many factors, pairs are multiplied in NumPy's order.


def _times_exp(x: Array, exponent: Array) -> Array:
    half = np.exp(exponent / 2).astype(x.dtype)  # The whole power may be out of range.
    return x * half * half


def without_overflow(product: Callable[[Array], Array], factors: Array, place: Any) -> Array:
    """``product(factors)``, which gives the first axis's cumulative products at index `place`."""
    if not is_inexact(factors) or len(factors) <= _IN_ORDER:
        return product(factors)
    numbers, limits = concrete_or_none(factors), np.finfo(factors.dtype)
    sizes = np.abs(constant(factors) if numbers is None else numbers)
    is_ordinary = (sizes > 0) & (sizes < np.inf)
    totals = np.cumsum(np.log(np.where(is_ordinary, sizes, 1)), 0, np.float64)
    low, high = np.min(totals, 0), np.max(totals, 0)
    log_min, log_max = np.log(float(limits.smallest_subnormal)), np.log(float(limits.max))
    # Past a factor of 0, NumPy's product stays in range.
    is_inside = ((low > log_min) & (high < log_max)) | (np.min(sizes, 0) == 0)
    needed = is_inside & (high - low > log_max - 3)
    if numbers is not None and not np.any(needed):
        return product(factors)
    exponents = np.where(needed, np.rint(totals), 0)
    steps = np.diff(exponents, axis=0, prepend=0)
    removed = np.minimum(exponents, 2 * (log_max - 1))
    return _times_exp(product(traced(_times_exp(factors, -steps))), removed[place])
