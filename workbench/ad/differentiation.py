"""What forward and reverse mode share: their base class, and how they catch edge cases.

The plain chain rule fails in two ways. In ``np.where(x > 0, np.sqrt(x), 0)`` at x = 0, the root is
*masked*: it is not chosen, and its cotangent is 0. But its slope is inf, so the product is NaN. And
exactly at a kink, as in ``np.cos(np.abs(x))`` at 0, higher derivatives come out wrong.

Handling those cases costs time, and they are rare. So a derivative is first computed by the plain
rule, with checks that values are finite: the derivative itself, and for each kinked operator an
array that is NaN where that is at its kink. If one fails, it is computed again with `Care.FULL`.
"""

from __future__ import annotations

import cmath
import enum
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import numpy as np

from workbench.core.call import Call
from workbench.core.interpreter import Interpreter, Tracer, observer, peek, run_with, running
from workbench.core.op import Derivative, Op, Restride
from workbench.core.values import Params, Spec, Value, Values
from workbench.ops.elementwise import stop_gradient
from workbench.ops.shape import batch_all

T = TypeVar("T")
#: Above this size, BLAS may start threads for a dot product.
_SMALL = 8192


class Care(enum.IntEnum):
    """Which edge cases the chain rule handles. It checks for those that it does not handle."""

    #: None, and it does not even check. This is for graphs that must be linear in the tangents.
    UNCHECKED = -1
    NONE = 0
    #: Masked elements. A derivative inside reverse mode needs this even if it comes out finite,
    #: since its own derivative may not.
    MASKS = 1
    #: Masked elements, infinite values and kinks.
    FULL = 2


care: ContextVar[Care] = ContextVar("care", default=Care.FULL)
#: How many differentiations enclose what is computed now: 0 outside all, 2 inside a Hessian.
order: ContextVar[int] = ContextVar("order", default=0)
#: Whether a custom rule for one mode is being staged, to be transposed for the other mode.
transposing: ContextVar[bool] = ContextVar("transposing", default=False)


class Differentiation(Interpreter):
    """An interpreter whose tracers have a `primal`, which is the value, and a derivative."""

    def __init__(self, name: str, function: object) -> None:
        super().__init__(name, function)
        self.care = care.get()
        #: 1 for an outermost differentiation, 2 for one inside another, and so on.
        self.order = order.get() + 1
        #: Whether an operator was exactly at a kink. Later ones then need edge_cases/kinks.py.
        self.has_met_kink = False

    def _run(self, body: Callable[[], T]) -> T:
        order.set(self.order)
        return super()._run(body)

    def on_primals(self, run: Callable[[], T]) -> T:
        """Run a call's rule. It works on primals, so this differentiation does not enclose it."""
        return run_with(order, self.order - 1, run)

    def primal(self, value: Value) -> Value:
        return value.primal if self.owns(value) else value

    def link(self, op: Op, operands: tuple[Value, ...], params: Params, out: Value) -> Value:
        """Apply the rule of `op`, whose result `out` is known already, and give its tracer."""
        raise NotImplementedError

    def with_derivative_of(self, tracer: Value, primal: Value) -> Value:
        """A tracer with the derivative of `tracer` and another primal."""
        raise NotImplementedError


def for_any_use(stage: Callable[[], T]) -> T:
    """``stage()``, for a graph that may later be replayed at any point, and differentiated.

    It is staged as if inside three differentiations, the most that kinks have exact rules for.
    """
    return run_with(care, Care.FULL, lambda: run_with(order, 3, stage))


def unchecked_if_transposed(seeds: Values, derive: Callable[..., T], *args: Any) -> T:
    """``derive(*args)``, without checks if it is being staged to be transposed in the `seeds`."""
    if transposing.get() and not are_known(seeds):
        return run_with(care, Care.UNCHECKED, lambda: derive(*args))
    return derive(*args)


def are_known(values: Iterable[Value | None]) -> bool:
    """Whether the numbers are at hand, as opposed to staged."""
    for x in values:  # noqa: SIM110 (A loop is quicker.)
        if isinstance(x, Tracer) and peek(x) is None:
            return False
    return True


def is_constant(x: Value) -> bool:
    """Whether `x` surely has no derivative in any enclosing differentiation."""
    while isinstance(x, Tracer) and order.get():
        if x.interpreter.mode in ("forward", "reverse", "stage"):
            return False
        x = x.below()
    return True


