"""How soon a 2,000 × 2,000 Jacobian shows: python benchmarks/views_jacobian.py

"Python" is the time to build the view and its output, with the PNG. "browser" runs from the end of
the computation until Chromium has painted the heat map in JupyterLab, so it includes Python's
share. The first run is in a fresh kernel. It borrows the server and the browser of the tests.
"""

import json
import sys
from pathlib import Path

import pytest

RUNS = 4

SETUP = """
import json, time
import numpy as np
from IPython.display import display
from workbench.viz._matrix.derivative import DerivativeMatrix
from workbench.viz._matrix.widget import MatrixView

rng = np.random.default_rng(0)
x, weights = rng.normal(size=2000), rng.normal(size=(2000, 2000)) / 45
jobs = {"dense": lambda x: np.tanh(weights @ x), "banded": lambda x: np.sin(x) * np.roll(x, 1)}

def show(name):
    # The two halves of wb.viz.jacobian(jobs[name], x), with the clock read between them.
    start = time.time()
    derivative = DerivativeMatrix("Jacobian", jobs[name], (x,))
    computed = time.time()
    display(MatrixView(derivative))
    print(json.dumps([start, computed, time.time()]))
"""

#: Notes when each heat map has been painted: a timer set in a frame runs after that frame.
WATCH = """() => {
    window.painted = [];
    let seen = 0;
    new MutationObserver(() => {
        for (const count = document.querySelectorAll('.wb-cells').length; seen < count; seen++) {
            requestAnimationFrame(() => setTimeout(() => painted.push(Date.now() / 1000)));
        }
    }).observe(document.body, { childList: true, subtree: true });
}"""


@pytest.mark.parametrize("name", ["dense", "banded"])
def test_time_to_show(lab, name):
    page = lab.page
    lab.open_cells(SETUP, *[f"show({name!r})"] * RUNS)
    page.evaluate(WATCH)
    lab.start("notebook:run-cell-and-select-next")
    print(f"\n{name + ', seconds':18}{'computation':>14}{'Python':>10}{'browser':>10}")
    for run in range(RUNS):
        # In sight, so that the browser really paints the output.
        page.locator(".jp-CodeCell").nth(run + 1).evaluate("cell => cell.scrollIntoView()")
        lab.start("notebook:run-cell-and-select-next")
        page.wait_for_function("count => painted.length > count", arg=run)
        clock = page.locator('[data-mime-type="application/vnd.jupyter.stdout"]').nth(run)
        start, computed, built = json.loads(clock.inner_text())
        painted = page.evaluate("painted")[run]
        times = f"{computed - start:14.2f}{built - computed:10.2f}{painted - computed:10.2f}"
        print(f"{f'run {run + 1}':18}{times}")


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    sys.exit(pytest.main([__file__, "-q", "-s", "-p", "tests.viz.conftest"]))
