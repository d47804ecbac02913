"""Takes apart the objects through which a function reaches its arrays, and copies them.

Each part of an object has a label, such as a key or an attribute's name. No code of the user's
runs, so a copy is made without its constructor.
"""

from __future__ import annotations

import collections
import copy
import functools
import types
from collections.abc import Collection, Sequence
from typing import Any

from workbench.core.source import is_users_file
from workbench.guards.bytecode import uses_of
from workbench.guards.introspection import (
    Key,
    cell_contents,
    cells_of,
    class_info,
    is_users_module,
    package_of,
    slot_contents,
    variable_key,
)
from workbench.guards.kinds import UNBOUND
from workbench.guards.pinning import LayeredGlobals
from workbench.guards.wrappers import Copyable, Guarded

Label = Any
#: The globals of copied functions, by the id of those of their originals.
Scopes = dict[int, LayeredGlobals]
#: The parts of a function that tell it from others of the same code. They are never replaced.
SHARED = (("shared", "__globals__"), ("shared", "__dict__"))


class Parts:
    """The parts of one kind of object. A mutable kind defines `copy` and `put`, others `build`."""

    is_mutable = True

    def labels(self, thing: Any) -> Sequence[Label]:
        raise NotImplementedError

    def values(self, thing: Any) -> Sequence[Any]:
        """A value for each label."""
        raise NotImplementedError

    def guard_keys(self, thing: Any, label: Label) -> Sequence[Key]:
        """The keys that a guard on this part may have. With none, it counts as always read."""
        return ()

    def name(self, owner: str, label: Label) -> str:
        """How the user's code writes the part, if it writes `owner` for the whole."""
        return f"{owner}[{label!r}]"

    def copy(self, thing: Any, changing: Collection[Label], scopes: Scopes) -> Any:
        """A shallow copy, in which `put` can replace the `changing` parts."""
        raise NotImplementedError

    def put(self, thing: Any, label: Label, value: Any) -> None:
        raise NotImplementedError

    def build(self, thing: Any, values: Sequence[Any]) -> Any:
        """An object like `thing`, with these parts."""
        raise NotImplementedError


class _Items(Parts):
    def labels(self, thing: Any) -> Sequence[Label]:
        return range(len(thing))

    def values(self, thing: Any) -> Sequence[Any]:
        return list(thing)

    def guard_keys(self, thing: Any, label: Label) -> Sequence[Key]:
        return (id(thing), "contents"), (id(thing), "item", label)

    def copy(self, thing: Any, changing: Collection[Label], scopes: Scopes) -> Any:
        return thing.copy()

    def put(self, thing: Any, label: Label, value: Any) -> None:
        thing[label] = value


class _Dict(_Items):
    def labels(self, thing: Any) -> Sequence[Label]:
        return list(thing)

    def values(self, thing: Any) -> Sequence[Any]:
        return list(thing.values())


class _Tuple(Parts):
    is_mutable = False

    def labels(self, thing: Any) -> Sequence[Label]:
        return getattr(type(thing), "_fields", None) or range(tuple.__len__(thing))

    def values(self, thing: Any) -> Sequence[Any]:
        return list(tuple.__iter__(thing))

    def name(self, owner: str, label: Label) -> str:
        return f"{owner}[{label}]" if type(label) is int else f"{owner}.{label}"

    def build(self, thing: Any, values: Sequence[Any]) -> Any:
        return tuple.__new__(type(thing), values)


class _Attributes(Parts):
    def __init__(self, kind: type) -> None:
        self._slots, self._has_dict = class_info(kind).slots, class_info(kind).has_dict

    def labels(self, thing: Any) -> Sequence[Label]:
        return [*self._slots, *(vars(thing) if self._has_dict else ())]

    def values(self, thing: Any) -> Sequence[Any]:
        in_slots = [slot_contents(slot, thing) for slot in self._slots.values()]
        return [*in_slots, *vars(thing).values()] if self._has_dict else in_slots

    def guard_keys(self, thing: Any, label: Label) -> Sequence[Key]:
        in_dict = _DICT.guard_keys(vars(thing), label) if self._has_dict else ()
        return (id(thing), "attribute", label), *in_dict

    def name(self, owner: str, label: Label) -> str:
        return f"{owner}.{label}"

    def copy(self, thing: Any, changing: Collection[Label], scopes: Scopes) -> Any:
        if isinstance(thing, Copyable):  # It knows which of its caches to leave behind.
            return copy.copy(thing)
        kind: Any = type(thing)
        twin = kind.__new__(kind)
        for label, value in zip(self.labels(thing), self.values(thing), strict=True):
            if value is not UNBOUND:
                self.put(twin, label, value)
        return twin

    def put(self, thing: Any, label: Label, value: Any) -> None:
        if label in self._slots:
            self._slots[label].__set__(thing, value)
        else:
            vars(thing)[label] = value


