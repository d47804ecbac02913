"""The source view: a function beside the module that `to_source` writes for it."""

from __future__ import annotations

import itertools
from dataclasses import asdict, dataclass
from typing import Any

from matplotlib.figure import Figure

from workbench.core.interpreter import name_of
from workbench.core.trees import Tree
from workbench.export.module import module_lines
from workbench.export.names import one_line
from workbench.transforms.calling import Function
from workbench.viz._arguments import check_function, with_keywords
from workbench.viz._drawing import CHAR_WIDTH, INK, MUTED, SERIES, Canvas, tint
from workbench.viz._listing import Listing, SourceLine
from workbench.viz._text import counted, shortened
from workbench.viz._view import View, script, styles

_MOST_LINES_SENT, _MOST_LINES_DRAWN, _MOST_LINES_PRINTED = 2000, 70, 60
_WIDEST_SENT, _WIDEST_DRAWN = 1000, 90
_ROW, _MARGIN, _TOP = 18, 12, 62


@dataclass
class WrittenLine:
    """One line of the module."""

    number: int
    text: str
    #: The positions in the listing of the user's lines that it comes from.
    origins: list[int]
    is_backward: bool


@dataclass
class Scene:
    title: str
    listing: list[SourceLine]
    written: list[WrittenLine]
    #: What is left out, in words.
    note: str

    @property
    def function(self) -> list[WrittenLine]:
        """The lines of `function` alone."""
        rest = itertools.dropwhile(lambda x: not x.text.startswith("def function"), self.written)
        lines = [
            *itertools.islice(rest, 1),
            *itertools.takewhile(lambda x: x.text[:1] in " ", rest),
        ]
        while lines and not lines[-1].text:
            lines.pop()
        return lines


class SourceView(View):
    """The widget that `wb.viz.source` returns.

    Attributes
    ----------
    text : str
        The whole module, as `wb.to_source` gives it.
    """

    _esm = script("source")
    _css = styles("source")

    def __init__(self, scene: Scene, text: str) -> None:
        self._scene, self.text = scene, text
        super().__init__(_data=asdict(scene))

    def figure(self) -> Figure:
        """Both sides as a Matplotlib figure, in which a line shares its colour with its code.

        Examples
        --------
        >>> figure = wb.viz.source(wb.grad(np.sin), 1.0).figure()
        >>> "    d_x = np.cos(x)" in [text.get_text() for text in figure.axes[0].texts]
        True
        """
        scene, canvas = self._scene, Canvas()
        written = scene.function
        used = sorted({origin for line in written for origin in line.origins[:1]})
        colors = dict(zip(used, itertools.cycle(SERIES[:5])))
        sides: dict[str, list[tuple[int, str, str | None]]] = {
            "Your code": [(x.number, x.text, colors.get(i)) for i, x in enumerate(scene.listing)],
            "As NumPy": [(x.number, x.text, colors.get([*x.origins, -1][0])) for x in written],
        }
        canvas.text(_MARGIN, 18, shortened(scene.title, _WIDEST_DRAWN), size=13, weight="bold")
        left = float(_MARGIN)
        for heading, rows in sides.items():
            left += _draw_side(canvas, left, heading, rows) + _MARGIN
        rows_drawn = min(max(map(len, sides.values())), _MOST_LINES_DRAWN + 1)
        return canvas.finish(left, _TOP + rows_drawn * _ROW)

    def __repr__(self) -> str:
        lines = [line.text for line in self._scene.function]
        if (hidden := len(lines) - _MOST_LINES_PRINTED) > 0:
            lines[_MOST_LINES_PRINTED:] = [f"    … {counted(hidden, 'more line')}"]
        return "\n".join([self._scene.title, *filter(None, lines)])


def _draw_side(
    canvas: Canvas, left: float, heading: str, rows: list[tuple[int, str, str | None]]
) -> float:
    """Draw numbered lines, each on a tint of its colour. Give the width."""
    texts = [shortened(one_line(text), _WIDEST_DRAWN) for _, text, _ in rows[:_MOST_LINES_DRAWN]]
    width = (max([24, *map(len, texts)]) + 7) * CHAR_WIDTH
    canvas.text(left, _TOP - 20, heading, MUTED, 11)
    for i, (text, (number, _, color)) in enumerate(zip(texts, rows, strict=False)):
        y = _TOP + i * _ROW
        if color:
            canvas.box(left, y - _ROW / 2, width, _ROW, 0, facecolor=tint(color, 0.14), ec="none")
        canvas.code(left + 4 * CHAR_WIDTH, y, str(number), MUTED, ha="right")
        canvas.code(left + 6 * CHAR_WIDTH, y, text, MUTED if text.lstrip()[:1] == "#" else INK)
    if hidden := len(rows) - len(texts):
        canvas.text(left, _TOP + len(texts) * _ROW, f"… {counted(hidden, 'more line')}", MUTED)
    return width


def source(f: Function, /, *args: Tree, **kwargs: Any) -> SourceView:
    """Show `f` beside the NumPy code that `wb.to_source` writes for it.

    Pointing at a line on either side marks its lines on the other.

    Parameters
    ----------
    f : callable
        Such as ``wb.grad(loss)``.
    *args : trees
        Examples of the arguments.
    **kwargs
        Passed to `f`, and held fixed.

    Returns
    -------
    widget
        An ipywidgets widget with ``.text``, ``.figure()`` and ``.save(path)``. It prints as text.

    Examples
    --------
    >>> def bell(x):
    ...     return np.exp(-x * x)
    >>> wb.viz.source(bell, np.ones(3))
    bell as NumPy source
    def function(x):
        x = _argument(x, np.float64, (3,))
        # Line 2: return np.exp(-x * x)
        return np.exp(-x * x)
    """
    check_function("source", f)
    f = with_keywords("source", f, args, kwargs)
    lines = module_lines(f, args)
    sent = lines[:_MOST_LINES_SENT]
    listing = Listing((x for line in sent for x in line.sources), _MOST_LINES_SENT)
    written = [
        WrittenLine(
            number,
            shortened(line.text, _WIDEST_SENT),
            list(dict.fromkeys(i for i in map(listing.index, line.sources) if i is not None)),
            line.is_backward,
        )
        for number, line in enumerate(sent, 1)
    ]
    hidden = len(lines) - len(sent)
    note = f"{counted(hidden, 'more line')} of the module are in view.text." if hidden else ""
    scene = Scene(f"{name_of(f)} as NumPy source", listing.lines, written, note)
    return SourceView(scene, "".join(f"{line.text}\n" for line in lines))
