"""How time and memory grow with the size of a problem: python benchmarks/scale.py

Memory is the peak that tracemalloc sees, in a run of its own, since tracing slows the code.
Growth is the start for 10,000 leaves over that for 1,000.
"""

import itertools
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


def many_leaves(count, leaf, rule):
    """The seconds that `fit` takes to its first step on such leaves, and for a later step."""

    def objective(model, ps, st, target):
        return sum(np.sum((p - target) ** 2) for p in ps.values()), st, {}

    times = [time.perf_counter()]
    ts = wb.TrainState(None, {f"p{i}": leaf * (1 + i / count) for i in range(count)}, {}, rule)
    clock = [lambda run: times.append(time.perf_counter())]
    wb.fit(objective, ts, [0.5], epochs=50, callbacks=clock, progress=False)
    return times[1] - times[0], np.median(np.diff(times[1:]))


def print_large_trees():
    adam = wb.optim.Adam()
    rules = {"Adam": adam, "clipped Adam": wb.optim.Chain(wb.optim.ClipNorm(1.0), adam)}
    leaves = {"numbers": 1.0, "vectors": np.ones(3), "matrices": np.ones((4, 4))}
    print(f"\n{'fit':36}{'start, s':>10}{'step, ms':>10}{'growth':>10}")
    for (kind, leaf), (name, rule) in itertools.product(leaves.items(), rules.items()):
        many_leaves(200, leaf, rule)  # It loads the kernels.
        (tenth, _), (start, step) = (many_leaves(n, leaf, rule) for n in (1_000, 10_000))
        print(f"{f'10,000 {kind}, {name}':36}{start:10.2f}{1e3 * step:10.2f}{start / tenth:10.1f}")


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
    print_large_trees()


if __name__ == "__main__":
    main()
