"""Complex numbers under every transform, and in every kind of plan."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from tests import harness
from tests.harness import complex_normal, normal

Z, X = complex_normal(3), normal(3)


def step(z, w):
    return np.exp(1j * (z * w.conj()).real) / 2 + z / (3 + abs(w))


@wb.custom_vjp
def cube_by_vjp(z):
    return z**3


cube_by_vjp.defvjp(lambda z: (z**3, z), lambda z, g: (g * np.conj(3 * z**2),))


@wb.custom_jvp
def cube_by_jvp(z):
    return wb.callback(lambda z: z**3, z, z)


cube_by_jvp.defjvp(lambda zs, ts: (cube_by_jvp(*zs), 3 * zs[0] ** 2 * ts[0]))

PROGRAMS = {
    "scan": lambda z: wb.scan(lambda c, w: (step(c, w), abs(c)), z[0], z),
    "cond": lambda z: wb.cond(z[0].real > 0, np.exp, np.conj, z),
    "while_loop": lambda z: wb.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, step(c[1], z)), (0, z))[1],
    "checkpointed": lambda z: wb.checkpointed(step, z, z[::-1]),
    "inner jit": lambda z: wb.jit(step)(z, 1j * z),
    "custom_vjp": cube_by_vjp,
    "custom_jvp and callback": cube_by_jvp,
    "gradient inside": lambda z: wb.gradient(lambda w: abs(step(w, z)).sum(), z)[0],
    "jacobians inside": lambda z: (wb.jacrev(lambda x: step(x * z, z))(X.astype(z.real.dtype)), wb.jacfwd(lambda w: abs(step(w, z)))(z)),
    "gathers": lambda z: np.cumsum(z[[0, 2, 2]]) + np.add.reduceat(z, [0, 1, 2]),
}  # fmt: skip


@pytest.mark.parametrize("f", PROGRAMS.values(), ids=PROGRAMS)
def test_program(f):
    harness.check(f, Z)


def loss(z, x):
    return np.sum(abs(step(z, x * 1j + 1)) ** 2)


class OnlyPullback(wb.Backend):
    def value_and_pullback_function(self, f, *args):
        return wb.vjp(f, *args)


@pytest.mark.parametrize(
    "backend",
    [
        wb.AutoForward(), wb.AutoReverse(compile=True), wb.AutoFiniteDiff(), OnlyPullback(),
        *(pytest.param(name, marks=pytest.mark.peers) for name in ("AutoJax", "AutoTorch")),
    ],
)  # fmt: skip
def test_backends_share_the_convention(backend):
    backend = getattr(wb, backend)() if isinstance(backend, str) else backend
    harness.assert_same(
        tuple(wb.gradient(loss, Z, X, backend=backend)), wb.grad(loss, (0, 1))(Z, X), 1e-8
    )
    pulled = wb.pullback_function(step, Z, Z[::-1], backend=backend)(1j * Z)
    harness.assert_same(tuple(pulled), wb.vjp(step, Z, Z[::-1])[1](1j * Z), 1e-8)


def test_the_gradient_is_the_direction_of_steepest_ascent():
    assert wb.grad(lambda z: 3 * z.real + 4 * z.imag)(1j) == 3 + 4j
    assert wb.vjp(lambda z: 2j * z, 1 + 0j)[1](1) == (-2j,)
    seen = []
    wb.grad(lambda z: wb.hook(seen.append, z).imag)(1j)
    assert seen == [1j]


@pytest.mark.parametrize("size", [2, 12])
@pytest.mark.parametrize("jacobian", [wb.jacfwd, wb.jacrev])
def test_a_jacobian_with_one_complex_side(jacobian, size):
    a, x, z = complex_normal(size, size), normal(size), complex_normal(size)
    harness.assert_same(jacobian(lambda x: (a @ x, 2 * x))(x), (a, 2 * np.eye(size)))
    harness.assert_same(
        jacobian(lambda z, x: (a @ z).real + x, (0, 1))(z, x), (a.conj(), np.eye(size))
    )


@pytest.mark.parametrize(
    ("call", "what"),
    [
        (lambda: wb.grad(np.exp)(1j), "real number"),
        (lambda: wb.gradient(lambda x: 1j * x, 1.0, backend=wb.AutoFiniteDiff()), "real number"),
        (lambda: wb.jacobian(lambda x: 1j * x, X), "real arguments and results"),
        (lambda: wb.jacobian(abs, Z), "real arguments and results"),
        (lambda: wb.hessian(abs, 1j), "real arguments and results"),
        (lambda: wb.diaghessian(abs, 1j), "real arguments and results"),
        (lambda: wb.jacrev(np.exp)(Z), "complex results of complex arguments"),
        (lambda: wb.jacfwd(np.exp)(Z), "complex results of complex arguments"),
        (lambda: wb.jvp(np.exp, (1.0,), (1j,)), "is complex"),
        (lambda: wb.vjp(abs, 1j)[1](1j), "is complex"),
        (lambda: wb.ravel(Z, dtype=float), "complex"),
        (lambda: wb.jit(wb.elementwise(lambda x: x * x, lambda x: 2 * x))(Z), "(?i)complex"),
    ],
)  # fmt: skip
def test_refusals(call, what):
    with pytest.raises(wb.WorkbenchError, match=what):
        call()


def test_check_grads_names_the_part_that_is_wrong():
    wb.check_grads(lambda z, x: (cube_by_vjp(z), x * abs(z)), Z, X)
    forgets_the_conjugate = wb.custom_vjp(lambda z: 1j * z)
    forgets_the_conjugate.defvjp(lambda z: (1j * z, None), lambda _, g: (1j * g,))
    with pytest.raises(wb.WorkbenchError, match=r"result\.(real|imag) in z\.(real|imag)"):
        wb.check_grads(lambda z: forgets_the_conjugate(z), 1j)


def test_ravel_keeps_each_leafs_dtype():
    vector, unravel = wb.ravel({"x": X, "z": Z})
    harness.assert_same(vector, np.r_[X, Z])
    harness.assert_same(unravel(vector), {"x": X, "z": Z})


def unrolled(z):
    for i in range(700):
        z = z * 0.99j + z[i % 3].conj() / 100 + z @ z / 1000
    return abs(z).sum()


def by_scan(z):
    return abs(wb.scan(lambda c, w: (step(c, w), None), z[0], z.ravel()[:500])[0])


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
@pytest.mark.parametrize(
    ("f", "shape"),
    [
        (lambda z: np.sum(abs(np.exp(z / 4) / (z * z.T + 9j))), (300, 300)),
        (lambda z: np.sum(abs(z @ z.conj().T) ** 2), (37, 53)),
        (lambda z: np.sum(abs(z @ z[:, 0]) + (z[0] @ z).imag), (41, 41)),
        (lambda z: np.sum((z @ z).real ** 2), (20, 3, 3)),
        (lambda z: np.sum((z @ z).imag ** 2), (640, 640)),
        (lambda z: np.sum(abs(z[::2, [1, 1, 3]].sum(0) * z.mean())), (5000, 4)),
        (unrolled, (3,)),
        (by_scan, (500,)),
    ],
)  # fmt: skip
def test_plans_have_kernels_for_everything_and_their_tiers_agree(f, shape, dtype):
    z = complex_normal(*shape).astype(dtype)
    plan = wb.jit(wb.value_and_grad(f))
    first = plan(z)
    plan.optimize(z)
    harness.assert_same(first, wb.value_and_grad(f)(z), 1e-11 if dtype == np.complex128 else 2e-3)
    assert_allclose(plan(z)[1], first[1], rtol=0)
    assert not harness.returns_to_python(plan, z)


def test_a_plan_sees_a_captured_complex_array_change():
    weights = Z.copy()
    f = wb.jit(lambda x: weights * x)
    f(X)
    weights.imag[0] = 7
    harness.assert_same(f(X), weights * X)
