import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from workbench import nn


@pytest.mark.parametrize(
    ("initialiser", "variance"),
    [
        (nn.glorot_uniform, 2 / (180 + 900)),
        (nn.glorot_normal, 2 / (180 + 900)),
        (nn.he_uniform, 2 / 180),
        (nn.he_normal, 2 / 180),
        (nn.lecun_normal, 1 / 180),
        (nn.orthogonal, 1 / 180),
    ],
)
def test_the_variance_follows_the_fans(initialiser, variance):
    weight = nn.setup(0, nn.Conv(20, 100, 3, init_weight=initialiser))[0]["weight"]
    assert weight.var() == pytest.approx(variance, rel=0.04)
    assert abs(weight.mean()) < 0.04 * weight.std()
    doubled = initialiser(np.random.default_rng(0), weight.shape, np.float64, gain=2)
    assert_allclose(doubled, 2 * weight, rtol=1e-6)


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (4, 4), (2, 2, 2, 3)])
def test_orthogonal(shape):
    q = nn.orthogonal(np.random.default_rng(0), shape, np.float64).reshape(-1, shape[-1])
    assert_allclose(np.linalg.svd(q)[1], 1)


def test_orthogonal_prefers_no_sign():
    rng = np.random.default_rng(0)
    assert abs(np.mean([nn.orthogonal(rng, (2, 2))[0, 0] for _ in range(200)])) < 0.2


def test_each_gate_starts_orthogonal():
    weight = nn.setup(0, nn.LSTM(2, 3), np.float64)[0]["hidden_weight"]
    assert_allclose([np.linalg.svd(gate)[1] for gate in np.hsplit(weight, 4)], 1)


def test_a_seed_gives_dense_the_numbers_that_it_always_has():
    rng, limit = np.random.default_rng(3), np.sqrt(6 / 5)
    for ps in nn.setup(3, nn.Chain(nn.Dense(2, 3), nn.Dense(2, 3)))[0]:
        assert_array_equal(
            ps["weight"], np.float32(rng.uniform(-limit, limit, (2, 3))), strict=True
        )


def test_an_initialiser_of_ones_own_is_cast_and_copied():
    identity = np.eye(2, dtype=np.float32)
    layer = nn.Dense(2, 2, init_weight=lambda *_: identity, init_bias=lambda *_: [1, 2])
    first, second = nn.setup(0, nn.Chain(layer, layer))[0]
    assert_array_equal(first["bias"], np.float32([1, 2]), strict=True)
    assert_array_equal(first["weight"], identity)
    assert not np.shares_memory(first["weight"], second["weight"])


def test_each_layer_can_go_without_its_bias():
    model = nn.Chain(
        nn.Dense(2, 2, bias=False),
        nn.Conv(2, 2, (1,), bias=False),
        nn.BatchNorm(2, bias=False),
        nn.LayerNorm(2, bias=False),
        *(kind(2, 2, bias=False) for kind in (nn.RNN, nn.GRU, nn.LSTM, nn.MultiHeadAttention)),
    )
    ps, st = nn.setup(0, model)
    assert not any("bias" in name for own in ps for name in own)
    grads = wb.grad(lambda ps: np.sum(model(np.arange(12).reshape(2, 3, 2), ps, st)[0]))(ps)
    assert all(g.any() for g in wb.tree_leaves(grads))


@pytest.mark.parametrize(
    ("draw", "variance"), [(nn.normal, 1), (nn.uniform, 1 / 3), (nn.he_normal, 0.02)]
)
def test_a_complex_draw_shares_its_variance_between_independent_parts(draw, variance):
    z = draw(np.random.default_rng(0), (100, 100), np.complex64)
    assert z.dtype == np.complex64
    assert_allclose(np.cov(z.real.ravel(), z.imag.ravel()) / variance, np.eye(2) / 2, atol=0.03)


def test_a_complex_orthogonal_matrix_is_unitary():
    q = nn.orthogonal(np.random.default_rng(0), (3, 3), complex)
    assert_allclose(q.conj().T @ q, np.eye(3), atol=1e-14)
    assert q.imag.any()
