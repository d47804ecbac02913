"""Keeps background runs visible in a notebook.

Running a cell again, or deleting it, clears its output, and with it the bar or dashboard of a run
that goes on. A run that nothing shows any more gets a line in the output of the current cell.
"""

from __future__ import annotations

import contextvars
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.training import registry

if TYPE_CHECKING:
    from workbench.training.run import Run

#: The latest execution of each cell, by the cell's id. A deleted cell has None.
_latest: dict[str | None, str | None] = {}


class Output(NamedTuple):
    """The output of one execution of a cell. Some front ends give no id for the cell."""

    cell: str | None
    execution: str

    def is_on_page(self) -> bool:
        return _latest.get(self.cell, self.execution) == self.execution


def _shell() -> Any:
    """IPython's shell, if this is a Jupyter kernel."""
    shell = (ipython := sys.modules.get("IPython")) and ipython.get_ipython()
    return shell if hasattr(shell, "kernel") and hasattr(shell, "get_parent") else None


def current_output() -> Output | None:
    """Where a display would go, or None outside a notebook. From now on cells are followed."""
    if (shell := _shell()) is None or not (request := shell.get_parent()):
        return None
    # IPython registers each function just once.
    shell.events.register("pre_run_cell", _before_cell)
    shell.events.register("post_run_cell", _after_cell)
    return Output(request["metadata"].get("cellId"), request["header"]["msg_id"])


def _before_cell(info: Any) -> None:
    if (output := current_output()) is not None and output.cell is not None:
        _latest.update(dict.fromkeys(_shell().get_parent()["metadata"].get("deletedCells", ())))
        _latest[output.cell] = output.execution


def _after_cell(result: Any) -> None:
    if (output := current_output()) is not None:
        for run in registry.runs():
            if run._background and not _is_shown(run):
                _Notice(run, output)


def show_earlier_runs(new: Run) -> None:
    """Show the background runs whose output the cell that starts `new` has cleared."""
    if (output := current_output()) is None:
        return
    new._output = output
    for run in registry.runs():
        # Without an id, any cell may be the one that started the run.
        is_hidden = output.cell is None or not _is_shown(run)
        if run._background and run._output != output and is_hidden:
            _Notice(run, output)


def _is_shown(run: Run) -> bool:
    return any(is_on_page() for is_on_page in run._displays)


class _Notice:
    """Displays a line about a run, and updates it when the run ends."""

    def __init__(self, run: Run, output: Output) -> None:
        from IPython.display import DisplayHandle

        self._handle, self._output = DisplayHandle(), output
        self._is_earlier = run._output != output
        self._subject = "An earlier background run" if self._is_earlier else "A background run"
        with run._lock:  # It must not end between the two.
            if run.status in registry.LIVE:
                text = (
                    f"{self._subject} is still {run.status}. wb.runs() lists it; end it with its "
                    ".stop()."
                )
                self._handle.display({"text/plain": text}, raw=True)
                run._attached.append(self)
        run._output = output
        run._displays.append(output.is_on_page)

    def _detach(self, run: Run) -> None:
        text = f"{self._subject} has ended: {run!r}"
        if self._is_earlier:
            registry.remember(run)
            text += "\nwb.runs(ended=True) lists it."
        if self._output.is_on_page():
            # In the run's context the update would be sent on behalf of a cell that has ended.
            contextvars.Context().run(self._handle.update, {"text/plain": text}, raw=True)
