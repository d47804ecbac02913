"""A jitted function computes what the function itself would compute now."""

import collections
import dataclasses
import gc
import tracemalloc
import typing
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb

pytestmark = pytest.mark.filterwarnings("ignore:.*traced again and again")

IMPORTS = """
import argparse, array, collections, contextvars, dataclasses, functools, io, itertools, logging
import copy, operator, os, queue, random, tempfile, threading, time, types
import numpy as np, pandas as pd, scipy.interpolate, scipy.sparse, scipy.stats
import workbench as wb
w = np.array([2.0, 0.0])
class Box:
    def __init__(self, **parts): vars(self).update(parts)
"""


def notebook(source):
    run_cell(IMPORTS + source, names := {"__name__": __name__})
    return names


def run_cell(source, names):
    exec(compile(source, "<cell>", "exec"), names)


def traces(f):
    return f.explain().count("Trace")


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("f = lambda x: x * w.sum()", "w[1] = 3"),
        ("f = lambda x: np.sum(x * w)", "w += 1.5"),
        ("f = lambda x: x * np.copysign(1, w[1])", "w[1] = -0.0"),
        ("f = lambda x: x * w.shape[0]", "w.resize(1, 2)"),
        ("f = lambda x: x * len(w)", "w = np.ones(3)"),
        ("f = (lambda v: lambda x: x * v[0])(w)", "w[0] = 5"),
        ("f = lambda x, v=w: x * v[0]", "w[0] = 5"),
        ("f = lambda x, *, v=w: x * v[0]", "w[0] = 5"),
        ("f = functools.partial(lambda v, x: x * v[0], w)", "w[0] = 5"),
        ("f = functools.partial(np.dot, b=w)", "w[0] = 5"),
        ("f = functools.partial(lambda x, k: x * k, k=2)", "f.keywords['k'] = 5"),
        ("total = w.sum\nf = lambda x: x * total()", "w[0] = 5"),
        ("g = lambda: w[0]\nh = lambda: g()\nf = lambda x: x * h()", "w[0] = 5"),
        ("a = np.ones((4, 4)); v = a[::2, 1]\nf = lambda x: x * v.sum()", "a[2, 1] = 4"),
        ("a = np.ones((3, 2), order='F')\nf = lambda x: x * a.sum()", "a[2, 1] = 4"),
        ("v = np.broadcast_to(w, (3, 2))\nf = lambda x: x * v.sum()", "w[0] = 5"),
        ("w.flags.writeable = False\nf = lambda x: x * w[0]", "w.flags.writeable = True; w[0] = 5"),
        ("a = np.ones(50_000)\nf = lambda x: x * a.sum()", "a[31_337] = 2"),
        ("a = np.array([w, None], object)\nf = lambda x: x * a[0][0]", "w[0] = 5"),
        ("a = np.array(['2020'], 'M8[D]')\nf = lambda x: x * a.astype(int)", "a[0] = '2021'"),
        ("a = np.zeros(2, [('k', float)])\nf = lambda x: x * a['k']", "a['k'] = 5"),
        ("a = np.zeros(2, [('k', float)]); row = a[0]\nf = lambda x: x * row['k']", "a['k'] = 5"),
        ("a = np.ma.array([1.0, 2.0], mask=[0, 0])\nf = lambda x: x * a.sum()", "a[0] = np.ma.masked"),
        ("a = np.memmap(tempfile.TemporaryFile(), float, 'w+', shape=3)\nf = lambda x: x * a.sum()", "a[1] = 5"),
        ("a = array.array('d', [2])\nf = lambda x: x * sum(a)", "a.append(3)"),
        ("c = {'a': [(w,)]}\nf = lambda x: x * c['a'][0][0][0]", "w[0] = 5"),
        ("c = {'a': 2}\nf = lambda x: x * c.get('b', 2)", "c['b'] = 5"),
        ("c = {'a'}\nf = lambda x: x * ('b' in c)", "c.clear(); c.add('b')"),
        ("c = collections.deque([1, 2], 2)\nf = lambda x: x * c[0]", "c.append(3)"),
        ("c = collections.OrderedDict(a=1, b=2)\nf = lambda x: x * next(iter(c.values()))", "c.move_to_end('a')"),
        ("d = {'a': 2}; c = collections.ChainMap(d)\nf = lambda x: x * c['a']", "d['a'] = 5"),
        ("d = {'a': 2}; c = d.values()\nf = lambda x: x * sum(c)", "d['a'] = 5"),
        ("b = Box(k=2)\nf = lambda x: x * b.k", "b.k = 5"),
        ("b = Box(inner=Box(v=w))\nf = lambda x: x * b.inner.v[0]", "w[0] = 5"),
        ("bs = [Box(k=1), Box(k=1)]\nf = lambda x: x * sum(b.k for b in bs)", "bs[1].k = 4"),
        ("import weakref\nb = Box(k=2); p = weakref.proxy(b)\nf = lambda x: x * p.k", "b.k = 5"),
        ("Box.k = 2; b = Box()\nf = lambda x: x * b.k", "Box.k = 5"),
        ("Box.k = 2\nclass Sub(Box): pass\nb = Sub()\nf = lambda x: x * b.k", "Sub.k = 5"),
        ("b = Box()\nf = lambda x: x * getattr(b, 'k', 2)", "b.k = 5"),
        ("b = Box(k1=2); i = 1\nf = lambda x: x * getattr(b, f'k{i}')", "b.k1 = 5"),
        ("b = Box(k=2)\nf = lambda x: x * sum(vars(b).values())", "b.other = 3"),
        ("b = Box(k=2); get = operator.attrgetter('k')\nf = lambda x: x * get(b)", "b.k = 5"),
        ("class S:\n __slots__ = ('__k',)\n def set(s, k): s.__k = k\n def __call__(s, x): return x * s.__k\nf = S(); f.set(2)", "f.set(5)"),
        ("Box.k = property(lambda b: b._k); b = Box(_k=2)\nf = lambda x: x * b.k", "b._k = 5"),
        ("Box.k = functools.cached_property(lambda b: b.j); Box.k.attrname = 'k'; b = Box(j=2)\nf = lambda x: x * b.k", "b.j = 5; del b.k"),
        ("Box.__getattr__ = lambda b, name: b.table[name]\nb = Box(table={'k': 2})\nf = lambda x: x * b.k", "b.table['k'] = 5"),
        ("Box.m = lambda b, x: x * b.v[0]\nf = Box(v=w).m", "w[0] = 5"),
        ("Box.m = lambda b, x: 2 * x; b = Box()\nf = lambda x: b.m(x)", "Box.m = lambda b, x: 5 * x"),
        ("class D(dict):\n __getattr__ = dict.get\nd = D(k=2)\nf = lambda x: x * d.k", "d['k'] = 5"),
        ("def g(): return g.k\ng.k = 2\nf = lambda x: x * g()", "g.k = 5"),
        ("m = types.ModuleType('settings'); m.k = 2\nf = lambda x: x * m.k", "m.k = 5"),
        ("a = argparse.Namespace(k=2); g = lambda a: a.k\nf = lambda x: x * g(a)", "a.k = 5"),
        ("a = threading.local(); a.k = 2\nf = lambda x: x * a.k", "a.k = 5"),
        ("a = contextvars.ContextVar('a', default=2)\nf = lambda x: x * a.get()", "a.set(5)"),
        ("k = 2\nf = lambda x: x * globals()['k']", "k = 5"),
        ("f = lambda x: x * len(os.environ.get('A_TEST_SETTING', ''))", "patch.setenv('A_TEST_SETTING', 'on')"),
        ("s = pd.Series([1.0, 2.0])\nf = lambda x: x * s.mean()", "s[0] = 8"),
        ("s = pd.Series([1.0, 2.0], ['a', 'b'])\nf = lambda x: x * s['a']", "s.index = ['b', 'a']"),
        ("t = pd.DataFrame({'a': [1.0], 'b': ['u']})\nf = lambda x: x * t['a'].to_numpy()", "t.loc[0, 'a'] = 5"),
        ("t = pd.DataFrame({'a': [1.0], 'b': ['u']})\nf = lambda x: x * (t.b == 'u').sum()", "t['b'] = 'v'"),
        ("a = scipy.sparse.csr_array(np.eye(2))\nf = lambda x: x * a.toarray()", "a.data *= 5"),
        ("s = scipy.interpolate.PPoly([[2.0]], [0, 1])\nf = lambda x: x * s(0.5)", "s.c[:] = 5"),
        ("d = wb.nn.Dense(1, 1); m = wb.nn.StatefulLayer(d, *wb.nn.setup(0, d))\nf = lambda x: m(x * np.ones(1))", "m.ps['bias'] += 1"),
        ("g = np.frompyfunc(lambda i: w[i], 1, 1)\nf = lambda x: x * g(0)", "w[0] = 5"),
        ("s = pd.Series([1.0]); s.attrs['k'] = 2\nf = lambda x: x * s.attrs['k']", "s.attrs['k'] = 5"),
        ("r = np.random.default_rng(0)\nf = lambda x: x * copy.deepcopy(r).normal()", "r.normal()"),
        ("r = random.Random(0)\nf = lambda x: x * r.getstate()[1][-1]", "r.random()"),
        ("t = [{'k': 2} for _ in range(200)]\nf = lambda x: x * t[7]['k']", "t[7]['k'] = 5"),
        ("t = [[2] for _ in range(200)]\nf = lambda x: x * len(t[7])", "t[7].append(t[8].pop())"),
        ("t = {i: (i, w) for i in range(200)}\nf = lambda x: x * list(t.values())[7][1][0]", "w[0] = 5"),
        ("f = wb.elementwise(lambda x: x * w[0], lambda x: w[0])", "w[0] = 5"),
    ],
)  # fmt: skip
def test_a_change_to_what_it_captures_is_seen(first, then, monkeypatch):
    names = notebook(first)
    names["patch"] = monkeypatch
    f = names["f"]
    compiled = wb.jit(f)
    before = [compiled(1.0) for _ in range(4)][-1]
    close(before, f(1.0))
    assert traces(compiled) == 1
    run_cell(then, names)
    close(compiled(1.0), f(1.0))
    assert not np.allclose(f(1.0), before)


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("f = lambda x: x * len(w) * w.shape[0]", "w += 1"),
        ("c = {'k': 2, 'step': 0, 'w': w}\nf = lambda x: x * c['k'] / len(c['w'])", "c['step'] += 1; w += 1"),
        ("class T(Box):\n def loss(s, x): return x * s.k / len(s.v)\n def train(s): s.n += 1; s.v += s.n\nt = T(k=2, n=0, v=w); f = t.loss", "t.train()"),
        ("b = Box(k=2, n=0); g = lambda b: getattr(b, 'k', 1)\nf = lambda x: x * g(b)", "b.n += 1"),
        ("f = lambda x: x * w[0]", "w[:] = w.copy()"),
        ("b = Box(k=2, r=np.random.default_rng(0)); c = [b.r]\nf = lambda x: x * b.k * bool(c)", "b.r.normal()"),
        ("w[1] = np.nan\nf = lambda x: x * w[0]", "pass"),
        ("t = pd.DataFrame({'a': [1.0], 'b': [0]})\nf = lambda x: x * t['a'].sum()", "t['b'] += 1; t.describe()"),
    ],
)  # fmt: skip
def test_a_change_to_what_it_does_not_use_needs_no_trace(first, then):
    names = notebook(first)
    compiled = wb.jit(names["f"])
    for _ in range(3):
        assert compiled(1.0) == names["f"](1.0)
        run_cell(then, names)
    assert traces(compiled) == 1


