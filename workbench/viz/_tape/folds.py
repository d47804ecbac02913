"""The rows of a tape as a tree of folds, and which of those are open."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from workbench.core.source import Source
from workbench.viz._tape.recording import Recording
from workbench.viz._tape.scopes import Path

#: Of more operators than this in a row, only those at the two ends are drawn at first.
MOST_OPERATORS, OPERATORS_AT_EACH_END = 100, 7
#: The same for the passes of a loop.
MOST_PASSES, PASSES_AT_EACH_END = 6, 1
#: Folds start open as far as this many nodes allow. Beyond `MOST_NODES`, opening one closes others.
NODES_AT_FIRST, MOST_NODES = 16, 150
_MOST_PARTS = 20


@dataclass(eq=False)
class Fold:
    """Consecutive rows. `kind` is a scope's, or "range" for a stretch of a long list."""

    kind: str
    title: str
    source: Source | None
    start: int
    stop: int
    #: Folds, and the positions of single rows.
    parts: list[Fold | int] = field(default_factory=list)
    #: Its place in the tree, by which it is known again in another run.
    key: str = ""

    @property
    def folds(self) -> list[Fold]:
        return [part for part in self.parts if isinstance(part, Fold)]

    def walk(self) -> Iterator[Fold]:
        yield self
        for fold in self.folds:
            yield from fold.walk()


def _start(part: Fold | int) -> int:
    return part.start if isinstance(part, Fold) else part


def _stop(part: Fold | int) -> int:
    return part.stop if isinstance(part, Fold) else part + 1


def _range(parts: list[Fold | int], first_pass: int | None) -> Fold | int:
    """One fold for many parts, which opens in stretches of 10, 100 and so on."""
    if len(parts) == 1:
        return parts[0]
    start, stop = _start(parts[0]), _stop(parts[-1])
    title = f"v{start + 1} to v{stop}"
    if first_pass is not None:
        title = f"passes {first_pass:,} to {first_pass + len(parts) - 1:,}"
    size = 1
    while len(parts) > size * _MOST_PARTS:
        size *= 10
    stretches = [
        _range(parts[i : i + size], first_pass and first_pass + i)
        for i in range(0, len(parts), size)
    ]
    source = getattr(parts[0], "source", None) if first_pass else None
    return Fold("range", title, source, start, stop, stretches)


def _shortened(parts: list[Fold | int], passes: bool) -> list[Fold | int]:
    most, end = (
        (MOST_PASSES, PASSES_AT_EACH_END) if passes else (MOST_OPERATORS, OPERATORS_AT_EACH_END)
    )
    if len(parts) <= most:
        return parts
    return [*parts[:end], _range(parts[end:-end], end + 1 if passes else None), *parts[-end:]]


def _parts(paths: list[Path], start: int, stop: int, depth: int) -> list[Fold | int]:
    """The rows from `start` to `stop`, whose paths agree before `depth`, grouped by that scope."""
    parts: list[Fold | int] = []
    for scopes, group in groupby(range(start, stop), lambda i: paths[i][depth : depth + 1]):
        places = list(group)
        if not scopes or (
            len(places) == 1 and all(s.kind != "checkpoint" for s in paths[places[0]][depth:])
        ):
            parts += places
            continue
        (scope,) = scopes
        title = f"pass {len(parts) + 1:,}" if scope.kind == "pass" else scope.title
        fold = Fold(scope.kind, title, scope.source, places[0], places[-1] + 1)
        fold.parts = _parts(paths, fold.start, fold.stop, depth + 1)
        parts.append(_tidied(fold))
    return parts


def _tidied(fold: Fold) -> Fold:
    """Count a loop's passes, and leave no fold with nothing in it but another."""
    if fold.kind == "loop":
        fold.title += f", {len(fold.parts):,} pass{'es' * (len(fold.parts) > 1)}"
    fold.parts = _shortened(fold.parts, fold.kind == "loop")
    only = fold.parts[0]
    if len(fold.parts) > 1 or isinstance(only, int):
        return fold
    if fold.kind == "checkpoint" and only.kind == "call":
        fold.title, fold.parts = f"checkpointed {only.title}", only.parts
    elif only.kind == "pass":
        fold.parts = only.parts
    elif fold.kind in ("pass", "call") and only.kind not in ("range", "sweep"):
        only.title = f"{fold.title}: {only.title}"
        return only
    return fold


def _name(fold: Fold, key: str) -> None:
    fold.key = key
    for place, inner in enumerate(fold.folds):
        _name(inner, f"{key}{place}.")


def tree(recording: Recording) -> Fold:
    """The fold of the whole tape, which is always open."""
    paths = [recording.uses[row].path for row in recording.rows]
    depth = 0  # The function itself needs no fold.
    if paths and paths[0] and paths[0][0].kind == "call":
        depth = int(all(path[:1] == paths[0][:1] for path in paths))
    parts = _shortened(_parts(paths, 0, len(paths), depth), passes=False)
    root = Fold("tape", recording.name, None, 0, len(paths), parts)
    _name(root, "")
    return root


def drawn(fold: Fold, opened: Iterable[str]) -> list[Fold | int]:
    """The single rows and closed folds in an open fold, in order."""
    opened = set(opened)
    found: list[Fold | int] = []
    for part in fold.parts:
        is_open = isinstance(part, Fold) and part.key in opened
        found += drawn(part, opened) if is_open else [part]  # type: ignore[arg-type]
    return found


def around(root: Fold, place: int) -> list[str]:
    """The keys of the folds that hold a row."""
    inner = next((fold for fold in root.folds if fold.start <= place < fold.stop), None)
    return [] if inner is None else [inner.key, *around(inner, place)]


def open_at_first(root: Fold) -> list[str]:
    """All of a short tape. Else, from the outside in, the first of each sort while there is room.

    The library's own functions, such as relu, stay closed: their insides are not the user's code.
    """
    if root.stop <= NODES_AT_FIRST:
        return [fold.key for fold in root.walk() if fold.kind != "library"]
    opened, count, queue = [], len(root.parts), [root]
    for outer in queue:
        sorts = set()
        for fold in outer.folds:
            sort = (fold.source, "" if outer.kind == "loop" else fold.title)
            fits = count + len(fold.parts) - 1 <= NODES_AT_FIRST
            if fits and fold.kind not in ("range", "library") and sort not in sorts:
                opened.append(fold.key)
                queue.append(fold)
                count += len(fold.parts) - 1
            sorts.add(sort)
    return opened


def within_limit(root: Fold, opened: list[str]) -> list[str]:
    """Close the earliest of `opened` until the rest fit, but not those that hold the last."""
    kept = list(opened)
    for key in opened:
        if len(drawn(root, kept)) <= MOST_NODES:
            break
        if not opened[-1].startswith(key):
            kept.remove(key)
    return kept
