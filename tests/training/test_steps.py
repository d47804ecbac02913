import copy
import warnings
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import workbench as wb

EAGER, COMPILED = wb.AutoReverse(), wb.AutoReverse(compile=True)
both_steps = pytest.mark.parametrize("step", [wb.single_train_step, wb.single_train_step_])


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in wb.tree_leaves(tree)])


def counted(objective):
    """The objective, and a record, which jit does not watch, of each time that Python runs it."""
    calls = bytearray()

    def noting(*args):
        calls.append(0)
        return objective(*args)

    return noting, calls


def test_one_step(backend, objective, point, line):
    grads, loss, stats, ts = wb.single_train_step(backend, objective, point, line)
    assert_equal((grads, loss, stats), ({"weight": [[4]], "bias": [4]}, 4, {"largest": 3}))
    assert_allclose(flat(ts.parameters), [-0.4, 2.6])
    assert (ts.step, line.step, list(flat(line.parameters))) == (1, 0, [0, 3])


def test_the_two_halves(backend, objective, point, line):
    grads, loss, stats, ts = wb.compute_gradients(backend, objective, point, line)
    assert (list(flat(grads)), loss, stats, ts.step) == ([4, 4], 4, {"largest": 3}, 0)
    assert_allclose(flat(wb.apply_gradients(ts, grads).parameters), [-0.4, 2.6])
    weight = ts.parameters["weight"]
    assert weight == 3
    assert wb.apply_gradients_(ts, grads) is ts
    assert_allclose([weight[0, 0], ts.step], [2.6, 1])


def test_a_step_in_place(backend, objective, point, line):
    weight = line.parameters["weight"]
    reader = wb.jit(lambda x: x * weight)
    assert reader(1.0) == 3
    first = wb.single_train_step_(backend, objective, point, line)[0]
    assert wb.single_train_step_(backend, objective, point, line)[3] is line
    assert_allclose([weight[0, 0], reader(1.0)[0, 0], line.step], [2.36, 2.36, 2])
    assert first["weight"] == 4


def test_every_way_to_step_agrees_with_the_optimiser(backend, objective, network, cloud):
    whole, halves = network, network
    ps, state = network.parameters, network.optimizer_state
    for batch in [*cloud, *cloud]:
        whole = wb.single_train_step(backend, objective, batch, whole)[3]
        grads, _, _, halves = wb.compute_gradients(backend, objective, batch, halves)
        halves = wb.apply_gradients(halves, grads)
        grads = wb.grad(lambda *args: objective(*args)[0], 1)(network.model, ps, [{}, {}], batch)
        state, ps = wb.optim.update(state, ps, grads)
    for ts in (whole, halves):
        assert_allclose(flat(ts.parameters), flat(ps), rtol=1e-4)
        assert flat(ts.parameters).dtype == ts.optimizer_state[0]["bias"].moments[1].dtype == "f4"


def test_what_changes_from_step_to_step_is_not_traced_again(objective, point):
    model = wb.nn.Dense(1, 1)
    ts = wb.TrainState(model, *wb.nn.setup(0, model), wb.optim.Adam())
    objective, calls = counted(objective)
    for lr in (0.1, 0.2, lambda step: 0.3 if step < 5 else 0.4):
        ts = wb.single_train_step(COMPILED, objective, point, wb.adjust(ts, lr, beta1=0.5))[3]
    wb.optim.adjust_(ts.optimizer_state["bias"], 0.0)
    end = wb.fit(objective, ts, [point], epochs=5).state
    assert (len(calls), end.step) == (1, 8)
    assert end.parameters["bias"] == ts.parameters["bias"]
    assert end.parameters["weight"] != ts.parameters["weight"]


def test_an_eager_step_runs_the_objective_once(objective, point, line):
    objective, calls = counted(objective)
    wb.fit(objective, line, [point], epochs=3, backend=EAGER)
    assert len(calls) == 3


def test_each_parameter_may_have_its_own_rule(backend, objective, point, line):
    rules = {"weight": wb.optim.Descent(0.5), "bias": wb.optim.Adam(0.25)}
    state = wb.tree_map(lambda p, rule: wb.optim.setup(rule, p), line.parameters, rules)
    ts = wb.single_train_step(backend, objective, point, line.replace(optimizer_state=state))[3]
    assert_allclose(flat(ts.parameters), [-0.25, 1])


