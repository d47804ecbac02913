"""A user's rule trains, is adjusted, saved and resumed as ours are, or else is refused.

conftest.py also has some, so that the tests of every rule cover them.
"""

import dataclasses
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from tests.optim.own_rules import Adam, Anchored, Lion
from tests.training.exact import assert_same
from workbench import optim

EAGER, COMPILED = wb.AutoReverse(), wb.AutoReverse(compile=True)
DATA = list(np.random.default_rng(0).normal(size=(5, 3)))
traces = []


@pytest.fixture(params=[EAGER, COMPILED], ids=["eager", "compiled"])
def backend(request):
    return request.param


def objective(model, ps, st, target):
    traces.append(None)
    return np.sum((ps["w"] * ps["b"] - target) ** 2), st, {}


def start(rule, dtype=float):
    ps = {"w": np.arange(6, dtype=dtype).reshape(2, 3) / 4, "b": np.ones((), dtype)}
    return wb.TrainState(None, ps, {}, rule)


def fit(ts, until, backend=COMPILED, *callbacks, objective=objective, data=DATA, **options):
    options = {"backend": backend, "callbacks": callbacks, "progress": False, **options}
    return wb.fit(objective, ts, data, until=until, **options)


def end(run):
    return wb.ravel(run.state.parameters)[0]


def rule_with(update, init=lambda self, p: np.zeros_like(p), **settings):
    body = {"update": update, "init": init, "lr": 0.1, **settings}
    annotations = {name: type(body[name]) for name in ("lr", *settings)}
    return type("Mine", (optim.Rule,), {**body, "__annotations__": annotations})()


@pytest.mark.parametrize(("dtype", "rtol"), [("f8", 1e-12), ("f4", 1e-5)])
@pytest.mark.parametrize(("own", "ours"), [(Lion, optim.Lion), (Adam, optim.Adam)])
@pytest.mark.parametrize(
    "make",
    [
        lambda kind: kind(0.1),
        lambda kind: kind(lambda count: 0.1 if count < 3 else 0.03),
        lambda kind: optim.Chain(optim.AccumGrad(2), optim.ClipNorm(1), kind(0.1), kind(0.2)),
    ],
    ids=["plain", "schedule", "chain"],
)
def test_it_trains_as_its_built_in_twin_does(make, own, ours, dtype, rtol, backend):
    run = fit(start(make(own), dtype), 8, backend)
    assert_allclose(end(run), end(fit(start(make(ours), dtype), 8, EAGER)), rtol=rtol, atol=rtol)
    slot = run.state.optimizer_state["w"]
    assert {x.dtype for x in (run.state.parameters["w"], *slot.moments)} == {np.dtype(dtype)}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_state_of_other_shapes_and_dtypes_stays_as_init_made_it(dtype, backend):
    ts = start(Anchored(), dtype)
    run = fit(ts, 5, backend)
    energy, previous, pulls, first = run.state.optimizer_state["w"].moments
    assert (energy.shape, energy.dtype, previous.dtype, pulls) == ((), dtype, float, 2)
    assert_same(first, ts.parameters["w"])
    assert_allclose(end(run), end(fit(ts, 5, EAGER)), rtol=1e-5 if dtype == "f4" else 1e-12)


def test_a_state_does_not_share_memory_with_the_parameter_or_the_gradient():
    p, gradient = np.ones(2), np.full(2, 3.0)
    state, _ = optim.update_(optim.setup(Anchored(), p), p, gradient)
    gradient[:] = 0
    _, previous, _, first = state.moments
    assert (list(previous), list(first)) == ([3, 3], [1, 1]) and p[0] < 1


def test_no_number_is_traced_again():
    changes = [{"lr": optim.warmup(0.2, 4)}, {"momentum": -3}, {"period": 3}, {"lr": 1}, {}]

    def adjust(run):
        if change := changes[run.step - 1]:
            run.adjust(**change)

    ts = fit(start(Anchored()), 0).state
    expected = end(fit(ts, 5, EAGER, adjust))
    traces.clear()
    run = fit(ts, 5, COMPILED, adjust)
    assert_allclose(end(run), expected, rtol=1e-12)
    ts = run.state
    optim.adjust_(ts.optimizer_state["b"], period=5)
    assert_allclose(end(fit(ts, 9)), end(fit(ts, 9, EAGER)), rtol=1e-12)
    assert len(traces) == 1 + 4  # The eager steps call the objective too.


