"""Tracks where each value of a graph lies while it is lowered, and so what may be overwritten.

A write happens in place if it is the last use of the array. Slices of that array may still be
needed, as the residuals of reverse mode are. Those that the write could reach are copied first,
unless a copy of the whole array is cheaper. So a loop of writes costs what it touches.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field

from workbench.compiler.emitter import Emitter, constant
from workbench.compiler.program import Buffer, View
from workbench.core.graph import Graph
from workbench.core.node import Node, Var
from workbench.ops.index import Key


@dataclass(slots=True)
class _Parts:
    """The live variables that are parts of one buffer, and offsets between which they all lie."""

    low: int
    high: int
    variables: dict[Var, None] = field(default_factory=dict)


class Liveness:
    """The views of the variables that some node, or the graph's caller, has yet to read."""

    def __init__(
        self, graph: Graph, inputs: Sequence[View], writable: Collection[View], emitter: Emitter
    ) -> None:
        self._emitter = emitter
        self.views: dict[Var, View] = {}
        numbers: dict[Hashable, View] = {}
        for var in graph.constants:  # A long graph has the same few numbers over and over.
            key = var if var.shape else (var.dtype, var.constant.tobytes())
            if key not in numbers:
                numbers[key] = constant(var.constant)
            self.views[var] = numbers[key]
        #: The last node that reads each variable. An output has None, and so never ends.
        self.last: dict[Var, Node | None] = {x: n for n in graph.nodes for x in n.operands}
        self.last.update(dict.fromkeys([*graph.outputs, *self.views]))
        #: For each buffer, how many live variables are in it. A caller's counts one more.
        self.counts: dict[Buffer, int] = {}
        self._parts: dict[Buffer, _Parts] = {}
        for var, view in zip(graph.inputs, inputs, strict=True):
            extra = (var in self.last) + (view not in writable)
            self.counts[view.buffer] = self.counts.get(view.buffer, 0) + extra
            self.views[var] = view

    def advance(self, node: Node, results: Sequence[View]) -> None:
        """Note the results of a node that has been lowered, and drop what it was last to read."""
        views, counts, last, emitter = self.views, self.counts, self.last, self._emitter
        for position, var in enumerate(node.results):
            if var in last:
                view = views[var] = results[position]
                if (buffer := view.buffer) not in counts:
                    counts[buffer] = 1
                else:
                    counts[buffer] += 1
                    if buffer.is_scratch:
                        self._note_part(var, view)
        while emitter.placed:  # Some served only within the node.
            if (buffer := emitter.placed.pop()) not in counts:
                emitter.free(buffer)
        for var in node.operands:
            if last.get(var) is node:
                self.drop(var)

    def drop(self, var: Var) -> None:
        """Forget a variable that has been read for the last time."""
        del self.last[var]
        buffer = self.views.pop(var).buffer
        if count := self.counts.pop(buffer) - 1:
            self.counts[buffer] = count
            if parts := self._parts.get(buffer):
                parts.variables.pop(var, None)
        else:
            self._parts.pop(buffer, None)
            self._emitter.free(buffer)

    def _note_part(self, var: Var, view: View) -> None:
        if view.fills_buffer if view.shape else view.buffer.nbytes == view.dtype.itemsize:
            return
        low, high = view.extent if view.shape else (view.offset, view.offset)
        if (parts := self._parts.get(view.buffer)) is None:
            parts = self._parts[view.buffer] = _Parts(low, high)
        parts.variables[var] = None
        parts.low, parts.high = min(parts.low, low), max(parts.high, high)

    def claim_alone(self, node: Node, position: int) -> bool:
        """Like `claim`, for an operand that no other live variable is a part of."""
        view = self.views[node.operands[position]]
        is_alone = self.counts.get(view.buffer) == 1
        return is_alone and view.fills_buffer and self.claim(node, position)

    def claim(self, node: Node, position: int, key: Key | None = None) -> bool:
        """Whether a node may write into an operand that fills its buffer: at `key`, or anywhere.

        If so, other variables may have been moved, so look up the other operands again.
        """
        var = node.operands[position]
        view = self.views[var]
        buffer = view.buffer
        is_last_use = self.last.get(var) is node and node.operands.count(var) == 1
        if not (is_last_use and buffer.is_scratch):
            return False
        parts = self._parts.get(buffer)
        others = len(parts.variables) if parts else 0
        if self.counts[buffer] != 1 + others:
            return False
        if parts and others:
            low, high = (view if key is None else view.part(key)).extent
            if low <= parts.high and parts.low <= high and not self._move(parts, view):
                return False
        self._emitter.forget(buffer)
        return True

    def _move(self, parts: _Parts, whole: View) -> bool:
        """Copy the parts out of their buffer, unless they are larger than the whole."""
        if sum(self.views[var].size for var in parts.variables) > whole.size:
            return False
        for var in parts.variables:
            copy = self.views[var] = self._emitter.copy(self.views[var])
            self.counts[copy.buffer] = 1
        self.counts[whole.buffer] = 1
        del self._parts[whole.buffer]
        return True
