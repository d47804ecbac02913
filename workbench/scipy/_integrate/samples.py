"""Integrals of samples: the trapezoidal rule and Simpson's."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.integrate

from workbench.core.errors import ArgumentValueError, ShapeError
from workbench.numpy._convert import as_float, strong, traced
from workbench.numpy._traced import Array
from workbench.scipy._dispatch import implements

#: Whether SciPy's `simpson` stays in single precision when it is given positions.
_KEEPS_SINGLE = np.lib.NumpyVersion(scipy.__version__) >= "1.18.0"


def _samples_and_gaps(y: Array, x: Array | None, dx: Array, axis: int) -> tuple[Array, Array]:
    """The samples and the gaps between them, each along its last axis, unless the gap is `dx`."""
    y = np.moveaxis(as_float(strong(y)), axis, -1)
    if x is None:
        return y, dx if np.ndim(dx) < y.ndim else np.moveaxis(traced(dx), axis, -1)
    x = strong(x)
    if x.ndim not in (1, y.ndim) or x.shape[axis if x.ndim > 1 else 0] != y.shape[-1]:
        raise ShapeError(
            f"There are {y.shape[-1]} samples along the axis, but `x` has shape {x.shape}.",
            "Give one position for each, in a 1-D array or in one with the axes of `y`.",
        )
    return y, np.diff(np.moveaxis(x, axis, -1) if x.ndim > 1 else x)


@implements(scipy.integrate.trapezoid)
def trapezoid(y: Array, x: Array | None = None, dx: Array = 1.0, axis: int = -1) -> Array:
    if x is not None and 1 < np.ndim(x) < np.ndim(y):
        x = np.broadcast_to(traced(x), np.shape(y))
    y, gaps = _samples_and_gaps(y, x, dx, axis)
    return np.sum(gaps * (y[..., 1:] + y[..., :-1]) / 2, axis=-1, dtype=y.dtype)


@implements(scipy.integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: Array, x: Array | None = None, dx: Array = 1.0, axis: int = -1, initial: Any = None
) -> Array:
    y, gaps = _samples_and_gaps(y, x, dx, axis)
    if not y.shape[-1]:
        raise ShapeError("There is no sample along the axis.", "Give at least one.")
    totals = np.cumsum(gaps * (y[..., 1:] + y[..., :-1]) / 2, axis=-1)
    if initial is not None:
        if np.ndim(initial) or initial != 0:
            raise ArgumentValueError(f"`initial` is {initial}.", "Give None or 0.")
        totals = np.concatenate([np.zeros((*totals.shape[:-1], 1), totals.dtype), totals], axis=-1)
    return np.moveaxis(totals, -1, axis)


def _ratio(a: Array, b: Array) -> Array:
    """``a / b``, but 0 where `b` is, as SciPy has it for samples at the same position."""
    return np.where(b == 0, 0, a / np.where(b == 0, 1, b))


@implements(scipy.integrate.simpson)
def simpson(y: Array, x: Array | None = None, *, dx: Array = 1.0, axis: int = -1) -> Array:
    y, gaps = _samples_and_gaps(y, x, dx, axis)
    count = y.shape[-1]
    if not count:
        raise ShapeError("There is no sample along the axis.", "Give at least one.")
    if count == 2:
        return (gaps if x is None else gaps[..., 0]) * (y[..., 0] + y[..., 1]) / 2
    # A parabola goes through each pair of gaps.
    paired = (count - 1) // 2 * 2
    left, middle, right = (y[..., i : paired + i : 2] for i in range(3))
    if x is None:
        total = np.sum(left + 4 * middle + right, axis=-1) * (dx / 3)
        a = b = strong(dx).astype(float)
    else:
        gaps = as_float(gaps) if _KEEPS_SINGLE else gaps.astype(float)
        a, b = gaps[..., 0:paired:2], gaps[..., 1:paired:2]
        sides = left * (2 - _ratio(b, a) * (b != 0)) + right * (2 - _ratio(a, b))
        total = np.sum((a + b) / 6 * (sides + middle * (a + b) * _ratio(a + b, a * b)), axis=-1)
    if count % 2:
        return total
    # The gap that is left gets the parabola through the last three samples.
    if x is not None:
        a, b = gaps[..., -2], gaps[..., -1]
    weights = (
        _ratio(-(b**3), a * (a + b)),
        _ratio(b * (b + 3 * a), a),
        _ratio(b * (2 * b + 3 * a), a + b),
    )
    return (total + sum(w * y[..., i - 3] for i, w in enumerate(weights)) / 6).astype(total.dtype)
