"""The edge of a transform: trees of the user's values go in, and trees of their own come out."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError, ShapeError
from workbench.core.interpreter import check_alive, observer
from workbench.core.op import Spec, Tracer, Value
from workbench.core.snapshots import snapshot
from workbench.core.source import name_of
from workbench.core.trees import Const, Opaque, Tree, flatten, flatten_like, paths
from workbench.core.watch import is_users_class
from workbench.numpy._convert import has_traced, is_weak, unbox
from workbench.numpy._traced import Traced
from workbench.ops import shape
from workbench.ops.declare import zeros
from workbench.ops.elementwise import cast

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

FLOAT = np.dtype(np.float64)
_PASSIVE = (
    str,
    bytes,
    bool,
    type(None),
    Const,
    Opaque,
    enum.Enum,
    np.dtype,
    slice,
    range,
    type(...),
)
_transforms: weakref.WeakSet[Function] = weakref.WeakSet()


def is_array(leaf: Any) -> bool:
    """Whether a leaf is a number or an array. Python's booleans count as flags, not numbers."""
    if type(leaf) in (Traced, float, int):
        return True
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind not in "SUT"
    if isinstance(leaf, (*_PASSIVE, type)):
        return False
    return isinstance(leaf, int | float | complex) or (
        hasattr(type(leaf), "__array__") and not is_labelled(leaf)
    )


def is_labelled(leaf: Any) -> bool:
    """Whether it is a pandas frame or series, whose indexing and statistics are not NumPy's."""
    return hasattr(type(leaf), "iloc")


def is_differentiable(leaf: Any) -> bool:
    return is_array(leaf) and getattr(leaf, "dtype", None) != np.bool_


def _is_function(leaf: Any) -> bool:
    """An object of the user's that can be called, but holds arrays and can change, is a model."""
    if (
        not callable(leaf)
        or type(leaf).__hash__ is not object.__hash__
        or not is_users_class(type(leaf))
    ):
        return callable(leaf)
    held = flatten(getattr(leaf, "__dict__", None))[0]
    return not any(isinstance(x, np.ndarray | Traced) for x in held)


def check_function(name: str, f: Any, example: str) -> None:
    if not callable(f):
        raise ArgumentTypeError(
            f"{name} needs a function, but got a {type(f).__name__}.",
            f"Pass the function itself, as in {example}.",
        )


def check_leaf(leaf: Any, where: Callable[[], str], fix: str = "wrap it in wb.Const") -> None:
    """Refuse an object that may hide numbers from a transform."""
    if is_labelled(leaf):
        raise ArgumentTypeError(
            f"{where()} is a {type(leaf).__name__}, whose labels a traced value cannot keep.",
            "Pass its .to_numpy().",
        )
    if isinstance(leaf, np.ndarray) and not is_array(leaf):
        raise ArgumentTypeError(
            f"{where()} is an array of text, of dtype {leaf.dtype}.",
            f"Turn it into numbers; or if it is fixed, {fix}.",
        )
    if not (is_array(leaf) or isinstance(leaf, _PASSIVE) or _is_function(leaf)):
        raise ArgumentTypeError(
            f"{where()} is a {type(leaf).__name__}, which a transform cannot look into.",
            f"Hold its numbers in a dataclass, dict, list or tuple; or if it is fixed, {fix}.",
        )


def enter(leaf: Any) -> Value:
    """A leaf as an operand that no later write of the user's can change."""
    value = unbox(leaf)
    check_alive(value)
    return value if type(leaf) is Traced else snapshot(value)


def stand_in(value: Value, leaf: Any) -> Any:
    """What the function gets for `leaf`: a private array, or a number of the same sort."""
    if value.dtype.kind != "f" and not isinstance(value, Tracer):
        return release(value)
    array = Traced(value, is_weak(leaf))
    if isinstance(leaf, np.ndarray):
        array.is_scalar = False
    elif type(leaf) is Traced:
        array.is_scalar = leaf.is_scalar
    array.is_scalar = array.is_scalar and not value.shape
    return array


def release(value: Value) -> Any:
    """A result that the caller owns: plain NumPy, unless an enclosing transform traces it."""
    if isinstance(value, Tracer):
        return Traced(value)
    return np.array(value, order="C") if value.shape else value[()]


