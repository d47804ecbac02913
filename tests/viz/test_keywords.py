"""Keyword arguments for the function of a view."""

import functools

import numpy as np
import pytest

import workbench as wb

VIEWS = ["tape", "jacobian", "hessian", "nested", "source"]


def cubic(w, x, *, f=1.0):
    return f * x * w**3


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("transform", [lambda f: f, wb.grad])
def test_keywords_are_held_fixed(name, transform):
    def shown(f, /, **kwargs):
        return repr(getattr(wb.viz, name)(transform(f), 2.0, **kwargs))

    expected = shown(functools.partial(cubic, x=5.0, f=7.0))
    assert shown(cubic, x=5.0, f=wb.Const(7.0)) == expected != shown(cubic, x=4.0)


def test_the_numbers_follow_the_keywords():
    assert wb.viz.jacobian(cubic, 2.0, x=5.0).matrix.tolist() == [[60]]
    assert wb.viz.jacobian(cubic, np.ones(1), x=5.0, sparse=True).matrix.sum() == 15
    assert wb.viz.hessian(wb.jit(cubic), 2.0, x=5.0, f=2.0).matrix.tolist() == [[120]]
    assert wb.viz.hessian(lambda p: p**3, x=2.0).matrix.tolist() == [[12]]
    p = wb.Param(np.array([2.0]))
    assert wb.viz.jacobian(lambda by: by * p, wb.Params([p]), by=3.0).matrix.tolist() == [[3]]


@pytest.mark.parametrize("name", VIEWS)
def test_wrong_keywords_are_explained(name):
    for args, kwargs, words in [
        ((2.0,), {"x": 1.0, "scale": 2}, r"cannot call cubic\(w, x, \*, f=1.0\).*'scale'"),
        ((2.0,), {"w": 1.0}, "multiple values"),
        ((), {"w": 1.0, "f": 2.0}, "by position"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=words):
            getattr(wb.viz, name)(wb.grad(cubic), *args, **kwargs)


def test_a_hessian_takes_one_point():
    with pytest.raises(wb.WorkbenchError, match="data=data"):
        wb.viz.hessian(cubic, 1.0, 2.0)
