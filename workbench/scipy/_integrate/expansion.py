"""Gives a solver's results derivatives that have an error control of their own.

The steps that suit a solution need not suit its derivatives: at rest, any step is exact for the
solution. So the value comes from one solve, and each derivative from another that knows its order.
A *model* is that other solve: a function that is right at this point, to a given order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from workbench.ad import flat
from workbench.ad.differentiation import Care, care, order, transposing
from workbench.ad.graphs import (
    batch_graph,
    jvp_graph,
    unobserved,
    vjp_graph,
    with_batched_outputs,
    with_zero_outputs,
)
from workbench.compiler.compiled_call import Compiled
from workbench.core.call import Call, Pullback
from workbench.core.config import settings
from workbench.core.flags import Flags, chosen, either, flagged, present
from workbench.core.graph import Graph
from workbench.core.interpreter import observer
from workbench.core.locks import cached_property
from workbench.core.values import Spec, Values, is_complex
from workbench.numpy._convert import constant
from workbench.numpy._traced import Array
from workbench.scipy._integrate.functions import push_forward, stage

#: ``model(order, moving, *operands)``, where `moving` flags the operands that have a derivative.
Model = Callable[..., Sequence[Array]]


class _Rule(NamedTuple):
    """A transform that has been applied to the model."""

    kind: str
    #: The operands that are active or batched.
    flags: Flags
    #: The results that have a cotangent, or the size of the batch.
    option: Any
    care: Care

    def applied(self, graph: Graph, name: str) -> Graph:
        count = len(graph.outputs)
        if self.kind == "batch":
            mapped, found = batch_graph(graph, self.option, self.flags, name)
            return with_batched_outputs(mapped, self.option, found, [True] * count)
        if self.kind == "vjp":
            pulled, found = vjp_graph(graph, self.flags, self.option, name)
            return with_zero_outputs(pulled, graph.inputs, found, self.flags)
        pushed, found = jvp_graph(graph, self.flags, name)
        pushed = with_zero_outputs(pushed, graph.outputs, found, [True] * count)
        return pushed.pruned(pushed.outputs[count:])


@dataclass(eq=False)
class Expanded(Call):
    """Gives back its first operands, with the derivatives of a model of all its operands.

    Each of its rules makes another such call, which stages the model anew for its own order, and
    applies all the transforms so far to that. Each transform appends its seeds to the operands.
    """

    name: str = field()
    body: Graph
    model: Model = field(repr=False)
    #: The operands of the model, and how many of them are its results.
    likes: Sequence[Spec] = field(repr=False)
    count: int = field(repr=False)
    #: Whether the user's functions have no kink. Those of the step control have no derivative.
    is_smooth: bool = field(default=False, repr=False)
    rules: tuple[_Rule, ...] = field(default=(), repr=False)

    @classmethod
    def of(
        cls, name: str, model: Model, likes: Sequence[Spec], count: int, is_smooth: bool = False
    ) -> Expanded:
        body = flat.stage(name, lambda xs: xs[:count], likes)
        return cls(name, body, model, likes, count, is_smooth)

    def __post_init__(self) -> None:
        self._derived: dict[Any, Expanded] = {}
        self._derivatives = [rule for rule in self.rules if rule.kind != "batch"]

    @cached_property
    def _compiled(self) -> Compiled:
        return Compiled(self.body)

    def evaluate(self, operands: Values) -> Values:
        return self._compiled(*operands) if self._derivatives else self.body.replay(operands)

    def inlined(self) -> Graph:
        return self.body

    def _after(self, kind: str, flags: Flags, option: Any = None) -> Expanded:
        rule = _Rule(kind, tuple(flags), option, care.get())
        if (key := (rule, order.get(), transposing.get(), settings.get())) not in self._derived:
            rules = *self.rules, rule
            if kind == "batch":  # The order stays the same.
                body = unobserved(lambda: rule.applied(self.body, self.name))
            else:
                body = copy_context().run(self._transformed, rules)
            self._derived[key] = Expanded(
                self.name, body, self.model, self.likes, self.count, self.is_smooth, rules
            )
        return self._derived[key]

    def _transformed(self, rules: Sequence[_Rule]) -> Graph:
        observer.set(None)
        active = [rule.flags[: len(self.likes)] for rule in rules if rule.kind != "batch"]
        left, outer, least_care = len(active), order.get(), care.get()
        model = functools.partial(self.model, left, functools.reduce(either, active))
        order.set(0)
        graph = stage(self.name, model, self.likes)
        for rule in rules:
            left -= rule.kind != "batch"
            care.set(max(rule.care, least_care))
            # The terms for higher derivatives at a kink take minutes to stage in nested loops.
            order.set(0 if self.is_smooth and care.get() is Care.FULL else outer + left)
            graph = rule.applied(graph, self.name)
        return graph

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        pushed = self._after("jvp", active := present(tangents))
        return self(*primals), pushed(*primals, *chosen(tangents, active))

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        active = flagged(wanted, len(primals))

        def pullback(residuals: Values, cotangents: Values) -> Values:
            seeded = tuple(present(cotangents))
            return self._after("vjp", active, seeded)(*residuals, *chosen(cotangents, seeded))

        return self(*primals), [True] * len(self.body.outputs), primals, pullback

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        results = self._after("batch", batched, size)(*operands)
        return results, [True] * len(results)

    def dependents(self, flags: Flags, through: object) -> Flags | None:
        # It is linear in the seeds of its last derivative.
        if not self._derivatives or any(flags[: len(self._derivatives[-1].flags)]):
            return None
        return [True] * len(self.body.outputs)


def shifted(
    rates: Callable[[Array, Array], Array], t: Array, y: Array, delta: Array, order: int
) -> Array:
    """The solution of y' = rates(t, y) at t + delta, by its Taylor series to that order.

    `delta` is 0 and only has derivatives, so the series is exact for them.
    """

    def next_derivative(derivative: Callable[[Array, Array], Array]) -> Callable[..., Array]:
        def along_solution(t: Array, y: Array) -> Array:
            direction = np.float64(1), rates(t, y)
            return push_forward(lambda t, y: [derivative(t, y)], (t, y), direction)[1][0]

        return along_solution

    total, factor, derivative = y, delta, rates
    for k in range(1, order):
        total = total + factor * derivative(t, y)
        factor, derivative = factor * delta / (k + 1), next_derivative(derivative)
    return total + factor * constant(derivative(constant(t), constant(y)))


def nan_unless(is_good: Array, x: Array, inputs: Sequence[Array]) -> Array:
    """`x`, or else a NaN whose derivatives of every order in all the inputs are NaN."""
    total = sum(np.sum(each.real + each.imag if is_complex(each) else each) for each in inputs)
    nan = np.exp(np.where(is_good, 0.0, total) + np.where(is_good, 0.0, np.nan))
    return np.where(is_good, x, nan * (1 + 1j) if is_complex(x) else nan)


def unit_of(seeds: Sequence[Array], points: Sequence[Array] | None = None) -> Array:
    """The size of some seeds, by which to divide them so that absolute tolerances make sense.

    A tangent is measured against its point, if that is larger than 1.
    """
    if points is not None:
        seeds = [x / scale_of(point) for x, point in zip(seeds, points, strict=True)]
    sizes = [np.max(np.abs(constant(x)), initial=0.0).astype(float) for x in seeds]
    largest = functools.reduce(np.maximum, sizes)
    return np.where((largest > 0) & (largest < np.inf), largest, 1.0)


def scale_of(x: Array) -> Array:
    """For each element, a typical change."""
    size = np.abs(constant(x))
    return np.where((size > 1) & (size < np.inf), size, 1)


def random_direction(inputs: Sequence[Array], moving: Flags) -> list[Array | None]:
    """A tangent of a typical size for each moving input. It is the same on every call."""
    rng = np.random.default_rng(0)

    def tangent(x: Array) -> Array:
        phases = rng.uniform(0, 2 * np.pi, x.shape)
        units = np.exp(1j * phases) if is_complex(x) else np.sign(np.cos(phases))
        return (scale_of(x) * (units * rng.uniform(0.5, 1, x.shape))).astype(x.dtype)

    return [tangent(x) if flag else None for x, flag in zip(inputs, moving, strict=True)]
