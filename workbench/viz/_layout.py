"""Lays out a directed acyclic graph in layers from the top down, by Sugiyama's method.

It assigns layers, orders each layer to reduce crossings, and then sets the x positions. An edge
that skips layers runs through dummy slots, its lane, so that it never crosses a box. All edges from
one node share a lane, so a weight that is used twenty times has one line.
"""

from __future__ import annotations

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise, product
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from workbench.viz._drawing import Point

BOX_HEIGHT = 42
_LAYER_GAP, _BOX_GAP, _MARGIN, _SNAP_DISTANCE = 22, 16, 12, 15
_ORDER_PASSES, _PLACE_PASSES, _SLOTS_TO_SHUFFLE = 3, 24, 800
#: A graph spreads to this width, or to that of its widest layer, and no further.
_PREFERRED_WIDTH = 560


class GraphLayout(NamedTuple):
    width: float
    height: float
    #: The top left corner of each node's box.
    corners: list[Point]
    #: For each edge, points from its source down to its target, to be joined by S-curves.
    routes: dict[tuple[int, int], list[Point]]


@dataclass(eq=False)
class _Slot:
    """A position in a layer: a box, or with width 0 a dummy that an edge passes through."""

    layer: int
    width: float
    x: float = 0.0
    top: float = 0.0
    above: list[_Slot] = field(default_factory=list)
    below: list[_Slot] = field(default_factory=list)

    def connect_to(self, lower: _Slot) -> None:
        self.below.append(lower)
        lower.above.append(self)


