"""The kernel of a matrix product: tiles of the result that stay in registers.

BLAS copies both operands into a layout of its own and wakes its threads, which takes longer than a
small product does. This reads the left operand in place, with any strides. Each element is the
sum of its terms in order, so how the result is cut into tiles or blocks changes no bit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from workbench.compiler.cpu.ir import Code, Lanes, Pointer, Variable, fma, where
from workbench.compiler.cpu.processor import lanes_of, registers
from workbench.compiler.program import Step, View
from workbench.core.values import is_complex

#: The terms that are summed before they go to the result. It keeps a long sum accurate, and a
#: panel of the right operand, the columns of one tile, in the L1 cache.
DEPTH = 256
#: The arguments of a product whose right operand lies in memory panel by panel, whatever the
#: strides of its view. Each has the `panel_width`, but for the last.
PACKED = (1,)
#: A panel that spans more bytes than this is first packed into consecutive memory.
PACK_FROM = 32 * 1024


class Tiles(NamedTuple):
    """Describes the kernel of ``out = x @ y``, or ``+=``, for tiles of one width.

    The first `tall` rows go in tiles of the first of the `heights`. Any others go in tiles of the
    second, which is one less, so that any number of rows is covered evenly.
    """

    dtype: np.dtype
    heights: tuple[int, ...]
    width: int
    #: The numbers in one of the processor's vectors.
    lanes: int
    #: Whether it first copies each panel of the right operand into consecutive memory.
    packs: bool

    def write(self, code: Code) -> None:
        out, x, y = (code.view(k, self.dtype) for k in range(3))
        tall, rows, columns, depth, accumulates = (code.argument() for _ in range(5))
        out_row, x_row, x_step, y_row, y_column = (code.argument() for _ in range(5))
        starts = code.word(0), tall
        with code.loop(depth, step=DEPTH) as first:
            terms = where(depth - first < DEPTH, depth - first, DEPTH)
            adds = (accumulates != 0) | (first != 0)
            with code.loop(columns, step=self.width) as column:
                panel = y + (first * y_row + column * y_column)
                right = self._packed(panel, y_row, terms) if self.packs else (panel, y_row)
                for height, start, stop in zip(self.heights, starts, (tall, rows), strict=False):
                    with code.loop(stop, start, step=height) as row:
                        left = x + (row * x_row + first * x_step), x_row, x_step
                        sums = self._tile(height, terms, *left, *right)
                        self._store(sums, out + (row * out_row + column), out_row, adds)

    def _packed(self, panel: Pointer, y_row: Lanes, terms: Lanes) -> tuple[Pointer, Lanes]:
        packed = panel.code.scratch(self.dtype, DEPTH * self.width)
        with panel.code.loop(terms) as k:
            for offset, size in self._vectors():
                (packed + (k * self.width + offset)).store(
                    (panel + (k * y_row + offset)).load(size)
                )
        return packed, panel.code.word(self.width)

    def _vectors(self) -> list[tuple[int, int]]:
        """The offset and the width of each vector in a row of a tile."""
        return [(i, min(self.lanes, self.width - i)) for i in range(0, self.width, self.lanes)]

    def _tile(
        self,
        height: int,
        terms: Lanes,
        x: Pointer,
        x_row: Lanes,
        x_step: Lanes,
        y: Pointer,
        y_row: Lanes,
    ) -> list[list[Variable]]:
        """The sums of `terms` products, for each row and vector of one tile."""
        code = x.code
        sums = [
            [Variable(code.constant(0, self.dtype, size)) for _, size in self._vectors()]
            for _ in range(height)
        ]
        with code.loop(terms) as k:
            column, line = x + k * x_step, y + k * y_row
            right = [(line + offset).load(size) for offset, size in self._vectors()]
            for i, row in enumerate(sums):
                left = (column + x_row * i).load()
                for total, vector in zip(row, right, strict=True):
                    total.set(fma(left.repeated(vector.width), vector, total.get()))
        return sums

    def _store(self, sums: list[list[Variable]], out: Pointer, out_row: Lanes, adds: Lanes) -> None:
        targets = [
            (total, out + out_row * i + offset, size)
            for i, row in enumerate(sums)
            for total, (offset, size) in zip(row, self._vectors(), strict=True)
        ]
        with out.code.when(adds):
            for total, pointer, size in targets:
                total.set(pointer.load(size) + total.get())
        for total, pointer, _ in targets:
            pointer.store(total.get())


def panel_width(dtype: np.dtype) -> int:
    """The columns of a usual tile. Complex numbers take a register for each part."""
    return lanes_of(dtype) * (1 if dtype.kind == "c" else 2)


def for_step(step: Step) -> list[tuple[Tiles, list[View], list[int]]]:
    """A kernel, its views and its arguments for each width of tile that the step needs."""
    out, x, y = step.views
    (rows, columns, depth), dtype = out.shape[-3:], out.dtype
    lanes, parts, usual = lanes_of(dtype), 1 + is_complex(out), panel_width(dtype)
    is_packed, calls = step.arguments == PACKED, []
    # A tile of few rows is wide, so that it still has sums enough to keep the processor busy.
    widths = [] if is_packed else [4 * usual] * (rows == 1) + [2 * usual] * (rows <= 3)
    widths += [usual, columns % usual]
    end = 0
    for width in filter(None, widths):
        first, length = end, (columns - end) // width * width
        end += length
        if not length:
            continue
        # The registers hold the tile, a row of the right operand and a number of the left.
        tiles = -(-rows // (8 if parts * width <= lanes or registers()[0] > 16 else 6))
        height = -(-rows // tiles)
        tall = (rows - tiles * (height - 1)) * height
        y_row, y_column = (width, depth) if is_packed else (y.strides[-1], 1)
        packs = tiles > 2 and min(depth, DEPTH) * abs(y_row) * dtype.itemsize > PACK_FROM
        views = [out._replace(offset=out.offset + first), x]
        views.append(y._replace(offset=y.offset + first * y_column))
        strides = out.strides[-3], x.strides[-3], x.strides[-1], y_row, y_column
        arguments = [tall, rows, length, depth, step.accumulates, *strides]
        calls.append(
            (
                Tiles(dtype, (height, height - 1)[: 1 + (tall < rows)], width, lanes, packs),
                views,
                arguments,
            )
        )
    return calls
