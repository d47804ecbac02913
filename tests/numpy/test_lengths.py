"""Shapes that depend on numbers, under `jit`: the right results, from as few plans as can be."""

import functools

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
import workbench.numpy as wnp
from tests.harness import assert_same, normal
from tests.numpy.common import GRADIENTS, HESSIANS, batched, compiled
from workbench.core.errors import ConcreteValueError

X, Y = normal(3, 4), normal(3, 4, seed=1)
#: Other masks with as many elements, for a mask on either axis or on both.
SAME_COUNT = [X, X[[0, 2, 1]][:, [0, 3, 1, 2]] * 1.01]
ANY_COUNT = [X, Y, abs(X), -abs(X)]

#: Each gets a matrix `x`, a copy `w`, and the masks `m` of its elements, `r` of rows and `c` of
#: columns. The result is the last expression, or else `w`.
NEED_NO_LENGTH = [
    "w[m] = np.log(w[m])", "w[m] = 0.0", "w[w > 0] = np.sqrt(w[w > 0]) * x[x > 0]", "w[~m] += x[~m] ** 2",
    "w[m] *= x[0, 0] * np.log(x[m])", "w[abs(w) > 1] = np.clip(w[abs(w) > 1], -1.2, x.max() / 2)",
    "s = w[m]; s -= 1; s /= np.where(s > 0, s, 2); w[m] = s", "w[m] = w[m] - w[m].sum()",
    "w[r] = w[r] / np.linalg.norm(w[r], axis=1, keepdims=True)", "w[:, c] = x[:, :1]",
    "w[r, 1] = -x[r, 2]", "w[1:, c] **= 2", "w[r] = x[r][:, ::-1] * x[r][:, 0, None]",
    "w[np.argmax(x[:, 0]), c] += 1", "w[..., c] = special.erf(x[..., c])", "w[1:][m[1:]] *= 3",
    "i = np.where(m); w[i] = np.log(w[i])", "k = (x > 1) + 1; k[m] = 2 ** (k[m] - 1); k * x",
    "w[0, (x > 1)[m] * 2] = x[m]", "np.add.at(w, (1, (x > 1)[m] * 2), x[m])",
    "np.subtract.at(w, m, x[m] ** 2)", "np.place(w, m, x[0, :3])", "w[m] = wb.nn.gelu(w[m] - 1)",
    "w[r] = wb.nn.softmax(w[r])", "wb.nn.huber(x[m], np.log(abs(x))[m], 0.5, reduction='sum')",
    "s = x[m]; t, u = wnp.asarray(s), wnp.array(s); t += 1; u *= 2; s @ u",
    "x[m].sum() ** 2", "np.sum(x[m] * wb.stop_gradient(x[m]))",
    "np.sum(np.log(x[m]) * Y[0, 0])", "x[m].prod()", "x[r].sum(0)",
    "x[m].max(initial=0.1)", "x[m] @ x[m]", "np.sum(np.tanh(x[r] @ x.T))", "np.linalg.norm(x[m])",
    "np.count_nonzero(x[m] > 1) * x", "np.all(x[m] > 0.2) * x", "np.extract(m, x).sum()",
    "np.sum(np.compress(c, x, 1).max(0) ** 2)", "x[0][(x[m] > 1).astype(int) + 2].sum()",
    "np.sum(np.interp(x[m], [0, 1, 9], x[0, :3]) * np.polyval(x[1], x[m]))",
    "np.bincount((x > 0.5).ravel() * 2, x.ravel(), minlength=3)",
    "1.0 * np.bincount(1 * (x[m] > 1), x[m], 2) * np.bincount((x[m] > 1) * 1, minlength=2)",
    "i = np.argmax(x[0, :3]); w[:, i : i + 2] *= x[1, i : i + 2]",
    "np.maximum.at(w, (0, (x > 0) * 2), x)", "np.multiply.at(w, m * 1, x[..., None])",
]  # fmt: skip
NEED_AN_ELEMENT = [
    "x[m].mean()", "np.mean((x[m] - np.sin(x)[m]) ** 2)", "x[m].max() * np.min(x[m])",
    "x[m].std() + np.var(x[m], ddof=1)", "np.average(x[m], weights=x[m])", "np.nanmax(x[m])",
    "w[m] -= w[m].mean()", "wb.nn.mse(x[m], (x * x)[m])",
    "wb.nn.cross_entropy((x @ Y.T)[x[:, 3] > 0], np.where(x[:, 3] > 0, 1, -100)[x[:, 3] > 0])",
]  # fmt: skip
NEED_THE_LENGTH = [
    "x[m]", "x[r]", "x[:, c]", "np.log(x[m])[::-1]", "x[None][0, :, c]", "x[r, [1]]",
    "x[np.ix_(r, c)]", "np.sort(x[m])[:1] * len(x[m])", "x[m][:, None] * x[~m]", "x[m][x[m] > 1]",
    "w[m] = np.cumsum(w[m])", "w[m] = x[::-1][m[::-1]]", "np.nonzero(m)", "np.argwhere(m)",
    "s = x[r]; t = s[:, 0]; t += 1; s", "s = x[r]; t = s[:, 0]; s *= 2; t",
    "s = x[m]; s[:1] = 5; s + x[m]", "np.unique(x * m, return_counts=True)",
    "np.repeat(x, m.ravel() * 2)", "np.delete(x, c, 1)", "x[x[0, 0] > 0]",
    "np.divide.at(w, (0, m * 1), x + 3)",
]  # fmt: skip


