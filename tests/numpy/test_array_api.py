"""The namespace of the array API standard, where it is more than `workbench.numpy`."""

import numpy as np
import pytest

import workbench as wb
from tests.harness import assert_same

X = np.array([[3.0, 1.0, 3.0, 2.0]])
#: The standard's functions, version 2024.12, by namespace.
NAMES = {
    "": """abs acos acosh add all any arange argmax argmin argsort asarray asin asinh astype atan
    atan2 atanh bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift
    bitwise_xor bool broadcast_arrays broadcast_to can_cast ceil clip complex128 complex64 concat
    conj copysign cos cosh count_nonzero cumulative_prod cumulative_sum diff divide e empty
    empty_like equal exp expand_dims expm1 eye finfo flip float32 float64 floor floor_divide
    from_dlpack full full_like greater greater_equal hypot iinfo imag inf int16 int32 int64 int8
    isdtype isfinite isinf isnan less less_equal linspace log log10 log1p log2 logaddexp logical_and
    logical_not logical_or logical_xor matmul matrix_transpose max maximum mean meshgrid min minimum
    moveaxis multiply nan negative newaxis nextafter nonzero not_equal ones ones_like permute_dims
    pi positive pow prod real reciprocal remainder repeat reshape result_type roll round
    searchsorted sign signbit sin sinh sort sqrt square squeeze stack std subtract sum take
    take_along_axis tan tanh tensordot tile tril triu trunc uint16 uint32 uint64 uint8 unique_all
    unique_counts unique_inverse unique_values unstack var vecdot where zeros zeros_like""",
    "linalg": """cholesky cross det diagonal eigh eigvalsh inv matmul matrix_norm matrix_power
    matrix_rank matrix_transpose outer pinv qr slogdet solve svd svdvals tensordot trace vecdot
    vector_norm""",
    "fft": "fft ifft fftn ifftn rfft irfft rfftn irfftn hfft ihfft fftfreq rfftfreq fftshift ifftshift",
}


def evaluated(text):
    def f(x):
        return eval(text, {"xp": x.__array_namespace__(), "x": x, "np": np})

    return f


def test_it_has_every_name():
    found = []
    wb.grad(lambda x: found.append(x.__array_namespace__(api_version="2023.12")) or x)(1.0)
    (xp,) = found
    for part, names in NAMES.items():
        assert not [x for x in names.split() if not hasattr(getattr(xp, part, xp), x)]
    assert xp.__array_api_version__ == "2024.12"
    assert list(xp.__array_namespace_info__().devices()) == ["cpu"]


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("xp.sort(x, descending=True)", [[3.0, 3.0, 2.0, 1.0]]),
        ("xp.argsort(x, descending=True)", [[0, 2, 3, 1]]),
        ("xp.argsort(x.mT, axis=0)", [[1], [3], [0], [2]]),
        ("xp.clip(xp.astype(x, xp.float32), max=np.float64(2))", np.float32([[2, 1, 2, 2]])),
        ("xp.asarray([x[0, 0], 1], dtype=xp.float32, device=x.device)", np.float32([3, 1])),
        ("xp.from_dlpack(x.to_device('cpu')) + xp.from_dlpack(np.ones(4))", X + 1),
        ("xp.full_like(x, x[0, 1], device='cpu')", np.ones((1, 4))),
        ("xp.linspace(0, x[0, 3], num=3, device='cpu')", [0.0, 1.0, 2.0]),
        ("xp.expand_dims(x[0])", X),
        ("xp.vecdot(x, x, axis=-2)", X[0] ** 2),
        ("xp.finfo(x).bits + xp.iinfo(xp.argsort(x)).bits + xp.can_cast(x, xp.float32)", 128),
        ("xp.fft.rfftfreq(2, d=x[0, 3], dtype=xp.float32)", np.float32([0, 0.25])),
        ("xp.zeros(2).clip(1)", [1.0, 1.0]),
    ],
)
def test_values(text, want):
    f, want = evaluated(text), np.array(want)
    assert_same(wb.jit(f)(X), want)
    assert_same(wb.vjp(lambda x: (0.0, f(x)), X, has_aux=True)[2], want)


def test_a_converted_array_takes_traced_values():
    plain = np.zeros(2)

    def f(x):
        y = x.__array_namespace__().asarray(plain)
        y[0] = x**2
        return y.sum()

    assert wb.grad(f)(3.0) == 6 and not plain.any()


@pytest.mark.parametrize(
    "text",
    ["x.to_device('cuda')", "xp.asarray(x, device=0)", "x.__array_namespace__(api_version='1')"],
)
def test_what_it_lacks_raises(text):
    with pytest.raises(wb.WorkbenchError, match=r"device|version"):
        wb.jit(evaluated(text))(X)
