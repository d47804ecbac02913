"""Finds the size of train step above which wb.dask.DataParallel is faster than one process.

    python benchmarks/dask_step.py [--workers 2] [--width 256] [--seconds 1.5] [--most-rows 65536]

It times steps of `wb.fit` for a float32 network and batches of growing size: in one process on one
thread, in one process on all threads, and on a local cluster of one-thread workers. Each of the
three runs in a fresh process, since thread counts are read at import. Times are medians, with the
compiling and the check of the shards left out.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import workbench as wb

THREAD_COUNTS = ("WORKBENCH_NUM_THREADS", "OPENBLAS_NUM_THREADS")
WAYS = ("one thread", "all threads", "dask")
FEATURES, CLASSES = 64, 10
WARM_STEPS, FEWEST_STEPS = 3, 7


def objective(model: Any, ps: Any, st: Any, batch: Any) -> tuple[Any, Any, Any]:
    logits, st = model(batch[0], ps, st)
    return wb.nn.cross_entropy(logits, batch[1]), st, {}


def train_state(width: int) -> wb.TrainState:
    sizes = (FEATURES, width), (width, width), (width, width)
    hidden = (wb.nn.Dense(*size, np.tanh) for size in sizes)
    model = wb.nn.Chain(*hidden, wb.nn.Dense(width, CLASSES))
    return wb.TrainState(model, *wb.nn.setup(0, model), wb.optim.Adam())


def batch_sizes(most: int) -> list[int]:
    return [2**power for power in range(6, most.bit_length())]


def step_time(backend: wb.Backend, ts: wb.TrainState, rows: int, seconds: float) -> float:
    rng = np.random.default_rng(0)
    batch = rng.normal(size=(rows, FEATURES)).astype(np.float32), rng.integers(CLASSES, size=rows)
    ends: list[float] = []

    def clock(run: wb.Run) -> None:
        ends.append(time.perf_counter())
        if len(ends) > WARM_STEPS + FEWEST_STEPS and ends[-1] - ends[WARM_STEPS] > seconds:
            run.stop()

    wb.fit(objective, ts, [batch], until=10**9, backend=backend, callbacks=[clock])
    return float(np.median(np.diff(ends[WARM_STEPS:])))


@contextlib.contextmanager
def backend_for(way: str, workers: int) -> Iterator[wb.Backend]:
    if way != "dask":
        yield wb.AutoReverse(compile=True)
        return
    from distributed import Client

    with wb.dask.local_cluster(workers) as cluster, Client(cluster) as client:
        yield wb.dask.DataParallel(client, check=False)


def measure(options: argparse.Namespace) -> list[float]:
    ts = train_state(options.width)
    with backend_for(options.way, options.workers) as backend:
        sizes = batch_sizes(options.most_rows)
        return [step_time(backend, ts, rows, options.seconds) for rows in sizes]


def in_a_fresh_process(way: str) -> list[float]:
    environment = {name: value for name, value in os.environ.items() if name not in THREAD_COUNTS}
    if way != "all threads":
        environment |= dict.fromkeys(THREAD_COUNTS, "1")
    command = [sys.executable, __file__, *sys.argv[1:], "--way", way]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout.splitlines()[-1])


def verdict(sizes: list[int], alone: list[float], dask: list[float]) -> str:
    """The least size from which Dask wins at every size that was tried."""
    losing = [i for i in range(len(sizes)) if dask[i] >= alone[i]]
    first = losing[-1] + 1 if losing else 0
    if first == len(sizes):
        return f"does not pay up to {sizes[-1]:,} rows, a step of {alone[-1] * 1e3:,.1f} ms"
    return f"pays from {sizes[first]:,} rows, a step of {alone[first] * 1e3:,.1f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--width", type=int, default=256, help="of the three hidden layers")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each timing")
    parser.add_argument("--most-rows", type=int, default=65536, help="of a batch, 64 or more")
    parser.add_argument("--way", choices=WAYS, help="time just this way, and print JSON")
    options = parser.parse_args()
    if options.way:
        print(json.dumps(measure(options)))
        return
    sizes, times = batch_sizes(options.most_rows), {way: in_a_fresh_process(way) for way in WAYS}
    count = sum(x.size for x in wb.tree_leaves(train_state(options.width).parameters))
    print(f"{count:,} parameters, {options.workers} workers, {os.cpu_count()} cores\n")
    print("| rows | " + " | ".join(f"{way}, ms" for way in WAYS) + " |\n" + "|---" * 4 + "|")
    for rows, *row in zip(sizes, *times.values(), strict=True):
        print(f"| {rows:,} | " + " | ".join(f"{seconds * 1e3:,.2f}" for seconds in row) + " |")
    print()
    for way in WAYS[:2]:
        print(f"Against one process on {way}, Dask {verdict(sizes, times[way], times['dask'])}.")


if __name__ == "__main__":
    main()
