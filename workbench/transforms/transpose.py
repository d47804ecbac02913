"""Transposes a linear function, which turns a rule for one mode into a rule for the other."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from workbench.ad import flat
from workbench.ad.differentiation import transposing
from workbench.core.call import Call
from workbench.core.errors import ModeError
from workbench.core.flags import Flags, chosen, either
from workbench.core.graph import Graph, Node
from workbench.core.interpreter import abstract_level, peek, setting
from workbench.core.op import OUT, Op
from workbench.core.stage import stage
from workbench.core.values import Values
from workbench.transforms.scan import Scan


def _varying_outputs(graph: Graph, flags: Flags, what: str, fix: str) -> list[bool]:
    """Which outputs depend on the flagged inputs. Raises unless they do so linearly."""
    varying = set(chosen(graph.inputs, flags))
    results: dict[Node, Flags] = {}
    for node in graph.nodes:
        flags = [operand in varying for operand in node.operands]
        if not any(flags):
            continue
        if isinstance(node.op, Op):
            # An operator is linear in some operands if its derivative in them reads none of them.
            wanted = tuple(i for i, flag in enumerate(flags) if flag)
            derivative = node.op.derivative
            if not derivative or not {OUT, *wanted}.isdisjoint(derivative.keeps(wanted)):
                raise ModeError(f"{what}: it applies {node.op.name} to them.", fix, node.source)
        elif isinstance(node.op, Scan):
            through = functools.partial(_varying_outputs, node.op.body, what=what, fix=fix)
            results[node] = node.op.settle(flags, through)[1]
        elif isinstance(node.op, Call):  # The graphs of a cond do not get its first operand.
            each = [_varying_outputs(g, flags[-len(g.inputs) :], what, fix) for g in node.op.graphs]
            results[node] = functools.reduce(either, each)
        elif not results[node.operands[0]][node.params["place"]]:
            continue
        varying.add(node)
    return [node in varying for node in graph.outputs]


class Linear:
    """A function of the user's, staged in the operands in which it is linear."""

    def __init__(self, name: str, function: Callable[..., Values], likes: Values) -> None:
        self.name = name
        self.graph, self.captured = setting(
            transposing, True, lambda: stage(name, function, likes, name)
        )
        self._zeros = flat.or_zeros([None] * len(likes), likes)

    def require_linear(self, outputs: slice, what: str, fix: str) -> None:
        graph = Graph(self.graph.inputs, self.graph.nodes, self.graph.outputs[outputs]).pruned()
        _varying_outputs(graph, [i < len(self._zeros) for i in range(len(graph.inputs))], what, fix)
        with np.errstate(all="ignore"):
            at_zero = graph.replay([*self._zeros, *self.captured])
        if any(not abstract_level(x) and np.any(np.abs(peek(x)) > 0) for x in at_zero):
            raise ModeError(f"{what}: it gives something other than zero for zeros.", fix)

    def at_zero(self, count: int) -> Values:
        """The first `count` outputs, which do not depend on the linear operands."""
        first = Graph(self.graph.inputs, self.graph.nodes, self.graph.outputs[:count]).pruned()
        return first.replay([*self._zeros, *self.captured])

    def transposed(self, captured: Values, cotangents: Values) -> Values:
        wanted = [True] * len(self._zeros) + [False] * len(captured)
        with np.errstate(invalid="ignore"):  # The way out is run on zeros, and may meet an inf.
            level, results = flat.taped(
                self.name, self.graph.replay, [*self._zeros, *captured], wanted
            )
        return level.sweep(zip(results, cotangents, strict=True), last=True)
