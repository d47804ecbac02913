"""`Duplicated`: a tree paired with a second tree, its shadow, that holds its gradient."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, UnsupportedError
from workbench.core.interpreter import next_number, peek, running
from workbench.core.trees import Tree, flatten, paths, register_node, tree_leaves, tree_map
from workbench.core.values import describe, is_inexact
from workbench.derivatives.results import PerArgument
from workbench.numpy._convert import unbox
from workbench.transforms.flat_tree import FlatTree, is_differentiable


class Duplicated:
    """A tree, such as a model, and its shadow, in which `gradient` stores its gradient.

    Calling it calls `val`.

    Parameters
    ----------
    val : tree
        It must hold at least one array. It is not copied.

    Attributes
    ----------
    val : tree
    dval : tree
        The last gradient, at first zero. It mirrors `val`.

    Examples
    --------
    >>> d = wb.Duplicated({"w": np.array([3.0, 4.0])})
    >>> _ = wb.gradient(lambda p: np.sum(p["w"] ** 2), d)
    >>> d
    Duplicated({'w': array([3., 4.])})  # gradient norm 10.0
    >>> _ = wb.gradient(lambda p: np.sum(p["w"]), d, zero=False)
    >>> d.dval
    {'w': array([7., 9.])}
    """

    def __init__(self, val: Tree) -> None:
        if shadowed_in(val):
            raise ArgumentTypeError("This tree has a shadow already.", "Pass its .val.")
        numbers = FlatTree(val, lambda leaf: False)
        numbers.check_leaves("The value")
        if not any(is_differentiable(x) and not np.isscalar(x) for x in numbers.leaves):
            raise ArgumentTypeError(
                f"Duplicated needs a tree that holds an array, but got a {type(val).__name__} "
                "with none.",
                "Give a model such as wb.nn.StatefulLayer(model, ps, st), or make numbers arrays.",
            )
        self.val, self._created = val, next_number()
        self.dval = numbers.structure.unflatten(map(_zero, numbers.leaves))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.val(*args, **kwargs)

    def __repr__(self) -> str:
        if (digits := _norm_text(self.dval)) is None:
            return f"Duplicated({self.val!r})"
        shown, _, note = repr(self.val).rpartition("  # ")
        if not shown or "\n" in note:
            shown, note = repr(self.val), ""
        return f"Duplicated({shown})  # {note}{', ' * bool(note)}gradient norm {digits}"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """In a notebook, a large tree of arrays gets a line for each leaf, and not its numbers."""
        text, total = repr(self), _norm_text(self.dval)
        if total and isinstance(self.val, dict | list | tuple) and "\n" in text:
            leaves, structure = flatten(self.val)
            every = zip(paths(structure, "val"), leaves, flatten(self.dval)[0], strict=True)
            lines = [
                f"    {path}: {describe(unbox(leaf))},  # gradient norm {_norm_text(shadow)}"
                for path, leaf, shadow in every
                if is_differentiable(leaf)
            ]
            text = "\n".join(["Duplicated(", *lines, f")  # gradient norm {total}"])
        printer.text(text)


def _norm_text(tree: Tree) -> str | None:
    """The norm of a tree to three digits, or None if its values are abstract."""
    known = [peek(unbox(leaf)) for leaf in tree_leaves(tree) if is_differentiable(leaf)]
    if any(x is None for x in known):
        return None
    norm = math.hypot(*(float(np.linalg.norm(x.astype(float).ravel())) for x in known))
    return f"{norm:#.3g}".rstrip(".")


def _zero(leaf: Any) -> Any:
    if not is_differentiable(leaf):
        return None
    value = unbox(leaf)
    zero = np.zeros(value.shape, value.dtype if is_inexact(value) else float)
    return zero if zero.shape else zero[()]


def _unflatten(created: _CreationOrder, parts: Iterable[Any]) -> Duplicated:
    pair = object.__new__(Duplicated)
    (pair.val, pair.dval), pair._created = parts, created.number
    return pair


@dataclass(frozen=True)
class _CreationOrder:
    """When a `Duplicated` was made. All instances are equal, so tree structures ignore it."""

    number: int = field(compare=False, repr=False)


register_node(
    Duplicated, lambda d: ([d.val, d.dval], _CreationOrder(d._created), ["val", "dval"]), _unflatten
)


def _is_duplicated(node: Any) -> bool:
    return isinstance(node, Duplicated)


def shadowed_in(tree: Tree) -> list[Duplicated]:
    return list(filter(_is_duplicated, flatten(tree, _is_duplicated)[0]))


class Shadows:
    """The arguments of one call of `gradient`, which may contain `Duplicated` trees."""

    def __init__(self, args: tuple[Tree, ...], zero: bool) -> None:
        self._leaves, self._structure = flatten(args, _is_duplicated)
        self._zero = zero
        self._places = [i for i, leaf in enumerate(self._leaves) if _is_duplicated(leaf)]
        if not self._places and not zero:
            raise ArgumentTypeError(
                "zero=False adds to a shadow, but no argument has one.",
                "Wrap the argument in wb.Duplicated.",
            )
        for level in running() if self._places else ():
            if any(self._leaves[place]._created < level.number for place in self._places):
                raise UnsupportedError(
                    f"A gradient found inside {level.name} cannot be stored in a Duplicated that "
                    "was made outside.",
                    "Pass its .val, and use the gradient that is returned.",
                )
        bare = (leaf.val if _is_duplicated(leaf) else leaf for leaf in self._leaves)
        #: The arguments with each `Duplicated` replaced by its `val`.
        self.args = self._structure.unflatten(bare) if self._places else args

    def stored(self, gradients: Any) -> Any:
        """Store the gradients in the shadows, or add them, and give what the shadows now hold."""
        if not self._places:
            return gradients
        parts = self._structure.flatten_up_to(tuple(gradients))
        sums: dict[Duplicated, Tree] = {}
        for place in self._places:
            pair = self._leaves[place]
            if pair in sums or not self._zero:
                parts[place] = tree_map(np.add, parts[place], sums.get(pair, pair.dval))
            sums[pair] = parts[place]
        # A shadow is replaced, not written into, so returned gradients stay as they are.
        for pair, total in sums.items():
            pair.dval = total
        return PerArgument(self._structure.unflatten(parts))
