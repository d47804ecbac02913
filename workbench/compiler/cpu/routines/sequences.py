"""Routines that go along one axis in order: running sums, extremes, sorts and searches."""

from __future__ import annotations

import math

import numpy as np

from workbench.compiler.cpu.ir import WORD, Code, Lanes, Pointer, Variable, where
from workbench.compiler.cpu.routines.routine import (
    Array,
    Count,
    Routine,
    joined,
    vectors,
    workspace,
)
from workbench.compiler.emitter import Emitter
from workbench.compiler.program import View
from workbench.core.node import Node
from workbench.core.values import is_complex
from workbench.ops import reduce

#: NumPy's unstable sort uses vectors, and is the quicker beyond this length.
_LONGEST_UNSTABLE = 2**12


def _write_cumsum(code: Code, out: Array, x: Array, is_last_axis: bool) -> None:
    count, length, after = out.shape
    with code.loop(count) as i:
        if is_last_axis:
            out[i, 0, 0] = first = x[i, 0, 0]
            total = Variable(first)
            with code.loop(length, start=1) as j:
                total.set((total.get() + x[i, j, 0]).astype(x.dtype))
                out[i, j, 0] = total.get()
            return
        for k, width in vectors(code, after):
            out.store(x.load(width, i, 0, k), i, 0, k)
        with code.loop(length, start=1) as j:
            for k, width in vectors(code, after):
                out.store(out.load(width, i, j - 1, k) + x.load(width, i, j, k), i, j, k)


def _write_extreme(code: Code, out: Array, x: Array, is_largest: bool) -> None:
    count, length, after = x.shape
    with code.loop(count) as i:
        for k, width in vectors(code, after):
            best, place = Variable(x.load(width, i, 0, k)), Variable(code.constant(0, WORD, width))
            with code.loop(length, start=1) as j:
                new, old = x.load(width, i, j, k), best.get()
                # As in NumPy, the first NaN wins.
                wins = (old == old) & ((new > old if is_largest else new < old) | (new != new))
                with code.when(wins.any(), is_rare=True):
                    best.set(where(wins, new, old))
                    place.set(where(wins, j.repeated(width), place.get()))
            out.store(place.get(), i, 0, k)


def along_axis(emitter: Emitter, node: Node, x: View) -> View | None:
    """For `cumsum`, `argmax` and `argmin`."""
    (result,), axis, is_sum = node.results, node.params["axis"], node.op is reduce.cumsum
    if is_complex(x) and not is_sum:  # Kernels have no order for them.
        return None
    x, out = (
        joined(emitter, x, axis, axis + 1, len(x.shape)),
        emitter.new(result.shape, result.dtype),
    )
    count, length, after = x.shape
    kept = length if is_sum else 1
    if is_sum:
        routine = Routine(_write_cumsum, length * after, (after == 1,))
    else:
        routine = Routine(_write_extreme, length * after, (node.op is reduce.argmax,))
    whole = out.restrided((count, kept, after), 0, (kept * after, after, 1))
    emitter.emit(node.op.name, (whole, x), routine=routine)
    return out


def _key(x: Lanes) -> Lanes:
    """A word that sorts as NumPy sorts `x`: with NaN last, and both zeros equal."""
    if x.dtype.kind != "f":
        return x.astype(WORD) ^ -(2**63) if x.dtype == np.uint64 else x.astype(WORD)
    size = abs(x.astype(np.float64)).view(WORD)
    return where(x != x, 2**63 - 1, where(x < 0, -size, size))


