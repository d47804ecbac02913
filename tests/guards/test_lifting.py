"""Captured arrays that keep changing become inputs of the plan, and nothing goes stale."""

import concurrent.futures
import dataclasses
import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb
from tests.guards.test_guards import notebook, run_cell, traces
from tests.harness import normal

STEPS = 8
retraces = pytest.mark.filterwarnings("ignore:.*traced again and again")


def after_steps(first, then, wrap=lambda f: f):
    """The jitted function, once it has agreed with the plain one after each change."""
    names = notebook(first)
    compiled = wb.jit(names["f"])
    for step in range(STEPS):
        names["step"] = step
        before = {name: id(x) for name, x in names.items()}
        got = wrap(compiled)(1.5)
        assert before == {name: id(x) for name, x in names.items()}
        assert type(names["w"]) is np.ndarray
        close(got, wrap(names["f"])(1.5), err_msg=compiled.explain())
        run_cell(then, names)
    return compiled


STATE = "@dataclasses.dataclass(frozen=True)\nclass S:\n p: dict\n n: int\n name: str\n"
LAYER = "d = wb.nn.Dense(2, 1); ts = wb.TrainState(d, *wb.nn.setup(0, d), wb.optim.Adam(0.1))\n"
TRAIN = "ts = wb.apply_gradients(ts, ts.parameters)"


@pytest.mark.parametrize("wrap", [lambda f: f, wb.grad], ids=["outermost", "inside"])
@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("f = lambda x: x * w.sum()", "w += 1"),
        ("f = lambda x: x * (w.T * 2)[0] * len(w)", "w = w + 1"),
        ("w = np.eye(2); v = w.T[::-1]\nf = lambda x: x * np.linalg.det(v + w[0])", "w[0, 1] += 1"),
        ("f = (lambda v: lambda x: x * v[0])(w)", "w += 1"),
        ("f = lambda x, v=w: x * v[0]", "w += 1"),
        ("f = functools.partial(lambda v, x, k: x * v[0] + k[0], w, k=w)", "w += 1"),
        ("g = wb.vmap(lambda y: y * w[0])\nf = lambda x: g(x * np.ones(2)).sum()", "w = w + 1"),
        ("g = wb.jit(lambda y: y * w[0])\nf = lambda x: g(x) * g(x)", "w = w + 1"),
        ("f = lambda x: wb.scan(lambda c, v: (c * v + w[0], None), x, w)[0]", "w = w + 1"),
        ("f = wb.grad(lambda x: x**3 * w[0])", "w = w + 1"),
        ("p = {'a': [w], 'b': 0.0, 'c': 'text'}\nf = lambda x: x * p['a'][0][0] + x * p['b']", "p = {'a': [p['a'][0] + 1], 'b': p['b'] + 1, 'c': 'text'}"),
        ("p = {'a': w}\nf = lambda x: x * sum(v.sum() for v in p.values())", "p['a'] = p['a'] + 1"),
        ("p = (w, 0, 'a')\nf = lambda x: x * p[0][0]", "p = (p[0] + 1, p[1] + 1, 'a')"),
        ("P = collections.namedtuple('P', 'a b'); p = P(w, {})\nf = lambda x: x * p.a[0]", "p = P(p.a + 1, {})"),
        (STATE + "s = S({'w': w}, 0, 'a'); g = lambda s: s.p['w'][0] * (s.n + 1)\nf = lambda x: x * g(*[s])", "s = S({'w': s.p['w'] + 1}, s.n + 1, 'a')"),
        ("b = Box(inner=Box(v=w), other=0)\nf = lambda x: x * b.inner.v[0]", "b.inner = Box(v=b.inner.v + 1); b.other = object()"),
        ("class M:\n __slots__ = ('v',)\n def __call__(s, x): return x * s.half()\n def half(s): return s.v[0] / 2\nf = M(); f.v = w", "f.v = f.v + 1"),
        ("Box.loss = lambda b, x: x * b.v[0]\nb = Box(v=w + 1); f = b.loss", "b.v = b.v + 1"),
        ("m = types.ModuleType('settings'); m.v = w\nf = lambda x: x * m.v[0]", "m.v = m.v + 1"),
        ("make = lambda v: lambda x: x * v[0]\ng = make(w)\nf = lambda x: g(x)", "g = make(w + step + 1)"),
        ("p = wb.Param(w)\nf = lambda x: x * (p.T @ p)", "p += 1"),
        ("ps = wb.Params([wb.Param(w)])\nf = lambda x: x * sum(p[0] for p in ps) * w[0]", "w += 1"),
        ("p = wb.Param(w)\nf = lambda x: x * wb.gradient(lambda: p @ p, wb.Params([p]))[p][0]", "p += 1"),
        ("k = np.float32(1)\nf = lambda x: x * k", "k = k + 1"),
        ("i = np.array([0, 1])\nf = lambda x: (x * np.take(w, i))[0]", "i = i[::-1]; w = w + 1"),
        ("key = wb.random.key(0)\nf = lambda x: x * wb.random.normal(key, ())", "key = wb.random.split(key)[0]"),
        ("beta = 0.5\nf = lambda x: x * w[0] * beta", "w = w + 1; beta *= 2"),
        (LAYER + "f = lambda x: d(x * w, ts.parameters, ts.states)[0][0]", TRAIN),
        (LAYER + "def f(x):\n t = ts\n return t.model(x * w, t.parameters, t.states)[0][0]", TRAIN),
        (LAYER + "m = wb.nn.StatefulLayer(d, ts.parameters, {})\nf = lambda x: m(x * w)[0]", "wb.apply_gradients_(ts, ts.parameters)"),
    ],
)  # fmt: skip
def test_what_keeps_changing_becomes_an_input(first, then, wrap):
    compiled = after_steps(first, then, wrap)
    has_derivative = wrap is wb.grad and "grad" in first  # That is traced for its place in others.
    assert traces(compiled) == 2 + has_derivative, compiled.explain()
    assert " now " in compiled.explain()


