import concurrent.futures
import dataclasses
import functools
import importlib
import pickle
import random
import signal
import sys
import types
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb
from tests.harness import assert_same, interrupted_after, normal


def traces(f):
    return f.explain().count("Trace")


def test_no_python_runs_between_operators():
    def calls_made(depth):
        def f(x, w):
            for _ in range(depth):
                x = np.log(1 + np.exp(np.tanh(x @ w)))[np.array([1, 0])]
            return np.sum(x)

        gradient, events = wb.jit(wb.grad(f)), []
        args = normal(2, 9), normal(9, 9)
        gradient(*args)
        sys.setprofile(lambda frame, event, arg: events.append(event))
        try:
            gradient(*args)
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls_made(1) == calls_made(40)


def test_results_belong_to_the_caller():
    constant, x = np.ones(2), np.zeros(2)
    f = wb.jit(lambda x: (x, constant, (y := x + 1), y, y[::-1], np.broadcast_to(y[0], (2,))))
    first = f(x)
    for i, result in enumerate(first):
        assert type(result) is np.ndarray
        result[:] = i
    assert_same(f(x), (np.zeros(2), *[np.ones(2)] * 5))
    assert [result[0] for result in first] == list(range(6))
    assert (x[0], constant[0]) == (0, 1)


@pytest.mark.parametrize(
    "layout",
    [np.asfortranarray, lambda x: np.repeat(x, 2, 1)[:, ::2], lambda x: x.astype(">f8"),
     lambda x: np.frombuffer(b"." + x.tobytes(), offset=1).reshape(x.shape)],
)  # fmt: skip
def test_arguments_in_any_layout(layout):
    x = normal(9, 9)
    close(wb.jit(lambda x: x @ x.T + x)(layout(x)), x @ x.T + x)


def test_trees_and_other_leaves():
    @dataclasses.dataclass
    class Box:
        x: float
        act: object

    f = wb.jit(lambda box, flag=True, *, name: {name: box.act(box.x) if flag else None, "n": 3})
    assert f(Box(0.0, np.cos), name="a") == {"a": 1, "n": 3}
    assert f(Box(0.0, np.sin), name="b") == {"b": 0, "n": 3}
    assert f(Box(0.0, np.sin), False, name="b") == {"b": None, "n": 3}


def test_the_order_of_a_dict_counts():
    first = wb.jit(lambda d: next(iter(d.values())))
    assert (first({"a": 1.0, "b": 2.0}), first({"b": 2.0, "a": 1.0})) == (1, 2)


def test_static_values_that_are_equal_but_differ():
    f = wb.jit(lambda s: repr(s), static_argnums=0)
    values = [1, 1.0, True, 0.0, -0.0, (1,), (1.0,), [1]]
    assert [f(value) for value in values] == list(map(repr, values))
    assert wb.jit(lambda x, n=2: x**n, static_argnums=1)(3.0) == 9
    assert wb.jit(lambda x, n: x * len(range(n)), static_argnums=1)(3.0, n=2) == 6


def test_an_array_in_const_is_still_an_argument():
    f = wb.jit(lambda c: c["x"][: c["n"]])
    for scale in (1.0, 2.0):
        close(f(wb.Const({"x": scale * np.ones(3), "n": 2})), [scale] * 2)
    assert traces(f) == 1


def test_it_is_traced_once_for_each_kind_of_call():
    log = []
    f, g = (wb.jit(lambda x: log.append(1) or x * 2) for _ in range(2))
    for _ in range(4):
        for x in (1.0, 2.0, np.ones(2), np.ones(2, np.float32)):
            assert_same([f(x), g(x)], [2 * x] * 2)
    assert len(log) == 6
    assert "`x` changed from float64[2] to float32[2]" in f.explain()


def test_optimize_builds_the_plan_and_runs_nothing():
    f = wb.jit(lambda x, i: x[i])
    f.optimize(np.ones(2), 99)
    assert traces(f) == 1
    assert (f(np.ones(2), 0), traces(f)) == (1, 1)


def test_methods_and_pickling():
    class Scale:
        @functools.partial(wb.jit, static_argnums=0)
        def apply(self, x):
            return 2 * x

    assert Scale().apply(2.0) == 4
    assert pickle.loads(pickle.dumps(wb.jit(np.exp)))(0.0) == 1


def cell(source, namespace):
    exec(compile(source, "<cell>", "exec"), namespace)


