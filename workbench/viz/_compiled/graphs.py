"""Lays out the graphs before and after the passes, as boxes and edges."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from workbench.compiler.branches import guard
from workbench.compiler.emitter import COPY
from workbench.compiler.report import Kernel, Report
from workbench.compiler.report_sections import Section
from workbench.compiler.report_words import Names
from workbench.core.node import Node, Var
from workbench.core.op import Restride
from workbench.core.printing import key_text
from workbench.core.source import Source
from workbench.core.values import describe
from workbench.debugging.rows import brief
from workbench.viz._drawing import CHAR_WIDTH, Point, badge_width
from workbench.viz._labels import short_labels
from workbench.viz._layout import BOX_HEIGHT, lay_out
from workbench.viz._listing import Listing
from workbench.viz._text import counted, infix, shortened

#: A graph with more operators or pixels than the first two is a list, of at most `MOST_LISTED`.
MOST_DRAWN, WIDEST, MOST_LISTED = 60, 1300, 400
MOST_INPUTS = 6
#: These agree with static/compiled-graph.js.
HEIGHT, PADDING = 24, 8
#: The width of one character in the 11-pixel font of tags.
_TAG_CHAR_WIDTH = 6.7
_LONGEST_TEXT, _LONGEST_NAME, _MOST_OPERANDS, _MARGIN = 64, 24, 4, 8
#: The layout is made for the tape's larger boxes, and shrunk by these.
_ACROSS, _DOWN = 0.8, HEIGHT / BOX_HEIGHT


@dataclass
class OperatorBox:
    text: str
    #: For its tooltip: the text with nothing left out, and the dtype and shape.
    about: str
    #: "input", "operator", or "removed" for one that the passes took out.
    kind: str
    tag: str = ""
    #: The numbers of the kernels that compute it, and then of those that fill or copy for it.
    kernels: list[int] = field(default_factory=list)
    line: int | None = None
    x: float = 0
    y: float = 0
    width: float = 0


@dataclass
class GraphPicture:
    caption: str
    width: float
    height: float
    boxes: list[OperatorBox]
    edges: list[list[Point]]


def _formula(node: Node, name: Callable[[Var], str]) -> str:
    operands = list(map(name, node.operands))
    op = node.op.name
    if "key" in node.params:
        operands[0] = "zeros" if operands[0] in ("0", "0.0") else operands[0]
        operands[0] += key_text(node.params["key"])
    if op == "index":
        return operands[0]
    if op == "astype":
        return f"{node.results[0].dtype}({operands[0]})"
    if op == "add_product":
        return "{2} + {0} @ {1}".format(*operands)
    if formula := infix(op, operands):
        return formula
    if len(operands) > _MOST_OPERANDS:
        operands[_MOST_OPERANDS - 1 :] = ["…"]
    return f"{op}({', '.join(operands)})"


def _statement(results: str, node: Node, name: Callable[[Var], str]) -> str:
    if node.op is guard:  # Its result only keeps it in the graph.
        return "guard {} == {}".format(*map(name, node.operands[1:]))
    return f"{results} = {_formula(node, name)}"


def operator_lines(nodes: Sequence[Node], names: Names, most: int) -> list[str]:
    """At most `most` lines, one for each node. If there are more, the last counts the rest."""
    shown = nodes if len(nodes) <= most else nodes[: most - 1]
    lines = [_statement(names[x.results[0]], x, names.__getitem__) for x in shown]
    return lines + [f"… {len(nodes) - len(shown):,} more operators"] * (len(nodes) > most)


def _shrunk(point: Point) -> Point:
    return round(point[0] * _ACROSS, 1), round(point[1] * _DOWN, 1)


def _as_graph(caption: str, boxes: dict[Node | Var, OperatorBox]) -> GraphPicture | None:
    shown, nodes = list(boxes.values()), [(i, x) for i, x in enumerate(boxes) if type(x) is Node]
    index = {x: i for i, x in enumerate(boxes)} | {y: i for i, x in nodes for y in x.results}
    pairs = sorted({(index[x], i) for i, node in nodes for x in node.operands if x in index})
    layout = lay_out([box.width / _ACROSS for box in shown], pairs)
    width, height = _shrunk((layout.width, layout.height))
    if width > WIDEST:
        return None
    for box, corner in zip(shown, layout.corners, strict=True):
        box.x, box.y = _shrunk(corner)
    edges = [list(map(_shrunk, route)) for route in layout.routes.values()]
    return GraphPicture(caption, width, height, shown, edges)


def _as_graph_or_list(
    caption: str, boxes: dict[Node | Var, OperatorBox], total: int
) -> GraphPicture:
    """`total` counts the graph's nodes, of which `boxes` may hold just the first."""
    for box in boxes.values():
        box.width = 2 * PADDING + round(CHAR_WIDTH * len(box.text) + _TAG_CHAR_WIDTH * len(box.tag))
        box.width += 7 * bool(box.tag) + (badge_width(box.kernels[0]) + 2 if box.kernels else 0)
    operators = {node: box for node, box in boxes.items() if box.kind != "input"}
    if len(operators) == total <= MOST_DRAWN:
        # The formulas name the inputs anyway, and a model's many weights would crowd the rest.
        picture = _as_graph(caption, boxes if len(boxes) - total <= MOST_INPUTS else operators)
        if picture:
            return picture
    shown = list(operators.values())
    for row, box in enumerate(shown):
        box.x, box.y = _MARGIN, _MARGIN + row * (HEIGHT + 3)
    why = "too large to draw, so listed"
    if total > len(shown):
        why = f"the first {len(shown):,} of {counted(total, 'value')}"
    width = max((box.width for box in shown), default=0) + 2 * _MARGIN
    height = 2 * _MARGIN + len(shown) * (HEIGHT + 3)
    return GraphPicture(f"{caption}: {why}" if caption else why, width, height, shown, [])


