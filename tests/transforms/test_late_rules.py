"""Custom rules that run after their call, or inside another derivative."""

import sys
import types

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose as close

import workbench as wb

SLOPE = 2.0


def scaling(factor):
    f = wb.custom_vjp(lambda x: factor() * x)
    f.defvjp(lambda x: (factor() * x, None), lambda _, g: (factor() * g,))
    return f


def test_a_late_rule_keeps_its_global_and_leaves_the_module_alone(monkeypatch, capsys):
    pullback = wb.vjp(scaling(lambda: print(sys.modules[__name__].SLOPE) or SLOPE), 1.0)[1]
    monkeypatch.setitem(globals(), "SLOPE", 7.0)
    assert pullback(1.0) == (2,)
    assert capsys.readouterr().out.split() == ["2.0", "7.0"]


@pytest.mark.parametrize("run", [lambda f, x: f(x), wb.checkpointed, lambda f, x: wb.jit(f)(x)])
def test_a_late_rule_sees_a_buffer_as_it_was(run):
    buffer = np.zeros(1)
    scale = scaling(lambda: buffer[0])

    def f(x):
        for k in (2, 5):
            buffer[0] = k
            x = run(scale, x)
        return x

    assert wb.value_and_grad(f)(1.0) == (10, 10)


def test_a_late_rule_whose_attribute_has_changed_is_refused():
    spring = types.SimpleNamespace(k=2.0)
    pullback = wb.vjp(scaling(lambda: spring.k), 1.0)[1]
    spring.k = 5.0
    with pytest.raises(wb.WorkbenchError, match=r"`spring\.k`"):
        pullback(1.0)


def test_a_rule_may_keep_state_of_its_own():
    state, count = types.SimpleNamespace(total=0.0), 0

    def damp(g):
        nonlocal count
        count += 1
        state.total += g
        return g / state.total

    assert wb.grad(lambda x: 4 * wb.hook(damp, wb.hook(damp, x)))(1.0) == 1 / 5
    assert count == 2


def test_hooks_may_share_a_record():
    slopes = {}

    def f(x):
        for name in "ab":
            x = 2 * wb.hook(lambda g, name=name: slopes.setdefault(name, g), x)
        return x

    assert wb.grad(f)(1.0) == 4
    assert slopes == {"a": 4, "b": 2}


def by_branches(a):
    low, high = 0.0, 8.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if middle * middle < a else (low, middle)
    return low


def by_masks(a):
    """Its bracket depends on `a`, so a derivative does pass through it: a wrong one."""
    low, high = 0 * a, a + 1
    for _ in range(40):
        middle = (low + high) / 2
        below = middle * middle < a
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return low


def by_scipy(a):
    return scipy.optimize.brentq(lambda y: y * y - a, 0, 8)


def square_root(rule, raw, solve):
    if rule == "jvp":
        root = wb.custom_jvp(raw)
        root.defjvp(lambda a, t: (y := solve(*a), t[0] / (2 * y)))
        return root
    root = wb.custom_vjp(raw)
    if rule == "vjp":
        root.defvjp(lambda a: (y := solve(a), 0.5 / y), lambda slope, g: (slope * g,))
    else:
        root.defvjp(lambda a: (root(a), a), lambda a, g: (g / (2 * solve(a)),))
    return root


SECOND = [
    lambda f: wb.grad(wb.grad(f)),
    lambda f: wb.jacfwd(wb.grad(f)),
    lambda f: wb.grad(wb.jacfwd(f)),
    lambda f: lambda x: wb.hessian(f, x),
]
RULES = ["jvp", "vjp", "solved again"]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("solve", [by_branches, by_masks, by_scipy])
def test_a_rule_that_calls_its_raw_solver_has_true_higher_derivatives(rule, solve):
    root = square_root(rule, solve, solve)
    for second in SECOND:
        close(second(lambda a: root(a) ** 3)(4.0), 3 / 8)
    close(wb.grad(wb.grad(wb.grad(root)))(4.0), 3 / 256)


@pytest.mark.parametrize("rule", RULES)
def test_so_it_has_where_the_numbers_are_unknown(rule):
    second = wb.vmap(wb.grad(wb.grad(square_root(rule, by_masks, by_masks))))
    close(second(np.array([1.0, 4.0])), [-1 / 4, -1 / 32])


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("solve", [by_branches, by_masks])
def test_a_rule_that_calls_another_solver_is_refused(rule, solve):
    root = square_root(rule, lambda a: solve(a), solve)
    close(wb.grad(root)(4.0), 1 / 4)
    for second in SECOND:
        with pytest.raises(wb.WorkbenchError, match="raw solver"):
            second(root)(4.0)


def test_a_solver_whose_bracket_is_far_from_one_is_refused_under_jit():
    def solve(a):
        return np.maximum(np.round(np.sqrt(a), 9), 2)

    root = square_root("jvp", lambda a: solve(a), solve)
    with pytest.raises(wb.WorkbenchError, match="raw solver"):
        wb.jit(wb.grad(wb.grad(root)))(9.0)


def test_rules_that_round_or_clip_keep_their_second_derivatives():
    rounded = wb.custom_jvp(np.round)
    rounded.defjvp(lambda xs, ts: (np.round(*xs), ts[0] * (abs(xs[0]) < 3)))
    x = np.linspace(-4, 4, 2001)
    slope = wb.grad(lambda x: np.sum(rounded(x) * x))
    close(wb.jvp(slope, (x,), (np.ones_like(x),))[1][abs(x) > 3], 0)
    clipped = wb.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -9, 9),))
    assert wb.jacfwd(wb.grad(lambda x: clipped(x) ** 2))(1.0) == 2
