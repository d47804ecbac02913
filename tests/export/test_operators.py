"""Every operator can be written as source. One that cannot fails here, through its case."""

import pytest

import workbench as wb
from tests.export.common import check, gradient_of
from tests.harness import is_float, single
from tests.ops.operators import EVERY_CASE, operator

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("key", EVERY_CASE)
def test_value_and_gradient(key):
    name, case = EVERY_CASE[key]
    f, args = operator(name, case.params), case.operands
    check(f, args)
    if wb.extend.operators[name].derivative and any(map(is_float, args)):
        check(gradient_of(f, args), args, tolerance=1e-9)
    if name != "astype":
        check(f, tuple(single(x) if is_float(x) else x for x in args))
