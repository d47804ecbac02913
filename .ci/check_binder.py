"""Starts sessions through binder/start, in the image that .ci/binder has made."""

import json
import os
import platform
import re
import runpy
import subprocess
import tempfile
from pathlib import Path

import capstone
import llvmlite.binding as llvm

TREE = Path(__file__).resolve().parents[1]
START = TREE / "binder" / "start"
CACHES = Path.home() / ".cache"
IS_ARM = platform.machine() == "aarch64"

#: One host has more than this one, or else less, and the other has less than the cache needs.
NEWER = {"name": "icelake-server", "features": {"avx512f": True, "sse4a": False}, "cores": 96}
OTHER = {"name": "broadwell", "features": {"avx512f": False, "sha": False}, "cores": 96}
OLDER = {
    "name": "nehalem",
    "features": {
        n: False for n in llvm.get_host_cpu_features() if re.match("avx|fma|f16|va|vp", n)
    },
    "cores": 3,
}
ARM = {"name": "neoverse-n2", "features": {"sve2": True, "sm4": True}, "cores": 96}
WIDE_MULTIPLY_ADD = r"fmla v\d+\.(4s|2d)" if IS_ARM else r"vfmadd\d+p[sd] ymm"


def run_on(host, *command):
    """Give the kernels that the command asked the cache for, and what Numba compiled."""
    with tempfile.NamedTemporaryFile("r") as log:
        env = {
            "PYTHONPATH": str(TREE / ".ci" / "other_host"),
            "OTHER_HOST": json.dumps(host | {"log": log.name}),
        }
        subprocess.run([START, *command], env=os.environ | env, check=True)
        notes = [json.loads(line) for line in log]
    kernels = {Path(what) for kind, what in notes if kind == "kernel"}
    return kernels, {what for kind, what in notes if kind == "numba"}


def instructions(kernel):
    """Those of a cached kernel, one a line. Its file has a SHA-256 and then an object file."""
    kind = (capstone.CS_ARCH_ARM64, 0) if IS_ARM else (capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    code = llvm.ObjectFileRef.from_data(kernel.read_bytes()[32:])
    texts = [section.data() for section in code.sections() if section.is_text()]
    decoded = (each for text in texts for each in capstone.Cs(*kind).disasm_lite(text, 0))
    return "\n".join(f"{name} {operands}" for _, _, name, operands in decoded)


def cached():
    return {path: path.stat().st_mtime_ns for path in CACHES.rglob("*") if path.is_file()}


def the_cache_hits_on_another_host():
    has_avx512 = llvm.get_host_cpu_features().get("avx512f")
    host = ARM if IS_ARM else OTHER if has_avx512 else NEWER
    assert host["name"] != llvm.get_host_cpu_name()
    before = cached()
    assert any(path.name.startswith("fontlist") for path in before), "Matplotlib has no fonts yet."
    # The repository's own settings would import the tree, and hide that kernels are compiled.
    pytest = ["pytest", "-q", "-c", os.devnull, "--noconftest", "-p", "no:cacheprovider"]
    nbval = ["--nbval", "--nbval-current-env"]
    kernels, by_numba = run_on(host, *pytest, *nbval, "notebooks/01_tour.ipynb")
    assert kernels, "The tour asked for no kernel, or was not watched."
    assert kernels <= before.keys(), f"The cache lacked {kernels - before.keys()}."
    assert not by_numba, f"Numba compiled {by_numba}."
    assert cached() == before, "The tour wrote to a cache."
    listings = [instructions(kernel) for kernel in kernels]
    wide = sum(bool(re.search(WIDE_MULTIPLY_ADD, listing)) for listing in listings)
    assert wide, "No kernel of the tour multiplies whole vectors."
    assert not any("zmm" in listing for listing in listings), "Not all hosts have AVX-512."
    print(f"As {host['name']}: all {len(kernels)} kernels hit; {wide} multiply and add in vectors.")


def an_older_host_compiles_for_itself():
    """This also shows that the watch above can see a miss."""
    before = cached()
    kernels, _ = run_on(OLDER, "workbench", "doctor")
    made = cached().keys() - before.keys()
    assert made and not kernels & before.keys(), "It took another host's kernels."
    listing = "\n".join(map(instructions, made))
    assert not re.search(r"(?m)^v", listing), "That host has no AVX."
    assert re.search(r"mulpd xmm", listing), "It has SSE2."
    print(f"As {OLDER['name']}: {len(made)} kernels were compiled anew, with SSE and no AVX.")


def the_session_opens_on_the_tour():
    serving = runpy.run_path(str(TREE / "tests" / "cli" / "session.py"))["serving"]
    # BinderHub's command, and the image's own.
    hub = ["jupyter-lab", "--NotebookApp.base_url=/user/a/", "--ServerApp.base_url=/user/a/"]
    for command, base in ((hub, "/user/a/"), (["jupyter", "notebook"], "/")):
        with tempfile.TemporaryDirectory() as home, serving([START, *command], Path(home)) as s:
            assert s.first_page() == f"{base}lab/tree/notebooks/01_tour.ipynb", s.first_page()
            assert s.api("contents/notebooks/01_tour.ipynb")["content"]["cells"]
            assert s.printed_by("import os; print(os.environ['WORKBENCH_NUM_THREADS'])") == "1\n"
            assert s.stop() == 0
    print("The session opens on the tour.")


if __name__ == "__main__":
    the_cache_hits_on_another_host()
    if not IS_ARM:  # Each of those has NEON.
        an_older_host_compiles_for_itself()
    the_session_opens_on_the_tour()
