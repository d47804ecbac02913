"""Computes a Jacobian or Hessian, and keeps the function and the point for later requests."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from workbench.ad.tape import CallEntry, OpEntry
from workbench.core.config import config, settings
from workbench.core.errors import ModeError
from workbench.core.interpreter import name_of, running
from workbench.core.trees import Tree, paths, tree_leaves
from workbench.derivatives.arguments import named_like
from workbench.derivatives.backends import require_real
from workbench.transforms.calling import Function, Point, Result, call
from workbench.transforms.flat_tree import FlatTree, is_differentiable
from workbench.transforms.grad import jvp, run_reverse, sweep_scalar, vjp
from workbench.transforms.jacobians import by_columns, by_rows
from workbench.viz._arguments import saved_point
from workbench.viz._matrix.axis import Axis, concatenated
from workbench.viz._matrix.strays import strays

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


def _dtypes_on_tape() -> Iterator[np.dtype]:
    """Those of all that has been computed from the inputs, if reverse mode is running."""
    for entry in getattr(next(running(), None), "tape", ()):
        if type(entry) is OpEntry:
            yield entry.out.dtype
        elif type(entry) is CallEntry:
            yield from (x.dtype for node in entry.call.walk() for x in node.results)


def _as_vector(tree: Tree) -> np.ndarray:
    return concatenated(FlatTree(tree, is_differentiable).values)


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
        self._f, self._dtypes = f, set[np.dtype]()
        self.function = _gradient_of(f) if kind == "Hessian" else f
        self.point = saved_point(self.function, args)
        self.columns = Axis(self.point.names(), self.point.values)
        require_real(f"wb.viz.{kind.lower()}", self.point.values)

        self._method = by_columns if kind == "Hessian" else by_rows
        try:
            self.result, self.value, self.matrix = self.compute(self._first_call())
        except (_TallError, ModeError):
            self._compute_in_other_mode()
        self.matrix.flags.writeable = False
        self.max_abs = max_abs(self.matrix)
        self.method, self.is_by_rows = _METHODS[kind, self._method], self._method is by_rows

        self.name_axes(self.point, self.result)
        dtypes = {block.dtype for block in (*self.rows.blocks, *self.columns.blocks)}
        #: Whether an argument or a result is float32, and whether any of the work was done in it.
        self.has_float32 = "float32" in dtypes
        self.is_float32 = self.has_float32 or any(x.char in "fF" for x in self._dtypes)
        self.eps = float(np.finfo(np.float32 if self.is_float32 else np.float64).eps)

    def _compute_in_other_mode(self) -> None:
        usual, self._method = self._method, by_columns if self._method is by_rows else by_rows
        try:
            self.result, self.value, self.matrix = self.compute(self._first_call(False))
        except ModeError:  # A custom rule may support only one mode, whatever the shape.
            self._method = usual
            self.result, self.value, self.matrix = self.compute()

    def _first_call(self, unless_tall: bool = True) -> Function:
        """The function, such that a call also notes the dtypes that it works in."""

        def f(*args: Tree) -> Tree:
            returned = call(self._f, args, {})
            self._dtypes.update(_dtypes_on_tape())
            if unless_tall and self.kind == "Jacobian":
                leaves = filter(is_differentiable, tree_leaves(returned))
                if sum(map(np.size, leaves)) > max(MANY_ROWS, self.columns.size):
                    raise _TallError
            return returned

        named = named_like(self._f, f)
        return _gradient_of(named) if self.kind == "Hessian" else named

    def compute(self, f: Function | None = None) -> tuple[Result, np.ndarray, np.ndarray]:
        """The structure of the function's result, its value as a vector, and the matrix."""
        point = Point.whole(f or self.function, self.arguments())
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

    def product(self, backward: bool, seed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The function's value, and the seed's pullback if `backward`, or else its pushforward."""
        f, args = self.function, self.arguments()
        if backward:
            value, pullback = vjp(f, *args)
            fits = _as_vector(value).size == seed.size
            result = pullback(self.result.with_only(self.rows.split(seed))) if fits else None
        else:
            value, result = jvp(f, args, self.point.with_only(self.columns.split(seed)))
        return _as_vector(value), _as_vector(result)

    @functools.cached_property
    def strays(self) -> np.ndarray:
        return strays(self.matrix)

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
