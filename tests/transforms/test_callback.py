import dataclasses
import functools
import itertools
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy.testing import assert_allclose as close

import workbench as wb

pytestmark = pytest.mark.filterwarnings("error")
ROWS = np.array([[0.5, -1.0, 2.0], [-0.3, 0.1, 0.7], [1.5, 0.2, -2.0], [-0.1, -0.2, 0.3]])


def in_scan(f):
    return lambda rows: wb.scan(lambda c, x: (c, f(x)), 0.0, rows)[1]


def in_while(f):
    def step(state):
        i, rows, out = state
        return i + 1, rows, out + (np.arange(len(rows)) == i)[:, None] * f(rows[i])

    def run(rows):
        return wb.while_loop(lambda state: state[0] < len(rows), step, (0, rows, 0 * rows))[2]

    return run


def in_loop(f):
    return lambda rows: np.stack([f(x) for x in rows])


#: Each maps a function over the rows of a matrix.
MAPS = {
    "loop": in_loop,
    "loop of jit": lambda f: in_loop(wb.jit(f)),
    "jit of loop": lambda f: wb.jit(in_loop(f)),
    "jit of loop of jit": lambda f: wb.jit(in_loop(wb.jit(f))),
    "vmap": wb.vmap,
    "vmap of jit": lambda f: wb.vmap(wb.jit(f)),
    "jit of vmap": lambda f: wb.jit(wb.vmap(f)),
    "two vmaps": lambda f: lambda x: wb.vmap(wb.vmap(f))(x.reshape(2, 2, 3)).reshape(4, -1),
    "scan": in_scan,
    "jit of scan": lambda f: wb.jit(in_scan(f)),
    "while": in_while,
    "jit of while": lambda f: wb.jit(in_while(f)),
    "vmap of scan": lambda f: lambda x: wb.vmap(in_scan(f))(x[:, None])[:, 0],
    "checkpointed": lambda f: wb.jit(in_loop(lambda x: wb.checkpointed(f, x))),
    "cuda": lambda f: wb.jit(in_scan(f), device="cuda-sim"),
}
every_map = pytest.mark.parametrize("mapped", MAPS.values(), ids=MAPS)


@every_map
def test_trees_and_static_arguments(mapped):
    def foreign(given, kind, order):
        assert type(given["x"]) is np.ndarray
        assert (kind, type(order)) == ("bessel", int)
        given["x"] += 1  # It has a copy.
        return {
            "rest": [None, int(np.argmax(given["x"]))],
            "y": scipy.special.jv(order, given["x"]),
        }

    def f(x, call=wb.callback):
        out = call(foreign, {"y": x, "rest": [None, 0]}, {"x": x}, "bessel", 2)
        return out["y"] * out["rest"][1] + x

    plain = functools.partial(f, call=lambda g, _, x, *rest: g({"x": x["x"].copy()}, *rest))
    close(mapped(f)(ROWS), in_loop(plain)(ROWS))


@every_map
def test_it_runs_whenever_it_is_reached_and_in_order(mapped):
    log, ticks = [], itertools.count()

    def f(x):
        wb.callback(log.append, None, x)
        first, second = (wb.callback(lambda: next(ticks), 0) for _ in range(2))
        return np.stack([first, second, first]) + 0 * x

    run = mapped(f)
    for call in range(3):
        out = run(ROWS)[:, :2]
        close(np.sort(out, axis=None), 8 * call + np.arange(8))
        assert np.all(out[:, 0] < out[:, 1])
    close(log, np.tile(ROWS, (3, 1)))  # What it kept is still its own.


def test_a_long_graph_keeps_the_order():
    log = []

    def f(x):
        for i in range(1500):
            x = 0.5 * x + 1
            if i % 100 == 0:
                x = x + wb.callback(lambda: len(log), 0)
                wb.callback(log.append, None, x)
        return x

    want, logged = f(np.ones(2)), log.copy()
    log.clear()
    close(wb.jit(f)(np.ones(2)), want)
    close(log, logged)


