"""The matrix views as widgets. The kernel keeps the matrix, and the page asks for parts of it."""

from __future__ import annotations

import zlib
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import traitlets
from matplotlib.figure import Figure

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.core.trees import Tree
from workbench.transforms.calling import Function
from workbench.viz._arguments import check_function, explicit_call, with_keywords
from workbench.viz._matrix import summary
from workbench.viz._matrix.derivative import DerivativeMatrix
from workbench.viz._matrix.differences import DifferenceCheck, compare
from workbench.viz._matrix.figure import draw
from workbench.viz._matrix.heat_map import (
    FAINTEST,
    NONFINITE,
    POOLING,
    RINGING,
    SHADES,
    HeatMap,
    heat_map,
)
from workbench.viz._matrix.layout import LEADER, SLANT, axis_names
from workbench.viz._matrix.product import product
from workbench.viz._matrix.sparse.derivative import SparseDerivative
from workbench.viz._matrix.sparse.widget import SparseView
from workbench.viz._matrix.spectrum import Spectrum, spectrum
from workbench.viz._view import View, script, styles

_PICTURES = ("values", "sparsity", "differences")
#: A saved page holds a picture's matrices up to so many entries, and bytes of non-zero ones.
_MOST_SAVED, _MOST_SAVED_BYTES = 25_000_000, 2**25


def _saved_picture(picture: HeatMap | None, **arrays: np.ndarray) -> dict[str, Any] | None:
    """What a page needs to zoom into a picture, unless that is too much."""
    size = sum(np.count_nonzero(x) * x.itemsize for x in arrays.values())
    if not picture or arrays["values"].size > _MOST_SAVED or size > _MOST_SAVED_BYTES:
        return None
    packed = {
        name: {"dtype": str(x.dtype), "bytes": zlib.compress(np.ascontiguousarray(x).data, 1)}
        for name, x in arrays.items()
    }
    return {**picture.scale(), "arrays": packed}


def _spectrum_message(found: Spectrum) -> dict[str, Any]:
    chart = found.chart()
    return {
        "title": found.title,
        "facts": found.facts(),
        "chart": chart and asdict(chart),
        "note": found.note,
        "deferred": found.deferred,
    }


class MatrixView(View):
    """The widget that `wb.viz.jacobian` and `wb.viz.hessian` return.

    Attributes
    ----------
    showing : {"values", "sparsity", "differences"}
        The picture in the page and in the figure. You can set it.
    """

    _esm = script("matrix-controls", "matrix-heatmap", "matrix-panel", "matrix-zoom", "matrix")
    _css = styles("matrix")
    showing = traitlets.Any("values").tag(sync=True)

    def __init__(self, derivative: DerivativeMatrix) -> None:
        self._derivative = derivative
        self._spectrum = spectrum(derivative)
        self._text = summary.text(derivative, self._spectrum)
        self._whole = self._values() if derivative.matrix.size else None
        self._captions = {
            "values": f"Computed {derivative.method}.{summary.strays(derivative)}",
            "sparsity": summary.sparsity(derivative),
        }
        self._problems = summary.problems(derivative)
        data = {
            "title": summary.title(derivative),
            "size": summary.size(derivative),
            "hessian": derivative.kind == "Hessian",
            "symbol": derivative.symbol,
            "rows": list(map(asdict, derivative.rows.blocks)),
            "columns": list(map(asdict, derivative.columns.blocks)),
            "names": self._whole and {
                "rows": axis_names(derivative.rows), "columns": axis_names(derivative.columns),
            },
            "map": self._whole and self._whole.message(),
            "spectrum": _spectrum_message(self._spectrum),
            "captions": self._captions,
            "problems": self._problems,
            "style": {
                "shades": SHADES, "nonfinite": NONFINITE, "faintest": FAINTEST,
                "leader": LEADER, "slant": SLANT, "pooling": POOLING, "ringing": RINGING,
            },
        }  # fmt: skip
        super().__init__(_data=data)
        self.on_msg(self._reply)

    @property
    def matrix(self) -> np.ndarray:
        """The whole matrix, read-only, with the leaves of trees laid end to end.

        Examples
        --------
        >>> wb.viz.jacobian(lambda a, b: a * b, 2.0, 5.0).matrix
        array([[5., 2.]])
        """
        return self._derivative.matrix

    @traitlets.validate("showing")
    def _check_showing(self, proposal: Any) -> str:
        if not (isinstance(proposal.value, str) and proposal.value in _PICTURES):
            raise ArgumentValueError(
                f"The view has no picture {proposal.value!r}.",
                'Set showing to "values", "sparsity" or "differences".',
            )
        return proposal.value

    @cached_property
    def _comparison(self) -> DifferenceCheck:
        return compare(self._derivative)

    def _values(self, window: tuple[range, range] | None = None) -> HeatMap:
        return heat_map(self._derivative, self.matrix, self._derivative.max_abs, window)

    def _differences(self, window: tuple[range, range] | None = None) -> HeatMap | None:
        error, limit = self._comparison.error, self._comparison.limit
        return heat_map(self._derivative, error, limit, window) if error.size else None

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if request["ask"] == "spectrum":
            if self._spectrum.deferred:
                self._spectrum = spectrum(self._derivative, asked=True)
            return _spectrum_message(self._spectrum)
        if request["ask"] == "product":
            return asdict(product(self._derivative, request["backward"], request["position"]))
        window = range(*request["rows"]), range(*request["columns"])
        if not request["differences"]:
            return {"map": self._values(window).message()}
        comparison, picture = self._comparison, self._differences(window)
        return {
            "map": picture
            and picture.message(derivative=self.matrix, estimate=comparison.estimate),
            "verdict": comparison.verdict,
            "agrees": comparison.agrees,
        }

    def _reply(self, _widget: object, request: dict[str, Any], _buffers: object) -> None:
        try:
            answer = self._answer(request)
        except (Exception, KeyboardInterrupt) as error:  # There is no cell to show a traceback in.
            answer = {"error": f"{type(error).__name__}: {error}".removesuffix(": ")}
        buffers = [answer["map"].pop("bytes")] if answer.get("map") else []
        self.send({"id": request["id"], "answer": answer}, buffers)

    def _saved_data(self) -> dict[str, Any]:
        pictures = {"values": _saved_picture(self._whole, values=self.matrix)}
        if self.showing == "differences" or "_comparison" in vars(self):
            found = self._comparison
            arrays = {"values": found.error, "derivative": self.matrix, "estimate": found.estimate}
            if picture := _saved_picture(self._differences(), **arrays):
                verdict = {"verdict": found.verdict, "agrees": found.agrees}
                pictures["differences"] = picture | verdict
        held = {name: picture for name, picture in pictures.items() if picture}
        return {"pictures": held, "spectrum": _spectrum_message(self._spectrum)}

    def figure(self) -> Figure:
        """The whole matrix in the picture that `showing` names, and its spectrum, as a new figure.

        Examples
        --------
        >>> view = wb.viz.jacobian(np.cumsum, np.ones(3))
        >>> view.showing = "sparsity"
        >>> any("lower triangular" in text.get_text() for text in view.figure().axes[0].texts)
        True
        """
        showing, picture, problems = self.showing, self._whole, self._problems
        caption = self._captions.get(showing, "")
        if showing == "differences" and picture:
            if self._comparison.agrees:
                caption = self._comparison.verdict
            else:
                problems = [self._comparison.verdict, *problems]
            picture = self._differences()
        if picture is None:
            showing, picture = "values", self._whole
        notes = [caption, picture.note()] if picture else []
        return draw(self._derivative, picture, showing, self._spectrum, notes, problems)

    def __repr__(self) -> str:
        return self._text


