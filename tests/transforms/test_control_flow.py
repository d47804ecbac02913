import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb
from tests.harness import assert_same, check, normal, peak_memory


def python_scan(f, carry, xs):
    ys = []
    for i in range(len(wb.tree_leaves(xs)[0])):
        carry, y = f(carry, wb.tree_map(lambda x, i=i: x[i], xs))
        ys.append(y)
    return carry, wb.tree_map(lambda *parts: np.stack(parts), *ys)


def recurrent(scan):
    def f(w, h, xs):
        def step(carry, x):
            h = np.tanh(w @ carry["h"] + x) * np.cos(carry["t"] * x[0])
            return {"t": carry["t"] + 0.5, "h": h}, (h[0] * x, None)

        carry, ys = scan(step, {"h": h, "t": 0.0}, xs)
        return carry["h"], ys

    return f, normal(2, 2), normal(2), normal(4, 2)


def swapping(scan):
    # The derivative reaches the last part of the carry only on the third step.
    def f(a, xs):
        return scan(
            lambda c, x: ((c[0] * x, c[0], c[1][::-1], c[2]), c[3]), (a, *[0 * xs[0]] * 3), xs
        )

    return f, normal(2), normal(5, 2)


def nested(scan):
    def f(a, xs):
        def outer(total, row):
            inner, ys = scan(lambda c, x: (np.sin(c * a) + x, c), total, row)
            return inner * a, ys

        return scan(outer, a, xs)

    return f, normal(), normal(3, 2)


def with_a_derivative_inside(scan):
    def f(k, q, steps):
        def energy(q):
            return k * np.sum(np.cos(q))

        return scan(
            lambda q, dt: (q - dt * wb.grad(energy)(q), wb.gradient(energy, q)[0]), q, steps
        )

    return f, normal(), normal(2), normal(3)


def indexing(scan):
    def f(table, rows):
        def step(table, row):
            table = table.copy()
            table[row] *= np.sum(table)
            return table, table[1 - row]

        return scan(step, table, rows)

    return f, normal(2), np.array([0, 1, 1])


@pytest.mark.parametrize(
    "program", [recurrent, swapping, nested, with_a_derivative_inside, indexing]
)
def test_scan_is_a_loop_under_every_transform(program):
    check(*program(wb.scan), reference=program(python_scan)[0])


@pytest.mark.parametrize(
    "transform", [wb.grad, wb.jacfwd, wb.jit, lambda f: wb.jit(wb.grad(wb.grad(f)))]
)
def test_scan_is_not_unrolled(transform):
    def rows(length):
        def f(x):
            return wb.scan(lambda c, _: (np.sin(c), None), x, None, length)[0]

        return len(wb.record(transform(f), 1.0).rows)

    assert rows(3) == rows(300)


def test_a_long_compiled_scan():
    f = wb.jit(
        wb.value_and_grad(lambda a: wb.scan(lambda c, _: (c + a * a, None), 0, length=5000)[0])
    )
    assert f(2.0) == (20000, 20000)


@pytest.mark.parametrize("transform", [lambda f: f, wb.jit])
def test_scan_edges(transform):
    def f(x, xs):
        return wb.scan(lambda c, x: (c * x, c), x, xs)

    assert_same(transform(f)(2.0, np.zeros(0)), (2.0, np.zeros(0)))
    assert transform(wb.grad(lambda x: f(x, np.zeros(0))[0]))(2.0) == 1
    assert_same(transform(f)(1, np.float32([2, 3])), (np.float32(6), np.float32([1, 2])))


