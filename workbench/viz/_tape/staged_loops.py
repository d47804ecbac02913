"""Runs a `scan` or a `while_loop` step by step, so that its operators are rows of the tape.

The graph of the step is replayed, so the user's functions are called no more often than usual. It
does not matter whether `jit`, `vmap` or `grad` handled the loop first.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.core.flags import cut
from workbench.core.source import Source
from workbench.core.values import Value, Values
from workbench.debugging.rows import Row, Variable
from workbench.ops.index import index
from workbench.ops.shape import concatenate, reshape, stack
from workbench.transforms.scan import Scan
from workbench.transforms.while_loop import While
from workbench.viz._tape.scopes import Scope, ScopePath

#: Loops are opened until the tape has this many of their operators. Since all values are kept, an
#: operator counts once more for each `NUMBERS_PER_OPERATOR` in its result.
MOST_OPENED, NUMBERS_PER_OPERATOR = 20_000, 1000
Origin = Callable[[Value], Variable | None]


def size_of_step(loop: Scan | While) -> int:
    """What one step counts towards `MOST_OPENED`."""
    numbers = sum(math.prod(x.shape) for node in loop.body.nodes for x in node.results)
    return max(len(loop.body.nodes) + loop.sequences, 1) + numbers // NUMBERS_PER_OPERATOR


def outside_tracing(path: ScopePath) -> ScopePath:
    """A path without the call of `scan` or `while_loop` that it ends in, if any."""
    return path[:-1] if path and path[-1].kind == "tracing" else path


@dataclass(eq=False)
class OpenLoop:
    """A loop that is running step by step."""

    #: The number of the level whose tape gets its operators.
    level: int
    name: str
    source: Source | None
    #: Its scopes on that tape, and those from when it was traced. They differ in another loop.
    outer: ScopePath
    staged: ScopePath
    #: None outside the steps.
    iteration: int | None = None

    def path(self, staged: ScopePath) -> ScopePath:
        """The scopes of an operator, from those that it had when it was traced."""
        outer, depth = outside_tracing(self.outer), len(self.staged)
        if self.iteration is None:
            return outer
        # The call of the step itself gets no group, since the iteration is one.
        inner = staged[depth + 1 :] if depth and staged[:depth] == self.staged else ()
        loop = Scope(self, "loop", self.name, self.source)
        return (*outer, loop, Scope(self.iteration, "iteration", "", self.source), *inner)


class StagedLoops:
    """Runs the loops of one recording, and knows which rows are theirs."""

    def __init__(self) -> None:
        #: Innermost last.
        self.running: list[OpenLoop] = []
        #: What is left of `MOST_OPENED`, and the names of the loops for which that was too little.
        self.room = MOST_OPENED
        self.too_long: set[str] = set()
        self._rows: set[Row] = set()
        self._results: set[Variable | None] = set()

    def run(self, loop: OpenLoop, call: Scan | While, operands: Values, origin: Origin) -> Values:
        """The results of `call`. `origin` gives the variable of a value."""
        self.running.append(loop)
        try:
            if isinstance(call, Scan):
                results = self._scan(loop, call, operands)
                self._results.update(map(origin, results))
                return results
            carry, constants = self._while(loop, call, operands, origin)
        finally:
            self.running.pop()
        return call(*carry, *constants) if carry[0] else carry

    def _scan(self, loop: OpenLoop, call: Scan, operands: Values) -> Values:
        self.room -= call.length * size_of_step(call)
        carry, xs, constants = cut(operands, call.carried, call.sequences)
        made, order = [], slice(None, None, -1 if call.backward else 1)
        for i in range(call.length)[order]:
            loop.iteration = i
            rows = [index(x, key=(i, *map(range, x.shape[1:]))) for x in xs]
            carry, ys = cut(call.body.replay([*carry, *rows, *constants]), call.carried)
            made.append(ys)
        loop.iteration = None
        return [*carry, *map(_stacked, zip(*made[order], strict=True))]

    def _while(
        self, loop: OpenLoop, call: While, operands: Values, origin: Origin
    ) -> tuple[Values, Values]:
        """The carry after the last step for which there is room, and the constants."""
        (carry, constants), size = cut(operands, call.carried), size_of_step(call)
        loop.iteration = 0
        while carry[0] and size <= self.room:
            self.room -= size
            carry = call.body.replay([*carry, *constants])
            self._results.update(map(origin, carry[1:]))
            loop.iteration += 1
        return carry, constants

    def note(self, rows: list[Row], path: ScopePath) -> None:
        if self.running or any(x.kind == "tracing" or x.title == While.name for x in path):
            self._rows.update(rows)

    def pruned(
        self, rows: list[Row], results: list[Variable], inside: dict[Any, Variable]
    ) -> list[Row]:
        """`rows` without those of the loops that no result needs. `inside` opens checkpoints.

        Such rows are from a first trace that only found the dtypes. Or they are for the condition
        of a `while_loop`, which reads stopped values, so that the tape has just a part of it.
        """
        needed, kept = {*results, *(inside.get(x, x) for x in self._results)}, []
        for row in reversed(rows):
            if row not in self._rows or not needed.isdisjoint(row._all_results or [row]):
                needed.update(row.parents)
                kept.append(row)
        return kept[::-1]


def _stacked(values: Sequence[Value]) -> Value:
    """The values along a new first axis, by as few operators as possible."""
    shape = values[0].shape
    if not shape:
        return stack(*values)
    return reshape(concatenate(*values, axis=0), shape=(len(values), *shape))
