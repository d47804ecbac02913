"""Text helpers that the views share: counts, shortened names, tables and formulas."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

_INFIX = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**", "matmul": "@",
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=",
}  # fmt: skip
#: Control characters but the newline, and the other code points that XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """`text` with a space for each tab, and other control characters as Python escapes them."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\t", " "))


def counted(count: int, noun: str, plural: str = "") -> str:
    """A count with its noun, as in "1 input" or "2,000 inputs"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def shortened(text: str, most: int) -> str:
    """`text` in at most `most` characters, cut at the end."""
    return text if len(text) <= most else text[: most - 1] + "…"


def elided(path: str, most: int) -> str:
    """`path` in at most `most` characters, cut in the middle, since paths differ at their ends."""
    head = most // 3
    return path if len(path) <= most else f"{path[:head]}…{path[head + 1 - most :]}"


def first_lines(text: str, most: int) -> list[str]:
    """At most `most` lines of `text`. If it has more, the last line counts the rest."""
    lines = text.splitlines()
    if len(lines) > most:
        lines[most - 1 :] = [f"… {len(lines) - most + 1:,} more lines"]
    return lines


def wrapped(texts: Iterable[str], width: int, color: str) -> list[tuple[str, str]]:
    """The lines of some paragraphs, each with the colour."""
    return [(line, color) for text in texts for line in textwrap.wrap(text, width)]


def comma_list(names: Sequence[str]) -> str:
    """Up to four names, or else the first three and an ellipsis."""
    return ", ".join(names if len(names) <= 4 else [*names[:3], "…"])


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table with left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def is_few(value: Any) -> bool:
    """Whether all the numbers of an array fit on a line."""
    return value.size <= (1 if value.dtype.kind == "c" else 3) and value.ndim <= 1


def in_units(amount: float, *units: str) -> str:
    """Three digits and a unit. `amount` is in the first unit, and each next is 1,000 times it."""
    for unit in units[:-1]:
        if amount < 999.5:
            return f"{amount:.3g} {unit}"
        amount /= 1000
    return f"{amount:.3g} {units[-1]}"


def duration(seconds: float) -> str:
    return in_units(seconds * 1e9, "ns", "µs", "ms", "s")


def parenthesized(operand: str) -> str:
    """An operand, in parentheses if it starts with a minus sign."""
    return f"({operand})" if operand.startswith("-") else operand


def infix(op: str, operands: Sequence[str]) -> str | None:
    """An operator written with Python's sign for it, as in ``x * y``, or None if it has none."""
    parts = list(map(parenthesized, operands))
    if op == "negative":
        return f"-{parts[0]}"
    return f" {_INFIX[op]} ".join(parts) if op in _INFIX else None
