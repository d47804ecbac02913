"""What cannot be served raises one of our errors, and no argument is ignored."""

import numpy as np
import pytest
import scipy.special

import workbench as wb
from tests.numpy.common import M, batched, compiled, eagerly
from workbench.core.errors import ConcreteValueError, UnsupportedError

#: NumPy refuses these too.
MISTAKES = [
    "x + x[:, :2]", "np.sum(x, 2)", "np.sum(x, (0, 0))", "np.sum(x, 0.5)", "np.sum(x, where=x)",
    "np.sum(x, where=x[:2] > 0)", "np.sum(x, initial=x[0])", "np.max(x, where=x > 0)",
    "np.max(x[:0])", "np.argmax(x, 3)", "np.var(x, ddof=1, correction=1)", "np.cumsum(x, 2)",
    "np.cumulative_sum(x)", "np.average(x, 0, x[0])", "np.average(x, weights=np.zeros((4, 6)))",
    "np.cov(x[None])", "np.cov(x, aweights=-np.ones(6))", "np.cov(x, fweights=np.ones(2))",
    "np.quantile(x, 1.5)", "np.percentile(x, 5, method='best')", "np.median(x, 2)",
    "np.sort(x, 2)", "np.sort(x, kind='bubble')", "np.partition(x, 6)", "np.searchsorted(x, 0)",
    "np.bincount([-1] * 6, x[0])", "np.bincount([1], x[0])", "x.reshape(5)", "x.reshape(-1, -1)",
    "x.transpose(0)", "np.squeeze(x, 0)", "np.rollaxis(x, 0, 3)", "np.rot90(x[0])",
    "np.fliplr(x[0])", "np.broadcast_arrays(x, x.T)", "np.meshgrid(x, indexing='yx')",
    "np.lib.stride_tricks.sliding_window_view(x, 9, 0)", "np.split(x, 3)", "np.dsplit(x, 2)",
    "np.concatenate([x, x.T])", "np.concatenate([x[0, 0], x[0, 0]])", "np.stack([x, x.T])",
    "np.stack([x, x], dtype=int)", "np.block([x, [x]])", "np.block([x, (x,)])",
    "np.repeat(x, [1, 2])", "np.tile(x, -1)", "np.pad(x, -1)", "np.pad(x, 0.5)",
    "np.pad(x, [1, 2, 3])", "np.pad(x, 1, 'edge', constant_values=1)", "np.pad(x[:0], 1, 'wrap')",
    "np.insert(x, 9, 0, 0)", "np.delete(x, 9, 0)", "np.compress([True] * 5, x, 0)",
    "np.take(x, 24)", "np.take(x, 0, mode='best')", "np.take_along_axis(x, np.array([0]), 0)",
    "np.fill_diagonal(x[0].copy(), 1)", "np.diag(x[None])", "np.choose([0, -1, 0, 0, 0, 0], x)",
    "np.select([x > 0], [x, x])", "np.select([x], [x])", "np.piecewise(x, [x > 0], [1, 2, 3])",
    "np.where(x > 0, x)", "np.diff(x, -1)", "np.gradient(x[:1])", "np.gradient(x, 1, 2, 3)",
    "np.gradient(x, x[0], axis=0)", "np.trapezoid(x, x[0, :3])", "np.interp(x, x[0], x[0, :2])",
    "np.interp(x, x[0], x[1], period=0)", "np.convolve(x, x)", "np.convolve(x[0], x[1], 'half')",
    "np.vander(x)", "np.linspace(x, 1, -1)", "np.add(x, 1, dtype=int)", "np.invert(x)",
    "np.add(x, x, out=x[0].copy())", "np.subtract.reduce(x, None)", "np.subtract.reduce(x[:0])",
    "np.less.reduce(x)", "np.add.reduceat(x, [4])", "np.add.at(x.copy(), [0], x)",
    "np.copyto(np.zeros_like(x, int), x)", "x.astype(int, casting='safe')", "len(x[0, 0])",
]  # fmt: skip
#: NumPy serves these.
UNSUPPORTED = [
    "np.roots(x[0])", "special.airy(x)", "special.agm.outer(x, x)", "x.view(int)", "x.ravel('K')",
    "np.add(x, x, order='F')", "np.exp(x, where=x > 0, out=None)", "np.mean(x, dtype=int)",
    "np.quantile(x, 0.5, method='inverted_cdf', weights=x * x)", "np.pad(x, 1, lambda *args: None)",
    "np.clip(x, 0, 1, dtype=float)", "x.astype(np.float16)", "x * np.ma.masked_less(M, 0)",
]  # fmt: skip


def function_of(expression):
    return eval(f"lambda x: {expression}", {"np": np, "special": scipy.special, "M": M})


@pytest.mark.parametrize("expression", MISTAKES)
def test_a_mistake_raises_our_error(expression):
    f = function_of(expression)
    with pytest.raises((TypeError, ValueError, IndexError, ZeroDivisionError, RuntimeError)):
        f(M)
    with pytest.raises(wb.WorkbenchError):
        eagerly(f, M)


@pytest.mark.parametrize("expression", UNSUPPORTED)
def test_what_has_no_rule_raises(expression):
    f = function_of(expression)
    f(M)
    with pytest.raises(UnsupportedError):
        eagerly(f, M)


def test_the_error_says_how_to_add_a_rule():
    ways = r"(?s)scipy\.special\.airy.*wb\.custom_jvp.*wb\.custom_vjp.*wb\.elementwise"
    with pytest.raises(UnsupportedError, match=ways):
        wb.grad(scipy.special.airy)(1.0)


def test_a_piece_that_mixes_its_elements_needs_its_length():
    def f(x):
        return np.piecewise(x, [x > 0], [lambda piece: piece - piece.mean()])

    assert np.allclose(eagerly(f, M), f(M))
    assert np.allclose(compiled(f, M), f(M))
    with pytest.raises(ConcreteValueError, match=r"np\.where"):
        batched(f, M)
