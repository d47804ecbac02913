"""The colours of the views, and a canvas on which their Matplotlib figures are drawn in pixels."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon
from matplotlib.path import Path
from matplotlib.text import Text

from workbench.core.numpy_warnings import call_from
from workbench.core.source import is_users_file
from workbench.viz._text import printable

# The light theme of static/view.css. The series have the hues of Okabe and Ito's palette.
INK, MUTED, RULE, PANEL, ALARM = "#1f2328", "#656d76", "#c9ced4", "#f6f8fa", "#b3206e"
SERIES = ("#0072b2", "#c75000", "#008a64", "#b8609a", "#a87800", "#555555")

#: Figures are laid out in CSS pixels, like the page.
PIXELS_PER_INCH = 96
#: The width of one character in the 12-pixel monospace font.
CHAR_WIDTH = 7.25

Point = tuple[float, float]


class ViewFigure(Figure):
    """A figure that draws control characters as escapes. No font has them, and SVG forbids them."""

    def draw(self, renderer: RendererBase) -> None:
        for text in self.findobj(Text):
            text.set_text(printable(text.get_text()))
        # Matplotlib's warnings, as of a missing glyph, name the nearest caller outside itself.
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        users = (frame for frame in frames if is_users_file(frame.f_code.co_filename))
        call_from(next(users, frames[0]), super().draw, (renderer,), {})


def blank_figure(width: float, height: float) -> Figure:
    """A white figure of a size in pixels. It is not registered with pyplot."""
    size = (width / PIXELS_PER_INCH, height / PIXELS_PER_INCH)
    figure = ViewFigure(figsize=size, dpi=PIXELS_PER_INCH, facecolor="white")
    figure.set_layout_engine("none")
    return figure


def text_style(pixels: float, color: Any = INK, **more: Any) -> dict[str, Any]:
    """Options for Matplotlib text that is shown as written, dollar signs included."""
    size = pixels * 72 / PIXELS_PER_INCH
    return {"fontsize": size, "color": color, "parse_math": False, "usetex": False, **more}


def tint(color: str, strength: float) -> tuple[float, ...]:
    """`color` mixed with white. A `strength` of 0 gives white."""
    return tuple(1 - strength * (1 - part) for part in to_rgb(color))


def badge_width(number: int) -> float:
    return max(16, 5 + 7 * len(str(number)))


class Canvas:
    """Axes whose units are pixels, with y growing downwards. `finish` sets their extent."""

    def __init__(self) -> None:
        self._figure = blank_figure(1, 1)
        self.axes = self._figure.add_axes((0, 0, 1, 1))
        self.axes.set_axis_off()

    def text(
        self, x: float, y: float, text: str, color: str = INK, size: float = 12, **more: Any
    ) -> None:
        """Write `text`, centred vertically on `y`."""
        self.axes.text(x, y, text, **text_style(size, color, va="center", **more))

    def code(
        self, x: float, y: float, text: str, color: str = INK, size: float = 12, **more: Any
    ) -> None:
        """Write `text` in the monospace font."""
        self.text(x, y, text, color, size, family="DejaVu Sans Mono", **more)

    def box(
        self, x: float, y: float, width: float, height: float, radius: float = 5, **style: Any
    ) -> None:
        """Draw a rounded rectangle whose top left corner is at `x` and `y`."""
        shape = f"round,pad=0,rounding_size={radius}"
        self.axes.add_artist(FancyBboxPatch((x, y), width, height, shape, linewidth=0.9, **style))

    def badge(self, x: float, y: float, number: int, color: str) -> float:
        """Draw a number on a coloured square, and return the square's width."""
        width = badge_width(number)
        self.box(x, y - 8, width, 16, 4, color=color)
        self.text(x + width / 2, y + 0.5, str(number), "white", 10, ha="center", weight="bold")
        return width

    def lines(
        self, lines: Sequence[Sequence[Any]], color: Any = RULE, width: float = 0.8, **style: Any
    ) -> None:
        """Draw polylines, each of which is a sequence of points."""
        collection = LineCollection(lines, colors=color, linewidths=width, **style)
        self.axes.add_collection(collection, autolim=False)

    def polygon(self, *corners: Point) -> None:
        self.axes.add_artist(Polygon(corners, color=MUTED, linewidth=0))

    def edge(self, points: Sequence[Point], head: float) -> None:
        """Draw a graph's edge: S-curves down through `points`, and an arrowhead `head` long."""
        x, y = points[-1]
        vertices = [points[0]]
        for (x0, y0), (x1, y1) in pairwise([*points[:-1], (x, y - head + 1)]):
            vertices += [(x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1)]
        curve = Path(vertices, [Path.MOVETO] + [Path.CURVE4] * (len(vertices) - 1))
        self.axes.add_artist(PathPatch(curve, fill=False, edgecolor=MUTED, linewidth=0.9))
        self.polygon((x, y), (x - head / 2, y - head), (x + head / 2, y - head))

    def finish(self, width: float, height: float, left: float = 0, top: float = 0) -> Figure:
        """The figure, sized to show the rectangle with this top left corner."""
        self._figure.set_size_inches(width / PIXELS_PER_INCH, height / PIXELS_PER_INCH)
        self.axes.set(xlim=(left, left + width), ylim=(top + height, top))
        return self._figure
