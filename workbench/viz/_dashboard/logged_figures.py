"""The Matplotlib figures that a user logs, as pictures in bounded memory."""

from __future__ import annotations

import io
import itertools
import sys
from dataclasses import dataclass, field
from typing import NamedTuple

from matplotlib.figure import Figure

MOST_FIGURES, MOST_FRAMES = 6, 12
#: The longest side of a picture, in pixels.
_SIDE = 800


def to_png(figure: Figure) -> bytes:
    """A PNG of the figure as it is now, so that its owner may go on to change it."""
    png = io.BytesIO()
    dpi = _SIDE / max(figure.get_size_inches())
    figure.savefig(png, format="png", dpi=dpi, bbox_inches="tight", metadata={"Software": None})
    if figure.canvas.manager is not None and (pyplot := sys.modules.get("matplotlib.pyplot")):
        pyplot.close(figure)  # Or pyplot would keep them all, and show them when the cell ends.
    return png.getvalue()


class Frame(NamedTuple):
    step: int
    #: Names the picture in messages.
    key: str
    png: bytes


@dataclass
class FigureSeries:
    """The newest picture of one name in one run, and some evenly spread earlier ones."""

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
    """The reels of all runs, by the run's number and the figure's name."""

    def __init__(self) -> None:
        self.reels: dict[tuple[int, str], FigureSeries] = {}
        self.has_dropped = False
        self._keys = map(str, itertools.count())
        self._unsent: set[str] = set()

    def add(self, run: int, name: str, step: int, png: bytes) -> None:
        frame = Frame(step, next(self._keys), png)
        self.reels[run, name] = reel = self.reels.get((run, name)) or FigureSeries()
        reel.add(frame)
        self._unsent.add(frame.key)
        if len(self.reels) > MOST_FIGURES:
            del self.reels[next(iter(self.reels))]
            self.has_dropped = True

    def forget(self, run: int) -> None:
        self.reels = {key: reel for key, reel in self.reels.items() if key[0] != run}

    def pictures(self) -> dict[str, bytes]:
        return {frame.key: frame.png for reel in self.reels.values() for frame in reel.frames}

    def news(self) -> dict[str, bytes]:
        """The pictures not sent yet, if any, with each reel's newest for a page that missed it."""
        unsent, self._unsent = self._unsent, set()
        if not unsent:
            return {}
        wanted = unsent | {reel.frames[-1].key for reel in self.reels.values()}
        return {key: png for key, png in self.pictures().items() if key in wanted}
