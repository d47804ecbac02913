"""The norms of vectors and matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ShapeError, UnsupportedError
from workbench.numpy._convert import as_axes, as_float
from workbench.numpy._dispatch import implements
from workbench.numpy._reductions import max_, min_, sum_
from workbench.numpy._traced import Array, Traced
from workbench.ops import maths


@implements(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = as_float(x)
    axes = as_axes(axis, x.ndim)
    if len(axes) not in (1, 2) and (ord is not None or axis is not None):
        raise ShapeError(f"A norm cannot span the axes {axes}.", "Name one axis, or two.")
    if ord is None or ord == ("fro" if len(axes) == 2 else 2):
        return Traced(maths.root(sum_(np.square(x), axes, keepdims=keepdims).value))
    if len(axes) == 2 or isinstance(ord, str):
        raise UnsupportedError(f"The norm {ord!r} is not supported here.", "Use the default.")
    if ord in (np.inf, -np.inf):
        return (max_ if ord > 0 else min_)(abs(x), axes, keepdims=keepdims)
    if ord in (0, 1):
        return sum_(abs(x) if ord else x != 0, axes, x.dtype, keepdims=keepdims)
    total = sum_(abs(x) ** float(ord), axes, keepdims=keepdims)
    return np.where(total == 0, 0, np.where(total == 0, 1, total) ** (1 / float(ord)))
