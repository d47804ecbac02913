"""The operator library: one file for each family, one declaration for each operator."""

from workbench.ops import (
    bits,
    convolve,
    elementwise,
    index,
    linalg,
    maths,
    reduce,
    shape,
    sort,
    special,
)

__all__ = [
    "bits",
    "convolve",
    "elementwise",
    "index",
    "linalg",
    "maths",
    "reduce",
    "shape",
    "sort",
    "special",
]
