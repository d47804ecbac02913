"""Finds all the state that some functions can reach, and makes a guard for each piece.

It is a graph search from the functions. This module visits each object, and hands it to
`functions`, `containers` or `attributes`, which guard it and add its parts to the `search`.
"""

from __future__ import annotations

import abc
import functools
import gc
import operator
import random
import types
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from workbench.core.interpreter import Tracer, name_of
from workbench.guards import kinds
from workbench.guards.bytecode import LENGTH, WHOLE, Role, Use
from workbench.guards.captures.attributes import (
    follow_class,
    follow_module_attribute,
    follow_namespace,
    follow_object,
)
from workbench.guards.captures.called_back import CalledBack
from workbench.guards.captures.containers import MUTABLE_CONTAINERS, follow_contents, guard_traced
from workbench.guards.captures.frames import Variables
from workbench.guards.captures.functions import follow_cache, follow_function, follow_partial
from workbench.guards.captures.search import Namespace, Route, Search
from workbench.guards.introspection import (
    class_info,
    generator_state,
    is_users_module,
    package_of,
    pandas_contents,
)
from workbench.guards.kinds import ATOMS, UNBOUND, BindingGuard
from workbench.guards.reads import Implicit
from workbench.numpy._traced import Traced

_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
#: The modules whose functions give other numbers each time, from no state that can be guarded.
_UNREPEATABLE = {"time", "datetime", "posix", "nt", "secrets", "uuid", "scipy.stats._qmc"}
_READS_LAYOUT = {LENGTH, *(("attribute", name) for name in ("shape", "ndim", "size", "dtype"))}
_ADDS_ITEMS = {("attribute", name) for name in ("append", "appendleft", "extend", "add", "update")}
_CACHED_FUNCTION = type(functools.cache(len))
_PLAIN_LOOKUPS = (object.__getattribute__, types.SimpleNamespace.__getattribute__)


