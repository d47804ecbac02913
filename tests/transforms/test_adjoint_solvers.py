"""Custom rules that call custom functions on tangents and cotangents, as those of solvers do."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose as close

import workbench as wb

MATRIX = np.array([[3.0, 1.0, 0.0], [-1.0, 4.0, 2.0], [0.5, 0.0, 5.0]])
B, D, V = np.array([1.0, -2.0, 0.5]), np.array([0.3, 0.8, 0.5]), np.array([1.0, 0.5, -1.0])


def by_scipy(a, b):
    assert type(a) is type(b) is np.ndarray
    return scipy.linalg.solve(a, b)


def by_callback(a, b):
    return wb.callback(by_scipy, b, a, b)


def by_iteration(a, b):
    """Conjugate gradients on the normal equations. Its code is not linear in `b`."""
    x, r = 0 * b, a.T @ b
    p = r
    for _ in range(3):
        q = a.T @ (a @ p)
        step, old = r @ r / (p @ q + 1e-300), r @ r + 1e-300
        x, r = x + step * p, r - step * q
        p = r + r @ r / old * p
    return x


def calling_itself(raw):
    solve = wb.custom_vjp(lambda a, b: raw(a, b))

    def backward(saved, g):
        a, u = saved
        adjoint = solve(a.T, g)
        return -np.outer(adjoint, u), adjoint

    solve.defvjp(lambda a, b: (u := solve(a, b), (a, u)), backward)
    return solve


def calling_its_transpose(raw):
    solve = wb.custom_vjp(lambda a, b: raw(a, b))
    transposed = wb.custom_vjp(lambda a, b: raw(a.T, b))

    def backward(saved, g):
        adjoint = transposed(saved[0], g)
        return -np.outer(adjoint, saved[1]), adjoint

    def backward_of_transposed(saved, g):
        adjoint = solve(saved[0], g)
        return -np.outer(saved[1], adjoint), adjoint

    solve.defvjp(lambda a, b: (u := solve(a, b), (a, u)), backward)
    transposed.defvjp(lambda a, b: (u := transposed(a, b), (a, u)), backward_of_transposed)
    return solve


def with_numpy_in_the_rule(raw):
    solve = wb.custom_vjp(lambda a, b: raw(a, b))
    solve.defvjp(
        lambda a, b: (u := solve(a, b), (a, u)),
        lambda saved, g: (-np.outer(w := np.linalg.solve(saved[0].T, g), saved[1]), w),
    )
    return solve


def by_forward_rule(raw, linear=None):
    solve = wb.custom_jvp(lambda a, b: raw(a, b))

    @solve.defjvp
    def _(primals, tangents):
        u = solve(*primals)
        return u, (linear or solve)(primals[0], tangents[1] - tangents[0] @ u)

    return solve


SOLVERS = {
    "itself": calling_itself(by_callback),
    "transpose": calling_its_transpose(by_callback),
    "NumPy's": with_numpy_in_the_rule(by_callback),
    "iterative": calling_itself(by_iteration),
    "forward rule": by_forward_rule(by_callback, calling_itself(by_callback)),
    "forward rule, itself": by_forward_rule(np.linalg.solve),
}


def loss(solve):
    return lambda d: np.sum(np.sin(solve(MATRIX + np.diag(d**2), B * d)))


def along(f):
    return lambda d: wb.jvp(f, (d,), (V,))[1]


def over_batch(f):
    return lambda d: wb.vmap(f)(np.stack([d, 2 * d]))


def twice(f):
    return lambda d: wb.scan(lambda d, _: (d + 0.1 * f(d), None), d, length=2)[0].sum()


def until_large(f):
    return lambda d: wb.while_loop(lambda d: d[0] < 0.55, lambda d: d + 0.2 + 0.01 * f(d), d).sum()


def branching(f):
    return lambda d: wb.cond(d[0] > 0.4, f, lambda d: np.abs(d[1]), d)


PROGRAMS = {
    "jacfwd": wb.jacfwd,
    "jit jacrev": lambda f: wb.jit(wb.jacrev(over_batch(f))),
    "hvp": lambda f: lambda d: wb.hvp(f, d, V),
    "jit hvp": lambda f: wb.jit(lambda d: wb.hvp(f, d, V)),
    "hvp jit": lambda f: lambda d: wb.hvp(wb.jit(f), d, V),
    "vmap hessian": lambda f: over_batch(lambda d: wb.hessian(f, d)),
    "hessian vmap": lambda f: lambda d: wb.hessian(lambda d: over_batch(f)(d).sum(), d),
    "reverse twice": lambda f: wb.jacrev(wb.grad(f)),
    "reverse of forward": lambda f: wb.grad(along(f)),
    "third": lambda f: along(along(wb.grad(f))),
    "jit third": lambda f: wb.jit(wb.grad(along(along(f)))),
    "hvp scan": lambda f: lambda d: wb.hvp(twice(f), d, V),
    "jit hvp while": lambda f: wb.jit(lambda d: wb.hvp(until_large(f), d, V)),
    "hvp vmap cond": lambda f: lambda d: wb.hvp(lambda d: over_batch(branching(f))(d).sum(), d, V),
    "hvp checkpointed": lambda f: lambda d: wb.hvp(lambda d: wb.checkpointed(f, d), d, V),
    "large jacobians": lambda f: lambda d: wb.hessian(lambda x: f(x[::3] + x[1::3]), np.tile(d, 3)),
}


@pytest.mark.parametrize("solve", SOLVERS.values(), ids=SOLVERS)
@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_a_solver_has_every_derivative(program, solve):
    close(program(loss(solve))(D), program(loss(np.linalg.solve))(D), rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize("rules", [calling_itself, calling_its_transpose])
@pytest.mark.parametrize("name", ["hvp", "reverse of forward", "third"])
def test_without_jit_and_batches_it_needs_no_callback(rules, name):
    close(PROGRAMS[name](loss(rules(by_scipy)))(D), PROGRAMS[name](loss(np.linalg.solve))(D))


def test_a_solver_object_sees_only_the_matrix_of_the_program():
    class Solver:
        def __init__(self):
            self.factors, self.solve = {}, wb.custom_vjp(self.call)
            self.solve.defvjp(self.forward, self.backward)

        def by_factors(self, a, b):
            if (key := a.tobytes()) not in self.factors:
                self.factors[key] = scipy.linalg.lu_factor(a)
            return scipy.linalg.lu_solve(self.factors[key], b)

        def call(self, a, b):
            return wb.callback(self.by_factors, b, a, b)

        def forward(self, a, b):
            return (u := self.solve(a, b)), (a, u)

        def backward(self, saved, g):
            return -np.outer(w := self.solve(saved[0].T, g), saved[1]), w

    solver = Solver()
    product = PROGRAMS["jit hvp"](loss(solver.solve))
    for _ in range(2):
        close(product(D), wb.hvp(loss(np.linalg.solve), D, V))
    assert (len(solver.factors), product.explain()) == (2, "Trace 1: the first call.")


@pytest.mark.parametrize("wrap", [lambda f: f, wb.jit])
def test_a_custom_function_that_is_not_linear_is_found_out(wrap):
    clip = wb.custom_jvp(lambda g, limit: np.clip(g, -limit, limit))
    clip.defjvp(lambda xs, ts: (clip(*xs), ts[0]))
    f = wb.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, x), lambda x, g: (clip(g, x),))
    with pytest.raises(wb.WorkbenchError, match="not linear"):
        wrap(wb.jacfwd(f))(3.0)


def test_a_callback_on_tangents_serves_its_own_mode_alone():
    forward = by_forward_rule(by_callback)
    close(wb.jit(wb.jacfwd(loss(forward)))(D), wb.grad(loss(np.linalg.solve))(D))
    with pytest.raises(wb.WorkbenchError, match=r"(?s)applies callback.*custom_vjp"):
        wb.grad(loss(forward))(D)

    reverse = wb.custom_vjp(lambda b: by_callback(MATRIX, b))
    reverse.defvjp(lambda b: (reverse(b), None), lambda _, g: (by_callback(MATRIX.T, g),))
    close(wb.jit(wb.jacrev(reverse))(B), np.linalg.inv(MATRIX))
    with pytest.raises(wb.WorkbenchError, match=r"(?s)applies callback.*custom_vjp of its own"):
        wb.jacfwd(reverse)(B)