def release_like(value: Value, leaf: Any) -> Any:
    """The same, but a Python number again if `leaf` is one."""
    if not is_weak(leaf):
        return release(value)
    return Traced(value, weak=True) if isinstance(value, Tracer) else value.item()


def mark_transform(transformed: F, name: str, f: Function) -> F:
    """Name a transform's result after `f`, and note that it understands `Const`."""
    check_function(name, f, f"wb.{name}(f)(x)")
    functools.update_wrapper(transformed, f, assigned=("__module__", "__doc__"), updated=())
    transformed.__name__ = transformed.__qualname__ = f"{name}({name_of(f)})"
    _transforms.add(transformed)
    return transformed


def is_transform(f: Function) -> bool:
    return getattr(f, "__wrapped__", None) is not None and f in _transforms


def without_const(tree: Tree) -> Tree:
    leaves, structure = flatten(tree)
    if Const not in map(type, leaves):
        return tree
    return structure.unflatten(
        without_const(leaf.value) if type(leaf) is Const else leaf for leaf in leaves
    )


def call(f: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call the user's function, which gets the bare value of each `Const`."""
    if is_transform(f):
        return f(*args, **kwargs)
    return f(*map(without_const, args), **{k: without_const(v) for k, v in kwargs.items()})


def argument_names(f: Function, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][:count]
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
    several = tuple(numbers) if isinstance(numbers, list | tuple | range) else (numbers,)
    if not all(isinstance(n, int | np.integer) and not isinstance(n, bool) for n in several):
        raise ArgumentTypeError(
            f"{what} is {numbers!r}.",
            "Give an argument's position, or a tuple of positions. The point comes in a second "
            "call, as in wb.grad(f)(x).",
        )
    return tuple(map(int, several))


def resolve_positions(positions: Sequence[int], count: int, what: str) -> list[int]:
    if not all(-count <= position < count for position in positions):
        raise ArgumentValueError(
            f"{what} names the positions {list(positions)}, but the call has {count} positional "
            f"argument{'s' * (count != 1)}.",
            "Pass those arguments by position, not by keyword.",
        )
    resolved = [position % count for position in positions]
    if len(set(resolved)) < len(resolved):
        raise ArgumentValueError(f"{what} names one argument twice.", "Name each one once.")
    return resolved


class Numbers:
    """A tree, and the values of those of its leaves that a transform works on."""

    def __init__(self, tree: Tree, chosen: Callable[[Any], bool], exact: bool = False) -> None:
        self.leaves, self.structure = flatten(tree, exact=exact)
        self.places = [place for place, leaf in enumerate(self.leaves) if chosen(leaf)]
        self.values = [enter(self.leaves[place]) for place in self.places]

    def check_leaves(self, name: str, fix: str = "wrap it in wb.Const") -> None:
        for place, leaf in enumerate(self.leaves):
            check_leaf(leaf, lambda: paths(self.structure, name)[place], fix)  # noqa: B023

    def without_values(self) -> Numbers:
        """Let go of the chosen leaves, where only the tree's shape is to be kept."""
        for place in self.places:
            self.leaves[place] = 0.0 if is_weak(self.leaves[place]) else None
        self.values = [Spec(value.shape, value.dtype) for value in self.values]
        return self

    def replaced(self, new: Iterable[Any]) -> Tree:
        """The tree with `new` for the chosen leaves."""
        return self._filled(list(self.leaves), new)

    def mirrored(self, new: Iterable[Any]) -> Tree:
        """The tree with `new` for the chosen leaves, and None for the others."""
        return self._filled([None] * len(self.leaves), new)

    def _filled(self, leaves: list[Any], new: Iterable[Any]) -> Tree:
        for place, leaf in zip(self.places, new, strict=True):
            leaves[place] = leaf
        return self.structure.unflatten(leaves)

    def released(self, values: Iterable[Value]) -> Tree:
        """The tree with `values` in it, as plain NumPy where they are known."""
        return self.replaced(
            map(release_like, values, (self.leaves[place] for place in self.places))
        )

    def stand_ins(self, values: Iterable[Value]) -> Tree:
        """The tree as a function should get it, with `values` boxed."""
        return self.replaced(map(stand_in, values, (self.leaves[place] for place in self.places)))

    def derivatives(self, values: Iterable[Value | None]) -> Tree:
        """A tangent or cotangent of the tree, for the caller. None stands for zero."""
        return self.mirrored(
            release(zeros(like.shape, float_dtype(like)) if value is None else value)
            for value, like in zip(values, self.values, strict=True)
        )

    def matching(
        self,
        tree: Tree,
        what: str,
        other: str,
        *,
        broadcast: bool = False,
        none_is_zero: bool = False,
    ) -> list[Value]:
        """The values of a tangent or cotangent that the user gave for this tree."""
        if none_is_zero:  # None may stand for a whole argument.
            children = zip(self.structure.children(), tree, strict=True)
            tree = tuple(
                s.unflatten([None] * s.num_leaves) if x is None else x for s, x in children
            )
        parts = flatten_like(self.structure, tree, what, other)
        values: list[Value] = []
        for place, like in zip(self.places, self.values, strict=True):
            part = parts[place]
            if part is None and (none_is_zero or like.dtype.kind != "f"):
                values.append(None)
                continue
            value = enter(part) if is_array(part) else None
            if broadcast and value is not None:
                with contextlib.suppress(ShapeError):
                    value = shape.broadcast(value, like.shape)
            if value is None or value.shape != like.shape:
                found = (
                    f"is a {type(part).__name__}" if value is None else f"has shape {value.shape}"
                )
                raise (ArgumentTypeError if value is None else ShapeError)(
                    f"{paths(self.structure, what)[place]} {found}, "
                    f"but {paths(self.structure, other)[place]} has shape {like.shape}.",
                    "Give an array of that shape.",
                )
            values.append(cast(value, float_dtype(like)))
        return values


def float_dtype(value: Value) -> np.dtype:
    """The dtype of a value's derivative."""
    return value.dtype if value.dtype.kind == "f" else FLOAT


class Point(Numbers):
    """A function and the arguments, chosen by position, in which it is to be differentiated."""

    def __init__(
        self, f: Function, args: Sequence[Any], kwargs: dict[str, Any], argnums: Sequence[int]
    ) -> None:
        check_function("A derivative", f, "wb.vjp(f, x)")
        self.f, self.args, self.kwargs = f, args, kwargs
        self.positions = resolve_positions(argnums, len(args), "argnums")
        super().__init__(tuple(args[i] for i in self.positions), is_differentiable)
        self.values = [cast(value, float_dtype(value)) for value in self.values]
        if len(self.places) < len(self.leaves):
            for place, leaf in enumerate(self.leaves):
                check_leaf(leaf, lambda: f"The argument {self.leaf_names()[place]}")  # noqa: B023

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
        announce(tracers, self.names)
        return self.call_with(self.stand_ins(tracers))

    def call_with(self, trees: Sequence[Tree]) -> Any:
        args = list(self.args)
        for position, tree in zip(self.positions, trees, strict=True):
            args[position] = tree
        return call(self.f, args, self.kwargs)


class Result(Numbers):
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
            self.aux = Numbers(aux, has_traced)
            for leaf in self.aux.leaves:
                if isinstance(leaf, dict | list | tuple):  # a subclass, which is no tree
                    check_leaf(leaf, lambda: "A part of the aux", "leave it out")
        super().__init__(returned, is_differentiable)
        if len(self.places) < len(self.leaves):
            self.check_leaves("result", "return it as aux")
        self.leaves = [
            release(enter(leaf)) if type(leaf) is Traced and leaf.dtype == bool else leaf
            for leaf in self.leaves
        ]

    def value(self, primal: Callable[[Value], Value]) -> Tree:
        """The result for the caller. `primal` takes the transform's own level off a value."""
        return self.replaced(release(primal(value)) for value in self.values)

    def extras(self, primal: Callable[[Value], Value]) -> tuple[Tree, ...]:
        """The aux for the caller, in a tuple that is empty if there is none."""
        if self.aux is None:
            return ()
        return (self.aux.replaced(release(primal(value)) for value in self.aux.values),)
