"""Linear algebra where textbook formulas fail: singular, repeated, deficient, empty and huge."""

import itertools

import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose

import workbench as wb
from tests.harness import assert_same, check_derivatives, normal
from workbench.core.errors import ShapeError

FIRST = {
    "reverse": wb.grad,
    "forward": wb.jacfwd,
    "vmap": lambda f: lambda x: wb.vmap(wb.grad(f))(np.stack([x, x]))[1],
    "jit": lambda f: wb.jit(wb.grad(f)),
}
PAIRS = list(itertools.product((wb.jacfwd, wb.jacrev), repeat=2))
EYE, G = np.eye(3), normal(3, 3, seed=5)
ROTATION = la.qr(normal(3, 3)).Q


def turned(*values):
    """A symmetric matrix with these eigenvalues, to rounding."""
    return ROTATION * values @ ROTATION.T


def symmetric(a):
    return (a + a.T) / 2


def has_gradient(f, x, want, atol=1e-11):
    for mode, gradient in FIRST.items():
        assert_allclose(gradient(f)(x), want, 1e-9, atol, equal_nan=False, err_msg=mode)


def has_hessian(f, x, want, atol=1e-11):
    for outer, inner in PAIRS:
        assert_allclose(outer(inner(f))(x), want, 1e-9, atol, equal_nan=False)


def has_no_gradient(f, x):
    for mode, gradient in FIRST.items():
        assert np.isnan(gradient(f)(x)).any(), mode


def hessian_of(f, x):
    return wb.jacfwd(wb.grad(f))(x)


def differences(f, a, h=1e-5):
    """Central differences in each single entry."""
    steps = h * np.eye(a.size).reshape(-1, *a.shape)
    slopes = np.array([(f(a + step) - f(a - step)) / (2 * h) for step in steps])
    return slopes.reshape(a.shape + slopes.shape[1:])


def leibniz(a):
    """The determinant as a polynomial, which needs no rule of its own."""
    terms = 0.0
    for columns in itertools.permutations(range(len(a))):
        term = (-1.0) ** sum(i > j for i, j in itertools.combinations(columns, 2))
        for row, column in enumerate(columns):
            term = term * a[row, column]
        terms = terms + term
    return terms


SINGULAR = {
    "rank 2": np.array([[2.0, -1.0, 1.0], [4.0, -2.0, 2.0], [0.0, 3.0, 5.0]]),
    "rank 2 to rounding": turned(0, 1, -2),
    "nearly rank 2": turned(1e-13, 1, -2),
    "rank 1": np.outer([1.0, 2.0, -1.0], [3.0, 0.0, 1.0]),
    "nilpotent": np.eye(3, k=1),
    "zero": np.zeros((3, 3)),
    "zero, 1 by 1": np.zeros((1, 1)),
    "identity": EYE,
}


@pytest.mark.parametrize("a", SINGULAR.values(), ids=SINGULAR)
def test_det_is_a_polynomial(a):
    has_gradient(la.det, a, wb.grad(leibniz)(a))
    has_hessian(la.det, a, hessian_of(leibniz, a))


@pytest.mark.parametrize("rank", range(5))
def test_det_to_the_fifth_order(rank):
    a = normal(4, rank) @ normal(rank, 4, seed=1)
    ours, polynomial = la.det, leibniz
    for order in range(5):
        v = normal(4, 4, seed=order)

        def along(f, v=v, reverse=(order + rank) % 2):
            if reverse:
                return lambda x: np.sum(wb.grad(f)(x) * v)
            return lambda x: wb.jvp(f, (x,), (v,))[1]

        ours, polynomial = along(ours), along(polynomial)
        assert ours(a) == pytest.approx(polynomial(a), rel=1e-9, abs=1e-10)


