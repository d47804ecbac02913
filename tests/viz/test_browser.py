"""The tour and the tape view in real JupyterLab. A test also fails on any error in the page."""

import re

import nbformat
import numpy as np
import pytest

import workbench as wb

pytestmark = pytest.mark.browser

MARKUP = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"

#: The texts of a tape's graph that reach outside their box or frame, or overlap another.
MISPLACED = """view => {
    const texts = [...view.querySelectorAll('.wb-tape-graph text')].filter(x => x.textContent);
    const place = element => element.getBoundingClientRect();
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return texts.filter(text => {
        const inner = place(text), outer = place(text.closest('.wb-node, .wb-frame').querySelector('rect'));
        return inner.left < outer.left - 3 || inner.right > outer.right
            || texts.some(other => other !== text && meet(inner, place(other)));
    }).map(text => text.textContent);
}"""

FUNCTIONS = """
import numpy as np, workbench as wb

def f(x, y):
    assert y < 100, "y is too large"
    return np.log(x) * y + x

def euler(a, x):
    for _ in range(2500):
        x = x + 0.001 * np.sin(a * x)
    return x

def deep(x):
    return x * wb.checkpointed(lambda h: np.exp(np.sin(h)), x)
"""


def node(view, name):
    return view.locator(f'[data-name="{name}"]')


def test_the_tour(lab, expect):
    page = lab.page
    lab.visit("")
    expect(page.get_by_role("heading", name="A tour of Workbench")).to_be_visible()
    expect(page.locator(".jp-OutputArea img")).to_have_count(5)
    expect(page.locator(".jupyter-widgets, .wb-view")).to_have_count(0)

    lab.start("notebook:run-all-cells")
    expect(page.locator(".wb-dashboard .wb-status")).to_have_text("finished")
    accuracy = page.locator(".wb-chart", has_text="held-out accuracy")
    assert float(accuracy.locator(".wb-latest").inner_text()) > 0.95
    lab.wait_for_kernel()
    expect(page.locator(".jp-OutputArea img")).to_have_count(2)
    expect(page.locator('[data-mime-type="application/vnd.jupyter.stderr"]')).to_have_count(0)

    tape, nested = page.locator(".wb-tape").all()
    x, u = (tape.locator(f'[data-name="{name}"]') for name in ("x", "v1"))
    position, line = tape.locator(".wb-tape-position"), tape.locator(".wb-source-line.wb-current")
    expect(u.locator(".wb-value")).to_be_empty()
    tape.get_by_label("Next step").click()
    expect(u.locator(".wb-value")).to_have_text("↓ 0.75")
    expect(line).to_contain_text("u = x * y")
    page.keyboard.press("ArrowRight")
    expect(position).to_have_text("Forward 2 of 6")
    expect(line).to_contain_text("wave = u * np.sin(x)")

    tape.get_by_label("Step", exact=True).fill("12")
    first_path = 0.75 * np.cos(1.5)
    expect(x.locator(".wb-derivative")).to_have_text(f"↑ {first_path:.4g}")
    expect(tape.locator(".wb-tape-maths > *").first).to_have_text("x += v2 · cos(x)")
    expect(tape.locator(".wb-bar")).to_have_text(["x", "v2"])
    tape.get_by_label("Play").click()
    both_paths = first_path + 0.5 * (np.sin(1.5) - np.exp(-0.75))
    expect(x.locator(".wb-derivative")).to_have_text(f"↑ {both_paths:.4g}")
    expect(tape.locator(".wb-tape-step")).to_contain_text(f"sum over paths: {first_path:.4g} + ")
    expect(position).to_have_text("Backward 7 of 7")
    u.click()
    expect(tape.locator(".wb-tape-details")).to_contain_text(re.compile("float64 · Cell.*line 2"))

    nested.get_by_label("Last step").click()
    expect(nested.locator('[data-name="x"] .wb-derivative')).to_have_text(f"↑ {-np.exp(-0.25):.4g}")
    assert tape.evaluate(MISPLACED) == nested.evaluate(MISPLACED) == []

    light = u.locator(".wb-value").evaluate("text => getComputedStyle(text).fill")
    lab.use_theme("JupyterLab Dark")
    expect(u.locator(".wb-value")).not_to_have_css("fill", light)


