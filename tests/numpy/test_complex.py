"""NumPy's functions on complex numbers: their values, their branch cuts, and views of parts."""

import functools
import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
import workbench.numpy as drop_in
from tests import harness
from tests.harness import complex_normal, normal
from tests.numpy.common import GRADIENTS, batched, compiled, eagerly
from tests.numpy.test_every_function import CASES, EAGER_CASES

Z, W = complex_normal(2, 9), complex_normal(9, seed=1)
HOLOMORPHIC = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh reciprocal square".split()
#: NumPy takes these on complex numbers, where they mean little.
REFUSED = {np.arange}
OWN_CASES = [
    pytest.param(function, f, args, id=function.__name__)
    for function, f, args in CASES + EAGER_CASES
    if getattr(np, function.__name__, None) is function and any(map(harness.is_float, args))
]


def optimized(f, *args):
    plan = wb.jit(f)
    plan.optimize(*args)
    return plan(*args)


@np.errstate(all="ignore")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("function", "f", "args"), OWN_CASES)
def test_every_function_does_what_numpy_does_or_raises_where_it_raises(function, f, args):
    args = [
        x + 0.3j * normal(*np.shape(x), seed=i) if harness.is_float(x) else x
        for i, x in enumerate(args)
    ]

    def copies():
        return [np.copy(x)[()] for x in args]

    try:
        want = f(*copies())
    except (TypeError, ValueError, IndexError, RuntimeWarning):
        want = None
    if want is None or function in REFUSED:
        with pytest.raises((wb.WorkbenchError, np.exceptions.ComplexWarning)):
            eagerly(f, *copies())
        return
    harness.assert_same(eagerly(f, *copies()), want)
    harness.assert_same(compiled(f, *copies()), want)
    harness.check_first_derivatives(f, args)


@pytest.mark.parametrize(
    ("f", "args"),
    [
        *((getattr(np, name), [Z]) for name in ("sqrt", "tan", "tanh", "arcsin", "arctan", "arcsinh", "arccosh", "abs", "sign", "sinc", "std", "prod")),
        (np.power, [Z, W]),
        (lambda z: z**3 + z**-2 + 2**z + z**0.5, [Z]),
        (np.convolve, [W, Z[0, :4]]),
    ],
)  # fmt: skip
def test_rules_that_differ_from_the_real_ones_hold_under_every_transform(f, args):
    harness.check(f, *args)


@np.errstate(all="ignore")
@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
@pytest.mark.parametrize("name", [*HOLOMORPHIC, "abs", "angle", "sign"])
def test_kernels_agree_with_numpy_on_cuts_and_at_all_sizes(name, dtype):
    info = np.finfo(dtype)
    sizes = [
        0.0,
        info.tiny * 64,
        1e-10,
        0.5,
        1.0,
        1.0001,
        3.0,
        50.0,
        np.log(info.max) - 2,
        1e4,
        info.max / 64,
    ]
    parts = [sign * size for size in sizes for sign in (1, -1)]
    z = np.array([complex(x, y) for x, y in itertools.product(parts, parts)], dtype)
    f = getattr(np, name)
    want, got = f(z), compiled(f, z)
    assert got.tobytes() == optimized(f, z).tobytes()
    is_finite = np.isfinite(want)
    if name == "exp2":  # The angle y log 2 is rounded.
        is_finite &= abs(z) < 4
    assert not np.isfinite(got[~np.isfinite(want)]).any()
    # NumPy's own log1p and expm1 are accurate only relative to 1.
    floor = 1 if name in ("log1p", "expm1") else info.tiny**0.45
    errors = abs(got - want)[is_finite] / np.maximum(abs(want[is_finite]), floor)
    assert errors.max() < 8 * info.eps, z[is_finite][np.argmax(errors)]


@pytest.mark.parametrize("name", HOLOMORPHIC)
def test_on_a_cut_the_derivative_is_that_of_the_side_that_the_zero_names(name):
    f, along = getattr(np, name), 1j if name in ("arctan", "arcsinh") else 1
    for size, zero in itertools.product((2.0, -2.0), (0.0, -0.0)):
        point = lambda t: complex(zero, t) if along == 1j else complex(t, zero)  # noqa: B023, E731
        want = (f(point(size + 1e-6)) - f(point(size - 1e-6))) / 2e-6
        for run in (lambda g, z: g(z), compiled):
            assert_allclose(
                run(lambda z: wb.jvp(f, (z,), (along,))[1], point(size)), want, rtol=1e-7
            )


@np.errstate(over="ignore")  # Windows's own tanh overflows on its way to 1.
def test_slopes_stay_accurate_far_from_the_axes():
    for f, z, want in [(np.tanh, 300 + 1j, 4 * np.exp(-600 - 2j)), (np.tan, 1 + 30j, np.cos(1 + 30j) ** -2), (np.tanh, -900 + 1j, 0)]:  # fmt: skip
        assert_allclose(wb.jvp(f, (z,), (1,))[1], want, rtol=1e-13)


