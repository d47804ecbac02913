"""A function that a solver is given, as a graph whose last inputs are the tracers that it captures.

A function that cannot be traced, such as one that branches in Python or calls `math.sin`, becomes
a graph of one node, a `PythonCall`. So the solvers need not know which kind they have.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from workbench.ad import flat
from workbench.ad.differentiation import Care, care, order, transposing
from workbench.ad.graph_cache import cached
from workbench.compiler.compiled_call import Compiled
from workbench.core.call import Call, Pullback
from workbench.core.flags import Flags, chosen, cut, flagged, present, spread
from workbench.core.graph import Graph
from workbench.core.interpreter import Tracer, leave_transforms, name_of
from workbench.core.source import current_origin
from workbench.core.stage import BodyStage, staging
from workbench.core.values import Spec, Value, Values, is_inexact
from workbench.guards.captures import Captures
from workbench.guards.effects import traced_for_all_steps
from workbench.guards.kinds import ArrayGuard
from workbench.guards.pinning import FunctionCopier, variables_of
from workbench.guards.survey import has_live_tracer, survey
from workbench.guards.twins import Twins
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Array, Traced
from workbench.transforms.calling import Function, call_traced
from workbench.transforms.flat_tree import to_result
from workbench.transforms.one_by_one import one_by_one

T = TypeVar("T")
#: The call that runs a graph as a plan. Equal graphs share it.
compiled = cached(Compiled)


def apply(function: Graph | Call, *arrays: Array) -> list[Array]:
    """Run a graph or a call on arrays, for code that is written in NumPy."""
    values = list(map(unbox, arrays))
    results = function.replay(values) if isinstance(function, Graph) else function(*values)
    return list(map(Traced, results))


def stage(name: str, function: Callable[..., Sequence[Array]], likes: Values) -> Graph:
    """The graph of a function of arrays that is written in NumPy, and gives a list."""
    return flat.stage(name, lambda xs: list(map(unbox, function(*map(Traced, xs)))), likes)


def push_forward(
    function: Callable[..., Sequence[Array]], primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[list[Array], list[Array]]:
    """The results of such a function, and their tangents. A given tangent may be None."""
    results, pushed = flat.jvp(
        "jvp",
        lambda xs: list(map(unbox, function(*map(Traced, xs)))),
        list(map(unbox, primals)),
        [x if x is None else unbox(x) for x in tangents],
    )
    return list(map(Traced, results)), list(map(Traced, flat.or_zeros(pushed, results)))


def specs_of(values: Values) -> tuple[Spec, ...]:
    return tuple(Spec(x.shape, x.dtype) for x in values)


def outside_transforms(function: Callable[..., T], *args: Any) -> T:
    """``function(*args)``, as if no transform were running."""

    def run() -> T:
        leave_transforms()
        for variable in (transposing, staging):
            variable.set(False)
        care.set(Care.FULL)
        order.set(0)
        current_origin.set(None)
        return function(*args)

    return copy_context().run(run)


class PlainCall(Call):
    """The base of calls that Python computes, for one example at a time, with `compute`."""

    def compute(self, operands: Values) -> Values:
        raise NotImplementedError

    def evaluate(self, operands: Values) -> Values:
        # The operands of a plan are views of memory that it reuses.
        results = outside_transforms(self.compute, [np.array(x)[()] for x in operands])
        return [np.asarray(y, x.dtype)[()] for y, x in zip(results, self.infer(), strict=True)]

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        return one_by_one(self, size, batched, operands)


@dataclass(eq=False)
class PythonCall(PlainCall):
    """Runs a pure function of values. A derivative of it is the eager one, as another such call."""

    name: str = field()
    function: flat.Flat = field(repr=False)
    results: Sequence[Spec] = field(repr=False)

    def infer(self) -> Values:
        return self.results

    def compute(self, operands: Values) -> Values:
        return self.function(operands)

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        active = present(tangents)

        def pushed(operands: Values) -> Values:
            xs, seeds = cut(operands, len(active))
            found = flat.jvp(self.name, self.function, xs, spread(seeds, active))[1]
            return flat.or_zeros(found, self.results)

        call = PythonCall(self.name, pushed, self.results)
        return self(*primals), call(*primals, *chosen(tangents, active))

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        active = flagged(wanted, len(primals))
        likes = specs_of(chosen(primals, active))

        def pulled(operands: Values) -> Values:
            xs, seeds = cut(operands, len(active))
            return flat.or_zeros(flat.vjp(self.name, self.function, xs, active, seeds), likes)

        def pullback(residuals: Values, cotangents: Values) -> Values:
            seeds = flat.or_zeros(cotangents, self.results)
            return PythonCall(self.name, pulled, likes)(*residuals, *seeds)

        return self(*primals), list(map(is_inexact, self.results)), primals, pullback


class PinnedCopy:
    """A copy of some objects, such as functions, in which other values can replace the tracers.

    The copy keeps the variables and arrays as they are now, since a derivative uses it later.
    """

    def __init__(self, *things: Any) -> None:
        found = Captures(things)
        guards = found.guards.values()
        arrays = {id(x.array): x.array.copy() for x in guards if type(x) is ArrayGuard}
        things = FunctionCopier(variables_of(found), arrays)(things)
        items = survey(things, Captures(things, data=False))
        self._twins = Twins(items, [x for x in items if has_live_tracer(x.value)])
        self._things = list(map(self._twins.of, things))
        self._lock = threading.RLock()
        #: The tracers that it captures.
        self.captured: list[Value] = [x.value.value for x in self._twins.leaves]

    def call(self, function: Callable[..., T], values: Values) -> T:
        """``function(*things)``, while those hold `values` for the captured tracers."""
        with self._lock:
            self._twins.start(values)
            return function(*self._things)


def as_graph(
    name: str,
    function: Function,
    args: tuple[Any, ...],
    likes: Sequence[Spec],
    result: Spec,
    call: Callable[..., Value],
) -> tuple[Graph, list[Tracer]]:
    """The graph of ``call(function, args, *arrays)``, and the tracers that it captures."""

    def run(function: Function, args: tuple[Any, ...], operands: Values) -> Values:
        return [call_traced(call, function, args, *map(to_result, operands))]

    def trace() -> tuple[Graph, list[Tracer]]:
        try:
            return BodyStage(name, function).trace(lambda *xs: run(function, args, xs), likes)
        except Exception:  # If it is not the tracing's fault, it comes again in Python.
            return Graph([], [], []), []

    graph, captured = traced_for_all_steps(name, (function, args), trace)
    if graph.outputs and graph.is_pure:
        return graph.pruned(), captured
    pinned = PinnedCopy(function, args)

    def in_python(operands: Values) -> Values:
        own, values = cut(operands, len(likes))
        return pinned.call(lambda function, args: run(function, args, own), values)

    node = PythonCall(name_of(function), in_python, [result])
    return flat.stage(name, lambda xs: node(*xs), [*likes, *pinned.captured]), pinned.captured
