"""A function's pushforward at one point, as a graph that can be applied to many tangents."""

from __future__ import annotations

from workbench.ad.boundary import Point
from workbench.ad.operands import or_zero_derivatives
from workbench.ad.transforms import run_forward
from workbench.core.call import Values
from workbench.core.stage import Stage


class Linearized:
    """Runs the function once, in forward mode, with its real arguments but staged tangents.

    So Python can branch as usual, and the graph holds just the linear part, with the partial
    derivatives as constants that nothing done later can change.
    """

    def __init__(self, name: str, point: Point, has_aux: bool = False) -> None:
        stage = Stage(name, point.f)
        tangents = [stage.input(value) for value in point.values]
        level, self.result = stage.run(lambda: run_forward(name, point, tangents, has_aux))
        self.primal = level.primal
        pushed = [level.tangent(y) for y in self.result.values]
        graph, self._captured = stage.graph(or_zero_derivatives(pushed, self.result.values))
        self._graph = graph.pruned()

    def __call__(self, tangents: Values) -> Values:
        return self._graph.replay([*tangents, *self._captured])
