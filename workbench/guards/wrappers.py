"""Base classes for our own objects that hold a user's functions, such as a jitted function."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, ClassVar


class Guarded:
    """An object that lists the state to guard in it, so that its caches fail no guard."""

    #: The only attributes that `Captures` follows.
    _guarded: ClassVar[tuple[str, ...]] = ()
    #: The keys of guards to leave out, and the ids of objects not to follow.
    _unguarded_keys: Collection[tuple[Any, ...]] = ()
    _unguarded_ids: Collection[int] = ()
    #: Whether it keeps nothing that it made from those, so that a copy may hold others.
    _is_plain_wrapper: ClassVar[bool] = False


class Copyable(Guarded):
    """A wrapper of functions that `FunctionCopier` may copy, along with those functions."""

    _is_plain_wrapper = True

    def _replace_functions(self, copy: Callable[[Any], Any]) -> None:
        for name in (*self._guarded, "__wrapped__"):
            setattr(self, name, copy(getattr(self, name)))
