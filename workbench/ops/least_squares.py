"""Pseudoinverses and least squares.

The rules of `pinv` and `lstsq` are Golub and Pereyra's, for a matrix whose rank stays constant.
They need no singular vectors, so they hold where singular values tie. Where a cutoff drops more
than rounding errors, taking away the matrix's `tail` first makes the rank constant.

Differentiated again, those formulas lose the square of the condition number. So at full rank they
are applied to B = A P, which has orthonormal columns, and for a constant P, A⁺ = P B⁺.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.op import OUT, Op
from workbench.core.values import Spec, Value
from workbench.ops.arbitrary import slopeless
from workbench.ops.complex_parts import real
from workbench.ops.declare import constant_op
from workbench.ops.elementwise import bitwise_and, greater, less, stop_gradient
from workbench.ops.linalg import adjoint, flipped, matmul, times
from workbench.ops.maths import magnitude
from workbench.ops.matrices import (
    each_matrix,
    like,
    matrix_op,
    matrix_shape,
    only_where,
    over_matrix,
    stack_shape,
    tall,
    total,
)
from workbench.ops.reduce import max_
from workbench.ops.solve import solution_spec


def _outside(y: Value, a: Value, x: Value) -> Value:
    """(I - A X) Y: for X = A⁺, what Y has outside the span of A's columns."""
    return y - times(a, times(x, y))


def _lacks_rank(a: Value, x: Value) -> tuple[Value, Value]:
    """Whether A's rows are dependent, and whether its columns are, from the trace of X A.

    If they are not, a projection such as I - X A is zero. As computed it is a rounding error, which
    the rules would multiply by the square of the condition number, so they leave its term out.
    """
    rank = real(over_matrix(stop_gradient(a) * flipped(stop_gradient(x))))
    rows, columns = (less(rank, rank.dtype.type(size - 0.5)) for size in a.shape[-2:])
    return rows, columns


def _preconditioner(a: Value, rcond: float) -> Value:
    _, s, vh = np.linalg.svd(a, full_matrices=False)
    is_full = (s[..., -1:] > rcond * s[..., :1])[..., None]
    return np.where(
        is_full,
        adjoint(vh) / np.where(is_full, s[..., None, :], 1),
        np.eye(s.shape[-1], dtype=a.dtype),
    )


#: For a tall or square A, the P that makes the columns of A P orthonormal, or I if none does.
preconditioner = constant_op(
    "preconditioner",
    _preconditioner,
    lambda a, rcond: Spec((*a.shape[:-2], a.shape[-1], a.shape[-1]), a.dtype),
)


def _preconditioned(a: Value, rcond: float) -> Value:
    """The P for the tall one of A and Aᴴ. A square matrix needs none, as it has no residual."""
    rows, columns = a.shape[-2:]
    return np.eye(rows, dtype=a.dtype) if rows == columns else preconditioner(tall(a), rcond=rcond)


def _guarded_pinv(a: Value, rcond: float) -> Value:
    """A⁺ for use in a rule. Its derivative is NaN if A is rank-deficient and ill-conditioned."""
    x = pinv(a, rcond=rcond)
    size, inverse_size = (over_matrix(magnitude(stop_gradient(each)), max_) for each in (a, x))
    is_ill = greater(size * inverse_size, np.finfo(a.dtype).eps ** size.dtype.type(-0.4))
    return slopeless(bitwise_and(is_ill, bitwise_and(*_lacks_rank(a, x))), x)


def _pinv_spec(a: Value, rcond: float) -> Spec:
    rows, columns = matrix_shape("pinv", a)
    return Spec((*a.shape[:-2], columns, rows), a.dtype)


def _pinv_tangent(da: Value, x: Value, a: Value) -> Value:
    """dX = -X dA X + X Xᴴ dAᴴ (I - A X) + (I - X A) dAᴴ Xᴴ X."""
    if a.shape[-2] < a.shape[-1]:  # The products are grouped so that a tall A makes small ones.
        return adjoint(_pinv_tangent(adjoint(da), adjoint(x), adjoint(a)))
    inside = times(x, da)
    on_the_left = times(matmul(x, adjoint(x)), adjoint(da - times(a, inside)))
    rows, columns = _lacks_rank(a, x)
    on_the_right = only_where(columns, _outside(adjoint(inside), x, a))
    return times(on_the_right - inside, x) + only_where(rows, on_the_left)


