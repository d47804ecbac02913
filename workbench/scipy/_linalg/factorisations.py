"""Cholesky's, LU and QR factorisations, and singular values."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from workbench.core.values import Value, real_dtype
from workbench.numpy import _linalg as numpy_linalg
from workbench.numpy._arguments import check_choice, check_supported
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Array, Traced
from workbench.ops import lu as elimination
from workbench.ops.matrices import below, matrix_shape
from workbench.scipy._dispatch import implements
from workbench.scipy._linalg.operands import (
    as_matrix,
    floats,
    phases_to,
    scipys_results,
    with_value,
)


@implements(scipy.linalg.cholesky)
def cholesky(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    return numpy_linalg.cholesky(as_matrix(*floats(a, check=check_finite)), upper=not lower)


@implements(scipy.linalg.cho_factor)
def cho_factor(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    a = Traced(as_matrix(*floats(a, check=check_finite)))
    factor = numpy_linalg.cholesky(a, upper=not lower)
    factor = np.where(below(a) if lower else below(a).T, factor, a)  # LAPACK leaves the rest.
    return factor, np.full(a.shape[:-2], lower) if a.ndim > 2 else lower


@implements(scipy.linalg.lu_factor)
def lu_factor(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    (a,) = floats(a, check=check_finite)
    both, pivots = map(Traced, elimination.lu_factors(elimination.lu(a), a))
    return both, pivots.astype(np.int32)  # type: ignore[attr-defined]


@implements(scipy.linalg.lu)
def lu(
    a: Array,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> Any:
    both, pivots = lu_factor(a, check_finite=check_finite)
    m, k = both.shape[-2], min(both.shape[-2:])
    low = np.tril(both[..., :k], -1) + np.eye(m, k, dtype=both.dtype)
    up = np.triu(both[..., :k, :])
    order = elimination.row_order(unbox(pivots), rows=m)
    if permute_l:
        return Traced(elimination.in_order(unbox(low), order, inverse=True)), up
    rows = np.argsort(Traced(order))
    if p_indices:
        return rows.astype(np.int32), low, up
    return (rows[..., None] == np.arange(m)).astype(real_dtype(both.dtype)), low, up


def _is_as_numpy(a: Value) -> bool:
    """Whether NumPy factorises it as SciPy does. It would compute single precision in double."""
    return real_dtype(a.dtype) == np.float64 or 0 in a.shape


@implements(scipy.linalg.qr)
def qr(
    a: Array,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    check_supported("mode", mode, "full", "qr", "economic", "r")
    (a,) = floats(a, check=check_finite)
    (m, n), kind = matrix_shape("qr", a), "economic" if mode == "economic" else "full"
    k = min(m, n) if mode == "economic" else m
    ours: Array = Traced(a)
    theirs, order = [], [np.broadcast_to(np.arange(n, dtype=np.int32), (*a.shape[:-2], n))]
    if 0 not in a.shape and (pivoting or lwork is not None or not _is_as_numpy(a)):
        shapes = [(m, k), (k, n), (n,)][: 2 + bool(pivoting)]
        options = {"mode": kind, "pivoting": bool(pivoting), "lwork": lwork}
        theirs = scipys_results("qr", [a], shapes, **options)
        if pivoting:
            order = [theirs[2].real.astype(np.int32)]
            ours = np.take_along_axis(ours, order[0][..., None, :], -1)
    q, r = numpy_linalg.qr(ours, "reduced" if mode == "economic" else "complete")
    if theirs:
        phases = phases_to(theirs[0], q)
        q, r = with_value(q * phases, theirs[0]), with_value(r * np.conj(phases).mT, theirs[1])
    return *([r] if mode == "r" else [q, r]), *(order if pivoting else [])


@implements(scipy.linalg.svdvals)
def svdvals(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return numpy_linalg.svdvals(*floats(a, check=check_finite))


@implements(scipy.linalg.svd)
def svd(
    a: Array,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    check_choice("lapack_driver", lapack_driver, "gesdd", "gesvd")
    if not compute_uv:
        return svdvals(a, check_finite=check_finite)
    (a,) = floats(a, check=check_finite)
    u, s, vh = numpy_linalg.svd(a, full_matrices)
    if lapack_driver == "gesdd" and _is_as_numpy(a):
        return u, s, vh
    options = {"full_matrices": bool(full_matrices), "lapack_driver": lapack_driver}
    shapes = [u.shape[-2:], s.shape[-1:], vh.shape[-2:]]
    their_u, their_s, their_vh = scipys_results("svd", [a], shapes, **options)
    u, vh = u * phases_to(their_u, u), vh * phases_to(their_vh.mT, vh.mT).mT
    return with_value(u, their_u), with_value(s, their_s.real), with_value(vh, their_vh)
