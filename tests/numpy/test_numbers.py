"""Python's numbers, NumPy's scalars and arrays with no axes stay what they are when traced."""

import collections.abc
import numbers
import operator
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
import workbench.numpy as wnp
from tests.numpy.common import compiled, eagerly

both_runs = pytest.mark.parametrize("run", [eagerly, compiled])
KINDS = (
    float, int, np.ndarray, np.generic, np.floating, np.float32, numbers.Real, numbers.Integral,
    collections.abc.Iterable, collections.abc.Sized,
)  # fmt: skip


def type_tests(x):
    match x:
        case float():
            matched = "float"
        case np.ndarray():
            matched = "array"
        case _:
            matched = "other"
    answers = [np.isscalar(x), wnp.isscalar(x), np.iterable(x), matched]
    answers += [hasattr(x, "__len__"), hasattr(x, "shape"), hasattr(x, "__iter__")]
    return answers + [isinstance(x, kind) for kind in KINDS]


@pytest.mark.parametrize("transform", [wb.grad, wb.jit, lambda f: wb.jit(wb.jacfwd(f))])
@pytest.mark.parametrize("x", [2.0, 2, np.float32(2), np.float64(2), np.array(2.0), np.ones(2)])
def test_type_tests_take_the_same_branch(transform, x):
    def f(x):
        made = x, 2 * x, -x + 1, x / 2, np.sin(x), np.where(x > 0, x, 0.5), np.sum(x * 1.0)
        seen.append([type_tests(each) for each in (*made, wnp.asarray(x * 1.0))])
        return np.sum(x * 1.0)

    seen = []
    f(x), transform(f)(x)
    assert seen[1] == seen[0]


@both_runs
@pytest.mark.parametrize(
    "make",
    [
        lambda x: x[0],
        lambda x: x[0, ...],
        lambda x: x[:1].reshape(()),
        lambda x: np.squeeze(x[:1]),
        lambda x: np.squeeze(x[0]),
        lambda x: np.where(x[0] > 0, x[0], x[1]),
        lambda x: np.select([x[0] > 0], [x[1]], x[0]),
        lambda x: np.tensordot(x, x, 1),
        lambda x: np.zeros_like(x[0]),
        lambda x: np.copy(x[0]),
        lambda x: x[0].copy(),
        lambda x: x[0, ...].astype(np.float32),
        lambda x: np.nan_to_num(x[0, ...]),
        lambda x: wnp.array(x[0]),
        lambda x: wnp.zeros((), np.float32),
        lambda x: wb.stop_gradient(x[0, ...] * 1),
        lambda x: wb.checkpointed(lambda y: y[0, ...], x),
        lambda x: wb.cond(x[0] > 0, np.copy, np.ones_like, x[0]),
    ],
)
def test_a_write_reaches_the_aliases_of_an_array_and_not_those_of_a_scalar(run, make):
    def f(x):
        x = x.copy()
        alias = made = make(x)
        made += np.float64(0.5)
        return x, alias + 0, made + 0

    x = np.float32([1, 2])
    for got, want in zip(run(f, x), f(x), strict=True):
        assert_array_equal(got, want, strict=True)


OPERATORS = [
    operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod,
    operator.pow, operator.lshift, operator.rshift, operator.and_, operator.lt,
    lambda a, b: -a, lambda a, b: abs(a), lambda a, b: ~(a > b), lambda a, b: (a > 0) + (b > 0),
]  # fmt: skip
INTEGERS = [0, 1, -1, 2, -7, 62, 63, 64, 3_037_000_500, 2**62, 2**63 - 1, -(2**63)]


@pytest.mark.parametrize("f", OPERATORS)
def test_arithmetic_on_python_integers_is_exact_or_refused(f):
    jitted = wb.jit(f)
    for a in INTEGERS:
        for b in INTEGERS[:8] if f in (operator.pow, operator.lshift) else INTEGERS:
            try:
                want = f(a, b)
            except (ZeroDivisionError, ValueError):
                want = None
            if type(want) in (int, bool) and -(2**63) <= want < 2**63:
                assert jitted(a, b) == want
            elif f is operator.truediv:
                assert jitted(a, b) == pytest.approx(want) if b else not np.isfinite(jitted(a, b))
            else:
                with pytest.raises(wb.WorkbenchError):
                    jitted(a, b)


def test_an_integer_does_not_wrap_in_a_loop_or_on_its_way_in():
    def powers(length):
        return wb.scan(lambda n, _: (3 * n, None), 1, length=length)[0]

    for run in (powers, wb.jit(powers, 0)):
        assert run(39) == 3**39
        with pytest.raises(wb.WorkbenchError, match="overflows"):
            run(40)
    for n in (2**63, 2**70):
        with pytest.raises(wb.WorkbenchError, match="too large"):
            wb.jit(lambda n: n + 1)(n)
    assert wb.jit(lambda n: n * n)(np.int64(2**32)) == 0  # NumPy's own integers wrap.


def test_a_differentiated_integer_does_not_lose_digits_unseen():
    f = wb.value_and_grad(lambda n: (n**3 + 1) % 7)
    assert f(1001)[0] == 1
    with pytest.raises(wb.WorkbenchError, match=r"wb\.Const"):
        f(3_000_001)


def swap(rows):
    rows[0], rows[1] = rows[1], rows[0]


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("shape", [(6,), (6, 2), (3, 2, 2)])
@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize(
    "mix",
    [
        lambda a: np.random.default_rng(0).shuffle(a),
        lambda a: np.random.default_rng(0).shuffle(a.T),
        lambda a: np.random.RandomState(0).shuffle(a[1:]),
        lambda a: random.Random(0).shuffle(a),
        lambda a: a.__setitem__(..., np.random.default_rng(0).permutation(a)),
        lambda a: a.__setitem__(..., np.random.default_rng(0).permuted(a, axis=-1)),
        swap,
    ],
)
def test_a_shuffle_moves_the_rows_as_in_numpy(mix, is_traced, shape):
    def f(x):
        rows = wnp.arange(np.prod(shape), dtype=float).reshape(shape) * (x if is_traced else 1)
        mix(rows)
        return rows

    assert_allclose(eagerly(f, 2.0), f(2.0))


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize(
    "mix", [lambda rng, a: rng.shuffle(a, axis=1), lambda rng, a: rng.permuted(a, out=a)]
)
def test_a_shuffle_that_needs_numpys_memory_is_refused(mix):
    with pytest.raises(wb.WorkbenchError, match=r"rng\.permutation"):
        wb.grad(lambda x: mix(np.random.default_rng(0), x))(np.ones((2, 2)))