@retraces
@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("f = lambda x: x * float(w[0])", "w += 1"),
        ("f = lambda x: x * scipy.stats.rankdata(w)[0]", "w[:] = w[::-1]"),
        ("f = lambda x: x * np.asarray(w).sum()", "w += 1"),
        ("f = lambda x: x * len(str(w))", "w *= 10"),
        ("f = lambda x: x * len(f'{w[0]:.1f}')", "w *= 10"),
        ("f = lambda x: x * len(f'{w[w > 0]}')", "w *= 10"),
        ("w = np.eye(2, order='F')\nf = lambda x: x * w.ravel('K')[1] + x * w.flatten('A')[1]", "w[1, 0] += 1"),
        ("f = lambda x: x * w.tobytes()[6]", "w += 1"),
        ("f = lambda x: x * w[0] * (type(w) is np.ndarray)", "w += 1"),
        ("def f(x):\n try: return x * float(w[0])\n except Exception: return x", "w += 1"),
        ("def f(x):\n try: return x * np.linalg.cholesky(w[:1, None])[0, 0]\n except np.linalg.LinAlgError: return x", "w -= 0.75"),
        ("def f(x):\n out = np.zeros(2); out[0] = w[0]\n return x * out[0]", "w += 1"),
        ("def f(x):\n w[1] = 0\n return x * w.sum()", "w[0] += 1"),
        ("Box.m = lambda b: w[0]\nb = Box()\nf = lambda x: x * b.m() * w[0]", "w = w + 1"),
        ("g = functools.cache(lambda: w)\nf = lambda x: x * g()[0] * w[0]", "w += 1"),
        ("b = Box(v=w); table = {b: 3}\nf = lambda x: x * table.get(b, 1) * b.v[0]", "b.v = b.v + 1"),
        ("v = w.copy()\nf = lambda x: x * w[0] * v[0] * (2 if v is w else 1)", "w = w + 1; v = w if step % 3 == 2 else v + 1"),
        ("v = w\nf = lambda x: x * w[0] * v[0]", "w = w + 1; v = w if step < 3 else w + 1"),
        ("f = lambda x: x * w.sum()", "w = np.ones(2 + step // 3, 'fd'[step % 2]) * step"),
        ("p = {'w': w, 'on': True}\nf = lambda x: x * p['w'][0] * (2 if p['on'] else 1)", "p = {'w': p['w'] + 1, 'on': step < 4}"),
        ("p = {'w': w}\nf = lambda x: x * p['w'][0] * len(p)", "p = {'w': p['w'] + 1} | ({'a': 0} if step > 4 else {})"),
        ("c = [2]; p = {'w': w, 'c': c}\nf = lambda x: x * p['w'][0] * p['c'][0]", "p = {'w': p['w'] + 1, 'c': c}; c[0] += step > 4"),
        ("g = lambda x: x * w[0]\nf = lambda x: g(x)", "w = w + 1\nif step == 4: g = lambda x: x + w[0]"),
        ("n = 1\nf = lambda x: x * w[0] * 10 ** (3 - n) * (9**n > 99)", "w = w + 1; n += 5"),
        ("n = 1\nf = lambda x: x * w[0] * {1: 2}.get(n, 3)", "w = w + 1; n += 1"),
        ("f = lambda x: x * w[0] if w[0] > 5 else x * int(w[1])", "w = w + 1"),
        ("f = lambda x: x * w[0] if w[0] < 6 else x * float(w[1])", "w = w + 1"),
        ("f = lambda x: x * w[0] * wb.callback(lambda: w[0] + 0.0, 0.0)", "w = w + 1"),
        ("def f(x):\n v = w * 2\n return wb.hook(lambda g: g * v[0], x) * w[0]", "w = w + 1"),
        ("g = wb.custom_jvp(lambda x: x * w[0]); g.defjvp(lambda p, t: (g(*p), t[0] * w[1]))\nf = lambda x: g(x) * x", "w = w + 1"),
        ("b = Box(v=w)\ndef f(x):\n b.last = b.v * 2\n return x * b.v[0]", "assert type(b.last) is np.ndarray; b.v = b.v + 1"),
    ],
)  # fmt: skip
def test_nothing_that_was_computed_from_it_goes_stale(first, then):
    after_steps(first, then)
    after_steps(first, then, wb.grad)


