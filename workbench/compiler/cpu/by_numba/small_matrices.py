"""Kernels that factor stacks of small matrices, for which LAPACK's overhead outweighs the work.

As in NumPy, they compute in float64. A kernel stops at a matrix that is nearly singular or not
finite. Python then does the whole step, so those cases have LAPACK's results and errors.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from workbench.compiler.cpu.abi import NEXT, SMALL_MATRIX, STOP
from workbench.compiler.cpu.by_numba.intrinsics import floats_on_stack, integers, pointers
from workbench.compiler.cpu.by_numba.irregular import KernelFunction
from workbench.ops.determinant import WELL_CONDITIONED

_ROOM = SMALL_MATRIX * SMALL_MATRIX
#: A pivot below this share of the largest entry is left to LAPACK.
_LEAST_PIVOT = 1e-10
_inlined = register_jitable(forceinline=True, _nrt=False, error_model="numpy")


@_inlined
def _eliminate(a: Any, x: Any, n: int, m: int) -> float:
    """Gaussian elimination with row exchanges. The n × m matrix `x` becomes A⁻¹ x.

    It leaves the pivots on the diagonal of `a`, and gives the sign of the exchanges, or 0 to stop.
    """
    size, sign = 0.0, 1.0
    for i in range(n * n):
        size += abs(a[i])
    for k in range(n):
        row = k
        for i in range(k + 1, n):
            row = i if abs(a[i * n + k]) > abs(a[row * n + k]) else row
        if not abs(a[row * n + k]) > _LEAST_PIVOT * size + 1e-300:
            return 0.0
        if row != k:
            sign = -sign
            for j in range(k, n):
                a[k * n + j], a[row * n + j] = a[row * n + j], a[k * n + j]
            for j in range(m):
                x[k * m + j], x[row * m + j] = x[row * m + j], x[k * m + j]
        for i in range(k + 1, n):
            factor = a[i * n + k] / a[k * n + k]
            for j in range(k + 1, n):
                a[i * n + j] -= factor * a[k * n + j]
            for j in range(m):
                x[i * m + j] -= factor * x[k * m + j]
    for k in range(n - 1, -1, -1):
        for j in range(m):
            total = x[k * m + j]
            for i in range(k + 1, n):
                total -= a[k * n + i] * x[i * m + j]
            x[k * m + j] = total / a[k * n + k]
    return sign


@_inlined
def _load(target: Any, source: Any, number: int, size: int) -> None:
    for i in range(size):
        target[i] = source[number * size + i]


@_inlined
def _invert(a: Any, x: Any, n: int) -> float:
    for i in range(n):
        for j in range(n):
            x[i * n + j] = 1.0 if i == j else 0.0
    return _eliminate(a, x, n, n)


@_inlined
def _determinant(a: Any, n: int, sign: float) -> float:
    """From the pivots, or 0 if it is out of range."""
    for k in range(n):
        sign *= a[k * n + k]
    return sign if 1e-290 < abs(sign) < 1e290 else 0.0


@_inlined
def _largest(a: Any, size: int) -> float:
    largest = 0.0
    for i in range(size):
        largest = max(largest, abs(a[i]))
    return largest


def solve(T: Any) -> KernelFunction:
    def kernel(views: int, args: int) -> int:
        out, matrices, sides = pointers(views, (T, T, T))
        count, n, m = integers(args, 3)
        a, x = floats_on_stack(_ROOM), floats_on_stack(_ROOM)
        for number in range(count):
            _load(a, matrices, number, n * n)
            _load(x, sides, number, n * m)
            if not _eliminate(a, x, n, m):
                return STOP
            for i in range(n * m):
                if not abs(x[i]) < math.inf:
                    return STOP
                out[number * n * m + i] = x[i]
        return NEXT

    return kernel


def inv(T: Any) -> KernelFunction:
    def kernel(views: int, args: int) -> int:
        out, matrices = pointers(views, (T, T))
        count, n = integers(args, 2)
        a, x = floats_on_stack(_ROOM), floats_on_stack(_ROOM)
        for number in range(count):
            _load(a, matrices, number, n * n)
            if not _invert(a, x, n):
                return STOP
            for i in range(n * n):
                out[number * n * n + i] = x[i]
        return NEXT

    return kernel


def det(T: Any, as_logarithm: bool = False) -> KernelFunction:
    def kernel(views: int, args: int) -> int:
        out, matrices = pointers(views, (T, T))
        count, n = integers(args, 2)
        a = floats_on_stack(_ROOM)
        for number in range(count):
            _load(a, matrices, number, n * n)
            value = _determinant(a, n, _eliminate(a, a, n, np.int64(0)))
            if not value:
                return STOP
            if as_logarithm:
                out[2 * number] = 1.0 if value > 0 else -1.0
                out[2 * number + 1] = math.log(abs(value))
            else:
                out[number] = value
        return NEXT

    return kernel


def slogdet(T: Any) -> KernelFunction:
    return det(T, as_logarithm=True)


def cofactors(T: Any) -> KernelFunction:
    def kernel(views: int, args: int) -> int:
        out, matrices = pointers(views, (T, T))
        count, n = integers(args, 2)
        a, x = floats_on_stack(_ROOM), floats_on_stack(_ROOM)
        for number in range(count):
            _load(a, matrices, number, n * n)
            size = _largest(a, n * n)
            value = _determinant(a, n, _invert(a, x, n))
            if not (value and size * _largest(x, n * n) < WELL_CONDITIONED):
                return STOP
            for i in range(n):
                for j in range(n):
                    out[(number * n + i) * n + j] = value * x[j * n + i]
        return NEXT

    return kernel


def cholesky(T: Any) -> KernelFunction:
    def kernel(views: int, args: int) -> int:
        out, matrices = pointers(views, (T, T))
        count, n = integers(args, 2)
        a = floats_on_stack(_ROOM)
        for number in range(count):
            _load(a, matrices, number, n * n)
            for i in range(n):
                for j in range(i + 1):
                    total = a[i * n + j]
                    for k in range(j):
                        total -= a[i * n + k] * a[j * n + k]
                    if i == j and not total > _LEAST_PIVOT * abs(a[i * n + i]):
                        return STOP
                    a[i * n + j] = math.sqrt(total) if i == j else total / a[j * n + j]
                for j in range(n):
                    out[(number * n + i) * n + j] = a[i * n + j] if j <= i else 0.0
        return NEXT

    return kernel


def triangular_solve(T: Any) -> KernelFunction:
    def kernel(views: int, args: int) -> int:
        out, a, sides = pointers(views, (T, T, T))
        count, n, m, is_lower, has_unit_diagonal = integers(args, 5)
        for number in range(count):
            first, start = number * n * n, number * n * m
            for step in range(n):
                i = step if is_lower else n - 1 - step
                low, high = (0, i) if is_lower else (i + 1, n)
                pivot = 1.0 if has_unit_diagonal else np.float64(a[first + i * n + i])
                for j in range(m):
                    total = np.float64(sides[start + i * m + j])
                    for k in range(low, high):
                        total -= np.float64(a[first + i * n + k]) * out[start + k * m + j]
                    if not abs(total / pivot) < math.inf:
                        return STOP
                    out[start + i * m + j] = total / pivot
        return NEXT

    return kernel
