"""Calling the user's function from a transform, and naming it and its arguments."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.core.interpreter import observer
from workbench.core.op import Tracer
from workbench.core.source import name_of
from workbench.core.trees import Const, Tree, flatten, paths

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)


def check_function(name: str, f: Any, example: str) -> None:
    if not callable(f):
        raise ArgumentTypeError(
            f"{name} needs a function, but got a {type(f).__name__}.",
            f"Pass the function itself, as in {example}.",
        )


def mark_transform(transformed: F, name: str, f: Function) -> F:
    """Name a transform's result after `f`, and note that it understands `Const`."""
    check_function(name, f, f"wb.{name}(f)(x)")
    functools.update_wrapper(transformed, f, assigned=("__module__", "__doc__"), updated=())
    transformed.__name__ = transformed.__qualname__ = f"{name}({name_of(f)})"
    # The mark names its bearer, for functools.wraps copies it to wrappers that are no transform.
    transformed._transform_id = id(transformed)  # type: ignore[attr-defined]
    return transformed


def is_transform(f: Function) -> bool:
    return getattr(f, "_transform_id", None) == id(f)


def without_const(tree: Tree) -> Tree:
    leaves, structure = flatten(tree)
    if Const not in map(type, leaves):
        return tree
    return structure.unflatten(
        without_const(leaf.value) if type(leaf) is Const else leaf for leaf in leaves
    )


def call(f: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call the user's function, which gets the bare value of each `Const`."""
    # One look through all the arguments is quicker than one through each.
    if is_transform(f) or Const not in map(type, flatten((*args, *kwargs.values()))[0]):
        return f(*args, **kwargs)
    return f(*map(without_const, args), **{k: without_const(v) for k, v in kwargs.items()})


def argument_names(f: Function, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][:count]
    if isinstance(f, np.ufunc) and not names:  # Before NumPy 2.4 they have no signature.
        names = (["x"] if f.nin == 1 else [f"x{i + 1}" for i in range(f.nin)])[:count]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
    return names + [f"{rest}[{i}]" for i in range(count - len(names))]


def leaf_names(names: Iterable[str], trees: Iterable[Tree], exact: bool = False) -> list[str]:
    """Each leaf of some arguments as Python would write it, such as ``ps[0]['weight']``."""
    pairs = zip(names, trees, strict=True)
    return [path for name, tree in pairs for path in paths(flatten(tree, exact=exact)[1], name)]


def announce(tracers: Sequence[Tracer], names: Callable[[], Sequence[str]]) -> None:
    """Tell `record`, if it is looking, what the arguments are called."""
    if (watching := observer.get()) is not None:
        watching.named(tracers, names())


def as_positions(numbers: Any, what: str) -> tuple[int, ...]:
    """Check an option such as argnums, which is one position or several."""
    if type(numbers) is int:
        return (numbers,)
    several = tuple(numbers) if isinstance(numbers, list | tuple | range) else (numbers,)
    if not all(isinstance(n, int | np.integer) and not isinstance(n, bool) for n in several):
        raise ArgumentTypeError(
            f"{what} is {numbers!r}.",
            "Give an argument's position, or a tuple of positions. The point comes in a second "
            "call, as in wb.grad(f)(x).",
        )
    return tuple(map(int, several))


def resolve_positions(positions: Sequence[int], count: int, what: str) -> list[int]:
    resolved = [position % count for position in positions if -count <= position < count]
    if len(resolved) < len(positions):
        raise ArgumentValueError(
            f"{what} names the positions {list(positions)}, but the call has {count} positional "
            f"argument{'s' * (count != 1)}.",
            "Pass those arguments by position, not by keyword.",
        )
    if len(set(resolved)) < len(resolved):
        raise ArgumentValueError(f"{what} names one argument twice.", "Name each one once.")
    return resolved
