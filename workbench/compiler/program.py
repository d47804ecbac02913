"""A planned graph as plain data: buffers, strided views of them, and steps that run kernels."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from workbench.core.graph import Node
from workbench.core.op import Shape


@dataclass(eq=False)
class Buffer:
    """A piece of memory. Unless one of the fields says otherwise, it lies in the arena."""

    nbytes: int
    #: The position, among the arguments and then the results, of the array that holds it.
    external: int | None = None
    constant: np.ndarray | None = None
    #: For the current row of a scan's sequence: the buffer that it moves through.
    inside: Buffer | None = None


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True, eq=False)
class View:
    """An array in a buffer. The offset and strides count elements."""

    buffer: Buffer
    dtype: np.dtype
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def new(cls, shape: Shape, dtype: np.dtype, **buffer: Any) -> View:
        nbytes = math.prod(shape) * dtype.itemsize
        return cls(Buffer(nbytes, **buffer), dtype, shape, dense_strides(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or step == dense for size, step, dense in axes)

    def restrided(self, shape: Shape, offset: int, strides: Shape) -> View:
        return replace(self, shape=shape, strides=strides, offset=self.offset + offset)


class Axis(NamedTuple):
    """A loop over several views at once: its length, and each view's stride along it."""

    size: int
    strides: tuple[int, ...]


class Kernel(NamedTuple):
    """Names a kernel for the back end to supply. It holds no shape, so that graphs share it."""

    kind: str
    dtypes: tuple[np.dtype, ...] = ()
    #: The operator's `Map` or `Fold`, and the variant of the loop.
    scalar: Any = None
    variant: str = ""


@dataclass(eq=False)
class Step:
    """Run a kernel on views, the first of which it writes, once for each turn of `outer`."""

    kernel: Kernel
    views: tuple[View, ...] = ()
    arguments: tuple[int, ...] = ()
    outer: tuple[Axis, ...] = ()
    #: The step to go on with, for a kernel that jumps.
    target: int = 0
    #: The operator, for a step that can fail or that Python must do.
    node: Node | None = None


@dataclass
class Program:
    arguments: int
    steps: list[Step] = field(default_factory=list)
    #: Each is dense, and alone in an external buffer.
    results: list[View] = field(default_factory=list)
    #: The first and last step of each loop, inner loops first.
    loops: list[tuple[int, int]] = field(default_factory=list)
