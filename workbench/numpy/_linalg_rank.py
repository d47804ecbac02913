"""`numpy.linalg`'s functions that cut off small singular values: pinv, lstsq and matrix_rank."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError, ShapeError
from workbench.core.interpreter import abstract_level, concrete
from workbench.core.values import Value
from workbench.numpy._convert import traced, unbox
from workbench.numpy._dispatch import implements
from workbench.numpy._linalg import as_columns, eigvalsh, floats, svdvals
from workbench.numpy._traced import Array, Traced
from workbench.ops import least_squares
from workbench.ops.arbitrary import NOISE
from workbench.ops.declare import broadcast_shapes
from workbench.ops.elementwise import stop_gradient
from workbench.ops.matrices import matrix_shape, mirrored, square_size

_EPS = float(np.finfo(np.float64).eps)
_NOT_GIVEN: Any = object()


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
    (a,) = floats(a)
    size = square_size("pinv", a) if hermitian else max(matrix_shape("pinv", a))
    if rtol is not _NOT_GIVEN:
        if rcond is not None:
            raise _not_both("rcond")
        rcond = size * np.finfo(a.dtype).eps if rtol is None else rtol
    a, cutoffs = mirrored(a) if hermitian else a, _cutoff(1e-15 if rcond is None else rcond)

    def at(cutoff: float) -> Array:
        return Traced(least_squares.pinv(_at_constant_rank(a, cutoff), rcond=cutoff))

    return _for_each(cutoffs, at)


def _for_each(cutoffs: np.ndarray, at: Callable[[float], Array]) -> Array:
    """Give each matrix of a stack the result for its own cutoff."""
    first, *others = np.unique(cutoffs).tolist() or [0.0]
    result = at(first)
    for cutoff in others:
        result = np.where(cutoffs[..., None, None] == cutoff, at(cutoff), result)
    return np.broadcast_to(result, broadcast_shapes("pinv", result.shape, (*cutoffs.shape, 1, 1)))


@implements(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: Any = None) -> tuple[Array, Array, Array, Array]:
    a, b = floats(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or np.ndim(rcond):
        raise ShapeError(
            f"lstsq takes one matrix and one cutoff, but got the shapes {a.shape} and {b.shape}, "
            f"and rcond={rcond}.",
            "Give a matrix for a, and a vector or a matrix for b. Map over a stack with wb.vmap.",
        )
    (rows, columns), sides = a.shape, as_columns(b)
    rcond = max(a.shape) * _EPS if rcond is None else float(_cutoff(rcond))
    if not 0 < rcond < 1:  # LAPACK then takes the machine's precision.
        rcond = _EPS / 2
    x: Array = Traced(least_squares.lstsq(_at_constant_rank(a, rcond), sides, rcond=rcond))
    s = svdvals(Traced(a))
    rank = traced(np.count_nonzero(s > rcond * s[:1])).astype(np.int32)
    # NumPy gives no residuals for a rank-deficient matrix. No shape may depend on an abstract rank,
    # so under jit and vmap every tall matrix gets them.
    if rows > columns and (abstract_level(unbox(rank)) or rank == columns):
        residuals = np.sum(np.square(Traced(sides) - Traced(a) @ x), 0)
    else:
        residuals = np.zeros(0, a.dtype)
    return x[:, 0] if b.ndim == 1 else x, residuals, rank, s


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Array, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    if tol is not None and rtol is not None:
        raise _not_both("tol")
    a: Array = Traced(stop_gradient(*floats(A)))
    if a.ndim < 2:
        return traced(np.any(a != 0)).astype(np.int64)
    s = abs(eigvalsh(a)) if hermitian else svdvals(a)
    if tol is None:
        rtol = max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
        tol = (np.max(s, -1) if s.shape[-1] else 0) * traced(rtol)
    return np.count_nonzero(s > traced(tol)[..., None], -1)
