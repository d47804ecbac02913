"""Writes an FFT as transforms along single axes, for which a plan has a kernel."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from workbench.ad.decompose import decompose
from workbench.core.graph import Graph
from workbench.core.node import Node
from workbench.core.values import Shape, Value, complex_dtype, is_complex
from workbench.ops.complex_parts import imag, make_complex, real
from workbench.ops.elementwise import cast, where
from workbench.ops.fourier import fftn, ifftn, irfftn, rfftn


def by_axes(node: Node) -> Graph | None:
    """The graph that takes the place of a transform, or None if it needs none."""
    op, is_real = node.op, not is_complex(node.operands[0])
    if len(node.params["axes"]) == 1 and is_real == (op is rfftn):
        return None

    def composed(x: Value, s: Shape, axes: Shape, norm: str) -> Value:
        whole = ifftn if op in (ifftn, irfftn) else fftn
        steps = list(zip([*[whole] * (len(s) - 1), op], s, axes, strict=True))
        x = x if op is rfftn else cast(x, complex_dtype(x.dtype))
        for transform, n, axis in steps if op is irfftn else reversed(steps):
            x = transform(x, s=(n,), axes=(axis,), norm=norm)
        if op is irfftn or not is_real:
            return x
        return _exactly_real(x, s, axes, 0.0 if op is rfftn else -0.0)

    return decompose(replace(node, op=replace(op, decomposition=composed)))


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
