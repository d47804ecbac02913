"""How long a tape of 10,000 operators takes to show: python benchmarks/views_tape.py

The computation is the recording: the function and its backward sweep, as `wb.record` runs them.
"Beyond it" is all the rest, up to the output in Python or the painted graph in JupyterLab, and
includes what the view adds to the recording. The target for that is 2 s.
The browser's part needs the `browser` group, and Chromium on PATH.
"""

import inspect
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import workbench as wb

REPEATS = 3

#: Notes, by the clock that Python reads too, when each tape is first painted.
WATCH = """() => {
    window.painted = [];
    const look = () => {
        if (document.querySelectorAll('.wb-tape').length > painted.length) {
            const place = painted.push(null) - 1;
            requestAnimationFrame(() => (painted[place] = Date.now() / 1000));
        }
        requestAnimationFrame(look);
    };
    look();
}"""


def loop(x):
    for _ in range(2500):
        x = x + 0.001 * np.sin(0.5 * x)
    return x


def calls(x):
    def layer(h):
        return np.tanh(0.9 * h + x)

    h = x * np.ones((8, 8))
    for _ in range(3333):
        h = layer(h)
    return h[0, 0]


def flat(x):
    return sum(np.sin(k * x) for k in range(3334))


FUNCTIONS = (loop, calls, flat)


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def report(name, where, whole, computation):
    print(
        f"\n{name:6} {where:11} whole {whole:5.2f} s, computation {computation:5.2f} s, "
        f"beyond it {whole - computation:5.2f} s",
        end="",
    )


@pytest.mark.parametrize("f", FUNCTIONS)
def test_in_python(f):
    wb.viz.tape(np.sin, 1.0)._repr_mimebundle_()  # Matplotlib loads, and finds its fonts.
    assert len(wb.record(f, 1.0).rows) >= 10_000
    whole = [seconds(lambda: wb.viz.tape(f, 1.0)._repr_mimebundle_()) for _ in range(REPEATS)]
    computation = [seconds(lambda: wb.record(f, 1.0)) for _ in range(REPEATS)]
    report(f.__name__, "Python", statistics.median(whole), statistics.median(computation))


def test_in_jupyterlab(lab):
    """Each cell is run alone. The first view of a kernel also loads Matplotlib and anywidget."""
    setup = "import time, numpy as np, workbench as wb\n" + "".join(
        map(inspect.getsource, FUNCTIONS)
    )
    names = [f.__name__ for f in (loop, *FUNCTIONS)]
    timed = (
        "before = time.time(); wb.record({0}, 1.0); start = time.time()\n"
        "print(start, start - before)\nwb.viz.tape({0}, 1.0)"
    )
    lab.open_cells(setup, *map(timed.format, names))
    page = lab.page
    page.evaluate(WATCH)
    lab.start("notebook:run-cell-and-select-next")
    for place, name in enumerate(names):
        lab.start("notebook:run-cell-and-select-next")
        shown = page.wait_for_function(f"painted[{place}]").json_value()
        said = page.locator('[data-mime-type="application/vnd.jupyter.stdout"]').nth(place)
        start, computation = map(float, said.text_content().split())
        report(name, "JupyterLab" if place else "first view", shown - start, computation)


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    sys.exit(pytest.main([__file__, "-q", "-s", "-p", "tests.viz.conftest"]))
