"""Chooses, from shapes and strides alone, how the CPU multiplies two matrices.

It takes the cheapest by estimate of: elementwise products and a sum; `tiles` for x y; and `tiles`
for (yᵀ xᵀ)ᵀ. The largest products go to BLAS instead.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from workbench.compiler.cpu import blas, tiles
from workbench.compiler.cpu.blocks import is_cut_along_depth
from workbench.compiler.cpu.routines.linear_algebra import TINY
from workbench.compiler.cpu.routines.routine import Routine, joined
from workbench.compiler.cpu.routines.tiny_matrices import write_product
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
from workbench.compiler.program import View
from workbench.core.values import is_complex, is_inexact

#: Up to this many multiplications, a product is elementwise work, which can be fused.
_TINY = 32
#: BLAS is the faster once no side is shorter than this, or than half of it for complex numbers.
_FOR_BLAS = 1280
#: From these sizes on, it pays to copy the right operand, and the left, into a better layout.
_MANY_ROWS, _MANY_COLUMNS = 192, 96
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


def product(emitter: Emitter, x: View, y: View, into: View | None) -> View:
    (rows, depth), columns = x.shape[-2:], y.shape[-1]
    if x.dtype.kind == "b":  # A count of ones never rounds to zero.
        counts = product(emitter, emitter.cast(x, _COUNT), emitter.cast(y, _COUNT), None)
        return _added(emitter, emitter.cast(counts, x.dtype), into)
    is_stack = math.prod(x.shape[:-2]) >= LANES and any(y.strides[:-2])
    if is_stack and max(rows, depth, columns) <= TINY:
        return _added(emitter, _in_registers(emitter, x, y), into)
    plain = _cycles_by_tiles(x, y)
    as_transposes = 1.5 * _cycles_by_tiles(transposed(y), transposed(x))
    is_tiny = rows * columns * depth <= _TINY and x.size == rows * depth
    if is_tiny or _cycles_by_sums(x, y) < min(plain, as_transposes):
        out = _by_sums(emitter, x, y)
    elif as_transposes < plain:
        out = transposed(
            _by_tiles(emitter, transposed(y), transposed(x), into and transposed(into))
        )
    else:
        out = _by_tiles(emitter, x, y, into)
    return _added(emitter, out, into)


def _added(emitter: Emitter, out: View, into: View | None) -> View:
    return out if into is None or into == out else emitter.map_into(into, ADD, (into, out))


def _in_registers(emitter: Emitter, x: View, y: View) -> View:
    out = View.new((*x.shape[:-1], y.shape[-1]), x.dtype)
    routine = Routine(write_product, 1 + 0.4 * math.prod(x.shape[-2:]), is_fixed=True)
    views = [joined(emitter, each, len(x.shape) - 2) for each in (out, x, y)]
    emitter.emit("matmul", views, routine=routine)
    return out


def _by_sums(emitter: Emitter, x: View, y: View) -> View:
    operands = _as_loops(x, y)
    shape = operands[0].shape
    terms = emitter.map(MULTIPLY, operands, shape, x.dtype)
    return reshaped(emitter.fold(SUM, terms, [len(shape) - 1]), shape[:-1])


def _with_contiguous_rows(emitter: Emitter, view: View) -> View:
    """The matrices with contiguous rows. A weight is copied once for all its uses."""
    if _has_contiguous_rows(view):
        return view
    copies = emitter.derived(view.buffer)
    if view not in copies:
        rank = len(view.shape)
        axes = [i for i in range(rank) if view.strides[i] or i == rank - 1]
        copies[view] = laid_out(view.shape, view.dtype, axes)
        emitter.copy(view.with_axes(axes), copies[view].with_axes(axes))
    return copies[view]


def _packed(emitter: Emitter, y: View) -> View:
    """One matrix, panel by panel as `tiles` reads it. A weight is copied once for all its uses."""
    known, (depth, columns) = emitter.derived(y.buffer), y.shape[-2:]
    matrix = y.with_axes([-2, -1])
    if (key := ("packed", matrix)) not in known:
        known[key], width = View.new((depth, columns), y.dtype), tiles.panel_width(y.dtype)
        whole, rest = divmod(columns, width)
        for first, count, size in ((0, whole, width), (whole * width, 1, rest)):
            shape, (down, across) = (count, depth, size), matrix.strides
            given = matrix.restrided(shape, first * across, (size * across, down, across))
            emitter.copy(given, known[key].restrided(shape, first * depth, (depth * size, size, 1)))
    return broadcast(known[key], y.shape)


def _row_bytes(y: View) -> int:
    """From one row to the next, once they are contiguous."""
    return (abs(y.strides[-2]) if _has_contiguous_rows(y) else y.shape[-1]) * y.dtype.itemsize


def _is_scattered(view: View, axis: int) -> bool:
    """Whether the numbers that a tile reads along the depth take much more cache than they fill."""
    terms = min(view.shape[axis], tiles.DEPTH)
    return terms * abs(view.strides[axis]) * view.dtype.itemsize > tiles.PACK_FROM


def _by_tiles(emitter: Emitter, x: View, y: View, into: View | None) -> View:
    shape, depth = (*x.shape[:-1], y.shape[-1]), x.shape[-1]
    accumulates = into is not None and _has_contiguous_rows(into)
    out = into if into and accumulates else View.new(shape, x.dtype)
    is_large = min(*x.shape[-2:], y.shape[-1]) * (1 + is_complex(x)) >= _FOR_BLAS
    for_blas = is_large and is_inexact(x) and all(map(blas.layout, (out, x, y)))
    # Blocks then cut the rows, and each reads all of y.
    rows = math.prod(shape[:-1])
    is_deep = is_cut_along_depth((rows, shape[-1]), depth, x.strides[-1] != 1)
    is_tall = rows >= _MANY_ROWS and not (for_blas or is_deep or any(y.strides[:-2]))
    if is_tall and shape[-1] >= _MANY_COLUMNS and x.strides[-2] == 1 and _is_scattered(x, -1):
        x = emitter.copy(x, View.new(x.shape, x.dtype))
    packs = is_tall and min(depth, tiles.DEPTH) * _row_bytes(y) > tiles.PACK_FROM
    if not for_blas:
        y = _packed(emitter, y) if packs else _with_contiguous_rows(emitter, y)
    x, y = _as_loops(x, y)
    views = _stacked((out.restrided(x.shape, 0, (*out.strides, 0)), x, y), for_blas)
    kind, arguments = "blas" if for_blas else "product", tiles.PACKED if packs else ()
    emitter.emit(kind, views, accumulates=accumulates, arguments=arguments)
    return out
