"""The solvers are exact on these problems, or nearly, since the harness takes differences."""

import numpy as np

from tests.harness import between
from tests.scipy.common import Cases, member

CASES = Cases()
ONE, TWO, T = between(1, 2), between(1, 2, 2), np.array([0.0, 1.0, 3.0])


def wide(x):
    return x * np.float64(1)


for name in ("brentq", "brenth", "bisect", "ridder", "toms748"):
    CASES.use(
        f"optimize.{name}",
        lambda sp, a, name=name: member(sp.optimize, name)(
            lambda x, b: x * x - b, 0, 2, (wide(a),), xtol=1e-15
        ),
        ONE,
    )

CASES.use("optimize.newton", lambda sp, a: sp.optimize.newton(lambda x: x**3 - a, T[1:]), TWO)
CASES.use(
    "optimize.root_scalar",
    lambda sp, a: sp.optimize.root_scalar(lambda x: x * x - a, x0=1.0, xtol=1e-12).root,
    ONE,
)
CASES.use(
    "optimize.fixed_point",
    lambda sp, a: sp.optimize.fixed_point(lambda x: np.cos(x) / a, 1.0, xtol=1e-12),
    ONE,
)


def system(x, a):
    return [x[0] * x[1] - a[0], x[0] - a[1] * x[1] ** 2]


CASES.use("optimize.root", lambda sp, a: sp.optimize.root(system, [1, 1], a, tol=1e-12).x, TWO)
CASES.use("optimize.fsolve", lambda sp, a: sp.optimize.fsolve(system, [1, 1], a, xtol=1e-12), TWO)


def minimum(sp, a):
    def f(x):
        return a[1] * (x[0] - a[0]) ** 2 + (x[1] - x[0]) ** 2 + x[1]

    def gradient(x):
        return np.stack([2 * a[1] * (x[0] - a[0]) - 2 * (x[1] - x[0]), 2 * (x[1] - x[0]) + 1])

    def hessian(x):
        return np.diag([2.0, 0.0]) * a[1] + np.array([[2, -2], [-2, 2]])

    a = wide(a)
    found = sp.optimize.minimize(f, [0.5, 0], method="trust-exact", jac=gradient, hess=hessian)
    return found.x, found.fun


CASES.use("optimize.minimize", minimum, TWO)
CASES.use(
    "optimize.minimize_scalar",
    lambda sp, a: sp.optimize.minimize_scalar(lambda x: (x - np.sin(a)) ** 2).x,
    ONE,
)


def line(sp, y):
    matrix = np.vander(T, 2)
    found = sp.optimize.least_squares(
        lambda p: matrix @ p - y, [1, 1], lambda p: matrix, method="lm"
    )
    return found.x, found.cost


CASES.use("optimize.least_squares", line, between(1, 2, 3))
CASES.use(
    "optimize.curve_fit",
    lambda sp, y: sp.optimize.curve_fit(
        lambda t, a, b: a * t + b, T, y, jac=lambda t, a, b: np.vander(t, 2)
    ),
    between(1, 2, 3),
)
CASES.call("optimize.rosen", between(1, 2, 3))
