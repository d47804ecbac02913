"""Uses an installed Workbench, in an empty folder. .ci/install says which part to run."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

import workbench as wb

TREE = Path(__file__).parents[1]
COMMAND = Path(sys.prefix, "bin", "workbench")


def bell(x):
    return np.exp(-(x**2))


def nested_derivative():
    xs = np.linspace(-3, 3, 61)
    curvature = wb.vmap(wb.grad(wb.grad(bell)))
    for function in (curvature, wb.jit(curvature)):
        np.testing.assert_allclose(function(xs), (4 * xs**2 - 2) * bell(xs), rtol=1e-11)


def train(*callbacks):
    """A compiled `fit` must find the weights that made the data, and a file must keep them."""
    x = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    y = x @ np.float32([[1], [-2], [3]])

    def objective(model, ps, st, batch):
        guess, st = model(batch[0], ps, st)
        return np.mean((guess - batch[1]) ** 2), st, {}

    model = wb.nn.Dense(3, 1)
    untrained = wb.TrainState(model, *wb.nn.setup(0, model), wb.optim.Adam(0.05))
    batches = wb.batches(x, y, size=50)
    compiled = wb.AutoReverse(compile=True)
    run = wb.fit(objective, untrained, batches, until=600, backend=compiled, callbacks=callbacks)
    wb.save("state.safetensors", run.state)
    ts = wb.load("state.safetensors", untrained)
    np.testing.assert_allclose(model(x, ts.parameters, ts.states)[0], y, atol=1e-3)


def a_file_without_arrays():
    """Early releases of safetensors write a broken header for one."""
    wb.save("plain.safetensors", {"rate": 0.5})
    assert wb.load("plain.safetensors", {"rate": 0.0}) == {"rate": 0.5}


def bare():
    nested_derivative()
    train()
    with np.testing.assert_raises_regex(wb.WorkbenchError, r'pip install "\.\[lab\]"'):
        wb.viz.tape(bell, 0.5)
    refused = subprocess.run([COMMAND, "lab"], capture_output=True, text=True)
    (line,) = refused.stderr.splitlines()
    assert refused.returncode == 1 and "Install the lab extra" in line, line
    report = subprocess.check_output([COMMAND, "doctor"], text=True)
    assert "lab extra not installed" in " ".join(report.split()), report


def views():
    train(dashboard := wb.viz.Dashboard())
    assert "600" in str(dashboard), str(dashboard)
    dashboard.save("dashboard.png")
    tape = wb.viz.tape(wb.grad(bell), 0.5)
    tape.save("tape.png")
    assert "exp" in str(tape), str(tape)
    for name in ("dashboard.png", "tape.png"):
        picture = Path(name).read_bytes()
        assert picture.startswith(b"\x89PNG") and len(picture) > 5000, name
    # The other views' scripts and styles must have come too.
    installed, source = Path(wb.__file__).parent / "viz", TREE / "workbench" / "viz"
    for path in source.rglob("*.*"):
        assert (installed / path.relative_to(source)).exists(), path


def serves_the_tour():
    serving = runpy.run_path(str(TREE / "tests" / "cli" / "session.py"))["serving"]
    with serving([COMMAND, "lab"], Path.cwd()) as session:
        assert session.first_page() == "/lab/tree/01_tour.ipynb"
        assert session.api("contents/01_tour.ipynb")["content"]["cells"]
        code = "import workbench as wb; print(wb.__file__, wb.grad(lambda x: x**3)(2.0))"
        assert session.printed_by(code) == f"{wb.__file__} 12.0\n"
        assert session.stop() == 0
    copies = {path.name: path.read_bytes() for path in Path("workbench-course").iterdir()}
    course = {path.name: path.read_bytes() for path in TREE.glob("notebooks/[!.]*.ipynb")}
    assert copies == course, sorted(copies)


def lab():
    nested_derivative()
    a_file_without_arrays()
    views()
    subprocess.run([COMMAND, "doctor"], check=True)
    serves_the_tour()


def extensions():
    from distributed import Client

    (slope,) = wb.gradient(lambda x: np.sum(bell(x)), np.float32([0.5]), backend=wb.AutoJax())
    np.testing.assert_allclose(slope, [-bell(0.5)], rtol=1e-6)
    with wb.dask.local_cluster(1) as cluster, Client(cluster) as client:
        (matrix,) = wb.dask.jacobian(client, np.cumsum, np.ones(3))
    np.testing.assert_array_equal(matrix, np.tri(3))


if __name__ == "__main__":
    assert Path(wb.__file__).is_relative_to(sys.prefix), wb.__file__
    {"bare": bare, "lab": lab, "extensions": extensions}[sys.argv[1]]()
