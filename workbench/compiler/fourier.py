"""Writes a small FFT as matrix products, which a plan computes without returning to Python.

This is Cooley and Tukey's method. A signal of n = r m points is taken as an r × m matrix. Its
columns are transformed by one product, each entry is turned by a root of unity, and then its rows
are transformed in the same way.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from workbench.ad.decompose import decompose
from workbench.core.graph import Graph
from workbench.core.node import Node
from workbench.core.values import Shape, Value, complex_dtype, is_complex
from workbench.ops import fourier
from workbench.ops.complex_parts import imag, make_complex, real
from workbench.ops.declare import zeros
from workbench.ops.elementwise import cast, where
from workbench.ops.index import index
from workbench.ops.linalg import matmul
from workbench.ops.shape import concatenate, reshaped, transpose

#: Beyond these, SciPy is quicker in spite of Python. For real signals it does half the work.
_MOST_ELEMENTS, _MOST_REAL_ELEMENTS, _LONGEST, _LARGEST_PRIME = 2**15, 2**13, 2**12, 64
_LARGEST_RADIX = 16


def as_products(node: Node) -> Graph | None:
    """The graph that takes the place of a small transform, or None for another."""
    size = max(math.prod(x.shape) for x in (*node.operands, *node.results))
    most = (
        _MOST_ELEMENTS
        if all(map(is_complex, (*node.operands, *node.results)))
        else _MOST_REAL_ELEMENTS
    )
    if not 0 < size <= most or not all(n <= _LONGEST and _is_smooth(n) for n in node.params["s"]):
        return None

    def composed(x: Value, s: Shape, axes: Shape, norm: str) -> Value:
        is_inverse, last = node.op in (fourier.ifftn, fourier.irfftn), axes[-1] % x.ndim
        power = {"backward": is_inverse, "ortho": 0.5, "forward": not is_inverse}[norm]
        x, scale = cast(x, complex_dtype(x.dtype)), math.prod(s) ** -float(power)
        if node.op is fourier.irfftn:  # The real part of each term stands for its conjugate too.
            rest = (*x.shape[:last], s[-1] - x.shape[last], *x.shape[last + 1 :])
            x = concatenate(x * fourier.copies(x, s, axes), zeros(rest, x.dtype), axis=last)
        for axis in reversed(axes):
            shape = x.shape
            x = reshaped(x, (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis:][1:])))
            x, scale = reshaped(_along_middle(x, 1 if is_inverse else -1, scale), shape), 1
            if node.op is fourier.rfftn and axis == axes[-1]:
                x = index(x, key=tuple(map(range, node.results[0].shape)))
        if node.op is fourier.irfftn:
            return real(x)
        if is_complex(node.operands[0]):
            return x
        return _exactly_real(x, s, axes, 0.0 if node.op is fourier.rfftn else -0.0)

    return decompose(replace(node, op=replace(node.op, decomposition=composed)))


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


def _radix(n: int) -> int:
    """A factor of n, such that few products are needed and they are of about one size."""
    if n <= _LARGEST_RADIX:
        return n
    factors = [r for r in range(2, min(n, _LARGEST_PRIME) + 1) if n % r == 0]
    even = n ** (1 / math.ceil(math.log(n, _LARGEST_RADIX) - 1e-9))
    return min(factors, key=lambda r: abs(math.log(r / even)), default=0)


def _is_smooth(n: int) -> bool:
    return n == 1 or ((radix := _radix(n)) > 0 and _is_smooth(n // radix))


def _roots(rows: int, columns: int, n: int, sign: int) -> np.ndarray:
    """exp(± 2πi jk / n), which is exact at quarter turns."""
    quarters, rest = np.divmod(4 * (np.outer(range(rows), range(columns)) % n), n)
    turns = np.array([1, sign * 1j, -1, -sign * 1j])[quarters]
    return turns * np.exp(sign * 0.5j * np.pi * rest / n)


def _along_middle(x: Value, sign: int, scale: float) -> Value:
    """`scale` times the transform along the second of three axes."""
    before, n, after = x.shape
    m = n // (r := _radix(n))
    matrix = (scale * _roots(r, r, r, sign)).astype(x.dtype)
    if m == after == 1:
        return matmul(reshaped(x, (before, n)), matrix)
    x = matmul(matrix, reshaped(x, (before, r, m * after)))
    if m == 1:
        return x
    x = transpose(reshaped(x, (before, r, m, after)), axes=(0, 2, 1, 3))
    x = x * _roots(m, r, n, sign).astype(x.dtype)[:, :, None]
    return _along_middle(reshaped(x, (before, m, r * after)), sign, 1)
