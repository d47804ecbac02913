"""A run whose numbers are known: each step multiplies the parameter by 1 - 2 lr."""

import os

import numpy as np
import pytest

import workbench as wb

posix = pytest.mark.skipif(
    os.name != "posix", reason="It needs signals, links, modes or long paths."
)


def objective(model, ps, st, factor):
    return factor * np.sum(ps**2), st, {}


def start(lr=0.25, at=8.0):
    return wb.TrainState(None, np.array([at]), {}, wb.optim.Descent(lr))


def fit(ts, until, *callbacks, data=(1.0,), **options):
    options = {"backend": wb.AutoReverse(), "progress": False, **options}
    return wb.fit(objective, ts, data, until=until, callbacks=callbacks, **options)


def paused_at(step, *callbacks, ts=None):
    pause = wb.every(step, lambda run: run.pause())
    return fit(ts or start(), 10**9, pause, *callbacks, background=True).wait(60, or_pause=True)
