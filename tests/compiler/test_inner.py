"""A jitted function inside another transform is traced once, compiled, and changes no result."""

import builtins
import concurrent.futures
import functools
import gc
import importlib
import sys
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb
from tests.ad.common import HESSIANS
from tests.harness import assert_same, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X, A = np.array([0.3, -1.2, 0.8]), normal(3, 3)
TRANSFORMS = {
    "grad": wb.grad,
    "scaled": lambda f: wb.grad(lambda x: np.sin(f(2 * x))),
    "jvp": lambda f: lambda x: wb.jvp(f, (x,), (X,)),
    "vmap": lambda f: lambda x: wb.vmap(f)(np.stack([x, 2 * x])),
    "vmap of grad": lambda f: lambda x: wb.vmap(wb.grad(f))(np.stack([x, 2 * x])),
    "grad of vmap": lambda f: wb.grad(lambda x: np.sum(wb.vmap(f)(np.stack([x, 2 * x])))),
    "jit": lambda f: wb.jit(wb.grad(f)),
    "scan": lambda f: wb.grad(lambda x: wb.scan(lambda c, _: (c * f(c), None), x, length=2)[0][0]),
    "checkpointed": lambda f: wb.grad(lambda x: wb.checkpointed(f, x)),
    "many inputs": lambda f: lambda x: wb.jacfwd(lambda y: f(y[:3]))(np.tile(x, 4)),
    "many outputs": lambda f: wb.jacrev(lambda x: f(x) * np.arange(12)),
    "switch": lambda f: wb.grad(lambda x: np.sum(wb.gradient(f, x)[0] ** 2)),
    "third order": lambda f: wb.jacfwd(wb.jacrev(wb.grad(f))),
    **HESSIANS,
}


def counted(f):
    """`f` jitted, and a list that grows with each trace."""
    log = []
    return wb.jit(lambda *args: log.append(1) or f(*args)), log


def smooth(x):
    return np.sum(np.tanh(A @ x) * np.maximum(x, 0.1)) + np.sqrt(x @ x)


def python_calls(run):
    events = []
    sys.setprofile(lambda frame, event, arg: events.append(event))
    try:
        run()
    finally:
        sys.setprofile(None)
    return events.count("call")


def test_one_trace_serves_all_transforms():
    jitted, log = counted(smooth)
    for name, transform in TRANSFORMS.items():
        for x in (X, X + 1):
            wb.tree_map(
                functools.partial(close, atol=1e-12, err_msg=name),
                transform(jitted)(x),
                transform(smooth)(x),
            )
    assert len(log) == 1
    assert jitted.explain() == "Trace 1: the first call."


@pytest.mark.parametrize("name", ["grad", "scaled", "jvp", "vmap of grad", "forward over reverse"])
def test_no_python_runs_between_operators(name):
    def calls_made(depth):
        def f(x):
            for _ in range(depth):
                x = np.tanh(A @ x)[::-1]
            return x

        jitted = wb.jit(f)
        transformed = TRANSFORMS[name](lambda x: np.sum(jitted(x)))
        transformed(X)
        return min(python_calls(lambda: transformed(X)) for _ in range(3))

    assert calls_made(12) <= calls_made(1) + 10


@pytest.mark.parametrize("outer", [wb.grad, lambda f: wb.jit(wb.grad(f))])
def test_a_helper_in_a_loop_is_traced_once(outer):
    def total(step):
        return lambda x: np.sum(functools.reduce(step, range(60), x))

    def step(x, i):
        return x + np.sin(x * i) / 100

    jitted, log = counted(step)
    close(outer(total(jitted))(X), wb.grad(total(step))(X))
    assert len(log) == 1


def test_cotangents_for_any_of_its_results():
    w = normal(20, 20) / 5

    def f(x):
        y = np.tanh(w @ x)
        return np.sum(y), {"y": w @ y, "x": x, "n": np.argmax(y), "fixed": w[0], "root": x**0.5}

    x, jitted = normal(20), wb.jit(f)
    for use in (
        lambda total, rest: total,
        lambda total, rest: 1e9 * total,
        lambda total, rest: rest["y"] @ rest["x"],
        lambda total, rest: total * rest["y"][rest["n"]] + rest["fixed"][0],
    ):
        close(wb.grad(lambda x: use(*jitted(x)))(x), wb.grad(lambda x: use(*f(x)))(x))  # noqa: B023
    got, want = (wb.vjp(g, x)[1] for g in (lambda x: jitted(x)[1]["y"], lambda x: f(x)[1]["y"]))
    close([got(v)[0] for v in w[:2]], [want(v)[0] for v in w[:2]])


