"""The gradient through an adaptive solve of a small ODE, beside Diffrax: python benchmarks/odes.py

The loss is a sum of squares at ten times. Both sides use a Runge-Kutta pair of order 5, each with
the loosest tolerance at which its gradient has six right digits. Diffrax has Tsit5, and is timed in
reverse mode, which is its default, and in forward mode, which suits so few parameters. The first
result includes tracing and compiling, with Workbench's kernel cache as it is. It needs JAX and
Diffrax.
"""

import time
import timeit

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from workbench.scipy.integrate import solve_ivp

import workbench as wb

jax.config.update("jax_enable_x64", True)
ACCURACY = 1e-6


def predators(xp, y, p):
    return xp.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])


def pendulum(xp, y, p):
    return xp.stack([y[1], -p[0] * xp.sin(y[0]) - p[1] * y[1]])


def lorenz(xp, y, p):
    rates = p[0] * (y[1] - y[0]), y[0] * (p[1] - y[2]) - y[1], y[0] * y[1] - p[2] * y[2]
    return xp.stack(rates)


JOBS = [
    (predators, [1.0, 1.0], [1.5, 1.0, 1.0, 3.0], 10.0),
    (pendulum, [2.0, 0.0], [9.8, 0.2], 10.0),
    (lorenz, [1.0, 1.0, 1.0], [10.0, 28.0, 8 / 3], 3.0),
]


def ours(rates, y0, end, tolerance):
    def loss(p):
        options = {"t_eval": np.linspace(end / 10, end, 10), "rtol": tolerance, "atol": tolerance}
        return np.sum(solve_ivp(lambda t, y: rates(np, y, p), (0, end), y0, **options).y ** 2)

    return wb.jit(wb.grad(loss))


def theirs(rates, y0, end, tolerance, forward=False):
    adjoint = diffrax.ForwardMode() if forward else diffrax.RecursiveCheckpointAdjoint()

    def loss(p):
        found = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, p: rates(jnp, y, p)), diffrax.Tsit5(), 0.0, end, None,
            jnp.array(y0), p, saveat=diffrax.SaveAt(ts=np.linspace(end / 10, end, 10)),
            stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance),
            adjoint=adjoint,
        )  # fmt: skip
        return jnp.sum(found.ys**2)

    return jax.jit((jax.jacfwd if forward else jax.grad)(loss))


def error(gradient, exact):
    return np.abs(gradient - exact).max() / np.abs(exact).max()


def measured(gradient, p):
    """The seconds until the first result, and those of a later call."""
    began = time.perf_counter()
    np.asarray(gradient(p))
    first = time.perf_counter() - began
    getattr(gradient, "optimize", gradient)(p)
    return first, min(timeit.repeat(lambda: np.asarray(gradient(p)), number=20, repeat=15)) / 20


def loosest(gradient_at, exact):
    tolerances = 10.0 ** np.arange(-5, -11, -0.5)
    return next(x for x in tolerances.tolist() if error(gradient_at(x), exact) < ACCURACY)


def rows(rates, y0, p, end):
    p = np.array(p)
    # The searches use other functions than are timed, so that those find no graph in a cache.
    swept = jax.jit(lambda tolerance: theirs(rates, y0, end, tolerance, True)(p))
    exact = np.asarray(swept(1e-12))
    own = loosest(lambda x: ours(lambda *xs: 1 * rates(*xs), y0, end, x)(p), exact)
    tolerance = loosest(swept, exact)
    gradients = {
        "Workbench": ours(rates, y0, end, own),
        "Diffrax": theirs(rates, y0, end, tolerance),
        "Diffrax, forward": theirs(rates, y0, end, tolerance, True),
    }
    times = {name: measured(f, p) for name, f in gradients.items()}
    our_first, our_later = times["Workbench"]
    for name, (first, later) in times.items():
        found = error(gradients[name](p), exact)
        assert found < ACCURACY
        yield (
            f"| {rates.__name__} | {name} | {found:.0e} | {later * 1e6:,.0f} | "
            f"{later / our_later:.1f} | {first:.2f} | {first / our_first:.1f} |"
        )


if __name__ == "__main__":
    print("| ODE | by | error | gradient, µs | ratio | first result, s | ratio |")
    print("|---" * 7 + "|")
    for job in JOBS:
        print(*rows(*job), sep="\n", flush=True)
