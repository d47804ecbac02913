import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest

import workbench as wb
from tests.cuda.common import on
from workbench.compiler.cuda import toolkit

ASKING_FOR_A_GPU = [
    lambda: wb.jit(np.sin, device="cuda"),
    lambda: wb.AutoReverse(device="cuda"),
    lambda: wb.AutoForward(compile=True, device="cuda"),
    lambda: wb.to_device(np.ones(2), "cuda"),
]


def message(f, *args):
    with pytest.raises(wb.WorkbenchError) as caught:
        f(*args)
    return type(caught.value), str(caught.value)


@pytest.mark.parametrize("index", [3, -4, 2**40, np.uint64(2**64 - 1)])
def test_a_bad_index_is_reported_as_on_the_cpu(device, index):
    def f(x, rows):
        return wb.scan(lambda total, row: (total + x[row], None), 0.0, rows)[0]

    args = np.ones(3), np.array([1, index, 7], np.result_type(index))
    kind, text = message(on(device, f), *args)
    assert (kind, text) == message(wb.jit(f), *args)
    assert "total + x[row]" in text and str(index) in text


def test_a_plan_serves_again_after_a_bad_index(cupy):
    f = on("cuda", wb.grad(lambda x, rows: np.sum(x[rows])))
    with pytest.raises(IndexError, match="The index 5 is out of range"):
        f(np.ones(3), np.array([0, 5]))
    assert f(np.ones(3), np.array([2, -1])).tolist() == [0, 0, 2]


def test_a_number_that_does_not_fit(device):
    with pytest.raises(ValueError, match="300 does not fit in int8"):
        on(device, lambda x, n: x + n)(np.ones(2, np.int8), 300)


def test_a_failed_factorisation_is_reported_as_on_the_cpu(cupy):
    for f in (lambda a: np.linalg.solve(a, a), lambda a: np.linalg.cholesky(-a)):
        assert message(on("cuda", f), np.ones((2, 2))) == message(wb.jit(f), np.ones((2, 2)))
    assert on("cuda", np.linalg.slogdet)(np.ones((2, 2)))[1] == -np.inf


def test_a_bad_index_comes_before_what_follows_from_it(device):
    with pytest.raises(IndexError, match="The index 9"):
        on(device, lambda a, rows: np.linalg.inv(a[rows]))(np.eye(2), np.array([0, 9]))


def test_the_host_is_warned_of_once(device):
    with pytest.warns(UserWarning, match="gcd has no GPU kernel") as caught:
        for size in (2, 2, 3):
            assert on(device, lambda x: np.gcd(x, 4))(np.full(size, 6)).tolist() == [2] * size
    assert [each.filename for each in caught] == [__file__]


def test_nothing_falls_back_to_the_cpu_in_silence(device):
    with pytest.raises(ValueError, match="compile is False"):
        wb.AutoReverse(device=device)
    backend = wb.AutoReverse(compile=True, device=device)
    with pytest.raises(ValueError, match="cannot run as one plan"):
        wb.SecondOrder(wb.AutoFiniteDiff(), backend)
    assert wb.SecondOrder(wb.AutoForward(), backend).device == device

    inner = wb.jit(np.sin, device=device)
    with warnings.catch_warnings(action="error"):
        assert on(device, wb.grad(inner))(0.0) == 1
    with pytest.warns(UserWarning, match=f"does not run on {device}"):
        assert wb.grad(inner)(0.0) == 1


def test_a_pickled_function_keeps_its_device():
    loaded = pickle.loads(pickle.dumps(wb.jit(np.sin, device="cuda-sim")))
    with pytest.warns(UserWarning, match="does not run on cuda-sim"):
        wb.grad(loaded)(0.0)


@pytest.mark.parametrize("device", ["gpu", "cuda:0", None, ["cuda"]])
def test_an_unknown_device(device):
    with pytest.raises(ValueError, match="There is no device"):
        wb.jit(np.sin, device=device)


@pytest.mark.parametrize("ask", ASKING_FOR_A_GPU)
def test_what_is_missing_is_named_at_once(ask, fake, monkeypatch):
    def failing(status):
        def count():
            raise RuntimeError(status)

        monkeypatch.setattr(fake.cuda.runtime, "getDeviceCount", count)

    failing("cudaErrorInsufficientDriver: CUDA driver version is insufficient")
    assert "needs an NVIDIA driver" in message(ask)[1]
    failing("cudaErrorNoDevice: no CUDA-capable device is detected")
    assert "found no GPU" in message(ask)[1]
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert 'pip install ".[cuda]"' in message(ask)[1]


def test_without_the_extra_there_is_no_ptx(monkeypatch):
    monkeypatch.setattr(toolkit, "_version", lambda name: None)
    with pytest.raises(wb.WorkbenchError, match=r'(?s)numba-cuda.*pip install "\.\[cuda\]"'):
        toolkit.check.__wrapped__()


def test_cpu_users_load_none_of_it_and_the_simulator_needs_no_extra():
    script = """
import os, sys
sys.meta_path[:] = [each for each in sys.meta_path if "NumbaCuda" not in type(each).__name__]
import numpy as np, workbench as wb
assert wb.to_numpy(wb.jit(np.sum)(np.ones(40))) == 40
assert not [name for name in sys.modules if "compiler.cuda" in name or name.startswith("cupy")]
assert wb.jit(np.sum, device="cuda-sim")(np.ones(40)) == 40
import numba.cuda
assert "numba_cuda" not in numba.cuda.__file__
assert not numba.config.ENABLE_CUDASIM and "NUMBA_ENABLE_CUDASIM" not in os.environ
"""
    subprocess.run([sys.executable, "-c", script], check=True)