class Captures(Search):
    """The state that `roots` can reach now, with its `guards`.

    Without `data`, the numbers in an array are guarded only if the functions write into it. A
    root that is a `CalledBack` says what to leave out. Nor are the objects whose ids
    are `skipped` followed. With the `variables` of the callbacks' callers, it finds just what the
    traced code reads itself.
    """

    def __init__(
        self,
        roots: Iterable[Any],
        data: bool = True,
        skipped: Collection[int] = (),
        variables: Sequence[Variables] | None = None,
    ) -> None:
        super().__init__(data, is_direct=variables is not None)
        self._roots, self._skipped = list(roots), skipped
        self.skipped_ids.update(skipped)
        callbacks = [x for x in self._roots if isinstance(x, CalledBack)]
        roots = [x for x in self._roots if not isinstance(x, CalledBack)]
        self.called_back.add(callbacks)
        self.assigned_attributes |= self.called_back.written_attributes
        implicit = [x for x in roots if issubclass(type(x), Implicit) and id(x) not in skipped]
        self.pending = [
            (x, Route(name_of(x), use))
            for x in roots
            if not issubclass(type(x), Implicit)
            for use in self._uses_of_root(x, is_first=x is roots[0])
        ]
        for of_caller in variables or ():
            of_caller.follow(self)
        while self.pending:
            while self.pending:
                self._visit(*self.pending.pop())
            # Unnamed attributes come last: only when all functions have been found is it known
            # which attributes are written but never read.
            for unnamed in (False, True):
                for namespace in [] if self.pending else list(self.namespaces.values()):
                    follow_namespace(self, namespace, unnamed)
        # A Param that was read needs a guard, whoever skips it. Last, as others know its name.
        for root in implicit:
            self._visit_whole(root, Route(name_of(root)))
            self.covered[id(root)] = root
            self._visit(*self.pending.pop())
        self._add_final_guards()
        for key in self.skipped_keys:
            self.guards.pop(key, None)
        self._mark_written()
        if callbacks and not self.is_direct:
            lasting = Captures(roots, False, skipped)
            for each in callbacks:
                self.guards |= each.guards_on_new_state(lasting)

    def _uses_of_root(self, root: Any, is_first: bool) -> list[Use]:
        """The first root is the function. An argument of it may be just for a callback."""
        uses = self.called_back.uses.get(id(root))
        if is_first or uses is None:
            return [WHOLE]
        return uses if self.is_direct or id(root) in self.called_back.reached else [WHOLE]

    def direct_reads(self, variables: Sequence[Variables], data: bool) -> Captures:
        """Search again, for what the traced code reads itself."""
        return Captures(self._roots, data, self._skipped, variables)

    def leave_out(self, callbacks: Iterable[CalledBack]) -> None:
        """Forget what just these callbacks reach. They became known after the search."""
        if callbacks := list(callbacks):
            self._roots += callbacks
            rest = Captures(self._roots, False, self._skipped)
            self.guards = {key: x for key, x in self.guards.items() if key in rest.guards}
            self.generators = {i: x for i, x in self.generators.items() if i in rest.generators}
            self.unrepeatable = rest.unrepeatable

    def again(self, *more: Any) -> Captures:
        """Search again, from the same roots and from `more`."""
        return Captures([*self._roots, *more], self.data, self._skipped)

    def _visit(self, thing: Any, route: Route) -> None:
        kind, use = type(thing), route.use
        if thing is UNBOUND or issubclass(kind, Tracer) or id(thing) in self.skipped_ids:
            return
        if self.called_back.holds(thing, use):
            return
        if issubclass(kind, np.void):  # A row of a structured array is a view of it.
            self.follow([thing.base], route.without_path())
        if issubclass(kind, ATOMS) and not class_info(kind).is_users:
            return
        if use.path and self._visit_part(thing, route):
            return
        if use.path and use.path[0] in _ADDS_ITEMS and kind in MUTABLE_CONTAINERS:
            self.extended.add(id(thing))
            return  # As in log.append(x): the items that it has already do not matter.
        if self.is_direct and use.role is Role.RUN and not use.path and use.source:
            # An object that a callback calls counts as called here only where it may well be.
            self.follow([kind.__call__] if class_info(kind).is_users else [], route)
        role = use.role if self.called_back.functions else None
        if self.is_first_visit(id(thing), use.is_read, use.is_written, route.library is None, role):
            self.covered[id(thing)] = thing
            self.used_whole.add(id(thing))
            self._visit_whole(thing, route.without_path())

    def _visit_part(self, thing: Any, route: Route) -> bool:
        """For a use such as ``data["x"]``, guard only that part. Return False if that is unsafe."""
        kind, access = type(thing), route.use.path[0]
        how, key = access
        suffix = f".{key}" if how == "attribute" else f"[{key!r}]"
        part = Route(route.name + suffix, route.use._replace(path=route.use.path[1:]))
        is_item, item = how == "item" and type(key) in (str, int), (id(thing), "item", key)
        if kind is np.ndarray and access in _READS_LAYOUT:
            layout = id(thing), "layout"
            self.guard(layout, route, kinds.ComputedGuard, lambda: (*thing.shape, thing.dtype))
        elif kind is dict and is_item:
            self.follow_binding(item, part, functools.partial(thing.get, key, UNBOUND))
        elif kind is tuple and is_item and key in range(-len(thing), len(thing)):
            self.pending.append((thing[key], part))
        elif kind in (list, tuple, dict) and access == LENGTH:
            guard = self.guard((id(thing), "length"), route, BindingGuard, thing.__len__)
            guard.failure = "changed"
        elif package_of(kind) == "pandas" and hasattr(kind, "columns") and is_item:
            self.guard_data(item, part, lambda: pandas_contents(thing, key), columns=1)
        elif how == "attribute" and issubclass(kind, types.ModuleType):
            if not follow_module_attribute(self, thing, key, part):
                return False
        elif how == "attribute" and _is_instance_attribute(thing, key):
            read = functools.partial(getattr, thing, key, UNBOUND)
            self.follow_binding((id(thing), "attribute", key), part, read)
        else:
            return False
        self.covered[id(thing)] = thing
        return True

    def _visit_whole(self, thing: Any, route: Route) -> None:
        kind = type(thing)
        is_routine = kind in (types.FunctionType, types.BuiltinFunctionType, type, abc.ABCMeta)
        is_read_by_user = route.use.is_read and not route.library
        if is_routine and is_read_by_user and thing.__module__ in _UNREPEATABLE:
            self.unrepeatable = route.name, route.use.source
        if kind is types.FunctionType:
            follow_function(self, thing, route)
        elif kind is Traced:
            guard_traced(self, thing, route)
        elif issubclass(kind, Implicit):
            self.follow_binding((id(thing), "value"), route, thing._current)
        elif issubclass(kind, types.ModuleType):
            if thing is np.random or thing is random:
                self.follow([thing.random.__self__], route)  # the module's global generator
            elif is_users_module(thing):
                self.namespaces[id(thing)] = Namespace(thing, route.name, vars(thing))
        elif issubclass(kind, type):
            follow_class(self, thing, can_construct=True)
        elif issubclass(kind, random.SystemRandom):
            self.unrepeatable = route.name, route.use.source
        elif issubclass(kind, _GENERATORS):
            self.generators.setdefault(id(thing), (route.name, thing, route.use.source))
        elif issubclass(kind, functools.partial):
            follow_partial(self, thing, route)
        elif kind is _CACHED_FUNCTION:
            follow_cache(self, thing, route)
        elif kind in (operator.attrgetter, operator.methodcaller):
            self.reads_any_attribute = True
        elif issubclass(kind, property):
            self.follow([thing.fget, thing.fset], route)
        elif kind in (staticmethod, classmethod, types.MethodType):
            self.follow([thing.__func__], route)
            owner = getattr(thing, "__self__", None)
            self.follow([owner], route if route.use.source else route._replace(name="self"))
        elif hasattr(kind, "__self__"):  # a built-in method, such as log.append
            if not isinstance(owner := getattr(thing, "__self__", None), types.ModuleType):
                use = route.use._replace(path=(("attribute", name_of(thing)),))
                self.pending.append((owner, route._replace(use=use)))
        elif kind is np.ufunc:  # One from np.frompyfunc holds a Python function.
            self.follow(filter(callable, gc.get_referents(thing)), route)
        elif not follow_contents(self, thing, route):
            follow_object(self, thing, route)

    def _add_final_guards(self) -> None:
        """Add the guards that depend on all the attribute names that the functions read."""
        read = {name for name, uses in self.attribute_uses.items() if any(x.is_read for x in uses)}
        for owner, name, attributes, _ in self.namespaces.values():
            # An attribute that is added later may hide one of the class, or a default.
            if self.reads_any_attribute and not isinstance(owner, type):
                self.guard((id(owner), "names"), Route(name), kinds.ItemsGuard, attributes.keys())
            elif absent := read - attributes.keys():
                are_absent = functools.partial(attributes.keys().isdisjoint, absent)  # type: ignore[attr-defined]
                guard = self.guard((id(owner), "new"), Route(name), BindingGuard, are_absent)
                guard.failure = "has a new attribute"
                guard.is_written = not absent.isdisjoint(self.assigned_attributes)
        # A function that seeds a generator reads its state only to restore it afterwards.
        if self.reads_generator_state and "seed" not in read:
            for identity, (name, generator, _) in self.generators.items():
                state = functools.partial(generator_state, generator)
                guard = self.guard((identity, "state"), Route(name), BindingGuard, state)
                guard.failure = kinds.IteratorGuard.failure

    def _mark_written(self) -> None:
        """Settle `is_written` for each guard, now that all assignments are known."""
        for key, guard in self.guards.items():
            is_unchecked = key[1] == "contents" and type(guard) is kinds.UncheckedArray
            if is_unchecked and guard.is_read and guard.is_written:
                self.guards[key] = checked = kinds.ArrayGuard(guard.array)  # type: ignore[attr-defined]
                checked.name, checked.is_read, checked.is_written = guard.name, True, True
            elif key[1] == "attribute":
                guard.is_written = key[2] in self.assigned_attributes
            elif key[1] == "item" and (whole := self.guards.get((key[0], "contents"))):
                guard.is_written = whole.is_written
            elif guard.is_variable:
                guard.is_written = key in self.assigned


def _is_instance_attribute(thing: Any, name: str) -> bool:
    """Whether ``thing.name`` only reads the instance's dict, and so runs no code of its class."""
    kind = type(thing)
    has_plain_dict = kind.__getattribute__ in _PLAIN_LOOKUPS and class_info(kind).has_dict
    return has_plain_dict and name in vars(thing) and not hasattr(kind, name)
