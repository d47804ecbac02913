"""The nested view in real JupyterLab. A test also fails on an error or an outside request."""

import re

import numpy as np
import pytest

import workbench as wb

pytestmark = pytest.mark.browser

MARKUP = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"

TWICE = """import numpy as np
import workbench as wb

def f(x):
    return x * np.sin(x)

twice = wb.viz.nested(wb.grad(wb.grad(f)), 2.0)
twice"""

PENALTY = """def penalty(w):
    (g,) = wb.gradient(lambda x: np.sum(np.tanh(x * w)), np.ones(2))
    return np.sum(g**2)

wb.viz.nested(wb.grad(penalty), 0.5)"""

PINN = """def loss(w, ts):
    u = lambda t: np.sum(np.tanh(t * w))
    return np.mean(wb.vmap(wb.grad(wb.grad(u)))(ts) ** 2)

wb.viz.nested(wb.jit(wb.grad(loss)), np.ones(2), wb.Const(np.linspace(0, 1, 16)))"""

HOSTILE = f"""def g(d):
    return 2 * d[{MARKUP!r}] ** 3

g.__name__ = {MARKUP!r}
wb.viz.nested(wb.grad(g), {{{MARKUP!r}: 1.0}})"""

#: What is cut off, sticks out of its box, or lies on another card.
FAULTS = """view => {
    const all = (selector) => [...view.querySelectorAll(selector)];
    const boxes = all('.wb-nested-card, .wb-nested-names, .wb-nested-facts, .wb-source-line, button, th, td');
    const cut = boxes.filter((box) => box.scrollWidth > box.clientWidth + 1);
    const cards = all('.wb-nested-card').map((card) => [card, card.getBoundingClientRect()]);
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    const covered = cards.filter(([card, a]) => cards.some(([other, b]) => other !== card && meet(a, b)));
    return [...cut, ...covered.map(([card]) => card)].map((box) => box.textContent);
}"""


def test_following_operators_down_the_levels(lab, expect):
    page = lab.page
    lab.open_cells(TWICE, PENALTY, PINN, HOSTILE, "print(twice.figure().axes[0].texts[0])")
    lab.start("notebook:run-all-cells")
    expect(page.locator(".wb-nested")).to_have_count(4)
    views = twice, penalty, pinn, hostile = page.locator(".wb-nested").all()

    # The tree, and one operator under the keys.
    expect(twice.locator(".wb-nested-name")).to_have_text(["grad(grad(f))", "grad(f)"])
    expect(twice.locator(".wb-nested-count")).to_have_text(["7", "2"])
    expect(twice.locator("mark")).to_have_text("np.sin(x)")
    card, explanation = (
        twice.locator(".wb-nested-card.wb-current"),
        twice.locator(".wb-nested-explanation"),
    )
    twice.get_by_label("Next step").click()
    expect(card).to_contain_text("tape entry, saves x")
    expect(twice.locator(".wb-nested-level.wb-current")).to_have_attribute("data-level", "2")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    expect(explanation).to_contain_text(f"NumPy computes it: {np.sin(2):.4g}")
    page.keyboard.press("End")
    second = f"{2 * np.cos(2) - 2 * np.sin(2):.4g}"
    expect(card).to_contain_text(second)
    page.keyboard.press("ArrowRight")
    expect(twice.locator("mark")).to_have_text("x * np.sin(x)")

    # The pairings, and the levels of one of them, which the figure then shows too.
    expect(twice.locator(".wb-nested-result")).to_have_text([second] * 4)
    times = twice.locator("tr", has=page.get_by_role("rowheader", name="time")).locator("td")
    expect(times).to_have_text([re.compile(r"^[\d.]+ (µs|ms|s)$")] * 4)
    twice.get_by_role("button", name="reverse over forward").click()
    expect(twice.locator(".wb-nested-mode")).to_have_text(["reverse", "forward"])
    expect(twice.locator(".wb-nested-card").first).to_contain_text("tangent d₂v2")
    lab.wait_for_kernel()
    page.locator(".jp-Cell .jp-InputPrompt").last.click()
    lab.start("notebook:run-cell")
    expect(page.locator(".jp-OutputArea-output").last).to_contain_text("reverse over forward")

    # The switch, and the same call without it.
    modes = penalty.locator(".wb-nested-mode")
    expect(modes).to_have_text(["reverse", "stage", "reverse", "forward", "reverse"])
    expect(penalty.locator(".wb-nested-switch")).to_contain_text(
        "Switched to forward over reverse."
    )
    penalty.get_by_role("button", name="nested_switch=False").click()
    expect(modes).to_have_text(["reverse", "reverse"])
    expect(penalty.locator(".wb-nested-switch")).to_contain_text(
        "on its tape, because nested_switch is off"
    )

    # Five levels have five colours in each theme, and a click on a line finds its operators.
    def colours():
        badges = pinn.locator(".wb-nested-level .wb-badge")
        return set(badges.evaluate_all("all => all.map(x => getComputedStyle(x).backgroundColor)"))

    lab.use_theme("JupyterLab Light")
    light = colours()
    assert [view.evaluate(FAULTS) for view in views] == [[]] * 4
    pinn.locator(".wb-source-line", has_text="np.mean").click()
    expect(pinn.locator(".wb-source-line.wb-current")).to_contain_text("np.mean")
    lab.use_theme("JupyterLab Dark")
    assert len(light) == len(colours()) == 5 and not light & colours()
    lab.use_theme("JupyterLab Light")

    expect(hostile.locator(".wb-source")).to_contain_text(MARKUP)
    expect(hostile.locator(".wb-nested-name")).to_contain_text("grad(<script>window.hacked")
    expect(hostile.locator(".wb-nested-card").first).to_contain_text("d['<script>")
    expect(page.locator(".wb-nested script, .wb-nested img")).to_have_count(0)
    assert page.evaluate("window.hacked") is None

    # The page has all that it needs, so it goes on without its kernel.
    lab.restart_kernel()
    expect(twice).to_have_attribute("data-absence", "restarted")
    twice.get_by_role("button", name="as called").click()
    expect(twice.locator(".wb-nested-mode")).to_have_text(["reverse", "reverse"])


