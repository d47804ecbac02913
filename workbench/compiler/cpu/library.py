"""The kernels' machine code: compiled on first use, and kept on disk under a hash of its source."""

from __future__ import annotations

import ctypes
import functools
import hashlib
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, Protocol, TypeAlias

import llvmlite.binding as llvm
import numpy as np

from workbench.compiler import cache
from workbench.compiler.compile_lock import compiling
from workbench.compiler.cpu import ir, processor
from workbench.compiler.cpu.scipy_calls import link_scipy
from workbench.compiler.notice import notice

#: The modules that kernels are made from. A change in one makes new names on disk.
_SOURCES = (
    "abi ir *_math complex_lanes scipy_calls expressions nests unrolled tape tiles blas library "
    "runtime/* routines/* ../loops ../../derivatives/sparse/search_kernel"
)


class VectorKernel(Protocol):
    """A kernel that writes itself in LLVM's IR. Its `repr` must tell it from all others."""

    def write(self, code: ir.Code) -> None: ...


class UserFunction(NamedTuple):
    """A kernel that applies a user's scalar function, whose code the disk cache cannot know."""

    function: Any
    #: Of the result, and then of the operands.
    dtypes: tuple[np.dtype, ...]


#: A hashable description, from which the code is made.
Kernel: TypeAlias = VectorKernel | UserFunction


def _new_machine(effort: int = 2) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(
        *processor.target(), effort, relocation, "jitdefault", jit=True
    )


#: For compiling. An execution engine owns its machine, and so needs a new one.
_machine = functools.cache(_new_machine)


@functools.cache
@compiling()
def _toolchain() -> bytes:
    """A hash of all that a kernel's machine code depends on, other than its description."""
    folder = Path(__file__).parent
    paths = [path for each in _SOURCES.split() for path in sorted(folder.glob(f"{each}.py"))]
    target = llvm.llvm_version_info, llvm.get_process_triple(), processor.target()
    python = object.__basicsize__, tuple.__basicsize__  # `walk` reads CPython's objects.
    sources = b"".join(path.read_bytes() for path in paths)
    return hashlib.sha256(sources + repr((target, python)).encode()).digest()


def _symbol(kernel: Kernel) -> str:
    return "kernel_" + hashlib.sha256(_toolchain() + repr(kernel).encode()).hexdigest()[:32]


def is_on_disk(kernel: Kernel) -> bool:
    return cache.has(_symbol(kernel))


def assembly(kernel: VectorKernel, symbol: str = "kernel") -> str:
    """The text of the kernel in LLVM's IR."""
    kernel.write(code := ir.Code(symbol, getattr(kernel, "words", 0)))
    code.finish()
    return str(code.module)


def optimised(kernel: VectorKernel, symbol: str) -> tuple[Any, Any]:
    """A target machine, and the module for it. That is in vectors already, so it needs few passes.

    One that `is_brief` spends no time in loops of its own, and is compiled in a fifth of the time.
    """
    machine = _machine(0 if getattr(kernel, "is_brief", False) else 2)
    module = llvm.parse_assembly(assembly(kernel, symbol))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # puts each `Variable` in a register
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine, module


def _object_code(kernel: VectorKernel, symbol: str) -> bytes:
    machine, module = optimised(kernel, symbol)
    return machine.emit_object(module)


class Library:
    """Kernels in memory. Their code is freed with the library."""

    def __init__(self) -> None:
        self._addresses: dict[Kernel, int] = {}
        self._engine: Any = None
        #: The users' functions, whose code Numba holds.
        self._cfuncs: list[Any] = []

    def address(self, kernel: Kernel) -> int:
        """The address of the kernel's code, which is loaded or compiled if need be."""
        if (address := self._addresses.get(kernel)) is None:
            with compiling():
                address = self._addresses.get(kernel) or self._load(kernel)
                self._addresses[kernel] = address
        return address

    def _load(self, kernel: Kernel) -> int:
        if isinstance(kernel, UserFunction):
            from workbench.compiler.cpu.user_functions import compiled

            self._cfuncs.append(cfunc := compiled(*kernel))
            return cfunc.address
        code = cache.read(symbol := _symbol(kernel))
        if code is None:
            began = perf_counter()
            cache.write(symbol, code := _object_code(kernel, symbol))
            notice.count(perf_counter() - began)
        if self._engine is None:
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine())
        if not self._engine.get_function_address(symbol):
            link_scipy(code)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        return self._engine.get_function_address(symbol)


#: The kernels that hold no shapes, and so serve all plans. They are few, and are never freed,
#: since the pool's threads run some until the process ends.
_shared = Library()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_shared))
address = _shared.address
