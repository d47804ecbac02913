"""Composes basic indices, so that an element of a view is read and written in the root array.

Through the view's parents, ``table[i][j] = y`` would rewrite a whole row, and its derivative too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from workbench.core.values import Shape, Value
from workbench.ops import index as ops
from workbench.ops.shape import inverse, permuted


class Window(NamedTuple):
    """The view ``root[key].transpose(axes)``. The key adds no axis."""

    key: ops.Key
    axes: tuple[int, ...]

    @classmethod
    def whole(cls, shape: Shape) -> Window:
        return cls(tuple(map(range, shape)), tuple(range(len(shape))))

    def transposed(self, order: Sequence[int]) -> Window:
        return Window(self.key, tuple(self.axes[axis] for axis in order))

    def indexed(self, key: ops.Key) -> Window:
        """The window that a key, which adds no axis, selects from this one."""
        inner = dict(zip(self.axes, key, strict=True))
        composed, kept, axis = list(self.key), [], 0
        for place, outer in enumerate(self.key):
            if type(outer) is not range:
                continue
            if type(part := inner[axis]) is range:
                start, step = outer.start + part.start * outer.step, part.step * outer.step
                composed[place] = range(start, start + len(part) * step, step) if part else range(0)
                kept.append(axis)
            else:
                composed[place] = outer[part]  # type: ignore[index]
            axis += 1
        return Window(tuple(composed), tuple([kept.index(x) for x in self.axes if x in kept]))

    def element(self, indices: Sequence[int]) -> ops.Key:
        """The root's key for one of its elements, whose indices are within range."""
        inner = iter([indices[self.axes.index(axis)] for axis in range(len(indices))])
        return tuple([x[next(inner)] if type(x) is range else x for x in self.key])

    def read(self, root: Value) -> Value:
        return permuted(ops.index(root, key=self.key), self.axes)

    def write(self, root: Value, new: Value) -> Value:
        """`root` with `new`, which has the window's shape, in it."""
        return ops.assign(root, permuted(new, inverse(self.axes)), key=self.key)
