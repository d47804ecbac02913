import math
import signal
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb
import workbench.numpy as wnp
from tests.harness import assert_same, check, interrupted_after, normal, peak_memory


def python_while(cond_fun, body_fun, carry):
    while cond_fun(carry):
        carry = body_fun(carry)
    return carry


def fused(f):
    def call(*args):
        compiled = wb.jit(f)
        compiled.optimize(*args)
        return compiled(*args)

    return call


def compound(rate):
    return wb.while_loop(lambda y: y < 2, lambda y: y * (1 + rate), 1.0)


def growing(loop):
    # The batch of `check` has examples of three, four and five steps. Both functions capture.
    def f(w, limit):
        def step(s):
            return {"t": s["t"] + 0.3, "h": np.tanh(w @ s["h"]) + s["t"], "w": s["w"]}

        return loop(lambda s: s["t"] < 39 * limit - 38, step, {"t": 0, "h": w[0], "w": w})

    return f, normal(2, 2), np.float64(1.0)


def swapping(loop):
    # The derivative reaches the last part of the carry only on the second step.
    def f(a, count):
        def step(c):
            return c[0] + 1, np.sin(c[1]) * a, c[1], c[2][::-1]

        return loop(lambda c: c[0] < count[0], step, (0, a, np.zeros_like(a), np.zeros_like(a)))

    return f, normal(2), np.array([3, 0])


def nested(loop):
    def f(a, counts):
        def outer(c):
            inner = loop(
                lambda d: d[0] < wnp.take(counts, c[0]),
                lambda d: (d[0] + 1, np.sin(d[1]) * a),
                (0, c[1]),
            )
            return c[0] + 1, inner[1] + a

        return loop(lambda c: c[0] < counts[0], outer, (0, a))[1]

    return f, normal(), np.array([3, 0, 2])


def with_scans_and_branches(loop):
    def f(a, xs):
        def step(c):
            y = wb.scan(lambda y, x: (np.cos(y * x), None), c[1], xs)[0]
            return c[0] + 1, wb.cond(c[0] == 1, np.exp, lambda y: y * a, y)

        def row(y, x):
            return loop(lambda c: c[0] < 2, step, (0, y + x))[1], y

        return wb.scan(row, a, xs)

    return f, normal(), normal(2)


@pytest.mark.parametrize("program", [growing, swapping, nested, with_scans_and_branches])
def test_it_is_a_loop_under_every_transform(program):
    check(*program(wb.while_loop), reference=program(python_while)[0])


@pytest.mark.parametrize("run", [lambda f: f, fused, lambda f: wb.jit(f, device="cuda-sim")])
@pytest.mark.parametrize("modes", ["r", "f", "rr", "fr", "rf", "rrr", "rfr"])
def test_derivatives_of_any_order_in_a_batch(run, modes):
    f = compound
    for mode in modes:
        f = (wb.grad if mode == "r" else wb.jacfwd)(f)
    rates, steps = np.array([0.15, 0.3, 2.0]), np.array([5, 3, 1])
    factors = [math.perm(n, len(modes)) for n in steps]
    close(run(wb.vmap(f))(rates), factors * (1 + rates) ** (steps - len(modes)))


@pytest.mark.parametrize("run", [wb.jit, fused])
def test_one_plan_serves_any_number_of_steps(run):
    f = run(wb.value_and_grad(compound))
    for rate in (0.5, 3e-6, 2.0, 1e-3, 1e-6):
        n = math.ceil(math.log(2) / math.log1p(rate))
        close(f(rate), [(1 + rate) ** n, n * (1 + rate) ** (n - 1)], 1e-9)


def test_both_tiers_give_the_same_bits():
    f = wb.grad(lambda a: wb.while_loop(lambda y: y < 9, lambda y: y + a * np.exp(-y / 9), a))
    assert wb.jit(f)(1e-3) == fused(f)(1e-3)


