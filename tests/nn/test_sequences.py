"""Embeddings, recurrent layers and attention: indices, carries and masks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from tests.harness import assert_same, normal
from workbench import nn

X = normal(2, 5, 4)
both_ways = pytest.mark.parametrize("run", [lambda f: f, wb.jit], ids=["eager", "compiled"])
recurrent = pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])


@both_ways
@pytest.mark.parametrize("dtype", [np.int64, np.int8, np.uint8, np.uint64, np.float32, bool])
def test_an_embedding_takes_whole_numbers_of_any_dtype(dtype, run):
    layer = nn.Embedding(300, 2)
    ps, st = nn.setup(0, layer)
    y, _ = run(lambda x: layer(x, ps, st))(np.array([[1, 0, 1]], dtype))
    assert_array_equal(y, ps["weight"][[[1, 0, 1]]], strict=True)


def test_one_index_gives_a_copy_of_its_vector():
    layer = nn.Embedding(3, 2)
    ps, st = nn.setup(0, layer)
    y, _ = layer(2, ps, st)
    assert_array_equal(y, ps["weight"][2], strict=True)
    assert not np.shares_memory(y, ps["weight"])


@pytest.mark.parametrize("index", [3, -1, -3, -(2**63), 0.5, -0.5, np.nan, np.uint64(2**64 - 1)])
def test_an_index_must_name_a_vector(index):
    layer = nn.Embedding(3, 2)
    ps, st = nn.setup(0, layer)

    def total(ps, x):
        return np.sum(layer(x, ps, st)[0])

    with pytest.raises(IndexError, match="not valid for the embedding's 3 vectors"):
        total(ps, np.array([index]))
    for f in (wb.jit(total), wb.jit(wb.grad(total)), wb.vmap(total, (None, 0))):
        with pytest.raises(IndexError) as caught:
            f(ps, np.array([index]))
        assert isinstance(caught.value, wb.WorkbenchError)


@recurrent
@both_ways
def test_a_sequence_in_pieces_equals_the_whole(kind, run):
    layer = kind(4, 3)
    ps, st = nn.setup(0, layer)
    pieces, carry = [], None
    for piece in np.split(X, [2, 2, 3], axis=1):  # One is empty.
        y, carry = run(layer.run)(piece, ps, carry)
        pieces.append(y)
    whole = layer(X, ps, st)[0]
    assert_same([np.hstack(pieces), carry], [whole, layer.run(X, ps)[1]])
    assert_same(kind(4, 3, return_sequences=False)(X, ps, st)[0], whole[:, -1])


@recurrent
@pytest.mark.parametrize("reverse", [False, True])
def test_masked_steps_are_skipped_whatever_they_hold(kind, reverse):
    layer = kind(4, 3, reverse=reverse, return_sequences=False, init_bias=nn.normal)
    ps, st = nn.setup(0, layer, np.float64)
    mask = np.array([[0, 1, 0, 1, 0]] * 2)
    padded = np.where(mask[..., None], X, np.nan)
    got = wb.value_and_grad(lambda ps: np.sum(layer(padded, ps, st, mask=mask)[0]))(ps)
    assert_same(got, wb.value_and_grad(lambda ps: np.sum(layer(X[:, 1::2], ps, st)[0]))(ps))


def test_an_rnn_takes_any_activation():
    ps = {"weight": np.ones((1, 1)), "hidden_weight": np.full((1, 1), 2.0)}
    x = np.array([1, -5, 1, 1]).reshape(1, 4, 1)
    assert_array_equal(nn.RNN(1, 1, nn.relu, bias=False)(x, ps, {})[0].ravel(), [1, 0, 1, 3])
    assert_array_equal(nn.RNN(1, 1, None, bias=False)(x, ps, {})[0].ravel(), [1, -3, -5, -9])


@recurrent
def test_the_graph_does_not_grow_with_the_sequence(kind):
    layer = kind(4, 3)
    ps, st = nn.setup(0, layer)

    def operators(length):
        compiled = wb.jit(wb.grad(lambda ps, x: np.sum(layer(x, ps, st)[0])))
        return len(wb.record(compiled, ps, np.ones((2, length, 4)), mode=None).rows)

    assert operators(5) == operators(50)


@both_ways
def test_a_query_with_no_keys_gives_the_bias_and_no_nan(run):
    layer = nn.MultiHeadAttention(4, 2, init_bias=nn.normal)
    ps, st = nn.setup(0, layer)
    mask = np.tri(5, k=-1, dtype=bool)  # The first position has none before it.

    def results(x, mask):
        def output(x):
            return layer(x, ps, st, mask=mask)[0]

        return output(x), wb.hessian(lambda x: np.sum(output(x) ** 2), x)

    y, curvature = run(results)(X, mask)
    assert_array_equal(y[:, 0], [ps["output_bias"]] * 2)
    assert np.isfinite(curvature).all()
    assert_allclose(layer.attention_weights(X, ps, mask=mask).sum(-1)[0, 0], [0, 1, 1, 1, 1], 1e-6)


def test_causal_attention_cannot_see_ahead():
    layer = nn.MultiHeadAttention(4, 2, causal=True)
    ps, st = nn.setup(0, layer)
    slopes = wb.jacrev(lambda x: layer(x[None], ps, st)[0][0])(X[0])
    assert_array_equal(slopes.any((1, 3)), np.tri(5, dtype=bool))


def test_padded_keys_do_not_count_whatever_they_hold():
    layer = nn.MultiHeadAttention(4, 2)
    ps, st = nn.setup(0, layer, np.float64)
    real = np.array([[True, True, False, True, False]] * 2)
    padded = np.where(real[..., None], X, np.nan)

    def loss(ps, memory, key_mask):
        return np.sum(layer((X, memory), ps, st, key_mask=key_mask)[0] ** 2)

    got, want = wb.grad(loss)(ps, padded, real), wb.grad(loss)(ps, X[:, real[0]], None)
    assert_allclose(wb.ravel(got)[0], wb.ravel(want)[0], atol=1e-12)


def test_attention_holds_at_large_scores_and_drops_only_in_training():
    layer = nn.MultiHeadAttention(4, 2, dropout=0.5)
    ps, st = nn.setup(0, layer)
    want, _ = nn.MultiHeadAttention(4, 2)(1e6 * X, ps, {})
    assert np.isfinite(want).all()
    assert_array_equal(layer(1e6 * X, ps, nn.testmode(st))[0], want)
    y, after = layer(1e6 * X, ps, st)
    assert not np.allclose(y, want)
    assert after["key"] != st["key"]
