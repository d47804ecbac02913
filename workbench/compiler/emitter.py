"""The steps that most operators come down to: maps, copies and folds over strided views."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from workbench.compiler.loops import LANES, memory_order, merged, vector_axis
from workbench.compiler.program import Buffer, Item, Step, View
from workbench.core import dialect
from workbench.core.graph import Graph
from workbench.core.node import Node
from workbench.core.op import Fold, Map
from workbench.core.snapshots import without_repeats
from workbench.core.values import Shape, is_inexact
from workbench.ops import elementwise
from workbench.ops import shape as shape_ops
from workbench.ops.index import Key
from workbench.ops.long_sums import LONG_SUM, WIDER
from workbench.ops.reduce import sum_

COPY = Map("x")
#: A sum starts from 0.0, so even one of a single term is never -0.0.
_PLUS_ZERO = Map("x + T(0)")
SUM: Any = sum_.kernel
ADD: Any = elementwise.add.kernel
MULTIPLY: Any = elementwise.multiply.kernel
_WIDE = np.dtype(np.float64)
#: A float32 sum of more terms along the last axis is made in float64. From here on NumPy adds in
#: pairs, which it does along that axis alone.
_LONG_LAST_AXIS = 128


def broadcast(view: View, shape: Shape) -> View:
    if view.shape == shape:
        return view
    return view.restrided(shape, *shape_ops.broadcast_strides(view.shape, view.strides, shape))


def constant(value: Any) -> View:
    if not value.shape:
        return View(Buffer(value.itemsize, constant=np.asarray(value)), value.dtype, (), ())
    distinct = np.asarray(without_repeats(np.asarray(value)), order="C")
    return broadcast(View.new(distinct.shape, value.dtype, constant=distinct), value.shape)


def reshaped(view: View, shape: Shape) -> View:
    """`view` with axes of size 1 added or removed."""
    steps = (step for size, step in zip(view.shape, view.strides, strict=True) if size != 1)
    return view.restrided(shape, 0, tuple(0 if size == 1 else next(steps) for size in shape))


def transposed(view: View) -> View:
    """`view` with its last two axes swapped."""
    rank = len(view.shape)
    return view.with_axes([*range(rank - 2), rank - 1, rank - 2])


def laid_out(shape: Shape, dtype: np.dtype, order: Sequence[int]) -> View:
    """A new array with its axes in this order in memory. It is broadcast along those left out."""
    strides, size = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = size
        size *= shape[axis]
    return View(Buffer(size * dtype.itemsize), dtype, shape, tuple(strides))


@functools.lru_cache(maxsize=1024)
def _needs_no_cuda(scalar: Map | Fold) -> bool:
    """Only CUDA's maths library has these two functions."""
    return dialect.called(scalar.term(_WIDE)).isdisjoint(("erfinv", "ndtri"))


