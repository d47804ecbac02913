import base64
import io
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from IPython.core.events import EventManager, available_events
from IPython.display import DisplayHandle
from ipywidgets.widgets.widget import _remove_buffers
from matplotlib.figure import Figure
from matplotlib.image import imread

import workbench as wb
from tests.viz.page import send, synced
from workbench.viz._dashboard import outputs, timing

#: The limits that the manual states.
MOST_POINTS, MOST_RUNS, MOST_CHARTS, MOST_LAYERS, MOST_FIGURES, MOST_FRAMES = 400, 6, 12, 10, 6, 12


@pytest.fixture
def free_measurements(monkeypatch):
    """On a busy machine the dashboard would measure fewer steps."""
    monkeypatch.setattr(timing, "_ALLOWANCE", np.inf)


def sent(dashboard):
    """What the page gets next. Any message from the page makes the dashboard send it at once."""
    send(dashboard)
    json.dumps(_remove_buffers(synced(dashboard))[0], allow_nan=False)
    return synced(dashboard)


def unpacked(line):
    """A line with its bytes decoded, as static/chart.js does it."""
    names = "step mean low high low_step high_step".split()[: 6 if line["merged"] else 2]
    columns = np.frombuffer(line["points"]).reshape(len(names), -1).tolist()
    return line | dict(zip(names, columns, strict=True))


def columns_of(charts, name):
    return list(map(unpacked, next(chart for chart in charts if chart["name"] == name)["lines"]))


def logged(values):
    dashboard = wb.viz.Dashboard()
    for step, value in enumerate(values):
        dashboard.log(step, {"loss": float(value)})
    return dashboard


def lines(dashboard, name):
    return columns_of(sent(dashboard)["charts"], name)


def diagnostic(dashboard, name):
    """The values of a chart of the newest run's diagnostics, by label and step."""
    found = columns_of(sent(dashboard)["runs"][-1]["diagnostics"], name)
    return {line["label"]: dict(zip(line["step"], line["mean"], strict=True)) for line in found}


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def command(dashboard, action, run=0, **more):
    """Do what a control in the page does, and return the answer."""
    rows = [*sent(dashboard)["runs"], *synced(dashboard, "_other_runs")]
    send(dashboard, action=action, run=rows[run]["key"], ticket="t", **more)
    return synced(dashboard, "_reply")


def painted(color):
    return Figure(figsize=(1, 1), facecolor=color)


def color_of(png):
    return tuple(imread(io.BytesIO(png))[0, 0, :3])


def fit(callbacks, data=(1.0,) * 6, lr=0.25, **options):
    def objective(model, ps, st, batch):
        return batch * ps**2, st, {"size": abs(ps)}

    ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(lr))
    return wb.fit(
        objective, ts, list(data), backend=wb.AutoReverse(), callbacks=callbacks, **options
    )


def test_a_long_curve_stays_small_and_keeps_its_spikes():
    spikes = {31_415: 50.0, 77_777: -3.0}
    (line,) = lines(logged(spikes.get(step, 1.0) for step in range(100_000)), "loss")
    assert MOST_POINTS // 2 <= len(line["step"]) <= MOST_POINTS
    for step, name, find in (31_415, "high", np.argmax), (77_777, "low", np.argmin):
        index = find(line[name])
        assert (line[name][index], line[f"{name}_step"][index]) == (spikes[step], step)
        assert abs(line["step"][index] - step) <= (line["step"][1] - line["step"][0]) / 2


def test_a_merged_point_is_the_mean_of_its_steps():
    squares = np.arange(4 * MOST_POINTS) ** 2
    (line,) = lines(logged(squares), "loss")
    np.testing.assert_allclose(line["mean"], squares.reshape(-1, 4).mean(axis=1), rtol=1e-6)


def test_steps_share_messages_and_the_last_one_arrives_by_itself(monkeypatch):
    timers = []
    monkeypatch.setattr(threading.Timer, "start", lambda timer: timers.append(timer))
    dashboard = wb.viz.Dashboard()
    for step in range(1000):
        dashboard.log(step, {"loss": float(step)})
    (timer,) = timers
    assert synced(dashboard)["runs"] == []
    timer.run()
    assert synced(dashboard)["runs"][0]["progress"] == "step 999"
    dashboard.log(1000, {"loss": 0.0})
    assert len(timers) == 2


def test_threads_lose_no_point():
    dashboard = wb.viz.Dashboard()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda step: dashboard.log(step, {"loss": 1.0 * step}), range(MOST_POINTS)))
    (line,) = lines(dashboard, "loss")
    assert line["step"] == line["mean"] == list(range(MOST_POINTS))


def test_a_value_that_is_not_finite_is_reported_and_not_drawn():
    dashboard = logged([2.0, 1.0, np.nan, np.inf])
    (line,) = lines(dashboard, "loss")
    assert (line["mean"], line["nonfinite_step"]) == ([2, 1], 2)
    assert [problem["what"] for problem in sent(dashboard)["problems"]] == [
        "train: loss first became nan at step 2."
    ]


