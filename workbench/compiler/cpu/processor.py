"""What planning and compiling need to know of this machine."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

from workbench.compiler.compile_lock import compiling
from workbench.compiler.cpu.abi import MAX_THREADS
from workbench.core.errors import ArgumentValueError
from workbench.core.values import real_dtype

#: By default a plan uses a thread for each core, up to this many.
_DEFAULT_THREADS = 8


@functools.cache
@compiling()
def target() -> tuple[str, str]:
    """The name and features of the processor to compile for, which Numba's variables can set."""
    name = os.environ.get("NUMBA_CPU_NAME")
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if name == "generic" else None)
    if features is None:
        features = llvm.get_host_cpu_features().flatten()
    return name or llvm.get_host_cpu_name(), features


def _has(feature: str) -> bool:
    return f"+{feature}" in target()[1].split(",")


@functools.cache
@compiling()
def is_x86() -> bool:
    return llvm.get_process_triple().startswith("x86")


@functools.cache
def has_fma() -> bool:
    return _has("fma") or not is_x86()


@functools.cache
def registers() -> tuple[int, int]:
    """How many vector registers there are, and the bytes in one."""
    if not is_x86():
        return 32, 16
    return (32, 64) if _has("avx512f") else (16, 32 if _has("avx") else 16)


def lanes_of(dtype: np.dtype) -> int:
    """How many numbers, or parts of complex ones, one of the processor's vectors holds."""
    return registers()[1] // real_dtype(dtype).itemsize


def _cores() -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with contextlib.suppress(OSError, ValueError):  # A container may have a quota.
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


@functools.cache
def threads() -> int:
    """How many threads a plan may use."""
    given = os.environ.get("WORKBENCH_NUM_THREADS")
    if not given:
        wanted = os.environ.get("OMP_NUM_THREADS", "")
        return max(1, min(_cores(), int(wanted) if wanted.isdecimal() else _DEFAULT_THREADS))
    if not given.isdecimal() or not 1 <= int(given) <= MAX_THREADS:
        raise ArgumentValueError(
            f"WORKBENCH_NUM_THREADS is {given!r}.", f"Set it to a number from 1 to {MAX_THREADS}."
        )
    return int(given)
