"""Who gets a Const as it is, and who gets its value."""

import functools

import numpy as np

import workbench as wb


def test_a_wrapper_around_a_transform_gets_the_bare_value():
    slope, seen = wb.grad(lambda x, n: x**n), []

    @functools.wraps(slope)
    def wrapper(x, n):
        seen.append(n)
        return slope(x, n)

    assert wb.grad(wrapper)(2.0, wb.Const(3)) == 12
    assert seen == [3]


def test_a_const_deep_in_a_keyword_argument_is_opened():
    def f(x, *, options):
        return np.sum(x ** options["powers"][0])

    assert wb.grad(f)(2.0, options={"powers": [wb.Const(3)]}) == 12
