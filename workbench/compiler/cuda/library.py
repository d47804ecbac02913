"""The operators that CuPy computes: factorisations by cuSOLVER, and sorting.

Each is written once, for ``xp`` being CuPy or, in the simulator, NumPy. It takes operands that are
not empty, and gives what the operator's own `impl` would.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.core.op import Op
from workbench.ops import (
    determinant,
    least_squares,
    solve,
    sort,
    spectral,
    substitution,
    triangular,
)


def _flipped(x: Any) -> Any:
    return x.swapaxes(-1, -2)


def _packed(xp: Any, a: Any, *factors: Any) -> Any:
    count = a.size // (a.shape[-2] * a.shape[-1])
    flat = [x.reshape((*a.shape[:-2], x.size // count)) for x in factors]
    return xp.concatenate(flat, axis=-1)


def _solve(xp: Any, a: Any, b: Any) -> Any:
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # CuPy's solve does not broadcast.
    a, b = (xp.ascontiguousarray(xp.broadcast_to(x, stack + x.shape[-2:])) for x in (a, b))
    return xp.linalg.solve(a, b)


def _triangular_solve(xp: Any, a: Any, b: Any, lower: bool, unit: bool, raises: bool) -> Any:
    triangle = xp.tril(a, -unit) if lower else xp.triu(a, +unit)
    return _solve(xp, xp.add(triangle, xp.eye(a.shape[-1])) if unit else triangle, b)


def _qr(xp: Any, a: Any, complete: bool) -> Any:
    q, r = xp.linalg.qr(a, "complete" if complete else "reduced")
    k = min(a.shape[-2:])
    return _packed(xp, a, q[..., :k], r[..., :k, :], q[..., k:])


def _svd(xp: Any, a: Any, full: bool) -> Any:
    u, s, vh = xp.linalg.svd(a, full_matrices=full)
    u, v = (_flipped(vh), u) if a.shape[-2] < a.shape[-1] else (u, _flipped(vh))
    k = s.shape[-1]
    return _packed(xp, a, u[..., :k], s, v, u[..., k:])


def _eigh(xp: Any, a: Any, upper: bool) -> Any:
    return _packed(xp, a, *xp.linalg.eigh(a, "U" if upper else "L"))


def _preconditioner(xp: Any, a: Any, rcond: float) -> Any:
    _, s, vh = xp.linalg.svd(a, full_matrices=False)
    s = s[..., None, :]
    is_full = xp.greater(s[..., -1:], xp.multiply(rcond, s[..., :1]))
    return xp.where(is_full, xp.divide(_flipped(vh), xp.where(is_full, s, 1)), xp.eye(s.shape[-1]))


def _lstsq(xp: Any, a: Any, b: Any, rcond: float) -> Any:
    """V (Σ⁺ (Uᵀ b)). Forming A⁺ first would leave a residual as large as its condition number."""
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    s = s[..., None]
    is_kept = xp.greater(s, xp.multiply(rcond, s[..., :1, :]))
    scaled = xp.divide(xp.matmul(_flipped(u), b), xp.where(is_kept, s, 1))
    return xp.matmul(_flipped(vh), xp.where(is_kept, scaled, 0))


FACTORISATIONS: dict[Op, Callable[..., Any]] = {
    solve.solve: _solve,
    substitution.triangular_solve: _triangular_solve,
    solve.inv: lambda xp, a, raises: xp.linalg.inv(a),
    determinant.det: lambda xp, a: xp.linalg.det(a),
    determinant.slogdet: lambda xp, a: xp.stack(xp.linalg.slogdet(a), axis=-1),
    triangular.cholesky: lambda xp, a: xp.linalg.cholesky(a),
    triangular.qr: _qr,
    spectral.eigh: _eigh,
    spectral.eigvalsh: lambda xp, a, upper: xp.linalg.eigvalsh(a, "U" if upper else "L"),
    spectral.svd: _svd,
    spectral.svdvals: lambda xp, a: xp.linalg.svd(a, full_matrices=False, compute_uv=False),
    least_squares.preconditioner: _preconditioner,
    least_squares.pinv: lambda xp, a, rcond: xp.linalg.pinv(a, rcond),
    least_squares.lstsq: _lstsq,
}
ROUTINES = {*FACTORISATIONS, sort.argsort}


def order(xp: Any, x: Any) -> Any:
    """The stable argsort along the last axis."""
    return xp.argsort(x, axis=-1, kind="stable")


def factorised(xp: Any, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
    """The result in float64, or None if it is not finite or an operand is not.

    NumPy factorises in float64 too, and the rules count on that precision to detect ties.
    """
    if not all(x.size and xp.isfinite(x).all() for x in operands):
        return None
    try:
        result = FACTORISATIONS[op](xp, *(x.astype(np.float64) for x in operands), **params)
    except np.linalg.LinAlgError:
        return None
    return result if xp.isfinite(result).all() else None
