"""The kernels' machine code: compiled on first use, and kept on disk by content.

Numba's own cache goes by source file, which generated kernels do not have, and takes milliseconds
for each function that it loads. A cache that cannot be read or written costs only time.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import tempfile
import threading
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from workbench.compiler.cpu import kernels
from workbench.compiler.program import Kernel

_DIGEST_SIZE = hashlib.sha256().digest_size
_lock = threading.RLock()
_addresses: dict[Kernel, int] = {}
_by_symbol: dict[str, int] = {}
_kept_alive: list[Any] = []


def cache_folder() -> Path:
    if chosen := os.environ.get("WORKBENCH_CACHE_DIR"):
        return Path(chosen)
    base = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    return Path(base or os.path.expanduser("~/.cache"), "workbench")


@functools.cache
def _processor() -> tuple[str, str]:
    """The name and features of the processor to compile for, which Numba's variables can set."""
    name = os.environ.get("NUMBA_CPU_NAME")
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if name == "generic" else None)
    if features is None:
        features = llvm.get_host_cpu_features().flatten()
    return name or llvm.get_host_cpu_name(), features


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = _processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(name, features, 3, relocation, "jitdefault", jit=True)


@functools.cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())


@functools.cache
def _toolchain() -> bytes:
    """Everything but its source that a kernel's machine code depends on."""
    folder = Path(__file__).parent
    files = [
        (folder / name).read_text("utf-8")
        for name in ("build.py", "intrinsics.py", "vector_math.py")
    ]
    versions = [
        importlib.metadata.version("numba"),
        llvm.llvm_version_info,
        llvm.get_process_triple(),
    ]
    return hashlib.sha256(repr((files, versions, _processor())).encode()).digest()


def _seal(symbol: str, code: bytes) -> bytes:
    return hashlib.sha256(symbol.encode() + code).digest()


def _read(symbol: str) -> bytes | None:
    try:
        content = (cache_folder() / symbol).read_bytes()
    except OSError:
        return None
    code = content[_DIGEST_SIZE:]
    return code if content[:_DIGEST_SIZE] == _seal(symbol, code) else None


def _write(symbol: str, code: bytes) -> None:
    with contextlib.suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_folder()) as scratch:
            whole = Path(scratch, symbol)
            whole.write_bytes(_seal(symbol, code) + code)
            whole.replace(cache_folder() / symbol)


def _load(kernel: Kernel) -> int:
    source = kernels.source(kernel)
    symbol = "kernel_" + hashlib.sha256(_toolchain() + source.encode()).hexdigest()[:32]
    is_users = getattr(kernel.scalar, "function", None) is not None
    if symbol in _by_symbol:
        return _by_symbol[symbol]
    code = None if is_users else _read(symbol)
    if code is None:
        from workbench.compiler.cpu import build

        compiled = build.compile_source(kernel, source)
        code = None if is_users else build.object_code(compiled, symbol, _machine())
        if code is None:
            _kept_alive.append(compiled)
            return compiled.address
        _write(symbol, code)
    if not _engine().get_function_address(symbol):  # An interrupt may have come just after this.
        _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    return _by_symbol.setdefault(symbol, _engine().get_function_address(symbol))


def address(kernel: Kernel) -> int:
    """Where the kernel's code lies in this process."""
    if kernel not in _addresses:
        with _lock:
            _addresses[kernel] = _addresses.get(kernel) or _load(kernel)
    return _addresses[kernel]
