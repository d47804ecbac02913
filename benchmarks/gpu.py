"""All that needs an NVIDIA GPU: python benchmarks/gpu.py

It runs the GPU's tests, and if they pass, times the small and the larger jobs on the card. The peer
is `jax.jit` if JAX sees a GPU, and else `torch.compile`. The goal is the peer's speed on the larger
jobs, and twice that on the small ones, where launches dominate.
"""

import subprocess
import sys
from pathlib import Path

import larger_workloads
import workloads

import workbench as wb

FOLDER = Path(__file__).parent
SUITES = {"compiled": workloads.COMPILED, "larger": larger_workloads.LARGER}
PEERS = {
    "jax": "import jax; jax.devices('cuda')",
    "torch.compile": "import torch; assert torch.cuda.is_available()",
}
#: PyTorch would unroll their scans, and compile for hours.
WITH_SCANS = ("ode_fit", "kalman")
TESTS = "tests/cuda -o addopts= --import-mode=importlib --confcutdir=tests/cuda -m gpu"


def succeeds(*arguments, **options):
    return not subprocess.run([sys.executable, *arguments], cwd=FOLDER.parent, **options).returncode


def main():
    try:
        wb.to_device((), "cuda")
    except wb.WorkbenchError as error:
        sys.exit(str(error))
    if not succeeds("-m", "pytest", "-q", *TESTS.split()):
        sys.exit("Tests failed on the GPU, so nothing is timed.")
    found = (name for name, code in PEERS.items() if succeeds("-c", code, capture_output=True))
    if (peer := next(found, None)) is None:
        sys.exit("There is no peer to time. Install JAX or PyTorch, built for CUDA.")
    failed = False
    for suite, jobs in SUITES.items():
        names = [job.__name__ for job in jobs if peer == "jax" or job.__name__ not in WITH_SCANS]
        options = "--device", "cuda", "--peer", peer, "--rounds", "2"
        failed |= not succeeds(FOLDER / "compare.py", suite, *names, *options)
    sys.exit(failed)


if __name__ == "__main__":
    main()
