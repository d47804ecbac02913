"""Lets kernels call SciPy's special functions, with no return to Python.

`scipy.special.cython_special` exports them as C functions of doubles, which need no interpreter
lock. So a compiled program gets the numbers that SciPy's ufuncs give.
"""

from __future__ import annotations

import ctypes
import functools
import re
from importlib import import_module

import llvmlite.binding as llvm
import numpy as np
import scipy
from llvmlite import ir

from workbench.compiler.cpu.ir import Lanes, for_each_lane
from workbench.core.dialect import SCIPY_FUNCTIONS

_PREFIX = "scipy_special_"
#: Cython adds a last argument to each function, a flag that only methods use.
_FLAG = ir.Constant(ir.IntType(32), 0)


def call_scipy(name: str, *operands: Lanes) -> Lanes:
    """Call the function once for each lane, in float64."""
    signature = ir.FunctionType(ir.DoubleType(), [*[ir.DoubleType()] * len(operands), _FLAG.type])
    function = operands[0].code.module.declare_intrinsic(_PREFIX + name, (), signature)
    wide = [x.astype(np.float64) for x in operands]
    return for_each_lane(function, wide, _FLAG).astype(operands[-1].dtype)


def _address(name: str, count: int) -> int:
    """Cython keeps each variant of a function in a capsule, which is named by its C signature."""
    signature = f"double ({'double, ' * count}int __pyx_skip_dispatch)".encode()
    is_valid, pointer = (
        ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((call, ctypes.pythonapi))
        for result, call in [
            (ctypes.c_int, "PyCapsule_IsValid"),
            (ctypes.c_void_p, "PyCapsule_GetPointer"),
        ]
    )
    variant = re.compile(rf"(__pyx_fuse_\d+)?{getattr(scipy.special, name).__name__}")
    for key, capsule in import_module("scipy.special.cython_special").__pyx_capi__.items():
        if variant.fullmatch(key) and is_valid(capsule, signature):
            return pointer(capsule, signature)
    raise ImportError(f"scipy.special.cython_special has no {name} for float64.")


@functools.cache
def _link(name: str) -> None:
    llvm.add_symbol(_PREFIX + name, _address(name, SCIPY_FUNCTIONS[name]))


def link_scipy(object_code: bytes) -> None:
    """Tell LLVM where the functions are that this code calls, before it is loaded."""
    for name in re.findall(_PREFIX.encode() + rb"(\w+)", object_code):
        _link(name.decode())
