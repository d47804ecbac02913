"""Calls a jitted function inside another transform.

Its graph is kept while its guards hold, as a plan is. If the operands are staged, as under an outer
`jit` or in the body of a `scan`, the graph is replayed, and so becomes a part of the outer one.
Otherwise it is applied as a `Compiled` call. The traced arrays that it captures become inputs of
the graph, or where they cannot, it is traced for each call.
"""

from __future__ import annotations

from collections.abc import Hashable
from contextvars import copy_context
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.ad.differentiation import AssumptionFailed, Care, are_known, care, order, transposing
from workbench.compiler.assumptions import has_assumptions
from workbench.compiler.branches import BranchingStage, without_guards
from workbench.compiler.collector import collecting_seldom
from workbench.compiler.compiled_call import Compiled, in_compiled_parts, is_opaque
from workbench.compiler.composed import NotComposable
from workbench.compiler.devices import on_host
from workbench.compiler.guarded_trace import guarded_trace, second_trace_error
from workbench.compiler.inner_paths import Conditions, find_path
from workbench.compiler.paths import NewPath
from workbench.compiler.plan_cache import Entry, PlanCache
from workbench.compiler.signature import Arguments
from workbench.compiler.tracing import Trace, call_with, trace
from workbench.core.graph import Graph
from workbench.core.interpreter import Tracer, calls_are_opened, observer, run_with, running
from workbench.core.locks import cached_property
from workbench.core.node import Node
from workbench.core.point_stage import PointStage
from workbench.core.snapshots import snapshot
from workbench.core.stage import Stage, staging
from workbench.core.trees import Tree
from workbench.core.values import Value, Values
from workbench.guards.guard_set import GuardSet
from workbench.guards.packages import guards_in_packages
from workbench.guards.reads import Implicit
from workbench.guards.survey import has_live_tracer
from workbench.transforms.calling import Function
from workbench.transforms.flat_tree import to_result
from workbench.transforms.rule_check import levels_of
from workbench.transforms.states import states_frozen

#: A graph that may not last is replayed so many times before it is compiled.
_CALLS_ON_TRIAL = 16
_NOT_KEPT = "it cannot be kept, since it uses a traced value or a callback's result as a constant"
_NOT_GUARDED = "it cannot be kept, since it uses more of an installed package than can be guarded"


class InnerPlan(Conditions):
    """A graph, and the calls that run it. As a plan, it checks the conditions of its path."""

    def __init__(self, traced: Trace, calls_on_trial: int, in_packages: GuardSet) -> None:
        super().__init__(traced)
        self.in_packages = in_packages
        self._graph = without_guards(traced.graph) if traced.answers else traced.graph
        self._calls_on_trial = calls_on_trial
        self.has_opaque = any(map(is_opaque, self._graph.nodes))
        for var in self._graph.constants:  # So that the graphs derived from it need not copy them.
            if type(var.constant) is np.ndarray and var.constant.base is None:
                var.constant.flags.writeable = False

    @cached_property
    def _whole(self) -> Compiled:
        return Compiled(self._graph.pruned())

    @cached_property
    def _in_parts(self) -> Graph:
        return in_compiled_parts(self._graph)

    def apply(self, values: Values) -> Values:
        if not are_known(values) or (staging.get() and not _has_tracer(values)):
            return self._graph.replay(values)
        if self._calls_on_trial > 0:
            self._calls_on_trial -= 1
            return self._graph.replay(values)
        may_derive = self.has_opaque and (staging.get() or _is_differentiated(values))
        if may_derive or not self._graph.is_pure:
            return self._in_parts.replay(values)
        return self._whole(*values)


class _InnerStage(BranchingStage):
    #: Whether a callback has run for a branch. The graph then holds its results as constants.
    has_run_callbacks = False

    def _with_callbacks_done(self, node: Node, operands: Values) -> Values:
        self.has_run_callbacks = True
        return PointStage._with_callbacks_done(self, node, operands)


def _has_tracer(values: Values) -> bool:
    return any(isinstance(x, Tracer) for x in values)


