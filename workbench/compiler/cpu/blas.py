"""Finds the BLAS routine that plans multiply matrices with."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

_ONE_AND_ZERO = {np.dtype(kind): np.array([1, 0], kind) for kind in (np.float32, np.float64)}


def _from_numpy(routine: str) -> int | None:
    """The OpenBLAS in NumPy's wheels. SciPy's is another, whose threads would fight with these."""
    try:
        extension = ctypes.CDLL(np._core._multiarray_umath.__file__)  # type: ignore[attr-defined]
        return ctypes.cast(extension[f"scipy_{routine}_64_"], ctypes.c_void_p).value
    except (AttributeError, OSError):
        return None


def _from_scipy(routine: str) -> int:
    from scipy.linalg import cython_blas

    capsule = cython_blas.__pyx_capi__[routine]
    api: Any = ctypes.pythonapi
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return pointer(("PyCapsule_GetPointer", api))(capsule, name(capsule))


@functools.cache
def gemm(dtype: np.dtype) -> tuple[int, int, int]:
    """The addresses of the matrix product, and of a 1 and a 0 for its two factors.

    Either library can read its integers from a plan's table: on a little-endian machine a small
    64-bit integer starts with the same 32-bit one.
    """
    routine, factors = "sgemm" if dtype == np.float32 else "dgemm", _ONE_AND_ZERO[dtype]
    return (
        _from_numpy(routine) or _from_scipy(routine),
        factors.ctypes.data,
        factors[1:].ctypes.data,
    )
