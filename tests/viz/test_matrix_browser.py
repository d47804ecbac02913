"""The Jacobian and Hessian views in real JupyterLab."""

import math
import re

import numpy as np
import pytest

import workbench as wb
from tests.viz.page import SMALLEST_TEXT
from tests.viz.test_matrix_requests import window

pytestmark = pytest.mark.browser

MARKUP = "<script>hacked=1</script><img src=x onerror=hacked=1>"

POLAR = """
import numpy as np, workbench as wb
def f(p, scale):
    return {"area": np.pi * p[0] ** 2, "xy": scale * p[0] * np.stack([np.cos(p[1]), np.sin(p[1])])}
view = wb.viz.jacobian(f, np.array([2.0, 0.5]), 1.5)
view
"""

WRONG = """
def g(x):
    return x[0] ** 2 * wb.stop_gradient(x[0]) - x[1] ** 2 / 10
wb.viz.hessian(g, np.float32([1, 2]))
"""

LARGE = """
import numpy as np, workbench as wb
def f(x):
    y = np.arange(1, 2001) * x
    y[1500] += 1e-9 / 3 * x[301]
    y[7] += np.nan * x[1999]
    return y
with wb.config(strong_zero=True):
    view = wb.viz.jacobian(f, np.ones(2000))
view
"""

#: The level texts of the pictures that overlap another, and all that reach outside their picture.
BADLY_PLACED = """view => [...view.querySelectorAll('svg')].flatMap(picture => {
    const frame = picture.getBoundingClientRect();
    const texts = [...picture.querySelectorAll('text')].filter(text => text.textContent);
    const boxes = texts.map(text => text.getBoundingClientRect());
    const level = i => !texts[i].hasAttribute('transform');
    const meet = (a, b) => a.left + 1 < b.right && b.left + 1 < a.right && a.top + 1 < b.bottom && b.top + 1 < a.bottom;
    return boxes.flatMap((box, i) => {
        const cut = box.left < frame.left || box.right > frame.right || box.top < frame.top || box.bottom > frame.bottom;
        const covered = level(i) && boxes.some((other, j) => j !== i && level(j) && meet(box, other));
        return cut || covered ? [texts[i].textContent] : [];
    });
})"""


def spot(view, row, column, shape):
    """Where an entry is, for hover and click on the cells."""
    box = view.locator(".wb-cells").bounding_box()
    return {
        "x": (column + 0.5) / shape[1] * box["width"],
        "y": (row + 0.5) / shape[0] * box["height"],
    }


def test_hover_pick_and_compare(lab, expect):
    page = lab.page
    lab.open_cells(
        POLAR,
        WRONG,
        f"def h(d):\n    return {{{MARKUP!r}: d[{MARKUP!r}] ** 2}}\nh.__name__ = {MARKUP!r}\n"
        f"wb.viz.jacobian(h, {{{MARKUP!r}: 3.0}})",
        "model = wb.nn.Chain(*(wb.nn.Dense(4, 4, np.tanh) for _ in range(4)))\n"
        "ps, st = wb.nn.setup(0, model)\n"
        "wb.viz.hessian(lambda ps: np.sum(model(np.eye(4), ps, st)[0] ** 2), ps)",
        "wb.viz.jacobian(np.sin, np.zeros(0))",
    )
    lab.start("notebook:run-all-cells")
    expect(page.locator(".wb-matrix")).to_have_count(5)
    view, hessian, marked, network, empty = page.locator(".wb-matrix").all()
    cells, tip = view.locator(".wb-cells"), view.locator(".wb-matrix-tip")
    panel, caption = view.locator(".wb-matrix-panel"), view.locator(".wb-matrix-caption")
    cos, sin = math.cos(0.5), math.sin(0.5)
    matrix = np.array(
        [[4 * np.pi, 0, 0], [1.5 * cos, -3 * sin, 2 * cos], [1.5 * sin, 3 * cos, 2 * sin]]
    )

    expect(view.locator(".wb-row-name")).to_have_text(["f['area']", "f['xy']"])
    expect(view.locator(".wb-column-name")).to_have_text(["p", "scale"])
    expect(panel).to_contain_text(f"condition number{np.linalg.cond(matrix):.4g}")
    cells.hover(position=spot(view, 1, 1, (3, 3)))
    expect(tip).to_contain_text("∂f['xy'][0]/∂p[1] = ")
    assert float(tip.locator(".wb-exact").inner_text()) == pytest.approx(-3 * sin, rel=1e-15)

    seed, result = (view.locator(f".wb-matrix-{part} text") for part in ("seed", "result"))
    cells.click(position=spot(view, 1, 1, (3, 3)))
    expect(panel).to_contain_text("Row 1 is one pullback")
    expect(seed).to_have_text(["0", "1", "0"])
    expect(result).to_have_text([f"{value:.4g}" for value in matrix[1]])
    page.keyboard.press("ArrowDown")
    expect(seed).to_have_text(["0", "0", "1"])
    expect(tip).to_contain_text("∂f['xy'][1]/∂p[1] = ")
    page.keyboard.press("c")
    expect(panel).to_contain_text("Column 1 is one pushforward")
    expect(result).to_have_text([f"{value:.4g}" for value in matrix[:, 1]])
    view.locator(".wb-columns").click(position={"x": 5, "y": 5})
    expect(panel).to_contain_text("1 at p[0], and 0 elsewhere")

    def fills():
        paths = view.locator(".wb-matrix-map > svg > g:first-child [data-shade]")
        return set(paths.evaluate_all("paths => paths.map(path => getComputedStyle(path).fill)"))

    colours = fills()
    view.get_by_role("button", name="Sparsity").click()
    expect(caption).to_contain_text("7 of 9 entries")
    assert len(fills()) == 1 < len(colours)
    view.get_by_role("button", name="Finite differences").click()
    expect(caption).to_contain_text("Finite differences agree")

    expect(hessian.locator(".wb-matrix-panel")).to_contain_text("indefinite: 1 > 0, 1 < 0")
    hessian.locator(".wb-cells").hover(position=spot(hessian, 1, 1, (2, 2)))
    expect(hessian.locator(".wb-matrix-tip")).to_have_text("∂²g/∂x[1] ∂x[1] = -0.2")
    hessian.get_by_role("button", name="Finite differences").click()
    expect(hessian.locator(".wb-matrix-caption")).to_contain_text(
        "gives 2, and finite differences give 4"
    )

    marked.locator(".wb-cells").click()
    expect(marked.locator(".wb-matrix-result text")).to_have_text(["6"])
    for part in ("header", "matrix-tip", "matrix-panel"):
        expect(marked.locator(f".wb-{part}")).to_contain_text(MARKUP)
    expect(page.locator(".wb-view script, .wb-view img")).to_have_count(0)
    assert page.evaluate("window.hacked") is None

    expect(empty).to_contain_text("the matrix is empty")
    for each in (view, hessian, marked, network):
        assert each.evaluate(BADLY_PLACED) == []
    view.get_by_role("button", name="Values", exact=True).click()
    expect(view).to_have_attribute("data-showing", "values")
    is_light = page.locator("body").get_attribute("data-jp-theme-light") == "true"
    lab.use_theme("JupyterLab Dark" if is_light else "JupyterLab Light")
    other = fills()
    assert len(other) == len(colours) and not other & colours


