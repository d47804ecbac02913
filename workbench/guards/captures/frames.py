"""The user's functions that are running when `wb.callback` is reached, with their local variables.

No search from a function finds those. But they show what the traced code does with its arguments,
and with the state that it makes itself.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CellType, CodeType, FrameType
from typing import Any

import numpy as np

from workbench.core.trees import is_node
from workbench.guards.bytecode import Access, Role, Use, uses_in
from workbench.guards.captures.called_back import CalledBack
from workbench.guards.captures.search import Route, Search
from workbench.guards.introspection import cell_contents
from workbench.guards.kinds import ATOMS
from workbench.numpy._traced import Traced

#: Objects are looked for so deep in an argument's tree, and not among more parts than this.
_DEEPEST, _MANY_PARTS = 4, 100


@dataclass
class Variables:
    """What the local variables of one function held, whenever it led to a callback."""

    code: CodeType
    #: By name and id. The cells are those of its variables that a callback has too.
    values: dict[tuple[str, int], Any] = field(default_factory=dict)
    cells: dict[tuple[str, int], CellType] = field(default_factory=dict)

    def add(self, frame: FrameType, cells: dict[str, CellType], reached: set[int]) -> None:
        """Of its arrays only those are kept that the callback has `reached`."""
        for name, value in frame.f_locals.items():
            is_data = issubclass(type(value), (*ATOMS, np.ndarray, Traced))
            if name not in self.code.co_freevars and (not is_data or id(value) in reached):
                self.values[name, id(value)] = value
        own = cells.keys() & self.code.co_cellvars
        self.cells |= {(name, id(cells[name])): cells[name] for name in own}

    def update(self, other: Variables) -> None:
        self.values |= other.values
        self.cells |= other.cells

    def parameters(self) -> Iterator[tuple[str, Any]]:
        names = inspect.getargs(self.code)
        every = {*names.args, names.varargs, names.varkw}
        return ((name, value) for (name, _), value in self.values.items() if name in every)

    def uses(self, name: str, called_back: CalledBack) -> list[Use]:
        loaded = uses_in(self.code, called_back.codes, called_back.callers).loaded
        return loaded["cell" if name in self.code.co_cellvars else "local"].get(name, [])

    def follow(self, search: Search) -> None:
        for (name, _), value in self.values.items():
            uses = self.uses(name, search.called_back)
            search.pending += [(value, Route(name, use)) for use in uses]
        for (name, identity), cell in self.cells.items():
            for use in self.uses(name, search.called_back):
                read = functools.partial(cell_contents, cell)
                search.follow_binding((identity, "cell"), Route(name, use), read)

    def uses_of_arguments(self, called_back: CalledBack) -> Iterator[tuple[int, list[Use]]]:
        """For the id of each object in the trees of its arguments, how it may use that."""
        for name, value in self.parameters():
            # What is stored under another name may be called by that one.
            uses = [
                use._replace(role=Role.RUN) if use.role is Role.HELD else use
                for use in self.uses(name, called_back)
            ]
            yield from _uses_of_leaves(value, uses, _DEEPEST)


def _parts(tree: Any) -> dict[Access, Any] | None:
    """The children of a branch of a tree, or None for a leaf."""
    if type(tree) in (dict, list, tuple):
        items = tree.items() if type(tree) is dict else enumerate(tree)
        return {("item", key): x for key, x in items} if len(tree) <= _MANY_PARTS else {}
    if is_node(tree):
        named = tree._asdict() if hasattr(tree, "_asdict") else getattr(tree, "__dict__", {})
        return {("attribute", name): x for name, x in named.items()}
    return None


def _uses_of_leaves(tree: Any, uses: list[Use], depth: int) -> Iterator[tuple[int, list[Use]]]:
    if (parts := _parts(tree)) is None:
        if not issubclass(type(tree), (*ATOMS, np.ndarray, Traced)):
            yield id(tree), uses
        return
    of_all = [use._replace(path=()) for use in uses if not (use.path and use.path[0] in parts)]
    for access, part in parts.items() if depth else ():
        own = [use._replace(path=use.path[1:]) for use in uses if use.path[:1] == (access,)]
        yield from _uses_of_leaves(part, [*of_all, *own], depth - 1)
