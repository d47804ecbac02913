"""A function's graph at one point, for the transforms that carry series through it."""

from __future__ import annotations

from collections.abc import Callable

from workbench.ad.differentiation import are_known, optimistically, order, runs_user_code
from workbench.core.interpreter import run_with
from workbench.core.recording import Recording
from workbench.core.values import Value, Values
from workbench.transforms.calling import Point, Result


class Recorded:
    """Calls the function once, with its real arguments, so that Python can branch as usual."""

    def __init__(self, name: str, point: Point, derivatives: int) -> None:
        level = Recording(name, point.f)
        tracers = [level.input(value) for value in point.values]

        def call() -> Result:
            return level.run(lambda: Result(point.call(tracers), False, point.f))

        # A derivative inside the function must know how many more will be taken of it.
        self.result = run_with(order, order.get() + derivatives, call)
        states = [box.value for box in point.state_changes.boxes()]
        graph, self.captured = level.graph([*self.result.values, *states])
        self._operands, count = [*point.values, *self.captured], len(self.result.values)
        self.graph = graph.pruned() if not states else graph.pruned(graph.outputs[:count])
        if states:
            new = graph.pruned(graph.outputs[count:]).replay(self._operands)
            by_id: dict[int, Value] = dict(zip(map(id, states), new, strict=True))
            point.state_changes.unwrap(lambda value: by_id[id(value)])

    def derive(self, derivatives: Callable[[], Values]) -> Values:
        """``derivatives()``, called again with full care if it meets an edge case."""
        can_repeat = self.graph.is_pure and not any(map(runs_user_code, self.graph.calls()))
        return optimistically(derivatives, can_repeat and are_known(self._operands))
