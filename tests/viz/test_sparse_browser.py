"""The sparse Jacobian and Hessian views in real JupyterLab."""

import pytest

from tests.viz.test_matrix_browser import BADLY_PLACED

pytestmark = pytest.mark.browser

CELLS = [
    """
import numpy as np, workbench as wb
def bratu(u):
    return np.diff(np.pad(u, 1), 2) + u**2
wb.viz.jacobian(bratu, np.arange(8.0), sparse=True)
""",
    """
def grid(x):
    u, v = x
    around = sum(np.roll(x, shift, axis) for shift in (1, -1) for axis in (1, 2))
    return around - 4 * x + np.stack([u * v, -u * v])
view = wb.viz.jacobian(grid, np.ones((2, 224, 224)), sparse=True)
view
""",
    """
def energy(x):
    return np.sum(np.diff(x) ** 2) + np.sum(x**2) * x[0]
wb.viz.hessian(energy, np.arange(14.0), sparse=True)
""",
    """
def arrow(x):
    return np.append(np.sum(np.sqrt(x)), x[1:] * x[0])
wb.viz.jacobian(arrow, np.arange(300.0), sparse=True)
""",
]


def test_point_at_entries_and_move_through_a_large_matrix(lab, expect):
    lab.open_cells(*CELLS)
    lab.start("notebook:run-all-cells")
    views = lab.page.locator(".wb-sparse")
    expect(views).to_have_count(4)
    small, large, hessian, _ = views.all()
    for view in views.all():
        assert view.evaluate(BADLY_PLACED) == []

    small.locator(".wb-entry").nth(3).hover()
    expect(small.locator(".wb-sparse-tip")).to_have_text(
        "∂bratu[1]/∂u[1] = 0, from the sum of colour 1"
    )
    expect(small.locator(".wb-marked")).to_have_count(2)
    small.press("ArrowRight")
    expect(small.locator(".wb-sparse-tip")).to_contain_text("∂bratu[1]/∂u[2] = 1")
    expect(small.get_by_label("Later rows")).to_be_hidden()

    hessian.locator(".wb-mirror").first.hover()
    expect(hessian.locator(".wb-sparse-tip")).to_contain_text("from its mirror image")
    expect(hessian.locator(".wb-marked")).to_have_count(3)

    expect(large).to_contain_text("Rows 0 to")
    large.get_by_label("Later rows").click()
    expect(large).not_to_contain_text("Rows 0 to")
    large.locator(".wb-overview").click(position={"x": 80, "y": 120})
    expect(large).to_contain_text("grid[1, 1")
    assert large.evaluate(BADLY_PLACED) == []
