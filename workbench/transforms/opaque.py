"""Calls whose work is a Python function of the user's: custom rules and hooks.

Their rules must wait until a derivative is taken. So staging or batching such a call wraps it in
another, which runs the inner one's rules when it is asked for its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.ad.batch import Batch
from workbench.core.call import Call, Pullback, Split, captured_error
from workbench.core.errors import ArgumentValueError, EscapedValueError
from workbench.core.flags import Flags, cut, present
from workbench.core.graph import Graph
from workbench.core.interpreter import name_of, run_with
from workbench.core.point_stage import PointStage
from workbench.core.source import current_origin
from workbench.core.values import Value, Values, is_inexact
from workbench.guards.pinning import SavedScope
from workbench.ops.elementwise import stop_gradient
from workbench.ops.reduce import sum_
from workbench.transforms.callback import callback
from workbench.transforms.calling import Function, call
from workbench.transforms.flat_tree import to_result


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

    def split(self) -> Split:
        return split_by_repeating(self, self, len(self.graph.inputs))

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        if any(present(tangents[self.own :])):
            raise captured_error(self.name)
        return self.call.jvp(primals[: self.own], tangents[: self.own])

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        if max(wanted) >= self.own:
            raise captured_error(self.name)
        return self.call.vjp(primals[: self.own], wanted)


@dataclass(eq=False)
class _Recorded(OpaqueCall):
    """A call whose callbacks have run. Its results follow its own operands.

    A derivative does call its rule, which must come to the same results.
    """

    call: Call = field(repr=False)
    own: int = field(repr=False)

    def __post_init__(self) -> None:
        self.name = self.call.name

    def evaluate(self, operands: Values) -> Values:
        return operands[self.own :]

    def _check(self, results: Values, operands: Values) -> None:
        old, new = ([to_result(stop_gradient(x)) for x in xs] for xs in (operands, results))
        callback(_check_repeated, None, self.name, old[self.own :], new)

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        results, pushed = self.call.jvp(primals[: self.own], tangents[: self.own])
        self._check(results, primals)
        return results, pushed

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        parts = self.call.vjp(primals[: self.own], wanted)
        self._check(parts[0], primals)
        return parts


def split_by_repeating(call: Call, again: Call, operands: int) -> Split:
    """The `Split` whose record is the results. A derivative runs `again`, and checks it by them."""
    return Split(call, 0, _Recorded(again, operands), operands)


def replayed_error(name: str) -> ArgumentValueError:
    return ArgumentValueError(
        f"{name} gave another value when it was replayed, so its derivative would not be that of "
        "the first call.",
        "Pass it what changes, such as random numbers, as arguments.",
    )


def _check_repeated(name: str, old: Values, new: Values) -> None:
    def differ(x: Value, y: Value) -> bool:  # by more than an iterative solver's tolerance
        return np.linalg.norm(np.ravel(x - y)) > 1e-3 * np.linalg.norm(np.ravel(x)) + 1e-12

    with np.errstate(all="ignore"):
        if any(differ(x, y) for x, y in zip(old, new, strict=True) if is_inexact(x)):
            raise replayed_error(name)


def is_recorded(call: object) -> bool:
    """Whether it is a custom function whose callbacks have run, and would again in its rule."""
    if isinstance(call, _Staged | _Batched):
        return is_recorded(call.call)
    return isinstance(call, _Recorded)


def unwrapped(call: Call) -> Call:
    """The call that the user made, from inside the calls that stage and batch it."""
    while isinstance(call, _Staged | _Recorded | _Batched):
        call = call.call
    return call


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
