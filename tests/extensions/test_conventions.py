"""The tables of docs/backends.md: what each library gives at kinks and singular points."""

import numpy as np
import pytest
import scipy.special
from numpy import inf, nan
from numpy.testing import assert_allclose

import workbench as wb

pytestmark = pytest.mark.peers


def shifted_det(*diagonal):
    return lambda t: np.linalg.det(np.diag(diagonal) + t * np.eye(4))


# The function and the point, and then what Workbench, JAX and PyTorch give.
GRADIENTS = {
    "maximum": (np.maximum, (0, 0), *[(0.5, 0.5)] * 3),
    "max": (lambda *xs: np.max(np.stack(xs)), (1, 1), *[(0.5, 0.5)] * 3),
    "clip": (lambda x: np.clip(x, 0, 1), (1,), 0.5, 0.5, 0.5),
    "relu": (wb.nn.relu, (0,), 0, 0, 0),
    "norm": (lambda *xs: np.linalg.norm(np.stack(xs)), (0, 0), 0, 0, 0),
    "abs": (np.abs, (0,), 0, 1, 0),
    "hypot": (np.hypot, (0, 0), 0, 0.5, nan),
    "arctan2": (np.arctan2, (0, 0), nan, nan, 0),
    "power": (np.power, (0, 0), 0, (nan, 0), 0),
    "xlogy": (scipy.special.xlogy, (0, 0), (-inf, 0), (-inf, nan), (0, nan)),
    "logaddexp": (np.logaddexp, (-inf, -inf), 0.5, nan, nan),
    "maximum of NaN": (np.maximum, (nan, 1), (1, 0), (0, 0), (1, 1)),
    "root of maximum": (lambda x: np.sqrt(np.maximum(x, 0)), (-1,), 0, nan, 0),
}
CURVATURES = {
    "sinc": (np.sinc, (0,), -(np.pi**2) / 3, -(np.pi**2) / 3, nan),
    "cbrt": (np.cbrt, (0,), nan, -inf, -inf),
    "power": (np.power, (0, 2), 2, 2, nan),
    "det": (shifted_det(1, 1, 1, 1), (0,), 12, 12, 12),
    "det of rank 3": (shifted_det(1, 2, 3, 0), (0,), 22, nan, 22),
    "det of rank 2": (shifted_det(1, 2, 0, 0), (0,), 4, nan, nan),
}


def check(derivative, f, point, *expected):
    backends = wb.AutoReverse(), wb.AutoJax(), wb.AutoTorch()
    for backend, wanted in zip(backends, expected, strict=True):
        with np.errstate(all="ignore"):
            found = derivative(lambda x: f(*x), np.array(point, float), backend=backend)
        assert_allclose(found[0], wanted, err_msg=repr(backend))


@pytest.mark.parametrize("row", GRADIENTS.values(), ids=GRADIENTS)
def test_gradient(row):
    check(wb.gradient, *row)


@pytest.mark.parametrize("row", CURVATURES.values(), ids=CURVATURES)
def test_second_derivative(row):
    check(lambda *args, backend: wb.hessian(*args, backend=backend)[0], *row)


@pytest.mark.parametrize("name", ["AutoJax", "AutoTorch"])
def test_a_smooth_function_of_a_norm_gets_no_false_curvature(name):
    def bump(x):
        return np.exp(-((np.linalg.norm(x) / 2) ** 2))

    backend = getattr(wb, name)()
    assert not wb.gradient(bump, np.zeros(2), backend=backend)[0].any()
    assert np.isnan(np.diag(wb.hessian(bump, np.zeros(2), backend=backend))).all()
