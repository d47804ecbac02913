"""Each name on a card has one meaning and a definition, and each line is true of the numbers."""

import linecache
import random
import re

import numpy as np
import pytest

import workbench as wb
from tests.viz.nested_lines import check_cards
from tests.viz.page import drawn
from workbench.viz._nested import pairings

#: Names that the view makes up, or might.
NAMES = ["a", "b", "x", "y", "t1", "t2", "v1", "v2", "u1", "s1", "c1", "x_2", "cos", "dx", "out"]
UNARY = [
    "np.sin({})", "np.exp({} / 4)", "np.tanh({})", "-{}", "({} + 1)", "{} ** 2", "np.abs({})",
    "np.sqrt({} ** 2 + 1)", "(2 * {})", "np.maximum({}, 0.1)", "np.cos({})",
]  # fmt: skip
BINARY = [
    "{0} * {1}", "({0} + {1})", "({0} - {1})", "{0} / (2 + np.cos({1}))", "{0} * {0}",
    "np.where({0} > 0.3, {0}, {1})", "{0} * wb.stop_gradient({1})", "np.sum({0} * W)",
]  # fmt: skip
W = np.array([0.5, -1.5])


@pytest.fixture(autouse=True)
def _one_timed_run(monkeypatch):
    monkeypatch.setattr(pairings, "_TIMED_RUNS", 1)


def random_function(seed, count=3):
    """A function, whose variables may be assigned twice, and its source."""
    draw = random.Random(seed)
    known = [draw.choice(NAMES)]

    def expression(depth):
        if not depth:
            return draw.choice(known[-2:])
        operands = [f"({expression(draw.randrange(depth))})" for _ in range(2)]
        return draw.choice(draw.choice([UNARY, BINARY])).format(*operands)

    lines = [f"def f({known[0]}):"]
    for name in draw.choices(NAMES, k=count - 1):
        lines.append(f"    {name} = {expression(2)}")
        known.append(name)
    lines.append(f"    return np.sum({known[-1]} * {expression(1)})")
    source, scope = "\n".join(lines), {"np": np, "wb": wb, "W": W}
    file = f"<random {seed}>"
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    exec(compile(source, file, "exec"), scope)
    return scope["f"], source


def values_of_variables(source, x):
    """All the values that each variable takes, from a plain run."""
    head, *lines, _ = source.splitlines()
    scope = {"np": np, "wb": wb, "W": W, (argument := head[6:-2]): x}
    taken = {argument: [x], "W": [W]}
    for line in lines:
        exec(line.strip(), scope)
        taken.setdefault(name := line.split()[0], []).append(scope[name])
    return taken


def check_random_function(seed):
    order, x = 2 + seed % 2, np.array([0.7, -0.4]) if seed % 3 == 2 else 0.7
    f, source = random_function(seed)
    derivative = f
    for _ in range(order):
        derivative = wb.jacrev(derivative) if np.ndim(x) else wb.grad(derivative)
    scene = drawn(wb.viz.nested(derivative, x))
    assert len(scene.variants) == 1 + 2**order
    taken = values_of_variables(source, x)
    for variant in scene.variants:
        shown, count = check_cards(variant)
        assert count > 5
        for name in set(shown) & set(re.findall(r"\w+", source)):
            assert any(
                np.shape(value) == shown[name].shape and np.allclose(shown[name], value, 6e-4, 0)
                for value in taken[name]
            ), (source, name)


@pytest.mark.parametrize("seed", range(5))
def test_lines_are_true_in_every_pairing(seed):
    check_random_function(seed)


def in_a_loop(f):
    def looped(x):
        for _ in range(3):
            x = np.sin(f(x))
        return x

    return looped


def twice_pulled(f):
    def both(x):
        _, pullback = wb.vjp(f, x)
        return pullback(1.0)[0] * pullback(x)[0]

    return both


AROUND = {
    "jit": lambda f: wb.jit(wb.grad(wb.grad(f))),
    "inner jit": lambda f: wb.grad(wb.grad(wb.jit(f))),
    "vmap": lambda f: lambda x: wb.jit(wb.vmap(wb.grad(f)))(x * W),
    "switch": lambda f: wb.grad(lambda x: wb.gradient(lambda y: f(x * y), 0.5)[0] ** 2),
    "own tangent": lambda f: wb.grad(lambda x: wb.jvp(f, (x,), (x,))[1]),
    "two points": lambda f: wb.grad(lambda x: wb.grad(f)(x) * wb.grad(f)(2 * x)),
    "two sweeps": lambda f: wb.grad(twice_pulled(f)),
    "loop": lambda f: wb.grad(in_a_loop(f)),
    "scan": lambda f: wb.grad(lambda x: wb.scan(lambda c, _: (np.sin(f(c)), None), x, length=3)[0]),
    "checkpoint": lambda f: wb.grad(lambda x: wb.checkpointed(f, np.sin(wb.checkpointed(f, x)))),
    "cond": lambda f: wb.jit(wb.grad(lambda x: wb.cond(x > 0, f, np.negative, x))),
    "hook": lambda f: wb.grad(lambda x: f(wb.hook(np.negative, x)) * x),
    "none": lambda f: f,
}
CALLS = ("scan", "checkpointed", "cond", "gradient", "hook", "jit", "f(", "block", "kink")


def check_around(name, seed):
    # With a tuple for a result, the pairings are left out.
    f = AROUND[name](random_function(seed)[0])
    for variant in drawn(wb.viz.nested(lambda x: (f(x),), 0.7)).variants:
        assert check_cards(variant, CALLS)[1] >= 2


@pytest.mark.parametrize("name", AROUND)
def test_lines_are_true_under_other_transforms(name):
    for seed in range(2):
        check_around(name, seed)


def called(f, *args):
    return drawn(wb.viz.nested(f, *args)).variants[0]


def test_a_name_is_the_derivative_that_it_says():
    def f(a):
        u = np.exp(2 * a)
        return np.sin(u) * a

    shown, _ = check_cards(called(wb.grad(wb.grad(f)), 0.5))
    u = np.e
    expected = {
        "a": 0.5,
        "u": u,
        "∂₂u": np.cos(u) * 0.5,
        "∂₂a": np.sin(u) + u * np.cos(u),
        "∂₁∂₂a": 1,
        "∂₁a": 6 * u * np.cos(u) - 2 * u**2 * np.sin(u),
    }
    assert {name: shown[name] for name in expected} == pytest.approx(expected, rel=6e-4)


def test_a_constant_has_the_numbers_that_it_had_when_it_was_used():
    def f(x):
        scale = np.ones(2)
        y = x * scale
        scale += 1
        z = y * scale
        scale += 1
        return np.sum(z)

    shown, _ = check_cards(called(wb.grad(f), W))
    assert (list(shown["scale"]), list(shown["scale_2"])) == ([1, 1], [2, 2])


def test_lines_are_true_at_a_kink_and_under_a_mask():
    def f(x):
        return np.cos(np.abs(x)) + np.where(x > 0, np.sqrt(x), x)

    with np.errstate(all="ignore"):
        assert check_cards(called(lambda x: (wb.grad(wb.grad(f))(x),), 0.0), CALLS)[1] > 20
