"""Gives each step a kernel, and encodes the calls as a table of integers in the format of `abi`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.compiler import arena
from workbench.compiler.costs import cost
from workbench.compiler.cpu import abi, blas, library, nests, pool, tiles, unrolled
from workbench.compiler.cpu.blocks import Blocks
from workbench.compiler.cpu.expressions import helpers
from workbench.compiler.cpu.ir import WORD
from workbench.compiler.cpu.library import Kernel, UserFunction
from workbench.compiler.cpu.processor import threads
from workbench.compiler.cpu.routines.indexing import GUARD
from workbench.compiler.cpu.runtime import walk
from workbench.compiler.cpu.runtime.threads import FORK, RUN_TASK
from workbench.compiler.cpu.tape import Interpreter, Tape
from workbench.compiler.emitter import constant
from workbench.compiler.fusion import Group
from workbench.compiler.program import Branch, Buffer, Item, Loop, Step, View
from workbench.core.locks import cached_property
from workbench.core.values import Shape

_FALSE = constant(np.False_)
#: A run can pause for an interrupt only between rows. So these limit, in nanoseconds, how long a
#: scan may take to become one kernel, and how long one row of blocks for the threads may take.
_LONGEST_SCAN, _LONGEST_FORK = 100 * abi.PAUSE_INTERVAL, 5 * abi.PAUSE_INTERVAL
_MAX_FORK_ROWS = 2000
#: Stands among arguments for an address that `link` is given.
_RESUME = object()


@dataclass(eq=False, slots=True)
class Row:
    """A call of a kernel, made once for each iteration of some outer loops."""

    #: What it is for: a step, a group, or a part of a loop, a branch or blocks.
    item: Item
    kernel: Kernel
    views: Sequence[View]
    #: Integers. A kernel, a table or the module `pool` stands for its address.
    arguments: Sequence[Any] = ()
    #: The length of each outer loop, and each view's stride along it.
    outer: Sequence[tuple[int, Shape]] = ()
    cost: float = 0
    #: For a kernel that jumps, the number of the row to go on with.
    target: int = 0
    #: Whether its kernel was written for these very shapes.
    is_fused: bool = False
    #: How many steps its kernel does.
    step_count: int = 1
    #: Its position among the table's words.
    start: int = 0
    #: For the first row of blocks, the tables that it runs.
    bodies: list[Table] = field(default_factory=list)


def _group_cost(group: Group) -> float:
    return sum(map(cost, group.steps))


def _fused_row(
    item: Item, group: Group, kernel: Kernel, views: list[View], iterations: int | None = None
) -> Row:
    """An unrolled kernel takes the number of `iterations` as its first argument."""
    arguments = [*([iterations] if iterations else []), *helpers(group.steps)]
    work = _group_cost(group) * (iterations or 1)
    return Row(
        item, kernel, views, arguments, cost=work, is_fused=True, step_count=len(group.steps)
    )


def step_rows(step: Step) -> list[Row]:
    """The rows for a step by itself, with kernels that serve all shapes."""
    if step.kind in ("map", "fold"):
        nest, arguments, outer = nests.for_step(step)
        return [Row(step, nest, step.views, [*arguments, *helpers([step])], outer, cost(step))]
    if step.routine:
        kernel, arguments = step.routine.call(step)
        return [Row(step, kernel, step.views, arguments, cost=cost(step))]
    if step.kind == "python":
        return [Row(step, walk.PYTHON, ())]
    if step.kind == "guard":
        return [Row(step, GUARD, step.views, step.arguments, cost=cost(step))]
    stack = range(len(step.shape) - 3)
    outer = [(step.shape[i], tuple(view.strides[i] for view in step.views)) for i in stack]
    if step.kind == "blas":
        return [Row(step, blas.GEMM, step.views, blas.arguments(step), outer, cost(step))]
    calls = tiles.for_step(step)
    return [Row(step, *call, outer, cost(step) / len(calls)) for call in calls]


def _byte_strides(loop: Loop) -> list[int]:
    return [cursor.stride * cursor.start.dtype.itemsize for cursor in loop.cursors]


def _entry_row(loop: Loop, slots: list[View]) -> Row:
    """The row that starts a loop, or jumps over it."""
    if loop.condition:
        return Row(loop, walk.JUMP_UNLESS, [loop.condition])
    views = [*slots, loop.count or constant(WORD.type(loop.length))]
    views += [cursor.start for cursor in loop.cursors]
    # Going backward through a stack, a cursor starts at the last row.
    shifts = [-stride if loop.count and loop.backward else 0 for stride in _byte_strides(loop)]
    return Row(loop, walk.ENTER_LOOP, views, [len(loop.stacks), len(shifts), *shifts])


class Table:
    """Items as rows, with an address for each buffer. `link` turns the rows into `words`."""

    def __init__(self, items: Sequence[Item], externals: int) -> None:
        self.rows: list[Row] = []
        self.words = np.zeros(0, WORD)
        self.slots = abi.FIRST_EXTERNAL_SLOT + externals
        #: The slots that hold the addresses of cursors and stacks.
        self._own_slots: dict[Buffer, int] = {}
        #: The frame's slots as a buffer, so that the kernels of a loop can write them.
        self._slots_buffer = Buffer(0)
        #: The frames of the threads, after the arena. One `Blocks` runs at a time, so all share it.
        self._thread_frames, self._thread_frames_bytes = Buffer(0), 0
        self._add(items)
        self._max_views = max((len(row.views) for row in self.rows), default=0)
        start = arena.aligned(8 * (self.slots + self._max_views + abi.MAX_LOOPS))
        self._offsets, arena_bytes = arena.assign(items)
        self._offsets |= {self._slots_buffer: -start, self._thread_frames: arena_bytes}
        self._arena_start, self.frame_bytes = start, start + arena_bytes + self._thread_frames_bytes

    def _add(self, items: Sequence[Item]) -> None:
        adders: dict[type, Callable[[Any], None]] = {
            Step: lambda step: self.rows.extend(step_rows(step)),
            Group: self._add_group,
            Tape: self._add_tape,
            Loop: self._add_loop,
            Branch: self._add_branch,
            Blocks: self._add_blocks,
        }
        for item in items:
            adders[type(item)](item)

    def _add_tape(self, tape: Tape) -> None:
        kernel = Interpreter(tuple(tape.formulas), tape.superinstructions)
        arguments = [*tape.words.buffer_info(), tape.arguments.buffer_info()[0], *tape.kernels]
        self.rows.append(Row(tape, kernel, tape.views, arguments, cost=tape.cost, is_fused=True))

    def _add_group(self, group: Group) -> None:
        # One step with one loop would gain nothing from a kernel of its own.
        if len(group.steps) == 1 and len(group.steps[0].shape) <= 1 and not group.private:
            self.rows += step_rows(group.steps[0])
        elif group.shape is None:
            self.rows.append(_fused_row(group, group, *unrolled.for_group(group), 1))
        else:
            self.rows.append(_fused_row(group, group, *nests.for_group(group)))

    def _add_loop(self, loop: Loop) -> None:
        (body,) = loop.bodies
        is_unrolled = len(body) == 1 and type(body[0]) is Group and body[0].shape is None
        if is_unrolled and loop.length and loop.length * _group_cost(body[0]) < _LONGEST_SCAN:
            kernel, views = unrolled.for_group(body[0], loop)
            self.rows.append(_fused_row(loop, body[0], kernel, views, loop.length))
            return
        slots = [] if loop.condition else [self._slots_for(loop)]
        self.rows.append(entry := _entry_row(loop, slots))
        top, iterations = len(self.rows), 1
        if is_unrolled:
            (group,), each = body, _group_cost(body[0])
            iterations = 1 + int(abi.PAUSE_INTERVAL / each)
            kernel, views = unrolled.for_group(group, loop, is_part=True)
            self.rows.append(_fused_row(group, group, kernel, views + slots, iterations))
            self.rows[-1].cost = each
        else:
            self._add(body)
        if loop.condition:
            repeat = Row(loop, walk.JUMP_IF, [loop.condition])
        else:
            arguments = [iterations, len(loop.cursors), *_byte_strides(loop)]
            repeat = Row(loop, walk.REPEAT_LOOP, slots, arguments)
        self.rows.append(repeat)
        repeat.cost, repeat.target, entry.target = 10, top, len(self.rows)

    def _slots_for(self, loop: Loop) -> View:
        """New slots, as `abi` lays out a loop's, and after those one for each stack."""
        first = self.slots
        buffers = [x.buffer for x in loop.cursors] + [x.buffer for x in loop.stacks]
        self._own_slots.update(zip(buffers, itertools.count(first + abi.FIRST_CURSOR)))
        self.slots += abi.FIRST_CURSOR + len(buffers)
        return View(self._slots_buffer, WORD, (), (), first)

    def _add_branch(self, branch: Branch) -> None:
        self.rows.append(to_second := Row(branch, walk.JUMP_UNLESS, [branch.choice]))
        self._add(branch.bodies[0])
        self.rows.append(to_end := Row(branch, walk.JUMP_UNLESS, [_FALSE]))
        to_second.target = len(self.rows)
        self._add(branch.bodies[1])
        to_end.target = len(self.rows)

    def _add_blocks(self, blocks: Blocks) -> None:
        bodies = [Table(body, len(blocks.slices)) for body in blocks.bodies]
        frame_bytes = max(body.frame_bytes for body in bodies)
        all_frames = frame_bytes * (threads() if blocks.threaded else 1)
        self._thread_frames_bytes = max(self._thread_frames_bytes, all_frames)
        views = [View(self._thread_frames, WORD, (), ()), *blocks.views]
        strides = [n for each in blocks.slices for n in (each.per_block, each.per_task)]
        # Of each task's blocks, a row does `per_row`.
        per_task = -(-blocks.count // blocks.tasks)
        per_row = max(1 + per_task // _MAX_FORK_ROWS, int(per_task * _LONGEST_FORK / blocks.cost))
        addresses: Any = [pool if blocks.threaded else 0, walk.WALK]
        addresses += [RUN_TASK, _RESUME, bodies[0], bodies[-1]]
        for start in range(0, per_task, per_row):
            counts = blocks.count, blocks.tasks, start, start + per_row
            header = abi.ForkHeader._make([*addresses, *counts, frame_bytes, len(blocks.slices)])
            row = Row(blocks, FORK, views, [*header, *strides])
            row.cost, row.bodies = blocks.cost * min(1, per_row / per_task), [] if start else bodies
            self.rows.append(row)

    def every_row(self) -> Iterator[Row]:
        """Its rows, and those of the tables that it runs."""
        for row in self.rows:
            yield row
            for body in row.bodies:
                yield from body.every_row()

    @cached_property
    def _by_start(self) -> dict[int, Row]:
        return {row.start: row for row in self.rows}

    def row_at(self, start: int) -> Row:
        """The row at a position of the linked table."""
        return self._by_start[start]

    def locate(self, view: View) -> tuple[int, int]:
        """The slot and the offset in bytes that add up to the view's address."""
        buffer, offset = view.buffer, view.offset * view.dtype.itemsize
        if buffer.home is not None:
            buffer, offset = buffer.home, offset + buffer.place
        if buffer.inside is not None or buffer.is_stack:
            return self._own_slots[buffer], offset
        if buffer.external is not None:
            return abi.FIRST_EXTERNAL_SLOT + buffer.external, offset
        if buffer.constant is not None:
            return abi.ZERO_SLOT, buffer.constant.ctypes.data + offset
        return abi.FRAME_SLOT, self._arena_start + self._offsets[buffer] + offset

    def link(self, own: library.Library, resume: int, timed: bool = False) -> None:
        """Load the kernels, and fill `words`. `own` takes those that serve this table alone.

        `resume` is the address that `abi.ForkHeader` describes.
        """

        def address(argument: Any) -> int:
            if argument is _RESUME:
                return resume
            if type(argument) is UserFunction:
                return own.address(argument)
            if isinstance(argument, tuple):  # any other kernel
                return library.address(argument)  # type: ignore[arg-type]
            if type(argument) is Table:
                return argument.words.ctypes.data
            # Threads would race on the counts of ticks, so a timed table uses none.
            return (0 if timed else pool.address()) if argument is pool else argument

        encoded: list[list[int]] = []
        for row in self.rows:
            for body in row.bodies:
                body.link(own, resume, timed)
            kernel = (own if row.is_fused else library).address(row.kernel)
            # The words of an `abi.RowHeader`, whose length, target and clock ticks are still 0.
            words = [kernel, 0, 0, len(row.views), len(row.outer), int(row.cost), 0]
            for view in row.views:
                words += self.locate(view)
            for length, strides in row.outer:
                pairs = zip(strides, row.views, strict=True)
                words += [length, *(stride * view.dtype.itemsize for stride, view in pairs)]
            encoded.append(words + [x if type(x) is int else address(x) for x in row.arguments])

        starts = list(itertools.accumulate(map(len, encoded), initial=abi.FIRST_ROW))
        for row, words, start in zip(self.rows, encoded, starts, strict=False):
            row.start, words[abi.LENGTH], words[abi.TARGET] = start, len(words), starts[row.target]
        header = abi.TableHeader(starts[-1], self.slots, self._max_views, timed)
        self.words = np.array([*header, *itertools.chain.from_iterable(encoded)], WORD)