def test_explain_says_what_became_an_input_and_what_could_not():
    w, v = np.ones(2), np.ones(2)
    f = wb.jit(lambda x: x * w * float(v[0]))
    for change in (w, w, w, v, w):
        f(1.0)
        change += 1
    close(f(1.0), w * v[0])
    _, second, third = f.explain().splitlines()
    assert second == "Trace 2: `w` was updated in place. `w` is now an input."
    assert third.startswith("Trace 3: `v` was updated in place. `v` is kept constant, since ")
    assert "float" in third
    assert "w[i]" in repr(wb.viz.compiled(f, 1.0))


def test_an_array_that_changes_seldom_stays_a_constant_the_first_time():
    w = np.ones(2)
    f = wb.jit(lambda x: x * w[0])
    for _ in range(5):
        assert [f(1.0) for _ in range(20)] == [w[0]] * 20
        w += 1
    assert ["input" in line for line in f.explain().splitlines()] == [False, False, True]


def test_an_array_with_costly_work_is_a_constant_again_once_it_stops_changing():
    k = np.eye(20)
    f = wb.jit(lambda x: x * np.linalg.inv(k)[0, 0])
    for scale, calls in enumerate([1, 300, 300, 300, 1], 1):
        k = scale * np.eye(20)
        close([f(1.0) for _ in range(calls)], 1 / scale)
    assert [line.partition(": ")[2] for line in f.explain().splitlines()[1:]] == [
        "`k` was rebound. `k` is now an input.",
        "`k` has stopped changing.",
        "`k` was rebound. `k` is now an input.",
    ]


@pytest.mark.parametrize(
    ("count", "effect"), [("n", "global n; n += 1"), ("b.n", "b.n += 1"), ("c['n']", "c['n'] += 1")]
)
def test_its_own_count_of_traces_arrives(count, effect):
    names = notebook(
        f"n = 0; b = Box(n=0, v=w + 1); c = dict(n=0, v=w + 2)\n"
        f"def f(x):\n {effect}\n return x * w[0] * b.v[0] * c['v'][0]"
    )
    compiled = wb.jit(names["f"])
    for step in range(5):
        assert compiled(1.0) == (2 + step) * (3 + step) * (4 + step)
        run_cell("w = w + 1; b.v = b.v + 1; c['v'] += 1", names)
    assert eval(count, names) == traces(compiled) == 2