@pytest.mark.parametrize(
    "source",
    [
        "s = scipy.stats.qmc.Sobol(1, seed=0)\nf = lambda x: x * s.random(2)",
        "draw = scipy.stats.qmc.Halton(1, seed=0).random\nf = lambda x: x * draw(2)",
        "it = iter([1, 1, 1, 2, 3, 4])\nf = lambda x: x * next(it)",
        "it = itertools.cycle([1, 1, 2])\nf = lambda x: x * next(it)",
        "b = Box(it=(i // 2 for i in range(9)))\nf = lambda x: x * next(b.it)",
        "step = itertools.count().__next__\nf = lambda x: x * step()",
        "text = io.StringIO('1\\n' * 3 + '2\\n' * 3)\nf = lambda x: x * int(text.readline())",
        "n = 0\ndef f(x):\n global n\n n += 1\n return x * (n > 3)",
        "n = 0\ndef f(x):\n global n\n return x * (n := n + 1)",
        "n = 0\ndef f(x):\n global n\n n, old = n + 1, n\n return x * old",
        "n = [0]\ndef f(x): n[0] += 1; return x * n[0]",
        "n = {'calls': 0}\ndef f(x):\n n['calls'] += 1\n return x * n['calls']",
        "class C:\n n = 0\n def __call__(s, x):\n  s.n += 1\n  return x * min(s.n, 4)\nf = C()",
        "log = []\ndef f(x):\n log.append(1)\n return x * len(log)",
        "log = []; same = log\ndef f(x):\n log.append(1)\n return x * sum(same)",
        "q = queue.SimpleQueue(); [q.put(i // 3) for i in range(9)]\nf = lambda x: x * q.get_nowait()",
        "n = 0\ndef f(x):\n global n\n n += 1\n if n > 3:\n  print(n); x = 2 * x\n return x",
        "n = 0\ndef f(x):\n global n\n n += 1\n if n > 3: print(n)\n else: x = 2 * x\n return x",
        "n = 0\ndef f(x):\n global n\n n += 1; t = [1, 2]; del t[n > 3]\n if t: print(n)\n return x * t[0]",
        "stack = [3, 2, 1, 1, 1, 1]\nf = lambda x: x * stack.pop()",
        "def f(x):\n w[0] += 1\n return x * w",
        "first = True\ndef f(x):\n global first\n k = 2 if first else 3\n first = False\n return k * x",
        "n = 0\ndef f(x):\n global n\n n += 1\n terms = []\n terms.append(n * x)\n return terms[0]",
    ],
)  # fmt: skip
def test_state_that_it_changes_itself_moves_on(source):
    compiled, plain = wb.jit(notebook(source)["f"]), notebook(source)["f"]
    close([compiled(1.0) for _ in range(6)], [plain(1.0) for _ in range(6)])
    stepped = notebook(source)["f"]
    with pytest.raises(wb.WorkbenchError, match="carry"):
        wb.scan(lambda c, _: (c, stepped(c)), 1.0, length=6)


