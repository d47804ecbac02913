import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb
from workbench import Duplicated


def pair():
    return Duplicated({"w": np.array([3.0, 4.0], np.float32), "name": "a"})


def loss(p, scale=1.0):
    return scale * np.sum(p["w"] ** 2)


def test_it_starts_at_zero():
    d = pair()
    assert d.dval["name"] is None and d.dval["w"].dtype == np.float32
    close(d.dval["w"], [0, 0])


@pytest.mark.parametrize("backend", [wb.AutoReverse(), wb.AutoReverse(compile=True), wb.AutoForward()], ids=repr)  # fmt: skip
def test_stores_and_adds_and_never_overwrites_what_it_returned(backend):
    d = pair()
    first, of_scale = wb.gradient(loss, d, 1.0, backend=backend)
    value, (second,) = wb.withgradient(loss, d, zero=False, backend=backend)
    assert (of_scale, value) == (25, 25)
    close([first["w"], second["w"], d.dval["w"]], [[6, 8], [12, 16], [12, 16]])
    wb.gradient(loss, d, backend=backend)
    close([second["w"], d.dval["w"]], [[12, 16], [6, 8]])


def test_inside_a_tree_and_in_two_places():
    d = pair()
    wb.gradient(lambda both, last: loss(both[0]) + loss(last, 2.0), [d], d)
    close(d.dval["w"], [18, 24])


def test_an_error_leaves_the_shadow():
    d = pair()
    wb.gradient(loss, d)
    with pytest.raises(wb.WorkbenchError):
        wb.gradient(lambda p: p["w"], d)
    close(d.dval["w"], [6, 8])


@pytest.mark.parametrize(("scale", "shown"), [(0, "0.00"), (0.1234, "1.23"), (12.34, "123"), (1e20, "1.00e+21")])  # fmt: skip
def test_the_repr_has_three_digits_of_the_norm(scale, shown):
    d = pair()
    wb.gradient(lambda p: loss(p, scale), d)
    assert repr(d).endswith(f"gradient norm {shown}")


@pytest.mark.parametrize("tree", [3.0, {"a": 1.0}, [], np.sin, "text", np.array([True])])
def test_a_tree_with_no_array_raises(tree):
    with pytest.raises(TypeError, match="holds an array"):
        Duplicated(tree)


def test_a_shadow_outside_a_transform_cannot_be_filled_inside():
    d = pair()
    for call in (
        lambda: wb.jit(lambda d: wb.gradient(loss, d))(d),
        lambda: wb.grad(lambda s: wb.gradient(loss, d, s)[1])(1.0),
    ):
        with pytest.raises(wb.WorkbenchError, match=r"\.val"):
            call()


def test_adding_needs_a_shadow():
    with pytest.raises(wb.WorkbenchError, match="Duplicated"):
        wb.gradient(np.sin, 1.0, zero=False)