@pytest.mark.parametrize(
    ("first", "second", "use"),
    [
        (False, True, lambda x, g: 2 * g if x else g),
        ("one", "three", lambda x, g: len(x) * g),
        (np.tanh, np.sign, lambda x, g: x(g)),
        (wb.Const(1), 3, lambda x, g: sum(g for _ in range(x))),
    ],
)
def test_a_static_setting_may_steer_python_and_be_adjusted(first, second, use, backend, tmp_path):
    def descent(value):
        return rule_with(lambda self, g, m, p, count: (0.01 * use(value, g), m))

    rule = rule_with(lambda self, g, m, p, count: (0.01 * use(self.how, g), m), how=first)
    wb.save(tmp_path / "ts", ts := wb.adjust(fit(start(rule), 1, backend).state, how=second))
    expected = fit(ts.replace(optimizer=descent(second)), 3, EAGER)
    assert_allclose(end(fit(wb.load(tmp_path / "ts", ts), 3, backend)), end(expected), rtol=1e-12)


@pytest.mark.parametrize(
    ("first", "second", "count"), [(2, 3, lambda n: len(range(n))), ((0, 0), (0, 0, 0), len)]
)
def test_a_const_setting_stays_one_through_the_users_jit(first, second, count, tmp_path):
    rule = rule_with(lambda self, g, m, p, _: (count(self.how) * g, m), how=wb.Const(first))
    traced = []

    @wb.jit
    def step(state, p):
        traced.append(None)
        return optim.update(state, p, np.ones(2))

    state, p = optim.setup(rule, np.zeros(2)), np.zeros(2)
    for _ in range(2):
        state, p = step(state, p)
    wb.save(tmp_path / "state", state)
    state, p = step(wb.load(tmp_path / "state", state), p)
    before = len(traced)
    state, p = step(wb.load(tmp_path / "state", state), p)
    assert len(traced) == before
    state, p = step(optim.adjust(state, how=second), p)
    assert_allclose(optim.update(state, p, np.ones(2))[1], -(4 * 2 + 2 * 3))


def test_each_rule_of_a_chain_checks_a_shared_name_by_its_own_range():
    assert wb.adjust(start(Anchored()), momentum=7).optimizer.momentum == 7
    ts = start(optim.Chain(Anchored(), optim.Momentum()))
    with pytest.raises(wb.WorkbenchError, match=r"(?s)momentum is 7.*\[0, 1\)"):
        wb.adjust_(ts, momentum=7)
    assert ts.optimizer.rules[0].momentum == ts.optimizer_state["w"].rule.rules[0].momentum == 1.5


def test_a_subclass_of_ours_keeps_the_ranges_and_may_call_its_update(backend):
    class Doubled(optim.Adam):
        beta1: float = 0.5

        def update(self, g, state, p, count):
            step, state = super().update(g, state, p, count)
            return 2 * step, state

    expected = fit(start(optim.Adam(0.2, 0.5)), 3, EAGER)
    assert_allclose(end(fit(start(Doubled(0.1)), 3, backend)), end(expected), rtol=1e-12)
    with pytest.raises(wb.WorkbenchError, match="beta1 is 1"):
        Doubled(beta1=1)


def test_init_gets_the_first_rate_of_a_schedule():
    rule = rule_with(lambda self, g, m, p, count: (g, m), lambda self, p: np.full_like(p, self.lr))
    assert optim.setup(type(rule)(lambda count: 3 + count), np.ones(1)).moments == (3,)


def test_a_frozen_part_keeps_its_value_and_its_state(backend):
    ts = start(Anchored())
    optim.freeze_(ts.optimizer_state["w"])
    after = fit(ts, 3, backend).state
    assert_same(after.optimizer_state["w"], ts.optimizer_state["w"])
    assert np.all(after.parameters["w"] == ts.parameters["w"]) and after.parameters["b"] != 1


