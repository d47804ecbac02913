"""Eigenvalues and eigenvectors of general matrices.

Let V hold the right eigenvectors, Y = V⁻¹ the left ones as its rows, and M = Y dA V. Then dw is the
diagonal of M, dV = V C and dY = -C Y. Off its diagonal Cᵢⱼ = Mᵢⱼ / (wⱼ - wᵢ), and the diagonal
keeps each vector's length and phase.

A repeated eigenvalue has no derivative. If it has a full set of vectors, a function that treats its
copies alike has one, which reverse mode gives. A *defective* one splits as a root of the change in
A, so even a zero cotangent of it gives NaN.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.op import Op
from workbench.core.values import Shape, Spec, Value, complex_dtype
from workbench.ops.arbitrary import NOISE, nan_where_used, refusal, spoiled
from workbench.ops.complex_parts import conj
from workbench.ops.declare import chain
from workbench.ops.elementwise import (
    bitwise_and,
    bitwise_or,
    cast,
    is_zero,
    logical_not,
    one_where,
    where,
)
from workbench.ops.linalg import adjoint, flipped, times
from workbench.ops.matrices import (
    diagonal_row,
    down_columns,
    eye,
    matrix_op,
    only_where,
    over_matrix,
    pack,
    packed_spec,
    square_size,
    unpack,
)
from workbench.ops.reduce import max_
from workbench.ops.solve import inv
from workbench.ops.spectral import as_row, close


def eig_shapes(a: Value) -> list[Shape]:
    """The shapes of the row w, V, Y, and the flags of pairs that tie and of defective values."""
    n = square_size("eig", a)
    return [(1, n), (n, n), (n, n), (n, n), (1, n)]


@np.errstate(all="ignore")
def _ties(a: Value, w: Value, v: Value, y: Value) -> tuple[Value, Value]:
    """Which pairs of eigenvalues rounding cannot tell apart, and which count as defective."""
    eps, diagonal = np.finfo(a.dtype).eps, eye(a.shape[-1])
    gaps, sizes, noise = np.abs(w - w.mT), np.abs(a) @ np.abs(v), max(8 * eps, NOISE)
    # A bound on each value's error, to first order. It ignores the units of rows and columns.
    errors = down_columns(np.abs(y.mT) * (noise * sizes + 4 * np.abs(a @ v - v * w)))
    # At a defective value that is far too large, but its copies show how far it is spread.
    nearest = np.where(diagonal, np.inf, gaps).min(-2, keepdims=True, initial=np.inf)
    largest = np.abs(w).max(-1, keepdims=True, initial=0)
    radii = np.fmin(errors, 4 * nearest + eps ** (1 / 3) * largest)
    ties = (gaps <= radii + radii.mT) & ~diagonal
    # Beside a defective value V is almost singular, which can spoil any row of Y.
    misfits, scales = (
        down_columns(np.abs(x).mT) for x in (y @ a - w.mT * y, np.abs(y) @ np.abs(a))
    )
    lengths = down_columns(np.abs(y.mT))
    is_spoiled = ~(misfits <= eps**0.5 * (scales + largest * lengths)) | ~np.isfinite(lengths)
    is_ill = np.linalg.norm(y.mT, axis=-2, keepdims=True) > eps**-0.25
    return ties, is_spoiled | (ties.any(-2, keepdims=True) & is_ill)


def _eig(a: Value) -> Value:
    w, v = np.linalg.eig(a.astype(np.promote_types(a.dtype, float)))
    y = inv(v, raises=False)
    ties, defective = _ties(a, as_row(w), v, y)
    packed = pack(as_row(w), v, np.where(defective.mT, 0, y), ties, defective)
    return packed.astype(complex_dtype(a.dtype))


class _Eigensystem:
    """The factors, and which of them have no derivative."""

    def __init__(self, out: Value, a: Value) -> None:
        w, self.v, self.y, *flags = unpack(out, eig_shapes(a))
        self.ties, self.defective = (logical_not(is_zero(x)) for x in flags)
        self.diagonal, self.tied = eye(a.shape[-1]), down_columns(self.ties, max_)
        # Each vector's derivative is a sum over all the others.
        self.free = bitwise_or(self.tied, over_matrix(self.defective, max_))
        same = bitwise_or(self.diagonal, self.ties)
        # The rules multiply by its zeros. A `where` would mark the vectors of a tie as unused.
        self.over_gaps = only_where(logical_not(same), 1 / one_where(same, w - flipped(w)))


def _eig_jvp(da: Value, out: Value, a: Value) -> Value:
    at = _Eigensystem(out, a)
    da = cast(da, out.dtype)
    m = times(at.y, times(da, at.v))
    c = chain(m, at.over_gaps)
    c = c - only_where(at.diagonal, down_columns(chain(times(at.v, c), conj(at.v))))
    dw = nan_where_used(diagonal_row(m), bitwise_or(at.tied, at.defective))
    dv = spoiled(nan_where_used(times(at.v, c), at.free), at.free, da)
    dy = nan_where_used(-times(c, at.y), flipped(at.free))
    return pack(dw, dv, dy, *(np.zeros(shape, out.dtype) for shape in eig_shapes(a)[3:]))


def _eig_vjp(g: Value, _: Any, out: Value, a: Value) -> list[Value]:
    at = _Eigensystem(out, a)
    gw, gv, gy, *_ = unpack(g, eig_shapes(a))
    differ = bitwise_and(at.ties, logical_not(close(gw, float(np.finfo(a.dtype).eps) ** 0.5)))
    gw = nan_where_used(gw, bitwise_or(down_columns(differ, max_), at.defective))
    gv, gy = nan_where_used(gv, at.free), nan_where_used(gy, flipped(at.free))
    gc = times(adjoint(at.v), gv) - times(gy, adjoint(at.y))
    gc = gc - times(adjoint(at.v), chain(diagonal_row(gc), at.v))
    gm = where(at.diagonal, gw, chain(gc, conj(at.over_gaps)))
    ga = times(adjoint(at.y), times(gm, adjoint(at.v))) + refusal(gv, at.free)
    return [cast(ga, a.dtype)]


#: The factors of `eig_shapes`, packed. They are complex even if the matrix is real.
eig: Op = matrix_op(
    "eig",
    _eig,
    lambda a: Spec(packed_spec(a, eig_shapes(a)).shape, complex_dtype(a.dtype)),
    _eig_jvp,
    _eig_vjp,
)

#: NumPy's eigenvalues, as complex constants. Their order may differ from that of `eig`.
eigvals: Op = matrix_op(
    "eigvals",
    lambda a: np.linalg.eigvals(a).astype(complex_dtype(a.dtype)),
    lambda a: Spec(a.shape[:-1], complex_dtype(a.dtype)),
    square=True,
)
