import pickle
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
import tqdm.notebook
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.datasets import load_digits

import workbench as wb

EAGER = wb.AutoReverse()


def seen(data, step=0, **options):
    """The batches, each one number, that a run is given."""
    ts = wb.TrainState(None, 0.0, {}, wb.optim.Descent(0)).replace(step=step)

    def objective(model, ps, st, batch):
        return ps + np.sum(batch), st, {}

    return wb.fit(objective, ts, data, backend=EAGER, **options).history["loss"].tolist()


def test_digits():
    x, labels = load_digits(return_X_y=True)
    held_out, train = np.split(np.random.default_rng(0).permutation(len(x)), [360])
    model = wb.nn.Chain(wb.nn.Dense(64, 64, wb.nn.relu), wb.nn.Dense(64, 10))

    def objective(model, ps, st, batch):
        logits, st = model(batch[0], ps, st)
        accuracy = np.mean(np.argmax(logits, -1) == batch[1])
        return wb.nn.cross_entropy(logits, batch[1]), st, {"accuracy": accuracy}

    ts = wb.TrainState(model, *wb.nn.setup(0, model), wb.optim.Adam(0.005))
    ts = wb.fit(objective, ts, wb.batches(x[train] / 16, labels[train], size=64), epochs=20).state
    logits, _ = model(x[held_out] / 16, ts.parameters, ts.states)
    assert "compiled step of objective" in repr(ts)
    assert np.mean(logits.argmax(-1) == labels[held_out]) > 0.95


def test_history_and_state(backend, objective, line, point):
    run = wb.fit(objective, line, [point, point], epochs=2, backend=backend)
    frame = pd.DataFrame(run.history)
    assert list(frame) == ["step", "loss", "largest"]
    assert_array_equal(frame["step"].to_numpy(), np.array([1, 2, 3, 4]), strict=True)
    assert_allclose(frame["loss"], 4 * 0.36 ** np.arange(4))
    assert_allclose(frame["largest"], 1 + 2 * 0.6 ** np.arange(4))
    assert_allclose(run.state.parameters["weight"], 2 + 0.6**4)
    assert repr(run) == "<Run finished: 4 of 4 steps, loss 0.187>"
    assert (line.step, line.parameters["weight"]) == (0, 3)


def test_compiled_and_eager_runs_agree(objective, network, cloud):
    eager = wb.fit(objective, network, cloud, epochs=5, backend=EAGER)
    compiled = wb.fit(objective, network, cloud, epochs=5)
    assert_allclose(compiled.history["loss"], eager.history["loss"], rtol=1e-4)


def test_a_long_history_keeps_its_gaps(objective, line, point):
    log = wb.every(300, lambda run: {"mark": run.state.step})
    history = wb.fit(objective, line, [point], epochs=700, callbacks=[log]).history
    assert_array_equal(history["step"], np.arange(1, 701))
    assert pd.Series(history["mark"]).dropna().to_dict() == {299: 300, 599: 600}


@pytest.mark.parametrize(
    ("stats", "names"),
    [
        ({"a": {"b": 1, "c": [np.array(2.0)]}, "image": np.ones(3), "tag": "x"}, ["a.b", "a.c.0"]),
        (namedtuple("Stats", "hits")(np.True_), ["hits"]),
        (1.5, ["stats"]),
        ((1.0,), ["stats.0"]),
        ({"loss": 0.0}, []),
        (None, []),
    ],
)
def test_each_number_in_the_stats_is_recorded(stats, names):
    ts = wb.TrainState(None, 0.0, {}, wb.optim.Descent())
    run = wb.fit(lambda m, ps, st, d: (ps, st, stats), ts, [None], backend=EAGER)
    assert list(run.history) == ["step", "loss", *names]


def test_states_are_safe_to_keep_and_to_change(backend, objective, line, point):
    kept = []

    def keep(run):
        kept.append(run.state.parameters["weight"].copy())
        wb.single_train_step_(backend, objective, point, wb.adjust_(run.state, 5.0))

    wb.fit(objective, line, [point], epochs=2, backend=backend, callbacks=[keep])
    assert_allclose(np.ravel(kept), [2.6, 2.36])
    untouched = wb.fit(objective, line, [point], epochs=0).state
    untouched.parameters["weight"][...] = 0
    assert line.parameters["weight"] == 3


