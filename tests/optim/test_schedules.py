import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from workbench import optim


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (optim.cosine_decay(5, 3, end=1), [5, 4, 2, 1, 1]),
        (optim.exponential_decay(16, 0.25, every=2), [16, 8, 4, 2, 1]),
        (optim.step_decay(16, 0.25, every=2), [16, 16, 4, 4, 1]),
        (optim.warmup(6, 3), [0, 2, 4, 6, 6]),
        (optim.warmup(lambda count: 6 / (1 + count), 2), [0, 3, 6, 3, 2]),
    ],
)
def test_rates(schedule, rates):
    assert_allclose([schedule(count) for count in range(5)], rates)
    assert_allclose(wb.vmap(schedule)(np.arange(5)), rates)


def test_a_schedule_can_be_plotted_from_an_array_of_counts():
    schedule = optim.warmup(optim.cosine_decay(1, 2), 2)
    assert_allclose(schedule(np.arange(6)), [0, 0.5, 1, 0.5, 0, 0])


def test_a_schedule_is_a_value_and_one_leaf():
    rule = optim.Descent(optim.warmup(optim.step_decay(1, 0.5, 9), 2))
    assert repr(rule) == "Descent(lr=warmup(lr=step_decay(lr=1.0, factor=0.5, every=9), steps=2))"
    assert {rule} == {pickle.loads(pickle.dumps(rule))} != {optim.Descent(optim.warmup(1, 2))}
    assert wb.tree_leaves(rule) == [rule.lr]


def test_the_settings_of_a_schedule_can_be_differentiated():
    def end(lr):
        state, p = optim.setup(optim.Descent(optim.warmup(optim.cosine_decay(lr, 2), 2)), 0.0), 0.0
        for _ in range(5):
            state, p = wb.jit(optim.update)(state, p, 1.0)
        return p

    assert_allclose(wb.grad(end)(0.1), -2)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: optim.cosine_decay(100, 0.1), "steps is 0.1"),
        (lambda: optim.cosine_decay(0.1, 9, end=-1), "end is -1"),
        (lambda: optim.step_decay(0.1, 10, 0.5), "factor is 10"),
        (lambda: optim.exponential_decay(0.1, 0.5, every=0), "every is 0"),
        (lambda: optim.warmup("0.1", 5), "lr is '0.1'"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        mistake()
