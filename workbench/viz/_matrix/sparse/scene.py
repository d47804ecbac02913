"""Lays out a sparse view as rectangles and texts, which the page and the figure both draw.

The pattern has its columns' colours above it and its rows' colours on its left. The sums of the
columns are on its right, and those of the rows below. A large matrix is shown a few rows at a time,
with just the columns that those touch, beside an overview of the whole.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from workbench.derivatives.sparse.colouring import NONE
from workbench.viz._drawing import CHAR_WIDTH
from workbench.viz._labels import short_labels
from workbench.viz._matrix.formatting import exact
from workbench.viz._matrix.heat_map import cell_texts
from workbench.viz._matrix.sparse.derivative import OVERVIEW, SparseDerivative

#: They can be told apart on white and on black, and are used again in turn.
PALETTE = (
    "#0072b2", "#d55e00", "#009e73", "#b8609a", "#b58900", "#3fa7dd",
    "#7a5cc6", "#6b8e23", "#d43f5e", "#178a8a", "#96613d", "#5d6fe0",
)  # fmt: skip
_MOST_ROWS, _MOST_COLUMNS, _FEWEST_ROWS = 40, 48, 6
_WIDTH, _HEIGHT, _LARGEST_CELL, _STRIP, _GAP, _MARGIN = 940, 440, 44, 16, 36, 14
_TITLE, _DOT, _LONGEST_NAME = 90, 2, 22


class Cell(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    colour: int
    #: "entry", "mirror", "unread", "strip" or "nonfinite".
    kind: str
    text: str
    #: What hovering says. Cells with one place in the compressed matrices are marked together.
    tip: str
    place: int = -1


class Text(NamedTuple):
    x: float
    y: float
    text: str
    anchor: str = "start"
    is_title: bool = False


@dataclass
class Scene:
    width: float = 0
    height: float = 0
    #: The rows that it shows: the first, and how many.
    rows: tuple[int, int] = (0, 0)
    cells: list[Cell] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)
    #: Rectangles as x, y, width and height, and the lines at which columns are left out.
    frames: list[tuple[float, ...]] = field(default_factory=list)
    gaps: list[tuple[float, ...]] = field(default_factory=list)
    #: Its frame, its dots, and the band of the rows that are shown.
    overview: dict[str, Any] | None = None
    note: str = ""


def _label_width(name: str) -> float:
    return len(name) * CHAR_WIDTH * 10 / 12


def _window(matrix: Any, first: int) -> tuple[range, np.ndarray, bool]:
    """The rows and columns to show, and whether those are all the columns of the rows."""
    (m, n), starts = matrix.shape, matrix.indptr
    for count in range(min(m, _MOST_ROWS), 0, -1):
        rows = range(min(first, m - count), min(first + count, m))
        parts = [matrix.indices[starts[i] : starts[i + 1]][: _MOST_COLUMNS + 1] for i in rows]
        of_short = sorted({j for part in parts if len(part) <= _MOST_COLUMNS for j in part})
        if len(of_short) <= _MOST_COLUMNS or count <= _FEWEST_ROWS:
            break
    if n <= _MOST_COLUMNS:
        return rows, np.arange(n), True
    every = list(dict.fromkeys([*of_short, *np.concatenate(parts)]))  # Long rows get what is left.
    return rows, np.sort(every[:_MOST_COLUMNS] or [0]), len(every) <= _MOST_COLUMNS


class Layout:
    """Makes the `scene` that starts at the row `first`."""

    def __init__(self, derivative: SparseDerivative, first: int) -> None:
        self._of, self.scene, (m, n) = derivative, Scene(), derivative.matrix.shape
        if not derivative.matrix.nnz:
            return
        rows, columns, has_all = _window(derivative.matrix, first)
        is_whole = (len(rows), len(columns)) == (m, n)
        above, beside = derivative.colouring.columns[columns], derivative.row_colours[rows]
        forward, reverse = (np.unique(x[x != NONE]).tolist() for x in (above, beside))
        names = [*short_labels(map(derivative.rows.name_at, rows), _LONGEST_NAME).values()]
        labels = _MARGIN + (OVERVIEW * _DOT + _GAP) * (not is_whole)
        labels += round(max(map(_label_width, names)))
        left, top = labels + 6 + (_STRIP + 3) * bool(reverse), 50 + (_STRIP + 3) * bool(forward)
        across, down = len(columns) + len(forward), len(rows) + len(reverse)
        size = max(5, min(_LARGEST_CELL, (_WIDTH - left - _GAP) // across, _HEIGHT // down))
        self._size, self._left, self._top = size, left, top
        #: Where each column and each row starts.
        self._xs = {j: left + k * size for k, j in enumerate(columns.tolist())}
        self._ys = {i: top + k * size for k, i in enumerate(rows)}

        self.scene.rows = rows.start, len(rows)
        self._panel("Pattern", left, top, len(columns), len(rows))
        self._entries()
        for j, colour in zip(self._xs, above.tolist(), strict=True):
            self._strip(self._xs[j], None, colour, f"{derivative.columns.name_at(j)} has")
        for i, colour in zip(rows, beside.tolist(), strict=True):
            self._strip(None, self._ys[i], colour, f"{derivative.rows.name_at(i)} has")
        self._compressed(forward, reverse)
        for i, name in list(zip(rows, names, strict=True))[:: math.ceil(13 / size)]:
            self.scene.texts.append(Text(labels, self._ys[i] + size / 2, name, "end"))
        self._column_labels(columns)
        if not is_whole:
            self._overview(rows, has_all)

    def _panel(self, title: str, x: float, y: float, columns: int, rows: int) -> None:
        scene, width, height = self.scene, columns * self._size, rows * self._size
        scene.frames.append((x, y, width, height))
        scene.texts.append(Text(x, 18 if y == self._top else y - 13, title, is_title=True))
        scene.width = max(scene.width, x + max(width, _TITLE) + _MARGIN)
        scene.height = max(scene.height, y + height + _MARGIN)

    def _strip(self, x: float | None, y: float | None, colour: int, name: str) -> None:
        """A colour's number, above the column at `x` or beside the row at `y`."""
        width, height = (_STRIP, self._size) if x is None else (self._size, _STRIP)
        x = self._left - _STRIP - 3 if x is None else x
        y = self._top - _STRIP - 3 if y is None else y
        text = str(colour) * (width >= 6 * len(str(colour)) + 3 and height >= 9)
        if colour != NONE:
            tip = f"{name} colour {colour}"
            self.scene.cells.append(Cell(x, y, width, height, colour, "strip", text, tip))

    def _number(self, x: float, y: float, place: int, kind: str, name: str, end: str) -> None:
        of, size, value = self._of, self._size, self._of.sums[place]
        (text,) = cell_texts(np.array([value]), size, size) or [""]
        tip = f"{name} = {exact(value, of.matrix.dtype.name)}, {end}"
        kind = kind if np.isfinite(value) or kind == "unread" else "nonfinite"
        self.scene.cells.append(Cell(x, y, size, size, of.colour_at(place), kind, text, tip, place))

    def _entries(self) -> None:
        of, matrix = self._of, self._of.matrix
        for i, y in self._ys.items():
            start, stop = matrix.indptr[i : i + 2]
            for entry in start + np.flatnonzero(np.isin(matrix.indices[start:stop], [*self._xs])):
                j, place = int(matrix.indices[entry]), int(of.colouring.places[entry])
                kind, end = "entry", f"from the sum of colour {of.colour_at(place)}"
                if of.colouring.is_symmetric and place % matrix.shape[0] != i:
                    kind, end = "mirror", "from its mirror image"
                self._number(self._xs[j], y, place, kind, of.entry_name(i, j), end)

    def _sum(self, x: float, y: float, colour: int, position: int) -> None:
        place, name = self._of.place(colour, position), f"The sum of colour {colour}"
        if (entry := self._of.readers[place]) >= 0:
            self._number(x, y, place, "entry", name, f"which is {self._of.name_of_entry(entry)}")
        elif self._of.sums[place]:
            self._number(x, y, place, "unread", name, "which is not read")

    def _compressed(self, forward: list[int], reverse: list[int]) -> None:
        right = self._left + max(self._size * len(self._xs), _TITLE) + _GAP
        below = self._top + self._size * len(self._ys) + _GAP
        for k, colour in enumerate(forward):
            self._strip(x := right + k * self._size, None, colour, "The columns of")
            for i, y in self._ys.items():
                self._sum(x, y, colour, i)
        for k, colour in enumerate(reverse):
            self._strip(None, y := below + k * self._size, colour, "The rows of")
            for j, x in self._xs.items():
                self._sum(x, y, colour, j)
        if forward:
            self._panel("Compressed", right, self._top, len(forward), len(self._ys))
        if reverse:
            self._panel("Compressed", self._left, below, len(self._xs), len(reverse))

    def _column_labels(self, columns: np.ndarray) -> None:
        """As many names as fit. If columns are left out, only those at which a run starts."""
        scene, xs, size, free = self.scene, self._xs, self._size, -math.inf
        starts = columns[np.diff(columns, prepend=-2) > 1].tolist()
        scene.gaps = [(xs[j], self._top, size * len(self._ys)) for j in starts[1:]]
        names = short_labels(map(self._of.columns.name_at, xs), _LONGEST_NAME)
        for j in starts if scene.gaps and size < 24 else xs:
            name = names[self._of.columns.name_at(j)]
            width = _label_width(name)
            x = xs[j] + (size - width) / 2 if width < size else xs[j] + size / 2 - 3
            if x >= free:
                free, scene.width = x + width + 8, max(scene.width, x + width + _MARGIN)
                scene.texts.append(Text(x, 38, name))
                scene.frames += [(xs[j] + size / 2, 45, 0.1, 4)] * (width >= size)  # a tick

    def _overview(self, rows: range, has_all: bool) -> None:
        scene, top, m, side = self.scene, self._top, self._of.matrix.shape[0], OVERVIEW * _DOT
        band = max(2, side * len(rows) / m)
        scene.overview = {
            "frame": (_MARGIN - 2, top - 2, side + 4, side + 4),
            "dots": [(_MARGIN + _DOT * j, top + _DOT * i, _DOT, _DOT) for i, j in self._of.dots],
            "band": (_MARGIN - 6, top + min(side * rows.start / m, side - band), side + 12, band),
        }
        scene.texts.append(Text(_MARGIN, 18, "Whole pattern", is_title=True))
        scene.height = max(scene.height, top + side + _MARGIN)
        which = "the columns" if has_all else f"{_MOST_COLUMNS} of the columns"
        scene.note = (
            f"Rows {rows.start:,} to {rows.stop - 1:,} are shown, with {which} that they touch."
        ) + " Others are left out at the dashed lines." * bool(scene.gaps)
