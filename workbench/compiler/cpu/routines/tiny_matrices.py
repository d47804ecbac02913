"""Linear algebra on matrices of a few rows, with all loops written out, in registers.

Each lane holds another matrix of the stack, so rows are exchanged by choices and not by branches.
A kernel stops at a matrix that is nearly singular or not finite.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from workbench.compiler.cpu.ir import Code, Lanes, fma, maximum, where
from workbench.compiler.cpu.routines import pivots
from workbench.compiler.cpu.routines.pivots import conjugate, divided, size
from workbench.compiler.cpu.routines.routine import Array, Panel
from workbench.ops.determinant import WELL_CONDITIONED

#: Lists of rows.
Matrix = list[list[Any]]
#: Gets a condition without which the kernel stops.
Require = Callable[[Lanes], None]


def _sum(terms: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, terms)


def _less(row: Sequence[Any], factor: Any, other: Sequence[Any]) -> list[Any]:
    return [fma(-factor, y, x) for x, y in zip(row, other, strict=True)]


def _eliminated(require: Require, a: Matrix, b: Matrix) -> tuple[Matrix, Matrix, Any]:
    """Gaussian elimination: the upper triangle, what became of `b`, and the exchanges' sign."""
    n, sign = len(a), a[0][0].like(1)
    rows = [left + right for left, right in zip(a, b, strict=True)]
    for k in range(n):
        for i in range(k + 1, n):
            swaps, pairs = (
                size(rows[i][k]) > size(rows[k][k]),
                [*zip(rows[k], rows[i], strict=True)],
            )
            rows[k] = [where(swaps, y, x) for x, y in pairs]
            rows[i] = [where(swaps, x, y) for x, y in pairs]
            sign = where(swaps, -sign, sign)
        require(pivots.is_trusted(size(rows[k][k]), _sum(size(row[k]) for row in a)))
        for i in range(k + 1, n):
            rows[i][k:] = _less(rows[i][k:], divided(rows[i][k], rows[k][k]), rows[k][k:])
    return [row[:n] for row in rows], [row[n:] for row in rows], sign


def triangular_solve(_: Require, a: Matrix, b: Matrix, lower: bool, unit: bool) -> Matrix:
    order, x = range(len(a))[:: 1 if lower else -1], list(b)
    for done, i in enumerate(order):
        for k in order[:done]:
            x[i] = _less(x[i], a[i][k], x[k])
        x[i] = x[i] if unit else [divided(each, a[i][i]) for each in x[i]]
    return x


def solve(require: Require, a: Matrix, b: Matrix) -> Matrix:
    return triangular_solve(require, *_eliminated(require, a, b)[:2], lower=False, unit=False)


def inv(require: Require, a: Matrix) -> Matrix:
    places = range(len(a))
    return solve(require, a, [[a[0][0].like(int(i == j)) for j in places] for i in places])


def _pivots(require: Require, a: Matrix) -> tuple[Any, list[Any]]:
    upper, _, sign = _eliminated(require, a, [[]] * len(a))
    return sign, [row[k] for k, row in enumerate(upper)]


def det(require: Require, a: Matrix) -> Matrix:
    sign, diagonal = _pivots(require, a)
    return [[functools.reduce(pivots.times_pivot, diagonal, sign)]]


def slogdet(require: Require, a: Matrix) -> Matrix:
    return [list(pivots.sign_and_logarithm(det(require, a)[0][0]))]


def _polynomial(a: Matrix, one: Any) -> Any:
    """The determinant of at most two rows."""
    return one if not a else a[0][0] if len(a) == 1 else a[0][0] * a[1][1] - a[0][1] * a[1][0]


def cofactors(require: Require, a: Matrix, *directions: Matrix) -> Matrix:
    """Up to three rows by minors, in which each direction takes over one row in every way."""
    n, one = len(a), a[0][0].like(1)
    if n > 3:
        x, value = inv(require, a), det(require, a)[0][0]
        largest = [functools.reduce(maximum, map(size, itertools.chain(*m))) for m in (a, x)]
        require(largest[0] * largest[1] < WELL_CONDITIONED)
        return [[value * row[i] for row in x] for i in range(n)]
    require(pivots.is_finite(_sum(map(size, itertools.chain(*a)))))

    def cofactor(i: int, j: int) -> Any:
        rows, total = [k for k in range(n) if k != i], one.like(0)
        for taken in itertools.permutations(rows, len(directions)):
            lines = [dict(zip(taken, directions, strict=True)).get(k, a)[k] for k in rows]
            minor = _polynomial([line[:j] + line[j + 1 :] for line in lines], one)
            total = total - minor if (i + j) % 2 else total + minor
        return total

    return [[cofactor(i, j) for j in range(n)] for i in range(n)]


def cholesky(require: Require, a: Matrix) -> Matrix:
    low = [[a[0][0].like(0)] * len(a) for _ in a]
    for i, row in enumerate(low):
        for j in range(i + 1):
            rest = a[i][j]
            for k in range(j):
                rest = fma(-row[k], conjugate(low[j][k]), rest)
            if j < i:
                row[j] = divided(rest, pivots.real(low[j][j]))
            else:
                require(pivots.is_trusted(pivots.real(rest), size(a[i][i])))
                row[j] = rest.like(pivots.real(rest).call("sqrt"))
    return low


def write(code: Code, out: Array, *rest: Any) -> None:
    """The writer for all of these. After the operands come the width, a function and its flags."""
    operands = [x for x in rest if isinstance(x, Array)]
    width, function, *flags = rest[len(operands) :]
    with code.loop(out.shape[0], step=width) as first:

        def across(x: Array) -> tuple[Panel, list[list[int]]]:
            """The stack as columns, and the row that holds each element of a matrix."""
            shape, strides = [1, 1, *x.shape[1:]][-2:], [0, 0, *x.strides[1:]][-2:]
            rows, columns = ([i * strides[k] for i in range(shape[k])] for k in (0, 1))  # type: ignore[arg-type]
            panel = Panel(Array(x.start, (0, x.shape[0]), (1, x.strides[0])), first, width)
            return panel, [[i + j for j in columns] for i in rows]  # type: ignore[misc]

        dtype, conditions = pivots.wide(out.dtype), list[Lanes]()
        matrices = [
            [[panel[place].astype(dtype) for place in row] for row in places]
            for panel, places in map(across, operands)
        ]
        result = list(itertools.chain(*function.writer(conditions.append, *matrices, *flags)))
        conditions.append(pivots.is_finite(_sum(map(size, result))))
        code.finish_if((functools.reduce(operator.and_, conditions) == 0).any())
        panel, places = across(out)
        for place, lanes in zip(itertools.chain(*places), result, strict=True):
            panel[place] = lanes.astype(out.dtype)


def write_product(code: Code, out: Array, x: Array, y: Array) -> None:
    """Here the lanes hold a row of one matrix. Each element is the sum of its terms in order."""
    (rows, depth), columns = x.shape[1:], y.shape[2]
    assert isinstance(rows, int) and isinstance(depth, int) and isinstance(columns, int)
    with code.loop(out.shape[0]) as entry:
        left = [[x[entry, i, k] for k in range(depth)] for i in range(rows)]
        right = [y.load(columns, entry, k, 0) for k in range(depth)]
        for i, factors in enumerate(left):
            total = right[0].like(0)
            for factor, line in zip(factors, right, strict=True):
                total = fma(factor.repeated(columns), line, total)
            out.store(total, entry, i, 0)