def test_a_loop_that_is_run_again_is_a_new_run():
    dashboard = wb.viz.Dashboard()
    for scale in (1, 2):
        for step in range(3):
            dashboard.log(step, {"loss": scale * step})
            dashboard.log(step, {"accuracy": 1})
    found = {line["label"]: line["mean"] for line in lines(dashboard, "loss")}
    assert found == {"train": [0, 1, 2], "train 2": [0, 2, 4]}


def test_beyond_its_limits_it_says_what_is_left_out():
    dashboard = wb.viz.Dashboard()
    for run in range(MOST_RUNS + 1):
        dashboard.log(1, {f"stat {n}": n for n in range(MOST_CHARTS + 1)}, run=str(run))
    data = sent(dashboard)
    assert [run["name"] for run in data["runs"]] == [str(n + 1) for n in range(MOST_RUNS)]
    assert len({run["color"] for run in data["runs"]}) == MOST_RUNS
    assert len(data["charts"]) == MOST_CHARTS
    assert data["notes"] == [
        "Only the newest 6 of 7 runs are drawn.",
        "Only the first 12 curves are shown.",
    ]


@pytest.mark.parametrize(("last", "scale"), [(0.1, "log"), (0.0, "log"), (-1.0, "linear")])
def test_the_loss_has_a_log_scale_unless_it_is_negative(last, scale):
    dashboard = wb.viz.Dashboard()
    dashboard.log(1, {"accuracy": np.float32(0.5), "loss": np.array([2.0])})
    dashboard.log(np.int64(2), {"loss": last})
    assert [axes.get_yscale() for axes in dashboard.figure().axes[:2]] == [scale, "linear"]


def test_any_loss_and_any_curve_over_many_decades_has_a_log_scale_unless_its_box_says_no():
    dashboard = wb.viz.Dashboard()
    ends = {"val_loss": (2, 1), "residual": (1, 1e-4), "accuracy": (0.01, 1), "count": (0, 1e6)}
    for step in (0, 1):
        dashboard.log(step, {name: both[step] for name, both in ends.items()})

    def scales():
        return [axes.get_yscale() for axes in dashboard.figure().axes[:4]]

    assert scales() == ["log", "log", "linear", "linear"]
    dashboard.set_state({"_log_scale": {"logged residual": False, "logged accuracy": True}})
    assert scales() == ["log", "linear", "log", "linear"]


@pytest.mark.parametrize(
    ("step", "values", "message"),
    [
        (1.5, {"loss": 1}, "integer step"),
        (1, 0.25, "a dict"),
        (1, {"fine": 1, "loss": np.ones(3)}, r"'loss', but got float64\[3\]"),
        (1, {"loss": "1"}, "got a str"),
        (1, {"loss": 1j}, "got a complex"),
        (1, {0: 1}, "must be a string"),
    ],
)
def test_log_refuses_bad_input_whole(step, values, message):
    dashboard = wb.viz.Dashboard()
    with pytest.raises(wb.WorkbenchError, match=message):
        dashboard.log(step, values)
    assert repr(dashboard) == "Dashboard: 0 runs"


@pytest.mark.parametrize("background", [False, True])
def test_it_shows_the_history_of_fit_whatever_the_order_of_callbacks(background, capsys):
    dashboard = wb.viz.Dashboard()
    callbacks = [lambda run: {"before": 1}, dashboard, wb.every(3, lambda run: {"after": 2})]
    run = fit(callbacks, background=background).wait()
    assert synced(dashboard)["runs"][0]["status"] == "finished"
    for name in ("loss", "size", "before", "after"):
        (line,), present = lines(dashboard, name), ~np.isnan(run.history[name])
        assert line["step"] == list(run.history["step"][present])
        assert line["mean"] == list(run.history[name][present])
    assert "train: finished at step 6 of 6, with loss, size, before, after" in repr(dashboard)
    assert capsys.readouterr() == ("", "")


def test_runs_are_overlaid_and_a_thinned_one_still_reaches_its_end():
    dashboard = wb.viz.Dashboard()
    fit([dashboard], data=[1.0] * 2)
    fit([wb.every(4, dashboard)])
    found = {line["label"]: line["step"] for line in lines(dashboard, "loss")}
    assert found == {"train": [1, 2], "train 2": [4, 6]}


def test_a_failed_run_says_where_its_loss_broke():
    dashboard = wb.viz.Dashboard()
    with pytest.raises(wb.NonFiniteLossError):
        fit([dashboard], data=[1.0, 1.0, np.nan])
    data = synced(dashboard)
    assert data["runs"][0]["status"] == "failed"
    assert "epoch 0, item 2" in data["problems"][0]["what"]
    assert data["charts"][0]["lines"][0]["nonfinite_step"] == data["steps"][1] == 3


