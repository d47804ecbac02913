"""Each kind of kernel at its edges, and under several geometries."""

import math
import sys
import threading

import numpy as np
import pytest
import scipy.special

import workbench as wb
from tests.cuda.common import check, kinds, launches, on
from tests.harness import assert_same, normal
from workbench.compiler.cuda.gpu import Gpu
from workbench.compiler.cuda.runtime import THREADS, Geometry
from workbench.compiler.cuda.simulator import Simulator

EDGES = np.array([0.0, -0.0, 1.0, -1.0, 0.1, -7.5, 1e30, np.inf, -np.inf, np.nan])


@pytest.fixture(params=[Geometry(1, 1), Geometry(4, 3), Geometry(32, 1)], ids=str)
def geometry(request, monkeypatch):
    for runtime in (Simulator, Gpu):
        monkeypatch.setattr(runtime, "geometry", request.param)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((70,), None),
        ((3, 40), 1),
        ((40, 5), 0),
        ((6, 2, 7), (0, 2)),
        ((17_000,), 0),
        ((4200, 3), 0),
    ],
)
def test_reductions_in_shared_memory(device, geometry, shape, axis):
    def f(x):
        return np.sum(2 * x, axis), np.max(x, axis), np.any(x > 2.5, axis)

    x = normal(*shape)
    assert any("cuda.shared" in each.source for each in launches(f, x))
    check(device, f, x)


def test_long_totals_are_made_in_parts():
    first, second = launches(np.sum, np.zeros(2**20))
    assert first.work >= 2**15 and "parts0" in first.source and second.work <= THREADS


def test_long_lines(device, geometry):
    x = normal(2, 131).round(1)  # with ties
    x[1, [70, 100]] = np.nan
    check(device, lambda x: (np.cumsum(x, 1), np.argmax(x, 1), np.argmin(x.T, 0)), x)


def test_a_chain_and_its_sum_are_one_kernel():
    (kernel,) = launches(
        lambda x: np.sum(np.tanh(2 * x + 1) ** 2, 1), np.ones((4, 100), np.float32)
    )
    assert "tanhf(" in kernel.source and len(kernel.views) == 2


def test_folds_along_other_axes_do_not_share_a_kernel(device):
    check(device, lambda x: (np.sum(np.exp(x), 0), np.sum(np.exp(x), 1), np.max(x)), normal(5, 4))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nan_and_inf_come_out_as_in_numpy(device, dtype):
    special = scipy.special
    unary = [np.log, np.sqrt, np.exp, np.log1p, np.arcsin, np.arctanh, np.cosh, np.sign, np.floor, special.expit, special.gammaln, special.logit, special.erfinv]  # fmt: skip
    binary = [np.divide, np.power, np.remainder, np.floor_divide, np.maximum, np.logaddexp, np.hypot]  # fmt: skip

    def f(x):
        return [g(x) for g in unary] + [g(x[:, None], x) for g in binary]

    x = EDGES.astype(dtype)
    with np.errstate(all="ignore"):
        for g, got, want in zip(unary + binary, on(device, f)(x), f(x), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, err_msg=g.__name__, strict=True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64])
def test_integers_wrap_round(device, dtype):
    def f(x):
        y = x[:, None]
        return x + y, x * y, -x, abs(x), x // y, x % y, x << y, x >> y, x**3, np.max(x), np.min(x)

    ends = np.iinfo(dtype)
    with np.errstate(all="ignore"):
        check(device, f, np.array([ends.min, ends.max, 0, 3, 9, max(-1, ends.min)], dtype))


def test_repeated_indices_add_up_in_order(device, geometry):
    rows, weights = np.arange(50) % 7 % 3, normal(50, 2).astype(np.float32)
    gradient = wb.grad(lambda x, rows: np.sum(x[rows] * weights))
    x = np.zeros((4, 2), np.float32)
    assert on(device, gradient)(x, rows).tobytes() == gradient(x, rows).tobytes()


def test_rows_are_taken_from_a_reversed_array(device):
    check(device, lambda x, rows: x[::-1][rows], normal(5, 2), np.array([4, -1, 0]))


def test_convolution_and_searching(device):
    def f(x, y):
        table = np.sort(np.concatenate([x, y[:1] * np.nan]))
        values = np.concatenate([table, y])
        places = [np.searchsorted(table, values, side) for side in ("left", "right")]
        return [np.convolve(x, y, mode) for mode in ("full", "same", "valid")], places

    check(device, f, normal(9), normal(4))
    assert {each.steps[0].kind for each in launches(f, normal(9), normal(4))} >= {"convolve"}


def test_products_go_to_cublas_unless_tiny():
    def of(x, y):
        return kinds(lambda x, y: x @ y.mT, x, y)

    assert of(normal(20, 8), normal(9, 8)) == of(normal(3, 20, 8), normal(9, 8)) == ["blas"]
    assert of(normal(2, 3), normal(2, 3)) == of(*[np.ones((20, 8), int)] * 2) == ["fold"]


