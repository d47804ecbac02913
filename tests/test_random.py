import numpy as np
import pytest
import scipy.special
import scipy.stats

import workbench as wb
from tests.harness import assert_same
from workbench import random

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


P = np.array([0.0, 0.2, 0.5, 0.0, 0.3, 0.0])
LOGITS = np.where(P > 0, np.log(np.maximum(P, 0.1)) + 1000, -np.inf)
ROWS = np.arange(12.0).reshape(3, 4)

#: Draws, each with a parameter that may be traced.
DRAWS = {
    "fold_in": (lambda key, i: random.uniform(random.fold_in(key, i)), -3),
    "randint": (lambda key, high: random.randint(key, (), -2, high, np.int8), 128),
    "randint of arrays": (lambda key, low: random.randint(key, (3, 1), low, 2**63), np.array([-(2**63), 5])),
    "categorical": (random.categorical, LOGITS),
    "categorical of rows": (lambda key, x: random.categorical(key, x, 0, (2, 4)), np.sin(ROWS)),
    "distinct categories": (lambda key, x: random.categorical(key, x, shape=(2, 3), replace=False), ROWS),
    "choice": (lambda key, a: random.choice(key, a, (2,), axis=1), ROWS),
    "choice with p": (lambda key, p: random.choice(key, P, p=p), P),
    "distinct with p": (lambda key, p: random.choice(key, 6, 2, False, p), P),
    "few of many": (lambda key, x: x + random.choice(key, 10**15, 3, False), 0),
    "permutation": (lambda key, x: random.permutation(key, x, 1, independent=True), ROWS),
    "gamma": (lambda key, a: random.gamma(key, a, dtype=np.float32), np.array([0, 1e-3, 2, 1e9])),
    "beta": (lambda key, a: random.beta(key, a, [a, 1e-9]), 0.5),
    "dirichlet": (lambda key, alpha: random.dirichlet(key, alpha, 2), P),
    "poisson": (random.poisson, np.array([0, 3, 1e9])),
}  # fmt: skip


@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_is_the_same_under_every_transform(name):
    draw, x = DRAWS[name]
    keys = random.split(KEY, 3)
    want = np.stack([draw(key, x) for key in keys])
    assert type(draw(keys[0], x)) is type(want[0])
    assert_same(wb.jit(draw)(keys[0], x), want[0])
    assert_same(wb.vmap(draw)(keys, np.stack([x] * 3)), want)
    assert_same(wb.vmap(draw, (0, None))(keys, x), want)
    assert_same(wb.vmap(draw, (None, 0))(keys[0], np.stack([x] * 2))[1], want[0])
    assert_same(wb.scan(lambda c, key: (c, draw(key, x)), 0, keys)[1], want)


def assert_frequencies(sample, law):
    counts = np.bincount(np.ravel(sample), minlength=len(law))
    assert not counts[law == 0].any()
    assert scipy.stats.chisquare(counts[law > 0], law[law > 0] * counts.sum()).pvalue > 1e-3


