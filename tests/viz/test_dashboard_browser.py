"""The dashboard in real JupyterLab. Each test also fails on an error or an outside request."""

import re

import nbformat
import numpy as np
import pytest

import workbench as wb

pytestmark = pytest.mark.browser

MARKUP = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"

#: From now on, counts the frames in which a curve or a picture is missing, and notes each layout.
WATCH_FOR_FLICKER = """() => {
    const count = () => document.querySelectorAll('.wb-curve, .wb-picture img').length;
    const first = count();
    [window.blankFrames, window.layouts] = [0, new Set()];
    const look = () => {
        const pictures = [...document.querySelectorAll('.wb-picture img')];
        if (count() < first || pictures.some(picture => !picture.naturalWidth)) blankFrames++;
        const corner = document.querySelector('.wb-dashboard')?.getBoundingClientRect();
        const parts = document.querySelectorAll('.wb-dashboard :is(.wb-card, button)');
        const boxes = [...parts].map(part => part.getBoundingClientRect());
        layouts.add(boxes.map(box => [box.x - corner.x, box.y - corner.y].map(Math.round)).join());
        requestAnimationFrame(look);
    };
    look();
}"""

#: The texts of charts that reach outside them, or lie over one another.
UNTIDY = """() => [...document.querySelectorAll('.wb-plot svg')].flatMap(picture => {
    const texts = [...picture.querySelectorAll('text')], edge = picture.getBoundingClientRect();
    const boxes = texts.map(text => text.getBoundingClientRect());
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
    const isBad = (a, i) => a.left < edge.left || a.right > edge.right || boxes.slice(0, i).some(b => meet(a, b));
    return texts.filter((_, i) => isBad(boxes[i], i)).map(text => text.textContent);
})"""

#: A run that waits at some steps until the test makes a file or stops it, so that no race decides.
GATED_FIT = """
import pathlib, time
import matplotlib.pyplot as plt
import workbench as wb

def objective(model, ps, st, batch):
    return ps**2, st, {}

def gate(run):
    while run.state.step in (10, 20, 25, 30) and not pathlib.Path(f"gate{run.state.step}").exists():
        if run.status != "running":
            return
        time.sleep(0.02)

def solution(run):
    figure, axes = plt.subplots(figsize=(2, 1))
    axes.plot([0, run.state.parameters])
    return {"solution": figure}

def fit(dashboard):
    ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.1))
    callbacks = [dashboard, wb.every(10, solution), gate]
    wb.fit(objective, ts, [0], epochs=30, backend=wb.AutoReverse(), callbacks=callbacks)
"""

#: The gradient is 1, so the size of each update is the learning rate. The loss is the parameter.
ENDLESS_FIT = """
import time
import workbench as wb

def objective(model, ps, st, batch):
    return ps, st, {}

ts = wb.TrainState(None, 1e6, {}, wb.optim.Descent(1.0))
callbacks = [wb.viz.Dashboard(), lambda run: time.sleep(0.01)]
run = wb.fit(objective, ts, int, until=99_999, backend=wb.AutoReverse(), callbacks=callbacks, background=True)
"""

SLOW_RUNS = """
import time, workbench as wb
def objective(model, ps, st, batch): return ps, st, {}
ts, dashboard = wb.TrainState(None, 0.0, {}, wb.optim.Descent(1.0)), wb.viz.Dashboard()
options = dict(backend=wb.AutoReverse(), background=True, progress=False)
def start(*more, until=99_999):
    return wb.fit(objective, ts, int, until=until, callbacks=[*more, lambda run: time.sleep(0.05)], **options)
display(wb.viz.Dashboard(), dashboard)
a = start(dashboard.named("a"))
"""

FAILING_FIT = """\
import numpy as np

def objective(model, ps, st, batch):
    probe = np.log(ps[MARKUP] + 1.5)  # <b>not bold</b>
    return ps[MARKUP] + 0 * probe, st, {}

ts = wb.TrainState(None, {MARKUP: 2.0}, {}, wb.optim.Descent(1.0))
options = dict(backend=wb.AutoReverse(), callbacks=[dashboard.named("doomed")], background=True)
with np.errstate(all="ignore"):
    run = wb.fit(objective, ts, [0, 0, 0], epochs=5, **options)
"""


SAVE = "jupyterapp.shell.currentWidget.context.save()"


def points(count):
    return re.compile(rf"^\S+( \S+){{{count - 1}}}$")


def card(page, name):
    return page.locator(f'.wb-card[data-name="{name}"]')


def reading(chart):
    """Put a chart's cursor on its last point, with the keyboard, and return what it reads."""
    chart.locator(".wb-plot").press("End")
    return chart.locator(".wb-tip")


