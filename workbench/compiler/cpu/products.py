"""Chooses, from shapes and strides alone, how the CPU multiplies two matrices.

It takes the cheapest by estimate of: elementwise products and a sum; `tiles` for x y; and `tiles`
for (yᵀ xᵀ)ᵀ. The largest products go to BLAS instead.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from workbench.compiler.cpu import blas
from workbench.compiler.cpu.abi import SMALL_MATRIX
from workbench.compiler.cpu.expressions import takes_complex
from workbench.compiler.emitter import (
    ADD,
    MULTIPLY,
    SUM,
    Emitter,
    broadcast,
    laid_out,
    reshaped,
    transposed,
)
from workbench.compiler.loops import LANES, merged
from workbench.compiler.program import Buffer, View
from workbench.core.interpreter import OPS
from workbench.core.node import Node
from workbench.core.op import Fold, Map
from workbench.core.values import is_inexact
from workbench.ops.declare import broadcast_shapes

#: Up to this many multiplications, a product is elementwise work, which can be fused.
_TINY = 32
#: BLAS is the faster once no side is shorter than this.
_FOR_BLAS = 640
#: The operators that have a kernel for small matrices. It may stop, and leave its step to Python.
FACTORISATIONS = ("solve", "inv", "det", "slogdet", "cofactors", "cholesky", "triangular_solve")
#: Booleans are multiplied as counts of this dtype.
_COUNT = np.dtype(np.float32)


def _has_contiguous_rows(view: View) -> bool:
    return view.strides[-1] == 1 or view.shape[-1] == 1


def _as_loops(x: View, y: View) -> tuple[View, View]:
    """Both operands along the loops: the stack, rows, columns and depth."""
    shape = (*x.shape[:-1], y.shape[-1], x.shape[-1])
    return (
        x.restrided(shape, 0, (*x.strides[:-1], 0, x.strides[-1])),
        y.restrided(shape, 0, (*y.strides[:-2], 0, y.strides[-1], y.strides[-2])),
    )


def _cycles_by_tiles(x: View, y: View) -> float:
    (rows, depth), columns = x.shape[-2:], y.shape[-1]
    vectors = math.ceil(columns * x.dtype.itemsize / 32)
    stack = math.prod(x.shape[:-2])
    if not any(y.strides[:-2]):  # The whole stack is then one product.
        stack, rows = 1, stack * rows
    # A multiply-add takes four cycles, so it takes eight sums at once to keep the processor busy.
    each = max(rows * vectors / 2, 4 * math.ceil(vectors / 2))
    return stack * (50 + depth * each) + (0 if _has_contiguous_rows(y) else y.distinct_size)


def _cycles_by_sums(x: View, y: View) -> float:
    """For elementwise products, summed along the depth."""
    outputs, depth = math.prod(x.shape[:-1]) * y.shape[-1], x.shape[-1]
    if depth >= LANES and x.strides[-1] in (0, 1) and y.strides[-2] in (0, 1):
        return outputs * (5 + depth * x.dtype.itemsize / 24)
    return outputs * depth * 1.5


def _stacked(views: Sequence[View], keeps_rows: bool) -> list[View]:
    """The views with the stack's axes merged into as few loops as can be.

    If the whole stack has one right operand, it merges with the rows too, unless `keeps_rows`.
    """
    rows = len(views[0].shape) - 3
    outer = merged(views, range(rows + 1), rows if keeps_rows else None)
    # Single rows leave no axis. The stack's last takes its place if it has just one right operand.
    has_rows = views[0].shape[rows] > 1 or outer[2].strides[-1:] == (0,)
    inner = range(rows + has_rows, rows + 3)
    pairs = zip(outer, (view.with_axes(inner) for view in views), strict=True)
    return [a.restrided(a.shape + b.shape, 0, a.strides + b.strides) for a, b in pairs]


@functools.lru_cache(maxsize=1024)
def _takes_complex(scalar: Map | Fold, dtype: np.dtype) -> bool:
    return takes_complex(scalar.term(dtype))


class CpuEmitter(Emitter):
    def __init__(self) -> None:
        super().__init__()
        #: The copies that `_with_contiguous_rows` has made of each buffer's views.
        self._copies: dict[Buffer, dict[View, View]] = {}

    def forget(self, buffer: Buffer | None = None) -> None:
        if buffer is None:
            self._copies = {}
        else:
            self._copies.pop(buffer, None)

    def compiles(self, scalar: Map | Fold, dtype: np.dtype) -> bool:
        return (
            _takes_complex(scalar, dtype) if dtype.kind == "c" else super().compiles(scalar, dtype)
        )

    def factorisation(self, node: Node, operands: Sequence[View]) -> View | None:
        name, (result,) = node.op.name, node.results
        if OPS.get(name) is not node.op or name not in FACTORISATIONS or result.dtype.kind != "f":
            return None
        sizes = [x.shape[-1] for x in operands]
        if max(sizes) > SMALL_MATRIX or (name == "cofactors" and len(operands) > 1):
            return None
        stack = broadcast_shapes(name, *(x.shape[:-2] for x in operands))
        if 0 in sizes or 0 in stack:
            return None
        whole = [self.dense(broadcast(x, stack + x.shape[-2:])) for x in operands]
        flags = [int(node.params[key]) for key in ("lower", "unit") if key in node.params]
        out = View.new(result.shape, result.dtype)
        self.emit(name, (out, *whole), arguments=(math.prod(stack), *sizes, *flags))
        return out

    def product(self, x: View, y: View, into: View | None) -> View:
        (rows, depth), columns = x.shape[-2:], y.shape[-1]
        if x.dtype.kind == "b":  # A count of ones never rounds to zero.
            counts = self.product(self.cast(x, _COUNT), self.cast(y, _COUNT), None)
            return self._added(self.cast(counts, x.dtype), into)
        plain = _cycles_by_tiles(x, y)
        as_transposes = 1.5 * _cycles_by_tiles(transposed(y), transposed(x))
        is_tiny = rows * columns * depth <= _TINY and x.size == rows * depth
        if is_tiny or _cycles_by_sums(x, y) < min(plain, as_transposes):
            out = self._by_sums(x, y)
        elif as_transposes < plain:
            out = transposed(
                self._by_tiles(transposed(y), transposed(x), into and transposed(into))
            )
        else:
            out = self._by_tiles(x, y, into)
        return self._added(out, into)

    def _added(self, out: View, into: View | None) -> View:
        return out if into is None or into == out else self.map_into(into, ADD, (into, out))

    def _by_sums(self, x: View, y: View) -> View:
        operands = _as_loops(x, y)
        shape = operands[0].shape
        terms = self.map(MULTIPLY, operands, shape, x.dtype)
        return reshaped(self.fold(SUM, terms, [len(shape) - 1]), shape[:-1])

    def _with_contiguous_rows(self, view: View) -> View:
        """The matrices with contiguous rows. A weight is copied once for all its uses."""
        if _has_contiguous_rows(view):
            return view
        copies = self._copies.setdefault(view.buffer, {})
        if view not in copies:
            rank = len(view.shape)
            axes = [i for i in range(rank) if view.strides[i] or i == rank - 1]
            copies[view] = laid_out(view.shape, view.dtype, axes)
            self.copy(view.with_axes(axes), copies[view].with_axes(axes))
        return copies[view]

    def _by_tiles(self, x: View, y: View, into: View | None) -> View:
        shape = (*x.shape[:-1], y.shape[-1])
        accumulates = into is not None and _has_contiguous_rows(into)
        out = into if into and accumulates else View.new(shape, x.dtype)
        is_large = min(*x.shape[-2:], y.shape[-1]) >= _FOR_BLAS
        for_blas = is_large and is_inexact(x) and all(map(blas.layout, (out, x, y)))
        x, y = _as_loops(x, y if for_blas else self._with_contiguous_rows(y))
        views = (out.restrided(x.shape, 0, (*out.strides, 0)), x, y)
        self.emit(
            "blas" if for_blas else "product", _stacked(views, for_blas), accumulates=accumulates
        )
        return out
