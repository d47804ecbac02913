"""The CUDA back end: kernels as Python for Numba's CUDA target, run on a GPU or simulated."""
