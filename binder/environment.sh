# What postBuild and start must agree on, for the kernels that one compiles to serve the other.
# shellcheck shell=bash

export WORKBENCH_CACHE_DIR="$HOME/.cache/workbench"

# A plan's kernels depend on its threads. A session sees all the host's cores, and gets about one.
export WORKBENCH_NUM_THREADS=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

# A kernel is kept under the processor's name and features, so both are fixed, at a level that
# servers have in common. These are all the features that the name implies, as LLVM calls them.
if [ "$(uname -m)" = aarch64 ]; then
  export NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES=+neon
else
  export NUMBA_CPU_NAME=x86-64-v3
  export NUMBA_CPU_FEATURES=+cx16,+sahf,+popcnt,+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave
fi

# Unless this host is known to have them all, it compiles for itself.
if ! python -c '
import os, sys, llvmlite.binding as llvm
host = llvm.get_host_cpu_features()
sys.exit(not all(host.get(each[1:]) for each in os.environ["NUMBA_CPU_FEATURES"].split(",")))
'; then
  echo "This processor cannot run code for $NUMBA_CPU_NAME, so Workbench compiles for it alone." >&2
  unset NUMBA_CPU_NAME NUMBA_CPU_FEATURES
fi
