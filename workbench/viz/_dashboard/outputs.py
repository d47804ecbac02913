"""The places in a notebook where a dashboard is shown, and the PNG that each of them keeps."""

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


class Outputs:
    """An output's text stays as it was first shown, for nbval compares that with a saved one."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._shown: list[tuple[DisplayHandle, str]] = []
        self._places: set[Output] = set()
        self._placed_by_user = False
        self._shown_in_cell: int | None = None
        self._awaits_end_of_cell = False

    def show_for_user(self) -> None:
        self._placed_by_user = True
        self._show(repr(self._view))

    def is_on_page(self) -> bool:
        if not self._shown:  # It may be inside another widget.
            return bool(self._view._view_count)
        return any(place.is_on_page() for place in list(self._places))

    def show_unless_placed(self, text: str) -> None:
        if self._view._view_count and not self._shown:  # It is inside another widget.
            self._placed_by_user = True
        elif self._places and not self.is_on_page():
            self._placed_by_user = False
        # Its own output goes when that cell is run again, so it shows itself once in each cell.
        if not self._placed_by_user and _running_cell() not in (None, self._shown_in_cell):
            self._shown_in_cell = _running_cell()
            self._show(text)

    def _show(self, text: str) -> None:
        data, metadata = self._view._repr_mimebundle_()
        output = DisplayHandle()
        output.display({**data, "text/plain": text}, metadata=metadata, raw=True)
        self._shown.append((output, text))
        if (place := current_output()) is not None:
            self._places.add(place)

    def renew_after_cell(self) -> bool:
        """If a cell is the caller, renew the PNG once it ends, so that no loop waits for that."""
        if not self._shown or threading.current_thread() is not threading.main_thread():
            return False
        if not self._awaits_end_of_cell and (shell := get_ipython()):
            self._awaits_end_of_cell = True
            shell.events.register("post_run_cell", self._on_end_of_cell)
        return self._awaits_end_of_cell

    def _on_end_of_cell(self, result: Any) -> None:
        get_ipython().events.unregister("post_run_cell", self._on_end_of_cell)
        self._awaits_end_of_cell = False
        self.renew()

    def renew(self) -> None:
        """Put the curves so far in the PNG that a saved notebook keeps."""
        if self._shown and _running_cell() is not None:
            data, metadata = self._view._repr_mimebundle_()
            for output, text in self._shown:
                # In a background run's context the update would be sent on behalf of the cell
                # that began it. That has ended, so a tool such as nbclient would not listen.
                contextvars.Context().run(
                    output.update, {**data, "text/plain": text}, metadata=metadata, raw=True
                )
