"""Writes FFTs, and convolutions by them, in the transforms that `routines.fft` computes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy

from workbench.ad.decompose import decompose
from workbench.compiler.cpu.routines.fft import radices
from workbench.core.graph import Graph
from workbench.core.node import Node
from workbench.core.op import Op
from workbench.core.values import Shape, Value, complex_dtype, is_complex
from workbench.ops.complex_parts import imag, make_complex, real
from workbench.ops.convolve_nd import Window, convolve_nd, fft_lengths
from workbench.ops.declare import zeros
from workbench.ops.elementwise import cast, where
from workbench.ops.fourier import TRANSFORMS, copies, fftn, ifftn, irfftn, rfftn, scale_of
from workbench.ops.index import assign, index


def replacement(node: Node) -> Graph | None:
    """The graph that takes the place of a node, or None if it needs none."""
    op, x = node.op, node.operands[0] if node.operands else None
    composed: Callable[..., Value]
    if op is convolve_nd and node.params["method"] == "fft":
        if any(0 in each.shape for each in node.operands):
            return None
        composed = _convolved
    elif op not in TRANSFORMS or x is None:
        return None
    elif len(node.params["axes"]) > 1 or is_complex(x) == (op is rfftn):
        composed = functools.partial(_by_axes, op)
    elif radices(*node.params["s"]) is None:
        composed = functools.partial(_by_chirps, op)
    else:
        return None
    return decompose(replace(node, op=replace(op, decomposition=composed)))


def _resized(x: Value, sizes: dict[int, int]) -> Value:
    """`x`, cut or padded with zeros to these sizes along some axes."""
    shape = list(x.shape)
    for axis, size in sizes.items():
        shape[axis] = size
    key = tuple(map(range, map(min, shape, x.shape)))
    part = index(x, key=key)
    return (
        part if part.shape == tuple(shape) else assign(zeros(tuple(shape), x.dtype), part, key=key)
    )


def _convolved(x: Value, y: Value, window: Window, method: str) -> Value:
    if lengths := fft_lengths(x, y, window):
        forward, back = (fftn, ifftn) if is_complex(x) else (rfftn, irfftn)
        axes = tuple(axis - x.ndim for axis in lengths)
        params = {"s": tuple(lengths.values()), "axes": axes, "norm": "backward"}
        x, y = (forward(_resized(each, lengths), **params) for each in (x, y))
        z = back(x * y, **params)
    else:
        z = x * y
    return index(z, key=tuple(part or range(n) for part, n in zip(window, z.shape, strict=True)))


def _by_axes(op: Op, x: Value, s: Shape, axes: Shape, norm: str) -> Value:
    whole, is_real = ifftn if op in (ifftn, irfftn) else fftn, not is_complex(x)
    steps = list(zip([*[whole] * (len(s) - 1), op], s, axes, strict=True))
    x = x if op is rfftn else cast(x, complex_dtype(x.dtype))
    for transform, n, axis in steps if op is irfftn else reversed(steps):
        x = transform(x, s=(n,), axes=(axis,), norm=norm)
    if op is irfftn or not is_real:
        return x
    return _exactly_real(x, s, axes, 0.0 if op is rfftn else -0.0)


def _by_chirps(op: Op, x: Value, s: Shape, axes: Shape, norm: str) -> Value:
    """Bluestein's method. With 2 j k = j² + k² - (k - j)², the transform is a convolution."""
    (n,), (axis,), dtype = s, axes, complex_dtype(x.dtype)
    size, sign = scipy.fft.next_fast_len(2 * n - 1, True), 1 if op in (ifftn, irfftn) else -1
    chirp = np.exp(sign * 1j * math.pi * (np.arange(n) ** 2 % (2 * n)) / n)
    wrapped = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()

    def along(vector: np.ndarray) -> np.ndarray:
        return vector.astype(dtype).reshape((-1,) + (1,) * (-1 - axis))

    if op is irfftn:  # The real part of each term stands for its conjugate too.
        x = x * copies(x, s, axes)
    params = {"s": (size,), "axes": axes, "norm": "backward"}
    x = _resized(cast(x, dtype) * along(chirp[: x.shape[axis]]), {axis: size})
    x = ifftn(fftn(x, **params) * along(scipy.fft.fft(wrapped)), **params)
    kept = n // 2 + 1 if op is rfftn else n
    x = _resized(x, {axis: kept}) * along(scale_of(op, n, norm) * chirp[:kept])
    return real(x) if op is irfftn else _exactly_real(x, s, axes, 0.0) if op is rfftn else x


def _exactly_real(spectrum: Value, s: Shape, axes: Shape, zero: float) -> Value:
    """Give SciPy's `zero` to the imaginary part where a real signal's spectrum is real.

    That is at the frequencies 0 and n / 2. The sign chooses between the angles π and -π.
    """
    is_real = np.True_
    for n, axis in zip(s, axes, strict=True):
        frequencies = np.arange(spectrum.shape[axis]).reshape((-1,) + (1,) * (-1 - axis))
        is_real = is_real & (2 * frequencies % n == 0)
    parts = imag(spectrum)
    return make_complex(real(spectrum), where(is_real, parts.dtype.type(zero), parts))