def function_of(program):
    *statements, last = program.split("; ")
    try:
        compile(last, "", "eval")
    except SyntaxError:
        statements, last = [*statements, last], "None"
    masks = "w, m, r, c = x.copy(), x > 0, x[:, 0] > 0, x[0] > 0"
    lines = ["def f(x):", masks, *statements, f"y = {last}", "return w if y is None else y"]
    scope = {"np": np, "wnp": wnp, "wb": wb, "special": scipy.special, "Y": Y}
    exec("\n    ".join(lines), scope)
    return scope["f"]


def traces(jitted):
    return sum(line.startswith("Trace") for line in jitted.explain().splitlines())


def check_compiled(f, points):
    """Compare the value and both modes with eager calls, and give how many plans that took."""

    def everything(x):
        def total(x):
            return sum(np.sum(np.sin(y * 1.0)) for y in wb.tree_leaves(f(x)))

        return f(x), wb.grad(total)(x), wb.jvp(total, (x,), (np.ones_like(x),))[1]

    jitted = wb.jit(everything)
    for x in points:
        assert_same(jitted(x), everything(x))
    return traces(jitted)


@pytest.mark.parametrize("program", NEED_NO_LENGTH + NEED_AN_ELEMENT)
def test_one_plan_serves_every_mask(program):
    f, points = function_of(program), ANY_COUNT[: 4 if program in NEED_NO_LENGTH else 3]
    assert check_compiled(f, points) == 1


@pytest.mark.parametrize("program", NEED_THE_LENGTH)
def test_masks_of_one_count_share_a_plan(program):
    f = function_of(program)
    assert check_compiled(f, SAME_COUNT) == 1
    jitted = wb.jit(f)
    for x in ANY_COUNT[2:]:
        assert_same(jitted(x), f(x))
    with pytest.raises(ConcreteValueError):
        batched(f, X)