@pytest.mark.parametrize(
    ("left", "right"),
    [((9, 8), (8, 7)), ((200,), (200,)), ((3, 9, 8), (8, 7)), ((9, 8), (3, 8, 7)), ((2, 1, 5, 8), (3, 8, 4))],
)  # fmt: skip
def test_products(cupy, left, right):
    def loss(x, y):
        return np.sum(np.sin(x[..., ::-1] @ y + (x * x) @ y))

    check("cuda", wb.value_and_grad(loss, (0, 1)), normal(*left), normal(*right, seed=1))


def test_random_numbers_are_those_of_the_cpu(device):
    def f(key):
        a, b = wb.random.split(key)
        return (
            wb.random.uniform(a, (5,)),
            wb.random.normal(b, (2, 3)),
            wb.random.bernoulli(a, 0.5, (6,)),
        )

    key = wb.random.key(3)
    assert "host" not in kinds(f, key)
    check(device, f, key)


def test_a_convolutional_layer(device):
    layer = wb.nn.Conv(1, 2, (2, 2))
    ps, st = wb.nn.setup(0, layer)
    x = normal(1, 4, 4, 1).astype(np.float32)
    check(device, wb.grad(lambda ps: np.sum(layer(x, ps, st)[0] ** 2)), ps)


def test_loops_branches_and_nested_derivatives(device):
    def f(w, xs):
        def step(h, x):
            h = wb.cond(x[0] > 0, np.tanh, np.sin, h * w + x)
            return h, np.sum(h)

        return np.sum(wb.scan(step, np.zeros(2), xs)[1] ** 2)

    check(device, wb.jacfwd(wb.grad(f)), normal(2), normal(4, 2))


def test_a_scalar_function_of_the_users(device):
    def elu(x):
        return x if x > 0 else math.expm1(x)

    op = wb.elementwise(elu, lambda x: np.exp(np.minimum(x, 0)))
    check(device, wb.value_and_grad(lambda x: np.sum(op(x))), normal(5))


def test_empty_arrays(device):
    def f(x, y, none):
        filled = np.zeros_like(y)
        filled[none] = 1.0
        return np.exp(x), x.sum(0), x.T @ x, y[none], filled, np.cumsum(x, 0), np.linalg.det(x[:, :0]), wb.scan(lambda c, r: (c + r, c), y, x)  # fmt: skip

    args = np.ones((0, 3)), np.ones(3), np.zeros(0, int)
    check(device, f, *args)
    assert all(each.work > 0 for each in launches(f, *args))
    assert on(device, lambda: ())() == ()


def test_launches_are_within_a_gpus_limits():
    def f(x):
        wide = np.sin(x[:, None] * np.arange(2.0**16))  # 2³² numbers
        rows = np.argmax(wide, 1)
        return wide, wide.sum(), wide.sum(0), wide.sum(1), np.cumsum(wide.ravel()), wide[rows]

    def many(xs):
        return sum(map(np.sin, xs))

    geometry = Gpu.geometry
    assert geometry.threads <= 1024 and geometry.threads % 32 == 0
    for each in launches(f, np.ones(2**16)) + launches(many, [np.ones(3)] * 700):
        assert 1 <= geometry.blocks(each.work) < 2**31
        assert 8 * len(each.views) <= 4096  # the bytes of the parameters
        assert 8 * THREADS * each.source.count("cuda.shared") <= 48 * 1024


def test_many_totals_fit_in_shared_memory():
    kernels = launches(lambda x: [np.sum(x + i) for i in range(40)], np.ones(1000))
    assert 0 < max(8 * THREADS * each.source.count("cuda.shared") for each in kernels) <= 48 * 1024


def test_threads_may_share_a_plan(device):
    f, results, before = on(device, lambda x: np.sum(x * x)), {}, sys.getswitchinterval()

    def work(i):
        results[i] = f(np.full(40, float(i)))

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same([results[i] for i in range(4)], [40.0 * i * i for i in range(4)])
    assert sys.getswitchinterval() == before


def test_the_geometry_reaches_the_launches(fake, geometry, monkeypatch):
    seen, load = set(), Gpu.load

    def watched(self, kernel):
        start = load(self, kernel)
        return lambda blocks, threads, places: (seen.add(threads), start(blocks, threads, places))

    monkeypatch.setattr(Gpu, "load", watched)
    check("cuda", np.sin, normal(40))
    assert seen == {Simulator.geometry.threads}


def test_least_squares_keeps_the_digits_that_numpy_does(device):
    t = np.linspace(0, 1, 40)
    a, b = np.vander(t, 14), np.cos(3 * t)
    x = on(device, lambda a, b: np.linalg.lstsq(a, b)[0])(a, b)
    assert np.abs(a @ x - b).max() < 10 * np.abs(a @ np.linalg.lstsq(a, b)[0] - b).max() < 1e-10


def test_complex_arithmetic_stays_on_the_device(device):
    def f(z, rows):
        w = np.where(z.real > 0, z * z.conj() - 2j, -z)[rows]
        return np.sum(np.cumsum(w @ w.T, 0).imag ** 2)

    args = normal(9, 20) + 1j * normal(20), np.array([1, 1, 8, 0] * 3)
    check(device, wb.value_and_grad(f), *args)
    assert "host" not in kinds(wb.value_and_grad(f), *args)
