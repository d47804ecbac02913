"""Guards on the variables of installed packages, whose code `Captures` does not read.

Inside another transform one of those may come to hold a traced value, and a graph from before that
would lose its derivative.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any

from workbench.core.source import is_third_party_file
from workbench.guards.bytecode import uses_of
from workbench.guards.captures import Captures
from workbench.guards.guard_set import GuardSet
from workbench.guards.introspection import Key, cell_contents, cells_of
from workbench.guards.kinds import ATOMS, UNBOUND, BindingGuard, Guard

#: The search gives up beyond so many functions.
_MOST_FUNCTIONS = 200
#: These keep none of a program's values in their own variables.
_WITHOUT_DATA = {"pandas", "numba"}


def _is_in_package(module: Any) -> bool:
    names = getattr(module, "__dict__", {})
    is_exempt = names.get("__name__", "").partition(".")[0] in _WITHOUT_DATA
    return is_third_party_file(names.get("__file__") or "") and not is_exempt


class _Search:
    def __init__(self, captures: Captures) -> None:
        self.guards: dict[Key, Guard] = {}
        self.functions = 0
        self._seen, self._pending = dict(captures.covered), list(captures.covered.values())
        #: The variables of modules and classes, and the attribute names that any function uses.
        self._namespaces: dict[int, Mapping[str, Any]] = {}
        self._names = set(captures.attribute_uses)

    def run(self) -> None:
        while self._pending and self.functions <= _MOST_FUNCTIONS:
            self._visit(self._pending.pop())
            for identity, names in () if self._pending else self._namespaces.items():
                special = (x for x in names if x.startswith("__") and callable(names[x]))
                for name in (*self._names.intersection(names), *special):
                    self._guard((identity, name), name, functools.partial(names.get, name, UNBOUND))

    def _visit(self, thing: Any) -> None:
        kind = type(thing)
        if kind is FunctionType:
            if _is_in_package(sys.modules.get(thing.__globals__.get("__name__", ""))):
                self._visit_function(thing)
        elif issubclass(kind, ModuleType):
            self._namespaces |= {id(thing): vars(thing)} if _is_in_package(thing) else {}
        else:
            for base in (thing if issubclass(kind, type) else kind).__mro__:
                if _is_in_package(sys.modules.get(base.__module__)):
                    self._namespaces[id(base)] = vars(base)

    def _visit_function(self, function: FunctionType) -> None:
        self.functions += 1
        uses, scope = uses_of(function), function.__globals__
        self._names |= uses.loaded["attribute"].keys()
        for name in uses.loaded["global"]:
            self._guard((id(scope), name), name, functools.partial(scope.get, name, UNBOUND))
        for name, cell in cells_of(function).items():
            self._guard((id(cell), "cell"), name, functools.partial(cell_contents, cell))
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        package = [scope.get("__package__") or "", *uses.imported]
        modules = [*package, *(f"{package[0]}.{name}" for name in uses.imported)]
        for value in (*defaults, *map(sys.modules.get, modules if uses.imported else ())):
            self._add(value, function.__name__)

    def _guard(self, key: Key, name: str, read: Callable[[], Any]) -> None:
        if key not in self.guards:
            guard = self.guards[key] = BindingGuard(read)
            guard.name = name
            self._add(guard.value, name)

    def _add(self, value: Any, name: str) -> None:
        """`Captures` follows what it holds."""
        if id(value) in self._seen or value is UNBOUND or issubclass(type(value), ATOMS):
            return
        held = Captures([value], skipped=self._seen.keys())
        for guard in held.guards.values():
            guard.name = name
        self.guards |= held.guards
        self._seen |= held.covered
        self._pending += held.covered.values()


def guards_in_packages(captures: Captures) -> GuardSet | None:
    """Those for the packages' code that `captures` lead to, or None if there is too much of it."""
    search = _Search(captures)
    search.run()
    return GuardSet(search.guards.values()) if search.functions <= _MOST_FUNCTIONS else None
