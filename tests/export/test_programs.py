"""The written function computes what `f` does: at other points, at edge cases, and in loops."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
import workbench.numpy as wnp
import workbench.scipy as wsp
from tests import test_random_programs as random
from tests.export.common import body_of, check, gradient_of, written
from tests.harness import assert_same, complex_normal, normal, peak_memory

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

STEPS = [name for name in random.STEPS if name != "callback"]
steps = st.tuples(st.sampled_from(STEPS), random.earlier, random.earlier)


@random.repeatably(max_examples=25)
@given(st.lists(steps, min_size=2, max_size=6), st.integers(0, 1000))
def test_random_programs(program, seed):
    def f(x, y):
        values = [x, y]
        for name, first, second in program:
            a, b = (values[-1 - back % len(values)] for back in (first, second))
            values.append(random.STEPS[name](a, b))
        return values[-1] + values[-2]

    first, second = (tuple(normal(2, 3, 3, seed=seed + i)) for i in range(2))
    for each in (f, gradient_of(f, first), lambda x, y: wb.jvp(f, (x, y), (y, x))):
        check(each, first, second, tolerance=1e-9)


@random.repeatably(max_examples=25)
@given(st.lists(random.statements, min_size=2, max_size=6))
def test_random_writes_and_aliases(program):
    def f(x):
        grid = x.copy()
        return random.run(program, [[np.copy(x[0, 0])], [grid[1]], [grid]])

    for each in (f, gradient_of(f, [1.0])):
        check(each, (normal(3, 3),), (normal(3, 3, seed=1),), tolerance=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_random_control_flow_is_right_or_raises(seed):
    rng, answers = np.random.default_rng(seed), []
    lines = [x for x in random.LINES if "foreign" not in x and "callback" not in x]
    blocks = [random.indented(rng.choice(lines, 3)) for _ in range(2)]
    piece = rng.choice(random.CONTROL).format(*blocks, rng.choice(random.CONDITIONS), 0)
    names = vars(random) | {"n": 6, "result": lambda u, v, g, s: np.sum(np.sin(u + 2 * v + g)) + s}
    names["asked"] = lambda y: (answers.append(y.tobytes()) if is_plain else None, y)[1]
    exec(random.PROGRAM.format(random.indented([*rng.choice(lines, 2), piece])), names)

    def path(x):
        answers.clear()
        names["f"](x)
        return answers.copy()

    points, is_plain = normal(6, seed=seed) + [[0], [1e-3], [0.1], [1]] * normal(4, 6), True
    paths, is_plain = list(map(path, points)), False
    for f in (names["f"], wb.grad(names["f"])):
        function = written(f, points[0])
        for x, taken in zip(points, paths, strict=True):
            try:
                assert_same(function(x), f(x), 1e-9)
            except ValueError:
                assert taken != paths[0]


def distances(x):
    return np.sum(np.sqrt((x[:, None] - x) ** 2 + 0.0))


def masked_steps(x):
    return wb.scan(lambda c, y: (c + np.where(y > 0, np.sqrt(y) * c, 0), None), 1.0, x)[0]


EDGES = {
    "masked root": wb.grad(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0))),
    "masked log": wb.jacfwd(lambda x: np.where(x > 0, x * np.log(x), 0)),
    "an index": wb.grad(lambda x: np.log(x)[2]),
    "a mask": wb.grad(lambda x: np.sum(np.log(x[x > 0]))),
    "nansum": wb.grad(lambda x: np.nansum(np.sqrt(x + 0.5))),
    "a norm": wb.grad(np.linalg.norm),
    "distances": wb.grad(distances),
    "a jacobian": wb.jacrev(np.sqrt),
    "relu": wb.grad(lambda x: np.sum(np.maximum(x, 0) ** 2 + np.abs(x))),
    "smooth at a kink": wb.jacfwd(wb.grad(lambda x: np.sum(np.cos(np.abs(x))))),
    "an infinite mask": wb.grad(lambda x: wsp.special.logsumexp(2 * x + np.array([0, -np.inf, 0]))),
    "in a scan": wb.grad(masked_steps),
    "in a branch": wb.grad(lambda x: wb.cond(x[2] < 5, masked_steps, np.sum, x)),
    "in a jit": wb.grad(wb.jit(masked_steps)),
}
POINTS = [[1.0, 2, 3], [0.0, 0, 0], [-1.0, 0, 2], [np.nan, 1, 2], [np.inf, -np.inf, 1]]


@pytest.mark.parametrize("name", EDGES)
def test_masks_and_kinks(name):
    f, points = EDGES[name], np.array(POINTS)
    for example in points[:2]:
        check(f, (example,), *((x,) for x in points))


def halved(x, rate):
    return wb.while_loop(lambda c: c[0] > 1, lambda c: (c[0] * rate, np.sin(c[1] + c[0])), (x, x))[
        1
    ]


def swapping(x, rate):
    def step(carry, _):
        a, b, c = carry
        return (b, a * rate, a), c

    return wb.scan(step, (x, 2 * x, rate), np.arange(4))


def filled(x, rate):
    def step(carry, i):
        row, earlier = carry[0].copy(), carry[0][::-1]
        row[i] = np.sin(row[i - 1] * rate + carry[1][0])
        return (row, earlier), row

    return wb.scan(step, (x * wnp.ones(3), wnp.ones(3)), np.arange(3))


LOOPS = {
    "while_loop": halved,
    "nested": lambda x, rate: wb.scan(lambda c, y: (halved(c + y, rate), c), x, np.arange(3.0)),
    "uneven": lambda x, rate: wb.vmap(halved, (0, None))(x * np.arange(1, 4), rate),
    "swapping": swapping,
    "writing": filled,
    "no steps": lambda x, rate: wb.scan(lambda c, y: (c * y * rate, c), x, np.ones(0)),
    "cond": lambda x, rate: wb.cond(x > 2, lambda: (halved(x, rate), x), lambda: (x, rate)),
}


@pytest.mark.parametrize("name", LOOPS)
def test_loops_and_branches_hold_for_any_number_of_steps(name):
    f, points = LOOPS[name], [(5.0, 0.5), (0.5, 0.5), (9.0, 0.8)]
    slope = gradient_of(f, points[0])
    for each in (f, slope, gradient_of(slope, points[0]))[: 2 + (name in ("while_loop", "cond"))]:
        check(each, *points, tolerance=1e-9)


def test_loops_stay_loops():
    text = wb.to_source(
        wb.grad(lambda x: wb.scan(lambda c, y: (c * y, None), 1.0, x)[0]), normal(999)
    )
    assert [x for x in body_of(text) if x.startswith("for")] == [
        "for i in range(999):",
        "for i in reversed(range(999)):",
    ]
    assert "while running:" in body_of(wb.to_source(halved, 5.0, 0.5))


def test_a_write_in_a_loop_does_not_copy_the_array():
    def step(x, i):
        x[i] = np.sin(x[i - 1])
        return x, None

    def unrolled(x):
        x = x.copy()
        for i in range(9):
            step(x, i)
        return x

    x = normal(100_000)
    for f in (unrolled, lambda x: wb.scan(lambda x, i: step(x.copy(), i), x, np.arange(9))[0]):
        peak, result = peak_memory(written(f, x), x)
        assert peak < 1.5 * x.nbytes
        assert_same(result, unrolled(x))


@wb.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -0.5, 0.5),))
cosine = wb.extend.elementwise_op("add", np.cos, "cos(x)", lambda x: -np.sin(x))
bump = wb.extend.elementwise_op("exp", lambda x: 1 / (1 + x * x), "1 / (1 + x * x)", lambda x: -x)
SPARSE = scipy.sparse.csr_array(np.diag([2.0, 3, 4]) + np.eye(3, k=1))
OTHERS = {
    "a custom rule": wb.grad(lambda x: np.sum(clipped(x) ** 3)),
    "users' operators": wb.value_and_grad(lambda x: np.sum(cosine(x) * bump(x))),
    "random draws": lambda x: wb.random.gamma(wb.random.key(0), x * x + 1, (3,)),
    "complex numbers": wb.grad(lambda x: np.sum(np.abs(np.fft.fft(x) * complex_normal(3)))),
    "a sparse solve": wb.grad(lambda x: np.sum(wsp.sparse.linalg.spsolve(SPARSE, SPARSE @ x**2))),
    "an ODE": wb.grad(
        lambda x: wsp.integrate.solve_ivp(lambda t, y: -y * x, (0, 1), x, t_eval=[1]).y[0, 0]
    ),
    "taylor": lambda x: wb.taylor(np.tanh, x, order=3),
    "laplacian": wb.laplacian(lambda x: np.sum(np.sin(x) * x[0])),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_parts_of_the_library(name):
    check(OTHERS[name], (normal(3),), (normal(3, seed=1),), tolerance=1e-8)


def test_a_python_branch_becomes_a_check():
    def f(x, n):
        for _ in range(n):
            x = x * x if x > 0 else -x
        return x

    function = written(wb.grad(f), 2.0, 2)
    assert function(3.0, 2) == 4 * 27
    for args in [(-3.0, 2), (3.0, 1)]:
        with pytest.raises(ValueError, match=r"one path through line \d+ of f"):
            function(*args)


def test_a_try_around_a_factorisation_becomes_a_check():
    def f(a):
        try:
            return np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return a

    assert_same(written(f, -np.eye(2))(-2 * np.eye(2)), -2 * np.eye(2))
    with pytest.raises(ValueError, match="one path"):
        written(f, -np.eye(2))(np.eye(2))


def test_an_index_out_of_range_raises():
    function = written(lambda x, i: x[i], np.arange(3.0), 0)
    assert function(np.arange(3.0), -1) == 2
    with pytest.raises(IndexError):
        function(np.arange(3.0), 3)


def write_into(x):
    x[0] = 1
    return x


def counting(x, calls=[0]):  # noqa: B006
    calls[0] += 1
    return x * calls[0]


no_kernel = wb.extend.elementwise_op("own", lambda x: x + 1, None, lambda x: x)
REFUSED = {
    "callback": lambda x: wb.callback(np.sin, x, x),
    "solvers": lambda x: wb.custom_root(lambda y: y - x, x, lambda residual, y: y),
    "changes its arguments": write_into,
    "kernel or a decomposition": no_kernel,
    "reads .*calls.* and changes it": counting,
    "a part of the result": lambda x: (x, np.sin),
    "sparse matrix": lambda x: wsp.sparse.diags_array(x),
    "inside a transform": wb.vmap(lambda x: wb.to_source(np.sin, x)),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_be_written_is_refused(words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.to_source(REFUSED[words], np.ones(3))


def test_a_deep_expression_and_a_wide_one():
    def deep(x):
        values = [x]
        for i in range(1500):
            values.append(values[-1] * x + i)
        return np.stack([values[-1], *(x * i for i in range(300))])

    text = wb.to_source(deep, 0.5)
    assert sorted(map(len, text.splitlines()))[-2] < 120
    check(deep, (0.5,), (0.25,))


def test_a_second_derivative_through_a_loop_with_a_kink():
    def f(x):
        step = lambda c: (c[0] / 2, np.cos(np.abs(c[1] - 3)) * c[1])  # noqa: E731
        return wb.while_loop(lambda c: c[0] > 1, step, (x, x))[1]

    curvature = wb.grad(wb.grad(f))
    check(curvature, (3.5,), (3.0,), (1.5,), (40.0,), tolerance=1e-9)  # The kink is at 3.
    with pytest.raises(ValueError, match="one path"):
        written(curvature, 40.0)(3.0)
