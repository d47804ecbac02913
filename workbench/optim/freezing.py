"""Freezes a part of the parameters, so that updates leave it as it is, and thaws it again."""

from __future__ import annotations

from workbench.core.trees import Tree
from workbench.optim.in_place import Commit
from workbench.optim.slots import check_whole_ties, slots_of


def _set_frozen(state: Tree, frozen: bool) -> Tree:
    slots = [slot for slot in slots_of(state, "pass its .optimizer_state")[0] if slot is not None]
    if not frozen:  # One frozen place is enough to freeze a tied array.
        check_whole_ties(slots, "thaw_")
    commit = Commit("setup")
    for slot in slots:
        commit.set(slot, frozen=frozen)
    commit.run()
    return state


def freeze_(state: Tree) -> Tree:
    """Stop all updates of the parameters that `state` belongs to, and return it.

    Their values, moments and counts stay as they are, and `ClipNorm` leaves them out. A tied
    array is frozen in all of its places.

    Parameters
    ----------
    state : tree
        From `setup`, or a part of that, such as ``ts.optimizer_state[0]``.

    Examples
    --------
    >>> state = wb.optim.setup(wb.optim.Descent(0.5), [1.0, 1.0])
    >>> wb.optim.freeze_(state[0])
    Slot(Descent(lr=0.5), count=0, frozen)
    >>> wb.optim.update(state, [1.0, 1.0], [1.0, 1.0])[1]
    [1.0, 0.5]
    """
    return _set_frozen(state, True)


def thaw_(state: Tree) -> Tree:
    """Undo `freeze_` for the parameters that `state` belongs to, and return it.

    Examples
    --------
    >>> state = wb.optim.freeze_(wb.optim.setup(wb.optim.Descent(0.5), [1.0, 1.0]))
    >>> _ = wb.optim.thaw_(state[0])
    >>> wb.optim.update(state, [1.0, 1.0], [1.0, 1.0])[1]
    [0.5, 1.0]
    """
    return _set_frozen(state, False)
