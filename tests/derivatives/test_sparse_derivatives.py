"""sparse_jacobian and sparse_hessian: entries, colours, and what is kept for the next call."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from tests.harness import normal
from workbench.core.errors import ModeError, NonScalarError, UnsupportedError
from workbench.derivatives.sparse import colouring

N = 9
BAND = np.tri(N, k=1) * np.tri(N, k=1).T


def close(found, dense, tolerance=1e-12):
    assert type(found) is scipy.sparse.csr_array
    assert_allclose(found.toarray(), np.reshape(dense, found.shape), tolerance, tolerance)


def bratu(u, rate=0.5):
    return np.diff(np.pad(u, 1), 2) + rate * np.exp(u)


def arrow(x):
    return np.append(x[1:] ** 2 * x[0], np.sum(np.sin(x)))


def stencil(side, dimensions):
    line = scipy.sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    pattern = line
    for _ in range(dimensions - 1):
        pattern = scipy.sparse.kronsum(pattern, line)
    return pattern


def bordered(n, rows, columns):
    pattern = np.eye(n)
    pattern[n - rows :], pattern[:, n - columns :] = 1, 1
    return pattern


def crown(n):
    """Two colours do, but in their own order the columns get n."""
    pairs = np.array([(2 * i, 2 * j + 1) for i in range(n) for j in range(n) if i != j])
    return np.eye(2 * n)[pairs].sum(1)


#: A pattern, and the fewest sweeps that give it.
PATTERNS = {
    "empty": (np.zeros((3, 4)), 0),
    "tridiagonal": (stencil(50, 1), 3),
    "five points": (stencil(20, 2), 5),
    "seven points": (stencil(8, 3), 7),
    "wide": (np.ones((2, 40)), 2),
    "tall": (np.ones((40, 2)), 2),
    "a full row": (bordered(40, 1, 0), 2),
    "a full column": (bordered(40, 0, 1), 2),
    "an arrow": (bordered(40, 1, 1), 3),
    "a thick arrow": (bordered(60, 5, 2), 8),
    "triangular": (np.tri(12), 12),
    "a crown": (crown(12), 2),
    "random": (normal(60, 50) > 1.5, 8),
}


def check_recovers(pattern, colours, numbers):
    (forward, reverse), matrix = colours.counts, pattern.multiply(numbers).tocsr()
    matrix.sort_indices()
    of_columns = (colours.columns == np.arange(forward)[:, None]) @ matrix.T
    of_rows = (colours.rows == np.arange(reverse)[:, None]) @ matrix
    assert_array_equal(np.append(of_columns, of_rows)[colours.places], matrix.data)


@pytest.mark.parametrize("name", PATTERNS)
def test_a_colouring_keeps_entries_apart_with_at_most_twice_the_fewest_colours(name):
    matrix, fewest = PATTERNS[name]
    pattern = scipy.sparse.csr_array(matrix).astype(bool)
    pattern.eliminate_zeros()
    for modes in ((True, False, False), (False, True, False), (True, True, True)):
        colours = colouring.by_columns_or_rows(pattern, *modes)
        check_recovers(pattern, colours, normal(*pattern.shape))
    assert sum(colours.counts) <= 2 * fewest


@pytest.mark.parametrize(
    ("matrix", "most"),
    [
        (stencil(50, 1), 3),
        (stencil(20, 2), 7),
        (bordered(40, 1, 1), 2),
        (bordered(40, 3, 3), 4),
        (np.ones((5, 5)), 5),
        (np.eye(6)[::-1], 2),
        (normal(60, 60) + normal(60, 60).T > 2, 12),
    ],
)
def test_a_symmetric_colouring_needs_only_one_of_two_mirrored_entries(matrix, most):
    pattern = scipy.sparse.csr_array(matrix).astype(bool)
    pattern.eliminate_zeros()
    colours, numbers = colouring.symmetric(pattern), normal(*pattern.shape)
    check_recovers(pattern, colours, numbers + numbers.T)
    assert sum(colours.counts) <= most


JACOBIANS = {
    "constants and a diagonal": bratu,
    "only constants": lambda x: BAND @ x,
    "no constants": lambda x: np.diff(x**2) ** 2,
    "nothing": lambda x: np.floor(x),
    "rows": lambda x: np.sum(x.reshape(3, 3) ** 3, 1),
    "both modes": arrow,
    "upwind": lambda u: u * np.where(u > 0, u - np.roll(u, 1), np.roll(u, -1) - u) + np.roll(u, 3),
    "complex numbers inside": lambda x: np.abs(x + 1j * np.roll(x, 1)) + np.real(1j * x),
}


@pytest.mark.parametrize("name", JACOBIANS)
def test_a_jacobian_is_right_at_each_point(name):
    f = JACOBIANS[name]
    jacobian = wb.sparse_jacobian(f)
    for x in normal(3, N):
        close(jacobian(x), wb.jacfwd(f)(x))


HESSIANS = {
    "a chain": lambda x: np.sum(np.diff(x) ** 2) + np.sum(np.cos(x)),
    "an arrow": lambda x: np.sum(np.sin(x * x[0])),
    "linear": np.sum,
    "constants and a band": lambda x: (
        x[2:] @ x[:-2] + np.sum(np.sin(x[:2] * x[1:3])) + x[0] * np.sum(x)
    ),
    "a loop": lambda x: wb.scan(lambda last, y: (y, np.sin(last * y)), 1.0, x)[1].sum(),
    "smooth at a kink": lambda x: np.sum(np.cos(np.abs(np.diff(x)))),
    "masked": lambda x: np.sum(np.where(x > 0, np.sqrt(x) * np.roll(x, 1), 0)),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", HESSIANS)
def test_a_hessian_is_right_at_each_point(name):
    f = HESSIANS[name]
    hessian = wb.sparse_hessian(f)
    for x in (normal(N), np.zeros(N)):
        close(hessian(x), wb.hessian(f, x))


def test_many_colours_are_taken_in_chunks(monkeypatch):
    monkeypatch.setattr("workbench.derivatives.sparse.compression._AT_ONCE", 0)
    monkeypatch.setattr("workbench.transforms.chunks.WORKING_MEMORY", 4000)
    f, x = lambda x: np.cumsum(np.sin(x[1:])), normal(30)
    close(wb.sparse_jacobian(f)(x), wb.jacfwd(f)(x))


@pytest.mark.parametrize(("given", "due"), [("f4", "f4"), ("f8", "f8"), ("i8", "f8")])
def test_the_matrix_has_the_dtype_of_the_input(given, due):
    x = np.arange(N, dtype=given)
    for found in (
        wb.sparse_jacobian(lambda x: BAND @ x + x**2)(x),
        wb.sparse_hessian(lambda x: x @ BAND @ x / 2 + np.sum(x**3) / 3)(x),
    ):
        assert found.dtype == due
        close(found, BAND + np.diag(2 * x), 1e-6)


def test_the_caller_owns_the_matrix():
    jacobian = wb.sparse_jacobian(np.diff)
    for _ in range(3):
        found = jacobian(np.ones(N))
        close(found, np.diff(np.eye(N), axis=0))
        found.data[::2] = 0
        found.eliminate_zeros()


def test_a_trace_is_kept_for_each_shape_and_further_arguments_pass_through():
    traces = []

    def f(u, rate, *, shift=0):
        traces.append(u.shape)
        return np.roll(bratu(u, rate), shift)

    jacobian = wb.sparse_jacobian(f)
    for x, rate, shift in [(normal(N), 0.0, 1), (normal(4), 2.0, 1), (normal(N), 3.0, 1)]:
        close(jacobian(x, rate, shift=shift), np.roll(wb.jacfwd(bratu)(x, rate), shift, 0))
    assert traces == [(N,), (4,)]


@pytest.mark.parametrize("is_captured", [True, False])
def test_zeros_and_indices_stay_current(is_captured):
    matrix, index, x = BAND.copy(), np.arange(N), normal(N)

    def f(x, matrix, index):
        return matrix @ np.sin(x) + x[index] ** 2

    jacobian = wb.sparse_jacobian((lambda x: f(x, matrix, index)) if is_captured else f)
    for step in range(5):
        found = jacobian(x) if is_captured else jacobian(x, matrix, index)
        dense = wb.jacfwd(f)(x, matrix, index)
        close(found, dense)
        assert found.nnz == np.count_nonzero(dense)
        matrix[0, -1 - step], index[5] = 2.0, step


@pytest.mark.parametrize("is_captured", [True, False])
def test_a_sparse_matrix_stays_current(is_captured):
    matrix, x = scipy.sparse.csr_array(BAND), normal(N)
    jacobian = wb.sparse_jacobian(
        (lambda x: matrix @ x**2) if is_captured else lambda x, a: a @ x**2
    )
    for step in range(3):
        close(jacobian(x) if is_captured else jacobian(x, matrix), matrix.toarray() * 2 * x)
        matrix.data[step], matrix.indices[1] = 5.0, 3 + step


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "linear",
    [
        np.diff,
        lambda y: BAND @ y,
        lambda y: (np.arange(N) > 5) * np.roll(y, 1) + y,
        lambda y: np.convolve(y, [1.0, 0.0, 1.0]),
        lambda y: wb.scan(lambda _, row: (0.0, row @ y), 0.0, BAND)[1],
        lambda y: wb.cond(y[0] > 0, lambda: BAND @ y, lambda: y),
        lambda y: wb.checkpointed(lambda y: BAND @ y, y),
        lambda y: np.append(y, np.sum(y)) + y[0],
    ],
)
@pytest.mark.parametrize("bad", [0.0, np.nan])
def test_a_nan_or_an_infinity_stays_in_its_place(linear, bad):
    x = np.where(np.arange(N) == 3, bad, 4.0)
    weights = wb.jacfwd(linear)(np.ones(N))
    found = wb.sparse_jacobian(lambda x: linear(np.sqrt(x)))(x)
    close(found, np.where(weights != 0, weights * 0.5 / np.sqrt(x), 0))


def test_a_rule_for_one_mode_decides_the_mode():
    clipped = wb.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    pushed = wb.custom_jvp(lambda x: x)
    pushed.defjvp(lambda x, t: (x[0], wb.callback(np.negative, t[0], t[0])))
    x = normal(3)
    close(wb.sparse_jacobian(lambda x: 2 * clipped(x))(x), np.eye(3))
    close(wb.sparse_jacobian(lambda x: np.sum(pushed(x)))(x), -np.ones(3))


def test_a_rule_may_make_a_hessian_unsymmetric():
    swirl = wb.custom_vjp(np.sum)
    swirl.defvjp(lambda x: (np.sum(x), x), lambda x, g: (g * np.roll(x, 1),))
    close(wb.sparse_hessian(lambda x: swirl(x))(normal(4)), np.roll(np.eye(4), 1, 0))


def test_a_callback_runs_once_in_each_call():
    seen = []

    def f(x):
        wb.callback(seen.append, None, wb.stop_gradient(x[0]))
        return arrow(x)

    jacobian = wb.sparse_jacobian(f)
    for x in normal(2, N):
        close(jacobian(x), wb.jacfwd(arrow)(x))
    assert seen == list(normal(2, N)[:, 0])


def test_under_other_transforms_the_matrix_is_traced():
    def by(jacobian):
        return lambda x, a: np.sum(np.sin(jacobian(lambda x: a @ bratu(x))(x) @ x))

    sparse, dense, xs = by(wb.sparse_jacobian), by(wb.jacfwd), normal(2, N)
    for transform, x in ((wb.jit, xs[0]), (wb.grad, xs[0]), (lambda f: wb.grad(f, 1), xs[0])):
        assert_allclose(transform(sparse)(x, BAND), transform(dense)(x, BAND))
    assert_allclose(*(wb.vmap(f, (0, None))(xs, BAND) for f in (sparse, dense)))
    close(wb.jit(wb.sparse_jacobian(bratu))(xs[0]), wb.jacfwd(bratu)(xs[0]))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: wb.sparse_hessian(np.sin)(np.ones(2)), NonScalarError, "needs a scalar"),
        (lambda: wb.sparse_jacobian(np.abs)(np.ones(2, complex)), UnsupportedError, "real"),
        (lambda: wb.sparse_jacobian(lambda x: 1j * x)(np.ones(2)), UnsupportedError, "real"),
        (lambda: wb.sparse_jacobian(np.sin)(), ValueError, "position"),
        (lambda: wb.sparse_jacobian(np.ones(2)), TypeError, "needs a function"),
        (
            lambda: wb.sparse_jacobian(lambda x: wb.callback(np.sin, x, x))(1.0),
            ModeError,
            "callback",
        ),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_importing_workbench_loads_neither_sparse_matrices_nor_numba():
    code = """if True:
        import sys, scipy.linalg  # In SciPy 1.15, that itself loads scipy.sparse.
        before = set(sys.modules)
        import workbench
        sys.exit(bool({"scipy.sparse", "numba"} & (set(sys.modules) - before)))"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_large_grid_has_the_entries_of_its_closed_form():
    x = normal(100_000)
    side = np.ones(x.size - 1)
    due = scipy.sparse.diags_array([side, np.exp(x) / 2 - 2, side], offsets=[-1, 0, 1])
    assert abs(wb.sparse_jacobian(bratu)(x) - due).max() < 1e-12
