"""Sparse linear systems. The derivative of a solution is one more solve, with the same solver.

Operands are as in `sparse_product`. The last, `aids`, are a preconditioner's entries, if any.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.op import OUT, Derivative, Op
from workbench.core.values import Spec, Value
from workbench.ops.complex_parts import conj
from workbench.ops.declare import align_batches, zeros
from workbench.ops.elementwise import equal, where
from workbench.ops.index import index
from workbench.ops.matrices import total
from workbench.ops.shape import concatenate
from workbench.ops.sparse_pattern import Pattern
from workbench.ops.sparse_product import (
    batch_as_columns,
    dense_spec,
    for_each_matrix,
    sampled_product,
    sparse_matmul,
)


def _solve(*operands: Value, pattern: Pattern, solver: Any, adjoint: bool) -> Value:
    spec = dense_spec(*operands, pattern=pattern)
    if 0 in spec.shape:
        return np.empty(*spec)
    return for_each_matrix(solver.prepared(operands[0], pattern, adjoint), spec, *operands)


def _jvp(
    tangents: Sequence[Value], x: Value, data: Value, b: Value, *aids: Value,
    pattern: Pattern, solver: Any, adjoint: bool = False,
) -> Value:  # fmt: skip
    # A x = b, so A dx = db - dA x.
    d_data, db, *_ = tangents
    if d_data is not None:
        d_data, places = (conj(d_data), pattern.T) if adjoint else (d_data, pattern)
        db = total(db, -sparse_matmul(d_data, x, pattern=places))
    solver = solver.for_derivatives()
    return sparse_solve(data, db, *aids, pattern=pattern, solver=solver, adjoint=adjoint)


def _vjp(
    g: Value, wanted: Sequence[int], x: Value, data: Value, b: Value, *aids: Value,
    pattern: Pattern, solver: Any, adjoint: bool = False,
) -> list[Value]:  # fmt: skip
    solver = solver.for_derivatives()
    of_b = sparse_solve(data, g, *aids, pattern=pattern, solver=solver, adjoint=not adjoint)
    u, v = (x, of_b) if adjoint else (of_b, x)
    return [of_b if i else -sampled_product(u, v, pattern, u_is_linear=not adjoint) for i in wanted]


#: The x in A x = b, or in Aᴴ x = b for the `adjoint`. The pattern is a `Pattern.compressed` one.
sparse_solve: Op = Op(
    "sparse_solve",
    _solve,
    dense_spec,
    Derivative(_jvp, _vjp, keeps=lambda wanted: (0, 2, OUT) if 0 in wanted else (0, 2)),
    lambda *args, **params: batch_as_columns(sparse_solve, *args, **params),
)


def _iterated_spec(*operands: Value, pattern: Pattern, solver: Any) -> Spec:
    (*stack, rows, _), dtype = dense_spec(*operands, pattern=pattern)
    return Spec((*stack, rows + 1, 1), dtype)


def _iterate(*operands: Value, pattern: Pattern, solver: Any) -> Value:
    def iterate(data: Value, b: Value, x0: Value, *aids: Value) -> Value:
        x, info = solver.iterate(pattern.matrix(data[:, 0]), b, x0, *aids)
        return np.append(x, x.dtype.type(info != 0))[:, None]

    spec = _iterated_spec(*operands, pattern=pattern, solver=solver)
    return for_each_matrix(iterate, spec, *operands)


def _rows(x: Value, start: int, stop: int) -> Value:
    return index(x, key=(*map(range, x.shape[:-2]), range(start, stop), range(1)))


def _as_solved(out: Value, data: Value) -> tuple[Value, Value]:
    """The iterate and the entries. Those are NaN if it is no solution, and so is the derivative."""
    size, number = out.shape[-2] - 1, out.dtype.type
    factor = where(equal(_rows(out, size, size + 1), number(0)), number(1), number(np.nan))
    return _rows(out, 0, size), data * factor


def _iterated_jvp(
    tangents: Sequence[Value],
    out: Value,
    data: Value,
    b: Value,
    x0: Value,
    *aids: Value,
    **params: Any,
) -> Value:
    if tangents[0] is None and tangents[1] is None:
        return zeros(out.shape, out.dtype)
    dx = _jvp(tangents, *_as_solved(out, data), b, *aids, **params)
    return concatenate(dx, zeros((*dx.shape[:-2], 1, 1), dx.dtype), axis=dx.ndim - 2)


def _iterated_vjp(
    g: Value,
    wanted: Sequence[int],
    out: Value,
    data: Value,
    b: Value,
    x0: Value,
    *aids: Value,
    **params: Any,
) -> list[Value]:
    system = [i for i in wanted if i < 2]
    terms = _vjp(_rows(g, 0, g.shape[-2] - 1), system, *_as_solved(out, data), b, *aids, **params)
    return terms + [zeros((x0, *aids)[i - 2].shape, g.dtype) for i in wanted if i >= 2]


#: From the entries, b, a first guess and the aids: the last iterate, and below it 1 if it failed.
conjugate_gradients: Op = Op(
    "conjugate_gradients",
    _iterate,
    _iterated_spec,
    Derivative(_iterated_jvp, _iterated_vjp, keeps=lambda wanted: (0, 3, OUT)),
    lambda batched, *xs, **params: conjugate_gradients(*align_batches(batched, xs), **params),
)
