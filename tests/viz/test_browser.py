"""The views in real JupyterLab. Each test also fails on an error of ours or an outside request."""

import re

import numpy as np
import pytest

pytestmark = pytest.mark.browser

MARKUP = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"

#: The texts of a tape's boxes that reach outside them.
CLIPPED = """view => [...view.querySelectorAll('.wb-node text')].filter(text => {
    const inner = text.getBBox(), outer = text.parentNode.querySelector('rect').getBBox();
    return text.textContent && (inner.x < 0 || inner.x + inner.width > outer.width);
}).map(text => text.textContent)"""


def test_the_tour(lab, expect):
    page = lab.page
    lab.visit("")
    expect(page.get_by_role("heading", name="A tour of Workbench")).to_be_visible()
    expect(page.locator(".jp-OutputArea img")).to_have_count(5)
    expect(page.locator(".jupyter-widgets, .wb-view")).to_have_count(0)

    lab.start("notebook:run-all-cells")
    expect(page.locator(".wb-dashboard .wb-status")).to_have_text("finished")
    expect(page.locator(".wb-chart .wb-title")).to_have_text(["loss", "held-out accuracy"])
    assert float(page.locator(".wb-latest").last.inner_text()) > 0.95
    lab.wait_for_kernel()
    expect(page.locator(".jp-OutputArea img")).to_have_count(2)
    expect(page.locator('[data-mime-type="application/vnd.jupyter.stderr"]')).to_have_count(0)

    tape, nested = page.locator(".wb-tape").all()
    x, u = (tape.locator(f'[data-name="{name}"]') for name in ("x", "v1"))
    position, line = tape.locator(".wb-tape-position"), tape.locator(".wb-tape-line.wb-current")
    expect(u.locator(".wb-value")).to_be_empty()
    tape.get_by_label("Next step").click()
    expect(u.locator(".wb-value")).to_have_text("↓ 0.75")
    expect(line).to_contain_text("u = x * y")
    page.keyboard.press("ArrowRight")
    expect(position).to_have_text("Forward 2 of 6")
    expect(line).to_contain_text("wave = u * np.sin(x)")

    tape.get_by_role("slider").fill("12")
    first_path = 0.75 * np.cos(1.5)
    expect(x.locator(".wb-adjoint")).to_have_text(f"↑ {first_path:.4g}")
    tape.get_by_label("Play").click()
    both_paths = first_path + 0.5 * (np.sin(1.5) - np.exp(-0.75))
    expect(x.locator(".wb-adjoint")).to_have_text(f"↑ {both_paths:.4g}")
    expect(tape.locator(".wb-tape-story")).to_contain_text(f"paths meet: {first_path:.4g} + ")
    expect(position).to_have_text("Backward 7 of 7")
    u.click()
    expect(tape.locator(".wb-tape-details")).to_contain_text(re.compile("float64 · Cell.*line 2"))

    nested.get_by_label("Last step").click()
    expect(nested.locator('[data-name="x"] .wb-adjoint')).to_have_text(f"↑ {-np.exp(-0.25):.4g}")
    assert tape.evaluate(CLIPPED) == nested.evaluate(CLIPPED) == []

    light = u.locator(".wb-value").evaluate("text => getComputedStyle(text).fill")
    lab.use_theme("JupyterLab Dark")
    expect(u.locator(".wb-value")).not_to_have_css("fill", light)


def test_labels_and_source_stay_text(lab, expect):
    page = lab.page
    lab.open_cells(
        f"import workbench as wb\ndef f(d):\n    return 2 * d[{MARKUP!r}]\n"
        f"wb.viz.tape(f, {{{MARKUP!r}: 1.0}})",
    )
    lab.start("notebook:run-all-cells")
    page.get_by_label("Last step").click()
    page.locator(".wb-node").first.click()
    for part in ("source", "story", "details"):
        expect(page.locator(f".wb-tape-{part}")).to_contain_text(MARKUP)
    expect(page.locator(".wb-view script, .wb-view img")).to_have_count(0)
    assert page.evaluate("window.hacked") is None
