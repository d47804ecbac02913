import math
import pickle

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose as close

import workbench as wb
from tests.harness import check, normal


def plain(x, p):
    return {"y": np.sin(x) * p["w"], "z": np.sum(x) * p["w"]}


by_jvp, by_vjp = wb.custom_jvp(plain), wb.custom_vjp(plain)


@by_jvp.defjvp
def _(primals, tangents):
    (x, p), (dx, dp) = primals, tangents
    dy = np.cos(x) * p["w"] * dx + np.sin(x) * dp["w"]
    return by_jvp(x, p), {"z": np.sum(dx) * p["w"] + np.sum(x) * dp["w"], "y": dy}


def backward(saved, g):
    x, w = saved
    return (g["y"] * np.cos(x) + g["z"]) * w, {"w": np.sum(g["y"] * np.sin(x) + g["z"] * x)}


by_vjp.defvjp(lambda x, p: (by_vjp(x, p), (x, p["w"])), backward)


def inside(wrapper, f):
    return {
        "bare": f,
        "jit": wb.jit(f),
        "checkpointed": lambda *xs: wb.checkpointed(f, *xs),
        "scan": lambda *xs: wb.scan(lambda c, _: (c, f(*xs)), 0, length=2)[1],
        "vmap": lambda x, *rest: wb.vmap(lambda x: f(x, *rest))(np.stack([x, 2 * x])),
    }[wrapper]


WRAPPERS = ["bare", "jit", "checkpointed", "scan", "vmap"]


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("custom", [by_jvp, by_vjp])
def test_true_rules_nest(custom, wrapper):
    f, reference = (inside(wrapper, lambda x, w, g=g: g(x, {"w": w})) for g in (custom, plain))
    check(f, normal(2), normal(), reference=reference)


def tripled(kind):
    """The identity, with a slope of 3 that only the rule can give."""
    f = kind(lambda x: x)
    if kind is wb.custom_jvp:
        f.defjvp(lambda xs, ts: (f(*xs), 3 * ts[0]))
    else:
        f.defvjp(lambda x: (f(x), None), lambda _, g: (3 * g,))
    return f


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("kind", [wb.custom_jvp, wb.custom_vjp])
@pytest.mark.parametrize("size", [1, 12])
def test_the_rule_is_what_is_used(kind, wrapper, size):
    x = np.ones(size)
    want = 3 * wb.jacfwd(inside(wrapper, lambda x: x))(x)
    for jacobian in (wb.jacfwd, wb.jacrev, lambda f: wb.jit(wb.jacrev(f))):
        close(jacobian(inside(wrapper, tripled(kind)))(x), want)


def test_a_rule_can_wrap_code_that_cannot_be_traced():
    @wb.custom_vjp
    def bessel(x, order=0):
        assert type(order) is int
        return scipy.special.jv(order, x)

    bessel.defvjp(
        lambda x, n: (bessel(x, n), (x, n)), lambda s, g: (g * scipy.special.jvp(s[1], s[0]), None)
    )
    close(wb.grad(bessel)(1.0), -scipy.special.j1(1.0))
    close(wb.jacfwd(lambda x: bessel(x, order=1))(1.0), scipy.special.jvp(1, 1.0))
    close(wb.grad(lambda x: wb.checkpointed(bessel, x))(1.0), -scipy.special.j1(1.0))


def test_a_rule_may_branch_on_its_primals():
    f = wb.custom_jvp(abs)
    f.defjvp(lambda xs, ts: (f(*xs), ts[0] if xs[0] > 0 else -ts[0]))
    assert (wb.grad(f)(-2.0), wb.grad(lambda x: wb.checkpointed(f, x))(2.0)) == (-1, 1)


def test_a_rule_may_be_written_with_jvp_of_a_scan():
    def power(x):
        return wb.scan(lambda c, _: (c * x, None), x, length=2)[0]

    f = wb.custom_jvp(power)
    f.defjvp(lambda xs, ts: wb.jvp(power, xs, ts))
    assert wb.value_and_grad(f)(2.0) == (8, 12)
    assert wb.grad(wb.grad(f))(2.0) == 12


