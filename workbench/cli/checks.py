"""The checks of ``workbench doctor``. Each yields its findings, or raises."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

import workbench as wb
from workbench.compiler import cache, devices
from workbench.core.errors import install_hint

_DISTRIBUTION = "ad-workbench"
_VECTOR_FEATURES = ("sse2", "sse4.2", "avx", "avx2", "fma", "avx512f", "neon")


class Finding(NamedTuple):
    subject: str
    text: str
    is_fault: bool = False


Findings = Iterator[Finding]


def installed_version(distribution: str = _DISTRIBUTION) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _requirements() -> dict[str, list[str]]:
    """The packages that each extra names, and under "" those that Workbench always needs."""
    groups: dict[str, list[str]] = {"": []}
    for requirement in metadata.requires(_DISTRIBUTION) or ():
        extra = re.search(r"""extra == ['"]([\w-]+)""", requirement)
        groups.setdefault(extra[1] if extra else "", []).append(
            re.split(r"[^\w.-]", requirement)[0]
        )
    return groups


def versions() -> Findings:
    yield Finding("Python", f"{platform.python_version()} at {sys.executable}")
    yield Finding("system", platform.platform())
    version = installed_version()
    yield Finding("Workbench", f"{version or 'not installed, but'} at {Path(wb.__file__).parent}")
    for extra, names in _requirements().items() if version else ():
        found = {name: installed_version(name) for name in names}
        present = ", ".join(f"{name} {number}" for name, number in found.items() if number)
        missing = ", ".join(name for name, number in found.items() if not number)
        text = f"{present}; lacks {missing}" if present and missing else present or "not installed"
        yield Finding(f"{extra} extra" if extra else "needs", text, bool(missing and not extra))


def blas() -> Findings:
    import scipy.linalg  # noqa: F401  (It loads SciPy's BLAS.)
    from threadpoolctl import threadpool_info

    from workbench.compiler.cpu.blas import _from_numpy, address

    loaded = [each for each in threadpool_info() if each["user_api"] == "blas"]
    for name in ("NumPy", "SciPy"):
        package = import_module(name.lower())
        built = package.show_config("dicts")["Build Dependencies"]["blas"]
        # A wheel brings its own, in numpy.libs or numpy/.dylibs. Other builds share the system's.
        home = os.path.realpath(package.__path__[0])
        own = [each for each in loaded if each["filepath"].startswith(home)] or loaded
        texts = (f"{b['internal_api']} {b['version']}, threads: {b['num_threads']}" for b in own)
        yield Finding(name, "; ".join(texts) or f"{built['name']}, threads: unknown")
    for routine in ("sgemm", "dgemm", "dgetrf"):
        address(routine)
    yield Finding("plans", f"large products call {'NumPy' if _from_numpy('dgemm') else 'SciPy'}'s")


def threads() -> Findings:
    from workbench.compiler.cpu import processor

    yield Finding("cores", f"{processor._cores()} of {os.cpu_count()} may be used")
    yield Finding("a plan", str(processor.threads()))


def target() -> Findings:
    import llvmlite.binding as llvm

    from workbench.compiler.cpu import processor

    name, features = processor.target()
    wanted = [feature[1:] for feature in features.split(",") if feature.startswith("+")]
    yield Finding("this one", f"{llvm.get_host_cpu_name()} ({platform.machine()})")
    yield Finding("compiled for", f"{name}, by LLVM {'.'.join(map(str, llvm.llvm_version_info))}")
    sets = ", ".join(feature for feature in _VECTOR_FEATURES if feature in wanted)
    yield Finding("vectors", f"{8 * processor.registers()[1]} bits" + (sets and f": {sets}"))
    host = llvm.get_host_cpu_features()
    if lacking := [feature for feature in wanted if not host.get(feature, True)]:
        fault = f"this processor lacks {', '.join(lacking)}. Unset NUMBA_CPU_FEATURES."
        yield Finding("features", fault, True)


def kernel_cache() -> Findings:
    folder = cache.folder()
    yield Finding("folder", str(folder))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"An empty file could be created even on a full disk.")
    except OSError as error:
        why = f"no ({error.strerror}), so each process compiles anew. Set WORKBENCH_CACHE_DIR."
        yield Finding("writable", why, True)
    else:
        yield Finding("writable", "yes")
    sizes = [path.stat().st_size for path in folder.glob("kernel_*")]
    yield Finding("kernels", f"{len(sizes):,} in {sum(sizes) / 1000:,.0f} kB")


def _compiled_gradient(device: str) -> Finding:
    x, w = np.sin(np.arange(320.0)).reshape(40, 8), np.cos(np.arange(24.0)).reshape(8, 3)
    exact = x.T @ (1 - np.tanh(x @ w) ** 2)
    gradient = wb.jit(wb.grad(lambda w, x: np.sum(np.tanh(x @ w))), device=device)
    first = wb.to_numpy(gradient(w, x))
    gradient.optimize(w, x)
    error = np.abs(np.stack([first, wb.to_numpy(gradient(w, x))]) - exact).max()
    is_right = bool(error < 1e-10)
    text = f"{'right' if is_right else 'wrong'}: {error:.0e} from the closed form"
    return Finding("gradient", text, not is_right)


def compiler() -> Findings:
    import_module("numba")  # With its kernels in the cache, a broken Numba would pass.
    yield _compiled_gradient("cpu")


def _driver() -> str:
    try:
        library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return "none found"
    library.cuDriverGetVersion(ctypes.byref(version := ctypes.c_int()))
    return f"for CUDA {version.value // 1000}.{version.value % 1000 // 10}"


def cuda() -> Findings:
    """A missing GPU is not a fault. An installed extra that does not work is."""
    yield Finding("driver", _driver())
    if not find_spec("cupy"):
        yield Finding("extra", f"not installed (no CuPy). {install_hint('cuda')}")
        return
    import cupy

    yield Finding("extra", f"CuPy {cupy.__version__}")
    try:
        count, why = cupy.cuda.runtime.getDeviceCount(), "check CUDA_VISIBLE_DEVICES"
    except RuntimeError as error:
        count, why = 0, str(error)
    if not count:
        yield Finding("GPU", f"none: {why}")
        return
    for number in range(count):
        gpu = cupy.cuda.runtime.getDeviceProperties(number)
        size, capability = gpu["totalGlobalMem"] / 2**30, f"{gpu['major']}.{gpu['minor']}"
        yield Finding(f"GPU {number}", f"{gpu['name'].decode()}, {size:.0f} GiB, sm {capability}")
    devices.check_device("cuda")
    yield _compiled_gradient("cuda")
