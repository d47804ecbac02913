"""A rectangular region of a matrix, ready to draw: its layout, its cells and its colour scale."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from workbench.viz._drawing import CHAR_WIDTH
from workbench.viz._matrix.cells import Cells, max_pool, rings, shades
from workbench.viz._matrix.derivative import DerivativeMatrix
from workbench.viz._matrix.formatting import short
from workbench.viz._matrix.layout import MatrixLayout, lay_out_matrix

#: Cells narrower or lower than this are small enough to be overlooked.
_SMALL_CELL = 10


@dataclass
class HeatMap:
    layout: MatrixLayout
    cells: Cells
    shades: np.ndarray
    #: The scale runs from minus this to this.
    limit: float
    #: What is written in each cell, if anything is.
    texts: list[str]
    #: The row, column and radius of rings round cells that are easily missed.
    rings: list[tuple[int, int, int]]
    #: The most rows and columns that one cell covers.
    pool: tuple[int, int]

    def scale_labels(self) -> list[str]:
        return [short(end * self.limit) if self.limit or not end else "" for end in (-1, 0, 1)]

    def note(self) -> str:
        pooling = (
            f"A cell covers up to {self.pool[0]:,} × {self.pool[1]:,} entries, and shows a NaN "
            "if it has one, or else the entry of the largest magnitude. "
        )
        ringing = "A ring marks an isolated entry."
        return (pooling * (self.pool != (1, 1)) + ringing * bool(self.rings)).strip()

    def message(self, **extra: np.ndarray) -> dict[str, Any]:
        """The heat map for the page, with the same entries of each `extra` matrix."""
        rows, columns = self.cells.rows, self.cells.columns
        arrays = {
            "values": self.cells.values,
            "shades": self.shades,
            "rows": rows,
            "columns": columns,
        }
        arrays |= {name: matrix[rows, columns] for name, matrix in extra.items()}
        return {
            "layout": asdict(self.layout),
            "arrays": list(arrays),
            # JSON has no NaN or inf, so the arrays travel as bytes, one after the other.
            "bytes": np.array(list(arrays.values()), "<f8").tobytes(),
            "scale": self.scale_labels(),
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
    cells = max_pool(matrix, row_edges, column_edges)
    shade = shades(cells.values, limit)
    width, height = layout.columns.cell, layout.rows.cell
    return HeatMap(
        layout=layout,
        cells=cells,
        shades=shade,
        limit=limit,
        texts=cell_texts(cells.values, width, height),
        rings=rings(shade) if min(width, height) < _SMALL_CELL else [],
        pool=(int(np.diff(row_edges).max()), int(np.diff(column_edges).max())),
    )