def test_a_carry_without_a_derivative_makes_no_nan():
    def f(x):
        return wb.scan(
            lambda c, _: ((c[0] + np.sqrt(c[1]) * x, c[1] + 1), None), (x, 0.0), length=2
        )[0][0]

    assert wb.grad(f)(1.0) == wb.jacfwd(f)(1.0) == 2


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: wb.scan(lambda c, x: c, 0.0, np.ones(2)), "pair"),
        (lambda: wb.scan(lambda c, x: (c, x), 0.0), "length"),
        (lambda: wb.scan(lambda c, x: (c, x), 0.0, np.ones(2), 3), "length is 3"),
        (lambda: wb.scan(lambda c, x: (c + x, x), 0.0, np.ones((2, 3))), r"float64\[3\]"),
        (lambda: wb.scan(lambda c, x: ((c, c), x), [0.0], np.ones(2)), "structure"),
        (lambda: wb.scan(lambda c, x: (not c, x), False, np.ones(2)), "np.False_"),
        (lambda: wb.scan(lambda c, x: (c if x > 0 else -c, x), 0.0, np.ones(2)), "cond"),
        (lambda: wb.cond(np.ones(2) > 0, abs, abs, 1.0), "np.where"),
        (lambda: wb.jit(lambda x: wb.cond(x > 0, lambda: x, lambda: np.ones(2)))(1.0), "differ"),
        (lambda: wb.jit(lambda x: wb.cond(x > 0, lambda: [x], lambda: (x, x)))(1.0), "structure"),
    ],
)
def test_bad_loops_and_branches(call, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        call()


def branching(x, w):
    return wb.cond(
        x[0] > 0,
        lambda x: {"a": np.sin(x) * w, "b": 1.0},
        lambda x: {"b": np.sum(w * x), "a": x**2},
        x,
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_cond_under_every_transform(sign):
    def reference(x, w):
        return (
            {"a": np.sin(x) * w, "b": w.dtype.type(1)}
            if x[0] > 0
            else {"a": x**2, "b": np.sum(w * x)}
        )

    x, w = sign * np.array([0.5, -1.5]), normal(2)
    check(wb.jit(branching), x, w, reference=reference)


@pytest.mark.parametrize("compile_", [lambda f: f, wb.jit])
@pytest.mark.parametrize("xs", [[-1.0, 4.0, 0.0], [-1.0, -2.0, -3.0], [1.0, 4.0, 9.0]])
def test_the_other_branch_leaks_nothing(compile_, xs):
    xs = np.array(xs)

    def total(xs, w):
        return np.sum(wb.vmap(lambda x: wb.cond(x > 0, lambda: w * np.sqrt(x), lambda: x))(xs))

    roots = np.sqrt(np.where(xs > 0, xs, 1))
    want = np.where(xs > 0, 1 / roots, 1), np.sum(roots[xs > 0])
    for jacobian in (wb.grad, wb.jacfwd):
        assert_same(compile_(jacobian(total, (0, 1)))(xs, 2.0), want)


def test_the_other_branch_raises_nothing():
    def guarded(x, i):
        return wb.cond(i < 2, lambda: x[i], lambda: -1)

    x = np.array([5.0, 6.0])
    assert wb.jit(guarded)(x, 7) == -1
    for f in (wb.vmap(guarded, (None, 0)), wb.jit(wb.vmap(guarded, (None, 0)))):
        close(f(x, np.array([7, 1, 0])), [-1, 6, 5])


def test_cond_inside_scan():
    def f(x, xs):
        return wb.scan(lambda c, x: (wb.cond(x > 0, lambda c: c * x, np.cos, c), c), x, xs)

    def reference(x, xs):
        return python_scan(lambda c, x: (c * x if x > 0 else np.cos(c), c), x, xs)

    check(f, normal(), np.array([0.5, -1.0, 2.0]), reference=reference)


def test_an_unused_carry_makes_no_nan():
    def f(xs):
        return wb.scan(lambda c, x: ((c[0] + x * x, c[1] + np.sqrt(x * x)), None), (0.0, 0.0), xs)[
            0
        ][0]

    close(wb.grad(f)(np.array([0.0, 1.0])), [0, 2])


@pytest.mark.parametrize(
    "run",
    [
        lambda x, write: wb.scan(lambda c, _: (c, write()), 0, length=3),
        lambda x, write: wb.cond(x[0] > 0, write, lambda: None),
    ],
)
def test_a_write_to_an_array_from_outside_is_refused(run):
    def f(x):
        outside = np.zeros_like(x)
        run(x, lambda: outside[1:].fill(5.0))
        return outside

    with pytest.raises(wb.WorkbenchError, match="carry"):
        wb.jit(f)(np.ones(2))


def test_a_random_draw_in_a_step_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(wb.WorkbenchError, match=r"wb\.random"):
        wb.scan(lambda c, _: (c, rng.normal()), 0.0, length=3)


def test_cond_keeps_types():
    assert type(wb.cond(True, np.sin, np.cos, np.ones(2))) is np.ndarray
    f = wb.jit(lambda x: x * wb.cond(x > 0, lambda: 1.0, lambda: 2))
    assert f(np.float32(1)).dtype == np.float32


def test_python_may_branch_after_a_scan_in_a_large_jacobian():
    def f(x):
        total = wb.scan(lambda c, x: (c + x * x, None), 0.0, x)[0]
        return (total if total > 1 else 0.0), total

    assert_same(wb.jacfwd(f, has_aux=True)(np.ones(9)), (np.full(9, 2.0), 9.0))


def test_a_flag_on_which_the_branches_agree_stays_a_python_bool():
    def f(x):
        same, other = wb.cond(x > 0, lambda: (True, True), lambda: (True, False))
        assert same is True
        return other

    assert [wb.jit(f)(x) for x in (1.0, -1.0)] == [True, False]


def test_reverse_mode_keeps_just_what_a_step_of_a_scan_reads():
    def step(carry, i):
        x, weights = carry
        x[i] += np.sin(x[i - 1]) * (weights @ weights)
        return (x, weights), None

    def f(x, weights):
        return np.sum(wb.scan(step, (x, weights), np.arange(1, len(x)))[0][0])

    check(f, normal(4), normal(2))
    assert peak_memory(wb.jit(wb.grad(f, (0, 1))), normal(3000), normal(3000) / 99)[0] < 3e6


def test_the_careful_backward_scan_may_read_a_carry_that_was_not_kept():
    def f(x):
        doubled = wb.scan(lambda c, _: (2 * c, None), x[0], length=3)[0]
        return doubled + np.sqrt(x)[0]

    x = np.array([1.0, 0.0])
    with np.errstate(divide="ignore"):
        close([wb.grad(f)(x), wb.jit(wb.grad(f))(x)], [[8.5, 0]] * 2)


def test_a_kept_product_spares_the_backward_scan_one():
    def f(w, h):
        return np.sum(wb.scan(lambda h, _: (np.tanh(w @ h), None), h, length=5)[0])

    with wb.extend.plain_chain_rule():
        graph = wb.extend.stage(wb.grad(f, 1), normal(3, 3), normal(3)).graph
    assert [sum(x.op.name == "matmul" for x in call.walk()) for call in graph.calls()] == [1, 1]
