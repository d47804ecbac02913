"""Layers, activations and losses keep their digits on long, large, tiny and infinite input."""

import functools

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from workbench import nn

eager_and_jit = pytest.mark.parametrize("run", [lambda f: f, wb.jit], ids=["eager", "jit"])
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def exact(f, point, *orders):
    """A derivative of a function of several numbers, with digits to spare for its tails."""
    with mpmath.workdps(330):
        return float(mpmath.diff(f, tuple(map(mpmath.mpf, point.tolist())), orders))


def expit(x):
    return 1 / (1 + mpmath.exp(-x))


def softplus(x):
    return mpmath.log1p(mpmath.exp(x))


INF = np.inf
#: An activation, its formula, its limits at -inf and inf, and those of its slope.
ACTIVATIONS = {
    "relu": (nn.relu, lambda x: max(x, 0), [0, INF], [0, 1]),
    "flat leaky_relu": (lambda x: nn.leaky_relu(x, 0), lambda x: max(x, 0), [0, INF], [0, 1]),
    "leaky_relu": (nn.leaky_relu, lambda x: max(x, x / 100), [-INF, INF], [0.01, 1]),
    "elu": (nn.elu, lambda x: x if x > 0 else mpmath.expm1(x), [-1, INF], [0, 1]),
    "sigmoid": (nn.sigmoid, expit, [0, 1], [0, 0]),
    "tanh": (nn.tanh, mpmath.tanh, [-1, 1], [0, 0]),
    "softplus": (nn.softplus, softplus, [0, INF], [0, 1]),
    "log_sigmoid": (nn.log_sigmoid, lambda x: -softplus(-x), [-INF, 0], [1, 0]),
    "gelu": (nn.gelu, lambda x: x * mpmath.ncdf(x), [0, INF], [0, 1]),
    "approximate gelu": (
        functools.partial(nn.gelu, approximate=True),
        lambda x: x * expit(mpmath.sqrt(8 / mpmath.pi) * (x + 0.044715 * x**3)),
        [0, INF],
        [0, 1],
    ),
    "silu": (nn.silu, lambda x: x * expit(x), [0, INF], [0, 1]),
    "mish": (nn.mish, lambda x: x * mpmath.tanh(softplus(x)), [0, INF], [0, 1]),
    "binary_cross_entropy": (
        lambda x: nn.binary_cross_entropy(x, 1),
        lambda x: softplus(-x),
        [INF, 0],
        [-1, 0],
    ),
}


@eager_and_jit
@both_dtypes
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_holds_in_its_tails_and_at_infinity(name, dtype, run):
    f, formula, limits, end_slopes = ACTIVATIONS[name]

    def everything(x):
        # Times 8, since a large cotangent times a large input overflows first.
        slopes = wb.grad(lambda x: 8 * f(x))(x) / 8, wb.jacfwd(f)(x)
        return f(x), *slopes, wb.jacfwd(wb.grad(f))(x)

    info, x = np.finfo(dtype), np.array([-30, -8, -1e-20, 1e-20, 8, 30], dtype)
    expected = [[exact(formula, at[None], order) for at in x] for order in (0, 1, 1, 2)]
    ends = np.array([-INF, INF, -info.max / 8, info.max / 8], dtype)
    with np.errstate(over="ignore"):
        got = np.array([run(everything)(at) for at in np.append(x, ends)]).T
    assert got.dtype == dtype
    assert_allclose(got[:, :6], expected, rtol=2000 * info.eps, atol=1e4 * info.tiny)
    assert_array_equal(got[0, 6:8], limits)
    assert_allclose(got[1:, 6:], [end_slopes * 2, end_slopes * 2, [0] * 4], rtol=1e-6)


def log_total(*z):
    return mpmath.log(sum(map(mpmath.exp, z)))


#: Functions of three scores, with their formulas.
ON_SCORES = {
    "softmax": (lambda z: nn.softmax(z)[0], lambda *z: mpmath.exp(z[0] - log_total(*z))),
    "log_softmax": (lambda z: nn.log_softmax(z)[0], lambda *z: z[0] - log_total(*z)),
    "logsumexp": (nn.logsumexp, log_total),
    "cross_entropy": (lambda z: nn.cross_entropy(z, 0), lambda *z: log_total(*z) - z[0]),
    "kl_divergence": (lambda z: nn.kl_divergence(z, [1, 0, 0]), lambda *z: log_total(*z) - z[0]),
}


@eager_and_jit
@both_dtypes
@pytest.mark.parametrize("name", ON_SCORES)
def test_confident_and_tied_scores_keep_two_derivatives(name, dtype, run):
    f, formula = ON_SCORES[name]

    @run
    def everything(z):
        hessians = wb.jacfwd(wb.grad(f))(z), wb.jacrev(wb.grad(f))(z)
        return f(z), [wb.grad(f)(z), wb.jacfwd(f)(z)], hessians

    info = np.finfo(dtype)
    units, rtol = np.eye(3, dtype=int), 200 * info.eps
    for z in np.array([[0, -50, -60], [17, 0, 1], [40, 3, 4], [-30, 9, 0], [0, 0, 0]], dtype):
        value, slopes, hessians = everything(z)
        assert_allclose(value, exact(formula, z, 0, 0, 0), rtol)
        assert_allclose(slopes, [[exact(formula, z, *i) for i in units]] * 2, rtol)
        hessian = [[exact(formula, z, *(i + j)) for i in units] for j in units]
        assert_allclose(hessians, [hessian] * 2, rtol, atol=info.tiny if z.any() else rtol)


