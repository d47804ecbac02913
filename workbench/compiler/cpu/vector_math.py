"""exp, log, tanh and their kin as branch-free polynomials, which LLVM can vectorise.

Numba would call the C library once for each element. The coefficients are Taylor's, with enough
terms that truncation is below rounding on the reduced range.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numba
import numpy as np

from workbench.compiler.cpu.intrinsics import fma, polynomial, reinterpret

inline = numba.njit(
    error_model="numpy",
    forceinline=True,
    _nrt=False,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)


@functools.cache
def functions(dtype: np.dtype) -> dict[str, Callable[..., Any]]:
    """The functions that a `Map` may name, for operands of `dtype`."""
    offered = _float_functions(dtype) if dtype.kind == "f" else _integer_functions(dtype)
    return {function.__name__: function for function in offered}


def _integer_functions(dtype: np.dtype) -> tuple[Callable[..., Any], ...]:
    signed = dtype.kind == "i"

    # The processor traps on the most negative number over -1.
    @inline
    def floor_divide(x: Any, y: Any) -> Any:
        return -x if signed and y == -1 else np.floor_divide(x, y)

    @inline
    def remainder(x: Any, y: Any) -> Any:
        return x - x if signed and y == -1 else np.remainder(x, y)

    @inline
    def power(x: Any, y: Any) -> Any:
        result, base, exponent = np.int64(1), np.int64(x), np.uint64(y)
        while exponent:
            if exponent & np.uint64(1):
                result *= base
            base *= base
            exponent >>= np.uint64(1)
        return result

    return floor_divide, remainder, power


def _float_functions(dtype: np.dtype) -> tuple[Callable[..., Any], ...]:
    # Every constant is made in `dtype`: a bare literal would turn float32 code into float64.
    T, info = dtype.type, np.finfo(dtype)
    Bits = np.dtype(f"i{dtype.itemsize}").type
    single = dtype == np.float32
    mantissa, bias = int(info.nmant), int(info.maxexp) - 1
    zero, one, two, inf, nan, tiny = T(0), T(1), T(2), T(np.inf), T(np.nan), T(info.tiny)

    # ln 2 in two parts, the first so short that its product with an exponent is exact.
    ln2_high = T(round(math.log(2) * 2 ** (mantissa - 11)) / 2 ** (mantissa - 11))
    ln2_low = T(float(Decimal(2).ln() - Decimal(float(ln2_high))))
    log2_e = T(1 / math.log(2))
    rounder = T(1.5 * 2.0**mantissa)  # Adding it leaves a whole number in the lowest bits.
    rounder_bits = rounder.view(Bits)
    overflows, underflows = T((bias + 1.5) * math.log(2)), T(-(bias + mantissa + 2) * math.log(2))
    saturates = T((mantissa + 3) * math.log(2))  # exp(-x) is lost beside 1
    exp_terms = tuple(T(1 / math.factorial(n)) for n in range(8 if single else 13, 1, -1))
    log_terms = tuple(T(2 / n) for n in range(9 if single else 21, 2, -2))
    sqrt_half_bits = T(math.sqrt(0.5)).view(Bits)
    subnormal_scale = T(2.0**mantissa)

    @inline
    def power_of_two(k: Any) -> Any:
        return reinterpret(Bits(Bits(k + bias) << mantissa), T)

    @inline
    def reduce(x: Any) -> Any:
        """k and p with exp(x) = 2^k (1 + p)."""
        shifted = fma(x, log2_e, rounder)
        k = shifted - rounder
        r = fma(k, -ln2_low, fma(k, -ln2_high, x))
        return Bits(reinterpret(shifted, Bits) - rounder_bits), fma(
            r * r, polynomial(r, exp_terms), r
        )

    @inline
    def exp(x: Any) -> Any:
        x = overflows if x > overflows else x
        k, p = reduce(underflows if x < underflows else x)
        half = Bits(k >> 1)  # Two factors reach the subnormals and infinity.
        return (one + p) * power_of_two(half) * power_of_two(Bits(k - half))

    @inline
    def small_expm1(x: Any) -> Any:
        k, p = reduce(x)
        scale = power_of_two(k)
        return fma(scale, p, scale - one)

    @inline
    def expm1(x: Any) -> Any:
        small = small_expm1(-saturates if x < -saturates else x)
        large = exp(x)
        return large if x > saturates else (x if x == zero else small)

    @inline
    def tanh(x: Any) -> Any:
        doubled = two * abs(x)
        grown = small_expm1(saturates if doubled > saturates else doubled)
        return math.copysign(grown / (grown + two), x)

    @inline
    def sech_squared(x: Any) -> Any:
        decay = exp(-two * abs(x))
        return T(4) * decay / ((one + decay) * (one + decay))

    @inline
    def expit(x: Any) -> Any:
        decay = exp(-abs(x))
        return (one if x >= zero else decay) / (one + decay)

    @inline
    def log(x: Any) -> Any:
        # x = 2^k (1 + f) with 1 + f between √½ and √2, and log(1 + f) = 2 atanh(f / (2 + f)).
        subnormal = x < tiny
        bits = reinterpret(x * subnormal_scale if subnormal else x, Bits)
        k = Bits(Bits(bits - sqrt_half_bits) >> mantissa)
        f = reinterpret(Bits(bits - (k << mantissa)), T) - one
        exponent = T(np.int32(k)) - (T(mantissa) if subnormal else zero)
        s = f / (two + f)
        rest = s * (s * s * polynomial(s * s, log_terms) - f)
        result = fma(exponent, ln2_high, f + fma(exponent, ln2_low, rest))
        special = -inf if x == zero else (nan if x < zero else x)
        return result if (x > zero) & (x < inf) else special

    @inline
    def log1p(x: Any) -> Any:
        u = one + x
        whole = log(u)
        corrected = whole + (x - (u - one)) / u  # for what rounding u lost
        return x if u == one else (corrected if (u > zero) & (u < inf) else whole)

    @inline
    def power(x: Any, y: Any) -> Any:
        return math.pow(x, y)

    @inline
    def remainder(x: Any, y: Any) -> Any:
        return np.remainder(x, y)

    @inline
    def floor_divide(x: Any, y: Any) -> Any:
        # Flooring the rounded quotient would make 1 // 0.1 ten.
        left = np.fmod(x, y)
        whole = np.rint((x - left) / y) - (one if left != np.remainder(x, y) else zero)
        return x / y if y == zero else whole

    return exp, expm1, tanh, sech_squared, expit, log, log1p, power, remainder, floor_divide
