"""Linear systems, inverses, determinants, least squares and norms."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from workbench.core.errors import ArgumentValueError, ShapeError, UnsupportedError
from workbench.core.values import Value, is_complex
from workbench.numpy import _linalg as numpy_linalg
from workbench.numpy._arguments import as_ints, check_choice
from workbench.numpy._convert import as_float, require_concrete, strong, unbox
from workbench.numpy._linalg_norms import norm as numpy_norm
from workbench.numpy._traced import Array, Traced
from workbench.ops import solve as general
from workbench.ops.elementwise import where
from workbench.ops.index import INDEX
from workbench.ops.linalg import adjoint, flipped
from workbench.ops.lu import in_order, row_order
from workbench.ops.matrices import below, matrix_shape, mirrored, square_size
from workbench.ops.substitution import adjoint_bands, banded_solve, triangular_solve, under_triangle
from workbench.ops.triangular import cholesky
from workbench.scipy._dispatch import implements
from workbench.scipy._linalg.operands import as_matrix, finite, floats, on_columns

_STRUCTURES = {
    None: "gen", "general": "gen", "banded": "gen", "symmetric": "sym", "hermitian": "her",
    "positive definite": "pos",
} | {name: name for name in [
    "gen", "sym", "her", "pos", "diagonal", "tridiagonal", "upper triangular", "lower triangular",
]}  # fmt: skip
_TRANSPOSES = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}


def _transposed(a: Value, trans: Any) -> tuple[Value, bool]:
    """A, Aᵀ or Aᴴ, and whether its triangles have changed places."""
    check_choice("trans", trans, *_TRANSPOSES)
    matrix_shape("scipy.linalg", a)
    kind = _TRANSPOSES[trans]
    return a if not kind else flipped(a) if kind == 1 else adjoint(a), bool(kind)


def _by_cholesky(low: Value, b: Value) -> Value:
    return under_triangle(adjoint(low), under_triangle(low, b, lower=True), lower=False)


def _tridiagonal_bands(a: Array) -> Value:
    above, main, beneath = (np.diagonal(a, k, -2, -1) for k in (1, 0, -1))
    corner = np.zeros_like(main[..., :1])
    rows = np.concatenate([corner, above], -1), main, np.concatenate([beneath, corner], -1)
    return unbox(np.stack(rows, -2))


def _solved(a: Value, b: Value, assume_a: Any, lower: bool, transposed: bool = False) -> Value:
    """A⁻¹ B, from the entries of A that SciPy reads for this structure."""
    check_choice("assume_a", assume_a, *_STRUCTURES)
    square_size("solve", a)
    structure, turned = _STRUCTURES[assume_a], flipped(a) if transposed else a
    match structure:
        case "pos":
            return _by_cholesky(cholesky(a if lower else adjoint(a)), b)
        case "her":
            return general.solve(mirrored(a, not lower), b)
        case "sym":
            return general.solve(where(below(a) if lower else below(a).T, a, flipped(a)), b)
        case "diagonal":
            bands = unbox(np.diagonal(Traced(a), 0, -2, -1)[..., None, :])
            return banded_solve(bands, b, upper=0, definite=False)
        case "tridiagonal":
            return banded_solve(_tridiagonal_bands(Traced(turned)), b, upper=1, definite=False)
        case "gen":
            return general.solve(turned, b)
    is_lower = (structure == "lower triangular") != transposed
    return triangular_solve(turned, b, lower=is_lower, unit=False, raises=True)


@implements(scipy.linalg.solve)
def solve(
    a: Array,
    b: Array,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Array:
    a, b = strong(a), np.atleast_1d(strong(b))
    a, b = floats(
        *((a, b) if np.result_type(a, b).kind in "fc" else (as_float(a), b)), check=check_finite
    )
    if transposed and is_complex(a):
        raise UnsupportedError("solve cannot transpose a complex matrix.", "Pass a.T itself.")
    a, options = as_matrix(a), (assume_a, bool(lower), bool(transposed))
    if a.shape == (1, 1):  # SciPy divides a right-hand side of any shape by one number.
        return Traced(_solved(a, unbox(Traced(b).reshape(1, -1)), *options)).reshape(b.shape)
    return on_columns(lambda b: _solved(a, b, *options), b)


@implements(scipy.linalg.inv)
def inv(
    a: Array,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: Any = None,
    lower: bool = False,
) -> Array:
    (a,) = floats(a, check=check_finite)
    if assume_a in (None, "gen", "general"):
        return Traced(general.inv(a, raises=True))
    return Traced(_solved(a, np.eye(square_size("inv", a), dtype=a.dtype), assume_a, bool(lower)))


@implements(scipy.linalg.det)
def det(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    a = finite(a, check_finite)
    return numpy_linalg.det(a.astype(np.promote_types(a.dtype, float)))


@implements(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Array,
    b: Array,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    a, b = floats(a, b, check=check_finite)
    a, is_turned = _transposed(a, trans)
    options = {"lower": bool(lower) != is_turned, "unit": bool(unit_diagonal), "raises": True}
    return on_columns(lambda b: triangular_solve(a, b, **options), b)


@implements(scipy.linalg.cho_solve)
def cho_solve(
    c_and_lower: Any, b: Array, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    c, lower = c_and_lower
    c, b = floats(c, b, check=check_finite)
    square_size("cho_solve", c)
    if isinstance(lower, int | np.bool_):
        low = c if lower else adjoint(c)
    else:  # One for each matrix of a stack, or traced as a part of an argument.
        low = unbox(np.where(strong(lower)[..., None, None], Traced(c), Traced(adjoint(c))))
    return on_columns(lambda b: _by_cholesky(low, b), b)


@implements(scipy.linalg.lu_solve)
def lu_solve(
    lu_and_piv: Any, b: Array, trans: Any = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    both, pivots = lu_and_piv
    (both, b), pivots = floats(both, finite(b, check_finite)), strong(pivots).astype(INDEX)
    if pivots.shape[-1:] != (rows := square_size("lu_solve", both),):
        raise ShapeError(
            f"lu_solve got {rows} rows, but pivots of shape {pivots.shape}.",
            "Pass the pair that lu_factor gave.",
        )
    order, (both, is_turned) = row_order(unbox(pivots), rows=rows), _transposed(both, trans)

    def solved(b: Value) -> Value:
        general.solution_spec("lu_solve", both, b)
        b = under_triangle(both, b if is_turned else in_order(b, order), True, unit=not is_turned)
        b = under_triangle(both, b, False, unit=is_turned)
        return in_order(b, order, inverse=True) if is_turned else b

    return on_columns(solved, b)


@implements(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Any,
    ab: Array,
    b: Array,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    lower, upper = as_ints(l_and_u)
    ab, b = floats(as_float(ab), as_float(b), check=check_finite)
    if ab.ndim < 2 or min(lower, upper) < 0 or ab.shape[-2] != lower + upper + 1:
        raise ShapeError(
            f"solve_banded got (l, u) = ({lower}, {upper}), but diagonals of shape {ab.shape}.",
            "Give ab one row for each of the l + u + 1 diagonals.",
        )
    return on_columns(lambda b: banded_solve(ab, b, upper=upper, definite=False), b)


@implements(scipy.linalg.solveh_banded)
def solveh_banded(
    ab: Array,
    b: Array,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Array:
    ab, b = floats(ab, b, check=check_finite)
    count = matrix_shape("solveh_banded", ab)[0] - 1
    halves: list[Array] = [Traced(ab), Traced(adjoint_bands(ab, 0 if lower else count))]
    above, beneath = halves[::-1] if lower else halves
    rows = above[..., :-1, :], np.real(above[..., -1:, :]), beneath[..., 1:, :]
    bands = unbox(np.concatenate(rows, -2))
    return on_columns(lambda b: banded_solve(bands, b, upper=count, definite=True), b)


def _tolerance(number: Any, name: str, default: float) -> float:
    return default if number is None else float(require_concrete(number, name))


@implements(scipy.linalg.lstsq)
def lstsq(
    a: Array,
    b: Array,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: Any = None,
) -> Any:
    check_choice("lapack_driver", lapack_driver, None, "gelsd", "gelss", "gelsy")
    if lapack_driver == "gelsy" and cond is not None:
        raise UnsupportedError(
            'With "gelsy", cond cuts off a QR factorisation, which has no rule.',
            "Leave out lapack_driver, to cut off singular values.",
        )
    a, b = floats(a, b, check=check_finite)
    matrix_shape("lstsq", a)
    rcond = _tolerance(cond, "cond", float(np.finfo(a.dtype).eps))
    sides = unbox(Traced(b)[:, None]) if b.ndim == 1 else b
    x, residuals, rank, s = numpy_linalg.fit(a, sides, rcond)
    stack = x.shape[:-2]
    rank, s = np.broadcast_to(rank, stack)[()], np.broadcast_to(s, stack + s.shape[-1:])
    if lapack_driver == "gelsy":
        residuals, s = residuals[..., :0], None
    if not residuals.shape[-1]:
        residuals = residuals.astype(x.dtype)
    elif b.ndim == 1:
        residuals = residuals[..., 0][()]
    return x[..., 0] if b.ndim == 1 else x, residuals, rank, s


def _pseudoinverse(a: Array, atol: Any, rtol: Any, return_rank: bool) -> Any:
    noise = max(matrix_shape("pinv", a)) * float(np.finfo(a.dtype).eps)
    atol, rtol = _tolerance(atol, "atol", 0.0), _tolerance(rtol, "rtol", noise)
    if min(atol, rtol) < 0:
        raise ArgumentValueError(f"atol is {atol} and rtol is {rtol}.", "Give 0 or more for both.")
    if atol:  # The operator's cutoff is relative, so this one needs the singular vectors.
        u, s, vh = numpy_linalg.svd(a, full_matrices=False)
        is_kept = s > atol + rtol * s[..., :1]
        kept = is_kept[..., None, :]
        u, v = np.where(kept, u / np.where(kept, s[..., None, :], 1), 0), np.where(kept, vh.mT, 0)
        x = np.conj(v @ u.mT)
        return (x, np.count_nonzero(is_kept, -1)) if return_rank else x
    x = numpy_linalg.pinv(a, rtol)
    return (x, numpy_linalg.matrix_rank(a, rtol=rtol)) if return_rank else x


@implements(scipy.linalg.pinv)
def pinv(
    a: Array,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    return _pseudoinverse(Traced(*floats(a, check=check_finite)), atol, rtol, return_rank)


@implements(scipy.linalg.pinvh)
def pinvh(
    a: Array,
    atol: Any = None,
    rtol: Any = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    (a,) = floats(a, check=check_finite)
    square_size("pinvh", a)
    return _pseudoinverse(Traced(mirrored(a, not lower)), atol, rtol, return_rank)


@implements(scipy.linalg.norm)
def norm(
    a: Array, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Array:
    return numpy_norm(finite(a, check_finite), ord, axis, keepdims)
