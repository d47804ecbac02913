"""A function's pushforward at one point, as a graph that can be applied to many tangents."""

from __future__ import annotations

from collections.abc import Callable

from workbench.ad.differentiation import (
    Care,
    are_known,
    care,
    is_constant,
    optimistically,
    unchecked_if_transposed,
)
from workbench.ad.edge_cases.masks import with_seeds_masked
from workbench.core.stage import LinearStage
from workbench.core.values import Values
from workbench.transforms.calling import Point
from workbench.transforms.flat_tree import or_zero_derivatives
from workbench.transforms.grad import run_forward


class Linearized:
    """Runs the function once, in forward mode, with its real arguments but staged tangents.

    So Python can branch as usual, and the graph holds just the linear part, with the partial
    derivatives as constants that nothing done later can change.
    """

    def __init__(self, name: str, point: Point, has_aux: bool = False) -> None:
        stage = LinearStage(name, point.f)
        tangents = [stage.input(value) for value in point.values]
        level, self.result = stage.run(lambda: run_forward(name, point, tangents, has_aux, False))
        self.primal = level.primal
        pushed = [level.tangent(y) for y in self.result.values]
        graph, self.captured = stage.graph(or_zero_derivatives(pushed, self.result.values))
        self.graph = graph.pruned()

    def __call__(self, tangents: Values) -> Values:
        push = self.of_units if all(map(is_constant, tangents)) else self._replay
        known = are_known([*tangents, *self.captured])
        return unchecked_if_transposed(
            tangents, lambda: optimistically(lambda: push(tangents), known)
        )

    def with_retry(self, derive: Callable[[], Values]) -> Values:
        """``derive()``, which calls `of_units`, and may be called again with more care."""
        return optimistically(derive, are_known(self.captured))

    def of_units(self, tangents: Values) -> Values:
        """The pushforward of tangents whose zeros are the elements that do not move."""
        if care.get() <= Care.NONE:
            return self._replay(tangents)
        return with_seeds_masked(self._replay, tangents)

    def _replay(self, tangents: Values) -> Values:
        return self.graph.replay([*tangents, *self.captured])
