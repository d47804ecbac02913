import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from IPython.display import DisplayHandle

import workbench as wb
from workbench.viz._dashboard import widget
from workbench.viz._dashboard.curve import MOST_BUCKETS, Curve
from workbench.viz._dashboard.data import MOST_CHARTS, MOST_RUNS


def sent(dashboard):
    """What the page gets next."""
    dashboard._publish()
    return json.loads(json.dumps(dashboard._data, allow_nan=False))


def lines(dashboard, name):
    return next(chart["lines"] for chart in sent(dashboard)["charts"] if chart["name"] == name)


def fit(callbacks, data=(1.0,) * 6, **options):
    def objective(model, ps, st, batch):
        return batch * ps**2, st, {"size": abs(ps)}

    ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.25))
    return wb.fit(
        objective, ts, list(data), backend=wb.AutoReverse(), callbacks=callbacks, **options
    )


def test_a_long_curve_stays_small_and_keeps_its_spikes():
    curve, spikes = Curve(0), {31_415: 50.0, 77_777: -3.0}
    for step in range(100_000):
        curve.add(step, spikes.get(step, 1.0))
    columns = curve.columns()
    assert MOST_BUCKETS // 2 <= len(columns["step"]) <= MOST_BUCKETS
    for step, name, find in (31_415, "high", np.argmax), (77_777, "low", np.argmin):
        place = find(columns[name])
        assert columns[name][place] == spikes[step]
        assert abs(columns["step"][place] - step) <= curve.points_per_bucket / 2


def test_a_bucket_holds_the_mean_of_its_points():
    curve = Curve(0)
    for step in range(4 * MOST_BUCKETS):
        curve.add(step, step**2)
    expected = (np.arange(4 * MOST_BUCKETS) ** 2).reshape(-1, 4).mean(axis=1)
    np.testing.assert_allclose(curve.columns()["mean"], expected, rtol=1e-6)


def test_steps_share_messages_and_the_last_one_arrives_by_itself(monkeypatch):
    timers = []
    monkeypatch.setattr(threading.Timer, "start", lambda timer: timers.append(timer))
    dashboard = wb.viz.Dashboard()
    for step in range(1000):
        dashboard.log(step, {"loss": step})
    (timer,) = timers
    assert dashboard._data["runs"] == []
    timer.run()
    assert dashboard._data["runs"][0]["progress"] == "step 999"
    dashboard.log(1000, {"loss": 0})
    assert len(timers) == 2


def test_threads_lose_no_point():
    dashboard = wb.viz.Dashboard()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda step: dashboard.log(step, {"loss": step}), range(MOST_BUCKETS)))
    (line,) = lines(dashboard, "loss")
    assert line["step"] == line["mean"] == list(range(MOST_BUCKETS))


def test_a_value_that_is_not_finite_is_reported_and_not_drawn():
    dashboard = wb.viz.Dashboard()
    for step, loss in enumerate([2.0, 1.0, np.nan, np.inf]):
        dashboard.log(step, {"loss": loss})
    (line,) = lines(dashboard, "loss")
    assert (line["mean"], line["broken_at"]) == ([2, 1], 2)
    assert sent(dashboard)["problems"] == ["train: loss first became nan at step 2."]


def test_a_loop_that_is_run_again_is_a_new_run():
    dashboard = wb.viz.Dashboard()
    for scale in (1, 2):
        for step in range(3):
            dashboard.log(step, {"loss": scale * step})
            dashboard.log(step, {"accuracy": 1})
    found = {line["run"]: line["mean"] for line in lines(dashboard, "loss")}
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
        "Only the newest 6 of 7 runs are shown.",
        "Only the first 12 curves are shown.",
    ]


@pytest.mark.parametrize(("last", "scale"), [(0.1, "log"), (0.0, "log"), (-1.0, "linear")])
def test_the_loss_has_a_log_scale_unless_it_is_negative(last, scale):
    dashboard = wb.viz.Dashboard()
    dashboard.log(1, {"accuracy": np.float32(0.5), "loss": np.array([2.0])})
    dashboard.log(np.int64(2), {"loss": last})
    assert [axes.get_yscale() for axes in dashboard.figure().axes[:2]] == [scale, "linear"]


@pytest.mark.parametrize(
    ("step", "values", "message"),
    [
        (1.5, {"loss": 1}, "whole-numbered step"),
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
    assert dashboard._data["runs"][0]["status"] == "finished"
    for name in ("loss", "size", "before", "after"):
        (line,), logged = lines(dashboard, name), ~np.isnan(run.history[name])
        assert line["step"] == list(run.history["step"][logged])
        assert line["mean"] == list(run.history[name][logged])
    assert "train: finished at step 6 of 6, with loss, size, before, after" in repr(dashboard)
    assert capsys.readouterr() == ("", "")


def test_runs_are_overlaid_and_a_thinned_one_still_reaches_its_end():
    dashboard = wb.viz.Dashboard()
    fit([dashboard], data=[1.0] * 2)
    fit([wb.every(4, dashboard)])
    found = {line["run"]: line["step"] for line in lines(dashboard, "loss")}
    assert found == {"train": [1, 2], "train 2": [4, 6]}


def test_a_failed_run_says_where_its_loss_broke():
    dashboard = wb.viz.Dashboard()
    with pytest.raises(wb.NonFiniteLossError):
        fit([dashboard], data=[1.0, 1.0, np.nan])
    data = dashboard._data
    assert data["runs"][0]["status"] == "failed"
    assert "epoch 0, item 2" in data["problems"][0]
    assert data["charts"][0]["lines"][0]["broken_at"] == data["steps"][1] == 2


@pytest.mark.parametrize("values", [(1.0, 1.7e308), (-1.7e308, 1.7e308), (5e-324, 1.0), (np.nan,)])
def test_a_loss_at_the_ends_of_the_floats_can_be_drawn(values):
    dashboard = wb.viz.Dashboard()
    for step, loss in enumerate(values):
        dashboard.log(step, {"loss": loss})
    assert dashboard._repr_mimebundle_()[0]["image/png"]


def test_it_shows_itself_once_in_each_cell_unless_the_user_displayed_it(monkeypatch):
    shown, renewed = [], []
    monkeypatch.setattr(DisplayHandle, "display", lambda _, data, **more: shown.append(data))
    monkeypatch.setattr(DisplayHandle, "update", lambda _, data, **more: renewed.append(data))
    dashboard = wb.viz.Dashboard()

    def fit_in(cell):
        monkeypatch.setattr(widget, "_running_cell", lambda: cell)
        fit([dashboard])
        return len(shown)

    assert [fit_in(1), fit_in(1), fit_in(2)] == [1, 1, 2]
    assert shown[0]["text/plain"] == renewed[0]["text/plain"] == "Dashboard of a run of 6 steps"
    assert shown[0]["image/png"] != renewed[0]["image/png"]
    dashboard._ipython_display_()
    assert fit_in(3) == 3
