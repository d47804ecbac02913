"""A tree with many small parameters is updated as a few vectors, which must not show."""

import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb
from workbench import optim

COMPILED, EAGER = wb.AutoReverse(compile=True), wb.AutoReverse()


class Normalised(optim.Rule):
    """Not elementwise, so it must see each parameter apart."""

    lr: float = 0.01

    def update(self, g, state, p, count):
        return self.lr * g / (np.sqrt(np.sum(g * g)) + 1), state


def parameters():
    rng = np.random.default_rng(0)
    tied = rng.normal(size=2)
    return {
        "numbers": [rng.normal() for _ in range(120)],
        "others": [np.float32(0.5), np.float64(2.0), np.array(1.5), np.zeros((0, 2))],
        "arrays": [rng.normal(size=(2, 3)).astype(kind).T for kind in "fdfd"],
        "cold": [rng.normal(size=2) for _ in range(3)],
        "tied": [tied, tied],
        "large": rng.normal(size=20_000),
        "name": "text",
    }


def objective(model, ps, st, target):
    rest = [*ps["others"], *ps["arrays"], *ps["cold"], *ps["tied"], ps["large"][:2]]
    few = ps["numbers"][0] * ps["numbers"][-1] * np.float32(1)
    assert few.dtype == np.float32  # Python's numbers stay weak.
    return few + sum(np.sum((i * p - target) ** 2) for i, p in enumerate(rest)), st, {}


def start(rule):
    ts = wb.TrainState(None, parameters(), {}, rule)
    optim.freeze_(ts.optimizer_state["cold"])
    optim.adjust_(ts.optimizer_state["arrays"][0], lr=0.003)
    return ts


def leaf_by_leaf(ts, steps):
    for _ in range(steps):
        grads = wb.compute_gradients(EAGER, objective, 0.5, ts)[0]
        ts = wb.apply_gradients(ts, grads)
    return grads, ts


def assert_alike(got, want):
    for x, y in zip(wb.tree_leaves(got), wb.tree_leaves(want), strict=True):
        assert (type(x), np.shape(x)) == (type(y), np.shape(y))
        if not isinstance(x, str):
            assert np.asarray(x).dtype == np.asarray(y).dtype
            close(x, y, rtol=2e-5, atol=1e-9)


@pytest.mark.parametrize(
    ("rule", "backend"),
    [
        (optim.Adam(0.01), COMPILED),
        (optim.Chain(optim.ClipNorm(1.0), optim.AccumGrad(2), optim.Momentum(0.01)), COMPILED),
        (optim.Chain(optim.AccumGrad(2), optim.ClipGrad(1.0), optim.AdamW(0.01)), EAGER),
        (optim.Chain(optim.ClipNorm(50.0), Normalised()), EAGER),
        *((kind(0.01), EAGER) for kind in (optim.Descent, optim.RMSProp, optim.Lion)),
    ],
)
def test_fit_agrees_with_updates_leaf_by_leaf(rule, backend):
    grads, want = leaf_by_leaf(start(rule), 4)
    run = wb.fit(objective, start(rule), [0.5], epochs=4, backend=backend, progress=False)
    assert_alike(run.state, want)
    assert_alike(run.record.state, want)
    assert_alike(run.record.last_update[1:], (want.parameters, grads))
    ps = run.state.parameters
    assert ps["tied"][0] is ps["tied"][1]
    assert all(x.base is None for x in ps["arrays"])


def test_single_steps_and_checkpoints_continue_a_run(tmp_path):
    rule = optim.Adam(0.01)
    grads, want = leaf_by_leaf(start(rule), 3)
    ts = wb.fit(objective, start(rule), [0.5], progress=False).state
    wb.save(tmp_path / "state", ts)
    ts = wb.single_train_step(COMPILED, objective, 0.5, wb.load(tmp_path / "state", like=ts))[3]
    written = ts.parameters["arrays"][1]
    assert_alike(wb.single_train_step_(COMPILED, objective, 0.5, ts)[0], grads)
    assert_alike(ts, want)
    assert ts.parameters["arrays"][1] is written


def test_a_backend_may_compute_the_gradients():
    class Own(wb.Backend):
        def compute_gradients(self, objective, data, ts):
            return wb.compute_gradients(EAGER, objective, data, ts)

    rule = optim.Adam(0.01)
    grads, want = leaf_by_leaf(start(rule), 2)
    run = wb.fit(objective, start(rule), [0.5], epochs=2, backend=Own(), progress=False)
    assert_alike((run.state, run.record.last_update[2]), (want, grads))


def test_a_gradient_that_is_not_finite_is_named():
    ts = wb.TrainState(
        None, {f"p{i}": np.full(2, abs(i - 77.0)) for i in range(130)}, {}, optim.Adam()
    )

    def roots(model, ps, st, data):
        return np.sum(np.sqrt(ps["p77"]) + ps["p3"]), st, {}

    with pytest.raises(wb.NonFiniteLossError, match=r"gradient of ps\['p77'\] holds inf"):
        wb.fit(roots, ts, [None], progress=False)


def test_the_rule_is_staged_once_and_not_again_for_new_settings(monkeypatch):
    calls, update = [], optim.Adam.update

    def counted(self, g, *rest):
        calls.append(g.shape)
        return update(self, g, *rest)

    def first(model, ps, st, data):
        return np.sum(ps[0] ** 2), st, {}

    monkeypatch.setattr(optim.Adam, "update", counted)
    ts = wb.TrainState(None, [np.ones(3) for _ in range(200)], {}, optim.Adam())
    wb.fit(first, ts, [None], epochs=3, callbacks=[lambda run: run.adjust(0.1)], progress=False)
    assert calls == [(600,)]


def test_many_small_gradients_are_still_checked_for_masks():
    def f(xs):
        return sum(np.sum(np.where(x > 0, np.sqrt(x), 0)) for x in xs[:2]) + np.sum(np.stack(xs))

    slopes = wb.jit(wb.grad(f))([np.array([0.0, 4.0])] * 130)
    close(slopes[:3], [[1, 1.25], [1, 1.25], [1, 1]])