def test_the_dashboard_shows_its_learning_rate():
    dashboard = wb.viz.Dashboard()
    fit(start(Anchored(0.0625)), 2, EAGER, dashboard)
    shown = str(dashboard.get_state()["_data"])
    assert "Anchored(lr=0.0625, momentum=1.5, period=2, centred=False)" in shown
    assert "'rate': '0.0625'" in shown


class TestResuming:
    CELL = Path(__file__).with_name("own_rules.py").read_text()

    def test_from_a_checkpoint_or_a_pickle(self, backend, tmp_path):
        ts = start(optim.Chain(Adam(0.1), Anchored(centred=True)), "f4")
        run = fit(ts, 3, backend, wb.Checkpoint(tmp_path / "run"))
        like = start(optim.Chain(Adam(5), Anchored(period=9)), "f4")
        for resumed in wb.load(tmp_path / "run", like), pickle.loads(pickle.dumps(run.state)):
            assert_same(fit(resumed, 7, backend).state, fit(ts, 7, backend).state)

    def test_in_a_new_process(self, tmp_path):
        wb.save(path := tmp_path / "run", fit(start(Anchored(0.3)), 3, EAGER))
        program = (
            "from tests.optim.test_own_rules import *\n"
            "wb.save(sys.argv[1], fit(wb.load(sys.argv[1], start(Anchored())), 7, EAGER))"
        )
        subprocess.run(
            [sys.executable, "-c", program, path], check=True, cwd=Path(__file__).parents[2]
        )
        assert_same(wb.load(path, start(Anchored())), fit(start(Anchored(0.3)), 7, EAGER).state)

    def test_after_its_cell_is_run_again(self, backend, tmp_path):
        exec(self.CELL, notebook := {"__name__": "__main__"})
        run = fit(start(notebook["Adam"](0.1)), 3, backend, wb.Checkpoint(path := tmp_path / "run"))
        exec(self.CELL, notebook)
        loaded = wb.load(path, start(notebook["Adam"]()))
        assert type(loaded.optimizer) is notebook["Adam"] is not type(run.state.optimizer)
        expected = end(fit(start(Adam(0.1)), 6, backend))
        for ts in run.state, loaded:
            assert_same(end(fit(wb.adjust(ts, 0.1), 6, backend)), expected)

    def test_an_edited_class_is_not_given_the_old_plan(self, tmp_path):
        exec(self.CELL, notebook := {"__name__": "__main__"})
        ts = fit(start(notebook["Lion"](0.1)), 1).state
        exec(self.CELL.replace("np.sign", "np.tanh"), notebook)
        ts = ts.replace(optimizer=notebook["Lion"](0.1))
        assert_allclose(end(fit(ts, 4)), end(fit(ts, 4, EAGER)), rtol=1e-12)

    def test_a_file_with_another_state_is_refused(self, tmp_path):
        def update(self, g, state, p, count):
            return g, state

        wb.save(tmp_path / "ts", start(rule_with(update)))
        with pytest.raises(wb.WorkbenchError, match=r"moments\[0\]: it has float64\[2, 3\]"):
            wb.load(tmp_path / "ts", start(rule_with(update, lambda self, p: 0.0)))


