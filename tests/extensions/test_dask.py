"""workbench_dask, on a real cluster of two worker processes."""

import _thread
import dataclasses
import multiprocessing
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import workbench as wb

pytestmark = pytest.mark.peers
EAGER = wb.AutoReverse()


@pytest.fixture(scope="module")
def cluster_client():
    import cloudpickle
    from distributed import Client

    # Workers cannot import this file, so what it defines travels as a notebook's would.
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with wb.dask.local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(2)
    return cluster_client


def assert_close(got, want, tolerance=1e-12):
    def compare(a, b):
        assert np.asarray(a).dtype == np.asarray(b).dtype
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True)

    assert len(wb.tree_leaves(got)) == len(wb.tree_leaves(want))
    wb.tree_map(compare, got, want)


def rows(count, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 3))
    return x, x[:, :1] * x[:, 1:2]


def network(*middle, dtype=np.float64):
    model = wb.nn.Chain(wb.nn.Dense(3, 4, np.tanh), *middle, wb.nn.Dense(4, 1))
    return wb.TrainState(model, *wb.nn.setup(0, model, dtype), wb.optim.Adam(0.05))


def squared_error(model, ps, st, data):
    y, st = model(data[0], ps, st)
    return np.mean((y - data[1]) ** 2), st, {"mean": np.mean(y)}


def summed_error(model, ps, st, data):
    return np.sum((model(data[0], ps, st)[0] - data[1]) ** 2), st, {}


def assert_as_in_one_process(backend, objective, data, ts, tolerance=1e-12):
    got, want = (wb.compute_gradients(b, objective, data, ts) for b in (backend, EAGER))
    assert_close(got[:3], want[:3], tolerance)


def test_a_local_cluster_limits_its_workers_threads_and_not_ours(monkeypatch):
    """It comes first, since a worker that a later test kills is restarted in the background."""
    from distributed import Client

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("MKL_NUM_THREADS", "7")
    before = dict(os.environ, __DASK_PARENT_PID=str(os.getpid()))  # Dask's mark for its children
    with wb.dask.local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        assert dict(os.environ) == before
        client.restart()
        assert set(client.run(os.getenv, "OMP_NUM_THREADS").values()) == {"1"}
    assert dict(os.environ) == before


def test_every_port_is_on_the_loopback_address(client):
    import psutil

    ours = [psutil.Process(), *psutil.Process().children(recursive=True)]
    ports = [c.laddr for p in ours for c in p.net_connections() if c.status == "LISTEN"]
    assert {port.ip for port in ports} == {"127.0.0.1"}


# Gradients


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 11])
@pytest.mark.parametrize(
    ("reduction", "objective"), [("mean", squared_error), ("sum", summed_error)]
)
def test_unequal_shards_give_the_gradient_of_the_batch(client, count, reduction, objective):
    backend = wb.dask.DataParallel(client, EAGER, reduction=reduction, shards=3)
    assert_as_in_one_process(backend, objective, rows(count), network())


@wb.tree
class Filter:
    def __init__(self, dtype):
        self.taps, self.offset = np.array([1j, 2, 1 - 1j], dtype), 0.5j


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.complex128, 1e-12), (np.complex64, 1e-5)])
def test_complex_parameters_states_and_stats_in_a_marked_class(client, dtype, tolerance):
    def objective(model, ps, st, data):
        y = data[0] @ ps.taps + ps.offset
        return wb.nn.mse(y, data[1][:, 0]), {"mean": np.mean(y)}, {"mean": np.mean(y), "y": y}

    ts = wb.TrainState(None, Filter(dtype), {"mean": 0j}, wb.optim.Adam(0.05))
    data = tuple((x * (1 + 2j)).astype(dtype) for x in rows(7))
    backend = wb.dask.DataParallel(client, EAGER, shards=3)
    assert_as_in_one_process(backend, objective, data, ts, tolerance)
    got, want = (wb.single_train_step(b, objective, data, ts)[3] for b in (backend, EAGER))
    assert_close([got.parameters, got.states], [want.parameters, want.states], tolerance)


def test_an_objective_that_branches_is_compiled_on_the_workers(client):
    def huber(model, ps, st, data):
        errors = np.abs(model(data[0], ps, st)[0] - data[1])[:, 0]
        return sum(e * e if e < 0.5 else e - 0.25 for e in errors) / len(errors), st, {}

    backend = wb.dask.DataParallel(client)
    for seed in (0, 1, 2, 0, 1, 2):
        assert_as_in_one_process(backend, huber, rows(6, seed), network())


