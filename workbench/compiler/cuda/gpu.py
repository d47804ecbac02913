"""The runtime of device="cuda": CuPy's arrays, and PTX that CuPy launches.

This is the part that only a GPU can run, so it holds no logic that the simulator's twin could.
All work goes to CuPy's current stream, and so keeps its order with the user's own.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workbench.compiler.cuda import toolkit
from workbench.compiler.cuda.launch import THREADS, Geometry, Kernel
from workbench.compiler.cuda.runtime import Place, Start
from workbench.compiler.program import View
from workbench.core.errors import TooLargeError

_lock = threading.Lock()


@functools.cache
def _folder() -> str:
    """CuPy takes PTX from a file alone, and may read that again for as long as Python runs."""
    folder = tempfile.mkdtemp(prefix="workbench-ptx-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


class Gpu:
    """The GPU that is CuPy's current one when this is made."""

    geometry = Geometry(threads=THREADS, most_blocks=65_535)

    def __init__(self) -> None:
        import cupy
        import cupyx

        self.xp, self._errstate = cupy, cupyx.errstate
        device = cupy.cuda.Device()
        self._number = device.id
        self._capability = divmod(int(device.compute_capability), 10)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        try:
            # Left to itself, CuPy does not ask cuSOLVER whether a factorisation failed.
            with self.xp.cuda.Device(self._number), self._errstate(linalg="raise"):
                yield
        except self.xp.cuda.memory.OutOfMemoryError as error:
            raise TooLargeError(
                f"The GPU ran out of memory: {str(error).rstrip('.')}.",
                "Use a smaller batch, float32 or wb.checkpointed. No argument was changed.",
            ) from None

    def put(self, array: Any) -> Any:
        return self.xp.asarray(array, order="C")

    def get(self, array: Any) -> np.ndarray:
        return array.get()

    def result(self, array: Any) -> Any:
        return array

    def array(self, place: Place, view: View) -> Any:
        strides = tuple(step * view.dtype.itemsize for step in view.strides)
        return self.xp.ndarray(view.shape, view.dtype, place[0].data + place[1], strides)

    def load(self, kernel: Kernel) -> Start:
        ptx = toolkit.ptx(kernel, self._capability)
        with _lock:
            path = Path(_folder(), f"{hashlib.sha256(ptx.encode()).hexdigest()}.ptx")
            if not path.exists():
                path.write_text(ptx)
        function = self.xp.RawModule(path=str(path)).get_function(toolkit.entry(ptx))

        def start(blocks: int, threads: int, places: Sequence[Place]) -> None:
            # CuPy passes a Python int by value in 64 bits, which is how a kernel takes a pointer.
            function((blocks,), (threads,), tuple(x.data.ptr + offset for x, offset in places))

        return start
