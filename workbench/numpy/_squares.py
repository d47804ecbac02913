"""Squares of sizes, such as ``norm(x) ** 2``, computed without the kink in between.

A size has slope 0 at 0 by convention, so the chain rule would give its square no curvature there.
A size therefore remembers how its square is made.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.core.interpreter import Tracer
from workbench.numpy._traced import Array, Traced

SIZES = frozenset([np.absolute, np.fabs, np.hypot])
POWERS = frozenset([np.power, np.square, np.multiply])


def with_square(size: Array, square: Callable[[], Array]) -> Array:
    """Note how to make the square of `size`. `square` must read nothing writable."""
    if type(size) is Traced and isinstance(size.value, Tracer) and size.dtype.kind == "f":
        size.square = size.value, square
    return size


def with_squares_of(size: Array, parts: Sequence[Array]) -> Array:
    """The same for a size that is the root of the sum of the squares of `parts`."""
    if not all(
        type(x) in (int, float) or (type(x) is Traced and x.dtype.kind == "f") for x in parts
    ):
        return size
    fixed: list[Any] = [Traced(x.value, x.weak) if type(x) is Traced else x for x in parts]
    return with_square(size, lambda: sum((x * x for x in fixed[1:]), fixed[0] * fixed[0]))


def smooth_power(ufunc: np.ufunc, size: Traced, *rest: Array) -> Array | None:
    """An even power of a size, or None if the call is something else."""
    if size.square is None or size.square[0] is not size.value:
        return None
    if ufunc is np.square or (ufunc is np.multiply and rest[0] is size):
        return size.square[1]()
    if ufunc is np.power and type(rest[0]) in (int, float) and rest[0] > 0 and rest[0] % 2 == 0:
        square = size.square[1]()
        return square if rest[0] == 2 else square ** (rest[0] // 2)
    return None
