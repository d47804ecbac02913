"""The exponential, square root and logarithm of a matrix.

No rule uses eigenvectors, so all hold at repeated eigenvalues and at defective matrices.
``expm(A, E₁, …, Eₖ)`` is the exponential differentiated along k directions, and its derivative is
the same operator with one direction more. The other two are differentiated as inverse functions, of
X² and of exp X, which keeps them on the branch that SciPy chose.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy

from workbench.core.op import OUT, Op
from workbench.core.values import Spec, Value, is_complex
from workbench.ops.arbitrary import nan_where_used
from workbench.ops.determinant import slogdet
from workbench.ops.elementwise import cast, is_zero, stop_gradient
from workbench.ops.linalg import adjoint
from workbench.ops.matrices import (
    common_spec,
    directional_op,
    each_matrix,
    last_axis,
    matrix_op,
    total,
)
from workbench.ops.shape import reshaped
from workbench.ops.sylvester import schur_forms, sylvester, triangular_sylvester

#: Up to this norm of log R, so many Gauss-Legendre nodes give the derivative of log R to rounding.
_SMALL_NORM, _NODES = 0.25, 8


@np.errstate(all="ignore")
def _exp_derivative(a: Value, *directions: Value) -> Value:
    """exp [[A, E], [0, A]] has the derivative along E as its upper right block."""
    if not all(np.isfinite(x).all() for x in (a, *directions)):
        return np.nan
    # The result is linear in each direction, whose size must not decide how A is scaled.
    n, sizes = len(a), [float(np.abs(e).max()) or 1.0 for e in directions]
    a = a.astype(np.promote_types(a.dtype, float))
    *firsts, last = (e.astype(a.dtype) / size for e, size in zip(directions, sizes, strict=True))
    for e in firsts:
        a = np.block([[a, np.kron(np.eye(len(a) // n), e)], [np.zeros_like(a), a]])
    last = np.kron(np.eye(len(a) // n), last) if firsts else last
    whole = scipy.linalg.expm_frechet(a, last, compute_expm=False, check_finite=False)
    return math.prod(sizes, start=whole[:n, -n:])


def _expm(a: Value, *directions: Value) -> Value:
    if not directions:
        return scipy.linalg.expm(a)
    return each_matrix(_exp_derivative, common_spec(a, *directions), a, *directions)


expm = directional_op("expm", _expm, lambda along, g, xs: along(g, [*map(adjoint, xs)]))


@np.errstate(all="ignore")
def _triangular_log_tangent(t: Value, e: Value) -> Value:
    """With R = exp(T / 2ˢ) near I, log exp T = 2ˢ log R, and R comes from s square roots.

    The derivative of log R is ∫₀¹ (I + x (R - I))⁻¹ E (I + x (R - I))⁻¹ dx, and that of each root
    solves a Sylvester equation. These maps commute, so the roots can come from squaring R.
    """
    if not np.isfinite(t).all():
        return np.nan
    steps = math.ceil(math.log2(max(np.linalg.norm(t, 1) / _SMALL_NORM, 1)))
    root, identity = scipy.linalg.expm(t / 2.0**steps), np.eye(len(t))
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    inverses = (np.linalg.inv(identity + x * (root - identity)) for x in (nodes + 1) / 2)
    e = sum(w * x @ e @ x for w, x in zip(weights / 2, inverses, strict=True))
    for step in reversed(range(steps)):
        e = triangular_sylvester(root / 2, root / 2, e, strict=True, adjoint_t=False)
        root = root @ root
        np.fill_diagonal(root, np.exp(t.diagonal() / 2.0**step))
    return e


def _log_tangent(x: Value, e: Value) -> Value:
    (t, z), spec = schur_forms(x.astype(complex)), common_spec(x, e)
    y = each_matrix(_triangular_log_tangent, Spec(spec.shape, t.dtype), t, adjoint(z) @ e @ z)
    return cast(z @ y @ adjoint(z), spec.dtype)


def _log_tangent_jvp(dx: Value, de: Value, y: Value, x: Value, e: Value) -> Value:
    return log_tangent(x, total(de, None if dx is None else -expm(x, y, dx)))


def _log_tangent_vjp(g: Value, wanted: Sequence[int], y: Value, x: Value, e: Value) -> Any:
    of_e = log_tangent(adjoint(x), g)
    return [of_e if i else -expm(adjoint(x), adjoint(y), of_e) for i in wanted]


#: The Y in ``expm(X, Y) = E``: the derivative of the logarithm at exp X, along E.
log_tangent: Op = matrix_op(
    "log_tangent", _log_tangent, common_spec, _log_tangent_jvp, _log_tangent_vjp, keeps=(0, OUT)
)


def _inverse_function(name: str, tangent: Callable[..., Value], least: type) -> Op:
    """Declare SciPy's function from ``tangent(a, out, da)``, and the `least` dtype that it gives.

    For a real matrix, a complex result becomes NaN, unless the operator is `made_complex`.
    """

    def spec(a: Value, made_complex: bool) -> Spec:
        return Spec(a.shape, np.result_type(a.dtype, least, 1j if made_complex else 1))

    def impl(a: Value, made_complex: bool) -> Value:
        def one(a: Value) -> Value:
            x = getattr(scipy.linalg, name)(a)
            return x if made_complex or is_complex(a) else np.nan if x.imag.any() else x.real

        return each_matrix(one, spec(a, made_complex), a)

    return matrix_op(
        name,
        impl,
        spec,
        lambda da, x, a, **_: tangent(a, x, cast(da, x.dtype)),
        lambda g, wanted, x, a, **_: [cast(tangent(a, adjoint(x), g), a.dtype)],
        square=True,
        keeps=(0, OUT),
    )


def _logm_tangent(a: Value, x: Value, da: Value) -> Value:
    # SciPy gives a singular matrix a finite logarithm, by putting 1e-20 for a zero eigenvalue.
    sign = reshaped(last_axis(slogdet(stop_gradient(a)), 0, 1), (*a.shape[:-2], 1, 1))
    return nan_where_used(log_tangent(x, da), is_zero(sign))


sqrtm = _inverse_function("sqrtm", lambda a, x, da: sylvester(x, x, da, strict=True), np.float32)
logm = _inverse_function("logm", _logm_tangent, np.float64)
