"""Displays a dashboard in notebook cells, and keeps the PNG in each of those outputs current."""

from __future__ import annotations

import contextvars
import threading
from typing import Any

from IPython import get_ipython
from IPython.display import DisplayHandle

from workbench.training.cells import Output, current_output
from workbench.viz._view import View


def _running_cell() -> int | None:
    """The number of the notebook cell that is running, or None outside a notebook."""
    shell = get_ipython()
    return shell.execution_count if shell and hasattr(shell, "kernel") else None


class CellOutputs:
    """The cell outputs that show one view.

    The text of an output is never updated, because nbval compares it with the saved one.
    """

    def __init__(self, view: View) -> None:
        self._view = view
        self._shown: list[tuple[DisplayHandle, str]] = []
        self._outputs: set[Output] = set()
        self._displayed_by_user = False
        self._shown_in_cell: int | None = None
        self._awaits_end_of_cell = False

    def show_for_user(self) -> None:
        self._displayed_by_user = True
        self._show(repr(self._view))

    def is_on_page(self) -> bool:
        if not self._shown:  # It may be inside another widget.
            return bool(self._view._view_count)
        return any(output.is_on_page() for output in list(self._outputs))

    def show_unless_displayed(self, text: str) -> None:
        if self._view._view_count and not self._shown:  # It is inside another widget.
            self._displayed_by_user = True
        elif self._outputs and not self.is_on_page():
            self._displayed_by_user = False
        # Running a cell again clears its output, so the view is shown once in each execution.
        if not self._displayed_by_user and _running_cell() not in (None, self._shown_in_cell):
            self._shown_in_cell = _running_cell()
            self._show(text)

    def _show(self, text: str) -> None:
        data, metadata = self._view._repr_mimebundle_()
        handle = DisplayHandle()
        handle.display({**data, "text/plain": text}, metadata=metadata, raw=True)
        self._shown.append((handle, text))
        if (output := current_output()) is not None:
            self._outputs.add(output)

    def refresh_after_cell(self) -> bool:
        """Refresh the PNG when the running cell ends, so that its loop does not wait for drawing.

        It returns False if the caller is not a cell.
        """
        if not self._shown or threading.current_thread() is not threading.main_thread():
            return False
        if not self._awaits_end_of_cell and (shell := get_ipython()):
            self._awaits_end_of_cell = True
            shell.events.register("post_run_cell", self._on_end_of_cell)
        return self._awaits_end_of_cell

    def _on_end_of_cell(self, result: Any) -> None:
        get_ipython().events.unregister("post_run_cell", self._on_end_of_cell)
        self._awaits_end_of_cell = False
        self.refresh()

    def refresh(self) -> None:
        """Redraw the PNG that a saved notebook keeps."""
        if self._shown and _running_cell() is not None:
            data, metadata = self._view._repr_mimebundle_()
            for handle, text in self._shown:
                # In a background run's context the update would be sent on behalf of the cell
                # that began it. That has ended, so a tool such as nbclient would not listen.
                contextvars.Context().run(
                    handle.update, {**data, "text/plain": text}, metadata=metadata, raw=True
                )
