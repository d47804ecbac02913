"""Linear systems."""

from __future__ import annotations

from typing import Any

import scipy.linalg

from workbench.core.errors import ShapeError
from workbench.numpy._arguments import as_ints
from workbench.numpy._traced import Array
from workbench.ops.substitution import banded_solve
from workbench.scipy._dispatch import implements
from workbench.scipy._linalg.operands import floats, on_columns


@implements(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Any,
    ab: Array,
    b: Array,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    (lower, upper), (ab, b) = as_ints(l_and_u), floats(ab, b, check=check_finite)
    if ab.ndim < 2 or min(lower, upper) < 0 or ab.shape[-2] != lower + upper + 1:
        raise ShapeError(
            f"solve_banded got (l, u) = ({lower}, {upper}), but diagonals of shape {ab.shape}.",
            "Give ab one row for each of the l + u + 1 diagonals.",
        )
    return on_columns(lambda b: banded_solve(ab, b, upper=upper, definite=False), b)
