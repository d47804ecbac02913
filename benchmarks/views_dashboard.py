"""What the dashboard costs, in real JupyterLab: python benchmarks/views_dashboard.py

It needs the `browser` group, and chromium on PATH. Both parts run in a kernel whose messages go
to a page that draws them.

- The slowdown of a train step of 1 ms: cells with and without a new dashboard take turns, and each
  pair gives a ratio. A run is timed whole, from before the dashboard is made until `fit` returns.
  The processor time that the dashboard adds is given for the kernel, and for the browser and the
  server together. The PNG for the saved notebook is drawn once, after the run, and is timed apart.
- A million steps of `log`, with a spike of one step: the messages that reach the page, the
  page's heap after a garbage collection, and the memory that Python has allocated and still holds.
"""

import argparse
import contextlib
import importlib.util
import json
import statistics
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil

SLOWDOWN = """
import json, statistics, time
import numpy as np
from IPython.display import display
import workbench as wb

def objective(model, ps, st, batch):
    y, st = model(batch[0], ps, st)
    return np.mean((y - batch[1]) ** 2), st, {"error": np.mean(np.abs(y - batch[1]))}

class Nothing(wb.Callback):
    "A callback that keeps the progress bar away."
    shows_run = True

def by_fit(dashboard, steps):
    wb.fit(objective, ts, [batch], epochs=steps, callbacks=[dashboard or Nothing()])

def by_hand(dashboard, steps):
    state = ts
    if dashboard:
        display(dashboard)
    for step in range(1, steps + 1):
        grads, loss, stats, state = wb.single_train_step(backend, objective, batch, state)
        if dashboard:
            dashboard.log(step, {"loss": loss, **stats}, state=state, grads=grads)

def seconds_per_step(loop, is_watched, steps):
    "By the clock, and of the processor in all the kernel's threads."
    start = np.array([time.perf_counter(), time.process_time()])
    loop(wb.viz.Dashboard() if is_watched else None, steps)
    return list(([time.perf_counter(), time.process_time()] - start) / steps)

def calibrate(loop):
    "Find the size of batch at which a step takes 1 ms, and warm up."
    global batch
    rows, errors = 200, {}
    for _ in range(10):
        batch = x[:rows], x[:rows, :1]
        loop(None, 200)
        taken = 1000 * statistics.median(seconds_per_step(loop, False, 700)[0] for _ in range(3))
        errors[rows] = abs(taken - 1)
        if errors[rows] < 0.03:
            break
        rows = int(np.clip(rows / taken, 8, len(x)))
    rows = min(errors, key=errors.get)
    batch = x[:rows], x[:rows, :1]
    loop(wb.viz.Dashboard(), 500)

def time_picture():
    dashboard = wb.viz.Dashboard()
    by_fit(dashboard, 1000)
    start = time.process_time()
    dashboard._repr_mimebundle_()
    print(time.process_time() - start)

layers = [wb.nn.Dense(64, 64, np.tanh) for _ in range(3)]
model, backend = wb.nn.Chain(*layers, wb.nn.Dense(64, 1)), wb.AutoReverse(compile=True)
ts = wb.TrainState(model, *wb.nn.setup(0, model), wb.optim.Adam(1e-4))
x = np.random.default_rng(0).normal(size=(20_000, 64)).astype(np.float32)
"""

LONG_RUN = """
import gc, tracemalloc
import numpy as np
import workbench as wb

dashboard = wb.viz.Dashboard()
display(dashboard)
random, grads = np.random.default_rng(0), [{"w": np.ones(100)} for _ in range(4)]

def go(first, last):
    for step in range(first, last + 1):
        loss = 50.0 if step == 314_159 else step**-0.5 * (1 + random.random())
        dashboard.log(step, {"loss": loss, "accuracy": 1 - loss / 100}, grads=grads)
    gc.collect()
    only_ours = [tracemalloc.Filter(True, "*/viz/_dashboard/*")]
    print(sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(only_ours).traces))

tracemalloc.start()
"""
MARKS = (10_000, 100_000, 500_000, 1_000_000)


@contextlib.contextmanager
def jupyterlab():
    """The server and the browser of the browser tests."""
    file = Path(__file__).parents[1] / "tests" / "viz" / "conftest.py"
    spec = importlib.util.spec_from_file_location("fixtures", file)
    fixtures = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(fixtures)
    with contextlib.ExitStack() as stack:

        def enter(fixture, *args):
            return stack.enter_context(contextlib.contextmanager(fixture.__wrapped__)(*args))

        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = enter(fixtures.server, SimpleNamespace(mktemp=lambda name: home))
        lab = enter(fixtures.lab, server, enter(fixtures.browser))
        lab.page.set_default_timeout(0)
        yield lab


