"""The graph that is drawn, given which folds are open: what each node stands for, and its edges."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from workbench.debugging.rows import Variable
from workbench.viz._tape.folds import Fold, drawn
from workbench.viz._tape.recording import Recording

#: Of more inputs than this, only the first few are drawn, and one node stands for the rest.
MOST_INPUTS, INPUTS_DRAWN = 24, 5


class Item(NamedTuple):
    """What one node stands for."""

    variables: Sequence[Any]
    #: The position of its first row, or None for inputs.
    start: int | None
    fold: Fold | None = None


class Graph:
    def __init__(self, recording: Recording, root: Fold, opened: Sequence[str]) -> None:
        self.recording, self.root, self.opened = recording, root, set(opened)
        inputs, rows = recording.inputs, recording.rows
        self.items = [Item([each], None) for each in inputs[:MOST_INPUTS]]
        if len(inputs) > MOST_INPUTS:
            self.items[INPUTS_DRAWN:] = [Item(inputs[INPUTS_DRAWN:], None)]
        for part in drawn(root, self.opened):
            self.items.append(
                Item(rows[part.start : part.stop], part.start, part)
                if isinstance(part, Fold)
                else Item([rows[part]], part)
            )
        #: The node that stands for each variable.
        self.node = {each: i for i, item in enumerate(self.items) for each in item.variables}
        #: The position of the last row that uses each variable; for a result, the end of the tape.
        self._last_use = {parent: i for i, row in enumerate(rows) for parent in row.parents}
        self._last_use.update(dict.fromkeys(recording.results, len(rows)))
        links = {(self.node[x], self.node[row]) for row in rows for x in row.parents if x}
        self.links = sorted(link for link in links if link[0] != link[1])
        #: The variable whose numbers each node shows, if it has just one result.
        self.shown = list(map(self._shown, self.items))

    def _shown(self, item: Item) -> Variable | None:
        results = self.results(item.fold) if item.fold else item.variables
        return results[0] if len(results) == 1 else None

    def results(self, fold: Fold) -> Sequence[Variable]:
        """The rows of a fold that are used after it."""
        rows = self.recording.rows[fold.start : fold.stop]
        return [row for row in rows if self._last_use.get(row, -1) >= fold.stop] or rows[-1:]

    def nodes_in(self, fold: Fold) -> range:
        rows = self.recording.rows
        return range(self.node[rows[fold.start]], self.node[rows[fold.stop - 1]] + 1)

    def open_folds(self, fold: Fold | None = None) -> Iterator[Fold]:
        """Those that are drawn as bands, each before those in it."""
        for inner in (fold or self.root).folds:
            if inner.key in self.opened:
                yield inner
                yield from self.open_folds(inner)

    def is_recomputed(self, fold: Fold) -> bool:
        """Whether it is a checkpointed part that the backward sweep ran again."""
        return fold.kind == "checkpoint" and self.recording.rows[fold.start].level > 0

    def dropped(self) -> dict[Fold, list[int]]:
        """The nodes whose values each open checkpointed part lets go, and later computes again."""
        dropper: dict[int, Fold] = {}
        parts = list(filter(self.is_recomputed, self.open_folds()))
        for fold in parts:
            kept = {self.node[row] for row in self.results(fold)}
            dropper.update({node: fold for node in self.nodes_in(fold) if node not in kept})
        return {fold: [node for node in dropper if dropper[node] is fold] for fold in parts}