class TestWhatARuleReads:
    CELL = """
import numpy as np, workbench as wb
scale, table = 1.0, np.ones(1)
class Mine(wb.optim.Rule):
    GAIN = 1.0
    def factor(self):
        return scale * table[0] * self.GAIN
    def update(self, g, state, p, count):
        return 0.01 * self.factor() * g, state
"""

    @pytest.mark.parametrize(
        "change",
        [
            "scale = 2.0",
            "table[0] = 2",
            "Mine.GAIN = 2.0",
            "Mine.update = lambda self, g, state, p, count: (0.02 * g, state)",
        ],
    )
    def test_a_change_is_seen_by_the_next_step(self, change, backend):
        exec(self.CELL, notebook := {"__name__": "__main__"})
        ts = fit(start(notebook["Mine"]()), 2, backend).state
        exec(change, notebook)
        expected = fit(ts.replace(optimizer=optim.Descent(0.02)), 4, EAGER)
        assert_allclose(end(fit(ts, 4, backend)), end(expected), rtol=1e-12)

    def test_a_rebound_global_does_not_steer_a_background_run(self, backend):
        exec(self.CELL, notebook := {"__name__": "__main__"})
        pause = wb.every(2, lambda run: run.step == 2 and run.pause())
        run = fit(start(notebook["Mine"]()), 4, backend, pause, background=True)
        run.wait(60, or_pause=True)
        notebook["scale"] = 2.0
        run.resume()
        if backend.compile:
            run.wait(60)
        else:
            with pytest.raises(wb.WorkbenchError, match="`scale`"):
                run.wait(60)
        expected = fit(start(optim.Descent(0.01)), 4 if backend.compile else 2, EAGER)
        assert_allclose(end(run), end(expected), rtol=1e-12)


class Hiding(optim.Descent):
    def update(self, g, state, p, count):
        return np.where(g > 0, self.lr, -self.lr), state


@pytest.mark.parametrize(
    ("rule", "offset", "words"),
    [
        (Hiding(), 0.0, r"gradient of ps\['b'\] holds inf"),
        (rule_with(lambda self, g, m, p, n: (g, m + np.log(-g))), 1.0, r"(?s)moments\[0\].*Mine"),
        (
            rule_with(lambda self, g, m, p, n: (g, 1 / (0 * np.sum(g))), lambda self, p: 0.0),
            1.0,
            r"inf into optimizer_state\['b'\]\.moments\[0\]",
        ),
        (rule_with(lambda self, g, m, p, n: (g / m, m)), 1.0, r"(?s)into ps\['b'\].*Mine\.update"),
    ],
)
def test_nothing_that_is_not_finite_goes_unseen(rule, offset, words, backend):
    def objective(model, ps, st, offset):
        return np.sqrt(ps["b"] - 1 + offset), st, {}

    ts = wb.TrainState(None, {"b": np.ones(())}, {}, rule)
    with pytest.raises(wb.NonFiniteLossError, match=words), np.errstate(all="ignore"):
        fit(ts, 1, backend, objective=objective, data=[offset])


def writes_its_state(self, g, m, p, count):
    m += g
    return m, m


def writes_the_parameter(self, g, m, p, count):
    p[0] -= g[0]
    return 0 * g, m


def writes_the_gradient(self, g, m, p, count):
    return np.multiply(g, 2, out=g), m


def writes_itself(self, g, m, p, count):
    self.m = g


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (rule_with(writes_its_state), "Mine.update writes into one of its arguments"),
        (rule_with(writes_the_parameter), "Mine.update writes into"),
        (rule_with(writes_the_gradient), "Mine.update writes into"),
        (rule_with(writes_itself), "(?s)Mine.m cannot be changed.*state"),
        (rule_with(lambda self, g, m, p, n: g), r"(?s)returned float64\[2\].*\(step, state\)"),
        (rule_with(lambda self, g, m, p, n: None), "returned None"),
        (rule_with(lambda self, g, m, p, n: (g, m, m)), "returned 3 values"),
        (rule_with(lambda self, g, m, p, n: (g, None)), r"state None, but init gave \*"),
        (rule_with(lambda self, g, m, p, n: (g, (m, m))), r"state \(\*, \*\), but init gave \*"),
        (rule_with(lambda self, g, m, p, n: (g, g), optim.Rule.init), "but init gave None"),
        (
            rule_with(lambda self, g, m, p, n: (g[:1], m)),
            r"float64\[1\] for a step of float64\[2\]",
        ),
        (rule_with(lambda self, g, m, p, n: (None, m)), "None for a step"),
        (rule_with(lambda self, g, m, p, n: (g, g), lambda self, p: 0.0), "for a state of float64"),
        (
            rule_with(lambda self, g, m, p, n: (g, m + g), lambda self, p: np.zeros(2, int)),
            "(?s)for a state of int64.*as floats",
        ),
    ],
)
def test_a_mistake_in_update_is_named_and_changes_nothing(rule, words, backend):
    ts = wb.TrainState(None, np.ones(2), {}, rule)
    with pytest.raises(wb.WorkbenchError, match=words) as caught:
        wb.single_train_step_(backend, lambda model, ps, st, _: (ps @ ps, st, {}), None, ts)
    assert __file__ in str(caught.value)
    assert_same(ts, wb.TrainState(None, np.ones(2), {}, rule))


