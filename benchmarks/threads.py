"""From how much work a plan's threads pay: python benchmarks/threads.py

It times one layer and its gradient with threads forbidden, and with threads for any work at all.
`WORTH_THREADS` in workbench/compiler/cpu/blocks.py should lie where the ratio passes 1.
"""

import math
import statistics
import time

import numpy as np

import workbench as wb
from workbench.compiler.cpu import blocks
from workbench.compiler.cpu.plan import Plan


def timed(graph, arrays, worth):
    """The seconds for a run, and the planner's estimate in nanoseconds."""
    blocks.WORTH_THREADS = worth
    plan, times = Plan(graph), []
    plan.optimize()
    for _ in range(3000):
        start = time.perf_counter()
        plan(arrays)
        times.append(time.perf_counter() - start)
    return statistics.median(times), sum(x.cost for x in plan.steps if type(x) is blocks.Blocks)


print("rows  estimate µs  alone µs  threads µs  ratio")
for rows in (64, 128, 192, 256, 512, 1024, 4096):
    w, x = np.ones((32, 32), "f4") / 32, np.ones((rows, 32), "f4")
    graph, arrays, _ = wb.extend.stage(wb.grad(lambda w, x: np.sum(np.tanh(x @ w))), w, x)
    (alone, _), (shared, estimate) = (timed(graph, arrays, worth) for worth in (math.inf, 0))
    figures = f"{estimate / 1e3:13.0f}{alone * 1e6:10.1f}{shared * 1e6:12.1f}"
    print(f"{rows:4}{figures}{alone / shared:7.2f}")
