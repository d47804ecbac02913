"""A lowered graph as plain data, which both back ends start from.

A `Buffer` is a piece of memory, and a `View` an array in it, with strides. A `Step` writes one view
from others. A `Loop` or a `Branch` holds lists of further items.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench.core.graph import Graph
from workbench.core.node import Node, Var
from workbench.core.values import Shape
from workbench.ops.index import Key, key_shape, key_strides


@dataclass(eq=False, slots=True)
class Buffer:
    """A piece of memory. Unless one of the fields says otherwise, it is in the `arena`."""

    nbytes: int
    #: The position, among the arguments and then the results, of the array that holds it.
    external: int | None = None
    constant: np.ndarray | None = None
    #: For the current row of a scan's sequence: the buffer that it moves through.
    inside: Buffer | None = None
    #: Whether it is a stack, for which a `Loop` gets memory. Then `nbytes` is the size of a row.
    is_stack: bool = False
    #: Whether it is a routine's, which keeps nothing in it between the entries of its stack.
    is_workspace: bool = False
    #: For a small value of a long graph: the buffer that holds it, and its offset there in bytes.
    home: Buffer | None = None
    place: int = 0

    @property
    def is_scratch(self) -> bool:
        """Whether it is the plan's own, to be overwritten once its value is not needed."""
        is_elsewhere = self.inside is not None or self.is_stack
        return self.external is None and self.constant is None and not is_elsewhere

    @property
    def in_arena(self) -> bool:
        return self.home is None and self.is_scratch


