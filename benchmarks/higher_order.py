"""Taylor mode and Laplacians beside JAX: python benchmarks/higher_order.py

Each figure is the peer's time over ours, in float64, so above 1 means that we are faster. The peers
are `jax.experimental.jet`, folx, and the trace of JAX's Hessian, each under `jax.jit`.
"""

import itertools
import timeit

import folx
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.jet import jet

import workbench as wb

jax.config.update("jax_enable_x64", True)
RNG = np.random.default_rng(0)


def seconds(*calls):
    """The best time of each, from runs that take turns."""
    timers = [timeit.Timer(call) for call in calls]
    counts = [max(1, int(0.03 / min(timer.repeat(3, 1)))) for timer in timers]
    rounds = [[t.timeit(n) / n for t, n in zip(timers, counts, strict=True)] for _ in range(15)]
    return np.min(rounds, axis=0)


def compared(ours, peers, *args):
    """Our time and then each peer's, once all have given the same numbers."""
    ours, on_jax = wb.jit(ours), jax.tree.map(jnp.asarray, args)
    ours.optimize(*args)
    peers = list(map(jax.jit, peers))
    for peer in peers:
        for x, y in zip(wb.tree_leaves(ours(*args)), jax.tree.leaves(peer(*on_jax)), strict=True):
            np.testing.assert_allclose(x, y, rtol=0, atol=1e-8 * np.abs(y).max())
    calls = [lambda peer=peer: jax.block_until_ready(peer(*on_jax)) for peer in peers]
    return seconds(lambda: ours(*args), *calls)


def scalar(xp, x):
    return xp.exp(xp.sin(x)) * xp.tanh(x) / xp.sqrt(1 + x * x) + xp.log(2 + x)


def weights(*sizes):
    return [RNG.standard_normal(pair) / np.sqrt(pair[0]) for pair in itertools.pairwise(sizes)]


def network(xp, params, x):
    for w in params[:-1]:
        x = xp.tanh(x @ w)
    return (x @ params[-1])[..., 0]


def taylor_job(f, order, params, x):
    def ours(params, x):
        return wb.taylor(lambda x: f(np, params, x), x, order=order)

    def theirs(params, x):
        series = [jnp.ones_like(x), *[jnp.zeros_like(x)] * (order - 1)]
        return jet(lambda x: f(jnp, params, x), (x,), (series,))

    return compared(ours, [theirs], params, x)


def laplacian_job(width, points):
    def gradient(ad, xp, laplacian):
        def loss(params, xs):
            found = ad.vmap(laplacian(lambda x: network(xp, params, x)))(xs)
            return xp.mean((found - xp.sin(xs[:, 0])) ** 2)

        return ad.grad(loss)

    peers = [
        gradient(jax, jnp, lambda f: lambda x: folx.forward_laplacian(f)(x).laplacian),
        gradient(jax, jnp, lambda f: lambda x: jnp.trace(jax.hessian(f)(x))),
    ]
    args = weights(30, width, width, width, 1), RNG.standard_normal((points, 30))
    return compared(gradient(wb, np, wb.laplacian), peers, *args)


def report(name, times, *peers):
    ratios = (f"{peer} {t / times[0]:.2f}" for peer, t in zip(peers, times[1:], strict=True))
    print(f"{name:48}{1e6 * times[0]:9,.0f} µs   {', '.join(ratios)}", flush=True)


if __name__ == "__main__":
    x = np.float64(0.4)
    report(
        "order 20 of a scalar function",
        taylor_job(lambda xp, _, x: scalar(xp, x), 20, (), x),
        "jet",
    )
    for points in (1, 128):
        args = weights(2, 32, 32, 32, 1), RNG.standard_normal((points, 2))
        report(f"order 6 of a network, {points} points", taylor_job(network, 6, *args), "jet")
    gradient = wb.grad(lambda x: scalar(np, x))
    eager = seconds(lambda: gradient(x), lambda: wb.taylor(lambda x: scalar(np, x), x, order=20))
    report("an eager gradient", eager, "eager order 20")
    for width, points in ((32, 64), (64, 256)):
        name = f"Laplacian loss, width {width}, {points} points"
        report(name, laplacian_job(width, points), "folx", "Hessian's trace")
