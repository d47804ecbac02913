"""Functions of a matrix, and matrix equations."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from workbench.core.errors import ConcreteValueError
from workbench.core.op import Op
from workbench.core.values import Value
from workbench.numpy._arguments import check_choice
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import as_float, unbox
from workbench.numpy._linalg_eig import needs_complex
from workbench.numpy._traced import Array, Traced
from workbench.ops import matrix_functions
from workbench.ops.linalg import adjoint, matmul
from workbench.ops.matrices import square_size
from workbench.ops.solve import inv
from workbench.ops.sylvester import sylvester
from workbench.scipy._dispatch import implements
from workbench.scipy._linalg.operands import as_matrix, finite, floats


@implements(scipy.linalg.expm)
def expm(A: Array) -> Array:
    a = as_float(A)
    if a.size == 1 and a.ndim < 2:
        return np.exp(a.astype(np.promote_types(a.dtype, float))).reshape(1, 1)
    return Traced(matrix_functions.expm(unbox(a)))


def _real_if_possible(op: Op, a: Value) -> Array:
    """Like SciPy, give a real matrix a complex result only if it has no real one."""
    x: Array = Traced(op(a, made_complex=False))
    if np.iscomplexobj(x):
        return x
    is_missing = np.all(np.isnan(x), (-2, -1)) & np.all(np.isfinite(Traced(a)), (-2, -1))
    try:
        is_complex = needs_complex(is_missing) if x.size else False
    except ConcreteValueError:
        is_complex = None
    if is_complex is None:
        what = f"{op.name} has no real result, and in the body of a loop its dtype cannot change."
        return raise_if_any(is_missing, x, what, "Pass a.astype(complex).")
    return Traced(op(a, made_complex=True)) if is_complex else x


@implements(scipy.linalg.sqrtm)
def sqrtm(A: Array) -> Array:
    return _real_if_possible(matrix_functions.sqrtm, unbox(as_float(A)))


@implements(scipy.linalg.logm)
def logm(A: Array) -> Array:
    return _real_if_possible(matrix_functions.logm, unbox(finite(as_float(A))))


@implements(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Array, b: Array, q: Array) -> Array:
    return Traced(sylvester(*floats(finite(a), finite(b), q), strict=False))


@implements(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Array, q: Array) -> Array:
    a, q = map(as_matrix, floats(a, q, check=True))
    return Traced(sylvester(a, adjoint(a), q, strict=False))


@implements(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Array, q: Array, method: Any = None) -> Array:
    check_choice("method", method and method.lower(), None, "direct", "bilinear")
    a, q = floats(a, q, np.float64(0), check=True)[:2]
    # With S = (A + I)⁻¹, A X Aᴴ - X + Q = 0 becomes (I - 2S) X + X (I - 2S)ᴴ = -2 S Q Sᴴ.
    identity = np.eye(square_size("solve_discrete_lyapunov", a), dtype=a.dtype)
    s = inv(a + identity, raises=True)
    b = identity - 2 * s
    return Traced(sylvester(b, adjoint(b), -2 * matmul(s, matmul(q, adjoint(s))), strict=True))
