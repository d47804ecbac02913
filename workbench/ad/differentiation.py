"""What forward and reverse mode share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from workbench.ad.care import care, order, setting
from workbench.core.interpreter import Interpreter
from workbench.core.op import Op, Params, Value

T = TypeVar("T")


class Differentiation(Interpreter):
    """A level whose tracers are a primal with a derivative."""

    def __init__(self, name: str, function: object) -> None:
        super().__init__(name, function)
        self.care = care.get()
        #: 1 for an outermost differentiation, 2 for one inside another, and so on.
        self.order = order.get() + 1
        #: Whether some value comes from a kink, so that every operator must regard that.
        self.has_met_kink = False

    def _run(self, body: Callable[[], T]) -> T:
        order.set(self.order)
        return super()._run(body)

    def on_primals(self, run: Callable[[], T]) -> T:
        """Run a rule, whose operators only the enclosing differentiations go through."""
        return setting(order, self.order - 1, run)

    def primal(self, value: Value) -> Value:
        return value.primal if self.owns(value) else value

    def link(self, op: Op, operands: tuple[Value, ...], params: Params, out: Value) -> Value:
        """The tracer for `out`, with the derivative that the rule of `op` gives it."""
        raise NotImplementedError

    def with_derivative_of(self, tracer: Value, primal: Value) -> Value:
        """A tracer with the derivative of `tracer` and another primal."""
        raise NotImplementedError
