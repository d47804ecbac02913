"""An optimiser's state: the tree of the parameters, with a slot in the place of each array."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from workbench.ad.leaves import check_leaf, is_array
from workbench.core.errors import ArgumentTypeError, ArgumentValueError, ShapeError, warn
from workbench.core.op import describe
from workbench.core.trees import Tree, flatten, flatten_like, paths, register_node
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Array, Traced
from workbench.optim.rules import Moments, Rule

_SET_UP_AGAIN = "Make the state from these parameters, with wb.optim.setup(rule, ps)."


class Slot:
    """What an optimiser knows of one parameter."""

    __slots__ = ("count", "moments", "rule", "tie")

    def __init__(self, rule: Rule, count: Any, moments: Moments, tie: tuple[str, ...]) -> None:
        self.rule = rule
        #: How many updates the parameter has had.
        self.count = count
        self.moments = moments
        #: The paths of all its places, if it has several. Unlike `is`, they outlast a transform.
        self.tie = tie

    def __repr__(self) -> str:
        moments = f", moments=({', '.join(map(describe, self.moments))})" if self.moments else ""
        tie = f", tied: {' is '.join(self.tie)}" if self.tie else ""
        return f"Slot({self.rule}, count={self.count}{moments}{tie})"


def _join_slot(tie: tuple[str, ...], parts: Iterable[Any]) -> Slot:
    rule, count, moments = parts
    return Slot(rule, count, moments, tie)


register_node(
    Slot,
    lambda slot: ((slot.rule, slot.count, slot.moments), slot.tie, ("rule", "count", "moments")),
    _join_slot,
)


def is_trainable(leaf: Any) -> bool:
    return is_array(leaf) and unbox(leaf).dtype.kind == "f"


def _can_be_tied(leaf: Any) -> bool:
    # Two equal numbers may well be one object, which says nothing of what the user meant.
    return isinstance(leaf, np.ndarray) or (type(leaf) is Traced and not leaf.is_scalar)


def check_rule(rule: Any) -> None:
    if isinstance(rule, type) and issubclass(rule, Rule):
        raise ArgumentTypeError(
            f"The optimiser is the class {rule.__name__}.",
            f"Call it, as in wb.optim.{rule.__name__}(0.01).",
        )
    if not isinstance(rule, Rule):
        raise ArgumentTypeError(
            f"The optimiser is a {type(rule).__name__}.",
            "Give a rule such as wb.optim.Adam(0.001), as in wb.optim.setup(rule, ps) or "
            "wb.TrainState(model, ps, st, rule).",
        )


def setup(rule: Rule, ps: Tree) -> Tree:
    """Make the state with which `rule` updates the parameters `ps`.

    Parameters
    ----------
    rule : Descent or Adam
    ps : tree
        Its floating arrays and numbers are trained. One array in several places is *tied*: it
        stays one array, and gets one update with the sum of its gradients.

    Returns
    -------
    tree
        It mirrors `ps`, so ``state[i]`` serves ``ps[i]``. It has None where nothing is trained.

    Examples
    --------
    >>> w = np.ones(2)
    >>> state = wb.optim.setup(wb.optim.Descent(0.1), {"a": w, "b": w, "name": "twins"})
    >>> state["b"]
    Slot(Descent(lr=0.1), count=0, tied: ps['a'] is ps['b'])
    >>> print(state["name"])
    None
    """
    check_rule(rule)
    leaves, structure = flatten(ps)
    names = paths(structure, "ps")
    parameters: dict[Any, list[int]] = {}
    for place, leaf in enumerate(leaves):
        check_leaf(leaf, lambda: names[place])  # noqa: B023
        if is_trainable(leaf):
            parameters.setdefault(id(leaf) if _can_be_tied(leaf) else -place, []).append(place)
        elif is_array(leaf) and unbox(leaf).dtype != bool:
            warn(
                f"{names[place]} holds integers, so it will not be trained. Make it floats, or "
                "if it is meant to stay as it is, wrap it in wb.Const."
            )
    slots: list[Slot | None] = [None] * len(leaves)
    for places in parameters.values():
        value = unbox(leaves[places[0]])
        tie = tuple(names[place] for place in places) if len(places) > 1 else ()
        slot = Slot(rule, 0, rule._start(value.shape, value.dtype), tie)
        for place in places:
            slots[place] = slot
    return structure.unflatten(slots)


class Pairing:
    """Parameters matched with their slots, and listed with a tied array just once."""

    def __init__(self, state: Tree, ps: Tree) -> None:
        self.leaves, self.structure = flatten(ps)
        if isinstance(state, Rule):
            raise ArgumentTypeError(f"The state is the bare rule {state}.", _SET_UP_AGAIN)
        #: What the state has at each leaf of the parameters.
        self.entries = flatten_like(self.structure, state, "the optimiser's state", "ps")
        #: For each parameter, its places among the leaves.
        self.places: list[list[int]] = []
        unfinished: dict[tuple[str, ...], list[int]] = {}
        for place, (leaf, slot) in enumerate(zip(self.leaves, self.entries, strict=True)):
            if slot is None and not is_trainable(leaf):
                continue
            self._check(place, leaf, slot)
            places = unfinished.pop(slot.tie, [])
            if places:
                self._check_tie(places[0], place)
            else:
                self.places.append(places)
            places.append(place)
            if len(places) < len(slot.tie):
                unfinished[slot.tie] = places
        for tie in unfinished:
            raise ArgumentValueError(
                f"{' and '.join(tie)} are one array, but only a part of them is to be updated.",
                "Update a tree that holds all the places of a tied array.",
            )
        self.values: list[Array] = [self.leaves[places[0]] for places in self.places]
        self.slots: list[Slot] = [self.entries[places[0]] for places in self.places]

    def name(self, place: int, root: str = "ps") -> str:
        return paths(self.structure, root)[place]

    def _check(self, place: int, leaf: Any, slot: Any) -> None:
        is_float = (type(leaf) is np.ndarray and leaf.dtype.kind == "f") or is_trainable(leaf)
        if type(slot) is not Slot or not is_float:
            found = describe(unbox(leaf)) if is_array(leaf) else f"a {type(leaf).__name__}"
            raise ArgumentTypeError(
                f"{self.name(place)} is {found}, which the optimiser's state was not made for.",
                _SET_UP_AGAIN,
            )
        if slot.moments and np.shape(slot.moments[0]) != np.shape(leaf):
            raise ShapeError(
                f"{self.name(place)} has shape {np.shape(leaf)}, but the optimiser's state was "
                f"made for shape {np.shape(slot.moments[0])}.",
                _SET_UP_AGAIN,
            )

    def _check_tie(self, first: int, other: int) -> None:
        a, b = self.leaves[first], self.leaves[other]
        if a is not b and Traced not in (type(a), type(b)) and not np.array_equal(a, b, True):
            raise ArgumentValueError(
                f"{self.name(first)} and {self.name(other)} were one array when the optimiser "
                "was set up, but now they differ.",
                f"Put one array in both places. Or to untie them: {_SET_UP_AGAIN}",
            )

    def parameters(self, values: Sequence[Array]) -> Tree:
        """The tree of parameters, with new values."""
        return self._filled(list(self.leaves), values)

    def state(self, slots: Sequence[Slot]) -> Tree:
        """The optimiser's state, with new slots."""
        return self._filled([None] * len(self.leaves), slots)

    def _filled(self, leaves: list[Any], new: Sequence[Any]) -> Tree:
        for places, leaf in zip(self.places, new, strict=True):
            for place in places:
                leaves[place] = leaf
        return self.structure.unflatten(leaves)