def test_callbacks_stop_and_adjust(backend, objective, line, point):
    def steer(run):
        if run.state.step == 1:
            run.adjust(lr=0.25)
        if run.history["loss"][-1] < 1e-20:
            run.stop()

    run = wb.fit(objective, line, [point], epochs=9, backend=backend, callbacks=[steer])
    assert_allclose(run.history["loss"], [4, 1.44, 0], atol=1e-20)
    assert (run.status, run.state.step, run.state.optimizer.lr) == ("stopped", 3, 0.25)


def test_a_schedule_may_branch(backend, objective, line, point):
    ts = wb.adjust(line, lambda step: 0.1 if step < 2 else 0.0)
    run = wb.fit(objective, ts, [point], epochs=4, backend=backend)
    assert_allclose(run.history["loss"], 4 * 0.36 ** np.array([0, 1, 2, 2]))


def test_which_batches_a_run_gets():
    assert seen(iter([1, 2])) == [1, 2]
    assert seen(((1,), (2,)), epochs=2) == [1, 2, 1, 2]
    assert seen([1, 2, 3], step=2, until=6) == [3, 1, 2, 3]
    assert seen({7}, until=2) == [7, 7]
    assert seen(lambda step: 10 * step, step=2, until=4) == [20, 30]
    assert seen([1], step=5, until=3) == []
    stream = iter([1, 2, 3])
    assert (seen(stream, until=2), next(stream)) == ([1, 2], 3)


def test_epochs_of_batches_are_whole_and_follow_on():
    data = wb.batches(np.arange(8), size=1)
    both = seen(data, epochs=2)
    assert sorted(both[:8]) == sorted(both[8:]) == list(range(8))
    assert both[:8] != both[8:]
    assert both == seen(data) + seen(data, step=8) == seen(data, until=16)
    assert sorted(seen(data, step=3)) == list(range(8))


def test_resuming_is_exact(backend, objective, network, cloud):
    whole = wb.fit(objective, network, cloud, until=8, backend=backend)
    half = wb.fit(objective, network, cloud, until=4, backend=backend)
    rest = wb.fit(objective, half.state, cloud, until=8, backend=backend)
    assert_equal(wb.tree_leaves(rest.state), wb.tree_leaves(whole.state))
    assert list(rest.history["step"]) == [5, 6, 7, 8]


def test_a_loss_that_is_not_finite(backend, objective, line, point):
    bad = point[0], np.full((1, 1), np.nan)
    with pytest.raises(wb.NonFiniteLossError, match="nan at epoch 0, item 1") as caught:
        wb.fit(objective, line, [point, bad], backend=backend)
    assert caught.value.data is bad
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert_allclose(error.state.parameters["weight"], 2.6)
        assert (error.run.status, list(error.run.history["loss"])) == ("failed", [4])


def test_a_gradient_that_is_not_finite(backend):
    def objective(model, ps, st, data):
        return (
            np.sum(np.sqrt(ps["w"] * data) + (1 - data) * np.cbrt(ps["w"] * data)),
            {"calls": st["calls"] + 1},
            {},
        )

    ts = wb.TrainState(None, {"w": np.full(1, 4.0)}, {"calls": 0}, wb.optim.Descent(1))
    words = r"gradient of ps\['w'\] holds nan at epoch 0, item 1"
    with np.errstate(all="ignore"), pytest.raises(wb.NonFiniteLossError, match=words) as caught:
        wb.fit(objective, ts, [1.0, 0.0], backend=backend)
    state = caught.value.state
    assert (state.step, state.parameters, state.states) == (1, {"w": 3.75}, {"calls": 1})


def test_an_error_in_the_data_carries_the_last_whole_step(objective, line, point):
    def data():
        yield point
        raise OSError("unreadable")

    with pytest.raises(OSError, match="unreadable") as caught:
        wb.fit(objective, line, data(), backend=EAGER)
    assert (caught.value.run.status, caught.value.state.step) == ("failed", 1)


def test_an_error_carries_the_last_whole_step(objective, line, point):
    with pytest.raises(wb.WorkbenchError, match="reached step 1") as caught:
        wb.fit(objective, line, [point, (point[0], np.ones(3))])
    assert_allclose(caught.value.state.parameters["weight"], 2.6)
    with pytest.raises(ZeroDivisionError) as caught:
        wb.fit(objective, line, [point], epochs=9, callbacks=[wb.every(2, lambda run: 1 / 0)])
    assert_allclose(caught.value.run.state.parameters["weight"], 2.36)