def test_the_fused_tier_keeps_the_order():
    log = []

    def f(x):
        for i in range(5):
            wb.callback(log.append, None, (x + i) if i % 2 else i)
        return wb.scan(lambda c, _: (c + wb.callback(lambda: len(log), 0), None), x, length=3)[0]

    compiled = wb.jit(f)
    compiled.optimize(0.0)
    assert log == []
    assert (compiled(0.0), log) == (15, [0, 1, 2, 3, 4])


@every_map
def test_it_may_reuse_what_it_returns(mapped):
    buffer = np.zeros(3)

    def f(x):
        double, same = (
            wb.callback(lambda x, k: np.multiply(x, k, out=buffer), x, x, k) for k in (2, 1)
        )
        return double + 10 * same + wb.callback(lambda x: x, x, x)

    close(mapped(f)(ROWS), 13 * ROWS)


@every_map
def test_a_branch_that_is_not_taken_does_not_call_it(mapped):
    seen = []

    def root(x):
        seen.append(x)
        return np.sqrt(x)

    def f(x):
        return x * wb.cond(x[0] > 0, lambda: wb.callback(root, 0.0, x[0]), lambda: 1.0)

    close(mapped(f)(ROWS), ROWS * np.sqrt([[0.5], [1], [1.5], [1]]))
    assert seen == [0.5, 1.5]


@pytest.mark.parametrize(
    "wrap", [wb.jit, lambda f: wb.jit(wb.jit(f)), lambda f: wb.jit(wb.grad(f))]
)
def test_it_runs_once_in_a_function_that_branches(wrap):
    draws, roots = [], []

    def draw():
        draws.append([1.0, -1.0, 2.0, -2.0, 3.0, 0.5, -1.0, 2.0][len(draws)])
        return draws[-1]

    def f(x):
        y = wb.callback(draw, 0.0)
        if y > 0:
            wb.callback(roots.append, None, y)
            return x * y if y > 1 else x * (y + 10)
        return x * y

    run = wrap(f)
    assert [run(1.0) for _ in range(8)] == [11, -1, 2, -2, 3, 10.5, -1, 2]
    assert roots == [1, 2, 3, 0.5, 2]


def test_it_runs_once_in_a_function_that_keeps_taking_new_paths():
    ticks = itertools.count()

    def f(x):
        return x * int(wb.callback(next, 0, ticks))

    run = wb.jit(f)
    with pytest.warns(UserWarning, match="new paths"):
        assert [run(1.0) for _ in range(60)] == list(range(60))


@every_map
@pytest.mark.parametrize("kind", [KeyError, ValueError, TypeError, StopIteration])
def test_its_exceptions_come_as_they_are(mapped, kind):
    error = kind("no convergence")

    def fail(x):
        raise error

    solve = wb.custom_vjp(lambda x: wb.callback(fail, x, x))
    solve.defvjp(lambda x: (solve(x), None), lambda _, g: (g,))
    with pytest.raises(kind) as caught:
        mapped(lambda x: solve(x))(ROWS)
    assert caught.value is error
    assert not hasattr(error, "__notes__")


@pytest.mark.parametrize("wrap", [lambda f: f, wb.jit])
@pytest.mark.parametrize(
    ("result", "like", "words"),
    [
        (np.zeros(2), np.zeros(3), r"returned float64\[2\], but like is float64\[3\]"),
        (1.0, np.zeros(3), r"returned float64, but like is float64\[3\]"),
        ({"n": 1.5}, {"n": 0}, r"returned float64, but like\['n'\] is int64"),
        (1j, 0.0, "returned complex128"),
        (300, np.int8(0), "returned int64"),
        (None, 0.0, "returned None"),
        ("one", 0.0, "returned a str"),
        (np.ma.masked_equal([1.0], 1), np.zeros(1), "returned a MaskedArray"),
        ((1.0, 2.0), (0.0,), "structure of the callback's result"),
        (1.0, "float", "like is 'float', which has no shape"),
        (1.0, np.float64, "no shape"),
    ],
)
def test_results_are_held_to_like(wrap, result, like, words):
    with pytest.raises(wb.WorkbenchError, match=words) as caught:
        wrap(lambda x: wb.callback(lambda x: result, like, x))(1.0)
    assert "wb.callback(lambda x: result" in str(caught.value)