def test_reverse_mode_needs_memory_for_the_steps_that_were_made():
    def f(x, count):
        _, y = wb.while_loop(lambda c: c[0] < count, lambda c: (c[0] + 1, np.sin(c[1])), (0, x))
        return np.sum(y)

    slope, x = wb.jit(wb.grad(f)), normal(50_000)
    slope(x[:10], 1)
    for count in (2, 20):
        assert peak_memory(slope, x, count)[0] < (count + 10) * x.nbytes


def test_stacks_too_large_for_the_machine_are_refused(monkeypatch):
    def f(x):
        _, y = wb.while_loop(lambda c: c[0] < 50, lambda c: (c[0] + 1, np.sin(c[1])), (0, x))
        return np.sum(y)

    monkeypatch.setattr("psutil.virtual_memory", lambda: types.SimpleNamespace(total=2**24))
    for slope in (wb.grad(f), wb.jit(wb.grad(f))):
        with pytest.raises(MemoryError, match="50 steps"):
            slope(np.ones(50_000))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("inner_steps", [0, 100_000])
def test_a_loop_that_cannot_end_can_be_interrupted(is_fused, inner_steps):
    def step(y):
        if inner_steps:
            y = wb.while_loop(lambda c: c[0] < inner_steps, lambda c: (c[0] + 1, c[1]), (0.0, y))[1]
        return y * 2

    f = wb.jit(lambda x: wb.while_loop(lambda y: y < 5, step, x))
    if is_fused:
        f.optimize(1.0)
    assert f(1.0) == 8
    with interrupted_after(0.1):
        f(0.0)
    assert f(3.0) == 6


@pytest.mark.parametrize("run", [lambda f: f, wb.jit])
def test_an_example_that_has_stopped_does_no_harm(run):
    table = np.array([1.0, 2.0, 4.0])

    def f(x, start):
        # One more step would read beyond the table, and take the root of a negative number.
        def step(c):
            weight = wnp.take(table, c[0]) * wnp.take(table, start)
            return c[0] + 1, c[1] + weight * np.sqrt(x * (2.5 - c[0]))

        return wb.while_loop(lambda c: c[0] < 3, step, (start, x))[1]

    xs, starts = np.array([1.0, 2.0, -1.0, 3.0]), np.array([0, 2, 7, 1])
    slopes = [wb.grad(f)(x, start) if start < 3 else 1 for x, start in zip(xs, starts, strict=True)]
    with np.errstate(all="raise"):
        close(run(wb.vmap(wb.grad(f)))(xs, starts), slopes)
        for jacobian in (wb.grad, wb.jacfwd):
            close(run(jacobian(lambda xs: np.sum(wb.vmap(f)(xs, starts))))(xs), slopes)


@pytest.mark.parametrize("run", [lambda f: f, wb.jit])
def test_edges(run):
    def f(x):
        return wb.while_loop(lambda y: y < 0, lambda y: np.sqrt(-y), x)

    assert run(wb.value_and_grad(f))(2.0) == (2, 1)
    assert run(wb.vmap(wb.grad(f)))(np.zeros(0)).shape == (0,)
    assert run(lambda x: wb.while_loop(lambda _: x > 1, lambda c: c, ()))(0.0) == ()
    start = run(lambda x: wb.while_loop(lambda y: y < 2, lambda y: y + x, 0))(np.float32(1.5))
    assert_same(start, np.float32(3))


@pytest.mark.parametrize("run", [lambda f: f, wb.jit])
def test_a_python_boolean_is_traced_if_a_step_computes_it(run):
    def step(c):
        return c[0] | (c[1] > 3), c[1] * (2 if c[2] else 3), c[2]

    def f(x, done):
        return wb.while_loop(lambda c: ~c[0], step, (done, x, True))

    assert [run(f)(1.0, False), run(f)(1.0, True)] == [(True, 8, True), (True, 1, True)]


