"""Every function in the dispatch tables goes through the harness. One without a case fails here.

Each file ``cases_*.py`` has a list `CASES` of ``(numpy_function, f, args)``. It may also have a
list `EAGER_CASES`, for results whose shape depends on the numbers.
"""

import importlib
import pathlib

import numpy as np
import pytest

import workbench as wb
from tests import harness
from tests.numpy.common import batched, compiled, eagerly
from tests.ops.operators import CASES as OPERATOR_CASES
from workbench.core.errors import ConcreteValueError
from workbench.numpy._dispatch import FUNCTIONS
from workbench.numpy._ufunc_rules import UFUNCS

MODULES = [
    importlib.import_module(f"tests.numpy.{path.stem}")
    for path in sorted(pathlib.Path(__file__).parent.glob("cases_*.py"))
]
CASES, EAGER_CASES = (
    [case for module in MODULES for case in getattr(module, name, [])]
    for name in ("CASES", "EAGER_CASES")
)

# A ufunc that is an operator needs no case but the operator's.
_TESTED = {function for function, _, _ in CASES}
CASES += [
    (ufunc, ufunc, OPERATOR_CASES[op.name][0].operands)
    for ufunc, op in UFUNCS.items()
    if isinstance(op, wb.extend.Op) and ufunc not in _TESTED
]


def each(cases):
    named = [pytest.param(f, args, id=function.__name__) for function, f, args in cases]
    return pytest.mark.parametrize(("f", "args"), named)


def test_every_function_has_a_case():
    untested = {*FUNCTIONS, *UFUNCS} - {function for function, _, _ in CASES + EAGER_CASES}
    assert not sorted(function.__name__ for function in untested)


@each(CASES)
def test_function(f, args):
    harness.check(f, *args)


@each(EAGER_CASES)
def test_function_whose_shape_depends_on_the_numbers(f, args):
    harness.assert_same(eagerly(f, *args), f(*args))

    def total(x):
        return sum(np.sum(np.sin(y * 1.0)) for y in wb.tree_leaves(f(x, *args[1:])))

    x, step = args[0], 1e-6 * harness.normal(*np.shape(args[0]), seed=5)
    slope = (total(x + step) - total(x - step)) / 2
    assert np.sum(wb.grad(total)(x) * step) == pytest.approx(slope, rel=1e-6, abs=1e-13)
    assert wb.jvp(total, (x,), (step,))[1] == pytest.approx(slope, rel=1e-6, abs=1e-13)
    harness.assert_same(compiled(f, *args), f(*args))
    harness.assert_same(compiled(wb.grad(total), x), wb.grad(total)(x))
    with pytest.raises(ConcreteValueError):
        batched(f, *args)
