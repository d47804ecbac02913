import re
import subprocess
import sys
import types
from importlib import metadata

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import workbench as wb
from workbench.cli import checks, doctor
from workbench.cli.main import main
from workbench.compiler.cpu import processor

SECTIONS = ["Versions", "BLAS", "Threads", "Processor", "Cache", "Compiler", "CUDA"]


def found(findings):
    return {each.subject: ("FAULT " if each.is_fault else "") + each.text for each in findings}


def test_a_sound_install_has_no_fault(capsys, monkeypatch):
    monkeypatch.setattr(doctor, "_in_subprocess", doctor._catching_errors)
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert re.findall(r"(?m)^\w+$", report) == SECTIONS
    assert re.search(rf"numpy\s+{re.escape(np.__version__)}", report)
    assert "lab extra" in report and "right: " in report and report.endswith("No fault found.\n")


def test_it_goes_on_past_each_broken_part(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    (tmp_path / "cupy.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setenv("WORKBENCH_NUM_THREADS", "many")
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path / "file" / "cache"))
    command = [sys.executable, "-m", "workbench", "doctor"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert re.findall(r"(?m)^\w+$", done.stdout) == SECTIONS
    assert "FAULT: WORKBENCH_NUM_THREADS is 'many'. Set it to a number" in done.stdout
    assert "FAULT: no (Not a directory)" in done.stdout and "right: " in done.stdout
    assert re.search(r"driver .*\n  check +FAULT: crashed \(Killed", done.stdout)
    assert done.stdout.endswith("Faults under: Threads, Cache, CUDA.\n")


def test_extras_are_whole_in_part_or_absent(monkeypatch):
    needs = ["numpy>=2", "gone", "scipy; extra == 'a'", "gone[x]==1; extra == 'a'"]
    needs += ['gone>1; (os_name != "x") and extra == "b"']
    monkeypatch.setattr(metadata, "requires", lambda _: needs)
    report = found(checks.versions())
    assert report["needs"] == f"FAULT numpy {np.__version__}; lacks gone"
    assert report["a extra"] == f"scipy {metadata.version('scipy')}; lacks gone"
    assert report["b extra"] == "not installed"


def test_blas_threads_are_those_in_force():
    found(checks.blas())  # loads both
    with threadpool_limits(3, "blas"):
        report = found(checks.blas())
    assert report["NumPy"].count("threads: 3") == report["SciPy"].count("threads: 3") == 1


def test_features_that_the_processor_lacks_are_a_fault(monkeypatch):
    import llvmlite.binding as llvm

    processor.registers()  # It is cached, and must not see these features.
    monkeypatch.setattr(processor, "target", lambda: ("some", "+avx,+avx512f,-sse4a"))
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: {"avx": True, "avx512f": False})
    assert found(checks.target())["features"].startswith("FAULT this processor lacks avx512f.")


def test_the_cache_is_counted_and_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path))
    for name in ("kernel_a", "kernel_b.ptx", "other"):
        (tmp_path / name).write_bytes(bytes(300_000))
    report = found(checks.kernel_cache())
    assert report == {"folder": str(tmp_path), "writable": "yes", "kernels": "2 in 600 kB"}
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("factor", [1 + 1e-6, np.nan])
def test_a_wrong_gradient_is_a_fault(monkeypatch, factor):
    grad = wb.grad
    monkeypatch.setattr(wb, "grad", lambda f: grad(lambda *args: factor * f(*args)))
    assert found(checks.compiler())["gradient"].startswith("FAULT wrong")


def test_the_gradient_check_serves_cuda_plans():
    assert not checks._compiled_gradient("cuda-sim").is_fault


@pytest.fixture
def cupy(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "find_spec", lambda name: True)
    runtime = types.SimpleNamespace()
    module = types.SimpleNamespace(__version__="14", cuda=types.SimpleNamespace(runtime=runtime))
    monkeypatch.setitem(sys.modules, "cupy", module)
    return runtime


def test_no_gpu_is_no_fault(cupy):
    def count():
        raise RuntimeError("cudaErrorInsufficientDriver")

    cupy.getDeviceCount = count
    assert found(checks.cuda())["GPU"] == "none: cudaErrorInsufficientDriver"


def test_a_gpu_is_named_and_tried(cupy, monkeypatch):
    cupy.getDeviceCount = lambda: 1
    gpu = {"name": b"Some GPU", "totalGlobalMem": 8 * 2**30, "major": 9, "minor": 0}
    cupy.getDeviceProperties = [gpu].__getitem__
    monkeypatch.setattr(checks.devices, "check_device", lambda device: None)
    monkeypatch.setattr(checks, "_compiled_gradient", lambda on: checks.Finding("gradient", on))
    report = found(checks.cuda())
    assert (report["GPU 0"], report["gradient"]) == ("Some GPU, 8 GiB, sm 9.0", "cuda")


def test_a_cupy_that_cannot_be_imported_is_a_fault(tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text("raise ImportError('libcublas.so.13:\\n no such file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "cupy", None)  # so that the real one, if any, is put back
    del sys.modules["cupy"]
    report = found(doctor._catching_errors(checks.cuda))
    assert report["check"] == "FAULT ImportError: libcublas.so.13: no such file"


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("--version", 0, f"workbench {metadata.version('ad-workbench')}\n"),
        ("--help", 0, "doctor"),
        ("lab mine --help", 0, "workbench-course"),
        ("doctor --fix", 2, "unrecognized arguments: --fix"),
        ("nurse", 2, "invalid choice"),
    ],
)
def test_help_version_and_usage(capsys, line, status, said):
    with pytest.raises(SystemExit) as end:
        main(line.split())
    assert end.value.code == status and said in "".join(capsys.readouterr())
