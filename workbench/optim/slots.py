"""An optimiser's state: the tree of the parameters, with a slot in the place of each array."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.compiler.devices import off_gpu
from workbench.core.errors import ArgumentTypeError, ArgumentValueError, ShapeError, warn
from workbench.core.locks import cached_property
from workbench.core.trees import Structure, Tree, flatten, flatten_like, paths, register_node
from workbench.core.values import describe
from workbench.numpy._traced import Array, Traced
from workbench.optim.applying import Gate, Link, Recipe
from workbench.optim.calling import Moments, call_init
from workbench.optim.chains import AccumGrad, Tally
from workbench.optim.duplicated import DuplicatedTree, is_trainable, without_param
from workbench.optim.rule import Rule, check_rule, is_built_in
from workbench.transforms.flat_tree import check_leaf, is_array, is_mutable_array, spec_of
from workbench.transforms.states import StateCell, stateful_in

_SET_UP_AGAIN = "Make the state from these parameters, with wb.optim.setup(rule, ps)."


class SlotForm(NamedTuple):
    """The part of a slot that no update changes."""

    #: The paths of all places of a tied parameter. Unlike `is`, they survive a transform.
    tie: tuple[str, ...]
    #: For each rule in turn, the structure of its state, or None.
    structures: tuple[Structure | None, ...]
    #: Whether the first moment has the parameter's shape, so that it can be checked against it.
    has_shape: bool


class Slot:
    """What an optimiser knows of one parameter. All that training changes is a leaf of it.

    Attributes
    ----------
    rule : rule
        Its settings are attributes, such as ``.rule.lr``, or ``.rule.rules[1].lr`` in a chain.
    count : int
        The number of updates so far.
    moments : tuple
        The arrays in the rule's state; in a chain, those of each rule in turn.
    tallies : tuple
        For each `AccumGrad`, how many gradients are ``.held`` and how many means ``.released``.
    frozen : bool
        Whether `freeze_` has stopped its updates.
    """

    rule: Rule
    count: Any
    moments: Moments
    tallies: tuple[Tally, ...]
    frozen: Any
    form: SlotForm
    #: Whether it was rebuilt from leaves, which gives each place of a tie a slot of its own.
    is_rebuilt = False
    #: Errors that print a tree's structure show just its name.
    _outlined_by_name = True

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    @property
    def tie(self) -> tuple[str, ...]:
        return self.form.tie

    def replaced(self, **fields: Any) -> Slot:
        slot = object.__new__(Slot)
        slot.__dict__.update(self.__dict__, **fields)
        return slot

    def learning_rate(self, back: int = 0) -> float | None:
        """The rate of the next update, or of one `back` before it. None if the rule has no `lr`."""
        count = max(self.count - back, 0)
        for rule in self.rule._links():
            if isinstance(rule, AccumGrad):
                count //= rule.n
            elif (lr := rule._settings().get("lr")) is not None:
                return float(rule._declared["lr"].at(lr, count) if callable(lr) else lr)
        return None

    def recipe(self) -> Recipe:
        """The code of an update. It is empty if the parameter is known to be frozen."""
        links = map(Link.of, self.rule._links(), self.form.structures)
        if type(self.frozen) is Traced:
            return Link(Gate, (), None), *links
        return () if self.frozen else tuple(links)

    def _counts_after(self, updates: Any) -> tuple[Any, tuple[Tally, ...]]:
        """The count and the tallies after so many more updates."""
        if type(self.frozen) is Traced:
            updates = updates * (self.frozen == 0)
        elif self.frozen:
            updates = 0
        count = self.count + updates
        if not self.tallies:
            return count, ()
        tallies = []
        accumulators = (rule for rule in self.rule._links() if type(rule) is AccumGrad)
        for rule, tally in zip(accumulators, self.tallies, strict=True):
            tallies.append(rule._tally_after(tally, updates))
            updates = tallies[-1].released - tally.released
        return count, tuple(tallies)

    def numbers(self, done: int = 0) -> list[Any]:
        """The settings and the count of each link, in the update that follows `done` more."""
        row: list[Any] = []
        due: Any = 1.0
        count, tallies = self._counts_after(done)
        if type(self.frozen) is Traced:
            row += (due := due * (self.frozen == 0)), count
        for rule in self.rule._links():
            if type(rule) is AccumGrad:
                (held, count), tallies = tallies[0], tallies[1:]
                due = due * (held + 1 >= rule.n)
                row += due, due / (held + 1)
            else:
                row += rule._numbers(count)
            row.append(count)
        return row

    def after(self, updates: int, moments: Moments) -> Slot:
        """The slot after so many updates, which gave these moments."""
        count, tallies = self._counts_after(updates)
        return self.replaced(count=count, tallies=tallies, moments=moments)

    @property
    def is_frozen(self) -> bool:
        """Whether the parameter is known to be frozen. A traced flag is not known."""
        flag = self.frozen
        return flag is not False and type(flag) is not Traced and bool(np.all(flag))

    def __repr__(self) -> str:
        parts = [str(self.rule), f"count={self.count}"]
        if self.moments:
            parts.append(f"moments=({', '.join(map(describe, self.moments))})")
        parts += (f"held={tally.held}" for tally in self.tallies)
        if self.is_frozen:
            parts.append("frozen")
        if self.tie:
            parts.append(f"tied: {' is '.join(self.tie)}")
        return f"Slot({', '.join(parts)})"


_BRANCHES = ("rule", "count", "moments", "tallies", "frozen")


def _split_slot(slot: Slot) -> tuple[Any, ...]:
    return (slot.rule, slot.count, slot.moments, slot.tallies, slot.frozen), slot.form, _BRANCHES


def _join_slot(form: SlotForm, parts: Iterable[Any]) -> Slot:
    return Slot(**dict(zip(_BRANCHES, parts, strict=True)), form=form, is_rebuilt=True)


register_node(Slot, _split_slot, _join_slot)


def slots_of(state: Tree, advice: str = "use wb.adjust") -> tuple[list[Any], Structure]:
    """The slots of a state, with None where nothing is trained, and the state's structure."""
    leaves, structure = flatten(state, lambda node: type(node) is Slot)
    if any(leaf is not None and type(leaf) is not Slot for leaf in leaves):
        raise ArgumentTypeError(
            f"This {type(state).__name__} is not an optimiser's state.",
            f"Give what wb.optim.setup returned, or a part of it. For a TrainState {advice}.",
        )
    return leaves, structure


