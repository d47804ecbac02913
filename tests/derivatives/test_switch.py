import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb
from tests.harness import assert_same, check, normal


def modes(f, *args):
    return {level.mode for root in wb.record(f, *args).levels for _, level in root.walk()}


def penalty(w, x):
    (value, aux), (slope, _) = wb.withgradient(
        lambda x, s: (s * np.sum(np.tanh(w @ x)), w * x), x, 2
    )
    return value * np.sum(slope**2) + np.sum(aux)


def jacobian_penalty(w, x):
    value, (j,) = wb.withjacobian(lambda x: np.sin(np.outer(w @ x, x)), x)
    return np.sum(j**2) + np.sum(value)


def mapped(w, x):
    return np.sum(wb.vmap(lambda row: penalty(w, row) + jacobian_penalty(row * w, x))(w))


def twice_nested(w, x):
    return np.sum(wb.gradient(penalty, w, x)[0] ** 2) / 100


@pytest.mark.parametrize("f", [penalty, jacobian_penalty, mapped, twice_nested])
def test_the_switch_changes_the_path_and_not_the_result(f):
    args = normal(2, 2), normal(2)
    check(f, *args)
    got = wb.grad(f, (0, 1))(*args)
    assert "forward" in modes(f, *args)
    with wb.config(nested_switch=False):
        assert_same(wb.grad(f, (0, 1))(*args), got)
        assert "forward" not in modes(f, *args)


def test_it_replays_and_python_may_branch():
    calls = []

    def inner(w, x):
        calls.append(1)
        return w * x**3 if x > 0 else x

    assert wb.grad(lambda w: wb.gradient(lambda x: inner(w, x), w)[0])(2.0) == 36
    assert len(calls) == 1


def test_what_runs_as_written():
    def hooked(w):
        return wb.gradient(lambda x: wb.hook(lambda g: 3 * g, x) * w**2, 1.0)[0]

    assert wb.grad(hooked)(2.0) == 12
    for f in (
        hooked,
        wb.grad(np.sin),
        lambda x: wb.hessian_reverse(np.sin, x),
        lambda x: wb.gradient(
            np.sin, x, backend=wb.SecondOrder(wb.AutoReverse(), wb.AutoReverse())
        )[0],
    ):
        assert "forward" not in modes(f, 2.0)


def test_a_rule_inside_a_scan_turns_it_off():
    doubled = wb.custom_vjp(lambda x: x)
    doubled.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))

    def f(w):
        def inner(x):
            return wb.scan(lambda c, _: (doubled(c) * w, None), x, length=2)[0]

        return wb.gradient(inner, 1.0)[0]

    with wb.config(nested_switch=False):
        want = wb.grad(f)(3.0)
    close(wb.grad(f)(3.0), want)
    assert "forward" not in modes(f, 3.0)