@both_steps
def test_ties_numbers_and_fixed_leaves(backend, step):
    def objective(model, ps, st, data):
        return np.sum(2 * ps["a"] + 3 * ps["b"]) + ps["f"](ps["c"]) * len(range(ps["n"])), st, None

    objective, calls = counted(objective)
    w = np.ones(2)
    ps = {"a": w, "b": w, "c": 1.0, "f": np.negative, "n": wb.Const(2)}
    ts = wb.TrainState(None, ps, None, wb.optim.Descent(0.1))
    for _ in range(2):
        grads, _, _, ts = step(backend, objective, None, ts)
    assert_equal(grads, {"a": [2, 2], "b": [3, 3], "c": -2, "f": None, "n": None})
    assert ts.parameters["a"] is ts.parameters["b"]
    assert_allclose([*ts.parameters["a"], ts.parameters["c"]], [0, 0, 1.4], atol=1e-15)
    assert (type(ts.parameters["c"]), len(calls)) == (float, 1 if backend.compile else 2)


def test_states_and_keys_move_once_per_step(backend):
    def objective(model, ps, st, data):
        st["key"], key = wb.random.split(st["key"])
        st["calls"] += 1
        return ps * wb.random.uniform(key), st, {}

    start = {"key": wb.random.key(0), "calls": np.zeros(1)}
    ts = wb.TrainState(None, 0.0, start, wb.optim.Descent(1))
    end = wb.fit(objective, ts, [None], epochs=3, backend=backend).state
    key, total = wb.random.key(0), 0
    for _ in range(3):
        key, draw = wb.random.split(key)
        total += wb.random.uniform(draw)
    assert_allclose(end.parameters, -total)
    assert (end.states["key"], end.states["calls"]) == (key, 3)
    assert wb.compute_gradients(backend, objective, None, ts)[3].states["calls"] == 1
    assert (start["key"], start["calls"]) == (wb.random.key(0), 0)


def test_python_numbers_in_the_states_cause_no_second_trace():
    objective, calls = counted(lambda m, ps, st, d: (ps, [st[0] + 1, st[1] / 2], {}))
    ts = wb.TrainState(None, 0.0, [0, 8.0], wb.optim.Descent())
    assert repr(wb.fit(objective, ts, [None], epochs=3).state.states) == "[3, 1.0]"
    assert len(calls) == 1


def test_a_step_can_be_differentiated(backend, objective, point, line):
    def loss_after_a_step(lr):
        ts = wb.single_train_step(backend, objective, point, wb.adjust(line, lr))[3]
        return objective(ts.model, ts.parameters, ts.states, point)[0]

    # The loss is (2 - 8 lr)².
    assert_allclose(wb.grad(loss_after_a_step)(0.1), -16 * 1.2)


def test_the_compiled_step_does_not_go_stale(point, line):
    scale, gain = 1.0, 1.0

    def objective(model, ps, st, data):
        return scale * np.sum(model(data[0], ps, st)[0]), st, {}

    def loss(ts):
        return wb.single_train_step(COMPILED, objective, point, ts)[1]

    assert loss(line) == 3
    scale = 2.0
    assert loss(line) == 6
    assert loss(line.replace(model=wb.nn.Dense(1, 1, np.square))) == 18
    amplified = line.replace(model=wb.nn.Dense(1, 1, lambda x: gain * x))
    assert loss(amplified) == 6
    gain = 10.0
    assert loss(amplified) == 60


def test_functions_in_a_model_that_is_no_layer_are_watched_too():
    gain = 1.0
    ts = wb.TrainState({"f": lambda x: gain * x}, 2.0, {}, wb.optim.Descent())

    def objective(model, ps, st, data):
        return model["f"](ps), st, {}

    assert wb.single_train_step(COMPILED, objective, None, ts)[1] == 2
    gain = 10.0
    assert wb.single_train_step(COMPILED, objective, None, ts)[1] == 20


def test_a_model_may_be_a_dataclass_of_sizes(backend):
    @dataclass
    class Power:
        times: int

    def objective(model, ps, st, data):
        return sum(ps for _ in range(model.times)), st, {}

    ts = wb.TrainState(Power(3), 1.0, {}, wb.optim.Descent())
    assert wb.single_train_step(backend, objective, None, ts)[0] == 3