def test_a_pullback_keeps_the_arrays_as_they_were():
    data = np.ones(3)
    product = wb.jit(lambda x, data: np.sin(x) * data)
    _, pullback = wb.vjp(lambda x: product(x, data), X)
    data += 5
    close(pullback(np.ones(3))[0], np.cos(X))


STAGES = {
    "abs": abs,
    "square": lambda x: x * x,
    "sqrt": np.sqrt,
    "relu": lambda x: np.maximum(x, 0),
    "cos": np.cos,
    "power": lambda x: x**1.5,
    "total": lambda x: np.sum(x) * np.ones(2),
    "scaled": lambda x: x * (2 + x[1]),
    "log": np.log,
    "exp": np.exp,
    "first": lambda x: np.where([False, True], x, 0.0),
    "masked": lambda x: (x + np.array([-np.inf, 0])) / 2,
}


@pytest.mark.parametrize(
    "program",
    [
        "square total | sqrt |",
        "| abs square total | sqrt",
        "| square total sqrt | square sqrt",
        "| abs power | sqrt",
        "abs power | sqrt |",
        "| abs | cos",
        "abs | cos |",
        "| square | relu",
        "| sqrt | first",
        "log | first |",
        "| first | sqrt",
        "| masked | exp",
        "| masked | scaled exp",
        "masked | scaled | exp",
    ],
)
def test_masks_and_kinks_cross_its_boundary(program):
    def chain(names):
        stages = [STAGES[name] for name in names.split()]
        return lambda x: functools.reduce(lambda y, stage: stage(y), stages, x)

    before, inside, after = map(chain, program.split("|"))
    jitted = wb.jit(inside)
    for transform in (wb.grad, wb.jacfwd, *list(HESSIANS.values())[:4:3]):
        got, want = (
            transform(lambda x: np.sum(after(f(before(x)))))  # noqa: B023
            for f in (jitted, inside)
        )
        for x in (np.zeros(2), np.array([0.0, 0.5])):
            close(got(x), want(x), atol=1e-12)


@pytest.mark.parametrize("name", ["vmap", "grad", "jvp"])
def test_a_derivative_inside_it_takes_care_only_where_needed(name):
    def f(x):
        return np.sum(wb.grad(lambda y: np.sum(np.where(y > 0, y**1.5, 0) + np.cos(abs(y))))(x))

    jitted, log = counted(f)
    for x, traces in [(abs(X), 1), (abs(X) + 1, 1), (X * [0, 1, 1], 2), (X, 2), (abs(X), 2)]:
        assert_same(TRANSFORMS[name](jitted)(x), TRANSFORMS[name](f)(x))
        assert len(log) == traces


def test_it_follows_the_config():
    f = wb.jit(lambda x: np.sqrt(x) ** 2)
    assert np.isnan(wb.grad(f)(0.0))
    with wb.config(strong_zero=True):
        assert wb.grad(f)(0.0) == 0