@functools.lru_cache(maxsize=1024)
def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class View(NamedTuple):
    """An array in a buffer. The offset and strides count elements."""

    buffer: Buffer
    dtype: np.dtype
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def new(cls, shape: Shape, dtype: np.dtype, **buffer: Any) -> View:
        nbytes = math.prod(shape) * dtype.itemsize
        return cls(Buffer(nbytes, **buffer), dtype, shape, dense_strides(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def distinct_size(self) -> int:
        """Its size without the axes along which it is broadcast."""
        if 0 not in self.strides:
            return math.prod(self.shape)
        return math.prod(n for n, step in zip(self.shape, self.strides, strict=True) if step)

    @property
    def byte_strides(self) -> Shape:
        return tuple([step * self.dtype.itemsize for step in self.strides])

    @property
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or step == dense for size, step, dense in axes)

    @property
    def fills_buffer(self) -> bool:
        """Whether it holds each element of its buffer just once, in whatever order."""
        size = math.prod(self.shape)
        return size * self.dtype.itemsize == self.buffer.nbytes and size == self.distinct_size

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in C order."""
        is_all = math.prod(self.shape) * self.dtype.itemsize == self.buffer.nbytes
        return is_all and (self.strides == dense_strides(self.shape) or self.is_dense)

    @property
    def extent(self) -> tuple[int, int]:
        """The lowest and the highest offset of its elements."""
        low = high = self.offset
        for size, step in zip(self.shape, self.strides, strict=True):
            if step < 0:
                low += (size - 1) * step
            else:
                high += (size - 1) * step
        return low, high

    @property
    def row(self) -> View:
        """Its first entry along the first axis."""
        return self.with_axes(range(1, len(self.shape)))

    def restrided(self, shape: Shape, offset: int, strides: Shape) -> View:
        """Another view of its buffer, which starts `offset` elements after this one."""
        return View(self.buffer, self.dtype, shape, strides, self.offset + offset)

    def part(self, key: Key) -> View:
        offset, strides = key_strides(self.shape, self.strides, key)
        shape = strides and key_shape(key)
        return View(self.buffer, self.dtype, shape, strides, self.offset + offset)

    def with_axes(self, axes: Iterable[int]) -> View:
        """The view with just these axes, in this order."""
        axes = list(axes)
        shape, strides = (tuple(each[i] for i in axes) for each in (self.shape, self.strides))
        return self.restrided(shape, 0, strides)


#: Steps of these kinds are nests of loops. All their views have one shape, that of the loops, and
#: the result has stride 0 along the axes that are summed over.
#:
#: - map: ``out = scalar(x, y, z)``
#: - fold: ``out = scalar(out, x)``
#: - product: ``out = Σ x * y``, with the axes of a stack, then rows, columns and depth
NESTS = ("map", "fold", "product")


class Step(NamedTuple):
    """Writes the first of its views from the others."""

    #: One of `NESTS`; "blas"; "python", for an operator without a kernel; or the name of some
    #: other kernel, which takes the integers in `arguments`.
    kind: str
    views: tuple[View, ...]
    #: The operator's `Map` or `Fold`.
    scalar: Any = None
    #: Whether it adds to what the result holds, as every fold does.
    accumulates: bool = False
    arguments: tuple[int, ...] = ()
    #: The operator that it serves.
    node: Node | None = None
    #: On the CPU, the `Routine` of such another kernel.
    routine: Any = None

    @property
    def shape(self) -> Shape:
        return self.views[0].shape

    @property
    def bodies(self) -> tuple[()]:
        return ()


class Cursor(NamedTuple):
    """A buffer that is at `start` in a loop's first iteration, and then moves by `stride`."""

    buffer: Buffer
    start: View
    stride: int


@dataclass(eq=False)
class Loop:
    """Runs its body a number of times. Its cursors go through the sequences."""

    #: The number of iterations, or 0 if a `count` or a `condition` decides that as the plan runs.
    length: int
    cursors: list[Cursor]
    #: Just one.
    bodies: list[list[Item]]
    #: Whether the cursors go from the last row to the first.
    backward: bool = False
    #: An integer. With it the sequences are stacks, and each cursor's `start` is the first row of
    #: its stack, even if it goes backward.
    count: View | None = None
    #: The stacks that it fills. It must first get `count` rows of memory for each.
    stacks: Sequence[View] = ()
    #: A boolean, which is read before each iteration.
    condition: View | None = None

    @property
    def views(self) -> tuple[View, ...]:
        deciding = (x for x in (self.count, self.condition) if x is not None)
        return *deciding, *(cursor.start for cursor in self.cursors)


@dataclass(eq=False)
class Branch:
    """Runs the first body if `choice` holds, and otherwise the second."""

    choice: View
    bodies: list[list[Item]]

    @property
    def views(self) -> tuple[View, ...]:
        return (self.choice,)


#: A `Step`, a `Loop`, a `Branch`, or what a later pass has made of steps. Each has the `views` that
#: it uses itself, and the `bodies`, lists of items, that it runs.
Item: TypeAlias = Any


@dataclass
class Program:
    #: How many there are.
    arguments: int
    steps: list[Item] = field(default_factory=list)
    #: Each is dense, and alone in an external buffer.
    results: list[View] = field(default_factory=list)
    #: For reports: the simplified graphs of the steps, and the buffers that calls' results are in.
    graphs: list[Graph] = field(default_factory=list)
    call_results: dict[Buffer, Var] = field(default_factory=dict)
    #: For each node of a graph that the back end put in the place of an operator, that operator.
    stands_for: dict[Node, Node] = field(default_factory=dict)


def every_item(items: Iterable[Item]) -> Iterator[Item]:
    """The items, and all that they hold."""
    for item in items:
        yield item
        for body in item.bodies:
            yield from every_item(body)


def count_uses(items: Iterable[Item]) -> Counter[Buffer]:
    """How many views of each buffer there are."""
    return Counter(view.buffer for item in every_item(items) for view in item.views)


def private_buffers(steps: Iterable[Step], uses: Counter[Buffer]) -> set[Buffer]:
    """The buffers of the arena that nothing but these steps uses."""
    return {b for b, count in count_uses(steps).items() if b.in_arena and count == uses[b]}


def rewritten(items: Iterable[Item], change: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """The items, with what `change` gives for each that holds no others, at any depth."""
    result: list[Item] = []
    for item in items:
        if item.bodies:
            result.append(replace(item, bodies=[rewritten(x, change) for x in item.bodies]))
        else:
            result += change(item)
    return result
