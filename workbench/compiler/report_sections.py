"""The graphs of a report, before and after the passes, and what those did to each node."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from workbench.compiler.passes import LONG, producers, simplify
from workbench.compiler.report_words import Names
from workbench.core.call import Call
from workbench.core.graph import Graph
from workbench.core.node import Node, Var
from workbench.core.values import Values

_NUMBER = re.compile(r"-?(\d.*|inf|nan)|True|False")
Fates = dict[Node, str]


class Section(NamedTuple):
    """The function itself, the body of a scan, or a branch of a cond."""

    title: str
    staged: Graph
    simplified: Graph
    #: The name of each staged value, and what became of the nodes that the passes did not keep.
    names: dict[Var, str]
    fates: Fates


def sections(graph: Graph, simplified: Graph, names: Names) -> list[Section]:
    """Those of a function's graph, and of all the loops and branches in it."""
    return list(_sections("", graph, simplified, names.arguments, names, set()))


def _compare_long(graph: Graph, simplified: Graph, own: dict[Var, str], names: Names) -> Fates:
    """Like `_compare`, but quicker. It does not find out what a node was merged with."""
    kept, needed, fates = producers(simplified), set(graph.pruned().nodes), {}
    for node in graph.nodes[:LONG]:
        own.update((var, names[var]) for var in node.results)
    for node in graph.nodes:
        if image := kept.get(node.results[0]):
            if image.op is not node.op:
                fates[node] = "rewritten"
        else:
            fates[node] = (
                "unused" if node not in needed else "inlined" if node.is_call else "merged"
            )
    return fates


def _compare(graph: Graph, simplified: Graph, own: dict[Var, str], names: Names) -> Fates:
    """Name the values of both graphs, the staged ones in `own`, and give the nodes' fates."""
    needed = set(graph.pruned().nodes)
    # With every value as an output, the passes tell what each one turns into.
    values = [var for node in graph.nodes for var in node.results]
    every = simplify(Graph(graph.inputs, graph.nodes, values))
    names.learn(simplified)
    names.learn(every)
    left = {names.number(var) for var in producers(simplified)}
    images, made_by, fates = dict(zip(values, every.outputs, strict=True)), producers(every), {}
    for node in graph.nodes:
        fate = "unused"
        for var in node.results:
            own[var], image = names.fresh(), images[var]
            if image.constant is not None or names.give(image, own[var]) != own[var]:
                fate = f"is {names[image]}"
            else:
                is_same = made_by[image].op is node.op and names.number(image) in left
                fate = "" if is_same else "rewritten"
        if node.is_call and node.op.inlined():
            fate = "inlined"
        if fate:
            fates[node] = fate if node in needed else "unused"
    for var in producers(simplified):
        names[var]  # Those that the passes made are named in order too.
    return fates


def _sections(
    title: str,
    graph: Graph,
    simplified: Graph,
    inputs: Sequence[str],
    names: Names,
    seen: set[Graph],
    depth: int = 0,
) -> Iterator[Section]:
    seen.add(graph)
    own = dict(zip(graph.inputs, map(names.give, graph.inputs, inputs), strict=True))
    compare = _compare_long if len(simplified.nodes) > LONG else _compare
    fates = compare(graph, simplified, own, names)
    yield Section(title, graph, simplified, own, fates)
    for node in (node for node in simplified.nodes if node.is_call):
        bodies = _Bodies([names[x] for x in node.results], names.scan_variable(depth))
        node.op.lower(bodies, [names[x] for x in node.operands])
        for part, inner, given, is_loop in bodies.found:
            if inner not in seen:
                title = f"{names[node.results[0]]}, {part}"
                yield from _sections(
                    title, inner, simplify(inner), given, names, seen, depth + is_loop
                )


class _Bodies:
    """A `Target` on names. It finds the graphs that a call runs, and what to call their inputs."""

    def __init__(self, results: list[str], loop_variable: str) -> None:
        self._results, self._loop_variable = results, loop_variable
        #: A title, a graph, the names of its inputs, and whether it is the body of a loop.
        self.found: list[tuple[str, Graph, Sequence[str], bool]] = []

    def loop(
        self, body: Graph, carry: Values, xs: Values, constants: Values, length: int, backward: bool
    ) -> list[str]:
        results = self._named(body)
        rows = [x if _NUMBER.fullmatch(x) else f"{x}[{self._loop_variable}]" for x in xs]
        inputs = [*results[: len(carry)], *rows, *constants]
        self.found.append(("each iteration", body, inputs, True))
        return results

    def while_loop(self, body: Graph, carry: Values, constants: Values) -> list[str]:
        return self.loop(body, carry, (), constants, 0, False)

    def sweeps(self, call: Any, operands: Values) -> list[str]:
        return self.while_loop(call.body, operands[: call.carried], operands[call.carried :])

    def branch(self, choice: str, if_true: Graph, if_false: Graph, operands: Values) -> list[str]:
        self.found.append(("first branch", if_true, operands, False))
        self.found.append(("second branch", if_false, operands, False))
        return self._named(if_true)

    def in_python(self, call: Call, operands: Values) -> list[str]:
        return [self._results[0]] * len(call.infer())

    def _named(self, graph: Graph) -> list[str]:
        """The names of the call's results, if the graph's outputs can be those."""
        count = len(graph.outputs)
        if count == len(self._results):
            return self._results
        return [f"{self._results[0]}_{i}" for i in range(count)]
