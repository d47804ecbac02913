"""An operator declared outside the library works everywhere, through public names alone."""

import pickle

import numpy as np
import pytest
import scipy.ndimage
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from tests import harness
from tests.harness import assert_same, between, normal


def entr_slope(x):
    return -1 - np.log(x)


entr = wb.extend.elementwise_op(
    "entr", scipy.special.entr, "-inf if x < 0 else 0 if x == 0 else -x * log(x)", entr_slope
)
#: It has assignments, a test that counts as a number, and other operators by name.
huber = wb.extend.elementwise_op(
    "huber",
    lambda x, y: scipy.special.huber(y, x),
    "near = minimum(abs(x), y); near ** 2 / 2 + (abs(x) > y) * y * (abs(x) - near)",
    lambda x, y: np.clip(x, -y, y),
    lambda t, x, y: t * np.maximum(np.abs(x) - y, 0),
)
#: It has the dialect's functions that are not operators.
wrapped = wb.extend.elementwise_op(
    "wrapped",
    lambda x, y: np.copysign(np.fmod(x, y), x - 1) * y + x,
    "fma(copysign(fmod(x, y), x - 1), y, x)",
    lambda x, y: np.sign(x * (x - 1)) * y + 1,
    lambda x, y, out: (out - x) / y - np.sign(x * (x - 1)) * np.trunc(x / y) * y,
)
exprel = wb.extend.elementwise_op(
    "exprel",
    scipy.special.exprel,
    None,
    lambda x, out: (np.exp(x) - out) / x,
    decomposition=lambda x: np.expm1(x) / x,
)
smooth = wb.extend.linear_op(
    "smooth",
    lambda x, side: scipy.ndimage.correlate1d(x, [side, 1, 0], mode="wrap"),
    lambda x, side: x + side * np.roll(x, 1, -1),
    lambda g, shape, side: g + side * np.roll(g, -1, -1),
)

X, POSITIVE = normal(2, 9), between(0.5, 2, 9)
CASES = {
    "entr": (entr, POSITIVE),
    "huber": (huber, X, POSITIVE),
    "wrapped": (wrapped, X, POSITIVE),
    "exprel": (exprel, X),
    "smooth": (lambda x: smooth(x, side=0.25), X),
}
each_case = pytest.mark.parametrize("name", CASES)


def loss_of(name):
    f, *args = CASES[name]
    return lambda args: np.sum(np.sin(f(*args))), args


@each_case
def test_under_every_transform(name):
    harness.check(*CASES[name])


@each_case
@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
@pytest.mark.filterwarnings("error:.* has no GPU kernel")
def test_it_is_compiled(name, device):
    loss, args = loss_of(name)
    both = wb.jit(wb.value_and_grad(loss), device=device)
    assert_same(both(args), wb.value_and_grad(loss)(args))
    assert "Python" not in repr(wb.viz.compiled(both, args))


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
def test_with_no_kernel_and_no_decomposition_a_plan_calls_the_implementation(device, recwarn):
    i0 = wb.extend.elementwise_op("i0", scipy.special.i0, None, lambda x: scipy.special.i1(x))
    assert_same(wb.jit(i0, device=device)(X), scipy.special.i0(X))


@pytest.mark.peers
@each_case
@pytest.mark.parametrize("backend", ["AutoJax", "AutoTorch"])
def test_in_jax_and_pytorch(name, backend):
    (loss, args), peer = loss_of(name), getattr(wb, backend)()
    assert_same(wb.gradient(loss, args, backend=peer), wb.gradient(loss, args))
    assert_same(wb.hvp(loss, args, args, backend=peer), wb.hvp(loss, args, args))


@pytest.mark.peers
@pytest.mark.parametrize("backend", ["AutoJax", "AutoTorch"])
def test_jax_and_pytorch_differentiate_the_kernel_and_not_the_rule(backend):
    peer, x = getattr(wb, backend)(), np.array([-1.0, 0.0, 4.0])
    root = wb.extend.elementwise_op(
        "sqrt", lambda x: np.sqrt(x * (x > 0)), "sqrt(x) if x > 0 else 0", lambda x: 7.0
    )
    # The side that is not chosen has the slopes NaN and inf.
    assert_allclose(wb.gradient(lambda x: np.sum(root(x)), x, backend=peer)[0], [0, 0, 1 / 4])
    assert_allclose(wb.hvp(lambda x: np.sum(root(x)), x, x, backend=peer), [0, 0, -1 / 8])


