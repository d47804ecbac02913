"""Runs each notebook of the course for the kernels that it compiles, and saves none of them."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).resolve().parents[1] / "notebooks").glob("[!.]*.ipynb"))
#: Each may take a gigabyte.
MOST_AT_ONCE = 2

# The clock decides when a plan is fused, so another host may fuse one that this host did not.
# Here each plan compiles its fused kernels at once, and then runs as it would have.
BOTH_TIERS = """
def _compile_both_tiers():
    from workbench.compiler.cpu.plan import Executable, Plan

    def __init__(self, graph, plain=Plan.__init__):
        plain(self, graph)
        Executable(self.fused_table())

    Plan.__init__ = __init__

_compile_both_tiers()
"""


def runs(path: Path) -> bool:
    began, notebook = time.monotonic(), nbformat.read(path, as_version=4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(BOTH_TIERS))
    try:
        with tempfile.TemporaryDirectory() as scratch:
            where = {"metadata": {"path": scratch}}
            NotebookClient(
                notebook, kernel_name="python3", resources=where, timeout=600, startup_timeout=300
            ).execute()
    except Exception as error:
        print(f"{path.name} failed:\n{error}", flush=True)
        return False
    print(f"{path.name} ran in {time.monotonic() - began:.0f} s", flush=True)
    return True


if __name__ == "__main__":
    with ThreadPoolExecutor(min(MOST_AT_ONCE, len(os.sched_getaffinity(0)))) as pool:
        tour_ran, *_ = pool.map(runs, NOTEBOOKS)
    # An image without the tour is of no use. A later notebook's failure leaves the rest working.
    sys.exit(0 if tour_ran else 1)
