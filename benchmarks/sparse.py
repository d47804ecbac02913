"""The gradient through spsolve with 100,000 unknowns: python benchmarks/sparse.py

Each time is a ratio to SciPy's `spsolve` on the finished matrix. A gradient also pays to assemble
the matrix from the stiffnesses of springs, and factorises it anew on every call.
"""

import timeit

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import workbench as wb
from workbench.scipy import sparse


def springs(*shape):
    """The two ends of each spring, between the neighbours in a grid of nodes."""
    nodes = np.arange(np.prod(shape)).reshape(shape)
    lines = [np.moveaxis(nodes, axis, 0) for axis in range(len(shape))]
    return [np.concatenate([x[end].ravel() for x in lines]) for end in (np.s_[:-1], np.s_[1:])]


def compared(*shape):
    (i, j), size = springs(*shape), np.prod(shape)
    places, load = (np.r_[i, i, j, j, 0], np.r_[i, j, i, j, 0]), np.ones(size)
    k = np.random.default_rng(0).uniform(1, 2, len(i))

    def stiffness(k):
        return sparse.csc_array((np.concatenate([k, -k, -k, k, [1.0]]), places), shape=(size, size))

    def compliance(k):
        return load @ sparse.linalg.spsolve(stiffness(k), load)

    K, eager, compiled = stiffness(k), wb.grad(compliance), wb.jit(wb.grad(compliance))
    compiled.optimize(k)
    u = scipy.sparse.linalg.spsolve(K, load)
    want = -((u[i] - u[j]) ** 2)
    for gradient in (eager, compiled):
        np.testing.assert_allclose(gradient(k), want, atol=1e-5 * np.abs(want).max())

    jobs = [lambda k: scipy.sparse.linalg.spsolve(K, load), compliance, eager, compiled]
    rounds = [[timeit.timeit(lambda f=f: f(k), number=1) for f in jobs] for _ in range(5)]
    theirs, *others = np.min(rounds, axis=0)
    return " | ".join([f"{theirs * 1e3:,.0f}", *(f"{x / theirs:.2f}" for x in others)])


if __name__ == "__main__":
    print("| springs | SciPy's solve, ms | with SciPy's assembly | gradient | under jit |")
    print("|---|---|---|---|---|")
    for name, shape in [("a chain of 100,000 nodes", (100_000,)), ("a 317 × 317 grid", (317, 317))]:
        print(f"| {name} | {compared(*shape)} |")