def test_folded_keys_are_new():
    keys = [KEY, *random.split(KEY), *(random.fold_in(KEY, i << 62) for i in range(4))]
    keys += [random.fold_in(keys[3], 1), random.fold_in(random.fold_in(KEY, 1), 0)]
    correlations = np.corrcoef([random.uniform(key, 20000) for key in keys])
    assert np.abs(correlations - np.eye(9)).max() < 0.03
    assert random.fold_in(KEY, np.int8(-1)) == random.fold_in(KEY, -1)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-3, 3, int), (-128, 127, np.int8), (-(2**63), 2**62, int), (0, 3 * 2**62, np.uint64)],
)
def test_randint_has_no_bias(low, high, dtype):
    drawn = random.randint(KEY, 20000, low, high, dtype)
    offsets = drawn.astype(object) - low
    assert drawn.dtype == dtype and offsets.min() >= 0
    for third in (offsets * 3 // (high - low), offsets % 3):
        assert_frequencies(third.astype(int), np.ones(3) / 3)


def test_randint_over_all_of_a_dtype():
    assert len(set(random.randint(KEY, 5000, 0, np.int64(256), np.uint8))) == 256
    assert_frequencies(random.randint(KEY, 5000, -(2**63), 2**63) < 0, np.ones(2) / 2)
    assert random.randint(KEY, (), np.uint8(7), 8) == 7


def test_weighted_draws():
    assert_frequencies(random.choice(KEY, 6, 20000, p=P * 1e308 * 1.5), P)
    assert_frequencies(random.categorical(KEY, LOGITS, shape=20000), P)
    columns = random.categorical(KEY, np.stack([LOGITS, LOGITS[::-1]], 1), 0, (20000, 2))
    assert_frequencies(columns[:, 0], P)
    assert_frequencies(columns[:, 1], P[::-1])
    assert_frequencies(
        random.categorical(KEY, [np.inf, 0, np.inf], shape=999), np.array([0.5, 0, 0.5])
    )


def test_draws_without_replacement_follow_one_another():
    law = (np.outer(P / (1 - P), P) * (1 - np.eye(6))).ravel()
    first, second = wb.vmap(lambda key: random.choice(key, 6, 2, False, P))(
        random.split(KEY, 9000)
    ).T
    assert_frequencies(6 * first + second, law)
    first, second = random.categorical(KEY, np.tile(LOGITS, (9000, 1)), -1, (2, 9000), False)
    assert_frequencies(6 * first + second, law)


def test_all_orders_are_equally_likely():
    keys, law = random.split(KEY, 6000), (1 - np.eye(3)).ravel() / 6
    for orders in (
        wb.vmap(lambda key: random.permutation(key, 3))(keys).T,
        wb.vmap(lambda key: random.choice(key, 3, 2, False))(keys).T,
        random.permutation(KEY, np.tile(np.arange(3), (6000, 1)).T, independent=True),
    ):
        assert_frequencies(3 * orders[0] + orders[1], law)
    few = wb.vmap(lambda key: random.choice(key, 1000, 40, False))(keys[:500])
    assert np.diff(np.sort(few)).all()
    for places in (few, few[:, -1]):
        assert_frequencies(places // 100, np.ones(10) / 10)


def test_the_cost_is_not_that_of_a_table():
    n = 300_000  # n × n numbers would not fit in memory.
    assert random.choice(KEY, n, n, p=np.arange(n)).mean() == pytest.approx(2 * n / 3, rel=0.01)
    assert random.categorical(KEY, np.zeros((2, n)), shape=(n, 2)).shape == (n, 2)


def test_shapes_and_entries_of_any_kind():
    assert random.choice(KEY, ROWS, (5, 2), axis=1).shape == (3, 5, 2)
    assert sorted(map(tuple, random.permutation(KEY, ROWS))) == list(map(tuple, ROWS))
    assert sorted(random.permutation(KEY, ["b", "a"])) == ["a", "b"]
    assert random.choice(KEY, ["a", "b"], p=[0, 1]) == "b"
    assert random.categorical(KEY, [[0.0]] * 2).tolist() == [0, 0]
    for empty in (
        random.choice(KEY, 0, 0),
        random.choice(KEY, [], 0, False, []),
        random.permutation(KEY, 0),
        random.categorical(KEY, np.zeros((0, 3))),
        random.poisson(KEY, 1, 0),
        random.gamma(KEY, []),
    ):
        assert empty.shape == (0,)


def test_a_derivative_reaches_the_entries_that_were_drawn():
    def total(a, p):
        return np.sum(random.choice(KEY, a, 9, p=p)) + random.poisson(KEY, p[1])

    counts = np.bincount(random.choice(KEY, 6, 9, p=P), minlength=6)
    assert_same(wb.grad(total, (0, 1))(P, P), (1.0 * counts, 0 * P))
    assert_same(
        wb.jacfwd(lambda a: random.permutation(KEY, a))(P), random.permutation(KEY, np.eye(6))
    )


@pytest.mark.parametrize("lam", [1e-9, 0.3, 1, 2.5, 40, 9e4, 2e5, 1e9])
def test_poisson_draws_invert_the_distribution_function(lam):
    counts, u = random.poisson(KEY, lam, 3000), random.uniform(KEY, 3000)
    assert np.all(
        (scipy.stats.poisson.cdf(counts - 1, lam) < u) & (u <= scipy.stats.poisson.cdf(counts, lam))
    )


def test_poisson_draws_at_the_ends():
    assert not random.poisson(KEY, 0, 1000).any()
    assert (
        scipy.stats.kstest((random.poisson(KEY, 1e18, 3000) - 10**18) / 1e9, "norm").pvalue > 0.01
    )
    quantile, u = wb.extend.operators["poisson_quantile"], np.array([2.0**-53, 1 - 2.0**-40])
    for lam in np.array([1e-300, 0.9, 1, 30, 1000]):
        assert_same(quantile(lam, u), scipy.stats.poisson.ppf(u, lam))


@pytest.mark.parametrize("a", [0.02, 0.6, 1, 30, 9999, 1e4, 1e5])
def test_gamma_draws_invert_the_distribution_function(a):
    want = scipy.special.gammaincinv(a, random.uniform(KEY, 3000))
    np.testing.assert_allclose(random.gamma(KEY, a, 3000), want, rtol=1e-9 if a < 100 else 1e-13)


@pytest.mark.parametrize("a", [1e-300, 1e-8])
def test_tiny_concentrations(a):
    assert scipy.stats.kstest(-a * random.loggamma(KEY, a, 3000), "expon").pvalue > 0.01
    assert_frequencies(random.beta(KEY, a, 3 * a, 3000).round().astype(int), np.array([0.75, 0.25]))
    shares = random.dirichlet(KEY, a * P, 3000, np.float32)
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-6)
    assert_frequencies(shares.argmax(axis=1), P)


def test_huge_concentrations():
    assert scipy.stats.kstest((random.gamma(KEY, 1e20, 3000) - 1e20) / 1e10, "norm").pvalue > 0.01
    assert scipy.stats.kstest(random.beta(KEY, 1e12, 2, 3000), "beta", (1e12, 2)).pvalue > 0.01
    assert_same(random.dirichlet(KEY, [1e308, 1e308]), np.array([0.5, 0.5]))
    assert_same(random.gamma(KEY, [np.inf, np.nan, 0]), np.array([np.inf, np.nan, 0]))


def test_beta_and_dirichlet():
    assert scipy.stats.kstest(random.beta(KEY, 0.3, 4, 5000), "beta", (0.3, 4)).pvalue > 0.01
    shares = random.dirichlet(KEY, [[0.3, 1, 3], [5, 1, 1]], (5000, 2))
    assert scipy.stats.kstest(shares[:, 0, 0], "beta", (0.3, 4)).pvalue > 0.01
    assert scipy.stats.kstest(shares[:, 1, 2], "beta", (1, 6)).pvalue > 0.01


@pytest.mark.parametrize(
    "draw",
    [
        lambda a: random.gamma(KEY, a, (2, 4)) / a,
        lambda a: random.loggamma(KEY, a, (2, 4)) * np.minimum(a, 1),
        lambda a: random.beta(KEY, a, a[::-1] + a),
        lambda a: np.log(random.dirichlet(KEY, a + 0.1)),
    ],
)
def test_for_one_key_a_draw_is_smooth_in_its_parameters(draw):
    def total(logs):
        return np.sum(np.sin(draw(np.exp(logs))))

    logs, slope = np.log([1e-3, 0.4, 7, 1e6]), wb.grad(total)
    for f, derivative in [(total, slope), (slope, wb.jacfwd(slope))]:
        differences = [(f(logs + step) - f(logs - step)) / 2e-5 for step in 1e-5 * np.eye(4)]
        np.testing.assert_allclose(derivative(logs), differences, rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(wb.jit(slope)(logs), slope(logs), rtol=1e-8, atol=1e-12)


def test_derivatives_at_the_ends_are_finite():
    def mean_share(a):
        return np.mean(random.dirichlet(KEY, a, 50)[:, 1]) + np.mean(random.gamma(KEY, a, (50, 3)))

    for a in ([1e-30, 1e-30, 1e-30], [0, 1, 2], [1e30, 1e30, 1e-3]):
        assert np.isfinite(wb.grad(mean_share)(np.array(a, float))).all()


def test_shards_draw_their_rows_of_the_whole_batch():
    def draws(key, rows):
        key = random.fold_in(key, 3)
        return (
            random.randint(key, (rows, 2), 0, 1000),
            random.categorical(key, np.zeros((rows, 9))),
            random.dirichlet(key, [1, 2], rows),
            random.beta(key, 1, 2, rows),
            random.poisson(key, 50, rows),
        )

    whole = wb.tree_map(lambda x: x[2:5], draws(KEY, 7))
    assert_same(draws(wb.extend.key_for_rows(KEY, range(2, 5), 7), 3), whole)


@pytest.mark.parametrize(
    ("draw", "x", "words"),
    [
        (lambda i: random.fold_in(KEY, i), 0.5, "whole number"),
        (lambda i: random.fold_in(KEY, i), np.arange(2), "whole number"),
        (lambda high: random.randint(KEY, 2, 3, high), 3, "not above low"),
        (lambda high: random.randint(KEY, 2, 0, high), 2.5, "whole numbers"),
        (lambda high: random.randint(KEY, 2, 0, high, np.int8), 129, "out of range for int8"),
        (lambda low: random.randint(KEY, 2, low, 5, np.uint64), -1, "out of range for uint64"),
        (lambda high: random.randint(KEY, 2, 0, high, float), 5, "integer type"),
        (lambda x: random.categorical(KEY, x), np.full(2, -np.inf), "all -inf"),
        (lambda x: random.categorical(KEY, x), np.array([0, np.nan]), "NaN"),
        (lambda x: random.categorical(KEY, x), 1.0, "no axis"),
        (lambda x: random.categorical(KEY, x, shape=2), ROWS, "broadcast"),
        (lambda x: random.categorical(KEY, x, shape=4, replace=False), LOGITS, "Fewer than 4"),
        (lambda p: random.choice(KEY, 6, 4, False, p), P, "Fewer than 4"),
        (lambda p: random.choice(KEY, 5, p=p), P, "each of 5"),
        (lambda p: random.choice(KEY, 6, p=p), P - 0.1, "negative"),
        (lambda p: random.choice(KEY, 6, p=p), 0 * P, "all 0"),
        (lambda a: random.choice(KEY, a, 7, False), P, "7 different"),
        (lambda a: random.choice(KEY, a), P[:0], "empty"),
        (lambda x: random.permutation(KEY, x), 2.5, "whole number"),
        (lambda x: random.permutation(KEY, x), -1, "0 or more"),
        (lambda a: random.gamma(KEY, a), -1.0, "negative"),
        (lambda a: random.gamma(KEY, a), 1j, "complex"),
        (lambda a: random.beta(KEY, a, a), 0.0, "both 0"),
        (lambda a: random.dirichlet(KEY, a), 1.0, "each component"),
        (lambda a: random.dirichlet(KEY, a), 0 * P, "all 0"),
        (lambda lam: random.poisson(KEY, lam), np.nan, "not finite"),
        (lambda lam: random.poisson(KEY, lam), 1e30, "does not fit"),
    ],
)
def test_a_bad_parameter_is_named(draw, x, words):
    for call in (draw, wb.jit(draw)):
        with pytest.raises(wb.WorkbenchError, match=words):
            call(x)
