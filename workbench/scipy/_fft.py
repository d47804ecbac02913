"""SciPy's Fourier transforms, by the rules of NumPy's, and its cosine and sine transforms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft

from workbench.core.errors import ArgumentValueError
from workbench.core.values import complex_dtype, is_complex
from workbench.numpy import _fft
from workbench.numpy._arguments import as_axis, as_int, check_choice
from workbench.numpy._convert import as_float, strong, traced
from workbench.numpy._traced import Array
from workbench.ops.fourier import OPPOSITE
from workbench.scipy._dispatch import implements

# `overwrite_x` and `workers` only allow SciPy to be quicker.


def _along_one(name: str) -> Callable[..., Array]:
    def transform(
        x: Array,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Array:
        if name == "hfft":
            return _fft.hfft(x, n, axis, norm)
        if name == "ihfft":  # Where NumPy's conjugate gives a part of -0.0, SciPy has 0.0.
            return _fft.ihfft(x, n, axis, norm) + 0j
        return _fft.along_one(getattr(scipy.fft, name), x, n, axis, norm)

    return transform


def _check_distinct(axes: Any, ndim: int) -> None:
    if axes is not None and len(set(np.ravel(axes) % max(ndim, 1))) < np.size(axes):
        raise ArgumentValueError(f"The axes {axes} repeat.", "Name each one once.")


def _along_several(name: str, usual_axes: Any) -> Callable[..., Array]:
    def transform(
        x: Array,
        s: Any = None,
        axes: Any = usual_axes,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Array:
        x = traced(x)
        _check_distinct(axes, x.ndim)
        return _fft.along_axes(getattr(scipy.fft, name), x, s, axes, norm)

    return transform


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    implements(getattr(scipy.fft, _name))(_along_one(_name))
for _name in ("fft2", "ifft2", "rfft2", "irfft2", "fftn", "ifftn", "rfftn", "irfftn"):
    implements(getattr(scipy.fft, _name))(_along_several(_name, (-2, -1) if "2" in _name else None))
implements(scipy.fft.fftshift)(lambda x, axes=None: np.fft.fftshift(traced(x), axes))
implements(scipy.fft.ifftshift)(lambda x, axes=None: np.fft.ifftshift(traced(x), axes))
implements(scipy.fft.fftfreq)(lambda n, d=1.0: np.fft.fftfreq(n) / traced(d))
implements(scipy.fft.rfftfreq)(lambda n, d=1.0: np.fft.rfftfreq(n) / traced(d))


def _by_fft(x: Array, is_sine: bool, kind: int) -> Array:
    """The unscaled transform of this type along the last axis, as a part of a longer FFT.

    It is 2 Σ x[j] cos(π (j + a) (k + b) / m), or the same with the sine. The offsets a and b are
    0, ½ or 1, and a term that is its own mirror image counts once.
    """
    n, whole = x.shape[-1], float(is_sine)
    a, b = {1: (whole, whole), 2: (0.5, whole), 3: (whole, 0.5), 4: (0.5, 0.5)}[kind]
    m, j = (n + (1 if is_sine else -1) if kind == 1 else n), np.arange(n)
    before = np.where((j + a) % m == 0, 1, 2) * np.exp(-1j * np.pi * j * b / m)
    after = np.exp(-1j * np.pi * a * (j + b) / m) * (1j if is_sine else 1)
    dtype = complex_dtype(x.dtype)
    return np.real(np.fft.fft(x * before.astype(dtype), 2 * m)[..., :n] * after.astype(dtype))


def _trigonometric(
    name: str, x: Array, kind: Any, n: Any, axis: int, norm: Any, orthogonalize: Any
) -> Array:
    if is_complex(x):
        real, imag = (
            _trigonometric(name, part, kind, n, axis, norm, orthogonalize)
            for part in (x.real, x.imag)
        )
        return real + 1j * imag
    check_choice("type", kind, 1, 2, 3, 4)
    check_choice("norm", norm, None, *OPPOSITE)
    is_sine, is_inverse, norm = "dst" in name, name.startswith("i"), norm or "backward"
    n = x.shape[axis] if n is None else as_int(n, "A transform's size")
    if n < (least := 2 if kind == 1 and not is_sine else 1):
        raise ArgumentValueError(
            f"This {name} cannot have {n} points.", f"Give it {least} or more."
        )
    if is_inverse:
        kind, norm = {2: 3, 3: 2}.get(kind, kind), OPPOSITE[norm]
    # The matrix is orthogonal once the ends that count once are weighted by √2.
    ends = np.ones(n)
    if norm == "ortho" if orthogonalize is None else orthogonalize:
        ends[{1: [] if is_sine else [0, -1], 4: []}.get(kind, [-1 if is_sine else 0])] = 2**0.5
    period = 2 * (n + (1 if is_sine else -1) * (kind == 1))
    scale = period ** -{"backward": 0.0, "ortho": 0.5, "forward": 1.0}[norm]
    x = np.moveaxis(_fft.fitted(x, axis, n), axis, -1)
    x = _by_fft(x if kind == 2 else x * ends.astype(x.dtype), is_sine, kind)
    return np.moveaxis(x * (scale if kind == 3 else (scale / ends).astype(x.dtype)), -1, axis)


def _trigonometric_along_one(name: str) -> Callable[..., Array]:
    def transform(
        x: Array, type: Any = 2, n: Any = None, axis: Any = -1, norm: Any = None,
        overwrite_x: bool = False, workers: Any = None, orthogonalize: Any = None,
    ) -> Array:  # fmt: skip
        x = as_float(strong(x))
        return _trigonometric(name, x, type, n, as_axis(axis, x.ndim), norm, orthogonalize)

    return transform


def _trigonometric_along_several(name: str) -> Callable[..., Array]:
    def transform(
        x: Array, type: Any = 2, s: Any = None, axes: Any = None, norm: Any = None,
        overwrite_x: bool = False, workers: Any = None, orthogonalize: Any = None,
    ) -> Array:  # fmt: skip
        x = as_float(strong(x))
        _check_distinct(axes, x.ndim)
        for n, axis in zip(*_fft.sizes_and_axes(x, s, axes), strict=True):
            x = _trigonometric(name, x, type, n, axis, norm, orthogonalize)
        return x

    return transform


for _name in ("dct", "idct", "dst", "idst"):
    implements(getattr(scipy.fft, _name))(_trigonometric_along_one(_name))
    implements(getattr(scipy.fft, _name + "n"))(_trigonometric_along_several(_name))