class _Function(Parts):
    """A label is a name, with "cell", "global" or "attribute" before it."""

    _ATTRIBUTES = ("__code__", "__defaults__", "__kwdefaults__")

    def __init__(self, function: types.FunctionType) -> None:
        self._code = code = function.__code__
        self._is_users = is_users_file(code.co_filename)
        self._globals: list[str] = []
        if self._is_users:
            uses = uses_of(function)
            stored = (name for kind, name in uses.stored if kind == "global")
            self._globals += dict.fromkeys([*uses.loaded["global"], *stored])
        self._labels = [
            *(("attribute", name) for name in self._ATTRIBUTES),
            *(("cell", name) for name in code.co_freevars),
            *(("global", name) for name in self._globals),
            *SHARED,
        ]

    def labels(self, thing: Any) -> Sequence[Label]:
        return self._labels if thing.__code__ is self._code else ()

    def values(self, thing: Any) -> Sequence[Any]:
        scope = thing.__globals__
        return [
            thing.__code__,
            thing.__defaults__,
            thing.__kwdefaults__,
            *map(cell_contents, thing.__closure__ or ()),
            *[scope.get(name, UNBOUND) for name in self._globals],
            scope,
            (vars(thing) or None) if self._is_users else None,
        ]

    def guard_keys(self, thing: Any, label: Label) -> Sequence[Key]:
        is_guarded = self._is_users and label[0] in ("cell", "global")
        return [variable_key(thing, *label)] if is_guarded else ()

    def name(self, owner: str, label: Label) -> str:
        return label[1] if label[0] in ("cell", "global") else f"{owner}.{label[1]}"

    def copy(self, thing: Any, changing: Collection[Label], scopes: Scopes) -> Any:
        scope = thing.__globals__
        if self._globals:
            scope = scopes.setdefault(id(scope), LayeredGlobals(scope))
        cells = cells_of(thing).items()
        closure = tuple(types.CellType() if ("cell", name) in changing else x for name, x in cells)
        twin = types.FunctionType(thing.__code__, scope, thing.__name__, None, closure)
        for name in (*self._ATTRIBUTES, "__qualname__", "__module__", "__dict__"):
            setattr(twin, name, getattr(thing, name))
        if vars(thing).get("_transform_id") == id(thing):
            twin.__dict__ = vars(thing) | {"_transform_id": id(twin)}
        return twin

    def put(self, thing: Any, label: Label, value: Any) -> None:
        kind, name = label
        if kind == "cell":
            cells_of(thing)[name].cell_contents = value
        elif kind == "global":
            thing.__globals__[name] = value
        else:
            setattr(thing, name, value)


class _Method(Parts):
    is_mutable = False

    def labels(self, thing: Any) -> Sequence[Label]:
        return "function", "self"

    def values(self, thing: Any) -> Sequence[Any]:
        return thing.__func__, thing.__self__

    def name(self, owner: str, label: Label) -> str:
        return label

    def build(self, thing: Any, values: Sequence[Any]) -> Any:
        return types.MethodType(*values)


class _Partial(Parts):
    is_mutable = False

    def labels(self, thing: Any) -> Sequence[Label]:
        return [None, *range(len(thing.args)), *thing.keywords]

    def values(self, thing: Any) -> Sequence[Any]:
        return [thing.func, *thing.args, *thing.keywords.values()]

    def name(self, owner: str, label: Label) -> str:
        return label if type(label) is str else owner if label is None else f"{owner}.args[{label}]"

    def build(self, thing: Any, values: Sequence[Any]) -> Any:
        count = 1 + len(thing.args)
        keywords = dict(zip(thing.keywords, values[count:], strict=True))
        return functools.partial(values[0], *values[1:count], **keywords)


_DICT = _Dict()
_BUILT_IN: dict[type, Parts] = {
    **dict.fromkeys((dict, collections.OrderedDict, collections.defaultdict), _DICT),
    **dict.fromkeys((list, collections.deque), _Items()),
    types.MethodType: _Method(),
    functools.partial: _Partial(),
    types.SimpleNamespace: _Attributes(types.SimpleNamespace),
    types.ModuleType: _Attributes(types.ModuleType),
}


def parts_of(thing: Any) -> Parts | None:
    """How to take `thing` apart, or None if a copy might not behave as it does."""
    kind: Any = type(thing)
    if kind is types.FunctionType:
        return _Function(thing)
    if kind in _BUILT_IN:
        return None if kind is types.ModuleType and not is_users_module(thing) else _BUILT_IN[kind]
    if issubclass(kind, tuple):
        is_plain = kind is tuple or class_info(kind).is_users or package_of(kind) == "workbench"
        return _Tuple() if is_plain and not getattr(thing, "__dict__", None) else None
    is_known = class_info(kind).is_users or package_of(kind) in ("workbench", "argparse")
    is_plain = kind.__new__ is object.__new__ and not hasattr(kind, "__del__")
    can_copy = not issubclass(kind, Guarded) or kind._is_plain_wrapper
    return _Attributes(kind) if is_known and is_plain and can_copy else None
