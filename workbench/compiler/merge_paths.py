"""Merges the graphs of several paths into one, with a `Cond` wherever their answers differ.

Traces that got the same first answers have the same first nodes, so those are kept once. A `Cond`
only steers: every path keeps its guards, and a call that takes none of the paths fails at one.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from workbench.compiler.branches import guard
from workbench.core.graph import Graph, content
from workbench.core.node import Node, Var
from workbench.core.op import Op
from workbench.ops import elementwise as ew
from workbench.ops import index, maths, shape
from workbench.transforms.cond import Cond

#: How deep conds may nest. Paths that part further down are left out.
_DEEPEST = 24
#: A path fills the results that only other paths have with zeros. They must be so few and small.
_MOST_SPARE_RESULTS, _LARGEST_SPARE_RESULT = 4, 1024


class Merged(NamedTuple):
    #: Its last output is the position, among the graphs, of the path that was taken.
    graph: Graph
    #: For each of the graphs that it holds, by position: which outputs are that one's. None is all.
    places: dict[int, list[int] | None]
    #: For each of its guards: the position of a graph that has it, and its number there.
    guards: list[tuple[int, int]]


@dataclass(eq=False)
class _Member:
    position: int
    graph: Graph
    #: The merged graph's output for each of its own.
    places: list[int]
    #: The merged graph's variable for each of its own that is shared with another path.
    shared: dict[Var, Var] = field(default_factory=dict)

    def var(self, own: Var) -> Var:
        return self.shared.get(own, own)


def merged(graphs: Sequence[Graph]) -> Merged:
    """One graph for the first of these paths, and for as many of the others as fit."""
    graphs = list(map(_with_early_slopes, graphs))
    results = [Var(x.shape, x.dtype) for x in graphs[0].outputs[:-1]]
    members, most = [], len(results) + _MOST_SPARE_RESULTS
    for position, graph in enumerate(graphs):
        places, added = _placed(graph.outputs[:-1], results)
        spare = [*added, *(results[i] for i in set(range(len(results))) - set(places))]
        is_small = all(math.prod(x.shape) <= _LARGEST_SPARE_RESULT for x in spare)
        if is_small and len(results) + len(added) <= most:
            results += added
            inputs = dict(zip(graph.inputs, graphs[0].inputs, strict=True))
            members.append(_Member(position, graph, places, inputs))
    merger = _Merger(results)
    graph = Graph(graphs[0].inputs, *merger.rest(members, 0, 0))
    every = list(range(len(results)))
    ends = {x.position: None if x.places == every else x.places for x in merger.ended}
    return Merged(graph, ends, merger.guards)


def _with_early_slopes(graph: Graph) -> Graph:
    """Compute the slope of each tanh beside it, if at all.

    The two share an exponential in a plan, but not if a cond comes between them.
    """
    nodes, slopes = [], dict[Var, Var]()
    for node in graph.nodes:
        if node.op is maths.sech_squared and node.operands[0] in slopes:
            node = replace(node, op=ew.stop_gradient, operands=(slopes[node.operands[0]],))
        nodes.append(node)
        if node.op is maths.tanh:
            nodes.append(Node.of(maths.sech_squared, node.operands, node.sources))
            slopes[node.operands[0]] = nodes[-1].results[0]
    return Graph(graph.inputs, nodes, graph.outputs)


def _placed(outputs: Sequence[Var], results: Sequence[Var]) -> tuple[list[int], list[Var]]:
    """For each output a result of its shape and dtype, and the results that must be added."""
    free: dict[Hashable, list[int]] = {}
    for i, result in reversed(list(enumerate(results))):
        free.setdefault((result.shape, result.dtype), []).append(i)
    places, added = [], list[Var]()
    for output in outputs:
        if fitting := free.get((output.shape, output.dtype)):
            places.append(fitting.pop())
        else:
            places.append(len(results) + len(added))
            added.append(Var(output.shape, output.dtype))
    return places, added


class _Merger:
    def __init__(self, results: Sequence[Var]) -> None:
        self._results = results
        self.guards: list[tuple[int, int]] = []
        self.ended: list[_Member] = []

    def rest(self, members: list[_Member], start: int, depth: int) -> tuple[list[Node], list[Var]]:
        """The nodes and outputs for paths that agree in their nodes before number `start`."""
        first, *others = members
        nodes: list[Node] = []
        for at in range(start, len(first.graph.nodes)):
            node = first.graph.nodes[at]
            others = [x for x in others if _agrees(x, first, at)] if others else others
            if node.op is guard and others:
                if depth < _DEEPEST and (fork := self._fork([first, *others], at, depth, nodes)):
                    return nodes, fork
                others = [x for x in others if _same(_answer(x, at), _answer(first, at))]
            for other in others:
                other.shared.update(zip(other.graph.nodes[at].results, node.results, strict=True))
            params = node.params
            if node.op is guard:
                params = {"number": len(self.guards)}
                self.guards.append((first.position, node.params["number"]))
            nodes.append(
                replace(node, operands=tuple(map(first.var, node.operands)), params=params)
            )
        *own, token = map(first.var, first.graph.outputs)
        outputs = [Var.of(np.broadcast_to(x.dtype.type(0), x.shape)) for x in self._results]
        for place, var in zip(first.places, own, strict=True):
            outputs[place] = var
        # The token is true. It is read, so that the guards are not dropped as unused.
        position = Var.of(np.int64(first.position))
        nodes.append(Node.of(ew.where, [token, position, Var.of(np.int64(-1))]))
        self.ended.append(first)
        return nodes, [*outputs, *nodes[-1].results]

    def _fork(
        self, members: list[_Member], at: int, depth: int, nodes: list[Node]
    ) -> list[Var] | None:
        """If the answers of guard `at` differ, append a cond that halves them. Give its results."""
        answers = np.array([_answer(x, at).constant for x in members]).reshape(len(members), -1)
        (differing,) = np.nonzero((answers < answers[0]).any(0) | (answers > answers[0]).any(0))
        if not differing.size:
            return None
        element, node = int(differing[0]), members[0].graph.nodes[at]
        column = answers[:, element]
        distinct = np.unique(column[column == column])
        threshold = distinct[len(distinct) // 2]

        def append(op: Op, *operands: Var, **params: Any) -> Var:
            nodes.append(Node.of(op, operands, node.sources, **params))
            return nodes[-1].results[0]

        choice = members[0].var(node.operands[1])
        if choice.shape:
            flat = append(shape.reshape, choice, shape=(answers.shape[1],))
            choice = append(index.take, flat, Var.of(np.int64(element)))
        if choice.dtype != bool:
            choice = append(ew.greater_equal, choice, Var.of(threshold))
        sides = [
            self.rest([members[i] for i in np.flatnonzero(side)], at, depth + 1)
            for side in (column >= threshold, ~(column >= threshold))
        ]
        inputs = list({var: None for side in sides for var in _free(*side)})
        cond = Cond(*(Graph(inputs, *side) for side in sides))
        results = tuple(Var(x.shape, x.dtype) for x in sides[0][1])
        nodes.append(Node(cond, (choice, *inputs), {}, results, node.sources))
        return list(results)


def _answer(member: _Member, at: int) -> Var:
    return member.graph.nodes[at].operands[2]


def _free(nodes: Sequence[Node], outputs: Sequence[Var]) -> list[Var]:
    """The variables that these use and do not compute."""
    made = {var for node in nodes for var in node.results}
    used = (*(var for node in nodes for var in node.operands), *outputs)
    return [var for var in used if var.constant is None and var not in made]


def _agrees(member: _Member, first: _Member, at: int) -> bool:
    """Whether node `at` computes the same in two paths, but for the answer that a guard expects.

    It may not, as when the function goes through a set, whose order differs between traces.
    """
    if at >= len(member.graph.nodes):
        return False
    one, other = member.graph.nodes[at], first.graph.nodes[at]
    if len(one.operands) != len(other.operands) or one.params != other.params:
        return False
    if one.op is not other.op and not (one.is_call and _kind(one) == _kind(other)):
        return False
    pairs = zip(one.operands[: 2 if one.op is guard else None], other.operands, strict=False)
    return all(_same(member.var(x), first.var(y)) for x, y in pairs)


def _same(x: Var, y: Var) -> bool:
    if x.constant is None or y.constant is None:
        return x is y
    return (x.shape, x.dtype) == (y.shape, y.dtype) and (
        x.constant is y.constant or content(x.constant) == content(y.constant)
    )


def _kind(node: Node) -> tuple[Any, ...]:
    """Equal for the calls that one line makes in two traces, though their functions are new."""
    if not node.is_call:
        return node.op, tuple(node.params.items())
    params = tuple(getattr(x, "__code__", x) for x in node.op.params.values())
    return type(node.op), node.sources, params, tuple(map(_outline, node.op.graphs))


def _outline(graph: Graph) -> Hashable:
    """Like `Graph.key`, with the `_kind` of each call."""
    every = [*graph.inputs, *graph.constants, *(x for node in graph.nodes for x in node.results)]
    number = {var: i for i, var in enumerate(every)}.__getitem__
    nodes = tuple((_kind(node), *map(number, node.operands)) for node in graph.nodes)
    constants = tuple((x.shape, x.dtype, content(x.constant)) for x in graph.constants)
    return nodes, constants, tuple(map(number, graph.outputs))
