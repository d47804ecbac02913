"""The Matplotlib figures that a user logs, kept as PNGs in bounded memory."""

from __future__ import annotations

import io
import itertools
import sys
from dataclasses import dataclass, field
from typing import NamedTuple

from matplotlib.figure import Figure

from workbench.training.mathtext import drawing_lock

#: The limits on figures that have different names or runs, and on the frames kept of each.
MOST_FIGURES, MOST_FRAMES = 6, 12
#: The longest side of a PNG, in pixels.
_SIDE = 800


def to_png(figure: Figure) -> bytes:
    """A PNG of the figure as it is now, so that its owner may go on to change it."""
    png = io.BytesIO()
    dpi = _SIDE / max(figure.get_size_inches())
    with drawing_lock():  # A tight box lays out formulas outside the lock that drawing takes.
        figure.savefig(png, format="png", dpi=dpi, bbox_inches="tight", metadata={"Software": None})
    if figure.canvas.manager is not None and (pyplot := sys.modules.get("matplotlib.pyplot")):
        pyplot.close(figure)  # Or pyplot would keep them all, and show them when the cell ends.
    return png.getvalue()


class Frame(NamedTuple):
    """A figure as it was logged at one step."""

    step: int
    #: Identifies the PNG in messages to the page.
    key: str
    png: bytes


@dataclass
class FigureSeries:
    """The frames of one figure of one run: the newest, and earlier ones at even intervals."""

    frames: list[Frame] = field(default_factory=list)
    _count: int = 0
    _stride: int = 1

    def add(self, frame: Frame) -> None:
        if self.frames and (self._count - 1) % self._stride:
            self.frames.pop()  # It was kept only for being the newest.
        if len(self.frames) == MOST_FRAMES:
            self.frames, self._stride = self.frames[::2], self._stride * 2
        self.frames.append(frame)
        self._count += 1


class LoggedFigures:
    """The figures of all runs."""

    def __init__(self) -> None:
        #: By the run's number and the figure's name.
        self.series: dict[tuple[int, str], FigureSeries] = {}
        self.has_dropped = False
        self._keys = map(str, itertools.count())
        self._unsent: set[str] = set()

    def add(self, run: int, name: str, step: int, png: bytes) -> None:
        frame = Frame(step, next(self._keys), png)
        self.series.setdefault((run, name), FigureSeries()).add(frame)
        self._unsent.add(frame.key)
        if len(self.series) > MOST_FIGURES:
            del self.series[next(iter(self.series))]
            self.has_dropped = True

    def drop_run(self, run: int) -> None:
        self.series = {key: each for key, each in self.series.items() if key[0] != run}

    def pictures(self) -> dict[str, bytes]:
        return {frame.key: frame.png for each in self.series.values() for frame in each.frames}

    def take_unsent(self) -> dict[str, bytes]:
        """The PNGs not sent yet. If there are any, each figure's newest is sent again with them.

        That is for a page that missed the earlier message.
        """
        unsent, self._unsent = self._unsent, set()
        if not unsent:
            return {}
        wanted = unsent | {each.frames[-1].key for each in self.series.values()}
        return {key: png for key, png in self.pictures().items() if key in wanted}