ROUTES = {
    "global": ("w = None\nf = lambda x: w * x\ndef put(v):\n global w; w = v", True),
    "attribute": ("b = types.SimpleNamespace()\nf = lambda x: b.w * x\ndef put(v): b.w = v", True),
    "item": ("d = {}\nf = lambda x: d['w'][0] * x\ndef put(v): d['w'] = [v]", True),
    "view": ("d = {}\nf = lambda x: d[0][0] * x\ndef put(v): d[0] = (v * np.ones(2))[1:]", True),
    "class": ("class C: pass\nf = lambda x: C.w * x\ndef put(v): C.w = v", False),
    "context": ("c = contextvars.ContextVar('c')\nf = lambda x: c.get() * x\nput = c.set", False),
    "thread": ("t = threading.local()\nf = lambda x: t.w * x\ndef put(v): t.w = v", False),
    "cache": ("d = functools.cache(lambda: {})\nf = lambda x: d()[0] * x\ndef put(v): d()[0] = v", False),
    "small cache": ("d = functools.lru_cache(lambda: [0])\nf = lambda x: d()[0] * x\ndef put(v): d()[0] = v", False),
    "built-in": ("f = lambda x: a_weight * x\ndef put(v): builtins.a_weight = v", False),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore:.*traced again and again")
@pytest.mark.parametrize("route", ROUTES)
def test_a_captured_tracer_keeps_its_derivative(route, monkeypatch):
    source, is_input = ROUTES[route]
    monkeypatch.setattr(builtins, "a_weight", None, raising=False)
    names = {"__name__": __name__}
    exec(compile(f"import builtins, contextvars, functools, threading, types, numpy as np\n{source}", "<cell>", "exec"), names)  # fmt: skip
    jitted, log = counted(names["f"])

    def loss(w):
        names["put"](w)
        return jitted(3.0) * jitted(2.0)

    names["put"](2.0)
    assert jitted(3.0) == 6
    assert wb.grad(lambda x: x * jitted(3.0))(1.0) == 6
    for w in (2.0, 5.0, 7.0):
        assert wb.value_and_grad(loss)(w) == (6 * w * w, 12 * w)
    assert not is_input or len(log) <= 3
    close(wb.vmap(wb.grad(loss))(X), 12 * X)
    assert wb.jit(wb.grad(wb.grad(loss)))(1.0) == 12
    assert loss(4.0) == 96


def test_a_closure_over_a_tracer_is_traced_once_in_a_loop():
    logs = []

    def loss(w):
        scale, log = counted(lambda x: np.sin(w * x))
        logs.append(log)
        return functools.reduce(lambda x, _: scale(x), range(30), np.cos(w))

    plain = wb.grad(lambda w: functools.reduce(lambda x, _: np.sin(w * x), range(30), np.cos(w)))
    close([wb.grad(loss)(1.5), wb.jit(wb.grad(loss))(1.2)], [plain(1.5), plain(1.2)])
    assert list(map(len, logs)) == [1, 1]


def test_a_param_is_differentiated_through_it():
    p = wb.Param(np.array([1.0, 2.0]))
    jitted, log = counted(lambda x: np.sum(p**2) * x)
    assert wb.grad(jitted)(1.0) == 5
    for _ in range(3):
        close(wb.gradient(lambda: jitted(3.0), wb.Params([p]))[p], 6 * p.value)
        close(wb.jacobian(lambda: jitted(2.0), wb.Params([p]))[p], [4 * p.value])
        assert jitted(1.0) == np.sum(p.value**2)
        p += 1
    assert len(log) <= 4
    found = wb.gradient(lambda: jitted(1.0), wb.Params([p]), backend=wb.AutoFiniteDiff())
    close(found[p], 2 * p.value, 1e-5)


def test_an_outer_plan_learns_of_a_param_that_it_read(monkeypatch):
    p = wb.Param(2.0)
    inner = wb.jit(lambda x: p * x)
    monkeypatch.setattr(np, "no_guard_sees_this", inner, raising=False)
    assert wb.grad(inner)(1.0) == 2
    outer = wb.jit(lambda x: np.no_guard_sees_this(x))
    assert outer(1.0) == 2
    p += 1
    assert outer(1.0) == 3


def test_hooks_and_rules_get_their_numbers_on_each_call():
    seen, limit = [], np.array(1.0)

    @wb.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(np.asarray(g), -limit, limit),))

    def f(x):
        return np.sum(np.exp(wb.hook(seen.append, 2 * clipped(np.sin(x)))))

    jitted, log = counted(f)
    for x in (X, X + 1, X + 2):
        close(wb.grad(jitted)(x), wb.grad(f)(x))
        close(seen[-2:], [np.exp(2 * np.sin(x))] * 2)
    close(wb.vmap(jitted)(A), [f(x) for x in A])
    assert len(log) == 1
    for _ in range(2):
        limit += 1
        close(wb.grad(jitted)(X), wb.grad(f)(X))


def test_a_hook_that_keeps_the_last_cotangent_costs_no_trace():
    last = {}

    def keep(cotangent):
        last["g"] = cotangent

    jitted, log = counted(lambda x: np.sin(wb.hook(keep, x)))
    for x in X:
        assert wb.grad(jitted)(x) == last["g"] == pytest.approx(np.cos(x))
    assert len(log) == 1


