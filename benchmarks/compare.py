#!/usr/bin/env python3
"""Time Workbench beside its peers on the jobs in workloads.py.

    python compare.py compiled [JOB ...]   wb.jit beside jax.jit
    python compare.py larger [JOB ...]     the same, on whole models and linear algebra
    python compare.py more [JOB ...]       the same for the jobs in more_workloads.py
    python compare.py science [JOB ...]    the same on FFTs, complex numbers, statistics and others
    python compare.py eager [JOB ...]      plain calls beside HIPS autograd

With `--device cuda` both run on the GPU, which takes the `cuda` extra and JAX's CUDA build.
Needs `jax` and `autograd`; `--peer torch` or `--peer torch.compile` takes PyTorch in their place.
Each library runs in a process of its own, in turns, so that
neither's idle threads slow the other. A result that differs from the peer's is a failure,
whatever its speed. Inputs alternate between two sets, and each library gets its own kind of
array. A figure is each library's best round, so "first" is the first call with the kernel
cache warm. A ratio above 1 means that Workbench is faster. The last line is JSON.
"""

import argparse
import functools
import json
import os
import pickle
import statistics
import subprocess
import sys
import time
import types

import numpy as np

sys.dont_write_bytecode = True
import larger_workloads  # noqa: E402
import more_workloads  # noqa: E402
import science_workloads  # noqa: E402
import workloads  # noqa: E402

SUITES = {
    "compiled": (workloads.COMPILED, "jax"),
    "larger": (larger_workloads.LARGER, "jax"),
    "more": (more_workloads.MORE, "jax"),
    "science": (science_workloads.SCIENCE, "jax"),
    "eager": (workloads.EAGER, "autograd"),
}
JOBS = vars(workloads) | vars(more_workloads) | vars(larger_workloads) | vars(science_workloads)
FIGURES = ("steady", "first")
# Where these are set they hold OpenBLAS to older, slower kernels.
BLAS_PINS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def unchanged(x):
    return x


def load(library, device):
    """Return the array namespace, the AD functions, the compiler, an uploader and a waiter."""
    if library == "jax":
        import jax
        import jax.scipy.stats

        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_platforms", "cuda" if device == "cuda" else "cpu")
        # On a GPU it would else round the factors of float32 products, which we do not.
        if device == "cuda":
            jax.config.update("jax_default_matmul_precision", "highest")
        ad = types.SimpleNamespace(**vars(jax), scan=jax.lax.scan)
        return jax.numpy, ad, jax.jit, jax.device_put, jax.block_until_ready
    if library == "autograd":
        import autograd
        import autograd.numpy

        return autograd.numpy, autograd, unchanged, unchanged, unchanged
    if library == "torch":
        import torch_peer

        return torch_peer.xp, torch_peer.ad, unchanged, torch_peer.upload, unchanged
    if library == "torch.compile":
        import torch_peer

        return torch_peer.xp, torch_peer.ad, *torch_peer.compiled_on(device)
    import workbench.scipy.stats

    import workbench

    compile_ = functools.partial(workbench.jit, device=device)
    upload = functools.partial(workbench.to_device, device=device)
    if device != "cuda":
        return np, workbench, compile_, upload, unchanged
    upload(())  # Says what is missing, if anything is.
    import cupy

    return np, workbench, compile_, upload, lambda _: cupy.cuda.get_current_stream().synchronize()


def scaled(tree, factor):
    if isinstance(tree, (list, tuple)):
        return type(tree)(scaled(item, factor) for item in tree)
    return tree * tree.dtype.type(factor)


def leaves(tree):
    if isinstance(tree, (list, tuple)):
        return [leaf for item in tree for leaf in leaves(item)]
    tree = tree.cpu() if hasattr(tree, "cpu") else tree  # PyTorch's
    return [tree.get() if hasattr(tree, "get") else np.asarray(tree).copy()]  # CuPy's has get.


