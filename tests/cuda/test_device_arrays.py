"""device="cuda" from end to end, with arrays that are not NumPy's."""

import numpy as np
import pytest

import workbench as wb
from tests.harness import assert_same, normal
from tests.viz.page import send, synced

CPU = wb.AutoReverse(compile=True)
MODEL = wb.nn.Chain(wb.nn.Dense(3, 4, np.tanh), wb.nn.Dropout(0.25), wb.nn.Dense(4, 2))
X, LABELS = normal(12, 3).astype(np.float32), np.arange(12) % 2


def gpu():
    return wb.AutoReverse(compile=True, device="cuda")


def objective(model, ps, st, batch):
    y, st = model(batch[0], ps, st)
    return wb.nn.cross_entropy(y, batch[1]), st, {"top": np.max(y)}


def start(rule=None):
    return wb.TrainState(MODEL, *wb.nn.setup(0, MODEL), rule or wb.optim.Adam(0.01))


def assert_same_state(got, want):
    assert got.step == want.step
    for part in ("parameters", "optimizer_state"):
        assert_same(wb.to_numpy(getattr(got, part)), getattr(want, part), 1e-4)


def all_on(cupy, tree):
    return all(type(leaf) is cupy.ndarray for leaf in wb.tree_leaves(tree))


class Exported:
    """An array that has DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_one_plan_takes_every_kind_of_array(cupy):
    f, x = wb.jit(lambda x, c: {"y": x * c, "total": x.sum()}, device="cuda"), normal(2, 3)
    there = cupy.asarray(np.asfortranarray(x))
    for given in (x, np.asfortranarray(x), there, Exported(x), Exported(there), x):
        result = f(given, wb.Const(given))
        assert all_on(cupy, result)
        assert_same(wb.to_numpy(result), {"y": x * x, "total": x.sum()})
    assert f.explain() == "Trace 1: the first call."
    f(cupy.asarray(x[0]), wb.Const(2))
    assert "to float64[3]" in f.explain()


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
def test_dlpack_on_the_host(device):
    f = wb.jit(np.negative, device=device)
    assert [f(Exported(np.full(1, n))).item() for n in (1.0, 2.0)] == [-1, -2]


def test_arrays_stay_between_calls(fake):
    f = wb.jit(lambda x: x + np.arange(50.0), device="cuda")
    x = f(np.zeros(50))
    fake.traffic.clear()
    x = f(f(x))
    assert fake.traffic == {"launches": 2}
    assert_same(wb.to_numpy(x), 3 * np.arange(50.0))


def test_trees_move_whole(cupy):
    w = normal(2)
    tree = {
        "b": w,
        "a": w,
        "fixed": wb.Const([np.arange(2)]),
        "rate": 0.5,
        "names": np.array(["x"]),
    }
    there = wb.to_device(tree, "cuda")
    assert there["a"] is there["b"] and list(there) == list(tree) and there["rate"] == 0.5
    assert all_on(cupy, [there["a"], there["fixed"].value])
    assert wb.to_device(there, "cuda")["a"] is there["a"]
    for back in (wb.to_numpy(there), wb.to_device(there, "cpu")):
        assert back["a"] is back["b"] and back["names"] is tree["names"]
        assert_same([back["a"], back["fixed"].value], [w, np.arange(2)])


def test_the_cpu_refuses_arrays_on_the_gpu(cupy):
    for f in (wb.jit(np.sum), wb.grad(np.sum)):
        with pytest.raises(TypeError, match=r"wb\.to_numpy"):
            f(cupy.asarray(np.ones(2)))


def test_calls_at_a_point(cupy):
    def f(x):
        return np.sum(np.sin(x) * x[::-1])

    x = normal(3)
    for call in (wb.gradient, wb.jacobian, wb.hessian, wb.diaghessian):
        for given in (x, cupy.asarray(x)) if call in (wb.gradient, wb.jacobian) else (x,):
            got = call(f, given, backend=gpu())
            assert all_on(cupy, got)
            assert_same(wb.to_numpy(got), call(f, x))
    assert_same(
        wb.to_numpy(wb.hvp(f, *wb.to_device([x, x], "cuda"), backend=gpu())), wb.hvp(f, x, x)
    )


def test_a_train_step(device):
    def step(backend):
        return wb.single_train_step(backend, objective, (X, LABELS), start())

    *got, ts = step(wb.AutoReverse(compile=True, device=device))
    *want, expected = step(CPU)
    assert_same(wb.to_numpy(got), want, 1e-4)
    assert_same_state(ts, expected)


@pytest.mark.parametrize("style", ["whole", "in place", "halves", "halves in place"])
def test_loops_written_by_hand(cupy, style):
    def trained(backend, ts):
        for _ in range(2):
            if "halves" in style:
                grads, loss, _, ts = wb.compute_gradients(backend, objective, (X, LABELS), ts)
                ts = (wb.apply_gradients_ if "place" in style else wb.apply_gradients)(ts, grads)
            else:
                step = wb.single_train_step_ if "place" in style else wb.single_train_step
                _, loss, _, ts = step(backend, objective, (X, LABELS), ts)
            assert type(loss) is np.float32
        return ts

    want, first = trained(CPU, start()), wb.to_device(start(), "cuda")
    got = trained(gpu(), first)
    assert all_on(cupy, got.parameters)
    assert (got.parameters[0]["weight"] is first.parameters[0]["weight"]) == (style == "in place")
    assert "parameters: 26" in repr(got)
    assert_same_state(got, want)
    assert_same_state(trained(gpu(), start()), want)


def test_ties_numbers_and_frozen_arrays(cupy):
    def objective(model, ps, st, x):
        return np.sum((ps["a"] * x + ps["b"] * ps["c"] + ps["frozen"]) ** 2), st, {}

    def trained(backend, w):
        ps = {"a": w, "b": w, "c": 0.5, "frozen": np.ones(2)}
        ts = wb.TrainState(None, ps, {}, wb.optim.Chain(wb.optim.ClipNorm(1.0), wb.optim.Adam(0.1)))
        wb.optim.freeze_(ts.optimizer_state["frozen"])
        for _ in range(2):
            ts = wb.single_train_step(backend, objective, normal(2), ts)[-1]
        return ts

    got = trained(gpu(), cupy.asarray(np.ones(2)))
    assert got.parameters["a"] is got.parameters["b"] and type(got.parameters["c"]) is float
    assert all_on(cupy, got.parameters["frozen"])
    assert_same_state(got, trained(CPU, np.ones(2)))


def test_fit_with_callbacks_checkpoints_and_a_dashboard(cupy, tmp_path):
    def fitted(backend, x, path):
        dashboard = wb.viz.Dashboard()
        validation, stopping = wb.Validation([(X, LABELS)]), wb.EarlyStopping(patience=9)
        callbacks = [validation, stopping, wb.Checkpoint(path), dashboard]
        data = wb.batches(x, LABELS, size=6)
        run = wb.fit(objective, start(), data, backend=backend, callbacks=callbacks)
        return run, stopping.best_state, dashboard

    run, best, dashboard = fitted(gpu(), cupy.asarray(X), tmp_path / "gpu")
    want, want_best, want_dashboard = fitted(CPU, X, tmp_path / "cpu")
    assert list(run.history) == ["step", "loss", "top", "val_loss", "val_top"]
    assert_same(run.history, want.history, 1e-4)
    assert all(type(leaf) is np.ndarray for leaf in wb.tree_leaves(run.state.parameters))
    wb.save(tmp_path / "run", run)
    loaded = [wb.load(tmp_path / name, wb.to_device(start(), "cuda")) for name in ("gpu", "run")]
    for state in (run.state, *loaded):
        assert_same_state(state, want.state)
    assert_same_state(best, want_best)
    assert repr(dashboard) == repr(want_dashboard)
    assert layer_names(dashboard)[0] == layer_names(want_dashboard)[1] != []


def layer_names(dashboard):
    """Those in the charts of gradient norms and of update sizes."""
    send(dashboard)
    (run,) = synced(dashboard)["runs"]
    return [[line["label"] for line in chart["lines"]] for chart in run["diagnostics"][:2]]


def test_a_dashboard_takes_what_a_plan_gives(cupy):
    dashboard, ts = wb.viz.Dashboard(), start()
    for step in range(2):
        grads, loss, _, ts = wb.single_train_step(gpu(), objective, (X, LABELS), ts)
        dashboard.log(step, {"loss": cupy.asarray(loss)}, state=ts, grads=grads)
    assert list(map(len, layer_names(dashboard))) == [2, 2]


def test_a_model_is_loaded_in_place(cupy, tmp_path):
    layer = wb.nn.Dense(2, 2)
    model = wb.nn.StatefulLayer(layer, *wb.to_device(wb.nn.setup(0, layer), "cuda"))
    weight, other = model.ps["weight"], wb.nn.StatefulLayer(layer, *wb.nn.setup(1, layer))
    wb.load_state_(model, wb.state(other))
    assert model.ps["weight"] is weight
    assert_same(wb.state(model), wb.state(other))


def test_only_the_batch_and_numbers_travel_in_fit(fake):
    def objective(model, ps, st, x):
        return np.sum((ps["w"] * ps["frozen"] - x[0]) ** 2), st, {}

    ts = wb.TrainState(None, {"w": np.ones(200), "frozen": np.ones(200)}, {}, wb.optim.Adam())
    wb.optim.freeze_(ts.optimizer_state["frozen"])
    seen = []
    callback = lambda run: seen.append(fake.traffic.copy())  # noqa: E731
    run = wb.fit(objective, ts, [np.ones(1)] * 3, backend=gpu(), callbacks=[callback])
    assert run.explain() == "Trace 1: the first call."
    step = seen[2] - seen[1]
    assert (
        step["launches"] and step["up"] < 100 and step["down"] == 3 * 8
    )  # The loss, and two checks for NaN.


def test_the_finite_check(cupy):
    def objective(model, ps, st, x):
        return np.sum(np.sqrt(ps["w"] - 0.75 * (1 - x))), st, {}

    ts = wb.TrainState(None, {"w": np.ones(2)}, {}, wb.optim.Descent(0.5))
    data, dashboard = wb.to_device([np.ones(2), np.zeros(2)], "cuda"), wb.viz.Dashboard()
    with pytest.raises(wb.NonFiniteLossError, match=r"gradient of ps\['w'\]") as caught:
        wb.fit(objective, ts, data, backend=gpu(), callbacks=[dashboard])
    assert caught.value.state.parameters["w"].tolist() == [0.75, 0.75]
    assert "It arose at sqrt" in repr(dashboard)


def test_a_bad_label_is_explained(cupy):
    with pytest.raises(IndexError, match="label"):
        wb.single_train_step(gpu(), objective, wb.to_device((X, LABELS + 5), "cuda"), start())


def test_the_last_state_survives_running_out_of_memory(fake, monkeypatch):
    def data(step):
        if step == 2:
            monkeypatch.setattr(fake, "limit", 0)
        return X, LABELS

    with pytest.raises(MemoryError, match="The GPU ran out of memory") as caught:
        wb.fit(objective, start(), data, until=5, backend=gpu())
    assert isinstance(caught.value, wb.WorkbenchError)
    assert_same_state(caught.value.state, wb.fit(objective, start(), data, until=2).state)


@pytest.mark.gpu
def test_more_than_a_gpu_holds():
    f, x = wb.jit(lambda x: x[:, None] * x, device="cuda"), np.ones(2**20)
    with pytest.raises(MemoryError, match="The GPU ran out of memory"):
        f(x)
    assert wb.to_numpy(f(x[:2])).sum() == 4


class Pinned(Exported):
    def __dlpack_device__(self):
        return 3, 0

    def __dlpack__(self, dl_device=None, **options):
        if dl_device or options.get("stream"):  # As PyTorch does.
            raise BufferError
        return super().__dlpack__(**options)


@pytest.mark.parametrize("device", ["cpu", "cuda-sim", "cuda"])
def test_pinned_memory_is_the_hosts(fake, device):
    x = normal(3)
    assert_same(wb.to_numpy(wb.jit(np.negative, device=device)(Pinned(x))), -x)
    assert_same(wb.to_numpy(wb.to_device(Pinned(x), device)), x)
