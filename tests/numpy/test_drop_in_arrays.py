"""Arrays that a function makes for itself, or captures, where they meet traced values."""

import functools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.ndimage

import workbench as wb
import workbench.numpy as wnp
from tests.harness import assert_same
from tests.numpy.common import GRADIENTS, eagerly
from tests.numpy.test_idioms import slopes
from tests.numpy.test_lengths import traces

POINTS = np.array([[0.5, -1.3, 2.2, 0.3], [-0.5, 1.2, 0.1, 2.4], [1.1, -2.1, -0.1, -3.3]])
TABLE = np.linspace(1, 2, 4)
FRAME = pd.DataFrame({"u": TABLE}, list("abcd"))

#: With the drop-in, each makes an array `a`, which then takes traced values or a traced index.
MADE_INSIDE = [
    "a = np.ndarray((4,), dtype=np.float64); a[:] = x",
    "a = np.ndarray(4, int); a[...] = 1; a[0] = np.argmax(x)",
    "a = np.linspace(-1, 1, 4) > 0; a[0] = x[0] > 0",
    "a = (x > 0).astype(float); a[0] = x[1]",
    "a = 1.0 * (x > TABLE); a[0] = x[1]",
    "a = np.where(TABLE > 1.5, 1.0, 0.0); a += x",
    "a = np.where(x > 0, 1, 0) / 2; a[0] = x[1]",
    "a = (np.arange(4) < 2) * 1.0; a += x",
    "a = (x[:, None] > x).sum(1).astype(float); a[0] = x[1]",
    "a = np.floor(x).astype(int) * 1.0; a[0] = x[1]",
    "a = np.zeros_like(x > 0, float); a[0] = x[1]",
    "a = np.cumsum(x > 0, dtype=float); a[0] = x[1]",
    "a = (x[:, None] > x).mean(1); a[0] = x[1]",
    "a = (x[:, None] > x).std(1); a[0] = x[1]",
    "a = (x[:, None] > x).dot(TABLE); a[0] = x[1]",
    "a = np.arange(4).clip(0.5, 2); a[0] = x[1]",
    "a = np.arange(4); p = np.argmax(x); a[0], a[p] = a[p], a[0]",
    "a = np.array([1, 2, 3, 4]); a[x > 0] += 1",
    "a = np.linspace(0, 3, 4).astype(int); a[0] = np.argmax(x)",
    "i, j = np.mgrid[:4, :4]; a = (i < j).astype(float); a[0] = x",
    "i, j = np.triu_indices(4, 1); a = x[i[x[i] > x[j]]].sum()",
    "a = np.r_[0.0, 1, 2, 3]; a[1] = x[0]",
    "a = np.array(TABLE)[x > 0].sum()",
    "a = np.take(TABLE, np.argsort(x))",
]
#: These give the numbers of traced booleans or integers to code that takes plain arrays.
PLAIN_CODE = [
    "a = TABLE[x > 0].sum()",
    "a = TABLE[np.nonzero(x > 0)].sum()",
    "a = TABLE.reshape(2, 2)[np.argmax(x) % 2, (x > 0) * 1]",
    "a = TABLE.take(np.argsort(x))",
    "a = TABLE.copy(); a[x > 0] = 0",
    "a = FRAME[x > 0].u.sum() + FRAME.loc[x > 0, 'u'].max()",
    "a = scipy.ndimage.label(x > 0)[1]",
    "a = FRAME.u.groupby(x > 0).transform('mean').to_numpy()",
    "a = {0: 1.0, 1: 2.0, 2: 3.0, 3: 4.0}[np.argmax(x)] + {True: 1, False: 2}[x[0] > 0]",
    "seen = {np.argmax(x), np.argmin(x)}; a = (0 in seen) + len(set((x > 0).tolist()))",
    "a = np.packbits(x > 0)",
    "a = np.zeros(np.sum(x > 0)).size * float(np.argmax(x))",
]
#: These give an array that the drop-in made, which does not depend on `x`, to a library.
CONSTANTS = [
    "a = scipy.linalg.circulant(np.arange(4.0))",
    "a = scipy.linalg.circulant(np.arange(4))",
    "b = np.zeros(2000); b[:] = 1; b[5] = 2; a = np.lib.stride_tricks.as_strided(b[3:4], (4,))",
    "a = FRAME.u.groupby(np.array([3, 1, 3, 0])).transform('mean').to_numpy()",
    "a = FRAME.set_index(np.arange(4)).u[2]",
    "a = pd.unique(np.array([3, 1, 3, 0])).sum()",
    "a = pd.factorize(np.array([3, 1, 3, 0]))[0]",
    "a = pd.Categorical(np.array([3, 1, 3, 0])).codes",
    "a = 1 + (type(TABLE) is np.ndarray) + 2 * (type(TABLE) is not np.ndarray)",
]


