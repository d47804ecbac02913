"""The rules for `scipy.linalg`.

SciPy's `overwrite_` options allow it to reuse an argument's memory, but do not oblige it. The rules
take them, and never write into an argument.
"""

from workbench.scipy._linalg import eigen, factorisations, functions, special_matrices, systems  # noqa: F401
