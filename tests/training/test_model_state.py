import dataclasses

import numpy as np
import pytest

import workbench as wb
from tests.training.exact import assert_same, fingerprint
from workbench import nn

X = np.random.default_rng(0).normal(size=(4, 2))


def make(seed, width=3, activation=np.tanh):
    layers = nn.Dense(2, 3, activation), nn.BatchNorm(3), nn.Dropout(0.5), nn.Dense(3, width)
    return nn.StatefulLayer(model := nn.Chain(*layers), *nn.setup(seed, model))


@pytest.fixture
def used():
    model = make(0)
    model(X)
    return model


def test_state_is_a_plain_copy(used):
    for model in (used, wb.Duplicated(used)):
        state = wb.state(model)
        assert_same(state, {"ps": used.ps, "st": used.st})
        before = fingerprint(used)
        state["ps"][0]["weight"] += 1
        for leaf in wb.tree_leaves(state["st"]):
            if isinstance(leaf, np.ndarray):
                leaf += 1
        assert fingerprint(used) == before


SOURCES = {
    "state": wb.state,
    "model": lambda m: m,
    "Duplicated": wb.Duplicated,
    "TrainState": lambda m: wb.TrainState(m.model, m.ps, m.st, wb.optim.Adam()),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("through_a_file", [False, True])
@pytest.mark.parametrize("shadowed", [False, True])
def test_a_state_is_written_in_place(source, through_a_file, shadowed, used, path):
    source = SOURCES[source](used)
    if through_a_file:
        wb.save(path, source)
    model = make(1)
    ps, weight = model.ps, model.ps[0]["weight"]
    target = wb.Duplicated(model) if shadowed else model
    assert wb.load_state_(target, path if through_a_file else source) is target
    assert model.ps is ps and ps[0]["weight"] is weight
    assert not np.shares_memory(weight, used.ps[0]["weight"])
    assert_same(model, used)
    assert_same(target(X), used(X))


def test_models_load_as_trees_too(used, path):
    pair = wb.Duplicated(used)
    wb.gradient(lambda m: np.sum(m(X) ** 2), pair)
    wb.save(path, pair)
    assert_same(wb.load(path, wb.Duplicated(make(1))), pair)
    assert_same(wb.load(path, make(1)), used)


def test_a_model_and_its_optimiser_resume_together(path):
    def fresh(seed):
        return (pair := wb.Duplicated(make(seed))), wb.optim.setup(wb.optim.Adam(0.1), pair)

    def train(pair, opt_state):
        for _ in range(2):
            wb.gradient(lambda m: np.sum(m(X) ** 2), pair)
            wb.optim.update_(opt_state, pair)
        return pair.val, opt_state

    train(*(both := fresh(0)))
    wb.save(path, both)
    assert_same(train(*wb.load(path, fresh(1))), train(*both))


def read_only():
    model = make(1)
    model.ps[3]["weight"].flags.writeable = False
    return model


def tied():
    model = make(1)
    model.ps[1]["bias"] = model.ps[1]["scale"] if "scale" in model.ps[1] else model.ps[1]["weight"]
    return model


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda: make(1, width=4), r"The source does not fit model\.ps\[3\]\['weight'\]"),
        (lambda: make(1, activation=np.sin), "tanh there, but model has sin"),
        (read_only, r"model\.ps\[3\]\['weight'\] is read-only"),
        (tied, "are one array, but the source has two that differ"),
    ],
)
def test_after_an_error_nothing_has_been_written(model, words, used):
    before = fingerprint(model := model())
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.load_state_(model, used)
    assert fingerprint(model) == before


@dataclasses.dataclass
class Whole:
    inner: object
    pair: tuple
    extras: dict
    activation: object = np.tanh


def test_numbers_and_inner_layers_of_any_tree_are_written():
    def whole(n):
        return Whole(make(n), (np.full(2, n + 0.5), n + 0.5), {"n": n + 0.5, "k": wb.Const(n)})

    pair = wb.Duplicated(whole(0))
    array, extras, inner = pair.val.pair[0], pair.val.extras, pair.val.inner
    wb.load_state_(pair, wb.state(wb.Duplicated(whole(1))))
    assert_same(pair.val, whole(1))
    assert (pair.val.pair[0] is array) and (pair.val.extras is extras) and (pair.val.inner is inner)


def test_a_jitted_function_does_not_go_on_with_the_old_values(used):
    used.st = nn.testmode(used.st)
    model = make(1)
    model.st = nn.testmode(model.st)
    predict = wb.jit(lambda x: model(x))
    predict(X)
    wb.load_state_(model, used)
    np.testing.assert_allclose(predict(X), used(X), rtol=1e-4, atol=1e-6)


def test_mistakes_are_named(used, line):
    for call, words in [
        (lambda: wb.state(used.model), "holds no arrays"),
        (lambda: wb.state(line), "use wb.save"),
        (lambda: wb.load_state_("run.safetensors", used), "The model is a str"),
        (lambda: wb.load_state_(used, used.ps), "a list there"),
        (lambda: wb.load_state_((np.ones(1), 1.0), (np.ones(1), 2.0)), "cannot be written into"),
        (lambda: wb.grad(lambda x: wb.load_state_(used, used))(1.0), "under a transform"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=words):
            call()
