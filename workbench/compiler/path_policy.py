"""Decides which new paths to trace, which paths to keep, and when to merge them.

A trace costs as much as hundreds of eager calls, so it pays only for a path that comes again. All
decisions rest on counts and none on a clock, so a program takes the same ones on every run.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

from workbench.core.graph import Graph
from workbench.core.snapshots import without_repeats

#: A node of the trie of paths, and the bytes of an answer there.
Step: TypeAlias = tuple[int, bytes]

#: So many paths are traced on trust, and so many more for each one that is then taken again.
_ON_TRUST, _PER_REUSE = 32, 3
#: The paths that are kept, and their bytes. The first few are kept whatever their size.
_MOST_PATHS, _MOST_BYTES, _FEW = 256, 2**29, 3
_BYTES_PER_NODE = 2000
#: A trace has paid once its path has had so many calls.
_CALLS_THAT_PAY = 64
_MOST_STEPS_COUNTED = 4096
#: For every so many eager calls in a row, one more call skips the plans, up to so many.
_MISSES_PER_SKIP, _MOST_SKIPPED = 16, 255

#: Paths are merged after so many switches between plans. So many calls without one cancel one.
_SWITCHES_TO_MERGE, _CALLS_PER_SWITCH = 3, 32
#: A switch wastes about as much time as it takes to plan one node, and one more for so many.
_NODES_RUN_PER_PLANNED = 200
#: The most nodes in the paths to merge, unless those are just a few.
_MOST_MERGED_NODES = 20_000


def size_of(graph: Graph, others: Sequence[Any]) -> int:
    """Roughly the bytes that a path adds to those of the `others`."""

    def arrays(graph: Graph) -> dict[int, Any]:
        return {id(var.constant): var.constant for var in graph.constants if var.shape}

    shared = arrays(others[-1].entry.graph) if others else {}
    own = (without_repeats(x).nbytes for key, x in arrays(graph).items() if key not in shared)
    return _BYTES_PER_NODE * len(graph.nodes) + (sum(own) if others else 0)


def _is_full(paths: Sequence[Any]) -> bool:
    is_large = len(paths) > _FEW and sum(path.size for path in paths) > _MOST_BYTES
    return is_large or len(paths) >= _MOST_PATHS


def worth_keeping(paths: list[Any]) -> list[Any]:
    """All of them if there is room for one more, or else the half with the most recent calls."""
    if not _is_full(paths):
        return paths
    busiest = sorted(paths, key=lambda path: (path.earlier_calls - path.calls, -path.number))
    for path in paths:
        path.earlier_calls = path.calls
    return sorted(busiest[: len(paths) // 2], key=lambda path: path.number)


class TracePolicy:
    """New paths are traced at once while enough of the earlier ones have come again.

    Beyond that, calls must leave the known paths at one place, and with one answer, several times.
    That number doubles with each trace that does not pay, so those cost ever less of the time.
    """

    def __init__(self) -> None:
        #: The traces, the paths that have had a second call, and the latest eager calls in a row.
        self.traces = self.reused = self.misses = self._next_try = 0
        self._needed, self._counts = 2, Counter[int]()

    def note_trace(self) -> None:
        self.traces, self.misses = self.traces + 1, 0

    def skips_plans(self) -> bool:
        """Whether to make this call eagerly without trying the plans, which would likely fail."""
        if self.misses >= self._next_try:
            return False
        self.misses += 1
        return True

    def note_miss(self, known: Sequence[Any], step: Step | None) -> bool:
        """Whether to trace a call that left the `known` paths by `step`. With None it cannot be."""
        self.misses += 1
        self._next_try = self.misses + min(self.misses // _MISSES_PER_SKIP, _MOST_SKIPPED)
        if step is None:
            return False
        allowed = min(_ON_TRUST + _PER_REUSE * self.reused, _MOST_PATHS)
        if self.traces < allowed and not _is_full(known):
            return True
        if len(self._counts) > _MOST_STEPS_COUNTED:
            self._counts.clear()
        self._counts[key := hash(step)] += 1
        has_paid = known[-1].calls >= _CALLS_THAT_PAY
        needed = max(2, self._needed // 4) if has_paid else self._needed
        if self._counts[key] < needed:
            return False
        self._needed = 2 * needed
        del self._counts[key]
        return True


class MergePolicy:
    """Paths are merged if calls switch between them often, and merging can be afforded.

    It may take as long as the plans of the single paths and the switches between those have taken.
    """

    def __init__(self) -> None:
        self.has_new_paths = False
        self._switches, self._last_switch = 0.0, 0
        #: In nodes that may be planned. Merging the same paths again must wait ever longer.
        self._budget, self._repeats = 0.0, 0

    def note_trace(self, graph: Graph) -> None:
        self.has_new_paths = True
        self._budget += len(graph.nodes)

    def note_switch(self, call: int, known: Sequence[Any]) -> bool:
        """Whether to merge, now that call number `call` has had to try a second plan."""
        since, self._last_switch = call - self._last_switch, call
        self._switches = max(0, self._switches - since // _CALLS_PER_SWITCH) + 1
        self._budget += 1 + len(known[0].entry.graph.nodes) / _NODES_RUN_PER_PLANNED
        needed = _SWITCHES_TO_MERGE * (1 if self.has_new_paths else 16 << self._repeats)
        return self._switches >= needed and self._budget >= 0

    def choose(self, known: Sequence[Any]) -> list[Any]:
        """The paths to merge, the most frequent first."""
        chosen, nodes = list[Any](), 0
        for path in sorted(known, key=lambda path: -path.calls):
            size = len(path.entry.graph.nodes)
            if len(chosen) < _FEW or nodes + size <= _MOST_MERGED_NODES:
                chosen.append(path)
                nodes += size
        self._repeats = 0 if self.has_new_paths else self._repeats + 1
        self.has_new_paths, self._switches = False, 0
        self._budget -= nodes
        return chosen
