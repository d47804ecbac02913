"""Every operator's cases, from all the files ``cases*.py``, for the tests that go through them."""

import importlib
import pathlib

import workbench as wb
from tests.ops.cases import CASES
from workbench.core.interpreter import Tracer
from workbench.numpy._convert import unbox
from workbench.numpy._traced import box

for path in sorted(pathlib.Path(__file__).parent.glob("cases_*.py")):
    importlib.import_module(f"tests.ops.{path.stem}")

EVERY_CASE = {f"{name}-{i}": (name, case) for name in CASES for i, case in enumerate(CASES[name])}


def operator(name, params):
    """The operator as a function of the arrays that users hold."""
    op = wb.extend.operators[name]

    def f(*operands):
        result = op(*map(unbox, operands), **params)
        return box(result) if isinstance(result, Tracer) else result

    return f
