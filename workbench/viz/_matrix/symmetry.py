"""Tells a Hessian that a rule has made asymmetric from one that rounding has."""

from __future__ import annotations

import numpy as np

from workbench.viz._matrix.derivative import DerivativeMatrix, max_abs

#: A seed that is no power of two gives the same product, times itself, with other rounding errors.
_SEEDS = (0.7, 1.3)
#: A difference counts if it is so many times the rounding error that was measured.
_MARGIN = 30


def _rounding_error(derivative: DerivativeMatrix, position: int) -> float:
    """That of one row or column, measured by computing it again as the matrix did."""
    backward, matrix = derivative.is_by_rows, derivative.matrix
    unit, known = np.arange(len(matrix)) == position, (matrix if backward else matrix.T)[position]
    errors = []
    with derivative.original_settings():
        for seed in _SEEDS:
            value, again = derivative.product(backward, seed * unit)
            if derivative.is_unchanged(value, derivative.value):
                errors.append(max_abs(again / seed - known))
    return max(errors, default=0)


@np.errstate(over="ignore")
def asymmetric_pairs(derivative: DerivativeMatrix) -> np.ndarray:
    """The row and column of each entry above the diagonal that differs from its mirror image.

    The dtypes do not tell all: terms may cancel, and a custom rule may work in float32 inside.
    """
    matrix = derivative.matrix
    differs = np.triu(~derivative.is_close(matrix, matrix.T))
    if differs.any():
        gaps = np.where(differs, np.abs(matrix - matrix.T), 0)
        worst = divmod(int(gaps.argmax()), len(gaps))
        differs &= gaps > _MARGIN * max(_rounding_error(derivative, x) for x in worst)
    return np.argwhere(differs)
