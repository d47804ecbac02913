"""JAX and PyTorch make the steps that our own backends do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import workbench as wb
from tests.harness import normal
from workbench import nn

pytestmark = pytest.mark.peers
LABELS = np.array([0, 1, 1, 0])
MODELS = {
    "images": (
        nn.Chain(
            nn.Conv(2, 3, 3, nn.relu, padding="same"),
            nn.BatchNorm(3),
            nn.MaxPool(2),
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Dense(12, 2),
        ),
        normal(4, 4, 4, 2),
    ),
    "sequences": (
        nn.Chain(nn.RNN(2, 3), nn.LSTM(3, 3), nn.GRU(3, 2, return_sequences=False)),
        normal(4, 5, 2),
    ),
    "words": (
        nn.Chain(
            nn.Embedding(5, 4),
            nn.MultiHeadAttention(4, 2, causal=True),
            nn.LayerNorm(4),
            nn.Flatten(),
            nn.Dense(12, 2, nn.gelu),
        ),
        np.arange(12).reshape(4, 3) % 5,
    ),
}


def classify(model, ps, st, batch):
    logits, st = model(batch[0], ps, st)
    stats = {"accuracy": np.mean(logits.argmax(-1) == batch[1]), "spread": np.std(logits)}
    return nn.cross_entropy(logits, batch[1]), st, stats


def assert_close(found, expected, tolerance):
    def compare(a, b):
        assert type(a) is type(b)
        if isinstance(b, np.ndarray | np.floating):
            assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True)
        else:
            assert_equal(a, b)

    wb.tree_map(compare, found, expected)


@pytest.mark.parametrize(("kind", "dtype"), [*((kind, "f8") for kind in MODELS), ("images", "f4")])
def test_fit_makes_the_same_steps_with_one_call_each(peer, kind, dtype):
    model, x = MODELS[kind]
    start = wb.TrainState(model, *nn.setup(0, model, dtype), wb.optim.Momentum(0.1))
    batch, calls = (x.astype(dtype) if x.dtype.kind == "f" else x, LABELS), []

    def counted(*args):
        calls.append(1)
        return classify(*args)

    found = wb.fit(counted, start, [batch] * 3, backend=peer)
    expected = wb.fit(classify, start, [batch] * 3, backend=wb.AutoReverse())
    assert len(calls) == 3
    tolerance = 1e-11 if dtype == "f8" else 1e-4
    assert_close(found.state.parameters, expected.state.parameters, tolerance)
    assert_close(found.state.states, expected.state.states, tolerance)
    for name in ("loss", "accuracy", "spread"):
        assert_allclose(found.history[name], expected.history[name], rtol=tolerance)
    for step in (wb.compute_gradients, wb.single_train_step):
        theirs, ours = (step(b, classify, batch, start)[:3] for b in (peer, wb.AutoReverse()))
        assert_close(theirs, ours, tolerance)


def test_a_stateful_layer_is_as_after_one_call(peer):
    layer, x = nn.Chain(nn.Dense(2, 2), nn.BatchNorm(2), nn.Dropout(0.5)), normal(6, 2)
    results = []
    for backend in (peer, wb.AutoReverse()):
        model = nn.StatefulLayer(layer, *nn.setup(0, layer, "f8"))
        (gradient,) = wb.gradient(lambda m: np.sum(np.sin(m(x))), model, backend=backend)
        results.append((gradient.ps, model.st))
    assert_close(*results, 1e-12)
