"""Quick tests of whether an edge case is present. If numbers are staged, they assume it is."""

from __future__ import annotations

import numpy as np

from workbench.ad.differentiation import AssumptionFailed, Care, all_finite, care, checked
from workbench.core.call import Call
from workbench.core.errors import ConcreteValueError
from workbench.core.interpreter import Tracer, concrete, observer, peek, run_with
from workbench.core.values import Value, Values
from workbench.ops.declare import repeated
from workbench.ops.elementwise import stop_gradient


def may_hold(condition: Value) -> bool:
    """False only if the booleans are known, and none is set."""
    known = peek(condition)
    return known is None or bool(known.any())


def numbers_or_none(value: Value) -> Value | None:
    """Its numbers, if Python could branch on them."""
    try:
        return concrete(value, "A derivative at a kink")
    except ConcreteValueError:
        return None


def of_all_examples(value: Value) -> Value:
    """The value under all tracers but staged ones, with the axes of any `vmap` in front."""
    while isinstance(value, Tracer) and value.interpreter.mode != "stage":
        value = value.below()
    return value


def surely_finite(x: Value) -> bool:
    if isinstance(x, Tracer) and (x := peek(x)) is None:
        return False
    return all_finite(x)


def care_needed(call: Call, primals: Values, tangents: Values) -> Care:
    """How much care a call needs at known primals, found by a trial with tangents of ones."""
    ones = [t if t is None else repeated(t.dtype.type(1), t.shape)[()] for t in tangents]

    def trial() -> None:
        observer.set(None)
        with np.errstate(all="ignore"):
            results, pushed = call.jvp([stop_gradient(x) for x in primals], ones)
        checked([*results, *pushed])

    try:
        run_with(care, Care.NONE, trial)
    except AssumptionFailed:
        return Care.FULL
    return Care.MASKS
