"""A sparse matrix times a dense one.

The sparse matrix's entries are a column, of shape (entries, 1). So both operands are stacks of
matrices, which broadcast against each other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.core.op import CallImpl, Derivative, Op
from workbench.core.values import Spec, Value
from workbench.ops.complex_parts import conj
from workbench.ops.declare import align_batches, chain, zeros
from workbench.ops.index import scatter_add, take
from workbench.ops.matrices import stack_shape, total
from workbench.ops.reduce import sum_
from workbench.ops.shape import move_axis, reshaped
from workbench.ops.sparse_pattern import Pattern


def dense_spec(data: Value, x: Value, *others: Value, pattern: Pattern, **_: Any) -> Spec:
    """A result with the rows of the sparse matrix and the columns of `x`."""
    return Spec((*stack_shape("sparse", data, x, *others), pattern.shape[0], x.shape[-1]), x.dtype)


def for_each_matrix(function: Callable[..., Value], spec: Spec, *stacks: Value) -> Value:
    """Call `function` on the matrices at each place in the stacks."""
    if len(spec.shape) == 2:
        return function(*stacks)
    result, stack = np.empty(*spec), spec.shape[:-2]
    whole = [np.broadcast_to(x, stack + x.shape[-2:]) for x in stacks]
    for place in np.ndindex(stack):
        result[place] = function(*(x[place] for x in whole))
    return result


def batch_as_columns(op: Op, batched: Sequence[bool], *operands: Value, **params: Any) -> Value:
    """The batching rule. With one shared sparse matrix, the examples become more columns."""
    data, x, *others = operands
    if not batched[1] or sum(batched) > 1:
        return op(*align_batches(batched, operands), **params)
    size, *rest, columns = x.shape
    wide = reshaped(move_axis(x, 0, x.ndim - 1), (*rest, columns * size))
    y = op(data, wide, *others, **params)
    return move_axis(reshaped(y, (*y.shape[:-1], columns, size)), y.ndim, 0)


def _take_rows(x: Value, rows: np.ndarray) -> Value:
    return move_axis(take(move_axis(x, x.ndim - 2, 0), rows), 0, x.ndim - 2)


def sampled_product(u: Value, v: Value, pattern: Pattern, *, u_is_linear: bool = True) -> Value:
    """The entries of u vᴴ that lie in the pattern. One of the two is a cotangent."""
    rows, columns = pattern.places
    left, right = _take_rows(u, rows), conj(_take_rows(v, columns))
    terms = chain(left, right) if u_is_linear else chain(right, left)
    return terms if terms.shape[-1] == 1 else sum_(terms, axes=(terms.ndim - 1,), keepdims=True)


def _product(data: Value, x: Value, pattern: Pattern) -> Value:
    spec = dense_spec(data, x, pattern=pattern)
    return for_each_matrix(lambda data, x: pattern.matrix(data[:, 0]) @ x, spec, data, x)


def _gather_and_scatter(data: Value, x: Value, pattern: Pattern) -> Value:
    rows, columns = pattern.places
    terms = data * _take_rows(x, columns)
    axis = terms.ndim - 2
    terms = move_axis(terms, axis, 0)
    start = zeros((pattern.shape[0], *terms.shape[1:]), x.dtype)
    return move_axis(scatter_add(start, rows, terms), 0, axis)


def _jvp(tangents: Sequence[Value], out: Value, data: Value, x: Value, pattern: Pattern) -> Value:
    d_data, dx = tangents
    return total(
        None if d_data is None else sparse_matmul(d_data, x, pattern=pattern),
        None if dx is None else sparse_matmul(data, dx, pattern=pattern),
    )


def _vjp(
    g: Value, wanted: Sequence[int], out: Value, data: Value, x: Value, pattern: Pattern
) -> list[Value]:
    return [
        sparse_matmul(conj(data), g, pattern=pattern.T) if i else sampled_product(g, x, pattern)
        for i in wanted
    ]


#: SciPy computes it, since the decomposition holds a row of `x` for each entry.
sparse_matmul: Op = Op(
    "sparse_matmul",
    _product,
    dense_spec,
    Derivative(_jvp, _vjp, keeps=lambda wanted: [1 - i for i in wanted]),
    lambda *args, **params: batch_as_columns(sparse_matmul, *args, **params),
    CallImpl(),
    decomposition=_gather_and_scatter,
)
