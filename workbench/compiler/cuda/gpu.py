"""The runtime of device="cuda": CuPy's arrays, and PTX that CuPy launches.

Only a GPU can test this part, so it is kept thin: all planning is shared with the simulator.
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
from workbench.compiler.cuda.runtime import THREADS, Geometry, Kernel, Place, Runtime, Start
from workbench.compiler.cuda.toolkit import INSTALL, DeviceError
from workbench.compiler.program import View
from workbench.core.errors import TooLargeError

_NO_GPU = 'Without a GPU use device="cpu", or "cuda-sim" to run the same kernels in a simulator.'
_lock = threading.Lock()


def check() -> None:
    """Raise unless there is a GPU, and all that it takes to run kernels on it."""
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            'device="cuda" needs CuPy, which cannot be imported.', f"{INSTALL}\n{_NO_GPU}"
        ) from error
    try:
        fault = "" if cupy.cuda.runtime.getDeviceCount() else "none is visible"
    except RuntimeError as error:
        fault = str(error).rstrip(".")
    if "driver" in fault.lower():
        raise DeviceError(
            f'device="cuda" needs an NVIDIA driver for CUDA 13, and found none: {fault}.',
            f"Install the driver; nvidia-smi should then list the GPU.\n{_NO_GPU}",
        )
    if fault:
        raise DeviceError(
            f'device="cuda" found no GPU: {fault}.',
            f"Check nvidia-smi and CUDA_VISIBLE_DEVICES.\n{_NO_GPU}",
        )
    toolkit.check()


@functools.cache
def _folder() -> str:
    """CuPy loads PTX only from a file, and may read that again for as long as Python runs."""
    folder = tempfile.mkdtemp(prefix="workbench-ptx-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


class Gpu(Runtime):
    """The GPU that is CuPy's current one when this is made."""

    geometry = Geometry(threads=THREADS, max_blocks=65_535)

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

    def get(self, array: Any) -> np.ndarray:
        return array.get()

    def result(self, array: Any) -> Any:
        return array

    def array(self, place: Place, view: View) -> Any:
        return self.xp.ndarray(view.shape, view.dtype, place[0].data + place[1], view.byte_strides)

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
