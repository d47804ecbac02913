"""Builds the `TapeScene` that the page and the figure draw: plain data, with all positions set."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from workbench.core.values import describe, is_complex
from workbench.debugging.rows import Row, Variable
from workbench.viz._drawing import CHAR_WIDTH, Point
from workbench.viz._layout import BOX_HEIGHT
from workbench.viz._listing import Listing, SourceLine
from workbench.viz._tape import group_layout, summary
from workbench.viz._tape.formatting import array_text, derivative_text, formula, value_text
from workbench.viz._tape.graph import MOST_NODES, NodeContents, VisibleGraph
from workbench.viz._tape.group_layout import LONGEST_LABEL, SIGN_WIDTH, SMALL_CHAR_WIDTH, GroupBox
from workbench.viz._tape.groups import Group
from workbench.viz._tape.steps import SweepStep, sweep_steps
from workbench.viz._tape.summary import Note
from workbench.viz._tape.sweep import Sweep
from workbench.viz._text import counted, shortened

BOX_PADDING = 9


@dataclass
class NodeBox:
    """A node's box. `kind` is "input", "operator", "group", or "inputs" for many in one box."""

    kind: str
    #: The variable's name, or the group's key.
    name: str
    #: The full text of `label`.
    title: str
    #: `derivative` is the adjoint or the tangent, or "" where there is none.
    value: str
    derivative: str = ""
    #: What selecting it shows: its dtype and shape, and for each array a style, a heading and text.
    facts: str = ""
    arrays: list[tuple[str, str, str]] = field(default_factory=list)
    label: str = ""
    #: A position in `TapeScene.lines`.
    line: int | None = None
    #: "first NaN", "first inf", "recomputed" or "".
    tag: str = ""
    #: False if it has a NaN or inf that reaches the result or a derivative.
    finite: bool = True
    #: Whether it is inside a checkpoint, so that its value is discarded and later recomputed.
    dropped: bool = False
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = BOX_HEIGHT

    @property
    def tag_width(self) -> float:
        return round(len(self.tag) * SMALL_CHAR_WIDTH + 10) if self.tag else 0


@dataclass
class Edge:
    source: int
    target: int
    points: list[Point]


@dataclass
class TapeScene:
    title: str
    summary: str
    #: "reverse" or "forward", and what the derivative in each box then is.
    mode: str
    legend: str
    notes: list[Note]
    nodes: list[NodeBox]
    edges: list[Edge]
    frames: list[GroupBox]
    lines: list[SourceLine]
    steps: list[SweepStep]
    width: float
    height: float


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
    node.finite = graph.sweep.harmful.isdisjoint(item.variables)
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
    return f"tangent = ∂node/∂{shortened(wrt.name, 24)}{'.real' * is_complex(wrt.value)}"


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
    layout, frames = group_layout.lay_out_with_groups(graph, [box.width for box in nodes])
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