@eager_and_jit
def test_infinite_scores_give_the_limit_or_nan_where_there_is_none(run):
    z = np.array([[INF, 1, -INF], [1e308, -1e308, 0], [INF, INF, 0], [-INF, -INF, -INF]])
    assert_array_equal(run(nn.softmax)(z), [[1, 0, 0]] * 2 + [[np.nan] * 3] * 2)
    assert_array_equal(run(nn.log_softmax)(z)[:, 0], [0, 0, np.nan, np.nan])
    assert_array_equal(run(lambda z: nn.logsumexp(z, 1))(z), [INF, 1e308, INF, -INF])
    slopes = run(wb.grad(lambda z: nn.cross_entropy(z, [1, 0], reduction="sum")))(z[:2])
    assert_array_equal(slopes, [[1, -1, 0], [0, 0, 0]])


@eager_and_jit
@both_dtypes
@pytest.mark.parametrize("kind", [nn.LayerNorm, nn.BatchNorm])
@pytest.mark.parametrize("eps", [1e-5, 0])
def test_a_normalisation_takes_numbers_of_any_size(kind, eps, dtype, run):
    layer = kind(3 if kind is nn.LayerNorm else 1, eps=eps)
    ps, st = nn.setup(0, layer, dtype)

    def first(x):
        return layer(x if kind is nn.LayerNorm else x[:, None], ps, st)[0].ravel()[0]

    def formula(*x):
        mean = sum(x) / 3
        return (x[0] - mean) / mpmath.sqrt(sum((xi - mean) ** 2 for xi in x) / 3 + eps)

    info, everything = np.finfo(dtype), run(wb.value_and_grad(first))
    sizes = [info.max, info.max**0.6, info.max**0.4, 1, info.tiny**0.6, info.tiny * 100]
    points = [np.array([1, -1, 0.5]) * size for size in sizes] + [
        1 / info.eps + np.array([0, 1, 3])
    ]
    for x in np.array(points, dtype):
        unit = mpmath.mpf(float(abs(x[2])))
        with mpmath.workdps(120):
            at = [mpmath.mpf(xi) for xi in x.tolist()]
            slopes = [mpmath.diff(formula, at, i, h=unit / 10**30) for i in np.eye(3, dtype=int)]
            value = float(formula(*at))
        got = everything(x)
        assert_allclose(got[0], value, rtol=20 * info.eps)
        assert_allclose(got[1], np.array(slopes, float), rtol=500 * info.eps, atol=info.tiny / 1e3)


@eager_and_jit
def test_a_constant_row_of_large_numbers_is_normalised_to_zero(run):
    layer = nn.LayerNorm(3)
    assert_array_equal(run(layer)(np.full(3, 1.1e30, np.float32), *nn.setup(0, layer))[0], 0)


@eager_and_jit
def test_running_statistics_are_kept_if_they_fit_and_else_refused_in_test_mode(run):
    layer, x = nn.BatchNorm(1), np.float32([[2e19], [6e19]])
    ps, st = nn.setup(0, layer)
    moved = run(layer)(x, ps, st)[1]
    assert_allclose([moved["running_mean"], moved["running_var"]], [[4e18], [8e37]], rtol=1e-6)
    overflown = run(layer)(100 * x, ps, st)[1]
    with pytest.raises(wb.WorkbenchError, match=r"running variance .* has overflowed float32"):
        run(layer)(x, ps, nn.testmode(overflown))


def batch_norm(x):
    layer = nn.BatchNorm(2)
    y, st = layer(x, *nn.setup(0, layer, x.dtype))
    return y[:4], st["running_mean"], st["running_var"]


LONG = {
    "BatchNorm": batch_norm,
    "LayerNorm": lambda x: nn.LayerNorm(len(x), affine=False)(x.T, {}, {})[0][:, :4],
    "MeanPool": lambda x: nn.MeanPool(len(x))(x[None], {}, {})[0],
    "softmax": lambda x: nn.softmax(x, 0)[:4],
    "logsumexp": lambda x: nn.logsumexp(x - 20, 0),
    "mse": lambda x: nn.mse(x.T, 0),
}


@eager_and_jit
@pytest.mark.parametrize("name", LONG)
def test_long_float32_sums_do_not_drift(name, run):
    x = np.tile(np.float32([[10.1, 3.3], [10.7, 3.4], [9.2, 3.1]]), (50_000, 1))
    got, expected = (wb.tree_leaves(f) for f in (run(LONG[name])(x), LONG[name](x.astype(float))))
    for a, b in zip(got, expected, strict=True):
        assert a.dtype == np.float32
        assert_allclose(a, b, rtol=1e-5)


@eager_and_jit
@both_dtypes
def test_a_mean_holds_where_the_sum_would_overflow(dtype, run):
    large = np.finfo(dtype).max / 2
    x = np.full((1, 6, 1), large, dtype)
    assert_allclose(run(nn.MeanPool(3))(x, {}, {})[0], large, rtol=1e-6)
    for loss in nn.mae, nn.huber, nn.binary_cross_entropy:
        value, slope = run(wb.value_and_grad(loss))(x, 0)
        assert_allclose([value, slope.max()], [large, 1 / 6], rtol=1e-6)


@eager_and_jit
def test_a_mean_square_holds_where_one_square_would_overflow(run):
    assert_allclose(
        run(nn.mse)(np.float32([3e19] + 9 * [0]), 0), np.float32(9e37), 1e-6, strict=True
    )


def test_a_saturated_gru_keeps_the_slope_of_its_candidate():
    layer = nn.GRU(1, 1)
    ps = wb.tree_map(np.zeros_like, nn.setup(0, layer)[0]) | {"bias": np.float32([0, 30, 0])}
    slopes = wb.grad(lambda ps: layer(np.ones((1, 1, 1)), ps, {})[0].sum())(ps)
    assert_allclose(slopes["bias"][2], np.exp(-30), rtol=1e-5)