@pytest.mark.parametrize(
    ("before", "effect"),
    [
        ("log = []", "log.append(x.shape)"),
        ("log = []", "log.append(len(log))"),
        ("log = collections.deque()", "log.append(1) or 0"),
        ("logs = collections.defaultdict(list); key = 'a'", "logs[key].append(1)"),
        ("logs = {0: []}; key = 0", "_ = logs[key].append(1)"),
        ("log = []; note = log.append", "note(1)"),
        ("log = []\ndef note(lines): lines.append(1)", "note(log)"),
        ("log = io.StringIO()", "print('traced', file=log); log.write('a')"),
        ("log = logging.getLogger('a')", "log.warning('traced')"),
        ("n = 0", "global n; n += 1; print(f'trace {n}')"),
        ("n = 0; log = []", "global n; n = n + 1; log.append(n)"),
        ("n = 0", "global n; n += 1\n if n % 100 == 0: print(n)"),
        ("b = Box(n=0, loud=True); log = logging.getLogger('a')", "b.n += 1\n if b.n > 1 and b.loud:\n  log.info('%d', b.n); print()"),
        ("n = [0]", "n[0] += 1"),
        ("from unittest import mock\nspy = mock.Mock(wraps=np.positive)", "x = spy(x)"),
        ("n = {'k': 2}", "n['calls'] = n.get('calls', 0) + 1; x = x * n['k'] / 2"),
        ("n = itertools.count()", "next(n)"),
        ("@dataclasses.dataclass\nclass C:\n n: int = 0\n def tick(s): s.n += 1\nc = C()", "c.tick()"),
        ("b = Box()", "b.h = x * np.ones(2); x = b.h[0]"),
        ("b = Box()", "b.eye = np.eye(2); x = x * b.eye[0, 0]"),
        ("cache = {}", "x = x * cache.setdefault('k', 1)"),
        ("", "start = time.perf_counter(); print(time.perf_counter() - start)"),
    ],
)  # fmt: skip
def test_logs_and_scratch_values_cost_no_further_traces(before, effect):
    f = notebook(f"{before}\ndef f(x):\n {effect}\n return 2 * x")["f"]
    compiled = wb.jit(f)
    assert [compiled(1.0) for _ in range(5)] == [2] * 5
    assert traces(compiled) == 1
    assert wb.scan(lambda c, _: (f(c), None), 1.0, length=3)[0] == 8
    close(wb.vmap(f)(np.ones(2)), 2)