def test_the_check_tells_float32_rounding_from_a_wrong_reduction(client):
    def rounding(model, ps, st, x):
        offset = 2.0**14 * len(x)
        return np.mean(ps * (x + offset - offset)), st, {}

    x, backend = np.full(4, 0.004, np.float32), wb.dask.DataParallel(client, EAGER)
    ts = wb.TrainState(None, np.float32(1), {}, wb.optim.Descent())
    assert wb.compute_gradients(backend, rounding, x, ts)[0] == 2.0**-8
    with pytest.raises(wb.WorkbenchError, match='reduction="sum"'):
        wb.compute_gradients(backend, summed_error, rows(8), network(dtype=np.float32))


def test_float32_stays_float32(client):
    data = wb.tree_map(np.float32, rows(9))
    backend = wb.dask.DataParallel(client, EAGER)
    assert_as_in_one_process(backend, squared_error, data, network(dtype=np.float32), 1e-5)


@pytest.mark.parametrize(
    ("given", "objective", "fix"), [("mean", summed_error, "sum"), ("sum", squared_error, "mean")]
)
def test_the_wrong_reduction_raises_each_time(client, given, objective, fix):
    backend = wb.dask.DataParallel(client, EAGER, reduction=given)
    for _ in range(3):
        with pytest.raises(wb.WorkbenchError, match=f'reduction="{fix}"'):
            wb.single_train_step(backend, objective, rows(8), network(wb.nn.Dropout(0.5)))


@pytest.mark.parametrize(
    "loss",
    [
        lambda e: np.sqrt(np.mean(e**2)),
        lambda e: np.max(e**2),
        np.var,
        lambda e: np.sum(e**2) + np.mean(e),
    ],
)
def test_a_loss_that_is_neither_mean_nor_sum_raises(client, loss):
    def objective(model, ps, st, data):
        return loss(model(data[0], ps, st)[0] - data[1]), st, {}

    with pytest.raises(wb.WorkbenchError, match="neither a mean nor a sum"):
        wb.compute_gradients(wb.dask.DataParallel(client, EAGER), objective, rows(8), network())


@pytest.mark.filterwarnings(
    "ignore:invalid value:RuntimeWarning", "ignore:divide by zero:RuntimeWarning"
)
@pytest.mark.parametrize("mask", [[1, 0, 0, 1, 1, 1], [0, 0, 0, 1, 0, 1]])
def test_a_masked_mean_needs_its_weight(client, mask):
    def objective(model, ps, st, data):
        x, mask = data
        return np.sum(mask * (ps - x) ** 2) / np.sum(mask) + ps**2, st, {}

    data = np.arange(6.0), np.array(mask, float)
    ts = wb.TrainState(None, 0.5, {}, wb.optim.Descent())
    backend = wb.dask.DataParallel(client, EAGER, weight=lambda shard: shard[1].sum())
    assert_as_in_one_process(backend, objective, data, ts)
    with pytest.raises(wb.WorkbenchError, match="give weight="):
        wb.compute_gradients(wb.dask.DataParallel(client, EAGER), objective, data, ts)


def test_parts_with_no_rows_go_whole_to_each_shard(client):
    def objective(model, ps, st, data):
        assert data["name"] == "a" and data["empty"].shape == (0, 2)
        return np.mean(data["x"] @ (ps * data["shared"])) * data["scale"], st, {}

    data = {"x": rows(7)[0], "scale": np.array(2.0), "name": "a", "empty": np.zeros((0, 2))}
    ts = wb.TrainState(None, np.ones(3), {}, wb.optim.Descent())
    backend = wb.dask.DataParallel(client, EAGER)
    assert_as_in_one_process(backend, objective, data | {"shared": wb.Const(np.arange(3.0))}, ts)
    assert_as_in_one_process(backend, lambda m, ps, st, _: (ps @ ps, st, {}), None, ts)
    with pytest.raises(wb.WorkbenchError, match=r"(?s)3 and 7 rows.*wb.Const"):
        wb.compute_gradients(backend, objective, data | {"shared": np.arange(3.0)}, ts)


