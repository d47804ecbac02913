"""An interpreter that changes nothing. Its tracers make an observer see work on plain arrays."""

from __future__ import annotations

from workbench.core.call import Call
from workbench.core.interpreter import Interpreter, Tracer
from workbench.core.op import Op
from workbench.core.values import Params, Value, Values, is_inexact


class IdentityTracer(Tracer):
    __slots__ = ("primal",)

    def __init__(self, interpreter: Identity, primal: Value) -> None:
        self.interpreter, self.primal = interpreter, primal
        self.shape, self.dtype = primal.shape, primal.dtype

    def below(self) -> Value:
        return self.primal


class Identity(Interpreter):
    mode = "identity"

    def wrap(self, value: Value) -> Value:
        return IdentityTracer(self, value) if is_inexact(value) else value

    def primal(self, value: Value) -> Value:
        return value.primal if self.owns(value) else value

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        out = op(*map(self.primal, operands), **params)
        return self.wrap(out) if op.derivative else out

    def apply_call(self, call: Call, operands: Values) -> list[Value]:
        results = call(*map(self.primal, operands))
        call.check_results(results, self)
        return list(map(self.wrap, results))
