"""`spsolve` and `cg`, whose solutions have implicit derivatives."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse.linalg

from workbench.core.errors import ShapeError, UnsupportedError
from workbench.core.values import Value
from workbench.numpy._convert import constant, has_tracer, require_concrete, traced, unbox_as
from workbench.numpy._sparse import is_any_sparse, known
from workbench.numpy._sparse_entries import Entries
from workbench.numpy._traced import Array, Traced
from workbench.ops.sparse_solve import conjugate_gradients, sparse_solve
from workbench.ops.sparse_solvers import LU, ConjugateGradients
from workbench.scipy._dispatch import NO_RULE, implements


def _square_matrix(name: str, A: Any, b: Array) -> Entries:
    if isinstance(A, scipy.sparse.linalg.LinearOperator):
        raise UnsupportedError(
            f"{name} cannot take a LinearOperator with a traced value.",
            f"Pass the sparse matrix itself. Or else: {NO_RULE}",
        )
    if is_any_sparse(A):
        matrix = Entries.of(A)
    else:
        matrix = Entries.of_dense(A) if has_tracer(A) else Entries.of(scipy.sparse.csc_array(A))
    if b.ndim not in (1, 2) or matrix.shape != (b.shape[0], b.shape[0]):
        raise ShapeError(
            f"{name} got a matrix of shape {matrix.shape} and b of shape {b.shape}.",
            "Give it a square matrix, and one row of b for each of its rows.",
        )
    return matrix.compressed("csr" if matrix.pattern.format == "csr" else "csc")


def _column(x: Array, dtype: np.dtype) -> Value:
    return unbox_as(traced(x).reshape(np.size(x), 1), dtype)


@implements(scipy.sparse.linalg.spsolve)
def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Array:
    """`use_umfpack` is a permission, which SciPy too passes over where it has only SuperLU."""
    if is_any_sparse(b):
        if b.ndim == 2 and b.shape[1] != 1:
            raise UnsupportedError(
                "spsolve cannot take several sparse right-hand sides with a traced value.",
                "Pass b.toarray(), since the solution is dense in general.",
            )
        b = b.toarray()
    b = traced(b)
    pattern, data = _square_matrix("spsolve", A, b)
    dtype = np.result_type(np.result_type(data.dtype, np.float32), b.dtype)
    # The factors are freed with the entries' memory, so that must be no array of the user's.
    entries = _private(_column(data, dtype))
    is_vector = b.shape[1:] in ((), (1,))
    sides = _column(b, dtype) if is_vector else unbox_as(b, dtype)
    x = Traced(sparse_solve(entries, sides, pattern=pattern, solver=LU(permc_spec), adjoint=False))
    return x[:, 0] if is_vector else x


def _private(x: Value) -> Value:
    """A new array with the same numbers. If it is plain it is read-only, so no tape copies it."""
    x = x * x.dtype.type(1)
    if isinstance(x, np.ndarray):
        x.flags.writeable = False
    return x


@implements(scipy.sparse.linalg.cg)
def cg(
    A: Any, b: Array, x0: Any = None, *, rtol: float = 1e-5, atol: float = 0.0,
    maxiter: int | None = None, M: Any = None,
) -> tuple[Array, Array]:  # fmt: skip
    b = traced(b)
    pattern, data = _square_matrix("cg", A, b)
    size = pattern.shape[0]
    dtype = np.result_type(*(x.dtype if x.dtype.kind in "fc" else float for x in (data, b)))
    if isinstance(x0, str) and x0 == "Mb":
        x0 = b if M is None else M @ b
    x0 = np.zeros(size) if x0 is None else traced(x0)
    for name, x in (("b", b), ("x0", x0)):
        if x.shape not in ((size,), (size, 1)):
            raise ShapeError(f"cg got {name} of shape {x.shape}.", f"Give it the shape ({size},).")
    aids = []
    if isinstance(M, scipy.sparse.linalg.LinearOperator):
        _check_plain(M, np.zeros(size, dtype))
    elif M is not None:
        M, entries = _square_matrix("cg", M, b)
        aids.append(_column(constant(entries), dtype))
    rtol, atol = (float(require_concrete(x, "A tolerance of cg")) for x in (rtol, atol))
    steps = 10 * size if maxiter is None else int(known(maxiter))
    solver = ConjugateGradients(rtol, atol, steps, M)
    operands = [_column(x, dtype) for x in (data, b, constant(x0))]
    ended = Traced(conjugate_gradients(*operands, *aids, pattern=pattern, solver=solver))
    return ended[:size, 0], (ended[size, 0] != 0) * steps


def _check_plain(M: Any, probe: np.ndarray) -> None:
    """It will be called on plain arrays, after the trace, so it may capture no traced value."""
    if has_tracer(M.matvec(probe)):
        raise UnsupportedError(
            "The preconditioner of cg is a LinearOperator that captures a traced value.",
            "Pass it as a sparse matrix, as in diags_array(1 / A.diagonal()).",
        )