@np.errstate(all="ignore")
@pytest.mark.parametrize("ufunc", [np.divide, np.multiply, np.power, np.less, np.greater_equal, np.equal, np.maximum, np.fmin])  # fmt: skip
def test_binary_ufuncs_at_special_values(ufunc):
    numbers = np.array([0, 1, 1 + 2j, 1 - 2j, -3j, complex(np.nan, 1), complex(1, np.nan)])
    if ufunc is np.divide:
        numbers = np.r_[numbers, 1e200 + 1e200j, 1e-200j, np.inf]
    for run in (eagerly, compiled):
        got, want = run(ufunc, numbers[:, None], numbers), ufunc(numbers[:, None], numbers)
        assert_allclose(
            np.where(np.isfinite(got), got, np.nan),
            np.where(np.isfinite(want), want, np.nan),
            rtol=1e-14,
        )


def write_parts(np, z):
    z = z.copy()
    real = z.real
    z.imag *= 2
    real[0] = z.imag[1]
    z[1].real = 3.0
    return z, real


def fill_buffer(np, z):
    out = np.zeros(3, complex)
    out[0], out[1:] = z[0, 0] * 1j, z[1, :2].real
    out += np.array([z[0, 1], 2j, 1])
    return out, np.ones(2, np.complex64) * z[0, :2].astype(np.complex64).real.sum() * 0


def view_as_pairs(np, z):
    z = z.copy()
    pairs = z.view(z.real.dtype)
    pairs[:, 1] = pairs[:, 2] ** 2
    return z, pairs[:, 2:].copy().view(z.dtype)


def select(np, z):
    z, is_large = z.copy(), abs(z) > 1
    z[is_large] /= abs(z[is_large])
    return (
        z,
        np.sum(z[is_large].real),
        np.max(z[is_large]),
        np.var(z[is_large]),
        np.linalg.norm(z[is_large]),
    )


@pytest.mark.parametrize("program", [write_parts, fill_buffer, view_as_pairs, select])
def test_programs_that_write(program):
    f = lambda z: program(drop_in, z)  # noqa: E731
    for run in (eagerly, compiled):
        harness.assert_same(run(f, Z), program(np, Z))
    harness.check_first_derivatives(f, [Z])


@pytest.mark.parametrize("run", [eagerly, compiled, batched])
def test_dtypes_follow_numpy(run):
    def f(single, double):
        return (
            single * 1j,
            1j + single.sum(),
            single * double,
            np.complex64(2) * double,
            abs(1j * single),
            (single * 1j).mean(),
        )

    args = normal(3).astype(np.float32), normal(3)
    harness.assert_same(run(f, *args), f(*args))


def test_a_python_complex_stays_one():
    def f(z, x):
        assert isinstance(z, complex) and isinstance(z.real, float)
        return z * x, z.conjugate() * x, abs(z) * x, z.imag * x, z**2 * x

    args = 1 + 2j, np.float32([1, 2])
    harness.assert_same(compiled(f, *args), f(*args))


@pytest.mark.parametrize("f", [complex, float, lambda z: np.zeros(1, complex).__setitem__(0, z), lambda z: np.ones(3).take(0) + z[None][z], np.floor, lambda z: np.hypot(z, 1), np.fft.rfft])  # fmt: skip
def test_what_has_no_meaning_or_would_drop_a_derivative_is_refused(f):
    with pytest.raises((wb.WorkbenchError, TypeError)):
        eagerly(f, np.complex128(0))


def test_dropping_the_imaginary_part_warns_as_numpy_does():
    def f(z):
        out = drop_in.zeros(2)
        out[0] = z
        return out.sum() + z.astype(float)

    with pytest.warns(np.exceptions.ComplexWarning):
        assert wb.grad(f)(np.complex128(1 + 2j)) == 2
    with warnings.catch_warnings(action="error"):
        assert wb.grad(lambda x: (x * (2 + 3j)).real)(1.0) == 2


@pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)
@pytest.mark.parametrize(
    ("f", "z", "want"),
    [
        (lambda z: np.sum(abs(z)), [0j, 3 + 4j], [0, 0.6 + 0.8j]),
        (lambda z: np.sqrt(np.sum(z.real**2 + z.imag**2)), [0j, 0j], [0, 0]),
        (lambda z: np.sqrt(np.vdot(z, z).real), [0j, 0j], [0, 0]),
        (lambda z: np.sum(np.where(z != 0, np.log(z), 0).imag), [0j, 1], [0, 1j]),
        (lambda z: np.nansum(abs(z.conj() * z)), [complex(np.nan, 0), 1j], [0, 2j]),
        (lambda z: np.fft.fft(np.sqrt(z))[0, 0].real, [[1 + 0j, 1], [0, 0]], [[0.5, 0.5], [0, 0]]),
        (lambda z: np.fft.irfft(1 / z)[0, 0], [[1 + 0j, 1], [0, 0]], [[-0.5, -0.5], [0, 0]]),
        (lambda z: np.exp(z * 2).real.sum(), [complex(-800, 0), 0], [0, 2]),
    ],
)
@np.errstate(all="ignore")
def test_masks_and_kinks(f, z, want, gradient):
    assert_allclose(gradient(f, np.array(z)), want, atol=1e-15)