def test_a_frame_is_split_by_position(client):
    import pandas as pd

    def objective(model, ps, st, frame):
        return np.mean((ps - frame["a"].to_numpy()) ** 2), st, {}

    frame = pd.DataFrame({"a": np.arange(5.0)}, index=[4.0, 2.0, 0.0, 1.0, 3.0])
    ts = wb.TrainState(None, 0.0, {}, wb.optim.Descent())
    assert_as_in_one_process(wb.dask.DataParallel(client, EAGER), objective, frame, ts)


def test_tied_and_frozen_parameters(client):
    ts = network(wb.nn.Dense(4, 4, np.tanh), wb.nn.Dense(4, 4))
    ps = ts.parameters
    ps[2]["weight"] = ps[1]["weight"]
    ts = ts.replace(parameters=ps, optimizer=ts.optimizer)
    wb.optim.freeze_(ts.optimizer_state[0])
    backend = wb.dask.DataParallel(client, EAGER)
    got, want = (wb.single_train_step(b, squared_error, rows(7), ts) for b in (backend, EAGER))
    assert_close(got[:3], want[:3])
    new = got[3].parameters
    assert_close(new, want[3].parameters)
    assert new[1]["weight"] is new[2]["weight"]
    assert_close(new[0], ps[0], 0)


def test_the_config_reaches_the_workers(client):
    def objective(model, ps, st, x):
        with np.errstate(all="ignore"):
            return np.mean(np.sqrt(ps + np.minimum(x, 0)) ** 2), st, {}

    ts = wb.TrainState(None, 1.0, {}, wb.optim.Descent())
    args = (
        wb.dask.DataParallel(client, EAGER, check=False),
        objective,
        np.array([-1.0, 4, -1, 4]),
        ts,
    )
    assert np.isnan(wb.compute_gradients(*args)[0])
    with wb.config(strong_zero=True):
        assert wb.compute_gradients(*args)[0] == 0.5


def test_a_rebound_variable_reaches_the_workers(client):
    def objective(model, ps, st, x):
        return scale * np.mean(ps * x), st, {}

    backend, ts = wb.dask.DataParallel(client), wb.TrainState(None, 1.0, {}, wb.optim.Descent())
    for scale in 1.0, 3.0:
        assert wb.compute_gradients(backend, objective, np.ones(4), ts)[0] == scale


def test_a_traced_value_is_refused(client):
    def through_a_worker(scale):
        return wb.dask.jacobian(client, lambda x: scale * x, np.ones(2))[0].sum()

    with pytest.raises(wb.WorkbenchError, match="traced value cannot go to a worker"):
        wb.grad(through_a_worker)(1.0)


# States and stats


def plain_states(ts):
    return [
        wb.random.uniform(x, 7) if isinstance(x, wb.random.Key) else x
        for x in wb.tree_leaves(ts.states)
    ]


def assert_runs_as_in_one_process(backend, objective, data, ts):
    got, want = (wb.fit(objective, ts, data, backend=b) for b in (backend, EAGER))
    assert_close(got.history, want.history, 1e-9)
    assert_close(got.state.parameters, want.state.parameters, 1e-7)
    assert_close(plain_states(got.state), plain_states(want.state), 1e-7)


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("compiled", [True, False])
def test_dropout_drops_what_one_process_drops(client, compiled, check):
    sequences = [(np.dstack([x, x, -x]), y) for x, y in (rows(n, n) for n in (7, 12, 4))]
    model = wb.nn.Chain(
        wb.nn.MultiHeadAttention(3, 1, dropout=0.3),
        wb.nn.Flatten(),
        wb.nn.Dropout(0.5),
        wb.nn.Dense(9, 1),
    )
    ts = wb.TrainState(model, *wb.nn.setup(0, model, np.float64), wb.optim.Momentum(0.1))
    backend = wb.dask.DataParallel(client, wb.AutoReverse(compile=compiled), check=check)
    assert_runs_as_in_one_process(backend, squared_error, sequences, ts)


#: Noise for each row of x, from one key.
NOISES = {
    "rows first": lambda key, x: wb.random.normal(key, x.shape),
    "rows last": lambda key, x: wb.random.uniform(key, x.T.shape).T,
    "flat": lambda key, x: wb.random.normal(key, x.size).reshape(x.shape),
    "one for all": lambda key, x: wb.random.normal(key, 3),
    "a key for each": lambda key, x: wb.vmap(lambda k: wb.random.normal(k, 3))(
        wb.random.split(key, len(x))
    ),
}


