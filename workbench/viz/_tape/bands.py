"""Places a graph so that each open fold has whole layers to itself, inside a band with a heading.

A fold's rows are consecutive on the tape, so no edge has to lead up for that.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from workbench.viz._layout import BOX_HEIGHT, Layout, lay_out, layers_of
from workbench.viz._tape.folds import Fold
from workbench.viz._tape.graph import Graph
from workbench.viz._tape.scene import HEADING_HEIGHT, SIGN_WIDTH, SMALL_LETTER_WIDTH, Band

#: Between a band and the one inside it.
_INSET = 7


class _Span(NamedTuple):
    """An open fold's first and last layer, and how many others are around it."""

    fold: Fold
    first: int
    last: int
    depth: int


class _Layers:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.of_node = [0] * len(graph.items)
        self.spans: list[_Span] = []
        self._next = 0
        self._users: dict[int, list[int]] = defaultdict(list)
        for source, target in graph.links:
            self._users[source].append(target)
        inputs = [node for node, item in enumerate(graph.items) if item.start is None]
        self._place(graph.root, range(len(inputs), len(graph.items)), inputs, 0)

    def _belongs_in(self, node: int, nodes: range) -> bool:
        """A leaf of a tree, such as one layer's weight, goes into the fold that alone uses it."""
        is_argument = self.graph.items[node].variables[0].name.isidentifier()
        return not is_argument and bool(self._users[node]) and set(self._users[node]) <= set(nodes)

    def _place(self, fold: Fold, nodes: range, inputs: list[int], depth: int) -> None:
        start = nodes.start
        for inner in fold.folds:
            if inner.key not in self.graph.opened:
                continue
            held = self.graph.nodes_in(inner)
            own = [x for x in inputs if self._belongs_in(x, held)]
            due = [x for x in inputs if x not in own and min(self._users[x], default=0) < held.stop]
            inputs = [x for x in inputs if x not in own and x not in due]
            self._stack([*due, *range(start, held.start)])
            first, start = self._next, held.stop
            self._place(inner, held, own, depth + 1)
            self.spans.append(_Span(inner, first, self._next - 1, depth))
        self._stack([*inputs, *range(start, nodes.stop)])

    def _stack(self, nodes: list[int]) -> None:
        """Give some nodes the next free layers."""
        if not nodes:
            return
        places = {node: place for place, node in enumerate(nodes)}
        links = [(places[a], places[b]) for a, b in self.graph.links if a in places and b in places]
        layers = layers_of(len(nodes), links)
        for node, layer in zip(nodes, layers, strict=True):
            is_input = self.graph.items[node].start is None
            used_later = is_input and min(self._users[node], default=-1) > nodes[-1]
            self.of_node[node] = self._next + (max(layers) if used_later else layer)
        self._next += max(layers) + 1


def _leftmost_edge(layout: Layout, top: float, bottom: float) -> float:
    stretches = (pair for points in layout.routes.values() for pair in pairwise(points))
    crossing = (min(a[0], b[0]) for a, b in stretches if a[1] < bottom and b[1] > top)
    return min(crossing, default=layout.width)


def _moved(layout: Layout, right: float, width: float, height: float) -> Layout:
    routes = {link: [(x + right, y) for x, y in points] for link, points in layout.routes.items()}
    return Layout(width, height, [(x + right, y) for x, y in layout.corners], routes)


def placed(graph: Graph, widths: list[float], labels: dict[Fold, str]) -> tuple[Layout, list[Band]]:
    """The places of boxes of the given widths, and the bands, from the outermost in."""
    layers = _Layers(graph)
    spans = sorted(layers.spans, key=lambda span: span.depth)
    headroom = Counter[int]()
    for span in spans:
        headroom[span.first] += HEADING_HEIGHT
        headroom[span.last + 1] += _INSET
    layout = lay_out(widths, graph.links, layers.of_node, headroom)
    if not spans:
        return layout, []

    tops = {layer: y for layer, (_, y) in zip(layers.of_node, layout.corners, strict=True)}
    margin = _INSET * (spans[-1].depth + 1)
    bands, left, width = [], float(margin), 0.0
    for span in spans:
        inside = [other for other in spans if other.depth >= span.depth]
        top = tops[span.first] - HEADING_HEIGHT * sum(x.first == span.first for x in inside)
        bottom = tops[span.last] + BOX_HEIGHT + _INSET * sum(x.last == span.last for x in inside)
        x, label = _INSET * (span.depth + 1), labels[span.fold]
        bands.append(Band(span.fold.key, label, False, x, top, 0, bottom - top))
        # The graph moves right until no edge runs through a heading.
        heading_end = x + SIGN_WIDTH + len(label) * SMALL_LETTER_WIDTH + 14
        left = max(left, heading_end - _leftmost_edge(layout, top, top + HEADING_HEIGHT))
        width = max(width, heading_end + x)
    width = round(max(width, left + layout.width + margin))
    for band in bands:
        band.width = width - 2 * band.x
    height = max(layout.height, *(band.y + band.height + _INSET for band in bands))
    return _moved(layout, round(left), width, height), bands