def test_results_take_the_dtypes_of_like():
    like = np.zeros(2, np.float32), np.uint8(0), False, np.zeros((0, 2))
    out = wb.jit(lambda: wb.callback(lambda: ([1, 2.5], 7, True, np.ones((0, 2))), like))()
    assert [x.dtype for x in out] == [np.float32, np.uint8, bool, np.float64]
    assert [x.tolist() for x in out] == [[1, 2.5], 7, True, []]
    assert wb.vmap(lambda x: wb.callback(np.sin, x, x))(np.zeros((0, 3))).shape == (0, 3)


@pytest.mark.parametrize("transform", [wb.jit, wb.vmap, wb.jacrev])
def test_a_captured_traced_value_is_refused(transform):
    with pytest.raises(wb.WorkbenchError, match="not among its arguments"):
        transform(lambda x: wb.callback(lambda: 2 * x, x))(np.ones(2))


def test_it_gets_a_copy_of_an_array_that_cannot_be_traced():
    phases = np.array([1j])
    turn = wb.jit(lambda: wb.callback(lambda z: np.multiply(z, z, out=z).real[0], 0.0, phases))
    assert (turn(), turn(), phases) == (-1, -1, 1j)


def test_an_example_that_has_left_its_loop_does_not_call_it():
    seen = []

    def halve(x):
        seen.append(x)
        return x / 2

    run = wb.vmap(lambda x: wb.while_loop(lambda x: x > 1, lambda x: wb.callback(halve, x, x), x))
    close(wb.jit(run)(np.array([3.0, 0.5, 2.0])), [0.75, 0.5, 1])
    assert seen == [3, 1.5, 2]


def test_its_function_may_use_transforms():
    inner = wb.jit(wb.grad(lambda x: wb.callback(float, 0.0, 3) * x**2))
    close(wb.vmap(lambda x: wb.callback(inner, x, x))(np.arange(3.0)), [0, 6, 12])
    assert inner.explain() == "Trace 1: the first call."


class Solver:
    def __init__(self):
        self.calls, self.guess, self.cache = 0, np.zeros(3), {}
        self.rng = np.random.default_rng(0)

    def solve(self, x):
        self.calls += 1
        self.cache.setdefault(self.calls, x)
        np.add(self.guess, self.rng.normal(), out=self.guess)
        return x + self.calls

    __call__ = solve


@dataclasses.dataclass
class Model:
    calls: int = 0

    def _step(self, x):
        self.calls += 1
        return x + self.calls

    def apply(self, x):
        return wb.callback(self._step, x, x)


def stateful(how):
    """A function whose nth use adds n, by a callback that is written in one of many ways."""
    solver, model, ticks, count = Solver(), Model(), itertools.count(1), 0
    rng = np.random.default_rng(0)

    def counted(x):
        nonlocal count
        count += 1
        return x + count + 0 * np.random.normal()  # noqa: NPY002

    def inner(x):
        def helper(x):
            return solver.solve(x)

        def step(x):
            return helper(x)

        return wb.callback(step, x, x)

    def through(call, x):
        return call(counted, x, x)

    return {
        "function": lambda x: wb.callback(counted, x, x),
        "method": lambda x: wb.callback(solver.solve, x, x),
        "object": lambda x: wb.callback(solver, x, x),
        "lambda": lambda x: wb.callback(lambda y: solver.solve(y), x, x),
        "inner functions": inner,
        "partial": lambda x: wb.callback(functools.partial(Solver.solve, solver), x, x),
        "argument": lambda x: x + wb.callback(next, 0, ticks),
        "generator": lambda x: 0 * wb.callback(rng.normal, 0.0) + wb.callback(counted, x, x),
        "dataclass": lambda x: model.apply(x),
        "another name": lambda x: through(wb.callback, x),
    }[how]


WAYS = ["function", "method", "object", "lambda", "inner functions", "partial", "argument",
        "generator", "dataclass", "another name"]  # fmt: skip


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("name", ["loop of jit", "vmap", "vmap of jit", "scan", "jit of vmap"])
def test_what_it_captures_may_change(name, how):
    run = MAPS[name](stateful(how))
    for call in range(2):
        close(run(ROWS), ROWS + 4 * call + np.arange(1, 5)[:, None])


