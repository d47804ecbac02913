"""Every kind of kernel, compiled to PTX and then by ptxas for an H100. This takes no GPU."""

import importlib.metadata
import math
import re
import subprocess
import types

import numpy as np
import pytest

import workbench as wb
from tests.cuda.common import launches, on
from tests.harness import is_float
from tests.ops.operators import CASES, operator
from workbench.compiler.cuda import toolkit
from workbench.compiler.cuda.launch import SHOWN_FOR
from workbench.core import dialect
from workbench.core.op import Map

pytestmark = pytest.mark.ptx
MAPS = {name for name, op in wb.extend.operators.items() if isinstance(op.kernel, Map)}
#: libdevice reduces a huge angle in float64.
CIRCULAR = {
    name
    for name in MAPS
    if dialect.called(wb.extend.operators[name].kernel.term(np.dtype(float)))
    & {"sin", "cos", "tan"}
}
ON_INTEGERS = "add subtract multiply negative square absolute sign floor_divide remainder power maximum minimum equal less".split()  # fmt: skip
ON_BOOLEANS = "add multiply absolute maximum bitwise_and bitwise_xor logical_not equal less where".split()  # fmt: skip
ON_FLOATS = {name for name in MAPS - {"astype"} if is_float(CASES[name][0].operands[-1])}
ON_INTEGERS = {*ON_INTEGERS, *(MAPS - ON_FLOATS - {"astype", "logical_not"})}


@pytest.fixture
def assemble(tmp_path):
    files = importlib.metadata.files("nvidia-cuda-nvcc")
    ptxas = next(file.locate() for file in files if file.stem == "ptxas")

    def run(f, *args, may_widen=False):
        """Compile the kernels of `f`, and give the kinds of step that they do."""
        kernels = {each.kernel: each for each in launches(f, *args)}.values()
        for each in kernels:
            (tmp_path / "kernel.ptx").write_text(ptx := each.ptx())
            options = ["-arch=sm_90", "--warn-on-spills", "-Werror", "kernel.ptx", "-o", "kernel"]
            done = subprocess.run([ptxas, *options], cwd=tmp_path, capture_output=True, text=True)
            assert not done.returncode, done.stderr + each.source
            # A launch passes one address for each view, and nothing else.
            name = re.escape(toolkit.entry(ptx))
            parameters = re.search(rf"\.entry {name}\((.*?)\)", ptx, re.S)[1]
            assert re.findall(r"\.param \.(\w+)", parameters) == ["u64"] * len(each.views)
            is_wide = any(view.dtype == np.float64 for s in each.steps for view in s.views)
            assert is_wide or may_widen or ".f64" not in ptx, each.source
        return {step.kind for each in kernels for step in each.steps}

    return run


def all_of(names):
    def applied(name, x, y):
        *others, _ = CASES[name][0].operands
        return operator(name, {})(*(x > y if each.dtype == bool else x for each in others), y)

    def f(x, y):
        return [applied(name, x, y) for name in sorted(names)]

    return f


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_map_on_floats(assemble, dtype):
    x = np.ones(1000, dtype)
    assert assemble(all_of(ON_FLOATS - CIRCULAR), x, x) == {"map"}
    assert assemble(all_of(CIRCULAR), x, x, may_widen=True) == {"map"}


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint32, np.int64, np.uint64])
def test_every_map_on_whole_numbers(assemble, dtype):
    x = np.ones(1000, dtype)
    assert assemble(all_of(ON_BOOLEANS if dtype is np.bool_ else ON_INTEGERS), x, x) == {"map"}


def test_casts(assemble):
    dtypes = [np.bool_, np.int8, np.uint64, np.float32]

    def f(x):
        return [x.astype(a).astype(b) for a in dtypes for b in dtypes]

    assert assemble(f, np.ones(9, np.float32)) == {"map"}


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.bool_])
def test_reductions(assemble, dtype):
    def f(x):
        return x[:9].sum(0), x[:100].sum(0), np.max(x, 1), np.min(x)

    assert "fold" in assemble(f, np.ones((1000, 100), dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.uint64, np.bool_])
