"""`map_coordinates`: an image between its pixels, as a sum of B-splines.

On a pixel, order 1 has the slope toward the next one. In the modes "constant" and "wrap" the value
jumps beyond the last pixel, so that one has the slope from the pixel before.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from workbench.core.errors import ArgumentTypeError, ShapeError
from workbench.numpy._arguments import as_int, check_choice
from workbench.numpy._convert import constant, has_tracer, strong, traced, unbox
from workbench.numpy._traced import Array
from workbench.scipy._dispatch import implements
from workbench.scipy._grids import Stencil, extended, folded, weighted_samples
from workbench.scipy._ndimage.filters import convolve1d
from workbench.scipy._ndimage.images import delivered, extension, fill_for, output_dtype, widened

#: In the modes "nearest" and "grid-constant", SciPy adds such a margin before it fits splines.
_MARGIN = 12
#: Along an axis up to this size, the fit is a product with a matrix.
_MOST_DENSE = 512
#: So many pixels away, a pixel's share in a coefficient is below rounding, for each order.
_REACH = {2: 22, 3: 29, 4: 38, 5: 46}


def _sample_extension(mode: str) -> str:
    return "mirror" if mode in ("constant", "wrap") else extension(mode)


def _coefficients(image: Array, order: int, mode: str) -> Array:
    """Those of the B-splines whose sum passes through the pixels. They are linear in the image."""
    if not has_tracer(image) and image.dtype.kind == "f":
        return traced(ndimage.spline_filter(unbox(image), order, mode=mode))
    ends = {"nearest": "reflect", "grid-constant": "mirror"}.get(mode, _sample_extension(mode))
    reach, is_finite = _REACH[order], np.all(np.isfinite(image))
    for axis, size in enumerate(image.shape):
        if size <= _MOST_DENSE:
            fit = ndimage.spline_filter1d(np.eye(size), order, mode=mode)
            image = np.moveaxis(np.moveaxis(image, axis, -1) @ fit, -1, axis)
        else:
            response = ndimage.spline_filter1d(np.eye(2 * reach + 1)[reach], order)
            image = convolve1d(image, response, axis, ends)
    return image * np.where(is_finite, 1.0, np.nan)  # In SciPy, one NaN reaches them all.


def _b_splines(t: Array, order: int) -> list[Array]:
    """The order + 1 of them that are not 0 at 0 ≤ t ≤ 1, by the recurrence of Cox and de Boor."""
    weights = [1 - t, t]
    for k in range(2, order + 1):
        rising = [(t + (k - 1 - j)) / k * w for j, w in enumerate(weights)]
        falling = [(j + 1 - t) / k * w for j, w in enumerate(weights)]
        weights = [falling[0], *map(np.add, falling[1:], rising), rising[-1]]
    return weights


def _nearest_pixel(x: Array, size: int, mode: str) -> Array:
    """Halves are rounded up in the image, and so down in its mirror images."""
    if extension(mode) == "reflect":
        is_mirrored = x % (2 * size) >= size
    elif mode == "mirror" and size > 1:
        is_mirrored = x % (2 * size - 2) >= np.where(x < 0, size - 1, size)
    else:
        return np.floor(x + 0.5)
    return np.where(is_mirrored, np.ceil(x - 0.5), np.floor(x + 0.5))


def _stencil(x: Array, size: int, order: int, mode: str) -> Stencil:
    if mode == "wrap" and size > 1:  # The first and the last pixel lie on each other.
        fixed, period = constant(x), size - 1
        below = np.where(fixed < 0, np.floor(-fixed / period) + 1, 0)
        x = x + period * np.where(fixed > period, -np.floor(fixed / period), below)
    if order == 0:
        first, weights = _nearest_pixel(constant(x), size, mode), [1.0]
    else:
        x = x if order % 2 else x + 0.5
        cell = np.floor(constant(x))
        if order == 1 and mode in ("constant", "wrap"):
            cell = np.minimum(cell, size - 2)
        first, weights = cell - order // 2, _b_splines(x - cell, order)
    first = np.clip(first, -(2.0**53), 2.0**53).astype(np.int64)
    if mode == "grid-constant":  # The image has gained a border of cval.
        return [(folded(first + j + 1, size + 2, "nearest"), w) for j, w in enumerate(weights)]
    return [(folded(first + j, size, _sample_extension(mode)), w) for j, w in enumerate(weights)]


def _with_margin(image: Array, width: int, mode: str, fill: Array) -> Array:
    for axis in range(image.ndim):
        image = extended(image, axis, width, width, extension(mode), fill)
    return image


def _as_integers(x: Array, dtype: np.dtype) -> Array:
    """Rounded, with halves away from 0, and held within the range of `dtype`."""
    if dtype.kind == "b":
        return np.trunc(x) != 0
    limits = np.iinfo(dtype)
    return np.clip(np.trunc(x + np.where(x > 0, 0.5, -0.5)), limits.min, limits.max).astype(dtype)


@implements(ndimage.map_coordinates)
def map_coordinates(
    input: Array,
    coordinates: Array,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
) -> Array:
    check_choice("order", order := as_int(order, "order"), *range(6))
    extension(mode)
    dtype, image, points = output_dtype(output, strong(input)), widened(input), widened(coordinates)
    if points.ndim < 2 or len(points) != image.ndim or not image.ndim or not image.size:
        raise ShapeError(
            f"Coordinates of shape {points.shape} do not fit an image of shape {image.shape}.",
            "Give one array of coordinates for each axis of an image that is not empty.",
        )
    if points.dtype.kind == "c":
        raise ArgumentTypeError("The coordinates are complex.", "Give their real parts.")
    fill = fill_for(image, cval)
    if prefilter and order > 1:
        if mode in ("nearest", "grid-constant"):
            image = widened(_with_margin(strong(input), _MARGIN, mode, fill))
            points = points + _MARGIN
        image = _coefficients(image, order, mode)

    is_read = np.isfinite(points)
    if mode == "constant":
        last = np.reshape(image.shape, (-1,) + (1,) * (points.ndim - 1)) - 1
        is_read = (points >= 0) & (points <= last)
    pairs = zip(np.where(is_read, points, 0.0), image.shape, strict=True)
    stencils = [_stencil(x, size, order, mode) for x, size in pairs]
    samples = _with_margin(image, 1, mode, fill) if mode == "grid-constant" else image
    result = weighted_samples(samples, stencils)
    result = np.where(np.all(is_read, axis=0), result, fill if mode == "constant" else np.nan)
    return delivered(
        result.astype(dtype) if dtype.kind in "fc" else _as_integers(result, dtype), output
    )
