"""Padding that a mask leaves out reaches neither values nor gradients, even if it is NaN."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from workbench import nn

eager_and_jit = pytest.mark.parametrize("run", [lambda f: f, wb.jit], ids=["eager", "jit"])
REAL = np.arange(4) < np.array([[4], [2]])
X = np.random.default_rng(0).normal(size=(2, 4, 2))
#: A layer, and how it is told of the padding.
MASKED = {
    "key_mask": (nn.MultiHeadAttention(2, 2), {"key_mask": REAL}),
    "mask": (nn.MultiHeadAttention(2, 2), {"mask": REAL[:, None]}),
    "mask on both": (nn.MultiHeadAttention(2, 1), {"mask": REAL[:, None] & REAL[:, :, None]}),
    "causal": (nn.MultiHeadAttention(2, 1, causal=True), {}),
    "RNN": (nn.RNN(2, 2), {"mask": REAL}),
    "GRU": (nn.GRU(2, 2, reverse=True), {"mask": REAL}),
    "LSTM": (nn.LSTM(2, 2), {"mask": REAL}),
}


def padded(filling):
    return np.where(REAL[..., None], X, filling)


@eager_and_jit
@pytest.mark.parametrize("name", MASKED)
def test_padding_stays_out_of_the_real_outputs(name, run):
    layer, options = MASKED[name]
    outputs = run(lambda x: layer(x, *nn.setup(0, layer, np.float64), **options)[0])
    for filling in np.nan, np.inf, 1.7e308:
        with np.errstate(all="ignore"):
            assert_allclose(outputs(padded(filling))[REAL], outputs(padded(0))[REAL])


@eager_and_jit
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("mode", [wb.grad, wb.jacfwd])
@pytest.mark.parametrize("name", MASKED)
def test_padding_stays_out_of_the_gradient(name, mode, run):
    layer, options = MASKED[name]
    norm = nn.Chain(nn.Dense(2, 2, nn.gelu), nn.LayerNorm(2, eps=1))
    (ps, st), (before, _) = (nn.setup(0, part, np.float64) for part in (layer, norm))

    def loss(given):
        ps, before, x = given
        y = x + layer(norm(x, before, [{}, {}])[0], ps, st, **options)[0]
        terms = nn.cross_entropy(y, np.ones((2, 4), int), reduction="none")
        return np.sum(np.where(REAL, terms + nn.mse(y, x, reduction="none")[..., 0], 0))

    slopes = run(mode(loss))
    got, expected = (wb.ravel(slopes((ps, before, padded(x))))[0] for x in (np.nan, 0))
    assert np.isfinite(expected).all()
    assert_allclose(got, expected, atol=1e-12)


@eager_and_jit
def test_a_nan_value_reaches_just_the_queries_that_may_attend_to_it(run):
    layer, values = nn.MultiHeadAttention(2, 1, causal=True), padded(np.nan)
    y = run(layer)((X, X, values), *nn.setup(0, layer))[0]
    assert np.array_equal(np.isnan(y), np.isnan(values))


@eager_and_jit
def test_a_mask_of_integers_that_is_meant_to_be_added_is_refused(run):
    layer = nn.MultiHeadAttention(2, 1)
    with pytest.raises(wb.WorkbenchError, match="key_mask holds a negative number"):
        run(layer)(X, *nn.setup(0, layer), key_mask=np.where(REAL, 0, -10000))
