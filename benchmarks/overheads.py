"""What lies around a plan: python benchmarks/overheads.py [cold fit guards planning memory]

Each measure runs in a process of its own. `memory` needs JAX, and Linux.
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import types
import warnings
from pathlib import Path

import numpy as np
import workloads

import workbench as wb


def _objective(model, ps, st, batch):
    logits, st = model(batch[0], ps, st)
    return wb.nn.cross_entropy(logits, batch[1]), st, {}


def _classifier(sizes, rows):
    model = wb.nn.Chain(wb.nn.Dense(*sizes[:2], wb.nn.relu), wb.nn.Dense(*sizes[1:]))
    rng = np.random.default_rng(0)
    data = rng.standard_normal((rows, sizes[0])).astype("f4"), rng.integers(sizes[2], size=rows)
    return wb.TrainState(model, *wb.nn.setup(0, model), wb.optim.Adam()), data


def cold():
    """The first train step of the tour's network, with an empty kernel cache."""
    ts, data = _classifier((64, 64, 10), 64)
    with tempfile.TemporaryDirectory() as os.environ["WORKBENCH_CACHE_DIR"]:
        start = time.perf_counter()
        wb.fit(_objective, ts, [data])
        print(f"first train step with an empty cache: {time.perf_counter() - start:.2f} s")


def fit():
    """A step of fit, with its batches, checks and history, beside the bare step of `classifier`."""
    step, args = workloads.classifier(np, wb)
    step = wb.jit(step)
    step.optimize(*args)
    ts, data = _classifier((784, 256, 10), 4096)
    batches = wb.batches(*data, size=128)
    ts = wb.fit(_objective, ts, batches, until=3000).state  # long enough to be fused
    bare, looped = [], []
    for _ in range(7):
        start = time.perf_counter()
        for _ in range(320):
            step(*args)
        bare.append((time.perf_counter() - start) / 320)
        start = time.perf_counter()
        wb.fit(_objective, ts.replace(optimizer=ts.optimizer), batches, epochs=10)
        looped.append((time.perf_counter() - start) / 320)
    bare, looped = statistics.median(bare), statistics.median(looped)
    print(f"fit: {looped * 1e6:.0f} µs a step, bare {bare * 1e6:.0f} µs, {looped / bare - 1:+.0%}")


def guards():
    """A call of a function that captures nothing, little, or 100 MB, beside plain NumPy's."""
    rng = np.random.default_rng(0)
    small, large = rng.standard_normal(3), rng.standard_normal((12_500, 1000))
    fixed, w = large.copy(), rng.standard_normal(1000)
    fixed.flags.writeable = False
    cases = {
        "nothing captured": (lambda x: x * 2, 1.0),
        "3 numbers captured": (lambda x: x * small, 1.0),
        "100 MB captured": (lambda w: large @ w, w),
        "100 MB captured, read-only": (lambda w: fixed @ w, w),
        "100 MB as an argument": (lambda a, w: a @ w, large, w),
    }
    warnings.filterwarnings("ignore", "Each call of jit")
    for name, (f, *args) in cases.items():
        compiled = wb.jit(f)
        compiled.optimize(*args)
        timers = [timeit.Timer(functools.partial(g, *args)) for g in (compiled, f)]
        count = timers[0].autorange()[0]
        ours, plain = (min(timer.repeat(5, count)) / count * 1e6 for timer in timers)
        print(f"{name}: {ours:,.1f} µs a call, NumPy {plain:,.1f} µs, {ours / plain:.1f} times")


def planning():
    """The first call of a gradient with so many operators, forward and backward."""
    for size in (3, 5000):
        for operators in (100, 1000, 10_000, 100_000):

            def chain(x, links=operators // 6):
                for _ in range(links):
                    x = np.sin(x) * 0.999 + 0.001
                return np.sum(x)

            compiled, x = wb.jit(wb.grad(chain)), np.ones(size)
            start = time.perf_counter()
            compiled(x)
            each = (time.perf_counter() - start) / operators
            if operators > 100:  # The first loads the kernels.
                print(f"{operators:7,} operators on {size} numbers: {each * 1e6:.0f} µs each")


def _peak_megabytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def memory_of(library):
    if library == "jax":
        import jax

        xp, ad = jax.numpy, types.SimpleNamespace(**vars(jax), scan=jax.lax.scan)
    else:
        xp, ad = np, wb
    step, args = workloads.pinn(xp, ad)
    args = *args[:-1], np.tile(args[-1], (10, 1))
    step = ad.jit(step)
    if library == "jax":
        step = step.lower(*args).compile()
    else:
        step.optimize(*args)
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    before = _peak_megabytes()
    for _ in range(5):
        float(step(*args)[0])
    peak = _peak_megabytes()
    print(f"pinn at 10,000 points, {library}: steps add {peak - before:.1f} MB, to {peak:.0f} MB")


def memory():
    for library in ("workbench", "jax"):
        subprocess.run([sys.executable, __file__, "--here", "memory_of", library], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        globals()[sys.argv[2]](*sys.argv[3:])
    else:
        quiet = {**os.environ, "TQDM_DISABLE": "1"}
        for name in sys.argv[1:] or ["cold", "fit", "guards", "planning", "memory"]:
            subprocess.run([sys.executable, __file__, "--here", name], env=quiet, check=True)
