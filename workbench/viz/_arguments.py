"""Checks and prepares the function and the arguments that a view is given."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Sequence
from typing import Any

from workbench.core.errors import ArgumentTypeError, UnsupportedError
from workbench.core.interpreter import inside_transform, name_of
from workbench.core.trees import Tree, flatten
from workbench.derivatives.params import Explicit, Params
from workbench.derivatives.shadows import Duplicated
from workbench.transforms.calling import Function, Point, is_transform, without_const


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


def with_keywords(
    view: str, f: Function, args: tuple[Tree, ...], kwargs: dict[str, Any]
) -> Function:
    """`f` with `kwargs` held fixed, as a transform holds them. Only `args` are inputs."""
    if not kwargs:
        return f
    if not args:
        name = next(iter(kwargs))
        raise ArgumentTypeError(
            f"{view} got only keywords for {name_of(f)}. Those are held fixed, so it has no input.",
            f"Pass the inputs by position, as in wb.viz.{view}(f, {name}).",
        )
    try:
        own = inspect.unwrap(f, stop=lambda each: not is_transform(each))
        signature = inspect.signature(own, follow_wrapped=False)
    except (TypeError, ValueError):  # It has none, so the call itself will tell.
        return bound_keywords(f, kwargs)
    try:
        signature.bind(*() if isinstance(args[0], Params) else args, **kwargs)
    except TypeError as error:
        raise ArgumentTypeError(
            f"{view} cannot call {name_of(own)}{signature} with these arguments: {error}.",
            f"Keywords that are no options of wb.viz.{view} go to the function. Check their names.",
        ) from None
    return bound_keywords(f, kwargs)


def bound_keywords(f: Any, kwargs: dict[str, Any]) -> Function:
    """A `functools.partial` that is a transform if `f` is, so that views find what is inside."""
    if not is_transform(f):
        return functools.partial(f, **without_const(kwargs))
    bound: Any = functools.partial(f, **kwargs)
    bound._transform_id, bound.__wrapped__ = id(bound), bound_keywords(f.__wrapped__, kwargs)
    return bound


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