def test_a_large_matrix_down_to_one_entry(lab, expect):
    page = lab.page
    lab.open_cells(LARGE, "wb.viz.jacobian(lambda x: np.arange(1, 502) * x, np.ones(501))")
    lab.start("notebook:run-all-cells")
    expect(page.locator(".wb-matrix")).to_have_count(2)
    view, smaller = page.locator(".wb-matrix").all()
    cells, tip = view.locator(".wb-cells"), view.locator(".wb-matrix-tip")
    caption = view.locator(".wb-matrix-caption")

    expect(caption).to_contain_text("up to 16 × 16 entries")
    expect(view.locator(".wb-ring")).to_have_count(2)
    assert view.evaluate(BADLY_PLACED) == []
    cells.hover(position=spot(view, 0, 124, (125, 125)))
    expect(tip).to_contain_text("∂f[7]/∂x[1999] = NaN")
    lone = spot(view, 1500 // 16, 301 // 16, (125, 125))
    cells.hover(position=lone)
    expect(tip).to_contain_text("∂f[1500]/∂x[301] = ")
    assert float(tip.locator(".wb-exact").inner_text()) == 1e-9 / 3

    cells.click(position=lone)
    expect(view.locator(".wb-matrix-panel")).to_contain_text("Row 1,500 is one pullback")
    expect(view.locator(".wb-matrix-result [data-shade]")).to_have_count(2)
    page.keyboard.press("+")
    expect(caption).to_contain_text("rows 1000 to 1999 and columns 0 to 999")
    page.keyboard.press("0")
    expect(caption).not_to_contain_text("Showing rows")

    corners = (spot(view, 3, 3, (125, 125)), spot(view, 5, 5, (125, 125)))
    cells.drag_to(cells, source_position=corners[0], target_position=corners[1])
    expect(caption).to_contain_text("rows 48 to 95 and columns 48 to 95")
    cells.click(position=spot(view, 47, 47, (48, 48)))
    expect(tip).to_have_text("∂f[95]/∂x[95] = 96")
    page.keyboard.press("ArrowRight")  # Over the edge, so the region moves along.
    expect(tip).to_have_text("∂f[95]/∂x[96] = 0")
    expect(caption).to_contain_text("columns 72 to 119")

    smaller.get_by_role("button", name="Compute them").click()
    expect(smaller.locator(".wb-matrix-facts")).to_contain_text(re.compile("^condition number501"))

    # Requests to a busy kernel wait, and are given up when it is restarted.
    page.evaluate(
        "void jupyterapp.shell.currentWidget.sessionContext.session.kernel"
        ".requestExecute({code: 'import time; time.sleep(600)'})"
    )
    view.get_by_role("button", name="Zoom out").click()
    view.get_by_role("button", name="Pushforward").click()
    expect(caption).to_contain_text("Waiting")
    lab.restart_kernel()
    expect(view.locator(".wb-absence")).to_contain_text("restarted. Pullbacks")
    expect(view).not_to_contain_text("Waiting")
    expect(view.locator(".wb-matrix-panel")).to_have_attribute("aria-busy", "false")
    for name in ("Zoom in", "Pullback", "Finite differences"):
        expect(view.get_by_role("button", name=name)).to_be_disabled()
    view.get_by_role("button", name="Show the whole matrix").click()
    view.get_by_role("button", name="Sparsity").click()
    expect(caption).to_contain_text("up to 16 × 16 entries")
    expect(view).to_have_attribute("data-showing", "sparsity")


def test_a_saved_page_zooms_down_to_a_stray_entry(saved, expect):
    def heat(u):
        y = -2 * u
        y[1:] += u[:-1]
        y[1200] += 0.01 * u[1207]
        return y

    view = saved(wb.viz.jacobian(heat, np.ones(1500)))
    page, caption = view.page, view.locator(".wb-matrix-caption")
    expect(view.locator(".wb-absence")).to_contain_text("saved page")
    for name in ("Pullback", "Pushforward", "Finite differences", "Compute them"):
        expect(view.get_by_role("button", name=name)).to_be_disabled()
    ring = view.locator(".wb-ring").bounding_box()
    page.mouse.click(ring["x"] + ring["width"] / 2, ring["y"] + ring["height"] / 2)
    expect(view.locator(".wb-matrix-tip")).to_contain_text("∂heat[1200]/∂u[1207] = 0.01")
    page.keyboard.press("+")
    expect(caption).to_contain_text("Showing rows 750 to 1499")
    expect(view.locator(".wb-ring")).to_have_count(1)
    for _ in range(7):
        before = caption.inner_text()
        page.keyboard.press("+")
        expect(caption).not_to_have_text(before)
    assert {"0.01", "0"} == set(view.locator(".wb-number").all_text_contents())
    page.keyboard.press("r")
    expect(view).not_to_contain_text("Waiting")

    checked = wb.viz.jacobian(lambda x: x * wb.stop_gradient(x), np.arange(9.0))
    checked.showing = "differences"
    view = saved(checked)
    view.get_by_role("button", name="Zoom in").click()
    expect(view.locator(".wb-matrix-caption")).to_contain_text(re.compile("disagree.*rows 2 to 6"))
    view.locator(".wb-cells").hover()
    expect(view.locator(".wb-matrix-tip")).to_contain_text("difference: -4")


#: Runs the page's own layout and pooling on some regions, in a copy of its script.
ZOOMED = """async regions => {
    const text = document.getElementById('state').textContent;
    const bytes = x => new DataView(Uint8Array.from(atob(x), c => c.charCodeAt(0)).buffer);
    const state = JSON.parse(text, (_, x) => x?.__base64__ ? bytes(x.__base64__) : x);
    const code = encodeURIComponent(state._esm + '; export { heldPictures, unpack };');
    const { heldPictures, unpack } = await import(`data:text/javascript;charset=utf-8,${code}`);
    const held = heldPictures(state._data, state._saved, unpack(state._data.map, state._data.map.bytes));
    return Promise.all(regions.map(async region => (await held.values(region)).map));
}"""


def test_a_saved_page_lays_out_a_region_as_python_does(saved):
    rng = np.random.default_rng(0)
    block = {"attention_with_a_long_name": {"weight": np.ones((4, 5)), "bias": np.ones(3)}}
    tree = {"encoder": [block] * 11, "scale": 1.0}
    matrix = rng.normal(size=(300, 254)) * 10.0 ** rng.integers(-6, 7, (300, 1))
    view = wb.viz.jacobian(lambda ps: matrix @ wb.ravel(ps)[0], tree)
    regions = [[(1, 299), (20, 200)], [(100, 106), (21, 25)], [(7, 47), (240, 254)]]
    root = saved(view)
    for region, found in zip(regions, root.page.evaluate(ZOOMED, regions), strict=True):
        due = window(view, *region)
        for name in ("values", "rows", "columns", "shades", "texts"):
            assert found[name] == np.ravel(due[name]).tolist(), name
        assert found["note"] == due["note"]
        for label in (x for side in ("rows", "columns") for x in found["layout"][side]["labels"]):
            del label["width"]
        found["layout"]["rows"]["slanted"] = False
        assert wb.tree_leaves(found["layout"]) == pytest.approx(wb.tree_leaves(due["layout"]))
    for width in (1400, 700):
        root.page.set_viewport_size({"width": width, "height": 900})
        assert root.evaluate(SMALLEST_TEXT) >= 11 and root.evaluate(BADLY_PLACED) == []