class TestStaleness:
    @pytest.mark.parametrize(
        ("first", "again"),
        [
            ("a = 2.0\ndef f(x): return a * x", "a = 5.0"),
            ("a = np.array(2.0)\ndef f(x): return a * x", "a = np.array(5.0)"),
            ("def g(x): return 2 * x\ndef f(x): return g(x)", "def g(x): return 5 * x"),
            ("a = 2\ndef g(x): return a * x\ndef f(x): return sum(g(x) for _ in [0])", "a = 5"),
            ("c = {'a': [2.0]}\ndef f(x): return c['a'][0] * x", "c['a'][0] = 5.0"),
            ("c = [2.0]\ndef f(x): return sum(c) * x", "c.append(3.0)"),
            ("a = 2\nfs = [lambda x: a * x]\ndef f(x): return fs[0](x)", "a = 5"),
            ("a = 2\nf = wb.grad(lambda x: a * x)", "a = 5"),
            ("a = 2\ng = wb.jit(lambda x: a * x)\ndef f(x): return g(x)", "a = 5"),
            ("a = 2\nf = functools.partial(lambda g, x: g(x), lambda x: a * x)", "a = 5"),
            ("a = 2\ndef f(x, g=lambda x: a * x): return g(x)", "a = 5"),
            ("a = 2\nclass M:\n def __call__(s, x): return s.b * x\n @property\n def b(s): return a\nf = M()", "a = 5"),
            ("a = 2\nclass M:\n def m(s, x): return a * x\nf = M().m", "a = 5"),
            ("a = 2\nns = types.SimpleNamespace(g=lambda x: a * x)\ndef f(x): return ns.g(x)", "a = 5"),
            ("a = 2\n@functools.wraps(abs)\ndef f(x): return a * x", "a = 5"),
            ("@dataclasses.dataclass\nclass C:\n a: float\nc = C(2.0)\ndef f(x): return c.a * x", "c.a = 5.0"),
            ("a = 2\ng = functools.singledispatch(id)\ng.register(str, lambda s: a)\ndef f(x): return g('') * x", "a = 5"),
            ("c = []\ndef f(x):\n if not c: c.append(2)\n return c[0] * x", "c[0] = 5"),
            ("def f(x): return abs(2 * x)", "def abs(x): return 2.5 * x"),
            ("p = wb.Param(2.0)\ndef f(x): return p * x", "p += 3"),
            ("p = wb.Param(2.0)\ng = wb.jit(lambda x: p * x)\ndef f(x): return g(x)", "p[...] = 5"),
            (
                "ps = {'w': np.array([2.0])}\ndef f(x): return ps['w'][0] * x",
                "wb.optim.update_(wb.optim.setup(wb.optim.Descent(1.0), ps), ps, {'w': np.array([-3.0])})",
            ),
        ],
    )  # fmt: skip
    def test_running_a_cell_again(self, first, again):
        names = {
            "np": np,
            "wb": wb,
            "functools": functools,
            "types": types,
            "dataclasses": dataclasses,
            "__name__": __name__,
        }
        cell(first, names)
        f = wb.jit(names["f"])
        assert (f(1.0), f(1.0), traces(f)) == (2, 2, 1)
        cell(again, names)
        assert (f(1.0), f(1.0), traces(f)) == (5, 5, 2)

    def test_a_closure_and_a_function_among_the_arguments(self):
        scale = 2.0

        def scaled(x):
            return scale * x

        f = wb.jit(lambda g, x: g(x))
        assert f(scaled, 1.0) == 2
        scale = float("2")
        assert (f(scaled, 1.0), traces(f)) == (2, 1)
        scale = 5.0
        assert f(scaled, 1.0) == 5
        assert "`scale` was rebound" in f.explain()

    def test_the_methods_of_an_argument(self):
        scale = 2.0

        @dataclasses.dataclass
        class Data:
            x: float

            def scaled(self):
                return scale * self.x

        f = wb.jit(lambda data: data.scaled())
        assert f(Data(1.0)) == 2
        scale = 5.0
        assert f(Data(1.0)) == 5

    def test_a_package_imported_inside_the_function(self, tmp_path, monkeypatch):
        monkeypatch.syspath_prepend(tmp_path)
        (tmp_path / "my_package").mkdir()
        (tmp_path / "my_package" / "model.py").write_text("scale = 2\ndef g(x): return scale * x")

        @wb.jit
        def f(x):
            import my_package.model

            return my_package.model.g(x)

        assert f(1.0) == 2
        sys.modules["my_package.model"].scale = 5
        assert f(1.0) == 5

    def test_a_reloaded_module(self, tmp_path, monkeypatch):
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        (tmp_path / "my_model.py").write_text("def g(x): return 2 * x")
        module = importlib.import_module("my_model")
        f = wb.jit(lambda x: module.g(x))
        assert f(1.0) == 2
        (tmp_path / "my_model.py").write_text("def g(x): return 50 * x")
        importlib.reload(module)
        assert f(1.0) == 50

    def test_tracing_again_and_again_warns_once(self):
        rate = 0.0
        f = wb.jit(lambda x: rate * x)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for rate in range(20):
                assert f(1.0) == rate
        assert len(caught) == 1
        assert "`rate`" in str(caught[0].message)
        assert caught[0].filename == __file__

    def test_a_derivative_is_not_lost_through_an_attribute(self):
        holder = types.SimpleNamespace(w=2.0)
        f = wb.jit(lambda x: holder.w * x)
        assert f(3.0) == 6

        def loss(w):
            holder.w = w
            return f(3.0)

        assert wb.grad(loss)(2.0) == 3

    @pytest.mark.parametrize(
        "source",
        [
            "rng = np.random.default_rng(0)\ndef f(x): return x + rng.normal()",
            "rng = np.random.RandomState(0)\ndef g(): return rng.rand()\ndef f(x): return x + g()",
            "def f(x): return x + np.random.rand()",
            "from numpy.random import rand\ndef f(x): return x + rand()",
            "def f(x): return x + np.random.default_rng().normal()",
            "def f(x): return x + random.random()",
            "def f(x): return x + np.random.RandomState().randn()",
            "rng = np.random.default_rng(0)\ndef f(x): return x + rng.spawn(1)[0].normal()",
            "import scipy.stats\ndef f(x): return x + scipy.stats.norm.rvs()",
            "class M:\n rng = np.random.default_rng(0)\n def __call__(s, x): return x + s.rng.normal()\nf = M()",
        ],
    )  # fmt: skip
    def test_a_random_draw_is_refused(self, source):
        cell(source, names := {"np": np, "random": random})
        with pytest.raises(wb.WorkbenchError, match=r"wb\.random"):
            wb.jit(names["f"])(1.0)

    def test_a_generator_with_a_fixed_seed_is_a_constant(self):
        def f(x):
            return x + np.random.default_rng(0).normal()

        assert wb.jit(f)(1.0) == f(1.0)


