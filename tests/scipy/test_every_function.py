"""Every function of `workbench.scipy` goes through the harness. One without a case fails here."""

import functools
import importlib
import pathlib

import pytest
import scipy

import workbench.scipy
from tests import harness
from tests.scipy.common import member
from workbench.scipy._dispatch import RULES, STAND_INS

CASES = [
    case
    for path in sorted(pathlib.Path(__file__).parent.glob("cases_*.py"))
    for case in importlib.import_module(f"tests.scipy.{path.stem}").CASES
]


def test_every_function_has_a_case():
    for name in scipy.submodules:
        if importlib.util.find_spec(f"workbench.scipy._{name}"):
            getattr(workbench.scipy, name)
    # "stats.norm.logpdf" is a case of "stats.norm" too.
    names = {name.rsplit(".", cut)[0] for name, _, _ in CASES for cut in (0, 1)}
    tested = [member(scipy, name) for name in names]
    assert not [x for x in (*RULES, *STAND_INS) if not any(x is each for each in tested)]


@pytest.mark.parametrize(
    ("program", "args"), [pytest.param(f, args, id=name) for name, f, args in CASES]
)
def test_function(program, args):
    ours, theirs = (functools.partial(program, sp) for sp in (workbench.scipy, scipy))
    harness.check(ours, *args, reference=theirs)
