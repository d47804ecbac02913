"""Finds what a traced function reads from outside, and notices when that has changed.

Followed and watched are the globals and closure cells that the user's functions name, their
defaults, what they name in the user's own modules, and the contents of trees. The attributes of
other objects are followed too, to find functions and generators, but are not watched.
"""

from __future__ import annotations

import collections
import dis
import functools
import itertools
import operator
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from workbench.core.source import Source, is_users_file, name_of
from workbench.core.trees import Const, is_node
from workbench.core.writes import Captured

UNBOUND = object()
_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_ATOMS = (int, float, complex, str, bytes, bool, type(None), np.generic)


def codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes(constant)


@functools.lru_cache(maxsize=1024)
def _names_read(code: types.CodeType, file: str) -> tuple[dict[str, Source], dict[str, Source]]:
    """The variables that a function and those inside it read, and its attribute names."""
    variables: dict[str, Source] = {}
    attributes: dict[str, Source] = {}
    for inner in codes(code):
        for instruction in dis.get_instructions(inner):
            line = instruction.positions and instruction.positions.lineno
            source = Source(file, line or inner.co_firstlineno, inner.co_name)
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                variables.setdefault(instruction.argval, source)
            elif instruction.opname == "LOAD_DEREF":
                attributes.setdefault(f"<cell {instruction.argval}>", source)
            elif instruction.opname == "IMPORT_NAME":
                attributes.setdefault(f"<import>{instruction.argval}", source)
            elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
                attributes.setdefault(instruction.argval, source)
    return variables, attributes


def cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def _same(old: Any, new: Any) -> bool:
    """Running a cell again makes new numbers and strings, but equal ones need no new trace."""
    return old is new or (
        type(old) is type(new) and isinstance(old, _ATOMS) and repr(old) == repr(new)
    )


def _items(node: Any) -> list[Any]:
    """All that a mutable branch of a tree holds."""
    if isinstance(node, dict):
        return [*node, *node.values()]
    if isinstance(node, list | collections.deque):
        return list(node)
    return list(_attributes(node).values())


def _attributes(thing: Any) -> dict[str, Any]:
    found = dict(getattr(thing, "__dict__", ()))
    for name in _slots(type(thing)):  # type: ignore[arg-type]
        found[name] = getattr(thing, name, None)
    return found


@functools.lru_cache(maxsize=256)
def _slots(kind: type) -> list[str]:
    return [
        name
        for base in kind.__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and not name.startswith("__")
    ]


def _is_users_module(module: Any) -> bool:
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return is_users_file(file) if file else getattr(module, "__name__", None) == "__main__"


def is_users_class(kind: type) -> bool:
    members = (getattr(member, "__func__", member) for member in vars(kind).values())
    return _is_users_module(sys.modules.get(kind.__module__)) or any(
        isinstance(member, types.FunctionType) and is_users_file(member.__code__.co_filename)
        for member in members
    )


class Watched:
    """The base of our objects whose attributes are watched, as a dataclass's are."""