def run_cell(lab, place):
    lab.page.evaluate(f"jupyterapp.shell.currentWidget.content.activeCellIndex = {place}")
    lab.start("notebook:run-cell")


def test_a_blocking_run_is_drawn_live_and_after_a_reload(lab, expect):
    page = lab.page
    picture = "print(dashboard._repr_mimebundle_()[0]['image/png'], file=open('last.txt', 'w'))"
    lab.open_cells(
        GATED_FIT, "dashboard = wb.viz.Dashboard()\ndashboard", f"fit(dashboard)\n{picture}"
    )
    lab.start("notebook:run-all-cells")
    loss, status, solution = (
        card(page, "loss"),
        page.locator(".wb-status"),
        card(page, "solution"),
    )
    curve = loss.locator(".wb-curve")
    for step in (10, 20):
        expect(curve).to_have_attribute("points", points(step))
        expect(page.locator(".wb-progress")).to_have_text(f"step {step} of 30")
        expect(solution.locator("img")).to_have_attribute("alt", f"solution at step {step}")
        expect(solution.locator("img")).not_to_have_js_property("naturalWidth", 0)
        expect(status).to_have_text("running")
        expect(page.locator(".jp-InputPrompt").nth(2)).to_have_text("[*]:")
        if step == 10:
            page.evaluate(WATCH_FOR_FLICKER)
            expect(page.locator(".wb-message")).to_contain_text("background=True")
            expect(page.locator(".wb-controls button:disabled")).to_have_text(["Pause"])
        else:
            logarithmic = curve.get_attribute("points")
            loss.get_by_label("log scale").uncheck()
            expect(curve).not_to_have_attribute("points", logarithmic)
        (lab.folder / f"gate{step}").touch()
    expect(curve).to_have_attribute("points", points(25))
    expect(loss.get_by_label("log scale")).not_to_be_checked()
    expect(page.locator(".jp-OutputArea img")).to_have_count(1)  # pyplot shows none of its own
    assert page.evaluate("[blankFrames, layouts.size]") == [0, 1]

    # The kernel is still busy with the run. At first the file has no outputs.
    page.on("dialog", lambda dialog: dialog.accept())
    for _ in range(2):
        page.reload()
        expect(curve).to_have_attribute("points", points(25))
        expect(status).to_have_text("running")
        page.evaluate(SAVE)
    (lab.folder / "gate25").touch()
    expect(curve).to_have_attribute("points", points(30))
    page.get_by_role("button", name="Stop").click()
    expect(status).to_have_text("stopped")
    lab.wait_for_kernel()
    file = lab.folder / page.evaluate("jupyterapp.shell.currentWidget.context.path")
    page.evaluate(SAVE)
    (output,) = nbformat.read(file, as_version=4).cells[1].outputs
    assert output.data["image/png"].strip() == (lab.folder / "last.txt").read_text().strip()

    expect(card(page, "TrainState")).to_contain_text("step: 30")
    expect(reading(card(page, "gradient norm per layer"))).to_contain_text(
        f"parameters {16 * 0.8**29:.4g}"
    )
    expect(solution.locator(".wb-when")).to_have_text("step 30")
    solution.get_by_role("slider").press("Home")
    expect(solution.locator(".wb-when")).to_have_text("step 10")
    expect(solution.locator("img")).not_to_have_js_property("naturalWidth", 0)


