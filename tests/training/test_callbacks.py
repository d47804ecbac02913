import math
import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from tests.training.exact import assert_same
from workbench import nn

EAGER = wb.AutoReverse()
X = np.random.default_rng(0).normal(size=(10, 2))
Y = X[:, :1] * X[:, 1:]


def test_validation_is_in_test_mode_weighs_batches_and_leaves_the_run_alone(backend):
    def objective(model, ps, st, batch):
        y, st = model(batch[0], ps, st)
        return nn.mse(y, batch[1]), st, {"mean": np.mean(y), "outputs": y}

    model = nn.Chain(nn.Dense(2, 3), nn.BatchNorm(3), nn.Dropout(0.5), nn.Dense(3, 1))
    ts = wb.TrainState(model, *nn.setup(0, model), wb.optim.Descent(0.1))
    validation = wb.every(2, wb.Validation(wb.batches(X, Y, size=9)))
    run = wb.fit(objective, ts, [(X, Y)], epochs=4, backend=backend, callbacks=[validation])
    y, _ = model(X, run.state.parameters, nn.testmode(run.state.states))
    frame = pd.DataFrame(run.history).dropna().set_index("step")
    assert (list(frame), list(frame.index)) == (["loss", "mean", "val_loss", "val_mean"], [2, 4])
    assert_allclose(frame.loc[4, ["val_loss", "val_mean"]], [np.mean((y - Y) ** 2), y.mean()], 1e-5)
    assert_same(run.state, wb.fit(objective, ts, [(X, Y)], epochs=4, backend=backend).state)
    assert ("compiled validation of objective" in repr(run.state)) == backend.compile


def test_validation_is_traced_once_and_takes_its_own_objective(objective, line, point):
    traces = []

    def weight(model, ps, st, batch):
        traces.append(None)
        return np.sum(ps["weight"] * batch["x"]), st, {}

    validation = wb.Validation([{"x": pd.Series([1.0])}], weight, prefix="test_")
    callbacks = [validation, lambda run: run.adjust(lr=0.1)]
    run = wb.fit(objective, line, [point], epochs=3, callbacks=callbacks)
    assert_allclose(run.history["test_loss"], 2 + 0.6 ** np.arange(1, 4))
    assert len(traces) == 1


def follow(values, stopping, start=0, wrap=lambda callback: callback):
    """A run whose parameter is its step, and in which a later callback logs `values`."""
    ts = wb.TrainState(None, float(start), {}, wb.optim.Descent(1)).replace(step=start)

    def log(run):
        value = values[run.state.step - start - 1]
        return None if value is None else {"val_loss": value}

    def objective(model, ps, st, data):
        return -ps, st, {}

    callbacks = [wrap(stopping), log]
    return wb.fit(objective, ts, [None], epochs=len(values), backend=EAGER, callbacks=callbacks)


@pytest.mark.parametrize(
    ("values", "options", "end", "best"),
    [
        ([3, 2, 2, 4, 0], {}, 4, 2),
        ([3, 4, 1, 4, 4, 0], {}, 5, 3),
        ([3, None, None, 4, None, 4, 0], {}, 6, 1),
        ([1, 3, 2, 2, 9], {"mode": "max"}, 4, 2),
        ([math.nan, 2, -math.inf, math.nan, 0], {}, 4, 2),
        ([2, math.inf, math.nan, 9], {"mode": "max"}, 3, 1),
        ([3, 2.9, 2.8, 0], {"min_delta": 0.5}, 3, 3),
        ([3, 2.7, 2.4, 2.4, 2.4, 0], {"min_delta": 0.5}, 5, 3),
    ],
)
def test_early_stopping(values, options, end, best):
    stopping = wb.EarlyStopping(patience=2, **options)
    run = follow(values, stopping)
    assert (run.status, run.state.step) == ("stopped", end)
    assert stopping.best == values[best - 1]
    assert stopping.best_state.step == stopping.best_state.parameters == best


def test_early_stopping_under_every_and_with_nothing_good():
    stopping = wb.EarlyStopping(patience=1)
    run = follow([0, 3, 0, 2, 0, 2, 0], stopping, wrap=lambda callback: wb.every(2, callback))
    assert (run.state.step, stopping.best) == (6, 2)
    assert follow([math.nan, 1], stopping).state.step == 1
    assert stopping.best is stopping.best_state is None


def test_early_stopping_remembers_only_for_a_run_that_goes_on():
    stopping = wb.EarlyStopping(patience=2)
    follow([1, 5], stopping)
    assert (follow([5, 5], stopping, start=2).state.step, stopping.best) == (3, 1)
    assert (follow([5, 5, 5], stopping, start=3).state.step, stopping.best) == (5, 1)
    assert (follow([5, 4], stopping).status, stopping.best) == ("finished", 4)


def test_early_stopping_says_if_it_never_saw_its_number():
    with pytest.warns(UserWarning, match="never saw 'val_los'.*'val_loss'"):
        follow([1], wb.EarlyStopping("val_los"))


