"""Data as people have it, all the way through `fit`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from workbench import nn

X = np.random.default_rng(0).integers(0, 4, (6, 2)).astype(np.float64)
LABELS = np.array([0, 2, 1, 1, 0, 2])


def classify(model, ps, st, batch):
    logits, st = model(batch[0], ps, st)
    return nn.cross_entropy(logits, batch[1]), st, {}


def classifier():
    return wb.TrainState(model := nn.Dense(2, 3), *nn.setup(0, model), wb.optim.Adam(0.1))


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "float64": (X, LABELS),
    "float16": (X.astype(np.float16), LABELS.astype(np.float16)),
    "long double": (X.astype(np.longdouble), LABELS),
    "small integers": (X.astype(np.uint8), LABELS.astype(np.uint8)),
    "frames": (pd.DataFrame({"a": X[:, 0], "b": X[:, 1].astype(int)}, index=range(9, 3, -1)), pd.Series(LABELS)),
    "mixed frames": (pd.DataFrame({"a": pd.array(X[:, 0], "Float64"), "b": X[:, 1]}), pd.Series(LABELS, dtype="category")),
    "read-only": (read_only(X), read_only(LABELS)),
    "strided": (np.repeat(X[::-1], 2, 1)[::-1, ::2], np.repeat(LABELS, 2)[::2]),
    "Fortran": (np.asfortranarray(X), LABELS),
    "big-endian": (X.astype(">f8"), LABELS.astype(">i8")),
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("cut", [False, True], ids=["whole", "batches"])
def test_each_form_trains_as_plain_float32_does(form, cut, backend):
    def train(x, labels, backend):
        data = wb.batches(x, labels, size=6) if cut else [(x, labels)]
        return wb.fit(classify, classifier(), data, epochs=3, backend=backend)

    run, plain = train(*FORMS[form], backend), train(X.astype(np.float32), LABELS, wb.AutoReverse())
    assert_allclose(run.history["loss"], plain.history["loss"], rtol=1e-5)
    arrays = wb.tree_leaves([run.state.parameters, run.state.optimizer_state["weight"].moments])
    assert {array.dtype for array in arrays} == {np.dtype(np.float32)}


def test_float16_reaches_any_objective_as_float32(backend):
    def objective(model, ps, st, x):
        return np.mean((x * 100) ** 2 @ ps), st, {}  # In float16 the squares would overflow.

    def history(x):
        ts = wb.TrainState(None, np.ones(2, np.float32), {}, wb.optim.Descent(1e-6))
        options = {"epochs": 2, "backend": backend, "callbacks": [wb.Validation([x])]}
        return wb.fit(objective, ts, [x], **options).history

    np.testing.assert_equal(history(X.astype(np.float16)), history(X.astype(np.float32)))


A = pd.Series([1.0, 2.0, 4.0])


@pytest.mark.parametrize(
    "number",
    [lambda a, b: a.std(), lambda a, b: np.sum(np.asarray(a * b))],
    ids=["statistic", "alignment"],
)
@pytest.mark.parametrize("first", [0.0, 1.0])
def test_a_compiled_step_refuses_frames_where_their_arrays_mean_something_else(number, first):
    def objective(model, ps, st, batch):
        return (ps * number(*batch) - 1) ** 2, st, {}

    ts, batch = wb.TrainState(None, first, {}, wb.optim.Descent(0.001)), (A, A[::-1])
    with pytest.raises(wb.WorkbenchError, match="when its data frames are arrays"):
        wb.fit(objective, ts, [batch], epochs=2)
    arrays = [tuple(part.to_numpy() for part in batch)]
    assert wb.fit(objective, ts, arrays, epochs=2).status == "finished"
    with pytest.raises(wb.WorkbenchError, match="when its data frames are arrays"):
        wb.fit(objective, ts, arrays, callbacks=[wb.Validation([batch])])


def test_a_column_against_a_flat_target_is_named(backend, objective, network):
    with pytest.raises(ValueError, match=r"\(4, 1\).*\(4,\)"):
        wb.fit(objective, network, wb.batches(X, X[:, 0], size=4), backend=backend)


def test_text_is_refused_without_batches_too(backend):
    frame = pd.DataFrame({"age": [1.0], "city": ["Oslo"]})
    with pytest.raises(wb.WorkbenchError, match=r"column 'city'|A str stands"):
        wb.fit(classify, classifier(), [(frame, LABELS[:1])], backend=backend)


DAYS = pd.date_range("2020-01-01", periods=2)


@pytest.mark.parametrize(
    "column",
    [["a", "b"], pd.Categorical(["a", "b"]), DAYS, DAYS.date, DAYS - DAYS[0]],
    ids=range(5),
)
@pytest.mark.parametrize(
    "use",
    [
        lambda x, w: x @ w,
        lambda x, w: x.dot(w),
        lambda x, w: w @ x,
        lambda x, w: x + w,
        lambda x, w: w - x,
        lambda x, w: np.exp(x) * w,
        lambda x, w: np.dot(x, w),
        lambda x, w: nn.Dense(2, 1)(x, {"weight": w[:, None], "bias": np.zeros(1)}, {})[0],
    ],
)
def test_a_column_that_is_not_numbers_is_named(column, use, backend):
    frame = pd.DataFrame({"age": [1.0, 2.0], "odd": column})
    ts = wb.TrainState(None, np.ones(2), {}, wb.optim.Descent())
    with pytest.raises(wb.WorkbenchError, match="column 'odd' holds"):
        wb.fit(lambda _, w, st, x: (np.sum(use(x, w)), st, {}), ts, [frame], backend=backend)


def test_a_gap_in_a_frame_is_reported_with_its_batch(backend):
    frame = pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [0.5, 1.5]})
    data = wb.batches(frame, LABELS[:2], size=1, shuffle=False)
    with pytest.raises(wb.NonFiniteLossError, match="item 1") as caught:
        wb.fit(classify, classifier(), data, backend=backend)
    assert np.isnan(caught.value.data[0][0, 0])
