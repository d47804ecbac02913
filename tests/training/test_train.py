import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose as close
from numpy.testing import assert_array_equal

import workbench as wb
from workbench import train

NET = wb.nn.Chain(wb.nn.Dense(2, 4), wb.nn.BatchNorm(4), wb.nn.Dropout(0.3), wb.nn.Dense(4, 1))
X = np.random.default_rng(0).normal(size=(12, 2))
DATA = wb.batches(X, X[:, :1], size=4)
RULE = wb.optim.Adam(0.01)


def made():
    model = wb.Duplicated(wb.nn.StatefulLayer(NET, *wb.nn.setup(0, NET)))
    return model, wb.optim.setup(RULE, model)


def loss(m, x, y):
    return wb.nn.mse(m(x), y)


def fitted(steps):
    def objective(model, ps, st, batch):
        y, st = model(batch[0], ps, st)
        return wb.nn.mse(y, batch[1]), st, {}

    ts = wb.TrainState(NET, *wb.nn.setup(0, NET), RULE)
    return wb.fit(objective, ts, DATA, until=steps, backend=wb.AutoReverse()).state


def assert_same(model, state, ts):
    ours = wb.tree_leaves([model.val.ps, model.val.st, state.ps])
    theirs = wb.tree_leaves([ts.parameters, ts.states, ts.optimizer_state])
    for a, b in zip(ours, theirs, strict=True):
        assert np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b


def test_it_makes_the_steps_of_fit_in_place():
    model, state = made()
    weight = model.val.ps[0]["weight"]
    train(loss, model, DATA, state)
    run = train(loss, model, DATA, state, epochs=2)
    assert_same(model, state, fitted(9))
    assert model.val.ps[0]["weight"] is weight and model.dval.ps[0]["weight"].any()
    assert list(run.history["step"]) == [4, 5, 6, 7, 8, 9]


def test_an_item_that_is_no_tuple_is_passed_whole():
    model = wb.Duplicated(np.zeros(2))
    state = wb.optim.setup(wb.optim.Descent(0.5), model)
    run = train(lambda w, y: (np.sum((w - y) ** 2), {"n": len(y)}), model, [[1.0, 2.0]], state)
    close(model.val, [1, 2])
    close(run.history["n"], [2])


def test_the_data_may_change_the_model_and_the_optimiser():
    model = wb.Duplicated(np.zeros(1))
    state = wb.optim.setup(wb.optim.Descent(1.0), model)

    def data():
        yield 1.0
        model.val[0] = 10
        wb.optim.adjust_(state, lr=0.5)
        yield 1.0

    train(lambda w, c: np.sum(c * w), model, data(), state)
    close(model.val, [9.5])


def test_a_bad_step_is_not_written():
    model, state = made()
    first = next(iter(wb.batches(X, X[:, :1], size=4)))
    with pytest.raises(wb.NonFiniteLossError, match="epoch 0, item 1") as caught:
        train(loss, model, [first, (first[0] * np.nan, first[1])], state)
    assert_same(model, state, fitted(1))
    assert_array_equal(caught.value.state.parameters.ps[0]["weight"], model.val.ps[0]["weight"])


@pytest.mark.parametrize("lines", range(5, 400, 23))
def test_an_interrupt_on_any_line_leaves_a_whole_step(lines):
    model, state = made()
    left = [lines]

    def tracer(frame, event, arg):
        if frame.f_code.co_name not in ("_restart_from", "_commit", "_step", "advance", "run"):
            return None
        left[0] -= 1
        if left[0] == 0:
            raise KeyboardInterrupt
        return tracer

    with pytest.warns(UserWarning, match="interrupted"), pytest.raises(KeyboardInterrupt) as caught:
        sys.settrace(tracer)
        try:
            train(loss, model, DATA, state, epochs=5)
        finally:
            sys.settrace(None)
    assert_same(model, state, fitted(len(caught.value.run.history["step"])))


def test_it_needs_a_shadow():
    model, state = made()
    with pytest.raises(TypeError, match="Duplicated"):
        train(loss, model.val, DATA, state)
