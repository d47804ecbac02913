"""Changes a state between updates, and keeps its moments: new settings, freezing and thawing."""

from __future__ import annotations

from typing import Any

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.core.trees import Tree
from workbench.optim.in_place import Commit
from workbench.optim.rule import Rule
from workbench.optim.settings import Rate
from workbench.optim.slots import Slot, check_whole_ties, slots_of


def checked_changes(rules: list[Rule], lr: Rate | None, others: dict[str, Any]) -> dict[str, Any]:
    """All the changes by name. Each must be a setting of at least one of the rules."""
    changes = others if lr is None else {"lr": lr, **others}
    if not changes:
        raise ArgumentTypeError("adjust got nothing to change.", "Name a setting, as in lr=0.01.")
    known = dict.fromkeys(name for rule in rules for name in rule._settings())
    for name in changes:
        if rules and name not in known:
            raise ArgumentValueError(
                f"The optimiser has no setting {name!r}.", f"Use one of: {', '.join(known)}."
            )
    return changes


def _new_rules(slots: list[Any], lr: Rate | None, others: dict[str, Any]) -> dict[Slot, Rule]:
    rules = {id(slot.rule): slot.rule for slot in slots if slot is not None}
    changes = checked_changes(list(rules.values()), lr, others)
    new = {key: rule._adjusted(changes) for key, rule in rules.items()}
    return {slot: new[id(slot.rule)] for slot in slots if slot is not None}


def adjust(state: Tree, lr: Rate | None = None, **settings: Any) -> Tree:
    """Give a state with new settings and the same moments.

    Parameters
    ----------
    state : tree
        From `setup`, or a part of that.
    lr : float or callable, optional
        The new learning rate or schedule.
    **settings
        Others by name, such as ``beta1=0.8``. A name that no rule has is an error. In a chain,
        each rule that has the name is changed.

    Examples
    --------
    >>> wb.optim.adjust(wb.optim.setup(wb.optim.Descent(0.1), [np.ones(2)]), lr=0.01)
    [Slot(Descent(lr=0.01), count=0)]
    """
    slots, structure = slots_of(state)
    new = {slot: slot.replaced(rule=rule) for slot, rule in _new_rules(slots, lr, settings).items()}
    return structure.unflatten(map(new.get, slots))


def adjust_(state: Tree, lr: Rate | None = None, **settings: Any) -> Tree:
    """Like `adjust`, but change `state` itself, and return it.

    Examples
    --------
    >>> state = wb.optim.setup(wb.optim.Descent(0.1), [np.ones(2), np.ones(3)])
    >>> _ = wb.optim.adjust_(state[1], lr=0.5)
    >>> state
    [Slot(Descent(lr=0.1), count=0), Slot(Descent(lr=0.5), count=0)]
    """
    slots, _ = slots_of(state, "use wb.adjust_")
    check_whole_ties(slots, "adjust_")
    commit = Commit("adjust")
    for slot, rule in _new_rules(slots, lr, settings).items():
        commit.set(slot, rule=rule)
    commit.run()
    return state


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
