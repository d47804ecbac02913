"""Convolution and correlation. Each mode is a window of the full convolution."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.signal

from workbench.core.errors import ArgumentValueError, ShapeError
from workbench.core.values import Shape
from workbench.numpy._arguments import as_axes, check_choice
from workbench.numpy._convert import promote, strong, traced
from workbench.numpy._traced import Array, Traced
from workbench.ops.convolve_nd import Window, convolve_nd
from workbench.scipy._dispatch import implements
from workbench.scipy._grids import extended

_BOUNDARIES = {
    "fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap",
    "symm": "reflect", "symmetric": "reflect",
}  # fmt: skip


def _operands(in1: Array, in2: Array) -> tuple[Array, Array]:
    x, y = strong(in1), strong(in2)
    if x.ndim != y.ndim:
        raise ShapeError(
            f"Arrays of shapes {x.shape} and {y.shape} cannot be convolved or correlated.",
            "Give them equally many axes, as with kernel[None, :].",
        )
    return x, y


def _window(first: Shape, second: Shape, mode: str, axes: Any = None) -> Window:
    """The part of the full convolution that `mode` keeps. It is whole on the other axes."""
    check_choice("mode", mode, "full", "same", "valid")
    axes = range(len(first)) if axes is None else axes
    excess = [first[axis] - second[axis] for axis in axes]
    if mode == "valid" and excess and min(excess) < 0 < max(excess):
        raise ShapeError(
            f"Neither of the shapes {first} and {second} fits inside the other.",
            "For mode='valid', make one at least as large as the other on every axis.",
        )

    def part(axis: int, n: int, m: int) -> range | None:
        if axis not in axes and n == m:
            return None
        if axis not in axes and min(n, m) != 1:
            raise ShapeError(
                f"The shapes {first} and {second} do not broadcast on axis {axis}.",
                "Give them one size there, or add it to `axes`.",
            )
        if mode == "same":
            return range((m - 1) // 2, (m - 1) // 2 + n)
        return range(min(n, m) - 1, max(n, m)) if mode == "valid" else range(n + m - 1)

    return tuple(map(part, range(len(first)), first, second))


def convolved(x: Array, y: Array, window: Window, method: str) -> Array:
    return Traced(convolve_nd(*promote(x, y), window=window, method=method))


@implements(scipy.signal.fftconvolve, scipy.signal.oaconvolve)
def fftconvolve(in1: Array, in2: Array, mode: str = "full", axes: Any = None) -> Array:
    x, y = _operands(in1, in2)
    if not x.ndim:
        return x * y
    if not x.size or not y.size:
        return np.zeros(0)
    if not (axes := as_axes(axes, x.ndim)):
        raise ArgumentValueError("`axes` is empty.", "Name the axes to convolve, or give None.")
    axes = [axis for axis in axes if x.shape[axis] > 1 and y.shape[axis] > 1]
    window = _window(x.shape, y.shape, mode, axes)
    if axes:
        x, y = (each if each.dtype.kind in "fc" else each.astype(float) for each in (x, y))
    return convolved(x, y, window, "fft" if axes else "direct")


@implements(scipy.signal.convolve)
def convolve(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    check_choice("method", method, "auto", "direct", "fft")
    x, y = _operands(in1, in2)
    if not x.ndim:
        return x * y
    window, dtype = _window(x.shape, y.shape, mode), np.result_type(x.dtype, y.dtype)
    if method == "fft":
        z = fftconvolve(x, y, mode)
        return (np.round(z) if dtype.kind in "iu" else z).astype(dtype)
    _check_not_empty(x, y)
    if method == "auto" and dtype.kind in "fc":  # For floats, SciPy chooses by the shapes alone.
        likes = (np.broadcast_to(0.0, each.shape) for each in (x, y))
        method = scipy.signal.choose_conv_method(*likes, mode)
    return convolved(x, y, window, "fft" if method == "fft" else "direct")


@implements(scipy.signal.correlate)
def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    return convolve(in1, _mirrored(strong(in2)), mode, method)


def _mirrored(kernel: Array) -> Array:
    """The kernel whose convolution is the correlation with this one."""
    return np.flip(np.conj(kernel) if kernel.dtype.kind == "c" else kernel)


def _check_not_empty(x: Array, y: Array) -> None:
    if not x.size or not y.size:
        raise ShapeError(
            f"Arrays of shapes {x.shape} and {y.shape} cannot be convolved or correlated.",
            "Give arrays that are not empty.",
        )


def _planar(
    in1: Array, in2: Array, mode: str, boundary: str, fillvalue: Array, is_correlation: bool
) -> Array:
    check_choice("boundary", boundary, *_BOUNDARIES)
    x, y = map(Traced, promote(*_operands(in1, in2)))
    fill = traced(fillvalue)
    if x.ndim != 2 or fill.size != 1:
        raise ShapeError(
            f"Got arrays of shapes {x.shape} and {y.shape}, and a fillvalue of shape {fill.shape}.",
            "Give two matrices and one number. For other arrays there is signal.convolve.",
        )
    _check_not_empty(x, y)
    if fill.dtype.kind == "c" and x.dtype.kind != "c":
        raise ArgumentValueError(
            "fillvalue is complex, but the arrays are not.", "Cast one of them."
        )
    y = _mirrored(y) if is_correlation else y
    window = _window(x.shape, y.shape, mode)
    for axis, (part, m) in enumerate(zip(window, y.shape, strict=True) if mode != "valid" else ()):
        assert part is not None
        # For an even kernel, the centre of a correlation is one further on.
        shift = is_correlation and mode == "same" and m % 2 == 0
        margins = m - 1 - part.start - shift, part.stop + shift - x.shape[axis]
        x = extended(x, axis, *margins, _BOUNDARIES[boundary], fill.reshape(()))
    z = convolved(x, y, _window(x.shape, y.shape, "valid"), "direct")
    # Where the first operand is the smaller, SciPy's correlation conjugates that one.
    return np.conj(z) if is_correlation and x.size < y.size and z.dtype.kind == "c" else z


@implements(scipy.signal.convolve2d)
def convolve2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Array = 0
) -> Array:
    return _planar(in1, in2, mode, boundary, fillvalue, is_correlation=False)


@implements(scipy.signal.correlate2d)
def correlate2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Array = 0
) -> Array:
    return _planar(in1, in2, mode, boundary, fillvalue, is_correlation=True)
