"""NumPy's cumulative sums and products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import AxisError
from workbench.numpy._arguments import as_axis
from workbench.numpy._convert import flat_or_axis, traced
from workbench.numpy._dispatch import implements
from workbench.numpy._product_scaling import without_overflow
from workbench.numpy._reductions import in_sum_dtype
from workbench.numpy._traced import Array, Traced
from workbench.ops import reduce as ops


def associative_scan(combine: Callable[[Array, Array], Array], a: Array, axis: Any) -> Array:
    """The cumulative results of an associative function, in O(log n) operators."""

    def totals(terms: Array) -> Array:
        if len(terms) < 2:
            return terms
        # Scanning the pairs gives the odd positions. Each even one takes one more `combine`.
        result = terms.copy()
        result[1::2] = odd = totals(traced(combine(terms[:-1:2], terms[1::2])))
        result[2::2] = combine(odd[: (len(terms) - 1) // 2], terms[2::2])
        return result

    axis = as_axis(axis, a.ndim)
    return np.moveaxis(totals(np.moveaxis(a, axis, 0)), 0, axis)


@implements(np.cumsum)
def cumsum(a: Array, axis: Any = None, dtype: Any = None) -> Array:
    a, axis = flat_or_axis(in_sum_dtype(a, dtype), axis)
    return Traced(ops.cumsum(a.value, axis=axis))


@implements(np.cumprod)
def cumprod(a: Array, axis: Any = None, dtype: Any = None) -> Array:
    # Plain products have the right derivatives at zeros, unlike a rule that divides by x.
    a, axis = flat_or_axis(in_sum_dtype(a, dtype), axis)
    factors = np.moveaxis(a, axis, 0)
    products = without_overflow(lambda x: associative_scan(np.multiply, x, 0), factors, ...)
    return np.moveaxis(products, 0, axis)


def _cumulative(function: Callable[..., Array], identity: int) -> Callable[..., Array]:
    def cumulative(
        x: Array, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
    ) -> Array:
        x = np.atleast_1d(traced(x))
        if axis is None and x.ndim > 1:
            raise AxisError(f"A cumulative total of shape {x.shape} needs an axis.", "Give axis=.")
        x, axis = flat_or_axis(x, axis)
        totals = function(x, axis, dtype)
        if not include_initial:
            return totals
        first = np.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), identity, totals.dtype)
        return np.concatenate([first, totals], axis)

    return cumulative


implements(np.cumulative_sum)(_cumulative(cumsum, 0))
implements(np.cumulative_prod)(_cumulative(cumprod, 1))
