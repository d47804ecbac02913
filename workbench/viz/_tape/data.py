"""Turns a recording into a scene: a box for each node, the source, the steps and the layout."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from workbench.core.values import describe
from workbench.debugging.rows import Row, Variable
from workbench.viz._listing import listing
from workbench.viz._tape import summary
from workbench.viz._tape.bands import placed
from workbench.viz._tape.folds import MOST_NODES, Fold
from workbench.viz._tape.graph import Graph, Item
from workbench.viz._tape.scene import (
    BOX_PADDING,
    LETTER_WIDTH,
    SIGN_WIDTH,
    Edge,
    Node,
    Note,
    Scene,
    Step,
)
from workbench.viz._tape.steps import steps_of
from workbench.viz._tape.sweep import Sweep, is_finite
from workbench.viz._tape.words import array_text, derivative_text, formula, value_text
from workbench.viz._view import counted, shortened

_LONGEST_LABEL = 44


def _box(kind: str, name: str, label: str, shown: Variable, sweep: Sweep) -> Node:
    """A node that shows one variable's numbers."""
    derivative = sweep.derivative(shown)
    heading = sweep.noun if sweep.forward else "adjoint, after the whole sweep"
    arrays = [("value", "value", shown.value), ("derivative", heading, derivative)]
    return Node(
        kind=kind,
        name=name,
        label=shortened(label, _LONGEST_LABEL),
        value=value_text(shown.value),
        derivative=derivative_text(derivative),
        title=label,
        facts=describe(shown.value),
        arrays=[(style, text, array_text(x)) for style, text, x in arrays if x is not None],
    )


def _fold_node(fold: Fold, item: Item, shown: Variable | None, graph: Graph, sweep: Sweep) -> Node:
    if shown is None:
        value = counted(len(graph.results(fold)), "result")
        node = Node(
            "fold", fold.key, shortened(fold.title, _LONGEST_LABEL), value, "", fold.title, "", []
        )
    else:
        named = fold.title.endswith(f" {shown.name}")
        node = _box("fold", fold.key, fold.title + f" → {shown.name}" * (not named), shown, sweep)
    uses = Counter(row.op for row in item.variables).most_common()
    tally = "\n".join(f"{count:,} × {op}" for op, count in uses)
    node.arrays.append(("muted", f"holds {counted(len(item.variables), 'operator')}", tally))
    node.tag = "recomputed" * (graph.is_recomputed(fold) and not sweep.forward)
    return node


def _node(item: Item, shown: Variable | None, graph: Graph, sweep: Sweep) -> Node:
    first = item.variables[0]
    if item.fold:
        node = _fold_node(item.fold, item, shown, graph, sweep)
    elif isinstance(first, Row):
        node = _box("operator", first.name, formula(first, value_text), first, sweep)
    elif shown:
        node = _box("input", first.name, first.name, first, sweep)
    else:
        label, span = counted(len(item.variables), "more input"), f"{first.name} and on"
        names = shortened("\n".join(each.name for each in item.variables), 1500)
        node = Node(
            "inputs",
            label,
            label,
            shortened(span, _LONGEST_LABEL),
            "",
            label,
            "",
            [("muted", "holds", names)],
        )
    node.finite = not sweep.marks or all(is_finite(each.value) for each in item.variables)
    return node


def _fit(nodes: list[Node], steps: list[Step], least: dict[str, float]) -> None:
    """Make each box wide enough for all that it will show."""
    derivatives = [len(node.derivative) for node in nodes]
    for step in steps:
        for place, text in step.derivatives:
            derivatives[place] = max(derivatives[place], len(text))
    for node, derivative in zip(nodes, derivatives, strict=True):
        numbers = 2 + len(node.value) + (4 + derivative if derivative else 0)  # Arrows and a gap.
        label = len(node.label) * LETTER_WIDTH + SIGN_WIDTH * (node.kind == "fold")
        needed = max(label + (node.tag_width + 4) * bool(node.tag), numbers * LETTER_WIDTH)
        node.width = max(2 * round(needed / 2 + BOX_PADDING), least.get(node.name, 0))


def _legend(sweep: Sweep) -> str:
    if sweep.seeded is None:
        return "adjoint = ∂result/∂node"
    seeded = sweep.recording.inputs[sweep.seeded] if sweep.recording.inputs else None
    if seeded is None or seeded.value.ndim:
        return "tangent"
    return f"tangent = ∂node/∂{shortened(seeded.name, 24)}"


def _folding_note(graph: Graph) -> list[Note]:
    closed = [item for item in graph.items if item.fold]
    if not closed:
        return []
    hidden = sum(len(item.variables) for item in closed)
    text = f"{counted(hidden, 'operator')} folded into {counted(len(closed), 'node')}, marked +."
    if len(graph.recording.rows) > MOST_NODES:
        text += f" Beyond {MOST_NODES} nodes, opening a fold closes others."
    return [Note(text)]


@np.errstate(all="ignore")  # The view itself marks a NaN.
def scene(sweep: Sweep, root: Fold, opened: Sequence[str], least: dict[str, float]) -> Scene:
    """The view with some folds open. `least` gives, by name, widths that boxes are to keep."""
    graph = Graph(sweep.recording, root, opened)
    nodes = [_node(*pair, graph, sweep) for pair in zip(graph.items, graph.shown, strict=True)]
    for mark in sweep.marks:
        nodes[graph.node[mark.variable]].tag = f"first {mark.found}"
    steps = steps_of(graph, sweep)
    for step in steps:
        for node in step.drops:
            nodes[node].dropped = True

    sources = [getattr(item.fold or item.variables[0], "source", None) for item in graph.items]
    lines = listing(filter(None, [*(row.source for row in sweep.recording.rows), *sources]))
    places = {key: place for place, key in enumerate(lines)}
    for box, source in zip(nodes, sources, strict=True):
        box.line = places.get(source[:2]) if source else None

    _fit(nodes, steps, least)
    again = {
        fold.key for fold in graph.open_folds() if graph.is_recomputed(fold) and not sweep.forward
    }
    labels = {
        fold: shortened(fold.title, _LONGEST_LABEL) + ", recomputed" * (fold.key in again)
        for fold in graph.open_folds()
    }
    layout, bands = placed(graph, [box.width for box in nodes], labels)
    for band in bands:
        band.recomputed = band.key in again
    for box, corner in zip(nodes, layout.corners, strict=True):
        box.x, box.y = corner
    return Scene(
        *summary.title(sweep.recording),
        mode="forward" if sweep.forward else "reverse",
        legend=_legend(sweep),
        notes=summary.notes(sweep) + _folding_note(graph),
        nodes=nodes,
        edges=[Edge(*link, points) for link, points in layout.routes.items()],
        bands=bands,
        lines=list(lines.values()),
        steps=steps,
        width=layout.width,
        height=layout.height,
    )
