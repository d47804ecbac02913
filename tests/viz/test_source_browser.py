"""The source view in real JupyterLab. An error or an outside request fails too."""

import pytest

pytestmark = pytest.mark.browser

MARKUP = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"

GRADIENT = """import numpy as np
import workbench as wb

def loss(W, b, X, y):
    z = X @ W + b
    h = np.sin(z)
    error = h - y
    return np.mean(error**2)

W, b, X, y = np.ones((3, 2)), np.ones(2), np.ones((5, 3)), np.ones((5, 2))
wb.viz.source(wb.grad(loss, argnums=(0, 1)), W, b, X, y)"""

HOSTILE = f"""def g(d):
    x = d[{MARKUP!r}]
    for _ in range(60):
        x = np.sin(x)
    return np.cos(x)

g.__name__ = {MARKUP!r}
wb.viz.source(g, {{{MARKUP!r}: 1.0}})"""


def test_pointing_and_keys_mark_the_lines_on_the_other_side(lab, expect):
    page = lab.page
    lab.open_cells(GRADIENT, HOSTILE)
    lab.start("notebook:run-all-cells")
    expect(page.locator(".wb-written")).to_have_count(2)
    view, hostile = page.locator(".wb-written").all()
    left, right = view.locator(".wb-source").all()

    def marked(side):
        return side.locator(".wb-current:not(.wb-comment) .wb-source-text")

    left.get_by_text("h = np.sin(z)").hover()
    expect(marked(right)).to_have_text(["h = np.sin(z)", "d_z = d_error * np.cos(z)"])
    expect(view.get_by_role("status")).to_contain_text("Your line 6 becomes lines")
    expect(right.locator(".wb-current.wb-backward")).to_have_count(2)
    right.get_by_text("d_W = X.T @ d_z").hover()
    expect(marked(left)).to_have_text(["z = X @ W + b"])

    view.focus()
    for key, side, texts in [
        ("ArrowLeft", left, ["z = X @ W + b"]),
        ("ArrowDown", left, ["h = np.sin(z)"]),
        ("End", right, ["d_error = 0.1 * (2.0 * error)"]),
        ("ArrowRight", left, ["return np.mean(error**2)"]),
        ("Home", left, ["z = X @ W + b"]),
    ]:
        page.keyboard.press(key)
        expect(marked(side)).to_have_text(texts)
    page.keyboard.press("Escape")
    expect(view).not_to_be_focused()

    # The other side scrolls to its lines, and markup stays text.
    expect(hostile.locator(".wb-title")).to_contain_text(MARKUP)
    hostile.locator(".wb-source").first.get_by_text("return np.cos(x)").hover()
    expect(marked(hostile.locator(".wb-source").last)).to_be_in_viewport()
    assert page.evaluate("window.hacked") is None

    def paper():
        return view.evaluate("view => getComputedStyle(view).backgroundColor")

    light = paper()
    lab.use_theme("JupyterLab Dark")
    assert paper() != light
    lab.use_theme("JupyterLab Light")