@pytest.mark.parametrize(
    "source",
    [
        "r = random.Random(0)\nf = lambda x: x * r.random()",
        "r = random.SystemRandom()\nf = lambda x: x * r.random()",
        "f = lambda x: x * time.perf_counter()",
        "f = lambda x: x * int.from_bytes(os.urandom(6))",
        "s = scipy.stats.qmc.LatinHypercube(1, seed=0)\nf = lambda x: x * s.random(2)",
        "b = Box(h=0.0)\ndef f(x):\n b.h = b.h + x\n return b.h",
    ],
)
def test_what_cannot_move_on_is_refused(source):
    compiled = wb.jit(notebook(source)["f"])
    with pytest.raises(wb.WorkbenchError):
        compiled(1.0), compiled(1.0)


@pytest.mark.parametrize(
    ("source", "origin"),
    [
        ("draw = np.random.default_rng(0).normal", "draw"),
        ("draw = itertools.count().__next__", "draw"),
        ("draw = lambda: np.random.default_rng().normal()", "default_rng"),
        ("s = pd.Series(np.arange(1e5)); draw = lambda: s.sample(9).sum()", "np.random"),
        ("def draw():\n w[0] += 1\n return w[0]", "w"),
    ],
)
def test_vmap_does_not_share_one_draw_among_its_examples(source, origin):
    f = notebook(f"{source}\nf = lambda x: x + draw()")["f"]
    with pytest.raises(wb.WorkbenchError, match=f"`{origin}`"):
        wb.vmap(f)(np.ones(3))


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda x: x * np.random.default_rng(0).normal()",
        "r = random.Random()\ndef f(x):\n r.seed(0)\n return x * r.random()",
        "b = Box(k=None, r=random.Random(0))\ndef f(x):\n b.k = b.k or b.r.random()\n return x * b.k",
        "def f(x):\n w[:] = 3\n return x * w[0]",
    ],
)
def test_vmap_takes_numbers_that_every_example_would_get(source):
    mapped, plain, xs = wb.vmap(notebook(source)["f"]), notebook(source)["f"], np.arange(3.0)
    close(mapped(xs), [plain(x) for x in xs])


