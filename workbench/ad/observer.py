"""`Observer`, the one way to see what the interpreters do. `record` and the views are observers.

An interpreter that starts under an observer reports to it. With no observer, an operator pays for
one test against None.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from workbench.ad.tape import CallEntry, OpEntry
from workbench.core.call import Call
from workbench.core.interpreter import Interpreter, Tracer, observer, run_with
from workbench.core.op import Derivative, Op
from workbench.core.values import Params, Value, Values

T = TypeVar("T")
Run = Callable[[], Values]


class Switch(enum.StrEnum):
    """What the nested switch (see `derivatives/switch.py`) does with an interpreter."""

    #: The inner gradient is not recorded, since `wb.config` has turned the switch off.
    OFF = "off"
    #: It is recorded, and reverse mode will go through it by forward mode.
    TAKEN = "taken"
    #: It is recorded, but holds a custom rule, so reverse mode goes through it as usual.
    CUSTOM_RULE = "custom rule"
    #: The interpreter computes the inner gradient.
    VALUE = "value"
    #: It pulls back the cotangents of the inner function's own results.
    OUTPUTS = "outputs"
    #: It is the forward mode over the gradient, and then the reverse mode inside that.
    PULLBACK = "pullback"
    GRADIENT = "gradient"


class Observer:
    """Override the events of interest. One that gets `run` must call it and give its result."""

    #: Whether `jit`, `scan` and `checkpointed` run their functions as plain Python, so that it
    #: sees the numbers inside them.
    opens_calls = False

    def observe(self, run: Callable[[], T]) -> T:
        """``run()``, with this as the observer."""
        return run_with(observer, self, run)

    def started(self, level: Interpreter) -> None:
        """An interpreter starts to run."""

    def named(self, tracers: Sequence[Tracer], names: Sequence[str]) -> None:
        """These tracers stand for the function's arguments."""

    def differentiating(self, point: Any) -> None:
        """A derivative is about to call its function, at a `Point`: see `transforms/calling.py`."""

    def apply(
        self, level: Interpreter, op: Op | Call, operands: Values, params: Params, run: Run
    ) -> Values:
        """An interpreter handles an operator. `run` gives a list of the results."""
        return run()

    def compute(self, op: Op, operands: Values, params: Params, run: Run) -> Values:
        """NumPy computes an operator, since no operand is a tracer."""
        return run()

    def derivative(self, op: Op) -> Derivative | None:
        """The rules that are about to be applied. Give them back, wrapped if need be."""
        return op.derivative

    def linked(self, level: Interpreter, result: Value) -> None:
        """Near a kink: the operator at hand is on the tape, and further entries will follow."""

    def sweep(self, level: Interpreter, seeds: Sequence[tuple[Value, Value]], run: Run) -> Values:
        """A backward sweep starts from pairs of output and cotangent. It gives the inputs' ones."""
        return run()

    def pull(
        self, level: Interpreter, place: int, entry: OpEntry | CallEntry, given: Values, run: Run
    ) -> Values:
        """A sweep applies the rule of an entry to the `given` cotangents of its results."""
        return run()

    def check(self, run: Run) -> Values:
        """The library stages a check that a derivative is finite. These operators are its own."""
        return run()

    def taylor_started(self, line: Any) -> None:
        """Taylor mode is about to run along a `Line`: see `series/recorded.py`."""

    def switched(
        self, decision: Switch, level: Interpreter | None = None, custom: Sequence[str] = ()
    ) -> None:
        """The nested switch acts on `level`, or if that is None, on the next one to start."""
