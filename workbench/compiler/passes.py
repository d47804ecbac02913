"""Simplifies a graph before it is planned. Operators on constants alone ran while staging."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.core.call import Call
from workbench.core.graph import Graph, Node, pick
from workbench.core.op import Map, Op
from workbench.core.snapshots import without_repeats
from workbench.core.source import Source
from workbench.core.values import Value
from workbench.ops import elementwise as ew
from workbench.ops import index, linalg, maths, shape
from workbench.ops.declare import is_from_zeros
from workbench.transforms.cond import Cond
from workbench.transforms.scan import Scan

_COMMUTATIVE = (ew.add, ew.multiply, ew.strong_multiply)
_COMPARED_BY_CONTENT = 256  # bytes
_LARGEST_MULTIPLIED_POWER = 16
_FEW_UPDATES = 16

#: ``total + x @ y``, which a plan can add up in place. Only a simplified graph has it.
add_product = replace(
    linalg.matmul,
    name="add_product",
    impl=lambda x, y, total: total + x @ y,
    infer=lambda x, y, total: linalg.matmul.infer(x, y),
    derivative=None,
)


def _part(name: str, expression: str) -> Op:
    """A step in the working of an operator. It has a kernel, and nothing else."""
    nothing: Any = None
    return replace(ew.add, name=name, impl=nothing, derivative=None, kernel=Map(expression))


# tanh and its slope both follow, with no cancellation, from one exponential.
_GROWTH = _part("tanh_growth", "expm1(T(2) * abs(x))")
_TANH = _part("tanh", "copysign(T(1) if y > T(1e30) else y / (y + T(2)), x)")
_SHARE = _part("tanh_share", "T(1) / (x + T(2))")
_SLOPE = _part("sech_squared", "T(4) * x * (T(1) - x)")


def simplify(graph: Graph) -> Graph:
    """Inline calls, merge common subexpressions, drop identities, and remove dead code."""
    builder = _Builder()
    outputs = builder.inline(graph, graph.inputs)
    simple = Graph(graph.inputs, builder.nodes, outputs).pruned()
    return _with_products_merged(_with_exponentials_shared(simple))


def with_checks_deferred(scan: Scan) -> tuple[Scan, list[Node]]:
    """The loop with its checks for faults taken out, and those checks, to be made after it.

    A check would keep the loop from being one kernel. Each becomes a part at the front of the
    carry, which starts as 0 and collects the faults.
    """
    if not any(map(_is_fault_check, scan.body.nodes)):
        return scan, []
    builder = _Builder()
    outputs = builder.inline(scan.body, scan.body.inputs)
    needed = Graph(scan.body.inputs, builder.nodes, outputs).pruned().nodes
    checks, before, after = [], [], []
    for node in filter(_is_fault_check, needed):
        checks.append(replace(node))
        before.append(Node((), node.dtype))
        after.append(Node((), node.dtype, ew.bitwise_or, (before[-1], *node.operands)))
        node.op, node.operands, node.params = ew.stop_gradient, (Node.of(np.int64(0)),), {}
    body = Graph([*before, *scan.body.inputs], [*needed, *after], [*after, *outputs])
    return replace(scan, body=body, carried=len(checks) + scan.carried), checks


def _is_fault_check(node: Node) -> bool:
    """Whether it checks that one count of faults is 0."""
    is_count = node.op is index.check_bounds and not node.shape and node.dtype == np.int64
    return is_count and node.params["low"] == node.params["high"] == 0


def _with_exponentials_shared(graph: Graph) -> Graph:
    """Where both tanh and its slope are wanted, compute their costly part once."""
    values, slopes = (
        {node.operands[0] for node in graph.nodes if node.op is op}
        for op in (maths.tanh, maths.sech_squared)
    )
    both = values & slopes
    nodes: list[Node] = []
    growths: dict[Node, Node] = {}

    def before(node: Node, op: Op, operand: Node) -> Node:
        nodes.append(replace(node, op=op, operands=(operand,)))
        return nodes[-1]

    for node in graph.nodes:
        if node.op in (maths.tanh, maths.sech_squared) and (x := node.operands[0]) in both:
            growth = growths[x] = growths.get(x) or before(node, _GROWTH, x)
            if node.op is maths.tanh:
                node.op, node.operands = _TANH, (x, growth)
            else:
                node.op, node.operands = _SLOPE, (before(node, _SHARE, growth),)
        nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs)


def _with_products_merged(graph: Graph) -> Graph:
    """Let a sum of matrix products, as the gradient of a shared weight is, have one result."""
    uses = Counter(x for node in graph.nodes for x in node.operands)
    uses.update(graph.outputs)
    merged = set()
    for node in graph.nodes:
        if node.op is not ew.add:
            continue
        for total, term in (node.operands, node.operands[::-1]):
            is_running = total.op in (linalg.matmul, add_product, None) and total.constant is None
            fits = total.shape == term.shape and uses[total] == uses[term] == 1
            if term.op is linalg.matmul and is_running and fits:
                node.op, node.operands = add_product, (*term.operands, total)
                merged.add(term)
                break
    return Graph(graph.inputs, [node for node in graph.nodes if node not in merged], graph.outputs)


def _uniform(node: Node) -> Value | None:
    """The one number of which a constant consists, if it does."""
    if node.constant is None:
        return None
    if not node.shape:
        return node.constant[()]
    distinct = without_repeats(np.asarray(node.constant))
    return distinct.flat[0] if distinct.size == 1 else None


def _is_padding(node: Node) -> bool:
    """Whether it is the gradient of an index, which puts numbers into zeros.

    A program's own zeros do not count: adding one turns -0.0 into 0.0.
    """
    return node.op in (index.assign, index.scatter_add) and is_from_zeros(node.operands[0].constant)


class _Builder:
    """Makes a new graph, all of whose operators are nodes of its own."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._made: dict[Hashable, Node] = {}
        self._source: Source | None = None

    def inline(self, graph: Graph, inputs: Sequence[Node]) -> list[Node]:
        new: dict[Node, Node] = dict(zip(graph.inputs, inputs, strict=True))
        inlined: dict[Node, list[Node]] = {}

        def of(node: Node) -> Node:
            return new.get(node) or self._constant(node)

        for node in graph.nodes:
            op = node.op
            if op is pick and node.operands[0] in inlined:
                new[node] = inlined[node.operands[0]][node.params["place"]]
                continue
            operands = tuple(map(of, node.operands))
            if isinstance(op, Call) and not isinstance(op, Scan | Cond):
                # No derivative is left to take, so custom rules and checkpoints are done with.
                inlined[node] = self.inline(op.graphs[0], operands)
            else:
                self._source = node.source
                copy = Node(node.shape, node.dtype, op, operands, node.params, node.source)
                new[node] = self._simplified(copy)
        return [of(node) for node in graph.outputs]

    def _constant(self, node: Node) -> Node:
        distinct = without_repeats(np.asarray(node.constant))
        small = distinct.nbytes <= _COMPARED_BY_CONTENT
        content = distinct.tobytes() if small else id(node.constant)
        key = node.shape, node.dtype, distinct.shape, content, is_from_zeros(node.constant)
        return self._made.setdefault(key, node)

    def _add(self, node: Node) -> Node:
        operands = frozenset(node.operands) if node.op in _COMMUTATIVE else node.operands
        found = self._made.setdefault((node.op, operands, tuple(node.params.items())), node)
        if found is node:
            self.nodes.append(node)
        return found

    def _apply(self, op: Op, *operands: Node, **params: Any) -> Node:
        spec = op.infer(*operands, **params)
        return self._simplified(Node(*spec, op, operands, params, self._source))

    def _as(self, node: Node, like: Node) -> Node:
        """`node`, broadcast as the operator `like` would have."""
        if node.shape == like.shape:
            return node
        return self._apply(shape.broadcast_to, node, shape=like.shape)

    def _simplified(self, node: Node) -> Node:
        rule = _RULES.get(node.op)
        return (rule and rule(self, node, *node.operands)) or self._add(node)

    def _reshape(self, node: Node, x: Node) -> Node | None:
        if x.op is shape.reshape:
            return self._apply(shape.reshape, x.operands[0], shape=node.shape)
        return x if x.shape == node.shape else None

    def _multiply(self, node: Node, x: Node, y: Node) -> Node | None:
        for factor, other in ((x, y), (y, x)):
            if _uniform(factor) == 1:
                return self._as(other, node)
        return None

    def _sum(self, node: Node, x: Node, y: Node) -> Node | None:
        """Add a padded part where it belongs, and not with all its zeros."""
        for total, term in ((x, y), (y, x)) if x.shape == y.shape else ():
            if _is_padding(term) and term.op is index.assign:
                part = self._apply(index.index, total, **term.params)
                both = part, term.operands[1]
                part = self._add(Node(part.shape, part.dtype, ew.add, both, {}, self._source))
                return self._apply(index.assign, total, part, **term.params)
            # Many small updates to one row would each be rounded away beside a large total.
            if _is_padding(term) and math.prod(term.operands[1].shape) <= _FEW_UPDATES:
                return self._apply(index.scatter_add, total, *term.operands[1:])
        return None

    def _power(self, node: Node, x: Node, y: Node) -> Node | None:
        exponent = _uniform(y)
        if exponent == 0.5:  # As NumPy does.
            return self._as(self._apply(maths.sqrt, x), node)
        if exponent is None or not 1 <= abs(float(exponent)) <= _LARGEST_MULTIPLIED_POWER:
            return None
        if exponent % 1 or (exponent < 0 and node.dtype.kind != "f"):
            return None
        if exponent < 0:
            x = self._apply(ew.divide, self._constant(Node.of(x.dtype.type(1))), x)
        return self._as(self._multiplied_out(x, abs(int(exponent))), node)

    def _multiplied_out(self, x: Node, exponent: int) -> Node:
        if exponent == 1:
            return x
        square = self._apply(ew.square, self._multiplied_out(x, exponent // 2))
        return self._apply(ew.multiply, square, x) if exponent % 2 else square


#: For some operators, what gives a simpler node in the place of one, or None.
_RULES: dict[Any, Any] = {
    ew.stop_gradient: lambda builder, node, x: x,
    shape.reshape: _Builder._reshape,
    ew.multiply: _Builder._multiply,
    ew.add: _Builder._sum,
    maths.power: _Builder._power,
}
