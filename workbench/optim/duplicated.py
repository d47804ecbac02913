"""Lets `update` take a `Duplicated`: its value is the parameters, and its shadow the gradient."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError
from workbench.core.interpreter import peek
from workbench.core.trees import Tree, flatten, paths
from workbench.core.values import is_inexact
from workbench.derivatives.params import Param
from workbench.derivatives.shadows import Duplicated
from workbench.numpy._convert import unbox
from workbench.transforms.flat_tree import is_array, is_mutable_array, spec_of


class _FromShadow:
    def __repr__(self) -> str:
        return "<the shadow>"


#: Stands for gradients that were not given. None would mean that nothing is to change.
FROM_SHADOW: Any = _FromShadow()


def is_trainable(leaf: Any) -> bool:
    return is_array(leaf) and is_inexact(spec_of(leaf))


def without_param(leaf: Any) -> Any:
    """The array of a Param, and any other leaf as it is."""
    return leaf.value if isinstance(leaf, Param) else leaf


def _is_known_zero(tree: Tree) -> bool:
    known = (peek(unbox(leaf)) for leaf in flatten(tree)[0] if is_array(leaf))
    return all(x is not None and not np.any(x) for x in known)


class DuplicatedTree:
    """Parameters that may be a Duplicated, or hold some."""

    def __init__(self, ps: Tree) -> None:
        self._leaves, self._structure = flatten(ps, lambda node: isinstance(node, Duplicated))
        self._places = [i for i, leaf in enumerate(self._leaves) if isinstance(leaf, Duplicated)]
        #: The parameters, with its value in the place of each Duplicated.
        self.bare: Tree = self._with("val", self._leaves) if self._places else ps

    def _with(self, part: str, others: list[Any]) -> Tree:
        leaves = list(others)
        for place in self._places:
            leaves[place] = getattr(self._leaves[place], part)
        return self._structure.unflatten(leaves)

    def _outside(self) -> dict[str, Any]:
        """The trained leaves that are in no Duplicated, by their paths."""
        names = paths(self._structure, "ps")
        return {name: x for name, x in zip(names, self._leaves, strict=True) if is_trainable(x)}

    def gradients(self, given: Tree) -> Tree:
        if given is not FROM_SHADOW:
            parts, structure = flatten(given, lambda node: isinstance(node, Duplicated))
            if not any(isinstance(part, Duplicated) for part in parts):
                return given
            return structure.unflatten(
                self._gradient_in(part) if isinstance(part, Duplicated) else part for part in parts
            )
        for name in self._outside():
            raise ArgumentTypeError(
                f"The update got no gradients, and {name} has no shadow to take one from.",
                "Write update(state, ps, grads), or give a wb.Duplicated as ps.",
            )
        return self._with("dval", [None] * len(self._leaves))

    def _gradient_in(self, pair: Duplicated) -> Tree:
        """The shadow of the parameters, or the value of what `wb.grad` gives for a Duplicated."""
        own = {id(leaf) for leaf in flatten(self.bare)[0]}
        if all(id(leaf) in own for leaf in flatten(pair.val)[0] if is_trainable(leaf)):
            return pair.dval
        is_its_gradient = any(
            self._leaves[place]._created == pair._created for place in self._places
        )
        if is_its_gradient and _is_known_zero(pair.dval):
            return pair.val
        raise ArgumentTypeError(
            "The gradients hold a Duplicated, and either half of it could be meant.",
            "Pass its .val if wb.grad returned it, or its .dval if wb.gradient filled it.",
        )

    def check_writable(self) -> None:
        """Refuse a number outside a Duplicated. It would be written into a copied container."""
        for name, leaf in self._outside().items() if self._places else ():
            if not is_mutable_array(without_param(leaf)):
                raise ArgumentTypeError(
                    f"{name} is a number beside a Duplicated, and cannot be written into.",
                    "Make it an array, as with np.array(1.0), or put it inside the Duplicated.",
                )

    def with_shadows(self, new: Tree) -> Tree:
        """New parameters, put in a Duplicated with the old shadow wherever the old ones were."""
        if not self._places:
            return new
        parts = self._structure.flatten_up_to(new)
        for place in self._places:
            pair = copy.copy(self._leaves[place])
            pair.val, parts[place] = parts[place], pair
        return self._structure.unflatten(parts)
