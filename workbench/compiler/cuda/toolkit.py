"""Compiles a kernel to PTX, which takes no GPU. Only here is Numba's real CUDA target used."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import re
import threading
import types
from pathlib import Path
from typing import Any

import numpy as np

from workbench.compiler import cache
from workbench.compiler.cuda.launch import Kernel
from workbench.compiler.cuda.scalars import LIBDEVICE
from workbench.compiler.devices import INSTALL, DeviceError
from workbench.core.errors import UnsupportedError

_lock = threading.Lock()


def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


@functools.cache
def check() -> str:
    """Raise unless kernels can be compiled. Give all but its source that their PTX depends on."""
    if _version("numba-cuda") is None:
        raise DeviceError("CUDA kernels are compiled by numba-cuda, which is missing.", INSTALL)
    if not hasattr(np, "row_stack"):  # numba-cuda looks for it, and NumPy 2.5 has dropped it.
        np.row_stack = np.vstack  # type: ignore[attr-defined]  # noqa: NPY201
    from numba import config

    if config.ENABLE_CUDASIM:
        raise DeviceError(
            "NUMBA_ENABLE_CUDASIM is set, so Numba cannot compile for a GPU.",
            'Unset it: device="cuda-sim" does not need it.',
        )
    from numba.cuda.cudadrv import nvvm

    if not nvvm.is_available():
        raise DeviceError("CUDA kernels are compiled by NVVM, which is missing.", INSTALL)
    versions = [_version(name) for name in ("numba-cuda", "numba", "nvidia-nvvm")]
    return repr((versions, nvvm.NVVM().get_version(), Path(__file__).read_bytes()))


def _compiled(kernel: Kernel, capability: tuple[int, int]) -> str:
    import numba
    from numba import cuda
    from numba.cuda import dispatcher, libdevice

    names: dict[str, Any] = {
        name + end: getattr(libdevice, name + end) for name in LIBDEVICE for end in ("", "f")
    }
    names |= {"np": np, "cuda": cuda, "device_function": cuda.jit(device=True)}
    names |= {"__name__": "workbench", **dict(kernel.functions)}
    exec(compile(kernel.source, "<CUDA kernel>", "exec"), names)
    # Numba cannot store through a pointer to booleans.
    stored = (np.dtype(np.uint8) if dtype.kind == "b" else dtype for dtype in kernel.dtypes)
    signature = numba.void(*(numba.types.CPointer(numba.from_dtype(dtype)) for dtype in stored))
    # For a device function Numba would ask the GPU, and there need be none.
    target = types.SimpleNamespace(compute_capability=capability)
    with _lock:
        asking, dispatcher.get_current_device = dispatcher.get_current_device, lambda: target
        try:
            return cuda.compile_ptx(names["kernel"], signature, cc=capability)[0]
        finally:
            dispatcher.get_current_device = asking


@functools.lru_cache(maxsize=1024)
def ptx(kernel: Kernel, capability: tuple[int, int]) -> str:
    content = repr((check(), capability, kernel.source, kernel.dtypes))
    if kernel.functions:  # Their code is not in the source, so the disk cannot know them.
        try:
            return _compiled(kernel, capability)
        except Exception as error:
            names = " or ".join(function.__name__ for _, function in kernel.functions)
            raise UnsupportedError(
                f"Numba cannot compile the scalar function {names} for a GPU.",
                "Keep it to arithmetic, `if`, loops and the functions of `math`.",
            ) from error
    name = f"kernel_{hashlib.sha256(content.encode()).hexdigest()[:32]}.ptx"
    if (code := cache.read(name)) is None:
        cache.write(name, code := _compiled(kernel, capability).encode())
    return code.decode()


def entry(code: str) -> str:
    """The kernel's name in its PTX."""
    return re.findall(r"\.entry\s+([\w$]+)", code)[0]
