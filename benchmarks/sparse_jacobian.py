"""A sparse Jacobian beside asdex's, in milliseconds: python benchmarks/sparse_jacobian.py

The function is the Brusselator, with two species on a periodic grid and about 100,000 unknowns.
With nonlinear diffusion, as in a porous medium, no entry is constant.
asdex runs under `jax.jit` and gives its own BCOO array. It needs the dependency group `bench`.
"""

import timeit

import asdex
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

import workbench as wb
from workbench.derivatives.sparse.problem import Problem
from workbench.transforms.calling import Point

jax.config.update("jax_enable_x64", True)


def brusselator(xp, side, is_porous):
    def laplacian(u):
        u = u * u if is_porous else u
        around = xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1)
        return (around - 4 * u) * side**2

    def f(x):
        u, v = x.reshape(2, side, side)
        reaction = u * u * v
        du = 1 + reaction - 4.4 * u + 0.01 * laplacian(u)
        dv = 3.4 * u - reaction + 0.01 * laplacian(v)
        return xp.stack([du, dv]).ravel()

    return f


def best(run, repeat):
    return 1e3 * min(timeit.repeat(run, number=1, repeat=repeat))


def measure(side, is_porous):
    x = 1 + np.random.default_rng(0).random(2 * side**2)
    f, g = (brusselator(xp, side, is_porous) for xp in (np, jnp))
    on_device = jnp.asarray(x)

    def our_colouring():
        return Problem("benchmark", Point.whole(f, [x]), 1).colouring

    def their_colouring():
        return asdex.jacobian_coloring(g, on_device)

    colouring = their_colouring()
    ours, theirs = wb.sparse_jacobian(f), jax.jit(asdex.jacobian_from_coloring(g, colouring))
    found, expected = ours(x), theirs(on_device)
    expected = scipy.sparse.csr_array((expected.data, expected.indices.T), found.shape)
    assert found.nnz == expected.nnz
    assert abs(found - expected).max() <= 1e-12 * abs(expected).max()

    times = [
        (best(lambda: ours(x), 50), best(lambda: theirs(on_device).data.block_until_ready(), 50))
        for _ in range(8)
    ]
    yield "Jacobian, ms", *np.min(times, 0)
    yield "pattern and colouring, ms", best(our_colouring, 3), best(their_colouring, 3)
    yield (
        f"colours (at least {np.diff(found.indptr).max()})",
        sum(our_colouring().counts),
        colouring.num_colors,
    )


if __name__ == "__main__":
    print("| diffusion | job | Workbench | asdex | ratio |")
    print("|---" * 5 + "|")
    for kind in ("linear", "nonlinear"):
        for job, ours, theirs in measure(224, kind == "nonlinear"):
            print(f"| {kind} | {job} | {ours:,.4g} | {theirs:,.4g} | {theirs / ours:.2f} |")
