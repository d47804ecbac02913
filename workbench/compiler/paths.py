"""The plans of a function that branches: one for each path through it that has been met.

A path is a sequence of answers, and the paths share their first answers as the words of a trie do.
A call runs the plan that ran last. If a guard fails, the number that it met leads to the plan to
try next, whose guards hold at least one further. If there is none, the path is new. Paths that keep
alternating are merged into one plan, which takes the right one without leaving machine code.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from workbench.ad.differentiation import AssumptionFailed
from workbench.compiler.assumptions import checked_plan
from workbench.compiler.branches import Answer, GuardFailed, without_guards
from workbench.compiler.collector import collecting_seldom
from workbench.compiler.merge_paths import merged
from workbench.compiler.path_policy import MergePolicy, Step, TracePolicy, size_of, worth_keeping
from workbench.core.locks import fork_safe_lock
from workbench.core.trees import Tree
from workbench.core.values import Value
from workbench.transforms.calling import Function, call
from workbench.transforms.flat_tree import FlatTree, is_array, to_result
from workbench.transforms.states import StateCell, states_frozen

#: So many of the plans that ran last keep the memory for their intermediate values.
_PLANS_WITH_MEMORY = 3
_NO_CONTEXT = contextlib.nullcontext()


class NewPath(Exception):
    """No plan holds for this call. Its path starts with the answers `given`."""

    def __init__(
        self,
        paths: Paths,
        given: Sequence[Answer],
        is_worth_tracing: bool,
        at: Answer,
        step: Step | None = None,
    ) -> None:
        self.paths, self.given, self.is_worth_tracing = paths, given, is_worth_tracing
        #: What the nearest path was told where this one leaves it, and that place in the trie.
        self.at, self.step = at, step

    def reason(self) -> str:
        """Why it is traced, for `explain`."""
        found, known = self.given[-1].text, self.at.text
        answer = "other numbers" if found == known else f"{found}, not {known}"
        earlier = len(self.given) - 1
        after = f", after {earlier:,} answers" * (earlier > 1)
        return f"a new path, on which {self.at.place} gets {answer}{after}"

    def run_eagerly(self, f: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tree:
        """Call `f` itself. Like a plan, it changes no layer's state, and gives new arrays."""
        self.paths.eager_calls += 1
        with states_frozen("jit") if StateCell.in_use else _NO_CONTEXT:
            returned = call(f, args, kwargs)
        if isinstance(returned, np.generic):
            return returned
        if type(returned) is np.ndarray:
            return to_result(returned)
        result = FlatTree(returned, is_array, exact=True)
        return result.replaced(map(to_result, result.values))


class _Route(NamedTuple):
    """A plan for one path or several, and how to read what it reports."""

    plan: Any
    #: For each value of its last result: the path that it took, and which results are that one's.
    ends: dict[int, tuple[Path, list[int] | None]]
    #: For each of its guards: a path that has it, and its number there. None for a single path.
    guards: Sequence[tuple[Path, int]] | None = None


@dataclass(eq=False)
class Path:
    #: An `Entry`, with `answers`, a `graph` and a `plan`.
    entry: Any
    #: Counted from 1, in the order of tracing.
    number: int
    #: Roughly the memory that it holds.
    size: int
    #: Its calls so far, and what that count was when paths were last dropped.
    calls: int = 1
    earlier_calls: int = 0
    #: Its own plan, and the one that calls use, which may be a merged one.
    own: _Route = field(init=False)
    route: _Route = field(init=False)

    def __post_init__(self) -> None:
        self.own = self.route = _Route(self.entry.plan, {1: (self, None)})


class _Trie:
    """Its nodes are numbers, and 0 is its root."""

    def __init__(self, paths: Sequence[Path] = ()) -> None:
        self.children: dict[Step, int] = {}
        #: For each node, the longest path through it. For a `while` loop that is the best guess,
        #: since its guards fail just where the loop should end.
        self.longest: dict[int, Path] = {}
        #: For each path, the node before each of its guards.
        self.nodes: dict[Path, list[int]] = {}
        self.needing_care: set[Step | None] = set()
        for path in paths:
            self.add(path)

    def add(self, path: Path) -> Path:
        """Give `path`, or the one with the same answers that was there already."""
        nodes, answers = [0], path.entry.answers
        for answer in answers:
            step = nodes[-1], answer.value.tobytes()
            nodes.append(self.children.get(step) or len(self.longest) + 1)
            longest = self.longest.get(nodes[-1])
            if longest is None or len(longest.entry.answers) < len(answers):
                self.longest[nodes[-1]] = path
            self.children[step] = nodes[-1]
        if self.longest[nodes[-1]] is path:
            self.nodes[path] = nodes
        return self.longest[nodes[-1]]


