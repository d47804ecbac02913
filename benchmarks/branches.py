"""Python's branches under jit, beside the same functions by wb.cond: python benchmarks/branches.py

Each time is the least of several runs, by the process's clock, on paths that have been met.
"""

import time
import warnings

import numpy as np

import workbench as wb

RNG = np.random.default_rng(0)


def python_if(condition, if_true, if_false):
    return if_true() if condition else if_false()


def early(branch, size):
    """The branch comes first."""

    def f(x):
        return branch(x[0] > 0, lambda: np.sum(np.sin(x) * x), lambda: np.sum(np.exp(-x * x)))

    return f, [sign * RNG.uniform(0.5, 1, size) for sign in (1, -1)]


def late(branch, size):
    """Nearly all the work comes before the branch."""

    def f(x):
        y = np.mean(np.tanh(x) * x)
        return branch(y > 1, lambda: 1 + np.log(y), lambda: y)

    return f, [scale * RNG.uniform(0.5, 1, size) for scale in (3, 1)]


def three(branch, size):
    """Three branches in a row, and so eight paths."""

    def f(x):
        y = x
        for i in range(3):
            y = branch(x[i] > 0, lambda y=y: np.sin(y), lambda y=y: y * y / 2)
        return np.sum(y)

    signs = [[1 - 2 * (k >> i & 1) for i in range(3)] for k in range(8)]
    return f, [np.resize(each, size) * RNG.uniform(0.5, 1, size) for each in signs]


def looping(branch, size):
    """A long Python loop on each side of the branch."""

    def steps(y, x, function):
        for _ in range(size):
            y = function(y) + x[1]
        return y

    def f(x):
        y = steps(x[0], x, np.sin)
        return branch(y > 0, lambda: steps(y, x, np.cos), lambda: steps(y, x, np.tanh))

    return f, [np.array([sign, sign / 2]) for sign in (1, -1)]


def clipped(branch, width):
    """A step of gradient descent on a network, which clips the gradient by its norm."""
    data = RNG.standard_normal((width, width))

    def loss(weights):
        return np.mean((np.tanh(data @ weights[0]) @ weights[1]) ** 2)

    def f(weights):
        slopes = wb.grad(loss)(weights)
        norm = np.sqrt(sum(np.sum(g * g) for g in slopes))
        slopes = branch(norm > 1, lambda: [g / norm for g in slopes], lambda: slopes)
        return [w - 0.1 * g for w, g in zip(weights, slopes, strict=True)]

    return f, [list(scale * RNG.standard_normal((2, width, width))) for scale in (3, 0.01)]


def seconds(functions, points, duration=0.02):
    """The time of a call for each function. They take turns, so that all meet the same noise."""
    best = [np.inf] * len(functions)
    for _ in range(7):
        for i, f in enumerate(functions):
            start, calls = time.process_time(), 0
            while (spent := time.process_time() - start) < duration:
                for x in points:
                    f(x)
                calls += len(points)
            best[i] = min(best[i], spent / calls)
    return best


def known_paths():
    print(f"{'':32}{'wb.cond, µs':>12}{'if over cond: one path':>24}{'at random':>11}")
    for make in (early, late, three, looping, clipped):
        for size in {looping: (1500,), clipped: (4, 128)}.get(make, (4, 100_000)):
            for transform in (None,) if make is clipped else (None, wb.grad):
                (f, points), (g, _) = make(python_if, size), make(wb.cond, size)
                pair = [wb.jit(transform(h) if transform else h) for h in (f, g)]
                ratios = []
                for order in (
                    points[:1] * 16,
                    [points[i] for i in RNG.permutation(16) % len(points)],
                ):
                    for h in pair:
                        for x in order:
                            h(x)
                        h.optimize(order[0])
                    ours, theirs = seconds(pair, order)
                    ratios.append(ours / theirs)
                name = f"{make.__name__}, {size:,}, {'gradient' if transform else 'value'}"
                print(f"{name:32}{theirs * 1e6:12.1f}{ratios[0]:24.2f}{ratios[1]:11.2f}")


def new_paths():
    def f(x):
        return sum(y * y if y > 0 else np.sin(y) for y in x)

    print(f"\n{'ever new paths':32}{'no jit, µs':>12}{'jit over no jit':>24}{'traces':>11}")
    for name, eager in {"value": f, "gradient": wb.grad(f)}.items():
        compiled, spent = wb.jit(eager), [0.0, 0.0]
        with warnings.catch_warnings(action="ignore"):
            for x in RNG.standard_normal((500, 40)):
                compiled(x)
        count = 50_000 if eager is f else 2000
        for points in RNG.standard_normal((10, count // 10, 40)):
            for i, g in enumerate((compiled, eager)):
                start = time.process_time()
                for x in points:
                    g(x)
                spent[i] += time.process_time() - start
        traces = compiled.explain().count("Trace ")
        print(f"{name:32}{spent[1] / count * 1e6:12.1f}{spent[0] / spent[1]:24.2f}{traces:11}")


if __name__ == "__main__":
    known_paths()
    new_paths()
