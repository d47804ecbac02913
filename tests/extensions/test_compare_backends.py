import math
import sys

import numpy as np
import pytest

import workbench as wb
from workbench import nn

OURS = ["AutoReverse()", "AutoReverse(compile=True)", "AutoForward()", "AutoFiniteDiff()"]
X = np.array([1.0, 2.0])


@pytest.fixture
def no_peers(monkeypatch):
    for module in ("workbench_jax", "workbench_torch"):
        monkeypatch.setitem(sys.modules, module, None)


class Scaled(wb.Backend):
    def __init__(self, factor):
        self.factor = factor

    def jacobian(self, f, *args):
        return tuple(self.factor * j for j in wb.jacobian(f, *args))


def cubes(x):
    return np.sum(x**3)


@pytest.mark.usefixtures("no_peers")
@pytest.mark.parametrize(
    ("f", "args"),
    [(cubes, (X,)), (np.cumsum, (X,)), (lambda p, s: cubes(p["x"]) * s, ({"x": X, "n": "a"}, 2))],
)
def test_each_installed_backend_has_a_row(f, args):
    table = wb.compare_backends(f, *args)
    assert [row.backend for row in table] == OURS
    assert all(row.disagreement < 1e-8 and row.seconds > 0 < row.first_seconds for row in table)
    assert [line.split()[0] for line in repr(table).splitlines()] == ["backend", *OURS]


@pytest.mark.peers
def test_the_peers_have_rows():
    table = wb.compare_backends(cubes, X)
    assert [row.backend for row in table] == [*OURS, "AutoJax()", "AutoTorch()"]
    assert all(row.disagreement < 1e-14 for row in table[-2:])


def test_disagreement_is_relative_to_the_first():
    table = wb.compare_backends(cubes, X, backends=[wb.AutoForward(), Scaled(1.5), Scaled(np.nan)])
    assert [row.disagreement for row in table] == [0, 0.5, math.inf]


def test_params_are_compared():
    p = wb.Param(X.copy())
    table = wb.compare_backends(
        lambda: cubes(p), wb.Params([p]), backends=[wb.AutoReverse(), Scaled(2)]
    )
    assert table[1].disagreement == 1


@pytest.mark.usefixtures("no_peers")
def test_a_backend_that_fails_says_why():
    table = wb.compare_backends(lambda x: x * math.exp(wb.stop_gradient(x)), 2.0)
    assert "ConcreteValueError" in table[1].note
    assert math.isnan(table[1].disagreement)
    assert table[2].disagreement == 0
    assert table._repr_html_().count("<tr>") == 5


@pytest.mark.usefixtures("no_peers")
def test_a_pass_for_each_of_many_numbers_is_not_waited_for():
    table = wb.compare_backends(cubes, np.ones(5000))
    assert ["5,000" in row.note for row in table] == [False, False, True, True]


def test_states_stay_as_they_were():
    layer = nn.Chain(nn.BatchNorm(2), nn.Dropout(0.5))
    model = nn.StatefulLayer(layer, *nn.setup(0, layer, "f8"))
    before, x = model.st, np.arange(12.0).reshape(6, 2) ** 2
    backends = [wb.AutoReverse(), wb.AutoForward()]
    assert (
        wb.compare_backends(lambda m: cubes(m(x)), model, backends=backends)[1].disagreement < 1e-12
    )
    np.testing.assert_equal(model.st[0], before[0])


@pytest.mark.parametrize(
    ("args", "backends", "message"),
    [
        ((), None, "no point"),
        ((X,), [], "empty"),
        ((X,), wb.AutoReverse(), "list"),
        ((X,), [wb.AutoReverse], "instance"),
    ],
)
def test_bad_input(args, backends, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.compare_backends(cubes, *args, backends=backends)