def test_det_of_a_badly_scaled_matrix_is_right_in_every_entry():
    a = G * np.array([[1e-150], [1.0], [1e120]]) * [1e9, 1e-9, 1.0]
    has_gradient(la.det, a, wb.grad(leibniz)(a), atol=0)
    tiny = np.diag([1e-120] * 3)  # The determinant underflows, but its cofactors do not.
    has_gradient(la.det, tiny, 1e-240 * EYE, atol=0)


def test_one_singular_matrix_does_not_spoil_a_stack():
    stack = np.stack([SINGULAR["rank 2"], G])
    has_gradient(lambda a: la.det(a).sum(), stack, [wb.grad(leibniz)(a) for a in stack])
    slopes = wb.grad(lambda a: la.slogdet(a).logabsdet.sum())(stack)
    assert np.isnan(slopes[0]).all()
    assert_allclose(slopes[1], la.inv(G).T)
    with wb.config(strong_zero=True):
        has_gradient(lambda a: la.slogdet(a).logabsdet[1], stack, [0 * G, la.inv(G).T])


def test_solve_at_the_identity():
    b, c = G[:2]

    def series(a):  # The inverse of I - E is I + E + E² + ...
        e = EYE - a
        return c @ (EYE + e + e @ e) @ b

    for f in (lambda a: c @ la.solve(a, b), lambda a: c @ la.pinv(a) @ b):
        has_gradient(f, EYE, -np.outer(c, b))
        has_hessian(f, EYE, hessian_of(series, EYE))


@pytest.mark.parametrize(
    ("f", "unread"),
    [
        (la.cholesky, np.triu),
        (lambda a: la.cholesky(a, upper=True), np.tril),
        (lambda a: la.eigh(a).eigenvectors, np.triu),
        (lambda a: la.eigvalsh(a, "U"), np.tril),
    ],
)
def test_the_triangle_that_is_not_read_has_no_slope(f, unread):
    a = turned(1, 2, 4)
    want = differences(lambda a: np.sum(f(a) * G), a)
    has_gradient(lambda a: np.sum(f(a) * G), a, want, atol=1e-7)
    assert not (unread(wb.grad(lambda a: np.sum(f(a) * G))(a)) * (1 - EYE)).any()


REPEATED = {"identity": EYE, "exact": np.diag([2.0, 2.0, 5.0]), "rounded": turned(2, 2, 5)}
repeated = pytest.mark.parametrize("a", REPEATED.values(), ids=REPEATED)
VALUES = {
    "eigvalsh": lambda a: la.eigvalsh(symmetric(a)),
    "eigh": lambda a: la.eigh(symmetric(a)).eigenvalues,
    "svdvals": la.svdvals,
    "svd": lambda a: la.svd(a).S,
}
values = pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)


@repeated
@values
def test_symmetric_functions_of_repeated_values(values, a):
    has_gradient(lambda a: np.sum(values(a) ** 4), a, 4 * a @ a @ a)


@repeated
@values
def test_second_derivatives_at_repeated_values_are_nan_and_never_wrong(values, a):
    # The slope in the repeated values is zero here, which must not pass for their being unused.
    def f(x):
        return np.sum((values(x) - np.min(la.eigvalsh(a))) ** 2)

    for outer, inner in PAIRS:
        assert np.isnan(outer(inner(f))(a)).any()


@pytest.mark.parametrize("a", [np.diag([0.0, 0.0, 5.0]), turned(0, 0, 5), turned(2, 2, 5)])
@pytest.mark.parametrize(
    "top", [lambda a: la.eigh(symmetric(a)).eigenvectors[:, -1], lambda a: la.svd(a).U[:, 0]]
)
def test_a_simple_vector_beside_repeated_ones(top, a):
    def f(a):
        return (top(a) @ G[0]) ** 2

    has_gradient(f, a, differences(f, a), atol=1e-8)


@values
def test_strong_zero_rescues_the_hessian_of_a_simple_value_beside_repeated_ones(values):
    def f(a):
        return np.max(values(a))

    a = turned(2, 2, 5)
    with wb.config(strong_zero=True):
        has_hessian(f, a, differences(wb.grad(f), a), atol=1e-8)


