"""Sylvester's equation A X + X B = Q, by the method of Bartels and Stewart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from workbench.core.errors import ShapeError
from workbench.core.op import OUT, Op
from workbench.core.values import Spec, Value
from workbench.ops.linalg import adjoint, times
from workbench.ops.matrices import each_matrix, matrix_op, square_size, stack_shape, total


def schur_forms(a: Value) -> list[Value]:
    """T and Z with A = Z T Zᴴ, for each matrix. They are NaN if it is not finite."""

    def one(a: Value) -> Value:
        return scipy.linalg.schur(a, check_finite=False) if np.isfinite(a).all() else np.nan

    both = each_matrix(one, Spec((*a.shape[:-2], 2, *a.shape[-2:]), a.dtype), a)
    return list(np.moveaxis(both, -3, 0))


def triangular_sylvester(s: Value, t: Value, q: Value, strict: bool, adjoint_t: bool) -> Value:
    """The X in S X + X T = Q, or with Tᴴ for T, where S and T are Schur forms."""
    trsyl = scipy.linalg.get_lapack_funcs("trsyl", dtype=q.dtype)
    x, scale, is_singular = trsyl(s, t, q, tranb="C" if adjoint_t else "N")
    return x * np.nan if strict and is_singular else x / scale


def _spec(a: Value, b: Value, q: Value, strict: bool) -> Spec:
    shape = square_size("solve_sylvester", a), square_size("solve_sylvester", b)
    if q.shape[-2:] != shape:
        raise ShapeError(
            f"The matrices of shapes {a.shape} and {b.shape} do not fit a q of shape {q.shape}.",
            f"Give q the shape {shape}.",
        )
    return Spec(stack_shape("solve_sylvester", a, b, q) + shape, q.dtype)


@np.errstate(all="ignore")
def _sylvester(a: Value, b: Value, q: Value, strict: bool) -> Value:
    # The equations of a square root and of Lyapunov need only one Schur form.
    is_root, is_lyapunov = np.array_equal(a, b), np.array_equal(a, adjoint(b))
    s, u = schur_forms(a)
    t, v = (s, u) if is_root or is_lyapunov else schur_forms(adjoint(b))
    x = each_matrix(
        lambda s, t, q: triangular_sylvester(s, t, q, strict, adjoint_t=not is_root),
        _spec(a, b, q, strict), s, t, adjoint(u) @ q @ v,
    )  # fmt: skip
    return u @ x @ adjoint(v)


def _jvp(da: Value, db: Value, dq: Value, x: Value, a: Value, b: Value, q: Value, **_: Any) -> Any:
    of_a, of_b = None if da is None else -times(da, x), None if db is None else -times(x, db)
    return sylvester(a, b, total(of_a, of_b, dq), strict=True)


def _vjp(g: Value, wanted: Sequence[int], x: Value, a: Value, b: Value, q: Value, **_: Any) -> Any:
    of_q = sylvester(adjoint(a), adjoint(b), g, strict=True)
    terms = lambda: -times(of_q, adjoint(x)), lambda: -times(adjoint(x), of_q), lambda: of_q
    return [terms[i]() for i in wanted]


#: The X in A X + X B = Q. If A and -B share an eigenvalue, LAPACK moves it a little. A `strict`
#: operator gives NaN instead.
sylvester: Op = matrix_op("sylvester", _sylvester, _spec, _jvp, _vjp, keeps=(0, 1, OUT))
