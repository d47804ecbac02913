"""Splines and grids: on the knots, outside them, and as objects that a transform meets."""

import copy
import pickle

import numpy as np
import pytest
import scipy.interpolate
from numpy.testing import assert_allclose, assert_array_equal
from workbench.scipy.interpolate import CubicSpline, PPoly, RegularGridInterpolator

import workbench as wb
import workbench.numpy as wnp
from tests.harness import assert_same, normal, peak_memory

X, Y = np.array([0.0, 0.8, 2.1, 3.0, 4.0]), np.array([0.3, -1.0, 0.5, 2.0, 0.3])


@pytest.mark.parametrize("bc_type", ["not-a-knot", "natural", "periodic"])
def test_derivatives_on_the_knots_and_outside_are_scipys(bc_type):
    t, theirs = np.r_[X, -1.5, 9.0], scipy.interpolate.CubicSpline(X, Y, bc_type=bc_type)
    f = CubicSpline(X, Y, bc_type=bc_type)
    for nu, transform in enumerate([wb.grad, wb.jacfwd, wb.grad, wb.grad], 1):
        f = transform(f)
        assert_allclose(wb.vmap(f)(t), theirs(t, nu), atol=1e-12)


@pytest.mark.parametrize("n", [2, 3, 5])
@pytest.mark.parametrize("bc_type", ["not-a-knot", "periodic", "slopes"])
def test_slopes_in_everything(n, bc_type):
    def f(p, kind=CubicSpline):
        x, y, (start, stop, t) = p[:n], p[n : 2 * n], p[2 * n :]
        y = np.concatenate([y[:-1], y[:1]]) if bc_type == "periodic" else y
        spline = kind(x, y, bc_type=((1, start), (2, stop)) if bc_type == "slopes" else bc_type)
        parts = spline(t), spline(x[1]), spline.antiderivative(2)(t / 9), spline.integrate(-1, t)
        return np.stack([*parts, spline.derivative()(t), spline.c[0, 0]])

    p = np.r_[X[:n], Y[:n], 0.4, -0.7, 5.3]
    theirs, steps = scipy.interpolate.CubicSpline, 1e-6 * np.eye(len(p))
    want = np.stack([f(p + h, theirs) - f(p - h, theirs) for h in steps], 1) / 2e-6
    for jacobian in (wb.jacfwd, wb.jacrev):
        assert_allclose(jacobian(f)(p), want, rtol=1e-6, atol=1e-6)


def test_an_integral_has_the_integrand_as_its_slope_on_a_knot():
    spline = CubicSpline(X, Y)
    assert_allclose(wb.vmap(wb.grad(spline.integrate, 1), (None, 0))(0.8, X), Y)


def test_where_a_spline_is_undefined_so_is_its_slope():
    spline, t = CubicSpline(X, Y, extrapolate=False), np.array([1.0, 5.0, np.nan])
    assert_allclose(wb.vmap(wb.grad(spline))(t), spline(t, 1))
    slope = wb.grad(lambda y, t: np.nansum(CubicSpline(X, y, extrapolate=False)(t)))
    assert_same(slope(Y, t), slope(Y, t[:1]))


@pytest.mark.parametrize("bc_type", ["natural", "periodic"])
def test_memory_is_linear_in_the_knots(bc_type):
    x, y = np.arange(20_000.0), np.r_[0, normal(19_998), 0]
    f = wb.grad(lambda x, y: CubicSpline(x, y, bc_type=bc_type).integrate(3.5, 99.0), (0, 1))
    assert peak_memory(f, x, y)[0] < 100 * x.nbytes


def test_outside_a_transform_they_are_scipys():
    spline, grid = CubicSpline(X, Y), RegularGridInterpolator([X], Y, "cubic")
    theirs = scipy.interpolate.CubicSpline(X, Y)
    assert isinstance(spline, scipy.interpolate.CubicSpline)
    assert all(isinstance(each, PPoly) for each in (spline, theirs))
    assert not isinstance(PPoly(spline.c, X), CubicSpline)
    for each in (spline, copy.deepcopy(spline), pickle.loads(pickle.dumps(spline))):
        assert type(each(1.0)) is np.ndarray
        assert_array_equal(each.derivative().roots(), theirs.derivative().roots())
    assert_allclose(grid([1.0]), theirs([1.0]), atol=1e-4)


