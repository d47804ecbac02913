"""Keeps a rule that is called late from seeing variables that a loop has rebound since."""

from __future__ import annotations

import contextlib
import dis
import functools
import types
from collections.abc import Iterator
from typing import Any


@functools.lru_cache(maxsize=256)
def _cells_written(code: types.CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_DEREF"}


class Closures:
    """The closure variables of some functions, as they are now."""

    def __init__(self, *functions: Any) -> None:
        self._cells: list[tuple[types.CellType, Any]] = []
        for function in functions:
            if isinstance(function, types.FunctionType):
                code = function.__code__
                for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                    if name not in _cells_written(code):  # `nonlocal` ones are its own business.
                        with contextlib.suppress(ValueError):  # It is not bound yet.
                            self._cells.append((cell, cell.cell_contents))

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        changed = []
        for cell, then in self._cells:
            with contextlib.suppress(ValueError):
                if cell.cell_contents is not then:
                    changed.append((cell, then, cell.cell_contents))
        try:
            for cell, then, _ in changed:
                cell.cell_contents = then
            yield
        finally:
            for cell, _, now in changed:
                cell.cell_contents = now