def _merge(code: Code, new: Pointer, old: Pointer, start: Lanes, middle: Lanes, end: Lanes) -> None:
    """Merge two sorted runs of (key, position) pairs, whose lengths differ by at most 1.

    It works from both ends at once. Neither can then pass the end of a run, and the processor has
    two independent chains of choices to work on, with no branch to mispredict.
    """
    front, back = [Variable(start), Variable(middle)], [Variable(middle - 1), Variable(end - 1)]

    def move(place: Lanes, heads: list[Variable], step: int) -> None:
        left, right = (head.get() for head in heads)
        takes_left = (old[2 * left] <= old[2 * right]) == (step > 0)
        (new + 2 * place).store((old + 2 * where(takes_left, left, right)).load(2))
        heads[0].set(left + step * takes_left.astype(WORD))
        heads[1].set(right + step * (1 - takes_left.astype(WORD)))

    with code.loop(half := (end - start) >> 1) as i:
        move(start + i, front, 1)
        move(end - 1 - i, back, -1)
    with code.when((end - start) & 1):
        last = where(front[0].get() <= back[0].get(), front[0].get(), front[1].get())
        (new + 2 * (start + half)).store((old + 2 * last).load(2))


def _write_argsort(code: Code, out: Array, x: Array, room: Array, is_stable: bool) -> None:
    """A merge sort. Where NumPy's order of ties is its own, this stops at a tie."""
    (count, length), levels = out.shape, code.argument()

    def pairs(level: Count) -> Pointer:
        return room.start + (level & 1) * 2 * length

    with code.loop(count) as row:
        with code.loop(length) as i:
            pairs(levels)[2 * i], pairs(levels)[2 * i + 1] = _key(x[row, i]), i
        with code.loop(levels) as done:
            level = levels - 1 - done
            with code.loop(code.word(1) << level) as run:
                ends = [((2 * run + k) * length) >> (level + 1) for k in range(3)]
                _merge(code, pairs(level), pairs(level + 1), *ends)
        with code.loop(length) as i:
            out[row, i] = room[0, 2 * i + 1]
        if not is_stable:
            with code.loop(length, start=1) as i:
                code.finish_if(room[0, 2 * i] == room[0, 2 * i - 2])


def argsort(emitter: Emitter, node: Node, x: View) -> View | None:
    length, is_stable = x.shape[-1], bool(node.params["stable"])
    # NumPy sorts small integers by their digits, which is quicker.
    if (
        is_complex(x)
        or x.dtype.itemsize < 4
        or length > (2**30 if is_stable else _LONGEST_UNSTABLE)
    ):
        return None
    out, x = View.new(x.shape, WORD), joined(emitter, x, len(x.shape) - 1)
    levels = (length - 1).bit_length()
    routine = Routine(_write_argsort, 2 * length * levels, (is_stable,), may_stop=not is_stable)
    views = out.restrided(x.shape, 0, (length, 1)), x, workspace(x.shape[0], 4 * length, WORD)
    emitter.emit("argsort", views, routine=routine, arguments=(levels,))
    return out


def _write_search(code: Code, out: Array, tables: Array, values: Array, is_right: bool) -> None:
    with code.loop(out.shape[0]) as i, code.loop(out.shape[1]) as j:
        key = _key(values[i, j])
        low, high = Variable(code.word(0)), Variable(code.word(tables.shape[1]))
        with code.loop_while(lambda: low.get() < high.get()):
            entry = _key(tables[i, middle := (low.get() + high.get()) >> 1])
            is_past = entry <= key if is_right else entry < key
            low.set(where(is_past, middle + 1, low.get()))
            high.set(where(is_past, high.get(), middle))
        out[i, j] = low.get()


def searchsorted(emitter: Emitter, node: Node, tables: View, values: View) -> View | None:
    if is_complex(values) or tables.dtype != values.dtype:
        return None
    out = emitter.new(values.shape, WORD)
    tables, values = (joined(emitter, x, len(x.shape) - 1) for x in (tables, values))
    if tables.shape[0] == 1:  # The values are then the stack.
        values = values.with_axes([1, 0])
        tables = tables.restrided((values.shape[0], tables.shape[1]), 0, (0, tables.strides[1]))
    cost = 3 * values.shape[1] * math.log2(2 + tables.shape[1])
    routine = Routine(_write_search, cost, (node.params["side"] == "right",))
    views = out.restrided(values.shape, 0, (values.shape[1], 1)), tables, values
    emitter.emit("searchsorted", views, routine=routine)
    return out
