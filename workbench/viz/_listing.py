"""The listing of source that a view shows: the functions that contain some given lines."""

from __future__ import annotations

import ast
import linecache
import os
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

from workbench.core.source import Source

_LONGEST_FUNCTION = 30


@dataclass
class SourceLine:
    """One line of the listing."""

    #: The file's name or the notebook cell.
    location: str
    number: int
    text: str
    #: Whether it starts a block, as the first line does, and one after lines that are left out.
    after_gap: bool


def syntax_tree(file: str) -> ast.AST:
    """The syntax of a file or a notebook cell. It is empty if the text is not Python."""
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _functions(file: str) -> list[range]:
    """The line numbers of each function in a file."""
    nodes = (x for x in ast.walk(syntax_tree(file)) if isinstance(x, ast.FunctionDef | ast.Lambda))
    return [range(node.lineno, (node.end_lineno or node.lineno) + 1) for node in nodes]


def _consecutive(numbers: set[int]) -> list[range]:
    starts = sorted(number for number in numbers if number - 1 not in numbers)
    stops = sorted(number + 1 for number in numbers if number + 1 not in numbers)
    return list(map(range, starts, stops))


class Listing:
    """The lines to show, in order. Of a long function, it has only those in `sources`."""

    def __init__(self, sources: Iterable[Source | None], most: int | None = None) -> None:
        by_key = _lines(filter(None, sources))
        self.total, self.lines = len(by_key), list(by_key.values())[:most]
        self._indices = dict(zip(by_key, range(len(self.lines)), strict=False))

    def index(self, source: Source | None) -> int | None:
        """The position of a line in `lines`, or None if it is not there."""
        return self._indices.get((source.file, source.line)) if source else None


def _lines(sources: Iterable[Source]) -> dict[tuple[str, int], SourceLine]:
    by_file: dict[str, list[Source]] = {}
    for source in dict.fromkeys(sources):
        by_file.setdefault(source.file, []).append(source)

    shown = {}
    for file, used in by_file.items():
        lines = linecache.getlines(file)
        functions, numbers = _functions(file), set[int]()
        for source in used:
            alone = range(source.line, source.line + 1)
            around = min((f for f in functions if source.line in f), key=len, default=alone)
            numbers.update(around if len(around) <= _LONGEST_FUNCTION else (around[0], source.line))
        location = used[0].place if used[0].place.startswith("Cell") else os.path.basename(file)
        for run in _consecutive({number for number in numbers if 0 < number <= len(lines)}):
            block = textwrap.dedent("".join(lines[number - 1] for number in run)).split("\n")
            for number, text in zip(run, block, strict=False):
                line = SourceLine(location, number, text.expandtabs(4), after_gap=number == run[0])
                shown[file, number] = line
    return shown
