"""Bad input gets an error of ours, with the user's line and a fix, and the next call works."""

import math
import pickle
import sys

import numpy as np
import pandas as pd
import pytest

import workbench as wb
import workbench.numpy as drop_in

X = np.ones(3)


def escaped(transform):
    kept = []
    transform(lambda x: kept.append(x) or np.sum(x))(X)
    return kept[0]


class Model:
    def __init__(self):
        self.w = np.ones(2)

    def __call__(self):
        return np.sum(self.w)


class Attributes(dict):
    __getattr__ = dict.__getitem__


BAD = [
    (lambda: wb.grad(lambda x: x)(X), TypeError, "np.sum"),
    (lambda: wb.grad(lambda x: x[:1])(X), TypeError, r"float64\[1\]"),
    (lambda: wb.grad(lambda x: (x[0], x[1]))(X), TypeError, "has_aux"),
    (lambda: wb.grad(lambda x: None)(X), TypeError, "None"),
    (lambda: wb.grad(np.sum, has_aux=True)(X), TypeError, "pair"),
    (lambda: wb.grad(np.sum, 1)(X), ValueError, "1 positional argument"),
    (lambda: wb.grad(np.sum, X), TypeError, r"wb.grad\(f\)\(x\)"),
    (lambda: wb.grad(3.0), TypeError, "function"),
    (lambda: wb.grad(np.sum)(object()), TypeError, "dataclass"),
    (lambda: wb.grad(np.sum)(X + 1j), TypeError, "real number"),
    (lambda: wb.grad(np.sum)(np.ma.array(X)), TypeError, "MaskedArray"),
    (lambda: wb.grad(lambda x: x + np.ones(2))(X), ValueError, r"\(3,\) and \(2,\)"),
    (lambda: wb.jit(lambda x: x + np.ones(2))(X), ValueError, r"\(3,\) and \(2,\)"),
    (lambda: wb.grad(lambda x: x @ np.ones((2, 3)))(X), ValueError, "3 is not 2"),
    (lambda: wb.jit(lambda x: x.reshape(2, 2))(X), ValueError, "reshape"),
    (lambda: wb.jit(lambda x: x.sum(1))(X), ValueError, "axis"),
    (lambda: wb.grad(lambda x: np.fft.fft(x))(X), TypeError, "np.fft.fft has no rule"),
    (lambda: wb.grad(lambda x: x[3])(X), IndexError, "-3 to 2"),
    (lambda: wb.grad(lambda x: x[[0, -4]])(X), IndexError, "-4"),
    (lambda: wb.jit(lambda x: x[3])(X), IndexError, "-3 to 2"),
    (lambda: wb.jit(lambda x, i: x[i])(X, np.array([0, 7])), IndexError, "7"),
    (lambda: wb.jit(wb.grad(lambda x, i: x[i]))(X, -4), IndexError, "-4"),
    (lambda: wb.jit(lambda x, i: x[i])(X, 0.5), IndexError, "whole"),
    (lambda: wb.jit(lambda x, i: x[i])(X, np.nan), IndexError, "nan"),
    (lambda: wb.jit(lambda x, i: x[i])(X, np.uint64(2**64 - 1)), IndexError, "range"),
    (lambda: wb.jit(lambda x, i: x[i, i])(np.ones((9, 2)), 2), IndexError, "axis 1"),
    (lambda: wb.jit(wb.vmap(lambda x, i: x[i]))(np.eye(2), np.array([2, 0])), IndexError, "2"),
    (lambda: wb.extend.stage(lambda x: x if x > 0 else -x, 1.0), TypeError, "np.where.*cond"),
    (lambda: wb.vmap(wb.grad(lambda x: x if x > 0 else -x))(X), TypeError, "in_axes"),
    (lambda: wb.vmap(lambda n: sum(range(n)))(np.arange(2)), TypeError, "Const"),
    (lambda: wb.vmap(lambda x: x[x > 0])(X), TypeError, "np.where"),
    (lambda: wb.vmap(lambda x: x if x > 0 else -x)(X), TypeError, "np.where"),
    (lambda: wb.grad(lambda x: float(x))(1.0), TypeError, "stop_gradient"),
    (lambda: wb.grad(lambda x: math.sin(x))(1.0), TypeError, "np.sin"),
    (lambda: wb.grad(lambda x: x.item())(1.0), TypeError, "drop"),
    (lambda: wb.grad(lambda x: pickle.dumps(x))(1.0), TypeError, "drop"),
    (lambda: escaped(wb.grad) + 1, ValueError, "escaped from grad.*has_aux"),
    (lambda: np.sin(escaped(wb.jit)), ValueError, "escaped from jit"),
    (lambda: bool(escaped(wb.vmap)), ValueError, "escaped from vmap"),
    (lambda: wb.grad(lambda y: np.sum(y * escaped(wb.jacfwd)))(X), ValueError, "escaped"),
    (lambda: wb.jit(lambda y: y * escaped(wb.grad))(X), ValueError, "escaped"),
    (lambda: wb.jit(lambda y: y)(escaped(wb.grad)), ValueError, "escaped"),
    (lambda: wb.vjp(lambda y: escaped(wb.grad), X), ValueError, "escaped"),
    (lambda: wb.jvp(np.sin, X, X), TypeError, "tuples"),
    (lambda: wb.jvp(np.sin, (X,), (1.0,)), ValueError, r"shape \(3,\)"),
    (lambda: wb.jvp(np.sin, (X,), (X, X)), ValueError, "structure"),
    (lambda: wb.vjp(np.sin, X)[1](np.ones(2)), ValueError, r"shape \(2,\)"),
    (lambda: wb.vmap(lambda a, b: a)(X, np.ones(2)), ValueError, "3 in a and 2 in b"),
    (lambda: wb.vmap(lambda a, b: a)(X, 1.0), ValueError, "None"),
    (lambda: wb.vmap(lambda a: a, (0, 0))(X), ValueError, "in_axes"),
    (lambda: wb.vmap(lambda a: a, None)(X), ValueError, "no array"),
    (lambda: wb.vmap(lambda a: a, out_axes=None)(X), ValueError, "out_axes"),
    (lambda: wb.jit(np.sin, device="tpu"), ValueError, "cpu"),
    (lambda: wb.jit(np.sin, static_argnums=0)(X), TypeError, "hash"),
    (lambda: wb.jit(lambda x: x, static_argnums=1)(X), ValueError, "static_argnums"),
    (lambda: wb.jit(np.sin)(np.array(["a"])), TypeError, "text"),
    (lambda: wb.jit(np.sin)(10**30), TypeError, "int"),
    (lambda: wb.jit(lambda k: 10**-k)(3), ValueError, r"10\.0"),
    (lambda: wb.jit(lambda x, n: x + n)(np.int8([1]), 300), ValueError, "300 does not fit"),
    (lambda: wb.jit(np.std)(pd.Series(X)), TypeError, "to_numpy"),
    (lambda: wb.grad(lambda m: m())(Model()), TypeError, "dataclass"),
    (lambda: wb.jit(lambda m: m())(Model()), TypeError, "dataclass"),
    (lambda: wb.jacrev(lambda x: Attributes(a=x))(X), TypeError, "result is a Attributes"),
    (lambda: wb.vmap(lambda x: Attributes(a=x))(X), TypeError, "result is a Attributes"),
    (lambda: wb.grad(lambda p: p.a)(Attributes(a=1.0)), TypeError, "dataclass"),
    (lambda: wb.grad(lambda x: wb.stop_gradient(Attributes(a=x)).a)(1.0), TypeError, "stop_gradient"),
    (lambda: wb.cond(True, 1.0, 2.0), TypeError, "lambda"),
    (lambda: wb.vjp(X, X), TypeError, "function"),
    (lambda: wb.record(np.sin, 1.0, mode="up"), ValueError, "forward"),
    (lambda: wb.config(strong_zeros=True).__enter__(), TypeError, "strong_zero"),
    (lambda: wb.tree_map(max, [1], [1, 2]), ValueError, "structure"),
]  # fmt: skip