@each_case
def test_the_views_show_it(name):
    loss, args = loss_of(name)
    assert f"{name}(" in repr(wb.viz.tape(loss, args))
    assert "grad" in repr(wb.viz.nested(wb.grad(loss), args))


@pytest.mark.parametrize("transform", [wb.grad, wb.jacfwd, lambda f: wb.jit(wb.grad(f))])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_element_that_does_not_reach_the_result_is_left_out(transform):
    diff = wb.extend.linear_op(
        "diff", np.diff, lambda x: x[1:] - x[:-1], lambda g, shape: -diff(np.pad(g, 1))
    )
    slopes = transform(lambda x: diff(np.sqrt(x))[1])(np.array([0.0, 1.0, 4.0]))
    assert_allclose(slopes, [0, -0.5, 0.25])


def test_it_stays_out_of_the_librarys_table():
    ours = wb.extend.operators["sin"]
    wb.extend.elementwise_op("sin", np.cos, "cos(x)", lambda x: -np.sin(x))
    wb.extend.Op("sin", np.cos, ours.infer, None, ours.batch)
    assert wb.extend.operators["sin"] is ours
    assert wb.extend.operators["entr"] is not entr


def test_operands_are_promoted_to_floats():
    assert_array_equal(entr([0, 1]), np.zeros(2), strict=True)
    assert huber(np.float32(3), 1).dtype == np.float32


def test_jit_sees_a_change_in_what_a_rule_captures():
    scale = 2.0
    double = wb.extend.linear_op(
        "scaled", lambda x: scale * x, lambda x: scale * x, lambda g, shape: scale * g
    )
    both = wb.jit(wb.value_and_grad(double))
    assert both(1.0) == (2, 2)
    scale = 3.0
    assert both(1.0) == (3, 3)


def test_it_can_be_pickled():
    assert wb.jit(wb.grad(pickle.loads(pickle.dumps(entr))))(1.0) == -1


@pytest.mark.peers
def test_it_can_be_sent_to_a_worker_when_its_rule_refers_to_it():
    import cloudpickle

    grow = wb.extend.elementwise_op("grow", np.exp, "exp(x)", lambda x: grow(x))
    assert wb.grad(wb.grad(pickle.loads(cloudpickle.dumps(grow))))(0.0) == 1


@pytest.mark.parametrize(
    ("kernel", "partial", "message"),
    [
        ("np.exp(x)", entr_slope, "unknown function np.exp"),
        ("gcd(x, x)", entr_slope, "unknown function gcd"),
        ("x * y", entr_slope, "unknown name y"),
        ("hypot(x)", entr_slope, "gives hypot 1 arguments"),
        ("maximum(x)", entr_slope, "gives maximum 1 arguments"),
        ("x if 0 < x < 1 else 0", entr_slope, "cannot hold `0 < x < 1`"),
        ("x if x > 0 & x else 0", entr_slope, "bitwise_and to a float"),
        ("x > 0", entr_slope, "True or False"),
        ("x; x", entr_slope, "more than one result"),
        ("x +", entr_slope, "not valid Python"),
        ("x", lambda p: p, r"parameters \(p\)"),
        ("x", lambda y: y, r"parameters \(y\)"),
        ("x", 1.0, "functions"),
        (np.exp, entr_slope, "got the kernel"),
    ],
)
def test_a_mistake_raises_at_the_declaration(kernel, partial, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.extend.elementwise_op("wrong", np.exp, kernel, partial)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: entr(X, X), "got 2 arrays"),
        (lambda: entr(X, side=1), "takes no keywords"),
        (lambda: wb.grad(lambda s: smooth(X, side=s)[0, 0])(1.0), "keyword"),
        (lambda: wb.grad(wb.extend.linear_op("total", np.sum, np.sum, lambda g, shape: g))(X), "transpose of total"),
        (lambda: wb.jit(wb.extend.elementwise_op("odd", np.exp, None, entr_slope, decomposition=np.diag))(POSITIVE), "broadcast"),
    ],
)  # fmt: skip
def test_a_wrong_call_or_rule_raises(call, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        call()