def test_one_made_of_constants_inside_a_transform_is_plain():
    made = []

    def f(t):
        x = wnp.linspace(0, 1, 4)
        made[:] = CubicSpline(x, x**2), RegularGridInterpolator((x,), 3 * x)
        return made[0](t) + made[1]([t])[0] + made[0](x)[-1]

    assert_allclose(wb.value_and_grad(f)(0.5), [2.75, 4])
    assert type(made[0].c) is type(made[1].values) is np.ndarray


@pytest.mark.filterwarnings("ignore:.*traced again and again")
def test_jit_sees_a_change_to_a_captured_one():
    spline, grid = CubicSpline(X, Y), RegularGridInterpolator([X], Y.copy())
    f = wb.jit(lambda t: spline(t) + grid([t])[0])
    for _ in range(4):
        assert_allclose(f(1.0), spline(1.0) + grid([1.0])[0])
        spline.c[-1] += 1
        assert_allclose(f(1.0), spline(1.0) + grid([1.0])[0])
        grid.values[1] += 1
        assert_allclose(f(1.0), spline(1.0) + grid([1.0])[0])
        spline.c = 2 * spline.c


def test_a_spline_keeps_the_data_that_it_was_given():
    def f(y):
        x, y = X.copy(), y * 1
        spline = CubicSpline(x, y)
        x[1], y[1] = 0.1, 0.0
        return spline(0.8)

    assert_allclose(wb.grad(f)(Y), [0, 1, 0, 0, 0], atol=1e-15)


@pytest.mark.parametrize("step", [1, -1])
def test_a_grid_line_has_the_slope_of_the_cell_above(step):
    grid = RegularGridInterpolator([X[::step]], Y[::step])
    secants = np.diff(Y) / np.diff(X)
    assert_allclose(wb.grad(lambda t: np.sum(grid(t)))(X), [*secants, secants[-1]])


@pytest.mark.parametrize("transform", [wb.grad, lambda f, places: wb.jit(wb.grad(f, places))])
def test_a_filled_point_moves_with_the_fill_alone(transform):
    def f(values, t, fill):
        return np.nansum(RegularGridInterpolator([X], values, "linear", False, fill)(t))

    slopes = transform(f, (0, 1, 2))(Y, np.array([0.0, 9.0, np.inf, np.nan]), 1.0)
    assert_same(slopes, [np.eye(5)[0], np.array([-1.3 / 0.8, 0, 0, 0]), 2.0])


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: CubicSpline(-x, Y).c, "strictly increasing"),
        (lambda x: CubicSpline(x, Y[1:]).c, "do not fit"),
        (lambda x: CubicSpline(X, x * np.nan).c, "not finite"),
        (lambda x: CubicSpline(X, x, bc_type="periodic").c, "differ"),
        (lambda x: CubicSpline(X, x, bc_type=("periodic", "natural")).c, "at one end"),
        (lambda x: CubicSpline(X, x).roots(), "no rule"),
        (lambda x: CubicSpline(X, Y)(x, -1), "antiderivative"),
        (lambda x: RegularGridInterpolator([X], Y)(x + 1), "out of the bounds"),
        (lambda x: RegularGridInterpolator([x % 2], Y)([0.5]), "neither rises nor falls"),
        (lambda x: RegularGridInterpolator([X], x, "cubic"), "method='cubic'"),
        (lambda x: RegularGridInterpolator([X], Y, "cubic")(x), "method='cubic'"),
    ],
)
def test_errors(f, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.jit(f)(X)


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy])
def test_a_traced_spline_can_be_copied(copied):
    slopes = wb.grad(lambda y: copied(CubicSpline(np.arange(4.0), y))(1.5))(np.ones(4))
    np.testing.assert_allclose(16 * slopes, [-1, 9, 9, -1])
