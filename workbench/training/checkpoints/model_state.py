"""The parameters and states of a callable model: read out as a tree, and written back in place."""

from __future__ import annotations

import operator
import os
from typing import Any

import numpy as np

from workbench.compiler.devices import off_gpu, written_like
from workbench.core.errors import ArgumentTypeError, ArgumentValueError, UnsupportedError
from workbench.core.interpreter import inside_transform
from workbench.core.trees import Tree, flatten, is_mutable_record
from workbench.derivatives.shadows import Duplicated
from workbench.nn.stateful import StatefulLayer
from workbench.optim.in_place import Commit
from workbench.training.checkpoints import file
from workbench.training.checkpoints.atomic import Path, as_path
from workbench.training.checkpoints.branches import Branch, branch_of
from workbench.training.checkpoints.nodes import are_equal, from_nodes, to_nodes
from workbench.training.checkpoints.saving import check_not_a_layer
from workbench.training.run import Run
from workbench.training.train_state import TrainState
from workbench.transforms.flat_tree import is_mutable_array, is_on_gpu


def _value_of(model: Any) -> Tree:
    check_not_a_layer(model, "The model")
    if isinstance(model, TrainState | Run | str | os.PathLike):
        raise ArgumentTypeError(
            f"The model is a {type(model).__name__}.",
            "Give a StatefulLayer or a Duplicated. For a TrainState, use wb.save and wb.load.",
        )
    return model.val if isinstance(model, Duplicated) else model


def _plain(tree: Tree) -> Tree:
    leaves, structure = flatten(tree, lambda node: isinstance(node, StatefulLayer), exact=True)
    return structure.unflatten(
        {"ps": _plain(x.ps), "st": x.st} if isinstance(x, StatefulLayer) else x for x in leaves
    )


def state(model: StatefulLayer | Duplicated) -> Tree:
    """Copy a model's parameters and states into a plain tree, fit for `save`.

    Parameters
    ----------
    model : StatefulLayer or Duplicated
        Or a tree that holds StatefulLayers.

    Returns
    -------
    tree
        ``{"ps": ps, "st": st}`` in the place of each StatefulLayer. A shadow is left out.

    Examples
    --------
    >>> layer = wb.nn.Dense(1, 1)
    >>> model = wb.nn.StatefulLayer(layer, {"weight": np.ones((1, 1)), "bias": np.zeros(1)}, {})
    >>> wb.state(model)
    {'ps': {'weight': array([[1.]]), 'bias': array([0.])}, 'st': {}}
    """
    plain = _plain(_value_of(model))
    return from_nodes(to_nodes(plain, "model"), plain, "The model", "model")


class _InPlaceLoad(Commit):
    """Plans the writes that give one tree the values of another with the same structure."""

    def __init__(self) -> None:
        super().__init__("wb.load")
        self._arrays: dict[int, tuple[str, np.ndarray]] = {}

    def merged(self, old: Any, new: Any, where: str) -> Any:
        """The value for the place of `old`. That is `old` itself if it can be written into."""
        if isinstance(old, StatefulLayer):
            self.set(old, ps=self.merged(old.ps, new.ps, where + ".ps"))
            self.set(old._cell, tree=new.st)
            return old
        if is_mutable_array(old) and old.dtype.kind != "U":
            self._plan_array(old, np.asarray(off_gpu(new), old.dtype), where)
            return old
        if (branch := branch_of(old, where)) is not None:
            return self._merged_branch(old, branch, new, where)
        return old if old is new or are_equal(to_nodes(old, where), to_nodes(new, where)) else new

    def _plan_array(self, old: np.ndarray, new: np.ndarray, where: str) -> None:
        if id(old) in self._arrays:
            first, value = self._arrays[id(old)]
            if not np.array_equal(value, new, equal_nan=True):
                raise ArgumentValueError(
                    f"{first} and {where} are one array, but the source has two that differ.",
                    "Give the model an array for each, or load a source in which they are tied.",
                )
            return
        self._arrays[id(old)] = where, new
        if is_on_gpu(old) or old.flags.writeable:
            self._writes.append((operator.setitem, old, ..., written_like(new, old)))
        elif not np.array_equal(old, new, equal_nan=True):
            raise ArgumentValueError(f"{where} is read-only.", f"Copy it, or {self._instead}.")

    def _merged_branch(self, old: Any, branch: Branch, new: Any, where: str) -> Any:
        other = branch_of(new, where)
        if other is None or (branch.kind == "Const" and other.kind != "Const"):
            other = branch._replace(items={".value": new})  # a Const that was saved bare
        items = {k: self.merged(x, other.items[k], where + k) for k, x in branch.items.items()}
        if all(map(operator.is_, items.values(), branch.items.values())):
            return old
        if isinstance(old, list | dict):
            keys = list(old) if isinstance(old, dict) else range(len(old))
            for key, part in zip(keys, items.values(), strict=True):
                self._writes.append((operator.setitem, old, key, part))
        elif is_mutable_record(old):
            self.set(old, **{label[1:]: part for label, part in items.items()})
        else:
            return branch.build(file.SavedNode(branch.kind, branch.fields), items)
        return old


def load_state_(model: Any, source: Tree | Path, *, strict: bool = True) -> Any:
    """Write saved parameters and states into a model, and return the model.

    Its arrays of parameters stay the same objects, so an optimiser's state stays valid. A
    shadow is left as it is. After an error, nothing has been written.

    Parameters
    ----------
    model : StatefulLayer or Duplicated
        Or a tree that holds StatefulLayers.
    source : tree, model, TrainState, Run or path
        What `state` gave, another model, or a file that holds any of these.
    strict : bool
        As for `load`, whose checks are all made.

    Examples
    --------
    >>> layer = wb.nn.Dense(2, 1)
    >>> a, b = (wb.nn.StatefulLayer(layer, *wb.nn.setup(seed, layer)) for seed in (0, 1))
    >>> _ = wb.load_state_(b, wb.state(a))
    >>> np.array_equal(a(np.ones(2)), b(np.ones(2)))
    True
    """
    target = _value_of(model)
    if inside_transform():
        raise UnsupportedError("load_state_ cannot run under a transform.", "Call it before.")
    if isinstance(source, str | bytes | os.PathLike):
        path = as_path(source, "load_state_(model, path)")
        node, name = file.read(path), repr(path)
    else:
        check_not_a_layer(source, "The source")
        node, name = to_nodes(source, "source"), "The source"
    writes = _InPlaceLoad()
    loaded = from_nodes(node, target, name, "model", strict)
    if writes.merged(target, loaded, "model") is not target:
        raise ArgumentTypeError(
            f"The model is a {type(target).__name__}, whose numbers cannot be written into.",
            "Make them arrays, as with np.array(1.0), or hold them in a dict or a list.",
        )
    writes.run()
    return model
