"""Carries series through a graph: its operators, its loops and branches, and its custom rules."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.ad.batch import Batch
from workbench.ad.block import Block
from workbench.ad.differentiation import (
    Care,
    assuming_finite,
    care,
    is_constant,
    with_callbacks_done,
)
from workbench.ad.edge_cases.checks import may_hold, surely_finite
from workbench.ad.edge_cases.masks import Masks
from workbench.ad.edge_cases.ties import KINKED, may_have_kink, ties_of
from workbench.core.call import Call
from workbench.core.config import settings
from workbench.core.flags import Flags, chosen, cut, either, present, spread
from workbench.core.graph import Graph, call_operator
from workbench.core.node import Node
from workbench.core.op import Map
from workbench.core.recording import Recording
from workbench.core.source import current_origin
from workbench.core.stage import BodyStage
from workbench.core.values import Spec, Value, Values, is_complex, is_inexact
from workbench.ops import elementwise as ew
from workbench.ops import maths
from workbench.ops.index import index
from workbench.series.kinks import at_kink, dense, without_constant_infinities
from workbench.series.lazy import Series, scaled
from workbench.series.recurrences import series_of
from workbench.transforms.checkpoint import Checkpointed
from workbench.transforms.cond import Cond
from workbench.transforms.scan import Scan
from workbench.transforms.while_loop import While

_ROOTS = {maths.sqrt, maths.power, maths.root, maths.hypot}


def _moves(series: Series) -> bool:
    return len(series) > 1


@dataclass
class Expander:
    """Gives the series of a graph's outputs. As a `Target`, it goes into loops and branches."""

    order: int
    #: With full care: 1 and -1 as a batch, for the two sides of a kink, and the masks' level.
    side: Value = None
    masks: Masks | None = None

    def graph(self, graph: Graph, inputs: Sequence[Series]) -> list[Series]:
        def constant(var: Any) -> Series:
            return [var.constant]

        return copy_context().run(graph.interpret, inputs, self.node, constant, frees=True)

    def node(self, node: Node, operands: list[Series]) -> Sequence[Series]:
        if not any(map(_moves, operands)):
            return [[y] for y in call_operator(node, [x[0] for x in operands])]
        current_origin.set(node)
        settings.set(node.settings or settings.get())
        if node.is_call:
            return self._call(node.op, operands)
        series = series_of(node.op, operands, node.params, self.order)
        is_map = type(node.op.kernel) is Map
        if self.masks and is_map and _moves(series) and not surely_finite(series[0]):
            series = without_constant_infinities(operands, series)
        is_kinked = node.op in KINKED and is_inexact(series[0])
        return [self._at_ties(node, operands, series) if is_kinked else series]

    def _at_ties(self, node: Node, operands: list[Series], plain: Series) -> Series:
        primals = [x[0] for x in operands]
        if not may_have_kink(node.op, primals) or is_complex(plain[0]):
            return plain
        if not may_hold(ties := ties_of(node.op, primals, plain[0])):
            return plain
        if self.side is not None:
            return at_kink(node.op, operands, plain, ties, self.side, self.order)
        evidence = ew.where(ties, np.float64(np.nan), np.float64(0))
        return [plain[0], *(x if x is None else assuming_finite(x, evidence) for x in plain[1:])]

    def _call(self, call: Call, operands: Sequence[Series]) -> list[Series]:
        if self.masks is not None:
            operands = [list(map(self.masks.value, x)) for x in operands]
        call, primals = with_callbacks_done(call, [x[0] for x in operands])
        if len(primals) > len(operands):  # The record of the callbacks has joined them.
            moving = {id(x[0]): x for x in operands if _moves(x)}
            operands = [moving.get(id(x), [x]) for x in primals]
        if isinstance(call, Scan | While | Cond):
            return list(call.lower(self, operands))  # type: ignore[arg-type]
        if isinstance(call, Block | Checkpointed):
            return self.graph(call.body, operands)
        return self._by_forward_rule(call, operands)

    def _by_forward_rule(self, call: Call, operands: Sequence[Series]) -> list[Series]:
        """As for an operator, y′ = f′(x) x′. The rule is expanded to one order less."""
        flags, level = list(map(_moves, operands)), Recording("taylor", call.name)
        slopes = [
            [scaled(x, k) for k, x in enumerate(dense(series, self.order)) if k]
            for series in chosen(operands, flags)
        ]
        inputs = [*(x[: self.order] for x in chosen(operands, flags)), *slopes]
        primals, tangents = cut([level.input(x[0]) for x in inputs], len(slopes))
        primals = [
            x if x is not None else own[0]
            for x, own in zip(spread(primals, flags), operands, strict=True)
        ]
        results, pushed = level.run(lambda: call.jvp(primals, spread(tangents, flags)))
        graph, captured = level.graph([*results, *chosen(pushed, present(pushed))])
        found = replace(self, order=self.order - 1).graph(
            graph.pruned(), [*inputs, *([x] for x in captured)]
        )
        values, derivatives = cut(found, len(results))
        return [
            [y[0], *(scaled(x, 1 / k) for k, x in enumerate(slope or (), 1))]
            for y, slope in zip(values, spread(derivatives, present(pushed)), strict=True)
        ]

    # A loop or a branch takes all the coefficients of what moves, as further operands.

    def _packed(self, series: Sequence[Series], flags: Flags) -> list[Value]:
        pairs = zip(series, flags, strict=True)
        return [term for x, flag in pairs for term in dense(x, self.order * flag)]

    def _unpacked(self, values: Values, flags: Flags) -> list[Series]:
        rest = iter(values)
        return [[next(rest) for _ in range(1 + self.order * flag)] for flag in flags]

    def _staged(self, body: Graph, flags: Flags, at_least: Flags) -> tuple[Graph, Values, Flags]:
        """The body on coefficients, what that captures, and which of its outputs move."""
        moving: list[bool] = []

        def function(*values: Value) -> Values:
            outputs = self.graph(body, self._unpacked(values, flags))
            moving[:] = either(
                list(map(_moves, outputs)), [*at_least, *[False] * len(outputs)][: len(outputs)]
            )
            return self._packed(outputs, moving)

        pairs = zip(body.inputs, flags, strict=True)
        likes = [Spec(x.shape, x.dtype) for x, flag in pairs for _ in range(1 + self.order * flag)]
        graph, captured = BodyStage("taylor", "taylor").trace(function, likes)
        return graph.pruned(), captured, moving

    def _loop_body(self, body: Graph, operands: Sequence[Series], carried: int) -> tuple[Any, ...]:
        """A part of the carry moves from the start if it does after any step."""
        flags = list(map(_moves, operands))
        while True:
            graph, captured, moving = self._staged(body, flags, flags[:carried])
            if moving[:carried] == flags[:carried]:
                return graph, [*self._packed(operands, flags), *captured], flags, moving
            flags[:carried] = moving[:carried]

    def loop(
        self, body: Graph, carry: Values, xs: Values, constants: Values, length: int, backward: bool
    ) -> list[Series]:
        graph, operands, flags, moving = self._loop_body(
            body, [*carry, *xs, *constants], len(carry)
        )
        carried, sequences, _ = (
            len(part) + self.order * sum(part) for part in cut(flags, len(carry), len(xs))
        )
        return self._unpacked(Scan(graph, carried, sequences, length, backward)(*operands), moving)

    def while_loop(self, body: Graph, carry: Values, constants: Values) -> list[Series]:
        graph, operands, _, moving = self._loop_body(body, [*carry, *constants], len(carry))
        return self._unpacked(While(graph)(*operands), moving)

    def branch(
        self, choice: Series, if_true: Graph, if_false: Graph, operands: Values
    ) -> list[Series]:
        flags, moving = list(map(_moves, operands)), list(map(is_inexact, if_true.outputs))
        (first, own, _), (second, other, _) = (
            self._staged(x, flags, moving) for x in (if_true, if_false)
        )
        values = [*self._packed(operands, flags), *own, *other]
        count = len(values) - len(own) - len(other)
        sides = (
            lambda xs: first.replay(xs[: count + len(own)]),
            lambda xs: second.replay([*xs[:count], *xs[count + len(own) :]]),
        )
        call = Cond(*(flat.stage("taylor", side, values) for side in sides))
        return self._unpacked(call(choice[0], *values), moving)


