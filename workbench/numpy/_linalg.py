"""`numpy.linalg`'s solvers, determinants, factorisations and ranks."""

from __future__ import annotations

import importlib
import math
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError, ShapeError
from workbench.core.interpreter import abstract_level, concrete, running
from workbench.core.point_stage import PointStage
from workbench.core.values import Value
from workbench.numpy._arguments import as_axes, as_int, check_supported
from workbench.numpy._convert import as_float, promote, traced, unbox
from workbench.numpy._dispatch import implements
from workbench.numpy._squares import squared_size
from workbench.numpy._traced import Array, Traced
from workbench.ops import determinant, least_squares, spectral, triangular
from workbench.ops import solve as systems
from workbench.ops.arbitrary import NOISE
from workbench.ops.declare import broadcast_shapes, zeros
from workbench.ops.elementwise import stop_gradient
from workbench.ops.linalg import adjoint, flipped
from workbench.ops.matrices import matrix_shape, mirrored, square_size, unpack
from workbench.ops.phases import with_free_phase
from workbench.ops.shape import concatenate, reshaped

# NumPy does not export the named tuples in which it gives results.
results: Any = importlib.import_module("numpy.linalg._linalg")
_EPS = float(np.finfo(np.float64).eps)
_NOT_GIVEN: Any = object()


def as_floats(*arrays: Array) -> list[Value]:
    """The operands in one dtype, which is of single precision if all of theirs are."""
    return promote(*(Traced(as_float(x).value) for x in arrays))


def _with_extra_columns(basis: Value, extra: Value) -> Value:
    return concatenate(basis, extra, axis=basis.ndim - 1) if extra.shape[-1] else basis


def _as_columns(b: Value) -> Value:
    return reshaped(b, (*b.shape, 1)) if b.ndim == 1 else b


def row_as_vector(row: Value) -> Array:
    return Traced(reshaped(row, row.shape[:-2] + row.shape[-1:]))


@implements(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    a, b = as_floats(a, b)
    x: Array = Traced(systems.solve(a, _as_columns(b)))
    return x[..., 0] if b.ndim == 1 else x


@implements(np.linalg.inv)
def inv(a: Array) -> Array:
    return Traced(systems.inv(*as_floats(a), raises=True))


def _as_square(a: Array, leading: int) -> Array:
    rows, columns = math.prod(a.shape[:leading]), math.prod(a.shape[leading:])
    if rows != columns:
        raise ShapeError(
            f"The first {leading} axes of shape {a.shape} hold {rows} equations, but the others "
            f"hold {columns} unknowns.",
            "Give as many equations as unknowns.",
        )
    return a.reshape(rows, columns)


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Array, b: Array, axes: Any = None) -> Array:
    a, b = traced(a), traced(b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(as_axes(axes, a.ndim)), 0))
    return solve(_as_square(a, b.ndim), np.ravel(b)).reshape(a.shape[b.ndim :])


@implements(np.linalg.tensorinv)
def tensorinv(a: Array, ind: Any = 2) -> Array:
    a, ind = traced(a), as_int(ind, "ind")
    if ind < 1:
        raise ArgumentValueError(f"tensorinv got ind={ind}.", "Give a count of axes, 1 or more.")
    return inv(_as_square(a, ind)).reshape(a.shape[ind:] + a.shape[:ind])


@implements(np.linalg.det)
def det(a: Array) -> Array:
    return Traced(determinant.det(*as_floats(a)))


@implements(np.linalg.slogdet)
def slogdet(a: Array) -> Any:
    both: Array = Traced(determinant.slogdet(*as_floats(a)))
    return results.SlogdetResult(both[..., 0], np.real(both[..., 1]))


@implements(np.linalg.matrix_power)
def matrix_power(a: Array, n: Any) -> Array:
    a, n = traced(a), as_int(n, "The exponent")
    size = square_size("matrix_power", a)
    if n == 0:
        return np.broadcast_to(np.eye(size, dtype=a.dtype), a.shape)
    result = a = inv(a) if n < 0 else a
    for digit in f"{abs(n):b}"[1:]:
        result = result @ result
        if digit == "1":
            result = result @ a
    return result


@implements(np.linalg.cholesky)
def cholesky(a: Array, /, *, upper: bool = False) -> Array:
    (a,) = as_floats(a)
    square_size("cholesky", a)
    return Traced(flipped(triangular.cholesky(flipped(a))) if upper else triangular.cholesky(a))


@implements(np.linalg.qr)
def qr(a: Array, mode: str = "reduced") -> Any:
    check_supported("mode", mode, "reduced", "complete", "r")
    (a,), complete = as_floats(a), mode == "complete"
    q, r, extra = unpack(triangular.qr(a, complete=complete), triangular.qr_shapes(a, complete))
    if mode == "r":
        return Traced(r)
    if extra.shape[-1]:
        rest = zeros((*r.shape[:-2], extra.shape[-1], r.shape[-1]), r.dtype)
        r = concatenate(r, rest, axis=r.ndim - 2)
    return results.QRResult(Traced(_with_extra_columns(q, with_free_phase(extra))), Traced(r))


def _is_upper(triangle: Any) -> bool:
    if triangle not in ("L", "l", "U", "u"):
        raise ArgumentValueError(f"UPLO is {triangle!r}.", 'Name the triangle to read: "L" or "U".')
    return triangle in "Uu"