@pytest.mark.parametrize("name", NOISES)
def test_a_key_in_the_batch_draws_as_in_one_process(client, name):
    def objective(model, ps, st, batch):
        x, key = batch
        return np.mean((ps * x + NOISES[name](key, x)) ** 2), st, {}

    ts = wb.TrainState(None, np.ones(3), {}, wb.optim.Descent())
    data = rows(9)[0], wb.random.key(1)
    assert_as_in_one_process(wb.dask.DataParallel(client, EAGER), objective, data, ts)


class Centred(wb.nn.Layer):
    def init(self, rng, dtype):
        return {}, {"training": True}

    def __call__(self, x, ps, st):
        return (x - x.mean(0) if st["training"] else x), st


@pytest.mark.parametrize(
    ("layer", "check"), [(wb.nn.BatchNorm(4), True), (wb.nn.BatchNorm(4), False), (Centred(), True)]
)
def test_a_layer_that_couples_rows_gets_the_whole_batch(client, layer, check):
    backend, data = wb.dask.DataParallel(client, EAGER, check=check), [rows(9, i) for i in range(3)]
    ts = network(layer)
    with pytest.warns(UserWarning, match="goes whole to one worker"):
        assert_runs_as_in_one_process(backend, squared_error, data, ts)
    frozen = ts.replace(states=wb.nn.testmode(ts.states))
    assert_runs_as_in_one_process(wb.dask.DataParallel(client, EAGER), squared_error, data, frozen)


def test_a_mask_that_is_uneven_in_just_one_late_batch_is_noticed(client):
    def objective(model, ps, st, data):
        x, mask = data
        return np.sum(mask * (ps - x) ** 2) / np.sum(mask), st, {}

    data = [(np.arange(4.0), np.array([1.0, 1, 1, i != 5])) for i in range(7)]
    ts = wb.TrainState(None, 0.5, {}, wb.optim.Descent())
    with pytest.raises(wb.WorkbenchError, match="give weight=") as caught:
        wb.fit(objective, ts, data, backend=wb.dask.DataParallel(client, EAGER))
    assert caught.value.state.step == 5


def test_the_loss_the_stats_and_the_states_are_those_of_the_whole_batch(client):
    def objective(model, ps, st, x):
        st = {"seen": st["seen"] + len(x), "most": np.maximum(st["most"], x.max())}
        return np.sum((ps - x) ** 2) + 1, st, {"spread": x.std(), "total": x.sum(), "columns": 3}

    ts = wb.TrainState(None, 0.5, {"seen": 0, "most": 0.0}, wb.optim.Descent(0.01))
    backend = wb.dask.DataParallel(client, EAGER, reduction="sum")
    assert_runs_as_in_one_process(backend, objective, [rows(7, i)[0] for i in range(3)], ts)


def test_states_with_a_row_for_each_example_raise(client):
    ts = wb.TrainState(None, 1.0, {}, wb.optim.Descent())
    with pytest.raises(wb.WorkbenchError, match="states are not split"):
        backend = wb.dask.DataParallel(client, EAGER)
        wb.compute_gradients(backend, lambda m, ps, st, x: (ps, {"h": x}, {}), np.arange(4.0), ts)


def test_how_stats_are_joined(client):
    def objective(model, ps, st, x):
        stats = {"mean": x.mean(), "count": np.sum(x > 0), "each": 2 * x, "worst": x.max()}
        return ps * x.mean(), st, stats

    x, ts = np.arange(5.0), wb.TrainState(None, 1.0, {}, wb.optim.Descent())
    backend = wb.dask.DataParallel(client, EAGER, stats={"worst": max}, check=False)
    assert_as_in_one_process(backend, objective, x, ts)
    backend = wb.dask.DataParallel(client, EAGER, stats={"worst": list})
    assert wb.compute_gradients(backend, objective, x, ts)[2]["worst"] == [1, 4]


# Runs


@dataclasses.dataclass
class Batch:
    x: np.ndarray
    y: np.ndarray
    shared: object


def test_fit_matches_one_process_and_each_worker_traces_once(client, tmp_path):
    def objective(model, ps, st, batch):
        with (tmp_path / str(multiprocessing.current_process().pid)).open("a") as file:
            file.write("traced ")
        return squared_error(model, ps, st, (batch.x * batch.shared, batch.y))

    data = [Batch(*rows(9, seed), wb.Const(np.arange(3.0))) for seed in range(12)]
    dashboard = wb.viz.Dashboard()
    callbacks = [dashboard, wb.Validation(data[:1])]
    run = wb.fit(
        objective, network(), data, backend=wb.dask.DataParallel(client), callbacks=callbacks
    )
    workers = client.run(os.getpid).values()
    assert [(tmp_path / str(pid)).read_text() for pid in workers] == ["traced "] * 2
    plain = wb.fit(objective, network(), data, backend=EAGER, callbacks=callbacks[1:])
    assert_close(run.state.parameters, plain.state.parameters, 1e-9)
    assert_close(run.history, plain.history, 1e-9)
    assert "finished at step 12 of 12" in repr(dashboard)


