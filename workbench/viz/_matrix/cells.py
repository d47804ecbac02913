"""A matrix as a grid of coloured cells. A cell that covers several entries shows the largest."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

#: A cell's shade is 0 for exactly zero, ±1 to ±SHADES by its magnitude, or NONFINITE.
SHADES, NONFINITE = 40, 127
#: The share of full colour in shade 1. It is well above 0, so that a tiny entry stays visible.
FAINTEST = 0.14
_MOST_RINGS = 24


@dataclass
class Cells:
    """Each cell has the exact value of one entry, and that entry's row and column."""

    values: np.ndarray
    rows: np.ndarray
    columns: np.ndarray


def max_pool(matrix: np.ndarray, row_edges: np.ndarray, column_edges: np.ndarray) -> Cells:
    """For each cell, a NaN if it covers one, or else its entry of the largest magnitude."""
    left, right = column_edges[0], column_edges[-1]
    # argmax counts a NaN as the greatest value.
    best_rows = np.stack(
        [a + np.abs(matrix[a:b, left:right]).argmax(axis=0) for a, b in pairwise(row_edges)]
    )
    sizes = np.abs(matrix[best_rows, np.arange(left, right)])
    best_columns = np.stack(
        [a + sizes[:, a:b].argmax(axis=1) for a, b in pairwise(column_edges - left)], axis=1
    )
    rows, columns = np.take_along_axis(best_rows, best_columns, axis=1), left + best_columns
    return Cells(matrix[rows, columns].astype(float), rows, columns)


def max_abs(values: np.ndarray) -> float:
    """The largest magnitude among the finite values."""
    return float(np.max(np.abs(values), where=np.isfinite(values), initial=0))


def shades(values: np.ndarray, limit: float) -> np.ndarray:
    """Each value's shade on a scale from -limit to limit."""
    finite = np.isfinite(values)
    numbers = np.where(finite, values, 0)
    steps = np.clip(np.ceil(np.abs(numbers) / (limit or 1) * SHADES), 1, SHADES)
    return np.where(finite, np.sign(numbers) * steps, NONFINITE).astype(np.int8)


def strength(shade: np.ndarray) -> np.ndarray:
    """The share of full colour in a shade."""
    return np.where(shade, FAINTEST + (1 - FAINTEST) * (np.abs(shade) - 1) / (SHADES - 1), 0)


def _isolated(marked: np.ndarray) -> np.ndarray:
    """The marked cells that have no marked neighbour."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(marked, 1), (3, 3))
    return marked & (windows.sum(axis=(2, 3)) == 1)


def rings(shade: np.ndarray) -> list[tuple[int, int, int]]:
    """The row, column and radius of a ring for each isolated non-zero, NaN or inf."""
    found = []
    nonfinite = _isolated(shade == NONFINITE)
    for isolated in (_isolated(shade != 0) & ~nonfinite, nonfinite):
        many = isolated.sum() > _MOST_RINGS
        if many:  # Ring only the faint ones. The others are easy to see.
            isolated = isolated & (np.abs(shade) <= SHADES // 5)
        found += [(row, column, 4 if many else 8) for row, column in np.argwhere(isolated).tolist()]
    return found
