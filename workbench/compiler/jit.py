"""jit: trace a function once for each kind of call, and run its plan from then on."""

from __future__ import annotations

import threading
import types
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ad.boundary import Numbers
from workbench.ad.calling import Function, announce, as_positions, call, mark_transform
from workbench.ad.leaves import is_array, release
from workbench.ad.states import sealed
from workbench.compiler.devices import check_device, on_host, plan_for
from workbench.compiler.shortcut import Shortcut
from workbench.compiler.signature import Arguments
from workbench.core.config import Settings, settings
from workbench.core.draws import without_draws
from workbench.core.errors import warn
from workbench.core.graph import Graph
from workbench.core.interpreter import calls_are_opened, inside_transform, running
from workbench.core.op import Tracer, Value
from workbench.core.snapshots import snapshot
from workbench.core.source import name_of
from workbench.core.stage import stage
from workbench.core.trees import Tree
from workbench.core.watch import Watch

_MOST_PLANS, _MOST_SHORTCUTS = 64, 3
_MOST_REASONS = 200
#: Wasted traces in a row before a warning. New shapes and static values are more often meant.
_STALE_BEFORE_WARNING, _NEW_BEFORE_WARNING = 5, 20
#: A plan that is replaced after fewer calls than this has not earned its tracing.
_CALLS_THAT_PAY = 3
#: The device of the plan that is being traced.
_planning_for = ContextVar("planning_for", default="cpu")


@dataclass
class _Entry:
    plan: Any
    #: Puts the plan's results in their tree.
    rebuild: Callable[[list[Any]], Tree]
    description: dict[str, str]
    #: The functions among the arguments, whose variables are watched along with those of `f`.
    roots: list[Any]


def trace(f: Function, arguments: Arguments, watch: Watch) -> tuple[Graph, list[Tracer], Numbers]:
    """The graph of `f`, the tracers that it captured, and the tree that its outputs go in."""

    def function(*tracers: Tracer) -> Sequence[Value]:
        announce(tracers, arguments.names)
        with sealed("jit"):
            returned = call(f, *arguments.stand_ins(tracers))
        arguments.roots += next(running()).constants_read.values()
        results.append(Numbers(returned, is_array, exact=True))
        results[-1].check_leaves("result", "leave it out")
        return results[-1].values

    results: list[Numbers] = []
    graph, captured = without_draws(
        "jit", watch, lambda: stage("jit", function, arguments.values, f)
    )
    return graph, captured, results[0].without_values()


class Jitted:
    """A function that `jit` has compiled. Call it as you would the function."""

    def __init__(self, f: Function, static_argnums: Sequence[int], device: str = "cpu") -> None:
        self._f, self._static, self._device = f, static_argnums, device
        self._warned_of_cpu = False
        self._traces = _Traces()
        mark_transform(self, "jit", f)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        traces, is_plain = self._traces, not (self._static or kwargs or inside_transform())
        if is_plain:
            for shortcut, config, known in traces.recent:
                operands = shortcut.operands(args)
                if operands is not None and config == settings.get() and traces.are_fresh():
                    return known.rebuild(known.plan(operands))
        arguments = Arguments(self._f, args, kwargs, self._static, self._device)
        if arguments.is_traced or inside_transform():
            return self._replay(arguments)
        entry = traces.find(arguments.key) or self._compile(arguments)
        if entry is None:
            return self._replay(arguments)
        if is_plain and (shortcut := Shortcut(args)).serves:
            traces.remember(arguments.key, shortcut, entry)
        return entry.rebuild(entry.plan(arguments.values))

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
        if entry := self._traces.find(arguments.key) or self._compile(arguments):
            entry.plan.optimize()

    def explain(self) -> str:
        """Say, one line for each, why every trace so far was made.

        Examples
        --------
        >>> double = wb.jit(lambda x: 2 * x)
        >>> _ = double(np.ones(2)), double(np.zeros(2)), double(np.ones(3))
        >>> print(double.explain())
        Trace 1: the first call.
        Trace 2: `x` changed from float64[2] to float64[3].
        """
        return "\n".join(self._traces.reasons) or "Not traced yet."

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
        if calls_are_opened():
            return call(self._f, *arguments.stand_ins(values))
        # No earlier trace will do: f may reach a traced value by a way that is not watched.
        graph, captured, result = trace(self._f, arguments, arguments.watch())
        return result.replaced(map(release, graph.replay([*values, *captured])))

    def _compile(self, arguments: Arguments) -> _Entry | None:
        traces = self._traces
        with traces.lock:
            if entry := traces.entries.get(arguments.key):  # Another thread was first.
                return entry
            before = arguments.watch()
            earlier = _planning_for.set(self._device)
            try:
                graph, captured, result = trace(self._f, arguments, before)
            finally:
                _planning_for.reset(earlier)
            if captured:  # from a transform in another thread
                return None
            # Taken after tracing, so that what f itself changes, such as a counter, does not count,
            # and before compiling, so that what another thread changes meanwhile does.
            roots = [root for each in traces.entries.values() for root in each.roots]
            watch = Watch([self._f, *roots, *arguments.roots], before.grown())
            is_all = len(result.places) == len(result.leaves)
            rebuild = result.structure.unflatten if is_all else result.replaced
            plan = plan_for(graph, self._device)
            entry = _Entry(plan, rebuild, arguments.describe(), arguments.roots)
            traces.add(self._f, arguments.key, entry, watch)
            return entry


