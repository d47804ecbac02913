"""A function at one point, recorded once so that it can be replayed under other interpreters."""

from __future__ import annotations

import functools
from collections.abc import Callable

from workbench.ad.boundary import Point, Result
from workbench.core.call import Values
from workbench.core.op import Value
from workbench.core.stage import Recording
from workbench.core.trees import Tree


class Frozen:
    """The function is not called again, so a closure or a random draw cannot come out otherwise.

    The graph's inputs are the point's values and then what the function captured, which together
    are `operands`. Its outputs are the result's values and then those of its aux.
    """

    def __init__(self, name: str, point: Point, has_aux: bool = False) -> None:
        level = Recording(name, point.f)
        tracers = [level.input(value) for value in point.values]
        self.result = level.run(lambda: Result(point.call(tracers), has_aux, point.f))
        self._outputs = self.result.values + (self.result.aux.values if self.result.aux else [])
        graph, captured = level.graph(self._outputs)
        self.graph = graph.pruned()
        self.operands = [*point.values, *captured]
        #: Which operands are the point's.
        self.wanted = [True] * len(tracers) + [False] * len(captured)

    def lookup(self, outputs: Values) -> Callable[[Value], Value]:
        """For `Result.value` and `Result.extras`: from a recorded output to a replayed one."""
        replayed = dict(zip(map(id, self._outputs), outputs, strict=True))
        return lambda value: replayed[id(value)]

    @functools.cached_property
    def _replayed(self) -> Callable[[Value], Value]:
        return self.lookup(self.graph.replay(self.operands))

    def primal(self, value: Value) -> Value:
        """A recorded output as the enclosing levels see it."""
        return self._replayed(value)

    def value(self) -> Tree:
        return self.result.value(self.primal)
