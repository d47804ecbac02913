"""workbench_dask with what a notebook defines, and with no Dask at all."""

import subprocess
import sys

import pytest

CELLS = [
    """
import dataclasses
import numpy as np
import workbench as wb
from distributed import Client

cluster = wb.dask.local_cluster(2)
client = Client(cluster)
gain = 1.0

@dataclasses.dataclass
class Weights:
    w: np.ndarray

@wb.custom_vjp
def bent(x):
    return np.tanh(x)

bent.defvjp(lambda x: (np.tanh(x), x), lambda x, g: (g / np.cosh(x) ** 2,))

class Scale(wb.nn.Layer):
    def __init__(self, size):
        self.size = size

    def init(self, rng, dtype):
        return Weights(np.ones(self.size)), {}

    def __call__(self, x, ps, st):
        return gain * bent(x * ps.w), st

def objective(model, ps, st, x):
    y, st = model(x, ps, st)
    return np.mean((y - 0.5) ** 2), st, {}

model, x = Scale(2), np.arange(14.0).reshape(7, 2) / 10
ts = wb.TrainState(model, *wb.nn.setup(0, model), wb.optim.Descent(0.1))
backend, method = wb.dask.DataParallel(client), Scale.__call__

def compare():
    want = wb.fit(objective, ts, [x], epochs=3, backend=wb.AutoReverse()).state.parameters
    parallel = wb.fit(objective, ts, [x], epochs=3, backend=backend)
    swept = wb.dask.sweep(client, objective, {"a": ts}, [x], epochs=3)["a"]
    for run in parallel, swept:
        assert type(run.state.parameters) is Weights
        np.testing.assert_allclose(run.state.parameters.w, want.w, rtol=1e-12)
    f = lambda ps: model(x, ps, {})[0]
    np.testing.assert_allclose(wb.dask.jacobian(client, f, want)[0].w, wb.jacobian(f, want)[0].w)
    assert Scale.__call__ is method
    return want.w
""",
    "first = compare()",
    "gain = 2.0",
    "assert not np.allclose(compare(), first)",
    "client.close(); cluster.close()",
]


@pytest.mark.peers
def test_functions_and_classes_from_cells_of_a_real_kernel():
    from jupyter_client.manager import run_kernel

    with run_kernel(startup_timeout=300) as kernel:
        for cell in CELLS:
            reply = kernel.execute_interactive(cell, output_hook=lambda message: None)["content"]
            assert reply["status"] == "ok", "\n".join(reply["traceback"])


def test_without_dask_it_says_what_to_install():
    code = "import sys; sys.modules['distributed'] = None; import workbench as wb; wb.dask"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[dask]"' in result.stderr
