"""Refuses a callback that changes what the traced code around it reads directly.

That code runs once, before the callbacks of all its steps and examples, so it would not see the
change. A search finds what it reads, and each run of a callback is checked against the part of that
which the callback can reach.
"""

from __future__ import annotations

import types
from collections.abc import Mapping

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.core.source import Source
from workbench.guards.captures import Captures
from workbench.guards.introspection import Key
from workbench.guards.kinds import ArrayGuard, Guard


def is_state(guard: Guard) -> bool:
    """False for a log, and for a library's caches."""
    return guard.is_read and (not guard.is_in_library or hasattr(guard, "array"))


class Reach:
    """The state that some functions may change."""

    def __init__(self, captures: Captures) -> None:
        modules = (x for x in captures.covered.values() if issubclass(type(x), types.ModuleType))
        self.ids = {*captures.covered, *captures.namespaces, *captures.extended}
        self.ids |= {id(vars(module)) for module in modules}
        self._variables = captures.assigned
        self._arrays = {
            key: x for key, x in captures.guards.items() if type(x) is ArrayGuard and x.cost
        }
        self._bases = {id(_base(x.array)) for x in self._arrays.values()}

    def part_of(self, guards: Mapping[Key, Guard]) -> dict[Key, Guard]:
        """The guards on state that is both read and within reach."""
        return {key: x for key, x in guards.items() if is_state(x) and self._has(key, x)}

    def _has(self, key: Key, guard: Guard) -> bool:
        is_view = hasattr(guard, "array") and id(_base(guard.array)) in self._bases
        return is_view or key[0] in self.ids or key in self._variables

    def with_data(self, guards: Mapping[Key, Guard]) -> dict[Key, Guard]:
        """Like `part_of`, where `guards` may leave the numbers of arrays unchecked."""
        part = self.part_of(guards)
        return part | {
            key: self._arrays.get(key) or _named(ArrayGuard(x.array), x.name)
            for key, x in part.items()
            if hasattr(x, "array") and type(x) is not ArrayGuard and key[1] == "contents"
        }


def _base(array: np.ndarray) -> object:
    return array if array.base is None else array.base


def _named(guard: Guard, name: str) -> Guard:
    guard.name = name
    return guard


def stale_read_error(function: str, variable: str, source: Source | None) -> UnsupportedError:
    return UnsupportedError(
        f"The callback {function} changes `{variable}`, which the traced code around it reads too. "
        "That code is not run again after the callback, so it would miss the change.",
        f"Get the value from a callback, as in wb.callback(lambda: {variable}, like).",
        source,
    )
