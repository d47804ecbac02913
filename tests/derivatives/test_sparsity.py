"""Patterns are never too small, and are exact where the tables say so."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
import workbench.numpy as wnp
from tests import test_random_programs as random_programs
from tests.harness import is_float, normal, peak_memory
from tests.ops.operators import EVERY_CASE, operator
from workbench.core.errors import ConcreteValueError, TooLargeError, UnsupportedError
from workbench.numpy._convert import unbox
from workbench.numpy._traced import box
from workbench.scipy import ndimage, signal

N = 12
I = np.arange(N)  # noqa: E741
BAND = np.tri(N, k=1) * np.tri(N, k=1).T * (1 + normal(N, N) ** 2)
SPARSE = scipy.sparse.csr_array(BAND)
STENCIL = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0.0]])


def met(f, points, jacobian=wb.jacfwd):
    """The entries that are not zero at some of the points."""
    size = points[0].size
    return np.any([np.abs(jacobian(f)(x).reshape(-1, size)) > 1e-13 for x in points], axis=0)


@pytest.mark.parametrize("key", EVERY_CASE)
def test_no_operator_has_an_entry_outside_its_pattern(key):
    name, case = EVERY_CASE[key]
    op = operator(name, case.params)
    for place, x in enumerate(case.operands):
        if not is_float(x) or not np.size(x):
            continue

        def f(moved, place=place):
            y = op(*case.operands[:place], moved, *case.operands[place + 1 :])
            return np.stack([np.real(y), np.imag(y)]) * 1.0

        try:
            dense = wb.jacfwd(f)(x).reshape(-1, np.size(x))
        except UnsupportedError:  # We lack this derivative.
            continue
        outside = dense[~wb.sparsity(f, x).toarray()]
        assert not np.any(np.abs(outside) > 1e-13 * np.abs(np.nan_to_num(dense)).max(initial=0))


@wb.custom_jvp
def rounded(x):
    return np.round(x)


rounded.defjvp(lambda x, t: (rounded(*x), np.roll(t[0], 1)))


@wb.custom_vjp
def shifted_product(x):
    return wb.callback(lambda x: x * np.roll(x, 1), x, x)


shifted_product.defvjp(
    lambda x: (shifted_product(x), x), lambda x, g: (g * np.roll(x, 1) + np.roll(g * x, -1),)
)


@wb.custom_jvp
def smoothed(x):
    return wb.stop_gradient(x + np.roll(x, 2))


smoothed.defjvp(lambda x, t: (smoothed(*x), smoothed(*t)))


def masked_update(x):
    x = x.copy()
    x[x > 0] = np.sqrt(x[x > 0])
    return x


def binned(x):
    totals = np.zeros_like(x[:5])
    np.add.at(totals, I // 3 + (x > 0), x)
    return totals


def elementwise_loop(x):
    y = np.zeros_like(x)
    for i in range(1, N):
        y[i] = x[i] * x[i - 1]
    return y


def padded_scan(step, init, xs):
    """A scan with too many operators to be followed step by step."""

    def long_step(carry, x):
        carry, y = step(carry, x)
        for _ in range(200):
            y = y * 1.001
        return carry, y

    return wb.scan(long_step, init, xs)


def grid(x):
    return x.reshape(4, 3)


EXACT = {
    "a constant": lambda x: np.ones(3),
    "piecewise constant": lambda x: np.floor(x) + np.sign(x[0]) + wb.stop_gradient(x[::-1]),
    "slices": lambda x: np.concatenate([x[::3] * x[1::3], np.flip(grid(x).T).ravel()]),
    "a known mask": lambda x: np.where(I % 2 == 0, x, x[::-1]) + (I > 6) * x[0],
    "where": lambda x: np.where(x > 0, x, np.roll(x, 1)),
    "maximum": lambda x: np.maximum(x, np.roll(x, 2)),
    "a traced mask": masked_update,
    "a sum of a mask": lambda x: np.sum(x[:6][x[6:] > 0]),
    "writes": elementwise_loop,
    "reductions": lambda x: np.concatenate([grid(x).max(0), grid(x).sum(1), grid(x).prod(1)]),
    "cumsum": lambda x: np.cumsum(grid(x), 0),
    "a mean in the middle": lambda x: (x * np.mean(x))[:2],
    "sorted rows": lambda x: np.sort(grid(x), 1),
    "sorted columns": lambda x: np.sort(grid(x), 0),
    "median": lambda x: np.median(grid(x), 1),
    "argmax": lambda x: grid(x)[np.arange(4), np.argmax(grid(x), 1)],
    "a neighbour": lambda x: x[(I + np.where(x > 0, 1, -1)) % N],
    "a negative neighbour": lambda x: x[I - (x > 0)],
    "a clipped index": lambda x: x[np.clip((3 * x[:2]).astype(int), 1, 3)],
    "a traced scatter": binned,
    "a known scatter": lambda x: np.bincount(I % 5, x**2),
    "a banded matrix": lambda x: BAND @ np.sin(x) + x @ np.eye(N, k=3),
    "a matrix of matrices": lambda x: np.eye(4, k=1) @ grid(x) @ np.tri(3),
    "a stack of matrices": lambda x: x.reshape(3, 2, 2) @ x.reshape(3, 2, 2)[::-1],
    "a sparse matrix": lambda x: SPARSE @ x**2,
    "a diagonal matrix": lambda x: np.diag(x) @ BAND @ x,
    "einsum": lambda x: np.einsum("ij,ij->i", BAND, np.outer(x, x)),
    "a stack of systems": lambda x: np.linalg.inv(5 * np.eye(2) + x.reshape(3, 2, 2)),
    "determinants": lambda x: np.linalg.det(x.reshape(3, 2, 2)),
    "right-hand sides": lambda x: np.linalg.solve(normal(4, 4), grid(x)),
    "fft": lambda x: np.abs(np.fft.fft(grid(x))),
    "convolve": lambda x: np.convolve(x, [1.0, 0.0, 2.0], "same"),
    "a traced kernel": lambda x: np.convolve(x[:3], x[3:]),
    "convolve2d": lambda x: signal.convolve2d(grid(x), STENCIL, "same"),
    "ndimage": lambda x: ndimage.convolve(grid(x), STENCIL, mode="wrap"),
    "lfilter": lambda x: signal.lfilter([1.0], [1.0, 0.5], grid(x)),
    "special": lambda x: wb.scipy.special.polygamma(2, 1 + x**2),
    "cond": lambda x: wb.cond(x[0] > 0, lambda: x**2, lambda: x[::-1]),
    "cond in vmap": wb.vmap(lambda x: wb.cond(x > 0, np.sqrt, np.sin, x)),
    "while_loop": lambda x: wb.while_loop(lambda g: g.max() > 1, lambda g: g[::-1] / 2, grid(x)),
    "while_loop in vmap": wb.vmap(lambda x: wb.while_loop(lambda x: x > 1, np.sqrt, x)),
    "steps of a stencil": lambda x: wb.scan(lambda u, _: (u + np.roll(u, 1), None), x, length=3)[0],
    "a scan": lambda x: wb.scan(lambda last, x: (x, last * x), 1.0, x)[1],
    "a long scan": lambda x: padded_scan(lambda last, x: (x, last * x), x[5], x)[1],
    "a long sum": lambda x: padded_scan(lambda total, x: (total + x, total), np.ones(3), grid(x))[1],
    "a counter": lambda x: padded_scan(lambda i, s: (i + 1, s * x[i] * x[i - 2]), 0, I + 1.0)[1],
    "scanned positions": lambda x: padded_scan(lambda c, i: (c, x[i]), 0.0, I[::-1])[1],
    "a scan's gradient": wb.grad(
        lambda x: padded_scan(lambda last, x: (x, np.sin(last * x)), 1.0, x)[1].sum()
    ),
    "a loop's gradient": wb.grad(
        lambda x: wb.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, np.sin(c[1])), (0, x))[1].sum()
    ),
    "a Hessian": wb.grad(lambda x: np.sum(np.sin(np.diff(x))) + np.sum(x) + x @ BAND @ x),
    "checkpointed": lambda x: wb.checkpointed(lambda y: y * np.roll(x, 1), x),
    "jit": wb.jit(lambda x: np.diff(x) ** 2),
    "hook": lambda x: wb.hook(lambda g: g, np.diff(x)),
    "a forward rule": rounded,
    "a backward rule": shifted_product,
    "a rule that calls itself": smoothed,
    "a rule around a callback": random_programs.foreign_sin,
    "a rule in vmap": lambda x: wb.vmap(rounded)(grid(x)),
}  # fmt: skip
#: These need many points to show all their entries.
CHOOSING = ("where", "max", "mask", "sort", "median", "neighbour", "index", "traced", "cond", "while", "red")  # fmt: skip


@pytest.mark.parametrize("name", EXACT)
def test_the_pattern_is_the_union_over_all_points(name):
    count = 40 if any(word in name for word in CHOOSING) else 1
    pattern = wb.sparsity(EXACT[name], np.zeros(N))
    assert (type(pattern), pattern.dtype) == (scipy.sparse.csr_array, bool)
    assert pattern.has_canonical_format
    assert_array_equal(pattern.toarray(), met(EXACT[name], normal(count, N)))


@pytest.mark.parametrize("name", EXACT)
def test_the_entries_are_those_of_the_dense_jacobian(name):
    f, x = EXACT[name], normal(N)
    # Inside `jvp` nothing is compiled for the first few calls, which keeps this quick.
    dense = wb.jvp(lambda s: s * wb.sparse_jacobian(f)(x).toarray(), (1.0,), (1.0,))[0]
    assert_allclose(dense, wb.jacfwd(f)(x).reshape(-1, N), atol=1e-12)


@random_programs.repeatably(max_examples=40)
@given(random_programs.programs, st.integers(0, 1000))
def test_random_programs_have_no_entry_outside_their_patterns(program, seed):
    def f(x):
        values = list(x)
        for name, first, second in program:
            a, b = (values[-1 - back % len(values)] for back in (first, second))
            values.append(random_programs.STEPS[name](a, b))
        return values[-1]

    x = normal(2, 3, 3, seed=seed)
    for g in (f, wb.grad(lambda x: np.sin(f(x)[0, 1]))):
        assert not np.any(met(g, [x]) & ~wb.sparsity(g, x).toarray())


@random_programs.repeatably(max_examples=30)
@given(st.lists(random_programs.statements, min_size=2, max_size=5))
def test_nor_have_random_programs_with_writes(program):
    def f(x):
        grid = x.copy()
        variables = random_programs.run(program, [[np.copy(x[0, 0])], [grid[1]], [grid]])
        return np.concatenate([np.ravel(y) for y in wb.tree_leaves(variables)])

    assert not np.any(met(f, normal(1, 3, 3)) & ~wb.sparsity(f, np.zeros((3, 3))).toarray())


INDEX_STEPS = [
    lambda i, j: i + j, lambda i, j: i - j, lambda i, j: i * j, lambda i, j: -3 * i, np.maximum,
    np.minimum, lambda i, j: i % 5, lambda i, j: i // 2, lambda i, j: np.where(i > j, j, I),
    lambda i, j: i[::-1], lambda i, j: np.argsort(i), lambda i, j: np.clip(i, -2, 4),
    lambda i, j: (i * 100).astype(np.int8).astype(int), lambda i, j: i * 2**40,
]  # fmt: skip


@random_programs.repeatably(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(INDEX_STEPS), st.integers(0, 4)), max_size=4))
def test_a_computed_index_points_only_where_the_pattern_says(program):
    def index(x):
        values = [I, (9 * x).astype(int), np.where(x > 0.5, 3, -1), I + (x > 0)]
        for step, back in program:
            values.append(step(values[-1], values[-1 - back % len(values)]))
        return values[-1] % (2 * N) - N

    pattern = wb.sparsity(lambda x: x[index(x)], np.zeros(N)).toarray()
    assert all(pattern[I, index(x)].all() for x in normal(30, N))


def test_a_callback_or_an_unknown_operator_ties_everything():
    assert wb.sparsity(lambda x: wb.callback(np.sin, x[:2], x[:2]), np.zeros(4)).nnz == 4
    flip = dataclasses.replace(wb.extend.operators["cumsum"], impl=np.flip)
    odd = lambda x: box(flip(unbox(x), axis=0))  # noqa: E731
    assert wb.sparsity(odd, np.zeros(3)).nnz == 9


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x if x[0] > 0 else -x,
        lambda x: x[: int(x[0])],
        lambda x: x[np.nonzero(x)],
        wb.jit(lambda x: x if x[0] > 0 else -x),
    ],
)
@pytest.mark.parametrize("call", [wb.sparsity, lambda f, x: wb.sparse_jacobian(f)(x)])
def test_a_branch_on_the_input_raises(f, call):
    with pytest.raises(ConcreteValueError, match="must hold at every point"):
        call(f, np.ones(3))


def test_trees_are_laid_end_to_end_and_further_arguments_are_constants():
    pattern = wb.sparsity(lambda p, k: (p["b"] * k, p["a"][0]), {"a": np.ones(2), "b": 1}, k=2)
    assert_array_equal(pattern.toarray(), [[0, 0, 1], [1, 0, 0]])
    assert wb.sparsity(lambda x: x[:0], np.ones(3)).shape == (0, 3)
    assert wb.sparsity(np.sum, np.ones(0)).shape == (1, 0)


LONG = 50_000


def chain(x):
    return wb.scan(lambda c, y: (np.sin(c) * x[0] + x[1], c * y), x[0], x)[1]


LARGE = {
    "a mean in the middle": (lambda x: np.append(x, np.sum(np.sin(x * x.mean()) * x)), 2 * LONG),
    "an unused running sum": (lambda x: np.cumsum(x)[-2:], 2 * LONG - 1),
    "a sum of few inputs": (lambda x: x + np.sum(np.sin(x[0] + np.arange(LONG) * x[1])), 3 * LONG - 2),
    "a sum's Hessian": (wb.grad(lambda x: np.mean(np.diff(x) ** 4) + 2 * np.sum(x)), 3 * LONG - 2),
    "a long chain": (chain, 3 * LONG - 3),
    "sorted pairs": (lambda x: np.sort(x.reshape(2, -1), 0), 2 * LONG),
    "many steps": (lambda x: wb.scan(lambda u, _: (np.sin(u), None), x, length=10**5)[0], LONG),
    "a loop that mixes all": (
        lambda x: wb.while_loop(lambda u: u[0] > 0, lambda u: u - wnp.roll(u, 1), x)[:1], LONG
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", LARGE)
def test_memory_is_in_proportion_to_the_entries(name):
    f, entries = LARGE[name]
    wb.sparsity(f, np.zeros(4))
    peak, pattern = peak_memory(wb.sparsity, f, np.zeros(LONG))
    assert pattern.nnz == entries
    assert peak < 1000 * LONG


@pytest.mark.parametrize("f", [lambda x: x - x.mean(), np.sort])
def test_a_pattern_that_cannot_fit_is_refused(f):
    with pytest.raises(TooLargeError, match="ties every result"):
        wb.sparsity(f, np.zeros(300_000))
