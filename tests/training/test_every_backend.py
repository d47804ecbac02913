"""Each backend makes the same steps, with states, stats, dropout and data as people have it."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

import workbench as wb
from workbench import nn


class Secant(wb.Backend):
    def pushforward_function(self, f, *args):
        def at(tangents, h):
            return f(*(a + h * t for a, t in zip(args, tangents, strict=True)))

        h = np.finfo(args[0].dtype).eps ** (1 / 3)
        return lambda tangents: (at(tangents, h) - at(tangents, -h)) / (2 * h)


class Pulling(wb.Backend):
    def value_and_pullback_function(self, f, *args):
        return wb.vjp(f, *args)


class Whole(wb.Backend):
    def jacobian(self, f, *args):
        return wb.jacobian(f, *args)


BACKENDS = {
    "reverse": wb.AutoReverse(),
    "reverse compiled": wb.AutoReverse(compile=True),
    "forward": wb.AutoForward(),
    "forward compiled": wb.AutoForward(compile=True),
    "differences": wb.AutoFiniteDiff(),
    "second order": wb.SecondOrder(wb.AutoForward(), wb.AutoReverse(compile=True)),
    "own pushforward": Secant(),
    "own pullback": Pulling(),
    "own jacobian": Whole(),
}
every_backend = pytest.mark.parametrize("backend", BACKENDS.values(), ids=BACKENDS)

MODEL = nn.Chain(nn.Dense(2, 3, np.tanh), nn.BatchNorm(3), nn.Dropout(0.3), nn.Dense(3, 2))
X = np.random.default_rng(0).normal(size=(8, 2))
Y = np.array([0, 1, 1, 0, 1, 0, 0, 1])
#: The last is short.
BATCHES = [(X[:5], Y[:5]), (X[3:], Y[3:]), (X[5:], Y[5:])]
RULE = wb.optim.Momentum(0.1)


def classify(model, ps, st, batch):
    logits, st = model(batch[0], ps, st)
    stats = {"accuracy": np.mean(logits.argmax(-1) == batch[1]), "logits": logits, "note": "text"}
    return nn.cross_entropy(logits, batch[1]), st, stats


def start(dtype="f8"):
    return wb.TrainState(MODEL, *nn.setup(0, MODEL, dtype), RULE)


def assert_close(found, expected, **tolerances):
    def compare(a, b):
        if isinstance(b, np.ndarray | np.floating):
            assert type(a) is type(b)
            assert_allclose(a, b, strict=True, **tolerances)
        else:
            assert a == b

    assert len(wb.tree_leaves(found)) == len(wb.tree_leaves(expected))
    wb.tree_map(compare, found, expected)


def halves(backend, objective, batch, ts):
    grads, loss, stats, ts = wb.compute_gradients(backend, objective, batch, ts)
    return grads, loss, stats, wb.apply_gradients(ts, grads)


@every_backend
@pytest.mark.parametrize("step", [wb.single_train_step, wb.single_train_step_, halves])
def test_steps_agree_with_a_loop_by_hand(backend, step):
    ts, (ps, st) = start(), nn.setup(0, MODEL, "f8")
    state, found, expected = wb.optim.setup(RULE, ps), [], []
    for batch in BATCHES:
        *results, ts = step(backend, classify, batch, ts)
        found.append(results)
        (loss, new, stats), (grads,) = wb.withgradient(
            lambda ps, st=st, batch=batch: classify(MODEL, ps, st, batch), ps
        )
        (state, ps), st = wb.optim.update(state, ps, grads), new
        expected.append([grads, loss, stats])
    # Compared only now, so a result that a later step had overwritten would show.
    assert_close((found, ts.parameters, ts.states), (expected, ps, st), rtol=1e-6, atol=1e-8)
    assert ts.step == 3


@every_backend
def test_float64_data_with_float32_parameters(backend):
    narrow = [(x.astype("f4"), y) for x, y in BATCHES]
    expected = wb.fit(classify, start("f4"), narrow, backend=wb.AutoReverse()).state
    found = wb.fit(classify, start("f4"), BATCHES, backend=backend).state
    assert found.parameters[0]["weight"].dtype == found.optimizer_state[0]["bias"].moments[0].dtype
    assert found.parameters[0]["weight"].dtype == "f4"
    assert_close(found, expected, atol=2e-3)


@every_backend
def test_a_float64_loss_of_float32_parameters(backend):
    ts = wb.TrainState(None, np.ones(2, "f4"), {}, wb.optim.Descent(0.5))
    grads, loss, _, ts = wb.single_train_step(
        backend, lambda m, p, st, x: (x @ p, st, {}), X[0], ts
    )
    assert_close((grads, loss), (X[0].astype("f4"), X[0].sum()), rtol=1e-3)
    assert ts.parameters.dtype == "f4"


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


FORMS = {
    "frame": (pd.DataFrame(X, columns=["a", "b"], index=range(8, 0, -1)), pd.Series(Y)),
    "nullable": (pd.DataFrame(X).astype("Float64"), pd.Series(Y, dtype="Int64")),
    "categories": (X, pd.Series(Y, dtype="category")),
    "read-only": (read_only(X), read_only(Y)),
    "strided": (np.repeat(X, 2, axis=1)[:, ::2], Y[::-1].copy()[::-1]),
    "fortran": (np.asfortranarray(X), Y.astype("u1")),
    "swapped bytes": (X.astype(">f8"), Y.astype(">i4")),
}


@pytest.mark.parametrize("name", ["reverse", "reverse compiled", "forward", "differences"])
@pytest.mark.parametrize("batch", FORMS.values(), ids=FORMS)
def test_data_as_people_have_it(name, batch):
    expected = wb.single_train_step(wb.AutoReverse(), classify, (X, Y), start())
    found = wb.single_train_step(BACKENDS[name], classify, batch, start())
    assert_close(found, expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", ["reverse", "reverse compiled", "differences"])
@pytest.mark.parametrize(
    "form", [read_only, np.asfortranarray, lambda w: np.repeat(w, 2, 1)[:, ::2]]
)
def test_parameters_may_be_read_only_or_strided(name, form):
    ts = wb.TrainState(None, form(X), {}, wb.optim.Descent(0.25))
    ts = wb.single_train_step(BACKENDS[name], lambda m, p, st, _: (np.sum(p**2), st, {}), 0, ts)[3]
    assert_allclose(ts.parameters, X / 2)


@every_backend
def test_results_share_no_memory_with_each_other_or_the_arguments(backend):
    def objective(model, ps, st, x):
        return np.sum((ps[0] + ps[1]) * x), {"last": x}, {"first": ps[0], "x": x}

    ts = wb.TrainState(None, [np.zeros(2), np.ones(2)], {"last": np.zeros(2)}, RULE)
    x = X[0].copy()
    results = wb.single_train_step_(backend, objective, x, ts)[:3]
    kept = copy.deepcopy(results)
    x[:] = 7
    assert_equal((results, ts.states["last"]), (kept, X[0]))
    assert_equal(results[2]["first"], [0, 0])
    wb.single_train_step_(backend, objective, x, ts)
    assert_equal(results, kept)
    assert not np.shares_memory(*results[0])


def test_a_text_column_is_named(backend):
    frame = pd.DataFrame({"age": X[:, 0], "town": "Ulm"})
    with pytest.raises(wb.WorkbenchError, match="column 'town' holds text"):
        wb.single_train_step(backend, classify, (frame, Y), start())


def test_columns_by_name():
    def objective(model, p, st, table):
        return 3 * p * table["a"].sum(), st, {}

    frame = pd.DataFrame({"a": [1.0, 2.0]})
    ts, compiled = wb.TrainState(None, 1.0, {}, RULE), BACKENDS["reverse compiled"]
    assert wb.compute_gradients(wb.AutoReverse(), objective, frame, ts)[0] == 9
    assert wb.compute_gradients(compiled, objective, dict(frame), ts)[0] == 9
    with pytest.raises(IndexError, match="pass a dict of them"):
        wb.compute_gradients(compiled, objective, frame, ts)


def test_a_short_batch_costs_one_trace_and_dropout_none():
    calls = bytearray()

    def objective(*args):
        calls.append(0)
        return classify(*args)

    run = wb.fit(objective, wb.adjust(start(), 0.0), BATCHES, epochs=3)
    assert len(calls) == 2
    assert len(set(run.history["loss"][::3])) == 3


def test_a_backend_that_defines_nothing_is_named():
    with pytest.raises(wb.WorkbenchError, match="defines no way to differentiate"):
        wb.compute_gradients(wb.Backend(), classify, BATCHES[0], start())
