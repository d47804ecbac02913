"""The plans of a function that branches: one for each path through it that has been met.

A path is a sequence of answers, and the paths share their first answers as the words of a trie do.
A call runs the plan that ran last. If a guard fails, the number that it met leads to the plan to
try next, whose guards hold at least one further. If there is none, the path is new.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.compiler.branches import Answer, GuardFailed
from workbench.core.values import Value

#: New paths are traced at once up to these many, with so many nodes in all. The first few always.
_FREE_PATHS, _FREE_NODES, _ALWAYS_FREE = 32, 200_000, 3
#: Beyond that, a trace must be paid for by so many compiled calls, or else so many eager ones.
_COMPILED_PER_TRACE, _EAGER_PER_TRACE = 16, 512
#: One more path than this drops all the others.
_MOST_PATHS = 256
#: After so many eager calls in a row, just one call in so many tries the plans.
_MISSES_TO_SKIP = 8


class NewPath(Exception):
    """No plan holds for this call. Its path starts with the answers `given`."""

    def __init__(self, given: Sequence[Value], is_worth_tracing: bool, at: Answer) -> None:
        self.given, self.is_worth_tracing = given, is_worth_tracing
        #: What the nearest path was told, where this one leaves it.
        self.at = at

    def reason(self) -> str:
        """Why it is traced, for `explain`."""
        found, at = self.given[-1], self.at
        was = "other numbers" if found.shape else f"{found}, not {at.value}"
        return f"a new path, on which {at.place} gets {was}"


class Paths:
    """The paths for one kind of arguments. Each is an `Entry`, with `answers` and a `plan`."""

    def __init__(self) -> None:
        self.entries: list[Any] = []
        self.latest: Any = None
        #: The trie's nodes are numbers, and 0 is its root. This gives a node's child for an answer.
        self._children: dict[tuple[int, bytes], int] = {}
        #: For each node, the longest path through it. For a `while` loop that is the best guess,
        #: since its guards fail just where the loop should end.
        self._longest: dict[int, Any] = {}
        #: For each path by its id, the node before each of its guards.
        self._nodes: dict[int, list[int]] = {}
        self._traces = self._graph_nodes = self._misses = 0
        self._credit = 0.0

    def add(self, entry: Any) -> None:
        """Keep a path, unless it is known already."""
        self._traces, self._misses = self._traces + 1, 0
        self._graph_nodes += len(entry.graph.nodes)
        if len(self.entries) >= _MOST_PATHS:
            self.entries, self._children, self._longest, self._nodes = [], {}, {}, {}
        nodes = [0]
        for answer in entry.answers:
            step = nodes[-1], answer.value.tobytes()
            nodes.append(self._children.get(step) or len(self._longest) + 1)
            longest = self._longest.get(nodes[-1])
            if longest is None or len(longest.answers) < len(entry.answers):
                self._longest[nodes[-1]] = entry
            self._children[step] = nodes[-1]
        if (first := self._longest[nodes[-1]]) is entry:
            self._nodes[id(entry)] = nodes
            self.entries.append(entry)
        self.latest = first

    def run(self, operands: Sequence[Any]) -> tuple[Any, list[Any]]:
        """The path that these operands take, and its results. It may raise `NewPath`."""
        entry, passed = self.latest, -1
        if self._misses >= _MISSES_TO_SKIP and self._misses % _MISSES_TO_SKIP:
            raise self._new_path([], entry.answers[0], may_trace=False)
        while True:
            try:
                results = entry.plan(operands)
            except GuardFailed as failure:
                number, value = failure.number, failure.value
            else:
                self.latest, self._misses = entry, 0
                self._credit += 1 / _COMPILED_PER_TRACE
                return entry, results[:-1]
            nodes = self._nodes.get(id(entry))  # Another thread may have dropped it.
            child = nodes and self._children.get((nodes[number], value.tobytes()))
            following = self._longest.get(child or -1)
            # Two plans may round one condition differently, and each send the call to the other.
            if following is None or number <= passed:
                given = [*(x.value for x in entry.answers[:number]), value]
                raise self._new_path(given, entry.answers[number], may_trace=number > passed)
            entry, passed = following, number

    def _new_path(self, given: Sequence[Value], at: Answer, may_trace: bool) -> NewPath:
        is_small = self._traces < _FREE_PATHS and self._graph_nodes < _FREE_NODES
        is_free = is_small or self._traces < _ALWAYS_FREE
        if may_trace and (is_free or self._credit >= 1):
            self._credit = min(self._credit, _FREE_PATHS) - (not is_free)
            return NewPath(given, True, at)
        self._credit += 1 / _EAGER_PER_TRACE
        self._misses += 1
        return NewPath(given, False, at)
