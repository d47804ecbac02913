"""What every view shares: its files for the page, its colours, and its still picture."""

from __future__ import annotations

import base64
import io
import os
import warnings
from importlib.resources import files
from pathlib import Path
from typing import Any

import anywidget
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from workbench.core.errors import ArgumentTypeError, ArgumentValueError

# The light theme of static/view.css. Series differ in hue as Okabe and Ito's colours do.
INK, MUTED, RULE, PANEL, ALARM = "#1f2328", "#656d76", "#c9ced4", "#f6f8fa", "#b3206e"
SERIES = ("#0072b2", "#c75000", "#008a64", "#b8609a", "#a87800", "#555555")
FORWARD, BACKWARD = SERIES[:2]

#: Figures are laid out in CSS pixels, like the page.
PIXELS_PER_INCH = 96
_LONGEST_SIDE = 4000


def static(*names: str) -> str:
    """Files from static/, joined. A widget's script is one module, so it cannot import others."""
    folder = files("workbench.viz") / "static"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def blank_figure(width: float, height: float) -> Figure:
    """A white figure of a size in pixels, which pyplot knows nothing of."""
    size = (width / PIXELS_PER_INCH, height / PIXELS_PER_INCH)
    figure = Figure(figsize=size, dpi=PIXELS_PER_INCH, facecolor="white")
    figure.set_layout_engine("none")
    return figure


def lettering(pixels: float, color: str = INK, **more: Any) -> dict[str, Any]:
    """Options for Matplotlib text that is shown as written, dollar signs included."""
    size = pixels * 72 / PIXELS_PER_INCH
    return {"fontsize": size, "color": color, "parse_math": False, "usetex": False, **more}


def _sharp_dpi(figure: Figure) -> float:
    return min(1.5 * PIXELS_PER_INCH, _LONGEST_SIDE / max(figure.get_size_inches()))


class View(anywidget.AnyWidget):
    """A widget with a figure. A subclass defines `figure`, and a deterministic `__repr__`."""

    def figure(self) -> Figure:
        """The view as a new Matplotlib figure."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the view's figure to a file, in the format that its suffix names.

        Parameters
        ----------
        path : str or path
            Ends in .png, .pdf, .svg or another suffix that Matplotlib knows.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "tape.pdf")
        ...     wb.viz.tape(np.sin, 1.0).save(path)
        ...     path.read_bytes()[:4]
        b'%PDF'
        """
        if not isinstance(path, str | os.PathLike):
            raise ArgumentTypeError(
                f"save needs a path, but got a {type(path).__name__}.",
                'Write view.save("view.png"), or use view.figure().savefig for an open file.',
            )
        file = Path(os.path.expanduser(path))
        if file.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
            raise ArgumentValueError(
                f"save cannot tell a picture format from the name {file.name!r}.",
                "End it in .png, .pdf or .svg.",
            )
        if not file.parent.is_dir():
            raise ArgumentValueError(
                f"There is no folder {str(file.parent)!r} to save in.", "Make the folder first."
            )
        self.figure().savefig(file, dpi=2 * PIXELS_PER_INCH)

    def _repr_mimebundle_(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = (self.comm and super()._repr_mimebundle_(**kwargs)) or ({}, {})
        figure, png = self.figure(), io.BytesIO()
        with warnings.catch_warnings():
            # The page has the browser's fonts; a letter missing from the stand-in is no news.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(png, format="png", dpi=_sharp_dpi(figure), metadata={"Software": None})
        picture = base64.b64encode(png.getvalue()).decode()
        size = {"width": round(figure.get_figwidth() * PIXELS_PER_INCH)}
        return (
            {**data, "text/plain": repr(self), "image/png": picture},
            {**metadata, "image/png": size},
        )