def check_whole_ties(slots: Iterable[Slot | None], call: str) -> None:
    """Refuse a change that would reach only some of the slots of one tied array."""
    found = collections.Counter(slot.tie for slot in slots if slot and slot.is_rebuilt and slot.tie)
    for tie, count in found.items():
        if count % len(tie):
            raise ArgumentValueError(
                f"{' and '.join(tie)} are one array, but this state was copied leaf by leaf, so "
                f"{call} would reach only a part of them.",
                f"Give {call} a list with the state of each of these places.",
            )


def _can_be_tied(leaf: Any) -> bool:
    # Two equal numbers may well be one object, which says nothing of what the user meant.
    return is_mutable_array(leaf) or (type(leaf) is Traced and not leaf.is_scalar)


def _first_slot(rule: Rule, value: Array, tie: tuple[str, ...]) -> Slot:
    moments: Moments = ()
    tallies: tuple[Tally, ...] = ()
    structures = []
    for link in rule._links():
        if isinstance(link, AccumGrad):
            tallies += (Tally(0, 0),)
        if not is_built_in(link.init):  # It may read the settings of the first update.
            link = Link.of(link, None).rule(link._numbers(0))
        own, structure = call_init(link, value)
        moments += own
        structures.append(structure)
    has_shape = bool(moments) and moments[0].shape == np.shape(value)
    form = SlotForm(tie, tuple(structures), has_shape)
    return Slot(rule=rule, count=0, moments=moments, tallies=tallies, frozen=False, form=form)


def _without_states(state: Tree, ps: Tree) -> Tree:
    """Drop the layer states that `state` took over from each StatefulLayer. They would go stale."""
    for layer in stateful_in(state) if stateful_in(ps) else ():
        layer._cell = StateCell(None)
    return state


def setup(rule: Rule, ps: Tree) -> Tree:
    """Make the state with which `rule` updates the parameters `ps`.

    Parameters
    ----------
    rule : rule
        Such as ``wb.optim.Adam(0.001)``, or a `Chain`.
    ps : tree
        Its floating and complex arrays and numbers are trained. One array in several places is
        *tied*: it stays one array, and gets one update with the sum of its gradients. A
        `wb.Duplicated` stands for its value.

    Returns
    -------
    tree
        It mirrors `ps`, so ``state[i]`` belongs to ``ps[i]``. It has a `Slot` for each parameter,
        and None where nothing is trained.

    Examples
    --------
    >>> w = np.ones(2)
    >>> state = wb.optim.setup(wb.optim.Descent(0.1), {"a": w, "b": w, "name": "tied"})
    >>> state["b"]
    Slot(Descent(lr=0.1), count=0, tied: ps['a'] is ps['b'])
    >>> print(state["name"])
    None
    """
    check_rule(rule)
    ps = DuplicatedTree(ps).bare
    leaves, structure = flatten(ps)
    leaves = list(map(without_param, leaves))
    parameters: dict[Any, list[int]] = {}
    names = functools.cache(lambda: paths(structure, "ps"))
    for place, leaf in enumerate(leaves):
        check_leaf(leaf, lambda: names()[place])  # noqa: B023
        if is_trainable(leaf):
            parameters.setdefault(id(leaf) if _can_be_tied(leaf) else -place, []).append(place)
        elif is_array(leaf) and spec_of(leaf).dtype != bool:
            warn(
                f"{names()[place]} holds integers, so it will not be trained. Make "
                "it floats, or if it is meant to stay as it is, wrap it in wb.Const."
            )
    slots: list[Slot | None] = [None] * len(leaves)
    for places in parameters.values():
        tie = tuple(names()[place] for place in places) if len(places) > 1 else ()
        slot = _first_slot(rule, leaves[places[0]], tie)
        for place in places:
            slots[place] = slot
    return _without_states(structure.unflatten(slots), ps)


