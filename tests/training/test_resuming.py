"""Save, load and go on equals an unbroken run, or else it raises."""

import pickle

import numpy as np
import pytest

import workbench as wb
from tests.training.exact import assert_same, fingerprint
from workbench import nn, optim

EAGER = wb.AutoReverse()
X = np.random.default_rng(0).normal(size=(10, 3))


def data():
    return wb.batches(X, np.sin(X), size=4, seed=3)


def start(seed=0, lr=0.05):
    """It has running statistics, a key, a tie and a rule that holds gradients back."""
    layers = nn.Dense(3, 3), nn.BatchNorm(3, np.tanh), nn.Dropout(0.3), nn.Dense(3, 3)
    model = nn.Chain(*layers)
    ps, st = nn.setup(seed, model)
    ps[3]["weight"] = ps[0]["weight"]
    return wb.TrainState(model, ps, st, optim.Chain(optim.AccumGrad(3), optim.Adam(lr)))


def test_a_resumed_run_equals_an_unbroken_one(backend, objective, path):
    def steer(run):
        if run.state.step == 2:
            run.adjust(lr=0.01, beta1=0.8)

    def train(ts, until):
        return wb.fit(objective, ts, data(), until=until, backend=backend, callbacks=[steer])

    ts = start()
    optim.freeze_(ts.optimizer_state[3]["bias"])
    whole = train(ts, 11)
    wb.save(path, train(ts, 5))  # in the middle of an epoch, and with two gradients held
    like = start(seed=1, lr=lambda step: 1.0)
    like = like.replace(states=nn.testmode(like.states))
    before = fingerprint(like)
    loaded = wb.load(path, like)
    rest = train(loaded, 11)
    assert_same(rest.state, whole.state)
    assert_same(rest.history["loss"], whole.history["loss"][5:])
    assert fingerprint(like) == before
    assert loaded.parameters[0]["weight"] is loaded.parameters[3]["weight"]
    assert loaded.optimizer_state[0]["weight"] is loaded.optimizer_state[3]["weight"]
    assert not rest.state.parameters[3]["bias"].any()


@pytest.mark.parametrize(
    "name", "Descent Momentum Nesterov RMSProp AdaGrad Adam AdamW Lion".split()
)
def test_every_rule_resumes_in_a_loop_by_hand(name, objective, network, cloud, path):
    def steps(ts, batches):
        for batch in batches:
            *_, ts = wb.single_train_step(EAGER, objective, batch, ts)
        return ts

    ts = network.replace(optimizer=getattr(optim, name)(optim.cosine_decay(0.1, 5)))
    optim.adjust_(ts.optimizer_state[0], lr=0.3)
    first, second = list(cloud), list(cloud)
    wb.save(path, half := steps(ts, first))
    like = network.replace(optimizer=getattr(optim, name)(optim.cosine_decay(0.1, 5)))
    found, wanted = steps(wb.load(path, like), second), steps(half, second)
    assert_same(found, wanted)


def test_numbers_and_constants_in_a_train_state_resume(backend, path):
    def objective(model, ps, st, data):
        loss = (ps["a"] + ps["b"]) ** ps["power"]
        return loss, {"n": st["n"] + 1, "last": loss, "size": st["size"]}, {}

    def fresh():
        ps = {"a": 1.0, "b": np.array(2.0), "power": wb.Const(2), "name": "x"}
        return wb.TrainState(None, ps, {"n": 0, "last": 0.0, "size": wb.Const(3)}, optim.Adam(0.1))

    def train(ts, until):
        return wb.fit(objective, ts, [None], until=until, backend=backend).state

    wb.save(path, train(fresh(), 2))
    assert_same(train(wb.load(path, fresh()), 4), train(fresh(), 4))


def test_a_state_copied_leaf_by_leaf_still_guards_its_ties(path):
    wb.save(path, wb.tree_map(lambda leaf: leaf, start()))
    with pytest.raises(wb.WorkbenchError, match="only a part"):
        optim.thaw_(wb.load(path, start()).optimizer_state[0])


def test_a_run_is_saved_with_its_history(objective, line, point, path):
    log = wb.every(2, lambda run: {"it's even": 1})
    run = wb.fit(objective, line, [point], epochs=3, backend=EAGER, callbacks=[log])
    unstarted = wb.fit(objective, line, [point], epochs=0)
    for saved in (run, pickle.loads(pickle.dumps(run))):
        wb.save(path, saved)
        assert_same(wb.load(path, like=line), run.state)
        assert_same(wb.load_history(path), run.history)
        loaded = wb.load(path, like=unstarted)
        assert_same([loaded.wait().state, loaded.history], [run.state, run.history])
        assert (type(loaded), repr(loaded)) == (wb.Run, "<Run finished: 3 steps, loss 0.518>")
    assert_same(wb.load(path, {"ps": line.parameters}), {"ps": run.state.parameters})
    wb.save(path, {"runs": [unstarted, loaded]})
    again = wb.load(path, {"runs": [run, run]})["runs"]
    assert [len(each.history["loss"]) for each in again] == [0, 3]


