"""Finds the routines of BLAS and LAPACK, and hands large matrix products to BLAS."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from workbench.compiler.compile_lock import compiling
from workbench.compiler.cpu.ir import Code, Function
from workbench.compiler.program import Step, View

_ROUTINES = {"f": "sgemm", "d": "dgemm", "F": "cgemm", "D": "zgemm"}
_ZERO_AND_ONE = {np.dtype(kind): np.array([0, 1], kind) for kind in _ROUTINES}


def _from_numpy(routine: str) -> int | None:
    """The OpenBLAS in NumPy's wheels. SciPy's is another, whose threads would compete with it."""
    try:
        extension = ctypes.CDLL(np._core._multiarray_umath.__file__)  # type: ignore[attr-defined]
        return ctypes.cast(extension[f"scipy_{routine}_64_"], ctypes.c_void_p).value
    except (AttributeError, OSError):
        return None


def _from_scipy(routine: str) -> int:
    with compiling():
        from scipy.linalg import cython_blas, cython_lapack

    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[routine]
    api: Any = ctypes.pythonapi
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return pointer(("PyCapsule_GetPointer", api))(capsule, name(capsule))


@functools.cache
def address(routine: str) -> int:
    """Of a routine of BLAS or LAPACK, such as "dgemm"."""
    return _from_numpy(routine) or _from_scipy(routine)


def integer() -> np.dtype:
    """The dtype of the integers that those routines write."""
    return np.dtype(np.int64 if _from_numpy("dgetrf") else np.int32)


def layout(view: View) -> tuple[int, int] | None:
    """BLAS's transpose flag and leading dimension for a matrix, if it can read it in place."""
    (rows, columns), (down, across) = view.shape[-2:], view.strides[-2:]
    for flag, lead, length, step in (("N", down, columns, across), ("T", across, rows, down)):
        if step == 1 and max(rows, columns) < 2**31 and length <= lead < 2**31:
            return ord(flag), lead
    return None


def arguments(step: Step) -> list[int]:
    """The arguments of `GEMM` for a product.

    BLAS reads by columns, so it is asked for yᵀ xᵀ. One library takes 64-bit integers and the other
    32-bit ones. Both can read a table's words, since on a little-endian machine a small 64-bit
    integer starts with the same 32-bit one.
    """
    out, x, y = step.views
    (rows, columns, depth), numbers = out.shape[-3:], _ZERO_AND_ONE[out.dtype]
    layouts: Any = layout(x.with_axes([-3, -1])), layout(y.with_axes([-1, -2]))
    (x_flag, x_lead), (y_flag, y_lead) = layouts
    factors = numbers[1:].ctypes.data, numbers[int(step.accumulates) :].ctypes.data
    sizes = columns, rows, depth, y_lead, x_lead, out.strides[-3]
    return [y_flag, x_flag, *sizes, address(_ROUTINES[out.dtype.char]), *factors]


def _write(code: Code) -> None:
    """Fortran takes everything by address, so the flags and sizes go as those of the arguments."""
    out, x, y = (code.views[k] for k in range(3))
    *flags_and_sizes, y_lead, x_lead, out_lead = (code.args + k for k in range(8))
    gemm, alpha, beta = (code.args[k] for k in range(8, 11))
    code.call(gemm, *flags_and_sizes, alpha, y, y_lead, x, x_lead, beta, out, out_lead)


GEMM = Function(_write)
