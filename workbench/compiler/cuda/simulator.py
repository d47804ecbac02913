"""The runtime of device="cuda-sim": NumPy's arrays, and kernels in Numba's CUDA simulator.

It uses the simulator's own class for kernels, so NUMBA_ENABLE_CUDASIM stays unset, and Numba's
real CUDA target goes on working beside it.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.simulator.kernel import FakeCUDAKernel

from workbench.compiler.cuda.runtime import Geometry, Kernel, Place, Runtime, Start
from workbench.compiler.cuda.scalars import LIBDEVICE

#: The simulator runs one kernel at a time.
_lock = threading.Lock()
#: Its threads wait at a barrier by spinning, so Python must switch between them more often than
#: every 5 ms, as it does by default.
_SWITCH_INTERVAL = 1e-5


class _Pointer:
    """A pointer into an array. Unlike a GPU's, it raises outside that array."""

    __slots__ = ("_items",)

    def __init__(self, place: Place, dtype: np.dtype) -> None:
        memory = place[0].reshape(-1).view(np.uint8)[place[1] :]
        self._items = memory[: len(memory) - len(memory) % dtype.itemsize].view(dtype)

    def __getitem__(self, position: int) -> Any:
        if position < 0:
            raise IndexError(f"A kernel read at {position}.")
        return self._items[position]

    def __setitem__(self, position: int, value: Any) -> None:
        if position < 0:
            raise IndexError(f"A kernel wrote at {position}.")
        self._items[position] = value


class _Cuda:
    """What a kernel knows as `cuda` during one launch: the simulator's, but for shared memory.

    In the simulator's own, two threads that declare an array at one moment can each get another.
    """

    def __init__(self) -> None:
        self.shared = self
        self._arrays: dict[int, np.ndarray] = {}

    def array(self, length: int, dtype: type) -> np.ndarray:
        """The one array for the caller's line. Blocks run one by one, so they can all use it."""
        return self._arrays.setdefault(sys._getframe(1).f_lineno, np.empty(length, dtype))

    def __getattr__(self, name: str) -> Any:
        return getattr(cuda, name)  # The simulator puts its own here while `_thread` runs.


def _thread(function: Any, *pointers: _Pointer) -> None:
    with np.errstate(all="ignore"):
        function(*pointers)


@contextlib.contextmanager
def _switching_often() -> Iterator[None]:
    before = sys.getswitchinterval()
    try:
        sys.setswitchinterval(_SWITCH_INTERVAL)
        yield
    finally:
        sys.setswitchinterval(before)


@functools.lru_cache(maxsize=4096)
def _defined(kernel: Kernel) -> Callable[..., None]:
    names: dict[str, Any] = {name + end: f for name, f in LIBDEVICE.items() for end in ("", "f")}
    return kernel.define(names | {"device_function": lambda f: f})


class Simulator(Runtime):
    #: Each of the simulator's threads is one of Python's, so few of them are the fastest.
    geometry = Geometry(threads=2, max_blocks=2)

    def load(self, kernel: Kernel) -> Start:
        function = _defined(kernel)
        context = _switching_often if "syncthreads" in kernel.source else contextlib.nullcontext

        def start(blocks: int, threads: int, places: Sequence[Place]) -> None:
            pointers = map(_Pointer, places, kernel.dtypes)
            with _lock, context():
                function.__globals__["cuda"] = _Cuda()
                FakeCUDAKernel(_thread, device=False)[blocks, threads](function, *pointers)

        return start
