"""Every operator's cases, and random programs, in the simulator and on a GPU."""

import pathlib
import re

import numpy as np
import pytest

import workbench as wb
from tests import harness
from tests.compiler import programs
from tests.cuda.common import check, kinds, on
from tests.ops.operators import EVERY_CASE, operator
from workbench.compiler.cuda.library import ROUTINES
from workbench.core import dialect
from workbench.core.op import CallImpl, Map

pytestmark = pytest.mark.filterwarnings("ignore:.* has no GPU kernel")
#: cuSOLVER may give their vectors other signs than LAPACK does.
UP_TO_SIGNS = ("qr", "eigh", "svd")


@pytest.mark.parametrize(("name", "case"), EVERY_CASE.values(), ids=EVERY_CASE)
def test_operator(device, name, case):
    exact = operator(name, case.params)
    unsigned = np.square if name in UP_TO_SIGNS and device == "cuda" else lambda y: y
    args = case.operands
    singles = [harness.single(x) if harness.is_float(x) else x for x in args]
    # With the examples last, kernels meet operands that are not contiguous.
    batch = [np.stack([x, 0.97 * x if harness.is_float(x) else np.flip(x)], -1) for x in args]
    places = tuple(i for i, x in enumerate(args) if harness.is_float(x))

    def f(*args):
        return unsigned(exact(*args))

    def derived(args, batch):
        gradient = (
            wb.grad(lambda *xs: np.sum(np.sin(1.0 * f(*xs))).real, places)(*args) if places else ()
        )
        return gradient, wb.vmap(f, -1)(*batch)

    values = on(device, lambda args, singles: (f(*args), f(*singles)))(args, singles)
    harness.assert_same(values, [unsigned(case.reference(*each)) for each in (args, singles)])
    check(device, derived, args, batch, tolerance=1e-9)


def test_the_library_calls_suit_cupy(fake):
    names = {op.name for op in ROUTINES} | {"matmul", "scatter_add", "gcd"}
    for name, case in EVERY_CASE.values():
        if name in names:
            got = on("cuda", operator(name, case.params))(*case.operands)
            harness.assert_same(got, case.reference(*case.operands))


def test_what_goes_through_the_host():
    found = set()
    for name, case in EVERY_CASE.values():
        is_real = not any(map(np.iscomplexobj, case.operands)) or name.endswith("fftn")
        if is_real and "host" in kinds(operator(name, case.params), *case.operands):
            found.add(name)
    manual = (pathlib.Path(__file__).parents[2] / "docs" / "cuda.md").read_text()
    section = manual.partition("## Through the host")[2].partition("\n## ")[0]
    rows = [line.split("|")[1] for line in section.splitlines() if line.startswith("|")]
    assert found == set(re.findall(r"`(\w+)`", " ".join(rows)))
    for op in map(wb.extend.operators.get, found):
        if type(op.kernel) is Map:
            assert dialect.called(op.kernel.term(np.dtype(float))) & dialect.SCIPY_FUNCTIONS.keys()
        else:
            assert type(op.kernel) is CallImpl or op.kernel is op.decomposition is None
    assert found.isdisjoint(re.findall(r"`(\w+)`", manual.partition("## Through the host")[0]))


@pytest.mark.parametrize("seed", range(24))
def test_random_programs(device, seed, monkeypatch):
    monkeypatch.setattr(programs, "SIZES", (1, 2, 3, 5))
    monkeypatch.setattr(programs, "ROWS", (1, 2, 3, 7, 35))
    f, args = programs.program(seed)
    kept, tolerance = [x.copy() for x in args], 1e-9 if args[0].dtype == np.float64 else 2e-4
    for got, want in zip(*map(wb.tree_leaves, (on(device, f)(*args), f(*args))), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        scale = 1e-2 + np.max(np.abs(want), initial=0)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)
    assert all(map(np.array_equal, args, kept))
