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

#: Counts the frames in which the loss curve is missing, once it has appeared.
WATCH_FOR_FLICKER = """() => {
    let seen = false;
    window.blankFrames = 0;
    const look = () => {
        const there = document.querySelector('.wb-chart .wb-curve') !== null;
        if (seen && !there) window.blankFrames++;
        seen ||= there;
        requestAnimationFrame(look);
    };
    look();
}"""

#: A run that waits at steps 10 and 20 until the test makes a file, so that no race decides.
GATED_FIT = """
import pathlib, time
import workbench as wb

def objective(model, ps, st, batch):
    return ps**2, st, {}

def gate(run):
    while run.state.step in (10, 20) and not pathlib.Path(f"gate{run.state.step}").exists():
        time.sleep(0.02)

def fit(dashboard):
    ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.1))
    wb.fit(objective, ts, [0], epochs=30, backend=wb.AutoReverse(), callbacks=[dashboard, gate])
"""


def points(count):
    return re.compile(rf"^\S+( \S+){{{count - 1}}}$")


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


def test_the_curve_moves_while_a_cell_blocks(lab, expect):
    page = lab.page
    lab.open_cells(GATED_FIT, "dashboard = wb.viz.Dashboard()\ndashboard", "fit(dashboard)")
    page.evaluate(WATCH_FOR_FLICKER)
    lab.start("notebook:run-all-cells")
    curve, status = page.locator(".wb-chart .wb-curve"), page.locator(".wb-status")
    for step in (10, 20):
        expect(curve).to_have_attribute("points", points(step))
        expect(page.locator(".wb-progress")).to_have_text(f"step {step} of 30")
        expect(status).to_have_text("running")
        expect(page.locator(".jp-InputPrompt").nth(2)).to_have_text("[*]:")
        if step == 20:
            logarithmic = curve.get_attribute("points")
            page.get_by_label("log scale").uncheck()
            expect(curve).not_to_have_attribute("points", logarithmic)
        (lab.folder / f"gate{step}").touch()
    expect(status).to_have_text("finished")
    expect(page.locator(".jp-InputPrompt").nth(2)).to_have_text("[3]:")
    expect(curve).to_have_attribute("points", points(30))
    expect(page.get_by_label("log scale")).not_to_be_checked()
    assert page.evaluate("blankFrames") == 0

    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    page.reload()
    expect(curve).to_have_attribute("points", points(30))
    expect(status).to_have_text("finished")


def test_labels_and_source_stay_text(lab, expect):
    page = lab.page
    lab.open_cells(
        f"import workbench as wb\ndef f(d):\n    return 2 * d[{MARKUP!r}]\n"
        f"wb.viz.tape(f, {{{MARKUP!r}: 1.0}})",
        "dashboard = wb.viz.Dashboard()\ndisplay(dashboard)\n"
        "for step, value in enumerate([1e300, -1e300, 0, float('nan')]):\n"
        f"    dashboard.log(step, {{{MARKUP!r}: value, 'loss': 1}}, run={MARKUP!r})\n"
        "dashboard",
    )
    lab.start("notebook:run-all-cells")
    problem = f"{MARKUP}: {MARKUP} first became nan at step 3."
    expect(page.locator(".wb-problem")).to_have_text([problem, problem])
    expect(page.locator(".wb-break")).to_have_count(2)
    page.get_by_label("Last step").click()
    page.locator(".wb-node").first.click()
    for part in ("source", "story", "details"):
        expect(page.locator(f".wb-tape-{part}")).to_contain_text(MARKUP)
    expect(page.locator(".wb-view script, .wb-view img")).to_have_count(0)
    assert page.evaluate("window.hacked") is None
