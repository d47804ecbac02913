"""Forward mode: each value, the primal, carries its tangent along.

The tangent is the derivative of the value as the inputs move in a given direction. Each operator's
`jvp` rule gives the tangent of its result from those of its operands, so nothing need be stored.
"""

from __future__ import annotations

from typing import Any

from workbench.ad.differentiation import Differentiation, with_callbacks_done
from workbench.core.call import Call
from workbench.core.interpreter import Tracer, dispatch
from workbench.core.op import Op
from workbench.core.values import Params, Value, Values
from workbench.ops.shape import broadcast


class ForwardTracer(Tracer):
    __slots__ = ("expansion", "primal", "tangent")
    parts = ("primal", "tangent")

    def __init__(self, interpreter: Forward, primal: Value, tangent: Value) -> None:
        self.interpreter, self.primal, self.tangent = interpreter, primal, tangent
        self.shape, self.dtype = primal.shape, primal.dtype
        #: Used only at kinks: see edge_cases/expansions.py.
        self.expansion: Any = None

    def below(self) -> Value:
        return self.primal


def _staging_level(values: Values) -> int:
    """The level of the innermost interpreter that stages one of the values, or -1."""
    levels = [-1]
    for value in values:
        while isinstance(value, Tracer):
            if value.interpreter.mode == "stage":
                levels.append(value.interpreter.number)
            value = value.below()
    return max(levels)


class Forward(Differentiation):
    """The plain chain rule. edge_cases/forward.py adds masks, infinities and kinks."""

    mode = "forward"

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        primals, tangents = self._split(operands)
        out = dispatch(op, tuple(primals), params)
        if op.derivative is None or out.dtype.kind not in "fc":
            return out
        rules = op.derivative if self.observer is None else self.observer.derivative(op)
        tangent = rules.jvp(tangents, out, *primals, **params)
        return ForwardTracer(self, out, broadcast(tangent, out.shape))

    def apply_call(self, call: Call, operands: Values) -> list[Value]:
        call, operands = with_callbacks_done(call, operands)
        primals, tangents = self._split(operands)
        results, result_tangents = self.on_primals(lambda: self.push_call(call, primals, tangents))
        call.check_results([*results, *result_tangents], self)
        # A scan computes primals and tangents together. If only the tangents are staged, that
        # would stage the results too, so they are computed again on their own.
        if _staging_level(results) > _staging_level(primals):
            results = self.on_primals(lambda: call(*primals))
        return self.wrap(results, result_tangents)

    def push_call(self, call: Call, primals: Values, tangents: Values) -> tuple[Values, Values]:
        return call.jvp(primals, tangents)

    def _split(self, operands: Values) -> tuple[list[Value], list[Value | None]]:
        primals, tangents = [], []
        for operand in operands:
            own = type(operand) is ForwardTracer and operand.interpreter is self
            primals.append(operand.primal if own else operand)
            tangents.append(operand.tangent if own else None)
        return primals, tangents

    def wrap(self, primals: Values, tangents: Values) -> list[Value]:
        return [
            primal if tangent is None else ForwardTracer(self, primal, tangent)
            for primal, tangent in zip(primals, tangents, strict=True)
        ]

    def seeded(self, primals: Values, tangents: Values, zeros_are_unused: bool) -> list[Value]:
        """The tracers for the function's arguments."""
        return self.wrap(primals, tangents)

    def tangent(self, value: Value) -> Value | None:
        """The tangent of any value. That of a constant is zero, for which None stands."""
        return value.tangent if self.owns(value) else None
