import numpy as np
import pytest

import workbench as wb


@pytest.fixture(params=[False, True], ids=["eager", "compiled"])
def backend(request):
    return wb.AutoReverse(compile=request.param)


@pytest.fixture
def objective():
    def squared_error(model, ps, st, data):
        y, st = model(data[0], ps, st)
        return wb.nn.mse(y, data[1]), st, {"largest": np.max(y)}

    return squared_error


@pytest.fixture
def line():
    """y = 3x. Each step on `point` leaves 0.6 of the error, so step n has loss 4 * 0.36ⁿ."""
    ps = {"weight": np.array([[3.0]]), "bias": np.zeros(1)}
    return wb.TrainState(wb.nn.Dense(1, 1), ps, {}, wb.optim.Descent(0.1))


@pytest.fixture
def point():
    return np.ones((1, 1)), np.ones((1, 1))


@pytest.fixture
def network():
    model = wb.nn.Chain(wb.nn.Dense(2, 4, np.tanh), wb.nn.Dense(4, 1))
    return wb.TrainState(model, *wb.nn.setup(0, model), wb.optim.Adam(0.05))


@pytest.fixture
def cloud():
    """Ten float64 rows in batches of 4, 4 and 2."""
    x = np.random.default_rng(0).normal(size=(10, 2))
    return wb.batches(x, x[:, :1] * x[:, 1:], size=4)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"
