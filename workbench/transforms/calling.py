"""Calls the user's function from a transform, with tracers in the place of its arguments.

A `Point` is a function with the arguments to differentiate in, and a `Result` is what it returned.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.core.interpreter import Tracer, name_of, observer, running
from workbench.core.locks import cached_property
from workbench.core.trees import Const, Tree, flatten, paths
from workbench.core.values import FLOAT, Value, Values, is_inexact
from workbench.guards.aliases import check_private_writes
from workbench.numpy._convert import has_traced, has_tracer
from workbench.numpy._diagnosis import diagnose
from workbench.numpy._discrete import as_plain
from workbench.numpy._traced import Traced
from workbench.ops.elementwise import cast
from workbench.transforms.derived import derived_leaves
from workbench.transforms.flat_tree import (
    FlatTree,
    check_leaf,
    is_differentiable,
    to_argument,
    to_operand,
    to_result,
)
from workbench.transforms.states import StateCell, StateChanges, share_cells

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
_ARRAY_TYPES = frozenset([Traced, np.ndarray])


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


def call_traced(f: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call `f`, and explain an error that comes of giving a traced value to another library."""
    try:
        return f(*args, **kwargs)
    except Exception as error:
        if level := next(running(), None):
            diagnose(error, level)
        raise


def call(f: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call the user's function, which gets the bare value of each `Const`."""
    given = (*args, *kwargs.values())
    may_hold_const = not (is_transform(f) or _ARRAY_TYPES.issuperset(map(type, given)))
    if may_hold_const and Const in map(type, flatten(given)[0]):
        args = list(map(without_const, args))
        kwargs = {name: without_const(x) for name, x in kwargs.items()}
    return call_traced(f, *args, **kwargs)


def written_arguments(leaves: Iterable[Any], copies: Iterable[Any], values: Values) -> list[Any]:
    """The leaves into whose copies the function wrote. Each copy started with one of `values`."""
    triples = zip(leaves, copies, values, strict=True)
    return [x for x, copy, value in triples if type(copy) is Traced and copy.value is not value]


def argument_names(f: Function, count: int) -> list[str]:
    try:
        if isinstance(inspect.unwrap(f), np.ufunc):
            f = inspect.unwrap(f)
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


def name_inputs(tracers: Sequence[Tracer], names: Callable[[], Sequence[str]]) -> None:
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


class Point(FlatTree):
    """A function and the arguments, chosen by position, in which it is to be differentiated."""

    def __init__(
        self, f: Function, args: Sequence[Any], kwargs: dict[str, Any], argnums: Sequence[int]
    ) -> None:
        check_function("A derivative", f, "wb.vjp(f, x)")
        self.f, self.args, self.kwargs = f, args, kwargs
        self._called = False
        self.positions = resolve_positions(argnums, len(args), "argnums")
        super().__init__(tuple([args[i] for i in self.positions]), is_differentiable)
        self._derived = derived_leaves(self) if self.kinds else {}
        self.values = [x if is_inexact(x) else cast(x, FLOAT) for x in self.values]
        if len(self.places) < len(self.leaves):
            for place, leaf in enumerate(self.leaves):
                check_leaf(leaf, lambda: f"The argument {self.leaf_names()[place]}")  # noqa: B023

    @cached_property
    def state_changes(self) -> StateChanges:
        """The states of layers that the first call changed."""
        return StateChanges()

    @classmethod
    def whole(cls, f: Function, args: Sequence[Any]) -> Point:
        """The point at which every argument is differentiated."""
        return cls(f, args, {}, range(len(args)))

    def replaced(self, new: Iterable[Any]) -> Tree:
        if self._derived:
            pairs = zip(self.places, new, strict=True)
            new = [self._derived.get(place, x) if has_tracer(x) else x for place, x in pairs]
        return super().replaced(new)

    def leaf_names(self) -> list[str]:
        names = argument_names(self.f, len(self.args))
        return leaf_names(
            (names[i] for i in self.positions), (self.args[i] for i in self.positions)
        )

    def names(self) -> list[str]:
        every = self.leaf_names()
        return [every[place] for place in self.places]

    def call(self, tracers: Sequence[Tracer]) -> Any:
        """Call the function with `tracers` for the differentiated numbers."""
        if (watching := observer.get()) is not None:
            watching.named(tracers, self.names())
            watching.differentiating(self)
        leaves = [self.leaves[place] for place in self.places]
        boxes = list(map(to_argument, tracers, leaves))
        returned = self.call_with(self.replaced(boxes))
        if written := written_arguments(leaves, boxes, tracers):
            check_private_writes("a derivative", self.f, (self.args, self.kwargs), written)
        if StateCell.in_use and (primal := getattr(next(running()), "primal", None)):
            self.state_changes.unwrap(primal)
        return returned

    def call_with(self, trees: Sequence[Tree]) -> Any:
        args = list(self.args)
        for position, tree in zip(self.positions, trees, strict=True):
            args[position] = tree
        if not StateCell.in_use:
            return call(self.f, args, self.kwargs)
        share_cells([self.args[i] for i in self.positions], list(trees))
        called, self._called = self._called, True
        with self.state_changes.undone() if called else self.state_changes.logged():
            return call(self.f, args, self.kwargs)


class Result(FlatTree):
    """What a differentiated function returned, with its aux set apart."""

    def __init__(self, returned: Any, has_aux: bool, f: Function) -> None:
        self.aux = None
        if has_aux:
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                raise ArgumentTypeError(
                    f"has_aux=True, but {name_of(f)} did not return a pair.",
                    "Return (value, aux), or leave has_aux out.",
                )
            returned, aux = returned
            self.aux = FlatTree(aux, has_traced, exact=True)
            self.aux.leaves = list(map(as_plain, self.aux.leaves))
            for leaf in self.aux.leaves:
                if isinstance(leaf, dict | list | tuple):  # a subclass, which is no tree
                    check_leaf(leaf, lambda: "A part of the aux", "leave it out")
        super().__init__(returned, is_differentiable)
        if len(self.places) < len(self.leaves):
            self.check_leaves("result", "return it as aux")
            self.leaves = [
                to_result(to_operand(leaf)) if type(leaf) is Traced and leaf.dtype == bool else leaf
                for leaf in map(as_plain, self.leaves)
            ]

    def value(self, primal: Callable[[Value], Value]) -> Tree:
        """The result for the caller. `primal` takes the transform's own level off a value."""
        return self.replaced(to_result(primal(value)) for value in self.values)

    def extras(self, primal: Callable[[Value], Value]) -> tuple[Tree, ...]:
        """The aux for the caller, in a tuple that is empty if there is none."""
        if self.aux is None:
            return ()
        return (self.aux.replaced(to_result(primal(value)) for value in self.aux.values),)
