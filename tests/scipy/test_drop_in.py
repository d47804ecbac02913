"""`workbench.scipy` as a stand-in for SciPy, and its table in the manual."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.constants
import scipy.linalg
import scipy.spatial.transform

import workbench as wb
from tests import harness
from tools.scipy_table import PAGE, START, table
from workbench.scipy import fft, interpolate, linalg, sparse, special, stats


def test_the_table_is_current():
    assert PAGE.read_text("utf-8").partition(START)[2] == table(), (
        "Run `python tools/scipy_table.py`."
    )


def test_every_module_is_there_with_scipys_own_names():
    from workbench.scipy.constants import golden
    from workbench.scipy.spatial.transform import Rotation

    assert (golden, Rotation) == (scipy.constants.golden, scipy.spatial.transform.Rotation)
    assert wb.scipy.__version__ == scipy.__version__
    assert pickle.loads(pickle.dumps(linalg.expm)) is linalg.expm
    with pytest.raises(ModuleNotFoundError):
        import workbench.scipy.nothing  # noqa: F401


def test_a_function_with_no_rule_takes_constants_and_names_callback_otherwise():
    a = np.array([[2.0, 1.0], [0.0, 3.0]])
    assert (
        wb.jit(wb.grad(lambda x: x * linalg.polar(a)[1][0, 0]))(1.0)
        == scipy.linalg.polar(a)[1][0, 0]
    )
    with pytest.raises(
        wb.WorkbenchError, match=r"(?s)scipy\.linalg\.polar has no rule.*wb\.callback"
    ):
        wb.grad(lambda a: linalg.polar(a)[1].sum())(a)


def test_an_argument_that_a_rule_lacks_raises_unless_it_is_the_default():
    assert wb.grad(lambda x: fft.fft(x, plan=None)[0].real)(np.ones(1)) == 1
    with pytest.raises(wb.WorkbenchError, match="cannot take `plan`"):
        wb.grad(lambda x: fft.fft(x, plan="mine")[0].real)(np.ones(1))


def test_importing_loads_no_compiler_and_no_more_of_scipy_than_special_does():
    code = (
        "import sys, scipy.special; before = set(sys.modules); import workbench.scipy;"
        "print(*sys.modules.keys() - before)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not [x for x in run.stdout.split() if x.startswith(("scipy.", "llvmlite", "numba"))]


COLUMN = pd.Series([1.0, 2.0, 3.0], index=[2, 1, 0])


def written_after_use(x):
    y = x.copy()
    grid = interpolate.RegularGridInterpolator(([0, 1, 2],), y)
    normal = stats.multivariate_normal(y)
    y[0] = 5 * x[1]
    return grid([0.5])[0] + normal.logpdf(x)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (special.softplus(COLUMN * x) * COLUMN[::-1]).sum(),
        lambda x: special.zeta(COLUMN[::-1] + 1, COLUMN * x)[0],
        lambda x: (sparse.csr_array(np.tri(3)) @ (COLUMN * x))[1],
        lambda x: np.exp(1j * np.dot(COLUMN, x)).imag,
        written_after_use,
    ],
)
def test_labels_and_later_writes_count_as_they_do_in_scipy(f):
    x = np.array([0.5, 0.7, 0.2])
    harness.assert_same(wb.jit(f)(x), f(x))
    harness.check_first_derivatives(f, [x])
