"""Where the cells and their labels go, in pixels. The page and the figure share this layout.

static/matrix-zoom.js has the same for a page without Python.
"""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from workbench.viz._drawing import CHAR_WIDTH
from workbench.viz._labels import PATH_STEP, short_labels
from workbench.viz._matrix.axis import Axis, Block

#: The most cells along one side. If there are more entries, a cell covers several.
MOST_CELLS = 125
#: The width of one character in the 11-pixel font of indices.
_SMALL_CHAR_WIDTH = 6.65
#: The angle in degrees of column names that do not fit side by side.
SLANT = 40
#: The distance from a name to its bracket. A leader line joins them.
LEADER = 10

_SIDE, _WIDEST_CELL, _TALLEST_CELL, _LINE_HEIGHT, _PAD = 500, 76, 52, 16, 12
_LONGEST_NAME, _MOST_NAMES = 30, 20


@dataclass
class Label:
    """A name at `at`, for the bracket from `start` to `stop`."""

    text: str
    start: float
    stop: float
    at: float = 0


@dataclass
class AxisLayout:
    """The layout of the rows or the columns. Positions are measured from the matrix's corner."""

    #: The first entry of each cell, and then the end of the last.
    edges: list[int]
    cell: int
    length: int
    labels: list[Label]
    ticks: list[tuple[float, str]]
    #: How far the brackets are from the cells.
    bracket: float = 0
    slanted: bool = False


@dataclass
class MatrixLayout:
    rows: AxisLayout
    columns: AxisLayout
    #: The corner of the cells, and the room that the labels need to the right of them.
    left: int
    top: int
    right: int


def text_width(text: str, char_width: float = CHAR_WIDTH) -> float:
    return char_width * sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _spread(wanted: list[float], sizes: list[float], end: float) -> list[float]:
    """Centres near `wanted` for labels that must not overlap, nor pass 0 or, if they fit, `end`."""
    offsets = np.cumsum(sizes) - np.divide(sizes, 2)
    slack = np.subtract(wanted, offsets)
    # Halfway between pushing all that collide onwards and pushing them back.
    slack = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    return (offsets + np.clip(slack, 0, max(0, end - sum(sizes)))).tolist()


def _tick_steps(block: Block) -> Iterator[int]:
    """Distances between ticks, from the shortest: single entries, then round numbers of slices."""
    yield 1
    stride = math.prod(block.shape[1:]) if block.shape[0] > 1 else 1
    for power in range(12):
        yield from (stride * lead * 10**power for lead in (1, 2, 5))


def _ticks(blocks: list[Block], edges: np.ndarray, cell: int, is_columns: bool) -> list:
    """The positions and texts of the indices to write beside the cells."""
    ticks: list[tuple[float, str]] = []
    free, cells = -math.inf, np.arange(len(edges)) * cell
    per_entry = cells[-1] / (edges[-1] - edges[0])
    for block in (block for block in blocks if block.shape):
        first, stop = max(block.start, edges[0]), min(block.stop, edges[-1])
        longest = ",".join(str(length - 1) for length in block.shape)
        room = text_width(longest, _SMALL_CHAR_WIDTH) + 6 if is_columns else 13
        if per_entry < room and per_entry * (stop - first) < cells[-1] / 2:
            continue  # A few stray indices on a small block would only be clutter.
        # Where not every entry can have its index, sparse ones are easier on the eye.
        gap = room if per_entry >= room else room + 18
        step = next(step for step in _tick_steps(block) if step * per_entry >= gap)
        for position in range(first + (block.start - first) % step, stop, step):
            at = float(np.interp(position + 0.5, edges, cells))
            if at - room / 2 >= free - 1e-6:
                ticks.append((at, ",".join(map(str, block.index_at(position)))))
                free = at + room / 2
    return ticks


def named_groups(blocks: list[Block]) -> list[tuple[str, list[Block]]]:
    """Group the blocks under names: their own or, if those are too many, their subtrees'."""
    steps = {block: PATH_STEP.findall(block.name) for block in blocks}
    for depth in range(max(map(len, steps.values())), 0, -1):
        runs = groupby(blocks, lambda block: "".join(steps[block][:depth]))  # noqa: B023
        if len(named := [(name, list(run)) for name, run in runs]) <= _MOST_NAMES:
            return named
    return [("arguments", blocks)]


