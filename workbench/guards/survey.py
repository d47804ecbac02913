"""The objects through which some functions reach their arrays and numbers, as a graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from workbench.core.interpreter import Tracer, name_of
from workbench.core.values import FLOAT, Shape
from workbench.guards.captures import Captures
from workbench.guards.kinds import ATOMS, Guard
from workbench.guards.parts import SHARED, Label, Parts, parts_of
from workbench.guards.reads import Implicit
from workbench.numpy._convert import DTYPES
from workbench.numpy._traced import Traced

#: A root's name, and the labels that lead from it to an object. It stays the same when the objects
#: on the way are replaced.
Path = tuple[Hashable, ...]
#: Nothing is looked for beyond this depth, and no number among so many parts.
_DEEPEST, _MANY_PARTS = 64, 100
_INT = np.dtype(np.int64)


class Form(NamedTuple):
    """All that a traced function can tell of an array or a number, but for its numbers."""

    shape: Shape
    dtype: np.dtype
    is_scalar: bool
    weak: bool = False
    was_int: bool = False


def form_of(leaf: Any) -> tuple[Any, ...] | None:
    """The fields of the `Form` of anything that can be an input of a plan, and else None."""
    kind = type(leaf)
    if kind is np.ndarray or issubclass(kind, np.generic):
        is_scalar = kind is not np.ndarray
        return (leaf.shape, leaf.dtype, is_scalar, False, False) if leaf.dtype in DTYPES else None
    if kind is Traced and leaf.subset is None:
        value = leaf.value
        if isinstance(value, Tracer) and value.interpreter.closed:
            return None
        return value.shape, value.dtype, leaf.is_scalar, leaf.weak, leaf.was_int
    if kind is float or (kind is int and abs(leaf) < 2**63):
        return (), FLOAT if kind is float else _INT, True, True, kind is int
    return None


def has_live_tracer(thing: Any) -> bool:
    """Whether it is a traced array of a transform that is still running."""
    if type(thing) is not Traced:
        return False
    value = thing.value if thing.subset is None else thing.subset.mask
    return isinstance(value, Tracer) and not value.interpreter.closed


@dataclass(eq=False)
class Item:
    """An object with `parts`, or else a leaf: an array, a number or an `Implicit`."""

    thing: Any
    name: str
    parts: Parts | None
    paths: list[Path] = field(default_factory=list)
    children: dict[Label, Item] = field(default_factory=dict)
    owners: list[Item] = field(default_factory=list)

    @property
    def value(self) -> Any:
        """A leaf's array or number."""
        return self.thing._current() if issubclass(type(self.thing), Implicit) else self.thing


def watched_parts(
    thing: Any, parts: Parts, captures: Captures
) -> Iterator[tuple[Label, Any, Guard | None]]:
    """The label, value and guard of each part that the functions may use."""
    is_used_in_part = type(thing) is tuple and id(thing) not in captures.used_whole
    pairs = zip(parts.labels(thing), parts.values(thing), strict=True)
    for label, value in pairs:
        if keys := parts.guard_keys(thing, label):
            guards = [captures.guards[key] for key in keys if key in captures.guards]
            if guards:
                yield label, value, max(guards, key=lambda guard: guard.is_read)
        elif (
            not is_used_in_part
            or issubclass(type(value), ATOMS)
            or id(value) in captures.covered
            or id(value) in captures.skipped_ids
        ):
            yield label, value, None


def survey(roots: Iterable[Any], captures: Captures) -> list[Item]:
    """The items that `roots` reach, of which `captures` are the guards. Owners come first."""
    items: dict[Hashable, Item] = {}
    pending: list[Item] = []

    def found(key: Hashable, thing: Any, name: str, path: Path) -> Item | None:
        if (item := items.get(key)) is None:
            is_leaf = form_of(thing) is not None
            parts = None if is_leaf or issubclass(type(thing), Implicit) else parts_of(thing)
            if not (is_leaf or parts):
                return None
            item = items[key] = Item(thing, name, parts)
            pending.append(item)
        item.paths.append(path)
        return item

    for root in roots:
        found(id(root), root, name_of(root), (name_of(root),))
    for item in pending:  # It grows meanwhile.
        thing, parts, path = item.thing, item.parts, item.paths[0]
        if not parts or len(path) > _DEEPEST or (id(thing), "rows") in captures.guards:
            continue
        is_table = isinstance(thing, list | tuple) and len(thing) >= _MANY_PARTS
        for label, value, guard in watched_parts(thing, parts, captures):
            key: Hashable = id(value)
            if issubclass(type(value), ATOMS):
                if is_table or form_of(value) is None:
                    continue
                # Equal numbers may be one object by chance, so a number is known by its place.
                key = guard if guard and guard.is_variable else (id(thing), label)
            elif label in SHARED or not (key in captures.covered or type(value) is tuple):
                continue
            is_read = guard is None or guard.is_read
            name = parts.name(item.name, label)
            if is_read and (child := found(key, value, name, (*path, label))):
                item.children[label] = child
                child.owners.append(item)
    for key, thing in captures.covered.items():
        if issubclass(type(thing), Implicit) and form_of(thing._current()) is not None:
            name = captures.guards[key, "value"].name
            items[key] = Item(thing, name, None, [(key,)])
    return list(items.values())