class _Traces:
    """The plans of one function, and the watch that tells when they have gone stale."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.entries: dict[Hashable, _Entry] = {}
        self.recent: list[tuple[Shortcut, Settings, _Entry]] = []
        self.reasons: list[str] = []
        self._watch: Watch | None = None
        self._stale_because: str | None = None
        self._count = self._calls = self._wasted = 0
        self._warned = False

    def are_fresh(self) -> bool:
        """Count a call that a shortcut serves, unless the plans have gone stale."""
        watch = self._watch
        if watch is None or watch.changed():
            return False
        self._calls += 1
        return True

    def remember(self, key: Hashable, shortcut: Shortcut, entry: _Entry) -> None:
        with self.lock:
            if self.entries.get(key) is entry:
                self.recent = [(shortcut, settings.get(), entry), *self.recent][:_MOST_SHORTCUTS]

    def find(self, key: Hashable) -> _Entry | None:
        self._calls += 1
        if self._watch is not None and self._watch.changed():
            with self.lock:  # A trace in another thread may itself have made the change.
                if self._watch is not None and (change := self._watch.changed()):
                    self.entries, self.recent = {}, []
                    self._watch, self._stale_because = None, change
        return self.entries.get(key)

    def add(self, f: Function, key: Hashable, entry: _Entry, watch: Watch) -> None:
        reason = self._reason(entry)
        patience = _STALE_BEFORE_WARNING if self._stale_because else _NEW_BEFORE_WARNING
        if len(self.entries) >= _MOST_PLANS:
            del self.entries[next(iter(self.entries))]
        self._watch = watch
        self.entries[key] = entry
        self._count += 1
        self.reasons = [*self.reasons[1 - _MOST_REASONS :], f"Trace {self._count}: {reason}."]
        self._wasted = self._wasted + 1 if self._count > 1 and self._calls < _CALLS_THAT_PAY else 0
        self._calls, self._stale_because = 0, None
        if self._wasted >= patience and not self._warned:
            self._warned = True
            warn(
                f"jit({name_of(f)}) is traced again and again, this time because {reason}. "
                "Pass what changes as an array argument, and keep shapes the same."
            )

    def _reason(self, entry: _Entry) -> str:
        if self._stale_because or not self.entries:
            return self._stale_because or "the first call"
        new, old = entry.description, next(reversed(self.entries.values())).description
        if new.keys() != old.keys():
            return "the structure of the arguments changed"
        changes = [
            f"`{name}` changed from {old[name]} to {new[name]}"
            for name in new
            if new[name] != old[name]
        ]
        return (
            ", and ".join(changes[:3])
            or "an argument is another object, or another kind of container"
        )


def jit(f: Function, static_argnums: int | Sequence[int] = (), device: str = "cpu") -> Jitted:
    """Compile `f`, so that a call runs in machine code with no Python between its operators.

    `f` is traced once for each combination of shapes, dtypes and static values, and again when a
    variable that it names is rebound. It cannot branch on its arguments' numbers. Inside another
    transform it runs at that one's speed, so put `jit` outermost.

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
