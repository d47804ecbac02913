"""Modes, running statistics and dropout keys, under each way of differentiating."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from tests.harness import normal
from workbench import nn

X = 3 + 2 * normal(6, 2)
MODEL = nn.Chain(nn.BatchNorm(2), nn.Dense(2, 3, np.tanh), nn.Dropout(0.5))
BACKENDS = [
    wb.AutoReverse(),
    wb.AutoReverse(compile=True),
    wb.AutoForward(),
    wb.AutoForward(compile=True),
    wb.AutoFiniteDiff(),
]


def plain(model, ps, st, x):
    y, st = model(x, ps, st)
    return np.sum(y**2), st, {}


def nested(model, ps, st, x):
    slopes, st = wb.grad(lambda x: plain(model, ps, st, x)[:2], has_aux=True)(x)
    return np.sum(slopes**2), st, {}


def switched(model, ps, st, x):
    (_, st), (slopes,) = wb.withgradient(lambda x: plain(model, ps, st, x)[:2], x)
    return np.sum(slopes**2), st, {}


def checkpointed(model, ps, st, x):
    y, st = wb.checkpointed(model, x, ps, st)
    return np.sum(y**2), st, {}


@pytest.mark.parametrize("backend", BACKENDS, ids=repr)
@pytest.mark.parametrize("objective", [plain, nested, switched, checkpointed])
def test_states_move_once_in_each_step(objective, backend):
    ps, st = nn.setup(0, MODEL, np.float64)
    ts = wb.TrainState(MODEL, ps, st, wb.optim.Descent(0.0))
    for step in (1, 2):
        want = wb.grad(lambda ps, st=st: objective(MODEL, ps, st, X)[0])(ps)
        st = MODEL(X, ps, st)[1]
        grads, *_, ts = wb.single_train_step(backend, objective, X, ts)
        assert_allclose(wb.ravel(grads)[0], wb.ravel(want)[0], atol=1e-6)
        norm, _, dropout = ts.states
        left = 0.9**step
        assert_allclose(norm["running_mean"], (1 - left) * X.mean(0))
        assert_allclose(norm["running_var"], left + (1 - left) * X.var(0, ddof=1))
        assert dropout["key"] == st[2]["key"]
        assert norm["training"] is dropout["training"] is True


def test_checkpointed_replays_the_same_dropout():
    ps, st = nn.setup(0, MODEL, np.float64)
    want, got = (wb.grad(lambda ps, f=f: f(MODEL, ps, st, X)[0])(ps) for f in (plain, checkpointed))
    assert_allclose(wb.ravel(got)[0], wb.ravel(want)[0])


def test_the_compiled_step_is_traced_once_for_each_mode():
    modes = []

    def objective(model, ps, st, x):
        modes.append(st[0]["training"])
        return plain(model, ps, st, x)

    ts = wb.TrainState(MODEL, *nn.setup(0, MODEL), wb.optim.Adam())
    for mode in [nn.trainmode] * 3 + [nn.testmode] * 2 + [nn.trainmode]:
        ts = ts.replace(states=mode(ts.states))
        *_, ts = wb.single_train_step(wb.AutoReverse(compile=True), objective, X, ts)
    assert modes == [True, False]
    assert ts.states[0]["running_mean"].dtype == np.float32
    assert_allclose(ts.states[0]["running_mean"], (1 - 0.9**4) * X.mean(0), rtol=1e-5)


@pytest.mark.parametrize("mode", [nn.trainmode, nn.testmode])
def test_the_mode_does_not_depend_on_differentiation(mode):
    ps, st = nn.setup(0, MODEL)
    st = mode(st)

    def output(x):
        return MODEL(x, ps, st)[0]

    assert_array_equal(wb.vjp(output, X)[0], output(X))
    assert_array_equal(wb.jvp(output, (X,), (X,))[0], output(X))


def test_running_statistics_carry_no_derivative():
    layer = nn.BatchNorm(2)
    ps, st = nn.setup(0, layer, np.float64)

    def statistics(x, st):
        after = layer(x, ps, st)[1]
        return np.sum(after["running_mean"] + after["running_var"])

    for differentiate in (wb.jacrev, wb.jacfwd):
        assert not wb.ravel(differentiate(statistics, (0, 1))(X, st))[0].any()


def test_running_statistics_keep_their_own_dtype():
    layer = nn.BatchNorm(2, momentum=np.float64(0.5), eps=np.float64(0.1))
    for first, second in ((np.float32, np.float64), (np.float64, np.float32)):
        ps, st = nn.setup(0, layer, first)[0], nn.setup(0, layer, second)[1]
        for states in (st, nn.testmode(st)):
            y, after = layer(X, ps, states)
            assert (y.dtype, after["running_var"].dtype) == (first, second)


def test_a_call_leaves_the_given_states_as_they_were():
    ps, st = nn.setup(0, MODEL)
    MODEL(X, ps, st)
    fresh = nn.setup(0, MODEL)[1]
    assert_array_equal(wb.ravel(st)[0], wb.ravel(fresh)[0])
    assert st[2]["key"] == fresh[2]["key"]


@pytest.mark.parametrize("run", [lambda f: f, wb.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("shape", [(1, 2), (2,), (1, 1, 1, 2), (0, 2)])
def test_batch_norm_needs_two_values_per_channel_to_train(shape, run):
    layer = nn.BatchNorm(2)
    ps, st = nn.setup(0, layer)
    with pytest.raises(ValueError, match=r"(?s)per channel.*testmode"):
        run(layer)(np.ones(shape), ps, st)
    assert_allclose(run(layer)(np.ones(shape), ps, nn.testmode(st))[0], 1, rtol=1e-5)


@pytest.mark.parametrize("layer", [nn.BatchNorm(4), nn.LayerNorm(4)], ids=repr)
def test_normalising_far_from_zero_and_with_no_spread(layer):
    ps, st = nn.setup(0, layer)
    x = np.float32(np.array([[-1, 1, -1, 1], [1, -1, 1, -1]]))
    assert_allclose(layer(x + 10_000, ps, st)[0], x, atol=1e-4)
    curvature = wb.hessian(lambda x: np.sum(np.cos(layer(x, ps, st)[0])), 0 * x)
    assert np.isfinite(curvature).all()


def test_modes_reach_every_layer_and_nothing_else():
    st = {
        "inner": nn.setup(0, nn.SkipConnection(MODEL))[1],
        "own": {"training": True, "frozen": True},
        "training": {"steps": np.zeros(1)},
    }
    testing = nn.testmode(st)
    assert testing["own"] == {"training": False, "frozen": True}
    assert testing["inner"][0]["training"] is testing["inner"][2]["training"] is False
    assert testing["training"]["steps"] is st["training"]["steps"]
    assert list(testing) == list(st)
    assert st["own"]["training"] is nn.trainmode(testing)["inner"][2]["training"] is True


def test_a_train_state_can_be_put_in_test_mode():
    ts = wb.TrainState(MODEL, *nn.setup(0, MODEL), wb.optim.Adam())
    assert nn.testmode(ts).states[0]["training"] is False
    assert ts.states[0]["training"] is True


def test_modes_are_not_set_on_a_model():
    with pytest.raises(TypeError, match=r"st = wb.nn.testmode\(st\)"):
        nn.testmode(MODEL)


def test_modes_reach_into_stateful_layers():
    net = nn.Chain(nn.Dense(1, 1), nn.Dropout(0.5))
    m = nn.StatefulLayer(net, *nn.setup(0, net))
    tree = nn.testmode({"a": m, "b": m})
    for copy in (nn.testmode(m), nn.testmode(wb.Duplicated(m)).val, *tree.values()):
        assert copy.st[1]["training"] is False and nn.trainmode(copy).st[1]["training"] is True
        assert copy.ps[0]["weight"] is m.ps[0]["weight"]
    assert m.st[1]["training"] is True
    tree["a"].st = m.st
    assert tree["b"].st[1]["training"] is True


def test_a_key_serves_as_a_seed():
    keys = wb.random.split(wb.random.key(0))
    a, again, b = (nn.setup(keys[i], nn.Dense(2, 2))[0]["weight"] for i in (0, 0, 1))
    assert (a == again).all() and (a != b).all()
    with pytest.raises(TypeError, match="a row of keys"):
        nn.setup(keys, MODEL)


def test_dropout_drops_its_share_anew_in_each_call_and_layer():
    model, x = nn.Chain(nn.Dropout(0.2), nn.Dropout(0.2)), np.ones(20_000, np.float32)
    ps, st = nn.setup(0, model)
    first, after = model[0](x, {}, st[0])
    assert_array_equal(np.unique(first), np.float32([0, 1.25]), strict=True)
    assert np.mean(first == 0) == pytest.approx(0.2, abs=0.01)
    assert_array_equal(model[0](x, {}, st[0])[0], first)
    for other in (after, st[1], nn.setup(1, model)[1][0]):
        both = (first == 0) & (model[0](x, {}, other)[0] == 0)
        assert np.mean(both) == pytest.approx(0.2**2, abs=0.006)
    assert_array_equal(wb.grad(lambda x: np.sum(model[0](x, {}, st[0])[0]))(x), first)
    y, unchanged = model(x, ps, nn.testmode(st))
    assert_array_equal(y, x)
    assert unchanged[0]["key"] == st[0]["key"]


@pytest.mark.parametrize(("chance", "kept"), [(0, 1), (1, 0)])
def test_dropout_of_nothing_and_of_all(chance, kept):
    layer = nn.Dropout(chance)
    y, slope = wb.jvp(lambda x: layer(x, *nn.setup(0, layer))[0], (X,), (X,))
    assert_array_equal([y, slope], [kept * X] * 2)


def test_a_row_of_keys_gives_each_example_its_own_dropout():
    layer, keys = nn.Dropout(0.5), wb.random.split(wb.random.key(0), 2)

    def dropped(key):
        return layer(np.ones(50), {}, {"key": key, "training": True})[0]

    first, second = wb.vmap(dropped)(keys)
    assert_array_equal(second, dropped(keys[1]))
    assert (first != second).any()