def test_a_branch_on_the_count_works_eagerly_and_compiled():
    ts = start(rule_with(lambda self, g, m, p, count: (0 * g if count < 3 else g, m)))
    assert_same(fit(ts, 2).state.parameters["w"], ts.parameters["w"])
    assert_same(fit(ts, 5).state.parameters["w"], fit(ts, 5, EAGER).state.parameters["w"])


def test_an_error_from_a_missing_init_says_so():
    rule = rule_with(lambda self, g, m, p, count: (g, 0.9 * m), optim.Rule.init)
    with pytest.raises(TypeError, match="Mine has no method init"):
        fit(start(rule), 1, EAGER)


UPDATE = "def update(self, g, state, p, count): return g, state"


@pytest.mark.parametrize(
    ("lines", "use", "words"),
    [
        (["lr = 0.1", UPDATE], "Mine()", "Mine.lr has no annotation"),
        (["lr: float = 0.1"], "Mine()", "has no method update"),
        (["def update(self, g, state): pass"], "Mine()", r"update\(self, g, state, p, count\)"),
        (["def init(self): pass", UPDATE], "Mine()", r"init\(self, p\)"),
        (["def __init__(self, lr): self.lr = lr", UPDATE], "Mine(1)", "__init__ of its own"),
        ([UPDATE], "dataclasses.dataclass(Mine)()", "@dataclass"),
        ([UPDATE], "dataclasses.dataclass(frozen=True)(Mine)()", "@dataclass"),
        (["state: float = 1.0", UPDATE], "Mine()", "setting named state"),
        (["a: float = 1.0", "b: float", UPDATE], "Mine()", "without a default follows"),
        (["a: float = 1.0", UPDATE], "Mine(b=2)", "(?s)'b'.*settings are: a"),
        (["a: float = 1.0", UPDATE], "Mine(np.nan)", "a is nan"),
        (["a: float = 1.0", UPDATE], "Mine('1')", "a is '1'"),
        (["a: float = 1.0", UPDATE], "Mine(optim.warmup(1, 2))", "a is warmup"),
        (["a: int = 1", UPDATE], "Mine(1.5)", "a whole number"),
        (["lr: float = 1.0", UPDATE], "Mine(-1)", "lr is -1"),
        (["betas: tuple = (0.9, 0.99)", UPDATE], "Mine()", "a setting of its own"),
        (["mask: np.ndarray", UPDATE], "Mine(np.ones(2))", "keep arrays in the rule's state"),
        (["inner: optim.Rule", UPDATE], "Mine(optim.Adam())", "Chain"),
        (["a: float = optim.setting(2.0, within='(0, 2)')", UPDATE], "Mine()", r"in \(0, 2\)"),
        (["a: float = optim.setting(1.0, within='0..1')", UPDATE], "Mine()", "not an interval"),
        (["def init(self, p): return 'zeros'", UPDATE], "start(Mine())", "init returned a str"),
        (["def init(self, p): p *= 0", UPDATE], "start(Mine())", "init writes into"),
        ([UPDATE], "start(Mine)", r"as in Mine\(\.\.\.\)"),
        ([UPDATE], "type('More', (optim.ClipNorm,), {})", "subclass of ClipNorm"),
    ],
)
def test_a_mistake_in_the_class_is_named(lines, use, words):
    program = "\n    ".join(["class Mine(optim.Rule):", *lines]) + f"\n{use}"
    with pytest.raises(wb.WorkbenchError, match=words):
        exec(program, {**globals(), "dataclasses": dataclasses})
