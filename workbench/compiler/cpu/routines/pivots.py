"""What the factorisations share: arithmetic on real or complex lanes, and when to trust a pivot."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.compiler.cpu import complex_math, vector_math
from workbench.compiler.cpu.complex_lanes import ComplexLanes
from workbench.compiler.cpu.ir import Lanes, where

#: LAPACK rounds otherwise, and may find a matrix singular if a pivot is below this share of its
#: column. Python then does the step, which gives LAPACK's result or error.
_LEAST_PIVOT = 1e-12


def wide(dtype: np.dtype) -> np.dtype:
    """NumPy factors in double precision, whatever it is given."""
    return np.promote_types(dtype, np.float64)


def size(x: Any) -> Lanes:
    """LAPACK's measure for a pivot."""
    return abs(x.real) + abs(x.imag) if isinstance(x, ComplexLanes) else abs(x)


def conjugate(x: Any) -> Any:
    return x.conjugate() if isinstance(x, ComplexLanes) else x


def real(x: Any) -> Lanes:
    return x.real if isinstance(x, ComplexLanes) else x


def divided(x: Any, y: Any) -> Any:
    if isinstance(y, ComplexLanes):
        return complex_math.divide(x, y)
    return x.each(lambda part: part / y) if isinstance(x, ComplexLanes) else x / y


def is_trusted(pivot: Lanes, column: Lanes) -> Lanes:
    """From the sizes of both. It is false if either is not finite."""
    return pivot > _LEAST_PIVOT * column + 1e-290


def is_finite(x: Any) -> Lanes:
    return size(x) < np.inf


def times_pivot(product: Any, pivot: Any) -> Any:
    """A step towards a determinant. It is NaN once that is out of range."""
    product *= pivot
    return where((size(product) > 1e-290) & (size(product) < 1e290), product, product.like(np.nan))


def sign_and_logarithm(x: Any) -> tuple[Any, Lanes]:
    length = vector_math.FUNCTIONS["hypot"](x.real, x.imag) if x.dtype.kind == "c" else abs(x)
    return divided(x, length), vector_math.log(length)
