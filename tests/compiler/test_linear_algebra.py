"""Plans factor matrices in kernels, and leave the hard ones to LAPACK."""

import numpy as np
import pytest
from workbench.scipy.linalg import solve_triangular

import workbench as wb
from tests import harness
from tests.harness import normal
from workbench.compiler.cpu.routines import linear_algebra


def sides(a, *shape):
    return np.cos(np.arange(np.prod(shape))).reshape(shape).astype(a.dtype)


def det_sum(a):
    return np.linalg.det(a / 6).real.sum()


FUNCTIONS = {
    "solve": lambda a: np.linalg.solve(a, sides(a, 2, 1, a.shape[-1], 3)),
    "many sides": lambda a: np.linalg.solve(a[0], sides(a, 43, a.shape[-1]).T),
    "one matrix": lambda a: np.linalg.solve(a[0], a),
    "transposed": lambda a: (np.linalg.inv(a), np.linalg.solve(a.mT, a[0, 0])),
    "det": lambda a: np.linalg.det(a / 6),
    "slogdet": lambda a: tuple(np.linalg.slogdet(a)),
    "cofactors": lambda a: wb.grad(det_sum)(a.real),
    "cholesky": lambda a: np.linalg.cholesky(
        np.where(np.tri(a.shape[-1]), a @ a.conj().mT, np.nan)
    ),
    "upper": lambda a: solve_triangular(a[0, ::-1], a[-1], check_finite=False),
    "lower": lambda a: solve_triangular(
        a[0].T / 6, a[-1], lower=True, unit_diagonal=True, check_finite=False
    ),
}
each_function = pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)


@each_function
@pytest.mark.parametrize(
    ("count", "size", "dtype"),
    [
        (2, 1, "d"),
        (11, 3, "f"),
        (5, 2, "D"),
        (2, 6, "d"),
        (3, 7, "F"),
        (300, 16, "f"),
        (2, 83, "d"),
    ],
)
def test_kernels_agree_with_lapack(f, count, size, dtype):
    noise = normal(2, count, size, size) / np.sqrt(size)
    a = noise[0] + np.eye(size)[::-1] * 6  # Rows must be exchanged.
    a = (a + 1j * noise[1] if dtype in "FD" else a).astype(dtype)
    plan = wb.jit(f)
    harness.assert_same(plan(a), f(a))
    assert not harness.returns_to_python(plan, a)


@pytest.mark.parametrize("size", [2, 3])
def test_higher_derivatives_of_a_tiny_determinant_have_kernels(size):
    a, f = np.arange(size**2.0).reshape(size, size), wb.jacfwd(wb.jacfwd(wb.grad(det_sum)))
    harness.assert_same(wb.jit(f)(a), f(a))
    assert not harness.returns_to_python(wb.jit(f), a)


@np.errstate(all="ignore")
@each_function
@pytest.mark.parametrize(("count", "size"), [(2, 3), (400, 9)])
def test_a_hard_matrix_has_lapacks_result_or_error(f, count, size):
    plan = wb.jit(f)
    ranked = np.arange(9.0).reshape(3, 3)
    diagonals = [0, 0, 0], [1, np.nan, 1], [np.inf, 1, 1], [1e-200, 1e-200, 1], [1e150] * 3
    for hard in (ranked, *map(np.diag, diagonals)):
        a = np.tile(np.eye(size)[::-1], (count, 1, 1))
        a[[0, -1], :3, -3:] = hard[::-1]
        try:
            want = f(a)
        except np.linalg.LinAlgError:
            with pytest.raises(np.linalg.LinAlgError):
                plan(a)
        else:
            harness.assert_same(plan(a), want)


def test_a_long_graph_goes_on_after_a_hard_matrix():
    def f(x):
        for i in range(2100):
            x = x * 0.999 + (np.linalg.det(np.diag(np.stack([x, 0 * x]))) if i == 1000 else 0.001)
        return x

    harness.assert_same(wb.jit(f)(2.0), f(np.float64(2)))


def test_one_factorisation_serves_solves_a_determinant_and_their_derivatives():
    def f(a, b):
        return b @ np.linalg.solve(a, b) + np.linalg.slogdet(a)[1]

    args, slope = (normal(20, 20), normal(20)), wb.value_and_grad(f)
    harness.assert_same(wb.jit(slope)(*args), slope(*args))
    assert str(wb.viz.compiled(wb.jit(slope), *args)).count(" = lu(") == 1


