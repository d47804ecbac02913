"""A sparse Jacobian or Hessian, with its colours, its compressed matrices, and words for them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy.sparse

from workbench.core.interpreter import name_of
from workbench.core.trees import Tree
from workbench.derivatives.sparse.colouring import NONE, row_numbers
from workbench.derivatives.sparse.compression import entries
from workbench.derivatives.sparse.problem import Problem
from workbench.transforms.calling import Function, Point
from workbench.viz._matrix.derivative import NamedMatrix
from workbench.viz._text import counted, table

_MOST_ROWS, _MOST_COLUMNS = 12, 24
#: The cells along a side of the overview.
OVERVIEW = 80


class SparseDerivative(NamedMatrix):
    def __init__(self, kind: str, f: Function, args: Sequence[Tree]) -> None:
        self.kind, self.name, point = kind, name_of(f), Point.whole(f, args)
        problem = Problem(f"wb.viz.{kind.lower()}", point, 1 + (kind == "Hessian"))
        self.colouring, sums, pattern = problem.colouring, problem.compressed(), problem.pattern
        data = entries(sums, self.colouring, problem.x.dtype)
        self.matrix = scipy.sparse.csr_array((data, pattern.indices, pattern.indptr), pattern.shape)
        #: The compressed matrices, end to end, as the colouring's places count through them.
        self.sums = np.concatenate([np.zeros(0), *(x.ravel() for x in sums if x is not None)])
        self.name_axes(point, problem.result)

    def place(self, colour: int, position: int) -> int:
        """Where a colour's sum has its number for a row. Or for a column, for a colour of rows."""
        (forward, _), (m, n) = self.colouring.counts, self.matrix.shape
        return min(colour, forward) * m + max(colour - forward, 0) * n + position

    def colour_at(self, place: int) -> int:
        """The colour whose sum has this place. Those of the rows come after the columns'."""
        (forward, _), (m, n) = self.colouring.counts, self.matrix.shape
        return place // m if place < forward * m else forward + (place - forward * m) // n

    @cached_property
    def readers(self) -> np.ndarray:
        """For each place in the sums, an entry that is read there, or -1."""
        found = np.full(self.sums.size, -1)
        found[self.colouring.places] = np.arange(self.matrix.nnz)
        return found

    @cached_property
    def dots(self) -> list[list[int]]:
        """The cells of the overview that hold an entry."""
        (m, n), (rows, columns) = self.matrix.shape, np.minimum(self.matrix.shape, OVERVIEW)
        marked = np.zeros((rows, columns), bool)
        marked[row_numbers(self.matrix) * rows // m, self.matrix.indices * columns // n] = True
        spread = np.ix_(*(np.arange(OVERVIEW) * size // OVERVIEW for size in marked.shape))
        return np.argwhere(marked[spread]).tolist()

    def name_of_entry(self, entry: int) -> str:
        row = int(np.searchsorted(self.matrix.indptr, entry, "right")) - 1
        return self.entry_name(row, self.matrix.indices[entry])

    @property
    def row_colours(self) -> np.ndarray:
        rows = self.colouring.rows
        return np.where(rows == NONE, NONE, rows + self.colouring.counts[0])

    @property
    def title(self) -> str:
        return f"{self.kind} of {self.name}"

    @property
    def size(self) -> str:
        rows, columns = self.matrix.shape
        return f"{rows:,} × {columns:,}, with {counted(self.matrix.nnz, 'entry', 'entries')}"

    @property
    def cost(self) -> str:
        """The sweeps, beside those of a dense matrix."""
        if not self.matrix.nnz:
            return "No entry depends on the arguments, so no sweep is needed."
        names = ("pushforward", "pullback")
        parts = [
            counted(*pair) for pair in zip(self.colouring.counts, names, strict=True) if pair[0]
        ]
        of = " of the gradient" * (self.kind == "Hessian")
        return (
            f"{counted(sum(self.colouring.counts), 'colour')}: {' and '.join(parts)}{of}, where a "
            f"dense matrix takes {min(self.matrix.shape):,}."
        )

    @property
    def explanation(self) -> str:
        forward, reverse = self.colouring.counts
        if self.colouring.is_symmetric:
            return (
                "One sweep gives the sum of a colour's columns. A pale entry is copied from its "
                "mirror image, so the grey sums, in which entries may meet, are not read."
            )
        if forward and reverse:
            return (
                "A few long rows or columns would need many colours, so they get sweeps of the "
                "other mode. A grey sum is not read."
            )
        one, other = ("Rows", "column") if reverse else ("Columns", "row")
        return (
            f"{one} of one colour share no {other}. So one sweep gives their sum, in which each "
            "entry stands alone."
        )

    def problems(self) -> list[str]:
        found = []
        for name, marked in (("NaN", np.isnan), ("Infinite", np.isinf)):
            if len(places := np.flatnonzero(marked(self.matrix.data))):
                which = f"{len(places):,} entries, of which the first is " * (len(places) > 1)
                found.append(f"{name}: {which}{self.name_of_entry(places[0])}.")
        return found

    def text(self) -> str:
        """A small matrix is listed with the colour of the sweep that gives each entry."""
        (m, n), lines = self.matrix.shape, [f"{self.title}: {self.size}", self.cost]
        if self.matrix.nnz and m <= _MOST_ROWS and n <= _MOST_COLUMNS:
            marks, width = np.full((m, n), "·", object), len(str(sum(self.colouring.counts) - 1))
            colours = [self.colour_at(place) for place in self.colouring.places]
            marks[row_numbers(self.matrix), self.matrix.indices] = colours
            rows = (" ".join(f"{x:>{width}}" for x in row) for row in marks)
            lines += table([[self.rows.name_at(i), row] for i, row in enumerate(rows)])
        return "\n".join([*lines, *self.problems()])
