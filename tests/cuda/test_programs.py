"""Control flow, SciPy, solvers and higher orders on a device: in kernels, or through the host."""

import numpy as np
import pytest

import workbench as wb
from tests.cuda.common import check, on
from tests.harness import assert_same
from workbench.scipy import integrate, interpolate, linalg, ndimage, optimize, signal, sparse, stats

pytestmark = pytest.mark.filterwarnings("ignore:.* has no GPU kernel")
X = np.array([0.3, 1.2, 0.7, 2.0])


def branching(x):
    while np.sum(x) > 1:
        x = x / 2
    return np.sum(x[x > 0.1] ** 2) + len(np.unique(x))


@wb.custom_jvp
def foreign(x):
    return wb.callback(np.sin, x, x)


foreign.defjvp(lambda xs, ts: (foreign(*xs), np.cos(xs[0]) * ts[0]))


def writing(x):
    y = x.copy()
    for i in range(1, 4):
        y[i] += y[i - 1] ** 2
    return y[-1]


def sparse_solve(x):
    matrix = sparse.diags_array([x + 2, x[1:]], offsets=[0, 1], format="csr")
    return np.sum(sparse.linalg.spsolve(matrix, matrix.T @ x))


def decay(x, method):
    return integrate.solve_ivp(lambda t, y: -x[0] * y, (0, 1), x[1:2], method).y[0, -1]


def drawn(x):
    key = wb.random.key(0)
    return np.sum(wb.random.gamma(key, x) + wb.random.permutation(key, x) * X)


FUNCTIONS = {
    "branches": branching,
    "while_loop": lambda x: wb.while_loop(lambda y: y[0] < 3, lambda y: 1.5 * y + x, x)[1],
    "callback": lambda x: np.sum(foreign(x)),
    "writes": writing,
    "inner jit": lambda x: wb.jit(writing)(2 * x),
    "fft": lambda x: np.sum(np.abs(np.fft.fft(np.exp(1j * x))) * X) + np.fft.irfft(x)[1],
    "complex matrices": lambda x: np.abs(np.linalg.solve(np.diag(x + 1j) + 0.1, x)[0]),
    "eig": lambda x: np.max(np.abs(np.linalg.eigvals(x.reshape(2, 2)))),
    "scipy.linalg": lambda x: linalg.expm(x.reshape(2, 2))[0, 1] + linalg.lu(x.reshape(2, 2))[2][1, 1],
    "stats": lambda x: np.sum(stats.t.logpdf(x, x[3], 0, x[1]) + stats.norm.logcdf(x)),
    "signal": lambda x: np.sum(signal.lfilter(x[:2], [1, 0.5], signal.fftconvolve(x, x)) ** 2),
    "ndimage": lambda x: np.sum(ndimage.gaussian_filter(x, 0.5) ** 2),
    "interpolate": lambda x: interpolate.CubicSpline(np.arange(4), x)(x[1]),
    "sparse": sparse_solve,
    "random": drawn,
    "brentq": lambda x: optimize.brentq(lambda r: r**3 - x[0], 0, 2),
    "minimize": lambda x: optimize.minimize(lambda v: np.sum(np.cosh(v - x[:2])), [0.0, 0.0]).x[1],
    "quad": lambda x: integrate.quad(lambda t: np.exp(-x[0] * t), 0, x[1])[0],
    "explicit ODE": lambda x: decay(x, "RK23"),
    "stiff ODE": lambda x: decay(x, "Radau"),
    "taylor": lambda x: wb.taylor(np.tanh, x[0], order=4)[-1],
    "laplacian": lambda x: wb.laplacian(lambda x: np.sum(np.sin(x) * x[::-1]))(x),
}  # fmt: skip


@pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)
def test_value_and_gradient(device, f):
    check(device, wb.value_and_grad(f), X, tolerance=1e-9)


@pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)
def test_they_suit_cupy(fake, f):
    check("cuda", wb.value_and_grad(f), X, tolerance=1e-9)


@pytest.mark.parametrize("power", [1, 2])
def test_a_sparse_hessian_whether_constant_or_not(device, power):
    hessian = wb.sparse_hessian(lambda x: np.sum(x[1:] * x[:-1] ** power))
    for each in ("cpu", device):
        assert_same(on(each, hessian)(X).toarray(), hessian(X).toarray())
