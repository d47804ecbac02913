"""Runs the notebooks again and saves them as they are committed.

    uv run --group peers python tools/refresh_notebooks.py [notebook ...]

A saved widget refers to a kernel that is gone, so widgets are taken out and their pictures stay.
A notebook that fails, or writes to standard error, is left as it was.
"""

from __future__ import annotations

import base64
import io
import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from PIL import Image

NOTEBOOKS = Path(__file__).resolve().parent.parent / "notebooks"
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
METADATA = {
    "kernelspec": {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


class NoisyError(Exception):
    """A warning would name a path on this machine."""


def shrunk(png: str) -> str:
    """A PNG with a palette, which takes about a third of the bytes."""
    picture, smaller = Image.open(io.BytesIO(base64.b64decode(png))), io.BytesIO()
    picture = picture.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    picture.save(smaller, "png", optimize=True)
    return base64.b64encode(smaller.getvalue()).decode()


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(
        notebook,
        kernel_name="python3",
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
        resources={"metadata": {"path": path.parent}},
    ).execute()
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            if output.get("name") == "stderr":
                raise NoisyError(f"It wrote to standard error:\n{output.text}")
            data = output.get("data", {})
            data.pop(WIDGET_VIEW, None)
            if "image/png" in data:
                data["image/png"] = shrunk(data["image/png"])
    nbformat.write(notebook, path)


def main(paths: list[Path]) -> int:
    os.environ["WORKBENCH_QUIET"] = "1"  # The outputs must not depend on the kernel cache.
    failures = 0
    for path in paths or sorted(NOTEBOOKS.glob("*.ipynb")):
        try:
            refresh(path)
            print(f"{path.name}: {path.stat().st_size // 1000} kB")
        except (CellExecutionError, NoisyError, OSError) as error:
            failures += 1
            print(f"{path.name} was not saved. {error}", file=sys.stderr)
    return failures


if __name__ == "__main__":
    sys.exit(main(list(map(Path, sys.argv[1:]))))