class AssumptionFailed(BaseException):
    """A check has found an edge case. Whoever lowered the `care` catches this, and starts again.

    It is no `Exception`, so that the user's ``except Exception`` lets it through.
    """


def all_finite(x: Value) -> bool:
    """Whether no number in `x` is NaN or infinite."""
    if not x.shape:
        return cmath.isfinite(x)
    # For a small array the dot product is the quickest pass, but it may overflow.
    return (x.size <= _SMALL and cmath.isfinite(np.vdot(x, x))) or bool(np.isfinite(x).all())


def _assume(x: Value, evidence: Value) -> Value:
    if not all_finite(evidence):
        raise AssumptionFailed
    return x


def _batch(batched: Sequence[bool], x: Value, evidence: Value) -> Value:
    return assume(batch_all(batched, (x, evidence))[0], evidence)


#: `x` itself, on the assumption that the constant `evidence` is finite. If `x` is not used, the
#: check is dropped with it.
assume: Op = Op(
    "assume",
    _assume,
    lambda x, evidence: Spec(x.shape, x.dtype),
    Derivative(
        jvp=lambda tangents, *_: tangents[0],
        vjp=lambda cotangent, *_: [cotangent],
        keeps=lambda wanted: (),
    ),
    _batch,
    Restride(lambda shape, strides: (0, strides)),  # In a plan it is `x` as it lies.
    decomposition=lambda x, evidence: x,
)


def assuming_finite(x: Value, evidence: Value) -> Value:
    """`x`, after a check of `evidence`: now if its numbers are known, or else when they are."""
    if (known := peek(evidence)) is None:

        def run() -> Values:
            return [assume(x, stop_gradient(evidence) if order.get() else evidence)]

        return (run() if (looking := observer.get()) is None else looking.check(run))[0]
    if not all_finite(known):
        raise AssumptionFailed
    return x


def checked(derivatives: Values) -> Values:
    """The derivatives, with a check that they are finite if the `care` calls for one."""
    if care.get() in (Care.FULL, Care.UNCHECKED):
        return derivatives
    return [x if x is None else assuming_finite(x, x) for x in derivatives]


def runs_user_code(call: Call) -> bool:
    """Whether its derivative calls a rule or hook of the user's, which may have effects."""
    inner = [op for op in call.operators if type(op) is not Op]
    return any(each.has_effect or each.is_custom for each in (call, *inner))


def with_callbacks_done(call: Call, operands: Values) -> tuple[Call, Values]:
    """Run a call's callbacks now, and give a pure call that reads their results, with its operands.

    A derivative may compute a call again, and a callback might give another result then. That of a
    custom function comes from its rule, which calls what it needs.
    """
    if call.is_custom or call.is_pure or (split := call.split()) is None:
        return call, operands
    recorded = split.recorder(*[stop_gradient(x) for x in operands])
    return split.replayer, split.with_record(operands, recorded)


def optimistically(
    derive: Callable[[], Values], can_repeat: bool, needs_masks: bool = False
) -> Values:
    """``derive()`` with little care, and again with full care if a check fails.

    It `can_repeat` if it has no effects and its numbers are known. Otherwise, and under an
    observer, which should see one computation, it runs once with the present care.
    """
    if can_repeat and care.get() is Care.FULL and observer.get() is None:
        try:
            return copy_context().run(_first_try, derive, needs_masks)
        except AssumptionFailed:
            pass
    return checked(derive())


@np.errstate(all="ignore")  # If anything is amiss, the second try warns of it.
def _first_try(derive: Callable[[], Values], needs_masks: bool) -> Values:
    # The tangents of an enclosing forward mode can be checked below. The cotangents of an enclosing
    # reverse mode come too late for that, so under one, masks are handled from the start.
    is_all_seen = not order.get() or all(x.mode in ("forward", "batch") for x in running())
    care.set(Care.NONE if is_all_seen and not needs_masks else Care.MASKS)
    derivatives = derive()
    pending = list(derivatives)
    while pending:
        if isinstance(x := pending.pop(), Tracer):
            pending += x.below(), getattr(x, "tangent", None)
        elif x is not None and not all_finite(x):
            raise AssumptionFailed
    return derivatives


def rerun_with_care(run: Callable[[], T]) -> T:
    """``run()`` with the plain chain rule, and again as usual only if a check fails.

    `record` and the widgets use it, so as not to show masks that change nothing.
    """
    try:
        return run_with(care, Care.NONE, run)
    except AssumptionFailed:
        return run()