def test_sliders_forward_mode_groups_and_zoom(lab, expect):
    page = lab.page
    lab.open_cells(
        FUNCTIONS + "wb.viz.tape(f, 2.0, 3.0)",
        "wb.viz.tape(euler, 1.0, 1.0)",
        "wb.viz.tape(deep, 0.5)",
        f"def g(d):\n    for _ in range(2):\n        x = 2 * np.sin(d[{MARKUP!r}] + d['y'])\n"
        f"    assert x > 0, {MARKUP!r}\n    return x\n"
        f"g.__name__ = {MARKUP!r}\nwb.viz.tape(g, {{{MARKUP!r}: 1.0, 'y': 0.0}})",
    )
    lab.start("notebook:run-all-cells")
    expect(page.locator(".wb-tape")).to_have_count(4)
    checks = (sliders_and_forward_mode, groups_and_zoom, checkpoint, markup_stays_text)
    for check, view in zip(checks, page.locator(".wb-tape").all(), strict=True):
        check(view, page, expect)
        assert view.evaluate(MISPLACED) == []


def test_the_tours_exercise_survives_a_slider_below_zero_and_then_a_restart(lab, expect):
    tour = nbformat.read(lab.folder / "01_tour.ipynb", 4)
    (root,) = (cell.source for cell in tour.cells if cell.source.startswith("def root"))
    lab.open_cells(f"import workbench as wb\n{root}\nwb.viz.tape(root, 1.0)", "print(6 * 7)")
    lab.start("notebook:run-cell-and-select-next")
    view = lab.page.locator(".wb-tape")
    slider, problem = view.get_by_label("Input a"), view.locator(".wb-tape-problem")
    slider.fill("-1")
    expect(problem).to_contain_text(re.compile("a = -1 failed.* did not return"))
    expect(slider).to_have_value("1")
    slider.fill("2")
    expect(node(view, "a").locator(".wb-derivative")).to_have_text("↑ 0.3536")
    expect(problem).to_be_hidden()
    lab.page.locator(".jp-Cell .cm-content").last.press("Control+Enter")
    expect(lab.page.locator(".jp-OutputArea-output").last).to_have_text("42")

    slider.fill("-2")  # The kernel is restarted while the view waits for it.
    expect(problem).to_contain_text("Waiting")
    lab.restart_kernel()
    expect(view.locator(".wb-absence")).to_contain_text("The kernel was restarted. You can still")
    expect(problem).to_be_hidden()
    expect(slider).to_be_disabled()
    expect(slider).to_have_value("2")
    view.get_by_label("First step").click()
    expect(view.locator(".wb-tape-position")).to_have_text("Inputs")


def test_a_saved_page_steps_through_a_scan_and_tags_the_nan_that_does_harm(saved, expect):
    def f(v1, xs):
        logs = np.where(xs > 0, np.log(xs), 0)
        return wb.scan(lambda c, x: (np.sqrt(c + x), None), v1, logs)[0]

    view = saved(wb.viz.tape(f, 1.0, np.array([-1.0] * 7 + [0.1])))
    expect(view.locator(".wb-absence")).to_contain_text("This is a saved page")
    expect(view.get_by_label("Input v1")).to_be_disabled()
    expect(view.get_by_role("button", name="Forward mode")).to_be_disabled()
    expect(view.get_by_label("Collapse scan, 8 iterations")).to_be_disabled()
    view.get_by_label("Expand iterations 2 to 7").last.click(force=True)
    expect(view.locator(".wb-node", has=view.page.locator(".wb-tag"))).to_contain_text("t27 = sqrt")
    view.get_by_role("button", name="Go to that step").click()
    expect(view.locator(".wb-tape-step")).to_contain_text("sqrt(-1.303) = nan")
    view.page.keyboard.press("ArrowLeft")
    expect(view.locator(".wb-tape-step")).to_contain_text("1 + (-2.303) = -1.303")
    expect(view.locator(".wb-tape-problem")).to_be_hidden()
    assert view.evaluate(MISPLACED) == []


