"""Complex numbers in a kernel: one vector of real parts, and one of imaginary parts.

In memory the parts alternate, as in NumPy. `ir.Pointer` separates them as it loads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.core.values import complex_dtype, real_dtype


class ComplexLanes:
    """Has the methods of `ir.Lanes` that make sense for complex numbers."""

    __slots__ = ("code", "dtype", "imag", "real", "width")
    __array_ufunc__ = None

    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self.imag = real, real.like(imag)
        self.code, self.width, self.dtype = real.code, real.width, complex_dtype(real.dtype)

    def each(self, change: Callable[[Any], Any]) -> ComplexLanes:
        """Apply a function to both parts."""
        return ComplexLanes(change(self.real), change(self.imag))

    def like(self, other: Any) -> Any:
        if isinstance(other, int | float | complex):
            return self.code.constant(other, self.dtype, self.width)
        return other.astype(self.dtype)

    def astype(self, dtype: Any) -> Any:
        new = np.dtype(dtype)
        if new.kind == "c":
            return self.each(lambda part: part.astype(real_dtype(new)))
        return self != 0 if new.kind == "b" else self.real.astype(new)

    def __add__(self, other: Any) -> ComplexLanes:
        other = self.like(other)
        return ComplexLanes(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Any) -> ComplexLanes:
        other = self.like(other)
        return ComplexLanes(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Any) -> ComplexLanes:
        other = self.like(other)
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return ComplexLanes(a * c - b * d, a * d + b * c)

    def __neg__(self) -> ComplexLanes:
        return ComplexLanes(-self.real, -self.imag)

    def __eq__(self, other: Any) -> Any:
        other = self.like(other)
        return (self.real == other.real) & (self.imag == other.imag)

    def __ne__(self, other: Any) -> Any:
        return (self == other) == 0

    def conjugate(self) -> ComplexLanes:
        return ComplexLanes(self.real, -self.imag)

    def lane(self, index: int) -> ComplexLanes:
        return self.each(lambda part: part.lane(index))

    def shuffled(self, indices: Sequence[int]) -> ComplexLanes:
        return self.each(lambda part: part.shuffled(indices))

    def repeated(self, width: int) -> ComplexLanes:
        return self.each(lambda part: part.repeated(width))
