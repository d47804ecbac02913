"""The distributions against SciPy's: inside, on and outside their supports, and with bad input."""

import copy
import itertools
import pickle

import mpmath as mp
import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from tests.harness import assert_same, normal
from tests.numpy.common import GRADIENTS, HESSIANS, eagerly
from workbench.compiler.cpu.plan import Plan
from workbench.compiler.passes import simplify
from workbench.scipy import stats

INF, NAN = np.inf, np.nan
POINTS = [-INF, -30, -1, 0, 1e-12, 0.3, 1, 2, 2.5, 7, 30, INF, NAN]
SHARES = [-0.1, 0, 1e-20, 0.2, 0.5, 0.9, 1, 1.1, NAN]
POSITIVE, CHANCES = [-1, 0, 0.4, 1, 2, 3.5, 400, NAN], [-0.1, 0, 0.3, 1, 1.1, NAN]
#: For each shape, the values to try, and one at which to differentiate.
SHAPES = {
    **{name: [] for name in ["norm", "cauchy", "laplace", "expon", "uniform"]},
    "t": [([*POSITIVE, 1.5, 1e9, INF], 3.5)],
    "chi2": [(POSITIVE, 3.5)],
    "gamma": [(POSITIVE, 1.5)],
    "lognorm": [([-1, 0, 0.4, 3.5, NAN], 0.7)],
    "beta": [([0, 0.4, 1, 3.5, 400, NAN], 1.5), ([-1, 0.4, 1, 2, 400], 0.8)],
    "poisson": [(POSITIVE, 1.5)],
    "bernoulli": [(CHANCES, 0.3)],
    "binom": [([-1, 0, 1, 2.5, 7, 400, NAN], 5), (CHANCES, 0.3)],
    "nbinom": [(POSITIVE, 2.5), (CHANCES, 0.3)],
}
TAILS = ["cdf", "sf", "logcdf", "logsf"]
QUANTILES, SUMMARIES = ["ppf", "isf"], ["mean", "var", "std"]


def is_discrete(name):
    return isinstance(getattr(scipy.stats, name), scipy.stats.rv_discrete)


def methods(name):
    if is_discrete(name):
        return ["logpmf", "pmf", *TAILS, *SUMMARIES, *["entropy"] * (name == "bernoulli")]
    return ["logpdf", "pdf", *TAILS, *QUANTILES, *SUMMARIES, "median", "entropy"]


