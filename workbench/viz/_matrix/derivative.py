"""Computes a Jacobian or Hessian, and keeps the function and the point for later requests."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from workbench.core.config import config, settings
from workbench.core.errors import ModeError
from workbench.core.interpreter import name_of
from workbench.core.trees import Tree, paths, tree_leaves
from workbench.derivatives.arguments import named_like
from workbench.derivatives.backends import require_real
from workbench.transforms.calling import Function, Point, Result, call
from workbench.transforms.flat_tree import is_differentiable
from workbench.transforms.grad import run_reverse, sweep_scalar
from workbench.transforms.jacobians import by_columns, by_rows
from workbench.viz._arguments import saved_point
from workbench.viz._matrix.axis import Axis, concatenated

#: Reverse mode takes a pass for each row, so a tall Jacobian with more rows uses forward mode.
MANY_ROWS = 1000

_METHODS = {
    ("Jacobian", by_rows): "in reverse mode: a pullback for each row",
    ("Jacobian", by_columns): "in forward mode: a pushforward for each column",
    ("Hessian", by_rows): "reverse over reverse: a pullback of the gradient for each row",
    ("Hessian", by_columns): "forward over reverse: a pushforward of the gradient for each column",
}


def max_abs(values: np.ndarray) -> float:
    """The largest magnitude among the finite values."""
    return float(np.max(np.abs(values), where=np.isfinite(values), initial=0))


class _TallError(Exception):
    """Aborts reverse mode after its forward pass, if forward mode would need far fewer passes."""


class NamedMatrix:
    """What the rows, columns and entries of a Jacobian or a Hessian are called."""

    kind: str
    name: str

    def name_axes(self, point: Point, result: Result) -> None:
        taken = {name.partition("[")[0].partition(".")[0] for name in point.leaf_names()}
        free = (x for x in (self.name, "f", "result") if x.isidentifier() and x not in taken)
        #: The name of the function's result in formulas.
        self.symbol = next(free, "output")
        self.rows = self.columns = Axis(point.names(), point.values)
        if self.kind == "Jacobian":
            names = paths(result.structure, self.symbol)
            self.rows = Axis([names[place] for place in result.places], result.values)

    def entry_name(self, row: int, column: int) -> str:
        top, bottom = self.rows.name_at(row), self.columns.name_at(column)
        if self.kind == "Hessian":
            return f"∂²{self.symbol}/∂{top} ∂{bottom}"
        return f"∂{top}/∂{bottom}"


class DerivativeMatrix(NamedMatrix):
    """The Jacobian of `f` at `args`, or for `kind` "Hessian" that of its gradient."""

    def __init__(self, kind: str, f: Function, args: Sequence[Tree]) -> None:
        self.kind, self.name = kind, name_of(f)
        self._settings = settings.get()
        #: The names of the arguments that are held fixed.
        self.keywords = list(f.keywords) if isinstance(f, functools.partial) else []
        self.function = _gradient_of(f) if kind == "Hessian" else f
        self.point = saved_point(self.function, args)
        self.columns = Axis(self.point.names(), self.point.values)
        require_real(f"wb.viz.{kind.lower()}", self.point.values)

        self._method = by_columns if kind == "Hessian" else by_rows
        try:
            self.result, self.value, self.matrix = self.compute(unless_tall=kind == "Jacobian")
        except (_TallError, ModeError):
            self._compute_in_other_mode()
        self.matrix.flags.writeable = False
        self.max_abs = max_abs(self.matrix)
        self.method = _METHODS[kind, self._method]

        self.name_axes(self.point, self.result)
        dtypes = {block.dtype for block in (*self.rows.blocks, *self.columns.blocks)}
        #: Whether any of the work was done in float32.
        self.is_float32 = "float32" in dtypes
        self.eps = float(np.finfo(np.float32 if self.is_float32 else np.float64).eps)

    def _compute_in_other_mode(self) -> None:
        usual, self._method = self._method, by_columns if self._method is by_rows else by_rows
        try:
            self.result, self.value, self.matrix = self.compute()
        except ModeError:  # A custom rule may support only one mode, whatever the shape.
            self._method = usual
            self.result, self.value, self.matrix = self.compute()

    def _call_unless_tall(self, *args: Tree) -> Tree:
        returned = call(self.function, args, {})
        rows = sum(np.size(leaf) for leaf in tree_leaves(returned) if is_differentiable(leaf))
        if rows > max(MANY_ROWS, self.columns.size):
            raise _TallError
        return returned

    def compute(self, unless_tall: bool = False) -> tuple[Result, np.ndarray, np.ndarray]:
        """The structure of the function's result, its value as a vector, and the matrix."""
        f = self.function
        if unless_tall:
            f = named_like(f, lambda *args: self._call_unless_tall(*args))
        point = Point.whole(f, self.arguments())
        result, primal, blocks = self._method(self.kind.lower(), point, False)
        require_real(f"wb.viz.{self.kind.lower()}", list(map(primal, result.values)))
        rows = Axis([""] * len(result.values), result.values)
        dtype = np.result_type(np.float32, *(leaf.dtype for leaf in self.columns.leaves))
        matrix = np.empty((rows.size, self.columns.size), dtype)
        for y, row in zip(rows.leaves, blocks, strict=True):
            for x, block in zip(self.columns.leaves, row, strict=True):
                part = matrix[y.start : y.stop, x.start : x.stop]
                part[...] = np.reshape(block, part.shape)
        value = concatenated(list(map(primal, result.values)))
        result.without_values()  # They would keep the tape alive.
        return result, value, matrix

    def arguments(self) -> tuple[Tree, ...]:
        """The point, as it was when the matrix was computed."""
        return self.point.replaced(self.point.leaves[place] for place in self.point.places)

    @contextlib.contextmanager
    def original_settings(self) -> Iterator[None]:
        """For running the function again: the `wb.config` of its first run, and no warnings."""
        with config(**self._settings._asdict()), np.errstate(all="ignore"):
            yield

    @np.errstate(all="ignore")
    def is_close(self, new: np.ndarray, old: np.ndarray, scale: float = 0) -> np.ndarray:
        """Which entries are equal to rounding, relative to the largest of `old` or to `scale`."""
        slack = 100 * self.eps * max(scale, max_abs(old))
        return np.isclose(new, old, rtol=self.eps**0.5, atol=slack, equal_nan=True)

    def is_unchanged(self, new: np.ndarray, old: np.ndarray) -> bool:
        return new.shape == old.shape and bool(self.is_close(new, old).all())

    def changed_message(self) -> str:
        return (
            f"{self.name} no longer gives the same result as when this view was made: it draws "
            "random numbers, or reads a variable that has changed since."
        )


def _gradient_of(f: Function) -> Function:
    def gradient(*args: Tree) -> Tree:
        point = Point.whole(f, args)
        level, result = run_reverse("hessian", point, has_aux=False)
        return point.derivatives(sweep_scalar(level, result))

    return named_like(f, gradient)