def expand(graph: Graph, inputs: Sequence[Series], order: int) -> list[Series]:
    """The series of a graph's outputs, with as much `care` as is asked for now."""
    if care.get() is not Care.FULL or not order:
        return Expander(order).graph(graph, inputs)
    sides, masks = Batch("taylor", "taylor", 2), Masks()
    (side,) = sides.wrap([np.array([1.0, -1.0])], [True])
    has_root = any(
        x.op in _ROOTS and may_have_kink(x.op, [v.constant for v in x.operands])
        for x in graph.walk()
    )

    def masked(t: Value | None) -> Value | None:
        """An element of the direction that is 0 does not move, even where its slope is infinite."""
        return masks.wrap(masks.seed(t) if t is None or is_constant(t) else t)

    inputs = [[x[0], *map(masked, x[1:])] for x in inputs]
    with np.errstate(all="ignore"):  # At a tie, the plain series is computed and then replaced.
        outputs = Expander(order * (1 + has_root), side, masks).graph(graph, inputs)

    def mean(x: Value | None) -> Value | None:
        if not sides.owns(x := masks.value(x)):
            return x
        first, second = (index(x.examples, key=(i, *map(range, x.shape))) for i in (0, 1))
        return first / 2 + second / 2 if is_inexact(x) else first

    return [list(map(mean, series[: order + 1])) for series in outputs]
