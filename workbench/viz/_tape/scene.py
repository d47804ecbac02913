"""What the page and the figure of a tape draw: plain data, with all text and positions set."""

from __future__ import annotations

from dataclasses import dataclass, field

from workbench.viz._drawing import Point
from workbench.viz._layout import BOX_HEIGHT
from workbench.viz._listing import SourceLine
from workbench.viz._tape.formatting import Maths

#: The width of one character in the 11-pixel monospace font of tags and group headings.
SMALL_CHAR_WIDTH = 6.65
BOX_PADDING, LONGEST_LABEL = 9, 44
#: The width of the + or − that opens or closes a group, and the height of an open one's heading.
SIGN_WIDTH, HEADING_HEIGHT = 18, 24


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
class GroupBox:
    """The frame around the nodes of an open group."""

    key: str
    label: str
    recomputed: bool
    x: float
    y: float
    width: float
    height: float


@dataclass
class SweepStep:
    """One step of the player.

    `sweep` is "start", "forward", "drop", "seed", "recompute" or "backward".
    """

    sweep: str
    #: Orders the steps whichever groups are open, so that the page can keep its position.
    time: float
    description: str
    node: int | None = None
    maths: list[Maths] = field(default_factory=list)
    #: The nodes whose values are computed in this step, and those whose values are discarded.
    computed: list[int] = field(default_factory=list)
    discarded: list[int] = field(default_factory=list)
    #: The nodes whose derivatives change, each with what it then is.
    derivatives: list[tuple[int, str]] = field(default_factory=list)
    #: The operands that this step reads values from, or adds adjoints to.
    neighbours: list[int] = field(default_factory=list)


@dataclass
class Note:
    text: str
    #: For a NaN or inf: the `time` of the step in which it arises.
    time: float | None = None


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
