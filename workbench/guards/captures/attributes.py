"""Follows the attributes of objects, classes and modules.

In the user's own, only the attributes that some function names are followed. A library's code is
not read, so all attributes of its objects are followed.
"""

from __future__ import annotations

import dataclasses
import functools
import threading
import types
from typing import Any

import numpy as np

from workbench.core.trees import is_node
from workbench.guards.bytecode import WHOLE
from workbench.guards.captures.containers import follow_contents
from workbench.guards.captures.search import Namespace, Route, Search
from workbench.guards.introspection import (
    class_info,
    is_users_class,
    is_users_module,
    package_of,
    slot_contents,
)
from workbench.guards.kinds import UNBOUND, BindingGuard
from workbench.guards.wrappers import Guarded

#: The objects of these packages hold none of a function's data.
_WITHOUT_DATA = {"logging", "_thread", "numba", "sys", "typing", "abc", "_abc", "warnings"}
#: The objects of these are followed even inside an object of another package.
_DATA = {"builtins", "types", "collections", "functools", "numpy", "scipy", "pandas", "workbench"}
#: The attributes that decide what a mock returns. Its others are a log of its calls.
_MOCK_RESULTS = ("_mock_wraps", "_mock_side_effect", "_mock_return_value")
#: These methods of a dataclass read all its fields, which are guarded in any case.
_GENERATED = ("__eq__", "__hash__", "__replace__")
#: Python does not call these on an instance that exists already, or calls them only to show it.
_NOT_IMPLICIT = ("__init__", "__new__", "__repr__", "__del__", "__init_subclass__")


def follow_object(search: Search, thing: Any, route: Route) -> None:
    kind = type(thing)
    info, package = class_info(kind), package_of(kind)
    is_thread_local = issubclass(kind, threading.local)
    has_dict = info.has_dict or is_thread_local
    attributes = getattr(thing, "__dict__", {}) if has_dict else {}
    if issubclass(kind, Guarded):
        search.skipped_keys.update(thing._unguarded_keys)
        search.skipped_ids.update(thing._unguarded_ids)
    if issubclass(kind, Guarded) or package == "unittest":
        for name in _MOCK_RESULTS if package == "unittest" else thing._guarded:
            search.follow_attribute(thing, attributes, name, route._replace(use=WHOLE))
        return

    is_namespace = info.is_users or kind in (types.SimpleNamespace, threading.local)
    if info.is_users:
        follow_class(search, kind, can_construct=False)
        search.guard((id(thing), "class"), route, BindingGuard, functools.partial(type, thing))
    elif not is_namespace:
        is_in_other_library = route.library not in (None, package) and package not in _DATA
        is_irrelevant = (is_in_other_library or not route.use.is_read) and not callable(thing)
        if package in _WITHOUT_DATA or is_irrelevant:
            return
        route = route._replace(library=package)
    if is_thread_local or (info.is_users and has_dict):
        read = functools.partial(getattr, thing, "__dict__")
        search.covered[id(attributes)] = attributes
        search.guard((id(thing), "__dict__"), route, BindingGuard, read)
    if is_namespace:
        search.namespaces[id(thing)] = Namespace(thing, route.name, attributes, info.slots)
        return
    for slot in info.slots.values():
        _follow_slot(search, thing, slot, route)
    if has_dict:
        follow_contents(search, attributes, route)


def follow_class(search: Search, kind: type, can_construct: bool) -> None:
    """Follow the special methods of a user's class, which Python calls without naming them."""
    if not class_info(kind).is_users or not search.is_first_visit(id(kind), can_construct):
        return
    for name in class_info(kind).inherited:
        search.attribute_uses.setdefault(name, [WHOLE])
    for base in filter(is_users_class, kind.__mro__[:-1]):
        search.namespaces[id(base)] = Namespace(base, base.__name__, vars(base))
        for name, member in vars(base).items():
            is_special = name.startswith("__") and type(member) is types.FunctionType
            is_generated = name == "__annotate_func__" or (
                name in _GENERATED and dataclasses.is_dataclass(base)
            )
            if is_special and name == "__call__" and search.is_direct:
                is_special = member.__code__ not in search.called_back.codes  # See `Captures`.
            if is_special and not is_generated and (can_construct or name not in _NOT_IMPLICIT):
                search.follow_attribute(base, vars(base), name, Route(f"{base.__name__}.{name}"))


def follow_module_attribute(search: Search, module: Any, name: str, route: Route) -> bool:
    """Follow ``module.name``. Return False if the rest of the module may matter too."""
    value, package = vars(module).get(name, UNBOUND), module.__name__.partition(".")[0]
    if is_users_module(module):
        search.follow_attribute(module, vars(module), name, route)
        return value is not UNBOUND
    if package in ("numpy", "workbench"):
        if name == "random" or module is np.random:
            search.pending.append((getattr(module, name, None), route))
    elif callable(value) or isinstance(value, types.ModuleType):
        search.pending.append((value, route))
    elif package not in (*_WITHOUT_DATA, "math") and value is not UNBOUND:
        search.follow_attribute(module, vars(module), name, route)
    return True


def follow_namespace(search: Search, namespace: Namespace, unnamed: bool) -> None:
    """Follow the attributes that functions name. With `unnamed`, also those read implicitly."""
    owner, prefix, attributes, slots = namespace
    # Transforms and tree_map read every field of a dataclass. That is no ground for a refusal.
    is_tree = is_node(owner) and not isinstance(owner, type) and not search.is_direct
    if unnamed and not (search.reads_any_attribute or is_tree):
        return
    for name in [*attributes, *slots]:
        uses = search.attribute_uses.get(name, [])
        if unnamed and not name.startswith("__") and not _is_only_written(search, name):
            uses = [*uses, WHOLE]
        for use in uses:
            if search.is_first_visit(id(owner), name, id(use)):
                route = Route(f"{prefix}.{name}", use)
                if name in slots:
                    _follow_slot(search, owner, slots[name], route)
                else:
                    search.follow_attribute(owner, attributes, name, route)


def _follow_slot(search: Search, owner: Any, slot: Any, route: Route) -> None:
    read = functools.partial(slot_contents, slot, owner)
    search.follow_binding((id(owner), "attribute", slot.__name__), route, read)


def _is_only_written(search: Search, name: str) -> bool:
    if uses := search.attribute_uses.get(name):
        return not any(use.is_read for use in uses)
    return name in search.assigned_attributes
