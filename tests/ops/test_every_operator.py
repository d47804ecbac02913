"""Every declared operator goes through the harness. One without a case fails here."""

import pytest

import workbench as wb
from tests import harness
from tests.ops.operators import CASES, EVERY_CASE, operator


def test_every_operator_has_a_case():
    assert CASES.keys() == wb.extend.operators.keys()


@pytest.mark.parametrize(("name", "case"), EVERY_CASE.values(), ids=EVERY_CASE)
def test_operator(name, case):
    harness.check(operator(name, case.params), *case.operands, reference=case.reference)


@pytest.mark.parametrize(
    "name", [name for name in CASES if wb.extend.operators[name].decomposition]
)
def test_decomposition(name):
    for case in CASES[name]:
        graph, arrays, _ = wb.extend.stage(operator(name, case.params), *case.operands)
        decomposed = wb.extend.decompose(*graph.nodes)
        harness.assert_same(decomposed.replay(arrays), case.reference(*case.operands))
