"""The disk cache of kernels, seen from new processes."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import sys, numpy as np, workbench as wb
assert not {"matplotlib", "IPython", "ipywidgets", "numba"} & set(sys.modules)
from llvmlite.binding import TargetMachine
emit, emitted = TargetMachine.emit_object, []
TargetMachine.emit_object = lambda *args: emitted.append(1) or emit(*args)
assert wb.jit(lambda x: x + x)(np.ones(int(sys.argv[1]))).tolist() == [2] * int(sys.argv[1])
assert "numba" not in sys.modules
print("compiled" if emitted else "loaded")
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


DISTURBED = """
import os, signal, sys, threading, time, numpy as np, workbench as wb
signal.signal(signal.SIGINT, signal.default_int_handler)
f = wb.jit(lambda x: x + x)

class Interrupter:
    def find_spec(self, name, *rest):
        if name in ("llvmlite.binding.ffi", "numba.core.types"):
            signal.raise_signal(signal.SIGINT)

sys.meta_path.insert(0, Interrupter())
for first_use in (lambda: f(1.0), lambda: wb.jit(wb.elementwise(lambda x: x, lambda x: 1.0))(1.0)):
    try:
        first_use()
    except KeyboardInterrupt:
        print("interrupted")
print(f(1.0))

g = wb.jit(wb.elementwise(lambda x: 3 * x, lambda x: 3.0))
thread = threading.Thread(target=g, args=[1.0])
thread.start()
time.sleep(0.05)
sys.stdout.flush()
if os.fork() == 0:
    signal.alarm(60)
    print(g(1.0), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_compiling_survives_an_interrupt_and_a_fork(tmp_path):
    env = {**os.environ, "WORKBENCH_CACHE_DIR": str(tmp_path / "cache")}
    (script := tmp_path / "script.py").write_text(DISTURBED)
    process = subprocess.Popen([sys.executable, script], env=env, stdout=subprocess.PIPE, text=True)
    assert outcome(process).split() == ["interrupted", "interrupted", "2.0", "3.0"]
