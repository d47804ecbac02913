"""Rewrites a graph as a person would: no calls but loops and branches, no identities, no dead code.

The blocks of a loop or a branch read the variables around them, as Python's do.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.ad.decompose import decompose
from workbench.ad.differentiation import assume
from workbench.compiler.branches import guard
from workbench.core.call import Call
from workbench.core.errors import UnsupportedError
from workbench.core.flags import chosen, cut
from workbench.core.graph import Graph, content
from workbench.core.node import Node, Var
from workbench.core.op import Map, Op
from workbench.core.snapshots import compacted
from workbench.core.source import Source
from workbench.core.values import Value, Values
from workbench.export.forms import needs_decomposition
from workbench.export.identities import RULES, uniform
from workbench.export.labels import Label, Labeller
from workbench.ops import maths, shape
from workbench.ops.declare import is_from_zeros

#: A node that several lines compute remembers so many of them.
_MOST_SOURCES = 32


@dataclass(eq=False)
class Control:
    """The operator of a `for`, a `while` or an `if`.

    The operands of a `for` are the carry, the sequences and the number of steps; of a `while` the
    carry, which starts with the condition; of an `if` the condition. After these `own` operands
    come the variables that the blocks read from outside.
    """

    name: str
    blocks: Sequence[Graph]
    own: int
    carried: int = 0
    backward: bool = False


@dataclass
class Program:
    graph: Graph
    labels: dict[Var, Label]
    #: The values that a backward sweep computes.
    backward: set[Var]

    def line(self, node: Node) -> Hashable:
        """Equal for the nodes that go under one comment."""
        return node.source and (node.source[:2], node.results[0] in self.backward)

    def nodes(self) -> list[Node]:
        """All nodes, at any depth."""
        nodes = list(self.graph.nodes)
        for node in nodes:
            if type(node.op) is Control:
                nodes += [x for block in node.op.blocks for x in block.nodes]
        return nodes


def tidy(graph: Graph, labeller: Labeller, hidden: Source | None) -> Program:
    """The program of a graph. The line `hidden` is left out of its sources."""
    builder = Builder(labeller, hidden)
    block = builder.block(graph.pruned(), len(graph.inputs), [])
    block = _with_checks_apart(_pruned(block, block.outputs)[0], {})
    return Program(block, builder.labels, builder.backward)


def _with_checks_apart(block: Graph, renamed: dict[Var, Var]) -> Graph:
    """Let each run of `assume` nodes be one, whose operands are the evidence. Nothing reads it."""
    nodes: list[Node] = []
    for node in block.nodes:
        op, operands = node.op, [renamed.get(x, x) for x in node.operands]
        if op is assume:
            renamed[node.results[0]] = operands.pop(0)
            if nodes and nodes[-1].op is assume:
                nodes[-1].operands += operands  # type: ignore[operator]
            else:
                nodes.append(Node(op, operands, {}, node.results))  # type: ignore[arg-type]
            continue
        if type(op) is Control:
            op = replace(op, blocks=[_with_checks_apart(x, renamed) for x in op.blocks])
        nodes.append(replace(node, op=op, operands=tuple(operands)))
    return Graph(block.inputs, nodes, [renamed.get(x, x) for x in block.outputs])


def _pruned(block: Graph, outputs: Sequence[Var]) -> tuple[Graph, dict[Var, None]]:
    """The block with just what `outputs` need, and the variables that it reads from outside."""
    needed, kept = dict.fromkeys(outputs), []
    for node in reversed(block.nodes):
        if node.op is guard or any(x in needed for x in node.results):
            if type(node.op) is Control:
                node = _pruned_control(node, [x in needed for x in node.results])
            for var in node.results:
                needed.pop(var, None)
            needed.update(dict.fromkeys(node.operands))
            kept.append(node)
    return Graph(block.inputs, kept[::-1], outputs), needed


def _pruned_control(node: Node, used: list[bool]) -> Node:
    op = node.op
    used[0] |= op.name == "while"
    while True:  # A part of the carry is needed if a step reads it to compute one that is.
        blocks, read = [], dict[Var, None]()
        for block in op.blocks:
            pruned, needed = _pruned(block, chosen(block.outputs, used))
            blocks.append(pruned)
            read |= needed
        inputs = op.blocks[0].inputs
        grown = [flag or (i < op.carried and inputs[i] in read) for i, flag in enumerate(used)]
        if grown == used:
            break
        used = grown
    takes = used[: op.carried] + [x in read for x in inputs[op.carried :]]
    own = chosen(node.operands[: op.own], takes + [True] * (op.own - len(takes)))
    blocks = [Graph(chosen(inputs, takes), x.nodes, x.outputs) for x in blocks]
    op = replace(op, blocks=blocks, own=len(own), carried=sum(used[: op.carried]))
    for var in inputs:
        read.pop(var, None)
    return Node(op, (*own, *read), {}, tuple(chosen(node.results, used)), node.sources)


class Builder:
    """Copies graphs node by node, and simplifies as it goes. It is the `Target` of their calls."""

    def __init__(self, labeller: Labeller, hidden: Source | None) -> None:
        self.labels: dict[Var, Label] = {}
        self.backward: set[Var] = set()
        self._labeller, self._hidden = labeller, hidden
        self._nodes: list[Node] = []
        self.producers: dict[Var, Node] = {}
        #: The nodes in this block and those around it, by what they compute.
        self._computed: dict[Hashable, Node] = {}
        self._constants: dict[Hashable, Var] = {}
        self._by_identity: dict[int, tuple[Value, Var]] = {}
        self._sources: tuple[Source, ...] = ()
        self.is_backward = False

    def block(self, graph: Graph, own: int, outer: Sequence[Var]) -> Graph:
        """A copy of `graph`, which reads `outer` in the place of all inputs but the first `own`."""
        around = self._nodes, self._sources, self.is_backward
        self._nodes, known = [], len(self._computed)
        inputs = [self._like(Var(x.shape, x.dtype), x) for x in graph.inputs[:own]]
        block = Graph(inputs, self._nodes, self._copy(graph, [*inputs, *outer]))
        while len(self._computed) > known:
            self._computed.popitem()
        self._nodes, self._sources, self.is_backward = around
        return block

    def _copy(self, graph: Graph, inputs: Sequence[Var]) -> list[Var]:
        return graph.interpret(inputs, self._copy_node, self._constant)

    def _copy_node(self, node: Node, operands: list[Var]) -> Sequence[Var]:
        op = node.op
        self._sources = tuple(x for x in node.sources if x != self._hidden)
        self.is_backward = not self._labeller.backward.isdisjoint(node.results)
        if node.is_call:
            inner = op.inlined()
            results = self._copy(inner, operands) if inner else op.lower(self, operands)
        elif needs_decomposition(op):
            results = self._copy(decompose(node), operands)
        else:
            results = [self.apply(op, *operands, **node.params)]
        return list(map(self._like, results, node.results))

    def _like(self, new: Var, old: Var) -> Var:
        """`new`, with the label of `old` unless it has as good a one."""
        label, had = self._labeller.label(old), self.labels.get(new)
        if label and new.constant is None and (had is None or label.is_whole > had.is_whole):
            self.labels[new] = label
        return new

    def _constant(self, var: Var) -> Var:
        if id(array := var.constant) not in self._by_identity:
            value = compacted(array)
            key = var.shape, var.dtype, content(value), is_from_zeros(array)
            shared = self._constants.setdefault(key, var if key[-1] else Var.of(value))
            self._by_identity[id(array)] = array, shared
        return self._by_identity[id(array)][1]

    def _append(self, op: Any, operands: Sequence[Var], params: Any, likes: Values) -> Node:
        results = tuple(Var(x.shape, x.dtype) for x in likes)
        self._nodes.append(node := Node(op, tuple(operands), params, results, self._sources))
        self.backward.update(results if self.is_backward else ())
        return node

    def apply(self, op: Op, /, *operands: Var, **params: Any) -> Var:
        like = Var(*op.infer(*operands, **params))
        if type(op.kernel) is Map and op is not maths.power:  # NumPy broadcasts by itself.
            narrow = tuple(map(self._unbroadcast, operands))
            if narrow != operands:
                return self._as(self.apply(op, *narrow, **params), like)
        is_known = not like.shape and all(x.constant is not None for x in operands)
        if is_known and type(op.kernel) is Map:
            with np.errstate(all="ignore"):
                return self._constant(Var.of(op.impl(*(x.constant for x in operands), **params)))
        if (rule := RULES.get(op)) and (simpler := rule(self, like, *operands)):
            return self._as(simpler, like)
        key = op, operands, *params.items()
        if (node := self._computed.get(key)) is None:
            node = self._computed[key] = self._append(op, operands, params, [like])
            self.producers[node.results[0]] = node
        elif len(node.sources) < _MOST_SOURCES:
            node.sources = tuple(dict.fromkeys(node.sources + self._sources))
        return node.results[0]

    def _as(self, var: Var, like: Var) -> Var:
        fits = var.shape == like.shape
        return var if fits else self.apply(shape.broadcast_to, var, shape=like.shape)

    def made_by(self, var: Var, op: Op) -> Sequence[Var]:
        """The operands of the node that computes `var`, if its operator is `op`."""
        node = self.producers.get(var)
        return node.operands if node and node.op is op else ()

    def _unbroadcast(self, var: Var) -> Var:
        if var.shape and (number := uniform(var)) is not None:
            return self._constant(Var.of(number))
        for x in self.made_by(var, shape.reshape):
            if var.shape == (1,) * (var.ndim - x.ndim) + x.shape:
                return x
        return next(iter(self.made_by(var, shape.broadcast_to)), var)

    def is_nameless(self, var: Var) -> bool:
        return var not in self.labels or not self.labels[var].is_whole

    # As a `Target`.

    def _control(self, op: Control, operands: Sequence[Var], likes: Values) -> Sequence[Var]:
        return self._append(op, operands, {}, likes).results

    def loop(
        self, body: Graph, carry: Values, xs: Values, constants: Values, length: Any, backward: bool
    ) -> Sequence[Var]:
        """`length` may be a variable. The stacks then have a nominal length of 0."""
        is_known = type(length) is not Var
        block = self.block(body, len(carry) + len(xs), constants)
        operands = [*carry, *xs, Var.of(np.int64(length)) if is_known else length]
        last, rows = cut(block.outputs, len(carry))
        stacks = [Var((length if is_known else 0, *x.shape), x.dtype) for x in rows]
        op = Control("for", [block], len(operands), len(carry), backward)
        return self._control(op, operands, [*last, *stacks])

    def while_loop(self, body: Graph, carry: Values, constants: Values) -> Sequence[Var]:
        block = self.block(body, len(carry), constants)
        return self._control(Control("while", [block], len(carry), len(carry)), carry, carry)

    def sweeps(self, call: Any, operands: Values) -> Values:
        def loop(body: Graph, carry: Values, xs: Values, rest: Values, backward: bool) -> Values:
            return self.loop(body, carry, xs, rest, operands[call.carried], backward)

        self.labels.setdefault(operands[call.carried], Label("steps"))
        return call.run(operands, loop)

    def branch(self, choice: Var, if_true: Graph, if_false: Graph, operands: Values) -> Values:
        blocks = [self.block(graph, 0, operands) for graph in (if_true, if_false)]
        return self._control(Control("if", blocks, 1), [choice], if_true.outputs)

    def in_python(self, call: Call, operands: Values) -> Values:
        raise UnsupportedError(
            f"to_source cannot write this {call.name}, since it runs Python that is not traced, "
            "as wb.callback, wb.custom_root and SciPy's solvers do.",
            "Write that step in NumPy, with wb.while_loop if it iterates, or leave it outside "
            "the function and pass its result in.",
            next(iter(self._sources), None),
        )