def test_the_controls_act_on_a_background_run(lab, expect):
    page = lab.page
    report = "print(run.status, run.state.step, run.state.parameters)"
    lab.open_cells(ENDLESS_FIT, f"time.sleep(0.5)\n{report}", report)
    run_cell(lab, 0)
    status, progress = page.locator(".wb-status"), page.locator(".wb-progress")
    view, updates = page.locator(".wb-dashboard"), card(page, "update size per layer")
    field, printed = (
        view.get_by_role("textbox", name="learning rate"),
        page.locator(".jp-RenderedText"),
    )

    def step():
        return int(progress.inner_text().split()[1].replace(",", ""))

    def wait_for_more_steps():
        expect(progress).not_to_have_text(progress.inner_text())

    expect(page.locator(".wb-speed")).to_have_text(re.compile(r"[\d.]+ steps/s"))
    expect(page.locator(".wb-left")).to_have_text(re.compile(r"[\d.]+ (min|h) left"))
    expect(reading(updates)).to_contain_text(re.compile("parameters 1$"))
    page.evaluate(WATCH_FOR_FLICKER)

    field.fill("2.5e")
    for _ in range(2):
        wait_for_more_steps()
    expect(field).to_be_focused()
    expect(field).to_have_value("2.5e")
    page.keyboard.press("Enter")
    expect(page.locator(".wb-message")).to_contain_text("“2.5e” is not a learning rate")

    view.get_by_role("button", name="Pause").click()
    expect(status).to_have_text("paused")
    expect(view.get_by_role("button", name="Resume")).to_be_focused()
    held = step()
    run_cell(lab, 1)
    expect(printed).to_have_text(f"paused {held} {1e6 - held}")
    assert step() == held

    expect(field).to_have_value("2.5e")
    field.press("End")
    page.keyboard.type("-1\n")
    expect(field).to_have_value("0.25")
    expect(card(page, "TrainState")).to_contain_text("Descent(lr=0.25)")
    view.get_by_role("button", name="Resume").press("Space")
    expect(status).to_have_text("running")
    wait_for_more_steps()

    view.get_by_role("button", name="Pause").click()
    expect(status).to_have_text("paused")
    again = step()
    field.fill("0.5e")
    view.get_by_role("button", name="Resume").click()
    expect(page.locator(".wb-message")).to_contain_text("“0.5e” is not a learning rate")
    expect(status).to_have_text("paused")
    field.fill("0.5")
    view.get_by_role("button", name="Resume").click()
    expect(status).to_have_text("running")
    wait_for_more_steps()

    view.get_by_role("button", name="Stop").click()
    expect(status).to_have_text("stopped")
    expect(page.locator(".wb-controls button:enabled")).to_have_count(0)
    last = step()
    run_cell(lab, 2)
    moved = held + 0.25 * (again - held) + 0.5 * (last - again)
    expect(printed.last).to_have_text(f"stopped {last} {1e6 - moved}")
    assert page.evaluate("[blankFrames, layouts.size]") == [0, 1]


def test_each_run_keeps_its_own_controls_and_a_restart_ends_them(lab, expect):
    page = lab.page
    lab.open_cells(
        SLOW_RUNS,
        "b = start(dashboard.named('b'))\nlost = start()",
        "for n in range(6):\n    start(dashboard.named(f'short {n}'), until=1).wait()",
        "print(a.status, b.status, lost.wait().status)",
    )
    page.set_viewport_size({"width": 1500, "height": 2000})
    above, view = page.locator(".wb-dashboard").first, page.locator(".wb-dashboard").last
    rows = view.locator(".wb-run")
    a, b, lost = (
        rows.filter(has_text=re.compile(f"^{n}")) for n in ("a", "b", r"In \[2\]: objective")
    )

    def place(row):
        stop = row.get_by_role("button", name="Stop")
        expect(stop).to_be_enabled()
        page.evaluate(
            "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
        )
        return stop.bounding_box()

    run_cell(lab, 0)
    expect(above.locator(".wb-other")).to_have_count(1)
    a.hover()
    first = place(a)
    a.get_by_role("textbox").fill("0.12")
    run_cell(lab, 1)
    expect(above.locator(".wb-other")).to_have_count(3)
    places = list(map(place, (a, b, lost)))
    assert places[0] == pytest.approx(first, abs=1)
    run_cell(lab, 2)
    expect(rows.filter(has_text="short 5")).to_contain_text("finished")
    assert list(map(place, (a, b, lost))) == [pytest.approx(each, abs=1) for each in places]
    expect(a.get_by_role("textbox")).to_have_value("0.12")
    expect(b.get_by_role("textbox")).to_have_value("1")

    b.get_by_role("button", name="Stop").dblclick()
    expect(b).to_contain_text("stopped")
    run_cell(lab, 3)  # The click comes while this cell waits.
    lost.get_by_role("button", name="Stop").click()
    expect(page.locator(".jp-RenderedText").last).to_have_text("running stopped stopped")

    lab.restart_kernel()
    expect(view.locator(".wb-absence")).to_contain_text("restarted. Training ended with it")
    expect(view).not_to_contain_text(re.compile("running|left|goes on"))
    expect(page.locator(".wb-controls :enabled")).to_have_count(0)


