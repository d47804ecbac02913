"""Converts and checks the arguments of `scipy.linalg` as SciPy does."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.core.errors import ShapeError
from workbench.core.values import Value
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import strong, unbox
from workbench.numpy._traced import Array, Traced
from workbench.ops.elementwise import cast
from workbench.ops.shape import reshaped


def finite(x: Array, check: bool = True) -> Array:
    """`x`, after SciPy's `check_finite`."""
    x = strong(x)
    if not check:
        return x
    fix = "Look for where they arise, with wb.explain_nan."
    return raise_if_any(~np.isfinite(x), x, "The array must not contain infs or NaNs.", fix)


def floats(*arrays: Array, check: bool = False) -> list[Value]:
    """The operands in the smallest of LAPACK's four dtypes that holds them all."""
    values = [unbox(finite(x, check)) for x in arrays]
    dtype = np.result_type(np.float32, *(x.dtype for x in values))
    return [cast(x, dtype) for x in values]


def as_matrix(a: Value) -> Value:
    """``np.atleast_2d(a)``."""
    return reshaped(a, (1,) * (2 - a.ndim) + a.shape)


def on_columns(solve: Callable[[Value], Value], b: Value) -> Array:
    """Apply a solver for matrices to a right-hand side that may be a vector."""
    if not b.ndim:
        raise ShapeError("The right-hand side is a number.", "Give a vector or a matrix.")
    x: Array = Traced(solve(reshaped(b, (*b.shape, 1)) if b.ndim == 1 else b))
    return x[..., 0] if b.ndim == 1 else x