def test_arrays_that_the_arguments_capture():
    class Model:
        def __init__(self):
            self.w = np.ones(2)

        @functools.partial(wb.jit, static_argnums=0)
        def apply(self, g, x):
            return g(x) * self.w

    v, models = np.ones(2), [Model(), Model()]

    def scaled(x):
        return x * v

    for step in range(STEPS):
        for model in models:
            for x in (1.0, np.ones(2)):
                close(model.apply(scaled, x), v * model.w)
        v = v + 1
        models[step % 2].w = models[step % 2].w * 2
        if step == 3:
            count = traces(Model.apply)
    assert traces(Model.apply) == count


def test_a_write_into_an_argument_that_is_also_an_input_is_refused():
    def add(x):
        x += w

    f = wb.jit(add)
    for step in range(3):
        w, x = np.full(2, step + 1.0), np.zeros(2)
        f(x)
        close(x, w)
    with pytest.raises(wb.WorkbenchError, match="shares memory with `w`"):
        f(w)


def test_threads_share_it_while_the_array_is_replaced():
    ps = {"w": np.zeros(50)}
    f = wb.jit(lambda x: np.sum(x) * ps["w"])
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for step in range(STEPS):
            ps = {"w": np.full(50, float(step))}
            sizes = [1, 2, 3] * 4
            close([y[0] for y in pool.map(f, map(np.ones, sizes))], np.multiply(sizes, step))
    assert traces(f) <= 9


# Training. Each loop gives its final parameters, and logs the calls of its objectives.

NOISE, REAL = normal(STEPS, 6, 2).astype("f"), normal(STEPS, 6, 3, seed=1).astype("f")


def softplus(x):
    return np.mean(np.logaddexp(x, 0))


def networks():
    nn = wb.nn
    generator = nn.Chain(nn.Dense(2, 4, np.tanh), nn.BatchNorm(4), nn.Dense(4, 3))
    critic = nn.Chain(nn.Dense(3, 4, np.tanh), nn.Dense(4, 1))
    return [
        wb.TrainState(x, *nn.setup(seed, x), wb.optim.Adam(0.05))
        for seed, x in enumerate([generator, critic])
    ]


def gan_of_train_states(backend, log, step=wb.single_train_step):
    g, d = networks()

    def run(ts, x):
        return ts.model(x, ts.parameters, ts.states)[0]

    def generator_loss(model, ps, st, z):
        log.append("g")
        fake, st = model(z, ps, st)
        return softplus(-run(d, fake)), st, {}

    def critic_loss(model, ps, st, batch):
        log.append("d")
        z, x = batch
        fake = g.model(z, g.parameters, g.states)[0]
        return softplus(model(fake, ps, st)[0]) + softplus(-model(x, ps, st)[0]), st, {}

    for z, x in zip(NOISE, REAL, strict=True):
        d = step(backend, critic_loss, (z, x), d)[3]
        g = step(backend, generator_loss, z, g)[3]
    return g.parameters[2], d.parameters


def gan_in_place(backend, log):
    return gan_of_train_states(backend, log, wb.single_train_step_)


def gan_by_gradients(backend, log):
    def step(*args):
        grads, *_, ts = wb.compute_gradients(*args)
        return [wb.apply_gradients(ts, grads)] * 4

    return gan_of_train_states(backend, log, step)


def gan_of_closures(backend, log):
    def loss(name, sign, other, model, ps, st, z):
        log.append(name)
        x = z if name == "g" else other.model(z, other.parameters, other.states)[0]
        y, st = model(x, ps, st)
        y = other.model(y, other.parameters, other.states)[0] if name == "g" else y
        return softplus(sign * y), st, {}

    g, d = networks()
    for z in NOISE:
        d = wb.single_train_step(backend, functools.partial(loss, "d", 1, g), z, d)[3]
        g = wb.single_train_step(backend, lambda *xs, d=d: loss("g", -1, d, *xs), z, g)[3]
    return g.parameters[2], d.parameters


