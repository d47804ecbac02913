"""The steps that most operators come down to: maps, copies and folds over strided views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.compiler.loops import SHORT, axes_of, merged, take_inner
from workbench.compiler.program import Kernel, Program, Step, View
from workbench.core.op import Fold, Map, Shape
from workbench.ops import shape as shape_ops

_COPY = Map("x")


def broadcast(view: View, shape: Shape) -> View:
    return view.restrided(shape, *shape_ops.broadcast_strides(view.shape, view.strides, shape))


class Emitter:
    def __init__(self, program: Program) -> None:
        self.program = program

    def emit(
        self, kernel: Kernel, views: Sequence[View], arguments: Sequence[int] = (), **rest: Any
    ) -> Step:
        self.program.steps.append(Step(kernel, tuple(views), tuple(arguments), **rest))
        return self.program.steps[-1]

    def map(self, scalar: Map, operands: Sequence[View], shape: Shape, dtype: np.dtype) -> View:
        operands = [broadcast(view, shape) for view in operands]
        # Along an axis where all operands repeat, so does the result: it is computed just once.
        varies = [any(view.strides[i] for view in operands) for i in range(len(shape))]
        distinct = tuple(size if flag else 1 for size, flag in zip(shape, varies, strict=True))
        out = View.new(distinct, dtype)
        self._map_into(out, scalar, operands)
        return broadcast(out, shape)

    def copy(self, view: View, out: View | None = None) -> View:
        out = out or View.new(view.shape, view.dtype)
        if view.size:
            self._map_into(out, _COPY, [view])
        return out

    def dense(self, view: View) -> View:
        return view if view.is_dense else self.copy(view)

    def reshaped(self, view: View, shape: Shape) -> View:
        """`view` with axes of size 1 added or removed."""
        steps = (step for size, step in zip(view.shape, view.strides, strict=True) if size != 1)
        return view.restrided(shape, 0, tuple(0 if size == 1 else next(steps) for size in shape))

    def _map_into(self, out: View, scalar: Map, operands: Sequence[View]) -> None:
        views = [out, *operands]
        axes = merged(axes_of(out.shape, views))
        inner, rows = take_inner(axes, len(views)), take_inner(axes, len(views))
        # Loops whose steps are known to be 1 or 0 can use vector instructions.
        known = inner.strides[0] == 1 and set(inner.strides) <= {0, 1}
        variant = "".join(map(str, inner.strides)) if known else ""
        kernel = Kernel("map", tuple(view.dtype for view in views), scalar, variant)
        self.emit(
            kernel, views, (rows.size, inner.size, *rows.strides, *inner.strides), outer=tuple(axes)
        )

    def fold(self, scalar: Fold, x: View, axes: Sequence[int]) -> View:
        """Reduce over `axes`, which stay with size 1."""
        if not x.size:  # Only a sum is defined over nothing.
            zero = View.new((), x.dtype, constant=np.zeros((), x.dtype))
            return broadcast(zero, tuple(1 if i in axes else n for i, n in enumerate(x.shape)))
        # Runs of axes that lie evenly in memory go in one step each, the last first.
        remaining = [axis for axis in axes if x.shape[axis] != 1]
        while remaining:
            run = [remaining.pop()]
            while remaining and x.strides[remaining[-1]] == x.shape[run[-1]] * x.strides[run[-1]]:
                run.append(remaining.pop())
            x = self._fold_run(scalar, x, run)
        return x

    def _fold_run(self, scalar: Fold, x: View, run: list[int]) -> View:
        out = View.new(tuple(1 if i in run else n for i, n in enumerate(x.shape)), x.dtype)
        length, step = x.size // out.size, x.strides[run[0]]
        axes = merged(axes_of(out.shape, [out, x]))
        if axes and axes[-1].strides == (1, 1) and axes[-1].size >= SHORT:
            variant, kept = "rows", axes.pop()  # Whole rows are folded into a row.
        else:
            variant, kept = "dense" if step == 1 else "", take_inner(axes, 2)
        kernel = Kernel("fold", (x.dtype,), scalar, variant)
        self.emit(kernel, (out, x), (kept.size, *kept.strides, length, step), outer=tuple(axes))
        return out