def measure(library, suite, names, seconds, device):
    xp, ad, compile_, upload, wait = load(library, device)
    if suite == "eager":
        compile_ = unchanged
    wait(compile_(lambda x: x + 1)(upload(np.ones(2))))
    results = {}
    for name in names:
        function, args = JOBS[name](xp, ad)
        function, inputs = compile_(function), [upload(args), upload(scaled(args, 1.01))]
        start = time.perf_counter()
        wait(function(*inputs[0]))
        first = time.perf_counter() - start
        if hasattr(function, "optimize"):
            function.optimize(*inputs[0])
        times, deadline = [], time.perf_counter() + seconds
        while time.perf_counter() < deadline or len(times) < 10:
            start = time.perf_counter()
            wait(function(*inputs[len(times) % 2]))
            times.append(time.perf_counter() - start)
        both = [function(*arguments) for arguments in inputs]
        steady = statistics.median(times[-len(times) // 3 :])
        results[name] = {"first": first, "steady": steady, "output": leaves(both)}
    return results


def in_new_process(library, options, names):
    command = [sys.executable, __file__, options.suite, *names, "--child", library]
    command += ["--seconds", str(options.seconds), "--device", options.device]
    env = {key: value for key, value in os.environ.items() if key not in BLAS_PINS}
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"{library} failed on the {options.suite} jobs")
    return pickle.loads(done.stdout)


def agrees(ours, theirs):
    def close(a, b):
        tolerance = 2e-4 if b.dtype == np.float32 else 1e-9
        same_kind = a.shape == b.shape and a.dtype == b.dtype
        return same_kind and np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b)

    return len(ours) == len(theirs) and all(map(close, ours, theirs))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("jobs", nargs="*")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.6, help="timing per job and round")
    parser.add_argument("--library", default="workbench", help="name the peer to see the noise")
    parser.add_argument("--peer", choices=["jax", "autograd", "torch", "torch.compile"])
    parser.add_argument("--device", choices=["cpu", "cuda", "cuda-sim"], default="cpu")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    jobs, peer = SUITES[options.suite]
    peer = options.peer or peer
    if options.device != "cpu" and (options.suite == "eager" or peer in ("autograd", "torch")):
        parser.error("--device is for the compiled jobs, beside jax or torch.compile")
    names = options.jobs or [job.__name__ for job in jobs]
    if options.child:
        pipe, sys.stdout = sys.stdout.buffer, sys.stderr
        results = measure(options.child, options.suite, names, options.seconds, options.device)
        pickle.dump(results, pipe)
        return

    rounds = [
        [in_new_process(library, options, names) for library in (options.library, peer)]
        for _ in range(options.rounds)
    ]
    ratios = {}
    print(f"{'job':20}{'ours us':>10}{peer[:9] + ' us':>13}{'ratio':>8}{'first call, s':>20}")
    for name in names:
        pairs = [(ours[name], theirs[name]) for ours, theirs in rounds]
        if not all(agrees(ours["output"], theirs["output"]) for ours, theirs in pairs):
            sys.exit(f"{name}: the result differs from {peer}'s")
        ours, theirs = (
            {f: min(run[f] for run in runs) for f in FIGURES} for runs in zip(*pairs, strict=True)
        )
        ratios[name] = {figure: round(theirs[figure] / ours[figure], 2) for figure in FIGURES}
        print(
            f"{name:20}{ours['steady'] * 1e6:10.1f}{theirs['steady'] * 1e6:13.1f}"
            f"{ratios[name]['steady']:8.2f}{ours['first']:11.3f} /{theirs['first']:7.3f}"
        )
    summary = {
        figure: round(statistics.geometric_mean(max(r[figure], 0.01) for r in ratios.values()), 2)
        for figure in FIGURES
    }
    print(json.dumps({"geometric_mean": summary, "jobs": ratios}))


if __name__ == "__main__":
    main()