def test_reverse_mode_keeps_just_the_elements_that_a_step_reads():
    def step(c):
        i, x = c
        x[i] += np.sin(x[i - 1])
        return i + 1, x

    def f(x):
        return np.sum(wb.while_loop(lambda c: c[0] < len(x), step, (1, x))[1])

    wb.jit(wb.grad(f))(normal(3))
    assert peak_memory(wb.jit(wb.grad(f)), normal(3000))[0] < 2e6


@pytest.mark.parametrize("jacobian", [wb.jacrev, wb.jacfwd])
@pytest.mark.parametrize("run", [lambda f: f, wb.jit])
def test_a_masked_element_adds_nothing(run, jacobian):
    def f(x):
        def step(c):
            return c[0] + 1, np.where(c[1] > 0, np.sqrt(c[1]), c[1]), np.sqrt(c[2])

        _, y, z = wb.while_loop(lambda c: c[0] < 2, step, (0, x, x))
        return np.sum(y) + z[2]

    with np.errstate(all="ignore"):
        close(run(jacobian(f))(np.array([-1.0, 0.0, 1.0])), [1, 1, 0.5])


@pytest.mark.parametrize("run", [lambda f: f, wb.jit])
@pytest.mark.parametrize("outer", [wb.jacfwd, wb.grad])
def test_a_smooth_function_has_its_curvature_at_a_kink_in_the_loop(run, outer):
    def f(x, count):
        _, y = wb.while_loop(lambda c: c[0] < count, lambda c: (c[0] + 1, 2 * abs(c[1])), (0, x))
        return np.cosh(y)

    second = outer(wb.grad(f))
    compiled = run(second)
    close([compiled(0.0, 2), compiled(0.0, 1), compiled(0.5, 1)], [16, 4, 4 * np.cosh(1)])
    close(run(wb.vmap(second))(np.zeros(3), np.arange(3)), [1, 4, 16])


def repeated(how, count, step, x):
    if how == "scan":
        return wb.scan(lambda y, _: (step(y), None), x, length=count)[0]
    return wb.while_loop(lambda c: c[0] < count, lambda c: (c[0] + 1, step(c[1])), (0, x))[1]


def in_body(f):
    return lambda xs: wb.scan(lambda c, x: (c, f(x)), 0.0, xs)[1]


SECOND = [
    lambda f, outer=outer, inner=inner: outer(inner(f))
    for outer in (wb.jacfwd, wb.grad)
    for inner in (wb.jacfwd, wb.grad)
]


@pytest.mark.parametrize(
    ("second", "how", "count", "first", "step"),
    [
        *((second, "while", 1, np.positive, abs) for second in SECOND),
        (SECOND[1], "while", 1, np.positive, lambda y: np.sqrt(y * y)),
        (SECOND[2], "while", 1, lambda y: np.sqrt(y * y), abs),
        (SECOND[3], "scan", 300, np.positive, lambda y: np.maximum(y, -y)),
    ],
)
def test_curvature_that_a_body_cannot_have_is_not_finite(second, how, count, first, step):
    def f(x):
        return np.cosh(2 * repeated(how, count, step, first(x)))

    with np.errstate(all="ignore"):
        at_kink, beside = in_body(second(f))(np.array([0.0, 0.5]))
    assert not np.isfinite(at_kink)
    close(beside, 4 * np.cosh(1))


def test_a_body_has_all_other_derivatives_at_a_kink():
    def f(x):
        y, z, _ = repeated(
            "while", 1, lambda c: (np.cosh(abs(c[0])), c[1] ** 2, abs(c[2])), (x, x, x)
        )
        return y + z

    def slope(x):
        return wb.jvp(wb.value_and_grad(lambda x: repeated("while", 2, abs, x)), (x,), (1.0,))[0]

    close(in_body(wb.grad(wb.grad(f)))(np.zeros(1)), 3)
    with np.errstate(all="ignore"):
        close(in_body(slope)(np.zeros(1)), 0)


