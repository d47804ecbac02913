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


def test_a_column_against_a_flat_target_is_named(backend, objective, network):
    with pytest.raises(ValueError, match=r"\(4, 1\).*\(4,\)"):
        wb.fit(objective, network, wb.batches(X, X[:, 0], size=4), backend=backend)


def test_text_is_refused_without_batches_too(backend):
    frame = pd.DataFrame({"age": [1.0], "city": ["Oslo"]})
    with pytest.raises(wb.WorkbenchError, match=r"column 'city'|A str stands"):
        wb.fit(classify, classifier(), [(frame, LABELS[:1])], backend=backend)


def test_a_gap_in_a_frame_is_reported_with_its_batch(backend):
    frame = pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [0.5, 1.5]})
    data = wb.batches(frame, LABELS[:2], size=1, shuffle=False)
    with pytest.raises(wb.NonFiniteLossError, match="item 1") as caught:
        wb.fit(classify, classifier(), data, backend=backend)
    assert np.isnan(caught.value.data[0][0, 0])