def function_of(program, namespace):
    scope = {"np": namespace, "TABLE": TABLE, "FRAME": FRAME, "scipy": scipy, "pd": pd}
    exec(f"def f(x):\n    {program}\n    return np.sum(np.sin(a * x))", scope)
    return scope["f"]


@pytest.mark.parametrize("program", MADE_INSIDE)
def test_arrays_of_the_drop_in_take_traced_values(program):
    f, plain = function_of(program, wnp), function_of(program, np)
    reads_through_a_mask = "[x > 0]" in program or "[x[i] > x[j]]" in program
    for name, gradient in GRADIENTS.items():
        if reads_through_a_mask and "vmap" in name:
            with pytest.raises(TypeError, match="vmap does not know"):
                gradient(f, POINTS[0])
        else:
            assert_same(gradient(f, POINTS[0]), slopes(plain, POINTS[0]), 1e-6)
    jitted = wb.jit(f)
    assert_same([jitted(x) for x in POINTS], [plain(x) for x in POINTS])
    assert traces(jitted) == 1


@pytest.mark.parametrize("namespace", [np, wnp])
@pytest.mark.parametrize("program", PLAIN_CODE)
def test_plain_code_gets_the_numbers_of_masks_and_indices(program, namespace):
    f, plain = function_of(program, namespace), function_of(program, np)
    for gradient in (wb.grad(f), wb.jit(wb.grad(f))):
        for x in [*POINTS, POINTS[0]]:
            assert_same(gradient(x), slopes(plain, x), 1e-6)


@pytest.mark.parametrize("program", CONSTANTS)
def test_libraries_take_the_drop_ins_constants(program):
    f, plain = function_of(program, wnp), function_of(program, np)
    expected = [plain(x) for x in POINTS]
    assert_same(wb.vmap(f)(POINTS), np.array(expected))
    assert_same(wb.jit(f)(POINTS[0]), expected[0])
    assert_same(eagerly(f, POINTS[0]), expected[0])


def test_a_traced_key_outlives_its_trace():
    weight = functools.cache(lambda k: math.factorial(k))
    jitted = wb.jit(lambda x: {np.argmax(x): x * weight(np.argmax(x))})
    for x in [*POINTS, *POINTS]:
        k = np.argmax(x)
        assert_same(jitted(x)[k], x * math.factorial(k))
        assert weight(k) == math.factorial(k)
    with pytest.raises(TypeError, match="unhashable"):
        wb.jit(lambda x: {x[0]: 1})(POINTS[0])
    with pytest.raises(wb.WorkbenchError, match="pandas"):
        wb.jit(lambda x: np.argmax(x) in pd.RangeIndex(4))(POINTS[0])
    with pytest.raises(pd.errors.InvalidIndexError):
        wb.jit(lambda x: pd.Series(TABLE).get(np.argmax(x), 0.0))(POINTS[0])
    with pytest.raises(wb.WorkbenchError, match="key of a dict"):
        wb.vmap(lambda x: {np.argmax(x): 1})(POINTS)


def test_under_a_derivative_alone_masks_and_indices_are_true_arrays():
    def f(x):
        mask, order = x > 0, np.argsort(x)
        np.asarray(mask)[0] = False
        assert memoryview(order).shape == (4,)
        assert repr(order) == repr(np.argsort(POINTS[0]))
        assert type(pickle.loads(pickle.dumps(mask))) is np.ndarray
        counted = wb.jit(lambda m: m.sum() + order[0])(mask)
        counted += wb.vmap(lambda m, i: m[i], (None, 0))(mask, order)
        return FRAME.groupby(mask).u.mean().to_numpy(), pd.Series(mask).astype(float).sum(), counted

    assert_same(eagerly(f, POINTS[0]), f(POINTS[0]))
    assert type(eagerly(lambda x: x > 0, POINTS[0])) is np.ndarray


@pytest.mark.parametrize("run", [lambda f, x: f(x), eagerly])
def test_the_drop_ins_ndarray_acts_as_numpys(run):
    def f(x):
        class Tagged(wnp.ndarray):
            def first(self: wnp.ndarray) -> wnp.ndarray | None:
                return self[0]

        assert Tagged.__bases__ == (np.ndarray,)
        assert issubclass(Tagged, wnp.ndarray)
        assert all(isinstance(a, wnp.ndarray) for a in (x, TABLE, x > 0, Tagged(2)))
        assert not any(isinstance(a, wnp.ndarray) for a in (x[0], [1.0]))
        assert not isinstance(TABLE, Tagged)
        assert np.shares_memory(wnp.ndarray(4, buffer=TABLE), TABLE)
        assert issubclass(pickle.loads(pickle.dumps(wnp.ndarray)), np.ndarray)
        assert wnp.ndarray.sum(TABLE) == TABLE.sum()
        return x * TABLE.view(Tagged).first()

    assert_same(run(f, POINTS[0]), POINTS[0])
    assert type(wnp.ndarray(2)) is wnp.ndarray is np.ndarray
