"""Python's arithmetic gives the same under a transform as outside, whatever its operands are."""

import itertools
import operator
import warnings

import numpy as np
import pytest

import workbench as wb

OPERANDS = [
    1.1, 3, True, np.float32(1.3), np.float64(1.7), np.int32(2), np.array(1.9, "f4"),
    np.array([1.1, 2.3], "f4"), np.array([0.7, 1.9]), np.array([0.7, 1.9], ">f8"), np.array([2, 3]),
]  # fmt: skip


def is_float(x):
    return np.asarray(x).dtype.kind == "f"


@pytest.mark.parametrize("symbol", [operator.add, operator.sub, operator.mul, operator.truediv])
@pytest.mark.parametrize("traced", [(0,), (1,), (0, 1)])
def test_dtypes_weakness_and_values_are_those_of_plain_python(symbol, traced):
    def f(x, y):
        result = symbol(x, y)
        return result, result * np.float32(1)  # The second is float32 if the first is weak.

    for pair in itertools.product(OPERANDS, repeat=2):
        if not all(is_float(pair[i]) for i in traced):
            continue
        _, found = wb.grad(lambda x, y: (0.0, f(x, y)), traced, has_aux=True)(*pair)
        for ours, theirs in zip(found, f(*pair), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True, err_msg=str(pair))


def test_an_integer_too_large_for_a_float_is_refused():
    with pytest.raises(wb.WorkbenchError, match="does not fit in float64"):
        wb.grad(lambda x: x * 10**400)(1.0)


def test_integers_wrap_around_in_silence_as_under_a_ufunc():
    def f(x):
        return np.multiply(x.astype(np.int8), np.int8(100))

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert wb.jvp(lambda x: (x, f(x)), (np.float64(2),), (1.0,), has_aux=True)[2] == -56