def test_a_run_saved_while_it_runs_loads_as_stopped(objective, line, point, path):
    save = wb.every(2, lambda run: wb.save(path, run))
    run = wb.fit(objective, line, [point], epochs=3, backend=EAGER, callbacks=[save])
    loaded = wb.load(path, run)
    assert (loaded.status, loaded.state.step, list(loaded.history["step"])) == (
        "stopped",
        2,
        [1, 2],
    )


def test_a_train_state_is_no_run(objective, line, point, path):
    wb.save(path, line)
    with pytest.raises(ValueError, match="holds a TrainState, which has no history"):
        wb.load_history(path)
    with pytest.raises(ValueError, match=r"run\.state"):
        wb.load(path, wb.fit(objective, line, [point], epochs=0))
    with pytest.raises(ValueError, match="'ps': ps"):
        wb.load(path, line.parameters)


def dense(*args, rule=None, **options):
    model = nn.Chain(nn.Dense(*args, **options), nn.Dropout(0.5))
    return wb.TrainState(model, *nn.setup(0, model), rule or optim.Adam())


def times(factor):
    return lambda x: factor * x


def scheduled(lr):
    return dense(2, 2, rule=optim.Adam(lr)).replace(step=50)


@pytest.mark.parametrize(
    ("saved", "like", "words"),
    [
        (dense(2, 2), dense(2, 3), r"like\.parameters\[0\]\['weight'\].*float32\[2, 2\]"),
        (dense(2, 2), dense(2, 2, rule=optim.AdamW()), r"like\.optimizer: it has an Adam there, but like has an AdamW"),
        (dense(2, 2, rule=optim.Momentum()), dense(2, 2, rule=optim.Nesterov()), "a Momentum there"),
        (dense(2, 2, rule=optim.Chain(optim.ClipNorm(), optim.Adam())), dense(2, 2, rule=optim.Chain(optim.ClipGrad(), optim.Adam())), r"rules\[0\]"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("strict", [False, True])
def test_other_arrays_or_another_optimiser_are_refused(saved, like, words, strict, path):
    wb.save(path, saved)
    with pytest.raises(ValueError, match=words):
        wb.load(path, like, strict=strict)


@pytest.mark.parametrize(
    ("saved", "like", "words"),
    [
        (dense(2, 2, nn.relu), dense(2, 2, np.tanh), r"like\.model\.layers\[0\]\.activation: it has relu there, but like has tanh"),
        (dense(2, 2), dense(2, 2).replace(model=nn.Chain(nn.Dense(2, 2), nn.Dropout(0.1))), "drop_probability: it has 0.5"),
        (dense(2, 2, lambda x: np.tanh(x)), dense(2, 2, lambda x: np.sin(x)), "'np tanh' there, but like has 'np sin'"),
        (dense(2, 2, times(2)), dense(2, 2, times(3)), r"'2 \*' there"),
        (dense(2, 2), dense(2, 2).replace(model=None), r"like\.model: it has Chain"),
        (wb.adjust(scheduled(0.1), lambda step: 0.1), scheduled(0.1), r"(?s)like\.optimizer\.lr: it has the schedule <lambda>.*wb\.adjust"),
        (scheduled(lambda step: 0.1), scheduled(lambda step: 0.2), "gives 0.1 at step 0.*gives 0.2"),
        (scheduled(optim.cosine_decay(0.1, 1000)), scheduled(optim.cosine_decay(0.1, 1001)), "steps=1001"),
        (scheduled(optim.step_decay(0.1, 0.5, 9000)), scheduled(optim.step_decay(0.1, 0.1, 9000)), "at step 16434"),
    ],
)  # fmt: skip
def test_other_functions_are_refused_unless_that_is_meant(saved, like, words, path):
    wb.save(path, saved)
    with pytest.raises(ValueError, match=words) as caught:
        wb.load(path, like)
    assert "strict=False" in str(caught.value)
    loaded = wb.load(path, like, strict=False)
    assert (loaded.model, loaded.optimizer) == (like.model, like.optimizer)


def test_what_does_not_change_the_run_may_differ(path):
    rates = [0.1] * 60  # This schedule raises beyond its end.

    def renamed(step):
        return rates[step]

    wb.save(path, dense(2, 2, lambda x: 2 * x, rule=optim.Adam(lambda step: rates[step])))
    like = dense(2, 2, lambda y: 2 * y, init_weight=nn.zeros, rule=optim.Adam(renamed))
    assert wb.load(path, like).optimizer_state[0]["bias"].rule.lr is renamed
