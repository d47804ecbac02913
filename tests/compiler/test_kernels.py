"""Compiled elementwise kernels at the edges, and the vector functions' errors in ulps."""

import itertools
import re

import mpmath
import numpy as np
import pytest

import workbench as wb
from tests.harness import assert_same
from tests.ops.operators import CASES, operator
from workbench.compiler.cpu import library, nests
from workbench.compiler.program import Step, View
from workbench.core.op import Map

OPS = wb.extend.operators
DTYPES = [np.float32, np.float64]


def compiled(name):
    return wb.jit(operator(name, {}))


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        info.eps,
        0.5,
        1,
        2.5,
        3,
        50,
        1000,
        info.max,
        np.inf,
    ]
    return np.array([*sizes, *np.negative(sizes), np.nan], dtype)


ON_FLOATS = {
    name: len(case.operands)
    for name, (case, *_) in CASES.items()
    if isinstance(OPS[name].kernel, Map) and not case.params
    if all(x.dtype.kind == "f" for x in case.operands)
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ON_FLOATS)
def test_special_values_are_as_in_numpy(name, dtype):
    xs = np.array(list(itertools.product(edges(dtype), repeat=ON_FLOATS[name]))).T.copy()
    with np.errstate(all="ignore"):
        want = OPS[name](*xs)
    info = np.finfo(dtype)
    if name == "gammaln":  # SciPy's overflows on the way, where the true value is -log|x|.
        want[abs(xs[0]) == info.smallest_subnormal] = -np.log(info.smallest_subnormal)
    got = compiled(name)(*xs)
    if name in EXACT:
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
    dtype = want.dtype if want.dtype.kind == "c" else dtype
    np.testing.assert_allclose(
        got.astype(dtype), want.astype(dtype), rtol=8 * info.eps, atol=4 * info.smallest_subnormal
    )


EXACT = {
    "exp": (mpmath.exp, 1),
    "expm1": (mpmath.expm1, 2),
    "log": (mpmath.log, 1.5),
    "log1p": (mpmath.log1p, 2),
    "tanh": (mpmath.tanh, 3),
    "expit": (lambda x: 1 / (1 + mpmath.exp(-x)), 3),
    "sech_squared": (lambda x: mpmath.sech(x) ** 2, 5),
    "sin": (mpmath.sin, 2.5),
    "cos": (mpmath.cos, 2.5),
    "erf": (mpmath.erf, 2),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", EXACT)
def test_error_in_ulps(name, dtype):
    exact, bound = EXACT[name]
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    reach = float(np.log(info.max))
    sizes = np.exp(rng.uniform(np.log(info.smallest_subnormal), reach, 1000))
    x = np.concatenate(
        [sizes, -sizes, rng.uniform(-3, 3, 2000), rng.uniform(-1.2, 1.2, 1000) * reach]
    )
    lowest = {"log": 0, "log1p": -1}.get(name)
    if name in ("sin", "cos"):  # Large angles, and those that are nearly a multiple of π / 2.
        turns = np.concatenate([np.arange(300), rng.integers(700_000, size=700)])
        x = np.concatenate([x, rng.uniform(-2e6, 2e6, 1000), turns * (np.pi / 2)])
    elif lowest is None:
        x = x[np.abs(x) < 1e4]
    x = (x if lowest is None else x[x > lowest]).astype(dtype)
    got = compiled(name)(x)
    worst = 0
    with mpmath.workprec(1200 if name in ("sin", "cos") else 120):
        for each, result in zip(x.tolist(), got.tolist(), strict=True):
            want = exact(mpmath.mpf(each))
            if abs(want) > float(info.max):
                assert result == np.inf
            else:
                worst = max(worst, abs(result - want) / float(np.spacing(dtype(abs(want)))))
    assert worst <= bound


@pytest.mark.parametrize("name", ["expm1", "log1p", "tanh", "sin", "erf"])
def test_the_sign_of_zero_stays(name):
    assert list(np.signbit(compiled(name)(np.array([-0.0, 0.0])))) == [True, False]


@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_float32_kernels_are_vectorised_and_stay_float32(name):
    step = Step("map", (View.new((100,), np.dtype(np.float32)),) * 2, OPS[name].kernel)
    code = library.assembly(nests.for_step(step)[0])
    assert re.search(r"fmul <\d+ x float>", code)
    assert "double" not in code


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_integer_edges_are_as_in_numpy(dtype):
    info = np.iinfo(dtype)
    values = np.array([info.min, info.max, 0, 1, 7, *([-1, -7] if info.min else [])], dtype)

    def f(x, y):
        return x // y, x % y, x * y, x - y, -x, abs(x), x >> y, x << y, x < y, x ** (y & info.max)

    with np.errstate(all="ignore"):
        assert_same(wb.jit(f)(values[:, None], values), f(values[:, None], values))


@pytest.mark.parametrize(
    "args",
    [(np.int8([100]), 300), (np.uint8([255]), -1), (np.uint64([2**64 - 1]), -1),
     (np.int64([2**63 - 1, -1]), np.uint64([2**63]))],
)  # fmt: skip
def test_integers_compare_exactly(args):
    def f(x, y):
        return x < y, y <= x, x == y, x != -1

    assert_same(wb.jit(f)(*args), f(*args))


@pytest.mark.parametrize("dtype", DTYPES)
def test_tanh_and_its_slope_from_one_exponential(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    sizes = np.exp(rng.uniform(np.log(info.tiny), 7, 1000))
    x = np.concatenate([edges(dtype), sizes, rng.uniform(-5, 5, 1000), rng.uniform(40, 400, 500)]).astype(dtype)  # fmt: skip
    value, slope = wb.jit(lambda x: wb.jvp(np.tanh, (x,), (np.ones_like(x),)))(x)
    with mpmath.workprec(120):
        exact = [(mpmath.tanh(each), mpmath.sech(each) ** 2) for each in x.tolist()]
    want_value, want_slope = np.array(exact, float).T
    np.testing.assert_allclose(value, want_value, rtol=3 * info.eps, atol=0)
    np.testing.assert_allclose(slope, want_slope, rtol=3 * info.eps, atol=2 * info.tiny)
    np.testing.assert_array_equal(np.signbit(value[x == 0]), np.signbit(x[x == 0]))