def gan_of_dicts(backend, log):
    g, d = {"w": normal(2, 3), "b": 0.0}, {"w": normal(3), "b": 0.0}
    compiled = wb.jit if backend.compile else lambda f: f

    def score(g, d, z):
        return np.tanh(z @ g["w"] + g["b"]) @ d["w"] + d["b"]

    @compiled
    @wb.grad
    def of_generator(g, z):
        log.append("g")
        return softplus(-score(g, d, z))

    @compiled
    @wb.grad
    def of_critic(d, z, x):
        log.append("d")
        return softplus(score(g, d, z)) + softplus(-x @ d["w"] - d["b"])

    for z, x in zip(NOISE, REAL, strict=True):
        d = wb.tree_map(lambda p, slope: p - 0.1 * slope, d, of_critic(d, z, x))
        g = wb.tree_map(lambda p, slope: p - 0.1 * slope, g, of_generator(g, z))
    return g, d


def gan_of_params(backend, log):
    g, d = wb.Param(normal(2, 3)), wb.Param(normal(3))

    def generator_loss():
        log.append("g")
        return softplus(-np.tanh(z @ g) @ d)

    def critic_loss():
        log.append("d")
        return softplus(np.tanh(z @ g) @ d) + softplus(-x @ d)

    for z, x in zip(NOISE, REAL, strict=True):  # noqa: B007
        d -= 0.1 * wb.gradient(critic_loss, wb.Params([d]), backend=backend)[d]
        g -= 0.1 * wb.gradient(generator_loss, wb.Params([g]), backend=backend)[g]
    return g.value, d.value


@dataclasses.dataclass
class Agent:
    online: wb.TrainState
    target: object
    log: list

    def loss(self, model, ps, st, states):
        self.log.append("g")
        ahead = np.max(model(states[1:], self.target, st)[0], axis=1)
        return np.mean((model(states[:-1], ps, st)[0][:, 0] - 1 - 0.9 * ahead) ** 2), st, {}


def q_learning(backend, log):
    ts = networks()[1]
    agent = Agent(ts, ts.parameters, log)
    for i, states in enumerate(REAL):
        agent.online = wb.single_train_step(backend, agent.loss, states, agent.online)[3]
        if i % 2:
            agent.target = agent.online.parameters
    return agent.online.parameters


def moving_average_teacher(backend, log):
    ts = networks()[1]
    teacher = wb.tree_map(np.copy, ts.parameters)

    def loss(model, ps, st, x):
        log.append("g")
        y, st = model(x, ps, st)
        return np.mean((y - model(x + 0.5, teacher, st)[0] - 1) ** 2), st, {}

    def follow(record):
        for old, new in zip(*map(wb.tree_leaves, (teacher, record.state.parameters)), strict=True):
            old += 0.5 * (new - old)

    return wb.fit(loss, ts, list(REAL), backend=backend, callbacks=[follow]).state.parameters


@pytest.mark.parametrize(
    ("train", "traces"),
    [(gan_of_train_states, 2), (gan_in_place, 2), (gan_by_gradients, 2), (gan_of_dicts, 2),
     (gan_of_params, 2), (gan_of_closures, 3), (q_learning, 4), (moving_average_teacher, 2)],
)  # fmt: skip
def test_a_step_that_captures_another_network_is_not_traced_again(train, traces):
    log = []
    compiled, eager = train(wb.AutoReverse(compile=True), log), train(wb.AutoReverse(), [])
    wb.tree_map(functools.partial(close, rtol=1e-3, atol=1e-4), compiled, eager)
    assert max(log.count("g"), log.count("d")) <= traces, log


@retraces
def test_objectives_of_one_line_keep_what_each_has_captured():
    def pull_to(target, power):
        return lambda model, ps, st, data: (np.sum((ps - target) ** len(power)), st, {})

    ts = wb.TrainState(None, np.zeros(1), {}, wb.optim.Descent())
    kept = [pull_to(np.ones(1), "ab"), pull_to(2.0, "ab"), pull_to(np.ones(1), "abcd")]
    new = [pull_to(np.full(1, i), "ab" if i < 5 else "abc") for i in np.arange(8.0)]
    for objective in [*kept, *new, *kept, *kept]:
        _, loss, *_ = wb.compute_gradients(wb.AutoReverse(compile=True), objective, None, ts)
        assert loss == objective(None, 0, {}, None)[0]