@implements(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> Any:
    (a,) = as_floats(a)
    w, v = spectral.eigh_factors(a, _is_upper(UPLO))
    return results.EighResult(row_as_vector(w), Traced(v))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    return Traced(spectral.eigvalsh(*as_floats(a), upper=_is_upper(UPLO)))


@implements(np.linalg.svdvals)
def svdvals(x: Array, /) -> Array:
    return Traced(spectral.svdvals(*as_floats(x)))


def _symmetric_svd(a: Array, compute_uv: bool) -> Any:
    w, u = eigh(a) if compute_uv else (eigvalsh(a), None)
    order = np.argsort(abs(w))[..., ::-1]
    w = np.take_along_axis(w, order, -1)
    # Unlike abs, a product with ±1 keeps the slope at 0, which U s Vᵀ needs to follow A.
    signs = np.where(w < 0, w.dtype.type(-1), w.dtype.type(1))
    if u is None:
        return w * signs
    u = np.take_along_axis(u, order[..., None, :], -1)
    return results.SVDResult(u, w * signs, np.conj(u * signs[..., None, :]).mT)


@implements(np.linalg.svd)
def svd(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian:
        return _symmetric_svd(a, compute_uv)
    if not compute_uv:
        return svdvals(a)
    (a,), full = as_floats(a), bool(full_matrices)
    u, s, v, extra = spectral.svd_factors(a, full)
    u = _with_extra_columns(u, extra)
    if a.shape[-2] < a.shape[-1]:
        u, v = v, u
    return results.SVDResult(Traced(u), row_as_vector(s), Traced(adjoint(v)))


def _cutoff(rcond: Any) -> np.ndarray:
    return np.asarray(concrete(unbox(rcond), "The cutoff for singular values"), float)


def _at_constant_rank(a: Value, rcond: float) -> Value:
    """`a` without the singular values below the cutoff, unless those are only rounding errors."""
    is_noise = rcond <= max(max(a.shape[-2:]) * _EPS, NOISE)
    return a if is_noise else a - least_squares.tail(a, rcond=rcond)


def _not_both(name: str) -> ArgumentValueError:
    return ArgumentValueError(f"Both {name} and rtol are given.", "Give one of them.")


@implements(np.linalg.pinv)
def pinv(a: Array, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NOT_GIVEN) -> Array:
    (a,) = as_floats(a)
    size = square_size("pinv", a) if hermitian else max(matrix_shape("pinv", a))
    if rtol is not _NOT_GIVEN:
        if rcond is not None:
            raise _not_both("rcond")
        rcond = size * np.finfo(a.dtype).eps if rtol is None else rtol
    a, cutoffs = mirrored(a) if hermitian else a, _cutoff(1e-15 if rcond is None else rcond)

    def at(cutoff: float) -> Array:
        return Traced(least_squares.pinv(_at_constant_rank(a, cutoff), rcond=cutoff))

    # Each matrix of a stack gets the result for its own cutoff.
    first, *others = np.unique(cutoffs).tolist() or [0.0]
    result = at(first)
    for cutoff in others:
        result = np.where(cutoffs[..., None, None] == cutoff, at(cutoff), result)
    return np.broadcast_to(result, broadcast_shapes("pinv", result.shape, (*cutoffs.shape, 1, 1)))


def fit(a: Value, sides: Value, rcond: float) -> tuple[Array, Array, Array, Array]:
    """For stacks: the least-squares solution, its residuals, the rank and the singular values."""
    if not 0 < rcond < 1:  # LAPACK then takes the machine's precision.
        rcond = _EPS / 2
    x: Array = Traced(least_squares.lstsq(_at_constant_rank(a, rcond), sides, rcond=rcond))
    s, (rows, columns) = svdvals(Traced(a)), a.shape[-2:]
    rank = traced(np.count_nonzero(s > rcond * s[..., :1], -1))
    # A rank-deficient matrix has no residuals. Under vmap and in the body of a loop no shape may
    # depend on the rank, so there every tall matrix gets them.
    can_ask = all(isinstance(level, PointStage) for level in running() if level.is_abstract)
    is_known = can_ask or not abstract_level(unbox(rank))
    if rows <= columns or (is_known and not np.all(rank == columns)):
        return x, np.zeros((*x.shape[:-2], 0), s.dtype), rank, s
    return x, np.sum(squared_size(Traced(sides) - Traced(a) @ x), -2), rank, s


@implements(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: Any = None) -> tuple[Array, Array, Array, Array]:
    a, b = as_floats(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or np.ndim(rcond):
        raise ShapeError(
            f"lstsq takes one matrix and one cutoff, but got the shapes {a.shape} and {b.shape}, "
            f"and rcond={rcond}.",
            "Give a matrix for a, and a vector or a matrix for b. Map over a stack with wb.vmap.",
        )
    rcond = max(a.shape) * _EPS if rcond is None else float(_cutoff(rcond))
    x, residuals, rank, s = fit(a, _as_columns(b), rcond)
    return x[:, 0] if b.ndim == 1 else x, residuals, rank.astype(np.int32), s


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Array, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    if tol is not None and rtol is not None:
        raise _not_both("tol")
    a: Array = Traced(stop_gradient(*as_floats(A)))
    if a.ndim < 2:
        return traced(np.any(a != 0)).astype(np.int64)
    s = abs(eigvalsh(a)) if hermitian else svdvals(a)
    if tol is None:
        rtol = max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
        tol = (np.max(s, -1) if s.shape[-1] else 0) * traced(rtol)
    return np.count_nonzero(s > traced(tol)[..., None], -1)
