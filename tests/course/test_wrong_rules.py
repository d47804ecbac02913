"""A notebook's own checks must notice a wrong derivative, even if its outputs were saved anew."""

from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pytest

import workbench as wb

COURSE = sorted(Path(__file__).parents[2].glob("notebooks/*.ipynb"))
#: For each notebook, an operator that it differentiates.
BROKEN = "exp sin sum power tanh tanh log matmul tanh exp sin cos hypot log_ndtr sin exp".split()
NEEDS_PEERS = {"12_backends_and_dask": pytest.mark.peers}


@pytest.fixture
def break_rule(request):
    """Makes both of an operator's rules 1% too large."""

    def broken(name):
        op = wb.extend.operators[name]
        right = op.derivative
        request.addfinalizer(lambda: object.__setattr__(op, "derivative", right))
        wrong = right._replace(
            jvp=lambda *args, **params: right.jvp(*args, **params) * 1.01,
            vjp=lambda *args, **params: [x * 1.01 for x in right.vjp(*args, **params)],
        )
        object.__setattr__(op, "derivative", wrong)

    return broken


@pytest.mark.parametrize(
    ("path", "name"),
    [
        pytest.param(path, name, id=f"{path.stem}-{name}", marks=NEEDS_PEERS.get(path.stem, ()))
        for path, name in zip(COURSE, BROKEN, strict=True)
    ],
)
def test_a_rule_that_is_off_by_a_hundredth_fails_a_check(path, name, break_rule, monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))
    cells = [c.source for c in nbformat.read(path, as_version=4).cells if c.cell_type == "code"]
    break_rule(name)
    with pytest.raises(AssertionError):
        exec("\n".join(cells), {"__name__": "__main__"})
