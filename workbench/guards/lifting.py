"""Chooses the captured arrays to *lift*: to make them inputs of a plan, and not constants in it.

Those are the arrays that have changed between two traces, as the parameters of another network in
training do, and the traced arrays of enclosing transforms. Numbers that change along with them,
such as the count of steps beside the parameters, are lifted too.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.guards.captures import Captures
from workbench.guards.kinds import Guard, same
from workbench.guards.survey import Item, Path, form_of, has_live_tracer
from workbench.numpy._traced import Traced


def _is_python_number(item: Item) -> bool:
    return type(item.thing) in (int, float)


def _is_worth_lifting(item: Item) -> bool:
    """Whether it is an array, or a closure that is made anew. Other things only come with those."""
    if item.parts:
        return type(item.thing) in (types.FunctionType, functools.partial)
    return not _is_python_number(item)


def _shape(leaf: Any) -> tuple[int, ...]:
    return getattr(leaf, "shape", ())


def _paths(items: Iterable[Item]) -> frozenset[Path]:
    return frozenset(path for item in items for path in item.paths)


@dataclass(frozen=True)
class History:
    """What the traces so far have shown of the things that a function captures, by their paths."""

    lifted: frozenset[Path] = frozenset()
    #: What has changed, but cannot be lifted, or has changed just once.
    refused: frozenset[Path] = frozenset()
    changed: frozenset[Path] = frozenset()
    #: All else as it was after the last trace, and for an array the guard on its numbers.
    seen: dict[Path, tuple[Any, Guard | None]] = field(default_factory=dict)
    #: Whether lifted arrays have once been made constants again. If they come back, they stay.
    has_settled: bool = False

    def _has_changed(self, item: Item, path: Path) -> bool:
        """Whether it has replaced something of its kind and shape, or has other numbers."""
        if path not in self.seen:
            return False
        (old, guard), new = self.seen[path], item.value
        if old is new:
            return guard is not None and not guard.holds()
        if item.parts:
            is_function = type(old) is types.FunctionType
            return type(old) is type(new) and (not is_function or old.__code__ is new.__code__)
        is_leaf = type(old) is Traced or form_of(old) is not None
        return is_leaf and _shape(old) == _shape(new) and not same(old, new)

    def changes(self, items: Sequence[Item]) -> set[Item]:
        """The items that have changed, and the new parts of objects that keep being replaced."""
        found, replaced = set(), set(self.lifted)
        for item in items:
            is_new = any(path not in self.seen and path[:-1] in replaced for path in item.paths)
            if is_new or any(self._has_changed(item, path) for path in item.paths):
                found.add(item)
                replaced.update(item.paths)
        return found

    def choices(self, items: Sequence[Item], changes: set[Item], is_soon: bool) -> list[set[Item]]:
        """The sets of items to try, each smaller than the one before.

        A first change counts only if it `is_soon` after a trace. Otherwise it may well be the last.
        """
        old = {x for x in items if not self.lifted.isdisjoint(x.paths)}
        new = {x for x in changes if is_soon or not self.changed.isdisjoint(x.paths)}
        new |= {x for x in items if has_live_tracer(x.value)}
        new = {x for x in new if self.refused.isdisjoint(x.paths)}
        choices: list[set[Item]] = []
        for choice in (old | new, old | {x for x in new if not _is_python_number(x)}, old):
            if any(map(_is_worth_lifting, choice)) and choice not in choices:
                choices.append(choice)
        return choices

    def after(
        self,
        items: Sequence[Item],
        captures: Captures,
        changes: Collection[Item],
        lifted: set[Item],
        refused: set[Item],
    ) -> History:
        """The history after one more trace. `items` and `captures` are what it left."""
        seen: dict[Path, tuple[Any, Guard | None]] = {}
        for item in items:
            if item not in lifted:
                keys = ((id(item.value), part) for part in ("contents", "box"))
                guards = () if item.parts else map(captures.guards.get, keys)
                seen |= dict.fromkeys(item.paths, (item.value, next(filter(None, guards), None)))
        never = self.refused | _paths(x for x in refused if not x.parts)
        return History(
            _paths(lifted), never, self.changed | _paths(changes), seen, self.has_settled
        )
