import importlib
import pathlib

import workbench as wb
from tests.harness import assert_same
from tests.ops.cases import CASES
from workbench.compiler.cuda.launch import Launch
from workbench.core.interpreter import OPS, Tracer
from workbench.numpy._convert import unbox
from workbench.numpy._traced import box

for path in sorted((pathlib.Path(__file__).parents[1] / "ops").glob("cases_*.py")):
    importlib.import_module(f"tests.ops.{path.stem}")

EVERY_CASE = {f"{name}-{i}": (name, case) for name in CASES for i, case in enumerate(CASES[name])}


def operator(name, params):
    op = OPS[name]

    def f(*operands):
        result = op(*map(unbox, operands), **params)
        return box(result) if isinstance(result, Tracer) else result

    return f


def on(device, f):
    """`f` compiled for a device, with results on the host."""
    compiled = wb.jit(f, device=device)
    return lambda *args: wb.to_numpy(compiled(*args))


def check(device, f, *args, tolerance=None):
    assert_same(on(device, f)(*args), f(*args), tolerance)


def plan_of(f, *args):
    """Shapes may be as large as a GPU's, since nothing is run."""
    compiled = wb.jit(f, device="cuda-sim")
    compiled.optimize(*args)
    (entry,) = compiled._traces.entries.values()
    return entry.plan


def launches(f, *args):
    return [each for each in plan_of(f, *args).kernels() if type(each) is Launch]
