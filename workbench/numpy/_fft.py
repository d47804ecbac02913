"""NumPy's Fourier transforms. Each crops or pads its input, and applies one operator."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.core.op import Op
from workbench.core.values import complex_dtype, is_complex
from workbench.numpy._arguments import as_axis, as_int, as_ints, check_choice
from workbench.numpy._convert import as_float, strong, traced, unbox_as
from workbench.numpy._dispatch import implements, implements_family
from workbench.numpy._shapes import along
from workbench.numpy._traced import Array, Traced
from workbench.ops import fourier as ops

_OPERATORS = {"fft": ops.fftn, "ifft": ops.ifftn, "rfft": ops.rfftn, "irfft": ops.irfftn}
_ONE_AXIS, _TWO_AXES, _ANY_AXES = (
    [getattr(np.fft, name + suffix) for name in _OPERATORS] for suffix in ("", "2", "n")
)


def fitted(a: Array, axis: int, size: int) -> Array:
    """`a`, cropped or padded with zeros to this size along the axis."""
    if size <= a.shape[axis]:
        return a if size == a.shape[axis] else a[along(axis, slice(size))]
    return np.pad(a, [(0, size - n if i == axis else 0) for i, n in enumerate(a.shape)])


def _transform(
    op: Op, a: Array, sizes: list[int | None], axes: list[int], norm: Any, as_scipy: bool = False
) -> Array:
    """A size of None is the input's own.

    NumPy makes a real signal complex first, and goes through the axes from the last, where SciPy
    does neither. That decides the sign of a zero part, and so whether an angle is π or -π.
    """
    check_choice("norm", norm, None, *ops.OPPOSITE)
    if len(set(axes)) < len(axes):  # NumPy transforms a repeated axis again, in this order.
        if op is ops.irfftn:
            a = _transform(ops.ifftn, a, sizes[-2::-1], axes[-2::-1], norm)
            return _transform(op, a, sizes[-1:], axes[-1:], norm)
        a = _transform(op, a, sizes[-1:], axes[-1:], norm)
        return _transform(ops.fftn if op is ops.rfftn else op, a, sizes[:-1], axes[:-1], norm)
    if op is ops.rfftn and is_complex(a):
        raise ArgumentTypeError(
            "A real FFT got complex numbers.", "Use np.fft.fft, or their .real."
        )
    lengths = []
    for size, axis in zip(sizes, axes, strict=True):
        is_half = op is ops.irfftn and axis == axes[-1]
        if size is None:
            size = 2 * (a.shape[axis] - 1) if is_half else a.shape[axis]
        if size < 1:
            raise ArgumentValueError(f"An FFT cannot have {size} points.", "Give it 1 or more.")
        a = fitted(a, axis, size // 2 + 1 if is_half else size)
        lengths.append(size)
    is_whole = op in (ops.fftn, ops.ifftn)
    stays_real = op is ops.rfftn or (is_whole and as_scipy)
    value = unbox_as(a, a.dtype if stays_real else complex_dtype(a.dtype))
    if is_whole and not as_scipy:
        lengths, axes = lengths[::-1], axes[::-1]
    from_the_end = tuple(axis - a.ndim for axis in axes)
    return Traced(op(value, s=tuple(lengths), axes=from_the_end, norm=norm or "backward"))


def _is_scipys(function: Any) -> bool:
    return function.__module__.startswith("scipy.")


def sizes_and_axes(a: Array, s: Any, axes: Any) -> tuple[list[int | None], list[int]]:
    if axes is None:
        axes = range(a.ndim) if s is None else range(-np.size(s), 0)
    axes = [as_axis(axis, a.ndim) for axis in as_ints(axes, "An axis")]
    sizes = [None] * len(axes) if s is None else list(s if np.ndim(s) else [s])
    if len(sizes) != len(axes):
        raise ArgumentValueError(
            f"An FFT got {len(sizes)} sizes for {len(axes)} axes.", "Give one for each."
        )
    for i, size in enumerate(sizes):
        if size is not None:
            sizes[i] = a.shape[axes[i]] if size == -1 else as_int(size, "An FFT's size")
    return sizes, axes


@implements_family(*_ANY_AXES)
def along_axes(function: Any, a: Array, s: Any = None, axes: Any = None, norm: Any = None) -> Array:
    a, op = as_float(strong(a)), _OPERATORS[function.__name__.rstrip("2n")]
    sizes, axes = sizes_and_axes(a, s, axes)
    if not axes and op in (ops.rfftn, ops.irfftn):
        raise ArgumentValueError("A real FFT got no axis.", "Give it one or more.")
    return _transform(op, a, sizes, axes, norm, _is_scipys(function)) if axes else a


@implements_family(*_TWO_AXES)
def along_two(
    function: Any, a: Array, s: Any = None, axes: Any = (-2, -1), norm: Any = None
) -> Array:
    return along_axes(function, a, s, axes, norm)


@implements_family(*_ONE_AXIS)
def along_one(function: Any, a: Array, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
    a, size = as_float(strong(a)), None if n is None else as_int(n, "An FFT's size")
    op = _OPERATORS[function.__name__]
    return _transform(op, a, [size], [as_axis(axis, a.ndim)], norm, _is_scipys(function))


def _opposite(norm: Any) -> Any:
    return ops.OPPOSITE.get(norm or "backward", norm)


@implements(np.fft.hfft)
def hfft(a: Array, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
    return along_one(np.fft.irfft, traced(a).conj(), n, axis, _opposite(norm))


@implements(np.fft.ihfft)
def ihfft(a: Array, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
    return along_one(np.fft.rfft, a, n, axis, _opposite(norm)).conj()


@implements_family(np.fft.fftshift, np.fft.ifftshift)
def shift(function: Any, x: Array, axes: Any = None) -> Array:
    x, sign = strong(x), 1 if function.__name__ == "fftshift" else -1
    axes = range(x.ndim) if axes is None else [as_axis(i, x.ndim) for i in as_ints(axes, "An axis")]
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], tuple(axes))
