"""What routines share: their description, and the strided arrays that their writers index."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.compiler.cpu.ir import Code, Function, Lanes, Pointer, minimum, vector
from workbench.compiler.emitter import Emitter
from workbench.compiler.loops import LANES, merged
from workbench.compiler.program import Step, View

#: A size or a stride: written into the kernel, or known only as it runs.
Count = int | Lanes
#: The dtype, shape and strides of a view, with None for each that the kernel takes as an argument.
_Layout = tuple[np.dtype, tuple[int | None, ...], tuple[int | None, ...]]


class Routine(NamedTuple):
    """``writer(code, *arrays, *constants)`` writes its kernel, given an `Array` for each view."""

    writer: Callable[..., None]
    #: The estimated nanoseconds for one entry of the stack.
    cost: float
    constants: tuple[Any, ...] = ()
    #: The fewest entries that a block should have, or 0 if the stack must not be cut.
    least: int = 1
    #: Whether the kernel has all sizes and strides written in, but for the stack's length.
    is_fixed: bool = False
    #: Whether the kernel may stop, for Python to compute the step's operator from the views that
    #: follow the result; and whether it stops only where that raises.
    may_stop: bool = False
    stops_to_raise: bool = False

    def call(self, step: Step) -> tuple[Function, list[int]]:
        """The kernel, and its arguments."""
        layouts, arguments = [], []
        shape: tuple[int | None, ...]
        strides: tuple[int | None, ...]
        for view in step.views:
            if self.is_fixed:
                shape, strides = (None, *view.shape[1:]), view.strides
            else:
                shape = (None,) * len(view.shape)
                strides = (*shape[1:], 1 if view.strides[-1] == 1 else None)
            layouts.append((view.dtype, shape, strides))
            pairs = zip(view.shape + view.strides, shape + strides, strict=True)
            arguments += [number for number, known in pairs if known is None]
        writer = Function(self.writer, self.constants)
        return Function(_write, (writer, *layouts)), [*arguments, *step.arguments]


def _write(code: Code, routine: Function, *layouts: _Layout) -> None:
    arrays = []
    for k, (dtype, *numbers) in enumerate(layouts):
        shape, strides = ([code.argument() if n is None else n for n in each] for each in numbers)
        arrays.append(Array(code.view(k, dtype), shape, strides))
    routine.writer(code, *arrays, *routine.constants)


class Array:
    """A view in a kernel. An index for each axis gives a number, and fewer give an `Array`."""

    def __init__(self, start: Pointer, shape: Sequence[Count], strides: Sequence[Count]) -> None:
        self.start, self.shape, self.strides = start, shape, strides
        self.code, self.dtype = start.code, start.dtype

    def at(self, *index: Count) -> Pointer:
        return self.start + sum(i * step for i, step in zip(index, self.strides, strict=False))

    def __getitem__(self, index: Any) -> Any:
        index = index if isinstance(index, tuple) else (index,)
        if (count := len(index)) == len(self.shape):
            return self.at(*index).load()
        return Array(self.at(*index), self.shape[count:], self.strides[count:])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.at(*index if isinstance(index, tuple) else (index,))[0] = value

    def load(self, width: int, *index: Count) -> Any:
        """The numbers from this index on, along the last axis."""
        return self.at(*index).load(width, self.strides[-1])

    def store(self, lanes: Any, *index: Count) -> None:
        self.at(*index).store(lanes, self.strides[-1])

    def flipped(self, axis: int) -> Array:
        strides = [-step if i == axis else step for i, step in enumerate(self.strides)]
        return Array(self.start + (self.shape[axis] - 1) * self.strides[axis], self.shape, strides)


def vectors(code: Code, length: Count) -> Iterator[tuple[Lanes, int]]:
    """An index and a width in each of two loops: over whole vectors, and over what is left."""
    whole = length & -LANES
    with code.loop(whole, step=LANES) as i:
        yield i, LANES
    with code.loop(length, start=whole) as i:
        yield i, 1


class Panel:
    """Some neighbouring columns of a matrix, each in a lane. Lanes past its end repeat the last."""

    def __init__(self, matrix: Array, first: Count, width: int, is_whole: bool = False) -> None:
        self._matrix, self._first, self._width, self._is_whole = matrix, first, width, is_whole
        last = matrix.code.word(matrix.shape[1] - 1)
        self.columns = [first + j if is_whole else minimum(last, first + j) for j in range(width)]
        self._starts = [matrix.at(0, column) for column in self.columns]

    def __getitem__(self, row: Count) -> Any:
        if self._is_whole:
            return self._matrix.load(self._width, row, self._first)
        offset = row * self._matrix.strides[0]
        return vector([start[offset] for start in self._starts], self._width)

    def __setitem__(self, row: Count, lanes: Any) -> None:
        if self._is_whole:
            self._matrix.store(lanes, row, self._first)
            return
        offset = row * self._matrix.strides[0]
        for j, start in enumerate(self._starts):
            start[offset] = lanes.lane(j)


def panels(matrix: Array, first: Lanes, width: int) -> Iterator[Panel]:
    """The panel from column `first`, once for each branch in which the caller is to use it."""
    if width == 1 or not isinstance(matrix.strides[1], int):
        yield Panel(matrix, first, width)
        return
    with matrix.code.either(first + width <= matrix.shape[1]) as branches:
        for branch, is_whole in zip(branches, (True, False), strict=True):
            with branch:
                yield Panel(matrix, first, width, is_whole)


def joined(emitter: Emitter, view: View, *ends: int) -> View:
    """The view with the axes up to each of the `ends` as one. It is copied if they cannot be."""
    shape, strides, start = [], [], 0
    for end in ends:
        (part,) = merged([view], range(start, end))
        if len(part.shape) > 1:
            return joined(emitter, emitter.copy(view), *ends)
        shape.append(math.prod(part.shape))
        strides.append(sum(part.strides))
        start = end
    return view.restrided((*shape, *view.shape[start:]), 0, (*strides, *view.strides[start:]))


def shared(view: View, count: int) -> View:
    """A stack whose entries are all this view."""
    return view.restrided((count, *view.shape), 0, (0, *view.strides))


def workspace(count: int, size: int, dtype: np.dtype) -> View:
    """Memory that a routine uses anew for each entry of its stack."""
    return shared(View.new((size,), dtype, is_workspace=True), count)


def by_panels(matrices: Sequence[View], width: int) -> Iterator[list[View]]:
    """Stacks of matrices whose columns are independent, as the views of one step or two.

    A single matrix becomes a stack of panels, so that threads can share it.
    """
    count, _, columns = matrices[0].shape
    if count > 1 or columns < 2 * width:
        yield list(matrices)
        return
    whole, rest = divmod(columns, width)
    for first, stack, size in ((0, whole, width), (whole * width, 1, rest))[: 1 + bool(rest)]:
        yield [
            x.restrided((stack, x.shape[1], size), first * step, (width * step, *x.strides[1:]))
            for x in matrices
            for step in x.strides[2:]
        ]
