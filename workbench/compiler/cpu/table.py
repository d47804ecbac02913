"""Encodes planned steps as a table of integers, which the compiled loop in `runtime` walks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.compiler import arena
from workbench.compiler.costs import cost
from workbench.compiler.cpu import blas, library, nests, pool, runtime, tiles, unrolled
from workbench.compiler.cpu.blocks import Blocks
from workbench.compiler.cpu.expressions import helpers
from workbench.compiler.cpu.kernels import NumbaKernel
from workbench.compiler.cpu.library import Kernel
from workbench.compiler.cpu.processor import threads
from workbench.compiler.emitter import constant
from workbench.compiler.fusion import Group
from workbench.compiler.program import Branch, Buffer, Item, Loop, Step, View
from workbench.core.values import Shape

_WORD = np.dtype(np.int64)
_NEVER = constant(np.False_)
_MOST_PIECES = 2000


@dataclass(eq=False, slots=True)
class Row:
    """One call of a kernel, for each turn of some outer loops."""

    #: What it is for: a step, a group, or a part of a loop, a branch or blocks.
    item: Item
    kernel: Kernel
    views: Sequence[View]
    #: Integers, and kernels and tables that stand for their addresses.
    arguments: Sequence[Any] = ()
    outer: Sequence[tuple[int, Shape]] = ()
    cost: float = 0
    #: The number of the row to go on with, for a kernel that jumps.
    target: int = 0
    #: Whether its kernel was written for these very shapes.
    is_fused: bool = False
    #: Where it starts in the table.
    start: int = 0
    bodies: list[Table] = field(default_factory=list)


def _group_cost(group: Group) -> float:
    return sum(map(cost, group.steps))


def _fused(
    item: Item, group: Group, kernel: Kernel, views: list[View], turns: Sequence[int] = ()
) -> Row:
    work = _group_cost(group) * max(turns, default=1)
    return Row(item, kernel, views, [*turns, *helpers(group.steps)], cost=work, is_fused=True)


def _single(step: Step) -> Iterator[Row]:
    if step.kind in ("map", "fold"):
        kernel, arguments, outer = nests.for_step(step)
        yield Row(step, kernel, step.views, [*arguments, *helpers([step])], outer, cost(step))
    elif step.kind in ("product", "blas"):
        stack = range(len(step.shape) - 3)
        outer = [(step.shape[i], tuple(view.strides[i] for view in step.views)) for i in stack]
        calls: Any = (
            tiles.for_step(step)
            if step.kind == "product"
            else [(NumbaKernel("blas"), step.views, blas.arguments(step))]
        )
        for call in calls:
            yield Row(step, *call, outer, cost(step) / len(calls))  # type: ignore[call-arg, misc]
    elif step.kind == "python":
        yield Row(step, NumbaKernel("python"), ())
    else:
        named = NumbaKernel(step.kind, (step.views[-1].dtype,))
        yield Row(step, named, step.views, step.arguments, cost=cost(step))


class Table:
    """Items as rows, with a place for each buffer. `link` turns the rows into integers."""

    def __init__(self, items: Sequence[Item], externals: int) -> None:
        self.rows: list[Row] = []
        self.words = np.zeros(0, _WORD)
        self._slots = runtime.FIRST_EXTERNAL_SLOT + externals
        self._cursors: dict[Buffer, int] = {}
        #: Stands for the frame's slots, which loops write.
        self._head = Buffer(0)
        #: The frames of the threads. One region runs at a time, so all share these.
        self._frames, self._frames_bytes = Buffer(0), 0
        self._add(items)
        self._offsets, arena_bytes = arena.assign(items)
        self._most_views = max((len(row.views) for row in self.rows), default=0)
        head = arena.aligned(8 * (self._slots + self._most_views + runtime.MOST_LOOPS))
        self._offsets |= {self._head: -head, self._frames: arena_bytes}
        self._arena_start, self.frame_bytes = head, head + arena_bytes + self._frames_bytes

    def _add(self, items: Sequence[Item]) -> None:
        adders: dict[type, Callable[[Any], None]] = {
            Step: lambda step: self.rows.extend(_single(step)),
            Group: self._add_group,
            Loop: self._add_loop,
            Branch: self._add_branch,
            Blocks: self._add_blocks,
        }
        for item in items:
            adders[type(item)](item)

    def _add_group(self, group: Group) -> None:
        # One step with one loop has nothing to gain.
        if len(group.steps) == 1 and len(group.steps[0].shape) <= 1 and not group.private:
            self.rows += _single(group.steps[0])
        elif group.shape is None:
            self.rows.append(_fused(group, group, *unrolled.for_group(group), [1]))
        else:
            self.rows.append(_fused(group, group, *nests.for_group(group)))

    def _add_loop(self, loop: Loop) -> None:
        (body,) = loop.bodies
        is_tiny = len(body) == 1 and type(body[0]) is Group and body[0].shape is None
        # A loop inside a kernel cannot pause for an interrupt.
        if is_tiny and loop.turns * _group_cost(body[0]) < 100 * runtime.BETWEEN_PAUSES:
            self.rows.append(
                _fused(loop, body[0], *unrolled.for_group(body[0], loop), [loop.turns])
            )
            return
        counter, count = View(self._head, _WORD, (), (), self._slots), len(loop.cursors)
        self._cursors |= {c.buffer: self._slots + 1 + i for i, c in enumerate(loop.cursors)}
        self._slots += 1 + count
        self.rows.append(
            Row(loop, NumbaKernel("enter"), [counter, *loop.views], [loop.turns, count])
        )
        top = len(self.rows)
        self._add(body)
        strides = [cursor.stride * cursor.start.dtype.itemsize for cursor in loop.cursors]
        self.rows.append(
            Row(loop, NumbaKernel("turn"), [counter], [count, *strides], cost=10, target=top)
        )

    def _add_branch(self, branch: Branch) -> None:
        self.rows.append(to_second := Row(branch, NumbaKernel("jump_unless"), [branch.choice]))
        self._add(branch.bodies[0])
        self.rows.append(to_end := Row(branch, NumbaKernel("jump_unless"), [_NEVER]))
        to_second.target = len(self.rows)
        self._add(branch.bodies[1])
        to_end.target = len(self.rows)

    def _add_blocks(self, blocks: Blocks) -> None:
        bodies = [Table(body, len(blocks.slices)) for body in blocks.bodies]
        frame = max(body.frame_bytes for body in bodies)
        self._frames_bytes = max(self._frames_bytes, frame * (threads() if blocks.threaded else 1))
        views = [View(self._frames, _WORD, (), ()), *blocks.views]
        strides = [n for each in blocks.slices for n in (each.per_block, each.per_task)]
        # Long work is cut into several rows, between which the walk can pause.
        rounds = -(-blocks.count // blocks.tasks)
        each = max(
            1 + rounds // _MOST_PIECES, int(rounds * 5 * runtime.BETWEEN_PAUSES / blocks.cost)
        )
        for first in range(0, rounds, each):
            kernels = NumbaKernel("walk"), NumbaKernel("task"), bodies[0], bodies[-1]
            counts = blocks.count, blocks.tasks, first, first + each, frame, len(blocks.slices)
            arguments = [pool if blocks.threaded else 0, *kernels, *counts, *strides]
            work = blocks.cost * min(1, each / rounds)
            row = Row(blocks, NumbaKernel("fork"), views, arguments, cost=work)
            row.bodies = [] if first else bodies
            self.rows.append(row)

    def every_row(self) -> Iterator[Row]:
        for row in self.rows:
            yield row
            for body in row.bodies:
                yield from body.every_row()

    def locate(self, view: View) -> tuple[int, int]:
        """A view's address is that in a slot plus an offset."""
        buffer, offset = view.buffer, view.offset * view.dtype.itemsize
        if buffer.inside is not None:
            return self._cursors[buffer], offset
        if buffer.external is not None:
            return runtime.FIRST_EXTERNAL_SLOT + buffer.external, offset
        if buffer.constant is not None:
            return runtime.ZERO_SLOT, buffer.constant.ctypes.data + offset
        return runtime.FRAME_SLOT, self._arena_start + self._offsets[buffer] + offset

    def link(self, own: library.Library, timed: bool = False) -> None:
        """Load the kernels, and fill `words`. `own` takes those that serve this table alone."""

        def word(argument: Any) -> int:
            if type(argument) is NumbaKernel:
                return (own if library.is_of_a_user(argument) else library).address(argument)
            if type(argument) is Table:
                return argument.words.ctypes.data
            # Timed, the blocks stay on one thread, which alone counts the ticks.
            return (0 if timed else pool.address()) if argument is pool else argument

        encoded = []
        for row in self.rows:
            for body in row.bodies:
                body.link(own, timed)
            kernel = (own if row.is_fused else library).address(row.kernel)
            words = [kernel, 0, 0, len(row.views), len(row.outer), int(row.cost), 0]
            for view in row.views:
                words += self.locate(view)
            for size, strides in row.outer:
                words += (
                    size,
                    *(n * v.dtype.itemsize for n, v in zip(strides, row.views, strict=True)),
                )
            encoded.append(words + [x if type(x) is int else word(x) for x in row.arguments])
        starts = list(itertools.accumulate(map(len, encoded), initial=len(runtime.TABLE_HEAD)))
        for row, words, start in zip(self.rows, encoded, starts, strict=False):
            row.start, words[runtime.LENGTH], words[runtime.TARGET] = (
                start,
                len(words),
                starts[row.target],
            )
        head = [starts[-1], self._slots, self._most_views, timed]
        self.words = np.array([*head, *itertools.chain.from_iterable(encoded)], _WORD)
