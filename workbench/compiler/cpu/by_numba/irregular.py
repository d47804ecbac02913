"""The kernels that are no map, fold or tiled product: gathers, scatters, checks and the like.

A function that takes `T` gives the kernel for numbers of that type. Arrays are flat and in C
order, and strides count elements. A kernel that meets a bad index stops, and Python raises.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.compiler.cpu.abi import NEXT, STOP
from workbench.compiler.cpu.by_numba.intrinsics import call_void, elements, integers, pointers

KernelFunction = Callable[[int, int], int]


def take(T: Any, Row: Any) -> KernelFunction:
    def kernel(views: int, args: int) -> int:
        out, rows, xs = pointers(views, (T, Row, T))
        count, length, width, stride = integers(args, 4)
        for i in range(count):
            row = rows[i]
            if row < 0 or row >= length:
                return STOP
            if width == 1:  # Starting the inner loop would take most of the time.
                out[i] = xs[row * stride]
                continue
            for j in range(width):
                out[i * width + j] = xs[row * stride + j]
        return NEXT

    return kernel


def scatter(T: Any, adds: bool = False) -> KernelFunction:
    def kernel(views: int, args: int) -> int:
        out, rows, xs = pointers(views, (T, np.int64, T))
        count, length, width = integers(args, 3)
        for i in range(count):
            row = rows[i]
            if row < 0 or row >= length:
                return STOP
            if width == 1:
                out[row] = T(out[row] + xs[i]) if adds else xs[i]
                continue
            for j in range(width):
                x = xs[i * width + j]
                out[row * width + j] = T(out[row * width + j] + x) if adds else x
        return NEXT

    return kernel


scatter_add = functools.partial(scatter, adds=True)


def argmax(T: Any, largest: bool = True) -> KernelFunction:
    def kernel(views: int, args: int) -> int:
        out, xs = pointers(views, (np.int64, T))
        before, length, after = integers(args, 3)
        for i in range(before):
            for k in range(after):
                first = i * length * after + k
                best, index = xs[first], 0
                for j in range(1, length):
                    x = xs[first + j * after]
                    # As in NumPy, the first NaN wins.
                    if best == best and ((x > best if largest else x < best) or x != x):
                        best, index = x, j
                out[i * after + k] = index
        return NEXT

    return kernel


argmin = functools.partial(argmax, largest=False)


def cumsum(T: Any) -> KernelFunction:
    def kernel(views: int, args: int) -> int:
        out, xs = pointers(views, (T, T))
        before, length, after = integers(args, 3)
        for i in range(before):
            first = i * length * after
            for k in range(first, first + after):
                out[k] = xs[k]
            for k in range(first + after, first + length * after):
                out[k] = T(out[k - after] + xs[k])
        return NEXT

    return kernel


def check_index(T: Any) -> KernelFunction:
    def kernel(views: int, args: int) -> int:
        out, xs = pointers(views, (np.int64, T))
        count, size = integers(args, 2)
        for i in range(count):
            x = xs[i]
            if not (np.float64(x) >= -size and np.float64(x) < size and np.int64(x) == x):
                return STOP
            out[i] = np.int64(x) + size if x < 0 else np.int64(x)
        return NEXT

    return kernel


def check_bounds(T: Any) -> KernelFunction:
    def kernel(views: int, args: int) -> int:
        out, xs = pointers(views, (T, T))
        count, low, high = integers(args, 3)
        for i in range(count):
            if xs[i] < low or xs[i] > high:
                return STOP
            out[i] = xs[i]
        return NEXT

    return kernel


def guard(T: Any) -> KernelFunction:
    def kernel(views: int, args: int) -> int:
        out, _, xs, answer = pointers(views, (np.bool_, np.bool_, np.uint8, np.uint8))
        (size,) = integers(args, 1)
        for i in range(size):
            if xs[i] != answer[i]:
                return STOP
        out[0] = True
        return NEXT

    return kernel


def user_map(dtypes: tuple[np.dtype, ...], function: Any) -> KernelFunction:
    """Applies a user's scalar function to the lanes that a vector kernel hands it."""
    T, *rest = (dtype.type for dtype in dtypes)
    operand_types = tuple(rest)

    def kernel(views: int, args: int) -> int:
        (out,), operands = pointers(views, (T,)), pointers(views + 8, operand_types)
        (count,) = integers(args, 1)
        for i in range(count):
            out[i] = T(function(*elements(operands, i)))
        return NEXT

    return kernel


def blas(views: int, args: int) -> int:
    """Call ``gemm``, with the arguments that `cpu.blas.arguments` gives.

    Fortran takes everything by address, so the flags, sizes and leading dimensions are passed as
    the addresses of those arguments.
    """
    out, x, y = integers(views, 3)
    gemm, alpha, beta = integers(args + 64, 3)
    flags, sizes = (args, args + 8), (args + 16, args + 24, args + 32)
    y_lead, x_lead, out_lead = args + 40, args + 48, args + 56
    call_void(gemm, (*flags, *sizes, alpha, y, y_lead, x, x_lead, beta, out, out_lead))
    return NEXT
