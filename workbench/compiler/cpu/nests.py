"""The kernel of a map, of a fold, or of a group of them: a nest of loops around vector code.

One writer serves both tiers. For a single step it leaves sizes and strides to the arguments, so
that all shapes share a kernel; for a group it writes them in.

A fold along the innermost loop adds term j to lane j mod `LANES`, then the lanes in pairs, and then
the terms left over, one by one. Any other fold adds its terms in the order of the loops.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.compiler.cpu.expressions import Formula
from workbench.compiler.cpu.ir import Code, Lanes, Pointer, Variable
from workbench.compiler.fusion import Group
from workbench.compiler.loops import LANES, loop_order
from workbench.compiler.program import Step, View
from workbench.core.values import Shape

#: An innermost loop with no more statements than this, in all its iterations, is unrolled.
_SHORT_LOOP = 16


class Array(NamedTuple):
    dtype: np.dtype
    #: A stride is None if the kernel takes it as an argument. If all of this is None, the array
    #: is private to the kernel, and stays in registers.
    strides: tuple[int | None, ...] | None


class Statement(NamedTuple):
    formula: Formula
    #: The numbers of its result and its operands among the arrays.
    arrays: tuple[int, ...]


class Nest(NamedTuple):
    """Describes a kernel: its loops, outermost first, and the statements in the innermost.

    Its arguments are the sizes and strides that are None, and then the addresses of helpers.
    """

    sizes: tuple[int | None, ...]
    arrays: tuple[Array, ...]
    statements: tuple[Statement, ...]

    @property
    def is_brief(self) -> bool:
        return self.sizes == (1,) and len(self.statements) == 1

    def write(self, code: Code) -> None:
        _NestWriter(self, code).loops(0)


def for_group(group: Group) -> tuple[Nest, list[View]]:
    """The kernel, and the views that it takes."""
    assert group.shape is not None
    order = loop_order(group.shape)
    numbers: dict[View, int] = {}
    statements = tuple(
        Statement(Formula.of(step), tuple(numbers.setdefault(v, len(numbers)) for v in step.views))
        for step in group.steps
    )
    arrays = tuple(
        Array(v.dtype, None if v.buffer in group.private else v.with_axes(order).strides or (0,))
        for v in numbers
    )
    sizes = tuple(group.shape[axis] for axis in order) or (1,)
    return Nest(sizes, arrays, statements), [v for v in numbers if v.buffer not in group.private]


def for_step(step: Step) -> tuple[Nest, Sequence[int], Sequence[tuple[int, Shape]]]:
    """The kernel of the two inner loops, its arguments, and the sizes and strides of outer ones."""
    layouts = tuple([(view.dtype, view.strides) for view in step.views])
    sizes, arrays, arguments, outer = _inner_loops(step.shape, layouts)
    statement = Statement(Formula.of(step), tuple(range(len(arrays))))
    return Nest(sizes, arrays, (statement,)), arguments, outer


@functools.lru_cache(maxsize=4096)
def _inner_loops(
    shape: Shape, layouts: tuple[tuple[np.dtype, Shape], ...]
) -> tuple[tuple[int | None, ...], tuple[Array, ...], Sequence[int], Sequence[tuple[int, Shape]]]:
    """A kernel has no loop that its step lacks, since each takes LLVM a millisecond or two."""
    if not shape:
        return (1,), tuple(Array(dtype, (0,)) for dtype, _ in layouts), (), ()
    axes = [(shape[i], tuple([strides[i] for _, strides in layouts])) for i in loop_order(shape)]
    lengths, steps = zip(*axes[-2:], strict=True)
    arguments, arrays = list(lengths), []
    for (dtype, _), *outer, stride in zip(layouts, *steps, strict=True):
        known = stride in (0, 1)  # These need no gathering, so they get kernels of their own.
        arrays.append(Array(dtype, (*[None] * len(outer), stride if known else None)))
        arguments += outer if known else [*outer, stride]
    return (None,) * len(lengths), tuple(arrays), arguments, axes[:-2]


class _NestWriter:
    def __init__(self, nest: Nest, code: Code) -> None:
        self.nest, self.code = nest, code
        self.sizes = self._with_arguments(nest.sizes)
        stored = [i for i, array in enumerate(nest.arrays) if array.strides is not None]
        self.strides = {i: self._with_arguments(nest.arrays[i].strides) for i in stored}
        self.helpers = [statement.formula.helper(code) for statement in nest.statements]
        self.starts = {i: code.view(k, nest.arrays[i].dtype) for k, i in enumerate(stored)}
        self.written = {statement.arrays[0] for statement in nest.statements}
        #: The arrays that are one number throughout, read just once.
        self.scalars = {
            i: self.starts[i].load()
            for i in stored
            if i not in self.written and set(nest.arrays[i].strides or ()) == {0}
        }
        #: The folds that sum along the innermost loop.
        self.inner_folds = [
            s
            for s in nest.statements
            if s.formula.start is not None and self._inner_stride(s.arrays[0]) == 0
        ]

    def _with_arguments(self, numbers: Any) -> list[Any]:
        """The sizes or strides, with the next of the kernel's arguments for each None."""
        return [self.code.argument() if n is None else n for n in numbers]

    def _inner_stride(self, array: int) -> int | None:
        return (self.nest.arrays[array].strides or (None,))[-1]

    def _moved(self, starts: dict[int, Pointer], axis: int, index: Any) -> dict[int, Pointer]:
        """The arrays' addresses at an index along an axis."""
        strides = {i: self.strides[i][axis] for i in starts}
        return {
            i: start
            if isinstance(strides[i], int) and not strides[i]
            else start + index * strides[i]
            for i, start in starts.items()
        }

    def loops(self, axis: int, starts: dict[int, Pointer] | None = None) -> None:
        starts = self.starts if starts is None else starts
        if axis == len(self.sizes) - 1:
            self._inner_loop(starts)
            return
        with self.code.loop(self.sizes[axis]) as index:
            self.loops(axis + 1, self._moved(starts, axis, index))

    def _inner_loop(self, starts: dict[int, Pointer]) -> None:
        """The innermost loop: whole vectors, and then the elements left over.

        A length is an int if the kernel has it written in, and else is known only at run time.
        """
        length = self.sizes[-1]
        whole = length & -LANES  # rounded down to a multiple
        if not isinstance(whole, int) or whole:
            self._whole_vectors(starts, whole)
        if not isinstance(length, int):
            with self.code.loop(length, start=whole) as j:
                self._elements(self._moved(starts, -1, j), 1, {})
        elif length > whole:
            self._elements(self._moved(starts, -1, whole), length - whole, {})

    def _whole_vectors(self, starts: dict[int, Pointer], whole: Any) -> None:
        totals = {
            s.arrays[0]: Variable(self.code.constant(s.formula.start, s.formula.dtypes[0], LANES))
            for s in self.inner_folds
        }
        max_unrolled = min(4, max(1, _SHORT_LOOP // len(self.nest.statements)))
        if isinstance(whole, int) and whole // LANES <= max_unrolled:
            for first in range(0, whole, LANES):
                self._elements(self._moved(starts, -1, first), LANES, totals)
        else:
            with self.code.loop(whole, step=LANES) as j:
                self._elements(self._moved(starts, -1, j), LANES, totals)
        for formula, (out, _) in self.inner_folds:
            total = totals[out].get()
            while half := total.width // 2:
                total = formula.apply([total.shuffled(range(i, i + half)) for i in (0, half)])
            starts[out].store(formula.apply([starts[out].load(), total]))

    def _elements(
        self, starts: dict[int, Pointer], width: int, totals: dict[int, Variable]
    ) -> None:
        """All the statements, for `width` consecutive elements."""
        values: dict[int, Lanes] = {}

        def of(i: int) -> Lanes:
            if i in self.scalars:
                return self.scalars[i].repeated(width)
            if i not in values:
                values[i] = starts[i].load(width, self.strides[i][-1])
            return values[i]

        for statement, helper in zip(self.nest.statements, self.helpers, strict=True):
            formula, (out, *operands) = statement
            given: Sequence[Lanes] = list(map(of, operands))
            if out in totals:
                totals[out].set(formula.apply([totals[out].get(), *given]))
            elif statement in self.inner_folds:
                total = starts[out].load()
                for lane in range(width):
                    total = formula.apply([total, given[0].lane(lane)])
                starts[out].store(total)
            else:
                given = given if formula.start is None else [of(out), *given]
                values[out] = formula.apply(given, helper)
                if out in starts:
                    starts[out].store(values[out], self.strides[out][-1])
