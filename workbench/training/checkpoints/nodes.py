"""Turns a tree into the nodes of a checkpoint, and those back into a tree like a given one."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError
from workbench.core.interpreter import name_of
from workbench.core.trees import Const, Tree
from workbench.derivatives.params import Param
from workbench.numpy._traced import Traced
from workbench.training.checkpoints.branches import STOPPING, Branch, branch_of, history_of
from workbench.training.checkpoints.descriptions import difference, first_other_rate, sample_rates
from workbench.training.checkpoints.file import CheckpointError, SavedNode
from workbench.training.checkpoints.leaves import (
    PLAIN,
    can_replace,
    described,
    leaf_node,
    leaf_value,
)
from workbench.training.history import ResumeInfo, StoppingState
from workbench.training.train_state import TrainState

#: The kinds that are saved once if they are in several places.
_SHARED = ("array", "slot", "rule", "Param", "StatefulLayer")
_NOT_STRICT = "If the change is meant, pass strict=False."
_PS_AND_ST = {"['ps']": ".ps", "['st']": ".st"}
_FIXES = {
    "rule": "Use the optimiser that was saved. To go on with another, load first and then write "
    "ts.replace(optimizer=...).",
    "TrainState": "Give a TrainState, such as run.state. For the parameters and states alone, "
    "give {'ps': ps, 'st': st}.",
}


class _NodeBuilder:
    def __init__(self) -> None:
        # Each object is kept beside its node, so that its id is not given to another.
        self._shared: dict[int, tuple[Any, SavedNode]] = {}
        self._open: set[int] = set()

    def node(self, value: Any, where: str, count: int, is_constant: bool) -> SavedNode:
        """`count` is the number of updates that a schedule in `value` has been used for."""
        if id(value) in self._shared:
            return self._shared[id(value)][1]
        if id(value) in self._open:
            raise ArgumentValueError(f"{where} holds itself.", "Give a tree, which has no loops.")
        if (branch := branch_of(value, where)) is None:
            node = leaf_node(value, where, is_constant)
        else:
            node = SavedNode(branch.kind, branch.fields)
            if branch.kind in ("TrainState", "slot"):
                made = branch.items[".count" if branch.kind == "slot" else ".step"]
                count = int(np.max(made)) if type(made) is not Traced else 0
            is_constant = is_constant or branch.kind == "Const"
            self._open.add(id(value))
            for label, part in branch.items.items():
                if (branch.kind, label) == ("rule", ".lr") and callable(part):
                    fields = {"name": str(name_of(part)), "rates": sample_rates(part, count)}
                    node.items[label] = SavedNode("schedule", fields)
                else:
                    node.items[label] = self.node(part, where + label, count, is_constant)
            self._open.remove(id(value))
        if node.kind in _SHARED:
            self._shared[id(value)] = value, node
        return node


def to_nodes(tree: Tree, name: str) -> SavedNode:
    """The nodes for a tree, which share its arrays. Errors call the tree `name`."""
    return _NodeBuilder().node(tree, name, 0, False)


def are_equal(a: SavedNode, b: SavedNode) -> bool:
    """Whether two trees of nodes have the same values in the same places."""
    if a.array is not None and b.array is not None:
        return a.array.dtype == b.array.dtype and np.array_equal(a.array, b.array, equal_nan=True)
    return (a.kind, a.fields, a.items.keys()) == (b.kind, b.fields, b.items.keys()) and all(
        are_equal(part, b.items[label]) for label, part in a.items.items()
    )


def _is_from_train(ts: SavedNode) -> bool:
    """Whether `train` made this state. It has the whole model, with its states, as parameters."""
    states = ts.items[".states"]
    return ts.fields["model"] is None and states.kind == "list" and not states.items


def _part_for(node: SavedNode, like: Branch | None) -> SavedNode:
    """The part of what was saved that `like` asks for: a Run has a state, which has ps and st."""
    kind, labels = (like.kind, like.items.keys()) if like else ("", {}.keys())
    if node.kind == "Run" and kind != "Run":
        node = node.items[".state"]
    if node.kind == "Duplicated" and kind != "Duplicated":
        node = node.items[".val"]
    wants_dict = kind == "dict" and labels and labels <= _PS_AND_ST.keys()
    wants_layer = wants_dict or kind == "StatefulLayer"
    if node.kind == "TrainState" and kind != "TrainState" and _is_from_train(node):
        model = node.items[".parameters"]
        node = model if model.kind == "StatefulLayer" or not wants_layer else node
    if node.kind == "Param" and kind != "Param":
        node = node.items[".value"]
    if node.kind == "TrainState" and wants_layer:
        items = {".ps": node.items[".parameters"], ".st": node.items[".states"]}
        node = SavedNode("StatefulLayer", node.fields, items)
    if node.kind == "StatefulLayer" and wants_dict:
        return SavedNode("dict", {}, {label: node.items[_PS_AND_ST[label]] for label in labels})
    if node.kind == "dict" and kind == "StatefulLayer" and node.items.keys() == _PS_AND_ST.keys():
        return SavedNode(kind, {}, {_PS_AND_ST[label]: part for label, part in node.items.items()})
    return node


def _family(node: SavedNode) -> Any:
    """What two branches must have in common. A step may turn a tuple of states into a list."""
    kind = "list" if node.kind == "tuple" else node.kind
    return kind, node.fields["class"] if kind == "rule" else None


class _TreeBuilder:
    def __init__(self, source: str, target: str, strict: bool) -> None:
        self._source, self._target, self._strict = source, target, strict
        self._shared: dict[SavedNode, Any] = {}
        self._params: dict[int, Param] = {}
        self._schedules_checked: set[tuple[SavedNode, int]] = set()

    def _mismatch(self, where: str, saved: str, given: str, fix: str | None = None) -> Exception:
        return CheckpointError(
            f"{self._source} does not fit {where}: it has {saved} there, but {self._target} has "
            f"{given}.",
            fix or f"Build {self._target} in the same way as what was saved.",
        )

    def value(self, node: SavedNode, like: Any, where: str, is_constant: bool = False) -> Any:
        if isinstance(like, Const) and node.kind != "Const":
            # An objective gets the bare value of a Const among its states, and returns it so.
            return self.value(node, like.value, where, True)
        branch = branch_of(like, where)
        saved, node = node, _part_for(node, branch)
        if isinstance(like, Param) and node.kind != "Param":
            # A step that is not in place gives a plain array for a Param.
            param = Param(self.value(node, like.value, where, is_constant))
            return self._params.setdefault(id(param.value), param)
        if branch is None:
            new = self._leaf(node, like, where, is_constant)
        else:
            new = self._branch(node, branch, where, is_constant or branch.kind == "Const")
        if saved.kind == "Run" and node.kind == "TrainState":
            history = history_of(saved.items[".history"])
            new = new._with(_resume_info=ResumeInfo((history,), self._stopping(saved, new)))
        return self._shared.setdefault(node, new) if node.kind in _SHARED else new

    def _stopping(self, run: SavedNode, ts: TrainState) -> tuple[StoppingState, ...]:
        """The states of a saved run's early stopping. `ts` is the run's own, as restored."""
        states = []
        for entry in run.items[STOPPING].items.values() if STOPPING in run.items else ():
            nodes = {name: entry.items[f"['{name}']"] for name in StoppingState._fields}
            best = nodes.pop("best_state")
            state = StoppingState(**{name: leaf_value(node) for name, node in nodes.items()})
            if best.kind != "none":
                state = state._replace(best_state=self._best_state(best, ts))
            states.append(state)
        return tuple(states)

    def _best_state(self, node: SavedNode, ts: TrainState) -> TrainState:
        try:
            return from_nodes(node, ts, self._source, self._target, strict=False)
        except CheckpointError:  # The optimiser was replaced since, and `like` has the new one.
            like = {"ps": ts.parameters, "st": ts.states}
            ps, st = from_nodes(node, like, self._source, self._target, strict=False).values()
            step = leaf_value(node.items[".step"])
            return ts.replace(parameters=ps, states=st, optimizer=ts.optimizer, step=step)

    def _leaf(self, node: SavedNode, like: Any, where: str, is_constant: bool) -> Any:
        given = leaf_node(like, where, is_constant)
        if not can_replace(node, given):
            raise self._mismatch(where, described(node), described(given), _FIXES.get(node.kind))
        if node.kind == "outline":
            self._compare(node.fields["value"], given.fields["value"], where)
            return like
        if node.kind == "enum":
            self._compare_classes(node, given, where)
            if (member := type(like).__members__.get(node.fields["value"])) is None:
                raise self._mismatch(where, f"the member {node.fields['value']}", "no such member")
            return member
        return self._shared[node] if node in self._shared else leaf_value(node)

    def _branch(self, node: SavedNode, like: Branch, where: str, is_constant: bool) -> Any:
        given = SavedNode(like.kind, like.fields)
        if _family(node) != _family(given):
            raise self._mismatch(where, described(node), described(given), _FIXES.get(node.kind))
        if node.kind == "history":
            return like.build(node, {})
        items: dict[str, Any] = {STOPPING: None} if node.kind == "Run" else {}
        for label, part in node.items.items():
            if label in items:
                continue
            if label not in like.items:
                raise self._mismatch(where + label, described(part), "nothing")
            if node.kind == "rule":
                items[label] = self._setting(part, like.items[label], where + label)
            else:
                items[label] = self.value(part, like.items[label], where + label, is_constant)
        for label in like.items:
            if label not in items:
                raise self._mismatch(where + label, "nothing", "an entry")
        if node.kind == "Run":
            info = ResumeInfo(stopping=self._stopping(node, items[".state"]))
            items[".state"] = items[".state"]._with(_resume_info=info)
        self._compare_classes(node, given, where)
        if "model" in node.fields:
            self._compare(node.fields["model"], like.fields["model"], where + ".model")
        return like.build(node, items)

    def _setting(self, node: SavedNode, like: Any, where: str) -> Any:
        """A saved setting of an optimiser wins over that of `like`, even over a schedule."""
        if node.kind in PLAIN:
            return leaf_value(node)
        if node.kind != "schedule":
            return self.value(node, like, where)
        if self._strict and (node, id(like)) not in self._schedules_checked:
            self._check_schedule(node, like, where)
            self._schedules_checked.add((node, id(like)))
        return like

    def _check_schedule(self, node: SavedNode, like: Any, where: str) -> None:
        fix = (
            "A file cannot hold a function, so give like the schedule that was in force, as with "
            f"wb.adjust(like, schedule). {_NOT_STRICT}"
        )
        saved = f"the schedule {node.fields['name']}"
        if not callable(like):
            raise self._mismatch(where, saved, repr(like), fix)
        if found := first_other_rate(node.fields["rates"], like):
            count, rate, other = found
            given = f"{name_of(like)}, which gives {other}"
            raise self._mismatch(where, f"{saved}, which gives {rate} at step {count},", given, fix)

    def _compare(self, saved: Any, given: Any, where: str) -> None:
        if self._strict and (found := difference(saved, given, where)):
            fix = f"Use the same models and functions as in what was saved. {_NOT_STRICT}"
            raise self._mismatch(*found, fix)

    def _compare_classes(self, node: SavedNode, given: SavedNode, where: str) -> None:
        saved, found = ({"name": each.fields.get("class")} for each in (node, given))
        self._compare(saved, found, where)


def from_nodes(node: SavedNode, like: Tree, source: str, target: str, strict: bool = True) -> Tree:
    """A new tree with the saved values. Errors call the nodes `source`, and `like` `target`."""
    return _TreeBuilder(source, target, strict).value(node, like, target)
