"""Linear filters of images. Each extends the image past its edges, and correlates that."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from workbench.core.errors import ArgumentValueError, ConcreteValueError, ShapeError, add_fix
from workbench.core.trees import tree_map
from workbench.numpy._arguments import as_axes, as_axis, as_int, numpy_errors
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import constant, has_tracer, promote, strong, unbox
from workbench.numpy._traced import Array, Traced
from workbench.ops.convolve_nd import convolve_nd
from workbench.scipy._dispatch import implements
from workbench.scipy._grids import extended
from workbench.scipy._ndimage.images import delivered, extension, fill_for, output_dtype, widened
from workbench.transforms.callback import callback

#: SciPy leaves an axis alone if its sigma is no larger.
_LEAST_SIGMA = 1e-15


def _filter(function: Any) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Register a rule, which gets the image in double precision, and knows nothing of `output`.

    SciPy truncates an integer result, so that the last bit of a sum may change it by 1. Such a
    result has no derivative, and is left to SciPy.
    """

    def register(rule: Callable[..., Array]) -> Callable[..., Array]:
        @implements(function)
        def apply(*args: Any, **kwargs: Any) -> Array:
            given = inspect.signature(function).bind(*args, **kwargs).arguments
            image, output = strong(given.pop("input")), given.pop("output", None)
            dtype = output_dtype(output, image, strong(given.get("weights", 0)).dtype.kind == "c")
            if dtype.kind in "fc":
                return delivered(rule(widened(image), **given).astype(dtype), output)
            fixed = tree_map(lambda x: constant(x) if has_tracer(x) else x, [image, given])
            fixed[1]["output"] = None if output is None else dtype.str
            like = np.broadcast_to(dtype.type(0), image.shape)
            return delivered(callback(_by_scipy, like, function, *fixed), output)

        return rule

    return register


def _by_scipy(function: Any, image: np.ndarray, options: dict[str, Any]) -> np.ndarray:
    with numpy_errors(f"scipy.ndimage.{function.__name__}"):
        return function(image, **options)


def _for_each(name: str, option: Any, axes: Sequence[int]) -> list[Any]:
    """An option that has one value for all the axes, or one for each."""
    is_several = getattr(option, "ndim", isinstance(option, Iterable))
    if isinstance(option, str) or not is_several:
        return [option] * len(axes)
    if len(values := list(option)) != len(axes):
        raise ShapeError(
            f"{name} has {len(values)} values, for {len(axes)} axes.",
            "Give one value, or one for each axis that is filtered.",
        )
    return values


def _convolved(
    image: Array, kernel: Array, centres: Sequence[int], mode: Any, cval: Array, method: str
) -> Array:
    """At each pixel, the kernel's entry at `centres` meets that pixel."""
    shape, mode, fill = image.shape, extension(mode), fill_for(image, cval)
    if not image.size:
        return image
    for axis, (size, centre) in enumerate(zip(kernel.shape, centres, strict=True)):
        image = extended(image, axis, size - 1 - centre, centre, mode, fill)
    window = tuple(range(m - 1, m - 1 + n) for n, m in zip(shape, kernel.shape, strict=True))
    return Traced(convolve_nd(*promote(image, kernel), window=window, method=method))


