"""The containers that a checkpoint holds: the labels of their parts, and how each is rebuilt.

The labels belong to the file format. They stay as they are when a class changes.
"""

from __future__ import annotations

import collections
import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import ArgumentTypeError
from workbench.core.trees import Const, flatten
from workbench.derivatives.params import Param
from workbench.derivatives.shadows import Duplicated
from workbench.nn.stateful import StatefulLayer
from workbench.optim.chains import Tally
from workbench.optim.rule import Rule
from workbench.optim.slots import Slot
from workbench.random import Key
from workbench.training.checkpoints.descriptions import describe_object
from workbench.training.checkpoints.file import SavedNode
from workbench.training.checkpoints.leaves import leaf_value
from workbench.training.history import History, ResumeInfo, joined
from workbench.training.record import PickledRun, RunRecord
from workbench.training.run import Run
from workbench.training.train_state import TrainState

Items = dict[str, Any]

#: The one item that a Run may lack.
STOPPING = ".stopping"
_TRAIN_STATE = ("parameters", "states", "optimizer", "optimizer_state", "step")


class Branch(NamedTuple):
    kind: str
    fields: dict[str, Any]
    items: Items
    #: Makes one like this from a saved node and its restored items.
    build: Callable[[SavedNode, Items], Any]


def _key_text(key: Any, where: str) -> str:
    """A dict's key as Python would write it, but the same in every version of Python and NumPy."""
    if isinstance(key, enum.Enum):
        return f"{type(key).__name__}.{key.name}"
    if isinstance(key, np.generic):
        key = key.item()
    if isinstance(key, str):
        escaped = key.replace("\\", "\\\\").replace("'", "\\'")
        return f"'{escaped.encode(errors='backslashreplace').decode()}'"
    if isinstance(key, tuple):
        return f"({', '.join(_key_text(part, where) for part in key)}{',' * (len(key) == 1)})"
    if key is None or isinstance(key, int | float | bytes):
        return repr(key)
    raise ArgumentTypeError(
        f"{where} has a key that is a {type(key).__name__}, which a checkpoint cannot hold.",
        "Use strings, numbers or tuples of them as keys.",
    )


def _dict(value: dict[Any, Any], where: str) -> Branch:
    keys = {f"[{_key_text(key, where)}]": key for key in value}
    if len(keys) < len(value):
        raise ArgumentTypeError(f"{where} has two keys that are written alike.", "Rename one.")

    def build(node: SavedNode, items: Items) -> Any:
        new = value.copy()  # It keeps the class, and a defaultdict's factory.
        new.clear()
        new.update({keys[label]: part for label, part in items.items()})
        return new

    return Branch("dict", {}, {label: value[key] for label, key in keys.items()}, build)


def _sequence(value: Any) -> Branch:
    def build(node: SavedNode, items: Items) -> Any:
        return (tuple if node.kind == "tuple" else list)(items.values())

    return Branch(type(value).__name__, {}, {f"[{i}]": x for i, x in enumerate(value)}, build)


def _registered(value: Any) -> Branch | None:
    """A named tuple, a dataclass or another branch of trees."""
    parts, structure = flatten(value, lambda node: node is not value, exact=True)
    if structure.is_leaf():
        return None
    names = [getattr(entry, "field", entry.entry) for (entry,) in structure.accessors()]
    labels = [f".{name}" if isinstance(name, str) else f"[{name}]" for name in names]
    return Branch(
        "rule" if isinstance(value, Rule) else "record",
        {"class": type(value).__name__},
        dict(zip(labels, parts, strict=True)),
        lambda node, items: structure.unflatten(items[label] for label in labels),
    )


def _attributes(kind: str, make: Callable[..., Any], fields: Items, **parts: Any) -> Branch:
    """A branch whose parts are attributes. `make` gets the restored ones by the same names."""
    items = {f".{name}": part for name, part in parts.items()}
    return Branch(kind, fields, items, lambda _, new: make(**{k: new[f".{k}"] for k in parts}))


def _slot(slot: Slot) -> Branch:
    def build(node: SavedNode, items: Items) -> Slot:
        return Slot(
            rule=items[".rule"],
            count=items[".count"],
            moments=items[".moments"],
            tallies=tuple(Tally(held, released) for held, released in items[".tallies"]),
            frozen=items[".frozen"],
            form=slot.form._replace(tie=tuple(node.fields["tied"])),
            is_rebuilt=node.fields.get("apart", False),
        )

    items = {
        ".rule": slot.rule,
        ".count": slot.count,
        ".moments": tuple(slot.moments),
        ".tallies": [[tally.held, tally.released] for tally in slot.tallies],
        ".frozen": slot.frozen,
    }
    apart = {"apart": True} if slot.tie and slot.is_rebuilt else {}
    return Branch("slot", {"tied": list(slot.tie), **apart}, items, build)


def _train_state(ts: TrainState) -> Branch:
    make = functools.partial(ts._with, _shared=frozenset(), _resume_info=ResumeInfo())
    parts = {name: getattr(ts, name) for name in _TRAIN_STATE}
    return _attributes("TrainState", make, {"model": describe_object(ts.model)}, **parts)


def whole_history(record: RunRecord | PickledRun) -> dict[str, np.ndarray]:
    """The history of a run, after those of the runs that it resumes."""
    return joined(*record.state._resume_info.histories or [record.history])


def _run(record: RunRecord | PickledRun) -> Branch:
    def build(node: SavedNode, items: Items) -> Run:
        return Run._loaded(items[".state"], items[".history"], node.fields["status"])

    items: Items = {".state": record.state, ".history": History(whole_history(record))}
    if stopping := record.state._resume_info.stopping:
        items[STOPPING] = [each._asdict() for each in stopping]
    return Branch("Run", {"status": record.status}, items, build)


def _history(history: History) -> Branch:
    """A history is built from its node alone, since `like` may have other rows and columns."""
    columns = history.first(None)
    items = {f"[{_key_text(name, 'The history')}]": column for name, column in columns.items()}
    return Branch("history", {"names": list(columns)}, items, lambda node, _: history_of(node))


def history_of(node: SavedNode) -> dict[str, np.ndarray]:
    return dict(zip(node.fields["names"], map(leaf_value, node.items.values()), strict=True))


def _stateful(layer: StatefulLayer) -> Branch:
    make, model = functools.partial(StatefulLayer, layer.model), describe_object(layer.model)
    return _attributes("StatefulLayer", make, {"model": model}, ps=layer.ps, st=layer.st)


def _duplicated(val: Any, dval: Any) -> Duplicated:
    pair = Duplicated(val)
    pair.dval = dval
    return pair


def branch_of(value: Any, where: str) -> Branch | None:
    """The parts of `value`, or None if it is a leaf."""
    if value is None or isinstance(value, np.ndarray | np.generic | int | float | str | Key):
        return None
    if type(value) in (dict, collections.OrderedDict, collections.defaultdict):
        return _dict(value, where)
    if type(value) in (list, tuple):
        return _sequence(value)
    match value:
        case Slot():
            return _slot(value)
        case TrainState():
            return _train_state(value)
        case Run():
            return _run(value.record)
        case RunRecord() | PickledRun():
            return _run(value)
        case History():
            return _history(value)
        case StatefulLayer():
            return _stateful(value)
        case Duplicated():
            return _attributes("Duplicated", _duplicated, {}, val=value.val, dval=value.dval)
        case Const():
            return _attributes("Const", type(value), {}, value=value.value)
        case Param():
            return _attributes("Param", lambda value: Param(value), {}, value=value.value)
    return _registered(value)