def test_a_callback_runs_once_for_each_call_and_example():
    calls = []

    def weight(x):
        calls.append(1)
        return float(len(calls))

    jitted, log = counted(lambda x: x * wb.callback(weight, 0.0, wb.stop_gradient(x)))
    assert [wb.grad(jitted)(1.0) for _ in range(3)] == [1, 2, 3]
    assert len(log) <= 2
    close(wb.vmap(jitted)(np.ones(2)), [4, 5])
    outer = wb.jit(lambda x: jitted(x) + jitted(x))
    assert (outer(1.0), outer(1.0)) == (13, 17)


def test_a_write_into_an_argument_arrives_on_each_call():
    def relax(u):
        u[1:-1] = np.sin(u[:-2] + u[2:])

    def loss(u, relax):
        u, plain = u * 2, np.arange(3.0)
        for _ in range(3):
            relax(u), relax(plain)
        return u @ plain

    jitted, log = counted(relax)
    close(wb.grad(loss)(X, jitted), wb.grad(loss)(X, relax))
    assert len(log) <= 2


def test_a_step_that_only_writes_is_guarded_too():
    steps = [lambda u: np.multiply(u, 2, out=u)]

    @wb.jit
    def total(u):
        u = u.copy()
        steps[0](u)
        return np.sum(wb.hook(lambda g: g, u))

    close(wb.grad(total)(X), 2)
    steps[0] = lambda u: np.multiply(u, 3, out=u)
    close(wb.grad(total)(X), 3)


def test_a_number_and_an_array_with_no_axes_are_told_apart():
    def f(x):
        x += 1
        return x

    def loss(x):
        number, array = x * 1, (x * np.ones(1)).reshape(())
        return jitted(number) * number + jitted(array) * array

    jitted = f
    expected = wb.value_and_grad(loss)(2.0)
    jitted = wb.jit(f)
    assert wb.value_and_grad(loss)(2.0) == expected


def newton(x):
    root = x[0]
    while abs(root * root - x[0]) > 1e-9:
        root = (root + x[0] / root) / 2
    return root * (x[1] if x[1] > 0 else np.sin(x[2]))


@pytest.mark.parametrize("name", ["grad", "jvp", "forward over reverse", "checkpointed", "jit"])
def test_a_function_that_branches_is_traced_once_for_each_path(name):
    jitted, log = counted(newton)
    transformed = TRANSFORMS[name](lambda x: jitted(x) * jitted(x * [1, -1, 1]))
    plain = TRANSFORMS[name](lambda x: newton(x) * newton(x * [1, -1, 1]))
    for x in [[2, 1, 3], [2.01, -2, 1], [50, 1, 1], [2, -1, 4], [50.1, -3, 2]]:
        assert_same(transformed(np.array(x, float)), plain(np.array(x, float)))
    assert len(log) == 4


def test_under_vmap_it_may_branch_on_what_the_examples_share():
    jitted, log = counted(lambda x, k: x * k if k > 0 else np.sin(x))
    for k in (1.0, -1.0, 2.0, -3.0):
        close(wb.vmap(jitted, (0, None))(X, k), X * k if k > 0 else np.sin(X))
    assert len(log) == 2
    with pytest.raises(wb.WorkbenchError, match="each example"):
        wb.vmap(jitted)(X, X)


def test_a_function_that_keeps_taking_new_paths_runs_as_python():
    slope = wb.grad(wb.jit(lambda x: x * int(x)))
    with pytest.warns(Warning, match="new paths"):
        assert [slope(n + 0.5) for n in range(50)] == list(range(50))


def test_a_recursive_function():
    @functools.partial(wb.jit, static_argnums=1)
    def power(x, n):
        return x * power(x, n - 1) if n else 1.0

    assert [power(2.0, 3), wb.grad(power)(2.0, 4), wb.grad(power)(3.0, 3)] == [8, 32, 27]


def test_an_observer_sees_its_operators_after_it_was_cached():
    jitted = wb.jit(lambda x: np.sum(np.sqrt(x - 1) * 0))
    wb.grad(jitted)(X)
    assert "sqrt" in [row.op for row in wb.record(jitted, X + 5).rows]
    assert wb.explain_nan(jitted, X).op == "sqrt"


@pytest.mark.parametrize("name", ["grad", "vmap of grad", "reverse over reverse"])
def test_transforms_right_around_it_cost_no_more_python_than_inside_it(name):
    def calls_made(f):
        f(np.stack([X, X]) if "vmap" in name else X)
        return python_calls(lambda: f(np.stack([X, X]) if "vmap" in name else X))

    transform = (lambda f: wb.vmap(wb.grad(f))) if "vmap" in name else TRANSFORMS[name]
    assert calls_made(transform(wb.jit(smooth))) <= calls_made(wb.jit(transform(smooth))) + 10


