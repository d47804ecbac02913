"""Calls whose work is a Python function of the user's: custom rules and hooks.

Their rules must wait until a derivative is taken. So staging or batching such a call wraps it in
another, which runs the inner one's rules when it is asked for its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.ad import flat
from workbench.ad.batch import Batch
from workbench.core.call import Call, Pullback, captured_error
from workbench.core.errors import EscapedValueError
from workbench.core.flags import Flags, cut, present
from workbench.core.graph import Graph
from workbench.core.interpreter import name_of, run_with
from workbench.core.point_stage import PointStage
from workbench.core.source import current_origin
from workbench.core.values import Values
from workbench.guards.pinning import SavedScope
from workbench.ops.reduce import sum_
from workbench.transforms.calling import Function, call


def call_rule(rule: Function, args: Sequence[Any], scope: SavedScope | None) -> Any:
    """Call a function of the user's. With `scope`, it sees its variables as they were saved."""

    def run(f: Function) -> Any:  # Its operators and errors have its own lines.
        return run_with(current_origin, None, lambda: call(f, args, {}))

    try:
        return scope.call(rule, run) if scope else run(rule)
    except EscapedValueError as error:
        raise captured_error(name_of(rule)) from error


class OpaqueCall(Call):
    """A subclass gives `jvp`, `vjp`, and an `evaluate` that also takes tracers."""

    is_custom = True

    def staged(self, operands: Values) -> tuple[Call, Values]:
        level = PointStage(self.name, self.name)
        graph, captured = level.trace(lambda *xs: self.evaluate(xs), operands)
        return _Staged(self, graph, len(operands)), captured

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        results = _Batched(self, size, batched)(*operands)
        return results, [True] * len(results)


@dataclass(eq=False)
class _Staged(OpaqueCall):
    """The call, with its function as a graph. Its rules wait until a derivative is taken."""

    call: Call = field(repr=False)
    graph: Graph = field()
    #: How many operands are the call's own. The others were captured.
    own: int = field(repr=False)

    def __post_init__(self) -> None:
        self.name = self.call.name

    def evaluate(self, operands: Values) -> Values:
        return self.graph.replay(operands)

    def staged(self, operands: Values) -> tuple[Call, Values]:
        return self, ()

    def inlined(self) -> Graph:
        return self.graph

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        if any(present(tangents[self.own :])):
            raise captured_error(self.name)
        return self.call.jvp(primals[: self.own], tangents[: self.own])

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        if max(wanted) >= self.own:
            raise captured_error(self.name)
        return self.call.vjp(primals[: self.own], wanted)


@dataclass(eq=False)
class _Batched(OpaqueCall):
    """The call and its rules, mapped over a batch. All its results have the batch axis."""

    call: Call = field(repr=False)
    size: int = field()
    batched: Flags = field(repr=False)

    def __post_init__(self) -> None:
        self.name = self.call.name

    def _map(
        self, function: flat.Flat, batched: Flags, operands: Values, level: Batch | None = None
    ) -> tuple[Values, list[bool]]:
        level = level or Batch(self.name, self.name, self.size)
        flags = [flag and x is not None for flag, x in zip(batched, operands, strict=True)]
        results = level.run_again(lambda: function(level.wrap(operands, flags)))
        return [level.unwrap(x) for x in results], [level.owns(x) for x in results]

    def _all(self, values: Values, batched: Flags) -> Values:
        return flat.with_batch_axis(self.size, values, batched, [True] * len(values))

    def evaluate(self, operands: Values) -> Values:
        return self._all(*self._map(self.call.evaluate, self.batched, operands))

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        def function(operands: Values) -> Values:
            results, result_tangents = self.call.jvp(*cut(operands, len(primals)))
            return [*results, *result_tangents]

        both = self._all(*self._map(function, [*self.batched] * 2, [*primals, *tangents]))
        return both[: len(both) // 2], both[len(both) // 2 :]

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        rule: list[Any] = []

        def forward(operands: Values) -> Values:
            results, active, residuals, pullback = self.call.vjp(operands, wanted)
            rule.extend((active, pullback))
            return [*results, *residuals]

        # One interpreter serves both passes, since a residual may be a closure over its tracers.
        level = Batch(self.name, self.name, self.size)
        values, flags = self._map(forward, self.batched, primals, level)
        active, pullback_of_one = rule
        count = len(active)

        def pullback(residuals: Values, cotangents: Values) -> Values:
            terms = self._map(
                lambda operands: pullback_of_one(*cut(operands, len(residuals))),
                flags[count:] + [True] * count,
                [*residuals, *cotangents],
                level,
            )
            # What all examples share gets the sum of their cotangents.
            return [
                term if term is None or self.batched[i] else sum_(term, axes=(0,), keepdims=False)
                for i, term in zip(wanted, self._all(*terms), strict=True)
            ]

        return self._all(values[:count], flags[:count]), active, values[count:], pullback
