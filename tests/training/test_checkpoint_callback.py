"""A Checkpoint destroys no file that its run does not continue."""

import errno
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import workbench as wb
from tests.training.bowl import fit, paused_at, posix, start

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::RuntimeWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run"


def steps_in(folder):
    return {file.name: wb.load(file, start()).step for file in folder.iterdir()}


@pytest.mark.parametrize(
    "other",
    [start(), start(at=3.0).replace(step=5), fit(start(), 3).state, fit(start(), 6).state],
    ids=["from 0", "same step", "earlier step", "later step"],
)
@pytest.mark.parametrize("period", [1, 100])
def test_an_earlier_checkpoint_is_kept_beside_the_new(other, period, path):
    fit(start(), 5, wb.Checkpoint(path))
    before = path.read_bytes()
    with pytest.warns(UserWarning, match=r"at step 5 .* kept in '.*run\.earlier-1'") as warned:
        fit(other, 8, wb.every(period, wb.Checkpoint(path)))
    assert steps_in(path.parent) == {"run": 8, "run.earlier-1": 5}
    assert (path.with_name("run.earlier-1").read_bytes(), len(warned)) == (before, 1)


def test_any_tree_is_kept_also_where_there_are_no_hard_links(path, monkeypatch):
    def link(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    wb.save(path, {"w": 3.0})
    with pytest.warns(UserWarning, match="earlier-1"):
        fit(start(), 3, wb.Checkpoint(path))
    assert sorted(os.listdir(path.parent)) == ["run", "run.earlier-1"]
    assert wb.load(f"{path}.earlier-1", {"w": 0.0}) == {"w": 3.0}


@pytest.mark.parametrize(
    "resumed",
    [
        lambda run, path: run.state,
        lambda run, path: wb.adjust(wb.load(path, start()), 0.1),
        lambda run, path: wb.tree_map(lambda leaf: leaf, run.state),
    ],
)
def test_a_run_that_continues_the_file_just_replaces_it(resumed, path):
    ts = resumed(fit(start(), 3, wb.Checkpoint(path)), path)
    by_hand = wb.every(5, lambda run: wb.save(path, run))
    fit(ts, 8, by_hand, wb.Checkpoint(path), wb.every(2, wb.Checkpoint(path)))
    assert steps_in(path.parent) == {"run": 8}
    assert list(wb.load_history(path)["step"]) == list(range(1, 9))


@pytest.mark.parametrize("syncs", [0, pytest.param(1, marks=posix)], ids=["before the rename", "after it"])  # fmt: skip
def test_an_interrupt_in_the_first_save_keeps_the_earlier_file_once(syncs, path, monkeypatch):
    calls = itertools.count()

    def fsync(descriptor):
        if next(calls) == syncs:
            raise KeyboardInterrupt

    fit(start(), 5, wb.Checkpoint(path))
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.warns(UserWarning) as warned, pytest.raises(KeyboardInterrupt):
        fit(start(), 3, wb.Checkpoint(path))
    assert "run.earlier-1" in str(warned[0].message)
    assert steps_in(path.parent) == {"run": 1, "run.earlier-1": 5}


def test_few_are_kept_and_the_longest_run_is_among_them(path):
    (notes := path.with_name("run.earlier-1")).write_text("not a checkpoint")
    fit(start(), 30, wb.Checkpoint(path))
    with pytest.warns(UserWarning, match="is kept|was deleted") as warned:
        for steps in range(1, 10):
            fit(start(), steps, wb.Checkpoint(path))
    assert "run.earlier-6' was deleted" in str(warned[-1].message)
    notes.unlink()
    assert sorted(steps_in(path.parent).values()) == [5, 6, 7, 8, 9, 30]


def test_files_for_each_step_are_kept_too(tmp_path):
    checkpoint = wb.Checkpoint(tmp_path / "at{step}")
    fit(start(), 2, checkpoint)
    with pytest.warns(UserWarning, match="at2.earlier-1"):
        fit(wb.load(tmp_path / "at1", start()), 3, checkpoint)
    assert steps_in(tmp_path) == {"at1": 1, "at2": 2, "at2.earlier-1": 2, "at3": 3}


def test_a_checkpoint_that_another_callback_calls_saves_only_then(path):
    def at_even_steps(run):
        if run.state.step % 2 == 0:
            wb.Checkpoint(path)(run)

    fit(start(at=3.0), 9, wb.Checkpoint(path))
    with pytest.warns(UserWarning, match="is kept"):
        run = fit(start(), 5, at_even_steps)
    fit(run.state, 7, at_even_steps)
    assert steps_in(path.parent) == {"run": 6, "run.earlier-1": 9}


FOREIGN = {
    "text": b"a,b\n1,2\n3,4\n",
    "short": b"x",
    "another program's": safetensors.numpy.save({"w": np.ones(2)}, {"format": "pt"}),
    "newer": safetensors.numpy.save({}, {"workbench.version": "2"}),
}


@pytest.mark.parametrize("kind", FOREIGN)
@pytest.mark.parametrize("name", ["at004", "at{step:03}"])
def test_any_other_file_is_refused_before_the_first_step(kind, name, tmp_path):
    (tmp_path / "at004").write_bytes(FOREIGN[kind])
    with pytest.raises(wb.WorkbenchError, match=r"(?s)at004.*was not replaced") as caught:
        fit(start(), 5, wb.Checkpoint(tmp_path / name), background=True)
    assert caught.value.state.step == 0
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [FOREIGN[kind]]


def test_an_empty_file_is_replaced_and_one_that_appears_later_is_not(path):
    path.touch()
    with pytest.warns(UserWarning, match="could not be saved"):
        fit(start(), 3, wb.every(2, lambda run: path.write_text("mine")), wb.Checkpoint(path))
    assert path.read_text() == "mine"


@pytest.mark.skipif(sys.platform != "linux", reason="It needs a folder that root cannot write.")
def test_a_folder_that_cannot_be_written_is_refused_before_the_first_step():
    with pytest.raises(wb.WorkbenchError, match="'/proc' cannot be written") as caught:
        fit(start(), 5, wb.Checkpoint("/proc/run.safetensors"))
    assert isinstance(caught.value, OSError) and caught.value.state.step == 0


@pytest.mark.parametrize("period", [1, 7, 1000])
@pytest.mark.parametrize("lr", [1e20, 30.0, 2.0])
def test_a_diverging_run_leaves_the_healthy_checkpoint(period, lr, path):
    healthy = fit(start(), 3, wb.Checkpoint(path)).state
    warning = pytest.warns(UserWarning, match="has diverged.*holds step 3|with a higher loss")
    with warning, pytest.raises(wb.NonFiniteLossError) as caught:
        fit(wb.adjust(healthy, lr), 10**6, wb.every(period, wb.Checkpoint(path)))
    assert wb.load(path, start()).parameters == 1
    assert steps_in(path.parent)["run.diverged"] == caught.value.state.step


@pytest.mark.parametrize("until", [7, 9])
def test_a_run_that_ends_as_it_diverges_leaves_its_last_healthy_save(until, path):
    ruin = wb.every(6, lambda run: run.adjust(1e20))
    with pytest.warns(UserWarning, match="has diverged"):
        fit(start(), until, ruin, wb.every(2, wb.Checkpoint(path)))
    assert steps_in(path.parent) == {"run": 6, "run.diverged": until}


def test_a_state_that_fails_on_a_finite_batch_does_not_replace_the_file(path):
    with pytest.warns(UserWarning, match="has diverged"), pytest.raises(wb.NonFiniteLossError):
        fit(start(), 9, wb.every(2, wb.Checkpoint(path)), data=[0.1, 0.1, 0.1, 1e308])
    assert steps_in(path.parent) == {"run": 2, "run.diverged": 3}


@pytest.mark.parametrize("factors", [[1.0, 1e3, 1e-3], [1.0, 1.0, 1.0, 1e9], [1.0, -1.0]])
def test_noisy_losses_are_no_divergence(factors, path):
    fit(start(lr=1e-12), 20, wb.Checkpoint(path), data=factors)
    assert steps_in(path.parent) == {"run": 20}


def test_parameters_that_should_be_large_are_no_divergence(path):
    def far(model, ps, st, data):
        return np.sum((ps - 1e9) ** 2), st, {}

    wb.fit(far, start(lr=1e-4), [None], until=60, callbacks=[wb.Checkpoint(path)], progress=False)
    assert steps_in(path.parent) == {"run": 60} and wb.load(path, start()).parameters > 1e7


def test_a_run_that_recovers_leaves_one_file(path):
    with pytest.warns(UserWarning, match="has diverged"):
        fit(start(lr=1e-12), 6, wb.Checkpoint(path), data=[1.0, 1e9, 1e9, 1e9, 1.0, 1.0])
    assert steps_in(path.parent) == {"run": 6}


@posix
@pytest.mark.parametrize("spelling", ["run", "../{folder}/./run", "link", "~/run"])
def test_a_new_run_stops_the_old_one_and_its_last_step_is_kept(spelling, path, monkeypatch):
    monkeypatch.chdir(folder := path.parent)
    monkeypatch.setenv("HOME", str(folder))
    old = paused_at(5, wb.every(2, wb.Checkpoint(path)))
    os.symlink(path, "link")
    with pytest.warns(UserWarning) as warned:
        fit(start(), 2, wb.Checkpoint(spelling.format(folder=folder.name)))
    assert ["stopped at step 5" in str(each.message) for each in warned] == [True, False]
    assert old.wait(60).status == "stopped"
    assert steps_in(folder) == {"run": 2, "link": 2, "run.earlier-1": 5}


def test_a_new_run_goes_on_from_the_one_that_it_stops(path):
    checkpoint = wb.every(2, wb.Checkpoint(path))
    old = paused_at(5, checkpoint)
    with pytest.raises(wb.WorkbenchError, match="cannot hold"):
        fit(start().replace(states={"rng": np.random.default_rng(0)}), 1, checkpoint)
    assert old.status == "paused"
    with pytest.warns(UserWarning, match="stopped at step 5"):
        fit(old.state, 7, checkpoint)
    old.wait(60)
    assert steps_in(path.parent) == {"run": 7}


def in_another_process(code):
    code = f"import workbench as wb\nfrom tests.training.bowl import *\n{code}"
    command, root = [sys.executable, "-c", code], Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stderr


def test_a_run_of_another_process_takes_over_and_is_saved_when_python_exits(path):
    old = paused_at(3, wb.Checkpoint(path))
    said = in_another_process(f"paused_at(5, wb.every(2, wb.Checkpoint({str(path)!r})))")
    assert "Python is exiting, so a run was stopped at step 5" in said
    with pytest.warns(UserWarning, match="Another run has saved"):
        old.resume()
        assert old.wait(60).status == "stopped"
    steps = steps_in(path.parent)
    assert steps["run"] == 5 and {3, 4} <= set(steps.values())
