"""Arrays that the library reads for a function, such as the value of a `Param`.

The function's own code need not name them, yet they need guards, since they are updated in place.
A transform can bind another value in the place of one, for the running thread or task alone.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

#: The value that each `Implicit` is bound to, by its id.
_bound: ContextVar[Mapping[int, Any]] = ContextVar("bound", default={})  # noqa: B039
#: For each running `collecting_reads`, what was bound when it began, and what it has found.
_collections: ContextVar[tuple[tuple[Mapping[int, Any], dict[int, Any]], ...]]
_collections = ContextVar("collections", default=())


class Implicit:
    """The base of objects that stand for an array."""

    __slots__ = ("_array",)
    _array: Any

    def _current(self) -> Any:
        """The array, or the value that is bound in its place."""
        return _bound.get().get(id(self), self._array)

    def _as_operand(self) -> Any:
        """The same, for a function to use."""
        value = self._current()
        for bound, found in _collections.get():
            if bound.get(id(self), self._array) is value:  # Else the function bound it itself.
                found[id(self)] = self
        return value


def note_read(thing: Any) -> None:
    """Have the running traces guard what `thing` holds."""
    for _, found in _collections.get():
        found[id(thing)] = thing


@contextlib.contextmanager
def binding(values: Mapping[int, Any]) -> Iterator[None]:
    """Meanwhile, the `Implicit` with each of these ids stands for the given value."""
    token = _bound.set({**_bound.get(), **values})
    try:
        yield
    finally:
        _bound.reset(token)


@contextlib.contextmanager
def collecting_reads() -> Iterator[dict[int, Any]]:
    """Gives a dict that gains all that is read, by its id."""
    found: dict[int, Any] = {}
    token = _collections.set((*_collections.get(), (_bound.get(), found)))
    try:
        yield found
    finally:
        _collections.reset(token)
