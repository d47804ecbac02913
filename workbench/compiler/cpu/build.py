"""Compiles a kernel's source with Numba. Imported only when the cache does not have the kernel."""

from __future__ import annotations

import math
import re
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np

from workbench.compiler import scalar_math
from workbench.compiler.cpu import intrinsics
from workbench.compiler.cpu.kernels import NumbaKernel

# What the C library offers in every process. Code that needs more cannot be loaded without Numba.
_ALWAYS_THERE = re.compile(
    r"llvm\..*|mem(cpy|set|move)|(a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(2|10|1p)?|pow|cbrt|hypot"
    r"|erfc?|[lt]gamma|fmod|floor|ceil|trunc|rint|sqrt|fabs|copysign|nextafter)f?"
)


def compile_source(kernel: NumbaKernel) -> Any:
    """The kernel as a Numba `cfunc`."""
    names = {"np": np, "math": math, **vars(intrinsics)}
    if kernel.scalar:
        inline = numba.njit(
            error_model="numpy", forceinline=True, _nrt=False, no_cpython_wrapper=True
        )
        names |= {name: inline(f) for name, f in scalar_math.functions(kernel.dtypes[-1]).items()}
    names["function"] = getattr(kernel.scalar, "function", None)
    exec(compile(kernel.source(), f"<{kernel.kind} kernel>", "exec"), names)
    function: Any = names["kernel"]
    signature = numba.int64(*[numba.int64] * function.__code__.co_argcount)
    options = {"_nrt": names["function"] is not None, "forceinline": True}
    return numba.cfunc(signature, error_model="numpy", **options)(function)


def object_code(compiled: Any, symbol: str, machine: Any) -> bytes | None:
    """Machine code that exports the function as `symbol`, if it can stand alone."""
    module = llvm.parse_assembly(compiled.inspect_llvm())
    for function in module.functions:
        if function.name == compiled.native_name:
            function.name = symbol
        elif not function.is_declaration:
            function.linkage = "internal"
    for variable in module.global_variables:
        if not variable.is_declaration:
            variable.linkage = "internal"
    cleanup = llvm.create_new_module_pass_manager()
    cleanup.add_global_dead_code_eliminate_pass()
    cleanup.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    needs = [
        each.name for each in (*module.functions, *module.global_variables) if each.is_declaration
    ]
    return machine.emit_object(module) if all(map(_ALWAYS_THERE.fullmatch, needs)) else None
