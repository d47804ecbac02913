"""Chooses the loop nest for a step: as few loops as can be, with the best one innermost."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.compiler.program import Axis, View
from workbench.core.op import Shape

#: A loop shorter than this costs more to start than to run.
SHORT = 8


def merged(axes: Sequence[Axis]) -> list[Axis]:
    """Drop axes of size 1, and merge neighbours that every view walks as one."""
    result: list[Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        if result and result[-1].strides == tuple(axis.size * step for step in axis.strides):
            axis = Axis(result.pop().size * axis.size, axis.strides)
        result.append(axis)
    return result


def axes_of(shape: Shape, views: Sequence[View]) -> list[Axis]:
    return [Axis(size, tuple(view.strides[i] for view in views)) for i, size in enumerate(shape)]


def take_inner(axes: list[Axis], views: int) -> Axis:
    """Remove and return the axis to run innermost: the last, unless it is short."""
    if not axes:
        return Axis(1, (1,) * views)
    longest = max(reversed(range(len(axes))), key=lambda i: axes[i].size)
    return axes.pop(-1 if axes[-1].size >= SHORT else longest)
