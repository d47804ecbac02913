"""An operand with arithmetic of its own keeps its meaning under a transform, or is refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import workbench as wb
import workbench.numpy as wnp
from tests.numpy.common import batched, compiled, eagerly

X = np.array([0.5, 2.0, -1.5])
PRICE = pd.Series({"a": 1.0, "b": 2.0, "c": 4.0}, name="price")
AMOUNT = pd.Series({"c": 3.0, "a": 5.0, "b": 7.0})
OTHERS = pd.Series({"b": 3.0, "d": 5.0})
GAPS = pd.Series({"a": 1.0, "b": np.nan, "c": 3.0})
TABLE = pd.DataFrame(np.arange(9.0).reshape(3, 3) ** 2, list("cab"), list("bca"))

square = wb.custom_vjp(lambda x: x * x)
square.defvjp(lambda x: (x * x, x), lambda x, g: (2 * x * g,))
cube = wb.custom_jvp(lambda x: x**3)
cube.defjvp(lambda xs, ts: (cube(*xs), 3 * xs[0] ** 2 * ts[0]))


def updated(x):
    alias = series = PRICE * x
    series += AMOUNT
    series[series > 8] = 0
    array = x * 1
    array -= AMOUNT
    return alias.var() + array.var()


PANDAS = {
    "var": lambda x: (PRICE * x).var() + (x / PRICE).std(ddof=0) + np.var(x - PRICE),
    "alignment": lambda x: x * PRICE * AMOUNT,
    "alignment with gaps": lambda x: (x * PRICE + OTHERS).fillna(x[0]),
    "ufuncs": lambda x: np.maximum(np.exp(np.add(PRICE, x)), AMOUNT),
    "the drop-in": lambda x: wnp.sum(wnp.hypot(wnp.multiply(x, PRICE), AMOUNT)),
    "a number": lambda x: (x[0] * PRICE - AMOUNT / x[1]).std(),
    "missing values": lambda x: np.mean(x + GAPS) + (x - GAPS).max() + (x + GAPS).cumsum().sum(),
    "least squares": lambda x: np.mean((np.dot(TABLE, x) - PRICE) ** 2),
    "objects": lambda x: np.sum((TABLE @ x) ** 2) + (TABLE.dot(x) + x * PRICE).var(),
    "products": lambda x: (TABLE * x) @ (PRICE * x) + (PRICE * x) @ TABLE + x @ TABLE,
    "a frame": lambda x: TABLE * x - PRICE,
    "axes": lambda x: (TABLE * x).std() + (TABLE * x).mean(axis="columns") + np.mean(TABLE * x),
    "by label": lambda x: (AMOUNT * x)["a"] + (TABLE * x).loc["a", "c"] + (TABLE * x).b.var(),
    "by position": lambda x: (AMOUNT * x).iloc[1:].sort_index() * np.flip(AMOUNT * x).head(2),
    "transposed": lambda x: (TABLE * x).T - TABLE,
    "clipped": lambda x: np.clip(PRICE * x, -1, 3).var() + np.clip(x, PRICE, 3).var(),
    "as arrays": lambda x: np.where(PRICE > 1, x * AMOUNT, np.dot(TABLE, x)).var(),
    "as weights": lambda x: np.average(x, weights=AMOUNT) + np.linalg.norm(x * AMOUNT),
    "its values": lambda x: (x * PRICE).values.var() + (x * PRICE).to_numpy()[0] + sum(x * PRICE),
    "its type": lambda x: x * isinstance(x * PRICE, pd.Series),
    "an index": lambda x: np.sum(x * pd.RangeIndex(3) + pd.RangeIndex(3) * x),
    "in place": updated,
    "through jit": lambda x: wb.jit(lambda x: x * PRICE)(x).var(),
    "through checkpointed": lambda x: wb.checkpointed(lambda s: s * AMOUNT, x * PRICE).var(),
    "through rules": lambda x: (square(x * AMOUNT) + cube(x * PRICE)).std(),
    "through cond": lambda x: wb.cond(x[0] > 0, lambda s: s * 2, lambda s: -s, x * PRICE).var(),
}  # fmt: skip


@pytest.mark.parametrize("f", PANDAS.values(), ids=PANDAS)
def test_pandas_data_keeps_its_meaning(f):
    want = f(X)
    for got in (eagerly(f, X), compiled(f, X)):
        assert_allclose(got, want)
        assert type(got) is type(want)
        assert all(map(pd.Index.equals, getattr(got, "axes", []), getattr(want, "axes", [])))
    assert_allclose(batched(f, X), want)

    def total(x):
        return np.sum(np.sum(f(x)))

    slopes = [(total(X + step) - total(X - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    assert_allclose(wb.grad(total)(X), slopes, rtol=1e-6, atol=1e-6)


class Percent(np.ndarray):
    __array_ufunc__ = None

    def __mul__(self, other):
        return np.asarray(self) * other / 100

    __rmul__ = __mul__

    def __gt__(self, other):
        return np.asarray(self) / 100 > other


class Doubled(np.ndarray):
    def sum(self, *args, **kwargs):
        return 2 * np.asarray(self).sum()


class Tagged(np.ndarray):
    def __array_finalize__(self, source):
        self.tag = getattr(source, "tag", None)


class Metres(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, numbers):
        self.numbers = numbers

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.numbers)

    def __array_ufunc__(self, ufunc, method, *args):
        return Metres(ufunc(*(x.numbers if isinstance(x, Metres) else x for x in args)))

    def sum(self):
        return 100 * self.numbers.sum()


class Share(float):
    def __rmul__(self, other):
        return other * float(self) / 100


SHARES, MASKED = np.array([10.0, 50, 90]).view(Percent), np.ma.array(X, mask=[0, 1, 0])
MATRIX = np.ones((3, 3)).view(np.matrix)


@pytest.mark.parametrize("run", [eagerly, compiled, batched])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * SHARES + SHARES * x + x[0] * SHARES,
        lambda x: np.where(x < SHARES, x, 0),
        lambda x: (x * Metres(X)).sum() + (Metres(X) * x).sum() + np.add(x, Metres(X)).sum(),
        lambda x: np.asarray(X.view(Tagged)) * x + np.sum(x * X.view(Tagged)),
    ],
)
def test_an_operand_gets_its_turn(run, f):
    assert_allclose(run(f, X), f(X))


def test_a_python_number_defers_to_a_subclass_of_float():
    assert wb.value_and_grad(lambda x: x * Share(50))(3.0) == (1.5, 0.5)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("run", [eagerly, compiled, batched])
@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x * MASKED, "MaskedArray.*filled"),
        (lambda x: MASKED - x, "MaskedArray.*filled"),
        (lambda x: np.concatenate([x, MASKED]), "MaskedArray.*filled"),
        (lambda x: x * MATRIX, "matrix.*np.asarray"),
        (lambda x: MATRIX * x[:, None], "np.matrix.*np.asarray"),
        (lambda x: (x * X.view(Doubled)).sum(), "Doubled.*np.asarray"),
        (lambda x: np.dot(x, SHARES), "Percent"),
        (lambda x: x + SHARES, "Percent"),
        (lambda x: (x * PRICE).rolling(2), "rolling.*to_numpy"),
        (lambda x: (x * PRICE).sum(min_count=1), "min_count.*to_numpy"),
        (lambda x: x * PRICE * pd.Series(1.0, list("aab")), "labels.*align"),
        (lambda x: (TABLE @ x).var(), "pandas.*np.dot"),
        (lambda x: PRICE.add(x * AMOUNT), "pandas.*to_numpy"),
        (lambda x: MASKED / x[0], "numpy.ma.*filled"),
        (lambda x: x[:2] * PRICE, "operator.mul cannot take"),
    ],
)
def test_an_operand_whose_meaning_would_be_lost_is_refused(run, f, message):
    with pytest.raises(wb.WorkbenchError, match="(?s)" + message):
        run(f, X)


@pytest.mark.parametrize(
    "transform", [wb.grad, wb.jit, wb.vmap, lambda f: lambda x: wb.scan(lambda c, y: (c, y), 0, x)]
)
@pytest.mark.parametrize(
    "x", [PRICE, MASKED, MATRIX, SHARES, X.view(Doubled), Metres(X), Share(1)], ids=type
)
def test_an_argument_with_arithmetic_of_its_own_is_refused(transform, x):
    with pytest.raises(wb.WorkbenchError, match=f"is a {type(x).__name__}, whose"):
        transform(np.sum)(x)
