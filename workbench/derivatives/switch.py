"""The nested switch: reverse mode goes through a gradient by forward mode over that gradient.

For g = ∇ₓf(x, c) and a cotangent v, the pullback to x and c is the gradient of ⟨v, ∇ₓf⟩. Mixed
partials are symmetric, so that is the derivative of the whole gradient ∇f along x + t v. The outer
tape then keeps just x and c, and none of the inner sweep. A Jacobian is such a gradient for each
element of the result.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.ad import flat
from workbench.ad.graphs import batch_graph, with_batched_outputs
from workbench.ad.observer import Switch
from workbench.core.call import Call, Pullback
from workbench.core.config import settings
from workbench.core.flags import Flags, cut, present
from workbench.core.graph import Graph
from workbench.core.interpreter import Interpreter, calls_are_opened, observer, running
from workbench.core.recording import Recording
from workbench.core.values import Shape, Spec, Value, Values, is_inexact
from workbench.ops.reduce import sum_
from workbench.ops.shape import broadcast, move_axis, reshaped
from workbench.transforms import chunks
from workbench.transforms.calling import Point, Result
from workbench.transforms.flat_tree import float_dtype
from workbench.transforms.grad import require_scalar
from workbench.transforms.jacobians import Blocks


def _notify(decision: Switch, level: Interpreter | None = None, custom: Sequence[str] = ()) -> None:
    if (looking := observer.get()) is not None:
        looking.switched(decision, level, custom)


def applies() -> bool:
    if not any(level.mode == "reverse" for level in running()):
        return False
    if not settings.get().nested_switch:
        _notify(Switch.OFF)
        return False
    return not calls_are_opened()


@dataclass(eq=False)
class _Gradients(Call):
    """The outputs of a graph, and the Jacobian of the first in each of its first `count` inputs.

    A Jacobian has one row for each element of the output, or for a scalar no axis for rows.
    The output and those inputs start with `batch_shape`, along which examples are independent.
    """

    name: str
    graph: Graph
    count: int
    batch_shape: Shape = ()

    def __post_init__(self) -> None:
        y = self.graph.outputs[0]
        self._y = Spec(y.shape[len(self.batch_shape) :], float_dtype(y))
        #: The graph of `evaluate`, once it has been staged.
        self._staged: Graph | None = None
        self._rows = (math.prod(self._y.shape),) if self._y.shape else ()

    def _seeds(self, unit: Value) -> Values:
        return [
            broadcast(unit, self.batch_shape + self._y.shape),
            *[None] * (len(self.graph.outputs) - 1),
        ]

    def evaluate(self, operands: Values) -> Values:
        wanted = [i < self.count for i in range(len(operands))]
        _notify(Switch.VALUE)
        level, outputs = flat.run_on_tape(self.name, self.graph.replay, operands, wanted)

        def pull(units: Values, release_tape: bool) -> Values:
            seeds = zip(outputs, self._seeds(*units), strict=True)
            terms = level.sweep(seeds, release_tape=release_tape, zeros_are_unused=True)
            return flat.or_zeros(terms, operands[: self.count])

        def every_row(release_tape: bool) -> Values:
            if not self._rows:
                return pull([self._y.dtype.type(1)], release_tape)
            chunks.check_fits(self._rows[0], operands[: self.count])
            return chunks.on_unit_vectors(
                self.name, lambda units: pull(units, release_tape), [self._y]
            )

        jacobians = level.with_retry(every_row, outputs, release_tape=True)
        return [*map(level.primal, outputs), *jacobians]

    @property
    def named_graphs(self) -> dict[str, Graph]:
        return {"gradients": self._staged} if self._staged else {}

    @property
    def structure(self) -> Hashable:
        return super().structure, self.graph.structure

    def staged(self, operands: Values) -> tuple[Call, Values]:
        self._staged = self._staged or flat.stage(self.name, self.evaluate, operands)
        return self, ()

    def inlined(self) -> Graph | None:
        return self._staged

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        return flat.jvp(self.name, self.evaluate, primals, tangents)

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        active = [i in wanted for i in range(len(primals))]

        def pullback(operands: Values, cotangents: Values) -> Values:
            of_outputs, of_jacobians = cut(cotangents, len(self.graph.outputs))
            totals: Values = [None] * len(wanted)
            if any(present(of_jacobians)):
                totals = self._forward_over_gradient(operands, active, of_jacobians)
            if any(present(of_outputs)):
                _notify(Switch.OUTPUTS)
                terms = flat.vjp(self.name, self.graph.replay, operands, active, of_outputs)
                totals = [
                    b if a is None else a if b is None else a + b
                    for a, b in zip(totals, terms, strict=True)
                ]
            return totals

        results = self(*primals)
        return results, [is_inexact(x) for x in results], primals, pullback

    def _forward_over_gradient(self, operands: Values, active: Flags, directions: Values) -> Values:
        def along(row: Values) -> Values:
            unit, *tangents = row

            def gradient(xs: Values) -> Values:
                _notify(Switch.GRADIENT)
                level, outputs = flat.run_on_tape(self.name, self.graph.replay, xs, active)
                return level.pull_back(outputs, self._seeds(unit), release_tape=True)

            _notify(Switch.PULLBACK)
            return flat.jvp(
                self.name, gradient, operands, [*tangents, *[None] * (len(operands) - self.count)]
            )[1]

        if not self._rows:
            return along([self._y.dtype.type(1), *directions])
        (rows,) = self._rows
        units = chunks.unit_vectors(np.arange(rows), [self._y])
        terms, have = flat.vmap(
            self.name, along, rows, present([*units, *directions]), [*units, *directions]
        )
        terms = flat.with_batch_axis(rows, terms, have, [True] * len(terms))
        return [x if x is None else sum_(x, axes=(0,), keepdims=False) for x in terms]

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        # With a point of its own for each example, the gradient of their sum holds each one's.
        flags = [flag or i < self.count for i, flag in enumerate(batched)]
        outputs = len(self.graph.outputs)
        graph, found = batch_graph(self.graph, size, flags, self.name)
        graph = with_batched_outputs(graph, size, found, [True] * outputs)
        call = _Gradients(self.name, graph, self.count, (size, *self.batch_shape))
        results, jacobians = cut(
            call(*flat.with_batch_axis(size, operands, batched, flags)), outputs
        )
        results += [move_axis(jacobian, len(self._rows), 0) for jacobian in jacobians]
        return results, [True] * len(results)


def by_rows(name: str, point: Point, is_gradient: bool) -> Blocks:
    """Like `jacobians.by_rows`, as one call on a recording. A gradient's function has an aux."""
    level = Recording(name, point.f)
    tracers = [level.input(value) for value in point.values]
    result = level.run(lambda: Result(point.call(tracers), is_gradient, point.f))
    if is_gradient:
        require_scalar(name, point.f, result)
    recorded = result.values + (result.aux.values if result.aux else [])
    recorded += [box.value for box in point.state_changes.boxes()]
    graph, captured = level.graph(recorded)
    call, operands = _Gradients(name, graph.pruned(), len(tracers)), [*point.values, *captured]
    custom = [inner.name for inner in call.graph.calls() if inner.is_custom]
    _notify(Switch.CUSTOM_RULE if custom else Switch.TAKEN, level, custom)
    outputs, rows = cut(call.evaluate(operands) if custom else call(*operands), len(recorded))
    row = [reshaped(j, outputs[0].shape + x.shape) for j, x in zip(rows, point.values, strict=True)]
    replayed = dict(zip(map(id, recorded), outputs, strict=True))

    def primal(value: Value) -> Value:
        """One of the result's values as the enclosing levels see it."""
        return replayed[id(value)]

    point.state_changes.unwrap(primal)
    return result, primal, [row]
