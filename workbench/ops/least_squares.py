"""Pseudoinverses and least squares.

The rules of `pinv` and `lstsq` are Golub and Pereyra's, for a matrix that moves at constant rank.
They need no singular vectors, so they hold where singular values tie. Where a cutoff drops more
than rounding errors, taking away the matrix's `tail` first makes the rank constant.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.op import OUT, Op, Spec, Value
from workbench.ops.linalg import flipped, matmul, times
from workbench.ops.matrices import like, matrix_op, matrix_shape, stack_shape, tall, total
from workbench.ops.solve import solution_spec


def _outside(y: Value, a: Value, x: Value) -> Value:
    """(I - A X) Y: for X = A⁺, what Y has outside the span of A's columns."""
    return y - times(a, times(x, y))


def _pinv_spec(a: Value, rcond: float) -> Spec:
    rows, columns = matrix_shape("pinv", a)
    return Spec((*a.shape[:-2], columns, rows), a.dtype)


def _pinv_change(da: Value, x: Value, a: Value) -> Value:
    """dX = -X dA X + X Xᵀ dAᵀ (I - A X) + (I - X A) dAᵀ Xᵀ X."""
    if a.shape[-2] < a.shape[-1]:  # The products are grouped so that a tall A makes small ones.
        return flipped(_pinv_change(flipped(da), flipped(x), flipped(a)))
    inside = times(x, da)
    on_the_left = times(matmul(x, flipped(x)), flipped(da - times(a, inside)))
    return times(_outside(flipped(inside), x, a) - inside, x) + on_the_left


#: The pseudoinverse, without the singular values up to `rcond` times the largest.
pinv: Op = matrix_op(
    "pinv",
    lambda a, rcond: np.linalg.pinv(a, rcond),
    _pinv_spec,
    lambda da, x, a, rcond: _pinv_change(da, x, a),
    # Transposing the formula term by term gives the same formula at Aᵀ.
    lambda g, _, x, a, rcond: [_pinv_change(g, flipped(x), flipped(a))],
    keeps=(0, OUT),
)


def _lstsq(a: Value, b: Value, rcond: float) -> Value:
    x = np.empty(*solution_spec("lstsq", a, b))
    stack = x.shape[:-2]
    a, b = (np.broadcast_to(each, stack + each.shape[-2:]) for each in (a, b))
    for place in np.ndindex(stack):
        x[place] = np.linalg.lstsq(a[place], b[place], rcond)[0]
    return x


def _lstsq_jvp(da: Value, db: Value, x: Value, a: Value, b: Value, rcond: float) -> Value:
    # dx = X (db - dA x + Xᵀ dAᵀ r) + (I - X A) dAᵀ Xᵀ x, with X = A⁺ and the residual r.
    inverse = pinv(a, rcond=rcond)
    if da is None:
        return times(inverse, db)
    of_residual = times(flipped(inverse), times(flipped(da), b - matmul(a, x)))
    in_null_space = _outside(times(flipped(da), matmul(flipped(inverse), x)), inverse, a)
    return times(inverse, total(db, of_residual - times(da, x))) + in_null_space


def _lstsq_vjp(
    g: Value, wanted: Sequence[int], x: Value, a: Value, b: Value, rcond: float
) -> list[Value]:
    inverse = pinv(a, rcond=rcond)
    of_b = times(flipped(inverse), g)

    def of_a() -> Value:
        of_residual = times(b - matmul(a, x), flipped(times(inverse, of_b)))
        in_null_space = times(matmul(flipped(inverse), x), flipped(_outside(g, inverse, a)))
        return of_residual - times(of_b, flipped(x)) + in_null_space

    return [of_b if i else of_a() for i in wanted]


#: The shortest x that brings ``a @ x`` closest to the matrix b. It is more accurate than A⁺ b.
lstsq: Op = matrix_op(
    "lstsq",
    _lstsq,
    lambda a, b, rcond: solution_spec("lstsq", a, b),
    _lstsq_jvp,
    _lstsq_vjp,
    keeps=(0, 1, OUT),
)


def _stein(b: Value, c: Value, d: Value) -> Value:
    # Y = Σₖ Bᵏ D Cᵏ. Each turn doubles the number of terms, so 64 are all that can matter.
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
    of_d = stein(flipped(b), flipped(c), g)
    terms = times(of_d, flipped(matmul(y, c))), times(flipped(matmul(b, y)), of_d), of_d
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


def _tail_change(da: Value, t: Value, a: Value, rcond: float) -> Value:
    """The change of the tail T. The map is its own transpose, since T is a gradient.

    Let H = A - T and X = H⁺. The spans of H's columns and rows turn by some K and L. They must
    keep H and T apart, so K = ((I - H X) dA + T L) X and L = ((I - X H) dAᵀ + Tᵀ K) Xᵀ.
    """
    da, t, head = tall(da), tall(t), tall(a - t)
    x = pinv(head, rcond=rcond)
    gram, beside = matmul(x, flipped(x)), _outside(da, head, x)
    direct = _outside(flipped(times(x, da)), x, head) + times(times(flipped(t), da), gram)
    by_rows = times(t, stein(matmul(flipped(t), t), gram, direct))  # T L
    by_columns = times(flipped(x), times(flipped(beside + by_rows), t))  # Kᵀ T
    return like(a, flipped(_outside(flipped(beside), x, head)) - by_rows - by_columns)


#: The part of A whose singular values are at most `rcond` times the largest.
tail: Op = matrix_op(
    "tail",
    _tail,
    lambda a, rcond: Spec(a.shape[:-2] + matrix_shape("pinv", a), a.dtype),
    _tail_change,
    lambda g, _, t, a, rcond: [_tail_change(g, t, a, rcond)],
    keeps=(0, OUT),
)