def test_a_saved_page_has_its_curves_and_says_why_its_controls_are_off(saved, expect):
    def fit(ts, **options):
        return wb.fit(lambda _, ps, st, x: (np.sum(ps**2), st, {}), ts, [None], **options)

    dashboard = wb.viz.Dashboard()
    earlier = fit(
        wb.TrainState(None, np.ones(1), {}, wb.optim.Descent(0.25)), until=3, progress=False
    )
    callbacks = [dashboard.named(MARKUP), wb.every(5, lambda run: run.pause())]
    run = fit(earlier.state, until=9, callbacks=callbacks, background=True).wait(or_pause=True)
    root = saved(dashboard)
    run.stop()
    loss = card(root, "loss")
    expect(loss.locator(".wb-curve")).to_have_attribute("points", points(5))
    expect(loss.locator(".wb-resumed")).to_have_count(1)
    expect(reading(loss)).to_contain_text(f"{MARKUP} {0.25**4:.4g}")
    rough = loss.locator(".wb-curve").get_attribute("points")
    root.get_by_label("smoothing").press("End")
    expect(loss.locator(".wb-curve")).not_to_have_attribute("points", rough)
    expect(root.locator(".wb-absence")).to_contain_text("Training had not ended then.")
    expect(root.locator(".wb-run-state").first).to_have_text("last seen atstep 5 of 9")
    expect(root.locator(".wb-controls").first).to_have_attribute("title", re.compile("saved page"))
    expect(root.locator(".wb-controls :enabled")).to_have_count(0)


def test_spikes_failures_and_markup_in_both_themes(lab, expect):
    page = lab.page
    lab.open_cells(
        f"import workbench as wb\nfrom matplotlib.figure import Figure\nMARKUP = {MARKUP!r}\n"
        "long = wb.viz.Dashboard()\nlayers = {f'layer number {n}': 1.0 for n in range(10)}\n"
        "for step in range(100_000):\n"
        "    long.log(step, {'loss': 50 if step == 31_415 else 1 + step % 2}, grads=layers)\n"
        "long",
        "dashboard = wb.viz.Dashboard()\ndisplay(dashboard)\n"
        "dashboard.log(0, {MARKUP + '!': Figure()}, run=MARKUP)\n"
        "for step, value in enumerate([1.7e308, -1.7e308, 0, float('nan')]):\n"
        "    dashboard.log(step, {MARKUP: value, 'loss': 1}, run=MARKUP)\n"
        "dashboard",
        FAILING_FIT,
    )
    lab.start("notebook:run-all-cells")
    long, first, second = (page.locator(".wb-dashboard").nth(place) for place in range(3))
    for view in first, second:
        by_hand, doomed = (view.locator(".wb-problem").nth(place) for place in range(2))
        expect(by_hand).to_have_text(f"{MARKUP}: {MARKUP} first became nan at step 3.")
        expect(doomed).to_contain_text("The loss is nan at epoch 1, item 1 (step 5)")
        expect(doomed).to_contain_text("It arose at log, in the forward sweep")
        expect(doomed).to_contain_text(re.compile(r"Cell In\[3\], line 4.*# <b>not bold</b>"))
        expect(view.locator(".wb-break")).to_have_count(2)
        expect(card(view, "loss").locator(".wb-curve")).to_have_count(2)
    lab.wait_for_kernel()
    expect(reading(card(first, "gradient norm per layer"))).to_contain_text(MARKUP)
    first.get_by_role("radio", name=MARKUP).check()
    expect(second.locator(".wb-section")).to_contain_text(MARKUP)
    expect(page.locator(".wb-view :is(script, b, img:not([src^='blob:']))")).to_have_count(0)
    assert page.evaluate("window.hacked") is None

    loss = card(long, "loss")
    rough = loss.locator(".wb-curve").get_attribute("points")
    long.get_by_label("smoothing").press("End")
    expect(loss.locator(".wb-curve")).not_to_have_attribute("points", rough)
    expect(loss.locator(".wb-spike")).to_have_attribute("data-step", "31415")
    ring = loss.locator(".wb-spike circle")
    ring.hover(force=True)
    expect(loss.locator(".wb-tip")).to_contain_text("highest 50 at 31,415")

    assert page.evaluate(UNTIDY) == []
    # A chart is drawn again when only its own card gets narrower.
    wide = ring.get_attribute("cx")
    loss.evaluate("card => card.style.width = '50%'")
    expect(ring).not_to_have_attribute("cx", wide)
    assert page.evaluate(UNTIDY) == []
    loss.evaluate("card => card.style.width = ''")
    expect(ring).to_have_attribute("cx", wide)
    page.set_viewport_size({"width": 800, "height": 1000})
    expect(ring).not_to_have_attribute("cx", wide)
    assert page.evaluate(UNTIDY) == []
    assert first.evaluate("view => view.scrollWidth <= view.clientWidth")

    light = loss.locator(".wb-curve").evaluate("curve => getComputedStyle(curve).stroke")
    lab.use_theme("JupyterLab Dark")
    expect(loss.locator(".wb-curve")).not_to_have_css("stroke", light)
    lab.use_theme("JupyterLab Light")
