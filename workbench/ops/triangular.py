"""The factorisations with a triangular factor: Cholesky's and QR."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.op import Op
from workbench.core.values import Shape, Spec, Value, is_complex
from workbench.ops.arbitrary import NOISE, pull_extra, push_extra, refusal, spoiled
from workbench.ops.declare import zeros
from workbench.ops.elementwise import bitwise_and, less_equal, one_where, stop_gradient
from workbench.ops.index import index
from workbench.ops.linalg import adjoint, flipped, times
from workbench.ops.maths import magnitude
from workbench.ops.matrices import (
    below,
    diagonal_row,
    down_columns,
    eye,
    folded,
    last_axis,
    matrix_op,
    matrix_shape,
    mirrored,
    only_where,
    over_matrix,
    pack,
    packed_spec,
    total,
    unpack,
)
from workbench.ops.reduce import max_
from workbench.ops.shape import concatenate
from workbench.ops.solve import solve
from workbench.ops.substitution import over_triangle, under_triangle

_LARGEST_WHOLE = 128


def _lower_half(x: Value) -> Value:
    """The lower triangular Φ with Φ + Φᴴ = x, for a Hermitian x."""
    return only_where(below(x), x) * (1 - np.eye(x.shape[-1], dtype=x.dtype) / 2)


def _skew_half(x: Value) -> Value:
    """The same for a skew x, whose diagonal is imaginary or zero."""
    return _lower_half(x) if is_complex(x) else only_where(below(x, -1), x)


def _between_inverses(t: Value, x: Value, lower: bool) -> Value:
    """T⁻¹ X T⁻ᴴ, for a triangular T."""
    return adjoint(under_triangle(t, adjoint(under_triangle(t, x, lower)), lower))


def _cholesky_jvp(da: Value, low: Value, a: Value) -> Value:
    # A = L Lᴴ, so L⁻¹ dA L⁻ᴴ = L⁻¹ dL + (L⁻¹ dL)ᴴ, and L⁻¹ dL is lower triangular.
    inner = _lower_half(_between_inverses(low, mirrored(da), lower=True))
    return only_where(below(low), times(low, inner))


def _block(x: Value, rows: range, columns: range) -> Value:
    return index(x, key=(*map(range, x.shape[:-2]), rows, columns))


def _cholesky_cotangent(g: Value, low: Value) -> Value:
    """The cotangent of A's lower triangle, from that of L's.

    A large matrix goes by halves, which skips the zeros and leaves a fifth of the work. It reverses
    L₁₁ = cholesky(A₁₁), L₂₁ = A₂₁ L₁₁⁻ᴴ, L₂₂ = cholesky(A₂₂ - L₂₁ L₂₁ᴴ).
    """
    if (n := low.shape[-1]) <= _LARGEST_WHOLE:
        inner = _lower_half(times(adjoint(low), only_where(below(g), g)))
        return folded(_between_inverses(adjoint(low), inner, lower=False))
    first, second = range(n // 2), range(n // 2, n)
    places = (first, first), (second, first), (second, second)
    (g11, g21, g22), (l11, l21, l22) = ([_block(x, *at) for at in places] for x in (g, low))
    a22 = _cholesky_cotangent(g22, l22)
    a21 = over_triangle(g21 - times(a22 + adjoint(a22), l21), l11, lower=True)
    a11 = _cholesky_cotangent(g11 - times(adjoint(a21), l21), l11)
    corner, last = zeros((*g.shape[:-2], len(first), len(second)), g.dtype), g.ndim - 1
    rows = concatenate(a11, corner, axis=last), concatenate(a21, a22, axis=last)
    return concatenate(*rows, axis=last - 1)


#: The lower triangular L with L Lᴴ = A. It reads only the lower triangle of A.
cholesky: Op = matrix_op(
    "cholesky",
    np.linalg.cholesky,
    lambda a: Spec(a.shape, a.dtype),
    _cholesky_jvp,
    lambda g, _, low, a: [_cholesky_cotangent(g, low)],
    square=True,
    failure=(
        "met a matrix that is not positive definite",
        "Add a small multiple of the identity, as in a + 1e-6 * np.eye(len(a)).",
    ),
)


def qr_shapes(a: Value, complete: bool) -> list[Shape]:
    """The shapes of Q, of R, and of the extra columns that make Q square."""
    m, n = matrix_shape("qr", a)
    k = min(m, n)
    return [(m, k), (k, n), (m, m - k if complete else 0)]


def _qr(a: Value, complete: bool) -> Value:
    q, r = np.linalg.qr(a, "complete" if complete else "reduced")
    k = min(a.shape[-2:])
    return pack(q[..., :k], r[..., :k, :], q[..., k:])


class _QR:
    """The factors, and what both rules derive from them.

    With A₁ and R₁ for the first k columns, X = dA₁ R₁⁻¹ and C = QᴴX. Then C = Ω + dR₁ R₁⁻¹, where
    Ω = Qᴴ dQ is skew and the other term is upper triangular, with a real diagonal as LAPACK's
    R has. So C's lower triangle gives Ω.
    """

    def __init__(self, out: Value, a: Value, complete: bool) -> None:
        self.q, self.r, self.extra = unpack(out, qr_shapes(a, complete))
        m, k = self.q.shape[-2:]
        self.is_tall = m > k
        square = last_axis(self.r, 0, k)
        sizes = magnitude(stop_gradient(square))
        dependent = less_equal(diagonal_row(sizes), NOISE * down_columns(sizes, max_))
        self.square = one_where(bitwise_and(eye(k), dependent), square)
        # A column that depends on earlier ones leaves its own and all later columns of Q
        # arbitrary, except the last column of a square, real Q, which the others determine.
        later = below(square).T & ((np.arange(k) < m - 1) | is_complex(a))[:, None]
        self.free = down_columns(bitwise_and(later, flipped(dependent)), max_)
        dual = self.over_r(self.q, True) if self.extra.shape[-1] == 1 else None
        self.for_extra = self.extra, dual, over_matrix(self.free, max_)

    def over_r(self, x: Value, transposed: bool = False) -> Value:
        """X R₁⁻¹, or X R₁⁻ᴴ."""
        return adjoint(solve(self.square if transposed else adjoint(self.square), adjoint(x)))


def _qr_jvp(da: Value, out: Value, a: Value, complete: bool) -> Value:
    at = _QR(out, a, complete)
    q, r = at.q, at.r
    x = at.over_r(last_axis(da, 0, q.shape[-1]))
    c = times(adjoint(q), x)
    lower = _skew_half(c)
    omega = lower - adjoint(lower)
    dq = times(q, omega - c) + x if at.is_tall else times(q, omega)
    dr = spoiled(times(adjoint(q), da) - times(omega, r), flipped(at.free), da)
    return pack(
        spoiled(dq, at.free, da), only_where(~below(r, -1), dr), push_extra(da, *at.for_extra)
    )


def _qr_vjp(g: Value, _: Any, out: Value, a: Value, complete: bool) -> list[Value]:
    at = _QR(out, a, complete)
    q, r = at.q, at.r
    gq, gr, g_extra = unpack(g, qr_shapes(a, complete))
    gr = only_where(~below(r, -1), gr)
    inside = times(adjoint(q), gq)
    g_omega = inside - times(gr, adjoint(r))
    gc = _skew_half(g_omega - adjoint(g_omega))
    gx = times(q, gc - inside) + gq if at.is_tall else times(q, gc)
    rest = zeros((*a.shape[:-1], a.shape[-1] - q.shape[-1]), a.dtype)
    through_x = concatenate(at.over_r(gx, True), rest, axis=a.ndim - 1)
    refused = refusal(gq, at.free) + refusal(gr, flipped(at.free))
    return [total(times(q, gr), through_x, refused, pull_extra(g_extra, *at.for_extra))]


#: The factors of `qr_shapes`, packed.
qr: Op = matrix_op(
    "qr", _qr, lambda a, complete: packed_spec(a, qr_shapes(a, complete)), _qr_jvp, _qr_vjp
)