def sliders_and_forward_mode(view, page, expect):
    x, result = (node(view, name).locator(".wb-derivative") for name in ("x", "v4"))
    view.get_by_label("Input x").fill("4")
    expect(x).to_have_text("↑ 1.75")
    page.keyboard.press("ArrowLeft")  # It moves the slider that has the focus, and takes no step.
    expect(node(view, "x").locator(".wb-value")).to_have_text("↓ 3.95")
    expect(view.locator(".wb-tape-position")).to_have_text("Backward 4 of 4")

    view.get_by_role("button", name="Forward mode").click()
    expect(result).to_have_text(f"⇣ {3 / 3.95 + 1:.4g}")
    view.get_by_label("The input with tangent 1").select_option(label="y")
    expect(result).to_have_text(f"⇣ {np.log(3.95):.4g}")
    expect(view.locator(".wb-dot")).to_have_text(["v4", "v3", "x"])
    expect(view.locator(".wb-tape-legend")).to_contain_text("tangent = ∂node/∂y")

    view.get_by_label("Value of y").select_text()
    page.keyboard.type("200")
    page.keyboard.press("Enter")
    expect(view.get_by_role("status")).to_contain_text("AssertionError: y is too large")
    expect(view.get_by_label("Value of y")).to_have_value("3")

    view.get_by_label("Input x").fill("-1")
    expect(node(view, "v2").locator(".wb-tag")).to_have_text("first NaN")
    expect(view.get_by_role("status")).to_be_hidden()
    view.get_by_role("button", name="Go to that step").click()
    expect(view.locator(".wb-tape-step")).to_contain_text("log(-1) = nan")


def groups_and_zoom(view, page, expect):
    expect(view.locator(".wb-tape-heading")).to_contain_text("10,000 operators")
    expect(view.locator(".wb-note").last).to_contain_text("9,996 operators collapsed into 2 nodes")
    view.get_by_label("Last step").click()
    adjoint = node(view, "a").locator(".wb-derivative")
    whole = adjoint.text_content()
    view.get_by_label("Expand iterations 2 to 2,499").last.press("Enter")
    expect(view.get_by_label("Collapse iterations 2 to 2,499")).to_be_focused()
    expect(view.locator(".wb-group")).to_have_count(4)
    expect(adjoint).to_have_text(whole)

    pane, picture = view.locator(".wb-tape-graph"), view.locator(".wb-tape-graph > svg")
    width = picture.bounding_box()["width"]
    view.get_by_label("Zoom in").click()
    page.keyboard.press("+")
    assert picture.bounding_box()["width"] == pytest.approx(1.25**2 * width, abs=1)
    node(view, "v2").hover()
    before, top = node(view, "v2").bounding_box(), pane.evaluate("pane => pane.scrollTop")
    page.mouse.down()
    page.mouse.move(before["x"] + before["width"] / 2, before["y"] + before["height"] / 2 - 60)
    page.mouse.up()
    assert pane.evaluate("pane => pane.scrollTop") == pytest.approx(top + 60, abs=2)
    expect(view.locator(".wb-tape-details")).to_be_hidden()
    view.get_by_label("Fit the graph").click()
    assert picture.bounding_box()["height"] <= pane.bounding_box()["height"]

    view.get_by_label("Collapse for loop, 2,500 iterations").click()
    expect(view.locator(".wb-label")).to_have_text(
        ["a", "x", "for loop, 2,500 iterations → v10000"]
    )
    expect(adjoint).to_have_text(whole)


def checkpoint(view, page, expect):
    inside, slider = node(view, "v1").locator(".wb-value"), view.get_by_label("Step", exact=True)
    expect(view.locator(".wb-frame")).to_have_text("checkpointed lambda, recomputed")
    for step, text in ((2, "↓ 0.4794"), (3, "discarded"), (6, "discarded"), (7, "↓ 0.4794")):
        slider.fill(str(step))
        expect(inside).to_have_text(text)
    expect(view.locator(".wb-tape-step")).to_contain_text("recomputes the discarded values")


def markup_stays_text(view, page, expect):
    view.get_by_label("Last step").click()
    view.locator(".wb-node").first.click()
    view.locator('.wb-tape-slider [type="range"]').first.fill("-1")
    for part in ("heading", "step", "details", "sliders", "mode", "problem"):
        expect(view.locator(f".wb-tape-{part}")).to_contain_text(MARKUP)
    expect(view.locator(".wb-source")).to_contain_text(MARKUP)
    expect(page.locator(".wb-view script, .wb-view img")).to_have_count(0)
    assert page.evaluate("window.hacked") is None