def test_an_objective_that_is_always_new_warns_once(objective, point, line):
    class Objective:
        def __call__(self, *args):
            return objective(*args)

    with pytest.warns(UserWarning, match="new function on each call") as caught:
        for _ in range(5):
            line = wb.single_train_step(COMPILED, Objective(), point, line)[3]
    assert (len(caught), caught[0].filename) == (1, __file__)


def test_methods_and_objectives_that_take_turns_are_compiled_once(objective, point, line):
    first, calls = counted(objective)

    class Task:
        def loss(self, *args):
            return first(*args)

    task = Task()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(4):
            for each in (first, task.loss):
                line = wb.single_train_step(COMPILED, each, point, line)[3]
    assert len(calls) == 2


@both_steps
@pytest.mark.parametrize(
    ("loss", "lr", "words"),
    [
        (lambda p: np.sum(p + np.inf), 1, "The loss is inf at step 1"),
        (lambda p: np.sum(np.sqrt(p)), 1, r"gradient of ps\['w'\] holds inf"),
        (lambda p: np.sum(1e30 * p), 1e30, r"put -inf into ps\['w'\]"),
    ],
)
def test_nothing_that_is_not_finite_is_committed(backend, step, loss, lr, words):
    ts = wb.TrainState(None, {"w": np.zeros(2, "f4")}, {}, wb.optim.Descent(lr))
    with np.errstate(divide="ignore"), pytest.raises(wb.NonFiniteLossError, match=words) as caught:
        step(backend, lambda model, ps, st, data: (loss(ps["w"]), st, {}), "batch", ts)
    assert (caught.value.state, caught.value.data) == (ts, "batch")
    assert (ts.step, ts.optimizer_state["w"].count, list(ts.parameters["w"])) == (0, 0, [0, 0])


def test_large_finite_numbers_are_no_fault(backend):
    ts = wb.TrainState(None, np.full(4, 3e38, "f4"), {}, wb.optim.Descent())
    assert wb.single_train_step(backend, lambda m, p, s, d: (p[0], s, {}), None, ts)[3].step == 1


@pytest.mark.parametrize("apply", [wb.apply_gradients, wb.apply_gradients_])
def test_gradients_that_are_not_finite_are_not_applied(apply, line):
    before = copy.deepcopy(line.parameters)
    with pytest.raises(wb.NonFiniteLossError, match=r"ps\['weight'\] holds nan"):
        apply(line, {"weight": np.full((1, 1), np.nan), "bias": np.ones(1)})
    assert_equal(line.parameters, before)


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (lambda m, ps, st, d: np.sum(ps["bias"]), "returned one value"),
        (lambda m, ps, st, d: (np.sum(ps["bias"]), st), "returned 2 values"),
        (lambda m, ps, st, d: (ps["bias"], st, {}), r"scalar, .* returned float64\[1\]"),
        (lambda m, ps, st, d: (st, np.sum(ps["bias"]), {}), "returned a dict"),
        (lambda ps, d: 0.0, "does not take four arguments"),
    ],
)
def test_a_broken_contract(backend, broken, words, objective, point, line):
    with pytest.raises(wb.WorkbenchError, match=words) as caught:
        wb.single_train_step(backend, broken, point, line)
    assert "test_steps.py" in str(caught.value)
    assert wb.single_train_step(backend, objective, point, line)[1] == 4


def test_a_bad_label_is_named(backend):
    def objective(model, ps, st, labels):
        return wb.nn.cross_entropy(ps, labels), st, {}

    ts = wb.TrainState(None, np.zeros((1, 3)), {}, wb.optim.Descent())
    with pytest.raises(IndexError, match="label -1 is not one of the 3 classes"):
        wb.single_train_step(backend, objective, np.array([-1]), ts)


def test_arguments_out_of_order(objective, point, line):
    with pytest.raises(wb.WorkbenchError, match="must be a TrainState"):
        wb.single_train_step(EAGER, objective, line, point)
    with pytest.raises(wb.WorkbenchError, match="the class AutoReverse"):
        wb.compute_gradients(wb.AutoReverse, objective, point, line)
