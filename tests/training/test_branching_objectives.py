"""Objectives that branch on their numbers train compiled just as they do eagerly."""

import contextlib

import numpy as np
import pytest

import workbench as wb
from workbench import nn
from workbench.compiler import path_policy

X = np.random.default_rng(0).standard_normal((384, 4)).astype("f4")
MODEL = nn.Chain(nn.Dense(4, 8, np.tanh), nn.BatchNorm(8), nn.Dropout(0.2), nn.Dense(8, 1))
CALLS = []


def residuals(model, ps, st, x):
    CALLS.append(None)
    y, st = model(x, ps, st)
    return y[:, 0] - np.sin(x[:, 0]), st


def damped(model, ps, st, x):
    r, st = residuals(model, ps, st, x)
    loss, halvings = np.mean(r**2), 0
    while loss > 0.4:
        loss, halvings = loss / 2, halvings + 1
        if halvings == 2:
            break
    return loss, st, {"halvings": halvings}


def skipping(model, ps, st, x):
    r, new = residuals(model, ps, st, x)
    return (0.0, st, {}) if x[0, 0] > 0 else (np.mean(r**2), new, {"first": r[0]})


def one_sided(model, ps, st, x):
    r, st = residuals(model, ps, st, x)
    return sum(e * e if e > 0 else -e for e in r) / len(r), st, {}


@pytest.mark.parametrize(("objective", "paths"), [(damped, 3), (skipping, 2), (one_sided, None)])
def test_states_and_keys_move_once_a_step_on_any_path(objective, paths, monkeypatch):
    def trained(backend):
        CALLS.clear()
        ts = wb.TrainState(MODEL, *nn.setup(0, MODEL), wb.optim.Momentum(0.02))
        return wb.fit(objective, ts, list(X.reshape(24, 16, 4)), backend=backend).state

    monkeypatch.setattr(path_policy, "_ON_TRUST", 4)
    expected = trained(wb.AutoReverse())
    warns = pytest.warns(UserWarning, match=r"train_step\(one_sided\)\) keeps taking new paths")
    with contextlib.nullcontext() if paths else warns:
        found = trained(wb.AutoReverse(compile=True))
    assert len(CALLS) == (paths or 24)
    leaves = (wb.tree_leaves((ts.parameters, ts.states)) for ts in (found, expected))
    for a, b in zip(*leaves, strict=True):
        assert np.allclose(a, b, atol=1e-5) if isinstance(a, np.ndarray) else a == b
