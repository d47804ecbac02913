"""The state of a search for what functions capture: what is found, and what is left to visit."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from workbench.core.source import Source
from workbench.guards.bytecode import WHOLE, Role, Use, Uses, uses_in
from workbench.guards.captures.called_back import CalledBack
from workbench.guards.introspection import Key
from workbench.guards.kinds import ATOMS, UNBOUND, BindingGuard, ComputedGuard, Guard


class Route(NamedTuple):
    """How the user's code reaches an object, such as ``config.rate``, and what it does with it."""

    name: str
    use: Use = WHOLE
    #: If the object lies inside a library's object, that library's package.
    library: str | None = None

    def without_path(self) -> Route:
        return self._replace(use=self.use._replace(path=())) if self.use.path else self


class Namespace(NamedTuple):
    """The attributes of one of the user's objects, classes or modules."""

    owner: Any
    name: str
    attributes: Mapping[str, Any]
    slots: Mapping[str, Any] = types.MappingProxyType({})


class Search:
    """A worklist of objects to visit, and the results so far."""

    def __init__(self, data: bool, is_direct: bool) -> None:
        #: Whether to guard the numbers in arrays and tables, which takes a copy of them.
        self.data = data
        #: Whether it looks for what the traced code reads itself: see `direct_reads`.
        self.is_direct = is_direct

        self.guards: dict[Key, Guard] = {}
        #: Arrays and random generators by id, each with its name. A generator has its line too.
        self.arrays: dict[int, tuple[str, Any]] = {}
        self.generators: dict[int, tuple[str, Any, Source | None]] = {}
        #: The name and the line of a call that may give other numbers each time, such as a clock.
        self.unrepeatable: tuple[str, Source | None] | None = None
        #: The keys of the variables that the functions assign to.
        self.assigned: set[Key] = set()
        #: The objects whose state the guards cover, by id.
        self.covered: dict[int, Any] = {}
        #: The ids of those that are used as a whole, and not just for a part such as ``data[0]``.
        self.used_whole: set[int] = set()
        #: The ids of the containers that are added to, which takes no guard.
        self.extended: set[int] = set()

        self.pending: list[tuple[Any, Route]] = []
        self.visited: set[tuple[Any, ...]] = set()
        self.skipped_ids: set[int] = set()
        self.skipped_keys: set[Key] = set()
        self.called_back = CalledBack()

        # Bytecode does not say whose attribute ``a.rate`` is. So an attribute name that any
        # function uses is followed in every namespace that has it.
        self.namespaces: dict[int, Namespace] = {}
        self.attribute_uses: dict[str, list[Use]] = {}
        self.assigned_attributes: set[str] = set()
        self.reads_any_attribute = self.reads_generator_state = False

    def is_first_visit(self, *key: Any) -> bool:
        is_first = key not in self.visited
        self.visited.add(key)
        return is_first

    def uses_of(self, function: types.FunctionType) -> Uses:
        callers = self.called_back.callers if self.is_direct else frozenset()
        return uses_in(function.__code__, self.called_back.codes, callers)

    def follow(self, parts: Iterable[Any], route: Route) -> None:
        self.pending += [(x, route) for x in parts if not issubclass(type(x), ATOMS)]

    def guard(self, key: Key, route: Route, kind: Callable[..., Guard], *args: Any) -> Any:
        """Give the guard for `key`, which is made by ``kind(*args)`` if there is none yet."""
        if (guard := self.guards.get(key)) is None:
            guard = self.guards[key] = kind(*args)
            guard.name, guard.is_in_library = route.name, route.library is not None
        guard.is_read |= route.use.is_read and not (self.is_direct and route.use.role is Role.LIKE)
        guard.is_written |= route.use.is_written
        return guard

    def follow_binding(self, key: Key, route: Route, read: Callable[[], Any]) -> None:
        """Guard that `read` keeps giving the same object, and follow that object."""
        self.pending.append((self.guard(key, route, BindingGuard, read).value, route))

    def follow_attribute(self, owner: Any, attributes: Any, name: str, route: Route) -> None:
        read = functools.partial(attributes.get, name, UNBOUND)
        self.follow_binding((id(owner), "attribute", name), route, read)

    def guard_data(self, key: Key, route: Route, read: Callable[[], Any], columns: int = 0) -> None:
        """Guard the list that `read` gives, or an empty one if data is not to be guarded."""
        self.guard(key, route, ComputedGuard, read if self.data else list, columns)
