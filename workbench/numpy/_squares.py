"""Computes an even power of a norm, such as ``abs(x) ** 4``, without going through its kink.

Such a power is smooth at 0, but the norm is not. The kink rules in `ad` recover derivatives up to
the third, and give NaN beyond. So the result of `abs`, `hypot`, `norm` or `std` carries a function
that computes its square directly, and even powers use that. It is exact to any order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.core.interpreter import Tracer
from workbench.core.values import is_inexact
from workbench.numpy._traced import Array, Traced

NORMS = frozenset([np.absolute, np.fabs, np.hypot])
POWERS = frozenset([np.power, np.square, np.multiply])


def with_square(norm: Array, square: Callable[[], Array]) -> Array:
    """Attach to `norm` a function that computes its square. It must read no mutable array."""
    if type(norm) is Traced and isinstance(norm.value, Tracer) and norm.dtype.kind == "f":
        norm.square = norm.value, square
    return norm


def with_squares_of(norm: Array, parts: Sequence[Array]) -> Array:
    """Like `with_square`, for a norm that is the root of the sum of the squares of `parts`."""
    if not all(type(x) in (int, float) or (type(x) is Traced and is_inexact(x)) for x in parts):
        return norm
    fixed: list[Any] = [Traced(x.value, x.weak) if type(x) is Traced else x for x in parts]
    return with_square(norm, lambda: sum(map(squared_size, fixed[1:]), squared_size(fixed[0])))


def squared_size(x: Array) -> Array:
    """|x|², of real or complex numbers."""
    return np.square(x.real) + np.square(x.imag) if np.iscomplexobj(x) else x * x


def smooth_power(ufunc: np.ufunc, norm: Traced, *rest: Array) -> Array | None:
    """The result of the ufunc if it is an even power of `norm`, and otherwise None."""
    if norm.square is None or norm.square[0] is not norm.value:
        return None
    if ufunc is np.square or (ufunc is np.multiply and rest[0] is norm):
        return norm.square[1]()
    if ufunc is np.power and type(rest[0]) in (int, float) and rest[0] > 0 and rest[0] % 2 == 0:
        square = norm.square[1]()
        return square if rest[0] == 2 else square ** (rest[0] // 2)
    return None