class FlatParameters:
    """The trained arrays of a tree and their slots, as two flat lists.

    A tied array is listed once. A *place* is an index among the leaves of the tree.
    """

    def __init__(self, state: Tree, ps: Tree) -> None:
        self._ps = ps
        self._given, self.structure = flatten(ps)
        #: The leaves, with its array in the place of each Param.
        self.leaves = list(map(without_param, self._given))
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
            places = unfinished.pop(tie := slot.form.tie, [])
            if places:
                self._check_tie(places[0], place)
            else:
                self.places.append(places)
            places.append(place)
            if len(places) < len(tie):
                unfinished[tie] = places
        for tie in unfinished:
            raise ArgumentValueError(
                f"{' and '.join(tie)} are one array, but only a part of them is to be updated.",
                "Update a tree that holds all the places of a tied array.",
            )
        self.values: list[Array] = [self.leaves[places[0]] for places in self.places]
        self.slots: list[Slot] = [self._slot_at(places) for places in self.places]
        if len(set(map(id, self.values))) < len(self.values):
            self._warn_of_new_ties()

    def _warn_of_new_ties(self) -> None:
        owners: dict[int, int] = {}
        for (place, *_), value in zip(self.places, self.values, strict=True):
            if is_mutable_array(value) and (first := owners.setdefault(id(value), place)) != place:
                warn(
                    f"{self.name(first)} and {self.name(place)} are one array, but were two when "
                    "the optimiser was set up, so they are updated apart. To tie them, set the "
                    "optimiser up again, or give ts.replace an optimizer too."
                )

    def fixed(self) -> list[Any]:
        """The leaves that are not trained."""
        return [leaf for leaf, slot in zip(self.leaves, self.entries, strict=True) if slot is None]

    @cached_property
    def accessors(self) -> list[Any]:
        """For each place, its path through the tree."""
        return self.structure.accessors()

    def name(self, place: int, root: str = "ps") -> str:
        return self.accessors[place].codify(root)

    def _slot_at(self, places: list[int]) -> Slot:
        """A tied array is frozen if any of its places is."""
        first: Slot = self.entries[places[0]]
        for place in places[1:]:
            if self.entries[place].is_frozen and not first.is_frozen:
                return first.replaced(frozen=True)
        return first

    def _check(self, place: int, leaf: Any, slot: Any) -> None:
        is_float = (type(leaf) is np.ndarray and leaf.dtype.kind in "fc") or is_trainable(leaf)
        if type(slot) is not Slot or not is_float:
            found = describe(spec_of(leaf)) if is_array(leaf) else f"a {type(leaf).__name__}"
            raise ArgumentTypeError(
                f"{self.name(place)} is {found}, which the optimiser's state was not made for.",
                _SET_UP_AGAIN,
            )
        if slot.form.has_shape and np.shape(slot.moments[0]) != np.shape(leaf):
            raise ShapeError(
                f"{self.name(place)} has shape {np.shape(leaf)}, but the optimiser's state was "
                f"made for shape {np.shape(slot.moments[0])}.",
                _SET_UP_AGAIN,
            )

    def _check_tie(self, first: int, other: int) -> None:
        a, b = self.leaves[first], self.leaves[other]
        if a is b or Traced in (type(a), type(b)):
            return
        if not np.array_equal(off_gpu(a), off_gpu(b), equal_nan=True):
            raise ArgumentValueError(
                f"{self.name(first)} and {self.name(other)} were one array when the optimiser "
                "was set up, but now they differ.",
                f"Put one array in both places. Or to untie them: {_SET_UP_AGAIN}",
            )

    def parameters(self, values: Sequence[Array]) -> Tree:
        """The tree of parameters, with new values. A Param stays only if its value does."""
        pairs = zip(self._given, self.leaves, self._filled(self.leaves, values), strict=True)
        return self.structure.unflatten(given if new is old else new for given, old, new in pairs)

    def state(self, slots: Sequence[Slot]) -> Tree:
        """The optimiser's state, with new slots."""
        for slot in slots:
            slot.is_rebuilt = False  # This one slot goes into all the places of its tie.
        entries = self._filled([None] * len(self.leaves), slots)
        return _without_states(self.structure.unflatten(entries), self._ps)

    def copy_of_state(self) -> Tree:
        """An equal state with new slots, so that an update in place of one leaves the other."""
        return self.state([slot.replaced() for slot in self.slots])

    def _filled(self, leaves: list[Any], new: Sequence[Any]) -> list[Any]:
        leaves = list(leaves)
        for places, leaf in zip(self.places, new, strict=True):
            for place in places:
                leaves[place] = leaf
        return leaves
