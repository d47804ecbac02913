"""A function's paths in words, for `explain` and the compiled view: each line and its answers."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from workbench.ad.differentiation import Care
from workbench.compiler.branches import Answer
from workbench.compiler.paths import Path, Paths

#: What is listed: paths, lines for each, and runs of equal answers for each line.
MOST_PATHS, _MOST_CONDITIONS, _MOST_RUNS = 12, 8, 6


class Condition(NamedTuple):
    """One line of the user's that asked for numbers, perhaps many times."""

    first: Answer
    #: Such as "True ×499, False".
    answers: str


class PathWords(NamedTuple):
    #: Such as "Path 2, 40 calls".
    heading: str
    conditions: list[Condition]
    #: What is left out, if anything.
    more: str

    def lines(self, remark: str = "") -> list[str]:
        rows = [f"{x.first.place}: {x.answers}" for x in self.conditions]
        return [f"{self.heading}{remark}:", *(f"  {row}" for row in [*rows, self.more] if row)]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _runs(texts: Sequence[str]) -> str:
    def times(text: str, count: int) -> str:
        return text if count == 1 else f"{text} ×{count:,}"

    runs = [times(text, len(list(run))) for text, run in itertools.groupby(texts)]
    if len(runs) <= _MOST_RUNS:
        return ", ".join(runs)
    counts = Counter(texts)
    total = " and ".join(map(times, counts, counts.values())) if len(counts) == 2 else ""
    return (
        f"{', '.join(runs[: _MOST_RUNS - 2])}, … ({total or _counted(len(texts), 'answer')} in all)"
    )


def path_words(heading: str, answers: Sequence[Answer]) -> PathWords:
    """The answers are gathered by line, so that a loop's take one row."""
    by_line: dict[Any, list[Answer]] = {}
    for answer in answers:
        by_line.setdefault(answer.source or answer.need, []).append(answer)
    shown = list(by_line.values())[:_MOST_CONDITIONS]
    conditions = [Condition(each[0], _runs([x.text for x in each])) for each in shown]
    more = len(by_line) - len(shown)
    return PathWords(heading, conditions, f"and {_counted(more, 'more line')}" if more else "")


def heading(path: Path) -> str:
    merged = ", merged" * (path.route is not path.own)
    return f"Path {path.number}, {_counted(path.calls, 'call')}{merged}"


def most_frequent(paths: Sequence[Path], most: int = MOST_PATHS) -> list[Path]:
    """In the order of their numbers."""
    return sorted(sorted(paths, key=lambda x: -x.calls)[:most], key=lambda x: x.number)


def notes(paths: Paths, listed: Sequence[Path]) -> Iterator[str]:
    """The calls that the `listed` paths do not account for."""
    if others := [path for path in paths.known if path not in listed]:
        calls = _counted(sum(path.calls for path in others), "call")
        yield f"And {_counted(len(others), 'more path')}, with {calls}."
    if paths.eager_calls:
        yield f"{_counted(paths.eager_calls, 'call')} ran without compiling, on new paths."


def paths_text(entries: Sequence[Any]) -> Iterator[str]:
    """The paths of a function, for each kind of arguments that has a plan among the `entries`."""
    by_paths = {entry.paths: entry for entry in entries if entry.paths}
    for paths, first in by_paths.items():
        description = first.description
        differing = [
            f"`{name}` as {words}"
            for name, words in description.items()
            if any(entry.description.get(name) != words for entry in entries)
        ]
        words = differing[:3]
        if len(by_paths) > 1:
            words += ["careful derivatives"] * (first.care is Care.FULL and first.is_pure)
            words += ["a transform around it"] * first.is_inner
        if words or len(by_paths) > 1:
            yield f"With {', '.join(words)}:" if words else "For plain calls:"
        listed = most_frequent(paths.known)
        for path in listed:
            yield from path_words(heading(path), path.entry.answers).lines()
        yield from notes(paths, listed)
