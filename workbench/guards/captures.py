"""Finds all the state that some functions can reach, and makes a guard for each piece.

It follows the variables that the user's functions name, and from there containers, arrays and
objects. Of the user's own objects, classes and modules it follows only the attributes that those
functions name. It does not read a library's code, so it follows all of a library's object.
"""

from __future__ import annotations

import abc
import collections
import contextlib
import contextvars
import dataclasses
import functools
import gc
import inspect
import io
import operator
import queue
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.core.interpreter import Tracer, name_of
from workbench.core.source import Source, is_users_class, is_users_file, is_users_module
from workbench.core.trees import is_node
from workbench.guards.bytecode import LENGTH, WHOLE, Step, Use, uses_of
from workbench.guards.kinds import (
    ATOMS,
    UNBOUND,
    Binding,
    Computed,
    Contents,
    Fixed,
    Guard,
    Items,
    contents,
    digest,
)
from workbench.guards.objects import (
    Key,
    about_class,
    buffer_of,
    cell_contents,
    cells_of,
    generator_state,
    is_thread_local,
    package_of,
    pandas_contents,
    slot_contents,
    values_of,
    variable_key,
)
from workbench.numpy._traced import Traced

_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
#: The names of what makes a random generator, whose seed may or may not be fixed.
_MAKE_GENERATORS = {"default_rng", "RandomState", "Generator", "spawn", "Random", "SystemRandom"}
#: The names through which a generator's state can be read without a draw.
_READ_GENERATORS = {"bit_generator", "get_state", "getstate", "jumped", "deepcopy"}
#: A container with at least so many rows of one type has one guard for them all.
_MANY_ROWS = 100
#: The modules whose functions give other numbers each time, from no state that can be found.
_UNREPEATABLE = {"time", "datetime", "posix", "nt", "secrets", "uuid", "scipy.stats._qmc"}
_LAYOUT = {LENGTH, *(("attribute", name) for name in ("shape", "ndim", "size", "dtype"))}
_ADDING = {("attribute", name) for name in ("append", "appendleft", "extend", "add", "update")}
_CONTAINERS = (list, set, collections.deque, dict, types.MappingProxyType)
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
#: The objects of these packages hold none of a function's data.
_PLUMBING = {"logging", "_thread", "numba", "sys", "typing", "abc", "_abc", "warnings"}
#: The objects of these are followed even inside those of another package.
_DATA = {"builtins", "types", "collections", "functools", "numpy", "scipy", "pandas", "workbench"}
#: The attributes that decide what a mock returns. Its others are a log of its calls.
_MOCK_RESULTS = ("_mock_wraps", "_mock_side_effect", "_mock_return_value")
#: These methods of a dataclass read all its fields, which are guarded in any case.
_GENERATED = ("__eq__", "__hash__", "__replace__")
#: Python does not call these on an instance that exists already, or calls them only to show it.
_NOT_IMPLICIT = ("__init__", "__new__", "__repr__", "__del__", "__init_subclass__")


class _Route(NamedTuple):
    """How an object was reached, and what is done with it."""

    name: str
    use: Use
    #: The package of the library's object that holds it, if any.
    inside: str | None = None

    def to(self, suffix: str = "") -> _Route:
        """The route to a part, after the use's path has been left."""
        use = self.use._replace(path=()) if self.use.path else self.use
        return _Route(self.name + suffix, use, self.inside)


class _Namespace(NamedTuple):
    """The attributes of one of the user's objects, classes or modules."""

    owner: Any
    name: str
    attributes: Mapping[str, Any]
    slots: Mapping[str, Any] = types.MappingProxyType({})


