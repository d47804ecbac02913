"""On random shapes, stacks and dtypes, `numpy.linalg` gives NumPy's values and their slopes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import linalg as la

import workbench as wb
from tests.harness import assert_same, normal

seeded = settings(max_examples=25, derandomize=True, deadline=None, database=None)
SIZES, STACKS = st.integers(1, 6), st.sampled_from([(), (), (2,), (1, 2)])


def follows_numpy(f, a):
    for x in (a, a.astype(np.float32)):
        got = wb.vjp(lambda x: (0.0, f(x)), x, has_aux=True)[2]
        assert_same(got, f(x), 1e-4 if x.dtype == np.float32 else 1e-9)

    def scalar(x):
        return sum(np.sum(y * normal(*np.shape(y), seed=1)) for y in wb.tree_leaves(f(x)))

    v = normal(*a.shape, seed=2)
    want = pytest.approx((scalar(a + 1e-6 * v) - scalar(a - 1e-6 * v)) / 2e-6, rel=1e-5, abs=1e-6)
    assert wb.jvp(scalar, (a,), (v,))[1] == want
    assert np.sum(wb.grad(scalar)(a) * v) == want


def first_matrix(a):
    return a[(0,) * (a.ndim - 2)]


OF_ANY = {
    "svd": lambda a: la.svd(a, full_matrices=abs(a.shape[-1] - a.shape[-2]) < 2),
    "svdvals": la.svdvals,
    "qr": lambda a: la.qr(a, "complete" if a.shape[-2] < a.shape[-1] + 2 else "reduced"),
    "pinv": la.pinv,
    "pinv with a cutoff": lambda a: la.pinv(a, 0.4),
    "lstsq": lambda a: la.lstsq(first_matrix(a), np.sin(first_matrix(a))),
    "lstsq with a cutoff": lambda a: la.lstsq(first_matrix(a), np.sin(first_matrix(a)), 0.4),
    "lstsq in b alone": lambda b: la.lstsq(normal(b.shape[-2], 2, seed=3), first_matrix(b)),
    "cond": la.cond,
    "matrix_rank": la.matrix_rank,
}
OF_SQUARE = {
    "solve": lambda a: la.solve(first_matrix(a), np.cos(a)),
    "solve for a vector": lambda a: la.solve(a, first_matrix(a)[0]),
    "inv": la.inv,
    "det": la.det,
    "slogdet": la.slogdet,
    "cholesky": lambda a: la.cholesky(a + 9 * np.eye(a.shape[-1], dtype=a.dtype), upper=True),
    "eigh": lambda a: la.eigh(a, "U"),
    "svd": lambda a: la.svd(a, hermitian=True),
    "pinv": lambda a: la.pinv(a, 0.4, hermitian=True),
    "matrix_power": lambda a: la.matrix_power(a, -3),
    "cond": lambda a: la.cond(a, np.inf),
}


@pytest.mark.parametrize("name", OF_ANY)
@seeded
@given(STACKS, SIZES, SIZES)
def test_matrices_of_any_shape(name, stack, rows, columns):
    follows_numpy(OF_ANY[name], normal(*stack, rows, columns))


@pytest.mark.parametrize("name", OF_SQUARE)
@seeded
@given(STACKS, SIZES)
def test_square_matrices(name, stack, size):
    follows_numpy(OF_SQUARE[name], normal(*stack, size, size))


AXIS = st.integers(-2, 1)


@settings(seeded, max_examples=400)
@given(
    st.sampled_from([la.norm, la.vector_norm]),
    st.lists(st.integers(1, 3), max_size=3),
    st.sampled_from([None, "fro", "nuc", 0, 1, -1, 2, -2, 2.5, np.inf, -np.inf]),
    st.none() | AXIS | st.tuples(AXIS, AXIS),
    st.booleans(),
)
def test_norms(norm, shape, order, axis, keepdims):
    def f(x):
        return norm(x, ord=order, axis=axis, keepdims=keepdims)

    x = np.asarray(normal(*shape))
    try:
        f(x)
    except (ValueError, IndexError):
        with pytest.raises(wb.WorkbenchError):
            wb.jacrev(f)(x)
    else:
        follows_numpy(f, x)
