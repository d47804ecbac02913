"""A file of format version 1 opens whole, and goes on as the run that wrote it did."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

import workbench as wb
from tests.training import bowl
from tests.training.exact import assert_same
from tests.training.version_1 import make

FILE = Path(make.__file__).with_name("checkpoint.safetensors")


@pytest.fixture(scope="module")
def loaded():
    return wb.load(FILE, make.like())


def test_the_file_is_the_one_that_was_first_written():
    assert hashlib.sha256(FILE.read_bytes()).hexdigest()[:16] == "2550da9ddd68b122"


def test_each_kind_of_leaf(loaded):
    assert_same(loaded["leaves"], make.leaves(1))
    _, block, _, param, _ = loaded["leaves"]["classes"]
    assert block.weight is param.value
    assert loaded["leaves"]["shapes"][3].flags.f_contiguous


def test_the_run_goes_on(loaded):
    run, later = loaded["run"], loaded["later"]
    assert (run.status, list(run.history)) == ("finished", ["step", "loss", "mean", "adjusted"])
    assert run.state.parameters[0]["weight"] is run.state.parameters[3]["weight"]
    rest = make.train(run.state, make.END)
    # To rounding, since this may be another machine than the one that wrote the file.
    assert_allclose([*run.history["loss"], *rest.history["loss"]], later["loss"], rtol=1e-7)
    assert_allclose(wb.ravel(rest.state.parameters)[0], wb.ravel(later["ps"])[0], rtol=1e-7)


def test_a_checkpoint_callbacks_file_is_resumed_in_place(tmp_path):
    """Version 0.1.0 wrote it, with ``fit(start(), 3, wb.Checkpoint(path))`` from bowl.py."""
    shutil.copy(FILE.with_name("run.safetensors"), path := tmp_path / "run")
    assert_same(wb.load(path, bowl.start()), bowl.fit(bowl.start(), 3).state)
    run = bowl.fit(wb.load(path, bowl.start()), 5, wb.Checkpoint(path))
    assert_same(wb.load(path, run).history, bowl.fit(bowl.start(), 5).history)
    assert list(tmp_path.iterdir()) == [path]


def test_each_rule_goes_on(loaded):
    found = [p for _, p in make.updated(loaded["rules"]).values()]
    assert_allclose(found, loaded["later"]["rules"], rtol=1e-12)


def test_the_callable_model(loaded):
    model, tensors = loaded["model"], safetensors.numpy.load_file(FILE)
    assert_same(
        model.val.ps[8], {k: tensors[f"['model'].val.ps[8]['{k}']"] for k in model.val.ps[8]}
    )
    assert np.all(model.val.ps[0]["weight"] == 2) and np.all(model.dval.ps[0]["weight"] == 3)
    assert model.val.st[10]["training"] is False
