"""What Workbench knows of the IPython shell that it runs in, if there is one."""

from __future__ import annotations

import linecache
import sys
from typing import Any

#: For each file that holds a part of a cell, such as a magic's line, the file of that cell.
_cell_of_part: dict[str, str] = {}


def shell() -> Any:
    """The running IPython shell, or None. This does not import IPython."""
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def _version() -> tuple[int, ...]:
    return sys.modules["IPython"].version_info[:2]


def _cell_files(running: Any) -> list[str]:
    """The files of the cells, in the order in which they first ran."""
    if _version() < (8, 7):
        files = list(getattr(linecache, "_ipython_cache", ()))
    else:
        files = list(filter(running.compile.format_code_name, list(linecache.cache)))
    return [file for file in files if file not in _cell_of_part]


def _number_by_text(file: str, inputs: list[str]) -> int | None:
    text = "".join(linecache.getlines(file)).strip()
    return next((n for n in range(len(inputs) - 1, 0, -1) if inputs[n].strip() == text), None)


def cell_name(file: str) -> str | None:
    """The name, such as ``Cell In[3]``, of the cell whose code Python keeps as `file`."""
    if (running := shell()) is None:
        return None
    file, inputs = _cell_of_part.get(file, file), running.history_manager.input_hist_parsed
    has_history = len(inputs) > 1
    if has_history and _version() >= (8, 7):
        return " ".join(running.compile.format_code_name(file) or ()) or None
    if file not in (files := _cell_files(running)):
        return None
    # With no history, as under nbval, IPython calls every cell the first. Count as Run All would.
    number = _number_by_text(file, inputs) if has_history else files.index(file) + 1
    return None if number is None else f"Cell In[{number}]"


def add_part_of_cell(cell: str, source: str) -> str:
    """Keep `source`, a part of the cell in the file `cell`, for tracebacks. Give its own file."""
    running = shell()
    # The raw code names the file, which must not be that of a cell with the same text.
    file = running.compile.cache(source, running.displayhook.prompt_count, f"{cell}\n{source}")
    _cell_of_part[file] = cell
    return file


def _print_notes(result: Any) -> None:
    for note in getattr(result and result.error_in_exec, "__notes__", ()):
        print(note, file=sys.stderr)


def show_notes_of_errors() -> None:
    """Have an IPython that leaves out an error's notes print them. Many of our fixes are notes."""
    if (running := shell()) is not None and _version() < (8, 14):
        running.events.register("post_run_cell", _print_notes)