@pytest.mark.parametrize("hole", [np.nan, np.inf, 0.0])
def test_what_a_mask_leaves_out_reaches_no_derivative(hole):
    def f(p):
        x = p[1:] + np.array([0, hole, 0, -hole])
        valid = np.isfinite(x) & (x > 0)
        return np.mean(np.log(x[valid]) ** 2 * p[0] ** x[valid]) + np.std(x[valid])

    p = np.array([1.5, 2.0, 0.0, 3.0, 0.0])
    for derivatives in (GRADIENTS, HESSIANS):
        want, *others = (derive(f, p) for name, derive in derivatives.items() if name != "vmap")
        assert np.isfinite(want).all()
        assert_same(others, [want] * len(others))
    gradient = wb.jit(wb.grad(f))
    gradient(p)
    assert traces(gradient) == 1


def test_what_a_mask_leaves_out_raises_nothing():
    def f(table, labels):
        known = labels >= 0
        return table[labels[known]].sum() + np.sum(2 ** labels[known])

    jitted, table = wb.jit(f), normal(3)
    for labels in np.array([[-100, 2, 1], [-100, -100, -100]]):
        assert_same(jitted(table, labels), f(table, labels))
    with pytest.raises(IndexError, match="index 3 is out of range"):
        jitted(table, np.array([0, -100, 3]))


@pytest.mark.parametrize(
    "program",
    [
        "x[x > 1.5].max()", "w[m] = x[~m][1:]", "x[m] + x[~m]", "w[~r] = x[~r][:, :2]",
        "x[m[0]]", "np.bincount(m[0] * 2 - 1)", "np.repeat(x[0], m[0] * 2 - 1)",
        "np.place(w, ~m, [])", "np.delete(x, np.sum(~m) + 1)", "np.insert(x, np.sum(~m) + 1, 0)",
        "np.compress(~m.ravel(), x, 0)", "k = m * 1; k[m] += 0.5", "wb.nn.mse(x[m], x[m])",
    ],
)  # fmt: skip
def test_a_plan_raises_where_numpy_does(program):
    f, x = function_of(program), -abs(X)
    with pytest.raises((ValueError, IndexError, TypeError)) as expected:
        f(x)
    kind = next(k for k in (IndexError, ValueError, TypeError) if isinstance(expected.value, k))
    with pytest.raises(kind):
        compiled(f, x)


def test_a_new_mask_in_each_batch_needs_no_new_trace():
    calls = []

    def objective(w, batch):
        calls.append(1)
        x, y = batch
        known = ~np.isnan(y)
        return np.mean(((x @ w)[known] - y[known]) ** 2)

    x = normal(64, 2)
    y = np.where(normal(64) > -0.5, x @ [2.0, -1.0], np.nan)
    batches = [(x[i : i + 16], y[i : i + 16]) for i in range(0, 64, 16)] * 30
    step = wb.jit(lambda w, batch: w - 0.2 * wb.grad(objective)(w, batch))
    w = functools.reduce(step, batches, np.zeros(2))
    assert_same(w, np.array([2.0, -1.0]), 1e-6)
    assert len(calls) == 1


#: Each applies a function to a matrix, so that no guard can count what a mask of that selects.
WITHOUT_GUARDS = {
    "vmap": lambda f, x: wb.vmap(f)(x[None])[0],
    "scan": lambda f, x: wb.scan(lambda c, x: (c, f(x)), 0.0, x[None])[1][0],
    "cond": lambda f, x: wb.cond(x[0, 0] < 9, f, f, x),
    "while_loop": lambda f, x: wb.while_loop(
        lambda c: c[0] < 1, lambda c: (c[0] + 1, f(c[1])), (0, x)
    )[1],
}


@pytest.mark.parametrize("name", WITHOUT_GUARDS)
@pytest.mark.parametrize(
    "program",
    [
        "x * x[m].sum()", "w[m] = np.log(w[m])", "w[r] += 1", "w[np.nonzero(m)] = 0",
        "x * np.extract(m, x).sum()", "x * np.unique(x).sum()", "x * x[np.where(m)].sum()",
    ],
)  # fmt: skip
def test_no_selection_is_read_under_vmap_or_in_a_body(name, program):
    with pytest.raises(ConcreteValueError, match=name):
        compiled(functools.partial(WITHOUT_GUARDS[name], function_of(program)), X)


