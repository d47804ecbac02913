import workbench as wb
from tests.harness import assert_same
from workbench.compiler.cuda.launch import Launch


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
    (entry,) = compiled._plans.entries.values()
    return entry.plan


def launches(f, *args):
    return [each for each in plan_of(f, *args).kernels() if type(each) is Launch]
