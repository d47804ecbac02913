"""Finds each value's numbers. A staged value has those of the first replay that computes it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from workbench.core.interpreter import Tracer
from workbench.core.stage import StageTracer
from workbench.core.values import Value
from workbench.viz._nested.events import Event


def identity(layer: Value) -> int:
    """Tells values apart. All the tracers of one graph variable are one value."""
    return id(layer.var if isinstance(layer, StageTracer) else layer)


class Replays:
    """Matches staged values with those of a replay, so that each node is true of its numbers.

    A loop's graph is replayed with other numbers in each step, and its backward loop starts from
    the last step. So a result is matched only by a replay whose operands all match too.
    """

    def __init__(self, events: Sequence[Event]) -> None:
        self._matches: dict[int, Value] = {}
        pending = [(x.cause, x) for x in events if x.relation == "replay" and x.cause]
        self._computed = {
            identity(y) for node, _ in pending if not node.is_call for y in node.results
        }
        # A replay into another graph has numbers only once that graph's own replay is matched.
        while ready := {x for _, x in pending if all(map(self.is_known, x.operands))}:
            for node, replay in pending:
                if replay in ready:
                    self._match(node, replay)
            pending = [(node, x) for node, x in pending if x not in ready]
        for node, replay in pending:
            self._match(node, replay)

    def _match(self, node: Event, replay: Event) -> None:
        inputs = []
        for staged, given in zip(node.operands, replay.operands, strict=False):
            last = self.innermost(staged)
            if isinstance(last, Tracer) and identity(last) not in self._computed:
                inputs.append((staged, given))
            elif not self.are_equal(staged, given):
                return
        for staged, given in (*inputs, *zip(node.results, replay.results, strict=False)):
            last = self.innermost(staged)
            if isinstance(last, Tracer) and not self.are_same(last, given):
                self._matches[identity(last)] = given

    def layers(self, value: Value) -> Iterator[Value]:
        """A value, the same value as each level below sees it, and so on through its replay."""
        while value is not None:
            yield value
            below = value.below() if isinstance(value, Tracer) else None
            value = self._matches.get(identity(value)) if below is None else below

    def innermost(self, value: Value) -> Value:
        """Its numbers, with any batch axes in front, or a tracer if nothing computed them."""
        *_, last = self.layers(value)
        return last

    def key(self, value: Value) -> int:
        """The same for a value at every level."""
        return identity(self.innermost(value))

    def is_known(self, value: Value) -> bool:
        return not isinstance(self.innermost(value), Tracer)

    def are_same(self, a: Value, b: Value) -> bool:
        return self.key(a) == self.key(b)

    def are_equal(self, a: Value, b: Value) -> bool:
        a, b = self.innermost(a), self.innermost(b)
        if identity(a) == identity(b):
            return True
        are_known = not isinstance(a, Tracer) and not isinstance(b, Tracer)
        return are_known and a.dtype == b.dtype and np.array_equal(a, b, equal_nan=True)
