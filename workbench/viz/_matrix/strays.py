"""Finds the few entries that lie off a matrix's pattern, which pooling into cells would hide."""

from __future__ import annotations

import numpy as np

#: A matrix with no more rows or columns has cells large enough for any entry to be seen.
SMALL = 50
#: Entries count as strays only while they are at most this share of the non-zeros, and so many.
_SHARE, _MOST_OFF_DIAGONALS, _MOST_ISOLATED = 0.05, 500, 24
#: The diagonals of the pattern are at least so many times as full as those that hold strays.
_GAP = 8


def isolated(marked: np.ndarray) -> np.ndarray:
    """The marked elements that have no marked neighbour."""
    padded = np.pad(marked, 1).view(np.uint8)
    down = padded[:-2] + padded[1:-1] + padded[2:]
    return marked & (down[:, :-2] + down[:, 1:-1] + down[:, 2:] == 1)


def _off_diagonals(marked: np.ndarray, slope: int) -> np.ndarray:
    """Those on diagonals that are far emptier than the others. A diagonal moves `slope` a row."""
    rows, columns = marked.shape
    starts = slope * np.arange(rows)[::-1]
    counts, lengths = np.zeros((2, starts[0] + columns), np.int32)
    for start, row in zip(starts, marked, strict=True):
        counts[start : start + columns] += row
        lengths[start : start + columns] += 1
    fill = counts / np.maximum(lengths, 1)
    levels = np.unique(fill[counts > 0])
    below_gaps = levels[:-1][levels[1:] >= _GAP * levels[:-1]]
    is_rare = fill <= below_gaps.max(initial=0)
    return marked & np.lib.stride_tricks.sliding_window_view(is_rare, columns)[::-slope]


def strays(matrix: np.ndarray) -> np.ndarray:
    """The row and column of each, in C order."""
    if matrix.shape[0] > matrix.shape[1]:
        return np.unique(strays(matrix.T)[:, ::-1], axis=0)
    marked, (rows, columns) = matrix != 0, matrix.shape
    count = np.count_nonzero(marked)
    if columns <= SMALL or count in (0, matrix.size):
        return np.zeros((0, 2), int)
    slopes = {1, round(columns / rows)}  # A band may go from corner to corner.
    candidates = [(_off_diagonals(marked, slope), _MOST_OFF_DIAGONALS) for slope in slopes]
    if 4 * count < matrix.size:  # In a fuller one, an isolated entry is mere chance.
        candidates.append((isolated(marked), _MOST_ISOLATED))
    found = np.zeros_like(marked)
    for each, most in candidates:
        if np.count_nonzero(each) <= min(most, _SHARE * count):
            found |= each
    return np.argwhere(found)
