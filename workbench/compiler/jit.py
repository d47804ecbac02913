"""jit: trace a function once for each kind of call, and run its plan from then on.

A call's arguments give a key: shapes, dtypes and static values. With a new key, the function is
staged as a graph, which a back end compiles into a plan. Guards on what the function captures say
how long the plans stay valid. A function that branches on its numbers gets a plan for each path.
Inside another transform the graph is replayed and not compiled.
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from workbench.ad.differentiation import AssumptionFailed, Care, care
from workbench.compiler.assumptions import checked_plan, has_assumptions
from workbench.compiler.branches import Answer, BranchingStage
from workbench.compiler.collector import collecting_seldom
from workbench.compiler.devices import check_device, on_host
from workbench.compiler.path_words import paths_text
from workbench.compiler.paths import NewPath, Paths
from workbench.compiler.plan_cache import Entry, PlanCache
from workbench.compiler.signature import Arguments, FastPath
from workbench.compiler.write_back import Writes, WriteTracker
from workbench.core.config import settings
from workbench.core.errors import UnsupportedError, warn
from workbench.core.graph import Graph
from workbench.core.interpreter import (
    Tracer,
    calls_are_opened,
    inside_transform,
    name_of,
    run_with,
)
from workbench.core.point_stage import PointStage
from workbench.core.snapshots import snapshot
from workbench.core.stage import Stage
from workbench.core.trees import Tree
from workbench.core.values import Value
from workbench.guards.captures import Captures
from workbench.guards.effects import traced_once
from workbench.guards.kinds import Guard
from workbench.guards.reads import collecting_reads
from workbench.guards.wrappers import Copyable
from workbench.transforms.calling import (
    Function,
    as_positions,
    call_traced,
    is_transform,
    mark_transform,
    name_inputs,
    without_const,
)
from workbench.transforms.flat_tree import FlatTree, is_array, to_result
from workbench.transforms.journal import Journal, journal, start_attempt
from workbench.transforms.states import states_frozen

#: The device of the plan that is being traced.
_planning_for = ContextVar("planning_for", default="cpu")
#: After so many failed runs in a row, calls go straight to the careful plan.
_FAILURES_BEFORE_SWITCH = 5
_NEEDS_CARE = "a derivative met a NaN, an infinity or a kink, and needs a more careful plan"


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


def _call_with(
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
    f: Function, arguments: Arguments, before: Captures, new_stage: Callable[[], Stage]
) -> tuple[Trace, Guard | None]:
    """The trace of `f`, and the guard of any state that `f` reads and has itself changed."""

    def function(*tracers: Tracer) -> Sequence[Value]:
        name_inputs(tracers, arguments.names)
        with states_frozen("jit"), collecting_reads() as arrays:
            returned, tracker = _call_with(f, arguments, tracers)
        arguments.roots += arrays.values()
        result = FlatTree(returned, is_array, exact=True)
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


class Jitted(Copyable):
    """A function that `jit` has compiled. Call it as you would the function."""

    _guarded = ("_f",)

    def __init__(self, f: Function, static_argnums: Sequence[int], device: str = "cpu") -> None:
        self._f, self._static, self._device = f, static_argnums, device
        self._warned_of_cpu = False
        self._plans = PlanCache(name_of(f))
        mark_transform(self, "jit", f)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        plans, is_plain = self._plans, not (self._static or kwargs or inside_transform())
        met: tuple[Paths | None, NewPath] | None = None
        if is_plain:
            for fast_path, config, known in plans.fast_paths:
                operands = fast_path.operands(args)
                if operands is not None and config == settings.get() and plans.guards_hold():
                    try:
                        if known.paths is None:
                            return known.rebuild(known.plan(operands))
                        known, results = known.paths.run(operands)
                        return known.rebuild(results)
                    except AssumptionFailed:
                        break
                    except NewPath as new:
                        if not new.is_worth_tracing:
                            return self._run_eagerly(new, args, {})
                        met = known.paths, new
                        break
        arguments = Arguments(self._f, args, kwargs, self._static, self._device)
        if arguments.is_traced or inside_transform():
            return self._replay(arguments)
        token = journal.set(Journal())
        try:
            return self._call_plan(arguments, args, kwargs, met)
        finally:
            journal.reset(token)

    def _call_plan(
        self,
        arguments: Arguments,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        met: tuple[Paths | None, NewPath] | None,
    ) -> Any:
        plans = self._plans
        entry = plans.find(arguments.key) or self._compile(arguments)
        if entry is None:
            return self._replay(arguments)
        if not (self._static or kwargs):
            plans.add_fast_path(arguments.key, FastPath(args, arguments.values), entry)
        try:
            try:
                entry, results = self._run(arguments, entry, met)
            except AssumptionFailed:
                entry, results = self._run(arguments, self._careful(arguments, entry))
        except NewPath as new:
            return self._run_eagerly(new, args, kwargs)
        if entry.writes:
            results = entry.writes.store(self._f, arguments.given, results, plans.captures)
        return entry.rebuild(results)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"jit({name_of(self._f)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Jitted, (self._f, self._static, self._device)

    def optimize(self, /, *args: Any, **kwargs: Any) -> None:
        """Do now all the compiling that calls with such arguments would come to, without a call.

        Examples
        --------
        >>> double = wb.jit(lambda x: 2 * x)
        >>> double.optimize(np.zeros(2))
        >>> double(np.ones(2))
        array([2., 2.])
        """
        arguments = Arguments(self._f, args, kwargs, self._static, self._device)
        if arguments.is_traced:
            return
        if entry := self._plans.find(arguments.key) or self._compile(arguments):
            if entry.paths:  # Only a run shows which path these arguments take.
                with contextlib.suppress(AssumptionFailed, NewPath):
                    self._run(arguments, entry)
            (entry.paths or entry.plan).optimize()

    def explain(self) -> str:
        """Say, one line for each, why every trace so far was made. Then list the paths, if any.

        Examples
        --------
        >>> double = wb.jit(lambda x: 2 * x)
        >>> _ = double(np.ones(2)), double(np.zeros(2)), double(np.ones(3))
        >>> print(double.explain())
        Trace 1: the first call.
        Trace 2: `x` changed from float64[2] to float64[3].
        """
        lines = [*self._plans.reasons, *paths_text(list(self._plans.entries.values()))]
        return "\n".join(lines) or "Not traced yet."

    def _replay(self, arguments: Arguments) -> Tree:
        """Inside another transform, that one must see the operators."""
        if self._device not in ("cpu", _planning_for.get()) and not self._warned_of_cpu:
            self._warned_of_cpu = True
            warn(
                f"{self!r} is inside another transform, so it does not run on {self._device}. "
                f'Put wb.jit(..., device="{self._device}") outermost.'
            )
        values = [
            snapshot(value)[()] if isinstance(value, np.ndarray) else value
            for value in map(on_host, arguments.values)
        ]
        captures = arguments.captures(data=False)
        if calls_are_opened():
            returned, tracker = _call_with(self._f, arguments, values)
            writes, written = tracker.writes()
            if writes:
                writes.store(self._f, arguments.given, list(map(to_result, written)), captures)
            return returned
        # No earlier trace will do: f may reach a traced value by a way that has no guard.
        (graph, captured, result, writes, _), _ = trace(
            self._f, arguments, captures, lambda: PointStage("jit", self._f)
        )
        results = list(map(to_result, graph.replay([*values, *captured])))
        if writes:
            results = writes.store(self._f, arguments.given, results, captures)
        return result.replaced(results)

    def _run(
        self, arguments: Arguments, entry: Entry, met: tuple[Paths | None, NewPath] | None = None
    ) -> tuple[Entry, list[Any]]:
        """Run the plan, or that of the path which this call takes. Give its entry and results.

        `met` is a new path that the fast path has found already.
        """
        if (paths := entry.paths) is None:
            return entry, self._plans.run(entry.plan, arguments.values)
        if not entry.is_fresh:
            try:
                if met and met[0] is paths:
                    raise met[1]
                return self._plans.run(paths.run, arguments.values)
            except NewPath as new:
                if not new.is_worth_tracing and self._device == "cpu":
                    raise
                with self._plans.lock:
                    traced = self._traced(arguments, entry.key, entry.care, new, paths)
                if traced is None:
                    raise
                return self._run(arguments, traced)
        return entry, paths.run_traced(entry, arguments.values)

    def _run_eagerly(self, new: NewPath, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tree:
        self._plans.note_eager_call(new.at)
        start_attempt(may_be_repeated=False)
        return new.run_eagerly(self._f, args, kwargs)

    def _compile(self, arguments: Arguments) -> Entry | None:
        """The plan whose derivatives take no care, unless tracing already shows that they must."""
        try:
            return self._planned(arguments, arguments.key, Care.NONE)
        except AssumptionFailed:
            return self._planned(arguments, arguments.key, Care.FULL)

    def _careful(self, arguments: Arguments, failed: Entry) -> Entry:
        """The plan for a call at which a derivative met a mask, an infinity or a kink."""
        entry = self._planned(arguments, (arguments.key, Care.FULL), Care.FULL)
        assert entry is not None
        # With paths, it may be a trace that has failed, which would be too slow to repeat.
        if failed.paths or failed.plan.failures >= _FAILURES_BEFORE_SWITCH:
            self._plans.replace(arguments.key, failed, entry)
        return entry

    def _planned(self, arguments: Arguments, key: Hashable, degree: Care) -> Entry | None:
        with self._plans.lock:
            return self._plans.entries.get(key) or self._traced(arguments, key, degree)

    @collecting_seldom()
    def _traced(
        self,
        arguments: Arguments,
        key: Hashable,
        degree: Care,
        new: NewPath | None = None,
        paths: Paths | None = None,
    ) -> Entry | None:
        """Trace and plan the function, or its `new` path. The lock must be held."""
        plans = self._plans
        # One set of guards serves all the plans.
        roots = [root for each in plans.entries.values() for root in each.roots]
        before = arguments.captures(others=roots)
        stage = functools.partial(BranchingStage, "jit", self._f, new.given if new else ())
        earlier = _planning_for.set(self._device)
        try:
            (graph, captured, result, writes, answers), change = run_with(
                care, degree, lambda: trace(self._f, arguments, before, stage)
            )
        finally:
            _planning_for.reset(earlier)
        if change and degree is Care.FULL:
            raise UnsupportedError(
                f"{self!r} met a mask or a kink, and was traced a second time for one call. "
                f"But each trace changes `{change.name}`.",
                "Change it outside the function, and pass its value as an argument.",
            )
        if captured:  # from a transform in another thread
            return None
        if degree is Care.NONE and not graph.is_pure and has_assumptions(graph):
            # A plan that may fail would give callbacks its needless NaNs, and then run them again.
            return self._traced(arguments, key, Care.FULL, new, paths)
        # Tracing may have led to more, as by an import.
        after = before.again(*arguments.roots)
        is_all = len(result.places) == len(result.leaves) and not result.labels
        rebuild = result.structure.unflatten if is_all else result.replaced
        plan, description = checked_plan(graph, self._device), arguments.describe()
        entry = Entry(plan, rebuild, description, arguments.roots, writes, key, degree)
        entry.is_pure = graph.is_pure
        if answers:
            entry.answers, entry.graph, entry.paths = answers, graph, paths or Paths(self._device)
        has_failed = degree is Care.FULL and graph.is_pure
        reason = new.reason() if new else _NEEDS_CARE if has_failed else None
        plans.add(entry, before, after, change, reason, is_new_path=new is not None)
        return replace(entry, is_fresh=True) if answers else entry


def jit(f: Function, static_argnums: int | Sequence[int] = (), device: str = "cpu") -> Jitted:
    """Compile `f`, so that a call runs in machine code with no Python between its operators.

    `f` is traced once for each combination of shapes, dtypes and static values, and again when
    something that it captures has changed. If it branches on its numbers, each path that is met
    gets a plan. Inside another transform it runs at that one's speed, so put `jit` outermost.

    Parameters
    ----------
    f : callable
    static_argnums : int or tuple of int
        Positions of arguments whose values are fixed at trace time. Strings, booleans, None,
        functions and numbers in `Const` always are.
    device : {"cpu", "cuda", "cuda-sim"}
        With "cuda" it runs on an NVIDIA GPU, takes NumPy's arrays or any with DLPack, and gives
        CuPy's. With "cuda-sim" the same kernels run in Numba's simulator, on NumPy's arrays.

    Returns
    -------
    Jitted
        A function that also has ``.optimize(*args)``, which prepares for such arguments ahead of
        time, and ``.explain()``, which says why each trace was made.

    Examples
    --------
    >>> slope = wb.jit(wb.grad(lambda x: np.sum(np.tanh(x))))
    >>> slope(np.zeros(2))
    array([1., 1.])
    >>> _ = slope(np.zeros(3))
    >>> print(slope.explain())
    Trace 1: the first call.
    Trace 2: `x` changed from float64[2] to float64[3].
    """
    check_device(device)
    return Jitted(f, as_positions(static_argnums, "static_argnums"), device)
