"""Helpers for lists of values, and for flags that mark some of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
#: One boolean for each operand or result.
Flags: TypeAlias = Sequence[bool]


def chosen(items: Iterable[T], flags: Iterable[bool]) -> list[T]:
    """The items whose flag is set."""
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def spread(items: Iterable[Any], flags: Iterable[bool]) -> list[Any]:
    """Undo `chosen`, with None where a flag is not set."""
    rest = iter(items)
    return [next(rest) if flag else None for flag in flags]


def flagged(indices: Iterable[int], count: int) -> list[bool]:
    """`count` flags, of which those at `indices` are set."""
    return list(map(set(indices).__contains__, range(count)))


def present(items: Iterable[Any]) -> list[bool]:
    """Which items are not None."""
    return [item is not None for item in items]


def either(first: Flags, second: Flags) -> list[bool]:
    return [a or b for a, b in zip(first, second, strict=True)]


def negated(flags: Flags) -> list[bool]:
    return [not flag for flag in flags]


def cut(items: Sequence[T], *counts: int) -> list[list[T]]:
    """Cut `items` into pieces of the given lengths, and the rest."""
    pieces, start = [], 0
    for count in counts:
        pieces.append(list(items[start : start + count]))
        start += count
    return [*pieces, list(items[start:])]