def _is_differentiated(values: Values) -> bool:
    return any(level.mode in ("forward", "reverse") for x in values for level in levels_of(x))


class InnerCall:
    """One call of `f`.

    It `is_made_inside` a transform if it may well end with that one. If it `is_composed`, it raises
    where the transforms around it must not be compiled: see `composed`.
    """

    def __init__(
        self,
        f: Function,
        plans: PlanCache,
        arguments: Arguments,
        is_made_inside: bool,
        is_composed: bool = False,
    ) -> None:
        self._f, self._plans, self._arguments = f, plans, arguments
        self._is_made_inside, self._is_composed = is_made_inside, is_composed
        #: What the function has changed and also reads, if its trace showed anything.
        self._changed: str | None = None
        if arguments.device != "cpu":
            arguments.values[:] = map(on_host, arguments.values)

    def result(self) -> Tree:
        # An observer should see the tracing too, and labels are no part of the key.
        if observer.get() is not None or self._arguments.has_labels:
            self._arguments.lift((), ())
            return self._as_python() if calls_are_opened() else self._traced_anew()
        self._key = self._arguments.key, "inner"
        # The derivatives inside the function take little care at first, as they do in a plan. That
        # needs a caller who can start again, which a graph that is run later does not have.
        degree = asked = care.get()
        entry = self._plans.find(self._arguments, self._key)
        values = self._arguments.values
        if entry is None:
            if asked is Care.FULL and not staging.get() and are_known(values):
                degree = Care.MASKS if order.get() or _is_differentiated(values) else Care.NONE
            entry = self._find(degree, asked)
        try:
            return self._apply(entry, degree)
        except AssumptionFailed:
            if degree is asked:
                raise
        if self._changed:
            raise second_trace_error(self._f, self._changed)
        return self._apply(self._find(asked), asked)

    def _keys(self, degree: Care) -> tuple[Hashable, Hashable]:
        """The keys of a trace that branches, and of one that takes derivatives."""
        branching = self._key, are_known(self._arguments.values)
        is_on_tape = any(level.mode == "reverse" for level in running())
        return branching, (branching, degree, order.get(), transposing.get(), is_on_tape)

    def _find(self, *degrees: Care) -> Entry | None:
        keys = (key for degree in degrees for key in self._keys(degree))
        return self._plans.get(self._arguments, self._key, *keys)

    def _values(self) -> list[Value]:
        return [x if x.shape or isinstance(x, Tracer) else x[()] for x in self._arguments.values]

    def _apply(self, entry: Entry | None, degree: Care) -> Tree:
        new = None
        if entry is not None and (failed := entry.plan.in_packages.failed()):
            self._plans.drop_for(failed)
            entry = None
        if entry is not None:
            for root in entry.roots:  # An enclosing trace must learn which Params are read.
                if issubclass(type(root), Implicit):
                    root._as_operand()
        if entry is not None and entry.paths:
            try:
                entry = copy_context().run(find_path, entry.paths, self._arguments.values)
            except NewPath as found:
                entry, new = None, found
        if new and not new.is_worth_tracing and are_known(self._arguments.values):
            self._plans.note_eager_call(new.at)
            new.paths.eager_calls += 1
            with states_frozen("jit"):
                return self._as_python()
        if entry is None:
            with self._plans.lock:
                made = (not new and self._find(degree)) or self._traced(degree, new)
            if isinstance(made, Trace):
                self._check_composed(is_plain=False)
                return self._replayed(made)
            if made.paths and not made.is_fresh:  # Another thread has traced it meanwhile.
                return self._apply(made, degree)
            entry = made
        self._check_composed(not (entry.plan.has_opaque or entry.writes or entry.layout))
        results = list(map(to_result, entry.plan.apply(self._values())))
        if entry.writes:
            captures = self._plans.validity.all_captures()
            results = entry.writes.store(self._f, self._arguments.given, results, captures)
        return entry.rebuild(results)

    @collecting_seldom()
    def _traced(self, degree: Care, new: NewPath | None) -> Entry | Trace:
        """Trace the function, and keep the graph if it can serve again. The lock must be held."""
        plans, arguments, stages = self._plans, self._arguments, list[Stage]()

        def stage(layout: Any) -> Stage:
            # An enclosing jit numbers its answers, so a trace that may be given up asks it nothing.
            if layout and not are_known(arguments.values):
                return Stage("jit", self._f)
            given = new.given if new and new.paths.known[0].entry.layout == layout else ()
            stages.append(_InnerStage("jit", self._f, given))
            return stages[-1]

        guarded = run_with(
            care, degree, lambda: guarded_trace(self._f, arguments, plans, stage, is_inner=True)
        )
        traced, captures = guarded.trace, guarded.validity.captures
        graph, is_staged = traced.graph, staging.get() or not are_known(arguments.values)
        assumes = has_assumptions(graph)
        self._changed = guarded.change.name if guarded.change else None
        has_run_callbacks = any(getattr(x, "has_run_callbacks", False) for x in stages)
        may_fail = assumes and degree is not care.get()
        if may_fail and any(map(is_opaque, graph.nodes)) and not guarded.change:
            return self._traced(care.get(), new)  # A second try would run the user's code again.
        if (
            traced.captured
            or has_run_callbacks
            or any(has_live_tracer(x) for _, x in captures.arrays.values())
            # An enclosing graph must hold each callback with its variables as they are then.
            or (is_staged and not graph.is_pure)
            # A later trace of the enclosing function must be asked just what this one was.
            or (is_staged and traced.answers and captures.unrepeatable)
            or (new and not new.is_worth_tracing)
        ):
            plans.note_trace(new.reason() if new else _NOT_KEPT, guarded.note)
            return traced
        if (in_packages := guards_in_packages(captures)) is None:
            plans.note_trace(_NOT_GUARDED, guarded.note)
            return traced

        # With little care each derivative leaves a check. So without one the graph holds none, and
        # is the same under all transforms.
        has_no_derivative = degree in (Care.NONE, Care.MASKS) and not (assumes or transposing.get())
        branching, general = self._keys(degree)
        key = general
        if has_no_derivative and graph.is_pure:
            key = branching if traced.answers else self._key
        if new and (known := new.paths.known[0].entry.key) == general:
            key = general
        elif new and key != known:  # This path cannot serve all whom the other paths do.
            plans.entries.pop(known, None)
        is_on_trial = self._is_made_inside or guarded.change or plans.keeps_going_stale
        plan = InnerPlan(traced, _CALLS_ON_TRIAL if is_on_trial else 0, in_packages)
        entry = guarded.entry(plan, key, degree)
        entry.is_inner = True
        if traced.answers:
            entry.graph = plan.conditions
            entry.paths = plans.paths_for(new, guarded.validity, "cpu")
        guarded.keep(entry, new.reason() if new else None)
        return replace(entry, is_fresh=True)

    def _check_composed(self, is_plain: bool) -> None:
        # A function that has just changed what it reads cannot be called a second time.
        if self._is_composed and not (is_plain or self._changed):
            raise NotComposable

    def _as_python(self) -> Tree:
        """Call the function itself, so that the enclosing transforms see its numbers."""
        arguments = self._arguments
        returned, tracker = call_with(self._f, arguments, list(map(snapshot, self._values())))
        writes, written = tracker.writes()
        if writes:
            results = list(map(to_result, written))
            writes.store(self._f, arguments.given, results, arguments.captures(data=False))
        return returned

    def _traced_anew(self) -> Tree:
        captures = self._arguments.captures(data=False)
        traced, _ = trace(self._f, self._arguments, captures, lambda: PointStage("jit", self._f))
        return self._replayed(traced)

    def _replayed(self, traced: Trace) -> Tree:
        graph, captured, result, writes, answers = traced
        graph = without_guards(graph) if answers else graph
        results = list(map(to_result, graph.replay([*map(snapshot, self._values()), *captured])))
        if writes:
            captures = self._arguments.captures(data=False)
            results = writes.store(self._f, self._arguments.given, results, captures)
        return result.replaced(results)
