"""Every kind of kernel compiles for the other systems, and calls only what those have.

This file is also the script that does so, in a process that takes itself to be on such a system.
"""

import os
import re
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest

import workbench as wb
from workbench.core import dialect

#: Each with a processor, and the function by which LLVM touches the pages of a large stack frame.
TARGETS = {
    "aarch64-unknown-linux-gnu": ("neoverse-n1", None),
    "arm64-apple-darwin23.0.0": ("apple-m1", "chkstk_darwin"),
    "x86_64-apple-darwin23.0.0": ("skylake", "chkstk_darwin"),
    "x86_64-pc-windows-msvc": ("skylake-avx512", "chkstk"),
}
IN_C = "exp2 log2 log10 cbrt fmod tan sinh cosh erfc asin acos atan atan2 asinh acosh atanh lgamma pow sin cos".split()  # fmt: skip
#: How an assembly names a function outside itself. On Windows, __real@… is a constant.
OUTSIDE = re.compile(
    r"(?:abs_g0_nc:|movabsq\s+\$|\tbl\t|callq\t)_*(?!real@)([a-z]\w+)|\b_+(\w+)@GOT"
)


def everything(x, a, rows):
    names = (*IN_C[:4], "tan", "arcsin", "sin", "exp", "log", "tanh", "floor")
    maps = [getattr(np, name)(x) for name in names] + [x**x % x, np.sum(x.astype("f") ** 1.5)]
    routines = x[rows], np.argsort(x), np.cumsum(x), np.fft.rfft(x), np.convolve(x, x[:3])
    matrices = (
        np.linalg.inv(a[:3, :3]),
        np.linalg.solve(a, a),
        np.linalg.cholesky(a),
        np.linalg.qr(a),
    )
    loop = wb.while_loop(lambda y: y < 9, lambda y: 2 * y, x[0])
    return maps, routines, matrices, a[:100] @ a, loop


def compile_all():
    from workbench.compiler.cpu import library
    from workbench.compiler.cpu.blocks import in_blocks
    from workbench.compiler.cpu.emitter import CpuEmitter
    from workbench.compiler.cpu.runtime import threads, walk
    from workbench.compiler.cpu.table import Table
    from workbench.compiler.fusion import fuse
    from workbench.compiler.lower import lower

    graph = wb.extend.stage(everything, np.ones(24), np.eye(150), np.zeros(3, int)).graph
    table = Table(fuse(in_blocks(lower(graph, CpuEmitter()).steps)), 99)
    kernels = {row.kernel for row in table.every_row()}
    for kernel in kernels | {walk.WALK, threads.SERVE, threads.TAKE_TASKS, threads.RUN_TASK}:
        machine, module = library.optimised(kernel, "kernel")
        print(machine.emit_assembly(module))


@pytest.mark.parametrize("triple", TARGETS)
def test_kernels_compile_and_link(triple):
    processor, probe = TARGETS[triple]
    features = (
        "+avx,+avx2,+fma" + ",+avx512f" * ("512" in processor) if "x86" in triple else "+neon"
    )
    env = {**os.environ, "NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-m", "tests.compiler.test_targets", triple]
    text = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout
    called = {a or b for a, b in OUTSIDE.findall(text)}
    known = {name + end for name in IN_C for end in ("", "f")} | {probe, "memset", "memcpy"}
    known |= {f"scipy_special_{name}" for name in dialect.SCIPY_FUNCTIONS}
    assert {"pow", "powf", "cbrt"} <= called <= known
    if "x86" not in triple:
        # A program may read this clock, but not the cycle counter. Apple keeps x18 for itself.
        assert "cntvct_el0" in text.lower() and "pmccntr" not in text.lower() and "fmla" in text
        assert "apple" not in triple or not re.search(r"\b[wx]18\b", text)
    elif "windows" in triple:  # The first argument comes in rcx, and a large frame is probed.
        assert re.search(r"movq\s+\(%rcx\)", text) and probe in called


if __name__ == "__main__":
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.get_process_triple = lambda: sys.argv[1]
    compile_all()