@pytest.mark.parametrize("values", [(1.0, 1.7e308), (-1.7e308, 1.7e308), (5e-324, 1.0), (np.nan,)])
def test_a_loss_at_the_ends_of_the_floats_can_be_drawn(values):
    assert logged(values)._repr_mimebundle_()[0]["image/png"]


def test_it_shows_itself_once_in_each_cell_unless_the_user_displayed_it(monkeypatch):
    shown, renewed = [], []
    monkeypatch.setattr(DisplayHandle, "display", lambda _, data, **more: shown.append(data))
    monkeypatch.setattr(DisplayHandle, "update", lambda _, data, **more: renewed.append(data))
    dashboard = wb.viz.Dashboard()

    def fit_in(cell):
        monkeypatch.setattr(outputs, "_running_cell", lambda: cell)
        fit([dashboard])
        return len(shown)

    assert [fit_in(1), fit_in(1), fit_in(2)] == [1, 1, 2]
    assert shown[0]["text/plain"] == renewed[0]["text/plain"] == "Dashboard of a run of 6 steps"
    assert shown[0]["image/png"] != renewed[0]["image/png"]
    dashboard._ipython_display_()
    assert fit_in(3) == 3


def test_the_picture_of_a_loop_is_renewed_once_when_its_cell_ends(monkeypatch):
    shell, renewed = SimpleNamespace(kernel=None, execution_count=1), []
    shell.events = EventManager(shell, available_events, print_on_error=False)
    monkeypatch.setattr(outputs, "get_ipython", lambda: shell)
    monkeypatch.setattr(DisplayHandle, "display", lambda *_, **more: None)
    monkeypatch.setattr(DisplayHandle, "update", lambda _, data, **more: renewed.append(data))
    dashboard = wb.viz.Dashboard()
    dashboard._ipython_display_()
    for step in range(3):
        dashboard.log(step, {"loss": step}, run="by hand")
    fit([dashboard])
    assert renewed == []
    for _ in range(2):
        shell.events.trigger("post_run_cell", None)
    assert [data["image/png"] for data in renewed] == [
        dashboard._repr_mimebundle_()[0]["image/png"]
    ]


def test_an_adjusted_rate_jumps_at_its_step_though_few_steps_are_measured(monkeypatch):
    monkeypatch.setattr(timing.Throttle, "is_due", lambda self, step, now: step == 1)
    dashboard = wb.viz.Dashboard()
    ts = wb.TrainState(None, 1.0, {}, wb.optim.Descent(0.25))
    callbacks = [dashboard, wb.every(20, lambda run: run.adjust(lr=0.125))]
    wb.fit(lambda _, ps, st, data: (ps**2, st, {}), ts, [None], epochs=30, callbacks=callbacks)
    rates = diagnostic(dashboard, "learning rate")["train"]
    assert rates == {1: 0.25, 20: 0.25, 21: 0.125, 30: 0.125}


def test_buffered_steps_count_like_any_other():
    dashboard, values = wb.viz.Dashboard(), {}
    ts = wb.TrainState(None, 1.0, {}, wb.optim.Descent(1))
    for step in [*range(300), *range(300)]:
        values["loss"] = np.float32(step)  # one dict, changed after each call
        dashboard.log(np.int64(step), values, state=ts.replace(step=step), grads=1.0)
    assert [line["mean"] for line in lines(dashboard, "loss")] == [list(range(300))] * 2
    assert all("step: 299" in run["summary"] for run in sent(dashboard)["runs"])
    dashboard.log(300, values)
    for bad in {"values": {"loss": "1"}}, {"values": values, "state": 1.0}:
        with pytest.raises(wb.WorkbenchError):
            dashboard.log(301, **bad)


def test_a_run_that_is_still_going_keeps_its_row():
    dashboard = wb.viz.Dashboard()
    paused = fit([lambda run: run.pause(), dashboard.named("paused")], background=True)
    for i in range(MOST_RUNS + 1):
        dashboard.log(1, {"loss": 1.0}, run=str(i))
    rows = sent(dashboard)["runs"]
    paused.stop()
    assert [row["name"] for row in rows] == ["paused", *map(str, range(2, MOST_RUNS + 1))]
    assert len({row["color"] for row in rows}) == MOST_RUNS


def test_runs_take_names_and_a_name_used_again_gets_a_number():
    dashboard = wb.viz.Dashboard()
    fit([dashboard.named("slow")], lr=0.01)
    fit([wb.every(2, dashboard.named("fast"))])
    fit([lambda run: dashboard.named("fast")(run)])
    assert repr(dashboard).splitlines()[1:] == [
        f"{name}: finished at step 6 of 6, with loss, size" for name in ("slow", "fast", "fast 2")
    ]
    assert [run["rate"] for run in sent(dashboard)["runs"]] == ["0.01", "0.25", "0.25"]
    with pytest.raises(wb.WorkbenchError, match="must be a string"):
        dashboard.named(0.1)