class Paths:
    """The paths for one kind of arguments. Any thread may `run` them, without a lock."""

    def __init__(self, device: str) -> None:
        self.known: list[Path] = []
        self.eager_calls = 0
        self._device, self._trie, self._lock = device, _Trie(), fork_safe_lock()
        self._tracing, self._merging = TracePolicy(), MergePolicy()
        #: The plan that a call tries first, and those that ran before it.
        self._route: _Route
        self._recent: list[_Route] = []
        self._compiled_calls = 0
        #: The failures in a row, and the compiled calls before them.
        self._failures = 0, 0

    def add(self, entry: Any) -> None:
        """Keep a path that has just been traced, unless it is known already."""
        with self._lock:
            if len(kept := worth_keeping(self.known)) < len(self.known):
                for path in kept:
                    path.route = path.own
                self.known, self._trie = kept, _Trie(kept)
            self._tracing.note_trace()
            self._merging.note_trace(entry.graph)
            path = Path(entry, self._tracing.traces, size_of(entry.graph, self.known))
            if (first := self._trie.add(path)) is path:
                self.known = [*self.known, path]
            self._prefer(first.route)

    def run(self, operands: Sequence[Any]) -> tuple[Any, list[Any]]:
        """The entry of the path that these operands take, and its results. Or raise `NewPath`."""
        route, tracing = self._route, self._tracing
        if tracing.misses and tracing.skips_plans():
            raise NewPath(self, [], False, self.known[0].entry.answers[0])
        failed = None
        try:
            results = route.plan(operands)
        except GuardFailed as failure:
            failed = failure.number, failure.value
        if failed:
            route, results = self._switch(operands, route, failed)
        path, places = route.ends[int(results.pop())]
        path.calls += 1
        self._compiled_calls += 1
        if path.calls == 2:
            tracing.reused += 1
        tracing.misses = 0
        return path.entry, results if places is None else [results[i] for i in places]

    def run_traced(self, entry: Any, operands: Sequence[Any]) -> list[Any]:
        """The results of the path that was traced for these very operands."""
        try:
            return entry.plan(operands)[:-1]
        except GuardFailed:  # Only rounding can be at fault.
            return checked_plan(without_guards(entry.graph), self._device)(operands)

    def note_failure(self) -> int:
        """Count a call whose derivative needed more care. Give how many in a row have."""
        failures, calls = self._failures
        self._failures = 1 + failures * (calls == self._compiled_calls), self._compiled_calls
        return self._failures[0]

    def leave_to_careful_plans(self, new: NewPath) -> None:
        """Note that tracing a new path showed that it needs more care, so as not to try again."""
        self._trie.needing_care.add(new.step)

    def find(self, operands: Sequence[Any]) -> Path:
        """The path that these operands take, or raise `NewPath`. It counts and merges nothing."""
        route, results = self._search(operands, self._route, lambda step: False)
        return route.ends[int(results[-1])][0]

    def _search(
        self,
        operands: Sequence[Any],
        route: _Route,
        is_worth_tracing: Callable[[Step | None], bool],
        failed: tuple[int, Value] | None = None,
    ) -> tuple[_Route, list[Any]]:
        """A plan that holds, and its results. Start with `route`, unless it has `failed` so."""
        trie, passed = self._trie, -1
        while True:
            if failed is None:
                self._note_run(route)
                try:
                    return route, route.plan(operands)
                except GuardFailed as failure:
                    failed = failure.number, failure.value
            (number, value), failed = failed, None
            path, number = route.guards[number] if route.guards else (route.ends[1][0], number)
            nodes = trie.nodes.get(path)  # Another thread may have dropped it.
            step = nodes[number] if nodes else -1, value.tobytes()
            following = trie.longest.get(trie.children.get(step, -1))
            # Two plans may round one condition differently, and each send the call to the other.
            if following is None or number <= passed:
                if step in trie.needing_care:
                    raise AssumptionFailed
                answers = path.entry.answers
                given = [*answers[:number], answers[number]._replace(value=value)]
                is_worth = is_worth_tracing(step if number > passed else None)
                raise NewPath(self, given, is_worth, answers[number], step)
            route, passed = following.own if following.route is route else following.route, number

    def _switch(
        self, operands: Sequence[Any], route: _Route, failed: tuple[int, Value]
    ) -> tuple[_Route, list[Any]]:
        """Search, and prepare for the next call to take the path that was found."""
        is_worth_tracing = functools.partial(self._tracing.note_miss, self.known)
        route, results = self._search(operands, route, is_worth_tracing, failed)
        self._prefer(route.ends[int(results[-1])][0].route)
        if self._merging.note_switch(self._compiled_calls, self.known):
            self._merge()
        return route, results

    def _prefer(self, route: _Route) -> None:
        self._route = route
        self._note_run(route)

    def _note_run(self, route: _Route) -> None:
        """Free the memory of the plans that ran longest ago, or many paths would use it all up."""
        recent = [route, *(other for other in self._recent if other is not route)]
        self._recent = recent[:_PLANS_WITH_MEMORY]
        for other in recent[_PLANS_WITH_MEMORY:]:
            other.plan.free_memory()

    def _merge(self) -> None:
        """Give the most frequent paths one plan, as far as they can share one."""
        with self._lock, collecting_seldom():
            paths = self._merging.choose(self.known)
            result = merged([path.entry.graph for path in paths])
            ends = {i: (paths[i], places) for i, places in result.places.items()}
            if len({id(path.route) for path, _ in ends.values()}) == 1:
                return
            guards = [(paths[i], number) for i, number in result.guards]
            route = _Route(checked_plan(result.graph, self._device), ends, guards)
            for path in self.known:
                path.route = path.own
            for path, _ in ends.values():
                path.route = route
                path.own.plan.free_memory()
            self._prefer(route)

    def optimize(self) -> None:
        """Merge the paths, and fuse the plans that calls will use."""
        if len(self.known) > 1 and self._merging.has_new_paths:
            self._merge()
        for path in self.known:
            path.route.plan.optimize()
