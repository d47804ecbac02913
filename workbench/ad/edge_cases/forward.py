"""Forward mode that is right at masks, infinities and kinks.

Forward mode keeps no record from which it could try again, so it takes care as it goes. On known
numbers that costs a check for each operator, until one of those cases comes up.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.ad.block import Block
from workbench.ad.differentiation import (
    Care,
    are_known,
    care,
    checked,
    optimistically,
    order,
    runs_user_code,
    with_callbacks_done,
)
from workbench.ad.edge_cases import infinities
from workbench.ad.edge_cases.checks import care_needed, surely_finite
from workbench.ad.edge_cases.expansions import ForwardExpansions
from workbench.ad.edge_cases.kinks import Kinks
from workbench.ad.edge_cases.masks import SELECTING, MaskedTracer, Masks
from workbench.ad.edge_cases.ties import KINKED
from workbench.ad.forward import Forward, ForwardTracer
from workbench.core.call import Call
from workbench.core.interpreter import bind, peek, run_with
from workbench.core.op import Map, Op
from workbench.core.values import Params, Value, Values
from workbench.ops.shape import broadcast


def forward_mode(name: str, function: object) -> Forward:
    """A new level of forward mode, with as much care as is asked for now."""
    is_plain = care.get() is Care.UNCHECKED or (care.get() is Care.NONE and not order.get())
    return (Forward if is_plain else CarefulForward)(name, function)


class CarefulForward(Forward):
    def __init__(self, name: str, function: object) -> None:
        self.masks = Masks()  # Tangents belong to lower levels, so it must start first.
        super().__init__(name, function)
        self.kinks = Kinks(self, ForwardExpansions())

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        primals, tangents = self._split(operands)
        out = bind(op, *primals, **params)
        if op.derivative is None or out.dtype.kind not in "fc":
            return out
        if self.order > 1 or self.has_met_kink or op in KINKED:
            return self.kinks.link(op, operands, params, out)
        return self._linked(op, primals, tangents, params, out)

    def link(self, op: Op, operands: tuple[Value, ...], params: Params, out: Value) -> Value:
        return self._linked(op, *self._split(operands), params, out)

    def _linked(
        self, op: Op, primals: Values, tangents: Values, params: Params, out: Value
    ) -> ForwardTracer:
        rules: Any = op.derivative if self.observer is None else self.observer.derivative(op)
        rule, masks = rules.jvp, self.masks
        is_elementwise, selects = type(op.kernel) is Map, op in SELECTING
        at_infinity = is_elementwise and self.care is Care.FULL and not surely_finite(out)
        is_special = at_infinity or selects
        if self.care is Care.NONE or not (is_special or MaskedTracer in map(type, tangents)):
            tangent = rule(tangents, out, *primals, **params)
            return ForwardTracer(self, out, broadcast(tangent, out.shape))

        if is_elementwise and not is_special and self.order == 1 and are_known(tangents):
            # The plain rule is quicker, and right if it gives no NaN.
            with np.errstate(invalid="ignore"):
                tangent = rule(list(map(masks.value, tangents)), out, *primals, **params)
            if surely_finite(tangent):
                return ForwardTracer(
                    self, out, masks.joined(broadcast(tangent, out.shape), tangents)
                )

        pairs = zip(tangents, primals, strict=True)
        tangents = [masks.wrap(infinities.before_rule(masks, op, t, x, out)) for t, x in pairs]
        tangent = broadcast(rule(tangents, out, *primals, **params), out.shape)
        if at_infinity:
            tangent = infinities.unused_if_infinite(masks, tangent, out, primals, tangents)
        return ForwardTracer(self, out, masks.unwrap(tangent))

    def with_derivative_of(self, tracer: Value, primal: Value) -> Value:
        return ForwardTracer(self, primal, tracer.tangent)

    def apply_call(self, call: Call, operands: Values) -> list[Value]:
        return self.kinks.apply_call(*with_callbacks_done(call, operands), super().apply_call)

    def push_call(self, call: Call, primals: Values, tangents: Values) -> tuple[Values, Values]:
        masks = self.masks
        made: list[Value] = []

        def push(tangents: Values) -> Values:
            made[:], pushed = call.jvp(primals, tangents)
            return pushed

        def push_masked() -> Values:
            return [*push(masks.wrap_for_call(call, tangents)), *made]

        if self.care is Care.NONE:
            pushed = push(tangents)
        elif care.get() is Care.NONE and not call.is_custom:  # An inner sweep is on its first try.
            pushed = checked(push(list(map(masks.value, tangents))))
        elif call.is_custom:
            pushed = masks.through_user_rule(push, tangents)
        elif runs_user_code(call) or self.care is Care.MASKS or not are_known(primals):
            pushed = push_masked()
        elif are_known(tangents):  # The values are checked too: an infinite one may need a mask.
            pushed = self._if_all_move(call, push, tangents, made)
            pushed = pushed or optimistically(push_masked, True, needs_masks=True)
        else:
            pushed = run_with(care, care_needed(call, primals, tangents), push_masked)
        pushed = pushed[: len(made)]
        if isinstance(call, Block):
            pushed = list(map(infinities.unused_if_constant, [masks] * len(made), pushed, made))
        return made, list(map(masks.unwrap, pushed))

    def _if_all_move(
        self, call: Call, push: Callable[[Values], Values], tangents: Values, results: Values
    ) -> Values:
        """A block's tangents by the plain rule, if none is 0 anywhere and so none needs a mask."""
        if self.order > 1 or not isinstance(call, Block):
            return []
        pushed = run_with(care, Care.NONE, lambda: push(list(map(self.masks.value, tangents))))
        moving = [t for t in pushed if t is not None]
        is_plain = all(map(surely_finite, [*moving, *results]))
        return pushed if is_plain and all(peek(t).all() for t in moving) else []

    def seeded(self, primals: Values, tangents: Values, zeros_are_unused: bool) -> list[Value]:
        def seed(primal: Value, tangent: Value | None) -> Value | None:
            if tangent is None or self.care is Care.NONE:
                return tangent
            if zeros_are_unused:
                tangent = self.masks.seed(tangent)
            return infinities.unused_where_infinite(self.masks, tangent, primal)

        return self.wrap(primals, list(map(seed, primals, tangents)))

    def tangent(self, value: Value) -> Value | None:
        return self.masks.value(super().tangent(value))