def test_a_message_does_not_grow_with_the_run():
    dashboard, sizes = wb.viz.Dashboard(), []
    for step in range(1, 256 * MOST_POINTS + 1):
        dashboard.log(step, {"loss": 1 / step})
        if step in (2 * MOST_POINTS, 256 * MOST_POINTS):
            state, _, buffers = _remove_buffers(sent(dashboard))
            sizes.append(len(json.dumps(state)) + sum(map(len, buffers)))
    assert sizes[1] < sizes[0] + 100 < 21_000


def test_rows_do_not_pile_up_when_no_message_is_sent(monkeypatch):
    monkeypatch.setattr(threading.Timer, "start", lambda timer: None)
    monkeypatch.setattr("workbench.viz._dashboard.monitor.MOST_BUFFERED", 4)
    dashboard, waiting = wb.viz.Dashboard(), []
    fit([dashboard, lambda run: waiting.append(len(dashboard._monitors[run]._waiting))], [1.0] * 30)
    assert max(waiting) == 4
    assert lines(dashboard, "loss")[0]["step"] == list(range(1, 31))


@pytest.mark.parametrize("count", [100, 5000])
def test_smoothing_hides_no_spike_in_the_figure(count):
    dashboard = logged(1000 if step == 70 else 1 for step in range(count))
    dashboard.set_state({"_smoothing": 0.9})
    axes = dashboard.figure().axes[0]
    smooth, *raw = (max(line.get_ydata()) for line in axes.lines)
    assert smooth < 3 and max(raw) == 1000 < axes.get_ylim()[1]


@pytest.mark.parametrize(
    ("values", "log_scale", "expected"), [([3, 6], False, [3, 5]), ([1e3, 1e6], True, [1e3, 1e5])]
)
def test_smoothing_is_a_moving_average_of_what_is_drawn(values, log_scale, expected):
    dashboard = logged(values)
    dashboard.set_state({"_smoothing": 0.5, "_log_scale": {"logged loss": log_scale}})
    np.testing.assert_allclose(dashboard.figure().axes[0].lines[0].get_ydata(), expected)


