"""The CUDA back end: kernels in Python for Numba's CUDA target, run on a GPU or simulated.

Start at `plan`. It makes a `launch` of each group of maps and folds (`groups`) and of each other
step that has a kernel (`kernels`), and runs them on a `runtime`: `gpu` or `simulator`.
"""
