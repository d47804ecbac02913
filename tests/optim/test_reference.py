"""Every rule against Optax or PyTorch. tools/optimiser_reference.py made the data."""

import json
import pathlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from workbench import optim

DATA = json.loads(pathlib.Path(__file__).with_name("reference.json").read_text())
CASES = [name for name in DATA if name.startswith(("optax: ", "torch: "))]
START, FORCES = np.array(DATA["start"]), np.array(DATA["forces"])
KEPT = np.array(DATA["kept"]) - 1


def rule_of(case):
    return eval(case.partition(": ")[2], vars(optim).copy())


def split(vector):
    return [vector[: DATA["cut"]], vector[DATA["cut"] :]]


def advanced(carry, force, update=optim.update):
    state, ps = carry
    state, ps = update(state, ps, [f + p / 2 for f, p in zip(split(force), ps, strict=True)])
    return (state, ps), np.concatenate(ps)


def by_updates(rule, ps, update=optim.update):
    carry = optim.setup(rule, ps), ps
    for force in FORCES:
        carry, point = advanced(carry, force, update)
        yield point


def in_place(rule, ps):
    return by_updates(rule, ps, optim.update_)


def under_jit(rule, ps):
    return by_updates(rule, ps, wb.jit(optim.update))


def under_scan(rule, ps):
    return wb.scan(advanced, (optim.setup(rule, ps), ps), FORCES)[1]


def objective(model, ps, st, force):
    p = np.concatenate(ps)
    return np.sum(force * p + p * p / 4), st, {}


def by_compiled_steps(rule, ps):
    points = []
    ts = wb.TrainState(None, ps, {}, rule)
    keep = [lambda run: points.append(np.concatenate(run.state.parameters))]
    # In two runs, so that the second starts between two releases of an AccumGrad.
    for forces in (FORCES[:4], FORCES[4:]):
        ts = wb.fit(objective, ts, list(forces), callbacks=keep).state
    return points


@pytest.mark.parametrize("way", [by_updates, in_place, under_jit, under_scan, by_compiled_steps])
@pytest.mark.parametrize("case", CASES)
def test_twenty_steps(case, way):
    points = np.array(list(way(rule_of(case), split(START.copy()))))
    assert_allclose(points[KEPT], DATA[case], rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("way", [by_updates, by_compiled_steps])
@pytest.mark.parametrize("case", CASES)
def test_twenty_steps_in_float32(case, way):
    points = np.array(list(way(rule_of(case), split(START.astype("f4")))))
    assert points.dtype == "f4"
    assert_allclose(points[KEPT], DATA[case], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", [x for x in optim.__all__ if x[0].isupper() and x != "Rule"])
def test_no_rule_is_left_out(name):
    assert any(f"{name}(" in case for case in CASES)