def test_many_threads_share_one_function():
    w = normal(40, 40) / 7

    def f(x):
        return np.tanh(np.tanh(x @ w) @ w)

    compiled, xs = wb.jit(f), [normal(40 + i % 3, 40, seed=i) for i in range(200)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(compiled, xs)), list(map(f, xs)))
    assert traces(compiled) == 3


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_a_loop_that_would_run_for_hours_can_be_interrupted():
    def count(x, forever):
        def loop(length):
            return lambda: wb.scan(lambda c, _: (c + 1, None), x, length=length)[0]

        return wb.cond(forever, loop(10**13), loop(3))

    f = wb.jit(count)
    assert f(0.0, np.False_) == 3
    with interrupted_after(0.2):
        f(0.0, np.True_)
    assert f(1.0, np.False_) == 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_views(dtype):
    def f(x):
        views = [
            x[:3, :3],
            x.T[1:4, :3],
            x[::2, ::2],
            x[2::-1, :3],
            np.broadcast_to(x[0, :3], (3, 3)),
        ]
        return [
            a @ b for a in [*views, x[:3, 0], x[0, ::-2]] for b in [*views, x[:3, 1], x[1:4, :1]]
        ]

    x = normal(6, 6).astype(dtype)
    assert_same(wb.jit(f)(x), f(x))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_long_float32_sums_are_accurate(axis):
    x = np.full((500_000, 2), 0.1, np.float32)
    close(wb.jit(lambda x: np.sum(x, axis))(x), np.sum(x.astype(float), axis), rtol=1e-6)


def test_a_call_with_other_containers_takes_another_plan():
    first = wb.jit(lambda tree: (type(tree).__name__ == "list") + 2.0 * wb.tree_leaves(tree)[-1])
    one, two = np.ones(2), np.full(2, 2.0)
    trees = [one, two], (one, two), [one, [two]], [one], {"a": one, "b": two}
    for tree, want in 2 * list(zip(trees, (5, 4, 5, 3, 4), strict=True)):
        assert first(tree)[0] == first(tree)[0] == want
