"""Compiles a `NumbaKernel` to machine code that can be loaded without Numba."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba

from workbench.compiler.cpu.abi import NumbaKernel
from workbench.compiler.cpu.by_numba import irregular, reach, small_matrices, threads, walk

# What the C library offers in every process. Code that needs more cannot be loaded without Numba.
_ALWAYS_THERE = re.compile(r"llvm\..*|mem(cpy|set|move)")


def function_of(kernel: NumbaKernel) -> Callable[..., int]:
    if kernel.scalar:
        return irregular.user_map(kernel.dtypes, kernel.scalar.function)
    named = vars(walk) | vars(threads) | vars(irregular) | vars(small_matrices) | vars(reach)
    function = named[kernel.kind]
    return function(*(x.type for x in kernel.dtypes)) if kernel.dtypes else function


@functools.lru_cache(maxsize=64)
def compiled(kernel: NumbaKernel) -> Any:
    """The kernel as a Numba `cfunc`."""
    function = function_of(kernel)
    signature = numba.int64(*[numba.int64] * function.__code__.co_argcount)
    # Only a user's function may need Numba's memory management. The rewrites are for arrays.
    options = {"_nrt": kernel.calls_user, "forceinline": True, "no_rewrites": True}
    return numba.cfunc(signature, error_model="numpy", **options)(function)


def object_code(kernel: NumbaKernel, symbol: str, machine: Any) -> bytes | None:
    """Machine code that exports the kernel as `symbol`, or None if it needs Numba to run."""
    cfunc = compiled(kernel)
    module = llvm.parse_assembly(cfunc.inspect_llvm())
    # With all else internal, what the function does not call is dropped, and is not needed.
    for function in module.functions:
        if function.name == cfunc.native_name:
            function.name = symbol
        elif not function.is_declaration:
            function.linkage = "internal"
    for variable in module.global_variables:
        if not variable.is_declaration:
            variable.linkage = "internal"
    cleanup = llvm.create_new_module_pass_manager()
    cleanup.add_global_dead_code_eliminate_pass()
    cleanup.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    needs = [x.name for x in (*module.functions, *module.global_variables) if x.is_declaration]
    return machine.emit_object(module) if all(map(_ALWAYS_THERE.fullmatch, needs)) else None