def _pinv_jvp(da: Value, out: Value, a: Value, rcond: float) -> Value:
    p = _preconditioned(a, rcond)
    b = matmul(tall(a), p)
    return like(a, times(p, _pinv_tangent(times(tall(da), p), _guarded_pinv(b, rcond), b)))


def _pinv_vjp(g: Value, _: Any, out: Value, a: Value, rcond: float) -> list[Value]:
    # Transposing the formula term by term gives the same formula at Bᴴ.
    p = _preconditioned(a, rcond)
    b = matmul(tall(a), p)
    of_b = _pinv_tangent(
        times(adjoint(p), like(a, g)), adjoint(_guarded_pinv(b, rcond)), adjoint(b)
    )
    return [like(a, times(of_b, adjoint(p)))]


#: The pseudoinverse, without the singular values up to `rcond` times the largest.
pinv: Op = matrix_op(
    "pinv", lambda a, rcond: np.linalg.pinv(a, rcond), _pinv_spec, _pinv_jvp, _pinv_vjp, keeps=(0,)
)


def _lstsq(a: Value, b: Value, rcond: float) -> Value:
    spec = solution_spec("lstsq", a, b)
    return each_matrix(lambda a, b: np.linalg.lstsq(a, b, rcond)[0], spec, a, b)


class _Preconditioned:
    """The problem with L A R in the place of A. One of L and R is P, and the other the identity."""

    def __init__(self, a: Value, b: Value, rcond: float) -> None:
        self._is_wide = a.shape[-2] < a.shape[-1]
        self._p = like(a, _preconditioned(a, rcond))
        self.a, self.b = self.of_matrix(a), self.of_side(b)
        self.inverse, self.x = _guarded_pinv(self.a, rcond), lstsq(self.a, self.b, rcond=rcond)
        self.residual = self.b - matmul(self.a, self.x)
        self.lacks_rows, self.lacks_columns = _lacks_rank(self.a, self.inverse)

    def _factor(self, transposed: bool) -> Value:
        return adjoint(self._p) if transposed else self._p

    def of_matrix(self, a: Value, transposed: bool = False) -> Value:
        p = self._factor(transposed)
        return times(p, a) if self._is_wide else times(a, p)

    def of_side(self, b: Value, transposed: bool = False) -> Value:
        return times(self._factor(transposed), b) if self._is_wide else b

    def of_solution(self, x: Value, transposed: bool = False) -> Value:
        return x if self._is_wide else times(self._factor(transposed), x)


def _lstsq_jvp(da: Value, db: Value, out: Value, a: Value, b: Value, rcond: float) -> Value:
    # dx = X (db - dA x + Xᴴ dAᴴ r) + (I - X A) dAᴴ Xᴴ x, with X = A⁺ and the residual r.
    at = _Preconditioned(a, b, rcond)
    inverse, db = at.inverse, None if db is None else at.of_side(db)
    if da is None:
        return at.of_solution(times(inverse, db))
    da = at.of_matrix(da)
    of_residual = times(adjoint(inverse), times(adjoint(da), at.residual))
    in_null_space = _outside(times(adjoint(da), matmul(adjoint(inverse), at.x)), inverse, at.a)
    change = total(db, only_where(at.lacks_rows, of_residual) - times(da, at.x))
    return at.of_solution(times(inverse, change) + only_where(at.lacks_columns, in_null_space))