@np.errstate(all="ignore")
@pytest.mark.parametrize(
    "f", [np.sqrt, np.log, np.angle, lambda z: z**0.5, lambda z: np.sqrt(z * z)]
)
def test_a_branch_point_has_no_finite_derivative(f):
    for gradient in GRADIENTS.values():
        assert not np.isfinite(gradient(lambda z: np.real(f(z)), np.complex128(0)))


@pytest.mark.parametrize("f", [lambda z: abs(z) ** 2, lambda z: -2 * np.cos(abs(z)), lambda z: abs(z * (0.6 + 0.8j)) * abs(z)])  # fmt: skip
def test_a_smooth_function_of_the_size_has_its_curvature_at_zero(f):
    for v, backend in itertools.product((1, 1j, 2 - 1j), [wb.AutoReverse(), wb.AutoForward(), wb.SecondOrder(wb.AutoReverse(), wb.AutoReverse()), wb.AutoReverse(compile=True)]):  # fmt: skip
        assert_allclose(wb.hvp(f, 0j, v, backend=backend), 2 * v, atol=1e-14)


@pytest.mark.parametrize(
    ("f", "what"),
    [
        (lambda x: np.fft.fft(x, 0), "0 points"),
        (lambda x: np.fft.irfft(x[:1]), "0 points"),
        (lambda x: np.fft.fft(x, norm="unit"), "norm"),
        (lambda x: np.fft.fft2(x), "axis"),
        (lambda x: np.fft.fftn(x, (2, 2), (0,)), "2 sizes"),
        (lambda x: np.fft.rfft(1j * x), "complex"),
    ],
)
def test_bad_arguments_of_an_fft(f, what):
    with pytest.raises(wb.WorkbenchError, match=f"(?i){what}"):
        eagerly(f, normal(4))


def test_frequencies_follow_a_traced_spacing():
    for module in (np, drop_in):
        assert wb.grad(lambda d, module=module: module.fft.rfftfreq(4, d)[1])(0.5) == -1


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((1,), (0,)), ((3, 122), (1,)), ((2, 18, 3, 17), (3, 1)), ((1024, 2), (0,)), ((67,), (0,))],
)  # fmt: skip
def test_compiled_ffts(name, shape, axes):
    x = normal(*shape) if name == "rfftn" else complex_normal(*shape)
    for norm in ("backward", "ortho", "forward"):
        f = functools.partial(
            getattr(np.fft, name), s=[shape[i] for i in axes], axes=axes, norm=norm
        )
        plan = wb.jit(f)
        harness.assert_same(plan(x), f(x), 1e-14)
    assert not harness.returns_to_python(plan, x)


@pytest.mark.parametrize(
    "f",
    [
        lambda np, x: np.array([1j * x[0], x[1]]).imag,
        lambda np, x: np.asarray(1j * x).imag,
        lambda np, x: np.exp(1j * np.array([x[0], x[1]])).real,
        lambda np, x: (np.array([[1, 1j], [2, 1]]) @ np.array([x[0], x[1]])).imag,
        lambda np, x: np.linalg.norm([x[0] + 1j, x[1]]),
        lambda np, x: np.vectorize(lambda t: np.exp(1j * t))(x).imag,
    ],
)
def test_complex_numbers_stay_out_of_object_arrays_and_the_drop_in_takes_them(f):
    x = normal(2)
    for run in eagerly, compiled:
        with pytest.raises(wb.WorkbenchError, match=r"(?s)object array.*workbench\.numpy"):
            run(functools.partial(f, np), x)
        assert_allclose(run(functools.partial(f, drop_in), x), f(np, x))


def test_an_object_array_of_reals_may_meet_a_complex_traced_array():
    def f(x):
        return np.sum(np.array([x[0], x[1]]) * np.exp(1j * x)).imag

    x = normal(2)
    assert_allclose(wb.grad(f)(x), np.sin(x) + x * np.cos(x))


def test_emath_is_complex_only_where_numpy_makes_it_so():
    plan = wb.jit(np.emath.sqrt)
    for x in np.float32([1, 4]), np.float32([-1, 4]), np.float32([9, 4]):
        assert_allclose(plan(x), np.emath.sqrt(x), strict=True)
