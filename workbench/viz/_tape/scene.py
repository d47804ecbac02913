"""What the page and the figure are given to draw: plain data, with every text and place settled."""

from __future__ import annotations

from dataclasses import dataclass, field

from workbench.viz._layout import BOX_HEIGHT, Point
from workbench.viz._listing import Line
from workbench.viz._tape.words import Maths

#: Of the 12-pixel monospace font in boxes, and of the 11-pixel one in tags and on bands.
LETTER_WIDTH, SMALL_LETTER_WIDTH = 7.25, 6.65
BOX_PADDING = 9
#: The room for the sign that opens or closes a fold, and for the heading of an open one.
SIGN_WIDTH, HEADING_HEIGHT = 18, 24


@dataclass
class Node:
    """`kind` is "input", "operator", "fold", or "inputs" for those beyond the limit."""

    kind: str
    #: The variable's name, or the fold's key.
    name: str
    #: What the box shows. `derivative` is the adjoint or the tangent, or "" where there is none.
    label: str
    value: str
    derivative: str
    #: What selecting it shows. `line` is a position in `Scene.lines`.
    title: str
    facts: str
    arrays: list[tuple[str, str, str]]  # a colour, a heading, the numbers
    line: int | None = None
    #: "first NaN", "first inf", "recomputed" or "".
    tag: str = ""
    finite: bool = True
    #: Whether its value is dropped after the forward sweep, and computed again.
    dropped: bool = False
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = BOX_HEIGHT

    @property
    def tag_width(self) -> float:
        return round(len(self.tag) * SMALL_LETTER_WIDTH + 10) if self.tag else 0


@dataclass
class Edge:
    source: int
    target: int
    points: list[Point]


@dataclass
class Band:
    """An open fold, as a frame around the layers of its nodes."""

    key: str
    label: str
    recomputed: bool
    x: float
    y: float
    width: float
    height: float


@dataclass
class Step:
    """One moment. `sweep` is "start", "forward", "drop", "seed", "recompute" or "backward"."""

    sweep: str
    #: Orders the steps whichever folds are open, so that the page can keep its place.
    time: float
    words: str
    node: int | None = None
    maths: list[Maths] = field(default_factory=list)
    #: The nodes whose values appear, and those whose values go.
    fills: list[int] = field(default_factory=list)
    drops: list[int] = field(default_factory=list)
    #: The nodes whose derivatives change, each with what it then is.
    derivatives: list[tuple[int, str]] = field(default_factory=list)
    #: The nodes at the other ends of the edges that carry something.
    along: list[int] = field(default_factory=list)


@dataclass
class Note:
    text: str
    #: For a NaN or inf: the `time` of the step in which it arises.
    time: float | None = None


@dataclass
class Scene:
    title: str
    summary: str
    #: "reverse" or "forward", and what the derivative in each box then is.
    mode: str
    legend: str
    notes: list[Note]
    nodes: list[Node]
    edges: list[Edge]
    bands: list[Band]
    lines: list[Line]
    steps: list[Step]
    width: float
    height: float
