"""Calls a jitted function on tracers, to get its graph and the shape of its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from workbench.compiler.branches import Answer, BranchingStage
from workbench.compiler.signature import Arguments, with_sparse_opened
from workbench.compiler.write_back import Writes, WriteTracker
from workbench.core.graph import Graph
from workbench.core.interpreter import Tracer
from workbench.core.stage import Stage
from workbench.core.trees import Tree
from workbench.core.values import Value
from workbench.guards.captures import Captures
from workbench.guards.effects import traced_once
from workbench.guards.kinds import Guard
from workbench.guards.reads import binding, collecting_reads
from workbench.guards.twins import Twins
from workbench.numpy._operand_types import is_sparse
from workbench.transforms.calling import (
    Function,
    call_traced,
    is_transform,
    name_inputs,
    without_const,
)
from workbench.transforms.flat_tree import FlatTree, is_array
from workbench.transforms.journal import start_attempt
from workbench.transforms.states import states_frozen


class Trace(NamedTuple):
    """One call of a function, as a graph."""

    graph: Graph
    #: The tracers of enclosing transforms that it used. They are the graph's last inputs.
    captured: list[Tracer]
    #: The tree that the outputs go in. If there are writes, the last outputs are for those.
    result: FlatTree
    writes: Writes | None
    #: What Python's branches were told. If anything, the graph has guards: see `branches`.
    answers: Sequence[Answer] = ()


def call_with(
    f: Function, arguments: Arguments, values: Sequence[Value]
) -> tuple[Tree, WriteTracker]:
    args, kwargs = arguments.with_operands(values)
    # Not left to `call`, since the tracker must look at the very containers that `f` gets.
    if not is_transform(f):
        args = tuple(map(without_const, args))
        kwargs = {name: without_const(x) for name, x in kwargs.items()}
    tracker = WriteTracker(arguments.given, (args, kwargs))
    return call_traced(f, *args, **kwargs), tracker


def trace(
    f: Function,
    arguments: Arguments,
    before: Captures,
    new_stage: Callable[[], Stage],
    twins: Twins | None = None,
) -> tuple[Trace, Guard | None]:
    """The trace of `f`, and the guard of any state that `f` reads and has itself changed.

    If `f` is one of the `twins`, their arrays are the last operands among the arguments.
    """

    def function(*tracers: Tracer) -> Sequence[Value]:
        name_inputs(tracers, arguments.names)
        bound = twins.start(tracers[len(tracers) - len(twins.boxes) :]) if twins else {}
        with states_frozen("jit"), collecting_reads() as read, binding(bound):
            returned, tracker = call_with(f, arguments, tracers)
        arguments.roots += read.values()
        result = FlatTree(returned, is_array, exact=True)
        if any(map(is_sparse, result.kinds)):  # It is a constant, as a linear map's Jacobian is.
            result = FlatTree(with_sparse_opened(returned), is_array, exact=True)
        result.check_leaves("result", "leave it out")
        writes, written = tracker.writes()
        found.append((result, writes))
        return [*result.values, *written]

    def staged() -> tuple[Graph, list[Tracer], Sequence[Answer]]:
        if type(level := new_stage()) is BranchingStage:
            start_attempt(may_be_repeated=True)
        return *level.trace(function, arguments.values), getattr(level, "answers", ())

    found: list[tuple[FlatTree, Writes | None]] = []
    (graph, captured, answers), change = traced_once("jit", before, staged)
    result, writes = found[0]
    return Trace(graph, captured, result.without_values(), writes, answers), change