class Watch:
    """What was reachable from some functions at one moment."""

    def __init__(self, roots: Iterable[Any], logs: Iterable[list[Any]] = ()) -> None:
        """`logs` are lists that the functions themselves append to, which may go on growing."""
        self._logs = set(map(id, logs))
        self._variables: list[tuple[str, Callable[[], Any], Any]] = []
        self._branches: list[tuple[str, Any, list[Any]]] = []
        #: The generators that were found, each with its variable's name and the line that uses it.
        self.generators: list[tuple[str, Any, Source | None]] = []
        #: A line that may make a generator on the spot.
        self.makes_generators: Source | None = None
        self._arrays: list[tuple[str, np.ndarray]] = []
        self._seen: dict[tuple[int, bool | None], Any] = {}
        self._modules: dict[str, types.ModuleType] = {}
        self._attribute_names: dict[str, Source] = {}
        self._pending: list[tuple[Any, str, bool, Source | None]] = [
            (root, name_of(root), True, None) for root in roots
        ]
        looked_up: set[tuple[str, str]] = set()
        while self._pending:
            while self._pending:
                self._visit(*self._pending.pop())
            for module, name in itertools.product(list(self._modules), list(self._attribute_names)):
                if (module, name) not in looked_up:
                    looked_up.add((module, name))
                    self._module_attribute(self._modules[module], name)
        self._captured = Captured(self._arrays)
        # Apart, so that each call of a jitted function can compare them without a Python loop.
        self._reads = [read for _, read, _ in self._variables]
        self._values = [value for _, _, value in self._variables]

    def changed(self) -> str | None:
        """What has changed since, in words, or None."""
        if not all(map(operator.is_, map(operator.call, self._reads), self._values)):
            for name, read, old in self._variables:
                if not _same(old, read()):
                    return f"`{name}` was rebound"
        for name, node, old in self._branches:
            new = node[: len(old)] if id(node) in self._logs else _items(node)
            if len(new) != len(old) or not (
                all(map(operator.is_, old, new)) or all(map(_same, old, new))
            ):
                return f"the contents of `{name}` changed"
        return self._captured.changed and f"`{self._captured.changed}` was updated in place"

    def grown(self) -> list[list[Any]]:
        """The lists that have been appended to since."""
        return [
            node for _, node, old in self._branches if type(node) is list and len(node) > len(old)
        ]

    def _variable(self, name: str, read: Callable[[], Any], source: Source | None) -> None:
        self._variables.append((name, read, value := read()))
        self._pending.append((value, name, True, source))

    def _module_attribute(self, module: types.ModuleType, name: str) -> None:
        source = self._attribute_names[name]
        if module is np:
            if name == "random":
                self._pending.append((np.random, "np.random", False, source))
        elif name in vars(module):
            read = functools.partial(vars(module).get, name, UNBOUND)
            self._variable(f"{module.__name__}.{name}", read, source)

    def _visit(self, thing: Any, name: str, watched: bool, source: Source | None) -> None:
        if isinstance(thing, _ATOMS) or (id(thing), watched) in self._seen:
            return
        self._seen[id(thing), watched] = thing

        def follow(parts: Iterable[Any], watched: bool = watched) -> None:
            self._pending += [
                (part, name, watched, source) for part in parts if not isinstance(part, _ATOMS)
            ]

        if isinstance(thing, np.ndarray):
            self._arrays.append((name, thing))
        elif isinstance(thing, _GENERATORS):
            if not isinstance(thing, random.SystemRandom):
                self.generators.append((name, thing, source))
        elif isinstance(thing, types.ModuleType):
            if thing.__name__ in ("numpy", "workbench.numpy"):
                self._modules["numpy"] = np
            elif thing is np.random or thing is random:
                follow([thing.random.__self__])  # type: ignore[attr-defined]
            elif _is_users_module(thing):
                self._modules[thing.__name__] = thing
        elif isinstance(thing, types.FunctionType):
            self._function(thing, follow)
        elif isinstance(thing, functools.partial):
            follow([thing.func, thing.args, thing.keywords])
        elif isinstance(thing, Const):
            follow([thing.value])
        elif isinstance(thing, property):
            follow([thing.fget])
        elif isinstance(thing, type):
            if is_users_class(thing):
                follow([*vars(thing).values(), *thing.__bases__], watched=False)
        elif isinstance(thing, tuple | frozenset):
            follow([*thing, type(thing)])
        elif isinstance(thing, dict | list | collections.deque | Watched) or is_node(thing):
            items = _items(thing)
            if watched or isinstance(thing, Watched):
                self._branches.append((name, thing, items))
            follow([*items, type(thing)])
        elif hasattr(type(thing), "__self__") or isinstance(thing, staticmethod | classmethod):
            follow([getattr(thing, "__self__", None), getattr(thing, "__func__", None)])
        elif (
            (callable(thing) and not isinstance(thing, np.ufunc))
            or is_users_class(type(thing))
            or isinstance(thing, types.SimpleNamespace)
        ):
            follow([*_attributes(thing).values(), type(thing)], watched=False)

    def _function(self, function: types.FunctionType, follow: Callable[..., None]) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not is_users_file(code.co_filename):  # A decorator may hold a function of the user's.
            follow(filter(callable, map(cell_contents, cells.values())))
            if isinstance(registry := vars(function).get("registry"), Mapping):  # singledispatch
                follow(registry.values())
            return
        if (id(function), None) in self._seen:
            return
        self._seen[id(function), None] = function
        variables, attributes = _names_read(code, code.co_filename)
        for name, source in (variables | attributes).items():
            if name in ("default_rng", "RandomState", "Generator", "spawn"):
                self.makes_generators = source
            elif name.startswith("<import>"):
                parts = name.removeprefix("<import>").split(".")
                follow(sys.modules.get(".".join(parts[: i + 1])) for i in range(len(parts)))
        self._attribute_names = attributes | self._attribute_names
        # Reloading a module in IPython gives its old functions the new code.
        self._variable(function.__name__, functools.partial(getattr, function, "__code__"), None)
        follow([function.__defaults__, function.__kwdefaults__])
        for name, cell in cells.items():
            self._variable(
                name, functools.partial(cell_contents, cell), attributes.get(f"<cell {name}>")
            )
        for name, source in variables.items():
            self._variable(name, functools.partial(function.__globals__.get, name, UNBOUND), source)
