"""The dialect's functions on vectors of complex numbers, written in the real ones.

The sign of a zero chooses the side of a branch cut, as in NumPy. The roots and the inverse
functions use Kahan's formulas, which keep that sign and do not cancel.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from workbench.compiler.cpu import vector_math
from workbench.compiler.cpu.complex_lanes import ComplexLanes as Complex
from workbench.compiler.cpu.ir import Lanes, fma, where

on_reals = SimpleNamespace(**vector_math.FUNCTIONS)


def _times_i(z: Complex) -> Complex:
    return Complex(-z.imag, z.real)


def _rotated(function: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """z ↦ -i f(iz), which turns an odd hyperbolic function into a circular one, and back."""
    return lambda z: -_times_i(function(_times_i(z)))


def _product(zero_wins: Lanes, other: Lanes) -> Lanes:
    """On the axes a function stays real or imaginary, even where its size is infinite."""
    return where(
        zero_wins == 0, zero_wins * on_reals.copysign(other.like(1), other), zero_wins * other
    )


def divide(z: Complex, w: Complex) -> Complex:
    """Smith's method, as in NumPy: |w|² is never formed, so it cannot overflow."""
    is_wide = abs(w.real) >= abs(w.imag)
    z, w = where(is_wide, z, _times_i(z)), where(is_wide, w, _times_i(w))
    is_zero = w.real == 0
    ratio = where(is_zero, 0, w.imag / w.real)
    scale = 1 / where(is_zero, 0, w.real + w.imag * ratio)
    return Complex((z.real + z.imag * ratio) * scale, (z.imag - z.real * ratio) * scale)


def exp(z: Complex) -> Complex:
    # The size may overflow where its product with a sine does not, so then it goes in twice.
    is_large = z.real > math.log(np.finfo(z.dtype).max) - 1
    size = on_reals.exp(where(is_large, z.real / 2, z.real))
    again, angle = where(is_large, size, 1), where(z.real == -math.inf, 0, z.imag)
    sine = on_reals.sin(angle)
    return Complex(
        size * on_reals.cos(angle) * again, where(angle == 0, angle, size * sine * again)
    )


def expm1(z: Complex) -> Complex:
    half = on_reals.sin(z.imag / 2)
    real = on_reals.expm1(z.real) * on_reals.cos(z.imag) - 2 * half * half
    return Complex(real, on_reals.exp(z.real) * on_reals.sin(z.imag))


def log(z: Complex) -> Complex:
    x, y, size = abs(z.real), abs(z.imag), on_reals.hypot(z.real, z.imag)
    large, small = where(x > y, x, y), where(x > y, y, x)
    # Near the unit circle, the rounding of the size would be all that its logarithm holds.
    near_one = on_reals.log1p(fma(small, small, (large - 1) * (large + 1))) / 2
    real = where((size > 0.7) & (size < 1.5), near_one, on_reals.log(size))
    return Complex(real, on_reals.arctan2(z.imag, z.real))


def _plus(z: Complex, number: float) -> Complex:
    return Complex(z.real + number, z.imag)


def _scaled(z: Complex, factor: float) -> Complex:
    return z.each(lambda part: part * factor)


def sqrt(z: Complex) -> Complex:
    x, y = z.real, z.imag
    # The scale keeps the sum in range, and the last digits of a subnormal number.
    scale = where(abs(x) + abs(y) > 1, x.like(0.25), 2.0**32)
    size = abs(x * scale) + on_reals.hypot(x * scale, y * scale)
    large = where(abs(y) == math.inf, math.inf, on_reals.sqrt(size / 2) / on_reals.sqrt(scale))
    small = where(large == 0, 0, where(abs(y) == math.inf, math.inf, abs(y) / large / 2))
    is_left = x < 0
    return Complex(where(is_left, small, large), on_reals.copysign(where(is_left, large, small), y))


def power(z: Complex, w: Complex) -> Complex:
    at_zero = where(w.real > 0, z.like(0), z.like(complex(math.nan, math.nan)))
    return where(w == 0, z.like(1), where(z == 0, at_zero, exp(w * log(z))))


def sinh(z: Complex) -> Complex:
    sine, cosine = on_reals.sin(z.imag), on_reals.cos(z.imag)
    return Complex(on_reals.sinh(z.real) * cosine, _product(sine, on_reals.cosh(z.real)))


def cosh(z: Complex) -> Complex:
    sine, cosine = on_reals.sin(z.imag), on_reals.cos(z.imag)
    return Complex(on_reals.cosh(z.real) * cosine, _product(sine, on_reals.sinh(z.real)))


def tanh(z: Complex) -> Complex:
    """With d = exp(-2|x|), it is (±(1 - d²) + 4i d sin y cos y) / ((1 - d)² + 4d cos² y)."""
    sine, cosine = on_reals.sin(z.imag), on_reals.cos(z.imag)
    d, rest = on_reals.exp(-2 * abs(z.real)), -on_reals.expm1(-2 * abs(z.real))
    below = rest * rest + 4 * d * cosine * cosine
    return Complex(on_reals.copysign(rest * (1 + d) / below, z.real), 4 * d * sine * cosine / below)


def arcsin(z: Complex) -> Complex:
    a, b = sqrt(_plus(-z, 1)), sqrt(_plus(z, 1))
    return Complex(
        on_reals.arctan2(z.real, (a * b).real), on_reals.arcsinh((a.conjugate() * b).imag)
    )


def arccos(z: Complex) -> Complex:
    a, b = sqrt(_plus(-z, 1)), sqrt(_plus(z, 1))
    return Complex(2 * on_reals.arctan2(a.real, b.real), on_reals.arcsinh((b.conjugate() * a).imag))


def arccosh(z: Complex) -> Complex:
    a, b = sqrt(_plus(z, -1)), sqrt(_plus(z, 1))
    return Complex(on_reals.arcsinh((a.conjugate() * b).real), 2 * on_reals.arctan2(a.imag, b.real))


def arctanh(z: Complex) -> Complex:
    x, y = abs(z.real), z.imag
    distance = on_reals.hypot(1 - x, y)
    beside_pole = (math.log(2) - on_reals.log(distance)) / 2  # There the quotient may overflow.
    real = where(distance < 1e-18, beside_pole, on_reals.log1p(4 * (x / distance) / distance) / 4)
    imag = on_reals.arctan2(2 * y, (1 - x) * (1 + x) - y * y) / 2
    return Complex(on_reals.copysign(real, z.real), imag)


#: All that a kernel can do with a complex number. It has no order, and no `abs`.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (divide, exp, expm1, log, sqrt, power, sinh, cosh, tanh)},
    **{f.__name__: f for f in (arcsin, arccos, arccosh, arctanh)},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "conjugate": Complex.conjugate,
    "exp2": lambda z: exp(_scaled(z, math.log(2))),
    "log2": lambda z: _scaled(log(z), 1 / math.log(2)),
    "log10": lambda z: _scaled(log(z), 1 / math.log(10)),
    "log1p": lambda z: log(_plus(z, 1)),
    "sin": _rotated(sinh),
    "cos": lambda z: cosh(_times_i(z)),
    "tan": _rotated(tanh),
    "arcsinh": _rotated(arcsin),
    "arctan": _rotated(arctanh),
}
