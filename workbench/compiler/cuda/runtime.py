"""All that a plan asks of a device. `gpu` and `simulator` each have a subclass of `Runtime`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench.compiler.program import View

#: The most threads in a block, and so the length of each array in shared memory.
THREADS = 256
#: An address on the device: an array in C order, and an offset into it in bytes.
Place: TypeAlias = tuple[Any, int]
#: ``start(blocks, threads, places)`` launches a kernel with a pointer to each place.
Start: TypeAlias = Callable[[int, int, Sequence[Place]], None]


class Geometry(NamedTuple):
    """How kernels are launched. Each loops with the grid's size as its stride, so any will do."""

    #: A power of two, up to `THREADS`.
    threads: int
    max_blocks: int

    def blocks(self, work: int) -> int:
        """The blocks for a kernel that could keep `work` threads busy."""
        return max(1, min(-(-work // self.threads), self.max_blocks))


class Kernel(NamedTuple):
    """Python that defines ``kernel(*pointers)``, and any device functions that it calls."""

    source: str
    #: What each pointer points to.
    dtypes: tuple[np.dtype, ...]
    #: The user's scalar functions, with the names by which the source calls them.
    functions: tuple[tuple[str, Any], ...] = ()

    def define(self, names: dict[str, Any]) -> Any:
        """The function `kernel`, with these globals: `cuda` and the maths functions."""
        names = {"__name__": "workbench", "np": np, **names, **dict(self.functions)}
        # `compile` inherits this module's future import, so annotations are not evaluated.
        exec(compile(self.source, "<CUDA kernel>", "exec"), names)
        return names["kernel"]


class Runtime:
    """A device. By default its arrays are NumPy's."""

    #: The module whose arrays are on the device.
    xp: Any = np
    geometry: Geometry

    def active(self) -> AbstractContextManager[None]:
        """The context in which to call the other methods."""
        return nullcontext()

    def put(self, array: Any) -> Any:
        """The array on the device and in C order. It is copied only if it is not."""
        return self.xp.asarray(array, order="C")

    def get(self, array: Any) -> np.ndarray:
        """The array on the host."""
        return array

    def result(self, array: Any) -> Any:
        """The array as the user gets it."""
        return array if array.ndim else array[()]

    def array(self, place: Place, view: View) -> Any:
        """The array whose first element is at `place`, with the layout of `view`."""
        return np.ndarray(view.shape, view.dtype, *place, view.byte_strides)

    def load(self, kernel: Kernel) -> Start:
        """Make a kernel ready to launch."""
        raise NotImplementedError
