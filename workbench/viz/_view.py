"""The base class of the views: a widget that can also be a picture or a text."""

from __future__ import annotations

import base64
import io
import os
import warnings
from importlib.resources import files
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.viz._drawing import PIXELS_PER_INCH

#: The longest side of the PNG in a cell's output, in pixels.
_LONGEST_SIDE = 4000


def _static(*names: str) -> str:
    folder = files("workbench.viz") / "static"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def script(*names: str) -> str:
    """static/common.js and the named scripts, joined, since a widget's module cannot import."""
    return _static("common.js", *(f"{name}.js" for name in names))


def styles(*names: str) -> str:
    """static/view.css and the named style sheets, joined."""
    return _static("view.css", *(f"{name}.css" for name in names))


class View(anywidget.AnyWidget):
    """A widget with a figure. A subclass defines `figure`, and a deterministic `__repr__`."""

    #: All that the page draws, as plain data.
    _data = traitlets.Dict().tag(sync=True)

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
        dpi = min(1.5 * PIXELS_PER_INCH, _LONGEST_SIDE / max(figure.get_size_inches()))
        with warnings.catch_warnings():
            # The PNG only stands in for the page, which has the browser's fonts.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(png, format="png", dpi=dpi, metadata={"Software": None})
        picture = base64.b64encode(png.getvalue()).decode()
        size = {"width": round(figure.get_figwidth() * PIXELS_PER_INCH)}
        return (
            {**data, "text/plain": repr(self), "image/png": picture},
            {**metadata, "image/png": size},
        )
