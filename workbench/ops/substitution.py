"""Linear systems whose matrix is triangular or banded.

The rules are those of `solve`, kept to the entries that are read.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy

from workbench.core.op import Op
from workbench.core.values import Spec, Value
from workbench.ops.complex_parts import conj
from workbench.ops.declare import chain, zeros
from workbench.ops.index import add_at, assign, index
from workbench.ops.linalg import adjoint, flipped, times
from workbench.ops.matrices import below, each_matrix, matrix_op, only_where, row_range, total
from workbench.ops.reduce import sum_
from workbench.ops.solve import SINGULAR, solution_spec, solve_batch, solve_keeps


@np.errstate(all="ignore")
def _triangular_solve(a: Value, b: Value, lower: bool, unit: bool, raises: bool) -> Value:
    spec, n = solution_spec("solve_triangular", a, b), a.shape[-1]
    if raises and not unit and not a.diagonal(0, -2, -1).all():
        raise np.linalg.LinAlgError
    if np.prod(spec.shape[:-2]) <= n:
        trsm = scipy.linalg.get_blas_funcs("trsm", dtype=a.dtype)

        def one(a: Value, b: Value) -> Value:  # BLAS reads by columns, and so needs no copy of Aᵀ.
            if a.flags.f_contiguous:
                return trsm(1, a, b, lower=lower, diag=unit)
            return trsm(1, a.T, b, lower=not lower, trans_a=1, diag=unit)

        return each_matrix(one, spec, a, b)
    # For many small matrices, a loop over the rows is the shorter one.
    x = np.broadcast_to(b, spec.shape).copy()
    for i in range(n) if lower else reversed(range(n)):
        known = slice(i) if lower else slice(i + 1, n)
        x[..., i, :] -= (a[..., i, None, known] @ x[..., known, :])[..., 0, :]
        x[..., i, :] /= 1 if unit else a[..., i, i, None]
    return x


def _triangle(x: Value, lower: bool, unit: bool, raises: bool) -> Value:
    read = below(x, -unit)
    return only_where(read if lower else read.T, x)


def _triangular_jvp(da: Value, db: Value, x: Value, a: Value, b: Value, **params: bool) -> Value:
    of_a = None if da is None else -times(_triangle(da, **params), x)
    return triangular_solve(a, total(db, of_a), **params)


def _triangular_vjp(
    g: Value, wanted: Sequence[int], x: Value, a: Value, b: Value, **params: bool
) -> list[Value]:
    of_b = triangular_solve(adjoint(a), g, **params | {"lower": not params["lower"]})
    return [of_b if i else _triangle(-times(of_b, adjoint(x)), **params) for i in wanted]


#: The x in ``a @ x = b``, from the `lower` or upper triangle of a, with ones on a `unit` diagonal.
#: Unless it `raises`, a zero on the diagonal gives inf or NaN.
triangular_solve: Op = matrix_op(
    "triangular_solve",
    _triangular_solve,
    lambda a, b, **_: solution_spec("solve_triangular", a, b),
    _triangular_jvp,
    _triangular_vjp,
    square=True,
    keeps=solve_keeps,
    batch=lambda *arguments, **params: solve_batch(triangular_solve, *arguments, **params),
    failure=SINGULAR,
)


def under_triangle(a: Value, b: Value, lower: bool, unit: bool = False) -> Value:
    """A⁻¹ B, for a triangular factor."""
    return triangular_solve(a, b, lower=lower, unit=unit, raises=False)


def over_triangle(b: Value, a: Value, lower: bool, unit: bool = False) -> Value:
    """B A⁻¹, for a triangular factor."""
    return flipped(under_triangle(flipped(a), flipped(b), not lower, unit))


# A banded matrix is stored by its diagonals, of which `upper` lie above the main one:
# A[i, j] = bands[upper + i - j, j]. The corners of `bands` are outside A, and are never read.


def _diagonals(bands: Value, upper: int) -> Iterator[tuple[int, range, range]]:
    """For each row of `bands`: its number, and the rows and the columns of A that it fills."""
    count, n = bands.shape[-2:]
    for d in range(max(upper - n + 1, 0), min(upper + n, count)):
        shift = d - upper
        yield d, range(max(shift, 0), n + min(shift, 0)), range(max(-shift, 0), n - max(shift, 0))


def _key(x: Value, *last: Any) -> tuple[Any, ...]:
    return (*map(range, x.shape[:-2]), *last)


def _rows(x: Value, rows: range) -> Value:
    return row_range(x, rows.start, rows.stop)


def adjoint_bands(bands: Value, upper: int) -> Value:
    """The diagonals of Aᴴ."""
    result = zeros(bands.shape, bands.dtype)
    for d, rows, columns in _diagonals(bands, upper):
        diagonal = index(bands, key=_key(bands, d, columns))
        result = assign(result, diagonal, key=_key(bands, bands.shape[-2] - 1 - d, rows))
    return conj(result)


def _banded_spec(bands: Value, b: Value, **_: Any) -> Spec:
    return solution_spec("solve_banded", Spec(bands.shape[:-2] + bands.shape[-1:] * 2, b.dtype), b)


def _banded_solve(bands: Value, b: Value, upper: int, definite: bool) -> Value:
    def one(bands: Value, b: Value) -> Value:
        if definite:  # SciPy's special case for three diagonals needs two rows or more.
            kept = bands[upper if len(b) == 1 else 0 : upper + 1]
            return scipy.linalg.solveh_banded(kept, b, check_finite=False)
        counts = len(bands) - 1 - upper, upper
        return scipy.linalg.solve_banded(counts, bands, b, check_finite=False)

    return each_matrix(one, _banded_spec(bands, b), bands, b)


def _banded_jvp(
    d_bands: Value, db: Value, x: Value, bands: Value, b: Value, upper: int, definite: bool
) -> Value:
    of_a = None
    if d_bands is not None:
        of_a = zeros(x.shape, x.dtype)
        for d, rows, columns in _diagonals(bands, upper):
            term = chain(index(d_bands, key=_key(bands, d, columns, None)), _rows(x, columns))
            of_a = add_at(of_a, -term, key=_key(x, rows, range(x.shape[-1])))
    return banded_solve(bands, total(db, of_a), upper=upper, definite=definite)


def _banded_vjp(
    g: Value, wanted: Sequence[int], x: Value, bands: Value, b: Value, upper: int, definite: bool
) -> list[Value]:
    lower = bands.shape[-2] - 1 - upper
    of_b = banded_solve(adjoint_bands(bands, upper), g, upper=lower, definite=definite)

    def of_bands() -> Value:
        result, factor = zeros(x.shape[:-2] + bands.shape[-2:], x.dtype), -conj(x)
        for d, rows, columns in _diagonals(bands, upper):
            terms = chain(_rows(of_b, rows), _rows(factor, columns))
            diagonal = sum_(terms, axes=(x.ndim - 1,), keepdims=False)
            result = assign(result, diagonal, key=_key(x, d, columns))
        return result

    return [of_b if i else of_bands() for i in wanted]


#: The x in ``A @ x = b``. A `definite` A is Hermitian, and it raises unless A is positive definite.
banded_solve: Op = matrix_op(
    "banded_solve",
    _banded_solve,
    _banded_spec,
    _banded_jvp,
    _banded_vjp,
    keeps=solve_keeps,
    batch=lambda *arguments, **params: solve_batch(banded_solve, *arguments, **params),
    failure=(
        "met a matrix that is singular, or for solveh_banded is not positive definite",
        "Check that entry (i, j) is at ab[u + i - j, j], or add a little to the main diagonal.",
    ),
)