def test_checkpoints_are_periodic_and_also_at_the_end(objective, line, point, tmp_path):
    checkpoint = wb.every(2, wb.Checkpoint(tmp_path / "at{step:02}"))
    run = wb.fit(objective, line, [point], epochs=5, backend=EAGER, callbacks=[checkpoint])
    assert sorted(os.listdir(tmp_path)) == ["at02", "at04", "at05"]
    assert_allclose(wb.load(tmp_path / "at02", line).parameters["weight"], 2.36)
    last = wb.load(tmp_path / "at05", run)
    assert_same([last.state, last.history, last.status], [run.state, run.history, "finished"])


def test_the_last_whole_step_of_a_failed_run_is_saved(objective, line, point, path):
    def train(data):
        with pytest.raises(wb.NonFiniteLossError) as caught:
            wb.fit(objective, line, data, backend=EAGER, callbacks=[checkpoint])
        return caught.value.run

    checkpoint, bad = wb.every(100, wb.Checkpoint(path)), (point[0], point[1] * np.nan)
    run = train([point, bad])
    train([bad])  # It makes no step, and must not replace the file.
    assert repr(wb.load(path, run).wait()) == "<Run failed: 1 steps, loss 4>"
    assert_same(wb.load(path, line), run.state)


def test_a_resumed_run_keeps_the_files_history(objective, line, point, path):
    def train(ts, until, *more):
        callbacks = [*more, wb.Checkpoint(path)]
        return wb.fit(objective, ts, [point], until=until, backend=EAGER, callbacks=callbacks)

    train(line, 2)
    train(wb.load(path, line), 3, lambda run: {"late": 1})
    history = wb.load_history(path)
    assert_allclose(history["loss"], 4 * 0.36 ** np.arange(3))
    assert_same(
        [history["step"], history["late"]], [np.arange(1, 4), np.array([np.nan, np.nan, 1])]
    )
    with pytest.warns(UserWarning, match="does not continue"):
        train(line.replace(step=3), 4)  # The step is the file's, but this is another run.
    assert list(wb.load_history(path)["step"]) == [4]


def test_a_failed_save_does_not_end_the_run(objective, line, point, tmp_path):
    def train(back_at):
        def meddle(run):
            if run.state.step == 1:
                folder.rmdir()
            if run.state.step == back_at:
                folder.mkdir()

        callbacks = [meddle, checkpoint]
        with pytest.warns(UserWarning, match="could not be saved") as warned:
            run = wb.fit(objective, line, [point], epochs=4, backend=EAGER, callbacks=callbacks)
        assert (run.status, run.state.step) == ("finished", 4)
        return [str(warning.message)[:6] for warning in warned]

    (folder := tmp_path / "drive").mkdir()
    checkpoint = wb.Checkpoint(folder / "run")
    assert train(back_at=None) == ["Step 1", "Step 4"]
    assert isinstance(checkpoint.error, FileNotFoundError)
    folder.mkdir()
    assert train(back_at=3) == ["Step 1"]
    assert (checkpoint.error, wb.load(folder / "run", line).step) == (None, 4)


def test_what_cannot_be_saved_is_refused_before_the_first_step(objective, line, point, path):
    ts = line.replace(states={"rng": np.random.default_rng(0)})
    with pytest.raises(wb.WorkbenchError, match=r"ts\.states\['rng'\]") as caught:
        wb.fit(objective, ts, [point], backend=EAGER, callbacks=[wb.Checkpoint(path)])
    assert caught.value.state.step == 0


@pytest.mark.parametrize("background", [False, True])
def test_all_three_together_leave_the_bar(background, objective, line, point, path, capsys):
    callbacks = [wb.Validation([point]), wb.EarlyStopping(), wb.every(2, wb.Checkpoint(path))]
    options = {"backend": EAGER, "callbacks": callbacks, "background": background}
    run = wb.fit(objective, line, [point], epochs=3, **options).wait(60)
    assert "3/3" in capsys.readouterr().err
    assert_allclose(wb.load_history(path)["val_loss"], 4 * 0.36 ** np.arange(1, 4))
    assert_same(callbacks[1].best_state, run.state)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: wb.Validation((X, Y)), "a tuple of arrays, but Validation needs"),
        (lambda: wb.Validation(X, Y), "one ndarray"),
        (lambda: wb.Validation(iter([1])), "just one pass"),
        (lambda: wb.Validation(len, [1]), "data is a function"),
        (lambda: wb.Validation([1], [1]), "objective is a list"),
        (lambda: wb.Validation([1], prefix=""), "prefix is ''"),
        (lambda: wb.EarlyStopping(3), "patience=5"),
        (lambda: wb.EarlyStopping(mode="low"), "mode is 'low'"),
        (lambda: wb.EarlyStopping(patience=-1), "patience is -1"),
        (lambda: wb.EarlyStopping(min_delta=math.nan), "min_delta is nan"),
        (lambda: wb.Checkpoint("absent/run"), "no folder"),
        (lambda: wb.Checkpoint("run{step:s}"), "no format for a whole number"),
        (lambda: wb.Checkpoint(3), "path is a int"),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        make()
