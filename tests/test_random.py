import numpy as np
import pytest
import scipy.stats

import workbench as wb
from tests.harness import assert_same

KEY = wb.random.key(0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distributions(dtype):
    normal, uniform = (
        wb.random.normal(KEY, 20000, dtype),
        wb.random.uniform(KEY, 20000, 2, 5, dtype),
    )
    assert normal.dtype == uniform.dtype == dtype
    assert scipy.stats.kstest(normal, "norm").pvalue > 0.01
    assert scipy.stats.kstest(uniform, "uniform", (2, 3)).pvalue > 0.01
    assert abs(wb.random.bernoulli(KEY, 0.3, 20000).mean() - 0.3) < 0.01


def test_neighbouring_keys_are_unrelated():
    keys = [KEY, wb.random.key(1), wb.random.key(-1), *wb.random.split(KEY, 3)]
    correlations = np.corrcoef([wb.random.uniform(key, 20000) for key in keys])
    assert np.abs(correlations - np.eye(6)).max() < 0.03


def test_the_stream_is_fixed():
    """Worked out with Python's integers, from the formula in the module's docstring."""

    def mix(z):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            z = (z ^ z >> shift) * factor % 2**64
        return z ^ z >> 31

    def hashed(key, counter):
        return mix(mix((counter * 0x9E3779B97F4A7C15 + key) % 2**64) ^ key)

    key = hashed(7, 1 << 62)
    assert list(wb.random.uniform(wb.random.key(7), 2)) == [
        (hashed(key, 3 << 62 | i) >> 11) / 2**53 for i in (0, 1)
    ]


def test_under_every_transform():
    def draw(key, scale):
        first, second = wb.random.split(key)
        return scale * wb.random.normal(first, (2,)) + wb.random.uniform(second, (), high=scale)

    keys = wb.random.split(KEY, 3)
    want = np.stack([draw(key, 2.0) for key in keys])
    assert_same(wb.jit(wb.vmap(draw, (0, None)))(keys, 2.0), want)
    assert_same(wb.scan(lambda c, key: (c, draw(key, 2.0)), 0, keys)[1], want)
    assert_same(wb.jacrev(draw, (0, 1))(keys[0], 2.0), (None, want[0] / 2))
    assert_same(wb.jit(lambda seed: draw(wb.random.key(seed), 1.0))(0), draw(KEY, 1.0))
    assert list(wb.jit(wb.random.split)(KEY)) == list(wb.random.split(KEY))


@pytest.mark.parametrize(
    "call",
    [
        lambda: wb.random.key(0.5),
        lambda: wb.random.normal(0, (2,)),
        lambda: wb.random.normal(wb.random.split(KEY)),
        lambda: wb.random.uniform(KEY, dtype=int),
        lambda: wb.random.uniform(KEY, (-1,)),
    ],
)
def test_bad_input(call):
    with pytest.raises(wb.WorkbenchError):
        call()


def test_entries_that_broadcasting_adds_have_draws_of_their_own():
    key = wb.random.key(0)
    assert len(set(wb.random.uniform(key, low=np.zeros(5)))) == 5
    assert wb.random.bernoulli(key, np.full(200, 0.5), (3, 1)).std(1).min() > 0.4
    with pytest.raises(wb.WorkbenchError, match="number of keys"):
        wb.random.split(key, (2, 3))
