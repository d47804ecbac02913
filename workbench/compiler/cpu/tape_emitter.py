"""Lowers a long graph: its small steps go on tapes, and their results in memory that is reused.

Steps on large arrays stay ordinary steps between the tapes, and are fused as in any plan.
"""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from workbench.compiler.arena import ALIGNMENT, size_class
from workbench.compiler.cpu.emitter import CpuEmitter
from workbench.compiler.cpu.expressions import Formula
from workbench.compiler.cpu.table import step_rows
from workbench.compiler.cpu.tape import CALL, MOST_VIEWS, OFFSET_BITS, VIEW_BITS, Tape
from workbench.compiler.emitter import COPY, MULTIPLY, SUM, broadcast, constant
from workbench.compiler.program import NESTS, Buffer, Step, View, dense_strides
from workbench.core.op import Fold, Map
from workbench.core.values import Shape, is_inexact

#: A step with more elements than this is worth fusing.
_SMALL = 4096
#: After a large step, so many small ones stay ordinary, since no steps fuse across a tape.
_SMALL_IN_A_ROW = 6
#: A tape ends after so many words, so that Python can see an interrupt in between.
MOST_WORDS = 2**18
MOST_TAPE_VIEWS = 2**VIEW_BITS - MOST_VIEWS
#: Nanoseconds for an instruction, and for each element of one that calls a kernel.
_PER_INSTRUCTION, _PER_ELEMENT = 2, 0.3
_BYTE = np.dtype(np.uint8)


def _elements(kind: str, views: Sequence[View]) -> int:
    """How much a step does."""
    if kind in NESTS or kind == "take":
        return math.prod(views[0].shape)
    return views[-1].size if kind.startswith("scatter") else max(x.distinct_size for x in views)


