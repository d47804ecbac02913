"""Guards the contents of arrays and containers, and follows the objects in them."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import inspect
import io
import queue
import types
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from workbench.guards import kinds
from workbench.guards.captures.search import Route, Search
from workbench.guards.introspection import buffer_of, class_info, package_of, pandas_contents
from workbench.guards.kinds import ATOMS, UNBOUND, ArrayGuard, ItemsGuard, UncheckedArray
from workbench.numpy._traced import Traced

MUTABLE_CONTAINERS = (list, set, collections.deque, dict, types.MappingProxyType)
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
#: A container with at least so many rows of one type has one guard for them all.
_MANY_ROWS = 100


def guard_traced(search: Search, array: Traced, route: Route) -> None:
    """A write into a traced array replaces the value that it holds, so that binding is guarded."""
    search.arrays[id(array)] = route.name, array
    guard = search.guard((id(array), "box"), route, kinds.BindingGuard, lambda: array.root._value)
    guard.failure = ArrayGuard.failure
    search.covered[id(guard.value)] = guard.value
    if type(guard.value) is np.ndarray:
        search.guard((id(guard.value), "fixed"), route, UncheckedArray, guard.value)


def follow_contents(search: Search, thing: Any, route: Route) -> bool:
    """Guard what `thing` holds, if it is a container. Return True if it has no other state."""
    kind, key = type(thing), (id(thing), "contents")
    if issubclass(kind, np.ndarray):
        _guard_array(search, thing, route)
    elif issubclass(kind, tuple | frozenset):
        _follow_items(search, thing, list(thing), route)
    elif issubclass(kind, dict | types.MappingProxyType):
        values = dict.values(thing) if issubclass(kind, dict) else thing.values()
        guard = search.guard(key, route, ItemsGuard, thing.keys(), values)
        _follow_items(search, thing, guard.objects, route)
    elif issubclass(kind, MUTABLE_CONTAINERS):
        _follow_items(search, thing, search.guard(key, route, ItemsGuard, thing).objects, route)
    elif kind in _DICT_VIEWS:
        search.follow([thing.mapping], route)
    elif kind is contextvars.ContextVar:
        search.follow_binding(key, route, functools.partial(thing.get, UNBOUND))
    elif kind in weakref.ProxyTypes:
        with contextlib.suppress(ReferenceError):
            search.follow([thing.__repr__.__self__], route)  # the object behind the proxy
        return True
    elif issubclass(kind, weakref.ref):
        search.follow([thing()], route)
    elif package_of(kind) == "pandas" and hasattr(kind, "iloc"):
        columns = 1 if thing.ndim == 1 else thing.shape[1]
        search.guard_data(key, route, lambda: pandas_contents(thing), columns)
        search.follow([thing.attrs] if "attrs" in search.attribute_uses else [], route)
        return True
    elif issubclass(kind, io.IOBase | queue.SimpleQueue):
        if route.library is None and route.use.is_read:
            search.guard(key, route, kinds.IteratorGuard)
        return True
    elif issubclass(kind, Iterator) and not inspect.isfunction(kind.__next__):
        if route.library in (None, "workbench") and route.use.is_read:
            search.guard(key, route, kinds.IteratorGuard)
    elif buffer_of(thing) is not None:
        search.guard_data(key, route, lambda: [buffer_of(thing).tobytes()])
        return True
    return kind is np.ndarray or (kind.__module__ == "builtins" and not class_info(kind).is_users)


def _guard_array(search: Search, array: np.ndarray, route: Route) -> None:
    key = id(array), "contents"
    search.arrays[id(array)] = route.name, array
    if array.dtype.hasobject:
        guard = search.guard(key, route, kinds.ComputedGuard, lambda: kinds.contents(array))
        search.follow(guard.objects, route)
    elif search.data and type(array) is np.memmap and array.flags.writeable:
        # A copy may not fit in memory, so a hash is compared instead.
        guard = search.guard(key, route, kinds.ComputedGuard, lambda: kinds.digest(array))
        guard.cost = array.nbytes
    else:
        search.guard(key, route, ArrayGuard if search.data else UncheckedArray, array)


def _follow_items(search: Search, owner: Any, items: Sequence[Any], route: Route) -> None:
    """Follow each item. For speed, a long table of numbers and text gets one guard instead."""
    if len(items) >= _MANY_ROWS:
        row_types = {kind for kind in set(map(type, items)) if not issubclass(kind, ATOMS)}
        if not row_types:
            return
        if row_types in ({dict}, {list}, {tuple}):
            rows = [x for x in items if type(x) in row_types]
            table = ItemsGuard(*rows, *(map(dict.values, rows) if dict in row_types else ()))
            if all(issubclass(kind, ATOMS) for kind in set(map(type, table.objects))):
                if tuple not in row_types:
                    search.guard((id(owner), "rows"), route, lambda: table)
                search.covered.update(zip(map(id, rows), rows, strict=True))
                return
    search.follow(items, route)
