"""Compiles a kernel to PTX, which takes no GPU. Only here is Numba's real CUDA target used."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import re
import threading
from pathlib import Path
from typing import Any

import numpy as np

from workbench.compiler import cache
from workbench.compiler.cuda.runtime import Kernel
from workbench.compiler.cuda.scalars import LIBDEVICE
from workbench.core.errors import UnsupportedError, WorkbenchError, install_hint

INSTALL = install_hint("cuda")
_lock = threading.Lock()


class DeviceError(WorkbenchError, RuntimeError):
    """A GPU, its driver or a package that it takes is missing."""


def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


@functools.cache
def check() -> str:
    """Raise unless kernels can be compiled. Give the versions that their PTX depends on."""
    if _version("numba-cuda") is None:
        raise DeviceError("CUDA kernels are compiled by numba-cuda, which is missing.", INSTALL)
    if np.lib.NumpyVersion(np.__version__) >= "2.5.0.dev0":
        raise DeviceError(
            f"numba-cuda, which compiles CUDA kernels, cannot load with NumPy {np.__version__}.",
            'Run `pip install "numpy<2.5"`.',
        )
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
    from numba.cuda import libdevice

    names: dict[str, Any] = {
        name + end: getattr(libdevice, name + end) for name in LIBDEVICE for end in ("", "f")
    }
    names |= {"cuda": cuda, "device_function": cuda.jit(device=True, inline="always")}
    # Numba cannot store through a pointer to booleans.
    stored = (np.dtype(np.uint8) if dtype.kind == "b" else dtype for dtype in kernel.dtypes)
    signature = numba.void(*(numba.types.CPointer(numba.from_dtype(dtype)) for dtype in stored))
    with _lock:
        return cuda.compile_ptx(kernel.define(names), signature, cc=capability)[0]


@functools.lru_cache(maxsize=1024)
def ptx(kernel: Kernel, capability: tuple[int, int]) -> str:
    content = repr((check(), capability, kernel.source, kernel.dtypes))
    if kernel.functions:  # Their code is not in the source, so it cannot be cached on disk.
        try:
            return _compiled(kernel, capability)
        except Exception as error:
            from numba import cuda

            names = " or ".join(function.__name__ for _, function in kernel.functions)
            if not cuda.is_available():  # For a function that a kernel calls, Numba asks the GPU.
                raise DeviceError(
                    f"Numba needs a GPU to compile the scalar function {names} to PTX.",
                    "Read the kernel's CUDA source, which needs none.",
                ) from error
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
