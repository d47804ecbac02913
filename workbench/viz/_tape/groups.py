"""Sorts the rows of a tape into a tree of collapsible groups: calls, loops and iterations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from workbench.core.source import Source
from workbench.viz._tape.recording import TapeRecording
from workbench.viz._tape.scopes import ScopePath
from workbench.viz._text import counted

#: Of more operators than this in a row, only those at the two ends are drawn at first.
MOST_OPERATORS, OPERATORS_AT_EACH_END = 100, 7
#: The same for the iterations of a loop.
MOST_ITERATIONS, ITERATIONS_AT_EACH_END = 6, 1
_MOST_PARTS = 20


@dataclass(eq=False)
class Group:
    """Consecutive rows. `kind` is that of a `Scope`, or "range" for part of a long sequence."""

    kind: str
    title: str
    source: Source | None
    start: int
    stop: int
    #: Groups, and the positions of single rows.
    parts: list[Group | int] = field(default_factory=list)
    #: Its position in the tree, which identifies it when the function is run again.
    key: str = ""

    @property
    def groups(self) -> list[Group]:
        return [part for part in self.parts if isinstance(part, Group)]

    def walk(self) -> Iterator[Group]:
        yield self
        for group in self.groups:
            yield from group.walk()


def _range(parts: list[Group | int], first_iteration: int | None) -> Group | int:
    """One group for many parts. It opens into ranges of 10, 100 and so on."""
    if len(parts) == 1:
        return parts[0]
    first, last = parts[0], parts[-1]
    start = first.start if isinstance(first, Group) else first
    stop = last.stop if isinstance(last, Group) else last + 1
    title = f"operators {start + 1:,} to {stop:,}"
    if first_iteration is not None:
        title = f"iterations {first_iteration:,} to {first_iteration + len(parts) - 1:,}"
    size = 1
    while len(parts) > size * _MOST_PARTS:
        size *= 10
    ranges = [
        _range(parts[i : i + size], first_iteration and first_iteration + i)
        for i in range(0, len(parts), size)
    ]
    source = getattr(first, "source", None) if first_iteration else None
    return Group("range", title, source, start, stop, ranges)


def _with_middle_grouped(parts: list[Group | int], iterations: bool) -> list[Group | int]:
    most = MOST_ITERATIONS if iterations else MOST_OPERATORS
    end = ITERATIONS_AT_EACH_END if iterations else OPERATORS_AT_EACH_END
    if len(parts) <= most:
        return parts
    return [*parts[:end], _range(parts[end:-end], end + 1 if iterations else None), *parts[-end:]]


def _parts(paths: list[ScopePath], start: int, stop: int, depth: int) -> list[Group | int]:
    """The rows from `start` to `stop`, whose paths agree before `depth`, grouped by that scope."""
    parts: list[Group | int] = []
    for scopes, run in groupby(range(start, stop), lambda i: paths[i][depth : depth + 1]):
        indices = list(run)
        if not scopes or (
            len(indices) == 1 and all(s.kind != "checkpoint" for s in paths[indices[0]][depth:])
        ):
            parts += indices
            continue
        (scope,) = scopes
        title = f"iteration {len(parts) + 1:,}" if scope.kind == "iteration" else scope.title
        title += ", outside its iterations" * (scope.kind == "tracing")
        group = Group(scope.kind, title, scope.source, indices[0], indices[-1] + 1)
        group.parts = _parts(paths, group.start, group.stop, depth + 1)
        parts.append(_simplified(group))
    return parts


def _simplified(group: Group) -> Group:
    """Put a loop's count in its title, and merge a group that holds only one other group."""
    if group.kind == "loop":
        group.title += f", {counted(len(group.parts), 'iteration')}"
    group.parts = _with_middle_grouped(group.parts, group.kind == "loop")
    only = group.parts[0]
    if len(group.parts) > 1 or isinstance(only, int):
        return group
    if group.kind == "checkpoint" and only.kind == "call":
        group.title, group.parts = f"checkpointed {only.title}", only.parts
    elif only.kind == "iteration":
        group.parts = only.parts
    elif group.kind in ("iteration", "call") and only.kind not in ("range", "sweep"):
        only.title = f"{group.title}: {only.title}"
        return only
    return group


def _assign_keys(group: Group, key: str) -> None:
    group.key = key
    for index, inner in enumerate(group.groups):
        _assign_keys(inner, f"{key}{index}.")


def group_tree(recording: TapeRecording) -> Group:
    """The group of the whole tape, which is always open."""
    paths = [recording.uses[row].path for row in recording.rows]
    depth = 0  # The function itself needs no group.
    if paths and paths[0] and paths[0][0].kind == "call":
        depth = int(all(path[:1] == paths[0][:1] for path in paths))
    parts = _with_middle_grouped(_parts(paths, 0, len(paths), depth), iterations=False)
    root = Group("tape", recording.name, None, 0, len(paths), parts)
    _assign_keys(root, "")
    return root
