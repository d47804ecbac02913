"""A matrix as a grid of coloured cells. A pooled cell stands for its most striking entry."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

#: A cell's shade is 0 for exactly zero, ±1 to ±SHADES by its size, or BROKEN if it is not finite.
SHADES, BROKEN = 40, 127
#: How much colour shade 1 has. The jump from zero keeps the smallest entry in sight.
FAINTEST = 0.14
_MOST_RINGS = 24


@dataclass
class Cells:
    """Each cell has the exact value of one entry, and that entry's row and column."""

    values: np.ndarray
    rows: np.ndarray
    columns: np.ndarray


def pooled(matrix: np.ndarray, row_edges: np.ndarray, column_edges: np.ndarray) -> Cells:
    """Choose for each cell a NaN if it has one, or else the entry that is furthest from zero."""
    left, right = column_edges[0], column_edges[-1]
    # argmax takes a NaN for the greatest.
    best_rows = np.stack(
        [a + np.abs(matrix[a:b, left:right]).argmax(axis=0) for a, b in pairwise(row_edges)]
    )
    sizes = np.abs(matrix[best_rows, np.arange(left, right)])
    places = np.stack(
        [a + sizes[:, a:b].argmax(axis=1) for a, b in pairwise(column_edges - left)], axis=1
    )
    rows, columns = np.take_along_axis(best_rows, places, axis=1), left + places
    return Cells(matrix[rows, columns].astype(float), rows, columns)


def largest(values: np.ndarray) -> float:
    """The greatest size among the finite values."""
    return float(np.max(np.abs(values), where=np.isfinite(values), initial=0))


def shades(values: np.ndarray, limit: float) -> np.ndarray:
    """Each value's place on a scale from -limit to limit."""
    finite = np.isfinite(values)
    numbers = np.where(finite, values, 0)
    steps = np.clip(np.ceil(np.abs(numbers) / (limit or 1) * SHADES), 1, SHADES)
    return np.where(finite, np.sign(numbers) * steps, BROKEN).astype(np.int8)


def strength(shade: np.ndarray) -> np.ndarray:
    """The share of full colour in a shade."""
    return np.where(shade, FAINTEST + (1 - FAINTEST) * (np.abs(shade) - 1) / (SHADES - 1), 0)


def _alone(marked: np.ndarray) -> np.ndarray:
    """The marked cells that have no marked neighbour."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(marked, 1), (3, 3))
    return marked & (windows.sum(axis=(2, 3)) == 1)


def rings(shade: np.ndarray) -> list[tuple[int, int, int]]:
    """The row, column and radius of a ring for each lone non-zero, and each lone NaN or inf."""
    found = []
    broken = _alone(shade == BROKEN)
    for lone in (_alone(shade != 0) & ~broken, broken):
        many = lone.sum() > _MOST_RINGS
        if many:  # Those that have some colour can speak for themselves.
            lone = lone & (np.abs(shade) <= SHADES // 5)
        found += [(row, column, 4 if many else 8) for row, column in np.argwhere(lone).tolist()]
    return found
