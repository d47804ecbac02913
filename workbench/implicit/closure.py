"""Separates a function from the traced values that it captures, so that a solver can call it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any

from workbench.core.errors import ConcreteValueError
from workbench.core.graph import Graph
from workbench.core.interpreter import Tracer, concrete, leave_transforms, peek
from workbench.core.recording import Recording
from workbench.core.stage import BodyStage, Stage
from workbench.core.trees import Tree
from workbench.core.values import Values
from workbench.ops.elementwise import cast, stop_gradient
from workbench.ops.shape import reshaped
from workbench.transforms import grad
from workbench.transforms.callback import callback
from workbench.transforms.calling import Function, call_traced
from workbench.transforms.flat_tree import (
    FlatTree,
    float_dtype,
    is_differentiable,
    to_operand,
    to_result,
)


def traced_at(level: Stage, f: Function, x: FlatTree) -> tuple[Graph, list[Tracer], FlatTree]:
    """The graph of `f` in the arrays of `x` and then in what it captures, those, and its result."""
    inputs = [level.input(cast(value, float_dtype(value))) for value in x.values]
    result = level.run(lambda: FlatTree(call_traced(f, x.as_arguments(inputs)), is_differentiable))
    result.check_leaves("result", "leave it out")
    graph, captured = level.graph(result.values)
    return graph.pruned(), captured, result


class Closure:
    """A function of one tree, as a graph if it does not branch on that tree's numbers."""

    def __init__(self, name: str, f: Function, like: Tree) -> None:
        self._name, self._f, self._x = name, f, FlatTree(like, is_differentiable)
        self._context = copy_context()
        self._graph: Graph | None = None
        self.captured: list[Tracer] = []
        with contextlib.suppress(ConcreteValueError):
            self._graph, self.captured, self._result = traced_at(BodyStage(name, f), f, self._x)

    @property
    def branches(self) -> bool:
        return self._graph is None

    def with_values(self, captured: Values) -> Function:
        """The function, with plain arrays in the place of what it captured."""

        def plain(x: Tree) -> Tree:
            pairs = zip(FlatTree(x, is_differentiable).values, self._x.values, strict=True)
            operands = [_fitted(value, like) for value, like in pairs]
            if self._graph is not None:
                graph, values, result = self._graph, captured, self._result
            else:
                graph, values, result = self._context.copy().run(self._recorded, operands)
            return result.as_result(graph.replay([*operands, *values]))

        plain.__name__ = getattr(self._f, "__name__", self._name)
        return plain

    def _recorded(self, operands: Values) -> tuple[Graph, Values, FlatTree]:
        """The path that the function takes for these operands."""
        point = FlatTree(self._x.as_result(map(peek, operands)), is_differentiable)
        graph, captured, result = traced_at(Recording(self._name, self._f), self._f, point)
        need = f"A function that branches inside {self._name}"
        return graph, [concrete(x, need) for x in captured], result


def _fitted(value: Any, like: Any) -> Any:
    """A solver may pass a number as a vector of one, or in another precision."""
    return reshaped(cast(value, float_dtype(like)), like.shape)


def run_solver(
    solve: Callable[..., Tree], like: Tree, closures: Sequence[Closure], *args: Tree
) -> Tree:
    """``solve(*functions, *args)`` outside all transforms, for the plain form of each closure.

    The result is shaped like `like`, and has no derivative.
    """

    def on_plain_arrays(captured: Sequence[Sequence[Any]], *args: Tree) -> Tree:
        pairs = zip(closures, captured, strict=True)
        return solve(*(each.with_values([*map(to_operand, xs)]) for each, xs in pairs), *args)

    given = [[to_result(stop_gradient(x)) for x in each.captured] for each in closures]
    if not any(each.branches for each in closures):
        return callback(on_plain_arrays, like, given, *grad.stop_gradient(args))
    # Such a function runs in Python, so under `jit` the numbers must be known now.
    need = "A solver whose function branches"
    known = FlatTree((given, *args), is_differentiable)
    context = copy_context()
    context.run(leave_transforms)
    numbers = known.as_result(concrete(x, need) for x in known.values)
    return context.run(callback, on_plain_arrays, like, *numbers)
