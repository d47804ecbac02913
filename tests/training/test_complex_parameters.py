"""Complex parameters and data, in the optimisers, training and checkpoints."""

import numpy as np
import pytest

import workbench as wb
from tests.harness import assert_same
from tests.training import exact
from workbench import nn, optim
from workbench.training.packing import MANY

pytestmark = pytest.mark.filterwarnings("error::numpy.exceptions.ComplexWarning")

Z, G = np.array([1 + 2j, -0.5j, 3]), np.array([3 - 4j, 0, 0.1j])
RULES = {
    "Descent": optim.Descent(0.1),
    "Nesterov": optim.Nesterov(0.05),
    "RMSProp": optim.RMSProp(0.05),
    "AdaGrad": optim.AdaGrad(0.5),
    "AdamW": optim.AdamW(0.1),
    "Lion": optim.Lion(0.1, weight_decay=0.1),
    "ClipGrad": optim.Chain(optim.ClipGrad(1.0), optim.WeightDecay(0.01), optim.Momentum(0.05)),
    "ClipNorm": optim.Chain(optim.AccumGrad(2), optim.ClipNorm(1.0), optim.Adam(0.1)),
}


def descend(rule, p, update=optim.update):
    """Four steps towards 0."""
    state = optim.setup(rule, p)
    for _ in range(4):
        state, p = update(state, p, wb.grad(lambda p: np.sum(np.abs(p) ** 2))(p))
    return p


@pytest.mark.parametrize("name", RULES)
def test_a_rule_treats_every_direction_as_it_treats_the_real_axis(name):
    x, phase = np.array([2.0, -0.3, 0.0]), np.exp(1j * np.array([0.7, 2.0, -1.0]))
    want = descend(RULES[name], x) * phase
    assert np.abs(want).sum() < np.abs(x).sum()
    for update in (optim.update, wb.jit(optim.update), optim.update_):
        assert_same(descend(RULES[name], x * phase, update), want)
    single = descend(RULES[name], (x * phase).astype(np.complex64))
    assert single.dtype == np.complex64
    np.testing.assert_allclose(single, want, atol=1e-5)
    number = descend(RULES[name], complex(2 * phase[0]))
    assert type(number) is complex
    assert number == pytest.approx(descend(RULES[name], 2.0) * phase[0])


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_gradients_whose_squares_are_out_of_range(scale):
    g, z = (G * scale).astype(np.complex64), np.zeros(3, np.complex64)
    for update in (optim.update, wb.jit(optim.update)):
        state, p = update(optim.setup(optim.Adam(1.0, eps=1e-36), z), z, g)
        np.testing.assert_allclose(p, -np.sign(G), rtol=1e-3)
        assert [moment.dtype for moment in state.moments] == [np.complex64, np.float32]


def test_the_norm_is_joint_over_real_and_complex_gradients():
    ps = [0j, np.zeros(1, np.float32)]
    _, new = optim.update(optim.setup(optim.ClipNorm(1.0), ps), ps, [3 + 4j, np.float32([12])])
    assert_same(new, [-(3 + 4j) / 13, np.float32([-12 / 13])])


def test_an_update_can_be_differentiated():
    rule = optim.Chain(optim.ClipGrad(1.0), optim.ClipNorm(0.5), optim.Adam(0.1, eps=0.1))
    wb.check_grads(lambda g: optim.update(optim.setup(rule, Z), Z, g)[1].real, G + 0.2)


def test_a_rule_of_the_users():
    class Drift(optim.Rule):
        def init(self, p):
            return 0.0

        def update(self, g, state, p, count):
            return g + state, np.sum(g)

    state, p = optim.update(optim.setup(Drift(), Z), Z, G)
    assert_same(optim.update(state, p, G)[1], Z - 2 * G - G.sum())


X = np.exp(1j * np.arange(24.0)).reshape(8, 3) * np.arange(1, 4) ** np.arange(8)[:, None] / 300
X = X + np.eye(8, 3)
DATA = wb.batches(X, X @ Z + 1j, size=4)


def objective(model, ps, st, batch):
    y = batch[0] @ ps["w"] * ps["gain"] + ps["offset"]
    return nn.mse(y, batch[1]), {"last": np.mean(y)}, {"offset": ps["offset"]}