def _view(
    kind: str, f: Function, args: tuple[Tree, ...], kwargs: dict[str, Any], sparse: bool
) -> MatrixView | SparseView:
    name = kind.lower()
    check_function(name, f, f"Call it outside, or use wb.{name} for the matrix alone.")
    f = with_keywords(name, f, args, kwargs)
    if not args:
        raise ArgumentTypeError(
            f"{name} shows a derivative at a point, but got no point.",
            f"Pass it after the function, as in wb.viz.{name}(f, x).",
        )
    if sparse:
        return SparseView(SparseDerivative(kind, *explicit_call(f, args)))
    return MatrixView(DerivativeMatrix(kind, *explicit_call(f, args)))


def jacobian(
    f: Function, /, *args: Tree, sparse: bool = False, **kwargs: Any
) -> MatrixView | SparseView:
    """Show the Jacobian of `f` at `args` as a heat map, with its singular values.

    Hover for exact values, and pick a row or a column to run the pullback or pushforward that
    makes it. Other pictures show its sparsity and its difference from finite differences. Beyond
    125 rows or columns, a cell shows the largest of several entries until you zoom in, and a ring
    marks an entry that lies off the pattern of the others.

    Parameters
    ----------
    f : callable
        Returns a number, an array or a tree, whose elements are the rows.
    *args : trees
        Every number in them is a column. Wrap data in `wb.Const` to leave it out.
    sparse : bool
        Whether to show what `wb.sparse_jacobian` does instead: the pattern, its colouring and the
        compressed matrix. That view has ``.row`` in the place of ``.showing``.
    **kwargs
        Passed to `f`, and held fixed.

    Returns
    -------
    widget
        An ipywidgets widget with ``.figure()``, ``.save(path)``, ``.matrix`` and ``.showing``.
        It prints as a table, with a dot where an entry is zero or negligible.

    Examples
    --------
    >>> def f(x, scale):
    ...     return scale * x**2
    >>> wb.viz.jacobian(f, np.array([1.0, 2.0]), 3.0)
    Jacobian of f: 2 × 3
          x[0]  x[1]  scale
    f[0]     6     ·      1
    f[1]     ·    12      4
    singular values: 12.65, 6.072
    condition number: 2.084
    """
    return _view("Jacobian", f, args, kwargs, sparse)


def hessian(
    f: Function, /, *x: Tree, sparse: bool = False, **kwargs: Any
) -> MatrixView | SparseView:
    """Show the Hessian of `f` at `x` as a heat map, with its eigenvalues.

    It is the view that `jacobian` gives, for the gradient of `f`.

    Parameters
    ----------
    f : callable
        Returns one number.
    x : tree
        One number, array or tree, such as a model's parameters.
    sparse : bool
        As for `jacobian`, with the colouring of `wb.sparse_hessian`.
    **kwargs
        Passed to `f`, and held fixed.

    Returns
    -------
    widget
        An ipywidgets widget with ``.figure()``, ``.save(path)``, ``.matrix`` and ``.showing``.

    Examples
    --------
    >>> def saddle(p):
    ...     return p["a"] ** 2 - 3 * p["b"] ** 2
    >>> wb.viz.hessian(saddle, {"a": 0.0, "b": 0.0})
    Hessian of saddle: 2 × 2
            p['a']  p['b']
    p['a']       2       ·
    p['b']       ·      -6
    eigenvalues: 2, -6
    condition number: 3
    """
    if not x and "x" in kwargs:
        x = (kwargs.pop("x"),)
    if len(x) > 1:
        raise ArgumentTypeError(
            f"hessian takes one point, but got {len(x)} arguments for the function.",
            "Give those that stay fixed by keyword, as in wb.viz.hessian(loss, w, data=data).",
        )
    return _view("Hessian", f, x, kwargs, sparse)
