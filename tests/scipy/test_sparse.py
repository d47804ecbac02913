"""Sparse matrices with traced numbers, and SciPy's own beside traced arrays."""

import copy
import gc
import warnings

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from numpy.testing import assert_allclose
from workbench.scipy.sparse.linalg import cg, spsolve

import workbench as wb
import workbench.scipy as drop_in
from tests.harness import assert_same, between, complex_normal, normal, peak_memory
from workbench.scipy import sparse

ROWS, COLUMNS = np.array([0, 1, 2, 0, 2, 0]), np.array([0, 1, 2, 2, 1, 0])
DENSE, X = np.array([[4.0, 0, 1], [0, 5, 0], [2, 0, 6]]), between(0.5, 2, 6)
FLAT = [f"{format}_{kind}" for format in ("csr", "csc", "coo") for kind in ("array", "matrix")]
EVERY = FLAT + [f"{x}_{kind}" for x in ("dia", "bsr", "lil", "dok") for kind in ("array", "matrix")]


def program(text, name="csr_array"):
    """In `text`, A is traced, S is SciPy's own, and v, V and s are dense and traced."""

    def f(sp, x):
        kind, S = getattr(sp.sparse, name), getattr(scipy.sparse, name)(DENSE)
        A = kind((x, (ROWS, COLUMNS)), shape=(3, 3)) if name in FLAT else None
        names = {"A": A, "S": S, "x": x, "v": x[:3], "V": x.reshape(3, 2), "s": x[0], "D": DENSE}
        free = np.array([True, False, True])
        return eval(text, names | {"np": np, "sp": sp.sparse, "free": free, "copy": copy})

    return f


def dense(y):
    return y.toarray() if scipy.sparse.issparse(y) else y


def check(f, x=X, transforms=False):
    """The value, class and derivative are SciPy's. The operators have been through the harness."""
    want, v = f(scipy, x), normal(6)
    got, tangent = wb.jvp(lambda x: f(drop_in, x), (x,), (v,))
    assert type(got) is type(want)
    assert_same(dense(got), dense(want))
    slope = (dense(f(scipy, x + 1e-6 * v)) - dense(f(scipy, x - 1e-6 * v))) / 2e-6
    assert_allclose(dense(tangent), slope, atol=1e-6)
    if transforms:
        assert_same(dense(wb.jit(lambda x: f(drop_in, x))(x)), dense(want))
        assert_same(wb.vmap(lambda x: dense(f(drop_in, x)))(np.stack([x, x]))[1], dense(want))
        gradient = wb.grad(lambda x: np.sum(dense(f(drop_in, x))))(x)
        assert_allclose(gradient @ v, np.sum(slope), atol=1e-6)


@pytest.mark.parametrize("name", EVERY)
def test_scipys_matrix_with_a_traced_array(name):
    for text in "S@v v@S S@V V.T@S S@V[:,:1] S.dot(v) S.dot(s) S*v v*S S*s s*S S.T@v".split():
        check(program(text, name), transforms=name == "csr_array")
    check(program("(S / s).toarray()", name))


@pytest.mark.parametrize("name", FLAT)
def test_arithmetic_and_methods(name):
    for text in (
        "A A+A A+S S+A A-S S-A -A A.T A@A A@S S@A A*A A*S S*A A@v v@A A@V D@A A@D A*v v*A A*2 2*A "
        "s*A A/s np.float64(2)*A A**2 A.power(3) abs(-A) sum([A,A]) A.dot(v) A.multiply(S) "
        "A.multiply(v) A.multiply(V[:,:1]) A.tocsr() A.tocsc() A.tocoo() A.toarray() A.copy() "
        "A.diagonal() A.diagonal(-1) A.trace() A.sum() np.sum(A) A.mean() A.data A.nnz*s "
        "A.asformat('dia') A.transpose() A.conj() copy.deepcopy(A) A+sp.eye(3) sp.eye_array(3)@A"
    ).split():
        check(program(text, name))