def start(dtype=complex):
    ps = {"w": np.zeros(3, dtype), "gain": 1.0, "offset": 0j}
    return wb.TrainState(None, ps, {"last": 0j}, optim.Adam(0.1))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_fit_converges_and_resumes_bit_for_bit(dtype, path):
    callbacks = [wb.Validation(DATA), wb.every(100, wb.Checkpoint(path))]
    whole = wb.fit(objective, start(dtype), DATA, until=300, callbacks=callbacks)
    assert whole.history["loss"][-2:].max() < 1e-3
    assert whole.history["offset.imag"][-1] == pytest.approx(1, abs=0.05)
    assert whole.state.parameters["w"].dtype == dtype
    assert type(whole.state.parameters["offset"]) is complex
    exact.assert_same(wb.load(path, start(dtype)).parameters, whole.state.parameters)
    wb.save(path, wb.fit(objective, start(dtype), DATA, until=7))
    resumed = wb.fit(objective, wb.load(path, start(dtype)), DATA, until=300).state
    exact.assert_same(resumed.parameters, whole.state.parameters)
    exact.assert_same(resumed.states, whole.state.states)
    with pytest.raises(wb.WorkbenchError, match=r"complex\d+\[3\] there, but like has float64"):
        wb.load(path, start(float))


@pytest.mark.parametrize("backend", [wb.AutoReverse(), wb.AutoForward(), wb.AutoFiniteDiff()])
def test_every_backend_takes_the_same_steps(backend):
    want = wb.fit(objective, start(), DATA, until=3).state.parameters
    got = wb.fit(objective, start(), DATA, until=3, backend=backend).state.parameters
    np.testing.assert_allclose(
        np.hstack(wb.tree_leaves(got)), np.hstack(wb.tree_leaves(want)), 1e-5
    )


def test_a_large_tree_is_packed():
    def distance(model, ps, st, data):
        return np.sum(np.abs(np.hstack(ps) - data) ** 2), st, {}

    ps = [[1j * i, np.complex64(i), np.full(2, i * 1j), 1.0 * i][i % 4] for i in range(MANY)]
    ts = wb.TrainState(None, ps, {}, optim.Adam(0.1))
    packed = wb.fit(distance, ts, [1 + 1j], until=3).state
    plain = wb.fit(distance, ts, [1 + 1j], until=3, backend=wb.AutoReverse()).state
    assert list(map(type, packed.parameters)) == list(map(type, ps))
    np.testing.assert_allclose(np.hstack(packed.parameters), np.hstack(plain.parameters), 1e-5)
    assert [x.dtype for x in packed.optimizer_state[2].moments] == [complex, float]


def test_what_is_not_finite_or_not_real_is_refused():
    def step(loss, state=lambda data: 0j):
        ts = wb.TrainState(None, Z, {"z": 0j}, optim.Adam())
        wb.fit(lambda _, z, st, data: (loss(z), {"z": state(data)}, {}), ts, [complex(0, np.inf)])

    with pytest.raises(wb.NonFiniteLossError, match="gradient of ps"):
        step(lambda z: np.sum(np.sqrt(z.imag + 0.5)))
    with pytest.raises(wb.NonFiniteLossError, match=r"into st\['z'\]"):
        step(lambda z: np.sum(z.real), lambda data: data)
    with pytest.raises(wb.WorkbenchError, match="loss must be real"):
        step(lambda z: np.sum(z * z.conj()))


def test_shadows_and_params():
    def loss(z):
        return np.sum(np.abs(z - 1j) ** 2)

    pair = wb.Duplicated(Z.copy())
    wb.gradient(loss, pair)
    assert_same(pair.dval, 2 * (Z - 1j))
    optim.update_(optim.setup(optim.Descent(0.5), pair), pair)
    assert_same(pair.val, np.full(3, 1j))
    param = wb.Param(Z.copy())
    param -= 0.5 * wb.gradient(lambda: loss(param), wb.Params([param]))[param]
    assert_same(param.value, np.full(3, 1j))


def test_losses_of_a_difference_take_its_modulus():
    for loss, want in [(nn.mse, 25.01), (nn.mae, 5.1), (nn.huber, 4.505)]:
        assert_same(loss(G, np.zeros(3), reduction="sum"), np.float64(want))
        assert wb.jit(loss)(G.astype(np.complex64), Z).dtype == np.float32
    assert_same(wb.grad(nn.mse)(Z + G, Z), 2 * G / 3)
    assert_same(wb.grad(wb.grad(lambda x: nn.mse(x * 2j, 0)))(0.0), np.float64(8))


def applied(layer):
    return lambda z: layer(z.reshape(1, 3, 1), *nn.setup(0, layer))


@pytest.mark.parametrize(
    "f",
    [
        *(getattr(nn, name) for name in "relu sigmoid tanh gelu softmax log_softmax".split()),
        *map(applied, [nn.Dense(1, 1), nn.LayerNorm(1), nn.Dropout(0.5), nn.Embedding(4, 1)]),
        lambda z: nn.mse(z.real, z),
        lambda z: nn.cross_entropy(z.real, z),
    ],
)
def test_the_rest_of_nn_refuses(f):
    for call in (f, wb.jit(f)):
        with pytest.raises(wb.WorkbenchError, match="real numbers"):
            call(Z)
