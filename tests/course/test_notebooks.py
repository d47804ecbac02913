"""The notebooks as they are committed. nbval runs them."""

import base64
import io
import re
import runpy
import sys
from pathlib import Path

import nbformat
import pytest
from PIL import Image
from traitlets.config import Config

ROOT = Path(__file__).parents[2]
COURSE = sorted(ROOT.glob("notebooks/*.ipynb"))
REFRESH = "Run tools/refresh_notebooks.py."


@pytest.fixture(params=COURSE, ids=lambda path: path.stem)
def path(request):
    return request.param


@pytest.fixture
def notebook(path):
    return nbformat.read(path, as_version=4)


def of_kind(notebook, kind):
    return [cell for cell in notebook.cells if cell.cell_type == kind]


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def test_it_shows_well_with_no_kernel(path, notebook):
    kinds = {kind for output in outputs(notebook) for kind in output.get("data", ())}
    assert kinds == {"image/png", "text/plain"} and "widgets" not in notebook.metadata, REFRESH
    assert str(ROOT) not in str(notebook)
    assert path.stat().st_size < 250_000


def test_it_was_saved_after_one_whole_run(notebook):
    counts = [cell.execution_count for cell in of_kind(notebook, "code")]
    assert counts == list(range(1, len(counts) + 1)), REFRESH
    assert not any(o.output_type == "error" or o.get("name") == "stderr" for o in outputs(notebook))


def test_no_cell_is_excused_from_nbval(notebook):
    for cell in of_kind(notebook, "code"):
        assert not cell.metadata.get("tags") and not re.search("NBVAL|PYTEST_", cell.source)


def test_nbval_runs_here_as_it_does_on_a_users_copies(pytestconfig):
    assert pytestconfig.option.nbval_sanitize_with is None and not pytestconfig.option.nbval_lax


def test_it_has_a_question_and_an_exercise_with_a_checked_answer(notebook):
    assert re.search(r"^\*\*.+\?\*\*$", notebook.cells[0].source, re.MULTILINE)
    headings = [cell.source.partition("\n")[0] for cell in notebook.cells]
    answer = headings.index("### Answer")
    assert any("## Exercise" in cell.source for cell in notebook.cells[:answer])
    assert notebook.cells[answer].metadata["jp-MarkdownHeadingCollapsed"]
    assert any("assert" in cell.source for cell in notebook.cells[answer:])
    assert headings[-1].startswith("## ")  # Run All ends on the last cell, and would unfold it.


def test_it_links_to_the_next_and_only_to_notebooks(path, notebook):
    """`workbench lab` copies the notebooks without the docs."""
    prose = "\n".join(cell.source for cell in of_kind(notebook, "markdown"))
    links, names = set(re.findall(r"\]\((.+?)\)", prose)), [each.name for each in COURSE]
    assert set(names[COURSE.index(path) + 1 :][:1]) <= links <= set(names)


def test_the_first_cell_names_the_extras_that_it_needs(notebook):
    code = "\n".join(cell.source for cell in of_kind(notebook, "code"))
    uses = {"jax": "AutoJax", "torch": "AutoTorch", "dask": "wb.dask", "cuda": '"cuda"'}
    for extra, name in uses.items():
        assert (name in code) == (f"`{extra}`" in notebook.cells[0].source)


def test_the_picture_of_a_background_run_is_that_of_its_end():
    (notebook,) = (nbformat.read(path, as_version=4) for path in COURSE if "dashboard" in path.name)
    (cell,) = (cell for cell in of_kind(notebook, "code") if "background=True" in cell.source)
    picture = Image.open(io.BytesIO(base64.b64decode(cell.outputs[0].data["image/png"])))
    assert picture.height > picture.width / 2  # Before its first step it has no charts.


@pytest.mark.parametrize(
    ("arguments", "url"),
    [(["notebooks"], "/lab/tree/01_tour.ipynb"), (["docs"], None), ([], None)],
)
def test_only_the_readme_command_opens_the_tour(arguments, url, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "argv", ["jupyter-lab", *arguments])
    config = Config()
    runpy.run_path("tools/jupyter_lab_config.py", {"get_config": lambda: config})
    assert config.LabApp.get("default_url") == url
