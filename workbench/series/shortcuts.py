"""The operators that have a shorter recurrence than their forward rule gives.

Each function gets the series of the result and of the operands. It may give None, to leave a case
to that rule.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from workbench.ad.flat import or_zeros
from workbench.core.op import Op
from workbench.core.values import Value, is_complex
from workbench.ops import elementwise as ew
from workbench.ops import maths
from workbench.ops.declare import zeros
from workbench.ops.index import index
from workbench.ops.linalg import matmul
from workbench.ops.matrices import over_matrix
from workbench.ops.matrix_functions import expm, logm
from workbench.ops.shape import concatenate
from workbench.ops.solve import solve
from workbench.series.lazy import (
    LazySeries,
    Recurrence,
    Series,
    add_up,
    derivative,
    inner_pairs,
    integral,
    known_number,
    negated,
    pairs,
    scaled,
)


def _term(x: Value, k: int) -> Value | None:
    return x.at(k) if type(x) is LazySeries else None


def _square(y: LazySeries, x: LazySeries) -> Recurrence:
    twice = 2 * x.below()
    return lambda k: add_up([scaled(x.at(k), twice), inner_pairs(x.known, k)])


def _quotient(y: LazySeries, top: Value, bottom: LazySeries) -> Recurrence | None:
    if not y.interpreter.owns(bottom):
        return None
    inverse = 1 / bottom.below()

    def recurrence(k: int) -> Value | None:  # from bottom y = top
        rest = pairs(bottom.up_to(k), y.known, k, first=1)
        return scaled(add_up([_term(top, k), negated(rest)]), inverse)

    return recurrence


def _solution(y: LazySeries, a: LazySeries, b: Value) -> Recurrence:
    def recurrence(k: int) -> Value | None:  # from a y = b
        rest = add_up([_term(b, k), negated(pairs(a.up_to(k), y.known, k, 1, matmul))])
        return None if rest is None else solve(a.below(), rest)

    return recurrence


def _root(y: LazySeries, x: LazySeries) -> Recurrence:
    factor = 0.5 / y.below()  # from y² = x
    return lambda k: scaled(add_up([x.at(k), negated(inner_pairs(y.known, k))]), factor)


def _power(y: LazySeries, x: Value, exponent: Value) -> Recurrence | None:
    if (p := known_number(exponent)) is None or p < 0:
        return None
    if p == 0:
        return lambda k: None
    at_zero = ew.is_zero(x.below())
    below_p = ew.one_where(at_zero, x.below())  # At 0, the coefficients below p are 0.
    inverses = functools.cache(lambda is_low: 1 / (below_p if is_low else x.below()))

    def recurrence(k: int) -> Value | None:  # from x y′ = p y x′
        weighted = [
            scaled(term, (p * i - (k - i)) / k) for i, term in enumerate(x.up_to(k)[: k + 1])
        ]
        return scaled(pairs(weighted, y.known, k, first=1), inverses(k < p))

    return recurrence


def _tanh(y: LazySeries, x: LazySeries) -> Recurrence | None:
    if is_complex(x):
        return None
    squares = ew.square(y)  # The slope is 1 - y², but that would cancel in the first coefficient.
    first = [maths.sech_squared(x.below())]
    slope = LazySeries(x.interpreter, first, lambda k: negated(squares.at(k)))
    return integral(functools.cache(lambda: derivative(x) * slope))


def _top_right_of_exp(a: Series, k: int) -> Value | None:
    """Coefficient k of exp A(t). Block Toeplitz matrices multiply as series do."""
    first, size = a[0], a[0].shape[-1]
    moving = {j: x for j, x in enumerate(a[1 : k + 1], 1) if x is not None}
    if not moving:
        return None
    # With t in these units, that coefficient is about the largest, and so it is accurate.
    norms = {j: over_matrix(maths.magnitude(ew.stop_gradient(x))) for j, x in moving.items()}
    rates = (maths.power(x, x.dtype.type(1 / j)) for j, x in norms.items())
    rate = functools.reduce(ew.maximum, rates) / k
    unit = ew.cast(ew.one_where(ew.is_zero(rate), rate), first.dtype)
    blocks = [first, *or_zeros([None] * k, [first] * k)]
    for j, x in moving.items():
        blocks[j] = x * (1 / maths.power(unit, unit.dtype.type(j)))
    rows = [[zeros(first.shape, first.dtype)] * i + blocks[: k + 1 - i] for i in range(k + 1)]
    whole = concatenate(
        *(concatenate(*row, axis=first.ndim - 1) for row in rows), axis=first.ndim - 2
    )
    corner = (*map(range, first.shape[:-1]), range(k * size, (k + 1) * size))
    return index(expm(whole), key=corner) * maths.power(unit, unit.dtype.type(k))


def _matrix_exp(y: LazySeries, a: Value, *directions: Value) -> Recurrence | None:
    return None if directions or 0 in a.shape else lambda k: _top_right_of_exp(a.up_to(k), k)


def _matrix_log(y: LazySeries, a: LazySeries) -> Recurrence:
    def recurrence(k: int) -> Value | None:  # from exp y = a
        rest = add_up([a.at(k), negated(_top_right_of_exp([*y.known, None], k))])
        return None if rest is None else logm.derivative.jvp([rest], y.below(), a.below())  # type: ignore[union-attr]

    return recurrence


SHORTCUTS: dict[Op, Callable[..., Recurrence | None]] = {
    ew.square: _square,
    ew.divide: _quotient,
    solve: _solution,
    expm: _matrix_exp,
    logm: _matrix_log,
    maths.sqrt: _root,
    maths.root: _root,
    maths.power: _power,
    maths.tanh: _tanh,
}
