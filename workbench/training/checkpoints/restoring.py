"""Builds a tree from the nodes of a checkpoint, beside a `like` that must fit them."""

from __future__ import annotations

from typing import Any

from workbench.core.interpreter import name_of
from workbench.core.trees import Const, Tree
from workbench.derivatives.params import Param
from workbench.training.checkpoints.branches import STOPPING, Branch, branch_of, history_of
from workbench.training.checkpoints.file import CheckpointError, Node
from workbench.training.checkpoints.leaves import (
    PLAIN,
    can_replace,
    described,
    leaf_node,
    leaf_value,
)
from workbench.training.checkpoints.outlines import departure, difference
from workbench.training.checkpoints.storing import SHARED
from workbench.training.resuming import ResumeInfo, StoppingState
from workbench.training.train_state import TrainState

_NOT_STRICT = "If the change is meant, pass strict=False."
_PS_AND_ST = {"['ps']": ".ps", "['st']": ".st"}
_FIXES = {
    "rule": "Use the optimiser that was saved. To go on with another, load first and then write "
    "ts.replace(optimizer=...).",
    "TrainState": "Give a TrainState, such as run.state. For the parameters and states alone, "
    "give {'ps': ps, 'st': st}.",
}


def _is_from_train(ts: Node) -> bool:
    """`train` keeps the whole model as the parameters, with the states inside it."""
    states = ts.items[".states"]
    return ts.facts["model"] is None and states.kind == "list" and not states.items


def _part_for(node: Node, like: Branch | None) -> Node:
    """The part of what was saved that `like` asks for: a Run has a state, which has ps and st."""
    kind, steps = (like.kind, like.items.keys()) if like else ("", {}.keys())
    if node.kind == "Run" and kind != "Run":
        node = node.items[".state"]
    if node.kind == "Duplicated" and kind != "Duplicated":
        node = node.items[".val"]
    wants_dict = kind == "dict" and steps and steps <= _PS_AND_ST.keys()
    wants_layer = wants_dict or kind == "StatefulLayer"
    if node.kind == "TrainState" and kind != "TrainState" and _is_from_train(node):
        model = node.items[".parameters"]
        node = model if model.kind == "StatefulLayer" or not wants_layer else node
    if node.kind == "Param" and kind != "Param":
        node = node.items[".value"]
    if node.kind == "TrainState" and wants_layer:
        items = {".ps": node.items[".parameters"], ".st": node.items[".states"]}
        node = Node("StatefulLayer", node.facts, items)
    if node.kind == "StatefulLayer" and wants_dict:
        return Node("dict", {}, {step: node.items[_PS_AND_ST[step]] for step in steps})
    if node.kind == "dict" and kind == "StatefulLayer" and node.items.keys() == _PS_AND_ST.keys():
        return Node(kind, {}, {_PS_AND_ST[step]: part for step, part in node.items.items()})
    return node


def _sort(node: Node) -> Any:
    """What two branches must have in common. A step may turn a tuple of states into a list."""
    kind = "list" if node.kind == "tuple" else node.kind
    return kind, node.facts["class"] if kind == "rule" else None