@pytest.mark.parametrize("wrapper", ["bare", "checkpointed", "jit"])
def test_rules_made_in_a_loop_keep_their_variables(wrapper):
    def f(x):
        for w in (2.0, 5.0):
            scale = wb.custom_vjp(lambda x: w * x)  # noqa: B023
            scale.defvjp(lambda x: (w * x, None), lambda _, g: (w * g,))  # noqa: B023
            x = wb.hook(lambda g: w * g, scale(x))  # noqa: B023
        return x

    assert wb.value_and_grad(inside(wrapper, f))(1.0) == (10, 100)


@pytest.mark.parametrize("transform", [wb.grad, wb.jacfwd, lambda f: wb.grad(wb.jit(f))])
@pytest.mark.parametrize("kind", [wb.custom_jvp, wb.custom_vjp])
def test_a_captured_derivative_is_refused(transform, kind):
    def f(w):
        g = kind(lambda x: w * x)
        if kind is wb.custom_jvp:
            g.defjvp(lambda xs, ts: (g(*xs), w * ts[0]))
        else:
            g.defvjp(lambda x: (g(x), None), lambda _, ct: (w * ct,))
        return g(w)

    with pytest.raises(wb.WorkbenchError):
        transform(f)(2.0)


def test_a_derivative_captured_by_the_backward_rule_alone_is_refused():
    with pytest.raises(wb.WorkbenchError):
        wb.grad(lambda x: wb.hook(lambda g: g * x, x))(2.0)


def test_rules_that_are_not_linear_serve_their_own_mode_alone():
    clipped = wb.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    assert wb.jit(wb.grad(lambda x: 5 * clipped(x)))(1.0) == 1
    with pytest.raises(wb.WorkbenchError, match="linear"):
        wb.jacfwd(clipped)(1.0)
    squared = wb.custom_jvp(lambda x: x)
    squared.defjvp(lambda xs, ts: (xs[0], ts[0] * ts[0]))
    with pytest.raises(wb.WorkbenchError, match="linear"):
        wb.grad(squared)(1.0)


@pytest.mark.parametrize(
    ("fwd", "bwd", "words"),
    [
        (lambda x: x, lambda _, g: (g,), "pair"),
        (lambda x: (x, None), lambda _, g: g, "tuple of 1"),
        (lambda x: (x, None), lambda _, g: (g[:1],), r"shape \(1,\)"),
    ],
)
def test_bad_rules(fwd, bwd, words):
    f = wb.custom_vjp(lambda x: x)
    with pytest.raises(wb.WorkbenchError, match="defvjp"):
        wb.jacrev(f)(np.ones(3))
    f.defvjp(fwd, bwd)
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.jacrev(f)(np.ones(3))


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_hook_changes_cotangents_alone(wrapper):
    f, x = inside(wrapper, lambda x: wb.hook(lambda g: -2 * g, x) ** 2), np.array([1.0, 3.0])
    true = wb.jacfwd(inside(wrapper, np.square))(x)
    close(wb.jacfwd(f)(x), true)
    close(wb.jacrev(f)(x), -2 * true)
    close(wb.jit(wb.jacrev(f))(x), -2 * true)


def test_hook_can_just_look():
    seen = []
    assert wb.grad(lambda x: 5 * wb.hook(seen.append, {"x": x})["x"])(1.0) == 5
    assert seen == [{"x": 5}]


@pytest.mark.parametrize("transform", [wb.jit, wb.vmap, lambda f: wb.vmap(wb.grad(f))])
def test_a_library_that_chokes_on_a_traced_value_gets_a_note(transform):
    @wb.custom_jvp
    def foreign(x):
        if not issubclass(type(x), np.ndarray | np.generic | float):  # as compiled code tests it
            raise RuntimeError("Unable to parse arguments")
        return x

    foreign.defjvp(lambda primals, tangents: (foreign(*primals), tangents[0]))
    assert wb.grad(foreign)(1.0) == 1
    with pytest.raises(RuntimeError) as caught:
        transform(foreign)(np.ones(2))
    assert "foreign gets traced values" in "".join(caught.value.__notes__)