def wave(x):
    return x * np.sin(x)


def test_a_saved_page_follows_operators_and_defines_names(saved, expect):
    view = saved(wb.viz.nested(wb.grad(wb.grad(wb.grad(wave))), 2))
    keys, card = view.page.keyboard, view.locator(".wb-nested-card.wb-current")
    third = f"{-3 * np.sin(2) - 2 * np.cos(2):.4g}"
    expect(view.locator(".wb-nested-pairings").first.locator(".wb-nested-result")).to_have_text(
        [third] * 8
    )
    expect(view.locator(".wb-nested-notes")).to_contain_text("What is the switch?")

    # A name from another operator has its number and meaning, and leads to its card.
    view.get_by_role("button", name="x * v1", exact=True).click()
    expect(view.locator("mark")).to_have_text("x * np.sin(x)")
    expect(
        view.locator(".wb-nested-definition", has_text=f"v1 = {np.sin(2):.4g}").first
    ).to_contain_text("the result of sin in np.sin(x)")
    assert view.evaluate(FAULTS) == []
    view.get_by_label("Go to where v1 is computed").click()
    expect(view.locator("mark")).to_have_text("np.sin(x)")
    expect(card).to_contain_text("v1 = sin(x)")
    keys.press("ArrowDown")
    expect(card).to_have_attribute("data-level", "2")
    expect(view.locator(".wb-nested-values > *")).to_have_text([f"v1 = {np.sin(2):.4g}", "x = 2"])

    # Another pairing stays with the operator.
    keys.press("ArrowRight")
    view.get_by_role("button", name="forward over reverse over forward").click()
    expect(view.locator(".wb-nested-mode")).to_have_text(["forward", "reverse", "forward"])
    expect(view.locator("mark")).to_have_text("x * np.sin(x)")
    assert view.evaluate(FAULTS) == []


def test_taylor_mode_stands_beside_nested_forward_mode(lab, expect):
    lab.open_cells(TWICE.replace("wb.grad(wb.grad(f))", "lambda x: wb.taylor(f, x, order=12)"))
    lab.start("notebook:run-all-cells")
    table = lab.page.locator(".wb-nested-pairings")
    expect(table).to_contain_text("Derivative 12 of f")
    expect(table.locator("th[data-name]")).to_have_count(2)
    assert lab.page.locator(".wb-nested").evaluate(FAULTS) == []


SOLVER = """import numpy as np
import workbench as wb
from workbench.scipy import optimize

def f(a):
    return np.sin(optimize.brentq(lambda x: x**3 - a, 0, 9))

wb.viz.nested(wb.grad(wb.grad(f)), 8.0)"""


def test_opening_an_implicit_rule(lab, expect):
    lab.open_cells(SOLVER)
    lab.start("notebook:run-all-cells")
    view = lab.page.locator(".wb-nested")
    levels, inside = view.locator(".wb-nested-level"), view.get_by_text("inside an implicit rule")
    expect(levels).to_have_count(3)
    assert view.evaluate(FAULTS) == []
    view.get_by_label("Open the implicit rule").first.click()
    expect(inside.first).to_be_visible()
    assert view.evaluate(FAULTS) == []
    view.get_by_label("Close the implicit rule").first.click()
    expect(levels).to_have_count(3)
