"""Copies that transpose. A map would read one number at a time; this shuffles squares of them."""

from __future__ import annotations

from workbench.compiler.cpu.ir import Code, Lanes, minimum
from workbench.compiler.cpu.processor import lanes_of
from workbench.compiler.cpu.routines.routine import Array, Routine, by_panels
from workbench.compiler.emitter import COPY, Emitter, transposed
from workbench.compiler.loops import LANES, memory_order, merged
from workbench.compiler.program import View

#: A copy of fewer elements is left to a map.
_LEAST = 1024
_CACHE_LINE = 64


def _transposed(lines: list[Lanes]) -> list[Lanes]:
    """Each round interleaves the first half of the lines with the second."""
    half = (n := len(lines)) // 2
    orders = [[i + j for i in range(k, k + half) for j in (0, n)] for k in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(lines[:half], lines[half:], strict=True)
        lines = [a.shuffled(order, b) for a, b in pairs for order in orders]
    return lines


def _write(code: Code, out: Array, x: Array, side: int) -> None:
    """``out[i] = x[i].T``. The last squares of a matrix overlap those before them."""
    count, rows, columns = map(code.word, out.shape)
    with (
        code.loop(count) as entry,
        code.loop(columns, step=side) as j,
        code.loop(rows, step=side) as i,
    ):
        row, column = minimum(i, rows - side), minimum(j, columns - side)
        lines = [x.load(side, entry, column + k, row) for k in range(side)]
        for k, line in enumerate(_transposed(lines)):
            out.store(line, entry, row + k, column)


def copy(emitter: Emitter, view: View, out: View) -> bool:
    """Emit the copy, if it transposes large matrices of real numbers. Say whether it does."""
    if out.size < _LEAST or view.shape != out.shape or view.dtype != out.dtype:
        return False
    if out.dtype.kind != "f":
        return False
    views = merged([out, view], memory_order([out]))
    if len(views[0].shape) == 2:
        views = tuple(x.restrided((1, *x.shape), 0, (0, *x.strides)) for x in views)
    new, old = views
    if (
        len(new.shape) != 3
        or min(new.shape[1:]) < LANES
        or not new.strides[2] == 1 == old.strides[1]
    ):
        return False
    height, side = _CACHE_LINE // out.dtype.itemsize, min(LANES, lanes_of(out.dtype))
    for part, given in by_panels([transposed(new), transposed(old)], height):
        if part.shape[2] < side:
            emitter.map_into(part, COPY, [given])
            continue
        routine = Routine(_write, 0.06 * part.row.size * out.dtype.itemsize, (side,))
        emitter.emit("copy", (transposed(part), given), routine=routine)
    return True
