"""Workbench in a real kernel. .ci/colab runs this on Colab's versions too."""

import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import workbench as wb

VIEWS = ["tape", "jacobian", "hessian", "nested", "compiled", "source"]
WIDGET = "application/vnd.jupyter.widget-view+json"
CELLS = {
    "start": """import sys
import numpy as np
import workbench as wb
from workbench.viz import *
%load_ext workbench
x = np.array([0.0, 1.0])

def f(x):
    return np.sum(np.sin(x) * x)

def wrong(x):
    clue = 42
    return np.sum(x @ np.ones(3))

def objective(model, ps, st, data):
    return f(ps), st, {}

ts = wb.TrainState(None, x, {}, wb.optim.Descent(0.1))
print([name for name in ("numba", "llvmlite") if name in sys.modules])""",
    "error": "wb.jit(wb.vmap(wb.grad(wrong)))(x[None])",
    "post mortem": "import traceback\n[*traceback.walk_tb(sys.last_traceback)][-1][0].f_locals['clue']",
    "full": "with wb.config(full_tracebacks=True):\n    wb.grad(wrong)(x)",
    "magic's error": "%tape wrong(x)",
    "magic's line": "y = 1\n%tape (lambda x: x @ np.ones(3))(x)",
    "note": "wb.grad(lambda x, y: x)(x)",
    "warning": "_ = wb.vmap(lambda x: np.log(x))(x)",
    "warning again": "_ = wb.vmap(lambda x: np.log(x))(x)",
    "notice": """from workbench.compiler import notice
notice._NOTICEABLE = 1e-9
print(wb.jit(lambda x: x + 1)(x))
notice._NOTICEABLE = 1e9""",
    **{name: f"%{name} f(x)" for name in VIEWS},
    "sparse": "jacobian(np.cumsum, x, sparse=True)",
    "dashboard": "run = wb.fit(objective, ts, [None], epochs=5, callbacks=[Dashboard()])",
    "bar": "wb.fit(objective, ts, [None], epochs=5, background=True).wait().step",
}


class Client(NotebookClient):
    """It also keeps each text that a display was updated to."""

    def process_message(self, msg, cell, cell_index):
        if msg["msg_type"] == "update_display_data":
            cell.metadata.setdefault("updates", []).append(msg["content"]["data"].get("text/plain"))
        return super().process_message(msg, cell, cell_index)


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    env = os.environ | {"WORKBENCH_QUIET": "", "WORKBENCH_CACHE_DIR": str(folder)}
    Client(notebook, allow_errors=True, kernel_name="python3").execute(env=env)
    return dict(zip(CELLS, notebook.cells, strict=True))


def text(cell):
    parts = [
        o.get("text") or "\n".join(o.get("traceback", ())) or o.data.get("text/plain", "")
        for o in cell.outputs
    ]
    return re.sub(r"\x1b\[[\d;]*m", "", "".join(parts))


def test_importing_the_views_loads_no_compiler(cells):
    assert text(cells["start"]) == "[]\n"


@pytest.mark.parametrize("name", ["error", "magic's error"])
def test_an_error_shows_the_users_frames_and_our_message(cells, name):
    shown = text(cells[name])
    assert "ShapeError" in shown and "Cell In[1], line 13, in wrong" in shown
    assert not re.search(r"workbench[/\\]\w+[/\\]\w+\.py", shown), shown


def test_the_other_frames_are_there_to_ask_for(cells):
    assert text(cells["post mortem"]) == "42"
    assert str(Path("workbench", "core", "interpreter.py")) in text(cells["full"])
    assert text(cells["note"]).count("full_tracebacks=True") == 1


def test_a_magics_line_is_named_after_its_cell(cells):
    cell = cells["magic's line"]
    assert f"Cell In[{cell.execution_count}], line 2, in <lambda>" in cell.outputs[0].evalue


@pytest.mark.parametrize("name", ["warning", "warning again"])
def test_a_warning_shows_the_cells_line(cells, name):
    first, second = text(cells[name]).splitlines()
    assert first.endswith(":1: RuntimeWarning: divide by zero encountered in log")
    assert wb.__path__[0] not in first and second.strip() == CELLS[name]


def test_the_notice_of_compiling_passes(cells):
    cell = cells["notice"]
    assert "compiling kernels" in cell.metadata.updates[0]
    assert text(cell) == "[1. 2.]\n"


@pytest.mark.parametrize("name", [*VIEWS, "sparse", "dashboard"])
def test_a_view_is_a_widget_with_a_picture_and_its_whole_text(cells, name):
    (output,) = cells[name].outputs
    assert set(output.data) == {WIDGET, "image/png", "text/plain"}
    assert not output.data["text/plain"].endswith("…")


def test_a_background_run_has_a_bar(cells):
    outputs = cells["bar"].outputs
    assert WIDGET in outputs[0].data and outputs[-1].data["text/plain"] == "5"