def test_a_loop_factors_again_only_a_matrix_that_changes():
    def f(a, x):
        def step(carry, _):
            b, x = carry
            x = np.linalg.solve(a, np.linalg.solve(b, x))
            return (b + np.outer(x, x), x), None

        return wb.scan(step, (a, x), None, length=3)[0]

    args = normal(9, 9) + 4 * np.eye(9), normal(9)
    harness.assert_same(wb.jit(f)(*args), f(*args))
    before, inside = str(wb.viz.compiled(wb.jit(f), *args)).split("for step", 1)
    assert before.count(" = lu(") == inside.count(" = lu(") == 1


SPECTRAL = {
    "eigh": lambda a: np.linalg.eigh(a[..., : a.shape[-2]], "U"),
    "eigvalsh": lambda a: np.linalg.eigvalsh(a[..., : a.shape[-2]]),
    "svd": lambda a: (np.linalg.svd(a), np.linalg.svd(a.mT, full_matrices=False)),
    "svdvals": np.linalg.svdvals,
    "qr": lambda a: (np.linalg.qr(a), np.linalg.qr(a.mT), np.linalg.qr(a.mT, "complete")),
}


@pytest.mark.parametrize("f", SPECTRAL.values(), ids=SPECTRAL)
@pytest.mark.parametrize(
    ("shape", "dtype"), [((1, 1), "d"), ((3, 200, 3, 3), "f"), ((2, 4, 7), "D"), ((40, 150), "d")]
)
def test_a_plan_calls_lapack_as_numpy_does(f, shape, dtype):
    real, imag = normal(2, *shape)
    plan, a = wb.jit(f), (real + 1j * imag if dtype == "D" else real).astype(dtype)
    harness.assert_same(plan(a), f(a), 1e-4 if dtype == "f" else 1e-9)
    assert not harness.returns_to_python(plan, a)
    a[..., 0, 0] = np.nan
    try:
        want = f(a)
    except np.linalg.LinAlgError:
        with pytest.raises(np.linalg.LinAlgError):
            plan(a)
    else:
        harness.assert_same(plan(a), want)


@pytest.mark.parametrize("dtype", ["d", "D"])
def test_lapack_factors_a_large_matrix(dtype, monkeypatch):
    monkeypatch.setattr(linear_algebra, "_LARGEST_OWN_LU", 8)

    def f(a):
        return np.linalg.solve(a, a[0, 0]), np.linalg.inv(a.mT), *np.linalg.slogdet(a)

    plan, a = wb.jit(f), normal(2, 12, 12) * (np.exp(1j * normal(12, 12)) if dtype == "D" else 1)
    harness.assert_same(plan(a), f(a))
    with pytest.raises(np.linalg.LinAlgError):
        plan(a * np.arange(12))


def test_an_error_in_a_block_names_the_line_and_leaves_the_plan_usable():
    plan, a = wb.jit(lambda a: np.linalg.inv(a + 0)), np.tile(np.eye(3), (9000, 1, 1))
    with pytest.raises(np.linalg.LinAlgError, match=r"(?s)singular.*np.linalg.inv\(a \+ 0\)"):
        plan(a * (np.arange(9000) != 8000)[:, None, None])
    assert np.array_equal(plan(a), a)


@pytest.mark.parametrize(("f", "name"), [(np.linalg.eigvalsh, "eig"), (np.linalg.svdvals, "svd")])
def test_a_spectrum_and_its_gradient_share_one_factorisation(f, name):
    slope, a = wb.value_and_grad(lambda a: np.sum(f(a) ** 3)), normal(2, 5, 5)
    a = a[:, :4] if name == "svd" else a
    harness.assert_same(wb.jit(slope)(a), slope(a))
    assert str(wb.viz.compiled(wb.jit(slope), a)).count(": LAPACK\n") == 1


@pytest.mark.parametrize("dtype", [float, complex])
def test_the_gradient_of_a_large_cholesky_is_the_transpose_of_its_tangent(dtype):
    root, da, g = normal(3, 2, 301, 301) * np.exp(1j * normal(301) if dtype is complex else 0)
    a = root @ root.conj().mT + 301 * np.eye(301)

    def f(a):
        return np.sum(np.linalg.cholesky(a) * g).real

    for slope in (wb.grad(f), wb.jit(wb.grad(f))):
        assert np.vdot(slope(a), da).real == pytest.approx(wb.jvp(f, (a,), (da,))[1], 1e-10)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(203, 300, 421), (400, 131, 130)])
@pytest.mark.parametrize("dtype", ["f", "d", "F"])
def test_large_products_in_every_layout(rows, depth, columns, dtype):
    def f(x, y, x_t, y_t):
        return x @ y, x_t.T @ y, x @ y_t.T, np.stack([x, -x]) @ y[::-1], (x_t.T @ y_t.T).T

    x, y = normal(rows, depth).astype(dtype), normal(depth, columns).astype(dtype)
    args = x, y, x.T.copy(), y.T.copy()
    harness.assert_same(wb.jit(f)(*args), f(*args))
