"""A function's graph at one point, for the transforms that carry series through it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from workbench.ad.differentiation import are_known, checked, optimistically, order, runs_user_code
from workbench.ad.identity import Identity
from workbench.core.graph import Graph
from workbench.core.interpreter import abstract_level, observer, peek, run_with
from workbench.core.recording import Recording
from workbench.core.values import Value, Values
from workbench.transforms.calling import Point, Result


class Line(NamedTuple):
    """A function along one direction from a point, and the order to which it is expanded."""

    name: str
    graph: Graph
    point: Values
    direction: Values
    order: int


class Recorded:
    """Calls the function once, with its real arguments, so that Python can branch as usual."""

    def __init__(self, name: str, point: Point, derivatives: int) -> None:
        level = Recording(name, point.f)
        self._name, self._function = name, level.function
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

    def derive(self, derivatives: Callable[[Values], Values]) -> Values:
        """``derivatives(inputs of the graph)``, again with full care if it meets an edge case."""
        if observer.get() is not None:  # It sees arithmetic on tracers, and not on plain arrays.
            level = Identity(self._name, self._name)
            found = checked(derivatives(list(map(level.wrap, self._operands))))
            return [x.below() if level.owns(x) else x for x in found]
        can_repeat = self.graph.is_pure and not any(map(runs_user_code, self.graph.calls()))
        derive = functools.partial(derivatives, self._operands)
        return optimistically(derive, can_repeat and are_known(self._operands))

    def line(self, direction: Values, order: int) -> Line | None:
        """The numbers for a view, unless an enclosing transform makes them abstract."""
        if any(map(abstract_level, [*self._operands, *direction])):
            return None
        point, direction = ([*map(peek, xs)] for xs in (self._operands, direction))
        return Line(self._function, self.graph, point, direction, order)
