"""All that a plan asks of a device. `gpu` has it for CuPy, and `simulator` for NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

import numpy as np

from workbench.compiler.cuda.launch import Geometry, Kernel
from workbench.compiler.program import View

#: An array in C order on the device, and a number of bytes into it.
Place: TypeAlias = tuple[Any, int]
#: ``start(blocks, threads, places)`` launches a kernel with a pointer to each place.
Start: TypeAlias = Callable[[int, int, Sequence[Place]], None]


class Runtime(Protocol):
    #: The module whose arrays lie on the device: CuPy or NumPy.
    xp: Any
    geometry: Geometry

    def active(self) -> AbstractContextManager[None]:
        """The context in which to call the other methods."""

    def put(self, array: Any) -> Any:
        """The array on the device and in C order. It is copied only if it is not."""

    def get(self, array: Any) -> np.ndarray:
        """The array on the host."""

    def result(self, array: Any) -> Any:
        """The array as the user gets it."""

    def array(self, place: Place, view: View) -> Any:
        """The array whose first element is at `place`, with the layout of `view`."""

    def load(self, kernel: Kernel) -> Start:
        """Make a kernel ready to launch."""
