"""Checks and prepares the function and the arguments that a view is given."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from workbench.core.errors import ArgumentTypeError, UnsupportedError
from workbench.core.interpreter import inside_transform
from workbench.core.trees import Tree, flatten
from workbench.derivatives.params import Explicit, Params
from workbench.derivatives.shadows import Duplicated
from workbench.transforms.calling import Function, Point


def check_function(view: str, f: object, fix: str = "") -> None:
    """Raise unless `f` is callable and no transform is running. `fix` is advice for the latter."""
    if not callable(f):
        raise ArgumentTypeError(
            f"{view} needs a function, but got a {type(f).__name__}.",
            f"Pass the function and then its arguments, as in wb.viz.{view}(f, x).",
        )
    if inside_transform():
        raise UnsupportedError(
            f"wb.viz.{view} was called inside a transform.",
            fix or f"Put the transform inside it instead, as in wb.viz.{view}(wb.grad(f), x).",
        )


def explicit_call(f: Function, args: tuple[Tree, ...]) -> tuple[Function, tuple[Tree, ...]]:
    """The same call, with the values of `Params` as an argument, and each `Duplicated` as its val.

    So a view differentiates with respect to the same inputs as `wb.gradient` does.
    """
    if len(args) == 1 and isinstance(params := args[0], Params):
        explicit = Explicit(f, params)

        def f(params: list[Tree]) -> Tree:
            return explicit(*params)

        f.__name__, args = explicit.__name__, ([p.value for p in params],)
    leaves, structure = flatten(args, lambda node: isinstance(node, Duplicated))
    return f, structure.unflatten(x.val if isinstance(x, Duplicated) else x for x in leaves)


def saved_point(f: Function, args: Sequence[Tree]) -> Point:
    """The point of a call, with copies of its arrays, since the caller may write into them."""
    point = Point.whole(f, args)
    for place in point.places:
        point.leaves[place] = copy.copy(point.leaves[place])
    return point
