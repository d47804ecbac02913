"""Simplifies a graph before it is planned. Operators on constants alone ran while staging."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from workbench.ad.cond import Cond
from workbench.ad.scan import Scan
from workbench.core.call import Call
from workbench.core.graph import Graph, Node, pick
from workbench.core.op import Op, Value
from workbench.core.snapshots import without_repeats
from workbench.ops import elementwise as ew
from workbench.ops import maths, shape

_COMMUTATIVE = (ew.add, ew.multiply, ew.strong_multiply)
_COMPARED_BY_CONTENT = 256  # bytes
_LARGEST_MULTIPLIED_POWER = 8


def simplify(graph: Graph) -> Graph:
    """Inline calls, merge common subexpressions, drop identities, and remove dead code."""
    builder = _Builder()
    outputs = builder.inline(graph, graph.inputs)
    return Graph(graph.inputs, builder.nodes, outputs).pruned()


def _uniform(node: Node) -> Value | None:
    """The one number of which a constant consists, if it does."""
    if node.constant is None:
        return None
    distinct = without_repeats(np.asarray(node.constant))
    return distinct.flat[0] if distinct.size == 1 else None


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._made: dict[Hashable, Node] = {}

    def inline(self, graph: Graph, inputs: Sequence[Node]) -> list[Node]:
        new: dict[Node, Node] = dict(zip(graph.inputs, inputs, strict=True))
        inlined: dict[Node, list[Node]] = {}

        def of(node: Node) -> Node:
            return new.get(node) or self._constant(node)

        for node in graph.nodes:
            if node.op is pick and node.operands[0] in inlined:
                new[node] = inlined[node.operands[0]][node.params["place"]]
                continue
            operands = tuple(map(of, node.operands))
            if isinstance(node.op, Call) and not isinstance(node.op, Scan | Cond):
                # No derivative is left to take, so custom rules and checkpoints are done with.
                inlined[node] = self.inline(node.op.graphs[0], operands)
            else:
                new[node] = self._simplified(replace(node, operands=operands))
        return [of(node) for node in graph.outputs]

    def _constant(self, node: Node) -> Node:
        distinct = without_repeats(np.asarray(node.constant))
        small = distinct.nbytes <= _COMPARED_BY_CONTENT
        content = distinct.tobytes() if small else id(node.constant)
        return self._made.setdefault((node.shape, node.dtype, distinct.shape, content), node)

    def _add(self, node: Node) -> Node:
        operands = frozenset(node.operands) if node.op in _COMMUTATIVE else node.operands
        found = self._made.setdefault((node.op, operands, tuple(node.params.items())), node)
        if found is node:
            self.nodes.append(node)
        return found

    def _apply(self, op: Op, *operands: Node, **params: object) -> Node:
        return self._add(Node(*op.infer(*operands, **params), op, operands, params))

    def _as(self, node: Node, like: Node) -> Node:
        """`node`, broadcast as the operator `like` would have."""
        return (
            node
            if node.shape == like.shape
            else self._apply(shape.broadcast_to, node, shape=like.shape)
        )

    def _simplified(self, node: Node) -> Node:
        op, operands = node.op, node.operands
        if op is ew.stop_gradient:
            return operands[0]
        if op is shape.reshape:
            source = operands[0].operands[0] if operands[0].op is op else operands[0]
            return (
                source if source.shape == node.shape else self._apply(op, source, shape=node.shape)
            )
        if op is ew.multiply:
            for factor, other in (operands, operands[::-1]):
                if _uniform(factor) == 1:
                    return self._as(other, node)
        if op is maths.power and (exponent := _uniform(operands[1])) is not None:
            if exponent == 0.5:  # As NumPy does.
                return self._as(self._apply(maths.sqrt, operands[0]), node)
            if exponent in range(1, _LARGEST_MULTIPLIED_POWER + 1):
                return self._as(self._multiplied_out(operands[0], int(exponent)), node)
        return self._add(node)

    def _multiplied_out(self, x: Node, exponent: int) -> Node:
        if exponent == 1:
            return x
        square = self._apply(ew.square, self._multiplied_out(x, exponent // 2))
        return self._apply(ew.multiply, square, x) if exponent % 2 else square
