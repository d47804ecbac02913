"""The compiled view and the magics in real JupyterLab. An error or an outside request fails too."""

import re

import numpy as np
import pytest

import workbench as wb
from tests.viz.page import SMALLEST_TEXT

pytestmark = pytest.mark.browser

MARKUP = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"

GRADIENT = """import numpy as np
import workbench as wb
%load_ext workbench

def loss(w, x, y):
    h = np.sin(x @ w)
    return np.mean((h - y) ** 2)

step = wb.jit(wb.grad(loss))
w, x, y = np.ones((16, 8)), np.ones((64, 16)), np.ones((64, 8))
step.optimize(w, x[:32], y[:32])
view = %compiled step(w, x, y)
view"""

HOSTILE = f"""def g(d):
    return np.cumsum(2 * d[{MARKUP!r}])

g.__name__ = {MARKUP!r}
display(wb.record(g, {{{MARKUP!r}: np.ones(2)}}))
wb.viz.compiled(g, {{{MARKUP!r}: np.ones(50)}})"""

SIMULATED = 'wb.viz.compiled(wb.jit(loss, device="cuda-sim"), w, x, y)'
CHOSEN = "print('chosen', view.get_state()['_chosen'])"

#: The labels that stick out of their boxes or lie on one another, and the boxes that meet.
FAULTS = """view => {
    const all = (root, selector) => [...root.querySelectorAll(selector)];
    const rect = (element) => element.getBoundingClientRect();
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    const crowded = (each) => each.some((a) => each.some((b) => a !== b && meet(rect(a), rect(b))));
    const boxes = all(view, '.wb-compiled-box');
    const faulty = boxes.filter((box) => {
        const [frame, labels] = [rect(box.querySelector('rect')), all(box, 'text')];
        const isCovered = boxes.some((other) => other !== box && meet(frame, rect(other)));
        return isCovered || crowded(labels) || labels.some((text) => rect(text).right > frame.right);
    });
    const cut = all(view, '.wb-compiled-kernel, .wb-source-line').filter((x) => x.scrollWidth > x.clientWidth);
    return [...faulty, ...cut].map((element) => element.textContent);
}"""


def test_choosing_kernels_and_reading_their_code(lab, expect):
    page = lab.page
    lab.open_cells(GRADIENT, HOSTILE, SIMULATED, "%tape loss(w, x, y)", CHOSEN)
    lab.start("notebook:run-all-cells")
    expect(page.locator(".wb-tape")).to_contain_text("np.sin(x @ w)")
    expect(page.locator(".wb-compiled")).to_have_count(3)
    views = view, hostile, simulated = page.locator(".wb-compiled").all()

    # Both graphs, the kernels with their shares, and the traces.
    expect(view.locator('.wb-compiled-before [data-tag="unused"]')).to_have_count(3)
    kernels, code = view.get_by_role("option"), view.locator(".wb-compiled-code")
    expect(kernels).to_contain_text(["matmul", "sin, subtract", "matmul", "fill", "sum_to_check"])
    expect(view.locator(".wb-compiled-share")).to_have_text([re.compile(r"^<?\d+%$")] * 5)
    expect(view.locator(".wb-compiled-traces")).to_contain_text("Trace 2: `x` changed from")

    # A click in the graph chooses a kernel, and so marks its operators and its lines.
    kernels.first.click()
    view.locator(".wb-compiled-after .wb-compiled-box", has_text="cos(t1)").click()
    expect(kernels.nth(1)).to_have_attribute("aria-selected", "true")
    expect(code).to_contain_text("for i in range(512):")
    expect(view.locator(".wb-compiled-box.wb-current")).to_have_count(6)
    expect(view.locator(".wb-source-line.wb-current")).to_contain_text(["np.sin", "np.mean"])
    expect(view.locator(".wb-compiled-facts")).to_contain_text("never stored: t2, t3")

    # The keys, and assembly from the kernel.
    page.keyboard.press("ArrowRight")
    expect(code).to_contain_text("fsub")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowUp")
    expect(code).to_contain_text("x[16*i + k] * w[8*k + j]")
    view.locator(".wb-source-line", has_text="np.mean").click()
    expect(view.locator(".wb-compiled-which")).to_contain_text("Kernel 2")
    page.keyboard.press("End")
    expect(view.locator(".wb-compiled-which")).to_contain_text("Kernel 5")
    page.locator(".jp-Cell .jp-InputPrompt").last.click()
    lab.start("notebook:run-cell")
    expect(page.locator(".jp-OutputArea-output").last).to_contain_text("chosen 4")

    expect(simulated.locator(".wb-compiled-code")).to_contain_text("cuda.syncthreads()")
    expect(simulated.get_by_role("button")).to_have_text(["CUDA", "PTX"])
    expect(simulated.locator(".wb-compiled-share")).to_have_count(0)

    def colours():
        badges = view.locator(".wb-compiled-kernel .wb-badge")
        return set(badges.evaluate_all("all => all.map(x => getComputedStyle(x).backgroundColor)"))

    lab.use_theme("JupyterLab Light")
    light = colours()
    assert [each.evaluate(FAULTS) for each in views] == [[]] * 3
    lab.use_theme("JupyterLab Dark")
    assert len(light) == len(colours()) == 5 and not light & colours()
    lab.use_theme("JupyterLab Light")

    hostile.get_by_role("option").first.click()
    for part in ("header", "compiled-code", "source"):
        expect(hostile.locator(f".wb-{part}")).to_contain_text(MARKUP)
    expect(page.locator(".jp-RenderedHTML table")).to_contain_text(MARKUP)
    markup = page.locator(":is(.wb-compiled, .jp-RenderedHTML) :is(script, img)")
    expect(markup).to_have_count(0)
    assert page.evaluate("window.hacked") is None


