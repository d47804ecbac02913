"""Builds a `TapeScene`: a box for each node, the source listing, the steps and the layout."""

from __future__ import annotations

from collections import Counter

from workbench.core.values import describe
from workbench.debugging.rows import Row, Variable
from workbench.viz._drawing import CHAR_WIDTH
from workbench.viz._listing import Listing
from workbench.viz._tape import summary
from workbench.viz._tape.formatting import array_text, derivative_text, formula, value_text
from workbench.viz._tape.graph import NodeContents, VisibleGraph
from workbench.viz._tape.group_layout import lay_out_with_groups
from workbench.viz._tape.groups import MOST_NODES, Group
from workbench.viz._tape.scene import (
    BOX_PADDING,
    LONGEST_LABEL,
    SIGN_WIDTH,
    Edge,
    NodeBox,
    Note,
    SweepStep,
    TapeScene,
)
from workbench.viz._tape.steps import sweep_steps
from workbench.viz._tape.sweep import Sweep, is_finite
from workbench.viz._text import counted, shortened


def _box(kind: str, name: str, title: str, shown: Variable, sweep: Sweep) -> NodeBox:
    """A node that shows one variable's numbers."""
    derivative = sweep.derivative(shown)
    heading = sweep.noun if sweep.forward else "adjoint, after the whole sweep"
    arrays = [("value", "value", shown.value), ("derivative", heading, derivative)]
    node = NodeBox(kind, name, title, value_text(shown.value), derivative_text(derivative))
    node.facts = describe(shown.value)
    node.arrays = [(style, text, array_text(x)) for style, text, x in arrays if x is not None]
    return node


def _group_node(group: Group, shown: Variable | None, graph: VisibleGraph) -> NodeBox:
    if shown is None:
        value = counted(len(graph.results(group)), "result")
        node = NodeBox("group", group.key, group.title, value)
    else:
        result = "" if group.title.endswith(f" {shown.name}") else f" → {shown.name}"
        node = _box("group", group.key, group.title + result, shown, graph.sweep)
    uses = Counter(row.op for row in graph.recording.rows[group.start : group.stop])
    counts = "\n".join(f"{count:,} × {op}" for op, count in uses.most_common())
    node.arrays.append(("muted", f"holds {counted(uses.total(), 'operator')}", counts))
    node.tag = "recomputed" * graph.is_recomputed(group)
    return node


def _node(item: NodeContents, shown: Variable | None, graph: VisibleGraph) -> NodeBox:
    first = item.variables[0]
    if item.group:
        node = _group_node(item.group, shown, graph)
    elif isinstance(first, Row):
        node = _box("operator", first.name, formula(first, value_text), first, graph.sweep)
    elif shown:
        node = _box("input", first.name, first.name, first, graph.sweep)
    else:
        title = counted(len(item.variables), "more input")
        node = NodeBox("inputs", title, title, shortened(f"from {first.name} on", LONGEST_LABEL))
        names = "\n".join(each.name for each in item.variables)
        node.arrays = [("muted", "holds", shortened(names, 1500))]
    node.label = shortened(node.title, LONGEST_LABEL)
    node.finite = not graph.sweep.nonfinite or all(is_finite(x.value) for x in item.variables)
    return node


def _set_widths(nodes: list[NodeBox], steps: list[SweepStep], min_widths: dict[str, float]) -> None:
    """Make each box wide enough for all that it will show."""
    derivatives = [len(node.derivative) for node in nodes]
    for step in steps:
        for index, text in step.derivatives:
            derivatives[index] = max(derivatives[index], len(text))
    for node, derivative in zip(nodes, derivatives, strict=True):
        numbers = 2 + len(node.value) + (4 + derivative if derivative else 0)  # Arrows and a gap.
        label = len(node.label) * CHAR_WIDTH + SIGN_WIDTH * (node.kind == "group")
        needed = max(label + (node.tag_width + 4) * bool(node.tag), numbers * CHAR_WIDTH)
        node.width = max(2 * round(needed / 2 + BOX_PADDING), min_widths.get(node.name, 0))


def _legend(sweep: Sweep) -> str:
    if sweep.wrt is None:
        return "adjoint = ∂result/∂node"
    wrt = sweep.recording.inputs[sweep.wrt] if sweep.recording.inputs else None
    if wrt is None or wrt.value.ndim:
        return "tangent"
    return f"tangent = ∂node/∂{shortened(wrt.name, 24)}"


def _collapsed_note(graph: VisibleGraph) -> list[Note]:
    closed = [item for item in graph.items if item.group]
    if not closed:
        return []
    hidden = sum(len(item.variables) for item in closed)
    text = f"{counted(hidden, 'operator')} collapsed into {counted(len(closed), 'node')}, marked +."
    if len(graph.recording.rows) > MOST_NODES:
        text += f" Beyond {MOST_NODES} nodes, opening one group closes others."
    return [Note(text)]


def build_scene(graph: VisibleGraph, min_widths: dict[str, float]) -> TapeScene:
    """The scene of a graph. `min_widths` has the least widths of its boxes, by name."""
    sweep = graph.sweep
    nodes = [_node(*pair, graph) for pair in zip(graph.items, graph.shown, strict=True)]
    for first in sweep.nonfinite:
        nodes[graph.node[first.variable]].tag = f"first {first.found}"
    steps = sweep_steps(graph)
    for step in steps:
        for node in step.discarded:
            nodes[node].dropped = True

    sources = [getattr(item.group or item.variables[0], "source", None) for item in graph.items]
    listing = Listing([*(row.source for row in sweep.recording.rows), *sources])
    for box, source in zip(nodes, sources, strict=True):
        box.line = listing.index(source)

    _set_widths(nodes, steps, min_widths)
    layout, frames = lay_out_with_groups(graph, [box.width for box in nodes])
    for box, corner in zip(nodes, layout.corners, strict=True):
        box.x, box.y = corner
    return TapeScene(
        *summary.title(sweep.recording),
        mode="forward" if sweep.forward else "reverse",
        legend=_legend(sweep),
        notes=summary.notes(sweep) + _collapsed_note(graph),
        nodes=nodes,
        edges=[Edge(*edge, points) for edge, points in layout.routes.items()],
        frames=frames,
        lines=listing.lines,
        steps=steps,
        width=layout.width,
        height=layout.height,
    )
