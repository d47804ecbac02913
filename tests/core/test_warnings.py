"""A warning names the user's line, whoever gives it."""

import io
import linecache
import warnings

import numpy as np
import pytest

import workbench as wb
import workbench.numpy as wnp
from workbench.scipy import integrate, optimize

X = np.array([0.0, 1.0])
DENSE, ONES = wb.nn.Dense(2, 2), wb.tree_map(np.ones_like, wb.nn.setup(0, wb.nn.Dense(2, 2))[0])
TS = wb.TrainState(None, X, {}, wb.optim.Descent(0.1))


def log(x):
    return np.sum(np.log(x))  # here


def objective(model, ps, st, data):
    return np.sum(np.where(ps > 0, np.log(ps), 0)), st, {}  # here


def lowest(a):
    return optimize.minimize(lambda x: (x[0] - a) ** 2, [0.0], options={"odd": 1}).x[0]  # here


def area(a):
    return integrate.quad(lambda t: np.sin(a / t), 1e-9, 1, limit=3)[0]  # here


def fit(**options):
    eager = wb.AutoReverse(compile=False)
    return wb.fit(objective, TS, [None], backend=eager, progress=False, **options).wait()  # here


def in_the_background():
    """The slope is infinite, and in the backward sweep the thread has no frame of the user's."""
    eager, root = wb.AutoReverse(compile=False), lambda m, ps, st, _: (np.sum(ps**0.5), st, {})
    with pytest.raises(wb.NonFiniteLossError):
        wb.fit(root, TS, [None], backend=eager, progress=False, background=True).wait()  # here


CALLS = {
    "grad": lambda: wb.value_and_grad(log)(X),  # here, in the backward sweep
    "jvp": lambda: wb.jvp(log, (X,), (X,)),
    "vmap": lambda: wb.vmap(log)(X),
    "hessian": lambda: wb.hessian(log, X),  # here
    "plain NumPy": lambda: wb.grad(lambda x: x * log(X))(1.0),  # here
    "overflow": lambda: wb.vmap(lambda x: x * 1e308 * 10)(X),  # here
    "no numbers": lambda: wb.vmap(lambda x: np.mean(x[:0]))(X[None]),  # here
    "cast": lambda: wb.vmap(lambda x: (x + np.nan).astype(int))(X),  # here
    "complex": lambda: wb.vmap(lambda x: (x + 1j).astype(float))(X),  # here
    "fit": fit,
    "background fit": lambda: fit(background=True),
    "backward, in the background": in_the_background,
    "a view": lambda: wb.viz.jacobian(log, X),  # here
    "a glyph": lambda: wb.viz.tape(lambda 函: 函, 1.0).figure().savefig(io.BytesIO()),  # here
    "a layer": lambda: DENSE(np.float32([[np.inf, -np.inf]]), ONES, {}),  # here
    "a loss": lambda: wb.nn.mse(X * 1e200, X),  # here
    "drop-in ufunc": lambda: wnp.log(X),  # here
    "drop-in method": lambda: wnp.divide.outer(X, X),  # here
    "drop-in function": lambda: wnp.nanmean([np.nan]),  # here
    "drop-in, on constants": lambda: wb.vmap(lambda x: x + wnp.nanmean([np.nan]))(X),  # here
    "minimize": lambda: lowest(1.0),
    "traced minimize": lambda: wb.grad(lowest)(1.0),
    "quad": lambda: area(1.0),
    "traced quad": lambda: wb.vjp(area, 1.0),
}


@pytest.mark.parametrize("name", CALLS)
def test_it_names_the_users_line(name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", DeprecationWarning)  # Old libraries have their own.
        CALLS[name]()
    assert caught
    for each in caught:
        assert "# here" in linecache.getline(each.filename, each.lineno), each


def test_they_are_numpys_own_warnings_and_come_once_for_a_line():
    def f(x):
        for _ in range(3):
            np.log(x - 1)
        return np.log(x - 1)

    def given(call):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            call()
        return [(str(x.message), x.category, x.filename, x.lineno) for x in caught]

    assert len(given(lambda: f(X))) == 4
    assert given(lambda: wb.vmap(f)(X)) == given(lambda: f(X))


def test_errstate_and_filters_hold_as_in_numpy():
    before, calls = (np.geterr(), np.geterrcall()), []
    with np.errstate(divide="ignore"):
        wb.vmap(log)(X)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        wb.vmap(log)(X)
    with np.errstate(divide="call", call=lambda kind, flag: calls.append(kind)):
        wb.vmap(log)(X)
    assert calls == ["divide by zero"]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(RuntimeWarning, match="divide by zero encountered in log"):
            wb.vmap(log)(X)
        warnings.filterwarnings("ignore", module=__name__)
        wb.vmap(log)(X)
    assert (np.geterr(), np.geterrcall()) == before
