"""The base class of the views: a widget that can also be a picture, a page or a text."""

from __future__ import annotations

import base64
import html
import io
import json
import os
import warnings
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import anywidget
import traitlets
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.viz._drawing import PIXELS_PER_INCH
from workbench.viz._text import printable

#: The longest side of the PNG in a cell's output, in pixels.
_LONGEST_SIDE = 4000


def _static(*names: str) -> str:
    folder = files("workbench.viz") / "static"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def script(*names: str) -> str:
    """The shared scripts and the named ones, joined, since a widget's module cannot import."""
    joined = _static("common.js", "kernel.js", *(f"{name}.js" for name in names))
    return "\n".join([joined.replace("export default", "const definition ="), _static("export.js")])


def styles(*names: str) -> str:
    """static/view.css and the named style sheets, joined."""
    return _static("view.css", *(f"{name}.css" for name in names))


def _to_json(value: Any) -> Any:
    if isinstance(value, bytes | bytearray | memoryview):
        return {"__base64__": base64.b64encode(bytes(value)).decode()}
    return value.tolist()  # A NumPy number.


class View(anywidget.AnyWidget):
    """A widget with a figure. A subclass defines `figure`, and a deterministic `__repr__`."""

    #: All that the page draws, as plain data.
    _data = traitlets.Dict().tag(sync=True)
    #: ipywidgets 7 has such a method, which IPython would call in place of `_repr_mimebundle_`.
    _ipython_display_: Any = None

    def figure(self) -> Figure:
        """The view as a new Matplotlib figure."""
        raise NotImplementedError

    def _saved_data(self) -> dict[str, Any]:
        """What a saved page gets as `_saved`, since it cannot ask Python: plain data and bytes."""
        return {}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the view to a file, as a page or a picture according to the suffix.

        A page is one file that works with no kernel and no network. Its controls that need Python
        are disabled.

        Parameters
        ----------
        path : str or path
            Ends in .html, or in .png, .pdf, .svg or another suffix that Matplotlib knows.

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
        suffix = file.suffix[1:].lower()
        is_page = suffix in ("html", "htm")
        if not is_page and suffix not in FigureCanvasBase.get_supported_filetypes():
            raise ArgumentValueError(
                f"save cannot tell a format from the name {file.name!r}.",
                "End it in .png, .pdf or .svg for a picture, or in .html for a page.",
            )
        if not file.parent.is_dir():
            raise ArgumentValueError(
                f"There is no folder {str(file.parent)!r} to save in.", "Make the folder first."
            )
        if is_page:
            file.write_text(self._page(), encoding="utf-8")
        else:
            self.figure().savefig(file, dpi=2 * PIXELS_PER_INCH)

    def _page(self) -> str:
        saved = self._saved_data()
        state = json.dumps(
            {**self.get_state(), "layout": None, "_saved": saved},
            default=_to_json,
            allow_nan=False,
            separators=(",", ":"),
        )
        picture, width = self._picture()
        return Template(_static("saved.html")).substitute(
            title=html.escape(printable(repr(self).partition("\n")[0])),
            picture=picture,
            width=width,
            # Only "<" can end a script element, and in JSON it occurs only inside strings.
            state=state.replace("<", "\\u003c"),
            script=_static("saved.js"),
        )

    def _picture(self) -> tuple[str, int]:
        """The figure as a PNG in base 64, and its width on a page."""
        figure, png = self.figure(), io.BytesIO()
        dpi = min(1.5 * PIXELS_PER_INCH, _LONGEST_SIDE / max(figure.get_size_inches()))
        with warnings.catch_warnings():
            # The PNG only stands in for the page, which has the browser's fonts.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(png, format="png", dpi=dpi, metadata={"Software": None})
        width = round(figure.get_figwidth() * PIXELS_PER_INCH)
        return base64.b64encode(png.getvalue()).decode(), width

    def _repr_mimebundle_(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = (self.comm and super()._repr_mimebundle_(**kwargs)) or ({}, {})
        picture, width = self._picture()
        return (
            {**data, "text/plain": repr(self), "image/png": picture},
            # By this mark, the extension in labextension knows the outputs of views.
            {**metadata, "image/png": {"width": width}, "workbench": {"view": True}},
        )
