"""The notebooks as they are committed. nbval runs them."""

import runpy
import sys
from pathlib import Path

import nbformat
import pytest
from traitlets.config import Config

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_a_notebook_shows_well_with_no_kernel(path):
    notebook = nbformat.read(path, as_version=4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    kinds = {kind for output in outputs for kind in output.get("data", ())}
    fix = "Run tools/refresh_notebooks.py."
    assert kinds == {"image/png", "text/plain"} and "widgets" not in notebook.metadata, fix
    assert str(ROOT) not in str(notebook)
    assert path.stat().st_size < 400_000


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
