"""Transposes a linear function, which turns a rule for one mode into a rule for the other."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.ad import operands as flat
from workbench.core.call import Values
from workbench.core.errors import ModeError
from workbench.core.graph import Graph
from workbench.core.op import OUT, Op
from workbench.core.stage import stage


class Linear:
    """A function of the user's, staged in the operands in which it is linear."""

    def __init__(self, name: str, function: Callable[..., Values], likes: Values) -> None:
        self.name = name
        self.graph, self.captured = stage(name, function, likes, name)
        self._zeros = flat.or_zeros([None] * len(likes), likes)

    def require_linear(self, outputs: slice, what: str, fix: str) -> None:
        """An operator is linear in some operands if its derivative in them reads none of them."""
        graph = Graph(self.graph.inputs, self.graph.nodes, self.graph.outputs[outputs]).pruned()
        varying = set(graph.inputs[: len(self._zeros)])
        for node in graph.nodes:
            wanted = tuple(i for i, operand in enumerate(node.operands) if operand in varying)
            if wanted and isinstance(node.op, Op):
                derivative = node.op.derivative
                if not derivative or not {OUT, *wanted}.isdisjoint(derivative.keeps(wanted)):
                    raise ModeError(f"{what}: it applies {node.op.name} to them.", fix, node.source)
                varying.add(node)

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
