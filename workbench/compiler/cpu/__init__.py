"""The CPU back end: Numba kernels, and the compiled loop that walks a plan."""
