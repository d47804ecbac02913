"""Square linear systems and inverses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.errors import ShapeError
from workbench.core.op import OUT, Op
from workbench.core.values import Spec, Value
from workbench.ops.declare import align_batches
from workbench.ops.linalg import adjoint, times
from workbench.ops.matrices import matrix_op, matrix_shape, stack_shape, total
from workbench.ops.shape import move_axis, reshaped

SINGULAR = (
    "met a singular matrix",
    "Use np.linalg.lstsq or np.linalg.pinv, or add a small multiple of the identity.",
)


def solution_spec(name: str, a: Value, b: Value) -> Spec:
    """The shape of x in ``a @ x = b``."""
    (rows, columns), (b_rows, sides) = matrix_shape(name, a), matrix_shape(name, b)
    if rows != b_rows:
        raise ShapeError(
            f"{name} got {rows} equations, in a matrix of shape {a.shape}, but a right-hand side "
            f"with {b_rows} rows.",
            "Give b one row for each row of a. For a stack of vectors, pass b[..., None].",
        )
    return Spec((*stack_shape(name, a, b), columns, sides), a.dtype)


def _solve_jvp(da: Value, db: Value, x: Value, a: Value, b: Value) -> Value:
    # A x = b, so A dx = db - dA x.
    return solve(a, total(db, None if da is None else -times(da, x)))


def _solve_vjp(g: Value, wanted: Sequence[int], x: Value, a: Value, b: Value) -> list[Value]:
    of_b = solve(adjoint(a), g)
    return [of_b if i else -times(of_b, adjoint(x)) for i in wanted]


def solve_keeps(wanted: Sequence[int]) -> tuple[int, ...]:
    return (0, OUT) if 0 in wanted else (0,)  # The solution is linear in b.


def solve_batch(op: Op, batched: Sequence[bool], a: Value, b: Value, **params: Any) -> Value:
    """The batching rule of an operator that solves a system for each column of b."""
    if batched[0]:
        return op(*align_batches(batched, (a, b)), **params)
    # With one shared matrix, the examples become more right-hand sides, so it is factorised once.
    size, *rest, sides = b.shape
    x = op(a, reshaped(move_axis(b, 0, b.ndim - 1), (*rest, sides * size)), **params)
    return move_axis(reshaped(x, (*x.shape[:-1], sides, size)), x.ndim, 0)


#: The x in ``a @ x = b``, where b is a matrix.
solve: Op = matrix_op(
    "solve",
    np.linalg.solve,
    lambda a, b: solution_spec("solve", a, b),
    _solve_jvp,
    _solve_vjp,
    square=True,
    keeps=solve_keeps,
    batch=lambda *arguments: solve_batch(solve, *arguments),
    failure=SINGULAR,
)


def _inv(a: Value, raises: bool) -> Value:
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        if raises:
            raise
    return np.full_like(a, np.nan) if a.ndim == 2 else np.stack([_inv(x, False) for x in a])


def _inv_spec(a: Value, raises: bool) -> Spec:
    return Spec(a.shape, a.dtype)


def _inv_jvp(da: Value, x: Value, a: Value, raises: bool) -> Value:
    return -times(times(x, da), x)


def _inv_vjp(g: Value, _: Any, x: Value, a: Value, raises: bool) -> list[Value]:
    return [_inv_jvp(g, adjoint(x), a, raises)]


#: The inverse. Unless it `raises`, that of a singular matrix is all NaN.
inv: Op = matrix_op("inv", _inv, _inv_spec, _inv_jvp, _inv_vjp, square=True, failure=SINGULAR)
