"""Sums, means and standardisation that stay accurate in float32, and do not overflow midway."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from workbench.nn.inputs import as_floats, is_within
from workbench.numpy._convert import constant, unbox
from workbench.numpy._traced import Array, Traced, box
from workbench.ops.reduce import Axes, accurate_sum

_FLOAT64 = np.dtype(np.float64)
#: Within this factor of 1, the powers of a variance that derivatives need stay in range.
_MODERATE = 2.0**10


def without_derivative(x: Array) -> Array:
    return constant(x) if type(x) is Traced else x


def count_of(x: Array, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def total(x: Array, axes: Axes, keepdims: bool = False) -> Array:
    """``np.sum``, accumulated in float64 where float32 would lose digits."""
    result = accurate_sum(unbox(x), tuple(sorted(axes)), keepdims)
    return box(result) if type(x) is Traced else result


def mean(x: Array, axes: Axes) -> Array:
    """``np.mean``, also where the sum would overflow."""
    count = count_of(x, axes)
    if is_within(x, np.finfo(x.dtype).max / (2 * count)):
        return total(x, axes) / count
    if x.dtype != _FLOAT64:
        return (total(x.astype(_FLOAT64), axes) / count).astype(x.dtype)
    shrink = 0.5 ** count.bit_length()  # A power of two, so the product is exact.
    return total(x * shrink, axes) / (count * shrink)


class Standardised(NamedTuple):
    """An array normalised along some axes, with the statistics that were removed from it."""

    #: The result is ``centred * factor``.
    centred: Array
    factor: Array
    #: The mean is ``origin + offset / scale``, and the true variance ``variance / scale**2``.
    origin: Array
    offset: Array
    variance: Array
    scale: Array

    def mean_and_deviation(self) -> tuple[Array, Array]:
        """The mean and the standard deviation, in float64 and with no derivative."""
        origin, offset, variance, scale = (
            as_floats(without_derivative(x), _FLOAT64) for x in self[2:]
        )
        return 2 * (origin / 2 + offset / (2 * scale)), np.sqrt(variance) / scale


def standardised(x: Array, axes: Axes, eps: float) -> Standardised:
    """``(x - mean) / sqrt(variance + eps)``, for numbers of any size.

    The result is the same for ``(x - origin) * scale`` with ``eps * scale**2``, so `origin` and
    `scale` need no derivative. They bring the numbers to within 1 of 0.
    """
    first = tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))
    origin = without_derivative(x)[first]
    if eps > _MODERATE**-4 and is_within(x, _MODERATE):
        near, scale, floor = x - origin, 1.0, eps
    else:
        halves, root = x * 0.5 - origin * 0.5, math.sqrt(eps) / 2
        size = np.max(np.abs(without_derivative(halves)), axes, keepdims=True)
        inverse = 1 / np.maximum(size, max(root, float(np.finfo(x.dtype).tiny)))
        near, scale, floor = halves * inverse, inverse / 2, np.square(root * inverse)
    count = count_of(x, axes)
    offset = total(near, axes, keepdims=True) / count
    centred = near - offset
    variance = total(np.square(centred), axes, keepdims=True) / count
    return Standardised(centred, 1 / np.sqrt(variance + floor), origin, offset, variance, scale)