def axis_names(axis: Axis) -> dict[str, list[dict[str, Any]]]:
    """For a page that zooms by itself: the labels of all leaves, and of their groups."""

    def labelled(named: list[tuple[str, list[Block]]]) -> list[dict[str, Any]]:
        texts = short_labels((name for name, _ in named), _LONGEST_NAME)
        return [
            {
                "text": texts[x],
                "width": text_width(texts[x]),
                "start": run[0].start,
                "stop": run[-1].stop,
            }
            for x, run in named
        ]

    leaves = [(block.name, [block]) for block in axis.blocks]
    return {"leaves": labelled(leaves), "groups": labelled(named_groups(axis.blocks))}


def _axis_layout(axis: Axis, edges: np.ndarray, cell: int, is_columns: bool) -> AxisLayout:
    named = named_groups(axis.blocks_in(range(edges[0], edges[-1])))
    # Leaves outside the window count too, so that a label means the same at any zoom.
    are_leaves = all(name == run[0].name for name, run in named)
    names = [block.name for block in axis.blocks] if are_leaves else [name for name, _ in named]
    texts, cells = short_labels(names, _LONGEST_NAME), np.arange(len(edges)) * cell
    spans = (np.interp([run[0].start, run[-1].stop], edges, cells).tolist() for _, run in named)
    labels = [Label(texts[name], *next(spans)) for name, _ in named]
    ticks = _ticks([run[0] for name, run in named if name == run[0].name], edges, cell, is_columns)
    return AxisLayout(edges.tolist(), cell, int(cells[-1]), labels, ticks)


def _place_labels(side: AxisLayout, sizes: list[float]) -> None:
    middles = [(label.start + label.stop) / 2 for label in side.labels]
    for label, at in zip(side.labels, _spread(middles, sizes, side.length), strict=True):
        label.at = at


def lay_out_matrix(
    rows: Axis, columns: Axis, row_window: range, column_window: range
) -> MatrixLayout:
    row_edges = rows.edges(row_window, MOST_CELLS)
    column_edges = columns.edges(column_window, MOST_CELLS)
    height = min(_TALLEST_CELL, _SIDE // (len(row_edges) - 1))
    width = min(_WIDEST_CELL, _SIDE // (len(column_edges) - 1))
    down = _axis_layout(rows, row_edges, height, is_columns=False)
    across = _axis_layout(columns, column_edges, width, is_columns=True)

    _place_labels(down, [_LINE_HEIGHT] * len(down.labels))
    tick_widths = (text_width(text, _SMALL_CHAR_WIDTH) + 4 for _, text in down.ticks)
    down.bracket = 8 + max(tick_widths, default=0)
    left = down.bracket + LEADER + 4 + max(text_width(label.text) for label in down.labels)

    widths = [text_width(label.text) for label in across.labels]
    _place_labels(across, [width + 12 for width in widths])
    across.bracket = 22 if across.ticks else 8
    across.slanted = len(widths) > 1 and any(
        not label.start <= label.at <= label.stop for label in across.labels
    )
    rise, reach = 14.0, [width / 2 for width in widths]
    if across.slanted:
        sine, cosine = math.sin(math.radians(SLANT)), math.cos(math.radians(SLANT))
        _place_labels(across, [(_LINE_HEIGHT - 1) / sine] * len(widths))
        rise, reach = max(widths) * sine + 10, [width * cosine + 4 for width in widths]
    ends = [label.at + more for label, more in zip(across.labels, reach, strict=True)]
    ends += [at + text_width(text, _SMALL_CHAR_WIDTH) / 2 for at, text in across.ticks]
    right = max(0, max(ends) - across.length)
    top = across.bracket + LEADER + rise
    return MatrixLayout(down, across, *(math.ceil(room) + _PAD for room in (left, top, right)))
