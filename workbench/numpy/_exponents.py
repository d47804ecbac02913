"""Keeps ``array ** x`` from taking a traced `x` for a plain integer.

The first releases of NumPy 2 try ``x.__index__()`` to see whether a power is only a square or the
like. A traced 2.0 answers, since it may serve as a count, and its derivative would be lost. Just
before it asks, NumPy looks up ``type(x).__array_ufunc__``, and that tells its question from others.
"""

from __future__ import annotations

import functools
import sys
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T", bound=type)

#: The frame and instruction that have looked up ``__array_ufunc__``, and not yet called it.
_looked_up: ContextVar[tuple[int, int] | None] = ContextVar("looked_up", default=None)


class _Two:
    def __index__(self) -> int:
        return 2

    def __array_ufunc__(self, *args: Any) -> None:
        return None


def _instruction() -> tuple[int, int]:
    """Where the function that asks was called."""
    frame = sys._getframe(2)
    return id(frame), frame.f_lasti


class _NotedLookup:
    def __init__(self, method: Any) -> None:
        @functools.wraps(method)
        def __array_ufunc__(*args: Any, **kwargs: Any) -> Any:
            try:
                return method(*args, **kwargs)
            finally:
                _looked_up.set(None)

        self._method = __array_ufunc__

    def __get__(self, instance: Any, owner: type) -> Any:
        _looked_up.set(_instruction())
        return self._method.__get__(instance, owner)


def traced_as_exponent(kind: T) -> T:
    """Decorate a class that has ``__index__`` and ``__array_ufunc__``."""
    if np.ones(1) ** _Two() is None:  # type: ignore[operator]
        return kind
    index = kind.__index__  # type: ignore[attr-defined]

    def __index__(self: Any) -> Any:
        if _looked_up.get() == _instruction():
            raise TypeError("A traced exponent is no index.")  # NumPy then calls the ufunc.
        return index(self)

    kind.__index__ = __index__  # type: ignore[attr-defined]
    kind.__array_ufunc__ = _NotedLookup(kind.__array_ufunc__)  # type: ignore[attr-defined]
    return kind
