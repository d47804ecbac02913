"""Every declared operator goes through the harness. One without a case fails here."""

import importlib
import pathlib

import pytest

from tests import harness
from tests.ops.cases import CASES
from workbench.core.interpreter import OPS, Tracer
from workbench.numpy._convert import unbox
from workbench.numpy._traced import box

for path in sorted(pathlib.Path(__file__).parent.glob("cases_*.py")):
    importlib.import_module(f"tests.ops.{path.stem}")


def test_every_operator_has_a_case():
    assert CASES.keys() == OPS.keys()


@pytest.mark.parametrize(
    ("name", "case"),
    [
        pytest.param(name, case, id=f"{name}-{i}")
        for name, cases in CASES.items()
        for i, case in enumerate(cases)
    ],
)
def test_operator(name, case):
    def f(*operands):
        result = OPS[name](*map(unbox, operands), **case.params)
        return box(result) if isinstance(result, Tracer) else result

    harness.check(f, *case.operands, reference=case.reference)
