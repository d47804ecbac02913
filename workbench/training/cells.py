"""Keeps background runs visible in a notebook.

Running a cell again, or deleting it, clears its output, and with it the bar or dashboard of a run
that goes on. A run that nothing shows any more gets a line in the output of the current cell.
"""

from __future__ import annotations

import contextvars
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from workbench import notebook
from workbench.training.run import Callback, Run, remember, runs

#: The latest execution of each cell, by the cell's id. A deleted cell has None.
_latest: dict[str | None, str | None] = {}
#: For each run, the output in which it started or that has its latest notice.
_outputs: weakref.WeakKeyDictionary[Run, Output] = weakref.WeakKeyDictionary()
#: For each run, the number in the prompt of the cell that started it.
starting_cells: weakref.WeakKeyDictionary[Run, int] = weakref.WeakKeyDictionary()
#: These are called whenever a run starts in a notebook. Dashboards list all runs.
start_listeners: list[Callable[[], None]] = []


class Output(NamedTuple):
    """The output of one execution of a cell. Some front ends give no id for the cell."""

    cell: str | None
    execution: str

    def is_on_page(self) -> bool:
        return _latest.get(self.cell, self.execution) == self.execution


def current_output() -> Output | None:
    """Where a display would go, or None outside a notebook. From now on cells are followed."""
    shell = notebook.shell()
    is_jupyter = hasattr(shell, "kernel") and hasattr(shell, "get_parent")
    if not is_jupyter or not (request := shell.get_parent()):
        return None
    # IPython registers each function just once.
    shell.events.register("pre_run_cell", _before_cell)
    shell.events.register("post_run_cell", _after_cell)
    return Output(request["metadata"].get("cellId"), request["header"]["msg_id"])


def _before_cell(info: Any) -> None:
    if (output := current_output()) is not None and output.cell is not None:
        deleted = notebook.shell().get_parent()["metadata"].get("deletedCells", ())
        _latest.update(dict.fromkeys(deleted))
        _latest[output.cell] = output.execution


def _after_cell(result: Any) -> None:
    if (output := current_output()) is not None:
        for run in runs():
            if run.record.is_background and not _is_shown(run):
                run.attach(_Notice(run, output))


def _is_shown(run: Run) -> bool:
    return any(callback.is_on_page(run) for callback in run.record.callbacks)


class HiddenRunNotices(Callback):
    """When a run starts, gives a notice of each background run whose output its cell cleared."""

    def on_start(self, run: Run) -> None:
        if (output := current_output()) is None:
            return
        _outputs[run] = output
        starting_cells[run] = notebook.shell().displayhook.prompt_count
        for listener in start_listeners:
            listener()
        for other in runs():
            # Without an id, any cell may be the one that started the other run.
            is_hidden = output.cell is None or not _is_shown(other)
            if other.record.is_background and _outputs.get(other) != output and is_hidden:
                other.attach(_Notice(other, output))


class _Notice(Callback):
    """Displays a line about a run, and updates it when the run ends."""

    def __init__(self, run: Run, output: Output) -> None:
        from IPython.display import DisplayHandle

        self._handle, self._output = DisplayHandle(), output
        self._is_earlier = _outputs.get(run) != output
        _outputs[run] = output
        self._subject = "An earlier background run" if self._is_earlier else "A background run"
        text = (
            f"{self._subject} is still {run.status}. wb.runs() lists it; end it with its .stop()."
        )
        self._handle.display({"text/plain": text}, raw=True)

    def is_on_page(self, run: Run) -> bool:
        return self._output.is_on_page()

    def on_end(self, run: Run) -> None:
        text = f"{self._subject} has ended: {run!r}"
        if self._is_earlier:
            remember(run)
            text += "\nwb.runs(ended=True) lists it."
        if self._output.is_on_page():
            # In the run's context the update would be sent on behalf of a cell that has ended.
            contextvars.Context().run(self._handle.update, {"text/plain": text}, raw=True)
