"""Updates in place, as transactions: either all of their writes happen, or none does."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from workbench.compiler.devices import written_like
from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.core.trees import Tree, is_mutable_record
from workbench.numpy._traced import Array, Traced
from workbench.optim.slots import FlatParameters, Slot
from workbench.transforms.flat_tree import is_mutable_array
from workbench.transforms.states import StateCell


def _refuse_overlaps(flat: FlatParameters, written: Iterable[int]) -> None:
    """Refuse parameters that share memory, since one update would overwrite the other."""
    arrays = {i: leaf for i in written if isinstance(leaf := flat.leaves[i], np.ndarray)}
    if all(array.base is None for array in arrays.values()):
        return
    first_place = {place: places[0] for places in flat.places for place in places}
    earlier: list[tuple[int, int]] = []
    for (start, end), place in sorted((byte_bounds(array), i) for i, array in arrays.items()):
        earlier = [(reach, other) for reach, other in earlier if reach > start]
        for _, other in earlier:
            is_tied = first_place[other] == first_place[place]
            if not is_tied and np.shares_memory(arrays[other], arrays[place]):
                raise ArgumentValueError(
                    f"{' and '.join(map(flat.name, sorted((other, place))))} share memory, so "
                    "one update would overwrite the other.",
                    "To tie them, keep one array and take the view, such as w.T, in the model. "
                    "Or copy one of them.",
                )
        earlier.append((end, place))


class Commit:
    """Gathers writes and checks them, so that none can fail once the first has been made."""

    def __init__(self, pure: str) -> None:
        """`pure` names the function that errors recommend instead."""
        self._instead = f"use {pure}, which gives new values and writes nothing"
        self._writes: list[tuple[Callable[[Any, Any, Any], None], Any, Any, Any]] = []

    def set(self, target: object, **attributes: Any) -> None:
        """Plan to rebind attributes of one of our own objects."""
        for name, value in attributes.items():
            self._writes.append((object.__setattr__, target, name, value))

    def set_parameters(self, flat: FlatParameters, ps: Tree, values: Sequence[Array]) -> None:
        """Plan to write `values` into `ps`, from which `flat` was made."""
        written: dict[int, int] = {}
        for places, old, new in zip(flat.places, flat.values, values, strict=True):
            if new is old:
                continue
            self._refuse_traced(flat, places[0], [new])
            for place in places:
                leaf = flat.leaves[place]
                if not is_mutable_array(leaf):
                    self._set_number(flat, ps, place, new)
                elif isinstance(leaf, np.ndarray) and not leaf.flags.writeable:
                    raise ArgumentValueError(
                        f"{flat.name(place)} is read-only.", f"Copy it, or {self._instead}."
                    )
                elif (first := written.setdefault(id(leaf), place)) not in places:
                    raise ArgumentValueError(
                        f"{flat.name(first)} and {flat.name(place)} are one array, but "
                        "were two when the optimiser was set up.",
                        "To tie them, set the optimiser up again. Or copy one of them.",
                    )
                elif first == place:
                    self._writes.append((operator.setitem, leaf, ..., written_like(new, leaf)))
        _refuse_overlaps(flat, written.values())

    def set_cells(self, changes: Iterable[tuple[StateCell, Tree]]) -> None:
        """Plan to give StatefulLayers their new states."""
        for cell, states in changes:
            self.set(cell, tree=states)

    def set_slots(self, flat: FlatParameters, slots: Sequence[Slot]) -> None:
        """Plan to write what an update changes into the state from which `flat` was made."""
        for places, slot in zip(flat.places, slots, strict=True):
            # An AccumGrad can have traced moments while its parameter is unchanged.
            self._refuse_traced(flat, places[0], slot.moments)
            for place in places:
                entry = flat.entries[place]
                self.set(entry, count=slot.count, moments=slot.moments, tallies=slot.tallies)

    def _refuse_traced(self, flat: FlatParameters, place: int, arrays: Sequence[Array]) -> None:
        if Traced in map(type, arrays):
            raise ArgumentTypeError(
                f"{flat.name(place)} cannot be updated in place under a transform.",
                f"There, {self._instead}.",
            )

    def _set_number(self, flat: FlatParameters, ps: Tree, place: int, new: Array) -> None:
        """A number cannot change, but the list, dict or record that holds it can."""
        path = flat.accessors[place]
        holder: Any = path[:-1](ps) if path else None
        if isinstance(holder, list | dict):
            self._writes.append((operator.setitem, holder, path[-1].entry, new))
        elif is_mutable_record(holder):
            self._writes.append((object.__setattr__, holder, path[-1].entry, new))
        else:
            raise ArgumentTypeError(
                f"{flat.name(place)} is a {type(flat.leaves[place]).__name__} in a place "
                "that cannot be written into.",
                f"Make it an array, as with np.array(1.0), or {self._instead}.",
            )

    def run(self) -> None:
        """Make the writes. An interrupt is held back until all are made."""
        interrupt = None
        while True:
            try:
                # No write reads what another has written, so starting again does no harm.
                for write, target, key, value in self._writes:
                    write(target, key, value)
                break
            except KeyboardInterrupt as caught:
                interrupt = caught
        if interrupt is not None:
            raise interrupt