@pytest.mark.parametrize("how", WAYS)
def test_what_it_captures_is_no_reason_to_trace(how):
    run = wb.jit(stateful(how))
    assert [run(np.zeros(3))[0] for _ in range(3)] == [1, 2, 3]
    assert run.explain() == "Trace 1: the first call."


def test_it_sees_variables_and_arrays_as_they_are_at_each_call():
    scale, shift = 2.0, np.zeros(2)
    run = wb.jit(lambda x: wb.callback(lambda x: scale * x + shift, x, x))
    close(run(np.ones(2)), 2)
    scale, shift[:] = 3.0, 1
    close(run(np.ones(2)), 4)
    assert run.explain() == "Trace 1: the first call."


@pytest.mark.parametrize("how", ["called", "transformed", "inner", "variable"])
def test_what_the_traced_code_reads_too_is_still_guarded(how):
    scale = 2.0

    def times(x):
        return scale * x

    def inner(x):
        def local(x):
            return scale * x

        return wb.callback(local, x, x) + local(x)

    run = wb.jit(
        {
            "called": lambda x: wb.callback(times, x, x) + times(1.0),
            "transformed": lambda x: wb.callback(times, x, x) + wb.grad(times)(x),
            "inner": inner,
            "variable": lambda x: wb.callback(lambda y: scale * y, x, x) + scale,
        }[how]
    )
    assert run(1.0) == 4
    scale = 3.0
    assert run(1.0) == 6


@pytest.mark.parametrize("name", ["vmap", "jit of vmap", "scan"])
def test_a_function_that_is_run_twice_for_a_check_calls_it_once(name):
    ticks = itertools.count()

    def f(x):
        return x * np.random.default_rng(0).integers(1, 2) + wb.callback(next, 0, ticks)

    close(MAPS[name](f)(ROWS), ROWS + np.arange(4)[:, None])
    assert next(ticks) == 4


def test_draws_outside_it_are_still_refused():
    rng = np.random.default_rng(0)
    for transform in (wb.jit, wb.vmap):
        for source in (rng, np.random):
            with pytest.raises(wb.WorkbenchError, match="drawn"):
                transform(lambda x, s=source: wb.callback(s.normal, 0.0) + s.normal())(np.ones(2))


@every_map
def test_it_sees_a_loop_variable_and_a_buffer_as_they_were(mapped):
    def f(x):
        shift = np.zeros(3)

        def scaled(y):
            return k * y

        for k in (2.0, 3.0):
            shift[:] = k
            x = wb.callback(lambda y: scaled(y) + shift, x, x)
        return x

    close(mapped(f)(ROWS), 6 * ROWS + 9)


def test_an_attribute_that_the_traced_code_changes_afterwards_is_refused():
    model = Model()

    def f(x):
        for model.calls in (1, 2):
            x = wb.callback(lambda y: y * model.calls, x, x)
        return x

    with pytest.raises(wb.WorkbenchError, match="runs later"):
        wb.jit(f)(1.0)


def test_state_that_the_function_makes_is_new_for_each_call():
    def f(x):
        rng, solver = np.random.default_rng(0), Solver()
        return wb.callback(solver.solve, x, x) + wb.callback(rng.normal, 0.0)

    run = wb.jit(f)
    for _ in range(3):
        close(run(ROWS[0]), f(ROWS[0]))


class Counter:
    total = 0

    def __init__(self):
        self.n, self.seen, self.table, self.array = 1, [0], {"n": 1}, np.ones(2)

    def bump(self):
        self.n += 1

    def __len__(self):
        return self.n

    def __call__(self, change):
        self.n += change
        return self.n


def shared(how):
    """A function that changes some state, and one that reads it."""
    count, counter, ticks = 1, Counter(), itertools.count()
    seen, table, array = counter.seen, counter.table, counter.array
    view = array[1:]

    def assign():
        nonlocal count
        count = 5

    def on_class():
        type(counter).total += 1

    return {
        "variable": (assign, lambda: count),
        "attribute": (counter.bump, lambda: counter.n),
        "length": (counter.bump, lambda: len(counter)),
        "call": (lambda: counter(1), lambda: counter(0)),
        "class": (on_class, lambda: counter.total),
        "list": (lambda: seen.append(0), lambda: len(seen)),
        "dict": (lambda: table.update(n=table["n"] + 1), lambda: table["n"]),
        "array": (lambda: np.add(array, 1, out=array), lambda: np.sum(array)),
        "view": (lambda: np.add(array, 1, out=array), lambda: view[0]),
        "iterator": (lambda: next(ticks), lambda: next(ticks)),
    }[how]