def through_eigh(function):
    def f(a):
        w, v = la.eigh(symmetric(a))
        return np.sum(v * function(w) @ v.T * G)

    return f


def through_svd(a):
    u, s, vh = la.svd(a, full_matrices=False)
    return np.sum(u * s @ vh * G[:, : a.shape[1]])


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (lambda a: la.eigh(a).eigenvectors[0, 0], turned(2, 2, 5)),
        (lambda a: la.eigh(a).eigenvectors[0, 0], EYE),
        (lambda a: la.svd(a).U[0, 1], EYE),
        (lambda a: la.qr(a).Q[0, 0], 0 * EYE),
        (through_eigh(np.exp), EYE),
        (through_eigh(np.exp), turned(2, 2, 5)),
        (through_eigh(np.log), EYE),  # The cotangent of the vectors is zero by accident.
        (through_svd, ROTATION),
        (through_svd, np.diag([1.0, 0.0, 0.0])[:, :2]),
        (lambda a: la.svd(a).U[0, -1], normal(5, 3)),
        (lambda a: la.svd(a).Vh[-1, 0], normal(3, 5)),
        (lambda a: la.qr(a, "complete").Q[0, -1], normal(5, 3)),
        (lambda a: la.qr(a).Q[0, 1], normal(4, 1) * [1.0, 3.0, 0.0]),
        (lambda a: la.cond(a, 1), SINGULAR["rank 2"]),
    ],
)
def test_what_is_arbitrary_has_no_finite_derivative(f, a):
    has_no_gradient(f, a)


def test_a_square_svd_passes_smoothly_through_one_zero():
    has_gradient(through_svd, np.diag([2.0, 1.0, 0.0]), G)
    has_gradient(through_svd, turned(2, 1, 0), G)


def test_the_null_vector_of_a_deficient_tall_matrix():
    def f(p):
        return np.square(la.svd(normal(5, 2) @ p).Vh[-1] @ G[0])

    def exact(p):
        null = np.cross(*p)
        return np.square(null @ G[0]) / (null @ null)

    has_gradient(f, G[1:], wb.grad(exact)(G[1:]))


def test_the_columns_of_q_before_a_dependent_one():
    a = normal(4, 1) * [1.0, 3.0, 0.0]

    def exact(a):
        return np.square(a[0, 0]) / (a[:, 0] @ a[:, 0])

    has_gradient(lambda a: la.qr(a).Q[0, 0] ** 2, a, wb.grad(exact)(a))
    has_gradient(lambda a: np.sum(np.matmul(*la.qr(a)) * G), turned(0, 1, 2), G)


@pytest.mark.parametrize("rcond", [1e-15, 1e-5])
@pytest.mark.parametrize(("rows", "columns"), [(4, 3), (3, 4), (3, 3)])
def test_least_squares_at_constant_rank(rows, columns, rcond):
    left, right, b = normal(rows, 2), normal(2, columns), normal(rows)

    def exact(left, right):
        return right.T @ la.solve(right @ right.T, la.solve(left.T @ left, left.T @ b))

    for f in (
        lambda left, right: la.pinv(left @ right, rcond) @ b,
        lambda left, right: la.lstsq(left @ right, b, rcond)[0],
    ):
        for outer, inner in PAIRS:
            got, want = (outer(inner(g, (0, 1)), (0, 1))(left, right) for g in (f, exact))
            assert_same(got, want, 1e-8)
        assert_same(*(wb.jacrev(g, (0, 1))(left, right) for g in (f, exact)), 1e-9)


@pytest.mark.parametrize("a", [turned(3, 3, 0.5), turned(3, 0.5, 0.5), turned(3, 3, 0), 3 * EYE])
def test_a_cutoff_is_smooth_where_singular_values_tie(a):
    check_derivatives(lambda a: la.pinv(a, 0.4), [a])


