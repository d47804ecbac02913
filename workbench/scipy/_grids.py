"""What the functions on sampled grids share: extension past the edges, and weighted samples."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from workbench.numpy._convert import traced
from workbench.numpy._traced import Array

#: Along one axis, the samples that each point reads: pairs of their indices and their weights.
Stencil = Sequence[tuple[Array, Array]]


def folded(index: Array, size: int, mode: str) -> Array:
    """The index of the sample that is repeated at `index`. The modes have `ndimage`'s names."""
    if mode == "nearest" or size == 1:
        return np.clip(index, 0, size - 1)
    if mode == "wrap":
        return index % size
    repeats_edge = mode == "reflect"
    period = 2 * size if repeats_edge else 2 * size - 2
    index = index % period
    return np.minimum(index, period - repeats_edge - index)


def extended(x: Array, axis: int, before: int, after: int, mode: str, fill: Array) -> Array:
    """`x` with margins on one axis. The mode is one of `folded`, or "constant" to use `fill`."""
    size = x.shape[axis]

    def margin(start: int, stop: int) -> Array:
        if mode != "constant":
            return np.take(x, folded(np.arange(start, stop), size, mode), axis)
        shape = (*x.shape[:axis], stop - start, *x.shape[axis + 1 :])
        return np.broadcast_to(traced(fill).astype(x.dtype), shape)

    if not before and not after:
        return x
    return traced(np.concatenate([margin(-before, 0), x, margin(size, size + after)], axis))


def weighted_samples(values: Array, stencils: Sequence[Stencil]) -> Array:
    """Interpolate along the leading axes of `values`, with one stencil for each."""
    sizes, trailing = values.shape[: len(stencils)], values.shape[len(stencils) :]
    table = traced(values).reshape(np.prod(sizes, dtype=int), *trailing)
    for_each_value = (..., *[None] * len(trailing))

    def along(axis: int, row: Array) -> Array:
        if axis == len(stencils):
            return table[row]
        terms = (
            along(axis + 1, row * sizes[axis] + index) * traced(weight)[for_each_value]
            for index, weight in stencils[axis]
        )
        return functools.reduce(operator.add, terms)

    return along(0, 0)
