"""The LU factorisation with row exchanges, in LAPACK's storage: L below the diagonal, U from it up.

With the rows in their final order, L⁻¹ dA U⁻¹ = L⁻¹ dL + dU U⁻¹. The first term, Ω, is strictly
lower triangular and the second upper, so dL = L Ω and dU = L⁻¹ dA - Ω U. That holds for the leading
square. The further rows of a tall A = L U give those of dL, once dU is known.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy

from workbench.core.errors import ArgumentValueError
from workbench.core.op import Op
from workbench.core.values import Shape, Spec, Value
from workbench.ops.declare import constant_op, zeros
from workbench.ops.elementwise import cast, one_where, stop_gradient
from workbench.ops.index import INDEX, take
from workbench.ops.linalg import adjoint, times
from workbench.ops.matrices import (
    below,
    each_matrix,
    eye,
    last_axis,
    matrix_op,
    matrix_shape,
    only_where,
    pack,
    packed_spec,
    row_range,
    unpack,
)
from workbench.ops.shape import concatenate, reshaped
from workbench.ops.sort import argsort
from workbench.ops.substitution import over_triangle, under_triangle


def _row_order(pivots: Value, rows: int) -> Value:
    if ((pivots < 0) | (pivots >= rows)).any():
        raise ArgumentValueError(f"A pivot is not one of {rows} rows.", "Pass those of lu_factor.")
    orders = np.empty((*pivots.shape[:-1], rows), INDEX)
    for place in np.ndindex(pivots.shape[:-1]):
        order = list(range(rows))
        for i, j in enumerate(pivots[place].tolist()):
            order[i], order[j] = order[j], order[i]
        orders[place] = order
    return orders


#: The order of the rows, after each row i in turn is exchanged with row ``pivots[i]``.
row_order = constant_op(
    "row_order", _row_order, lambda pivots, rows: Spec((*pivots.shape[:-1], rows), INDEX)
)


def in_order(x: Value, order: Value, inverse: bool = False) -> Value:
    """The rows of each matrix in this order, or with that undone."""
    count, (rows, columns) = math.prod(x.shape[:-2]), x.shape[-2:]
    starts = rows * np.arange(count, dtype=INDEX).reshape(*x.shape[:-2], 1)
    order = argsort(order, stable=True) if inverse else order
    return take(reshaped(x, (count * rows, columns)), order + starts)


def _shapes(a: Value) -> list[Shape]:
    shape = matrix_shape("lu", a)
    return [shape, (1, min(shape))]


def _lu(a: Value) -> Value:
    getrf = scipy.linalg.get_lapack_funcs("getrf", dtype=a.dtype)
    spec = packed_spec(a, _shapes(a))
    return each_matrix(lambda a: np.concatenate(getrf(a)[:2], axis=None), spec, a)


def lu_factors(out: Value, a: Value) -> tuple[Value, Value]:
    """L and U in one matrix, and the pivots, from the operator's result."""
    both, row = unpack(out, _shapes(a))
    return both, cast(reshaped(stop_gradient(row), a.shape[:-2] + row.shape[-1:]), INDEX)


def _strictly_lower(x: Value) -> Value:
    return only_where(below(x, -1), x)


def _upper(x: Value) -> Value:
    return only_where(~below(x, -1), x)


class _LU:
    """The blocks of the factors that both rules use."""

    def __init__(self, out: Value, a: Value) -> None:
        both, pivots = lu_factors(out, a)
        m, k = self.m, self.k = a.shape[-2], min(a.shape[-2:])
        self.order, self.u = row_order(pivots, rows=m), _upper(row_range(both, 0, k))
        self.square, self.rest = last_axis(row_range(both, 0, k), 0, k), row_range(both, k, m)
        self.low = one_where(eye(k), _strictly_lower(self.square))
        # Ω does not depend on the last pivot, which is 0 in a singular matrix.
        self.divisor = one_where(np.diag(np.arange(k) == k - 1), self.square)


def _lu_jvp(da: Value, out: Value, a: Value) -> Value:
    at = _LU(out, a)
    da, k = in_order(da, at.order), at.k
    c = under_triangle(at.square, row_range(da, 0, k), lower=True, unit=True)
    omega = _strictly_lower(over_triangle(last_axis(c, 0, k), at.divisor, lower=False))
    du = _upper(c - times(omega, at.u))
    both = du + _widened(_strictly_lower(times(at.low, omega)), a)
    if at.m > k:
        rest = over_triangle(row_range(da, k, at.m) - times(at.rest, du), at.square, lower=False)
        both = concatenate(both, rest, axis=a.ndim - 2)
    return pack(both, zeros((1, k), a.dtype))


def _widened(x: Value, a: Value) -> Value:
    """`x`, with columns of zeros up to the width of `a`."""
    padding = zeros((*x.shape[:-1], a.shape[-1] - x.shape[-1]), x.dtype)
    return concatenate(x, padding, axis=x.ndim - 1)


def _lu_vjp(g: Value, _: Any, out: Value, a: Value) -> list[Value]:
    at, (g, _) = _LU(out, a), unpack(g, _shapes(a))
    top, rest = row_range(g, 0, at.k), []
    gl, gu = _strictly_lower(last_axis(top, 0, at.k)), _upper(top)
    if at.m > at.k:
        rest = [over_triangle(row_range(g, at.k, at.m), adjoint(at.square), lower=True)]
        gu = gu - _upper(times(adjoint(at.rest), *rest))
    g_omega = _strictly_lower(times(adjoint(at.low), gl) - times(gu, adjoint(at.u)))
    gc = gu + _widened(over_triangle(g_omega, adjoint(at.divisor), lower=True), a)
    top = under_triangle(adjoint(at.square), gc, lower=False, unit=True)
    return [in_order(concatenate(top, *rest, axis=a.ndim - 2), at.order, inverse=True)]


#: L and U in one matrix, and the row of pivots, packed.
lu: Op = matrix_op("lu", _lu, lambda a: packed_spec(a, _shapes(a)), _lu_jvp, _lu_vjp)
