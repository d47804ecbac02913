"""Collects the arrays that the library reads for a function, such as the value of a `Param`.

The function's own code does not name them, yet they need guards, since they are updated in place.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

_collections: ContextVar[tuple[dict[int, Any], ...]] = ContextVar("collections", default=())


def note_read(array: Any) -> None:
    for arrays in _collections.get():
        arrays[id(array)] = array


@contextlib.contextmanager
def collecting_reads() -> Iterator[dict[int, Any]]:
    """Gives a dict that gains each array of `note_read`, by its id."""
    arrays: dict[int, Any] = {}
    token = _collections.set((*_collections.get(), arrays))
    try:
        yield arrays
    finally:
        _collections.reset(token)
