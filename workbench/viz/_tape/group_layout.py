"""Lays out a tape's graph so that each open group has whole layers to itself, inside a frame.

A group's rows are consecutive on the tape, so all edges still point down.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from workbench.viz._layout import BOX_HEIGHT, GraphLayout, lay_out, layers_of
from workbench.viz._tape.graph import VisibleGraph
from workbench.viz._tape.groups import Group
from workbench.viz._text import shortened

#: The width of one character in the 11-pixel monospace font of tags and group headings.
SMALL_CHAR_WIDTH = 6.65
LONGEST_LABEL = 44
#: The width of the + or − that opens or closes a group, and the height of an open one's heading.
SIGN_WIDTH, HEADING_HEIGHT = 18, 24
#: The gap between a frame and one inside it.
_INSET = 7


@dataclass
class GroupBox:
    """The frame around the nodes of an open group."""

    key: str
    label: str
    recomputed: bool
    x: float
    y: float
    width: float
    height: float


class _Span(NamedTuple):
    """An open group's first and last layer, and how many others are around it."""

    group: Group
    first: int
    last: int
    depth: int


class _Layers:
    """Assigns a layer to each node, and a span of layers to each open group."""

    def __init__(self, graph: VisibleGraph) -> None:
        self.graph = graph
        self.of_node = [0] * len(graph.items)
        self.spans: list[_Span] = []
        self._next = 0
        self._users: dict[int, list[int]] = defaultdict(list)
        for source, target in graph.edges:
            self._users[source].append(target)
        inputs = [node for node, item in enumerate(graph.items) if item.start is None]
        self._place(graph.root, range(len(inputs), len(graph.items)), inputs, 0)

    def _belongs_in(self, node: int, nodes: range) -> bool:
        """A leaf of a tree, such as one layer's weight, goes into the group that alone uses it."""
        is_argument = self.graph.items[node].variables[0].name.isidentifier()
        return not is_argument and bool(self._users[node]) and set(self._users[node]) <= set(nodes)

    def _place(self, group: Group, nodes: range, inputs: list[int], depth: int) -> None:
        start = nodes.start
        for inner in group.groups:
            if inner.key not in self.graph.opened:
                continue
            held = self.graph.nodes_in(inner)
            own = [x for x in inputs if self._belongs_in(x, held)]
            before = [
                x for x in inputs if x not in own and min(self._users[x], default=0) < held.stop
            ]
            inputs = [x for x in inputs if x not in own and x not in before]
            self._stack([*before, *range(start, held.start)])
            first, start = self._next, held.stop
            self._place(inner, held, own, depth + 1)
            self.spans.append(_Span(inner, first, self._next - 1, depth))
        self._stack([*inputs, *range(start, nodes.stop)])

    def _stack(self, nodes: list[int]) -> None:
        """Give some nodes the next free layers."""
        if not nodes:
            return
        index = {node: i for i, node in enumerate(nodes)}
        edges = [(index[a], index[b]) for a, b in self.graph.edges if a in index and b in index]
        layers = layers_of(len(nodes), edges)
        for node, layer in zip(nodes, layers, strict=True):
            is_input = self.graph.items[node].start is None
            used_later = is_input and min(self._users[node], default=-1) > nodes[-1]
            self.of_node[node] = self._next + (max(layers) if used_later else layer)
        self._next += max(layers) + 1


def _leftmost_edge(layout: GraphLayout, top: float, bottom: float) -> float:
    segments = (pair for points in layout.routes.values() for pair in pairwise(points))
    crossing = (min(a[0], b[0]) for a, b in segments if a[1] < bottom and b[1] > top)
    return min(crossing, default=layout.width)


def _moved(layout: GraphLayout, right: float, width: float, height: float) -> GraphLayout:
    routes = {edge: [(x + right, y) for x, y in points] for edge, points in layout.routes.items()}
    return GraphLayout(width, height, [(x + right, y) for x, y in layout.corners], routes)


def lay_out_with_groups(
    graph: VisibleGraph, widths: list[float]
) -> tuple[GraphLayout, list[GroupBox]]:
    """The layout of boxes of the given widths, and the groups' frames from the outermost in."""
    layers = _Layers(graph)
    spans = sorted(layers.spans, key=lambda span: span.depth)
    headroom = Counter[int]()
    for span in spans:
        headroom[span.first] += HEADING_HEIGHT
        headroom[span.last + 1] += _INSET
    layout = lay_out(widths, graph.edges, layers.of_node, headroom)
    if not spans:
        return layout, []

    tops = {layer: y for layer, (_, y) in zip(layers.of_node, layout.corners, strict=True)}
    margin = _INSET * (spans[-1].depth + 1)
    frames, left, width = [], float(margin), 0.0
    for span in spans:
        inside = [other for other in spans if other.depth >= span.depth]
        top = tops[span.first] - HEADING_HEIGHT * sum(x.first == span.first for x in inside)
        bottom = tops[span.last] + BOX_HEIGHT + _INSET * sum(x.last == span.last for x in inside)
        x, recomputed = _INSET * (span.depth + 1), graph.is_recomputed(span.group)
        label = shortened(span.group.title, LONGEST_LABEL) + ", recomputed" * recomputed
        frames.append(GroupBox(span.group.key, label, recomputed, x, top, 0, bottom - top))
        # The graph moves right until no edge runs through a heading.
        heading_end = x + SIGN_WIDTH + len(label) * SMALL_CHAR_WIDTH + 14
        left = max(left, heading_end - _leftmost_edge(layout, top, top + HEADING_HEIGHT))
        width = max(width, heading_end + x)
    width = round(max(width, left + layout.width + margin))
    for frame in frames:
        frame.width = width - 2 * frame.x
    height = max(layout.height, *(frame.y + frame.height + _INSET for frame in frames))
    return _moved(layout, round(left), width, height), frames
