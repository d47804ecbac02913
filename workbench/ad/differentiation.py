"""What forward and reverse mode share: their base class, and how they catch edge cases.

The plain chain rule is wrong where it multiplies 0 by inf, and in higher derivatives exactly at a
kink. Both are rare, and both are cheap to detect. So a computation that can be repeated runs with
little care first, on the assumption that it meets neither, and runs again if it does.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import numpy as np

from workbench.core.call import Call
from workbench.core.interpreter import Interpreter, Tracer, observer, peek, running, setting
from workbench.core.op import Derivative, Op, Restride
from workbench.core.values import Params, Spec, Value, Values
from workbench.ops.elementwise import stop_gradient
from workbench.ops.shape import batch_all

T = TypeVar("T")
#: Above this size, BLAS may start threads for a dot product.
_SMALL = 8192


class Care(enum.IntEnum):
    #: The plain chain rule with no checks. Those would not be linear in the tangents.
    UNCHECKED = -1
    #: The plain chain rule.
    NONE = 0
    #: Unused elements are tracked. A derivative inside reverse mode needs that even when it comes
    #: out finite, since its own derivative may not.
    MASKS = 1
    #: Infinite values and kinks are handled too, and nothing is assumed.
    FULL = 2


care: ContextVar[Care] = ContextVar("care", default=Care.FULL)
#: How many differentiations will go through what is computed now.
order: ContextVar[int] = ContextVar("order", default=0)
#: Whether a custom rule is being staged in its tangents or cotangents, to be transposed.
transposing: ContextVar[bool] = ContextVar("transposing", default=False)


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


def for_any_use(stage: Callable[[], T]) -> T:
    """``stage()``, for a graph that is kept: it assumes nothing, and may be differentiated."""
    return setting(care, Care.FULL, lambda: setting(order, 3, stage))


def for_seeds(seeds: Values, derive: Callable[..., T], *args: Any) -> T:
    """``derive(*args)``. If it will be transposed in the `seeds`, that sweep takes the care."""
    if transposing.get() and not are_known(seeds):
        return setting(care, Care.UNCHECKED, lambda: derive(*args))
    return derive(*args)


def are_known(values: Iterable[Value | None]) -> bool:
    """Whether the numbers are at hand, as opposed to staged."""
    for x in values:  # noqa: SIM110 (A loop is quicker.)
        if isinstance(x, Tracer) and peek(x) is None:
            return False
    return True


def is_constant(x: Value) -> bool:
    """Whether no enclosing differentiation can move `x`."""
    while isinstance(x, Tracer) and order.get():
        if x.interpreter.mode in ("forward", "reverse", "stage"):
            return False
        x = x.below()
    return True


class AssumptionFailed(BaseException):
    """Tells whoever made the assumption to compute again without it.

    Users never see it, and their ``except Exception`` must not catch it.
    """


def all_finite(x: Value) -> bool:
    """Whether no number in `x` is NaN or infinite."""
    if not x.shape:
        return math.isfinite(x)
    # For a small array the dot product is the quickest pass, but it may overflow.
    return (x.size <= _SMALL and math.isfinite(np.vdot(x, x))) or bool(np.isfinite(x).all())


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
    Restride(lambda shape, strides: (0, strides)),
)


def assuming_finite(x: Value, evidence: Value) -> Value:
    """`x`, after a check of `evidence`: now if its numbers are known, or else when they are."""
    if (known := peek(evidence)) is None:
        return assume(x, stop_gradient(evidence) if order.get() else evidence)
    if not all_finite(known):
        raise AssumptionFailed
    return x


def checked(derivatives: Values) -> Values:
    """The derivatives, assumed to be finite unless full care is taken."""
    if care.get() in (Care.FULL, Care.UNCHECKED):
        return derivatives
    return [x if x is None else assuming_finite(x, x) for x in derivatives]


def runs_user_code(call: Call) -> bool:
    """Whether its derivative calls a rule or hook of the user's, which may have effects."""
    inner = (node.op for node in call.walk() if node.is_call)
    return any(each.has_effect or each.is_custom for each in (call, *inner))


def optimistically(
    derive: Callable[[], Values], can_repeat: bool, first: Care | None = None
) -> Values:
    """``derive()`` with little care, and again with full care if an assumption fails.

    It can be repeated if it has no effects and works on known numbers. An observer is shown one
    computation, so under one it is not.
    """
    if can_repeat and care.get() is Care.FULL and observer.get() is None:
        try:
            return copy_context().run(_first_try, derive, first)
        except AssumptionFailed:
            pass
    return checked(derive())


@np.errstate(all="ignore")  # If anything is amiss, the second try warns of it.
def _first_try(derive: Callable[[], Values], degree: Care | None) -> Values:
    # An enclosing forward mode shows its NaN here too. Reverse mode does so only later.
    is_all_seen = not order.get() or all(x.mode in ("forward", "batch") for x in running())
    care.set(degree or (Care.NONE if is_all_seen else Care.MASKS))
    derivatives = derive()
    pending = list(derivatives)
    while pending:
        if isinstance(x := pending.pop(), Tracer):
            pending += x.below(), getattr(x, "tangent", None)
        elif x is not None and not all_finite(x):
            raise AssumptionFailed
    return derivatives


def rerun_with_care(run: Callable[[], T]) -> T:
    """``run()`` with no care, and again with full care only if it turns out to need that.

    It is for those who show a computation, in which masks that change nothing would distract.
    """
    try:
        return setting(care, Care.NONE, run)
    except AssumptionFailed:
        return run()