SHARED = ["variable", "attribute", "length", "call", "class", "list", "dict", "array", "view",
          "iterator"]  # fmt: skip
TRACING = ["loop of jit", "vmap", "vmap of jit", "scan", "jit of while"]


@pytest.mark.parametrize("how", SHARED)
@pytest.mark.parametrize("name", TRACING)
def test_traced_code_may_not_read_what_it_changes(name, how):
    change, read = shared(how)

    def f(x):
        wb.callback(change, None)
        return x * read()

    with pytest.raises(wb.WorkbenchError, match=r"(?s)reads too.*wb.callback\(change, None\)"):
        MAPS[name](f)(ROWS)


@pytest.mark.parametrize("how", sorted({*SHARED} - {"class"}))
@pytest.mark.parametrize("name", ["loop of jit", "scan", "jit of while"])
def test_another_callback_may_read_it(name, how):
    def f(change, read, x):
        wb.callback(change, None)
        return x * wb.callback(read, 0.0)

    ours, plain = (functools.partial(f, *shared(how)) for _ in range(2))
    close(MAPS[name](ours)(ROWS), in_loop(plain)(ROWS))


def test_nor_may_traced_code_read_what_it_made_for_a_callback_to_change():
    def in_list(x):
        seen = []
        wb.callback(seen.append, None, x)
        return x * len(seen)

    def in_variable(x):
        count = 0

        def bump():
            nonlocal count
            count += 1

        wb.callback(bump, None)
        return x * count

    def in_object(x):
        counter = Counter()
        wb.callback(counter.bump, None)
        return x * counter.n if x > 0 else x

    for f in (in_list, in_variable, in_object):
        with pytest.raises(wb.WorkbenchError, match="reads too"):
            wb.jit(f)(1.0)


@pytest.mark.parametrize("name", TRACING)
def test_handing_state_on_to_it_is_no_read(name):
    log, solver, ticks = [], Solver(), itertools.count()

    def logged(x, *, to, tick):
        wb.callback(lambda: to.append(tick()), None)
        return wb.callback(lambda x: solver(x), solver.guess, x)

    with warnings.catch_warnings(action="ignore"):
        out = MAPS[name](lambda x: logged(x, to=log, tick=lambda: next(ticks)))(ROWS)
    close(out, ROWS + np.arange(1, 5)[:, None])
    assert log == [0, 1, 2, 3]


def test_nor_is_making_a_function_that_calls_it_back():
    def wrapped(function):
        return lambda x: x * wb.callback(function, 0.0)

    change, _ = shared("call")
    close(in_scan(lambda x: wrapped(change)(x))(np.ones(3)), [2, 3, 4])


@dataclasses.dataclass
class Noisy:
    draw: object

    def scaled(self, x):
        return x * wb.callback(self.draw, 0.0)


@pytest.mark.parametrize("wrap", [lambda f: f, wb.grad])
@pytest.mark.parametrize("how", ["iterator", "call"])
@pytest.mark.parametrize(
    ("f", "pack"),
    [
        (lambda x, draw: x * wb.callback(draw, 0.0), lambda draw: draw),
        (lambda x, draw: x * wb.callback(lambda: draw(), 0.0), lambda draw: draw),
        (lambda x, p: p["f"](x) * wb.callback(p["g"], 0.0), lambda draw: {"f": abs, "g": draw}),
        (lambda x, model: model.scaled(x), Noisy),
    ],
)
def test_its_function_may_be_an_argument(wrap, how, f, pack):
    run, given, plain = wb.jit(wrap(f)), pack(shared(how)[0]), shared(how)[0]
    assert [run(1.0, given) for _ in range(3)] == [plain() for _ in range(3)]
    assert run.explain() == "Trace 1: the first call."


