"""Separates a function from the traced values that it captures, so that a solver can call it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any, NamedTuple

import numpy as np

from workbench.ad.differentiation import for_any_use
from workbench.ad.graphs import unobserved
from workbench.core.errors import WorkbenchError
from workbench.core.graph import Graph
from workbench.core.interpreter import (
    Tracer,
    abstract_level,
    concrete,
    inside_transform,
    peek,
    repeating,
)
from workbench.core.op import Op
from workbench.core.recording import Recording
from workbench.core.stage import BodyStage, Stage, staging
from workbench.core.trees import Tree, flatten
from workbench.core.values import Params, Value, Values
from workbench.implicit.plain import on_plain_arrays, outside_transforms
from workbench.numpy._convert import has_traced, has_tracer, traced
from workbench.numpy._sparse import TracedSparse
from workbench.numpy._traced import Traced
from workbench.ops.elementwise import cast, stop_gradient
from workbench.ops.shape import reshaped
from workbench.transforms.callback import callback
from workbench.transforms.calling import Function, call_traced
from workbench.transforms.flat_tree import (
    FlatTree,
    float_dtype,
    is_differentiable,
    to_operand,
    to_result,
    to_result_like,
)


class Trace(NamedTuple):
    """The graph of a function, in the arrays of its argument and then in what it `captured`."""

    graph: Graph
    captured: Values
    result: FlatTree


class _Path(Recording):
    """It also captures the values that the function only compares."""

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        for x in operands:
            if isinstance(x, Tracer):
                self._var(x)
        return super().apply(op, operands, params)


def _traced(level: Stage, f: Function, x: FlatTree) -> Trace:
    inputs = [level.input(cast(value, float_dtype(value))) for value in x.values]
    result = level.run(lambda: FlatTree(call_traced(f, x.as_arguments(inputs)), is_differentiable))
    result.check_leaves("result", "leave it out")
    graph, captured = level.graph(result.values)
    return Trace(graph.pruned(), captured, result.without_values())


def _is_traced(leaf: Any) -> bool:
    return type(leaf) is TracedSparse or has_tracer(leaf)


class Closure:
    """A function of one tree, which is of one of three kinds.

    Most have one `trace`. One that branches on its argument is traced again at each point. One that
    cannot be traced is called as it is, which serves unless it uses a traced value.
    """

    def __init__(self, name: str, f: Function, start: Tree) -> None:
        self._name, self._f, self._x = name, f, FlatTree(start, is_differentiable)
        self._likes = [(x.shape, float_dtype(x)) for x in self._x.values]
        self._context = copy_context()
        self.trace: Trace | None = None
        #: Why it cannot be traced, and whether it can then be called.
        self.error: Exception | None = None
        self.is_usable = True
        #: What it gives at the start, or something of that shape and dtype.
        self.results: Values = ()
        try:
            self.trace = for_any_use(lambda: _traced(BodyStage(name, f), f, self._x))
            self.results = self.trace.graph.outputs
        except Exception:
            self._try_at_start()

    def _try_at_start(self) -> None:
        need = f"A function that branches or cannot be traced, inside {self._name},"
        start = [_an_example(x, need) for x in self._x.values]
        with np.errstate(all="ignore"):
            try:
                self.results = self._recorded(start).graph.outputs
                return
            except Exception as error:
                self.error = error
            try:
                self.results = FlatTree(
                    self.call(self._x.as_result(start)), is_differentiable
                ).values
            except (
                Exception
            ) as error:  # Any other is the function's own, which the solver will meet.
                causes = error, error.__cause__
                is_ours = error is self.error or any(isinstance(x, WorkbenchError) for x in causes)
                self.is_usable = not is_ours

    @property
    def captured(self) -> Values:
        return self.trace.captured if self.trace else ()

    def check_usable(self) -> None:
        if self.error and not self.is_usable:
            raise self.error

    def at(self, x: Values) -> Trace:
        """Its trace, which holds at least near `x`."""
        if self.error:
            raise self.error
        need = f"A function that branches inside {self._name}"
        return self.trace or self._recorded([concrete(value, need) for value in x])

    def _recorded(self, x: Values) -> Trace:
        point = FlatTree(self._x.as_result(self.operands(x)), is_differentiable)
        level = _Path(self._name, self._f)
        return unobserved(lambda: for_any_use(lambda: _traced(level, self._f, point)))

    def operands(self, x: Sequence[Any]) -> Values:
        """A solver may pass a number as a vector of one, or in another precision."""
        return [
            np.asarray(y, dtype).reshape(shape)[()]
            if shape or type(y) is not float
            else dtype.type(y)
            for y, (shape, dtype) in zip(x, self._likes, strict=True)
        ]

    def plain_trace(self, x: Values) -> Trace:
        """For a solver: the path that the function takes at `x`, and the numbers it captures."""
        found = self._context.copy().run(self._recorded, x)
        need = f"A function that branches inside {self._name}"
        return found._replace(captured=[concrete(value, need) for value in found.captured])

    def call(self, x: Tree) -> Tree:
        """For a solver: call a function that cannot be traced."""
        result = self._f(x)
        leaves, structure = flatten(result, exact=True)
        if self.error and any(map(_is_traced, leaves)):
            raise self.error
        return structure.unflatten(to_result(y.value) if type(y) is Traced else y for y in leaves)


def _an_example(x: Value, need: str) -> Value:
    numbers = peek(x)
    if numbers is None:
        return concrete(x, need)
    return numbers[(0,) * (numbers.ndim - x.ndim)]


class PlainFunction:
    """A closure with numbers for what it captures. It takes and gives plain arrays."""

    def __init__(self, closure: Closure, captured: Values) -> None:
        self.closure, self.__name__ = closure, getattr(closure._f, "__name__", closure._name)
        self._trace = closure.trace and closure.trace._replace(captured=captured)
        self._run = self.derived(on_plain_arrays)

    def __call__(self, x: Tree) -> Tree:
        if self.closure.error:
            return self.closure.call(x)
        if inside_transform():  # The solver differentiates it.
            values = FlatTree(x, is_differentiable).values
            graph, captured, like = self._trace or self.closure.plain_trace([*map(peek, values)])
            pairs = zip(values, graph.inputs, strict=False)
            operands = [reshaped(cast(value, var.dtype), var.shape) for value, var in pairs]
            return like.as_result(graph.replay([*operands, *captured]))
        is_array = isinstance(x, np.ndarray | float)
        results, like = self._run(*([x] if is_array else FlatTree(x, is_differentiable).values))
        is_array = bool(results) and like.structure.is_leaf()
        return to_result(results[0]) if is_array else like.as_result(results)

    def derived(self, make: Callable[[Graph], Callable[[Values], Any]]) -> Callable[..., Any]:
        """The function of the argument's arrays that `make` makes of the graph.

        What `make` gives takes the graph's inputs. The result comes with the function's own layout.
        """
        made = functools.lru_cache(maxsize=1)(make)

        def run(*x: Any) -> tuple[Any, FlatTree]:
            operands = self.closure.operands(x)
            graph, captured, result = self._trace or self.closure.plain_trace(operands)
            return made(graph)([*operands, *captured]), result

        return run


def run_solver(
    solve: Callable[..., Tree], like: Tree, closures: Sequence[Closure], *args: Tree
) -> Tree:
    """``solve(*functions, *args)`` outside all transforms, with a `PlainFunction` for each closure.

    The result has no derivative. Under `jit` and `vmap` it is a `callback`, shaped like `like`.
    Otherwise it is just what `solve` gives.
    """
    leaves, structure = flatten(args, exact=True)
    # Plain NumPy makes an array of objects from a list of traced numbers.
    leaves = [traced(x) if type(x) is np.ndarray and has_traced(x) else x for x in leaves]
    places = [place for place, leaf in enumerate(leaves) if type(leaf) is Traced]
    values = [leaves[place].value for place in places]
    captured = [each.captured for each in closures]

    def arguments(convert: Callable[[Value], Value]) -> tuple[Any, ...]:
        given = list(leaves)
        for place, value in zip(places, values, strict=True):
            given[place] = to_result_like(convert(value), leaves[place])
        return [[to_result(convert(x)) for x in xs] for xs in captured], *structure.unflatten(given)

    def on_plain_arrays(captured: Sequence[Sequence[Any]], *args: Tree) -> Tree:
        pairs = zip(closures, captured, strict=True)
        with np.errstate(all="ignore"):  # The function's own np.errstate is not in its graph.
            return solve(*(PlainFunction(f, [*map(to_operand, xs)]) for f, xs in pairs), *args)

    is_abstract = any(abstract_level(x) for xs in (values, *captured) for x in xs)
    # A function without a trace runs in Python, with the variables that it has now.
    is_now = not all(each.trace for each in closures) and (staging.get() or not is_abstract)
    if not is_now and (is_abstract or repeating.get()):
        return callback(on_plain_arrays, like, *arguments(stop_gradient))
    given = arguments(lambda x: concrete(x, "A solver whose function branches or cannot be traced"))
    return outside_transforms(lambda: on_plain_arrays(*given))