def everything_works():
    assert type(drop_in.zeros(2)) is np.ndarray
    assert wb.grad(wb.grad(lambda x: x**3))(1.0) == 6
    square = wb.jit(lambda x: x * x)
    assert square(3.0) == 9
    assert "Trace 1" in square.explain()


@pytest.mark.parametrize(("call", "builtin", "words"), BAD)
def test_bad_input(call, builtin, words):
    with pytest.raises(wb.WorkbenchError, match=f"(?s){words}") as caught:
        call()
    assert isinstance(caught.value, builtin)
    assert f'test_errors.py", line {call.__code__.co_firstlineno}' in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    everything_works()


def test_a_compiled_index_error_names_the_line_of_the_index():
    @wb.jit
    @wb.grad
    def f(x, i):
        y = 2 * x
        y[i] = 0.0
        return np.sum(y)

    with pytest.raises(IndexError, match=r"y\[i\] = 0.0"):
        f(X, 3)
    assert list(f(X, -1)) == [2, 2, 0]


def test_an_interrupt_at_any_line_leaves_all_in_order():
    def f(x):
        with wb.config(nested_switch=False):
            return np.sum(wb.vmap(wb.grad(np.sin))(x))

    def interrupted_after(lines, function):
        def trace(frame, event, arg):
            nonlocal lines
            if event == "line" and "workbench" in frame.f_globals["__name__"]:
                lines -= 1
                if lines == 0:
                    raise KeyboardInterrupt
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            function(X)
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(before)
        return False

    wb.jit(wb.grad(f))(X)
    lines = 1
    while interrupted_after(lines, gradient := wb.jit(wb.grad(f))):
        np.testing.assert_allclose(gradient(X), -np.sin(X))
        assert type(drop_in.zeros(2)) is np.ndarray
        lines += 13
    assert lines > 1000
    everything_works()


def test_an_error_that_numpy_replaces_comes_back_as_a_note():
    with pytest.raises(TypeError, match="Const"):
        wb.vmap(lambda n: np.zeros(n))(np.arange(2))


@pytest.mark.parametrize("view", [np.asarray, lambda y: y.view()])
def test_a_write_that_a_plain_view_would_miss_is_refused(view):
    def f(x):
        y = np.zeros_like(x)
        seen = view(y)
        y += x
        return seen.sum()

    with pytest.raises(wb.WorkbenchError, match="view"):
        wb.grad(f)(X)
