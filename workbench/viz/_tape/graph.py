"""The graph that is visible, given which groups are open: what each node holds, and the edges."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from workbench.debugging.rows import Row, Variable
from workbench.viz._tape.groups import Group
from workbench.viz._tape.sweep import Sweep

#: Of more inputs than this, only the first few get nodes, and one node holds the rest.
MOST_INPUTS, INPUTS_DRAWN = 24, 5
#: Groups start open while this many nodes allow. Beyond `MOST_NODES`, opening one closes others.
NODES_AT_FIRST, MOST_NODES = 16, 150


class NodeContents(NamedTuple):
    """The variables of one node: an input, an operator, a closed group, or many inputs."""

    variables: Sequence[Any]
    #: The position of its first row, or None for inputs.
    start: int | None
    group: Group | None = None


def _visible_parts(group: Group, opened: Collection[str]) -> Iterator[Group | int]:
    """The single rows and closed groups in an open group, in order."""
    for part in group.parts:
        if isinstance(part, Group) and part.key in opened:
            yield from _visible_parts(part, opened)
        else:
            yield part


def _initially_open(root: Group) -> list[str]:
    """The keys of the groups that start open. In a short tape, all do.

    Otherwise groups open from the outside in while there is room, but only the first of several
    alike. The library's own functions, such as relu, stay closed: they are not the user's code.
    """
    if root.stop <= NODES_AT_FIRST:
        return [group.key for group in root.walk() if group.kind != "library"]
    opened, count, queue = [], len(root.parts), [root]
    for outer in queue:
        seen = set()
        for group in outer.groups:
            likeness = (group.source, "" if outer.kind == "loop" else group.title)
            fits = count + len(group.parts) - 1 <= NODES_AT_FIRST
            if fits and group.kind not in ("range", "library") and likeness not in seen:
                opened.append(group.key)
                queue.append(group)
                count += len(group.parts) - 1
            seen.add(likeness)
    return opened


def _open_keys(sweep: Sweep, is_open: Mapping[str, bool]) -> set[str]:
    """The keys of the open groups: the default ones, those around the first NaN, and the user's."""
    keys = _initially_open(sweep.root)
    for first in sweep.nonfinite:
        if isinstance(first.variable, Row):
            index = sweep.recording.rows.index(first.variable)
            keys += [x.key for x in sweep.root.walk() if x.key and x.start <= index < x.stop]
    keys = [key for key in dict.fromkeys(keys) if key not in is_open]
    keys += [key for key in is_open if is_open[key]]
    # Close the earliest until the rest fit, but none that holds the latest.
    kept = set(keys)
    for key in keys:
        if len(list(_visible_parts(sweep.root, kept))) <= MOST_NODES:
            break
        if not keys[-1].startswith(key):
            kept.remove(key)
    return kept


class VisibleGraph:
    def __init__(self, sweep: Sweep, is_open: Mapping[str, bool]) -> None:
        recording, root = sweep.recording, sweep.root
        self.sweep, self.recording, self.root = sweep, recording, root
        self.opened = _open_keys(sweep, is_open)
        inputs, rows = recording.inputs, recording.rows
        self.items = [NodeContents([each], None) for each in inputs[:MOST_INPUTS]]
        if len(inputs) > MOST_INPUTS:
            self.items[INPUTS_DRAWN:] = [NodeContents(inputs[INPUTS_DRAWN:], None)]
        for part in _visible_parts(root, self.opened):
            self.items.append(
                NodeContents(rows[part.start : part.stop], part.start, part)
                if isinstance(part, Group)
                else NodeContents([rows[part]], part)
            )
        #: The node that holds each variable.
        self.node = {each: i for i, item in enumerate(self.items) for each in item.variables}
        #: The position of the last row that uses each variable; for a result, the end of the tape.
        self._last_use = {parent: i for i, row in enumerate(rows) for parent in row.parents}
        self._last_use.update(dict.fromkeys(recording.results, len(rows)))
        edges = {(self.node[x], self.node[row]) for row in rows for x in row.parents if x}
        self.edges = sorted(edge for edge in edges if edge[0] != edge[1])
        #: The variable whose numbers each node shows, if it has just one result.
        self.shown = list(map(self._shown, self.items))

    def _shown(self, item: NodeContents) -> Variable | None:
        results = self.results(item.group) if item.group else item.variables
        return results[0] if len(results) == 1 else None

    def results(self, group: Group) -> Sequence[Variable]:
        """The rows of a group that are used after it."""
        rows = self.recording.rows[group.start : group.stop]
        return [row for row in rows if self._last_use.get(row, -1) >= group.stop] or rows[-1:]

    def nodes_in(self, group: Group) -> range:
        rows = self.recording.rows
        return range(self.node[rows[group.start]], self.node[rows[group.stop - 1]] + 1)

    def open_groups(self, group: Group | None = None) -> Iterator[Group]:
        """The open groups, each before those inside it."""
        for inner in (group or self.root).groups:
            if inner.key in self.opened:
                yield inner
                yield from self.open_groups(inner)

    def is_recomputed(self, group: Group) -> bool:
        """Whether it is a checkpoint that the backward sweep ran again."""
        is_checkpoint = group.kind == "checkpoint" and not self.sweep.forward
        return is_checkpoint and self.recording.rows[group.start].level > 0

    def dropped(self) -> dict[Group, list[int]]:
        """For each open checkpoint, the nodes whose values it discards and later recomputes."""
        owner: dict[int, Group] = {}
        parts = list(filter(self.is_recomputed, self.open_groups()))
        for group in parts:
            kept = {self.node[row] for row in self.results(group)}
            owner.update({node: group for node in self.nodes_in(group) if node not in kept})
        return {group: [node for node in owner if owner[node] is group] for group in parts}