@pytest.mark.parametrize(
    ("how", "second", "shift"), [("scan", SECOND[1], 0.0), ("while", SECOND[2], 1.0)]
)
def test_chained_kinks_in_a_long_loop_have_their_curvature(how, second, shift):
    def step(y):
        return abs(y) + sum([0 * wb.stop_gradient(y)] * 90, shift)

    def f(x):
        return np.cosh(repeated(how, 3, step, 2 * x) - 3 * shift)

    close(wb.jit(wb.vmap(second(f)))(np.array([0.0, 0.5])), [4, 4 * np.cosh(1)])


def test_a_kink_in_the_middle_of_a_long_scan_has_its_curvature():
    def f(x):
        shifts = np.where(np.arange(200) < 50, -1.0, 1.0)
        last, ys = wb.scan(lambda y, shift: (abs(y) + shift, y), 50 + 2 * x, shifts)
        return np.cosh(last - 150) + np.cosh(ys[52] - 2) + ys[3] ** 2

    run = wb.jit(wb.jacfwd(wb.grad(f)))
    close([run(0.0), run(0.25)], 8 * np.cosh([0, 0.5]) + 8)


@pytest.mark.parametrize("run", [lambda f: f, wb.jit])
@pytest.mark.parametrize("second", SECOND)
def test_a_kink_before_a_loop_meets_one_in_it(run, second):
    def f(x):
        _, ys = wb.scan(lambda c, _: (2 * c, abs(c)), abs(x), length=2)
        return np.cosh(ys[1])

    close(run(second(f))(0.0), 4)


def test_a_branch_that_is_not_taken_does_not_run_its_loop():
    def f(x):
        def halved():
            return wb.while_loop(lambda y: abs(y) < 1, lambda y: 2 * abs(y), x)

        return wb.cond(x != 0, halved, lambda: np.cosh(abs(x)))

    assert wb.jit(wb.grad(wb.grad(f)))(0.0) == 1


def test_a_derivative_in_the_body_takes_care_in_a_plan():
    slope = wb.grad(lambda x: np.where(x > 0, np.log(x), x))

    def f(x):
        return wb.while_loop(lambda y: y < 1.2, lambda y: y + np.nan_to_num(slope(y)), x)

    def before(x):
        size = np.nan_to_num(slope(x))
        return wb.while_loop(lambda y: y < 1.2, lambda y: y + size, x)

    close([wb.jit(f)(0.0), wb.jit(before)(0.0), *wb.jit(wb.value_and_grad(f))(-1.0)], [2, 2, 2, 0])


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
@pytest.mark.parametrize(
    ("step", "words"),
    [(lambda x, i: i + 1 + 0 * (x[i] > 0), "index 2"), (lambda x, i: i * 2**32, "64 bits|fit")],
)
def test_a_fault_ends_the_loop_with_its_error(device, step, words):
    f = wb.jit(lambda x, i: wb.while_loop(lambda i: i >= 0, lambda i: step(x, i), i), (), device)
    with pytest.raises(wb.WorkbenchError, match=words):
        f(np.ones(2), 1)


@pytest.mark.parametrize(
    "transform", [lambda f: f, wb.jit, wb.grad, wb.jacfwd, lambda f: lambda x: wb.vmap(f)(x[None])]
)
def test_a_branch_on_the_carry_is_refused(transform):
    def f(x):
        return wb.while_loop(lambda y: y < 9, lambda y: y * 2 if y > 2 else y + 1, x)

    with pytest.raises(TypeError, match=r"inside while_loop(.|\n)*wb\.cond"):
        transform(f)(np.float64(1))


def test_python_may_branch_on_a_captured_value_that_is_known():
    def f(a):
        return wb.while_loop(lambda y: y < 9, lambda y: y * (a if a * a > 1 else 2), 1.0)

    assert [wb.grad(f)(3.0), wb.jit(wb.grad(f))(3.0)] == [6, 6]