def test_errors_come_back_with_the_last_good_state(client):
    data = [rows(4), (np.full((4, 3), np.nan), np.zeros((4, 1)))]
    backend = wb.dask.DataParallel(client, EAGER)
    with pytest.raises(wb.NonFiniteLossError, match="item 1") as caught:
        wb.fit(squared_error, network(), data, backend=backend)
    assert caught.value.state.step == 1
    with pytest.raises(wb.WorkbenchError, match="must return three"):
        wb.fit(lambda *args: 1.0, network(), data, backend=backend)


def die_once(mark: Path):
    """Kill the calling process, if it is the first to come here."""
    try:
        mark.touch(exist_ok=False)
    except FileExistsError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_worker_killed_within_a_step_changes_no_bit(client, tmp_path):
    here = os.getpid()

    def objective(model, ps, st, data):
        if data[2] == "die" and os.getpid() != here:
            die_once(tmp_path / "died")
        return squared_error(model, ps, st, data)

    ts, backend = network(wb.nn.Dropout(0.2)), wb.dask.DataParallel(client, EAGER)
    calm, rough = (
        wb.fit(objective, ts, [(*rows(9, i), word * (i == 4)) for i in range(10)], backend=backend)
        for word in ("live", "die")
    )
    assert (tmp_path / "died").exists()
    assert rough.history["step"].tolist() == list(range(1, 11))
    assert_close(rough.history, calm.history, 0)
    assert_close(rough.state.parameters, calm.state.parameters, 0)


