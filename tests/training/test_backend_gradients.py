"""A backend with a compute_gradients of its own."""

import numpy as np
import pytest

import workbench as wb


class Doubling(wb.Backend):
    def __init__(self, compile=False):
        self.compile, self.steps = compile, []

    def compute_gradients(self, objective, data, ts):
        self.steps.append(ts.step)
        grads, *rest = wb.compute_gradients(wb.AutoReverse(), objective, data, ts)
        return wb.tree_map(lambda g: 2 * g, grads), *rest


class Returning(wb.Backend):
    def __init__(self, result):
        self.compute_gradients = lambda objective, data, ts: result(ts)


def counting(model, ps, st, data):
    return np.sum(ps["a"] * data + ps["b"] ** 2 + ps["c"]), {"calls": st["calls"] + 1}, {"one": 1}


@pytest.fixture
def ts():
    tied = np.array([1.0])
    ps = {"a": tied, "b": tied, "c": np.array([5.0]), "name": "x"}
    ts = wb.TrainState(None, ps, {"calls": 0}, wb.optim.Descent(0.125))
    wb.optim.freeze_(ts.optimizer_state["c"])
    return ts


def test_compute_gradients_gives_the_backends(ts):
    grads, loss, stats, new = wb.compute_gradients(Doubling(), counting, 3.0, ts)
    assert grads == {"a": 6, "b": 4, "c": 2, "name": None}
    assert (loss, stats, new.states, new.step) == (9, {"one": 1}, {"calls": 1}, 0)


@pytest.mark.parametrize("step", [wb.single_train_step, wb.single_train_step_])
@pytest.mark.parametrize("compile", [False, True])
def test_a_step_applies_them_to_tied_but_not_to_frozen_parameters(ts, step, compile):
    grads, _, _, new = step(Doubling(compile), counting, 3.0, ts)
    assert grads["a"] == 6
    assert new.parameters == {"a": -0.25, "b": -0.25, "c": 5, "name": "x"}
    assert new.parameters["a"] is new.parameters["b"]
    assert (new.states, new.step) == ({"calls": 1}, 1)


@pytest.mark.parametrize("compile", [False, True])
def test_fit_calls_it_once_for_each_step_with_that_steps_state(ts, compile):
    backend = Doubling(compile)
    run = wb.fit(counting, ts, [1.0, 2.0, 3.0], backend=backend)
    plain = wb.fit(counting, wb.adjust(ts, 0.25), [1.0, 2.0, 3.0], backend=wb.AutoReverse())
    assert backend.steps == [0, 1, 2]
    assert run.state.parameters == plain.state.parameters
    assert run.state.states == {"calls": 3}
    np.testing.assert_equal(run.history, plain.history)


def test_a_gradient_that_is_not_finite_is_refused():
    ts = wb.TrainState(None, np.ones(1), {}, wb.optim.Descent())
    with pytest.raises(wb.NonFiniteLossError, match="gradient of ps holds nan"):
        wb.single_train_step(Returning(lambda ts: (np.full(1, np.nan), 1.0, {}, ts)), print, 0, ts)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda ts: (np.ones(2), 1.0, {}), "did not return"),
        (lambda ts: (np.ones(2), 1.0, {}, ts.states), "did not return"),
        (lambda ts: (np.ones(2), np.ones(2), {}, ts), "did not return"),
        (lambda ts: (np.ones(1), 1.0, {}, ts), r"has shape \(1,\)"),
        (lambda ts: (None, 1.0, {}, ts), "gave None for the gradient of ps"),
    ],
)
@pytest.mark.parametrize("call", [wb.compute_gradients, wb.single_train_step])
def test_a_wrong_result_raises(call, result, message):
    ts = wb.TrainState(None, np.ones(2), {}, wb.optim.Descent())
    with pytest.raises(wb.WorkbenchError, match=message):
        call(Returning(result), print, None, ts)


def test_alone_it_serves_no_derivative_at_a_point():
    with pytest.raises(wb.WorkbenchError, match="defines no way to differentiate"):
        wb.gradient(np.sin, 0.0, backend=Doubling())
