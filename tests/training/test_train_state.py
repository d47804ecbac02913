import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import workbench as wb

EAGER = wb.AutoReverse()


def test_repr(objective, network, cloud):
    ts = wb.fit(objective, network, cloud).state
    assert repr(ts).splitlines() == [
        "TrainState",
        "  model: Chain(",
        "      Dense(2, 4, tanh),  # 12 parameters",
        "      Dense(4, 1),  # 5 parameters",
        "  )  # 17 parameters",
        "  parameters: 17",
        "  states: 0",
        "  optimizer: Adam(lr=0.05, beta1=0.9, beta2=0.999, eps=1e-08)",
        "  step: 3",
        "  cached: compiled step of squared_error",
    ]


@pytest.mark.parametrize("model", [None, object(), [lambda x: x]])
def test_repr_has_no_address_and_counts_a_tied_array_once(model):
    text = repr(wb.TrainState(model, [np.ones(3)] * 2, {"n": 0}, wb.optim.Descent(lambda n: 1)))
    assert "0x" not in text
    assert "parameters: 3\n  states: 1" in text


def test_it_is_a_tree(line, point, objective):
    assert_equal(wb.tree_leaves(line)[:2], [[0], [[3]]])
    assert wb.tree_map(np.add, line, copy.deepcopy(line)).parameters["weight"] == 6

    @wb.jit
    def step(ts):
        return wb.single_train_step(EAGER, objective, point, ts)[3]

    ts = step(step(line))
    assert (ts.step, ts.model) == (2, line.model)
    assert_allclose(ts.parameters["weight"], 2.36)


def test_a_pickle_goes_on_as_the_original_does(objective, network, cloud):
    ts = wb.fit(objective, network, cloud).state
    twin = pickle.loads(pickle.dumps(ts))
    assert "cached: nothing" in repr(twin)
    assert_equal(*(wb.fit(objective, start, cloud).state.parameters for start in (ts, twin)))


def test_a_new_optimiser_resets_only_its_own_state(objective, network, cloud):
    ts = wb.fit(objective, network, cloud, backend=EAGER).state
    new = ts.replace(optimizer=wb.optim.Adam(0.5))
    slot = new.optimizer_state[0]["weight"]
    assert (new.step, slot.count, slot.rule.lr, np.any(slot.moments)) == (3, 0, 0.5, False)
    assert_equal(new.parameters, ts.parameters)
    kept = wb.tree_leaves(ts.replace(step=0).optimizer_state), wb.tree_leaves(ts.optimizer_state)
    assert all(a is b for a, b in zip(*kept, strict=True))


def test_adjust(line, point, objective, backend):
    ts = wb.adjust(line, 0.5)
    assert (ts.optimizer.lr, line.optimizer.lr) == (0.5, 0.1)
    assert wb.single_train_step(backend, objective, point, ts)[3].parameters["weight"] == 1
    assert wb.adjust_(ts, lr=0.25) is ts
    assert wb.single_train_step(backend, objective, point, ts)[3].parameters["weight"] == 2


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda ts: ts.replace(params=1), "no field 'params'"),
        (lambda ts: ts.replace(step=-1), "step is -1"),
        (lambda ts: ts.replace(parameters=[np.ones(1)]), "structure"),
        (lambda ts: ts.replace(optimizer="adam"), "optimiser is a str"),
        (lambda ts: setattr(ts, "step", 3), r"ts.replace\(step="),
        (lambda ts: wb.adjust(ts, beta1=0.5), "no setting 'beta1'"),
        (lambda ts: wb.adjust(ts.optimizer_state, 0.5), "must be a TrainState"),
    ],
)
def test_mistakes_are_named(line, mistake, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        mistake(line)
