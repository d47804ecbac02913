"""The choices in lowering that are the CPU's own: which operators have which routine."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from workbench.compiler.cpu import fourier, products
from workbench.compiler.cpu.expressions import takes_complex
from workbench.compiler.cpu.routines import (
    convolution,
    fft,
    indexing,
    linear_algebra,
    sequences,
    transposing,
)
from workbench.compiler.emitter import Emitter
from workbench.compiler.program import View
from workbench.core.graph import Graph
from workbench.core.interpreter import OPS
from workbench.core.node import Node
from workbench.core.op import Fold, Map

#: By an operator's name: gets the emitter, the node and its operands, and may give None.
_ROUTINES: dict[str, Callable[..., View | None]] = {
    "take": indexing.take,
    "argsort": sequences.argsort,
    "searchsorted": sequences.searchsorted,
    **dict.fromkeys(("check_index", "check_bounds"), indexing.check),
    **dict.fromkeys(("cumsum", "argmax", "argmin"), sequences.along_axis),
    **dict.fromkeys(("convolve", "convolve_nd"), convolution.direct),
    **dict.fromkeys(("fftn", "ifftn", "rfftn", "irfftn"), fft.transform),
    **dict.fromkeys(linear_algebra.FACTORISATIONS, linear_algebra.factorisation),
    **dict.fromkeys(("eigh", "eigvalsh", "svd", "svdvals", "qr"), linear_algebra.by_lapack),
}


@functools.lru_cache(maxsize=1024)
def _takes_complex(scalar: Map | Fold, dtype: np.dtype) -> bool:
    return takes_complex(scalar.term(dtype))


class CpuEmitter(Emitter):
    scatters_in_any_layout = True

    def compiles(self, scalar: Map | Fold, dtype: np.dtype) -> bool:
        if dtype.kind == "c":
            return _takes_complex(scalar, dtype)
        return super().compiles(scalar, dtype)

    def copy(self, view: View, out: View | None = None) -> View:
        out = out or self.new(view.shape, view.dtype)
        return out if transposing.copy(self, view, out) else super().copy(view, out)

    def replacement(self, node: Node) -> Graph | None:
        return fourier.replacement(node)

    def routine(self, node: Node, operands: Sequence[View]) -> View | None:
        lower = _ROUTINES.get(name := node.op.name)
        # A callback's operator may have any name.
        return lower(self, node, *operands) if lower and OPS.get(name) is node.op else None

    def scatter(self, node: Node, x: View, rows: View, updates: View) -> None:
        indexing.scatter(self, node, x, rows, updates)

    def product(self, x: View, y: View, into: View | None) -> View:
        return products.product(self, x, y, into)
