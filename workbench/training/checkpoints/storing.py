"""Turns a tree into the nodes of a checkpoint."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError
from workbench.core.interpreter import name_of
from workbench.core.trees import Tree
from workbench.numpy._traced import Traced
from workbench.training.checkpoints.branches import branch_of
from workbench.training.checkpoints.file import Node
from workbench.training.checkpoints.leaves import leaf_node
from workbench.training.checkpoints.outlines import samples

#: The branches for which being one object matters, as it does for arrays.
SHARED = ("slot", "rule", "Param", "StatefulLayer")


class _Storer:
    def __init__(self) -> None:
        # Each object is kept beside its node, so that its id is not given to another.
        self._shared: dict[int, tuple[Any, Node]] = {}
        self._open: set[int] = set()

    def node(self, value: Any, where: str, count: int, is_constant: bool) -> Node:
        """`count` is the number of updates that a schedule in `value` has served."""
        if id(value) in self._shared:
            return self._shared[id(value)][1]
        if id(value) in self._open:
            raise ArgumentValueError(f"{where} holds itself.", "Give a tree, which has no loops.")
        if (branch := branch_of(value, where)) is None:
            node = leaf_node(value, where, is_constant)
        else:
            node = Node(branch.kind, branch.facts)
            if branch.kind in ("TrainState", "slot"):
                made = branch.items[".count" if branch.kind == "slot" else ".step"]
                count = int(np.max(made)) if type(made) is not Traced else 0
            is_constant = is_constant or branch.kind == "Const"
            self._open.add(id(value))
            for step, part in branch.items.items():
                if (branch.kind, step) == ("rule", ".lr") and callable(part):
                    facts = {"name": str(name_of(part)), "rates": samples(part, count)}
                    node.items[step] = Node("schedule", facts)
                else:
                    node.items[step] = self.node(part, where + step, count, is_constant)
            self._open.remove(id(value))
        if node.kind in SHARED or node.kind == "array":
            self._shared[id(value)] = value, node
        return node


def stored(tree: Tree, name: str) -> Node:
    """The nodes for a tree, which share its arrays. Errors call the tree `name`."""
    return _Storer().node(tree, name, 0, False)


def are_equal(a: Node, b: Node) -> bool:
    """Whether two trees of nodes have the same values in the same places."""
    if a.array is not None and b.array is not None:
        return a.array.dtype == b.array.dtype and np.array_equal(a.array, b.array, equal_nan=True)
    return (a.kind, a.facts, a.items.keys()) == (b.kind, b.facts, b.items.keys()) and all(
        are_equal(part, b.items[step]) for step, part in a.items.items()
    )