def test_transforms_right_around_it_keep_their_options_and_checks():
    def double_first(a, b, flag=True):
        a *= 2
        return np.sum(a * b), flag

    jitted = wb.jit(lambda a, b, n: np.sum(a * b) * len(range(n)), static_argnums=2)
    for _ in range(2):
        close([wb.grad(jitted, i)(X, 2 * X, 3) for i in (0, 1)], [6 * X, 3 * X])
        close(wb.vmap(jitted, (1, None, None))(A, X, 1), X @ A)
        close(wb.vmap(jitted, (0, None, None))(A, X, 1), A @ X)
    slope = wb.grad(wb.jit(double_first), has_aux=True)
    assert slope(1.0, 3.0, flag=False) == (6, False)
    slope(X, X.copy())
    with pytest.raises(wb.WorkbenchError, match="shares memory"):
        slope(X, X)


@pytest.mark.filterwarnings("ignore:.*traced again and again")
def test_state_that_it_changes_itself_moves_on():
    numbers = iter(range(100))
    slope = wb.grad(wb.jit(lambda x: x * next(numbers)))
    assert [slope(1.0) for _ in range(5)] == list(range(5))


def test_loops_inside_it():
    def f(x):
        x = wb.while_loop(lambda y: np.sum(y * y) < 9, lambda y: y + np.tanh(y), x)
        return wb.scan(lambda c, v: (np.sin(c * v) + abs(v), None), 1.0, x)[0] * x

    jitted = wb.jit(f)
    for name in ("scaled", "jvp", "grad of vmap", "forward over reverse"):
        got, want = (TRANSFORMS[name](lambda x: np.sum(g(x))) for g in (jitted, f))  # noqa: B023
        assert_same(got(X), want(X))


def test_many_threads_share_it():
    jitted, log = counted(smooth)
    jobs = [(name, X + i / 10) for i in range(10) for name in ("grad", "vmap", "jvp", "scaled")]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda job: TRANSFORMS[job[0]](jitted)(job[1]), jobs))
        assert_same(results, [TRANSFORMS[name](smooth)(x) for name, x in jobs])
        in_threads = wb.grad(lambda x: sum(pool.map(jitted, [x, 2 * x])))
        close(in_threads(X), wb.grad(lambda x: smooth(x) + smooth(2 * x))(X))
    assert len(log) == 1


def test_its_cache_keeps_no_array_of_a_call():
    holder = types.SimpleNamespace()
    jitted = wb.jit(lambda x: np.sum(np.sin(x) * holder.w))

    def loss(x, data):
        holder.w = x * data
        return jitted(data)

    arrays = [np.full(1000, float(i)) for i in range(3)]
    for data in arrays:
        wb.grad(loss)(1.0, data)
    references = list(map(weakref.ref, arrays))
    del arrays, data, holder.w
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


PACKAGE = """
scale, table, chain = 1.0, {"scale": 1.0}, None

def by_variable(x):
    return x * scale

def by_table(x):
    return _look_up() * x

def _look_up():
    return table["scale"]

class Layer:
    scale = 1.0

    def __call__(self, x):
        return x * self.scale

def through_many(x):
    return step0(x)
"""
PACKAGE += "".join(f"def step{i}(x): return step{i + 1}(x)\n" for i in range(210))
PACKAGE += "step210 = by_variable"


@pytest.mark.parametrize("route", ["by_variable", "by_table", "layer", "through_many"])
def test_a_traced_value_in_an_installed_package_keeps_its_derivative(route, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / f"installed_{route}.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(folder)
    package = importlib.import_module(f"installed_{route}")
    g = package.Layer() if route == "layer" else getattr(package, route)
    inner = wb.jit(lambda x: g(x))

    def loss(x, scale):
        package.scale = package.table["scale"] = package.Layer.scale = scale
        return inner(x)

    assert [wb.grad(loss)(3.0, 2.0) for _ in range(2)] == [2, 2]
    assert len(inner.explain().splitlines()) == 1 + (route == "through_many")
    assert wb.grad(loss, 1)(3.0, 2.0) == 3
    assert wb.grad(loss)(3.0, 5.0) == 5
