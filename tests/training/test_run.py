import itertools
import signal
import sys
import threading
import time
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb

EAGER = wb.AutoReverse()
PATIENCE = 60  # seconds after which a test that hangs fails


class Turnstile:
    """Holds a background run inside its objective, so that a test acts at a known moment."""

    def __init__(self, objective):
        self.objective = objective
        self.arrived, self.allowed = threading.Semaphore(0), threading.Semaphore(0)

    def __call__(self, *args):
        self.arrived.release()
        assert self.allowed.acquire(timeout=PATIENCE)
        return self.objective(*args)

    def reach_step(self, n):
        self.allowed.release(n - 1)
        assert all(self.arrived.acquire(timeout=PATIENCE) for _ in range(n))

    def open(self):
        self.allowed.release(100)


@pytest.fixture
def held(objective, line, point):
    """A run of four steps that is in the middle of its second."""
    gate = Turnstile(objective)
    run = wb.fit(gate, line, [point], epochs=4, backend=EAGER, background=True)
    gate.reach_step(2)
    yield run, gate
    run.stop()
    gate.open()


def test_a_background_run_equals_a_blocking_one(backend, objective, network, cloud):
    runs = [
        wb.fit(objective, network, cloud, epochs=3, backend=backend, background=background)
        for background in (True, False)
    ]
    np.testing.assert_equal(*(run.wait(PATIENCE).history for run in runs))
    assert runs[0].status == "finished"


def test_pause_holds_the_step_and_an_adjustment_acts_on_the_next(held):
    run, gate = held
    assert (run.status, run.state.step) == ("running", 1)
    run.pause()
    gate.open()
    assert (run.wait(0.05).status, run.state.step) == ("paused", 1)
    run.adjust(lr=0.0)
    run.resume()
    assert (run.wait(PATIENCE).status, run.state.step) == ("finished", 4)
    assert_allclose(run.history["loss"], [4, 1.44, 1.44, 1.44])


def test_waiting_for_a_pause(objective, line, point):
    def pause(run):
        if run.state.step == 2:
            run.pause()

    def slow(run):
        time.sleep(0.02)
        return {"late": run.state.step}

    run = wb.fit(objective, line, [point], epochs=4, callbacks=[pause, slow], background=True)
    for _ in range(2):
        assert (run.wait(or_pause=True).status, run.state.step) == ("paused", 2)
        assert list(run.history["late"]) == [1, 2]
    run.resume()
    assert (run.wait(or_pause=True).status, run.state.step) == ("finished", 4)


def test_waiting_for_a_pause_times_out_and_raises_the_error_of_a_run(held):
    run, gate = held
    assert run.wait(0.01, or_pause=True).status == "running"
    gate.objective = lambda *args: 1 / 0
    gate.open()
    with pytest.raises(ZeroDivisionError):
        run.wait(or_pause=True)


@pytest.mark.parametrize("paused", [False, True])
def test_stop(held, paused):
    run, gate = held
    if paused:
        run.pause()
    run.stop()
    gate.open()
    run.wait(PATIENCE).resume()
    assert (run.status, run.state.step, len(run.history["loss"])) == ("stopped", 1, 1)


def test_a_bad_adjustment_raises_in_the_caller_and_spares_the_run(held):
    run, gate = held
    with pytest.raises(wb.WorkbenchError, match="lr is -1"):
        run.adjust(lr=-1)
    gate.open()
    assert run.wait(PATIENCE).status == "finished"


def test_an_error_in_the_background_is_raised_by_wait(objective, line, point):
    run = wb.fit(objective, line, [point, (point[0], np.nan)], backend=EAGER, background=True)
    with pytest.raises(wb.NonFiniteLossError):
        run.wait(PATIENCE)
    assert repr(run) == "<Run failed: 1 of 2 steps, loss 4, NonFiniteLossError>"


def test_a_background_run_keeps_its_config():
    def objective(model, ps, st, data):
        return np.sum(np.where(ps > 0, np.sqrt(ps), 0)), st, {}

    ts = wb.TrainState(None, np.array([-1.0, 4.0]), {}, wb.optim.Descent(1))
    with wb.config(strong_zero=True), np.errstate(all="ignore"):
        run = wb.fit(objective, ts, [None], backend=EAGER, background=True)
    assert list(run.wait(PATIENCE).state.parameters) == [-1, 3.75]


def test_an_interrupt_ends_the_run_and_training_can_go_on(backend, objective, line, point):
    def data(step):
        if step == 2:
            signal.raise_signal(signal.SIGINT)
        return point

    runs = []
    warning = pytest.warns(UserWarning, match="interrupted at step 2")
    with warning, pytest.raises(KeyboardInterrupt) as caught:
        runs.extend(wb.fit(objective, line, data, until=9, backend=backend) for _ in range(2))
    run = wb.runs(ended=True)[-1]
    assert (runs, run.status, caught.value.run) == ([], "interrupted", run)
    assert caught.value.state.step == 2
    rest = wb.fit(objective, run.state, [point], backend=backend)
    assert_allclose([*run.history["loss"], *rest.history["loss"]], 4 * 0.36 ** np.arange(3))


