"""What the rules share: SciPy's conversions and checks, and its results as constants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.linalg

from workbench.core.errors import ShapeError
from workbench.core.values import Shape, Value, Values
from workbench.numpy._arguments import numpy_errors
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import constant, strong, unbox
from workbench.numpy._traced import Array, Traced
from workbench.ops.elementwise import cast
from workbench.ops.matrices import unpack
from workbench.ops.scipy_factors import scipy_factors, valued_as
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


def scipys_results(
    function: str, matrices: Values, shapes: Sequence[Shape], **options: Any
) -> list[Array]:
    """What SciPy's function gives for each matrix, as constants of these shapes and one dtype."""
    with numpy_errors(f"scipy.linalg.{function}"):  # SciPy checks its options on 1 by 1 matrices.
        trial = {key: (0, 0) if key == "subset_by_index" else x for key, x in options.items()}
        getattr(scipy.linalg, function)(*[np.eye(1)] * len(matrices), **trial)
    packed = scipy_factors(
        *matrices,
        function=function,
        options=tuple(options.items()),
        shapes=tuple(shapes),
        made_complex=function == "eig",
    )
    return list(map(Traced, unpack(packed, shapes)))


def with_value(ours: Array, theirs: Array) -> Array:
    """SciPy's result, with the derivative of ours."""
    return Traced(valued_as(unbox(ours), unbox(theirs)))


def phases_to(theirs: Array, ours: Array) -> Array:
    """The row of constant signs or phases that turn our columns into SciPy's."""
    overlaps = np.sum(np.conj(constant(ours)) * theirs, -2, keepdims=True)
    return np.where(overlaps == 0, 1, np.sign(overlaps))
