"""Some versions of NumPy ask an exponent for its `__index__`. `.ci/colab` runs this on one."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb

BASES = np.array([2.0, 3.0])


@pytest.mark.parametrize("power", [lambda a, b: a**b, pow, operator.pow, np.power])
@pytest.mark.parametrize("base", [BASES, BASES[1], np.array(3.0), np.array([2, 3])], ids=repr)
@pytest.mark.parametrize("exponent", [-1.0, 0.0, 0.5, 1.0, 2.0, 2])
def test_a_whole_exponent_has_its_derivative(power, base, exponent):
    def f(s):
        return np.sum(power(base, s))

    expected = np.sum(base ** float(exponent) * np.log(base))
    assert_allclose([wb.grad(f)(exponent), wb.jacfwd(f)(exponent)], expected)


def test_a_param_as_exponent():
    p = wb.Param(2.0)
    slopes = wb.gradient(lambda: np.sum(BASES**p), wb.Params([p]))
    assert_allclose(slopes[p], np.sum(BASES**2 * np.log(BASES)))


def test_one_instruction_may_take_a_power_and_then_an_item():
    def f(n):
        power, two = (call(a, n) for call, a in [(pow, BASES), (operator.getitem, [0, 1, 2])])
        return np.sum(power) * two

    assert_allclose(wb.grad(f)(2), 2 * np.sum(BASES**2 * np.log(BASES)))


def test_an_exponent_is_no_reason_to_trace_again():
    f = wb.jit(lambda s: BASES**s)
    assert_allclose([f(s) for s in (1.0, 2.0, 0.0)], BASES ** np.array([[1], [2], [0]]))
    assert "Trace 2" not in str(f.explain())
