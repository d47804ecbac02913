"""Turns a tree into the nodes of a checkpoint."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError
from workbench.core.interpreter import name_of
from workbench.core.trees import Tree
from workbench.numpy._traced import Traced
from workbench.training.checkpoints.branches import branch_of
from workbench.training.checkpoints.descriptions import sample_rates
from workbench.training.checkpoints.file import SavedNode
from workbench.training.checkpoints.leaves import leaf_node

#: The kinds that are saved once if they are in several places, as arrays are.
SHARED = ("slot", "rule", "Param", "StatefulLayer")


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
        if node.kind in SHARED or node.kind == "array":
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
