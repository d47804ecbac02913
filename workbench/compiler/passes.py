"""Simplifies a graph before it is planned. Operators on constants alone ran while staging."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.ad.decompose import decompose
from workbench.core.graph import Graph
from workbench.core.node import Node, Var
from workbench.core.op import Op
from workbench.core.ownership import WRITES
from workbench.core.snapshots import without_repeats
from workbench.core.source import Source
from workbench.core.values import Value, is_inexact
from workbench.ops import elementwise as ew
from workbench.ops import index, linalg, maths, shape, spectral
from workbench.ops.declare import is_from_zeros

_COMMUTATIVE = frozenset([ew.add, ew.multiply, ew.strong_multiply])
#: A graph with more nodes than this is long: planning it in full would outweigh many runs.
LONG = 2000
#: In a long graph, these run on one number in a nanosecond, and take microseconds to compare.
_NOT_WORTH_MERGING = frozenset([
    ew.add, ew.subtract, ew.multiply, ew.divide, ew.negative,
    index.index, index.assign, index.add_at,
])  # fmt: skip
#: These have a decomposition for other back ends, but plans have a quicker way.
_LOWERED = frozenset([index.add_at, shape.stack])
_ABSORBED = frozenset([shape.reshape, index.assign, index.scatter_add])
#: A node is compared with at most so many before it, which bounds the memory for a long graph.
_MOST_COMPARED = 2**15
_SPECTRA = {spectral.eigvalsh: spectral.eigh, spectral.svdvals: spectral.svd}
_COMPARED_BY_CONTENT = 256  # bytes
_LARGEST_MULTIPLIED_POWER = 16

#: ``total + x @ y``, which a plan can add up in place. Only a simplified graph has it.
add_product = replace(
    linalg.matmul,
    name="add_product",
    impl=lambda x, y, total: total + x @ y,
    infer=lambda x, y, total: linalg.matmul.infer(x, y),
    derivative=None,
)


def simplify(graph: Graph) -> Graph:
    """Inline calls and decompositions, merge common subexpressions, drop identities and dead code.

    A node that replaces several others has the source lines of all of them. This is the last step
    before a graph is compiled, and the result cannot be differentiated: it has lost its custom
    rules and its `stop_gradient`s.

    Examples
    --------
    >>> graph = wb.extend.stage(lambda x: np.exp(x) * 1 + np.exp(x), 0.0).graph
    >>> [node.op for node in simplify(graph).nodes]
    [exp, add]
    """
    return _with_products_merged(_with_spectra_shared(_with_exponentials_shared(_rebuilt(graph))))


def _rebuilt(graph: Graph) -> Graph:
    builder = _Builder()
    outputs = builder.add_graph(graph, {}, is_once=True)
    return Graph(graph.inputs, builder.nodes, outputs).pruned()


def _sources_of(*nodes: Node) -> tuple[Source, ...]:
    return tuple(dict.fromkeys(source for node in nodes for source in node.sources))


def producers(graph: Graph) -> dict[Var, Node]:
    """The node that computes each variable, but for inputs and constants."""
    return {var: node for node in graph.nodes for var in node.results}


def uses_in(graph: Graph) -> Counter[Var]:
    """How often each variable is an operand or an output."""
    return Counter([*(x for node in graph.nodes for x in node.operands), *graph.outputs])


def with_checks_deferred(body: Graph) -> tuple[Graph, list[Node]]:
    """A loop's body without its checks for faults, and those checks, to be made after the loop.

    A check would keep the loop from being one kernel. For each, the carry gains a first part,
    which starts as 0 and collects the faults.
    """
    if not any(map(_is_fault_check, body.nodes)):
        return body, []
    body, nodes = _rebuilt(body), []
    checks: list[Node] = []
    before: list[Var] = []
    after: list[Var] = []
    for node in body.nodes:
        if _is_fault_check(node):
            checks.append(node)
            before.append(Var((), node.results[0].dtype))
            nodes.append(Node.of(ew.bitwise_or, [before[-1], *node.operands], node.sources))
            after += nodes[-1].results
            node = replace(node, op=ew.stop_gradient, operands=(Var.of(np.int64(0)),), params={})
        nodes.append(node)
    return Graph([*before, *body.inputs], nodes, [*after, *body.outputs]), checks


def _is_fault_check(node: Node) -> bool:
    """Whether it checks that one count of faults is 0."""
    if node.op is not index.check_bounds:
        return False
    (count,) = node.results
    is_count = not count.shape and count.dtype == np.int64
    return is_count and node.params["low"] == node.params["high"] == 0


def _with_exponentials_shared(graph: Graph) -> Graph:
    """Where both tanh and its slope are wanted, compute their costly part once."""
    if maths.sech_squared not in graph.operators:
        return graph
    values, slopes = (
        {node.operands[0]: node for node in graph.nodes if node.op is op}
        for op in (maths.tanh, maths.sech_squared)
    )
    if values.keys().isdisjoint(slopes):
        return graph
    nodes: list[Node] = []
    growths: dict[Var, Var] = {}

    def add(op: Op, operand: Var, sources: tuple[Source, ...]) -> Var:
        nodes.append(Node.of(op, [operand], sources))
        return nodes[-1].results[0]

    for node in graph.nodes:
        is_either = node.op in (maths.tanh, maths.sech_squared)
        if is_either and (x := node.operands[0]) in values and x in slopes:
            if x not in growths:
                growths[x] = add(maths.tanh_growth, x, _sources_of(values[x], slopes[x]))
            if node.op is maths.tanh:
                node = replace(node, op=maths.tanh_from_growth, operands=(x, growths[x]))
            else:
                node = replace(
                    node,
                    op=maths.sech_squared_from_share,
                    operands=(add(maths.tanh_share, growths[x], node.sources),),
                )
        nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs)


def _with_spectra_shared(graph: Graph) -> Graph:
    """Take eigenvalues or singular values from the whole factorisation, if that is wanted too."""
    if _SPECTRA.keys().isdisjoint(graph.operators):
        return graph
    wholes = {
        (node.op, node.operands, node.params.get("upper")): node
        for node in graph.nodes
        if node.op in _SPECTRA.values()
    }
    nodes: dict[Node, None] = {}  # A factorisation stands where it is first needed.
    for node in graph.nodes:
        whole = node.op in _SPECTRA and wholes.get(
            (_SPECTRA[node.op], node.operands, node.params.get("upper"))
        )
        if whole and (out := node.results[0]).dtype == whole.results[0].dtype:
            # The singular values come after U, which has as many elements as the matrix.
            start = math.prod(node.operands[0].shape[-2:]) * (node.op is spectral.svdvals)
            key = *map(range, out.shape[:-1]), range(start, start + out.shape[-1])
            nodes[whole] = None
            node = replace(node, op=index.index, operands=whole.results, params={"key": key})
        nodes[node] = None
    return Graph(graph.inputs, list(nodes), graph.outputs)


def _with_products_merged(graph: Graph) -> Graph:
    """Let a sum of matrix products, as the gradient of a shared weight is, have one result."""
    if linalg.matmul not in graph.operators:
        return graph
    uses, inputs = uses_in(graph), set(graph.inputs)
    products: dict[Var, Node] = {}
    nodes: list[Node] = []
    absorbed = set()
    for node in graph.nodes:
        for total, term in (node.operands, node.operands[::-1]) if node.op is ew.add else ():
            product = products.get(term)
            is_running = total in products or total in inputs
            fits = total.shape == term.shape and uses[total] == uses[term] == 1
            if product and product.op is linalg.matmul and is_running and fits:
                operands, sources = (*product.operands, total), _sources_of(product, node)
                node = Node(add_product, operands, {}, node.results, sources)
                absorbed.add(product)
                break
        if node.op is linalg.matmul or node.op is add_product:
            products[node.results[0]] = node
        nodes.append(node)
    return Graph(graph.inputs, [node for node in nodes if node not in absorbed], graph.outputs)


def _replacement(node: Node) -> Graph | None:
    """The graph that takes the place of a call, or of an operator without a kernel, if any."""
    if node.is_call:
        return node.op.inlined()
    return decompose(node) if node.op.decomposition and node.op not in _LOWERED else None


def _uniform(var: Var) -> Value | None:
    """The one number of which a constant consists, if it does."""
    if var.constant is None:
        return None
    if not var.shape:
        return var.constant[()]
    distinct = without_repeats(np.asarray(var.constant))
    return distinct.flat[0] if distinct.size == 1 else None


class _Builder:
    """Adds graphs node by node to one new graph, and simplifies each node as it comes."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        #: The nodes that a rule may absorb, by their result.
        self._producers: dict[Var, Node] = {}
        #: The positions of the recent nodes, and the constants, by what they compute.
        self._positions: dict[Hashable, int] = {}
        self._constants: dict[Hashable, Var] = {}
        #: The lines of the node that is being added, and of those that it has absorbed.
        self._sources: tuple[Source, ...] = ()

    def add_graph(self, graph: Graph, renamed: dict[Var, Var], is_once: bool = False) -> list[Var]:
        """Add a graph with its inputs `renamed`, and give its outputs.

        One that is added just once keeps its variables, and shares the nodes that do not change.
        """
        is_long, is_unchanged = is_once and len(graph.nodes) > LONG, renamed.keys().isdisjoint
        for node in graph.nodes:
            op, operands, results = node.op, node.operands, node.results
            is_quick = is_long and op in _NOT_WORTH_MERGING
            if is_quick and not (operands[1] if op in WRITES else results[0]).shape:
                if not is_unchanged(operands):
                    operands = tuple(map(renamed.get, operands, operands))
                    node = Node(op, operands, node.params, results, node.sources)
                self.nodes.append(node)
                continue
            operands = self._renamed(operands, renamed)
            if (type(op) is not Op or op.kernel is None) and (inner := _replacement(node)):
                made = self.add_graph(inner, dict(zip(inner.inputs, operands, strict=True)))
                renamed.update(zip(results, made, strict=True))
                continue
            if not is_once or operands != node.operands:
                own = results if is_once else tuple([Var(x.shape, x.dtype) for x in results])
                node = Node(op, operands, node.params, own, node.sources)
            self._sources = node.sources
            if type(op) is not Op:
                renamed.update(zip(results, self._add(node), strict=True))
            elif (result := self._simplified(node)) is not results[0]:
                renamed[results[0]] = result
        return list(self._renamed(graph.outputs, renamed))

    def _renamed(self, variables: Sequence[Var], renamed: dict[Var, Var]) -> tuple[Var, ...]:
        for var in variables:
            if var.constant is not None and var not in renamed:
                renamed[var] = self._constant(var)
        return tuple(map(renamed.get, variables, variables))

    def _constant(self, var: Var) -> Var:
        distinct = without_repeats(np.asarray(var.constant)) if var.shape else var.constant
        small = distinct.nbytes <= _COMPARED_BY_CONTENT
        content = distinct.tobytes() if small else id(var.constant)
        key = var.shape, var.dtype, distinct.shape, content, is_from_zeros(var.constant)
        return self._constants.setdefault(key, var)

    def _add(self, node: Node) -> Sequence[Var]:
        """Append a node, unless an equal one is there already. Give the results."""
        if not node.is_pure:
            self.nodes.append(node)
            return node.results
        op, nodes, positions = node.op, self.nodes, self._positions
        if len(positions) > _MOST_COMPARED:
            positions.clear()
        operands = frozenset(node.operands) if op in _COMMUTATIVE else node.operands
        position = positions.setdefault((id(op), operands, *node.params.items()), len(nodes))
        if position == len(nodes):
            nodes.append(node)
            if op in _ABSORBED:
                self._producers[node.results[0]] = node
            return node.results
        if (found := nodes[position]).sources != node.sources:
            sources = _sources_of(found, node)
            nodes[position] = Node(op, found.operands, found.params, found.results, sources)
        return found.results

    def _apply(self, op: Op, *operands: Var, **params: Any) -> Var:
        return self._simplified(Node.of(op, operands, self._sources, **params))

    def _simplified(self, node: Node) -> Var:
        rule = _RULES.get(node.op)
        return (rule and rule(self, *node.results, *node.operands)) or self._add(node)[0]

    def _absorb(self, node: Node) -> None:
        self._sources = tuple(dict.fromkeys(self._sources + node.sources))

    def _as(self, var: Var, like: Var) -> Var:
        """`var`, broadcast to the shape of `like`."""
        if var.shape == like.shape:
            return var
        return self._apply(shape.broadcast_to, var, shape=like.shape)

    # The rules. Each gets a node's result and operands, and gives a simpler result, or None.

    def _reshape(self, out: Var, x: Var) -> Var | None:
        if (inner := self._producers.get(x)) and inner.op is shape.reshape:
            self._absorb(inner)
            return self._apply(shape.reshape, inner.operands[0], shape=out.shape)
        return x if x.shape == out.shape else None

    def _multiply(self, out: Var, x: Var, y: Var) -> Var | None:
        for factor, other in ((x, y), (y, x)):
            if factor.constant is not None and _uniform(factor) == 1:
                return self._as(other, out)
        return None

    def _sum(self, out: Var, x: Var, y: Var) -> Var | None:
        """The gradient of an index puts a part into zeros. Add just that part, where it belongs.

        A program's own zeros do not count, since adding one turns -0.0 into 0.0.
        """
        for total, term in ((x, y), (y, x)) if x.shape == y.shape else ():
            node = self._producers.get(term)
            if not node or node.op not in (index.assign, index.scatter_add):
                continue
            background, *rest = node.operands
            if not is_from_zeros(background.constant):
                continue
            if node.op is index.assign:
                self._absorb(node)
                return self._apply(index.add_at, total, *rest, **node.params)
            # Many small updates to one row would each be rounded away beside a large total.
            if math.prod(rest[0].shape) <= index.FEW_UPDATES:
                self._absorb(node)
                return self._apply(index.scatter_add, total, *rest)
        return None

    def _power(self, out: Var, x: Var, y: Var) -> Var | None:
        exponent = _uniform(y)
        if exponent == 0.5:  # As NumPy does.
            return self._as(self._apply(maths.sqrt, x), out)
        if exponent is None or exponent.imag:
            return None
        exponent = float(exponent.real)
        if not 1 <= abs(exponent) <= _LARGEST_MULTIPLIED_POWER:
            return None
        if exponent % 1 or (exponent < 0 and not is_inexact(out)):
            return None
        if exponent < 0:
            x = self._apply(ew.divide, self._constant(Var.of(x.dtype.type(1))), x)
        return self._as(self._multiplied_out(x, abs(int(exponent))), out)

    def _multiplied_out(self, x: Var, exponent: int) -> Var:
        if exponent == 1:
            return x
        square = self._apply(ew.square, self._multiplied_out(x, exponent // 2))
        return self._apply(ew.multiply, square, x) if exponent % 2 else square


_RULES: dict[Any, Any] = {
    ew.stop_gradient: lambda builder, out, x: x,
    shape.reshape: _Builder._reshape,
    ew.multiply: _Builder._multiply,
    ew.add: _Builder._sum,
    maths.power: _Builder._power,
}
