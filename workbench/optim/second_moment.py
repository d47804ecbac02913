"""The running sum of squared gradients that Adam, RMSProp and AdaGrad divide by.

The square of a gradient can be out of range where the gradient and the step are not: in float32,
from 2e19 on. So an entry of the moment holds either the sum of squares v, or where that is near
the ends of the range, -sqrt(v). The sign tells which.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from workbench.core.values import is_complex, real_dtype
from workbench.numpy._convert import concrete_or_none
from workbench.numpy._traced import Array, Traced
from workbench.ops import maths


class _Scales(NamedTuple):
    """Powers of two for one dtype. Scaling by them is exact."""

    #: Numbers between these are squared as they are.
    small: Any
    large: Any
    #: Others are first multiplied by one of these.
    up: Any
    down: Any


@functools.cache
def _scales(dtype: np.dtype) -> _Scales:
    top = np.finfo(dtype).maxexp
    exponents = 16 - top // 2, top // 2 - 16, 3 * top // 4, -top // 2 - 8
    return _Scales(*(dtype.type(2.0**exponent) for exponent in exponents))


def _root(squares: Array) -> Array:
    """A square root with slope 0 at 0, where that of np.sqrt would turn 0 * inf into NaN."""
    return Traced(maths.root(squares.value)) if type(squares) is Traced else np.sqrt(squares)


def _needs_no_scaling(moment: Array, gradient: Array, eps: Array) -> bool:
    """Whether all squares are known to be in range. Under jit the numbers are not known."""
    moment, gradient, eps = map(concrete_or_none, (moment, gradient, eps))
    if moment is None or gradient is None or eps is None:
        return False
    small, large, *_ = _scales(gradient.dtype)
    return not gradient.size or bool(
        eps >= small and moment.min() >= 0 and -large <= gradient.min() and gradient.max() <= large
    )


def zero_moment(p: Array) -> Array:
    """The first moment for a parameter. It is real, even if that is complex."""
    return np.zeros_like(p, real_dtype(p.dtype))


def divide_by_root(
    numerator: Array, moment: Array, gradient: Array, eps: Array, keep: Array, take: Array
) -> tuple[Array, Array]:
    """``numerator / (sqrt(v) + eps)`` and the new moment, for ``v = keep * v + take * |g|**2``."""
    kept, gradient = keep * moment, abs(gradient) if is_complex(gradient) else gradient
    if _needs_no_scaling(moment, gradient, eps):
        squares = kept + take * gradient * gradient
        return numerator / (_root(squares) + eps), squares
    small, large, up, down = _scales(gradient.dtype)
    one, size = gradient.dtype.type(1), np.maximum(abs(gradient), -kept)
    # Beside an eps of the usual size, a square that underflows does no harm.
    is_small = (size < small) & (kept < np.where(eps < small, small * small, -np.inf * one))
    is_large = size > large
    scale = np.where(is_large, down, np.where(is_small, up, one))
    scaled = gradient * scale
    squares = (kept * scale) * (np.where(kept < 0, moment, one) * scale) + take * scaled * scaled
    root = _root(squares) * np.where(is_large, 1 / down, np.where(is_small, 1 / up, one))
    eps = np.maximum(eps, np.finfo(gradient.dtype).smallest_subnormal)  # It may have rounded to 0.
    return numerator / (root + eps), np.where((scale == 1) | (squares == 0), squares, -root)[()]