class TestElementwise:
    def test_it_nests_and_compiles(self):
        def soft(x, y):
            return y * math.log1p(math.exp(x)) if x < 30 else y * x

        op = wb.elementwise(soft, lambda x, y: (y / (1 + np.exp(-x)), np.logaddexp(0, x)))
        check(op, normal(2, 9), normal(9), reference=lambda x, y: y * np.logaddexp(0, x))

    def test_a_derivative_in_scalar_code_gives_one_order(self):
        op = wb.elementwise(lambda x: math.sin(x), lambda x: math.cos(x) if x else 1.0)
        close(wb.jit(wb.vmap(wb.grad(op)))(np.arange(2.0)), np.cos([0, 1]))
        with pytest.raises(wb.WorkbenchError, match="second derivative"):
            wb.grad(wb.grad(op))(1.0)

    def test_a_derivative_may_call_the_operator_itself(self):
        op = wb.elementwise(lambda x: math.tan(x), lambda x: 1 + op(x) ** 2)
        check(op, normal(9) / 4, reference=np.tan)

    def test_two_derivatives_may_call_each_other_and_neither_goes_stale(self):
        k = 2.0
        sine = wb.elementwise(lambda x: math.sin(k * x), lambda x: k * cosine(x))
        cosine = wb.elementwise(lambda x: math.cos(k * x), lambda x: -k * sine(x))
        third = wb.jit(wb.grad(wb.grad(wb.grad(sine))))
        close(third(0.3), -8 * np.cos(0.6))
        k = 3.0
        close(wb.grad(wb.grad(cosine))(0.3), -9 * np.cos(0.9))
        close(third(0.3), -27 * np.cos(0.9))

    def test_a_derivative_follows_another_operator_that_it_calls(self):
        k = 2.0
        slope = wb.elementwise(lambda x: 2 * x, lambda x: k + 0 * x)
        op = wb.elementwise(lambda x: x * x, lambda x: slope(x))
        assert wb.grad(wb.grad(op))(1.0) == 2
        k = 5.0
        assert wb.grad(wb.grad(op))(1.0) == 5

    def test_it_can_be_copied_once_it_has_run(self):
        op = wb.elementwise(np.sin, np.cos)
        assert op(0.0) == 0
        close(wb.grad(pickle.loads(pickle.dumps(op)))(1.0), np.cos(1.0))

    def test_scalar_code_around_an_operator_is_told_to_use_numpy(self):
        op = wb.elementwise(lambda x: math.log(x), lambda x: math.exp(-op(x)))
        with pytest.raises(wb.WorkbenchError, match=r"np\.exp for math\.exp"):
            op(1.0)

    def test_a_derivative_cannot_be_defined_by_itself(self):
        op = wb.elementwise(lambda x: x * x, lambda x: wb.grad(op)(x))
        for _ in range(2):
            with pytest.raises(wb.WorkbenchError, match="needs itself"):
                op(1.0)

    def test_it_does_not_go_stale(self):
        scale = 2.0
        op = wb.elementwise(lambda x: scale * x, lambda x: scale)
        both = wb.jit(wb.value_and_grad(op))
        assert both(1.0) == (2, 2)
        scale = 3.0
        assert both(1.0) == (3, 3)

    def test_code_that_numba_cannot_compile(self):
        with pytest.raises(wb.WorkbenchError, match="Numba"):
            wb.elementwise(lambda x: object(), np.cos)(1.0)

    @pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
    def test_an_exception_in_a_plan_is_not_swallowed(self):
        def positive(x):
            if x < 0:
                raise ValueError("negative")
            return x

        f = wb.jit(wb.elementwise(positive, lambda x: 1.0))
        with pytest.raises(wb.WorkbenchError, match="positive raised"):
            f(np.array([1.0, -1.0]))
        close(f(np.ones(2)), 1)


