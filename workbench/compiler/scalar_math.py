"""The functions that a `Map` may name, in scalar Python for Numba to compile."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Function = Callable[..., Any]


def functions(dtype: np.dtype) -> dict[str, Function]:
    """Those for operands of `dtype`, by name. None of them calls another."""
    offered = _float_functions(dtype.type) if dtype.kind == "f" else _integer_functions(dtype)
    return {function.__name__: function for function in offered}


def _integer_functions(dtype: np.dtype) -> tuple[Function, ...]:
    signed = dtype.kind == "i"

    # The processor traps on the most negative number over -1.
    def floor_divide(x: Any, y: Any) -> Any:
        return -x if signed and y == -1 else np.floor_divide(x, y)

    def remainder(x: Any, y: Any) -> Any:
        return x - x if signed and y == -1 else np.remainder(x, y)

    def power(x: Any, y: Any) -> Any:
        result, base, exponent = np.int64(1), np.int64(x), np.uint64(y)
        while exponent:
            if exponent & np.uint64(1):
                result *= base
            base *= base
            exponent >>= np.uint64(1)
        return result

    return floor_divide, remainder, power


def _float_functions(T: Any) -> tuple[Function, ...]:
    def log1p(x: Any) -> Any:
        return math.log1p(x)

    def power(x: Any, y: Any) -> Any:
        return math.pow(x, y)

    def remainder(x: Any, y: Any) -> Any:
        return math.copysign(np.remainder(x, y), y)

    def floor_divide(x: Any, y: Any) -> Any:
        # Flooring the rounded quotient would make 1 // 0.1 ten.
        left = np.fmod(x, y)
        whole = np.rint((x - left) / y) - (T(1) if left != np.remainder(x, y) else T(0))
        return x / y if y == T(0) else math.copysign(whole, x / y)

    return log1p, power, remainder, floor_divide
