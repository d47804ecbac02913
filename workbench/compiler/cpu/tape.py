"""A `Tape`: many small steps as a list of integers, which one compiled loop interprets.

A Python loop that is traced gives a graph with a node for each operator in each iteration. Kernels
written for those nodes would take far longer to compile than the loop takes to run. So, as in
CasADi and CppAD, only the interpreter is compiled, with one case for each kind of operator.

An instruction is a few 32-bit words. For one element, they are its opcode, its result and its
operands. Anything larger calls the kernel that serves all shapes: its words are `CALL`, the
kernel's number, where its arguments start, how many views it has, and those views.

The word of a view has the number of one of the tape's `views` in its low bits, and then an offset
in bytes from that one.
"""

from __future__ import annotations

import itertools
from array import array
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench.compiler.cpu.abi import NEXT, STOP
from workbench.compiler.cpu.expressions import Formula
from workbench.compiler.cpu.ir import WORD, Code, Lanes, Pointer, Variable
from workbench.compiler.program import Step, View
from workbench.core.node import Node

CALL = 0
#: A word has so many bits for the number of a view, and so many for the offset.
VIEW_BITS, OFFSET_BITS = 8, 23
#: The most views that a called kernel takes.
MOST_VIEWS = 4
#: A part is an opcode, the number of each operand among the values so far, and whether its result
#: is stored. An operand that is `LOADED`, and a result that is stored, each take the next word.
Superinstruction: TypeAlias = tuple[tuple[int, tuple[int, ...], bool], ...]
LOADED = -1
_INT, _BYTE = np.dtype(np.int32), np.dtype(np.uint8)


@dataclass(eq=False)
class Tape:
    """An item of a program."""

    #: What the words refer to. The first is the memory for small values, and the second holds the
    #: constants. If an instruction stops, its position is put at the start of the first.
    views: list[View]
    #: The formula of each opcode from 1 on. All tapes of a plan share the list.
    formulas: list[Formula]
    #: For reports: the node with which it starts, and the one that comes after it in the graph.
    first_node: Node | None
    next_node: Node | None = None
    words: array[int] = field(default_factory=lambda: array("i"))
    #: The kernels that it calls, and all their arguments.
    kernels: list[Any] = field(default_factory=list)
    arguments: array[int] = field(default_factory=lambda: array("q"))
    #: The steps that may stop, as for a bad index, by their position.
    checks: dict[int, Step] = field(default_factory=dict)
    #: In the second tier, the cases that follow those of the formulas.
    superinstructions: tuple[Superinstruction, ...] = ()
    instructions: int = 0
    #: The estimated nanoseconds.
    cost: float = 0
    bodies: list[Any] = field(default_factory=list)


class Interpreter(NamedTuple):
    """Describes the kernel of a tape.

    Its arguments are the address of the words, their count, the address of the called kernels'
    arguments, and then the addresses of those kernels.
    """

    formulas: tuple[Formula, ...]
    superinstructions: tuple[Superinstruction, ...]

    def write(self, code: Code) -> None:
        words, count, arguments = code.argument(), code.argument(), code.argument()
        start, position = code.pointer(words, _INT), Variable(code.word(0))

        def word(i: int | Lanes) -> Lanes:
            return (start + here + i).load().astype(WORD)

        def view(i: int | Lanes, dtype: np.dtype) -> Pointer:
            base = code.view(word(i) & (2**VIEW_BITS - 1), _BYTE)
            return Pointer(code, (base + (word(i) >> VIEW_BITS)).value, dtype)

        def run(parts: Superinstruction, result_is_first: bool) -> None:
            values: list[Lanes] = []
            places = itertools.count(1 + result_is_first)
            for opcode, sources, is_stored in parts:
                formula, operands = self.formulas[opcode - 1], []
                for source, dtype in zip(sources, formula.dtypes[1:], strict=True):
                    if source == LOADED:
                        values.append(view(next(places), dtype).load())
                    operands.append(values[source])
                values.append(formula.apply(operands))
                if is_stored:
                    view(1 if result_is_first else next(places), formula.dtypes[0]).store(
                        values[-1]
                    )
            position.set(here + next(places))

        cases = [
            ((opcode, (LOADED,) * (len(formula.dtypes) - 1), True),)
            for opcode, formula in enumerate(self.formulas, 1)
        ] + list(self.superinstructions)
        with code.loop_while(lambda: position.get() < count):
            here = position.get()
            for opcode in code.switch(word(0), 1 + len(cases)):
                if opcode != CALL:
                    run(cases[opcode - 1], result_is_first=opcode <= len(self.formulas))
                    continue
                views = code.scratch(WORD, MOST_VIEWS)
                with code.loop(word(3)) as i:
                    code.builder.store(view(i + 4, _BYTE).value, (views + i).value)
                kernel, own = code.argument_at(word(1) + 3), code.pointer(arguments, WORD) + word(2)
                with code.when(code.call(kernel, views, own) != NEXT):
                    code.view(0, WORD).store(here)
                    code.finish(STOP)
                position.set(here + 4 + word(3))
