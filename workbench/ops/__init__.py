"""The operator library: one file for each family, one declaration for each operator."""

from workbench.ops import (
    arbitrary,
    bits,
    convolve,
    determinant,
    elementwise,
    index,
    least_squares,
    linalg,
    maths,
    reduce,
    shape,
    solve,
    sort,
    special,
    spectral,
    triangular,
)

__all__ = [
    "arbitrary",
    "bits",
    "convolve",
    "determinant",
    "elementwise",
    "index",
    "least_squares",
    "linalg",
    "maths",
    "reduce",
    "shape",
    "solve",
    "sort",
    "special",
    "spectral",
    "triangular",
]