def test_an_objective_may_branch(line, point):
    def objective(model, ps, st, data):
        return (ps["bias"][0] if ps["weight"] > 0 else 0.0), st, {}

    assert wb.fit(objective, line, [point]).state.parameters["bias"] == -0.1
    assert wb.fit(objective, line, [point], backend=EAGER).state.parameters["bias"] == -0.1


def test_the_bar_can_be_left_out(objective, line, point, capsys):
    assert wb.fit(objective, line, [point], progress=False).state.step == 1
    model = wb.Duplicated(np.ones(1))
    state = wb.optim.setup(wb.optim.Descent(0.5), model)
    wb.train(lambda w, y: np.sum(w * y), model, [1.0], state, progress=False)
    assert (model.val, capsys.readouterr()) == (0.5, ("", ""))


@pytest.mark.parametrize(
    ("disable", "texts"), [(False, ["Progress of a run of 3 steps"]), (True, [])]
)
def test_the_bar_in_a_notebook_has_a_text_that_stays_true(
    disable, texts, objective, line, point, monkeypatch, capsys
):
    class Bar(tqdm.notebook.tqdm):
        def __init__(self, **options):
            super().__init__(disable=disable, **options)

    shown = []
    monkeypatch.setattr("tqdm.auto.tqdm", Bar)
    monkeypatch.setattr(
        "IPython.display.display", lambda data, raw: shown.append(data["text/plain"])
    )
    assert wb.fit(objective, line, [point], epochs=3).status == "finished"
    assert (shown, capsys.readouterr().out) == (texts, "")


def test_a_bar_shows_unless_a_view_is_attached(objective, line, point, capsys):
    events = []

    class View(wb.Callback):
        shows_run = True

        def on_start(self, run):
            events.append((run.status, run.record.total_steps, run.record.latest))

        def __call__(self, run):
            events.append(run.record.latest["step"])

        def on_end(self, run):
            events.append((run.status, run.record.error))

    wb.fit(objective, line, [point], epochs=3, backend=EAGER)
    shown = capsys.readouterr().err
    assert "3/3" in shown and "loss=0.5184" in shown
    wb.fit(objective, line, [point], epochs=4, backend=EAGER, callbacks=[wb.every(2, View())])
    assert (events, capsys.readouterr().err) == ([("running", 4, {}), 2, 4, ("finished", None)], "")
    with pytest.raises(wb.NonFiniteLossError) as caught:
        wb.fit(objective, line, [(point[0], np.nan)], backend=EAGER, callbacks=[View()])
    assert events[-1] == ("failed", caught.value)


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (np.ones(3), {}, "one ndarray"),
        ((np.ones(3), np.ones(3)), {}, "a tuple of arrays"),
        (pd.DataFrame({"x": [1]}), {}, "one DataFrame"),
        ({"x": 1}, {}, "one dict"),
        (None, {}, r"\[None\]"),
        ([], {}, "no batches"),
        (iter([]), {}, "no batches for epoch 0"),
        (iter([1]), {"epochs": 2}, "just one pass"),
        (iter([1]), {"until": 2}, "no batches for epoch 1"),
        (abs, {}, "until=1000"),
        ([1], {"epochs": 2, "until": 5}, "both"),
        ([1], {"epochs": -1}, "epochs is -1"),
        ([1], {"until": 2.5}, "until is 2.5"),
        ([1], {"callbacks": print}, "Give a list"),
        ([1], {"callbacks": [3]}, "callback is a int"),
        ([1], {"callbacks": [dict]}, "the class dict"),
        ([1], {"callbacks": [lambda run: {"loss": 7}]}, "val_loss"),
        ([1], {"callbacks": [lambda run: run.pause()]}, "background=True"),
        ([1], {"callbacks": [lambda run: run.wait()]}, "its own run"),
    ],
)
def test_mistakes_are_named(data, options, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        seen(data, **options)


def test_every_needs_a_positive_count():
    with pytest.raises(wb.WorkbenchError, match="n is 0"):
        wb.every(0, print)
