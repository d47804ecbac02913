"""Tells jitted functions of the library's own in-place updates, so that they do not go stale."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np


class Captured:
    """The arrays that a trace may have copied. `changed` names the first that was updated."""

    def __init__(self, named_arrays: Iterable[tuple[str, np.ndarray]]) -> None:
        self.changed: str | None = None
        self._owners = {id(memory_owner(array)): (name, array) for name, array in named_arrays}
        if self._owners:
            key = id(self)
            _listeners[key] = weakref.ref(self, lambda _: _listeners.pop(key, None))


_listeners: dict[int, weakref.ref[Captured]] = {}


def memory_owner(array: Any) -> Any:
    while isinstance(getattr(array, "base", None), np.ndarray):
        array = array.base
    return array


def note_writes(arrays: Iterable[Any]) -> None:
    """Say that these arrays were just written into."""
    if not _listeners:
        return
    written = {id(memory_owner(array)) for array in arrays}
    for reference in list(_listeners.values()):
        captured = reference()
        if captured is not None and not written.isdisjoint(captured._owners):
            captured.changed = captured._owners[min(written & captured._owners.keys())][0]
