"""NumPy's functions that build a larger or rearranged array from others."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError, ShapeError
from workbench.core.values import Value
from workbench.numpy._arguments import as_axis, as_ints, as_shape, check_casting
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import (
    checked_dtype,
    concrete_or_none,
    flat_or_axis,
    stacked,
    traced,
    unbox,
)
from workbench.numpy._dispatch import implements
from workbench.numpy._lengths import as_length
from workbench.numpy._shapes import along
from workbench.numpy._traced import Array, Traced
from workbench.ops import shape as ops
from workbench.ops.elementwise import cast


def _operands(arrays: Iterable[Array], dtype: Any, casting: str) -> list[Value]:
    values = [unbox(array) for array in arrays]
    if not values:
        raise ArgumentValueError("There are no arrays to join.", "Give at least one.")
    dtypes = {value.dtype for value in values}
    dtype = np.result_type(*dtypes) if dtype is None else checked_dtype(dtype)
    for own in dtypes - {dtype}:
        check_casting(own, dtype, casting)
    return [cast(value, dtype) for value in values]


@implements(np.concatenate)
def concatenate(
    arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Array:
    if axis is None:
        arrays, axis = [np.ravel(traced(array)) for array in arrays], 0
    values = _operands(arrays, dtype, casting)
    return Traced(ops.concatenate(*values, axis=as_axis(axis, values[0].ndim)))


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: str = "same_kind") -> Array:
    values = _operands(arrays, dtype, casting)
    return Traced(stacked(values, as_axis(axis, values[0].ndim + 1)))


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Array:
    arrays = [np.atleast_1d(traced(array)) for array in tup]
    return concatenate(arrays, int(arrays[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Array:
    arrays = [np.atleast_2d(traced(array)) for array in tup]
    return concatenate(arrays, dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Array:
    return concatenate([np.atleast_3d(traced(array)) for array in tup], 2)


@implements(np.block)
def block(arrays: Any) -> Array:
    def depth_and_rank(part: Any) -> tuple[int, int]:
        if not isinstance(part, list | tuple):
            return 0, traced(part).ndim
        depths, ranks = zip(*map(depth_and_rank, part), strict=True) if part else ((), ())
        if type(part) is tuple or len(set(depths)) != 1:
            raise ArgumentValueError(
                "np.block got a tuple, an empty list, or lists of unequal depth.",
                "Nest lists to one depth, as in [[a, b], [c, d]].",
            )
        return depths[0] + 1, max(ranks)

    def joined(part: Any, depth: int) -> Array:
        if depth:
            return concatenate([joined(each, depth - 1) for each in part], -depth)
        part = traced(part)
        return part.reshape((1,) * (rank - part.ndim) + part.shape)

    depth, rank = depth_and_rank(arrays)
    rank = max(rank, depth)
    return joined(arrays, depth)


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
    (a, axis), is_known = flat_or_axis(a, axis), concrete_or_none(repeats) is not None
    counts = np.array(as_shape(repeats), int) if is_known else np.atleast_1d(traced(repeats))
    size = a.shape[axis]
    if counts.shape not in ((1,), (size,)):
        raise ShapeError(
            f"repeat got counts of shape {counts.shape} for an axis of size {size}.",
            "Give one count, or one for each element.",
        )
    if is_known:
        return a[along(axis, np.repeat(np.arange(size), counts))]
    faults = (counts < 0) | (counts != np.floor(counts))  # A differentiated integer is a float.
    what = "np.repeat got a count that is negative, or not whole."
    counts = raise_if_any(faults, counts, what, "Give whole numbers from 0 up.").astype(int)
    ends = np.cumulative_sum(np.broadcast_to(counts, size), include_initial=True)
    length = as_length(unbox(ends[-1]), "np.repeat's result", "Give counts that are not traced.")
    # The index of the element to repeat goes up by one at the end of each run.
    steps = np.zeros_like(ends, shape=length + 1)
    np.add.at(steps, np.minimum(ends[1:], length), 1)
    return a[along(axis, np.cumsum(steps[:-1]))]


@implements(np.roll)
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    a = traced(a)
    if axis is None:
        return roll(np.ravel(a), shift, 0).reshape(a.shape)
    axes, is_known = as_ints(axis, "An axis"), concrete_or_none(shift) is not None
    is_known = is_known or unbox(shift).dtype.kind == "f"
    shifts = as_ints(shift, "A shift") if is_known else tuple(np.ravel(traced(shift)))
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"roll got shifts {shifts} for axes {axes}.", "Give as many of each.")
    for i, named in np.broadcast(range(len(shifts)), axes):
        each = as_axis(named, a.ndim)
        size, step = max(a.shape[each], 1), shifts[i]
        if is_known:
            cut = -step % size
            a = concatenate([a[along(each, slice(cut, None))], a[along(each, slice(cut))]], each)
        else:
            a = a[along(each, (np.arange(a.shape[each]) - np.astype(step, int)) % size)]
    return a