class TapeEmitter(CpuEmitter):
    def __init__(self) -> None:
        super().__init__()
        #: Holds all small values. Its first bytes are for the position at which a tape stopped.
        self._memory = Buffer(ALIGNMENT)
        #: The free places in it by their size, and the buffers that become free at the next tape.
        self._free: dict[int, list[int]] = defaultdict(list)
        self._freed_later: list[Buffer] = []
        #: Whether small steps go on a tape now, and if not, how many more must come before they do.
        self._is_taping, self._until_taping = True, 0.0
        self._formulas: list[Formula] = []
        self._opcodes: dict[Hashable, int] = {}
        #: The kernel and arguments of a map or fold, by what it does and by its layout.
        self._calls: dict[Hashable, Any] = {}
        self._tape: Any = None

    # Memory.

    def new(self, shape: Shape, dtype: np.dtype) -> View:
        size = math.prod(shape)
        view = View(Buffer(size * dtype.itemsize), dtype, shape, shape and dense_strides(shape))
        if 0 < size <= _SMALL and self._is_taping:
            self._place(view.buffer)
        return view

    def _place(self, buffer: Buffer) -> None:
        memory, nbytes = self._memory, 8 if buffer.nbytes <= 8 else size_class(buffer)
        if not (places := self._free[nbytes]):  # Single numbers come a cache line at a time.
            start, memory.nbytes = memory.nbytes, memory.nbytes + max(nbytes, ALIGNMENT)
            places += range(memory.nbytes - nbytes, start - 1, -nbytes)
        buffer.home, buffer.place = memory, places.pop()
        self.placed.append(buffer)

    def free(self, buffer: Buffer) -> None:
        if buffer.home is None:
            return
        # Later passes reorder ordinary steps, and do not know that two buffers share a place.
        if self._tape is None:
            self._freed_later.append(buffer)
        else:
            self._free[8 if buffer.nbytes <= 8 else size_class(buffer)].append(buffer.place)

    # Tapes.

    @contextlib.contextmanager
    def taping(self, is_on: bool) -> Iterator[None]:
        self.end_tape()
        before = self._is_taping, self._until_taping
        self._is_taping, self._until_taping = is_on, 0 if is_on else math.inf
        yield
        self.end_tape()
        self._is_taping, self._until_taping = before

    def _open_tape(self) -> Tape:
        """The tape for one more instruction."""
        tape = self._tape
        if tape and len(tape.words) < MOST_WORDS and len(tape.views) <= MOST_TAPE_VIEWS:
            return tape
        self.end_tape()
        memory = View(self._memory, _BYTE, (), ())
        tape = self._tape = Tape([memory, memory], self._formulas, self.node)
        self.steps.append(tape)
        self._constants = bytearray()
        #: The numbers of the tape's views and kernels, the words of its single constants, and the
        #: starts of its arguments.
        self._numbers: dict[Hashable, int] = {}
        while self._freed_later:
            self.free(self._freed_later.pop())
        return tape

    def end_tape(self) -> None:
        if (tape := self._tape) is not None:
            tape.views[1] = constant(np.frombuffer(bytes(self._constants) + bytes(8), np.uint64))
            tape.cost += _PER_INSTRUCTION * tape.instructions
            tape.next_node = self.node
            self._tape = None

    def _word(self, view: View, further: int = 0) -> int:
        """The word in the open tape for a view, or for the element that is so much further on."""
        buffer, offset = view.buffer, (view.offset + further) * view.dtype.itemsize
        if buffer.home is not None:
            buffer, offset = buffer.home, offset + buffer.place
            if offset < 2**OFFSET_BITS:
                return offset << VIEW_BITS
        elif buffer.constant is not None and buffer.nbytes <= 8:
            if (word := self._numbers.get(buffer)) is None:
                word = self._numbers[buffer] = len(self._constants) << VIEW_BITS | 1
                self._constants += buffer.constant.tobytes().ljust(8)
            return word
        page, offset = divmod(offset, 2**OFFSET_BITS)
        if (number := self._numbers.get((buffer, page))) is None:
            number = self._numbers[buffer, page] = len(self._tape.views)
            self._tape.views.append(View(buffer, _BYTE, (), (), page << OFFSET_BITS))
        return offset << VIEW_BITS | number

    def _opcode(self, scalar: Map, views: Sequence[View]) -> int:
        key = scalar, *[view.dtype for view in views]
        if (opcode := self._opcodes.get(key)) is None:
            self._formulas.append(Formula.of(Step("map", tuple(views), scalar)))
            opcode = self._opcodes[key] = len(self._formulas)
        return opcode

    def _one_element(self, scalar: Map, views: Sequence[View]) -> None:
        tape = self._open_tape()
        tape.words.append(self._opcode(scalar, views))
        tape.words.extend(map(self._word, views))
        tape.instructions += 1

    def _call(self, kernel: Any, views: Sequence[View], arguments: tuple[int, ...]) -> None:
        tape, numbers = self._open_tape(), self._numbers
        if (number := numbers.get(id(kernel))) is None:
            if kernel not in tape.kernels:
                tape.kernels.append(kernel)
            number = tape.kernels.index(kernel)
            if tape.kernels[number] is kernel:
                numbers[id(kernel)] = number
        if (start := numbers.get(arguments)) is None:
            start = numbers[arguments] = len(tape.arguments)
            tape.arguments.extend(arguments)
        tape.words.extend([CALL, number, start, len(views), *map(self._word, views)])
        tape.instructions += 1

    def _taped(self, kind: str, views: Sequence[View], rest: dict[str, Any]) -> bool:
        """Put a small step on the tape, if one call of a kernel can do each of its rows."""
        shape, key = views[0].shape, None
        if kind in ("map", "fold"):  # Vectors of all lengths differ in just one argument.
            layouts = [(view.dtype, view.strides) for view in views]
            key = rest["scalar"], len(shape) == 1 or shape, *layouts
            if known := self._calls.get(key):
                kernel, arguments = known
                if len(shape) == 1:
                    arguments = (shape[0], *arguments[1:])
                self._call(kernel, views, arguments)
                return True
        rows = step_rows(step := Step(kind, tuple(views), node=self.node, **rest))
        if any(row.outer or not all(type(x) is int for x in row.arguments) for row in rows):
            return False
        for row in rows:
            if kind not in NESTS:
                tape = self._open_tape()
                tape.checks[len(tape.words)] = step
            self._call(row.kernel, row.views, tuple(row.arguments))
        if key:
            self._calls[key] = rows[0].kernel, tuple(rows[0].arguments)
        return True

    # The emitter's methods. Those for single numbers and vectors skip its search for a layout.

    def emit(self, kind: str, views: Sequence[View], **rest: Any) -> None:
        size, routine = _elements(kind, views), rest.get("routine")
        # A tape cannot go on after a stop.
        is_small = size <= _SMALL and kind not in ("python", "blas") and len(views) <= MOST_VIEWS
        is_small &= not (routine and routine.may_stop)
        if is_small and self._is_taping and self._taped(kind, views, rest):
            self._tape.cost += _PER_ELEMENT * size
            return
        self.end_tape()
        super().emit(kind, views, **rest)
        if size > _SMALL:
            self._until_taping = max(self._until_taping, _SMALL_IN_A_ROW)
        else:
            self._until_taping -= 1
        self._is_taping = self._until_taping <= 0

    def map(self, scalar: Map, operands: Sequence[View], shape: Shape, dtype: np.dtype) -> View:
        if self._is_taping and math.prod(shape) <= _SMALL:
            return self.map_into(self.new(shape, dtype), scalar, operands)
        return super().map(scalar, operands, shape, dtype)

    def map_into(self, out: View, scalar: Map, operands: Sequence[View]) -> View:
        shape = out.shape
        if not self._is_taping or scalar.function or 0 in shape:
            return super().map_into(out, scalar, operands)
        if not shape or math.prod(shape) == 1:
            self._one_element(scalar, [out, *operands])
        elif len(shape) == 1:
            self.emit("map", [out, *[broadcast(x, shape) for x in operands]], scalar=scalar)
        else:
            super().map_into(out, scalar, operands)
        return out

    def fold_into(self, out: View, scalar: Fold, x: View, order: Sequence[int]) -> None:
        if self._is_taping and x.size <= _SMALL:
            self._place(out.buffer)
        super().fold_into(out, scalar, x, order)

    def dot(self, x: View, y: View) -> View | None:
        if not self._is_taping or not is_inexact(x) or not 0 < x.shape[0] <= _SMALL:
            return None
        terms = self.map(MULTIPLY, [x, y], x.shape, x.dtype)
        total = self.map(COPY, [constant(x.dtype.type(0))], (), x.dtype)
        self.emit("fold", [broadcast(total, x.shape), terms], scalar=SUM, accumulates=True)
        return total