def test_an_interrupt_while_waiting_ends_a_background_run(held, monkeypatch):
    run, gate = held

    def interrupted(timeout):
        monkeypatch.undo()
        raise KeyboardInterrupt

    run.pause()
    gate.open()
    monkeypatch.setattr(run._ended, "wait", interrupted)
    with pytest.warns(UserWarning, match="at step 1"), pytest.raises(KeyboardInterrupt) as caught:
        run.wait()
    assert run.wait().status == "interrupted"
    assert caught.value.run is run is wb.runs(ended=True)[-1]


def interrupted_at(line_number, action):
    """Run `action`, with an interrupt at the n-th line of training code. Say if it came."""
    lines = itertools.count()
    came = []

    def trace(frame, event, arg):
        if not frame.f_globals["__name__"].startswith(("workbench.training", "workbench.optim")):
            return None
        if event == "line" and next(lines) == line_number:
            came.append(True)
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(before)
    return bool(came)


def assert_whole(ts):
    left = 0.6**ts.step
    assert_allclose([ts.parameters["weight"][0, 0], ts.parameters["bias"][0]], [2 + left, left - 1])
    assert ts.optimizer_state["weight"].count == ts.optimizer_state["bias"].count == ts.step


def test_an_interrupt_at_any_line_leaves_a_whole_step_in_place(objective, line, point):
    steps = set()
    for n in itertools.count():
        ts = line.replace(parameters=wb.tree_map(np.copy, line.parameters))
        came = interrupted_at(n, lambda ts=ts: wb.single_train_step_(EAGER, objective, point, ts))
        assert_whole(ts)
        if not came:
            break
        steps.add(ts.step)
    assert steps == {0, 1}


def test_an_interrupt_at_any_line_leaves_a_whole_run(objective, line, point):
    runs, returned = [], []

    class Keep(wb.Callback):
        shows_run, on_start = True, runs.append

        def __call__(self, run):
            return {"seen": 1}

    def train():
        returned.append(
            wb.fit(objective, line, [point], epochs=2, backend=EAGER, callbacks=[Keep()])
        )

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        for n in itertools.count():
            if not interrupted_at(n, train):
                break
    for run in runs:
        assert_whole(run.state)
        assert {len(column) for column in run.history.values()} == {run.state.step}
    assert {run.state.step for run in runs if run.status == "interrupted"} == {0, 1, 2}
    # No interrupt is swallowed, and none leaves a run that seems to be going.
    assert returned == runs[-1:]
    assert not set(runs) & set(wb.runs())


@pytest.mark.parametrize("compile", [False, True])
def test_a_record_has_the_last_update_and_stays_at_its_step(compile):
    def objective(model, ps, st, data):
        return np.sum(ps["w"] ** 2), st, {}

    class View(wb.Callback):
        def on_start(self, run):
            self.records = [run.record]

        def __call__(self, run):
            run.adjust(lr=0.125)
            self.records.append(run.record)

    view = View()
    ts = wb.TrainState(None, {"w": np.array([8.0]), "name": "a"}, {}, wb.optim.Descent(0.25))
    backend = wb.AutoReverse(compile=compile)
    wb.fit(objective, ts.replace(step=5), [None], epochs=2, backend=backend, callbacks=[view])
    first, *later = view.records
    assert (first.last_update, first.backend, first.objective) == (None, backend, objective)
    assert [[t["w"][0] for t in each.last_update] for each in later] == [[8, 4, 16], [4, 3, 8]]
    for made, each in enumerate(view.records):
        assert each.steps_made == each.adjustments == len(each.history["loss"]) == made
        assert each.step == each.state.step == 5 + made
        assert each.state.parameters["w"] == [8, 4, 3][made]


def test_a_record_copies_no_array_and_cannot_change_the_run(objective, network, cloud):
    run = wb.fit(objective, network, cloud, backend=EAGER)
    record = run.record
    arrays = wb.tree_leaves((record.state, record.last_update, record.history))
    assert not any(x.flags.writeable for x in arrays if isinstance(x, np.ndarray))
    assert np.shares_memory(*(r.state.parameters[0]["weight"] for r in (record, run.record)))
    with pytest.raises(TypeError):
        record.latest["loss"] = 0
    with pytest.raises(AttributeError):
        record.status = "running"
    with pytest.raises(wb.WorkbenchError, match="read-only"):
        wb.single_train_step_(EAGER, objective, next(iter(cloud)), record.state)
    wb.optim.freeze_(record.state.optimizer_state)
    assert not run.state.optimizer_state[0]["weight"].frozen
    assert wb.fit(objective, run.record.state, cloud, backend=EAGER).step == 6


def test_a_callback_that_attaches_itself_hears_the_logs_and_the_end(objective, line, point):
    class Listener(wb.Callback):
        def on_log(self, run, logged):
            heard.append(logged["note"])

        def on_end(self, run):
            heard.append(run.status)

    def outer(run):
        run.attach(listener)
        return {"note": f"step {run.step}"}

    heard, listener = [], Listener()
    run = wb.fit(objective, line, [point], epochs=2, backend=EAGER, callbacks=[outer])
    run.attach(listener)
    assert heard == ["step 1", "step 2", "finished", "finished"]
    with pytest.raises(wb.WorkbenchError, match=r"wb\.Callback"):
        run.attach(outer)