@pytest.mark.parametrize(
    "f",
    [
        lambda x, g: wb.callback(g, x, x) + g(1.0),
        lambda x, g: wb.callback(g, x, x) + wb.grad(g)(x),
        lambda x, g: wb.callback(g, x, x) + [g][0](x),
    ],
)
def test_an_argument_that_the_traced_code_calls_too_is_still_guarded(f):
    scale, run = 2.0, wb.jit(f)

    def times(x):
        return scale * x

    assert run(1.0, times) == 4
    scale = 3.0
    assert run(1.0, times) == 6


class TestDerivatives:
    @pytest.mark.parametrize("transform", [wb.jacrev, wb.jacfwd, lambda f: wb.jit(wb.jacrev(f))])
    @pytest.mark.parametrize("name", ["loop", "vmap", "scan", "checkpointed"])
    def test_it_has_none(self, transform, name):
        with pytest.raises(
            wb.WorkbenchError, match=r"(?s)j0 is being diff.*wb.callback\(.*custom_vjp"
        ):
            transform(MAPS[name](lambda x: wb.callback(scipy.special.j0, x, x)))(ROWS)

    def test_it_needs_none_for_an_aux_or_an_integer(self):
        def f(x):
            return x[wb.callback(np.argmax, 0, x)] ** 2, wb.callback(np.median, 0.0, x)

        for wrap in (lambda f: f, wb.jit):
            slope, median = wrap(wb.grad(f, has_aux=True))(ROWS[0])
            close([*slope, median], [0, 0, 4, 0.5])

    @pytest.mark.parametrize(
        "name", sorted(MAPS.keys() - {"cuda", "two vmaps", "while", "jit of while"})
    )
    @pytest.mark.parametrize("transform", [wb.jacrev, wb.jacfwd, lambda f: wb.jit(wb.jacrev(f))])
    def test_what_is_computed_again_does_not_call_it_again(self, transform, name):
        ticks = itertools.count(1)

        def scaled(x):
            return x * wb.callback(lambda x: next(ticks), 0.0, wb.stop_gradient(x))

        def f(x):
            return wb.cond(x[0] > -0.2, scaled, lambda x: -scaled(x), x)

        slopes = transform(lambda x: MAPS[name](f)(x)[:, 1])(ROWS)
        close(np.diag(slopes[..., 1]), [1, -2, 3, 4])
        assert next(ticks) == 5

    def test_a_custom_function_that_comes_out_differently_is_refused(self):
        rng = np.random.default_rng(0)
        noisy = wb.custom_vjp(lambda x: x * wb.callback(rng.normal, 0.0))
        noisy.defvjp(lambda x: (y := noisy(x), y / x), lambda slope, g: (slope * g,))
        with pytest.raises(wb.WorkbenchError, match="replayed"):
            wb.grad(lambda x: wb.scan(lambda c, _: (noisy(c), None), x, length=2)[0])(1.0)

    def test_a_rule_gets_no_needless_nan(self):
        matrix, calls = np.array([[2.0, 1.0], [1.0, 3.0]]), []

        def foreign(b):
            calls.append(b)
            return scipy.linalg.solve(matrix, b)

        solve = wb.custom_vjp(lambda b: wb.callback(foreign, b, b))
        solve.defvjp(lambda b: (solve(b), None), lambda _, g: (solve(g),))

        def f(b, solve=solve):
            u = solve(b)
            return np.sum(np.where(u > 0, np.sqrt(u), 0))

        b, run = np.array([1.0, -1.0]), wb.jit(wb.grad(f))
        with warnings.catch_warnings(action="ignore"):
            close(run(b), wb.grad(f)(b, functools.partial(np.linalg.solve, matrix)))
        assert len(calls) == 2
        assert run.explain() == "Trace 1: the first call."

    def test_a_solver_in_a_custom_function_may_change(self):
        solver = Solver()

        def foreign(x):
            solver.solve(x)
            return 2 * x + 0 * solver.guess

        double = wb.custom_vjp(lambda x: wb.callback(foreign, x, x))
        double.defvjp(lambda x: (double(x), None), lambda _, g: (double(g),))
        slope = wb.grad(lambda x: np.sum(double(double(x))))
        compiled = wb.jit(slope)
        for run in (slope, compiled, compiled):
            close(run(ROWS[0]), 4)
        assert solver.calls == 12
        assert compiled.explain() == "Trace 1: the first call."
