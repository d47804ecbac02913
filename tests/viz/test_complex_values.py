"""The views and the debugging tools on complex numbers."""

import numpy as np
import pytest

import workbench as wb
from tests.viz.page import drawn, send

pytestmark = pytest.mark.filterwarnings("error::numpy.exceptions.ComplexWarning")

Z = np.array([3 + 4j, 0, 12j, 0])


def f(z, t):
    return np.real(z * np.exp(1j * t))


def power(z):
    return np.sum(np.abs(np.fft.fft(z)) ** 2)


def test_the_tape_writes_both_parts():
    view = wb.viz.tape(f, 1 + 2j, 0.0)
    rows = [line.split() for line in repr(view).splitlines()]
    assert ["z", "(1+2j)", "(1+0j)"] in rows and ["t", "0", "-2"] in rows
    assert ["0j", "(1-2j)"] in [row[-2:] for row in rows]
    assert "adjoint of a complex" in drawn(view).notes[0].text
    assert "conj(" in str([step.maths for step in drawn(view).steps])
    assert "norm 104" in repr(wb.viz.tape(power, Z.astype(np.complex64)))
    assert drawn(wb.viz.tape(f, 1j, 0.0, mode="forward")).legend.endswith("∂z.real")
    view.figure()


@pytest.mark.parametrize("kind", [complex, np.complex64, np.array])
def test_each_part_has_a_slider(kind):
    view = wb.viz.tape(f, kind(1 + 2j), 0.0)
    real, imag, t = drawn(view).sliders
    assert (real.name, imag.name, t.name) == ("z.real", "z.imag", "t")
    send(view, input=imag.input, value=-3.5)
    send(view, input=real.input, value=0.5)
    assert drawn(view).nodes[0].value == "(0.5-3.5j)"
    assert [slider.value for slider in drawn(view).sliders] == [0.5, -3.5, 0]


def test_a_complex_result_has_no_backward_sweep():
    assert "not one real number" in repr(wb.viz.tape(np.exp, 1j))
    assert wb.record(np.exp, 1j).inputs[0].adjoint is None
    assert wb.record(lambda z: np.imag(z * z), 1 + 2j).inputs[0].adjoint == 4 + 2j


def test_what_is_not_finite_in_the_imaginary_part_alone():
    assert "first inf is the value of val" in repr(wb.viz.tape(np.imag, complex(1, np.inf)))
    found = wb.explain_nan(lambda z: np.sum(np.abs(np.log(z))), Z)
    assert (found.op, found.sweep) == ("log", "forward")
    found = wb.explain_nan(lambda z: np.sum(np.sqrt(z).imag), Z)
    assert (found.op, found.sweep) == ("sqrt", "backward")
    assert wb.explain_nan(lambda x: 1j * np.sqrt(x), 0.0).op == "sqrt"
    assert wb.explain_nan(power, Z) is None


def test_nested_and_compiled():
    for view in (wb.viz.nested(wb.grad(power), Z), wb.viz.nested(lambda t: np.exp(1j * t), 0.5)):
        assert "no Hessian" in repr(view)
        view.figure()
    assert "All four agree" in repr(wb.viz.nested(lambda t: f(1 + 2j, t), 0.5))
    view = wb.viz.compiled(wb.jit(wb.grad(lambda z: np.sum(np.abs(z * 2j) ** 2))), Z)
    assert "2j" in repr(view)
    view.figure()


@pytest.mark.parametrize(
    ("view", "function", "x"),
    [
        (wb.viz.jacobian, np.abs, Z),
        (wb.viz.jacobian, np.fft.fft, Z.real),
        (wb.viz.hessian, power, Z),
    ],
)
def test_matrices_refuse(view, function, x):
    with pytest.raises(wb.WorkbenchError, match="needs real arguments and results"):
        view(function, x)


def test_matrices_of_real_functions_with_complex_steps():
    np.testing.assert_allclose(wb.viz.hessian(power, Z.real).matrix, 8 * np.eye(4), atol=1e-12)
