"""Derivatives through values that are infinite, such as the -inf of an additive mask.

A mask of -inf, divided by a temperature, stays -inf whatever the temperature. So it has no
derivative to pass on, though the quotient rule gives inf, and the exponential then gives 0 * inf.
Such an infinity is *constant*, and its tangent is marked as unused.

An infinity that comes from a pole is another matter: ``exp(log(x))`` has the slope 1 at 0, so its
0 * inf must stay NaN, and must not become 0.
"""

from __future__ import annotations

import functools

import numpy as np

from workbench.ad.edge_cases.checks import may_hold, surely_finite
from workbench.ad.edge_cases.masks import MaskedTracer, Masks, both, nonzero
from workbench.core.op import Map, Op
from workbench.core.values import Spec, Value, Values, is_inexact
from workbench.ops import elementwise as ew
from workbench.ops import maths

#: The operators whose slope is infinite where an operand is.
_STEEP_AT_INFINITY = (ew.multiply, ew.divide, ew.square, maths.power, maths.sinh, maths.cosh)


def is_infinite(x: Value) -> Value:
    size = maths.magnitude(ew.stop_gradient(x))
    return ew.equal(size, size.dtype.type(np.inf))


def unused_where_infinite(masks: Masks, tangent: Value, primal: Value) -> Value:
    """Forward mode: an argument is constant where it is infinite."""
    if surely_finite(primal):
        return tangent
    moves = both(masks.used(tangent), ew.logical_not(is_infinite(primal)))
    return MaskedTracer(masks, masks.value(tangent), moves)


def unused_if_constant(masks: Masks, tangent: Value | None, result: Value) -> Value | None:
    """Forward mode: a call's result is constant where it is infinite and has a tangent of 0."""
    if tangent is None or surely_finite(result):
        return tangent
    moves = ew.bitwise_or(ew.logical_not(is_infinite(result)), nonzero(masks.value(tangent)))
    return MaskedTracer(masks, masks.value(tangent), both(masks.used(tangent), moves))


def before_rule(masks: Masks, op: Op, tangent: Value, primal: Value, out: Value) -> Value:
    """Forward mode: a constant infinity passes no tangent to a finite result."""
    used = masks.used(tangent)
    if used is None or type(op.kernel) is not Map or surely_finite(primal):
        return tangent
    ends = both(both(is_infinite(primal), ew.logical_not(used)), ew.isfinite(out))
    return ew.where(ends, tangent.dtype.type(0), tangent)


def unused_if_infinite(
    masks: Masks, tangent: Value, out: Value, primals: Values, tangents: Values
) -> Value:
    """Forward mode: a result is constant if it is infinite because a constant operand is."""
    infinite = [(is_infinite(x), t) for x, t in zip(primals, tangents, strict=True) if _is_float(x)]
    constant = both(is_infinite(out), functools.reduce(ew.bitwise_or, [x for x, _ in infinite]))
    for where, t in infinite:
        if t is not None:
            constant = both(constant, ew.logical_not(both(masks.used(t), where)))
    return MaskedTracer(
        masks, masks.value(tangent), both(masks.used(tangent), ew.logical_not(constant))
    )


def absorbed(term: Value, cotangent: Value, op: Op, operands: Values, out: Value) -> Value:
    """Reverse mode: a zero cotangent wins over a slope that is infinite because an operand is.

    The zero is still counted as used, so a pole further back gives NaN.
    """
    if op not in _STEEP_AT_INFINITY or surely_finite(term) or not may_hold(ew.is_zero(cotangent)):
        return term
    infinite = [is_infinite(x) for x in operands if _is_float(x) and not surely_finite(x)]
    if op is ew.divide and _is_float(out):  # Its tape entry has the quotient, not the numerator.
        infinite.append(both(is_infinite(out), nonzero(operands[1])))
    if not infinite or term.dtype != cotangent.dtype:
        return term
    undefined = both(ew.not_equal(term, term), ew.is_zero(cotangent))
    return ew.where(both(undefined, functools.reduce(ew.bitwise_or, infinite)), cotangent, term)


def _is_float(x: Value) -> bool:
    return not isinstance(x, Spec) and is_inexact(x)
