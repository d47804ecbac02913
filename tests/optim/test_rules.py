import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from workbench import optim

GRADIENTS = np.random.default_rng(0).normal(size=(20, 3)) * [1, 1e3, 1e-7]


def after(rule, gradients, start=None, update=optim.update):
    p = np.ones(3) if start is None else start
    state = optim.setup(rule, p)
    for gradient in gradients:
        state, p = update(state, p, gradient)
    return p


def textbook_adam(rates, beta1=0.9, beta2=0.999, eps=1e-8):
    p, m, v = np.ones(3), 0, 0
    for t, (rate, g) in enumerate(zip(rates, GRADIENTS, strict=True), 1):
        m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g**2
        p = p - rate * (m / (1 - beta1**t)) / (np.sqrt(v / (1 - beta2**t)) + eps)
    return p


def test_descent():
    assert_allclose(after(optim.Descent(0.3), GRADIENTS), 1 - 0.3 * GRADIENTS.sum(0), rtol=1e-12)


@pytest.mark.parametrize("settings", [{}, {"beta1": 0.5, "beta2": 0.7, "eps": 0.1}, {"beta1": 0}])
def test_adam_follows_the_textbook(settings):
    expected = textbook_adam([0.1] * 20, **settings)
    assert_allclose(after(optim.Adam(0.1, **settings), GRADIENTS), expected, rtol=1e-12)


@pytest.mark.parametrize("update", [optim.update, optim.update_, wb.jit(optim.update)])
def test_a_schedule_gets_the_count_from_zero(update):
    found = after(optim.Adam(lambda step: 1 / (1 + step)), GRADIENTS, update=update)
    assert_allclose(found, textbook_adam(1 / np.arange(1, 21)), rtol=1e-12)


def test_derivative_in_the_learning_rate():
    def end(lr):
        """Two steps down p² / 2 from 1 reach (1 - lr)²."""
        state, p = optim.setup(optim.Descent(lr), 1.0), 1.0
        for _ in range(2):
            state, p = optim.update(state, p, p)
        return p

    assert_allclose([wb.grad(end)(0.25), wb.grad(wb.grad(end))(0.25)], [-1.5, 2])


def test_derivative_in_each_setting_of_adam():
    def end(settings):
        return after(optim.Adam(*settings), GRADIENTS)[0]

    def expected(settings):
        return textbook_adam([settings[0]] * 20, *settings[1:])[0]

    point = np.array([0.1, 0.8, 0.9, 0.01])
    differences = [(expected(point + h) - expected(point - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
    assert_allclose(wb.grad(end)(point), differences, rtol=1e-6)


@pytest.mark.parametrize("jacobian", [wb.jacfwd, wb.jacrev])
def test_adam_is_differentiable_at_a_zero_gradient(jacobian):
    # The first update is -lr * g / (|g| + eps), whose slope is -lr * eps / (|g| + eps)².
    g = np.array([0.0, 1.0, -2.0])
    slope = jacobian(lambda g: after(optim.Adam(0.1, eps=0.5), [g]))
    assert_allclose(slope(g), np.diag(-0.05 / (abs(g) + 0.5) ** 2))
    assert np.isfinite(jacobian(slope)(g)).all()


def test_rules_are_values():
    assert optim.Adam(np.float32(0.5)) == optim.Adam(0.5) != optim.Descent(0.5)
    assert repr(optim.Adam(np.cos)) == "Adam(lr=cos, beta1=0.9, beta2=0.999, eps=1e-08)"


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: optim.Descent(-1), "lr is -1"),
        (lambda: optim.Descent(np.nan), "lr is nan"),
        (lambda: optim.Descent("0.1"), "lr is '0.1'"),
        (lambda: optim.Adam(beta2=1), "beta2 is 1"),
        (lambda: optim.Adam(eps=0), "eps is 0"),
        (lambda: after(optim.Adam(lambda step: None), GRADIENTS), "schedule's .* step 0 is None"),
    ],
)
def test_bad_settings(mistake, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        mistake()