@pytest.mark.parametrize("count", [1, 7, MOST_POINTS, MOST_POINTS + 1, 2 * MOST_POINTS, 1777])
def test_a_resumed_run_has_the_curves_of_an_unbroken_one(count, tmp_path):
    def objective(model, ps, st, step):
        return ps * np.sin(step), st, {}

    def train(ts, last, *more):
        callbacks = [wb.every(3, lambda run: {"thinned": run.step % 5}), *more]
        return wb.fit(
            objective, ts, lambda step: 1.0 * step, until=last, callbacks=callbacks, progress=False
        )

    ts, path = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.25)), tmp_path / "run.safetensors"
    unbroken, resumed = wb.viz.Dashboard(), wb.viz.Dashboard()
    train(ts, count + 9, unbroken)
    wb.save(path, train(ts, count // 2))
    train(train(wb.load(path, like=ts), count).state, count + 9, resumed)
    for name in "loss", "thinned":
        (found,), (wanted,) = lines(resumed, name), lines(unbroken, name)
        assert (found["resumed_at"], wanted["resumed_at"]) == (count, None)
        for column in {"step", "mean", "low", "high", "low_step", "high_step"} & set(wanted):
            assert found[column] == pytest.approx(wanted[column])
    assert sent(resumed)["steps"] == [0, count + 9]


def test_a_loop_by_hand_after_fit_is_a_run_of_its_own():
    dashboard = wb.viz.Dashboard()
    fit([dashboard], data=[1.0] * 3)
    for step in range(2):
        dashboard.log(step, {"loss": 1.0})
    assert [line["step"] for line in lines(dashboard, "loss")] == [[1, 2, 3], [0, 1]]


def test_the_stored_picture_is_renewed_in_a_long_run_and_in_a_pause(monkeypatch):
    monkeypatch.setattr(DisplayHandle, "display", lambda *_, **more: None)
    dashboard = wb.viz.Dashboard()
    dashboard._ipython_display_()
    run = fit([dashboard, wb.every(2, lambda run: run.pause())], background=True)
    until(lambda: synced(dashboard, "_stored_picture"))
    assert dashboard._stored_picture["png"] == dashboard._repr_mimebundle_()[0]["image/png"]
    run.stop()
    run.wait()
    monkeypatch.setattr(outputs, "_SECONDS_PER_PICTURE", 0)
    paused = dashboard._stored_picture
    dashboard.log(3, {"loss": 1.0}, run="by hand")
    until(lambda: dashboard._stored_picture != paused)


class TestLayers:
    model = wb.nn.Chain(wb.nn.Dense(2, 3), np.tanh, wb.nn.Dense(3, 1))
    batch = np.arange(8.0).reshape(4, 2)

    @staticmethod
    def objective(model, ps, st, x):
        y, st = model(x, ps, st)
        return np.mean((y - 1) ** 2), st, {}

    def start(self):
        ps, st = wb.nn.setup(0, self.model, dtype=np.float64)
        return wb.TrainState(self.model, ps, st, wb.optim.Descent(lambda count: 0.1 / (count + 1)))

    @pytest.mark.parametrize("how", ["eager fit", "compiled fit", "by hand", "by hand, in place"])
    def test_norms_rates_and_summary_are_those_of_the_steps(self, how, free_measurements):
        dashboard, ts, norms = wb.viz.Dashboard(), self.start(), {"0 Dense": {}, "2 Dense": {}}
        train = wb.single_train_step_ if "in place" in how else wb.single_train_step
        if "fit" in how:
            backend = wb.AutoReverse(compile="compiled" in how)
            wb.fit(self.objective, ts, [self.batch] * 4, backend=backend, callbacks=[dashboard])
        else:
            dashboard.log(0, {}, state=ts)
        for step in range(1, 5):
            grads, loss, _, ts = train(wb.AutoReverse(), self.objective, self.batch, ts)
            for name, by_step in norms.items():
                by_step[step] = np.linalg.norm(wb.ravel(grads[int(name[0])])[0])
            if "fit" not in how:
                dashboard.log(step, {"loss": loss}, state=ts, grads=grads)

        gradients, updates = (
            diagnostic(dashboard, f"{what} per layer") for what in ("gradient norm", "update size")
        )
        assert list(gradients) == list(updates) == list(norms)
        for name, by_step in norms.items():
            assert gradients[name] == pytest.approx(by_step)
            assert updates[name] == pytest.approx({k: 0.1 / k * n for k, n in by_step.items()})
        rates = diagnostic(dashboard, "learning rate")["train"]
        assert [rates[step] for step in range(1, 5)] == [0.1 / step for step in range(1, 5)]
        (run,) = sent(dashboard)["runs"]
        assert run["rate"] == "0.02"
        assert run["summary"].splitlines()[:-1] == repr(ts).splitlines()[:-1]  # all but the cache

    def test_an_update_over_several_steps_is_shared_among_them(self, free_measurements):
        dashboard, ts = (
            wb.viz.Dashboard(),
            wb.TrainState(None, np.zeros(1), {}, wb.optim.Descent(1)),
        )
        dashboard.log(0, {}, state=ts)
        dashboard.log(1, {}, state=ts.replace(parameters=np.array([6.0]), step=3))
        assert diagnostic(dashboard, "update size per layer") == {"parameters": {1: 2}}

    @pytest.mark.parametrize(
        ("grads", "expected"),
        [
            (np.array([3.0, 4.0]), {"parameters": 5}),
            ({"w": np.array([3.0, 4.0]), "b": -2.0, "name": None}, {"b": 2, "w": 5}),
            ([(3.0, 4.0), (5.0, 12.0)], {"0": 5, "1": 13}),
            ({"net": {"w": 3.0, "b": 4.0}}, {"net.b": 4, "net.w": 3}),
            ({"a": [{"w": 1.0}] * 9, "b": [{"w": 1.0}] * 4}, {"a": 3, "b": 2}),
            ([1.0] * 4 * MOST_LAYERS, {f"{n}–{n + 3}": 2 for n in range(0, 4 * MOST_LAYERS, 4)}),
            (np.float32([3e30, 4e30]), {"parameters": 5e30}),
            (np.float32([3e-30, 4e-30]), {"parameters": 5e-30}),
            ([np.zeros(0), np.zeros(2)], {"0": 0, "1": 0}),
        ],
    )
    def test_any_tree_is_sorted_into_a_few_layers(self, grads, expected):
        dashboard = wb.viz.Dashboard()
        dashboard.log(1, {}, grads=grads)
        found = {k: v[1] for k, v in diagnostic(dashboard, "gradient norm per layer").items()}
        assert found == pytest.approx(expected, rel=1e-6, abs=0)
        assert dashboard._repr_mimebundle_()[0]["image/png"]

    def test_both_parts_of_complex_parameters_count(self):
        def objective(model, ps, st, data):
            return np.sum(np.abs(ps["z"]) ** 2) / 2, st, {"first": ps["z"][0]}

        dashboard = wb.viz.Dashboard()
        ts = wb.TrainState(None, {"z": np.array([3 + 4j, 12j])}, {}, wb.optim.Descent(0.5))
        wb.fit(objective, ts, [None], until=1, callbacks=[dashboard])
        assert diagnostic(dashboard, "gradient norm per layer") == {"z": {1: pytest.approx(13)}}
        assert diagnostic(dashboard, "update size per layer") == {"z": {1: pytest.approx(6.5)}}
        assert "first.imag" in repr(dashboard)

    def test_shadows_and_implicit_parameters_serve_as_gradients(self):
        shadow, p = wb.Duplicated(np.array([1.5])), wb.Param(1.5)
        wb.gradient(lambda x: np.sum(x**2), shadow)
        for grads in shadow, wb.gradient(lambda: p**2, wb.Params([p])):
            dashboard = wb.viz.Dashboard()
            dashboard.log(1, {}, grads=grads)
            assert list(diagnostic(dashboard, "gradient norm per layer").values()) == [{1: 3}]

    @pytest.mark.parametrize(
        ("more", "message"),
        [
            ({"state": {"w": 1.0}}, "needs a TrainState"),
            ({"grads": "w"}, "no floating-point array"),
        ],
    )
    def test_a_bad_state_or_gradient_is_refused_whole(self, more, message):
        dashboard = wb.viz.Dashboard()
        with pytest.raises(wb.WorkbenchError, match=message):
            dashboard.log(1, {"loss": 1}, **more)
        assert repr(dashboard) == "Dashboard: 0 runs"

    def test_a_schedule_need_not_go_past_the_last_step(self):
        dashboard = wb.viz.Dashboard()
        assert fit([dashboard], [1.0] * 2, lr=[0.1, 0.2].__getitem__).status == "finished"
        assert diagnostic(dashboard, "learning rate") == {"train": {1: 0.1, 2: 0.2}}


class TestTiming:
    @pytest.fixture
    def clock(self, monkeypatch):
        clock = SimpleNamespace(now=0.0)
        clock.monotonic = clock.thread_time = lambda: clock.now
        monkeypatch.setattr(timing, "time", clock)
        return clock

    @pytest.mark.parametrize("cost", [1e-4, 1e-2])
    def test_measurements_keep_to_their_share_of_the_time(self, clock, cost):
        throttle, measured = timing.Throttle(), []
        for step in range(20_000):
            clock.now += 1e-3
            if throttle.is_due(step, clock.now):
                with throttle.measuring(step, 20_000):
                    clock.now += cost
                measured.append(step)
        assert len(measured) * cost < 0.005 * 20
        assert measured[:3] == [0, 1, 2] and max(np.diff(measured)) <= max(202, cost * 3.4e5)

    def test_one_slow_measurement_leaves_no_gap(self, clock):
        throttle, measured = timing.Throttle(), []
        for step in range(5000):
            clock.now += 1e-3
            if throttle.is_due(step, clock.now):
                with throttle.measuring(step, 5000):
                    clock.now += 0.1 if step == 3 else 1e-4
                measured.append(step)
        assert max(np.diff(measured)) < 100 and measured[-1] > 4900

    def test_speed_and_time_left_follow_the_last_few_seconds(self, clock, monkeypatch):
        monkeypatch.setattr("workbench.viz._dashboard.monitor.time", clock)
        dashboard, rows = wb.viz.Dashboard(), []

        def tick(run):
            clock.now += 1 if run.state.step <= 100 else 1 / 50

        look = wb.every(400, lambda run: rows.extend(sent(dashboard)["runs"]))
        fit([tick, dashboard, look], [1.0] * 1000)
        found = [rows[0][name] for name in ("speed", "seconds_left", "done")]
        assert found == pytest.approx([50, 12, 0.4])


class TestFigures:
    def test_a_figure_is_kept_as_it_was_when_logged(self):
        dashboard, figure = wb.viz.Dashboard(), painted("red")
        dashboard.log(1, {"loss": 1, "u": figure})
        figure.set_facecolor("blue")
        dashboard.log(2, {"u": figure})
        (figure_card,) = sent(dashboard)["figures"]
        pictures = dashboard.get_state()["_pictures"]
        found = {frame["step"]: color_of(pictures[frame["key"]]) for frame in figure_card["frames"]}
        assert found == {1: (1, 0, 0), 2: (0, 0, 1)}
        assert repr(dashboard).endswith("step 2, with loss, figure u")
        still = imread(io.BytesIO(base64.b64decode(dashboard._repr_mimebundle_()[0]["image/png"])))
        assert np.all(still[..., :3] == (0, 0, 1), axis=-1).mean() > 0.1

    @pytest.mark.parametrize("place", [0, 1])
    def test_a_callback_of_fit_returns_figures_beside_numbers(self, place):
        dashboard = wb.viz.Dashboard()
        callbacks = [wb.every(3, lambda run: {"val": {"u": painted("red"), "error": 0.5}})]
        callbacks.insert(place, dashboard)
        assert fit(callbacks).history["val.error"][2] == 0.5
        (figure_card,) = sent(dashboard)["figures"]
        assert (figure_card["name"], [frame["step"] for frame in figure_card["frames"]]) == (
            "val.u",
            [3, 6],
        )

    def test_runs_may_lay_out_formulas_at_the_same_time(self):
        together = threading.Barrier(2)

        def plot(run):
            figure = Figure(figsize=(3, 2))
            axes = figure.add_subplot(xticks=[], yticks=[])
            axes.set_title(rf"$\sqrt{{x^{{{run.state.step}}} + \frac{{a_1}}{{b_2}} + \sum_i y_i}}$")
            together.wait(10)
            figure.tight_layout()
            return {"u": figure}

        dashboard = wb.viz.Dashboard()
        runs = [fit([plot, dashboard], background=True) for _ in range(2)]
        assert [run.wait(60).status for run in runs] == ["finished"] * 2

    def test_a_picture_is_not_sent_again_with_each_message(self):
        dashboard, messages = wb.viz.Dashboard(), []
        dashboard.observe(lambda change: messages.append(list(change.new)), "_new_pictures")
        for step in range(6):
            dashboard.log(step, {"u": painted("red")} if step % 3 == 0 else {"loss": 1})
            sent(dashboard)
        assert messages == [["0"], ["1"]]

    def test_a_few_frames_are_kept_from_all_over_the_run(self):
        dashboard, figure = wb.viz.Dashboard(), painted("red")
        figure.savefig = lambda file, **options: file.write(b"PNG")  # Drawing would take seconds.
        for step in range(1000):
            dashboard.log(step, {"u": figure})
            steps = [frame["step"] for frame in sent(dashboard)["figures"][0]["frames"]]
            assert len(steps) <= MOST_FRAMES and (steps[0], steps[-1]) == (0, step)
        assert steps == [*range(0, 1000, 128), 999]
        dashboard.log(1000, dict.fromkeys(map(str, range(MOST_FIGURES)), figure))
        assert sent(dashboard)["notes"] == ["Only the newest 6 figures are shown."]
        for trait in ("_pictures", "_new_pictures"):
            assert len(synced(dashboard, trait)) == MOST_FIGURES

    def test_axes_are_refused_with_the_way_to_their_figure(self):
        with pytest.raises(wb.WorkbenchError, match=r"Give its \.figure"):
            wb.viz.Dashboard().log(1, {"u": Figure().add_subplot()})


class TestControls:
    @pytest.fixture
    def endless(self):
        """A background run whose one parameter falls by the learning rate at each step."""
        dashboard, ts = wb.viz.Dashboard(), wb.TrainState(None, 0.0, {}, wb.optim.Descent(1))
        options = {"backend": wb.AutoReverse(), "callbacks": [dashboard], "background": True}
        run = wb.fit(lambda _, ps, st, data: (ps, st, {}), ts, int, until=10**9, **options)
        until(lambda: run.state.step)
        yield dashboard, run
        run.stop()
        run.wait()

    def test_they_act_on_a_background_run(self, endless):
        dashboard, run = endless
        command(dashboard, "pause")
        (row,), held = synced(dashboard)["runs"], run.state.step
        assert (run.status, row["status"], row["why_no_control"]) == ("paused", "paused", "")
        assert f"0.25 after step {held:,}" in command(dashboard, "rate", text=" 2.5e-1")["text"]
        assert synced(dashboard)["runs"][0]["rate"] == "0.25"
        command(dashboard, "resume")
        until(lambda: run.state.step > held + 2)
        command(dashboard, "stop")
        ts = run.wait().state
        assert ts.parameters == -held - 0.25 * (ts.step - held)
        assert f"stopped at step {ts.step:,} of" in repr(dashboard)
        assert command(dashboard, "resume")["refused"] and run.status == "stopped"

    @pytest.mark.parametrize("text", ["", "fast", "-1", "nan", "1e999"])
    def test_a_bad_rate_is_refused_and_the_run_goes_on(self, endless, text):
        dashboard, run = endless
        reply = command(dashboard, "rate", text=text)
        assert reply["refused"] and "such as 3e-4" in reply["text"]
        assert (run.status, run.state.optimizer.lr) == ("running", 1)

    def test_what_python_does_to_a_paused_run_reaches_the_page(self, endless):
        dashboard, run = endless
        run.pause()
        until(lambda: synced(dashboard)["runs"][0]["status"] == "paused")
        run.adjust(lr=0.5)
        until(lambda: synced(dashboard)["runs"][0]["rate"] == "0.5")

    def test_every_live_run_has_one_row_and_its_own_stop(self):
        def paused(*callbacks):
            callbacks = [lambda run: run.pause(), *callbacks]
            return fit(callbacks, background=True, progress=False).wait(or_pause=True)

        dashboard = wb.viz.Dashboard()
        runs = [paused(dashboard) for _ in range(MOST_RUNS + 1)]
        runs += [paused(), paused(wb.viz.Dashboard().named("elsewhere"))]
        drawn, others = sent(dashboard)["runs"], synced(dashboard, "_other_runs")
        assert len(drawn) + len(others) == len(wb.runs())
        assert [row["name"] for row in others[-3:]] == ["train", "objective", "elsewhere"]
        for place, row in enumerate([others[-3], *drawn, *others[-2:]]):
            assert (row["status"], row["progress"]) == ("paused", "step 1 of 6")
            for refused in False, True:
                send(dashboard, action="stop", run=row["key"])
                assert synced(dashboard, "_reply")["refused"] == refused
            assert [run.status == "stopped" for run in runs] == [i <= place for i in range(9)]
            assert wb.runs(ended=True)[-1] is runs[place].wait()

    def test_on_a_blocking_run_they_say_why_they_are_off(self):
        dashboard, reasons = wb.viz.Dashboard(), []
        fit([dashboard, lambda run: reasons.append(sent(dashboard)["runs"][0]["why_no_control"])])
        assert len(reasons) == 6 and all("background=True" in reason for reason in reasons)


class TestFailures:
    def failed(self, objective, data, compile=False, lr=1.0):
        dashboard, ts = wb.viz.Dashboard(), wb.TrainState(None, 2.0, {}, wb.optim.Descent(lr))
        with pytest.raises(wb.NonFiniteLossError), np.errstate(all="ignore"):
            wb.fit(
                objective,
                ts,
                data,
                epochs=9,
                backend=wb.AutoReverse(compile=compile),
                callbacks=[dashboard],
            )
        return dashboard, synced(dashboard)["problems"][0]

    @pytest.mark.parametrize("compile", [False, True])
    def test_it_names_the_operator_and_the_line(self, compile):
        def objective(model, ps, st, batch):
            probe = np.log(ps + 1.5)
            return ps + 0 * probe, st, {}

        dashboard, problem = self.failed(objective, [0, 0, 0], compile)
        assert f"line {objective.__code__.co_firstlineno + 1}, in objective" in problem["location"]
        assert problem["operands"] == "log(-0.5)"
        assert repr(dashboard).splitlines()[2:] == [
            "train: NonFiniteLossError: The loss is nan at epoch 1, item 1 (step 5).",
            "It arose at log, in the forward sweep.",
            "  probe = np.log(ps + 1.5)",
        ]

    def test_a_gradient_is_traced_through_the_backward_sweep(self):
        _, problem = self.failed(lambda _, ps, st, x: (np.sqrt(ps - x), st, {}), [2.0])
        assert problem["origin"] == "It arose at sqrt, in the backward sweep."

    def test_a_hole_in_a_data_frame_is_put_down_to_the_data(self):
        frame = pd.DataFrame({"x": [1.0, np.nan]})
        _, problem = self.failed(lambda _, ps, st, x: (np.sum(ps * x[:, 0]), st, {}), [frame], True)
        assert "multiply" in problem["origin"] and "check the data" in problem["advice"]

    def test_an_update_that_overflows_blames_no_operator(self):
        _, problem = self.failed(lambda _, ps, st, x: (ps * x, st, {}), [1e200], lr=1e200)
        assert "The update would put" in problem["what"] and not problem["origin"]

    def test_another_error_is_shown_as_it_is(self):
        dashboard = wb.viz.Dashboard()
        with pytest.raises(ZeroDivisionError):
            fit([dashboard, lambda run: 1 / 0])
        assert repr(dashboard).endswith("train: ZeroDivisionError: division by zero")

    @pytest.mark.parametrize("fault", ["nan", "objective", "callback"])
    def test_the_step_that_is_named_is_the_one_that_the_history_would_give(self, fault, capsys):
        def objective(model, ps, st, batch):
            return ps * (1 / batch), st, {}

        third = {"nan": np.nan, "objective": 0, "callback": 1}[fault]
        dashboard, ts = wb.viz.Dashboard(), wb.TrainState(None, 1.0, {}, wb.optim.Descent(1))
        callbacks = [dashboard, lambda run: 1 / (run.step - 3)]
        options = {"backend": wb.AutoReverse(), "callbacks": callbacks, "background": True}
        with pytest.raises(ArithmeticError) as caught:
            wb.fit(objective, ts, [1, 1, third, 1], **options).wait()
        assert "failed at step 3 of 4" in repr(dashboard)
        assert "failed at step 3." in capsys.readouterr().err
        assert lines(dashboard, "loss")[0]["nonfinite_step"] == 3
        assert ("(step 3)" in str(caught.value)) == (fault == "nan")

    @pytest.mark.parametrize("in_place", [False, True])
    def test_a_gradient_is_named_at_the_step_before_the_loss_shows_it(self, in_place, monkeypatch):
        monkeypatch.setattr(timing.Throttle, "is_due", lambda self, step, now: step == 0)
        dashboard, u, v = wb.viz.Dashboard(), np.ones(1), np.ones(1)
        for step in range(9):
            u, v = (u, v) if in_place else (u.copy(), v.copy())
            u[0], v[0], loss = (np.nan if step >= first else 1.0 for first in (6, 5, 6))
            dashboard.log(step, {"loss": loss}, grads={"u": u, "v": v})
        step, layers = (6, "u, v") if in_place else (5, "v")
        assert repr(dashboard).endswith(f"at step {step} the gradient is not finite in {layers}.")

    def test_a_loop_by_hand_learns_which_gradients_broke(self):
        dashboard = wb.viz.Dashboard()
        for step in range(1000):
            bad = np.nan if step >= 777 else 1.0
            dashboard.log(step, {"loss": bad}, grads={"u": 1.0, "v": bad})
        assert repr(dashboard).endswith("train: at step 777 the gradient is not finite in v.")
