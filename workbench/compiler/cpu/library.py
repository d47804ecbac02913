"""The kernels' machine code: compiled on first use, and kept on disk by content."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib.metadata
import os
import sys
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from workbench.compiler import cache
from workbench.compiler.cpu import ir, processor
from workbench.compiler.cpu.exclusive import compiling
from workbench.compiler.cpu.kernels import NumbaKernel

#: A `NumbaKernel`, or a description that can ``write`` itself into an `ir.Code`.
Kernel = Any

_WRITERS = ("ir", "vector_math", "expressions", "nests", "unrolled", "tiles", "library")


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(*processor.target(), 2, relocation, "jitdefault", jit=True)


_shared_machine = functools.cache(_machine)


@functools.cache
@compiling()
def _toolchain(by_numba: bool) -> bytes:
    """Everything but its description that a kernel's machine code depends on."""
    names = ("build", "intrinsics", "../scalar_math") if by_numba else (*_WRITERS, "../loops")
    files = [(Path(__file__).parent / f"{name}.py").read_bytes() for name in names]
    version = importlib.metadata.version("numba") if by_numba else None
    target = llvm.llvm_version_info, llvm.get_process_triple(), processor.target()
    return hashlib.sha256(repr((files, version, target)).encode()).digest()


def _symbol(kernel: Kernel) -> str:
    by_numba = type(kernel) is NumbaKernel
    content = kernel.source() if by_numba else repr(kernel)
    return "kernel_" + hashlib.sha256(_toolchain(by_numba) + content.encode()).hexdigest()[:32]


def is_on_disk(kernel: Kernel) -> bool:
    return cache.has(_symbol(kernel))


def assembly(kernel: Kernel, symbol: str = "kernel") -> str:
    """A kernel that is not Numba's, in LLVM's assembly."""
    kernel.write(code := ir.Code(processor.has_fma()))
    return code.module(symbol)


def _compiled(kernel: Kernel, symbol: str) -> bytes:
    machine, module = _shared_machine(), llvm.parse_assembly(assembly(kernel, symbol))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)


@functools.lru_cache(maxsize=64)
def _by_numba(kernel: NumbaKernel) -> Any:
    from workbench.compiler.cpu import build

    return build.compile_source(kernel)


@functools.cache
def _say_that_it_compiles() -> None:
    if not os.environ.get("WORKBENCH_QUIET") and sys.stderr is not None:
        print(
            "Workbench is compiling kernels; they are kept for later runs.",
            file=sys.stderr,
            flush=True,
        )


class Library:
    """Kernels in memory. Their code is freed with the library."""

    def __init__(self) -> None:
        self._addresses: dict[Kernel, int] = {}
        self._engine: Any = None
        #: What Numba compiled and holds.
        self._kept: list[Any] = []

    def address(self, kernel: Kernel) -> int:
        """Where the kernel's code lies."""
        if (address := self._addresses.get(kernel)) is None:
            with compiling():
                address = self._addresses[kernel] = self._addresses.get(kernel) or self._load(
                    kernel
                )
        return address

    def _keep(self, compiled: Any) -> int:
        self._kept.append(compiled)
        return compiled.address

    def _load(self, kernel: Kernel) -> int:
        if is_of_a_user(kernel):
            return self._keep(_by_numba(kernel))
        code = cache.read(symbol := _symbol(kernel))
        if code is None:
            if type(kernel) is NumbaKernel:
                _say_that_it_compiles()
                from workbench.compiler.cpu.build import object_code

                code = object_code(compiled := _by_numba(kernel), symbol, _shared_machine())
                if code is None:
                    return self._keep(compiled)
            else:
                code = _compiled(kernel, symbol)
            cache.write(symbol, code)
        if self._engine is None:
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        if not self._engine.get_function_address(symbol):
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        return self._engine.get_function_address(symbol)


def is_of_a_user(kernel: Kernel) -> bool:
    return type(kernel) is NumbaKernel and getattr(kernel.scalar, "function", None) is not None


#: The kernels that know no shapes. There are only so many, and threads may run them to the end.
_shared = Library()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_shared))
address = _shared.address
