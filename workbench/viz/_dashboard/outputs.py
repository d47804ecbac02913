"""Displays a dashboard in notebook cells, and keeps the PNG in each of those outputs current."""

from __future__ import annotations

import contextvars
import threading
import time
from typing import Any

from IPython import get_ipython
from IPython.display import DisplayHandle

from workbench.training.cells import Output, current_output
from workbench.viz._view import View

#: Drawing takes about a third of a second from the run, so it is rare.
_SECONDS_PER_PICTURE = 60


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
        #: For each output of a cell, the number in its prompt and the view's text there.
        self._outputs: dict[Output, tuple[int, str]] = {}
        self._newest: tuple[dict[str, Any], dict[str, Any]] = {}, {}
        self._displayed_by_user = False
        self._shown_in_cell: int | None = None
        self.awaits_end_of_cell = False
        #: When the PNG was last drawn, and what the page showed then.
        self._drawn_at = time.monotonic()
        self._drawn: dict[str, Any] = {}
        self._drawing = threading.RLock()

    def show_for_user(self) -> None:
        self._displayed_by_user = True
        self._show(repr(self._view))

    def is_on_page(self) -> bool:
        if not self._shown:  # It may be inside another widget.
            return bool(self._view._view_count)
        return any(output.is_on_page() for output in list(self._outputs))

    def on_page(self) -> list[dict[str, Any]]:
        """The outputs that have not been cleared, as a notebook holds them, with their cells."""
        data, metadata = self._newest
        kind = {"output_type": "display_data", "metadata": metadata}
        return [
            {
                "cell_id": at.cell,
                "count": count,
                "output": {**kind, "data": {**data, "text/plain": text}},
            }
            for at, (count, text) in list(self._outputs.items())
            if at.is_on_page()
        ]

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
        data, metadata = self._draw()
        handle = DisplayHandle()
        handle.display({**data, "text/plain": text}, metadata=metadata, raw=True)
        self._shown.append((handle, text))
        if (output := current_output()) is not None:
            self._outputs[output] = get_ipython().displayhook.prompt_count, text

    def _draw(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A new output. Its PNG also goes to the page, which stores it in the earlier outputs."""
        view = self._view
        with self._drawing:  # An older PNG must not overtake a newer one.
            self._drawn_at, self._drawn = time.monotonic(), view._data
            data, metadata = self._newest = view._repr_mimebundle_()
            if self._shown and view.comm is not None:
                view._stored_picture = {"model_id": view.model_id, "png": data["image/png"]}
        return data, metadata

    def keep_picture_recent(self, is_paused: bool) -> None:
        """Redraw the PNG now and then during a run, in case the kernel does not live to its end."""
        is_due = is_paused or time.monotonic() - self._drawn_at > _SECONDS_PER_PICTURE
        if self._shown and is_due and self._drawn != self._view._data:
            self._draw()

    def refresh_after_cell(self) -> bool:
        """Refresh the PNG when the running cell ends, so that its loop does not wait for drawing.

        It returns False if the caller is not a cell.
        """
        if not self._shown or threading.current_thread() is not threading.main_thread():
            return False
        if not self.awaits_end_of_cell and (shell := get_ipython()):
            self.awaits_end_of_cell = True
            shell.events.register("post_run_cell", self._on_end_of_cell)
        return self.awaits_end_of_cell

    def _on_end_of_cell(self, result: Any) -> None:
        get_ipython().events.unregister("post_run_cell", self._on_end_of_cell)
        self.awaits_end_of_cell = False
        self.refresh()

    def refresh(self) -> None:
        """Redraw the PNG that a saved notebook keeps."""
        if self._shown and _running_cell() is not None:
            data, metadata = self._draw()
            for handle, text in self._shown:
                # In a background run's context the update would be sent on behalf of the cell
                # that began it. That has ended, so a tool such as nbclient would not listen.
                contextvars.Context().run(
                    handle.update, {**data, "text/plain": text}, metadata=metadata, raw=True
                )
