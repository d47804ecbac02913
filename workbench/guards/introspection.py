"""Reads the parts of functions, classes and objects, without running any code of the user's."""

from __future__ import annotations

import functools
import pickle
import random
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from workbench.core.source import is_users_file
from workbench.guards.kinds import UNBOUND, contents

#: Identifies a piece of state: the id of its owner, then which part, as in (id, "item", "x").
Key = tuple[Any, ...]


def cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def cells_of(function: types.FunctionType) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def slot_contents(slot: Any, thing: Any) -> Any:
    try:
        return slot.__get__(thing)
    except AttributeError:
        return UNBOUND


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


class ClassInfo(NamedTuple):
    is_users: bool
    slots: dict[str, Any]
    has_dict: bool
    #: The attribute names that its base classes from libraries define or use.
    inherited: frozenset[str]


@functools.lru_cache(maxsize=512)
def _class_info(kind: type) -> ClassInfo:
    is_users = any(map(is_users_class, kind.__mro__[:-1]))
    slots, inherited = {}, set()
    for base in kind.__mro__[:-1]:
        for name, member in vars(base).items():
            if type(member) is types.MemberDescriptorType and not name.startswith("__"):
                slots[name] = member
            if is_users and not is_users_class(base):
                function = getattr(member, "fget", member)
                inherited |= {name, *getattr(getattr(function, "__code__", None), "co_names", ())}
    # Some built-in classes, such as TypeVar, have a dict and no way to it.
    has_dict = kind.__dictoffset__ != 0 and any("__dict__" in vars(base) for base in kind.__mro__)
    return ClassInfo(is_users, slots, has_dict, frozenset(inherited))


class_info: Callable[[type], ClassInfo] = _class_info


def pandas_contents(table: Any, column: Any = UNBOUND) -> list[Any]:
    """A series or a frame, or one column of it, as a list for `ComputedGuard`."""
    if column is not UNBOUND:
        parts = [table[column]] if column in table else []
    else:
        parts = [table] if table.ndim == 1 else [series for _, series in table.items()]
    data = [x for part in parts for x in (part.name, *contents(part.to_numpy()))]
    return [*table.axes, *data]


def generator_state(generator: Any) -> bytes:
    if isinstance(generator, random.Random):
        return pickle.dumps(generator.getstate())
    if isinstance(generator, np.random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    return pickle.dumps(getattr(generator, "bit_generator", generator).state)


def variable_key(function: types.FunctionType, kind: str, name: str) -> Key:
    """The key of the guard on a function's "global" or "cell" variable."""
    if kind == "global":
        return id(function.__globals__), "global", name
    return id(function.__closure__[function.__code__.co_freevars.index(name)]), "cell"  # type: ignore[index]


def buffer_of(thing: Any) -> Any:
    """The memory of a bytearray or the like, or of another library's array on the host."""
    try:
        return np.from_dlpack(thing) if hasattr(type(thing), "__dlpack__") else memoryview(thing)
    except (TypeError, BufferError, RuntimeError, ValueError):
        return None


def is_users_module(module: object) -> bool:
    """One with no file is the user's if it was not imported, as ``__main__`` in a notebook."""
    attributes = getattr(module, "__dict__", {})
    if file := attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None):
        return is_users_file(file)
    name = attributes.get("__name__", "")
    return (
        name == "__main__"
        or (module is not None and sys.modules.get(name) is not module)
        or ("." not in name and attributes.get("__spec__", True) is None)
    )


def is_generated(function: types.FunctionType) -> bool:
    """Whether `dataclasses` wrote it."""
    return "__create_fn__" in function.__code__.co_qualname


def is_users_class(kind: type) -> bool:
    members = (getattr(member, "__func__", member) for member in vars(kind).values())
    return is_users_module(sys.modules.get(kind.__module__)) or any(
        type(member) is types.FunctionType and is_users_file(member.__code__.co_filename)
        for member in members
    )
