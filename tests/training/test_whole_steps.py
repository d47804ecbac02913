"""A step moves all that it should, once, or nothing: captured layers, moments and states too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb
from workbench import nn, optim

NET = nn.Chain(nn.Dense(3, 3), nn.BatchNorm(3), nn.Dropout(0.3), nn.Dense(3, 1))
X = np.random.default_rng(0).normal(size=(8, 3))
EAGER = wb.AutoReverse()


def layer(calls=0):
    m = nn.StatefulLayer(NET, *nn.setup(0, NET))
    for _ in range(calls):
        m(X)
    return m


def assert_called(m, calls):
    expected = layer(calls).st
    close(m.st[1]["running_mean"], expected[1]["running_mean"], atol=1e-6)
    assert m.st[2]["key"] == expected[2]["key"]


def trained(loss, tree, data):
    model = wb.Duplicated(tree)
    return wb.train(loss, model, data, optim.setup(optim.Descent(0.0), model))


@pytest.mark.parametrize("used", ["a", "b", "ab", "ac", "c"])
def test_train_moves_a_layer_once_for_each_call_wherever_it_stands(used):
    def loss_with(m):
        return lambda tree, x: sum(np.sum({**tree, "c": m}[name](x) ** 2) for name in used)

    m, twin = layer(), layer()
    run = trained(loss_with(m), {"a": m, "b": m}, [X, X])
    assert_called(m, 2 * len(used))
    assert_called(run.state.parameters["b"], 2 * len(used))
    expected = wb.withgradient(lambda tree: loss_with(twin)(tree, X), {"a": twin, "b": twin})
    close(run.history["loss"][0], expected.val)


def by_train(m, data):
    trained(lambda w, x: np.sum(w * m(x)), np.ones(1), data)


def setting(m):
    ts = wb.TrainState(None, np.ones(1), {}, optim.Descent(0.1))
    return lambda _, w, st, x: (np.sum(w * m(x)), st, {}), ts


def by_fit(m, data):
    wb.fit(*setting(m), data, backend=EAGER)


def by_steps(m, data, step=wb.single_train_step):
    objective, ts = setting(m)
    for x in data:
        ts = step(EAGER, objective, x, ts)[3]


def by_steps_in_place(m, data):
    by_steps(m, data, wb.single_train_step_)


@pytest.mark.parametrize("loop", [by_train, by_fit, by_steps, by_steps_in_place])
@pytest.mark.parametrize(("factor", "words"), [(np.nan, "loss is nan"), (1e20, "running_var")])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_refused_step_leaves_a_captured_layer_as_it_was(loop, factor, words):
    m = layer()
    with pytest.raises(wb.NonFiniteLossError, match=words):
        loop(m, [X, X * factor])
    assert_called(m, 1)


def test_a_step_that_cannot_be_written_leaves_the_states():
    m = layer()
    m.ps[0]["weight"].flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        trained(lambda m, x: np.sum(m(x)), m, [X])
    assert_called(m, 0)


def test_an_interrupt_in_the_backward_pass_leaves_a_captured_layer():
    def interrupt(_):
        raise KeyboardInterrupt

    m = layer()
    with pytest.warns(UserWarning, match="wb.train again"), pytest.raises(KeyboardInterrupt):
        trained(lambda w, x: np.sum(wb.hook(interrupt, w) * m(x)), np.ones(1), [X])
    assert_called(m, 0)


def test_a_step_that_is_made_again_moves_a_captured_layer_once():
    m, runs = layer(), []
    plain, ts = setting(m)

    def objective(*args):
        if runs:
            runs.pop().adjust(lr=0.5)
        return plain(*args)

    wb.fit(objective, ts, [X, X], backend=EAGER, callbacks=[runs.append])
    assert_called(m, 2)


def linear(model, ps, st, slope):
    return np.sum(ps["w"] * slope), st, {}


@pytest.mark.parametrize(
    ("rule", "slopes"),
    [
        (optim.AdaGrad(0.1), [3e38, 3e38]),
        (optim.Chain(optim.Momentum(1.0, 0), optim.AdaGrad(0.1)), [3e38, 3e38]),
        (optim.Chain(optim.Momentum(1.0), optim.ClipGrad(1.0)), [3e38, 3e38]),
    ],
    ids=["AdaGrad", "AdaGrad second", "clipped"],
)
def test_a_moment_that_overflows_is_refused(backend, rule, slopes):
    ts = wb.TrainState(None, {"w": np.zeros(1, np.float32)}, {}, rule)
    words = r"inf into optimizer_state\['w'\].moments"
    with pytest.raises(wb.NonFiniteLossError, match=words) as caught:
        wb.fit(linear, ts, list(np.float32(slopes)), backend=backend)
    assert caught.value.state.step == 1
    with pytest.raises(wb.NonFiniteLossError, match=words):
        wb.apply_gradients(caught.value.state, {"w": np.float32(slopes[1:])})


class TakesOver(wb.Backend):
    def compute_gradients(self, objective, data, ts):
        return wb.compute_gradients(EAGER, objective, data, ts)


BACKENDS = pytest.mark.parametrize(
    "backend", [EAGER, wb.AutoReverse(compile=True), TakesOver()], ids=["eager", "compiled", "own"]
)


@BACKENDS
@pytest.mark.parametrize("in_place", [False, True])
def test_a_state_that_ceases_to_be_finite_is_refused(backend, in_place):
    def objective(model, ps, st, x):
        total = st["total"] if in_place else st["total"].copy()
        total += x
        return ps**2, {"total": total}, {}

    ts = wb.TrainState(None, 1.0, {"total": np.array([-np.inf, 0.0])}, optim.Descent())
    with pytest.raises(wb.NonFiniteLossError, match=r"inf into st\['total'\].*item 1") as caught:
        wb.fit(objective, ts, [np.ones(2), np.array([1, np.inf])], backend=backend)
    close(caught.value.state.states["total"], [-np.inf, 1])


@BACKENDS
def test_a_state_may_start_as_not_finite(backend):
    def objective(model, ps, st, x):
        return ps**2, {**st, "best": np.minimum(st["best"], x)}, {}

    ts = wb.TrainState(None, 1.0, {"best": np.inf, "mask": np.array([np.nan])}, optim.Descent())
    assert wb.fit(objective, ts, [np.inf, 3.0, 4.0], backend=backend).state.states["best"] == 3


def test_results_in_the_wrong_order_draw_a_warning():
    def objective(model, ps, st, x):
        y, st = model(x, ps, st)
        return np.sum(y), {"size": 1.0}, st

    ts = wb.TrainState(NET, *nn.setup(0, NET), optim.Descent())
    with pytest.warns(UserWarning, match=r"seems to return \(loss, stats, st\)"):
        wb.single_train_step(EAGER, objective, X, ts)


@pytest.mark.parametrize("data", [(X, X), lambda step: X, [X]], ids=["tuple", "function", "list"])
def test_the_errors_of_train_speak_of_train(data):
    with pytest.raises(wb.WorkbenchError) as caught:
        trained(lambda m, x: m(x), layer(), data)
    text = str(caught.value)
    assert __file__ in text
    assert not any(word in text for word in ("fit ", "until", "objective", "from the step"))