def test_lstsq_of_a_deficient_matrix_has_residuals_only_where_its_rank_is_hidden():
    a, b = normal(4, 1) * [1.0, 2.0, 0.0], normal(4)
    x, residuals, rank, s = la.lstsq(a, b)
    got = wb.vjp(lambda a: (0.0, la.lstsq(a, b)), a, has_aux=True)[2]
    assert_same(got, (x, residuals, rank, s))
    assert_same(wb.jit(la.lstsq)(a, b), (x, residuals, rank, s))
    assert_same(wb.vmap(la.lstsq)(a[None], b[None])[1], [[np.sum((a @ x - b) ** 2)]] * np.ones(1))


ORDERS = [None, 1, 2, 3, 0.5, -1, np.inf, -np.inf]


@pytest.mark.parametrize("order", ORDERS)
def test_vector_norms_are_flat_at_zero(order):
    has_gradient(lambda x: la.norm(x, order), np.zeros(3), np.zeros(3))


@pytest.mark.parametrize("order", ["fro", "nuc", 1, -1, 2, -2, np.inf])
def test_matrix_norms_are_flat_at_zero(order):
    has_gradient(lambda x: la.norm(x, order), 0 * EYE, 0 * EYE)


def test_the_nuclear_norm_is_flat_in_a_singular_value_of_zero():
    has_gradient(lambda x: la.norm(x, "nuc"), np.diag([0.0, 1, -2]), np.diag([0, 1, -1]))


def test_tied_singular_values_share_the_spectral_norm():
    has_gradient(lambda x: la.norm(x, 2), EYE, EYE / 3)


@pytest.mark.parametrize("order", [None, 3, 40, -2])
@pytest.mark.parametrize("scale", [1e-200, 1e-120, 1e120, 1e200])
def test_norms_neither_overflow_nor_underflow(order, scale):
    def f(x):
        return la.norm(x, order)

    x = np.array([3.0, -4.0, 3.5])
    assert wb.value_and_grad(f)(scale * x)[0] == pytest.approx(scale * f(x), rel=1e-12, abs=0)
    has_gradient(f, scale * x, wb.grad(f)(x))


@pytest.mark.parametrize("order", [None, 3])
@pytest.mark.parametrize("scale", [1e-120, 1e120])
def test_hessians_of_norms_far_from_one(order, scale):
    def f(x):
        return la.norm(x, order)

    has_hessian(f, scale * G[0], hessian_of(f, G[0]) / scale, atol=0)


def test_norms_in_float32_do_not_overflow():
    has_gradient(la.norm, np.float32([2**100, 0]), [1, 0])


OF_SQUARE = [la.inv, la.det, la.slogdet, la.cholesky, la.eigh, la.eigvalsh]
OF_SQUARE += [lambda a: la.solve(a, a), lambda a: la.matrix_power(a, -2)]
OF_ANY = [la.svd, la.svdvals, la.qr, lambda a: la.qr(a, "complete"), la.pinv, la.matrix_norm]
OF_ANY += [lambda a: la.pinv(a, 0.1), lambda a: la.matrix_norm(a, ord="nuc")]


@pytest.mark.parametrize(
    ("f", "shape"),
    [
        *itertools.product(OF_SQUARE, [(0, 0), (0, 3, 3)]),
        *itertools.product(OF_ANY, [(0, 3), (3, 0), (0, 3, 3)]),
        *itertools.product([lambda a: la.lstsq(a, np.ones(len(a)))], [(0, 3), (3, 0)]),
    ],
)
def test_empty_matrices(f, shape):
    a = np.zeros(shape)
    assert_same(wb.jit(f)(a), f(a))
    has_gradient(lambda a: sum(np.sum(y) for y in wb.tree_leaves(f(a))), a, a)


@pytest.mark.parametrize("order", [None, 0, 1, 3])
def test_the_norm_of_nothing(order):
    assert_same(wb.jit(lambda x: la.norm(x, order, 1))(np.zeros((2, 0))), np.zeros(2))