def test_the_model_of_a_layer_among_the_arguments_is_guarded():
    scale = np.array(2.0)
    layer = wb.nn.StatefulLayer(lambda x, ps, st: (float(scale) * x, st), {}, {})
    apply = wb.jit(lambda layer, x: layer(x))
    assert apply(layer, 1.0) == 2
    scale += 3
    assert apply(layer, 1.0) == 5


def test_a_costly_check_is_named_once():
    table, constant = np.ones(2**20), np.ones(2**20)
    constant.flags.writeable = False
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for f in (lambda x: x * table[0], lambda x: x * constant[0]):
            compiled = wb.jit(f)
            assert [compiled(2.0) for _ in range(30)] == [2] * 30
    (warning,) = caught
    assert "`table`" in str(warning.message)
    assert "argument" in str(warning.message)


def test_an_update_on_every_step_leaks_nothing():
    w = np.zeros(10_000)
    total = wb.jit(lambda x: np.sum(x * w))

    def held_after(steps):
        for _ in range(steps):
            w[:] += 1
            assert total(1.0) == w.sum()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    total(1.0)
    tracemalloc.start()
    try:
        early, late = held_after(3), held_after(40)
    finally:
        tracemalloc.stop()
    assert late - early < 2 * w.nbytes


@dataclasses.dataclass
class Particle:
    position: np.ndarray
    steps: int = 0


