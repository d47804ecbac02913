"""The kernels of LU, Cholesky's factorisation and triangular solves, for matrices of any size.

All three copy a *panel* of a few columns, one in each lane, to a workspace, and finish it before
the next. Most of their work is in `_less_products`, a tile of a matrix product in registers.

The *factors* of an n × n matrix have n + 2 rows. The first n hold L below the diagonal and U from
it up. The next has the order of the rows, and the last starts with the sign of that order, or with
0 if a pivot is not to be trusted.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.compiler.cpu.ir import WORD, Code, Lanes, Variable, fma, minimum, vector, where
from workbench.compiler.cpu.routines import pivots
from workbench.compiler.cpu.routines.pivots import conjugate, divided, size
from workbench.compiler.cpu.routines.routine import Array, Count, Panel, panels, vectors

#: The rows of a tile, whose sums fill most of the registers.
_HEIGHT = 6


def _in_workspace(room: Array, rows: Count, width: int) -> tuple[Array, Panel]:
    work = Array(room.start, (rows, width), (width, 1))
    return work, Panel(work, 0, width, is_whole=True)


def _less_products(a: Array, x: Panel, rows: Sequence[Lanes], depth: Lanes) -> list[Any]:
    """``x[i] - a[i, :depth] @ x[:depth]`` for each of the rows."""
    sums, lines = [Variable(x[i]) for i in rows], [a[i] for i in rows]
    with a.code.loop(depth) as k:
        known = x[k]
        for total, line in zip(sums, lines, strict=True):
            total.set(fma(-line[k].astype(known.dtype).repeated(known.width), known, total.get()))
    return [total.get() for total in sums]


def _substitute(a: Array, x: Panel, length: Count, is_unit: bool) -> None:
    """Solve for the first rows of `x` in place, with the lower triangle of `a`."""
    odd = a.code.word(length) % _HEIGHT
    for height, start, stop in ((1, 0, odd), (_HEIGHT, odd, length)):
        with a.code.loop(stop, start, step=height) as first:
            rows = [first + i for i in range(height)]
            found: list[Any] = []
            for i, rest in zip(rows, _less_products(a, x, rows, first), strict=True):
                for k, known in zip(rows, found, strict=False):
                    rest = fma(-a[i, k].repeated(rest.width), known, rest)
                found.append(rest if is_unit else divided(rest, a[i, i].repeated(rest.width)))
                x[i] = found[-1]


def _update(a: Array, x: Panel, first: Lanes) -> None:
    """Take from the rows of `x` from `first` on what the earlier columns of `a` explain."""
    with a.code.when(first), a.code.loop(a.shape[0], first, step=_HEIGHT) as start:
        rows = [minimum(start + i, a.shape[0] - 1) for i in range(_HEIGHT)]
        for i, rest in zip(rows, _less_products(a, x, rows, first), strict=True):
            x[i] = rest


def _eliminate(
    work: Array, x: Panel, lanes: Lanes, row: Lanes, k: Lanes, pivot: Any, by: Any
) -> None:
    """Below `row`, divide lane k by the pivot, and take that times `by` from the later lanes."""
    here = k.repeated(width := lanes.width)
    with work.code.loop(work.shape[0], row + 1) as i:
        factor, line = divided(work[i, k], pivot).repeated(width), x[i]
        x[i] = where(lanes > here, fma(-factor, by, line), where(lanes == here, factor, line))


def _swap(a: Array, b: Array, length: Count) -> None:
    for j, width in vectors(a.code, length):
        first, second = a.load(width, j), b.load(width, j)
        a.store(second, j)
        b.store(first, j)


def write_lu(code: Code, out: Array, matrices: Array, room: Array, width: int) -> None:
    """The rows of `out` have room for whole panels."""
    n = matrices.shape[1]
    work, x = _in_workspace(room, n + 1, width)
    work.shape, lanes = (n, width), vector(list(map(code.word, range(width))), width)
    with code.loop(out.shape[0]) as entry:
        factors, sign = out[entry], Variable(code.constant(1, out.dtype))
        factors.shape, order = (n, n), factors[n]
        with code.loop(n) as i:
            order[i] = i
        with code.loop(n, step=width) as first:
            sizes = Variable(size(code.constant(0, out.dtype, width)))
            for given in panels(matrices[entry], first, width):
                with code.loop(n) as i:
                    x[i] = line = given[order[i].astype(WORD)].astype(out.dtype)
                    sizes.set(sizes.get() + size(line))
            x[n] = sizes.get()
            _substitute(factors, x, first, is_unit=True)
            _update(factors, x, first)
            with code.loop(minimum(n - first, width)) as k:
                row = first + k
                best, largest = Variable(row), Variable(size(work[row, k]))
                with code.loop(n, row + 1) as i, code.when(size(work[i, k]) > largest.get(), True):
                    best.set(i)
                    largest.set(size(work[i, k]))
                with code.when((other := best.get()) != row):
                    x[row], x[other] = x[other], x[row]
                    order[row], order[other] = order[other], order[row]
                    _swap(factors[row], factors[other], first)
                    sign.set(-sign.get())
                is_trusted = pivots.is_trusted(largest.get(), size(work[n, k]))
                sign.set(where(is_trusted, sign.get(), sign.get().like(0)))
                _eliminate(work, x, lanes, row, k, work[row, k], x[row])
            with code.loop(n) as i:
                factors.store(x[i], i, first)
        factors[n + 1, 0] = sign.get()


def write_cholesky(code: Code, out: Array, matrices: Array, room: Array, width: int) -> None:
    n = matrices.shape[1]
    work, x = _in_workspace(room, n, width)
    with code.loop(out.shape[0]) as entry, code.loop(n, step=width) as first:
        a, low = matrices[entry], out[entry]
        adjoint = Panel(Array(low.start, low.shape, low.strides[::-1]), first, width)
        columns = vector(adjoint.columns, width)
        with code.loop(first) as i:
            x[i] = conjugate(adjoint[i])
        for given in panels(a, first, width):
            with code.loop(n, first) as i:
                x[i] = given[i].astype(out.dtype)
        _update(low, x, first)
        with code.loop(minimum(n - first, width)) as k:
            square = pivots.real(work[row := first + k, k])
            code.finish_if(pivots.is_trusted(square, square.like(size(a[row, row]))) == 0)
            root = square.call("sqrt")
            below = vector([work[i, k] for i in adjoint.columns], width)
            by = conjugate(divided(below, root.repeated(width)))
            _eliminate(work, x, columns - first.repeated(width), row, k, root, by)
            x[row] = where(columns == row.repeated(width), by.like(root.repeated(width)), x[row])
        for result in panels(low, first, width):
            with code.loop(n) as i:
                result[i] = where(columns <= i.repeated(width), x[i], x[i].like(0))


def write_solve(code: Code, out: Array, a: Array, b: Array, *rest: Any) -> None:
    """Solve with each of the `triangles` of `a` in turn: whether it is lower, and whether unit.

    If a view of an order comes before the workspace, it `permutes` the rows of "b" or of "out".
    """
    *order, room, width, triangles, permutes = rest
    count, n, columns = out.shape
    work, x = _in_workspace(room, n, width)
    with code.loop(count) as entry, code.loop(columns, step=width) as first:

        def row(i: Lanes, name: str) -> Lanes:
            return order[0][entry, i].astype(WORD) if permutes == name else i

        for given in panels(b[entry], first, width):
            with code.loop(n) as i:
                x[i] = given[row(i, "b")].astype(room.dtype)
        for is_lower, is_unit in triangles:
            if is_lower:
                _substitute(a[entry], x, n, is_unit)
            else:  # Read backwards, it is a lower one.
                backward = Panel(work.flipped(0), 0, width, is_whole=True)
                _substitute(a[entry].flipped(0).flipped(1), backward, n, is_unit)
        for result in panels(out[entry], first, width):
            with code.loop(n) as i:
                result[row(i, "out")] = x[i].astype(out.dtype)


def write_determinant(
    code: Code, out: Array, factors: Array, signs: Array, as_logarithm: bool
) -> None:
    with code.loop(out.shape[0]) as entry:
        product = Variable(sign := signs[entry])
        total = Variable(size(sign).like(0))
        with code.loop(factors.shape[1]) as k:
            factor = factors[entry, k, k]
            if as_logarithm:
                factor, logarithm = pivots.sign_and_logarithm(factor)
                total.set(total.get() + logarithm)
            product.set(pivots.times_pivot(product.get(), factor))
        for j, value in enumerate([product, total][: 1 + as_logarithm]):
            out[entry, j] = value.get()


def write_check(code: Code, out: Array, *rest: Any) -> None:
    """Stop unless the dense `out` is finite, and the last view has no 0."""
    (*_, is_trusted), total = rest, code.word(1)
    for length in out.shape[1:]:
        total *= length
    with code.loop(out.shape[0]) as entry:
        code.finish_if(is_trusted[entry] == 0)
        for i, width in vectors(code, total):
            code.finish_if((pivots.is_finite((out.at(entry) + i).load(width)) == 0).any())