def layers_of(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """The layer of each node: just below its lowest parent.

    A node with at most one parent then moves down, to just above its highest child.
    """
    parents: list[list[int]] = [[] for _ in range(count)]
    children: list[list[int]] = [[] for _ in range(count)]
    for source, target in edges:
        parents[target].append(source)
        children[source].append(target)
    layers = [0] * count
    for node in range(count):
        layers[node] = max((layers[parent] + 1 for parent in parents[node]), default=0)
    for node in reversed(range(count)):
        if children[node] and len(parents[node]) <= 1:
            layers[node] = min(layers[child] for child in children[node]) - 1
    return layers


def _crossings(rows: list[list[_Slot]]) -> int:
    total = 0
    for row in rows:
        links = [(slot.x, lower.x) for slot in row for lower in slot.below]
        total += sum((a - c) * (b - d) < 0 for (a, b), (c, d) in combinations(links, 2))
    return total


def _spread_evenly(row: list[_Slot]) -> None:
    for position, slot in enumerate(row):
        slot.x = position - len(row) / 2


def _barycenter(slot: _Slot, others: list[_Slot]) -> float:
    return sum(other.x for other in others) / len(others) if others else slot.x


def _swap_neighbours(row: list[_Slot]) -> None:
    """Exchange each two slots whose edges cross less the other way round."""
    for position in range(len(row) - 1):
        left, right = row[position : position + 2]
        ends = (*product(left.above, right.above), *product(left.below, right.below))
        if sum((a.x > b.x) - (a.x < b.x) for a, b in ends) > 0:
            row[position : position + 2] = right, left
            left.x, right.x = right.x, left.x


def _reduce_crossings(rows: list[list[_Slot]]) -> list[list[_Slot]]:
    """Sort each layer by the mean x of its slots' neighbours, down and up by turns.

    That can stop at a local minimum, so a small graph gets further tries from seeded shuffles. The
    order with the fewest crossings is returned.
    """
    shuffler = random.Random(0)
    best, fewest = rows, math.inf
    for _ in range(1 + _SLOTS_TO_SHUFFLE // sum(map(len, rows))):
        for row in rows:
            _spread_evenly(row)
        for down in (True, False) * _ORDER_PASSES:
            for row in rows if down else reversed(rows):
                row.sort(key=lambda slot: _barycenter(slot, slot.above if down else slot.below))
                _spread_evenly(row)
            for row in rows:
                _swap_neighbours(row)
            if (crossings := _crossings(rows)) < fewest:
                best, fewest = [list(row) for row in rows], crossings
            if fewest == 0:
                return best
        rows = [shuffler.sample(row, len(row)) for row in rows]
    return best


def _row_width(row: list[_Slot]) -> float:
    return sum(slot.width + _BOX_GAP for slot in row) - _BOX_GAP


def _position(row: list[_Slot], room: float) -> None:
    """Move a layer's slots as near to their neighbours as their order and widths allow."""
    gaps = [(left.width + right.width) / 2 + _BOX_GAP for left, right in pairwise(row)]
    offsets = np.cumsum([0.0, *gaps])
    targets, weights = [], []
    for slot in row:
        # An edge between two dummies has a high weight, so that lanes run straight.
        pulls = [
            (other.x, 1.0 if slot.width or other.width else 20.0)
            for other in slot.above + slot.below
        ] or [(slot.x, 0.01)]
        weights.append(sum(weight for _, weight in pulls))
        targets.append(sum(x * weight for x, weight in pulls) / weights[-1])
    places = isotonic_regression(np.array(targets) - offsets, weights=weights).x
    leftmost = (row[0].width - room) / 2
    places = offsets + places.clip(leftmost, leftmost + room - _row_width(row))
    for slot, x in zip(row, places.tolist(), strict=True):
        slot.x = x


def _straighten(row: list[_Slot]) -> None:
    """Put each slot that is nearly under the one slot above it right under it, if there is room."""
    for position, slot in enumerate(row):
        if len(slot.above) != 1 or abs((x := slot.above[0].x) - slot.x) > _SNAP_DISTANCE:
            continue
        beside = (*row[max(position - 1, 0) : position], *row[position + 1 : position + 2])
        if all(abs(x - other.x) >= (slot.width + other.width + _BOX_GAP) / 2 for other in beside):
            slot.x = x


def _port(box: _Slot, upper: _Slot) -> float:
    """Where an edge enters a box: side by side with the others, in the order that they come."""
    arrivals = sorted(box.above, key=lambda slot: slot.x)
    spacing = min(22.0, box.width / (len(arrivals) + 1))
    return box.x + (arrivals.index(upper) - (len(arrivals) - 1) / 2) * spacing


def lay_out(
    widths: Sequence[float],
    edges: Sequence[tuple[int, int]],
    layers: Sequence[int] | None = None,
    headroom: Mapping[int, float] | None = None,
) -> GraphLayout:
    """Place boxes of the given widths. Each edge is distinct and leads to a later node.

    `layers` gives each node's layer, in which every edge must lead down, and `headroom` some
    further pixels to leave above a layer.
    """
    if not widths:
        return GraphLayout(0, 0, [], {})
    boxes = list(map(_Slot, layers or layers_of(len(widths), edges), widths))
    lanes = [[box] for box in boxes]
    for source, target in edges:
        lane, span = lanes[source], boxes[target].layer - boxes[source].layer
        while len(lane) < span:
            lane.append(_Slot(lane[-1].layer + 1, 0))
            lane[-2].connect_to(lane[-1])
        lane[span - 1].connect_to(boxes[target])

    slots = [slot for lane in lanes for slot in lane]
    rows: list[list[_Slot]] = [[] for _ in range(max(box.layer for box in boxes) + 1)]
    for slot in slots:
        rows[slot.layer].append(slot)
    rows = _reduce_crossings([row for row in rows if row])
    room = max(_PREFERRED_WIDTH, *map(_row_width, rows))
    for turn in range(_PLACE_PASSES):
        for row in rows if turn % 2 == 0 else reversed(rows):
            _position(row, room)
    for row in rows:
        _straighten(row)
    shift = _MARGIN - min(slot.x - slot.width / 2 for slot in slots)
    top: float = _MARGIN
    for row in rows:
        top += (headroom or {}).get(row[0].layer, 0)
        # Edges that go far sideways get more height, or they could not be told apart.
        reach = max((abs(slot.x - lower.x) for slot in row for lower in slot.below), default=0)
        for slot in row:
            slot.x, slot.top = round(slot.x + shift), top
        top += BOX_HEIGHT + _LAYER_GAP + round(min(reach / 12, 36))

    routes = {}
    for source, target in edges:
        box, *lane = lanes[source][: boxes[target].layer - boxes[source].layer]
        routes[source, target] = [
            (box.x, box.top + BOX_HEIGHT),
            *((slot.x, slot.top + down) for slot in lane for down in (0, BOX_HEIGHT)),
            (_port(boxes[target], (box, *lane)[-1]), boxes[target].top),
        ]
    return GraphLayout(
        width=max(slot.x + slot.width / 2 for slot in slots) + _MARGIN,
        height=max(box.top for box in boxes) + BOX_HEIGHT + _MARGIN,
        corners=[(box.x - box.width / 2, box.top) for box in boxes],
        routes=routes,
    )
