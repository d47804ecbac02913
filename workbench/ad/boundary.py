"""The edge of a transform: trees of the user's values go in, and trees of their own come out."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from workbench.ad.calling import (
    Function,
    announce,
    argument_names,
    call,
    check_function,
    leaf_names,
    resolve_positions,
)
from workbench.ad.derived import derived_leaves, may_derive
from workbench.ad.leaves import (
    FLOAT,
    check_leaf,
    enter,
    float_dtype,
    is_array,
    is_differentiable,
    is_writable,
    release,
    release_like,
    stand_in,
)
from workbench.ad.named_tuples import rebuilt, with_own_constructor
from workbench.ad.states import Cell, Journal, share_cells
from workbench.core.errors import ArgumentTypeError, ShapeError
from workbench.core.interpreter import running
from workbench.core.op import Spec, Tracer, Value
from workbench.core.source import name_of
from workbench.core.trees import Tree, flatten_like, flatten_with_types, paths
from workbench.guards.aliases import check_private_writes
from workbench.numpy._convert import has_traced, has_tracer, is_weak
from workbench.numpy._pandas import Labelled, Labels, aligned
from workbench.numpy._traced import Traced
from workbench.ops import shape
from workbench.ops.declare import zeros
from workbench.ops.elementwise import cast

_AN_ARRAY = np.empty(())
_COMMON_TYPES = frozenset([tuple, list, dict, Traced, np.ndarray, float, int, np.float64])


class Numbers:
    """A tree, and the values of those of its leaves that a transform works on."""

    def __init__(self, tree: Tree, chosen: Callable[[Any], bool], exact: bool = False) -> None:
        self.leaves, self.structure, kinds = flatten_with_types(tree, exact)
        #: The classes in the tree, but for the commonest.
        self.kinds = kinds - _COMMON_TYPES
        self._named_tuples = with_own_constructor(self.kinds) if self.kinds else []
        if self._named_tuples:
            rebuilt(self.structure, self.leaves, self._named_tuples)
        self.places = [place for place, leaf in enumerate(self.leaves) if chosen(leaf)]
        self.values = [enter(self.leaves[place]) for place in self.places]
        #: The labels of the leaves that are traced pandas data, by their place.
        self.labels: dict[int, Labels] = {}
        if Labelled in self.kinds:
            found = enumerate(self.leaves)
            self.labels = {place: Labels.of(x) for place, x in found if type(x) is Labelled}

    def check_leaves(self, name: str, fix: str = "wrap it in wb.Const") -> None:
        for place, leaf in enumerate(self.leaves):
            check_leaf(leaf, lambda: paths(self.structure, name)[place], fix)  # noqa: B023

    def derived(self) -> dict[int, Traced]:
        """By place, stand-ins that raise for the leaves that a constructor made from others."""
        if not any(map(may_derive, self.kinds)):
            return {}
        return derived_leaves(self.structure, self.places, self.values)

    def without_values(self) -> Numbers:
        """Let go of the chosen leaves, where only the tree's shape is to be kept."""
        for place in self.places:
            leaf = self.leaves[place]
            self.leaves[place] = 0.0 if is_weak(leaf) else _AN_ARRAY if is_writable(leaf) else None
        self.values = [Spec(value.shape, value.dtype) for value in self.values]
        return self

    def replaced(self, new: Iterable[Any]) -> Tree:
        """The tree with `new` for the chosen leaves."""
        if self.labels:
            new = map(self._relabelled, self.places, new)
        return self._filled(list(self.leaves), new)

    def _relabelled(self, place: int, leaf: Any) -> Any:
        labels = self.labels.get(place)
        fits = labels is not None and getattr(leaf, "shape", None) == labels.shape
        return labels.put_on(leaf) if labels and fits else leaf

    def mirrored(self, new: Iterable[Any]) -> Tree:
        """The tree with `new` for the chosen leaves, and None for the others."""
        return self._filled([None] * len(self.leaves), new)

    def _filled(self, leaves: list[Any], new: Iterable[Any]) -> Tree:
        if len(self.places) == len(leaves) and not self._named_tuples:  # None needs placing.
            return self.structure.unflatten(new)
        for place, leaf in zip(self.places, new, strict=True):
            leaves[place] = leaf
        if self._named_tuples:
            return rebuilt(self.structure, leaves, self._named_tuples)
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
            if place in self.labels:
                part = aligned(part, self.labels[place].axes)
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


class Point(Numbers):
    """A function and the arguments, chosen by position, in which it is to be differentiated."""

    def __init__(
        self, f: Function, args: Sequence[Any], kwargs: dict[str, Any], argnums: Sequence[int]
    ) -> None:
        check_function("A derivative", f, "wb.vjp(f, x)")
        self.f, self.args, self.kwargs = f, args, kwargs
        #: The states that the first call changed.
        self.journal, self._called = Journal(), False
        self.positions = resolve_positions(argnums, len(args), "argnums")
        super().__init__(tuple(args[i] for i in self.positions), is_differentiable)
        self._derived = self.derived()
        self.values = [x if x.dtype.kind == "f" else cast(x, FLOAT) for x in self.values]
        if len(self.places) < len(self.leaves):
            for place, leaf in enumerate(self.leaves):
                check_leaf(leaf, lambda: f"The argument {self.leaf_names()[place]}")  # noqa: B023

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
        announce(tracers, self.names)
        leaves = [self.leaves[place] for place in self.places]
        boxes = list(map(stand_in, tracers, leaves))
        returned = self.call_with(self.replaced(boxes))
        copies = zip(leaves, boxes, tracers, strict=True)
        check_private_writes("a derivative", self.f, (self.args, self.kwargs), copies)
        if self.journal.before and (primal := getattr(next(running()), "primal", None)):
            self.journal.let_out(primal)
        return returned

    def call_with(self, trees: Sequence[Tree]) -> Any:
        args = list(self.args)
        for position, tree in zip(self.positions, trees, strict=True):
            args[position] = tree
        if not Cell.in_use:
            return call(self.f, args, self.kwargs)
        share_cells([self.args[i] for i in self.positions], list(trees))
        called, self._called = self._called, True
        with self.journal.rewound() if called else self.journal.kept():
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
            self.aux = Numbers(aux, has_traced, exact=True)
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
