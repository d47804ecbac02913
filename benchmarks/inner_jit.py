"""A jitted function inside a transform, beside the transform jitted: python benchmarks/inner_jit.py

Then a helper that a loop calls, and a GAN whose steps capture each other's parameters. Each time
is the least of several runs, by the process's clock.
"""

import time

import numpy as np
from branches import seconds

import workbench as wb

RNG = np.random.default_rng(0)
DATA = RNG.standard_normal((128, 64))


def network(weights):
    x = DATA
    for w in weights:
        x = np.tanh(x @ w)
    return np.mean(x**2)


def small_steps(x):
    for _ in range(50):
        x = x + 0.01 * np.sin(x) * np.cos(x[::-1])
    return np.sum(x**2)


def long_arrays(x):
    return np.sum(np.log1p(np.exp(np.sin(x) * x)) * np.maximum(x, 0.1))


FUNCTIONS = {
    network: RNG.standard_normal((3, 64, 64)) / 8,
    small_steps: RNG.standard_normal(10),
    long_arrays: RNG.standard_normal(100_000),
}
TRANSFORMS = {
    "grad(f)": wb.grad,
    "vmap(f)": wb.vmap,
    "grad(sin(f(2 x)))": lambda f: wb.grad(lambda x: np.sin(f(2 * x))),
    "jvp(f)": lambda f: lambda x: wb.jvp(f, (x,), (x,)),
}


def transforms():
    print(f"{'f':12} {'transform':18} {'jit inside':>12} {'outside':>10} {'no jit':>10}  ratio")
    for f, point in FUNCTIONS.items():
        for name, transform in TRANSFORMS.items():
            x = np.stack([point] * 4) if transform is wb.vmap else point
            forms = transform(wb.jit(f)), wb.jit(transform(f)), transform(f)
            seconds(forms[:2], [x], 0.1)  # Both plans get hot, and are fused.
            inside, outside, eager = (1e6 * t for t in seconds(forms, [x]))
            times = f"{inside:9,.0f} µs {outside:7,.0f} µs {eager:7,.0f} µs"
            print(f"{f.__name__:12} {name:18} {times}  {inside / outside:.2f}")


def helper_in_a_loop():
    def step(x):
        return x + 0.01 * np.sin(x) * np.cos(x[::-1])

    print("\nThe first call of jit(grad(f)), where f calls a helper 1,000 times:")
    for name, helper in [("plain", step), ("jitted", wb.jit(step))]:

        def f(x, helper=helper):
            for _ in range(1000):
                x = helper(x)
            return np.sum(x)

        start = time.process_time()
        wb.jit(wb.grad(f))(FUNCTIONS[small_steps])
        print(f"{name:8} {time.process_time() - start:.2f} s")


def gan():
    nn, backend = wb.nn, wb.AutoReverse(compile=True)
    models = [nn.Chain(nn.Dense(64, 64, np.tanh), nn.Dense(64, out)) for out in (64, 1)]
    generator, critic = (wb.TrainState(m, *nn.setup(0, m), wb.optim.Adam()) for m in models)
    noise = DATA.astype(np.float32)

    def passed(model, ps, st, data):
        z, critic_ps, critic_st = data
        return np.mean(models[1](model(z, ps, st)[0], critic_ps, critic_st)[0]), st, {}

    def captured(model, ps, st, z):
        return passed(model, ps, st, (z, critic.parameters, critic.states))

    def steps(objective):
        def step(_):
            nonlocal generator, critic
            critic = critic.replace(parameters=wb.tree_map(np.negative, critic.parameters))
            data = noise if objective is captured else (noise, critic.parameters, critic.states)
            generator = wb.single_train_step(backend, objective, data, generator)[3]

        return step

    forms = steps(captured), steps(passed)
    seconds(forms, [None], 0.1)
    one, other = (1e6 * t for t in seconds(forms, [None]))
    print(f"\nA generator's step, with the critic captured: {one:,.0f} µs; passed: {other:,.0f} µs")


if __name__ == "__main__":
    transforms()
    helper_in_a_loop()
    gan()