def has_point(method):
    return method not in [*SUMMARIES, "median", "entropy"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning:scipy")
@pytest.mark.parametrize("name", SHAPES)
def test_values_are_scipys_everywhere(name):
    places = [[0, 1, NAN]] + [[1, 2, 0, -1]] * (not is_discrete(name))
    for method in methods(name):
        points = [SHARES if method in QUANTILES else POINTS] * has_point(method)
        axes = [*points, *(values for values, _ in SHAPES[name]), *places]
        args = np.array(list(itertools.product(*axes)), float).T
        want = getattr(getattr(scipy.stats, name), method)(*args)
        got = eagerly(getattr(getattr(stats, name), method), *args)
        if is_discrete(name) and has_point(method):
            is_valid = ~np.isnan(getattr(scipy.stats, name).cdf(0, *args[1:]))
            want[~is_valid] = NAN  # Its logcdf is 0 beyond the support, whatever the parameters.
            if "pmf" in method:  # At infinity its formulas give NaN.
                want[is_valid & (args[0] == INF)] = -INF if method == "logpmf" else 0
        # SciPy takes the logarithm of some probabilities after they have rounded to 0 or 1.
        is_rounded = method.startswith("log") & (want < -700) & np.isfinite(got)
        atol = 1e-15 if method.startswith("log") else 1e-300
        assert_allclose(got[~is_rounded], want[~is_rounded], 1e-10, atol, err_msg=method)
        assert np.all(got[is_rounded] < -700)


@pytest.mark.parametrize("name", SHAPES)
def test_every_method_has_scipys_slopes(name):
    shapes, discrete = [at for _, at in SHAPES[name]], is_discrete(name)
    x = np.array([-1, 0, 1, 2.5, 3, 9]) if discrete else np.array([-1, 0.2, 0.6, 0.9, 2.5])
    for method in methods(name):
        needs_betainc = method in [*TAILS, *QUANTILES, "median"]
        count = {"binom": 1, **({"t": 1, "beta": 2, "nbinom": 1} if needs_betainc else {})}
        fixed = shapes[: count.get(name, 0)]
        p = np.array([*shapes[len(fixed) :], *([] if discrete else [0.1, 1.3, 0.0])])

        def f(module, p, method=method, fixed=fixed):
            points = x if discrete else (x[1:4] if method in QUANTILES else x) + p[-1]
            frozen = getattr(module, name)(*fixed, *(p if discrete else p[:-1]))
            y = getattr(frozen, method)(*[points] * has_point(method))
            return np.sum(np.sin(np.where(np.isfinite(y), y, 0)))

        v, h = normal(len(p)), 1e-6
        slope = (f(scipy.stats, p + h * v) - f(scipy.stats, p - h * v)) / (2 * h)
        gradient = wb.grad(lambda p, f=f: f(stats, p))
        assert gradient(p) @ v == pytest.approx(slope, rel=1e-6, abs=1e-8), method
        curvature = (gradient(p + h * v) - gradient(p - h * v)) / (2 * h)
        assert_allclose(wb.jvp(gradient, (p,), (v,))[1], curvature, 1e-5, 1e-7, err_msg=method)


@pytest.mark.parametrize(
    ("density", "outside"),
    [
        (lambda x, p: stats.gamma.logpdf(x, p[0], scale=p[1]), [-1.0, 0.0]),
        (lambda x, p: stats.beta.logpdf(x, *p), [-1.0, 0.0, 1.0, 2.0]),
        (lambda x, p: stats.lognorm.logpdf(x, p[0], 0, p[1]), [-1.0, 0.0, INF]),
        (lambda x, p: stats.uniform.logpdf(x, -p[0], 2 * p[1]), [-5.0, 9.0]),
        (lambda x, p: stats.t.logpdf(x, p[0], 0, p[1]), [-INF, INF]),
        pytest.param(  # It is plain arithmetic, and warns of 0 * inf as that does.
            lambda x, p: stats.norm.logpdf(x, *p),
            [-INF, INF],
            marks=pytest.mark.filterwarnings("ignore:invalid value"),
        ),
        (lambda x, p: stats.norm.logcdf(x, *p), [-INF]),
        (lambda x, p: stats.nbinom.logpmf(2 * x, p[0], 1 / p[1]), [-1.0, 0.25]),
    ],
)
def test_a_point_outside_the_support_adds_nothing(density, outside):
    def mixture(x):
        return lambda p: np.sum(np.logaddexp(density(np.array(x), p), -1.0))

    p = np.array([2.0, 1.5])
    for gradient in GRADIENTS.values():
        assert_same(gradient(mixture([0.5, *outside]), p), wb.grad(mixture([0.5]))(p))
    for hessian in [HESSIANS["forward over reverse"], HESSIANS["reverse over forward"]]:
        assert_same(hessian(mixture([0.5, *outside]), p), hessian(mixture([0.5]), p))


@pytest.mark.parametrize(
    "f",
    [
        lambda p: stats.norm.logpdf(1, 0, p),
        lambda p: stats.gamma.cdf(1, 2, 0, p),
        lambda p: stats.gamma.logpdf(1, p),
        lambda p: stats.uniform.pdf(0.5, 0, p),
        lambda p: stats.poisson.logpmf(2, p),
        lambda p: stats.bernoulli.pmf(1, p),
        lambda p: stats.poisson.cdf(-1, p),
        lambda p: stats.expon.mean(0, p),
        lambda p: stats.expon.ppf(p),
    ],
)
def test_an_invalid_parameter_has_a_nan_slope_in_its_own_place(f):
    p = np.array([0.75, -0.75])
    for jacobian in (wb.jacfwd, wb.jacrev):
        assert_same(jacobian(f)(p), np.diag([wb.grad(f)(0.75), NAN]))


@pytest.mark.parametrize(
    ("f", "x", "slope", "curvature"),
    [
        (lambda mu: stats.poisson.pmf(1, mu), 0.0, 1, -2),
        (lambda mu: stats.poisson.logpmf(0, mu), 0.0, -1, 0),
        (lambda mu: stats.poisson.cdf(1, mu), 0.0, 0, -1),
        (lambda p: stats.binom.pmf(1, 3, p), 0.0, 3, -12),
        (lambda p: stats.binom.pmf(2, 3, p), 1.0, -3, -12),
        (lambda p: stats.binom.logpmf(3, 3, p), 1.0, 3, -3),
        (lambda p: stats.nbinom.pmf(1, 2, p), 1.0, -2, -8),
        (lambda x: stats.gamma.logpdf(x, 1), 0.0, -1, 0),
        (stats.expon.cdf, 0.0, 1, -1),
        (stats.uniform.cdf, 1.0, 1, 0),
        (stats.laplace.cdf, 0.0, 0.5, 0.5),
        (stats.cauchy.logpdf, 0.0, 0, -2),
        (stats.cauchy.ppf, 1e-50, 1e100 / np.pi, -2e150 / np.pi),
        (stats.cauchy.logpdf, 1e200, -2e-200, 0),
        (stats.laplace.logpdf, 1e4, -1, 0),
        (stats.laplace.logsf, 1e4, -1, 0),
        (stats.norm.logpdf, 1e100, -1e100, -1),
        (stats.norm.logsf, 1e8, -1e8, -1),
        (stats.norm.cdf, INF, 0, 0),
        (lambda x: stats.t.logpdf(x, INF), 3.0, -3, -1),
        (lambda k: stats.poisson.cdf(k, 2), 1.5, 0, 0),
        (lambda k: stats.poisson.logpmf(k, 2), 1.0, NAN, NAN),
        (lambda n: stats.binom.pmf(1, n, 0.5), 3.0, NAN, NAN),
    ],
)
def test_slopes_at_edges_and_in_tails(f, x, slope, curvature):
    for mode in (wb.grad, wb.jacfwd):
        assert_allclose([mode(f)(x), mode(mode(f))(x)], [slope, curvature], 1e-13, 1e-300)


def test_large_parameters_keep_their_digits():
    def log_t(df):
        half = (df + 1) / 2
        return mp.loggamma(half) - mp.loggamma(df / 2) - mp.log(df) / 2 - half * mp.log1p(4 / df)

    with mp.workdps(50):
        want = float(mp.diff(log_t, mp.mpf(1e6)))
    assert wb.grad(lambda df: stats.t.logpdf(2, df))(1e6) == pytest.approx(want, rel=1e-8)
    k, n = 3 * 10**8 + 5000, 10**9
    got = eagerly(lambda p: stats.binom.pmf(k, n, p), 0.3)
    assert got == pytest.approx(scipy.stats.binom.pmf(k, n, 0.3), rel=1e-10)


def test_keywords_lists_broadcasting_and_dtypes():
    def f(module, p):
        return [
            module.gamma.logpdf(x=[[1], [2]], scale=[p[0], p[1], 3], a=p[1]),
            module.gamma(a=2, loc=p[0]).interval(confidence=0.9),
            module.poisson.pmf(k=np.arange(3), mu=p[0], loc=1),
            module.uniform.logpdf(np.zeros((0, 2)), 0, p),
            module.cauchy.entropy(loc=p),
            module.t.cdf(p.astype(np.float32), 3),
        ]

    p = np.array([0.5, 2.0])
    for run in (eagerly, lambda f, p: wb.jit(f)(p)):
        assert_same(run(lambda p: f(stats, p), p), f(scipy.stats, p))
    assert wb.grad(stats.norm.logpdf)(np.float32(2)).dtype == np.float32


def test_outside_a_transform_they_are_scipys():
    frozen = stats.gamma(2, scale=3)
    assert type(frozen) is type(scipy.stats.gamma(2))
    assert isinstance(stats.gamma, type(scipy.stats.gamma))
    assert_array_equal(frozen.rvs(3, 0), scipy.stats.gamma(2, scale=3).rvs(3, 0))
    assert stats.norm.fit([1, 3]) == (2, 1)
    assert stats.wishart(3, np.eye(2)).mean()[0, 0] == 3
    for each, x in (frozen, 1.0), (stats.multivariate_normal([0, 1]), np.ones(2)):
        for twin in pickle.loads(pickle.dumps(each)), copy.deepcopy(each):
            assert_array_equal(wb.grad(twin.logpdf)(x), wb.grad(each.logpdf)(x))


def test_jit_follows_a_frozen_distribution_that_it_captures():
    loc = np.zeros(2)
    prior, joint = stats.norm(loc), stats.multivariate_normal(loc)
    slope = wb.jit(wb.grad(lambda x: np.sum(prior.logpdf(x)) + joint.logpdf(x)))
    assert_same(slope(np.ones(2)), np.array([-2.0, -2.0]))
    loc[0] = 3
    assert_same(slope(np.ones(2)), np.array([4.0, -2.0]))
    joint = stats.multivariate_normal(loc, 0.5)
    assert_same(slope(np.ones(2)), np.array([6.0, -3.0]))


def test_a_log_density_and_its_gradient_never_return_to_python():
    def log_density(p, y):
        terms = stats.t.logpdf(y, p[0], p[1], p[2]) + stats.norm.logcdf(y, p[1], p[2])
        terms += stats.nbinom.logpmf(y, p[0], p[2]) + stats.beta.logpdf(p[2], p[0], p[1])
        return np.sum(terms + stats.gamma(p[0]).logpdf(y) + scipy.special.erfcx(p[1] * y))

    graph = wb.extend.stage(wb.value_and_grad(log_density), np.ones(3), np.ones(20)).graph
    assert "python" not in {step.kind for step in Plan(simplify(graph)).steps}


@pytest.mark.parametrize(
    "f",
    [
        lambda x: stats.weibull_min.logpdf(x, 2),
        lambda x: stats.weibull_min(x).cdf(1),
        lambda x: stats.geom(0.5).pmf(x),
        lambda x: stats.norm.rvs(x),
        lambda x: stats.norm(x).moment(2),
        lambda x: stats.norm.fit([x, 2 * x]),
        lambda x: stats.poisson.ppf(0.5, x),
        lambda x: stats.multivariate_normal.cdf([x, x], [0, 0]),
        lambda x: stats.multivariate_normal([0, 0]).cdf([x, x]),
        lambda x: stats.multivariate_normal([x, x]).rvs(),
        lambda x: stats.multivariate_t([x, x]),
        lambda x: stats.wishart(3, 1).logpdf(x),
        lambda x: stats.t.cdf(1, x),
        lambda x: stats.beta.ppf(0.5, x, 2),
        lambda x: stats.nbinom.cdf(1, x, 0.5),
    ],
)
def test_what_has_no_rule_names_callback(f):
    with pytest.raises(wb.WorkbenchError) as error:
        wb.grad(f)(0.5)
    assert "wb.callback" in str(error.value) and not hasattr(error.value, "__notes__")


COV = np.array([[2.0, 0.3, 0.1], [0.3, 1.0, -0.2], [0.1, -0.2, 1.5]])


@pytest.mark.parametrize(
    ("x", "mean", "cov"),
    [
        (normal(3), normal(3, seed=1), 2.0),
        (normal(4, 3), normal(3), np.diag(COV)),
        (normal(2, 1, 4, 3), normal(3), COV),
        (normal(1, 3), None, COV),
        (normal(0, 3), normal(3), COV),
        (normal(4), 0.5, 2.0),
        (0.3, None, np.array([[2.0]])),
        (0.3, normal(3), np.eye(3)),
    ],
)
@pytest.mark.parametrize("allow_singular", [False, True])
def test_shapes_of_the_multivariate_normal(x, mean, cov, allow_singular):
    ours, theirs = stats.multivariate_normal, scipy.stats.multivariate_normal
    frozen, want = ours(mean, cov, allow_singular), theirs.logpdf(x, mean, cov)
    assert_same(eagerly(frozen.logpdf, x), want)
    assert_same(eagerly(lambda x: ours.pdf(x, mean, cov, allow_singular), x), np.exp(want))
    assert_same(eagerly(lambda cov: ours(mean, cov, allow_singular).logpdf(x), cov), want)
    assert_same(eagerly(lambda cov: ours.entropy(mean, cov), cov), theirs.entropy(mean, cov))


def test_a_covariance_object():
    cov = scipy.stats.Covariance.from_cholesky(np.linalg.cholesky(COV))
    slope = wb.grad(lambda x: stats.multivariate_normal.logpdf(x, cov=cov))(np.ones(3))
    assert_same(slope, -np.linalg.solve(COV, np.ones(3)))


def test_a_singular_covariance():
    def f(module, factor):
        points = np.stack([factor @ np.array([0.5, -1.0]), np.ones(3)])
        return module.multivariate_normal.logpdf(points, None, factor @ factor.T, True)

    factor, v = normal(3, 2), normal(3, 2, seed=1)
    want = f(scipy.stats, factor)
    assert want[1] == -INF
    assert_same(wb.jit(lambda factor: f(stats, factor))(factor), want)
    frozen = stats.multivariate_normal(None, factor @ factor.T, allow_singular=True)
    assert_same(eagerly(frozen.logpdf, np.stack([factor @ [0.5, -1.0], np.ones(3)])), want)
    # On the support the distance is constant, so only the determinant moves.
    slope = wb.grad(lambda factor: f(stats, factor)[0])
    closed = wb.grad(lambda factor: -np.linalg.slogdet(factor.T @ factor)[1] / 2)
    assert_same(wb.jvp(slope, (factor,), (v,)), wb.jvp(closed, (factor,), (v,)), 1e-9)


@pytest.mark.parametrize("method", ["logpdf", "pdf", "mean", "var", "cov", "entropy"])
def test_dirichlet(method):
    alpha = np.array([0.7, 2.0, 3.5])
    points = [[0.2, 0.3, 0.5], [0.2, 0.3], [[0.2, 0.5], [0.8, 0.1], [0.0, 0.4]]]
    for args in [[np.array(x)] for x in points] if "pdf" in method else [[]]:
        want = getattr(scipy.stats.dirichlet, method)(*args, alpha)
        assert_same(eagerly(getattr(stats.dirichlet, method), *args, alpha), want)
        assert_same(
            eagerly(lambda a, xs=args: getattr(stats.dirichlet(a), method)(*xs), alpha), want
        )
        assert_same(eagerly(getattr(stats.dirichlet(alpha), method), *args), want)


@pytest.mark.parametrize(
    "f",
    [
        lambda m, x: m.dirichlet.logpdf(x, [1, 2]),
        lambda m, x: m.dirichlet.logpdf([0.5, 0.5], -x),
        lambda m, x: m.dirichlet.logpdf([0.0, 1.0], x),
        lambda m, x: m.dirichlet.logpdf(x, [1, 2, 3, 4]),
        lambda m, x: m.dirichlet.mean(x[None]),
        lambda m, x: m.multivariate_normal.logpdf([0, 0], x, np.eye(3)),
        lambda m, x: m.multivariate_normal.logpdf([0, 0, 0], x),
        lambda m, x: m.multivariate_normal.logpdf(x, x, -x),
        lambda m, x: m.multivariate_normal.logpdf(x, x, -np.diag(x)),
        lambda m, x: m.multivariate_normal.logpdf(x, x, -np.diag(x), allow_singular=True),
        lambda m, x: m.norm.interval(3 * x),
        lambda m, x: m.gamma.logpdf(x),
        lambda m, x: m.norm.logpdf(loc=x),
        lambda m, x: m.poisson.pmf(1, x, scale=2),
    ],
)
def test_a_mistake_raises_as_in_scipy(f):
    x = np.array([0.3, 0.4])
    with pytest.raises((TypeError, ValueError)) as theirs:
        f(scipy.stats, x)
    for run in (eagerly, lambda f, x: wb.jit(f)(x)):
        with pytest.raises(wb.WorkbenchError) as ours:
            run(lambda x: f(stats, x), x)
        assert isinstance(ours.value, ValueError) == isinstance(theirs.value, ValueError)
