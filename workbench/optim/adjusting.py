"""Changes the settings of the rules in a state, and keeps the moments."""

from __future__ import annotations

from typing import Any

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.core.trees import Structure, Tree, flatten
from workbench.optim.in_place import Commit
from workbench.optim.rules import Rate, Rule
from workbench.optim.slots import Slot


def _slots(state: Tree) -> tuple[list[Any], Structure]:
    leaves, structure = flatten(state, lambda node: type(node) is Slot)
    if any(leaf is not None and type(leaf) is not Slot for leaf in leaves):
        raise ArgumentTypeError(
            f"This {type(state).__name__} is not an optimiser's state.",
            "Give what wb.optim.setup returned, or a part of it. For a TrainState use wb.adjust.",
        )
    return leaves, structure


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
        Others by name, such as ``beta1=0.8``. A name that no rule has is an error.

    Examples
    --------
    >>> wb.optim.adjust(wb.optim.setup(wb.optim.Descent(0.1), [np.ones(2)]), lr=0.01)
    [Slot(Descent(lr=0.01), count=0)]
    """
    slots, structure = _slots(state)
    new = {
        slot: Slot(rule, slot.count, slot.moments, slot.tie)
        for slot, rule in _new_rules(slots, lr, settings).items()
    }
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
    commit = Commit("adjust")
    for slot, rule in _new_rules(_slots(state)[0], lr, settings).items():
        commit.set(slot, rule=rule)
    commit.run()
    return state