@pytest.mark.parametrize(
    "text",
    [
        "A[free][:, free]",
        "A[1:, :2]",
        "A.tocsc()[np.ix_([2, 0, 0], [0, 1])]",
        "A[0, 0] + A[1, 0]",
        "A[[0, 1], [2, 1]]",
        "A.sum(axis=0) * A.mean(axis=-1)",
        "(A + D) - (v - A) + (S + v) * (S - v)",
        "A / v",
        "A.tocoo().data * A.tocoo().row + A.indices",
        "sp.csr_array((x[:5], S.indices, S.indptr))",
        "sp.csc_array((x, [2, 0, 2, 1, 1, 0], [0, 3, 4, 6]), shape=(3, 3)) @ A",
        "sp.csr_array(([s, 2.0, s**2], ([0, 0, 1], [1, 1, 0])))",
        "sp.csr_array((x[:0], ([], [])), shape=(3, 3)) @ A + A",
        "sp.csc_array(V)",
        "sp.kron(A[:2], S, format='csr')",
        "sp.diags_array(v)",
        "sp.diags_array([s, -2.0, s], offsets=[-1, 0, 1], shape=(4, 5), format='csc')",
        "sp.diags_array(V.T, offsets=[0, 1], shape=(3, 4)).T @ A",
        "sp.diags([v, v[1:]], [0, -1]) * v",
        "sp.block_array([[A, V], [V.T, None]], format='csr')",
        "sp.linalg.spsolve(A + S, V[:, :1])",
        "sp.linalg.spsolve((A + S).T, V, permc_spec='NATURAL')",
        "sp.linalg.spsolve(S, A[:, [0]])",
        "sp.linalg.cg(S + S.T, v, x0=v, atol=1e-12, rtol=0)[0]",
        "sp.linalg.cg(s * (D + D.T), D[0], 'Mb', rtol=1e-12, M=np.eye(3))[0]",
        "sp.linalg.cg(S + S.T, v, rtol=1e-12, M=sp.linalg.aslinearoperator(np.eye(3)))[0]",
    ],
)
def test_under_every_transform(text):
    check(program(text), transforms=True)


