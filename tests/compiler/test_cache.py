"""The disk cache of kernels, seen from new processes."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import sys, numpy as np, workbench as wb
assert not {"matplotlib", "IPython", "ipywidgets", "numba"} & set(sys.modules)
assert wb.jit(lambda x: x + x)(np.ones(int(sys.argv[1]))).tolist() == [2] * int(sys.argv[1])
print("compiled" if "numba" in sys.modules else "loaded")
"""


def start(cache, size=9):
    env = {**os.environ, "WORKBENCH_CACHE_DIR": str(cache)}
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT, str(size)], env=env, stdout=subprocess.PIPE, text=True
    )


def outcome(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return output.strip()


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    assert "compiled" in [outcome(process) for process in [start(cache), start(cache)]]
    return cache


def test_a_new_shape_in_a_new_process_compiles_nothing(warm):
    assert outcome(start(warm, 33)) == "loaded"


def test_damaged_files_are_replaced(warm):
    for i, file in enumerate(warm.iterdir()):
        content = file.read_bytes()
        file.write_bytes(content[:100] if i else content[:-50] + bytes(range(50)))
    assert [outcome(start(warm)) for _ in range(2)] == ["compiled", "loaded"]


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert outcome(start(tmp_path / "file" / "cache")) == "compiled"
