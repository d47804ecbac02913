"""A region of a matrix as coloured cells. A cell that covers several entries shows the largest."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from workbench.viz._drawing import CHAR_WIDTH
from workbench.viz._matrix.derivative import DerivativeMatrix
from workbench.viz._matrix.formatting import short
from workbench.viz._matrix.layout import MatrixLayout, lay_out_matrix
from workbench.viz._matrix.strays import isolated

#: A cell's shade is 0 for exactly zero, ±1 to ±SHADES by its magnitude, or NONFINITE.
SHADES, NONFINITE = 40, 127
#: The share of full colour in shade 1. It is well above 0, so that a tiny entry stays visible.
FAINTEST = 0.14
_MOST_RINGS = 24
#: Cells narrower or lower than this are small enough to be overlooked.
_SMALL_CELL = 10
POOLING = (
    "A cell covers up to {} entries, and shows a NaN if it has one, or else the entry of the "
    "largest magnitude."
)
RINGING = "A ring marks an entry that lies apart from the others, and its cell shows that entry."

#: For each cell, the row and the column of the entry that it shows.
Entries = tuple[np.ndarray, np.ndarray]


def max_pool(matrix: np.ndarray, row_edges: np.ndarray, column_edges: np.ndarray) -> Entries:
    """The entry for each cell: a NaN if it covers one, or else that of the largest magnitude."""
    left, right = column_edges[0], column_edges[-1]
    # argmax counts a NaN as the greatest value.
    best_rows = np.stack(
        [a + np.abs(matrix[a:b, left:right]).argmax(axis=0) for a, b in pairwise(row_edges)]
    )
    sizes = np.abs(matrix[best_rows, np.arange(left, right)])
    best_columns = np.stack(
        [a + sizes[:, a:b].argmax(axis=1) for a, b in pairwise(column_edges - left)], axis=1
    )
    return np.take_along_axis(best_rows, best_columns, axis=1), left + best_columns


def shades(values: np.ndarray, limit: float) -> np.ndarray:
    """Each value's shade on a scale from -limit to limit."""
    finite = np.isfinite(values)
    numbers = np.where(finite, values, 0)
    steps = np.clip(np.ceil(np.abs(numbers) / (limit or 1) * SHADES), 1, SHADES)
    return np.where(finite, np.sign(numbers) * steps, NONFINITE).astype(np.int8)


def strength(shade: np.ndarray) -> np.ndarray:
    """The share of full colour in a shade."""
    return np.where(shade, FAINTEST + (1 - FAINTEST) * (np.abs(shade) - 1) / (SHADES - 1), 0)