def run_cell(lab, place):
    """Run a cell to its end, and return what it printed."""
    return lab.page.evaluate(
        """async (place) => {
            const notebook = jupyterapp.shell.currentWidget.content;
            notebook.activeCellIndex = place;
            await jupyterapp.commands.execute("notebook:run-cell");
            const outputs = notebook.widgets[place].model.outputs.toJSON();
            const failure = outputs.find((output) => output.evalue);
            if (failure) throw new Error(failure.evalue);
            return outputs.filter((output) => output.name === "stdout").map((o) => o.text).join("");
        }""",
        place,
    )


def run_code(lab, code):
    """Run code in the first cell, in place of what it held, and return what it printed."""
    cell = "jupyterapp.shell.currentWidget.content.widgets[0]"
    lab.page.evaluate(f"code => {cell}.model.sharedModel.setSource(code)", code)
    return run_cell(lab, 0)


def seconds_outside_kernel():
    """The processor time so far of the browser and the server."""
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if "ipykernel_launcher" not in process.cmdline():
                total += sum(process.cpu_times()[:2])
    return total


def time_run(lab, loop, is_watched, steps):
    """Seconds a step: by the clock, of the kernel, and of the browser and the server."""
    before = seconds_outside_kernel()
    printed = run_code(lab, f"print(json.dumps(seconds_per_step({loop}, {is_watched}, {steps})))")
    outside = (seconds_outside_kernel() - before) / steps
    lab.page.wait_for_timeout(500)  # The page comes to rest.
    return [*json.loads(printed), outside]


def slowdown(lab, pairs, steps):
    lab.open_cells(SLOWDOWN)
    run_cell(lab, 0)
    print(f"{pairs} pairs of runs of {steps:,} steps; kernel and page in µs of processor a step")
    print(
        f"{'loop':10}{'alone, ms':>10}{'median ratio':>14}{'lowest':>8}{'highest':>9}"
        f"{'kernel':>8}{'page':>7}"
    )
    for loop in "by_fit", "by_hand":
        run_code(lab, f"calibrate({loop})")
        times = []
        for pair in range(pairs):
            order = (False, True) if pair % 2 else (True, False)
            found = {is_watched: time_run(lab, loop, is_watched, steps) for is_watched in order}
            times.append((found[False], found[True]))
        ratios = [watched[0] / alone[0] for alone, watched in times]
        step = 1000 * statistics.median(alone[0] for alone, _ in times)
        kernel, page = (1e6 * statistics.median(b[i] - a[i] for a, b in times) for i in (1, 2))
        print(
            f"{loop:10}{step:10.3f}{statistics.median(ratios):14.3f}{min(ratios):8.3f}"
            f"{max(ratios):9.3f}{kernel:+8.0f}{page:+7.0f}"
        )
    print(f"The PNG takes {float(run_code(lab, 'time_picture()')):.2f} s.")


def long_run(lab):
    sizes = []

    def note(frame):
        if isinstance(frame, bytes) and b'"_data"' in frame:
            sizes.append(len(frame))

    lab.page.on("websocket", lambda socket: socket.on("framereceived", note))
    stretches = zip((0, *MARKS), MARKS, strict=False)
    lab.open_cells(LONG_RUN, *(f"go({done + 1}, {last})" for done, last in stretches))
    run_cell(lab, 0)
    devtools = lab.page.context.new_cdp_session(lab.page)
    print(
        f"{'steps':>10}{'messages':>10}{'largest, kB':>13}{'page heap, MB':>15}{'Python, kB':>12}"
    )
    for place, last in enumerate(MARKS, 1):
        sizes.clear()
        held = int(run_cell(lab, place))
        lab.page.get_by_text(f"step {last:,}", exact=True).wait_for()
        devtools.send("HeapProfiler.collectGarbage")
        usage = devtools.send("Runtime.getHeapUsage")
        heap = (usage["usedSize"] + usage.get("backingStorageSize", 0)) / 1e6
        print(f"{last:10,}{len(sizes):10}{max(sizes) / 1e3:13.1f}{heap:15.1f}{held / 1e3:12.0f}")
    lab.page.get_by_label("smoothing").press("End")
    lab.page.get_by_text("0.98", exact=True).wait_for()
    spike = lab.page.locator('[data-name="loss"] .wb-spike').first.get_attribute("data-step")
    print(f"With the most smoothing, the page marks a spike at step {int(spike):,}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=7, help="0 leaves out the slowdown")
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--short", action="store_true", help="leaves out the million steps")
    options = parser.parse_args()
    with jupyterlab() as lab:
        if options.pairs:
            slowdown(lab, options.pairs, options.steps)
        if not options.short:
            long_run(lab)


if __name__ == "__main__":
    main()
