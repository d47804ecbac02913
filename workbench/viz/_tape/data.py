"""A recorded tape as plain data: nodes, edges, source lines, and the steps of both sweeps."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.ad.leaves import is_array
from workbench.ad.tape import Row, Tape, Variable, brief
from workbench.core.op import describe
from workbench.viz._layout import BOX_HEIGHT, Point, lay_out
from workbench.viz._listing import Line, listing
from workbench.viz._view import counted, shortened

#: Of more operators than this, only those at the two ends are drawn. Inputs have a limit too.
MOST_OPERATORS, OPERATORS_AT_EACH_END, MOST_INPUTS = 100, 20, 24

#: Of a 12-pixel monospace font.
LETTER_WIDTH = 7.25
BOX_PADDING = 9
_LONGEST_LABEL = 40
_INFIX = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**", "matmul": "@",
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=",
}  # fmt: skip


@dataclass
class Node:
    """An input, an operator, or a fold that stands for many of either."""

    kind: str
    name: str
    formula: str
    #: What the box shows. `adjoint` is "" where there is none.
    label: str
    value: str
    adjoint: str = ""
    #: What selecting it shows. `line` is a position in `Scene.lines`.
    shape: str = ""
    value_array: str = ""
    adjoint_array: str = ""
    line: int | None = None
    finite: bool = True
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = BOX_HEIGHT


@dataclass
class Edge:
    source: int
    target: int
    points: list[Point]


@dataclass
class Term:
    """What one backward step adds to a node's adjoint. `before` is "" for its first term."""

    node: int
    factor: str
    amount: str
    before: str
    after: str


@dataclass
class Step:
    """One moment. `sweep` is "start", "forward", "seed" or "backward"."""

    sweep: str
    node: int | None = None
    #: Forward: the formula with its operands' numbers in place.
    numbers: str = ""
    terms: list[Term] = field(default_factory=list)


@dataclass
class Scene:
    title: str
    summary: str
    notes: list[str]
    nodes: list[Node]
    edges: list[Edge]
    lines: list[Line]
    steps: list[Step]
    width: float
    height: float

    def __str__(self) -> str:
        table = [(node.formula, node.value, node.adjoint) for node in self.nodes]
        if table:
            table.insert(0, ("step", "value", "adjoint" * any(row[2] for row in table)))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        rows = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        return "\n".join([f"{self.title}: {self.summary}", *self.notes, *rows])


def _adjoint_text(adjoint: Any) -> str:
    """The numbers if they are few. Else their norm, for the shape is that of the value."""
    if adjoint is None or (adjoint.size <= 3 and adjoint.ndim <= 1):
        return brief(adjoint)
    return f"norm {np.hypot.reduce(adjoint.ravel(), dtype=np.float64, initial=0.0):.4g}"


def _array_text(value: Any) -> str:
    if value is None:
        return ""
    if not value.ndim:
        return str(value)
    # Summarising shortens only long axes, so many short ones need a limit of their own.
    text = np.array2string(value, max_line_width=120, precision=4, threshold=36, edgeitems=2)
    return shortened(text, 1500)


def _infix(row: Row, operands: list[str]) -> str | None:
    parts = [f"({text})" if text.startswith("-") else text for text in operands]
    if row.op == "negative":
        return f"-{parts[0]}"
    if row.op not in _INFIX or any(row._params.values()):
        return None
    return f" {_INFIX[row.op]} ".join(parts)


def _formula(row: Row) -> str:
    pairs = zip(row.parents, row.inputs, strict=True)
    names = [parent.name if parent else brief(value) for parent, value in pairs]
    return _infix(row, names) or row._formula()


def _with_numbers(row: Row) -> str:
    if row._params and row.op not in _INFIX:
        return ""
    numbers = list(map(brief, row.inputs))
    return _infix(row, numbers) or f"{row.op}({', '.join(numbers)})"


def _is_finite(variable: Variable) -> bool:
    return bool(np.isfinite(variable.value).all())


def _node(group: list[Variable]) -> Node:
    first = group[0]
    if len(group) > 1:
        uses = Counter(each.op for each in group if isinstance(each, Row)).most_common()
        name = counted(len(group), "operator" if uses else "more input")
        span = shortened(f"{first.name} to {group[-1].name}", _LONGEST_LABEL)
        tally = "\n".join(f"{count:,} × {op}" for op, count in uses)
        finite = all(map(_is_finite, group))
        return Node("fold", name, name, name, span, value_array=tally or span, finite=finite)
    formula = f"{first.name} = {_formula(first)}" if isinstance(first, Row) else first.name
    return Node(
        kind="operator" if isinstance(first, Row) else "input",
        name=first.name,
        formula=formula,
        label=shortened(formula, _LONGEST_LABEL),
        value=brief(first.value),
        adjoint=_adjoint_text(first.adjoint),
        shape=describe(first.value),
        value_array=_array_text(first.value),
        adjoint_array=_array_text(first.adjoint),
        finite=_is_finite(first),
    )


def _groups(inputs: list[Variable], rows: list[Row]) -> list[list[Variable]]:
    """What each node stands for, in the order of the tape."""
    groups = [[each] for each in inputs]
    if len(inputs) > MOST_INPUTS:
        groups[MOST_INPUTS - 1 :] = [inputs[MOST_INPUTS - 1 :]]
    operators: list[list[Variable]] = [[row] for row in rows]
    if len(rows) > MOST_OPERATORS:
        middle = slice(OPERATORS_AT_EACH_END, -OPERATORS_AT_EACH_END)
        operators[middle] = [list(rows[middle])]
    return groups + operators