def _rings(shade: np.ndarray, of_strays: np.ndarray) -> list[tuple[int, int, int]]:
    """Row, column and radius of a ring for each stray, and each isolated cell that is not 0."""
    found = []
    nonfinite = isolated(shade == NONFINITE)
    for ringed in ((isolated(shade != 0) | of_strays) & ~nonfinite, nonfinite):
        many = ringed.sum() > _MOST_RINGS
        if many:  # Ring only those that are hard to see.
            ringed = ringed & ((np.abs(shade) <= SHADES // 5) | of_strays)
        found += [(row, column, 4 if many else 8) for row, column in np.argwhere(ringed).tolist()]
    return found


def _show_strays(
    matrix: np.ndarray, strays: np.ndarray, edges: list[np.ndarray], entries: Entries
) -> np.ndarray:
    """Let each cell that holds a stray show that, unless it has a NaN or inf. Mark those cells."""
    marked = np.zeros(entries[0].shape, bool)
    cells = [np.searchsorted(x, at, "right") - 1 for x, at in zip(edges, strays.T, strict=True)]
    for stray, row, column in zip(strays, *cells, strict=True):
        if 0 <= row < len(edges[0]) - 1 and 0 <= column < len(edges[1]) - 1:
            marked[cell := (row, column)] = True
            if np.isfinite(matrix[entries[0][cell], entries[1][cell]]):
                entries[0][cell], entries[1][cell] = stray
    return marked


@dataclass
class HeatMap:
    layout: MatrixLayout
    entries: Entries
    values: np.ndarray
    shades: np.ndarray
    #: The scale runs from minus this to this.
    limit: float
    #: What is written in each cell, if anything is.
    texts: list[str]
    #: The row, column and radius of rings round cells that are easily missed.
    rings: list[tuple[int, int, int]]
    #: The row and column of the entries that the rings are for.
    ringed: list[list[int]]
    #: The most rows and columns that one cell covers.
    pool: tuple[int, int]

    def scale_labels(self) -> list[str]:
        return [short(end * self.limit) if self.limit or not end else "" for end in (-1, 0, 1)]

    def note(self) -> str:
        pooling = POOLING.format("{:,} × {:,}".format(*self.pool)) * (self.pool != (1, 1))
        return f"{pooling} {RINGING * bool(self.rings)}".strip()

    def scale(self) -> dict[str, Any]:
        """What a page needs to draw other regions by itself: the scale, and the entries to ring."""
        return {"limit": self.limit, "scale": self.scale_labels(), "ringed": self.ringed}

    def message(self, **extra: np.ndarray) -> dict[str, Any]:
        """The heat map for the page, with the same entries of each `extra` matrix."""
        rows, columns = self.entries
        arrays = {"values": self.values, "shades": self.shades, "rows": rows, "columns": columns}
        arrays |= {name: matrix[rows, columns] for name, matrix in extra.items()}
        return {
            "layout": asdict(self.layout),
            "arrays": list(arrays),
            # JSON has no NaN or inf, so the arrays travel as bytes, one after the other.
            "bytes": np.array(list(arrays.values()), "<f8").tobytes(),
            **self.scale(),
            "texts": self.texts,
            "rings": self.rings,
            "note": self.note(),
        }


def cell_texts(values: np.ndarray, width: float, height: float) -> list[str]:
    """Each value with as many digits as fit in a cell. If any does not fit, only NaN and inf."""
    for digits in (4, 3, 2, 1) if min(width, height) >= 18 else ():
        texts = [short(value, digits) for value in values.ravel().tolist()]
        if max(map(len, texts)) * CHAR_WIDTH + 4.5 <= width:
            return texts
    nonfinite = ~np.isfinite(values.ravel())
    if min(width, height) < _SMALL_CELL or not nonfinite.any():
        return []
    return np.where(nonfinite, np.where(np.isnan(values.ravel()), "×", "∞"), "").tolist()


def heat_map(
    derivative: DerivativeMatrix,
    matrix: np.ndarray,
    limit: float,
    window: tuple[range, range] | None = None,
) -> HeatMap:
    """A heat map of `matrix`, which is the derivative's or has its shape."""
    rows, columns = window or map(range, matrix.shape)
    layout = lay_out_matrix(derivative.rows, derivative.columns, rows, columns)
    row_edges, column_edges = np.array(layout.rows.edges), np.array(layout.columns.edges)
    entries = max_pool(matrix, row_edges, column_edges)
    width, height = layout.columns.cell, layout.rows.cell
    strays = derivative.strays if matrix is derivative.matrix else np.zeros((0, 2), int)
    has_rings = min(width, height) < _SMALL_CELL
    of_strays = _show_strays(matrix, strays, [row_edges, column_edges], entries)
    values = matrix[entries].astype(float)
    shade = shades(values, limit)
    rings = _rings(shade, of_strays) if has_rings else []
    others = ([int(x[ring[:2]]) for x in entries] for ring in rings if not of_strays[ring[:2]])
    return HeatMap(
        layout=layout,
        entries=entries,
        values=values,
        shades=shade,
        limit=limit,
        texts=cell_texts(values, width, height),
        rings=rings,
        ringed=[*strays.tolist(), *others],
        pool=(int(np.diff(row_edges).max()), int(np.diff(column_edges).max())),
    )
