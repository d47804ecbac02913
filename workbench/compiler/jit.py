"""jit: trace a function once for each kind of call, and run its plan from then on.

A call's arguments give a key: shapes, dtypes and static values. With a new key, the function is
staged as a graph, which a back end compiles into a plan. Guards on what the function captures say
how long the plans stay valid. A function that branches on its numbers gets a plan for each path.
`inner` has the calls inside another transform.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from workbench.ad.differentiation import AssumptionFailed, Care, care
from workbench.compiler.assumptions import checked_plan, has_assumptions
from workbench.compiler.branches import BranchingStage
from workbench.compiler.collector import collecting_seldom
from workbench.compiler.composed import Composed
from workbench.compiler.devices import check_device
from workbench.compiler.guarded_trace import guarded_trace, second_trace_error
from workbench.compiler.inner import InnerCall
from workbench.compiler.path_words import paths_text
from workbench.compiler.paths import NewPath, Paths
from workbench.compiler.plan_cache import Entry, PlanCache
from workbench.compiler.signature import Arguments, FastPath
from workbench.core.boundary import boundary
from workbench.core.config import settings
from workbench.core.errors import warn
from workbench.core.interpreter import inside_transform, name_of, run_with
from workbench.core.stage import Stage
from workbench.core.tracebacks import shorten
from workbench.core.trees import Tree
from workbench.guards.wrappers import Copyable
from workbench.transforms.around_jit import Chain
from workbench.transforms.calling import (
    Function,
    as_positions,
    mark_transform,
)
from workbench.transforms.journal import Journal, journal, start_attempt

#: The device of the plan that is being traced.
_planning_for = ContextVar("planning_for", default="cpu")
#: After so many failed runs in a row, calls go straight to the careful plan.
_FAILURES_BEFORE_SWITCH = 5
_NEEDS_CARE = "a derivative met a NaN, an infinity or a kink, and needs a more careful plan"


class Jitted(Copyable):
    """A function that `jit` has compiled. Call it as you would the function."""

    _guarded = ("_f",)
    _chain = Chain()

    def __init__(self, f: Function, static_argnums: Sequence[int], device: str = "cpu") -> None:
        self._f, self._static, self._device = f, static_argnums, device
        self._warned_of_cpu, self._is_made_inside = False, inside_transform()
        self._plans, self._composed = PlanCache(name_of(f)), Composed()
        mark_transform(self, "jit", f)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        plans, is_plain = self._plans, not (self._static or kwargs or inside_transform())
        met: tuple[Paths | None, NewPath] | None = None
        try:  # A `Boundary` would slow the fast paths, and plans give no warnings.
            for fast_path, config, known in plans.fast_paths if is_plain else ():
                operands = fast_path.operands(args)
                if operands is not None and config == settings.get():
                    if not plans.completes(known, operands):
                        break
                    try:
                        if known.paths is None:
                            return known.rebuild(known.plan(operands))
                        known, results = known.paths.run(operands)
                        return known.rebuild(results)
                    except AssumptionFailed:
                        break
                    except NewPath as new:
                        if not new.is_worth_tracing and self._device == "cpu":
                            return self._run_eagerly(new, args, {})
                        met = known.paths, new
                        break
            return self._call_slowly(args, kwargs, met)
        except BaseException as error:
            shorten(error)
            raise

    @boundary
    def _call_slowly(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        met: tuple[Paths | None, NewPath] | None,
    ) -> Any:
        arguments = Arguments(self._f, args, kwargs, self._static, self._device)
        if arguments.is_traced or inside_transform():
            return self._call_inside(arguments)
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
        entry = plans.find(arguments) or self._compile(arguments)
        if entry is None or arguments.is_traced:  # It captures a tracer of another thread.
            return self._call_inside(arguments)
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
            captures = plans.validity.all_captures()
            results = entry.writes.store(self._f, arguments.given, results, captures)
        return entry.rebuild(results)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"jit({name_of(self._f)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Jitted, (self._f, self._static, self._device)

    @boundary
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
        if entry := self._plans.find(arguments) or self._compile(arguments):
            # Only a run shows which path these arguments take.
            if entry.paths and not (entry.is_fresh or arguments.is_traced):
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

    def _call_under(self, chain: Chain, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call what a chain of transforms makes of this function, outside all other transforms."""

        def plain() -> Any:
            return chain.applied_to(self)(*args, **kwargs)

        if self._device != "cpu":
            return plain()
        return self._composed.call(chain, self._plans, self._compose, plain, args, kwargs)

    def _compose(self, chain: Chain) -> Jitted:
        def inner(*args: Any, **kwargs: Any) -> Any:
            arguments = Arguments(self._f, args, kwargs, self._static)
            return InnerCall(self._f, self._plans, arguments, False, is_composed=True).result()

        composed = Jitted(chain.applied_to(mark_transform(inner, "jit", self._f)), self._static)
        composed._plans.follow_inner()
        return composed

    def _call_inside(self, arguments: Arguments) -> Tree:
        if self._device not in ("cpu", _planning_for.get()) and not self._warned_of_cpu:
            self._warned_of_cpu = True
            warn(
                f"{self!r} is inside another transform, so it does not run on {self._device}. "
                f'Put wb.jit(..., device="{self._device}") outermost.'
            )
        return InnerCall(self._f, self._plans, arguments, self._is_made_inside).result()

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
                if not new.is_worth_tracing:
                    if self._device == "cpu":
                        raise
                    self._plans.note_eager_call(new.at, "On a GPU each must be traced.")
                try:
                    with self._plans.lock:
                        traced = self._traced(arguments, entry.key, entry.care, new)
                except AssumptionFailed:
                    paths.leave_to_careful_plans(new)
                    raise
                if traced is None:
                    raise
                return self._run(arguments, traced)
        return entry, paths.run_traced(entry, arguments.values)

    @boundary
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
        failures = failed.paths.note_failure() if failed.paths else failed.plan.failures
        if failures >= _FAILURES_BEFORE_SWITCH:
            self._plans.replace(arguments.key, failed, entry)
        return entry

    def _planned(self, arguments: Arguments, key: Hashable, degree: Care) -> Entry | None:
        with self._plans.lock:
            return self._plans.get(arguments, key) or self._traced(arguments, key, degree)

    @collecting_seldom()
    def _traced(
        self, arguments: Arguments, key: Hashable, degree: Care, new: NewPath | None = None
    ) -> Entry | None:
        """Trace and plan the function, or its `new` path. The lock must be held."""
        plans = self._plans

        def stage(layout: Any) -> Stage:
            given = new.given if new and new.paths.known[0].entry.layout == layout else ()
            return BranchingStage("jit", self._f, given)

        earlier = _planning_for.set(self._device)
        try:
            guarded = run_with(
                care, degree, lambda: guarded_trace(self._f, arguments, plans, stage)
            )
        finally:
            _planning_for.reset(earlier)
        graph, captured, result, _, answers = guarded.trace
        if guarded.change and degree is Care.FULL:
            raise second_trace_error(self._f, guarded.change.name)
        if captured:  # from a transform in another thread
            return None
        if degree is Care.NONE and not graph.is_pure and has_assumptions(graph):
            # A plan that may fail would give callbacks its needless NaNs, and then run them again.
            return self._traced(arguments, key, Care.FULL, new)
        is_all = len(result.places) == len(result.leaves) and not result.labels
        entry = guarded.entry(checked_plan(graph, self._device), key, degree)
        entry.rebuild = result.structure.unflatten if is_all else result.replaced
        if answers:
            entry.graph, entry.paths = graph, plans.paths_for(new, guarded.validity, self._device)
        has_failed = degree is Care.FULL and graph.is_pure
        guarded.keep(entry, new.reason() if new else _NEEDS_CARE if has_failed else None)
        return replace(entry, is_fresh=True) if answers else entry


def jit(f: Function, static_argnums: int | Sequence[int] = (), device: str = "cpu") -> Jitted:
    """Compile `f`, so that a call runs in machine code with no Python between its operators.

    `f` is traced once for each combination of shapes, dtypes and static values, and again when
    something that it captures has changed. If it branches on its numbers, each path that is met
    gets a plan. Captured arrays that keep changing become inputs of the plan. Inside another
    transform it is traced once too, and what that transform makes of it is compiled.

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
