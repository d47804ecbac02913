"""A background run keeps what its objective named when it started."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb

BACKENDS = [wb.AutoReverse(compile=True), wb.AutoReverse(), wb.AutoForward()]
PLAIN = "def objective(model, ps, st, batch): return loss(ps), st, {}\n"
IN_A_METHOD = "class L:\n def __call__(self, ps): return rate * np.sum(ps)\nloss = L()\n" + PLAIN


def trained(source, then, backend):
    """Four steps down a slope of `rate`. `then` runs after two, and the batch's shape changes."""
    names = {"np": np, "wb": wb, "functools": functools, "rate": 2.0, "__name__": __name__}
    exec(compile(source, "<cell>", "exec"), names)
    ts = wb.TrainState(None, np.zeros(1), {}, wb.optim.Descent(1.0))
    batches = [np.ones(1)] * 3 + [np.ones(names.get("last_size", 2))]
    pause = wb.every(2, lambda run: run.state.step == 2 and run.pause())
    options = {"backend": backend, "callbacks": [pause], "background": True, "progress": False}
    run = wb.fit(names["objective"], ts, batches, **options).wait(30, or_pause=True)
    exec(compile(then, "<cell>", "exec"), names)
    run.resume()
    return -run.wait(30).state.parameters, names


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("source", "then"),
    [
        ("def objective(model, ps, st, batch): return rate * np.sum(ps), st, {}", "rate = 9"),
        ("def objective(model, ps, st, batch): return rate * sum(ps), st, {}", "del rate; sum = 0"),
        (PLAIN + "def loss(ps): return rate * ps[0]", "rate = 9"),
        (PLAIN + "def loss(ps): return rate * ps[0]", "def loss(ps): return 9 * ps[0]"),
        (PLAIN + "loss = wb.jit(lambda ps: wb.grad(lambda k: k * rate * ps[0])(1.0))", "rate = 9"),
        (PLAIN + "loss = functools.partial(lambda g, ps: g(ps), lambda ps: rate * ps[0])", "rate = 9"),
        (PLAIN + "def g(ps): return rate * ps[0]\ngs = [g]\nloss = lambda ps: 2 * ps[0] * (gs[0] is g)", "g = 0"),
        ("class O:\n def __call__(self, model, ps, st, batch): return rate * ps[0], st, {}\nobjective = O()", "rate = 9"),
    ],
)  # fmt: skip
def test_rebinding_a_name_does_not_steer_it(source, then, backend):
    close(trained(source, then, backend)[0], 8)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_write_into_an_array_is_seen(backend):
    source = PLAIN + "w = np.array([2.0])\nloss = lambda ps: w @ ps"
    close(trained(source, "w[0] = 3; w = None", backend)[0], 10)


def test_the_objective_may_assign_to_a_global():
    source = PLAIN + "calls = 0\ndef loss(ps):\n global calls\n calls += 1\n return rate * ps[0]"
    assert trained(source, "", wb.AutoReverse())[1]["calls"] == 4


def test_a_name_in_a_method_is_kept_by_the_plan_or_else_stops_the_run():
    close(trained("last_size = 1\n" + IN_A_METHOD, "rate = 9", BACKENDS[0])[0], 8)
    for backend in BACKENDS:
        with pytest.raises(wb.WorkbenchError, match="`rate` was rebound") as caught:
            trained(IN_A_METHOD, "rate = 9", backend)
        close(caught.value.state.parameters, -2 * caught.value.state.step)


def test_a_callback_may_rebind_a_name():
    rate = 1.0

    def anneal(run):
        nonlocal rate
        rate *= 2

    def objective(model, ps, st, batch):
        return rate * ps, st, {}

    ts = wb.TrainState(None, 0.0, {}, wb.optim.Descent(1.0))
    run = wb.fit(objective, ts, [None] * 3, callbacks=[anneal], background=True, progress=False)
    assert run.wait(30).state.parameters == -7
