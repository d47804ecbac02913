"""The kernel of a group of tiny steps: straight scalar code, with the arrays in registers.

If such a group is all that a scan does, the kernel holds the loop too.
"""

from __future__ import annotations

import itertools
import operator
from typing import NamedTuple

import numpy as np

from workbench.compiler.cpu.expressions import Formula
from workbench.compiler.cpu.ir import Code, Lanes, Pointer, Variable
from workbench.compiler.fusion import Group
from workbench.compiler.program import Buffer, Loop, View

#: The number of an array, and a place in it.
Element = tuple[int, int]


class Array(NamedTuple):
    dtype: np.dtype
    in_memory: bool
    #: How far it moves in each turn, if it is a row of a sequence.
    stride: int | None


class Unrolled(NamedTuple):
    """Its arguments are the number of turns, and then the addresses of helpers."""

    arrays: tuple[Array, ...]
    #: For each step, and each turn of its own loops, the result and the operands.
    steps: tuple[tuple[Formula, tuple[tuple[Element, ...], ...]], ...]

    def write(self, code: Code) -> None:
        turns = code.argument()
        helpers = [formula.helper(code) for formula, _ in self.steps]
        stored = [i for i, array in enumerate(self.arrays) if array.in_memory]
        starts = {i: code.view(place, self.arrays[i].dtype) for place, i in enumerate(stored)}
        rows = [i for i in stored if self.arrays[i].stride is not None]
        written = dict.fromkeys(each[0] for _, every in self.steps for each in every)
        # What one turn hands to the next stays in registers.
        carried = {
            (i, place): Variable((starts[i] + place).load())
            for i, place in written
            if i in starts and rows and i not in rows
        }
        with code.loop(turns) as turn:
            now = starts | {i: starts[i] + turn * self.arrays[i].stride for i in rows}
            self._turn(now, helpers, carried)
        for (i, place), variable in carried.items():
            (starts[i] + place).store(variable.get())

    def _turn(
        self,
        starts: dict[int, Pointer],
        helpers: list[Lanes | None],
        carried: dict[Element, Variable],
    ) -> None:
        values = {element: variable.get() for element, variable in carried.items()}

        def of(element: Element) -> Lanes:
            if element not in values:
                values[element] = (starts[element[0]] + element[1]).load()
            return values[element]

        for (formula, every), helper in zip(self.steps, helpers, strict=True):
            for out, *operands in every:
                given = operands if formula.start is None else [out, *operands]
                values[out] = formula.apply(list(map(of, given)), helper)
                if out in carried:
                    carried[out].set(values[out])
                elif out[0] in starts:
                    (starts[out[0]] + out[1]).store(values[out])


def for_group(group: Group, loop: Loop | None = None) -> tuple[Unrolled, list[View]]:
    """The kernel, and the views that it takes."""
    cursors = {cursor.buffer: cursor for cursor in loop.cursors} if loop else {}
    numbers: dict[Buffer, int] = {}
    arrays, views = [], []
    for view in (view for step in group.steps for view in step.views):
        if view.buffer not in numbers:
            numbers[view.buffer] = len(numbers)
            cursor, stored = cursors.get(view.buffer), view.buffer not in group.private
            arrays.append(Array(view.dtype, stored, cursor and cursor.stride))
            views += [cursor.start if cursor else View(view.buffer, view.dtype, (), ())] * stored

    def element(view: View, index: tuple[int, ...]) -> Element:
        return numbers[view.buffer], view.offset + sum(map(operator.mul, index, view.strides))

    steps = tuple(
        (
            Formula.of(step),
            tuple(
                tuple(element(view, index) for view in step.views)
                for index in itertools.product(*map(range, step.shape))
            ),
        )
        for step in group.steps
    )
    return Unrolled(tuple(arrays), steps), views