def _factor(row: Row, term: Any) -> str:
    """The partial derivative that a scalar rule applied, where its term and adjoint tell."""
    if term.shape or row.adjoint.shape or not np.isfinite(term) or not np.isfinite(row.adjoint):
        return ""
    return brief(term / row.adjoint) if row.adjoint else ""


def _backward_steps(groups: list[list[Variable]], places: dict[Variable, int]) -> list[Step]:
    """The sweep as the engine ran it, with the running sum of each adjoint."""
    steps: list[Step] = []
    sums: dict[Variable, Any] = {}
    for place, group in reversed(list(enumerate(groups))):
        pulled = [row for row in reversed(group) if isinstance(row, Row) and row._terms]
        added = [
            (row, parent, term)
            for row in pulled
            for position, term in row._terms.items()
            if (parent := row.parents[position]) is not None and places[parent] != place
        ]
        if len(group) > 1:  # A fold adds to each operand once.
            totals: dict[Variable, Any] = {}
            for _, parent, term in added:
                totals[parent] = totals.get(parent, 0) + term
            added = [(pulled[0], parent, total) for parent, total in totals.items()]
        terms = []
        for row, parent, term in added:
            before = sums.get(parent)
            sums[parent] = term if before is None else before + term
            factor = _factor(row, term) if len(group) == 1 else ""
            amounts = map(_adjoint_text, (term, before, sums[parent]))
            terms.append(Term(places[parent], factor, *amounts))
        if pulled:
            steps.append(Step("backward", place, terms=terms))
    if steps:  # The sweep starts at the result.
        return [Step("seed", steps[0].node), *steps]
    # The result may be an input itself.
    return [
        Step("seed", place)
        for variable, place in places.items()
        if variable.adjoint is not None and variable.adjoint.any()
    ]


def _notes(tape: Tape, name: str, inputs: list[Variable], rows: list[Row]) -> list[str]:
    notes = []
    if inner := [level.name for level in tape.levels[0].children if level.mode != "stage"]:
        notes.append(
            f"The work of the inner {' and '.join(dict.fromkeys(inner))} is on this tape too, "
            "each operator at the line that it serves."
        )
    if not inputs:
        notes.append("No argument holds numbers to differentiate, so the tape is empty.")
    elif not rows:
        notes.append(f"{name} applied no operator to its arguments.")
    if inputs and inputs[0].adjoint is None:
        result = tape.result
        found = describe(np.asarray(result)) if is_array(result) else f"a {type(result).__name__}"
        notes.append(
            f"The result is {'None' if result is None else found}, not one number, so there is no "
            "backward sweep. Reduce it, as with np.sum, to see one."
        )
    if len(rows) > MOST_OPERATORS:
        notes.append(
            f"Beyond {MOST_OPERATORS} operators only the first and last {OPERATORS_AT_EACH_END} "
            "are drawn, and one node stands for the rest. wb.record has them all."
        )
    if len(inputs) > MOST_INPUTS:
        notes.append(f"Beyond {MOST_INPUTS} inputs, one node stands for the rest.")
    if broken := next((each for each in (*inputs, *rows) if not _is_finite(each)), None):
        notes.append(f"The first value that is not finite is {broken.name}.")
    return notes


def _fit_boxes(nodes: list[Node], steps: list[Step]) -> None:
    """Make each box wide enough for all that it will show."""
    adjoints = [len(node.adjoint) for node in nodes]
    for step in steps:
        for term in step.terms:
            if nodes[term.node].adjoint:
                adjoints[term.node] = max(adjoints[term.node], len(term.after))
    for node, adjoint in zip(nodes, adjoints, strict=True):
        numbers = 2 + len(node.value) + (4 + adjoint if adjoint else 0)  # With arrows and a gap.
        node.width = 2 * round(max(len(node.label), numbers) * LETTER_WIDTH / 2 + BOX_PADDING)


@np.errstate(all="ignore")  # The user's function has had its warnings.
def scene(tape: Tape) -> Scene:
    """What the outermost level of a reverse-mode recording did. It renumbers the tape's rows."""
    inputs = [each for each in tape.inputs if each.level == 0]
    rows = [row for row in tape.rows if row.level == 0]
    for number, row in enumerate(rows, 1):  # Rows of inner levels would leave gaps.
        row.name = f"v{number}"
    groups = _groups(inputs, rows)
    places = {variable: place for place, group in enumerate(groups) for variable in group}
    nodes = list(map(_node, groups))

    lines = listing(row.source for row in rows if row.source)
    line_places = {key: place for place, key in enumerate(lines)}
    steps = [Step("start")]
    for place, (first, *others) in enumerate(groups):
        if isinstance(first, Row):
            steps.append(Step("forward", place, "" if others else _with_numbers(first)))
            if first.source and not others:
                nodes[place].line = line_places.get((first.source.file, first.source.line))
    steps += _backward_steps(groups, places)

    _fit_boxes(nodes, steps)
    links = {(places[parent], places[row]) for row in rows for parent in row.parents if parent}
    layout = lay_out([node.width for node in nodes], sorted(k for k in links if k[0] != k[1]))
    for node, corner in zip(nodes, layout.corners, strict=True):
        node.x, node.y = corner
    name = tape.levels[0].function
    return Scene(
        title=f"Tape of {name}",
        summary=f"{counted(len(inputs), 'input')}, {counted(len(rows), 'operator')}",
        notes=_notes(tape, name, inputs, rows),
        nodes=nodes,
        edges=[Edge(*link, points) for link, points in layout.routes.items()],
        lines=list(lines.values()),
        steps=steps,
        width=layout.width,
        height=layout.height,
    )
