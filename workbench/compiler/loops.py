"""Arranges the loops of a step: in the order of memory, and as few as can be."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence

from workbench.compiler.program import View
from workbench.core.values import Shape

#: The elements in a kernel's vector. The order of a sum depends on it, so all processors use one.
LANES = 8


def memory_order(views: Sequence[View]) -> list[int]:
    """The axes, outermost first. Two swap places only if no view has them in C order."""
    return list(_memory_order(views[0].shape, tuple([view.strides for view in views])))


# The steps of a plan have few distinct layouts, so what follows from a layout is cached.
@functools.lru_cache(maxsize=4096)
def _memory_order(shape: Shape, strides: tuple[Shape, ...]) -> tuple[int, ...]:
    order: list[int] = []
    for axis in range(len(shape)):
        if shape[axis] == 1:
            continue
        place = len(order)
        for earlier in reversed(range(len(order))):
            pairs = ((each[order[earlier]], each[axis]) for each in strides)
            inverted = [abs(a) < abs(b) for a, b in pairs if a and b]
            if not all(inverted):
                break
            if inverted:
                place = earlier
        order.insert(place, axis)
    return tuple(order)


def merged(
    views: Sequence[View], order: Sequence[int], apart: int | None = None
) -> tuple[View, ...]:
    """The views with their axes in this order, and with as few as can be.

    Axes of size 1 go, and two neighbours become one if every view steps through them evenly.
    The axis `apart` is not merged with the one before it.
    """
    strides = tuple([view.strides for view in views])
    shape, new = _merged(views[0].shape, strides, tuple(order), apart)
    return tuple([view.restrided(shape, 0, s) for view, s in zip(views, new, strict=True)])


@functools.lru_cache(maxsize=4096)
def _merged(
    shape: Shape, strides: tuple[Shape, ...], order: tuple[int, ...], apart: int | None
) -> tuple[Shape, tuple[Shape, ...]]:
    sizes: list[int] = []
    steps: list[list[int]] = []
    for axis in order:
        size, along = shape[axis], [each[axis] for each in strides]
        if size == 1:
            continue
        if steps and axis != apart and steps[-1] == [size * step for step in along]:
            sizes[-1], steps[-1] = sizes[-1] * size, along
        else:
            sizes.append(size)
            steps.append(along)
    return tuple(sizes), tuple(zip(*steps, strict=True)) if steps else ((),) * len(strides)


def vector_axis(shape: Shape) -> int:
    """The axis to run innermost: the last that fills a vector, or else the last."""
    return next((i for i in reversed(range(len(shape))) if shape[i] >= LANES), len(shape) - 1)


def loop_order(shape: Shape) -> list[int]:
    """The axes in their own order, but for the `vector_axis`, which comes last."""
    inner = vector_axis(shape)
    return sorted(range(len(shape)), key=lambda axis: axis == inner)


def common_loops(first: Shape, second: Shape) -> Shape | None:
    """The fewest loops into which both nests can be split, if there are such.

    >>> common_loops((6, 4), (2, 12)), common_loops((2, 3), (3, 2))
    ((2, 3, 4), None)
    """
    if first == second:
        return first
    ends = [list(itertools.accumulate(s, operator.mul, initial=1)) for s in (first, second)]
    pairs = list(itertools.pairwise(sorted({*ends[0], *ends[1]})))
    if ends[0][-1] != ends[1][-1] or any(b % a for a, b in pairs):
        return None
    return tuple(b // a for a, b in pairs)


def split(view: View, shape: Shape) -> View:
    """The view with its axes split into those of `shape`, which `common_loops` gave."""
    if view.shape == shape:
        return view
    axes, strides, left = zip(view.shape, view.strides, strict=True), [], 1
    for size in shape:
        while left == 1:
            left, step = next(axes)
        left //= size
        strides.append(left * step)
    return view.restrided(shape, 0, tuple(strides))
