"""The Jacobian and Hessian views with sparse=True, as the page and the figure get them."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from tests.harness import normal
from tests.viz.page import synced
from workbench.viz._matrix.sparse.scene import Cell


def cells(view, *kinds):
    every = [Cell(*cell) for cell in synced(view)["scene"]["cells"]]
    return [cell for cell in every if cell.kind in kinds]


def arrow(x):
    return np.append(np.sum(x**2), x[1:] * x[0])


CASES = {
    "columns": ("jacobian", lambda x: np.diff(np.pad(x, 1), 2) * x, "3 colours: 3 pushforwards,"),
    "rows": ("jacobian", lambda x: np.prod(x.reshape(2, -1), 1), "1 colour: 1 pullback,"),
    "both": ("jacobian", arrow, "2 pushforwards and 1 pullback,"),
    "symmetric": ("hessian", lambda x: x[0] * x @ x, "2 pushforwards of the gradient,"),
}


@pytest.mark.parametrize("name", CASES)
def test_each_entry_is_drawn_with_the_sum_that_it_is_read_from(name):
    (kind, f, cost), x = CASES[name], normal(10)
    view = getattr(wb.viz, kind)(f, x, sparse=True)
    assert_allclose(view.matrix.toarray(), getattr(wb.viz, kind)(f, x).matrix)
    assert cost in repr(view)
    drawn = cells(view, "entry", "mirror")
    sums = {cell.place: cell for cell in drawn if cell.tip.startswith("The sum")}
    entries = [cell for cell in drawn if cell.tip.startswith("∂")]
    shown = [float(cell.tip.split(" = ")[1].split(",")[0]) for cell in entries]
    assert shown == view.matrix.data.tolist()
    assert all(sums[x.place][4:7:2] == x[4:7:2] for x in entries)  # the colour and the text
    assert {"Pattern", "Compressed"} <= {x.get_text() for x in view.figure().axes[0].texts}


@pytest.mark.parametrize("name", CASES)
def test_a_large_matrix_is_sent_a_few_rows_at_a_time(name):
    kind, f, _ = CASES[name]
    view = getattr(wb.viz, kind)(f, np.ones(400 if name == "rows" else 20_000), sparse=True)
    view.row = last = view.matrix.shape[0] - 1
    assert f"to {last:,} are shown" in synced(view)["scene"]["note"]
    assert any(f"[{last}]" in cell.tip for cell in cells(view, "entry"))
    assert len(json.dumps(synced(view))) < 200_000
    assert view.figure().get_size_inches().max() < 12
    with pytest.raises(ValueError, match="has no row"):
        view.row = last + 1


def test_trees_nans_and_empty_patterns():
    view = wb.viz.jacobian(
        lambda p, k: p["a"] ** 2 * k, {"a": np.array([1, np.nan])}, 2.0, sparse=True
    )
    assert "NaN: 2 entries, of which the first is ∂f[1]/∂p['a'][1]." in repr(view)
    assert len(cells(view, "nonfinite")) == 4
    empty = wb.viz.hessian(np.sum, np.ones(3), sparse=True)
    assert "no sweep is needed" in repr(empty)
    assert "image/png" in empty._repr_mimebundle_()[0]