def relax(u):
    u[1:-1] = (u[:-2] + u[2:]) / 2


def move(p):
    p.position += 1
    p.steps += 1


def descend(ps):
    ps["w"] = ps["w"] / 2
    ps["inner"][0][0] *= 3
    ps["inner"].reverse()
    ps["last"] = ps.pop("b")
    ps["b"] = ps["last"] + 1
    return ps["w"].sum()


@pytest.mark.parametrize(
    ("f", "make"),
    [
        (relax, lambda: np.array([0.0, 9, 9, 3])),
        (relax, lambda: np.arange(24.0).reshape(4, 6)[:, ::2] ** 2),
        (relax, lambda: (np.arange(24.0).reshape(4, 6) ** 2).T),
        (lambda x: np.add(x, 1, out=x), lambda: np.array(1.0)),
        (lambda x: x.sort(), lambda: np.array([3, 1, 2])),
        (move, lambda: Particle(np.zeros(2))),
        (descend, lambda: {"w": np.ones(2), "b": 1.0, "inner": [np.ones(2), np.ones(2)]}),
        (lambda log: log.append(log[-1] * 2), lambda: collections.deque([1.0], 2)),
    ],
)
def test_a_write_into_an_argument_arrives(f, make):
    compiled, mine, theirs = wb.jit(f), make(), make()
    for _ in range(3):
        results = compiled(mine), f(theirs)
        for got, want in (results, (mine, theirs)):
            wb.tree_map(close, got, want)


def test_a_write_arrives_inside_another_transform():
    def loss(u, relax):
        u = u * 2
        relax(u[1:])
        return np.sum(u**2)

    u = np.arange(5.0) ** 2
    close(wb.grad(loss)(u, wb.jit(relax)), wb.grad(loss)(u, relax))


def double_first(a, b):
    a *= 2
    return np.sum(a * b)


TRANSFORMS = {
    "jit": lambda f, *xs: wb.jit(f)(*xs),
    "grad": lambda f, *xs: wb.value_and_grad(f)(*xs)[0],
    "vjp": lambda f, *xs: wb.vjp(f, *xs)[0],
    "jvp": lambda f, *xs: wb.jvp(f, xs, xs)[0],
    "vmap": lambda f, *xs: wb.vmap(f)(*xs).sum(),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_write_into_an_argument_with_a_second_name_is_refused(name):
    value, x = TRANSFORMS[name], np.ones((4, 2))
    for call in (
        lambda: value(double_first, x, x),
        lambda: value(double_first, x[1:], x[:-1]),
        lambda: value(lambda a: double_first(a, x), x),
        lambda: wb.grad(lambda y: value(double_first, y[1:], y[:-1]))(x),
    ):
        with pytest.raises(wb.WorkbenchError, match="shares memory"):
            call()
    assert wb.value_and_grad(lambda y: value(double_first, y[::2], y[1::2]))(x)[0] == 8
    assert value(double_first, x[::2], x[1::2]) == 8


def test_a_write_that_cannot_arrive_is_refused():
    with pytest.raises(wb.WorkbenchError, match="read-only"):
        wb.jit(relax)(np.broadcast_to(1.0, 4))
    fill = wb.jit(lambda out, x: out.fill(x) or out.sum())
    with pytest.raises(wb.WorkbenchError, match="plain array"):
        wb.grad(lambda x: fill(np.zeros(2), x))(1.0)


def test_a_function_may_use_a_type_variable():
    T = typing.TypeVar("T")

    class Scaled(typing.Generic[T]):
        factor = 2.0

    assert wb.jit(lambda x: typing.cast(T, x) * Scaled[T]().factor * len(T.__name__))(3.0) == 6
