"""The series of an operator that is exactly at its kink, as ``abs(x)`` is at 0.

On each side of t = 0 the function has a series of its own. Both are carried, as a batch of two, and
their mean is the result. A function that is smooth, such as ``cos(abs(x))``, has one series on both
sides, and so gets its true derivatives. At a true kink the mean gives the usual conventions.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from workbench.ad.flat import or_zeros
from workbench.core.op import Op
from workbench.core.values import Value, Values
from workbench.ops import elementwise as ew
from workbench.ops import maths
from workbench.series.recurrences import Series, series_of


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


def _root_of_zero(q: Values, side: Value) -> tuple[list[Value], Value]:
    """√q = |t| √(q / t²), and where that holds. The series is 0 where `q` is 0 throughout."""
    is_flat = functools.reduce(ew.bitwise_and, map(ew.is_zero, q[1:]))
    grows = ew.bitwise_and(ew.is_zero(q[1]), ew.greater(q[2], q[2].dtype.type(0)))
    shifted: Series = [ew.one_where(ew.logical_not(grows), q[2]), *q[3:]]
    root = dense(series_of(maths.sqrt, [shifted], {}, len(q) - 2), len(q) - 2)
    terms = [ew.where(is_flat, x.dtype.type(0), side * x) for x in root]
    return terms, ew.bitwise_or(is_flat, grows)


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
        terms = [ew.where(takes_x, a, b) for a, b in zip(x, y, strict=True)]
        return [ew.where(ties, a, b) for a, b in zip(terms, plain, strict=True)]
    if op is maths.hypot:
        squares = [series_of(ew.square, [x], {}, order) for x in operands]
        xs = [dense(series_of(ew.add, squares, {}, order), order)]
    terms, holds = _root_of_zero(xs[0], side)
    if op is maths.hypot:  # Its plain series is finite, by convention.
        plain[1:] = [ew.where(ties, x * math.nan, x) for x in plain[1:]]
    ties = ew.bitwise_and(ties, holds)
    return [plain[0], *(ew.where(ties, a, b) for a, b in zip(terms, plain[1:], strict=True))]