class Captures:
    """The state that `roots` can reach now.

    A class of ours can list in ``_guarded`` the only attributes that are to be followed. Its
    instances can then list guards to leave out in ``_unguarded_keys``, and objects not to follow
    in ``_unguarded_ids``.
    """

    def __init__(self, roots: Iterable[Any], data: bool = True, skipped: Any = None) -> None:
        """Without `data`, only arrays that the functions write into are copied for a guard.

        `skipped` is not followed.
        """
        self.guards: dict[Key, Guard] = {}
        #: Arrays and random generators, each with its name. A generator has its line too.
        self.arrays: dict[int, tuple[str, Any]] = {}
        self.generators: dict[int, tuple[str, Any, Source | None]] = {}
        #: The name and the line of a call that may give other numbers each time, such as a clock.
        self.unrepeatable: tuple[str, Source | None] | None = None
        #: The keys of the variables that the functions assign to.
        self.assigned: set[Key] = set()
        #: The objects whose state the guards cover, by their id.
        self.covered: dict[int, Any] = {}
        self._roots, self._data = list(roots), data
        self._seen: set[tuple[Any, ...]] = set()
        self._skipped = {id(skipped)}
        self._namespaces: dict[int, _Namespace] = {}
        self._attributes: dict[str, list[Use]] = {}
        self._assigned_attributes: set[str] = set()
        self._reads_any_attribute = self._reads_generators = False
        self._followed: set[tuple[int, str, int]] = set()
        self._ignored: set[Key] = set()
        self._pending = [(root, _Route(name_of(root), WHOLE)) for root in self._roots]
        while self._pending:
            while self._pending:
                self._visit(*self._pending.pop())
            # Whether an attribute is only written is known once all functions have been found.
            for unnamed in (False, True):
                for namespace in [] if self._pending else list(self._namespaces.values()):
                    self._follow_attributes(namespace, unnamed)
        self._finish()

    def again(self, *more: Any) -> Captures:
        """What the same roots, and some more, can reach now."""
        return Captures([*self._roots, *more], self._data)

    def _finish(self) -> None:
        named = {name for name, uses in self._attributes.items() if any(x.is_read for x in uses)}
        for owner, name, attributes, _ in self._namespaces.values():
            # An attribute that is added later may hide one of the class, or a default.
            if self._reads_any_attribute and not isinstance(owner, type):
                self._guard((id(owner), "names"), _Route(name, WHOLE), Items, attributes.keys())
            elif names := named - attributes.keys():
                read = functools.partial(attributes.keys().isdisjoint, names)  # type: ignore[attr-defined]
                guard = self._guard((id(owner), "new"), _Route(name, WHOLE), Binding, read)
                guard.failure = "has a new attribute"
                guard.is_written = not names.isdisjoint(self._assigned_attributes)
        # A function that seeds a generator reads its state only to put it back.
        if self._reads_generators and "seed" not in named:
            for place, (name, generator, _) in self.generators.items():
                state = functools.partial(generator_state, generator)
                guard = self._guard((place, "state"), _Route(name, WHOLE), Binding, state)
                guard.failure = Guard.failure
        for key in self._ignored:
            self.guards.pop(key, None)
        for key, guard in self.guards.items():
            if key[1] == "contents" and type(guard) is Fixed and guard.is_read and guard.is_written:
                self.guards[key] = checked = Contents(guard.array)
                checked.name, checked.is_read, checked.is_written = guard.name, True, True
            elif key[1] == "attribute":
                guard.is_written = key[2] in self._assigned_attributes
            elif key[1] == "item" and (whole := self.guards.get((key[0], "contents"))):
                guard.is_written = whole.is_written
            elif guard.is_variable:
                guard.is_written = key in self.assigned

    def _guard(self, key: Key, route: _Route, kind: Callable[..., Guard], *args: Any) -> Any:
        if (guard := self.guards.get(key)) is None:
            guard = self.guards[key] = kind(*args)
            guard.name, guard.is_internal = route.name, route.inside is not None
        guard.is_read |= route.use.is_read
        guard.is_written |= route.use.is_written
        return guard

    def _bind(self, key: Key, read: Callable[[], Any], route: _Route) -> Binding:
        guard = self._guard(key, route, Binding, read)
        self._pending.append((guard.value, route))
        return guard

    def _computed(self, key: Key, route: _Route, read: Callable[[], Any], columns: int = 0) -> None:
        self._guard(key, route, Computed, read if self._data else list, columns)

    def _attribute(self, owner: Any, attributes: Any, name: str, route: _Route) -> None:
        read = functools.partial(attributes.get, name, UNBOUND)
        self._bind((id(owner), "attribute", name), read, route)

    def _follow(self, parts: Iterable[Any], route: _Route) -> None:
        self._pending += [(x, route) for x in parts if not issubclass(type(x), ATOMS)]

    def _follow_items(self, owner: Any, items: Sequence[Any], route: _Route) -> None:
        """Follow what a container holds. A table of numbers and text is taken all at once."""
        if len(items) < _MANY_ROWS:
            return self._follow(items, route)
        kinds = {kind for kind in set(map(type, items)) if not issubclass(kind, ATOMS)}
        if kinds in ({dict}, {list}, {tuple}):
            rows = [x for x in items if type(x) in kinds]
            table = Items(*rows, *(map(dict.values, rows) if dict in kinds else ()))
            if all(issubclass(kind, ATOMS) for kind in set(map(type, table.seen))):
                if tuple not in kinds:
                    self._guard((id(owner), "rows"), route, lambda: table)
                self.covered.update(zip(map(id, rows), rows, strict=True))
                return None
        return self._follow(items if kinds else (), route)

    def _visit(self, thing: Any, route: _Route) -> None:
        kind, use = type(thing), route.use
        if thing is UNBOUND or issubclass(kind, Tracer) or id(thing) in self._skipped:
            return
        if issubclass(kind, np.void):  # A row of a structured array is a view of it.
            self._follow([thing.base], route.to())
        if issubclass(kind, ATOMS) and not about_class(kind).is_users:
            return
        if use.path and self._step(thing, use.path[0], route):
            return
        if use.path and use.path[0] in _ADDING and kind in _CONTAINERS:
            return  # What it holds already plays no part.
        seen = id(thing), route.use.is_read, route.use.is_written, route.inside is None
        if seen not in self._seen:
            self._seen.add(seen)
            self.covered[id(thing)] = thing
            self._whole(thing, route.to())

    def _step(self, thing: Any, step: Step, route: _Route) -> bool:
        """Follow one step of a path, if it is sure that nothing else of `thing` is used."""
        kind, (how, key) = type(thing), step
        suffix = f".{key}" if how == "attribute" else f"[{key!r}]"
        rest = _Route(route.name + suffix, route.use._replace(path=route.use.path[1:]), None)
        is_label = how == "item" and type(key) in (str, int)
        if kind is np.ndarray and step in _LAYOUT:
            read = lambda: (*thing.shape, thing.dtype)  # noqa: E731
            self._guard((id(thing), "layout"), route, Computed, read)
        elif kind is dict and is_label:
            self._bind((id(thing), "item", key), functools.partial(thing.get, key, UNBOUND), rest)
        elif kind is tuple and is_label and key in range(-len(thing), len(thing)):
            self._pending.append((thing[key], rest))
        elif kind in (list, tuple, dict) and step == LENGTH:
            self._guard((id(thing), "length"), route, Binding, thing.__len__).failure = "changed"
        elif package_of(kind) == "pandas" and hasattr(kind, "columns") and is_label:
            self._computed((id(thing), "item", key), rest, lambda: pandas_contents(thing, key), 1)
        elif how != "attribute":
            return False
        elif issubclass(kind, types.ModuleType):
            return self._module_attribute(thing, key, rest)
        elif kind.__getattribute__ in (
            object.__getattribute__,
            types.SimpleNamespace.__getattribute__,
        ):
            if not kind.__dictoffset__ or key not in vars(thing) or hasattr(kind, key):
                return False
            read = functools.partial(getattr, thing, key, UNBOUND)
            self._bind((id(thing), "attribute", key), read, rest)
        else:
            return False
        self.covered[id(thing)] = thing
        return True

    def _module_attribute(self, module: types.ModuleType, name: str, route: _Route) -> bool:
        value, package = vars(module).get(name, UNBOUND), module.__name__.partition(".")[0]
        if is_users_module(module):
            self._attribute(module, vars(module), name, route)
            return value is not UNBOUND
        if package in ("numpy", "workbench"):
            if name == "random" or module is np.random:
                self._pending.append((getattr(module, name, None), route))
        elif callable(value) or isinstance(value, types.ModuleType):
            self._pending.append((value, route))
        elif package not in (*_PLUMBING, "math") and value is not UNBOUND:
            self._attribute(module, vars(module), name, route)
        return True

    def _whole(self, thing: Any, route: _Route) -> None:
        kind = type(thing)
        is_routine = kind in (types.FunctionType, types.BuiltinFunctionType, type, abc.ABCMeta)
        is_named = route.use.is_read and not route.inside
        if is_routine and is_named and thing.__module__ in _UNREPEATABLE:
            self.unrepeatable = route.name, route.use.source
        if kind is types.FunctionType:
            self._function(thing, route)
        elif kind is Traced:
            self.arrays[id(thing)] = route.name, thing
            guard = self._guard((id(thing), "box"), route, Binding, lambda: thing.root._value)
            guard.failure = Contents.failure
            self.covered[id(guard.value)] = guard.value
            if type(guard.value) is np.ndarray:
                self._guard((id(guard.value), "fixed"), route, Fixed, guard.value)
        elif issubclass(kind, types.ModuleType):
            if thing is np.random or thing is random:
                self._follow([thing.random.__self__], route)
            elif is_users_module(thing):
                self._namespaces[id(thing)] = _Namespace(thing, route.name, vars(thing))
        elif issubclass(kind, type):
            self._class(thing, can_construct=True)
        elif issubclass(kind, _GENERATORS):
            if issubclass(kind, random.SystemRandom):
                self.unrepeatable = route.name, route.use.source
            else:
                self.generators.setdefault(id(thing), (route.name, thing, route.use.source))
        elif issubclass(kind, functools.partial):
            self._partial(thing, route)
        elif kind in (operator.attrgetter, operator.methodcaller):
            self._reads_any_attribute = True
        elif issubclass(kind, property):
            self._follow([thing.fget, thing.fset], route)
        elif kind in (staticmethod, classmethod, types.MethodType):
            self._follow([thing.__func__], route)
            self._follow(
                [getattr(thing, "__self__", None)],
                route if route.use.source else route._replace(name="self"),
            )
        elif kind in (types.BuiltinMethodType, types.MethodWrapperType) or hasattr(
            kind, "__self__"
        ):
            if not isinstance(owner := getattr(thing, "__self__", None), types.ModuleType):
                use = route.use._replace(path=(("attribute", name_of(thing)),))
                self._pending.append((owner, route._replace(use=use)))
        elif kind is np.ufunc:  # One from np.frompyfunc holds a Python function.
            self._follow(filter(callable, gc.get_referents(thing)), route)
        elif not self._data_in(thing, route):
            self._object(thing, route)

    def _partial(self, partial: functools.partial[Any], route: _Route) -> None:
        self._follow([partial.func], route)
        for i, value in enumerate(partial.args):
            self._argument(partial.func, i, value, route)
        self._guard((id(partial), "keywords"), route, Items, partial.keywords.values())
        for name, value in partial.keywords.items():
            self._argument(partial.func, name, value, _Route(name, WHOLE))

    def _argument(self, function: Any, parameter: str | int, value: Any, route: _Route) -> None:
        """Follow a value that a function gets for a parameter, given by name or by position."""
        uses = [route.use]
        if type(function) is types.FunctionType and is_users_file(function.__code__.co_filename):
            code = function.__code__
            name = dict(enumerate(code.co_varnames[: code.co_argcount])).get(parameter, parameter)  # type: ignore[arg-type]
            if name not in code.co_cellvars:
                uses = uses_of(code, code.co_filename).loaded["local"].get(name, uses)  # type: ignore[arg-type]
        self._pending += [(value, route._replace(use=use)) for use in uses]

    def _data_in(self, thing: Any, route: _Route) -> bool:
        """Guard what an array or a container holds. Say whether it has no other state."""
        kind, key = type(thing), (id(thing), "contents")
        if issubclass(kind, np.ndarray):
            self.arrays[id(thing)] = route.name, thing
            if thing.dtype.hasobject:
                self._follow(self._guard(key, route, Computed, lambda: contents(thing)).seen, route)
            elif self._data and kind is np.memmap and thing.flags.writeable:
                # It may not fit in memory, so a hash stands for the copy.
                self._guard(key, route, Computed, lambda: digest(thing)).cost = thing.nbytes
            elif self._data:
                self._guard(key, route, Contents, thing)
            else:
                self._guard(key, route, Fixed, thing)
        elif issubclass(kind, tuple | frozenset):
            self._follow_items(thing, list(thing), route)
        elif issubclass(kind, dict | types.MappingProxyType):
            guard = self._guard(key, route, Items, thing.keys(), values_of(thing))
            self._follow_items(thing, guard.seen, route)
        elif issubclass(kind, _CONTAINERS):
            self._follow_items(thing, self._guard(key, route, Items, thing).seen, route)
        elif kind in _DICT_VIEWS:
            self._follow([thing.mapping], route)
        elif kind is contextvars.ContextVar:
            self._bind(key, functools.partial(thing.get, UNBOUND), route)
        elif kind in weakref.ProxyTypes:
            with contextlib.suppress(ReferenceError):
                self._follow([thing.__repr__.__self__], route)
            return True
        elif issubclass(kind, weakref.ref):
            self._follow([thing()], route)
        elif package_of(kind) == "pandas" and hasattr(kind, "iloc"):
            columns = 1 if thing.ndim == 1 else thing.shape[1]
            self._computed(key, route, lambda: pandas_contents(thing), columns)
            self._follow([thing.attrs] if "attrs" in self._attributes else [], route)
            return True
        elif issubclass(kind, io.IOBase | queue.SimpleQueue):
            if route.inside is None and route.use.is_read:
                self._guard(key, route, Guard)
            return True
        elif issubclass(kind, Iterator) and not inspect.isfunction(kind.__next__):
            # Its position cannot be read, so it is taken to have moved.
            if route.inside in (None, "workbench") and route.use.is_read:
                self._guard(key, route, Guard)
        elif buffer_of(thing) is not None:
            self._computed(key, route, lambda: [buffer_of(thing).tobytes()])
            return True
        return kind is np.ndarray or (
            kind.__module__ == "builtins" and not about_class(kind).is_users
        )

    def _object(self, thing: Any, route: _Route) -> None:
        kind = type(thing)
        about, package = about_class(kind), package_of(kind)
        attributes = (
            getattr(thing, "__dict__", {}) if kind.__dictoffset__ or is_thread_local(thing) else {}
        )
        listed = _MOCK_RESULTS if package == "unittest" else getattr(kind, "_guarded", None)
        if listed is not None:
            self._ignored.update(attributes.get("_unguarded_keys", ()))
            self._skipped.update(attributes.get("_unguarded_ids", ()))
            for name in listed:
                self._attribute(thing, attributes, name, route._replace(use=WHOLE))
            return
        if about.is_users:
            self._class(kind, can_construct=False)
            self._guard((id(thing), "class"), route, Binding, functools.partial(type, thing))
        elif kind not in (types.SimpleNamespace, threading.local):
            is_foreign = route.inside not in (None, package) and package not in _DATA
            is_unused = not route.use.is_read and not callable(thing)
            if package in _PLUMBING or (is_foreign and not callable(thing)) or is_unused:
                return
            route = route._replace(inside=package)
        if is_thread_local(thing) or (about.is_users and kind.__dictoffset__):
            read = functools.partial(getattr, thing, "__dict__")
            self.covered[id(attributes)] = attributes
            self._guard((id(thing), "__dict__"), route, Binding, read)
        if about.is_users or kind in (types.SimpleNamespace, threading.local):
            self._namespaces[id(thing)] = _Namespace(thing, route.name, attributes, about.slots)
            return
        for slot in about.slots.values():
            self._slot(thing, slot, route)
        if kind.__dictoffset__ or is_thread_local(thing):
            self._data_in(attributes, route)

    def _class(self, kind: type, can_construct: bool) -> None:
        if not about_class(kind).is_users or (id(kind), can_construct) in self._seen:
            return
        self._seen.add((id(kind), can_construct))
        for name in about_class(kind).inherited:
            self._attributes.setdefault(name, [WHOLE])
        for base in filter(is_users_class, kind.__mro__[:-1]):
            self._namespaces[id(base)] = _Namespace(base, base.__name__, vars(base))
            for name, member in vars(base).items():
                is_special = name.startswith("__") and type(member) is types.FunctionType
                is_generated = name == "__annotate_func__" or (
                    name in _GENERATED and dataclasses.is_dataclass(base)
                )
                if is_special and not is_generated and (can_construct or name not in _NOT_IMPLICIT):
                    self._attribute(
                        base, vars(base), name, _Route(f"{base.__name__}.{name}", WHOLE)
                    )

    def _follow_attributes(self, namespace: _Namespace, unnamed: bool) -> None:
        owner, prefix, attributes, slots = namespace
        # Transforms and tree_map read all of a dataclass.
        is_all = self._reads_any_attribute or (is_node(owner) and not isinstance(owner, type))
        if unnamed and not is_all:
            return
        for name in [*attributes, *slots]:
            uses = self._attributes.get(name, [])
            if unnamed and not name.startswith("__") and not self._is_only_written(name, uses):
                uses = [*uses, WHOLE]
            for use in uses:
                if (followed := (id(owner), name, id(use))) not in self._followed:
                    self._followed.add(followed)
                    route = _Route(f"{prefix}.{name}", use)
                    if name in slots:
                        self._slot(owner, slots[name], route)
                    else:
                        self._attribute(owner, attributes, name, route)

    def _slot(self, owner: Any, slot: Any, route: _Route) -> None:
        read = functools.partial(slot_contents, slot, owner)
        self._bind((id(owner), "attribute", slot.__name__), read, route)

    def _is_only_written(self, name: str, uses: list[Use]) -> bool:
        if uses:
            return not any(use.is_read for use in uses)
        return name in self._assigned_attributes

    def _function(self, function: types.FunctionType, route: _Route) -> None:
        code, cells = function.__code__, cells_of(function)
        if not is_users_file(code.co_filename):  # A decorator may hold a function of the user's.
            held = map(cell_contents, cells.values())
            self._follow((x for x in held if callable(x) or type(x) is np.ndarray), route)
            if isinstance(registry := vars(function).get("registry"), Mapping):  # singledispatch
                self._follow(registry.values(), route)
            return
        if (id(function),) in self._seen:
            return
        self._seen.add((id(function),))
        uses, scope = uses_of(code, code.co_filename), function.__globals__
        self._reads_any_attribute |= uses.reads_any_attribute
        for name, each in uses.loaded["attribute"].items():
            self._attributes[name] = [*self._attributes.get(name, ()), *each]
        for kind, name in uses.stored:
            if kind == "attribute":
                self._assigned_attributes.add(name)
            elif kind == "global" or name in cells:
                self.assigned.add(variable_key(function, kind, name))
        for module in uses.imported:
            parts = module.split(".")
            packages = (sys.modules.get(".".join(parts[: i + 1])) for i in range(len(parts)))
            self._follow(packages, _Route(module, WHOLE))
        for named in (uses.loaded["global"], uses.loaded["attribute"]):
            self._reads_generators |= not _READ_GENERATORS.isdisjoint(named)
            for name in _MAKE_GENERATORS & named.keys():
                self.unrepeatable = name, named[name][0].source
        own = _Route(function.__name__, WHOLE)
        # Reloading a module in IPython gives its old functions the new code.
        read = functools.partial(getattr, function, "__code__")
        self._guard((id(function), "code"), own, Binding, read).is_variable = True
        if vars(function):
            self._namespaces[id(function)] = _Namespace(function, own.name, vars(function))
        self._defaults(function, own)
        for kind in ("global", "cell"):
            for name, each in uses.loaded[kind].items():
                if kind == "global":
                    read = functools.partial(scope.get, name, UNBOUND)
                elif name in cells:
                    read = functools.partial(cell_contents, cells[name])
                else:
                    continue
                for use in each:
                    key, route = variable_key(function, kind, name), _Route(name, use)
                    guard = self._guard(key, route, Binding, read)
                    guard.is_variable = True
                    if use.passed_to and use.is_read:
                        callee, position = use.passed_to
                        helper = (
                            cell_contents(cells[callee]) if callee in cells else scope.get(callee)
                        )
                        self._argument(helper, position, guard.value, route)
                    else:
                        self._pending.append((guard.value, route))

    def _defaults(self, function: types.FunctionType, route: _Route) -> None:
        code, positional = function.__code__, function.__defaults__ or ()
        names = code.co_varnames[code.co_argcount - len(positional) : code.co_argcount]
        if positional:
            read = functools.partial(getattr, function, "__defaults__")
            self._guard((id(function), "defaults"), route, Binding, read)
        if keywords := function.__kwdefaults__ or {}:
            self._guard((id(function), "keywords"), route, Items, keywords.values())
        for name, value in [*zip(names, positional, strict=False), *keywords.items()]:
            self._argument(function, name, value, _Route(name, WHOLE))
