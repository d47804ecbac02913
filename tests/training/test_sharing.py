"""What a TrainState, a Run and the user's own objects share, and what each has to itself."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb
from tests.training.exact import fingerprint
from workbench import nn, optim

EAGER = wb.AutoReverse()


def squares(model, ps, st, data):
    return sum(np.sum(p**2) for p in ps), st, {}


def start(rule=optim.Descent(0.25)):  # noqa: B008
    return wb.TrainState(None, [np.array([8.0]), np.array([8.0])], {}, rule)


def step_(ts):
    wb.single_train_step_(EAGER, squares, None, ts)


def apply_(ts):
    wb.apply_gradients_(ts, [2 * p for p in ts.parameters])


def test_changing_a_runs_state_does_not_steer_the_run():
    def meddle(run):
        if run.state.step == 1:
            wb.adjust_(run.state, 0.0)
            step_(run.state)
            run.state.optimizer_state[0].moments[0][...] = 0

    plain, meddled = (
        wb.fit(squares, start(optim.Momentum(0.25)), [0, 0], backend=EAGER, callbacks=callbacks)
        for callbacks in ([], [meddle])
    )
    assert meddled.state is meddled.state
    close(meddled.state.parameters, plain.state.parameters)
    assert (meddled.state.step, meddled.state.optimizer.lr) == (2, 0.25)


@pytest.mark.parametrize("kind", [np.asarray, wb.Param])
def test_the_run_of_train_outlasts_further_training(kind):
    w = kind(np.array([8.0]))
    model = wb.Duplicated([w])
    state = optim.setup(optim.Descent(0.25), model)
    first, _ = (wb.train(lambda ps, _: np.sum(ps[0] ** 2), model, [0], state) for _ in range(2))
    ts = first.state
    assert (ts.step, ts.optimizer_state[0].count, ts.parameters[0][0]) == (1, 1, 4)
    assert model.val[0] is w and w[0] == 2


@pytest.mark.parametrize("advance", [step_, apply_])
def test_the_optimisers_state_stays_the_same_object_in_place(advance):
    ts = start()
    state = ts.optimizer_state
    optim.freeze_(state[0])
    advance(ts)
    wb.adjust_(ts, lr=0.125)
    optim.thaw_(state[0])
    advance(ts)
    close(ts.parameters, [[6], [3]])
    assert [slot.count for slot in state] == [1, 2]


BRANCHES = [
    copy.copy,
    lambda ts: ts.replace(step=0),
    lambda ts: ts.replace(optimizer=optim.Adam()),
    lambda ts: ts.replace(optimizer_state=ts.optimizer_state),
    lambda ts: ts.replace(parameters=[ts.parameters[0], np.ones(1)]),
    lambda ts: wb.adjust(ts, 0.5),
    lambda ts: wb.compute_gradients(EAGER, squares, None, ts)[3],
    lambda ts: wb.single_train_step(EAGER, squares, None, ts)[3],
    lambda ts: wb.apply_gradients(ts, ts.parameters),
]


@pytest.mark.parametrize("branch", BRANCHES)
@pytest.mark.parametrize("advance", [step_, apply_])
@pytest.mark.parametrize("held", ["not", "frozen", "accumulating"])
def test_a_step_in_place_on_a_branch_leaves_the_old_state(branch, advance, held):
    ts = start(optim.Chain(optim.AccumGrad(1 + (held == "accumulating")), optim.Adam()))
    if held == "frozen":
        optim.freeze_(ts.optimizer_state[0])
    before, other = fingerprint(ts), branch(ts)
    optim.thaw_(other.optimizer_state)
    for _ in range(2):
        advance(other)
    optim.freeze_(other.optimizer_state)
    assert fingerprint(ts) == before and other.parameters[0] < 8


@pytest.mark.parametrize("branch", BRANCHES)
@pytest.mark.parametrize("held", ["not", "frozen", "accumulating"])
def test_a_step_in_place_on_the_old_state_leaves_its_branch(branch, held):
    ts = start(optim.Chain(optim.AccumGrad(1 + (held == "accumulating")), optim.Adam()))
    if held == "frozen":
        optim.freeze_(ts.optimizer_state[0])
    w, other = ts.parameters[0], branch(ts)
    before = fingerprint(other)
    optim.thaw_(ts.optimizer_state)
    for _ in range(2):
        step_(ts)
    assert fingerprint(other) == before and w < 8


def test_a_frozen_array_is_copied_once_and_no_step_in_place_writes_into_the_copy():
    states = [start()]
    optim.freeze_(states[0].optimizer_state[0])
    for _ in range(3):
        states.append(wb.apply_gradients(states[-1], states[-1].parameters))
    assert states[1].parameters[0] is states[3].parameters[0]
    optim.thaw_(states[2].optimizer_state)
    step_(states[2])
    assert [ts.parameters[0] < 8 for ts in states] == [False, False, True, False]


def test_new_ties_need_a_new_optimiser_state():
    w = np.ones(1)
    with pytest.warns(UserWarning, match=r"ps\[0\] and ps\[1\] are one array"):
        start().replace(parameters=[w, w])
    ts = start().replace(parameters=[w, w], optimizer=optim.Descent(0.125))
    close(wb.single_train_step(EAGER, squares, None, ts)[3].parameters, [[0.5], [0.5]])


@pytest.mark.parametrize("advance", [step_, apply_])
def test_a_step_in_place_refuses_views_of_one_array(advance):
    w = np.ones((2, 2))
    ts = wb.TrainState(None, [w, w.T], {}, optim.Descent())
    with pytest.raises(ValueError, match="share memory"):
        advance(ts)
    assert (w == 1).all() and ts.step == ts.optimizer_state[0].count == 0


def test_a_train_state_with_params_is_trained_saved_and_loaded(backend, path):
    p = wb.Param(np.array([8.0]))
    ts = wb.TrainState(None, [p, p], {}, optim.Descent(0.125))
    run = wb.fit(squares, ts, [0], backend=backend)
    assert p[0] == 8
    wb.save(path, run)
    a, b = wb.load(path, like=ts).parameters
    assert isinstance(a, wb.Param) and a is b and a[0] == 4
    wb.single_train_step_(backend, squares, 0, ts)
    assert ts.parameters[0] is p and p[0] == 4
    wb.save(path, ts)
    close(wb.load(path, like=run.state).parameters, [[4], [4]])


def test_a_checkpoint_holds_what_later_callbacks_adjust_and_log(tmp_path):
    def halve(run):
        run.adjust(lr=run.state.optimizer.lr / 2)
        return {"lr": run.state.optimizer.lr}

    def end_from(ts):
        callbacks = [wb.every(1, wb.Checkpoint(tmp_path / "{step}")), halve]
        return wb.fit(squares, ts, [0], until=4, backend=EAGER, callbacks=callbacks).state

    unbroken = end_from(start())
    assert list(wb.load_history(tmp_path / "2")["lr"]) == [0.125, 0.0625]
    with pytest.warns(UserWarning, match="is kept"):
        assert end_from(wb.load(tmp_path / "2", start())).parameters == unbroken.parameters


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: {"a": m, "b": m}], ids=["bare", "tree"])
@pytest.mark.parametrize("saved", [False, True])
def test_a_model_is_loaded_from_the_run_of_train(wrap, saved, path):
    net = nn.Chain(nn.Dense(1, 2), nn.BatchNorm(2))
    m, other = (nn.StatefulLayer(net, *nn.setup(seed, net)) for seed in (0, 1))
    model = wb.Duplicated(wrap(m))

    def loss(tree, x):
        return np.sum((tree["a"] if isinstance(tree, dict) else tree)(x) ** 3)

    run = wb.train(loss, model, [np.array([[1.0], [2], [5]])], optim.setup(optim.Adam(), model))
    wb.save(path, run)
    wb.load_state_(wrap(other), path if saved else run)
    np.testing.assert_equal(wb.state(other), wb.state(m))