def test_the_other_kernels(assemble, dtype):
    def f(x, rows):
        y, z = x.copy(), x.copy()
        y[rows] = x[:2]
        np.add.at(z, rows, x[:2])
        lines = [g(x, axis) for g in (np.argmax, operator_along("cumsum")) for axis in (0, 1)]
        return x[rows], y, z, lines, np.convolve(x[0], x[1]), np.searchsorted(x[0], x[1])

    def operator_along(name):
        return lambda x, axis: operator(name, {"axis": axis})(x)

    kinds = assemble(f, np.ones((200, 4), dtype), np.zeros(2, np.uint64 if dtype is np.uint64 else int))  # fmt: skip
    assert kinds >= {"take", "scatter", "scatter_add", "check_index", "argmax", "cumsum", "convolve", "searchsorted"}  # fmt: skip


def test_checks_and_random_numbers(assemble):
    def f(x, n, key):
        return x + n, wb.random.uniform(key, (9,), dtype=np.float32)

    assert "check_bounds" in assemble(f, np.ones(2, np.int8), 3, wb.random.key(0))


def test_a_float32_train_step(assemble):
    model = wb.nn.Chain(wb.nn.Dense(20, 64, np.tanh), wb.nn.Dense(64, 10))
    ps, st = wb.nn.setup(0, model)

    def step(state, ps, x, labels):
        grads = wb.grad(lambda ps: wb.nn.cross_entropy(model(x, ps, st)[0], labels))(ps)
        return wb.optim.update(state, ps, grads)

    data = np.ones((4096, 20), np.float32), np.ones(4096, int)
    assert assemble(step, wb.optim.setup(wb.optim.Adam(), ps), ps, *data) >= {"map", "fold"}


def test_scalar_functions_of_the_users(assemble, monkeypatch):
    from numba import cuda
    from numba.cuda import dispatcher

    def elu(x):
        return x if x > 0 else math.expm1(x)

    def listing(x):
        return np.linspace(0.0, x, 3).sum()

    if not cuda.is_available():
        with pytest.raises(
            wb.WorkbenchError, match="needs a GPU to compile the scalar function elu"
        ):
            assemble(wb.elementwise(elu, np.exp), np.ones(3))
    # Numba asks the GPU for nothing but its compute capability.
    gpu = types.SimpleNamespace(compute_capability=SHOWN_FOR)
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: gpu)
    monkeypatch.setattr(cuda, "is_available", lambda: True)
    assert assemble(wb.elementwise(elu, np.exp), np.ones(3)) == {"map"}
    (kernel,) = launches(wb.elementwise(listing, np.exp), np.ones(3))
    with pytest.raises(wb.WorkbenchError, match="cannot compile the scalar function listing"):
        kernel.ptx()


def test_a_numpy_that_numba_cuda_cannot_use_is_named(monkeypatch):
    monkeypatch.setattr(np, "__version__", "2.5.1")
    with pytest.raises(wb.WorkbenchError, match=r"(?s)NumPy 2\.5\.1.*numpy<2\.5"):
        toolkit.check.__wrapped__()


def test_ptx_is_kept_on_disk_and_the_simulator_goes_on(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path))
    (each,) = launches(np.exp, np.ones(3))
    first = toolkit.ptx.__wrapped__(each.kernel, SHOWN_FOR)
    assert len(list(tmp_path.glob("*.ptx"))) == 1
    monkeypatch.setattr(toolkit, "_compiled", None)
    assert toolkit.ptx.__wrapped__(each.kernel, SHOWN_FOR) == first
    assert on("cuda-sim", np.exp)(np.zeros(3)).tolist() == [1, 1, 1]


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_numbers(assemble, dtype):
    def f(z, rows):
        w = np.where(z != z[0], z * z.conj() - complex(np.inf, 2), -z)[rows] + z.real[rows]
        return np.sum(np.cumsum(w, 0).imag ** 2) + np.sum(w.astype(complex)).real + np.any(w)

    args = np.ones((9, 200), dtype), np.zeros(5, int)
    found = assemble(wb.value_and_grad(f), *args, may_widen=True)
    assert found >= {"map", "fold", "take", "scatter_add", "cumsum"}