@pytest.mark.parametrize(
    ("cond_fun", "body_fun", "words"),
    [
        (True, abs, "needs a function"),
        (lambda y: None, abs, "NoneType"),
        (lambda y: y > 0, abs, "np.any"),
        (lambda y: y[0] > 0 and y[1] > 0, abs, "&"),
        (lambda y: y[0] > 0, np.sum, r"float64\[2\]"),
        (lambda y: y[0] > 0, lambda y: (y, y), "tuple|structure"),
        (lambda y: y[0] > np.random.rand(), np.negative, r"wb\.random"),  # noqa: NPY002
    ],
)
def test_bad_loops(cond_fun, body_fun, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.while_loop(cond_fun, body_fun, np.ones(2))


def test_the_body_may_write_into_the_carry_and_the_caller_keeps_init():
    def step(c):
        i, x = c
        x[i] += x[i - 1]
        return i + 1, x

    def f(x):
        return wb.while_loop(lambda c: c[0] < len(x), step, (1, x))[1]

    x = np.arange(4.0)
    assert_same([f(x), wb.jit(f)(x), x], [np.cumsum(x), np.cumsum(x), np.arange(4.0)])
    close(wb.jit(wb.jacrev(f))(x), np.tri(4))


@pytest.mark.parametrize("run", [lambda f: f, wb.jit])
@pytest.mark.parametrize("derivative", [lambda f: f, wb.grad, wb.jacfwd])
def test_a_callback_sees_each_step_of_each_example_once(run, derivative):
    seen = []

    def step(y):
        wb.callback(seen.append, None, wb.stop_gradient(y))
        return 2 * y

    f = derivative(lambda x: wb.while_loop(lambda y: y < 5, step, x))
    run(f)(1.0)
    run(wb.vmap(f))(np.array([3.0, 7.0, 2.0]))
    assert seen == [1, 2, 4, 3, 2, 4]


def test_a_derivative_uses_the_results_that_callbacks_gave_or_raises():
    def slope(factor):
        def f(x):
            return wb.while_loop(lambda y: y < 20, lambda y: y * wb.callback(factor, 0.0), x)

        return wb.grad(f)

    factors = iter(range(2, 99))
    assert slope(factors.__next__)(1.0) == 2 * 3 * 4
    assert wb.jit(slope(lambda: 3.0))(1.0) == 27
    with pytest.raises(ValueError, match="another value"):
        wb.jit(slope(factors.__next__))(1.0)


@pytest.mark.parametrize("run", [lambda f: f, wb.jit])
def test_a_foreign_function_with_a_rule_in_the_body(run):
    @wb.custom_jvp
    def exp(x):
        return wb.callback(math.exp, 0.0, x)

    exp.defjvp(lambda xs, ts: (exp(*xs), exp(*xs) * ts[0]))

    def f(x, exp):
        return wb.while_loop(lambda y: y < 2, exp, x)

    xs = np.array([0.0, 1.0, 3.0])
    for derivative in (wb.grad, lambda f: wb.grad(wb.grad(f))):
        mapped = wb.vmap(derivative(f), (0, None))
        close(run(mapped)(xs, exp), mapped(xs, np.exp))


def test_the_views_show_it():
    def rows(rate):
        return [row.op for row in wb.record(wb.grad(compound), rate).rows]

    assert rows(0.5) == rows(0.001) and "while_loop" in rows(0.5)
    assert "v3 = v2 * v1" in str(wb.viz.tape(compound, 0.5))  # It opens the loop.
    text = str(wb.viz.compiled(wb.jit(wb.grad(compound)), 0.5))
    assert "\nwhile t" in text and "in reversed(range(t" in text


def test_explain_nan_looks_inside():
    def f(x):
        return wb.while_loop(lambda y: y > -5, lambda y: np.log(y) - 1, x)

    assert "log" in str(wb.explain_nan(f, 3.0))
