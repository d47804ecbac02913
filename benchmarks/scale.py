"""How time and memory grow with the size of a problem: python benchmarks/scale.py

Memory is the peak that tracemalloc sees, in a run of its own, since tracing slows the code.
"""

import time
import tracemalloc

import numpy as np

import workbench as wb


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def megabytes(function, *args):
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def chain(x, length):
    for _ in range(length):
        x = x * 1.000001
    return x


def deep(w, h, run):
    def block(h):
        for _ in range(20):
            h = np.tanh(h @ w)
        return h

    for _ in range(20):
        h = run(block, h)
    return np.sum(h)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def wide_layers(eager):
    """One step of descent on 16 layers of 1,024 × 1,024, which hold 67 MB, for 32 rows."""
    dense, rule = wb.nn.Dense(1024, 1024, np.tanh), wb.optim.Descent(0.01)
    layers = [wb.nn.StatefulLayer(dense, *wb.nn.setup(i, dense)) for i in range(16)]
    states, x = wb.optim.setup(rule, layers), np.ones((32, 1024), np.float32)

    def loss(h, layers):
        for layer, state in zip(layers, states, strict=True):
            h = wb.eager_update(layer, wb.optim.update_, state, h) if eager else layer(h)
        return np.sum(h**2)

    if eager:
        return lambda: wb.gradient(lambda x: loss(x, layers), x)
    return lambda: wb.optim.update_(states, layers, wb.grad(loss, 1)(x, layers))


def main():
    rng = np.random.default_rng(0)
    w, h, x = rng.normal(size=(64, 64)) / 8, rng.normal(size=(1024, 64)), rng.normal(size=20_000)
    jobs = {
        f"gradient of {n:,} operations": (wb.grad(chain), 1.0, n) for n in (10**4, 10**5, 10**6)
    }
    jobs["20 blocks of 20 layers"] = wb.grad(deep), w, h, lambda block, h: block(h)
    jobs["the same, checkpointed"] = wb.grad(deep), w, h, wb.checkpointed
    jobs["diaghessian, 20,000 inputs"] = wb.diaghessian, rosenbrock, x
    jobs["jacfwd, 20,000 inputs"] = wb.jacfwd(rosenbrock), x
    jobs["a step on 16 wide layers"] = (wide_layers(eager=False),)
    jobs["the same, with eager_update"] = (wide_layers(eager=True),)
    print(f"{'job':36}{'seconds':>10}{'peak MB':>10}")
    for name, job in jobs.items():
        print(f"{name:36}{seconds(*job):10.2f}{megabytes(*job):10.1f}")


if __name__ == "__main__":
    main()
