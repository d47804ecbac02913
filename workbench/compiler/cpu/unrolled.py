"""The kernel of a group of tiny steps: straight scalar code, with the arrays in registers.

If such a group is all that a loop does, the kernel holds the loop too. A loop that may be long has
a kernel that makes only so many iterations in one call, so that the run can pause between calls.
"""

from __future__ import annotations

import itertools
import operator
from typing import NamedTuple

import numpy as np

from workbench.compiler.cpu.abi import ITERATION, NEXT
from workbench.compiler.cpu.expressions import Formula
from workbench.compiler.cpu.ir import WORD, Code, Lanes, Pointer, Variable, where
from workbench.compiler.fusion import Group
from workbench.compiler.program import Buffer, Loop, View

#: The number of an array, and an offset in it.
Element = tuple[int, int]


class Operand(NamedTuple):
    dtype: np.dtype
    in_memory: bool
    #: How far it moves in each iteration, if it is a row of a scan's sequence.
    stride: int | None


class Unrolled(NamedTuple):
    """Describes a kernel. Its arguments are the number of iterations, then helpers' addresses."""

    arrays: tuple[Operand, ...]
    #: For each step, and each element of it, the result and the operands.
    steps: tuple[tuple[Formula, tuple[tuple[Element, ...], ...]], ...]
    is_loop: bool = False
    #: Whether it makes just a part of a loop, and so says in its status how many iterations.
    is_part: bool = False
    #: Whether its last view is the number of iterations that are left, which it does not exceed.
    is_counted: bool = False
    #: The boolean without which it makes no further iteration.
    condition: Element | None = None

    def write(self, code: Code) -> None:
        iterations = code.argument()
        helpers = [formula.helper(code) for formula, _ in self.steps]
        stored = [i for i, array in enumerate(self.arrays) if array.in_memory]
        starts = {i: code.view(k, self.arrays[i].dtype) for k, i in enumerate(stored)}
        rows = [i for i in stored if self.arrays[i].stride is not None]
        written = dict.fromkeys(each[0] for _, elements in self.steps for each in elements)
        # A loop's carry stays in registers from one iteration to the next.
        carried = {
            (i, offset): Variable((starts[i] + offset).load())
            for i, offset in written
            if i in starts and self.is_loop and i not in rows
        }
        if self.is_counted:
            left = code.view(len(stored), WORD).load()
            iterations = where(left < iterations, left, iterations)
        done, go_on = Variable(code.word(0)), carried[self.condition] if self.condition else None
        with code.loop(iterations, go_on=go_on) as iteration:
            now = starts | {i: starts[i] + iteration * self.arrays[i].stride for i in rows}
            self._iteration(now, helpers, carried)
            done.set(iteration + 1)
        if self.is_part:
            code.status = done.get() * ITERATION + NEXT
        for (i, offset), variable in carried.items():
            (starts[i] + offset).store(variable.get())

    def _iteration(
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

        for (formula, elements), helper in zip(self.steps, helpers, strict=True):
            for out, *operands in elements:
                given = operands if formula.start is None else [out, *operands]
                values[out] = formula.apply(list(map(of, given)), helper)
                if out in carried:
                    carried[out].set(values[out])
                elif out[0] in starts:
                    (starts[out[0]] + out[1]).store(values[out])


def for_group(
    group: Group, loop: Loop | None = None, is_part: bool = False
) -> tuple[Unrolled, list[View]]:
    """The kernel, and the views that it takes. A part of a loop starts where the cursors are."""
    cursors = {cursor.buffer: cursor for cursor in loop.cursors} if loop else {}
    numbers: dict[Buffer, int] = {}
    arrays, views = [], []
    for view in (view for step in group.steps for view in step.views):
        if view.buffer not in numbers:
            numbers[view.buffer] = len(numbers)
            cursor, stored = cursors.get(view.buffer), view.buffer not in group.private
            arrays.append(Operand(view.dtype, stored, cursor and cursor.stride))
            whole = View(view.buffer, view.dtype, (), ())
            views += [cursor.start if cursor and not is_part else whole] * stored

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
    condition = loop.condition if loop else None
    is_tested = condition and any(s.views[0].buffer is condition.buffer for s in group.steps)
    kernel = Unrolled(
        tuple(arrays),
        steps,
        is_loop=loop is not None,
        is_part=is_part,
        is_counted=is_part and not condition,
        condition=element(condition, ()) if condition and is_tested else None,
    )
    return kernel, views
