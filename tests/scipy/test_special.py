"""Special functions in their tails and at special points, and `logsumexp` at its edges."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from tests.harness import assert_same, normal
from tests.numpy.common import batched, compiled, eagerly
from workbench.scipy import special

INF, NAN = np.inf, np.nan


def upper_gamma(a, x):
    return mp.gammainc(a, x, mp.inf, regularized=True)


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


#: SciPy's function, mpmath's, and the arguments. The one that is a list is differentiated.
TAILS = [
    ("log_ndtr", log_ndtr, [-1e8, -1e3, -3.01, -2.99, 0, 8, 30, 40]),
    ("erfcx", lambda x: mp.exp(x * x) * mp.erfc(x), [-20, 0, 2.1, 2.2, 1e3, 1e8]),
    ("betaln", log_beta, [1e-8, 3.9, 4.1, 1e6, 1e15], 0.5),
    ("betaln", log_beta, [0.3, 100], 1e-9),
    ("betaln", log_beta, 1e9, [0.3, 1e9, 1e11]),
    ("rgamma", mp.rgamma, [-30, -3.3, -1, 0, 0.6, 100]),
    ("gammainc", lower_gamma, [1e-8, 0.01, 3], 1e-30),
    ("gammaincc", upper_gamma, [1e-8, 0.7, 4.1], 1.4),
    ("gammaincc", upper_gamma, [1e-8, 0.7, 4.1], 1.6),
    ("gammaincc", upper_gamma, [0.3, 240.5, 303.5], 300),
    ("gammainc", lower_gamma, [900, 10200], 800),
    ("gammainc", lower_gamma, 500, [100, 490, 700]),
    ("gammainc", lambda a, x: 1 - (1 + x) * mp.exp(-x), 2, [0, 1e-10, 50]),
    ("betainc", lambda a, b, x: 1 - (1 - x) ** b, 1, 2.5, [0, 1e-20, 0.9999]),
    ("betainc", lambda a, b, x: x**a, 3, 1, [0, 1]),
    ("betainc", lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True), 300, 500, [0.1, 0.38]),
    ("j1", mp.j1, [-2, 0, 1e-9, 900]),
    ("jv", mp.besselj, 2, [-2, 0, 1e-9, 1e5]),
    ("iv", mp.besseli, 1, [-2, 0, 700]),
    ("i0e", lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [-1e5, 1e-9, 29, 31, 1e12]),
    ("i1e", lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [-1e5, -2, 900]),
    ("ive", lambda v, x: mp.besseli(v, x) * mp.exp(-x), 2.5, [1e-6, 29, 33, 1e8]),
    ("kve", lambda v, x: mp.besselk(v, x) * mp.exp(x), 2.5, [1e-6, 29, 33, 1e8]),
]


@pytest.mark.parametrize("row", TAILS, ids=lambda row: row[0])
def test_three_derivatives(row):
    name, exact, *args = row
    (points,) = (x for x in args if type(x) is list)

    def at(x):
        return [x if each is points else each for each in args]

    def derivative(x):
        return getattr(scipy.special, name)(*at(x))

    for order in (1, 2, 3):
        derivative = wb.grad(derivative)
        with mp.workdps(50):
            steps = [(mp.mpf(x), mp.mpf(1e-12) * (abs(x) or 1e-3)) for x in points]
            want = [float(mp.diff(lambda x: exact(*at(x)), x, order, h=h)) for x, h in steps]
        atol = np.where(np.equal(points, 0), 1e-15, 1e-300)
        for wrap in [wb.vmap, lambda f: wb.jit(wb.vmap(f))][: 1 + (order == 1)]:
            got = wrap(derivative)(np.array(points, float))
            assert np.all(np.abs(got - want) <= 2e-11 * np.abs(want) + atol), (order, got, want)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "args", "slopes"),
    [
        ("entr", [0], [INF]),
        ("entr", [-1], [NAN]),
        ("rel_entr", [0, 2], [-INF, 0]),
        ("rel_entr", [2, 0], [INF, -INF]),
        ("rel_entr", [-1, -1], [NAN, NAN]),
        ("kl_div", [0, 2], [-INF, 1]),
        ("gammainc", [0.5, 0], [0, INF]),
        ("gammainc", [1, 0], [0, 1]),
        ("gammainc", [2, INF], [0, 0]),
        ("gammainc", [2, -1], [NAN, NAN]),
        ("gammainc", [-0.5, 2], [NAN, NAN]),
        ("gammaincinv", [2, 0], [0, INF]),
        ("log_ndtr", [INF], [0]),
        ("erfcx", [INF], [0]),
        ("i0e", [0], [0]),
        ("i1e", [0], [0.5]),
        ("i1e", [INF], [0]),
        ("k0", [0], [-INF]),
        ("loggamma", [-0.5], [NAN]),
    ],
)
def test_slopes_at_the_ends_of_a_domain(name, args, slopes):
    for mode in (wb.grad, wb.jacfwd):
        got = mode(lambda p: getattr(special, name)(*p))(np.array(args, float))
        assert_allclose(got, slopes, 1e-15)


def test_a_smooth_function_of_i0e_has_its_curvature_at_zero():
    assert wb.grad(wb.grad(lambda x: special.i0e(x) * np.exp(np.abs(x))))(0.0) == pytest.approx(0.5)


@pytest.mark.parametrize(
    "f",
    [
        *(
            getattr(special, name)
            for name in ["jv", "yv", "iv", "kv", "ive", "kve", "stdtr", "zeta"]
        ),
        lambda a, x: special.betainc(a, 2, x),
        lambda b, x: special.betainc(2, b, x),
        special.polygamma,
    ],
)
def test_a_derivative_that_we_lack_raises_only_if_it_is_asked_for(f):
    slope = wb.grad(f, 1)
    for run in (compiled, batched):
        assert_same(run(slope, 2.0, 0.4), slope(2.0, 0.4))
    assert_same(wb.grad(wb.jit(f), 1)(2.0, 0.4), slope(2.0, 0.4))
    for mode in (wb.grad, wb.jacfwd):
        with pytest.raises(wb.WorkbenchError, match=r"(?s)no derivative of scipy.*wb\.callback"):
            mode(f)(2.0, 0.4)


ROWS = np.array(
    [[0, -40, -INF], [1e3, 1e3, 0], [-INF] * 3, [INF, 0, 1], [INF, INF, -INF], [NAN, 0, 1]]
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:scipy")
@pytest.mark.parametrize(
    "f",
    [
        lambda s, a: s.logsumexp(a, 1),
        lambda s, a: s.logsumexp(a, 1, return_sign=True),
        lambda s, a: s.logsumexp(a, 1, [1, 1, 2], keepdims=True),
        lambda s, a: s.logsumexp(a[[0, 1, 2, 3, 5]], 1, [0, 2, 1]),
        lambda s, a: s.logsumexp(a, 1, [1, -2, -3]),
        lambda s, a: s.logsumexp(a, 1, [-1, 2, 3], return_sign=True),
        lambda s, a: s.logsumexp(a[:1], (1, 0), 0),
        lambda s, a: s.logsumexp(a[:, :0], 1, return_sign=True),
        lambda s, a: s.logsumexp(a[0, 1], keepdims=True),
        lambda s, a: s.logsumexp([a[0, 0], 1], b=a[1:2, :2]),
        lambda s, a: s.softmax(a, 1),
        lambda s, a: s.log_softmax(a, 1),
        lambda s, a: s.log_softmax(a[0, 1]),
    ],
)
def test_sums_of_exponentials_have_scipys_values(f):
    # SciPy 1.15 has other results for signs and weights in rows with infinities.
    rows = ROWS if np.lib.NumpyVersion(scipy.__version__) >= "1.16.0" else ROWS[[0, 1] * 3]
    want = wb.tree_leaves(f(scipy.special, rows))
    for got, each in zip(wb.tree_leaves(eagerly(lambda a: f(special, a), rows)), want, strict=True):
        assert_allclose(got, each, 1e-14, 1e-17 * np.any(each == 0), strict=True)


def test_slopes_of_logsumexp_with_weights_of_zero_and_scores_of_minus_infinity():
    def f(p):
        return special.logsumexp(p[0], b=p[1])

    p = np.array([[0, 1, -INF, 900], [2, 0, 1, 0]])
    for mode in (wb.grad, wb.jacfwd, lambda f: wb.jit(wb.grad(f))):
        assert_same(mode(f)(p), np.array([[1, 0, 0, 0], [0.5, np.e / 2, 0, INF]]))
        assert_array_equal(mode(f)(np.array([[-INF, -INF], [1, 1]])), 0)
    mixed = wb.jacfwd(wb.grad(f))(p[:, :2])[0, 1, 1, 1]
    assert mixed == pytest.approx(np.e / 2)


def test_logsumexp_of_what_a_mask_selects():
    x = np.array([0.5, NAN, -1.0, 2.0])
    slope = wb.jit(wb.grad(lambda x: special.logsumexp(x[x > 0])))
    assert_same(slope(x), np.insert(scipy.special.softmax([0.5, 2.0]), 1, [0, 0]))


def test_multigammaln_checks_its_arguments():
    for a, d in (1.0, 3), (4.0, 1.5):
        with pytest.raises(ValueError, match="multigammaln"):
            wb.jit(lambda a, d=d: special.multigammaln(a, d))(a)


@pytest.mark.parametrize(
    ("name", "order"),
    [
        *((name, None) for name in "erf erfc erfcx wofz ndtr log_ndtr".split()),
        *((name, None) for name in "gamma loggamma rgamma digamma expm1".split()),
        *((name, 1.5) for name in "jv yv iv kv xlogy xlog1py".split()),
    ],
)
def test_complex_arguments(name, order):
    def f(z):
        return getattr(scipy.special, name)(*[order] * (order is not None), z)

    z, h = np.array([0.7 + 0.4j, -1.3 - 0.6j]), 1e-5
    v = normal(2) + 1j * normal(2, seed=1)
    assert_same(compiled(f, z), f(z))
    for _ in range(2):

        def slope(z, f=f):
            return wb.jvp(f, (z,), (np.ones(2, complex),))[1]

        want = (f(z + h) - f(z - h)) / (2 * h)
        assert_allclose(slope(z), want, 1e-8)
        assert_allclose(wb.vjp(f, z)[1](v)[0], v * np.conj(want), 1e-8)
        f = slope
    assert_same(compiled(f, z), f(z), 1e-10)


def test_complex_sums_of_exponentials():
    z = 3 * normal(2, 3) + 4j * normal(2, 3, seed=1)

    def f(s, z):
        return s.logsumexp(z, 1), s.logsumexp(z, 0, z[0], return_sign=True), s.softmax(z, 1)

    assert_same(compiled(lambda z: f(special, z), z), f(scipy.special, z))
    slope = wb.grad(lambda z: np.real(special.logsumexp(z)))(z)
    assert_same(slope, np.conj(scipy.special.softmax(z)))


@pytest.mark.parametrize("f", [special.gammaln, special.i0, lambda z: special.ive(1, z)])
def test_other_functions_refuse_complex_arguments(f):
    with pytest.raises(wb.WorkbenchError, match="complex"):
        wb.grad(lambda z: np.abs(f(z)))(1j)


@pytest.mark.parametrize(
    ("f", "exact"),
    [
        (special.loggamma, mp.loggamma),
        (special.wofz, lambda z: mp.exp(-z * z) * mp.erfc(-1j * z)),
    ],
)
def test_complex_tails(f, exact):
    z = np.array([-1e4 + 0.3j, -2.5 + 0.01j, 0.01j, 5.6 + 5.6j, 8.1 + 0j, -3 + 40j, 1e6 + 1j])
    for order in (1, 2, 3):

        def f(z, f=f):
            return wb.jvp(f, (z,), (np.ones_like(z),))[1]

        with mp.workdps(40):
            want = [complex(mp.diff(exact, each, order)) for each in z]
        assert_allclose(f(z), want, 1e-13 * 100**order)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mixed_derivatives_of_gammainc_at_zero():
    for inner in (wb.grad, wb.jacfwd):
        hessian = wb.jacfwd(inner(lambda p: special.gammainc(*p)))
        assert_same(hessian(np.array([2.0, 0.0])), np.array([[0.0, 0], [0, 1]]))
        assert not np.isfinite(hessian(np.array([1.0, 0.0]))[[0, 1], [1, 0]]).any()
