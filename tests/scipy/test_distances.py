"""Distances: at zero, far from the origin, and between many points."""

import numpy as np
import pytest
import scipy.spatial
from numpy.testing import assert_allclose, assert_array_equal
from workbench.scipy.spatial.distance import cdist, pdist, squareform

import workbench as wb
from tests.harness import assert_same, between, normal, peak_memory

NORMS = {
    "euclidean": {},
    "cityblock": {},
    "chebyshev": {},
    "minkowski": {"p": 3},
    "seuclidean": {"V": np.array([1.0, 2.0])},
    "mahalanobis": {"VI": np.array([[2.0, 0.5], [0.5, 1.0]])},
}
SECOND = {
    "forward over reverse": lambda f: wb.jacfwd(wb.grad(f)),
    "reverse over reverse": lambda f: wb.jacrev(wb.grad(f)),
    "forward over forward": lambda f: wb.jacfwd(wb.jacfwd(f)),
    "jit": lambda f: wb.jit(wb.jacfwd(wb.grad(f))),
}


@pytest.mark.parametrize(
    "metric", [*NORMS, "sqeuclidean", "cosine", "correlation", "canberra", "braycurtis"]
)
def test_slopes_match_differences(metric):
    x, v, g = normal(5, 3), normal(5, 3, seed=1), normal(5, 5)
    options = {"p": 1.5} if metric == "minkowski" else {}

    def f(x, cdist=cdist):
        return np.sum(g * cdist(x, x, metric, **options))

    ahead, behind = (f(x + h * v, scipy.spatial.distance.cdist) for h in (1e-6, -1e-6))
    slopes = np.vdot(wb.grad(f)(x), v), wb.jvp(f, (x,), (v,))[1]
    assert_allclose(slopes, (ahead - behind) / 2e-6, rtol=1e-6)


def test_slope_in_the_order_of_a_norm():
    slope = wb.grad(lambda p: np.sum(pdist([[0, 0], [1, 1], [1, 1]], "minkowski", p=p)))(2.0)
    assert_allclose(slope, -2 * np.sqrt(2) * np.log(2) / 4)


@pytest.mark.parametrize("metric", NORMS)
@pytest.mark.parametrize("transform", [wb.grad, wb.jacfwd, lambda f: wb.jit(wb.grad(f))])
def test_a_zero_distance_has_no_slope(metric, transform):
    slope = transform(lambda x: np.sum(cdist(x, x, metric, **NORMS[metric])))(np.ones((2, 2)))
    assert_array_equal(slope, 0)


def matern(r):
    return (1 + r) * np.exp(-r)


@pytest.mark.parametrize("second", SECOND.values(), ids=SECOND)
@pytest.mark.parametrize("kernel", [lambda r: np.exp(-(r**2) / 2), matern, np.cos])
def test_a_smooth_kernel_has_its_curvature_at_duplicates(kernel, second):
    # Each kernel is 1 - r² / 2 + ...
    hessian = second(lambda x: np.sum(kernel(cdist(x, x))))(np.ones((2, 2)))
    assert_allclose(hessian.reshape(4, 4), np.kron([[-2, 2], [2, -2]], np.eye(2)), atol=1e-12)


@pytest.mark.parametrize("metric", ["cityblock", "chebyshev", "minkowski"])
def test_on_a_line_every_norm_is_the_same(metric):
    def f(x):
        return np.sum(matern(pdist(x[:, None], metric, **NORMS[metric])))

    assert_allclose(wb.hessian(f, np.ones(2)), [[-1, 1], [1, -1]])


@pytest.mark.parametrize("n", [3, 131])
def test_near_points_far_from_the_origin(n):
    x = 1e8 + np.eye(n, 80) * np.linspace(1, 2, n)[:, None] * 2.0**-20
    value, slope = wb.value_and_grad(lambda x: cdist(x, x)[0, 1])(x)
    assert_allclose(value, np.linalg.norm(x[0] - x[1]), rtol=1e-14)
    assert_allclose(slope[:2], np.outer([1, -1], x[0] - x[1]) / value, rtol=1e-14)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "minkowski"])
def test_many_points_need_no_array_of_all_differences(metric):
    x, y, w = normal(101, 200), normal(203, 200), between(1, 2, 200)
    p = {"euclidean": 2, "cityblock": 1, "minkowski": 3}[metric]
    f = wb.value_and_grad(
        lambda x, y, w: np.sum(cdist(x, y, metric, w=w, **NORMS[metric])), (0, 1, 2)
    )
    peak, got = peak_memory(f, x, y, w)
    assert peak < len(x) * y.nbytes / 2
    plain = wb.value_and_grad(
        lambda x, y, w: np.sum((abs(x[:, None] - y) ** p @ w) ** (1 / p)), (0, 1, 2)
    )
    assert_same(got, plain(x, y, w))


def test_curvature_at_duplicates_among_many_points():
    x, v = normal(120, 80) / 9, normal(120, 80, seed=1)
    x[1] = x[0]
    got = wb.hvp(lambda x: np.sum(np.cos(squareform(pdist(x)))), x, v)
    slope = wb.grad(lambda x: np.sum(np.cos(cdist(x, x))))
    assert_allclose(got, (slope(x + 1e-5 * v) - slope(x - 1e-5 * v)) / 2e-5, atol=1e-5)


@pytest.mark.parametrize("n", [1, 2, 4])
def test_squareform_goes_both_ways(n):
    d = normal(n * (n - 1) // 2)
    assert_array_equal(wb.jit(squareform)(d), scipy.spatial.distance.squareform(d))
    assert_array_equal(wb.jit(lambda d: squareform(squareform(d)))(d), d)


@pytest.mark.parametrize("shapes", [[(0, 2), (3, 2)], [(1, 2), (0, 2)], [(2, 0), (3, 0)]])
def test_empty(shapes):
    x, y = (np.ones(shape) for shape in shapes)
    assert_same(wb.jit(cdist)(x, y), scipy.spatial.distance.cdist(x, y))
    assert_same(wb.grad(lambda x: np.sum(pdist(x)))(x), 0 * x)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: pdist(x, "hamming"), "no rule"),
        (lambda x: pdist(x, lambda u, v: u @ v), "vmap"),
        (lambda x: pdist(x, p=3), "takes no p="),
        (lambda x: pdist(x, w=-x[0]), "negative"),
        (lambda x: pdist(x, "minkowski", p=0), "p > 0"),
        (lambda x: pdist(x, "mahalanobis"), "singular"),
        (lambda x: pdist(1j * x), "complex"),
        (lambda x: cdist(x, x[:, :1]), r"\(any, 2\)"),
        (squareform, "not symmetric"),
        (lambda x: squareform(x[0]), "cannot convert"),
    ],
)
def test_errors(f, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.jit(f)(np.ones((2, 2)))
