"""The sparse matrix views as a widget. The kernel keeps the matrix, and sends a few rows of it."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import Any

import numpy as np
import traitlets
from matplotlib.figure import Figure

from workbench.core.errors import ArgumentValueError
from workbench.viz._matrix.sparse.derivative import SparseDerivative
from workbench.viz._matrix.sparse.figure import draw
from workbench.viz._matrix.sparse.scene import PALETTE, Layout
from workbench.viz._text import elided
from workbench.viz._view import View, script, styles

#: A saved page holds about this many scenes at most, and this many cells in all of them.
_MOST_SAVED_SCENES, _MOST_SAVED_CELLS = 64, 20_000


class SparseView(View):
    """The widget that `wb.viz.jacobian` and `wb.viz.hessian` return with ``sparse=True``.

    Attributes
    ----------
    row : int
        The first row that the page and the figure show of a large matrix. You can set it.
    """

    _esm = script("sparse")
    _css = styles("sparse")
    row = traitlets.Any(0).tag(sync=True)

    def __init__(self, derivative: SparseDerivative) -> None:
        self._derivative = derivative
        super().__init__()
        self._show()

    @property
    def matrix(self) -> Any:
        """A copy of the whole matrix, as a ``scipy.sparse.csr_array``.

        Examples
        --------
        >>> wb.viz.jacobian(np.diff, np.ones(1000), sparse=True).matrix.nnz
        1998
        """
        return self._derivative.matrix.copy()

    @traitlets.validate("row")
    def _check_row(self, proposal: Any) -> int:
        row, rows = proposal.value, max(1, self._derivative.matrix.shape[0])
        if not (isinstance(row, int | np.integer) and 0 <= row < rows):
            raise ArgumentValueError(
                f"The matrix has no row {row!r}.", f"Give an integer from 0 to {rows - 1}."
            )
        return int(row)

    @traitlets.observe("row")
    def _show(self, _change: object = None) -> None:
        of, self._scene = self._derivative, Layout(self._derivative, self.row).scene
        self._notes = [of.cost, of.explanation * bool(of.matrix.nnz)]
        self._data = {
            "title": of.title,
            "size": of.size,
            "rows": of.matrix.shape[0],
            "scene": asdict(self._scene),
            "notes": self._notes,
            "problems": of.problems(),
            "palette": PALETTE,
        }

    def _saved_data(self) -> dict[str, Any]:
        """Scenes from the first row to the last, with rows left out between them if need be."""
        if not self._scene.overview:
            return {"scenes": [], "is_whole": True}
        rows, row, cells = self._derivative.matrix.shape[0], 0, _MOST_SAVED_CELLS
        scenes, is_whole = [], True
        while True:
            scene = Layout(self._derivative, row).scene
            scenes.append(asdict(scene))
            first, count = scene.rows
            if first + count == rows:
                return {"scenes": scenes, "is_whole": is_whole}
            cells -= len(scene.cells)
            room = min(_MOST_SAVED_SCENES - len(scenes), cells // max(1, len(scene.cells)))
            stride = max(count, math.ceil((rows - count - first) / max(1, room)))
            row, is_whole = min(first + stride, rows - 1), is_whole and stride == count

    def figure(self) -> Figure:
        """The pattern with its colours, and the compressed matrix, as a new figure.

        Examples
        --------
        >>> view = wb.viz.jacobian(np.diff, np.ones(5), sparse=True)
        >>> "Compressed" in [text.get_text() for text in view.figure().axes[0].texts]
        True
        """
        heading = f"{elided(self._derivative.title, 36)}: {self._derivative.size}"
        notes = [*self._notes, self._scene.note]
        return draw(heading, self._scene, notes, self._data["problems"])

    def __repr__(self) -> str:
        return self._derivative.text()
