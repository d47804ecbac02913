"""Puts operators on single float64 numbers on a tape, by shortcuts that make the same instructions.

A loop over elements has a million of them, so each microsecond here is a second before the first
result. A *register* is a place for one such number, whose view and word are made once and reused.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

from workbench.compiler.cpu.tape import OFFSET_BITS
from workbench.compiler.cpu.tape_emitter import MOST_TAPE_VIEWS, MOST_WORDS, TapeEmitter
from workbench.compiler.emitter import ADD, COPY
from workbench.compiler.program import Buffer, View
from workbench.core.node import Node
from workbench.core.op import Map, Op
from workbench.core.values import FLOAT
from workbench.ops.index import index


class NumberEmitter(TapeEmitter):
    def __init__(self) -> None:
        super().__init__()
        self._registers: dict[Buffer, tuple[View, int]] = {}
        self._free_registers: list[tuple[View, int]] = []
        number = View.new((), FLOAT)
        self._copy, self._add = self._opcode(COPY, [number] * 2), self._opcode(ADD, [number] * 3)
        #: The opcode of each operator on float64 alone, or 0 if it is no plain map.
        self._float_opcodes: dict[Any, int] = {index: self._copy}

    def free(self, buffer: Buffer) -> None:
        if self._tape is not None and (register := self._registers.get(buffer)):
            self._free_registers.append(register)
            self.forget(buffer)
        else:
            super().free(buffer)

    def next_node(self, nodes: Iterator[Node], live: Any) -> Node | None:
        """It does for the nodes that it takes what `Liveness.advance` would."""
        if (tape := self._tape) is None:
            return next(nodes, None)
        views, last, counts = live.views, live.last, live.counts
        opcodes, registers, free = self._float_opcodes, self._registers, self._free_registers
        for node in nodes:
            op, operands = node.op, node.operands
            opcode = opcodes.get(op)
            if opcode == 0 or type(op) is not Op or (out := node.results[0]).shape:
                return node
            if out.dtype is not FLOAT or not (opcode := opcode or self._float_opcode(node)):
                return node
            if len(tape.words) >= MOST_WORDS or len(tape.views) > MOST_TAPE_VIEWS:
                return node

            words = [opcode, 0]
            if op is index:  # A copy now is quicker to plan than one before the array is written.
                x = views[operands[0]]
                words.append(self._word(x, sum(map(operator.mul, node.params["key"], x.strides))))
            else:
                for var in operands:
                    if register := registers.get((view := views[var]).buffer):
                        words.append(register[1])
                    elif view.dtype is FLOAT:
                        words.append(self._word(view))
                    else:
                        return node
            result, words[1] = free.pop() if free else self._new_register()
            tape.words.fromlist(words)
            tape.instructions += 1

            views[out], counts[result.buffer] = result, 1
            for var in operands:
                if last.get(var) is node:
                    buffer = views[var].buffer
                    if counts[buffer] == 1 and buffer in registers and not self._derived:
                        del last[var], views[var], counts[buffer]
                        free.append(registers[buffer])
                    else:
                        live.drop(var)
        return None

    def write_element(self, x: View, key: Any, part: View, adds: bool) -> bool:
        if part.shape or not (self._is_taping and x.dtype is FLOAT):
            return False
        tape = self._open_tape()
        word, given = self._word(x, sum(map(operator.mul, key, x.strides))), self._word(part)
        tape.words.fromlist([self._add, word, word, given] if adds else [self._copy, word, given])
        tape.instructions += 1
        return True

    def _float_opcode(self, node: Node) -> int:
        scalar, opcode = node.op.kernel, 0
        is_map = type(scalar) is Map and not scalar.function and self.compiles(scalar, FLOAT)
        if is_map and not node.params and all(x.dtype == FLOAT for x in node.operands):
            opcode = self._opcode(scalar, [View.new((), FLOAT)] * (1 + len(node.operands)))
        self._float_opcodes[node.op] = opcode
        return opcode

    def _new_register(self) -> tuple[View, int]:
        view = self.new((), FLOAT)
        self.placed.pop()
        if view.buffer.place >= 2**OFFSET_BITS:  # Its word holds for this tape alone.
            return view, self._word(view)
        register = self._registers[view.buffer] = view, self._word(view)
        return register