@pytest.mark.parametrize("text", ["S @ v", "A @ A.T.conj() @ v", "(1j * A).real", "A / 2"])
@pytest.mark.parametrize("x", [X.astype(np.float32), complex_normal(6), np.arange(1, 7)])
def test_dtypes(text, x):
    f = program(text)
    assert_same(dense(wb.jit(lambda x: f(drop_in, x))(x)), dense(f(scipy, x)))


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("A.tolil()", "csr_array", "tolil has no rule"),
        ("A.max()", "csr_array", "wb.callback"),
        ("A[0]", "csr_array", "one axis"),
        ("np.dot(S, v)", "csr_array", "Write @"),
        ("A + 1", "csr_array", "eye_array"),
        ("S + s", "csr_array", "eye_array"),
        ("A > 0", "csr_array", "no rule"),
        ("1 / A", "csr_array", "Division"),
        ("A @ x", "csr_array", r"\(3, 3\) and \(6,\)"),
        ("S @ s", "csr_array", "product"),
        ("A + A[:2]", "csr_array", "same shape"),
        ("A.sum(axis=0)", "csr_matrix", "np.matrix"),
        ("A.todense()", "csr_matrix", "toarray"),
        ("sp.diags(v).data", "csr_array", "tocsr"),
        ("A.__setitem__((0, 0), 1)", "csr_array", "written into"),
        ("sp.linalg.eigsh(A)", "csr_array", "wb.callback"),
        ("sp.linalg.spsolve(A, x)", "csr_array", "square"),
        ("sp.linalg.spsolve(A, S)", "csr_array", "toarray"),
        ("sp.linalg.cg(A, v, callback=print)", "csr_array", "callback"),
        ("sp.linalg.cg(sp.linalg.aslinearoperator(S), v)", "csr_array", "LinearOperator"),
    ],
)
def test_what_is_refused(text, name, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.vjp(lambda x: program(text, name)(drop_in, x), X)


def test_classes_are_scipys_own():
    class Mine(sparse.csr_array):
        pass

    A = sparse.csr_array(DENSE)
    assert type(A) is scipy.sparse.csr_array
    assert isinstance(A, sparse.csr_array) and not isinstance(A, sparse.csc_array)
    assert type(Mine(DENSE)) is Mine and isinstance(Mine(DENSE), sparse.csr_array)

    def f(s):
        assert scipy.sparse.issparse(s * A)
        assert isinstance(s * A, scipy.sparse.csr_array) and isinstance(s * A, sparse.csr_array)
        return s

    wb.grad(f)(1.0)


def test_writes_into_the_data():
    def f(sp, x):
        A, B = sp.sparse.csr_array((x, (ROWS, COLUMNS))), sp.sparse.csr_array(DENSE)
        flipped = A.T
        A *= x[0]
        A.data[1] = 3.0
        B.data = x[:5]
        return flipped @ (B @ x[:3])

    check(f, transforms=True)


@pytest.mark.parametrize("name", ["csr_array", "coo_matrix", "dia_array", "lil_array"])
def test_jit_sees_a_captured_matrix_change(name):
    A, v = getattr(scipy.sparse, name)(DENSE), X[:3]
    f = wb.jit(wb.grad(lambda v: np.sum((A @ v) ** 2)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It tells of the traces.
        for step in range(4):
            assert_same(f(v), 2 * (A.T @ (A @ v)))
            A.data[0] = [step + 1.0, 1.0] if name == "lil_array" else step + 1.0


@pytest.mark.parametrize("name", ["csr_array", "coo_matrix", "dia_array"])
def test_a_matrix_as_an_argument(name):
    kind, v, traces = getattr(scipy.sparse, name), X[:3], []

    def loss(v, A):
        traces.append(1)
        return np.sum((A @ v) ** 2)

    f, matrices = wb.jit(wb.grad(loss)), [DENSE, 2 * DENSE, 3 * DENSE, DENSE.T]
    for matrix in matrices:
        assert_same(f(v, kind(matrix)), 2 * matrix.T @ matrix @ v)
    assert len(traces) == 1  # The transpose has the same pattern.
    A, want = kind(np.triu(DENSE)), 2 * np.triu(DENSE).T @ np.triu(DENSE) @ v
    assert_same(f(v, A), want)
    assert_same(wb.grad(wb.jit(loss))(v, A), want)
    assert_same(wb.grad(lambda v: 1 * wb.jit(loss)(v, A))(v), want)
    assert_same(wb.vmap(wb.grad(loss), (0, None))(v[None], A)[0], want)
    assert_same(wb.jit(lambda v, A: v * A.sum())(v, wb.Const(A)), 16 * v)
    with pytest.raises(wb.WorkbenchError, match=r"pass its \.data"):
        wb.grad(loss, 1)(v, A)


@pytest.mark.parametrize("write", ["A *= 2", "A.data[0] = 1", "A.data = 2 * A.data"])
def test_a_write_into_an_argument_of_jit_is_refused(write):
    with pytest.raises(wb.WorkbenchError, match=r"A = A\.copy\(\)"):
        wb.jit(lambda A: exec(write, {"A": A}))(scipy.sparse.csr_array(DENSE))


def test_indices_as_arguments_of_jit():
    f = wb.jit(lambda x, rows, n: sparse.csr_array((x, (rows, COLUMNS)), shape=(n, 3)).toarray())
    for rows, n in [(ROWS, 3), (ROWS[::-1], 3), (ROWS, 4)]:
        want = scipy.sparse.csr_array((X, (rows, COLUMNS)), shape=(n, 3))
        assert_same(f(X, rows, n), want.toarray())


def springs(k, ground=1.0):
    e = np.arange(len(k))
    places = np.r_[e, e, e + 1, e + 1, 0], np.r_[e, e + 1, e, e + 1, 0]
    return sparse.csr_array((np.concatenate([k, -k, -k, k, ground * k[:1]]), places))


def compliance(solve):
    return lambda k: solve(springs(k), np.eye(1, len(k) + 1, len(k))[0])[-1]


def by_cg(A, b):
    return cg(A, b, rtol=1e-13)[0]


@pytest.mark.parametrize("solve", [spsolve, by_cg])
def test_third_derivative_and_loops(solve):
    # In series the compliances add up: 2 / k₀ + 1 / k₁ + ...
    f = compliance(solve)
    third = wb.jacfwd(wb.jacrev(wb.grad(f)))(X)
    assert_allclose(np.einsum("iii->i", third), -6 * np.r_[2, np.ones(5)] / X**4)

    def looped(k):
        return wb.scan(lambda total, scale: (total + f(scale * k), None), 0.0, np.r_[1.0, 2.0])[0]

    assert_allclose(wb.jit(wb.grad(looped))(X), -1.5 * np.r_[2, np.ones(5)] / X**2)


@pytest.mark.parametrize("derivative", [wb.grad, wb.jacfwd, lambda f: wb.jit(wb.grad(f))])
@pytest.mark.parametrize("k", [np.ones(6), between(0.5, 2, 40)], ids=["exactly", "by rounding"])
def test_a_singular_matrix(derivative, k):
    with pytest.warns(UserWarning, match="singular"):
        slopes = derivative(lambda k: spsolve(springs(k, 0.0), np.ones(len(k) + 1))[0])(k)
    assert np.isnan(slopes).all()


@pytest.mark.parametrize("derivative", [wb.grad, wb.jacfwd, lambda f: wb.jit(wb.grad(f))])
def test_cg_that_did_not_converge(derivative):
    b = normal(7)
    got, want = wb.jit(lambda k: cg(springs(k), b, maxiter=2))(X), cg(springs(X), b, maxiter=2)
    assert_same(got, want)
    assert np.isnan(derivative(lambda k: cg(springs(k), b, maxiter=2)[0][0])(X)).all()
    assert np.isnan(derivative(lambda b: cg(springs(X), b, maxiter=2)[0][0])(b)).all()


def test_cg_with_a_singular_matrix_and_a_solution():
    b = normal(7) - normal(7).mean()
    with pytest.warns(UserWarning, match="did not converge"):
        assert np.isnan(wb.grad(lambda k: cg(springs(k, 0.0), b)[0][0])(X)).all()


def test_cg_takes_atol_for_the_value_alone():
    f = compliance(lambda A, b: 1e-200 * cg(A, b, rtol=1e-12, atol=1e-10)[0])
    assert_allclose(1e200 * wb.grad(f)(X), wb.grad(compliance(spsolve))(X))


def test_a_preconditioner_may_not_capture_a_traced_value():
    def f(k):
        M = scipy.sparse.linalg.LinearOperator((7, 7), lambda v: v / k[0], dtype=float)
        return cg(springs(k), np.ones(7), M=M)[0][0]

    with pytest.raises(wb.WorkbenchError, match="as a sparse matrix"):
        wb.grad(f)(X)


@pytest.mark.filterwarnings("ignore:Matrix is exactly singular")
@pytest.mark.parametrize("compiled", [lambda f: f, wb.jit])
def test_what_is_left_out_adds_nothing(compiled):
    S = scipy.sparse.csr_array(DENSE)
    with np.errstate(all="ignore"):
        slopes = compiled(wb.grad(lambda v: (S @ np.sqrt(v))[1]))(np.array([0.0, 4.0, -1.0]))
    assert_same(slopes, np.array([0, 1.25, 0]))

    def f(k):
        return np.where(k[0] > 0, k[0], spsolve(springs(k, 0.0), np.ones(7))[0])

    assert_same(compiled(wb.grad(f))(np.ones(6)), np.eye(6)[0])


@pytest.mark.parametrize(
    "transform", [wb.grad, lambda f: wb.jacfwd(wb.grad(f)), lambda f: wb.jit(wb.grad(f))]
)
def test_one_factorisation_for_a_call_and_none_after_it(transform, monkeypatch):
    made, alive, splu = [], set(), scipy.sparse.linalg.splu

    class Counted:
        def __init__(self, *args):
            self.solve = splu(*args).solve
            made.append(1)
            alive.add(id(self))

        def __del__(self):
            alive.remove(id(self))

    monkeypatch.setattr(scipy.sparse.linalg, "splu", Counted)
    f, k = transform(compliance(spsolve)), X.copy()
    gc.disable()
    try:
        for calls in (1, 2, 3):
            k *= 2
            slopes = f(k)
            assert (len(made), alive) == (calls, set())
            assert_allclose(
                slopes.flat[-1], 2 / k[-1] ** 3 if slopes.ndim == 2 else -1 / k[-1] ** 2
            )
    finally:
        gc.enable()


def test_nothing_is_made_dense():
    def f(k):
        K = springs(k)
        K = (K @ K.T + sparse.diags_array(K.diagonal()))[1:][:, 1:]
        return np.sum(spsolve(K, k) + cg(K, k)[0])

    k = between(1, 2, 20_000)
    assert peak_memory(wb.grad(f), k)[0] < 500 * k.nbytes