class _Restorer:
    def __init__(self, source: str, target: str, strict: bool) -> None:
        self._source, self._target, self._strict = source, target, strict
        self._shared: dict[Node, Any] = {}
        self._params: dict[int, Param] = {}
        self._schedules_checked: set[tuple[Node, int]] = set()

    def _misfit(self, where: str, saved: str, given: str, fix: str | None = None) -> Exception:
        return CheckpointError(
            f"{self._source} does not fit {where}: it has {saved} there, but {self._target} has "
            f"{given}.",
            fix or f"Build {self._target} in the same way as what was saved.",
        )

    def value(self, node: Node, like: Any, where: str, is_constant: bool = False) -> Any:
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
        is_shared = node.kind in SHARED or node.kind == "array"
        return self._shared.setdefault(node, new) if is_shared else new

    def _stopping(self, run: Node, ts: TrainState) -> tuple[StoppingState, ...]:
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

    def _best_state(self, node: Node, ts: TrainState) -> TrainState:
        try:
            return restored(node, ts, self._source, self._target, strict=False)
        except CheckpointError:  # The optimiser was replaced since, and `like` has the new one.
            like = {"ps": ts.parameters, "st": ts.states}
            ps, st = restored(node, like, self._source, self._target, strict=False).values()
            step = leaf_value(node.items[".step"])
            return ts.replace(parameters=ps, states=st, optimizer=ts.optimizer, step=step)

    def _leaf(self, node: Node, like: Any, where: str, is_constant: bool) -> Any:
        given = leaf_node(like, where, is_constant)
        if not can_replace(node, given):
            raise self._misfit(where, described(node), described(given), _FIXES.get(node.kind))
        if node.kind == "outline":
            self._compare(node.facts["value"], given.facts["value"], where)
            return like
        if node.kind == "enum":
            self._compare_classes(node, given, where)
            if (member := type(like).__members__.get(node.facts["value"])) is None:
                raise self._misfit(where, f"the member {node.facts['value']}", "no such member")
            return member
        return self._shared[node] if node in self._shared else leaf_value(node)

    def _branch(self, node: Node, like: Branch, where: str, is_constant: bool) -> Any:
        given = Node(like.kind, like.facts)
        if _sort(node) != _sort(given):
            raise self._misfit(where, described(node), described(given), _FIXES.get(node.kind))
        if node.kind == "history":
            return like.build(node, {})
        items: dict[str, Any] = {STOPPING: None} if node.kind == "Run" else {}
        for step, part in node.items.items():
            if step in items:
                continue
            if step not in like.items:
                raise self._misfit(where + step, described(part), "nothing")
            if node.kind == "rule":
                items[step] = self._setting(part, like.items[step], where + step)
            else:
                items[step] = self.value(part, like.items[step], where + step, is_constant)
        for step in like.items:
            if step not in items:
                raise self._misfit(where + step, "nothing", "an entry")
        if node.kind == "Run":
            info = ResumeInfo(stopping=self._stopping(node, items[".state"]))
            items[".state"] = items[".state"]._with(_resume_info=info)
        self._compare_classes(node, given, where)
        if "model" in node.facts:
            self._compare(node.facts["model"], like.facts["model"], where + ".model")
        return like.build(node, items)

    def _setting(self, node: Node, like: Any, where: str) -> Any:
        """A saved setting of an optimiser wins over that of `like`, even over a schedule."""
        if node.kind in PLAIN:
            return leaf_value(node)
        if node.kind != "schedule":
            return self.value(node, like, where)
        if self._strict and (node, id(like)) not in self._schedules_checked:
            self._check_schedule(node, like, where)
            self._schedules_checked.add((node, id(like)))
        return like

    def _check_schedule(self, node: Node, like: Any, where: str) -> None:
        fix = (
            "A file cannot hold a function, so give like the schedule that was in force, as with "
            f"wb.adjust(like, schedule). {_NOT_STRICT}"
        )
        saved = f"the schedule {node.facts['name']}"
        if not callable(like):
            raise self._misfit(where, saved, repr(like), fix)
        if found := departure(node.facts["rates"], like):
            count, rate, other = found
            given = f"{name_of(like)}, which gives {other}"
            raise self._misfit(where, f"{saved}, which gives {rate} at step {count},", given, fix)

    def _compare(self, saved: Any, given: Any, where: str) -> None:
        if self._strict and (found := difference(saved, given, where)):
            fix = f"Use the same models and functions as in what was saved. {_NOT_STRICT}"
            raise self._misfit(*found, fix)

    def _compare_classes(self, node: Node, given: Node, where: str) -> None:
        self._compare({"name": node.facts.get("class")}, {"name": given.facts.get("class")}, where)


def restored(node: Node, like: Tree, source: str, target: str, strict: bool = True) -> Tree:
    """A new tree with the saved values. Errors call the nodes `source`, and `like` `target`."""
    return _Restorer(source, target, strict).value(node, like, target)