@pytest.mark.parametrize("kind", [wb.custom_jvp, wb.custom_vjp])
def test_the_rule_serves_object_arrays_and_keeps_numbers_weak(kind):
    f = tripled(kind)
    close(wb.grad(lambda x: np.sum(f(np.array([x[0], x[1]]))))(np.ones(2)), 3)
    for transform in (wb.value_and_grad, lambda g: wb.jit(wb.value_and_grad(g))):
        assert transform(lambda x: f(x) * np.float32(2))(1.0)[0].dtype == np.float32


def test_a_new_rule_reaches_a_compiled_plan():
    f = tripled(wb.custom_jvp)
    slope = wb.jit(wb.grad(lambda x: f(x)))
    assert slope(1.0) == 3
    f.defjvp(lambda xs, ts: (xs[0], 5 * ts[0]))
    assert slope(1.0) == 5


@pytest.mark.parametrize(
    "slope",
    [
        lambda f: wb.grad(f)(np.ones(1), wb.checkpointed),
        lambda f: wb.jacfwd(f)(np.ones(9), lambda g, x: g(x)),
        lambda f: wb.grad(wb.jit(f))(np.ones(1), lambda g, x: g(x)),
    ],
)
def test_a_late_rule_sees_the_loop_variable_through_a_helper(slope):
    def f(x, run):
        def scaled(x):
            return k * x

        g = wb.custom_jvp(lambda x: scaled(x))
        g.defjvp(lambda xs, ts: (scaled(*xs), scaled(*ts)))
        for k in (2.0, 3.0):  # noqa: B007
            x = run(g, x)
        return np.sum(x)

    close(slope(f), 6)


def test_a_function_that_replays_differently_is_refused():
    rng = np.random.default_rng(0)

    def fwd(x):
        mask = rng.random(x.shape) < 0.5
        return x * mask, mask

    drop = wb.custom_vjp(lambda x: fwd(x)[0])
    drop.defvjp(fwd, lambda mask, g: (g * mask,))
    with pytest.raises(wb.WorkbenchError, match="replayed"):
        wb.grad(lambda x: np.sum(wb.checkpointed(drop, x)))(np.ones(20))


@pytest.mark.parametrize(
    "bwd",
    [
        lambda x, g: (g + 0.1 * x,),
        lambda x, g: (2 * x,),
        lambda x, g: (wb.checkpointed(np.tanh, g),),
        lambda x, g: (
            wb.scan(lambda c, _: ((c[1] ** 2, c[1] + g), None), (0.0, 0.0), length=2)[0][0],
        ),
    ],
)
def test_hidden_ways_of_not_being_linear(bwd):
    f = wb.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, x), bwd)
    with pytest.raises(wb.WorkbenchError, match="linear"):
        wb.jacfwd(f)(3.0)


def test_a_pullback_may_be_the_residual_under_vmap():
    f = wb.custom_vjp(np.sin)
    f.defvjp(lambda x: wb.vjp(np.sin, x), lambda pull, g: pull(g))
    x = normal(3)
    close(wb.jacrev(wb.vmap(f))(x), np.diag(np.cos(x)))


@pytest.mark.parametrize("size", [1, 9])
def test_a_rule_may_capture_an_outer_levels_value(size):
    def total(a, derivative):
        f = wb.custom_jvp(lambda x: a * x)
        f.defjvp(lambda xs, ts: (f(*xs), a * ts[0]))
        return np.sum(derivative(lambda x: np.sum(f(x) ** 2), np.ones(size)))

    for derivative in (lambda g, x: wb.gradient(g, x)[0], lambda g, x: wb.jacfwd(g)(x)):
        assert wb.grad(total)(2.0, derivative) == 8 * size