def _placed(
    weights: Array, ndim: int, axes: Sequence[int], origin: Any, is_correlation: bool
) -> tuple[Array, list[int]]:
    """The kernel of a convolution, with an axis for each of the image's, and its centres."""
    kernel = widened(weights)
    if kernel.ndim != len(axes) or not kernel.size:
        raise ShapeError(
            f"The weights have the shape {kernel.shape}, for a filter along {len(axes)} axes.",
            "Give them one axis for each, and none that is empty.",
        )
    kernel = np.expand_dims(kernel, [axis for axis in range(ndim) if axis not in axes])
    # SciPy ignores the order of `axes` for the weights, and if it names all, for the origins too.
    places = axes if len(axes) < ndim else range(ndim)
    origins = dict(zip(places, _for_each("origin", origin, axes), strict=True))
    centres = [m // 2 + as_int(origins.get(i, 0), "origin") for i, m in enumerate(kernel.shape)]
    if not all(0 <= centre < m for centre, m in zip(centres, kernel.shape, strict=True)):
        raise ArgumentValueError(
            f"The origin {origin} lies outside weights of shape {strong(weights).shape}.",
            "For an axis of size n, give one from -(n // 2) to (n - 1) // 2.",
        )
    if not is_correlation:
        return kernel, centres
    return np.conj(np.flip(kernel)), [m - 1 - i for i, m in zip(centres, kernel.shape, strict=True)]


def _along_axis(
    is_correlation: bool,
    image: Array,
    weights: Array,
    axis: Any = -1,
    mode: Any = "reflect",
    cval: Array = 0.0,
    origin: Any = 0,
) -> Array:
    placed = _placed(weights, image.ndim, [as_axis(axis, image.ndim)], origin, is_correlation)
    return _convolved(image, *placed, mode, cval, "direct")


def _along_axes(
    is_correlation: bool,
    image: Array,
    weights: Array,
    mode: Any = "reflect",
    cval: Array = 0.0,
    origin: Any = 0,
    axes: Any = None,
) -> Array:
    kernel, centres = _placed(
        weights, image.ndim, as_axes(axes, image.ndim), origin, is_correlation
    )
    if not image.ndim:
        return image * kernel
    # SciPy skips the weights that are this small. They keep their derivatives here.
    fixed = constant(kernel)
    kernel = kernel - np.where(np.abs(fixed) <= np.finfo(float).eps, fixed, 0)
    return _convolved(image, kernel, centres, mode, cval, "nonzero")


correlate1d = _filter(ndimage.correlate1d)(functools.partial(_along_axis, True))
convolve1d = _filter(ndimage.convolve1d)(functools.partial(_along_axis, False))
_filter(ndimage.correlate)(functools.partial(_along_axes, True))
_filter(ndimage.convolve)(functools.partial(_along_axes, False))


def _radius(sigma: Array, truncate: Array, radius: Any) -> Any:
    try:
        return int(constant(truncate * sigma + 0.5)) if radius is None else radius
    except ConcreteValueError as error:
        add_fix(error, "A Gaussian's width depends on sigma here. Fix it with radius=.")
        raise


def _gaussian(sigma: Array, order: Any, radius: Any) -> Array:
    """The samples of a Gaussian that sum to 1, or of its derivative of this order."""
    order, radius = as_int(order, "order"), as_int(radius, "radius")
    if order < 0 or radius < 0:
        raise ArgumentValueError(
            f"A Gaussian has the order {order} and the radius {radius}.", "Give 0 or more for both."
        )
    x, variance = np.arange(-radius, radius + 1.0), sigma * sigma
    kernel = np.exp(-0.5 / variance * x**2)
    before, kernel = 0.0, kernel / np.sum(kernel)
    for n in range(order):  # The recurrence of Hermite's polynomials.
        before, kernel = kernel, -(x * kernel + n * before) / variance
    return kernel


def _number(name: str, x: Array) -> Array:
    x = widened(x)
    if x.ndim or x.dtype.kind == "c":
        raise ArgumentValueError(f"{name} is not one real number.", "Give one for each axis.")
    return x if has_tracer(x) else unbox(x)[()]


@_filter(ndimage.gaussian_filter1d)
def gaussian_filter1d(
    image: Array,
    sigma: Array,
    axis: Any = -1,
    order: Any = 0,
    mode: Any = "reflect",
    cval: Array = 0.0,
    truncate: Array = 4.0,
    radius: Any = None,
) -> Array:
    sigma = _number("sigma", sigma)
    sigma = raise_if_any(sigma == 0, sigma, "sigma is 0.", "Use gaussian_filter, which allows it.")
    kernel = _gaussian(sigma, order, _radius(sigma, truncate, radius))
    return convolve1d(image, kernel, axis, mode, cval)


@_filter(ndimage.gaussian_filter)
def gaussian_filter(
    image: Array,
    sigma: Array,
    order: Any = 0,
    mode: Any = "reflect",
    cval: Array = 0.0,
    truncate: Array = 4.0,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    axes, options = (
        as_axes(axes, image.ndim),
        {"sigma": sigma, "order": order, "mode": mode, "radius": radius},
    )
    columns = (_for_each(name, option, axes) for name, option in options.items())
    for axis, sigma, order, mode, radius in zip(axes, *columns, strict=True):
        sigma = _number("sigma", sigma)
        blurs = sigma > _LEAST_SIGMA
        if has_tracer(blurs):
            kernel = _gaussian(
                np.where(blurs, sigma, 1.0), order, _radius(np.maximum(sigma, 0), truncate, radius)
            )
            image = np.where(blurs, convolve1d(image, kernel, axis, mode, cval), image)
        elif blurs:
            image = gaussian_filter1d(image, sigma, axis, order, mode, cval, truncate, radius)
    return image


@_filter(ndimage.uniform_filter1d)
def uniform_filter1d(
    image: Array,
    size: Any,
    axis: Any = -1,
    mode: Any = "reflect",
    cval: Array = 0.0,
    origin: Any = 0,
) -> Array:
    size = as_int(size, "size")
    return correlate1d(image, np.ones(max(size, 0)), axis, mode, cval, origin) / size


@_filter(ndimage.uniform_filter)
def uniform_filter(
    image: Array,
    size: Any = 3,
    mode: Any = "reflect",
    cval: Array = 0.0,
    origin: Any = 0,
    axes: Any = None,
) -> Array:
    axes, options = as_axes(axes, image.ndim), {"size": size, "mode": mode, "origin": origin}
    columns = (_for_each(name, option, axes) for name, option in options.items())
    for axis, size, mode, origin in zip(axes, *columns, strict=True):
        image = uniform_filter1d(image, int(size), axis, mode, cval, origin) if size > 1 else image
    return image


def _edges(
    smoothing: list[int], image: Array, axis: Any = -1, mode: Any = "reflect", cval: Array = 0.0
) -> Array:
    """The central difference along one axis, smoothed along the others."""
    axis, modes = as_axis(axis, image.ndim), _for_each("mode", mode, range(image.ndim))
    for i in sorted(range(image.ndim), key=lambda i: i != axis):
        image = correlate1d(image, [-1, 0, 1] if i == axis else smoothing, i, modes[i], cval)
    return image


_filter(ndimage.sobel)(functools.partial(_edges, [1, 2, 1]))
_filter(ndimage.prewitt)(functools.partial(_edges, [1, 1, 1]))


@_filter(ndimage.laplace)
def laplace(image: Array, mode: Any = "reflect", cval: Array = 0.0, axes: Any = None) -> Array:
    axes = as_axes(axes, image.ndim)
    pairs = zip(axes, _for_each("mode", mode, axes), strict=True)
    first, *rest = [correlate1d(image, [1, -2, 1], *pair, cval) for pair in pairs] or [image]
    return sum(rest, first)
