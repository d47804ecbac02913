import numpy as np
import pandas as pd
import pytest

import workbench as wb
from tests.harness import assert_same, check, normal

EYE = np.eye(2)
SQUARES = [
    (lambda x: np.linalg.norm(x) ** 2, 2 * EYE),
    (lambda x: np.sum(np.square(np.linalg.norm(x[:, None], axis=1, keepdims=True))), 2 * EYE),
    (lambda x: np.linalg.vector_norm(x) ** 2.0, 2 * EYE),
    (lambda x: np.sum(abs(x) ** 2), 2 * EYE),
    (lambda x: np.sum((size := np.abs(x)) * size), 2 * EYE),
    (lambda x: np.hypot(x[0], x[1]) ** 2, 2 * EYE),
    (lambda x: x.std() ** 2, EYE - 0.5),
]


@pytest.mark.parametrize(("f", "hessian"), SQUARES)
def test_the_square_of_a_norm_is_curved_at_zero(f, hessian):
    check(f, normal(2))
    for transform in (wb.jacfwd(wb.grad(f)), wb.jit(wb.jacrev(wb.jacfwd(f)))):
        assert_same(transform(np.zeros(2)), hessian)


@pytest.mark.parametrize(
    ("f", "fourth"),
    [
        (lambda x: abs(x) ** 4, 24),
        (lambda x: np.hypot(x, 2 * x) ** 4, 25 * 24),
        (lambda x: np.cos(np.linalg.norm(np.stack([x, x])) ** 2), -2 * 24),
    ],
)
def test_an_even_power_of_a_norm_is_exact_above_the_third_order(f, fourth):
    assert wb.grad(wb.grad(wb.grad(wb.grad(f))))(0.0) == fourth


def test_writes_in_between_count():
    def f(x):
        y = x.copy()
        first, second, length = abs(y), abs(y), np.linalg.norm(y)
        y *= 3
        second[1:] += 1
        return first**2 + second**2 + length**2

    check(f, normal(2))


def test_a_series_may_stand_on_the_left():
    assert wb.grad(lambda w: np.sum(pd.Series([1.0, 2.0]) * w))(1.0) == 3
