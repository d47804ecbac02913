"""Compiled while loops, in nanoseconds a step: python benchmarks/while_loop.py

The value is timed beside `jax.lax.while_loop`, which has no reverse mode. The gradient is timed
beside that of a `wb.scan` with the same number of steps. It needs JAX.
"""

import timeit

import jax
import jax.numpy as jnp
import numpy as np

import workbench as wb

jax.config.update("jax_enable_x64", True)


def pendulum(xp):
    def step(state, rate):
        angle, speed = state
        return angle + 1e-3 * speed, speed - 1e-3 * rate * xp.sin(angle)

    return step, (np.float64(1), np.float64(0)), 1_000_000


def network(xp):
    weights = np.random.default_rng(0).standard_normal((64, 64)) / 8
    return lambda state, rate: (xp.tanh(weights @ state[0] + rate),), (np.ones(64),), 10_000


def large_state(xp):
    def step(state, rate):
        return (state[0] + 0.1 * rate * state[0] * (1 - state[0]),)

    return step, (np.linspace(0, 1, 1_000_000),), 10


def by_while(while_loop, job, xp):
    step, start, _ = job(xp)

    def f(rate, steps):
        def body(carry):
            return carry[0] + 1, step(carry[1], rate)

        return while_loop(lambda carry: carry[0] < steps, body, (0.0, start))[1][0].sum()

    return f


def by_scan(job):
    step, start, length = job(np)

    def f(rate, _):
        return wb.scan(lambda state, _: (step(state, rate), None), start, length=length)[0][0].sum()

    return f


def compared(first, second, steps):
    for f in (first, second):
        getattr(f, "optimize", f)(0.5, steps)
    np.testing.assert_allclose(first(0.5, steps), second(0.5, steps), rtol=1e-6)
    ours, theirs = (
        min(timeit.repeat(lambda f=f: float(f(0.5, steps)), number=1, repeat=7)) / steps * 1e9
        for f in (first, second)
    )
    return f"{ours:,.1f} | {theirs:,.1f} | {theirs / ours:.2f}"


if __name__ == "__main__":
    print("| job | steps | value | JAX's | ratio | gradient | scan's | ratio |")
    print("|---" * 8 + "|")
    for job in (pendulum, network, large_state):
        f, steps = by_while(wb.while_loop, job, np), job(np)[2]
        value = compared(wb.jit(f), jax.jit(by_while(jax.lax.while_loop, job, jnp)), steps)
        gradient = compared(wb.jit(wb.grad(f)), wb.jit(wb.grad(by_scan(job))), steps)
        print(f"| `{job.__name__}` | {steps:,} | {value} | {gradient} |")