class Emitter:
    """Writes steps. A back end's subclass says how matrices are multiplied."""

    #: Whether `scatter` also takes a matrix that lies in memory by columns.
    scatters_in_any_layout = False

    def __init__(self) -> None:
        self.steps: list[Item] = []
        #: The operator that is being planned.
        self.node: Node | None = None
        #: The buffers for which it has found a place itself, since the last node.
        self.placed: list[Buffer] = []
        self._derived: dict[Buffer, dict[Hashable, Any]] = {}

    def new(self, shape: Shape, dtype: np.dtype) -> View:
        """A dense array for the result of a step."""
        return View.new(shape, dtype)

    def free(self, buffer: Buffer) -> None:
        """Be told that no later step uses this buffer."""

    def taping(self, is_on: bool) -> contextlib.AbstractContextManager[None]:
        """A context in which small steps go on tapes, if it has those, or else in which none do."""
        return contextlib.nullcontext()

    def end_tape(self) -> None:
        """Close the `Tape` that small steps are going on, if there is one."""

    def emit(self, kind: str, views: Sequence[View], **rest: Any) -> None:
        self.steps.append(Step(kind, tuple(views), node=self.node, **rest))

    def product(self, x: View, y: View, into: View | None) -> View:
        """Multiply two stacks of matrices of one length, and add that to `into` if it is given."""
        raise NotImplementedError

    def next_node(self, nodes: Iterator[Node], live: Any) -> Node | None:
        """The next node to lower, after any that it takes itself. `live` is their `Liveness`."""
        return next(nodes, None)

    def write_element(self, x: View, key: Key, part: View, adds: bool) -> bool:
        """Emit ``x[key] = part`` or ``+= part``, if it has a shortcut for that. Say whether so."""
        return False

    def dot(self, x: View, y: View) -> View | None:
        """The product of two vectors, if it has a quicker way to plan that than `product`."""
        return None

    def replacement(self, node: Node) -> Graph | None:
        """A graph to lower in place of an operator, if it has kernels for that graph's."""
        return None

    def routine(self, node: Node, operands: Sequence[View]) -> View | None:
        """The result of an operator that is no map, fold, product or write, if it has a kernel."""
        raise NotImplementedError

    def scatter(self, node: Node, x: View, rows: View, updates: View) -> None:
        """Write the updates into these rows of the dense `x`, or add them to those."""
        raise NotImplementedError

    def compiles(self, scalar: Map | Fold, dtype: np.dtype) -> bool:
        """Whether it can put this in a kernel, if the last operand has this dtype."""
        return _needs_no_cuda(scalar)

    def derived(self, buffer: Buffer) -> dict[Hashable, Any]:
        """What has been made from a buffer for later steps to share: copies, and factors."""
        return self._derived.setdefault(buffer, {})

    def forget(self, buffer: Buffer | None = None) -> None:
        """Drop what is `derived` from this buffer, or from all buffers, since it may go stale."""
        if buffer is None:
            self._derived = {}
        else:
            self._derived.pop(buffer, None)

    def map(self, scalar: Map, operands: Sequence[View], shape: Shape, dtype: np.dtype) -> View:
        """Apply `scalar` elementwise, into a new array that is laid out like the operands."""
        operands = [broadcast(view, shape) for view in operands]
        # Along an axis where all operands are broadcast, so is the result: it is computed once.
        order = [i for i in memory_order(operands) if any(x.strides[i] for x in operands)]
        if len(order) > 2 and shape[order[-1]] < LANES:
            order = _with_long_axis_last(order, operands)
        out = laid_out(shape, dtype, order)
        self.emit("map", merged([out, *operands], order), scalar=scalar)
        return out

    def map_into(self, out: View, scalar: Map, operands: Sequence[View]) -> View:
        if out.size:
            views = [out, *(broadcast(view, out.shape) for view in operands)]
            self.emit("map", merged(views, memory_order([out])), scalar=scalar)
        return out

    def copy(self, view: View, out: View | None = None) -> View:
        return self.map_into(out or self.new(view.shape, view.dtype), COPY, [view])

    def dense(self, view: View) -> View:
        return view if view.is_dense else self.copy(view)

    def cast(self, view: View, dtype: np.dtype) -> View:
        return view if view.dtype == dtype else self.map(COPY, [view], view.shape, dtype)

    def fold(self, scalar: Fold, x: View, axes: Sequence[int]) -> View:
        """Reduce over `axes`, which stay with size 1."""
        shape = tuple(1 if i in axes else size for i, size in enumerate(x.shape))
        if shape == x.shape:
            is_float_sum = scalar is SUM and is_inexact(x)
            return self.map(_PLUS_ZERO, [x], shape, x.dtype) if is_float_sum else x
        if not x.size:
            return broadcast(constant(scalar.start(x.dtype)), shape)
        terms = math.prod(x.shape[axis] for axis in axes)
        last = max(i for i, size in enumerate(x.shape) if size != 1)
        long = _LONG_LAST_AXIS if last in axes else LONG_SUM
        if scalar is SUM and x.dtype in WIDER and terms > long:
            return self.cast(self.fold(scalar, self.cast(x, WIDER[x.dtype]), axes), x.dtype)

        order = [i for i in memory_order([x]) if i in axes or x.strides[i]]
        out = laid_out(shape, x.dtype, [i for i in order if i not in axes])
        self.fold_into(broadcast(out, x.shape), scalar, x, order)
        return out

    def fold_into(self, out: View, scalar: Fold, x: View, order: Sequence[int]) -> None:
        """Fold along the axes on which `out` is broadcast. The loops go in this order."""
        start = constant(scalar.start(x.dtype))
        self.copy(start, View(out.buffer, x.dtype, (out.distinct_size,), (1,)))
        # A long last axis keeps a loop of its own, so that this can fuse with the map before it.
        apart = order[-1] if x.shape[order[-1]] >= 2 * LANES else None
        self.emit("fold", merged([out, x], order, apart), scalar=scalar, accumulates=True)


def _with_long_axis_last(order: list[int], operands: Sequence[View]) -> list[int]:
    """Lay a result out so that vectors need no gathering, if its last axis cannot fill one.

    The first axis stays, since blocks are cut along it.
    """
    if merged(operands, order)[0].shape[-1] >= LANES:
        return order
    place = vector_axis(tuple(operands[0].shape[axis] for axis in order))
    return [*order[:place], *order[place + 1 :], order[place]] if place else order
