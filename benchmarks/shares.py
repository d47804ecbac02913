"""Where a job's time goes: python benchmarks/shares.py [JOB ...]

It times each kernel of the fused plan on one thread, as `wb.viz.compiled` does. "Dense" is the work
of BLAS and LAPACK, whoever's kernel does it. "Memory" is gathers, scatters, copies and elementwise
arithmetic with no function such as `exp`, which wait for memory. The last column is the speed of
the products over that of NumPy's BLAS, on one thread, on a large square product of their dtype.
"""

import collections
import functools
import math
import sys
import timeit

import compare
import larger_workloads
import numpy as np
import workbench.scipy.stats
from threadpoolctl import threadpool_limits

import workbench as wb
from workbench.compiler import report
from workbench.compiler.costs import is_cheap
from workbench.compiler.cpu.blocks import Blocks
from workbench.compiler.cpu.routines.linear_algebra import FACTORISATIONS
from workbench.compiler.program import Loop

DENSE = {"product", "blas", "matmul", "lu", "substitute", "determinant", "lapack", *FACTORISATIONS}
MEMORY = {"take", "scatter", "scatter_add", "copy", "check", "check_index"}
PARTS = "dense", "memory", "functions", "Python", "other"


def part_of(kernel):
    kinds = {step.kind for step in kernel.steps}
    if kinds and kinds <= {"map", "fold"}:
        return "memory" if all(map(is_cheap, kernel.steps)) else "functions"
    named = {"dense": DENSE, "memory": MEMORY, "Python": {"python"}}
    return next((part for part, own in named.items() if kinds & own), "other")


def terms_of(kernel):
    """The multiplications of a product, in all its blocks and iterations."""
    around = (x for x, _ in kernel.within if type(x) in (Blocks, Loop))
    counts = [x.count if type(x) is Blocks else x.length for x in around]
    return math.prod(counts) * math.prod(kernel.steps[0].shape)


@functools.cache
def seconds_per_term(dtype):
    x = np.ones((1500, 1500), dtype)
    with threadpool_limits(1):
        return min(timeit.repeat(lambda: x @ x, number=1, repeat=3)) / 1500**3


def main(names):
    report._SECONDS = 2
    print("| job |", " | ".join(PARTS), "| products over BLAS |\n" + "|---" * 7 + "|")
    for name in names:
        function, args = compare.JOBS[name](np, wb)
        kernels, seconds = report.Report(wb.jit(function), args, {}).kernels, collections.Counter()
        for kernel in kernels:
            seconds[part_of(kernel)] += kernel.seconds
        products = [x for x in kernels if x.steps and x.steps[0].kind in ("product", "blas")]
        by_blas = sum(terms_of(x) * seconds_per_term(x.steps[0].views[0].dtype) for x in products)
        speed = f"{by_blas / sum(x.seconds for x in products):.2f}" if products else ""
        shares = (f"{seconds[part] / seconds.total():.0%}" for part in PARTS)
        print(f"| `{name}` |", " | ".join(shares), f"| {speed} |")


if __name__ == "__main__":
    main(sys.argv[1:] or [job.__name__ for job in larger_workloads.LARGER])