def _lstsq_vjp(
    g: Value, wanted: Sequence[int], out: Value, a: Value, b: Value, rcond: float
) -> list[Value]:
    at = _Preconditioned(a, b, rcond)
    inverse, g = at.inverse, at.of_solution(g, transposed=True)
    of_b = times(adjoint(inverse), g)

    def of_a() -> Value:
        of_residual = times(at.residual, adjoint(times(inverse, of_b)))
        in_null_space = times(matmul(adjoint(inverse), at.x), adjoint(_outside(g, inverse, at.a)))
        rest = only_where(at.lacks_rows, of_residual) + only_where(at.lacks_columns, in_null_space)
        return at.of_matrix(rest - times(of_b, adjoint(at.x)), transposed=True)

    return [at.of_side(of_b, transposed=True) if i else of_a() for i in wanted]


#: The shortest x that brings ``a @ x`` closest to the matrix b. It is more accurate than A⁺ b.
lstsq: Op = matrix_op(
    "lstsq",
    _lstsq,
    lambda a, b, rcond: solution_spec("lstsq", a, b),
    _lstsq_jvp,
    _lstsq_vjp,
    keeps=(0, 1),
)


def _stein(b: Value, c: Value, d: Value) -> Value:
    # Y = Σₖ Bᵏ D Cᵏ. Each iteration doubles the number of terms, so 64 are all that can matter.
    y = np.broadcast_to(d, stack_shape("stein", b, c, d) + d.shape[-2:]).copy()
    for _ in range(64):
        size = np.abs(c).max((-2, -1), keepdims=True, initial=np.finfo(c.dtype).tiny)
        b, c = b * size, c / size
        if not (np.abs(b) > np.finfo(b.dtype).eps ** 2).any():
            break
        y += b @ y @ c
        b, c = b @ b, c @ c
    return y


def _stein_jvp(db: Value, dc: Value, dd: Value, y: Value, b: Value, c: Value, d: Value) -> Value:
    of_b = None if db is None else times(db, matmul(y, c))
    of_c = None if dc is None else times(matmul(b, y), dc)
    return stein(b, c, total(of_b, of_c, dd))


def _stein_vjp(g: Value, wanted: Sequence[int], y: Value, b: Value, c: Value, d: Value) -> Any:
    of_d = stein(adjoint(b), adjoint(c), g)
    terms = times(of_d, adjoint(matmul(y, c))), times(adjoint(matmul(b, y)), of_d), of_d
    return [terms[i] for i in wanted]


#: The Y in Y - B Y C = D, where an eigenvalue of B times one of C is always less than 1 in size.
stein: Op = matrix_op(
    "stein",
    _stein,
    lambda b, c, d: Spec(stack_shape("stein", b, c, d) + d.shape[-2:], d.dtype),
    _stein_jvp,
    _stein_vjp,
    keeps=(0, 1, OUT),
)


def _tail(a: Value, rcond: float) -> Value:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return u * np.where(s > rcond * s[..., :1], 0, s)[..., None, :] @ vh


def _tail_tangent(da: Value, t: Value, a: Value, rcond: float) -> Value:
    """The tangent of the tail T. The map is its own transpose, since T is a gradient.

    Let H = A - T and X = H⁺. The spans of H's columns and rows rotate by some K and L. They must
    keep H and T apart, so K = ((I - H X) dA + T L) X and L = ((I - X H) dAᴴ + Tᴴ K) Xᴴ.
    """
    da, t, head = tall(da), tall(t), tall(a - t)
    x = pinv(head, rcond=rcond)
    gram, beside = matmul(x, adjoint(x)), _outside(da, head, x)
    direct = _outside(adjoint(times(x, da)), x, head) + times(times(adjoint(t), da), gram)
    by_rows = times(t, stein(matmul(adjoint(t), t), gram, direct))  # T L
    by_columns = times(adjoint(x), times(adjoint(beside + by_rows), t))  # Kᴴ T
    return like(a, adjoint(_outside(adjoint(beside), x, head)) - by_rows - by_columns)


#: The part of A whose singular values are at most `rcond` times the largest.
tail: Op = matrix_op(
    "tail",
    _tail,
    lambda a, rcond: Spec(a.shape[:-2] + matrix_shape("pinv", a), a.dtype),
    _tail_tangent,
    lambda g, _, t, a, rcond: [_tail_tangent(g, t, a, rcond)],
    keeps=(0, OUT),
)
