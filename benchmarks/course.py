"""Each notebook's time and memory on one core: python benchmarks/course.py [--warm] [notebook ...]

The time runs from the start of the kernel to its end. The memory is the peak of the resident sizes
of the kernel and all its processes, added up, sampled ten times a second. Each notebook begins with
an empty kernel cache, unless --warm is given. It needs Linux, and the `peers` group.
"""

import argparse
import contextlib
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import nbformat
import psutil
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"


def resident_bytes():
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):  # It has just ended.
            total += process.memory_info().rss
    return total


def measure(path):
    client = NotebookClient(nbformat.read(path, as_version=4), kernel_name="python3")
    began, peak = time.perf_counter(), 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(client.execute)
        while wait([running], timeout=0.1).not_done:
            peak = max(peak, resident_bytes())
        running.result()
    return time.perf_counter() - began, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path)
    parser.add_argument("--warm", action="store_true", help="use the usual kernel cache")
    options = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for path in options.notebooks or sorted(NOTEBOOKS.glob("*.ipynb")):
        with tempfile.TemporaryDirectory() as empty:
            if not options.warm:
                os.environ["WORKBENCH_CACHE_DIR"] = empty
            seconds, peak = measure(path)
        print(f"{path.stem:28} {seconds:5.1f} s {peak / 1e6:5.0f} MB", flush=True)


if __name__ == "__main__":
    main()
