"""General eigenproblems and complex matrices, where values tie and phases are free."""

import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose

import workbench as wb
from tests.harness import assert_same, check_derivatives, complex_normal, normal
from tests.numpy.cases_linalg import SPREAD, TURNING
from tests.numpy.test_linalg_edges import EYE, ROTATION, G, has_gradient, has_no_gradient

JORDAN = np.array([[1, 1, 0.3], [0, 1, 0.5], [0, 0, 3]])
REPEATED = G * [1, 1, 3] @ la.inv(G)
X, Y, Z = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


def differences(f, x, h=1e-6):
    steps = h * np.eye(x.size).reshape(-1, *x.shape)
    slopes = np.array([(f(x + e) - f(x - e)) / (2 * h) for e in steps])
    return slopes.reshape(x.shape + slopes.shape[1:])


def radius(a):
    return np.max(np.abs(la.eigvals(a)))


def dominant_share(a):
    w, v = la.eig(a)
    return np.real(v[0] / np.sum(v, 0))[np.argmax(w.real)]


@pytest.mark.parametrize("f", [la.eig, la.eigvals])
def test_the_dtype_follows_the_numbers(f):
    compiled = wb.jit(f)
    for a in (TURNING, SPREAD, TURNING):
        assert_same(compiled(a), f(a))
    for mapped in (wb.vmap(f), wb.jit(wb.vmap(f)), wb.vmap(wb.jit(f))):
        for stack in np.array([[SPREAD, SPREAD.T], [SPREAD, TURNING]]):
            assert_same(mapped(stack), f(stack))
    in_a_loop = wb.scan(lambda carry, a: (carry, f(a)), 0.0, SPREAD[None])[1]
    assert_same(in_a_loop, wb.tree_map(lambda x: x + 0j, f(SPREAD[None])))


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (radius, JORDAN),
        (radius, ROTATION @ JORDAN @ ROTATION.T),
        (dominant_share, REPEATED),
        (
            lambda p: np.max(la.eigvals(np.stack([[0, 1], -p * [1e20, 1e8]])).imag) / 1e10,
            np.ones(2),
        ),
    ],
)
def test_a_simple_eigenvalue_has_its_derivative(f, a):
    has_gradient(f, a, differences(f, a), atol=1e-7)


def test_a_simple_eigenvalue_beside_a_tie_has_second_derivatives():
    check_derivatives(radius, [REPEATED])


def test_reverse_mode_takes_a_symmetric_function_of_a_tie():
    for a in (EYE, REPEATED):
        assert_allclose(wb.grad(lambda a: np.sum(la.eigvals(a) ** 2).real)(a), 2 * a.T, atol=1e-12)


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (lambda a: la.eigvals(a)[0].real, EYE),
        (lambda a: la.eig(a)[1][0, 0].real, EYE),
        # The cotangents are 0 here, but the true gradient is not.
        (lambda a: np.sum(la.eigvals(a) ** 2).real, np.eye(2, k=1)),
        (lambda a: np.min(np.abs(la.eigvals(a))), ROTATION @ JORDAN @ ROTATION.T),
        (radius, ROTATION @ (EYE + np.eye(3, k=1)) @ ROTATION.T),
        (radius, np.float32(ROTATION @ (EYE + np.eye(3, k=1)) @ ROTATION.T)),
    ],
)
def test_a_repeated_eigenvalue_gives_no_false_number(f, a):
    has_no_gradient(f, a)


def two_spins(p):
    """It keeps the parity, so two eigenvectors start with 0, and their phases are free."""
    fields = np.kron(Z, np.eye(2)) + 0.3 * np.kron(np.eye(2), Z)
    return fields + p[0] * np.kron(X, X) + p[1] * np.kron(X, Y)


@pytest.mark.parametrize(
    ("hamiltonian", "p"),
    [(two_spins, np.array([0.3, 0.4])), (lambda p: Z + p[0] * X + p[1] * Y, np.zeros(2))],
)
def test_free_phases(hamiltonian, p):
    def without_phases(p):
        w, v = la.eigh(hamiltonian(p))
        return np.sum(v * np.exp(-1j * w) @ v.conj().T * complex_normal(*v.shape)).real

    gradient = wb.grad(without_phases)
    assert_allclose(wb.jit(gradient)(p), differences(without_phases, p), atol=1e-8)
    assert_allclose(wb.hessian(without_phases, p), differences(gradient, p), atol=1e-8)
    assert np.isnan(wb.grad(lambda p: np.sum(la.eigh(hamiltonian(p))[1][1].imag))(p)).all()


@pytest.mark.parametrize("basis", [lambda a: la.svd(a)[0], lambda a: la.qr(a, "complete")[0]])
def test_the_phase_of_an_extra_column_is_free(basis):
    def entry(t):
        return basis(complex_normal(4, 3) + t[0] * normal(4, 3))[0, 3]

    t = np.zeros(1)
    assert_allclose(wb.grad(lambda t: abs(entry(t)))(t), differences(lambda t: abs(entry(t)), t))
    has_no_gradient(lambda t: entry(t).real, t)


def test_a_singular_complex_determinant():
    check_derivatives(la.det, [complex_normal(3, 2) @ complex_normal(2, 3) / 3])
