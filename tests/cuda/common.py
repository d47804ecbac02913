import workbench as wb
from tests.harness import assert_same
from workbench.compiler.program import every_item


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
    return plan_of(f, *args).launches


def kinds(f, *args):
    """For each launch and each call of a library or the host, the kind of its last step."""
    items = [item for item in every_item(plan_of(f, *args).steps) if not item.bodies]
    return [getattr(item, "steps", [item])[-1].kind for item in items]
