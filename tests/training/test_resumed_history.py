"""A resumed run knows the history and the early stopping of the runs before it."""

import pickle

import numpy as np
import pytest

import workbench as wb
from tests.training.bowl import fit, start
from tests.training.exact import assert_same


def from_a_file(run, path):
    wb.save(path, run)
    return wb.load(path, start())


def from_a_tree(run, path):
    wb.save(path, {"run": run})
    return wb.load(path, {"run": start()})["run"]


def from_a_loaded_run(run, path):
    wb.save(path, run)
    wb.save(path, wb.load(path, fit(start(), 0)))
    return wb.load(path, run).state


@pytest.fixture(
    params=[
        from_a_file,
        from_a_tree,
        from_a_loaded_run,
        lambda run, path: wb.adjust(run.state, 0.25),
        lambda run, path: pickle.loads(pickle.dumps(run)).state,
    ]
)
def resumed(request, path):
    return lambda run: request.param(run, path)


def test_a_saved_run_has_the_history_of_those_that_it_resumes(resumed, tmp_path):
    run = fit(start(), 2)
    for until in (2, 3, 7, 8):
        run = fit(resumed(run), until)
    wb.save(other := tmp_path / "other", run)
    assert_same(wb.load_history(other), fit(start(), 8).history)
    assert list(run.history["step"]) == [8]


def test_no_history_comes_from_like_or_from_before_a_new_step(path):
    trained = fit(start(), 4).state
    wb.save(path, start())
    for ts in (wb.load(path, like=trained), trained.replace(step=0)):
        wb.save(path, fit(ts, 1))
        assert list(wb.load_history(path)["step"]) == [1]


def watched(ts, until, *more, target=2.0, period=1):
    """The parameter is nearest to 2 at step 2, and to 0.5 at step 4."""

    def distance(model, ps, st, batch):
        return np.sum(np.abs(ps - batch)), st, {}

    stopping = wb.EarlyStopping(patience=4)
    validation = wb.Validation([np.array([target])], distance)
    return fit(ts, until, validation, wb.every(period, stopping), *more), stopping


@pytest.mark.parametrize("pause", [1, 2, 5])
def test_early_stopping_ends_as_in_an_unbroken_run(resumed, pause):
    run, stopping = watched(resumed(watched(start(), pause)[0]), 50)
    assert (run.status, run.state.step, stopping.best) == ("stopped", 6, 0)
    assert_same(stopping.best_state, fit(start(), 2).state)


@pytest.mark.parametrize(("period", "saved", "end"), [(1, 2, 6), (1, 6, 6), (2, 2, 10), (2, 3, 10)])
def test_a_run_may_be_saved_before_early_stopping_has_its_turn(period, saved, end, path):
    def save(run):
        if run.state.step == saved:
            wb.save(path, run)

    watched(start(), 50, save, period=period)
    run, stopping = watched(wb.load(path, start()), 50, period=period)
    assert (run.state.step, stopping.best_state.step) == (end, 2)


def test_early_stopping_starts_afresh_for_other_data_or_a_new_optimiser(resumed):
    ts = resumed(watched(start(), 2)[0])
    assert watched(ts, 50, target=0.5)[1].best_state.step == 4
    assert watched(ts.replace(optimizer=ts.optimizer), 50)[1].best_state.step == 3


def test_a_best_state_with_an_earlier_optimiser_is_loaded_with_the_new_one(path):
    def score(run):
        return {"val_loss": abs(run.state.step - 2)}

    stopping, like = wb.EarlyStopping(), start().replace(optimizer=wb.optim.Adam())
    ts = fit(start(), 3, score, stopping).state.replace(optimizer=like.optimizer)
    wb.save(path, fit(ts, 4, score, stopping))
    fit(wb.load(path, like), 5, score, later := wb.EarlyStopping())
    assert (later.best_state.step, later.best_state.parameters) == (2, 2)


def test_runs_that_share_an_early_stopping_count_for_themselves():
    def score(run):
        if run.state.step == 3:
            inner.append(fit(start(), 50, lambda run: {"val_loss": -1.0}, stopping))
        return {"val_loss": abs(run.state.step - 4)}

    stopping, inner = wb.EarlyStopping(patience=2), []
    outer = fit(start(), 50, score, stopping)
    assert (outer.state.step, inner[0].state.step, stopping.best_state.step) == (6, 3, 4)