class GraphBuilder:
    """Makes a picture of each section of a report, until `MOST_LISTED` operators are shown."""

    def __init__(self, report: Report, kernels: Mapping[int, Kernel]) -> None:
        """`kernels` are those that the view lists, by number."""
        self._report, self._kernels = report, kernels
        inputs = (x.names[var] for x in report.sections for var in x.staged.inputs)
        self._labels = short_labels([*report.names.arguments, *inputs], _LONGEST_NAME)
        #: For each value, the kernels that compute it, and then those that fill or copy for it.
        self._kernels_of: dict[int, list[int]] = {}
        steps = [(number, step) for number, kernel in kernels.items() for step in kernel.steps]
        for number, step in sorted(steps, key=lambda each: each[1].scalar == COPY):
            if step.node is not None:
                self._kernels_of.setdefault(report.value_of(step.node), []).append(number)
        for number, kernel in kernels.items():
            for node in kernel.taped[:MOST_LISTED]:
                self._kernels_of.setdefault(report.value_of(node), []).append(number)
        self.sections = []
        budget = MOST_LISTED
        for section in report.sections:
            if budget > 0:
                self.sections.append((section, budget))
            budget -= max(1, len(section.staged.nodes), len(section.simplified.nodes))

    def sources(self) -> list[Source]:
        graphs = ((g, n) for each, n in self.sections for g in (each.staged, each.simplified))
        return [x for graph, n in graphs for node in graph.nodes[:n] for x in node.sources]

    def pictures(self, is_staged: bool, listing: Listing) -> list[GraphPicture]:
        return [self._picture(*each, is_staged, listing) for each in self.sections]

    def _picture(
        self, section: Section, budget: int, is_staged: bool, listing: Listing
    ) -> GraphPicture:
        graph, names = section.staged if is_staged else section.simplified, self._report.names

        def name(var: Var) -> str:
            if var.constant is not None and not var.shape:
                return brief(var.constant[()])
            return (is_staged and section.names.get(var)) or names[var]

        def label(var: Var) -> str:
            return self._labels.get(whole := name(var), whole)

        nodes, outputs = graph.nodes[:budget], set(graph.outputs)
        used = outputs.union(*(node.operands for node in nodes))
        boxes: dict[Node | Var, OperatorBox] = {
            var: OperatorBox(label(var), f"{name(var)}\n{describe(var)}", "input")
            for var in graph.inputs
            if var in used
        }
        for node in nodes:
            results = shortened(", ".join(map(name, node.results)), _LONGEST_NAME)
            text = shortened(_statement(results, node, label), _LONGEST_TEXT)
            type_text = shortened(", ".join(map(describe, node.results)), _LONGEST_TEXT)
            about = f"{_statement(results, node, name)}\n{type_text}"
            box = boxes[node] = OperatorBox(
                text, about, "operator", line=listing.index(node.source)
            )
            if is_staged:
                box.tag = section.fates.get(node, "")
                box.kind = "removed" if box.tag else "operator"
            else:
                numbers = self._kernels_of.get(names.number(node.results[0]), ())
                box.kernels = list(dict.fromkeys(numbers))
                box.tag = self._storage_tag(node, results, box.kernels)
            if not outputs.isdisjoint(node.results) and not box.tag and node.op is not guard:
                is_check = self._report.has_check and not section.title
                box.tag = "check" if is_check and graph.outputs[-1] in node.results else "result"
        return _as_graph_or_list(section.title, boxes, len(graph.nodes))

    def _storage_tag(self, node: Node, name: str, kernels: Sequence[int]) -> str:
        if kernels:
            return "register" if name in self._kernels[kernels[0]].in_registers else ""
        return "view" if isinstance(getattr(node.op, "kernel", None), Restride) else ""