def test_bad_arguments(client):
    for options, message in [
        ({"reduction": "max"}, "reduction is"),
        ({"shards": 0}, "shards is 0"),
        ({"weight": 2}, "weight is"),
        ({"stats": {"a": "max"}}, "stats is"),
        ({"backend": wb.AutoReverse}, "Give an instance"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.dask.DataParallel(client, **options)
    with pytest.raises(wb.WorkbenchError, match=r"Give a distributed\.Client"):
        wb.dask.DataParallel(None)
    lock = threading.Lock()
    with pytest.raises(wb.WorkbenchError, match="cannot be pickled"):
        wb.dask.jacobian(client, lambda x: lock and x, 1.0)
    with pytest.raises(wb.WorkbenchError, match="each run's name"):
        wb.dask.sweep(client, squared_error, [network()], [rows(4)])


# Jacobians


def of_a_tree(tree, scale, power, name):
    return np.outer(np.sin(tree["a"]).ravel() * scale, tree["b"][0] ** power + tree["b"][1])


@pytest.mark.parametrize("backend", [EAGER, wb.AutoForward()], ids=["rows", "columns"])
@pytest.mark.parametrize("pieces", [None, 5])
@pytest.mark.parametrize(
    ("f", "args"),
    [
        (of_a_tree, ({"b": (np.arange(3), 2), "a": rows(3)[0].T}, 1.5, wb.Const(2), "name")),
        (lambda x: np.sum(x**2), (np.arange(3, dtype=np.float32),)),
        (lambda x, y, z: x * y, (2.0, np.array(3.0), np.zeros(0))),
    ],
)
def test_a_jacobian_equals_that_of_one_process(client, f, args, backend, pieces):
    got = wb.dask.jacobian(client, f, *args, backend=backend, pieces=pieces)
    assert_close(got, wb.jacobian(f, *args, backend=backend))


def test_each_worker_has_a_part_of_a_jacobian(client):
    (matrix,) = wb.dask.jacobian(client, lambda x: os.getpid() * x, np.ones(2))
    assert set(np.diag(matrix)) == set(client.run(os.getpid).values())


def test_a_jacobian_refuses_a_random_function_and_moves_states_once(client):
    with pytest.raises(wb.WorkbenchError, match="different result at each call"):
        wb.dask.jacobian(client, lambda x: np.random.default_rng().random() * x, np.ones(2))
    layer, x = wb.nn.BatchNorm(3), rows(4)[0]
    here, there = (wb.nn.StatefulLayer(layer, *wb.nn.setup(0, layer, np.float64)) for _ in "ab")
    assert_close(wb.dask.jacobian(client, there, x), wb.jacobian(here, x))
    assert_close(there.st, here.st)


# Sweeps


class Recorder:
    def __init__(self, on_log=None):
        self.steps, self.on_log = {}, on_log

    def log(self, step, values, *, run):
        self.steps.setdefault(run, []).append(step)
        if self.on_log:
            self.on_log(self)


def rates(*values):
    return {f"lr {lr}": wb.adjust(network(), lr) for lr in values}


def test_a_sweep_equals_its_runs_one_by_one(client):
    states, data, dashboard = (
        rates(0.1, 0.01, 0.001),
        wb.batches(*rows(10), size=4),
        wb.viz.Dashboard(),
    )
    options = {"until": 7, "backend": EAGER, "callbacks": [wb.every(3, wb.Validation([rows(4)]))]}
    runs = wb.dask.sweep(client, squared_error, states, data, dashboard=dashboard, **options)
    assert list(runs) == list(states)
    for name, run in runs.items():
        alone = wb.fit(squared_error, states[name], data, **options)
        assert_close((run.state.parameters, run.history), (alone.state.parameters, alone.history))
        assert (run.status, run.state.step) == ("finished", 7)
        assert f"{name}: step 7, with loss, mean, val_loss, val_mean" in repr(dashboard)
    assert "nan" not in repr(dashboard).lower()


def test_runs_show_together_while_they_go_and_an_interrupt_keeps_them(client):
    interrupts = []

    def once_both_show(recorder):
        if len(recorder.steps) == 2 and not interrupts:
            interrupts.append(1)
            _thread.interrupt_main()

    recorder = Recorder(once_both_show)
    warning = pytest.warns(UserWarning, match="sweep was interrupted")
    with warning, pytest.raises(KeyboardInterrupt) as caught:
        wb.dask.sweep(
            client,
            squared_error,
            rates(0.01, 0.001),
            [rows(4)],
            until=10**9,
            backend=EAGER,
            dashboard=recorder,
        )
    runs = caught.value.runs
    for name, run in runs.items():
        assert run.status == "stopped"
        assert recorder.steps[name] == list(range(1, run.state.step + 1))


def test_runs_cannot_share_a_checkpoint(client, tmp_path):
    states, data = rates(0.1, 0.2), [rows(4)]
    shared = [wb.every(2, wb.Checkpoint(tmp_path / "run"))]
    with pytest.raises(wb.WorkbenchError, match="would both save"):
        wb.dask.sweep(client, squared_error, states, data, callbacks=shared)
    own = {name: [wb.Checkpoint(tmp_path / name)] for name in states}
    wb.dask.sweep(client, squared_error, states, data, backend=EAGER, callbacks=own)
    assert [wb.load(tmp_path / name, like=ts).step for name, ts in states.items()] == [1, 1]


def test_a_failed_run_spares_the_others(client):
    data = {"lr 0.1": [rows(4), wb.tree_map(lambda x: x * np.nan, rows(4))], "lr 0.2": [rows(4)]}
    with pytest.warns(UserWarning, match=r"'lr 0\.1' failed.*NonFiniteLossError"):
        bad, good = wb.dask.sweep(
            client, squared_error, rates(0.1, 0.2), data, backend=EAGER
        ).values()
    assert (bad.status, bad.state.step, good.status) == ("failed", 1, "finished")
    assert isinstance(bad.error, wb.NonFiniteLossError)
    with pytest.raises(ZeroDivisionError):
        wb.dask.sweep(client, lambda *args: 1 / 0, rates(0.1, 0.2), [None])


def test_a_sweep_outlives_a_killed_worker(client, tmp_path):
    def fatal(run):
        if run.state.step == 5:
            die_once(tmp_path / "died")

    recorder, states, options = Recorder(), rates(0.1, 0.01), {"until": 9, "backend": EAGER}
    runs = wb.dask.sweep(
        client, squared_error, states, [rows(4)], callbacks=[fatal], dashboard=recorder, **options
    )
    assert (tmp_path / "died").exists()
    for name, run in runs.items():
        assert recorder.steps[name] == list(range(1, 10))
        assert_close(run.history, wb.fit(squared_error, states[name], [rows(4)], **options).history)