@pytest.mark.parametrize("name", WITHOUT_GUARDS)
@pytest.mark.parametrize(
    "program", ["w[m] = 0.0", "w[r, 1] = x[0, 0]", "w[:, c] = x[:, :1]", "w[Y > 0] += x[Y > 0]"]
)
def test_writes_that_need_no_count_work_there(name, program):
    f = function_of(program)
    assert_same(compiled(functools.partial(WITHOUT_GUARDS[name], f), X), f(X))


def test_under_vmap_the_error_names_the_line_of_the_mask():
    def f(x):
        chosen = x[x > 0]
        return chosen.sum()

    with pytest.raises(ConcreteValueError, match=r"(?s)shape of.*chosen = x\[x > 0\].*np\.where"):
        batched(f, X)


def test_a_mask_of_jit_works_in_the_bodies_of_control_flow():
    def step(positive, w, _):
        w = w.copy()
        w[positive] = np.sqrt(w[positive])
        return w, w[positive].sum()

    def f(x):
        chosen = x[x > 0]
        w, totals = wb.scan(functools.partial(step, x > 0), x, length=2)
        return wb.cond(x[0, 0] > 0, lambda: np.sort(chosen).sum(), lambda: chosen.sum()), w, totals

    check_compiled(f, ANY_COUNT[:2])


def test_printing_a_selection_does_not_ask_for_its_length(capsys):
    def f(x):
        chosen = x[x > 0]
        print(chosen, chosen.dtype, chosen.ndim, isinstance(chosen, np.ndarray))
        return chosen.sum()

    jitted = wb.jit(f)
    assert_same([jitted(x) for x in ANY_COUNT], [x[x > 0].sum() for x in ANY_COUNT])
    assert capsys.readouterr().out == "Traced(float64, selected by a mask) float64 1 True\n"


def test_a_few_rows_of_many_are_gathered_before_they_grow():
    def f(x, y):
        return np.sum(x[x > 99_997.5][:, None] * y)

    assert compiled(f, np.arange(100_000.0), np.ones(100_000)) == 199_997e5


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_with_traced_ends_clip_as_in_numpy(step):
    def f(x, i, j):
        w = x.copy()
        w[i:j:step] *= 2
        return w, x[i::step], x[:j:step]

    jitted, x = wb.jit(f), normal(4)
    for i, j in [(1, 3), (3, 1), (-2, 0), (-3, -1), (-9, 2), (2, 9), (9, -9), (-1, -4)]:
        assert_same(jitted(x, i, j), f(x, i, j))


ENTRIES = ["i : i + 2", "i + 2 : i : -1", "i", "1", ":", "None", "[0, 2]", "1:", "x[0, 0] > 0"]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(ENTRIES), min_size=1, max_size=3))
def test_traced_slices_and_masks_mix_with_other_indices(entries):
    index = eval(f"lambda x, i: np.s_[{', '.join(entries)},]", {"np": np})

    def f(x, i):
        w, key = x.copy(), index(x, i)
        part = w[key]
        w[key] = 2 * x[key] + 1
        return part, w

    x = normal(4, 4, 4)
    try:
        want = f(x, 1)
    except IndexError:
        with pytest.raises(IndexError):
            compiled(f, x, 1)
    else:
        assert_same(compiled(f, x, 1), want)


@pytest.mark.parametrize("equal_nan", [True, False])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_unique_treats_nan_and_zeros_as_numpy_does(axis, equal_nan):
    def f(x):
        return np.unique(x, True, True, True, axis, equal_nan=equal_nan)

    x = np.array([[np.nan, 1, 1], [0.0, 2, 2], [np.nan, 1, 1], [-0.0, 2, 2]])
    for each in (x, x[:0], x > 1):
        assert_same(compiled(f, each), f(each))
