"""NumPy's functions that build a larger or rearranged array from others."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError, ShapeError
from workbench.core.op import Value
from workbench.numpy._convert import (
    as_axis,
    as_int,
    as_ints,
    as_shape,
    checked_dtype,
    stacked,
    traced,
    unbox,
    unbox_as,
)
from workbench.numpy._dispatch import implements
from workbench.numpy._shapes import along, atleast_1d, atleast_2d
from workbench.numpy._traced import Array, Traced, new_array
from workbench.ops import shape as ops
from workbench.ops.declare import zeros


def _operands(arrays: Iterable[Array], dtype: Any) -> list[Value]:
    values = [unbox(array) for array in arrays]
    if not values:
        raise ArgumentValueError("There are no arrays to join.", "Give at least one.")
    dtype = np.result_type(*{value.dtype for value in values}) if dtype is None else dtype
    return [unbox_as(Traced(value), checked_dtype(dtype)) for value in values]


@implements(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Array:
    if axis is None:
        arrays, axis = [np.ravel(traced(array)) for array in arrays], 0
    values = _operands(arrays, dtype)
    return Traced(ops.concatenate(*values, axis=as_axis(axis, values[0].ndim)))


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Array:
    values = _operands(arrays, dtype)
    return Traced(stacked(values, as_axis(axis, values[0].ndim + 1)))


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None) -> Array:
    arrays = [atleast_1d(array) for array in tup]
    return concatenate(arrays, int(arrays[0].ndim > 1), dtype=dtype)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None) -> Array:
    return concatenate([atleast_2d(array) for array in tup], dtype=dtype)


@implements(np.column_stack)
def column_stack(tup: Any) -> Array:
    return concatenate([a if a.ndim > 1 else a.reshape(-1, 1) for a in map(traced, tup)], 1)


@implements(np.append)
def append(arr: Array, values: Array, axis: Any = None) -> Array:
    return concatenate([arr, values], axis)


@implements(np.tile)
def tile(A: Array, reps: Any) -> Array:
    a, counts = traced(A), as_shape(reps)
    rank = max(a.ndim, len(counts))
    sizes, counts = (1,) * (rank - a.ndim) + a.shape, (1,) * (rank - len(counts)) + counts
    pairs = list(zip(counts, sizes, strict=True))
    spread = a.reshape([n for size in sizes for n in (1, size)])
    spread = np.broadcast_to(spread, [n for pair in pairs for n in pair])
    return spread.reshape([count * size for count, size in pairs])


@implements(np.repeat)
def repeat(a: Array, repeats: Any, axis: Any = None) -> Array:
    a = traced(a) if axis is not None else np.ravel(traced(a))
    axis, counts = as_axis(axis or 0, a.ndim), as_shape(repeats)
    if len(counts) not in (1, a.shape[axis]):
        raise ShapeError(
            f"repeat got {len(counts)} counts for an axis of size {a.shape[axis]}.",
            "Give one count, or one for each element.",
        )
    return a[along(axis, np.repeat(np.arange(a.shape[axis]), np.array(counts, int)))]


@implements(np.roll)
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    a = traced(a)
    if axis is None:
        return roll(np.ravel(a), shift, 0).reshape(a.shape)
    shifts, axes = as_ints(shift, "A shift"), as_ints(axis, "An axis")
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"roll got shifts {shifts} for axes {axes}.", "Give as many of each.")
    for step, each in np.broadcast(shifts, axes):
        each = as_axis(each, a.ndim)
        cut = -step % max(a.shape[each], 1)
        a = concatenate([a[along(each, slice(cut, None))], a[along(each, slice(cut))]], each)
    return a


@implements(np.diff)
def diff(a: Array, n: Any = 1, axis: Any = -1) -> Array:
    a = traced(a)
    axis = as_axis(axis, a.ndim)
    for _ in range(as_shape(n)[0]):
        later, earlier = a[along(axis, slice(1, None))], a[along(axis, slice(-1))]
        a = traced(later != earlier if a.dtype == bool else later - earlier)
    return a


@implements(np.tril)
def tril(m: Array, k: Any = 0) -> Array:
    m = traced(m)
    return np.where(np.tri(*m.shape[-2:], k=as_int(k, "k"), dtype=bool), m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Array, k: Any = 0) -> Array:
    m = traced(m)
    return np.where(np.tri(*m.shape[-2:], k=as_int(k, "k") - 1, dtype=bool), m.dtype.type(0), m)


@implements(np.diag, boxes=True)
def diag(v: Array, k: Any = 0) -> Array:
    v, k = traced(v), as_int(k, "k")
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ShapeError(f"diag got shape {v.shape}.", "Give it a vector or a matrix.")
    side = len(v) + abs(k)
    flat = new_array(zeros((side * side,), v.dtype))
    flat[(k if k >= 0 else -k * side) :: side + 1][: len(v)] = v
    return new_array(flat.reshape(side, side).value)
