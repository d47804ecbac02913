"""The kernels' machine code: compiled on first use, and kept on disk under a hash of its source."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib.metadata
import os
import sys
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import llvmlite.binding as llvm

from workbench.compiler import cache
from workbench.compiler.compile_lock import compiling
from workbench.compiler.cpu import ir, processor
from workbench.compiler.cpu.abi import NumbaKernel
from workbench.compiler.cpu.scipy_calls import link_scipy
from workbench.compiler.kernel_source import specialised_source

#: The modules that each kind of kernel is made from. A change in one makes new names on disk.
_NUMBA_SOURCES = "abi by_numba/*"
_VECTOR_SOURCES = (
    "abi ir *_math complex_lanes scipy_calls expressions nests unrolled tape tiles library ../loops"
)


class VectorKernel(Protocol):
    """A kernel that writes itself in LLVM's IR. Its `repr` must tell it from all others."""

    def write(self, code: ir.Code) -> None: ...


#: A hashable description, from which the code is made.
Kernel: TypeAlias = VectorKernel | NumbaKernel


def _new_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(*processor.target(), 2, relocation, "jitdefault", jit=True)


#: For compiling. An execution engine owns its machine, and so needs a new one.
_machine = functools.cache(_new_machine)


@functools.cache
@compiling()
def _toolchain(by_numba: bool) -> bytes:
    """A hash of all that a kernel's machine code depends on, other than its description."""
    patterns = (_NUMBA_SOURCES if by_numba else _VECTOR_SOURCES).split()
    paths = [path for each in patterns for path in sorted(Path(__file__).parent.glob(f"{each}.py"))]
    version = importlib.metadata.version("numba") if by_numba else None
    target = llvm.llvm_version_info, llvm.get_process_triple(), processor.target()
    python = object.__basicsize__, tuple.__basicsize__  # `walk` reads CPython's objects.
    sources = b"".join(path.read_bytes() for path in paths)
    return hashlib.sha256(sources + repr((version, target, python)).encode()).digest()


def _symbol(kernel: Kernel) -> str:
    content = _toolchain(isinstance(kernel, NumbaKernel)) + repr(kernel).encode()
    return "kernel_" + hashlib.sha256(content).hexdigest()[:32]


def is_on_disk(kernel: Kernel) -> bool:
    return cache.has(_symbol(kernel))


def assembly(kernel: VectorKernel, symbol: str = "kernel") -> str:
    """The text of the kernel in LLVM's IR."""
    kernel.write(code := ir.Code(symbol, processor.has_fma()))
    code.finish()
    return str(code.module)


@compiling()
def _numba() -> Any:
    from workbench.compiler.cpu.by_numba import build

    return build


def python_source(kernel: NumbaKernel) -> str:
    """The Python that Numba compiles, after the constants that it is specialised to."""
    return specialised_source(_numba().function_of(kernel))


def _object_code(kernel: VectorKernel, symbol: str) -> bytes:
    """The kernel is in vectors already, so it needs few of LLVM's passes."""
    machine, module = _machine(), llvm.parse_assembly(assembly(kernel, symbol))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # puts each `Variable` in a register
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)


@functools.cache
def _announce_once() -> None:
    if not os.environ.get("WORKBENCH_QUIET") and sys.stderr is not None:
        message = "Workbench is compiling kernels; they are kept for later runs."
        print(message, file=sys.stderr, flush=True)


class Library:
    """Kernels in memory. Their code is freed with the library."""

    def __init__(self) -> None:
        self._addresses: dict[Kernel, int] = {}
        self._engine: Any = None
        #: The kernels whose code Numba holds, since it cannot be loaded without Numba.
        self._cfuncs: list[Any] = []

    def address(self, kernel: Kernel) -> int:
        """The address of the kernel's code, which is loaded or compiled if need be."""
        if (address := self._addresses.get(kernel)) is None:
            with compiling():
                address = self._addresses.get(kernel) or self._load(kernel)
                self._addresses[kernel] = address
        return address

    def _load(self, kernel: Kernel) -> int:
        if isinstance(kernel, NumbaKernel) and kernel.calls_user:
            return self._held_by_numba(kernel)
        code = cache.read(symbol := _symbol(kernel))
        if code is None:
            if isinstance(kernel, NumbaKernel):
                _announce_once()
                code = _numba().object_code(kernel, symbol, _machine())
                if code is None:
                    return self._held_by_numba(kernel)
            else:
                code = _object_code(kernel, symbol)
            cache.write(symbol, code)
        if self._engine is None:
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine())
        if not self._engine.get_function_address(symbol):
            link_scipy(code)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        return self._engine.get_function_address(symbol)

    def _held_by_numba(self, kernel: NumbaKernel) -> int:
        self._cfuncs.append(cfunc := _numba().compiled(kernel))
        return cfunc.address


#: The kernels that hold no shapes, and so serve all plans. They are few, and are never freed,
#: since the pool's threads run some until the process ends.
_shared = Library()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_shared))
address = _shared.address
