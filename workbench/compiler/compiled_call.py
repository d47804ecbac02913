"""`Compiled`, the call that a jitted function is inside another transform.

It runs its graph as a plan. Each of its rules transforms the graph, once, and applies the result as
another such call. So whatever the enclosing transforms make of a jitted function is compiled too.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.ad.block import Block
from workbench.ad.differentiation import AssumptionFailed, Care, care, runs_user_code
from workbench.ad.edge_cases.masks import SELECTING
from workbench.ad.graphs import active_outputs, batch_graph, jvp_graph, vjp_graph
from workbench.compiler.assumptions import checked_plan
from workbench.compiler.collector import collecting_seldom
from workbench.core.call import Pullback, Pushforward
from workbench.core.flags import Flags, chosen, cut, present, spread
from workbench.core.graph import Graph
from workbench.core.interpreter import Tracer, run_with, running
from workbench.core.locks import cached_property
from workbench.core.node import Node, Var
from workbench.core.op import Fold, Map, Restride
from workbench.core.values import Value, Values
from workbench.ops.elementwise import cast

#: A residual costs Python as much as it costs a plan to compute so many elements again.
_WORTH_KEEPING = 256
#: A gradient that is computed ahead of its cotangent may have underflowed if that is larger.
_LARGEST_FACTOR = 2.0**16


class Compiled(Block):
    name = "jit"

    @cached_property
    @collecting_seldom()
    def plan(self) -> Any:
        return checked_plan(self.body, "cpu")

    def evaluate(self, operands: Values) -> Values:
        return self.plan([np.asarray(x, order="C") for x in operands])

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        mapped, flags = self.derived(batch_graph, size, tuple(batched), self.name)
        return mapped(*operands), flags

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        return self.push_through(flat.jvp, primals, tangents)

    def push_through(
        self, push: Pushforward, primals: Values, tangents: Values
    ) -> tuple[Values, Values]:
        active = tuple(present(tangents))
        pushed, flags = self.derived(jvp_graph, active, self.name, push)
        results, rest = cut(pushed(*primals, *chosen(tangents, active)), len(flags))
        return results, spread(rest, flags)

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        # The forward pass prepares for the likely case: the plain chain rule, and cotangents for
        # the outputs that are `expected`. In any other, the pullback starts from the operands.
        places = set(wanted)
        active = tuple([i in places for i in range(len(primals))])
        active_out, first = self.derived(_active_outputs, active)
        results, kept, expected = None, [], None
        # Inside another reverse mode, a sweep never uses the plain rule.
        if first is not None and not any(map(_is_on_tape, primals)):
            is_loss = not self.body.outputs[first].shape and _has_room(chosen(primals, active))
            seeded = tuple([i == first for i in range(len(active_out))]) if is_loss else active_out
            split = _with_gradient if is_loss else _with_residuals
            with contextlib.suppress(AssumptionFailed):
                forward, backward, reached = run_with(
                    care, Care.NONE, lambda: self.derived(split, active, seeded)
                )
                results, kept = cut(forward(*primals), len(active_out))
                expected = seeded

        def pullback(residuals: Values, cotangents: Values) -> Values:
            given, seeds = tuple(present(cotangents)), [x for x in cotangents if x is not None]
            operands, rest = cut(residuals, len(active))
            if given == expected and care.get() <= Care.NONE and not _is_large(seeds[0]):
                terms = backward(*residuals, *seeds) if backward else _scaled(rest, seeds[0])
                return chosen(spread(terms, reached), active)
            pulled, flags = self.derived(vjp_graph, active, given, self.name)
            return chosen(spread(pulled(*operands, *seeds), flags), active)

        results = self(*primals) if results is None else results
        return results, active_out, [*primals, *kept], pullback


def _active_outputs(graph: Graph, active: Flags) -> tuple[Flags, int | None]:
    """Which outputs have a derivative, and the first that has."""
    flags = run_with(care, Care.UNCHECKED, lambda: active_outputs(graph, active, Compiled.name))
    return flags, flags.index(True) if True in flags else None


def _is_on_tape(x: Value) -> bool:
    while isinstance(x, Tracer) and x.interpreter.mode != "reverse":
        x = x.below()
    return isinstance(x, Tracer)


def _has_room(active: Values) -> bool:
    """Whether to keep a whole gradient. A tape with many such calls would need too much memory."""
    level: Any = next(running(), None)
    is_first = level is not None and level.mode == "reverse" and len(level.tape) == level.inputs
    return is_first or sum(math.prod(x.shape) for x in active) <= _WORTH_KEEPING


def _is_large(seed: Value) -> bool:
    return isinstance(seed, np.floating) and abs(float(seed)) > _LARGEST_FACTOR


def _scaled(gradient: Values, seed: Value) -> Values:
    if isinstance(seed, np.generic) and seed == 1:
        return gradient
    return [x * cast(seed, x.dtype) for x in gradient]


def _swept(
    graph: Graph, active: Flags, seeded: Flags, seeds_of: Callable[[Values], Values], likes: Values
) -> tuple[Graph, Flags]:
    """The graph of both passes: the outputs, then the cotangents of the inputs that it flags."""
    reached: list[bool] = []

    def function(operands: Values) -> Values:
        primals, rest = cut(operands, len(active))
        level, results = flat.run_on_tape(Compiled.name, graph.replay, primals, active)
        seeds = zip(results, spread(seeds_of(rest), seeded), strict=True)
        terms = level.sweep(seeds, release_tape=True)
        reached[:] = present(spread(terms, active))
        return [*map(level.primal, results), *chosen(terms, present(terms))]

    return flat.stage(Compiled.name, function, [*graph.inputs, *likes]), reached


def _with_gradient(graph: Graph, active: Flags, seeded: Flags) -> tuple[Graph, None, Flags]:
    """For a loss, one plan gives the gradient too, which the pullback has only to scale."""
    (loss,) = chosen(graph.outputs, seeded)
    both, reached = _swept(graph, active, seeded, lambda _: [loss.dtype.type(1)], [])
    return both, None, reached


def _with_residuals(graph: Graph, active: Flags, seeded: Flags) -> tuple[Graph, Graph, Flags]:
    """The forward graph, which also gives residuals, and the backward graph.

    That takes the inputs, the residuals and the cotangents. The residuals are only what is costly,
    such as matrix products. The rest is quicker to compute again than to store and load.
    """
    both, reached = _swept(graph, active, seeded, list, chosen(graph.outputs, seeded))
    primals, seeds = cut(both.inputs, len(active))
    outputs, terms = cut(both.outputs, len(seeded))
    forward = set(both.pruned(outputs).nodes)
    needed, nodes, residuals = set(terms), [], []
    for node in reversed(both.nodes):
        if not needed.isdisjoint(node.results):
            if node in forward and is_costly(node):
                residuals += [x for x in node.results if x in needed]
            else:
                nodes.append(node)
                needed.update(node.operands)
    backward = Graph([*primals, *residuals, *seeds], nodes[::-1], terms)
    return Graph(primals, both.nodes, [*outputs, *residuals]).pruned(), backward, reached


def is_costly(node: Node) -> bool:
    """Whether it is more than a pass over its result, as a product or a sum of large arrays is."""
    if node.is_call:
        return True
    kernel = type(node.op.kernel)
    is_cheap = kernel in (Map, Restride) or (node.op in SELECTING and kernel is not Fold)
    return not is_cheap and sum(math.prod(x.shape) for x in node.operands) >= _WORTH_KEEPING


def in_compiled_parts(graph: Graph) -> Graph:
    """The graph with each run of nodes as one `Compiled`, except those that run the user's Python.

    Custom rules, hooks and callbacks then get their numbers on each call, as they do without `jit`.
    """
    parts: list[list[Node]] = [[]]
    for node in graph.nodes:
        if is_opaque(node):
            parts += [node], []
        else:
            parts[-1].append(node)
    needed, nodes = set(graph.outputs), list[Node]()
    for part in reversed(parts):
        if part and not is_opaque(part[0]):
            part = _as_one_node(part, needed)
        nodes += part
        needed.update(x for node in part for x in node.operands)
    return Graph(graph.inputs, nodes[::-1], graph.outputs)


def is_opaque(node: Node) -> bool:
    return node.is_call and (runs_user_code(node.op) or not node.is_pure)


def _as_one_node(nodes: Sequence[Node], needed: set[Var]) -> list[Node]:
    """A node that gives those results of the `nodes` that are needed, if any are."""
    made = dict.fromkeys(x for node in nodes for x in node.results)
    outputs = tuple([x for x in made if x in needed])
    kept = Graph([], nodes, outputs).pruned().nodes
    used = dict.fromkeys(x for node in kept for x in node.operands)
    inputs = tuple([x for x in used if x not in made and x.constant is None])
    if not kept:
        return []
    call = Compiled(Graph(inputs, kept, outputs))
    return [Node(call, inputs, {}, outputs, kept[0].sources)]
