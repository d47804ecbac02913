"""Keeps a product that is multiplied in pairs in range, wherever NumPy's running product is.

A run of neighbouring factors is the ratio of two running products, so it can overflow or underflow
though neither of them does. Then the factors are scaled so that the running product stays near 1.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.numpy._convert import constant, known, traced
from workbench.numpy._traced import Array

_IN_ORDER = 3  # Up to so many factors, pairs are multiplied in NumPy's order.


def _times_exp(x: Array, exponent: Array) -> Array:
    half = np.exp(exponent / 2).astype(x.dtype)  # The whole power may be out of range.
    return x * half * half


def balanced(factors: Array) -> tuple[Array, Array | None]:
    """The factors along the first axis, scaled, and the log of what each running product lost."""
    if factors.dtype.kind != "f" or len(factors) <= _IN_ORDER:
        return factors, None
    numbers, limits = known(factors), np.finfo(factors.dtype)
    sizes = np.abs(constant(factors) if numbers is None else numbers)
    counts = (sizes > 0) & (sizes < np.inf)
    totals = np.cumsum(np.log(np.where(counts, sizes, 1)), 0, np.float64)
    low, high = np.min(totals, 0), np.max(totals, 0)
    least, most = np.log(float(limits.smallest_subnormal)), np.log(float(limits.max))
    # Past a factor of 0, NumPy's product stays in range.
    is_inside = ((low > least) & (high < most)) | (np.min(sizes, 0) == 0)
    needed = is_inside & (high - low > most - 3)
    if numbers is not None and not np.any(needed):
        return factors, None
    exponents = np.where(needed, np.rint(totals), 0)
    steps = np.diff(exponents, axis=0, prepend=0)
    lost = np.minimum(exponents, 2 * (most - 1))
    return traced(_times_exp(factors, -steps)), lost


def scaled(products: Array, exponents: Array | None, place: Any) -> Array:
    """Give running products of `balanced` factors, those at `place`, their true size."""
    return products if exponents is None else _times_exp(products, exponents[place])