BRANCHING = f"""import workbench as wb

def settle(x):
    while x > 1:
        x = x - 1
    return x if x > 0.5 or len({MARKUP!r}) < 0 else -x

f = wb.jit(settle)
for x in range(14):
    f(x + 0.75)
wb.viz.compiled(f, 2.25)"""


def test_the_paths_with_the_one_that_is_taken_in_sight(lab, expect):
    lab.open_cells(BRANCHING)
    lab.start("notebook:run-all-cells")
    view = lab.page.locator(".wb-compiled")
    expect(view.locator(".wb-compiled-path")).to_have_count(12)
    taken = view.locator(".wb-taken")
    expect(taken.locator(".wb-compiled-answers")).to_have_text(["True ×2, False", "False"])
    expect(taken).to_contain_text("<script>")
    inner, outer = (x.bounding_box() for x in (taken, view.locator(".wb-compiled-path-list")))
    assert outer["y"] <= inner["y"] < outer["y"] + outer["height"]
    assert view.evaluate(FAULTS) == []

    # A request to a busy kernel waits, and is given up when that is restarted.
    lab.page.evaluate(
        "void jupyterapp.shell.currentWidget.sessionContext.session.kernel"
        ".requestExecute({code: 'import time; time.sleep(600)'})"
    )
    view.get_by_role("button", name="LLVM").click()
    expect(view.locator(".wb-compiled-code")).to_contain_text("Waiting")
    lab.restart_kernel()
    expect(view.locator(".wb-absence")).to_contain_text("restarted. The LLVM code needs Python.")
    expect(view).not_to_contain_text("Waiting")
    expect(view.get_by_role("button", name="LLVM")).to_be_disabled()


def test_a_saved_page_of_a_run(saved, expect):
    def objective(model, ps, st, data):
        return np.sum(np.linalg.solve(ps, data) ** 2), st, {}

    ts = wb.TrainState(None, np.eye(8), {}, wb.optim.Descent(0.01))
    view = saved(wb.viz.compiled(wb.fit(objective, ts, [np.ones(8), np.ones((8, 2))])))
    expect(view.locator(".wb-compiled-traces")).to_contain_text("Trace 2: `data` changed")
    view.get_by_role("option").filter(has_text="LU factors").click()
    expect(view.locator(".wb-compiled-facts")).to_contain_text("Gaussian elimination")
    expect(view.locator(".wb-source-line.wb-current")).to_contain_text("np.linalg.solve")
    view.page.keyboard.press("ArrowRight")
    expect(view.locator(".wb-compiled-code")).to_contain_text("= lu(ps)")
    expect(view.get_by_role("button", name="LLVM")).to_be_disabled()
    for width in (1400, 600):
        view.page.set_viewport_size({"width": width, "height": 900})
        assert view.evaluate(SMALLEST_TEXT) >= 11 and view.evaluate(FAULTS) == []