@pytest.mark.parametrize("f", [*OF_SQUARE, *OF_ANY, la.norm, la.cond, la.matrix_rank])
def test_integers_and_the_types_of_results(f):
    a = np.array([[4, 1, 0], [1, 3, -1], [0, -1, 6]], np.int16)
    got, want = wb.jit(f)(a), f(a)
    assert_same(got, want)
    assert type(got) is type(want)


TRANSFORMS = [wb.jacrev, wb.jacfwd, wb.jit, lambda f: lambda a: wb.vmap(f)(a[None])]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("f", "words"),
    [
        (la.inv, "singular"),
        (lambda a: la.solve(a, G), "singular"),
        (lambda a: la.matrix_power(a, -1), "singular"),
        (la.cholesky, "not positive definite"),
    ],
)
def test_a_matrix_that_cannot_be_factorised(transform, f, words):
    with pytest.raises(la.LinAlgError, match=words) as caught:
        transform(f)(np.ones((3, 3)))
    assert isinstance(caught.value, wb.WorkbenchError)
    assert __file__ in str(caught.value)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("f", "shape"),
    [
        *itertools.product(OF_SQUARE, [(2, 3), (3,)]),
        *itertools.product([*OF_ANY, la.cond], [(3,)]),
        (lambda a: la.solve(a, np.ones(2)), (3, 3)),
        (lambda a: la.solve(a, 1.0), (3, 3)),
        (lambda a: la.solve(a, np.ones((4, 3, 3))), (2, 3, 3)),
        (lambda a: la.lstsq(a, np.ones(2)), (3, 3)),
        (lambda a: la.lstsq(a, np.ones(3)), (2, 3, 3)),
        (lambda a: la.svd(a, hermitian=True), (2, 3)),
        (lambda a: la.norm(a, 2), (2, 3, 3)),
        (lambda a: la.cond(a, 1), (2, 3)),
        (la.tensorinv, (2, 3, 3)),
    ],
)
def test_shapes_that_do_not_fit(transform, f, shape):
    with pytest.raises(ShapeError):
        transform(f)(np.ones(shape))


@pytest.mark.parametrize(
    "f",
    [
        lambda a: la.qr(a, "raw"),
        lambda a: la.eigh(a, "both"),
        lambda a: la.norm(a, 3),
        lambda a: la.norm(a[0], "fro"),
        lambda a: la.pinv(a, 0.1, rtol=0.1),
        lambda a: la.matrix_rank(a, 0.1, rtol=0.1),
        lambda a: la.matrix_power(a, 0.5),
    ],
)
def test_no_argument_is_ignored(f):
    with pytest.raises(wb.WorkbenchError):
        wb.jacrev(f)(G)


def _logarithm(a):
    w, v = np.linalg.eigh(a)
    return (v * np.log(w) @ v.T)[1, 0]


def _rebuilt(a):
    u, s, vh = np.linalg.svd(a)
    return (u * (s - 1) @ vh)[1, 0]


@pytest.mark.parametrize("f", [_logarithm, _rebuilt])
def test_a_cotangent_that_is_zero_by_accident_gives_no_wrong_zero(f):
    gradients = [
        wb.grad(f),
        wb.jit(wb.grad(f)),
        wb.grad(lambda a: wb.checkpointed(f, a)),
        wb.grad(lambda a: wb.vmap(wb.jit(f))(a[None])[0]),
    ]
    for gradient in gradients:
        assert np.isnan(gradient(np.eye(2))[1, 0])


def test_strong_zero_frees_a_leading_pair_beside_ties():
    def top(a):
        w, v = np.linalg.eigh(a)
        return w[-1] * v[1, -1] * v[2, -1]

    with wb.config(strong_zero=True):
        wb.check_grads(top, np.diag([1.0, 1.0, 3.0]), order=1)
