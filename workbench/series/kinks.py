"""The series of an operator that is exactly at its kink, as ``abs(x)`` is at 0.

On each side of t = 0 the function has a series of its own. Both are carried, as a batch of two, and
their mean is the result. A function that is smooth, such as ``cos(abs(x))``, has one series on both
sides, and so gets its true derivatives. At a true kink the mean gives the usual conventions.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from workbench.ad.differentiation import order as enclosing
from workbench.ad.edge_cases.infinities import is_infinite
from workbench.ad.flat import or_zeros
from workbench.core.op import Op
from workbench.core.values import Value, Values, is_inexact
from workbench.ops import elementwise as ew
from workbench.ops import maths
from workbench.series.lazy import Series
from workbench.series.recurrences import series_of


def dense(series: Series, order: int) -> list[Value]:
    """All the coefficients up to `order`, with zeros for None."""
    return or_zeros([*series, *[None] * order][: order + 1], series[:1] * (order + 1))


def _sign_beside(u: Values, side: Value) -> Value:
    """The sign of a series just beside t = 0, which is that of its first term that is not 0."""
    sign = u[0].dtype.type(0)
    for k in range(len(u) - 1, 0, -1):
        own = ew.sign(u[k]) * side if k % 2 else ew.sign(u[k])
        sign = ew.where(ew.is_zero(u[k]), sign, own)
    return sign


def _root_of_zero(q: Values, root: Value, side: Value) -> tuple[list[Value], Value]:
    """√q = |t| g, where g = √(q / t²), and where that holds. It is 0 if `q` is 0 throughout."""
    order, zero = len(q) - 1, q[0].dtype.type(0)
    is_flat = functools.reduce(ew.bitwise_and, map(ew.is_zero, q[1:]))
    grows = ew.bitwise_and(ew.is_zero(q[1]), ew.greater(q[2], zero))
    shifted = [ew.one_where(ew.logical_not(grows), q[2]), *q[3:]]
    g = dense(series_of(maths.sqrt, [shifted], {}, order), order)
    terms = [zero, *g[:-1]]
    if enclosing.get():
        # The term q₁ t is 0, but an enclosing derivative may move it. It adds q₁ / 2g to first
        # order. What a second one needs is not in the series, so that is made NaN.
        slope = ew.where(grows, q[1], zero)
        shift = dense(series_of(ew.divide, [[slope / 2], g], {}, order), order)
        terms = [x + y for x, y in zip(terms, shift, strict=True)]
    terms = [side * x for x in terms]
    if enclosing.get() > 1:
        unknown = ew.nan_if_moved(ew.where(grows, q[0] + q[1], zero))
        terms = [root, *(x + unknown for x in terms[1:])]
    flat = [root, *[zero] * order]
    return [ew.where(is_flat, *pair) for pair in zip(flat, terms, strict=True)], ew.bitwise_or(
        is_flat, grows
    )


def at_kink(
    op: Op, operands: Sequence[Series], plain: Series, ties: Value, side: Value, order: int
) -> Series:
    """`plain`, with the series of one `side`, which is 1 or -1, where there are `ties`.

    A root at 0 needs its operand to twice the order that is wanted of it.
    """
    plain, xs = dense(plain, order), [dense(x, order) for x in operands]
    side = ew.cast(side, xs[0][0].dtype)
    if op in (ew.absolute, ew.maximum, ew.minimum):
        x, y = (xs[0], [-term for term in xs[0]]) if op is ew.absolute else xs
        sign = _sign_beside([a - b for a, b in zip(x, y, strict=True)], side)
        takes_x = (ew.less if op is ew.minimum else ew.greater)(sign, sign.dtype.type(0))
        ties = ew.bitwise_and(ties, ew.logical_not(ew.is_zero(sign)))
        given = {k for series in operands for k, term in enumerate(series) if term is not None}
        return [
            ew.where(ties, ew.where(takes_x, x[k], y[k]), plain[k]) if k in given else None
            for k in range(order + 1)
        ]
    if op is maths.hypot:
        squares = [series_of(ew.square, [x], {}, order) for x in operands]
        xs = [dense(series_of(ew.add, squares, {}, order), order)]
    terms, holds = _root_of_zero(xs[0], plain[0], side)
    if op is maths.hypot:  # Its plain series is finite, by convention.
        plain[1:] = [ew.where(ties, x * math.nan, x) for x in plain[1:]]
    ties = ew.bitwise_and(ties, holds)
    return [ew.where(ties, a, b) for a, b in zip(terms, plain, strict=True)]


def without_constant_infinities(operands: Sequence[Series], plain: Series) -> Series:
    """A result does not move where it is infinite because a constant is, as a mask of -inf."""

    def is_constant_infinity(x: Series) -> Value:
        is_still = (ew.is_zero(term) for term in x[1:] if term is not None)
        return functools.reduce(ew.bitwise_and, is_still, is_infinite(x[0]))

    causes = (is_constant_infinity(x) for x in operands if is_inexact(x[0]))
    stays = ew.bitwise_and(is_infinite(plain[0]), functools.reduce(ew.bitwise_or, causes))
    return [plain[0], *(x if x is None else ew.where(stays, x.dtype.type(0), x) for x in plain[1:])]
