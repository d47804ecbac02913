"""Follows a function to its globals, closure variables and default arguments."""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Mapping
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from workbench.core.source import is_users_file
from workbench.guards.bytecode import Uses
from workbench.guards.captures.search import Namespace, Route, Search
from workbench.guards.introspection import (
    cell_contents,
    cells_of,
    class_info,
    is_generated,
    variable_key,
)
from workbench.guards.kinds import UNBOUND, BindingGuard, ItemsGuard

#: The names of what makes a random generator, whose seed may or may not be fixed.
_MAKE_GENERATORS = {"default_rng", "RandomState", "Generator", "spawn", "Random", "SystemRandom"}
#: The names through which a generator's state can be read without a draw.
_READ_GENERATORS = {"bit_generator", "get_state", "getstate", "jumped", "deepcopy"}


def follow_function(search: Search, function: FunctionType, route: Route) -> None:
    if not is_users_file(function.__code__.co_filename):
        # A library's code is not read, but a decorator may hold a function of the user's.
        held = map(cell_contents, function.__closure__ or ())
        search.follow((x for x in held if callable(x) or isinstance(x, np.ndarray)), route)
        if isinstance(registry := vars(function).get("registry"), Mapping):  # singledispatch
            search.follow(registry.values(), route)
    elif is_generated(function) and function.__name__ != "__init__":
        return  # Such a method reads all the fields, which are guarded in any case.
    elif search.is_first_visit(id(function)):
        uses = search.uses_of(function)
        _note_names(search, function, uses)
        _follow_definition(search, function)
        _follow_variables(search, function, uses)


def _note_names(search: Search, function: FunctionType, uses: Uses) -> None:
    """Record the attributes that a function uses, what it assigns to, and what it imports."""
    search.reads_any_attribute |= uses.reads_any_attribute
    for name, each in uses.loaded["attribute"].items():
        search.attribute_uses[name] = [*search.attribute_uses.get(name, ()), *each]
    for kind, name in uses.stored:
        if kind == "attribute":
            search.assigned_attributes.add(name)
        elif kind == "global" or name in function.__code__.co_freevars:
            search.assigned.add(variable_key(function, kind, name))
    for module in uses.imported:
        parts = module.split(".")
        packages = (sys.modules.get(".".join(parts[: i + 1])) for i in range(len(parts)))
        search.follow(packages, Route(module))
    for named in (uses.loaded["global"], uses.loaded["attribute"]):
        search.reads_generator_state |= not _READ_GENERATORS.isdisjoint(named)
        for name in _MAKE_GENERATORS & named.keys():
            search.unrepeatable = name, named[name][0].source


def _follow_definition(search: Search, function: FunctionType) -> None:
    """Guard a function's code, its own attributes and its default arguments."""
    code, route = function.__code__, Route(function.__name__)
    # Reloading a module in IPython gives its old functions the new code.
    read = functools.partial(getattr, function, "__code__")
    search.guard((id(function), "code"), route, BindingGuard, read).is_variable = True
    if vars(function):
        search.namespaces[id(function)] = Namespace(function, route.name, vars(function))
    if positional := function.__defaults__ or ():
        read = functools.partial(getattr, function, "__defaults__")
        search.guard((id(function), "defaults"), route, BindingGuard, read)
    if keywords := function.__kwdefaults__ or {}:
        search.guard((id(keywords), "contents"), route, ItemsGuard, keywords, keywords.values())
        search.covered[id(keywords)] = keywords
    names = code.co_varnames[code.co_argcount - len(positional) : code.co_argcount]
    for name, value in [*zip(names, positional, strict=False), *keywords.items()]:
        _follow_argument(search, function, name, value, Route(name))


def _follow_variables(search: Search, function: FunctionType, uses: Uses) -> None:
    cells, scope = cells_of(function), function.__globals__
    for kind in ("global", "cell"):
        for name, each in uses.loaded[kind].items():
            if kind == "global":
                read = functools.partial(scope.get, name, UNBOUND)
            elif name in cells:
                read = functools.partial(cell_contents, cells[name])
            else:  # a local variable that an inner function captures
                continue
            for use in each:
                route = Route(name, use)
                if kind == "global" and name not in scope:
                    _follow_built_in(search, function, route)
                guard = search.guard(variable_key(function, kind, name), route, BindingGuard, read)
                guard.is_variable = True
                if use.passed_to and use.is_read:
                    called, position = use.passed_to
                    callee = cell_contents(cells[called]) if called in cells else scope.get(called)
                    _follow_argument(search, callee, position, guard.value, route)
                else:
                    search.pending.append((guard.value, route))


def _follow_built_in(search: Search, function: Any, route: Route) -> None:
    """Follow a name that somebody has added to Python's built-in ones."""
    names = function.__builtins__
    if getattr(names.get(route.name, len), "__module__", None) != "builtins":
        search.follow_attribute(names, names, route.name, route)


def follow_cache(search: Search, cached: Any, route: Route) -> None:
    """Follow a function under `functools.cache`, and the objects that it keeps giving out."""
    search.follow([cached.__wrapped__], route)
    code = getattr(cached.__wrapped__, "__code__", None)
    if code is None or not is_users_file(code.co_filename):
        return
    # Only the garbage collector can list them. A bounded cache holds them beside its table.
    held = [x for x in gc.get_referents(cached) if x is not vars(cached)]
    table = [x for x in held if type(x) is dict][-1]
    results = (x for x in (*held, *table.values()) if x is not table)
    search.follow((x for x in results if type(x) in (dict, list) or _is_users_object(x)), route)


def _is_users_object(thing: Any) -> bool:
    return type(thing) is SimpleNamespace or class_info(type(thing)).is_users


def follow_partial(search: Search, partial: functools.partial[Any], route: Route) -> None:
    search.follow([partial.func], route)
    for position, value in enumerate(partial.args):
        _follow_argument(search, partial.func, position, value, route)
    search.guard((id(partial), "keywords"), route, ItemsGuard, partial.keywords.values())
    for name, value in partial.keywords.items():
        _follow_argument(search, partial.func, name, value, Route(name))


def _follow_argument(
    search: Search, function: Any, parameter: Any, value: Any, route: Route
) -> None:
    """Follow `value` as `function` uses that parameter, which is a name or a position."""
    uses = [route.use]
    if type(function) is FunctionType and is_users_file(function.__code__.co_filename):
        code = function.__code__
        name = dict(enumerate(code.co_varnames[: code.co_argcount])).get(parameter, parameter)
        if name not in code.co_cellvars:
            uses = search.uses_of(function).loaded["local"].get(name, uses)
        elif search.is_direct:
            uses = search.uses_of(function).loaded["cell"].get(name, [])
    search.pending += [(value, route._replace(use=use)) for use in uses]
