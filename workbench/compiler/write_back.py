"""Copies what a jitted function wrote into its arguments back to the caller's own objects.

The function is traced on new containers that hold tracers. What it leaves in them becomes further
results of the plan, and each call stores those in the arrays, lists, dicts and dataclasses that
were passed.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from workbench.compiler.devices import on_host
from workbench.compiler.signature import Static
from workbench.core.errors import ViewWriteError
from workbench.core.interpreter import name_of
from workbench.core.trees import Const, Tree, flatten, is_mutable_record
from workbench.core.values import Value
from workbench.guards.aliases import aliased_error, check_unaliased
from workbench.guards.captures import Captures
from workbench.numpy._convert import has_tracer, is_weak, unbox
from workbench.numpy._sparse import TracedSparse
from workbench.numpy._traced import Traced
from workbench.transforms.flat_tree import FlatTree, is_array, is_mutable_array, is_on_gpu

#: Leads from the root of a tree to a node, by the index of a child at each level.
Path = tuple[int, ...]


def _without_const(node: Any) -> Any:
    return _without_const(node.value) if type(node) is Const else node


def _children(node: Any) -> list[Any]:
    if type(node) in (np.ndarray, Traced):
        return []
    children, structure = flatten(node, lambda x: x is not node, exact=True)
    return [] if structure.is_leaf() else list(map(_without_const, children))


def _nodes(tree: Tree, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    yield path, tree
    for i, child in enumerate(_children(tree)):
        yield from _nodes(child, (*path, i))


def _entries(node: Any) -> dict[Any, Any] | None:
    """What a container holds, by key, or None if it is not mutable."""
    if isinstance(node, dict):
        return dict(node)
    if isinstance(node, list | collections.deque):
        return dict(enumerate(node))
    if not is_mutable_record(node):
        return None
    children, structure = flatten(node, lambda x: x is not node, exact=True)
    return {
        name: child
        for name, child in zip(structure.entries(), children, strict=True)
        if type(getattr(type(node), name, None)) is not functools.cached_property
    }


def _refill(node: Any, old: dict[Any, Any], new: dict[Any, Any]) -> None:
    """Replace a container's entries in place."""
    if isinstance(node, dict):
        node.clear()
        node.update(new)
    elif isinstance(node, list | collections.deque):
        node.clear()
        node.extend(new.values())
    else:
        for name in old.keys() - new.keys():
            delattr(node, name)
        for name, value in new.items():
            object.__setattr__(node, name, value)


class _Edit(NamedTuple):
    """The new entries of a container."""

    path: Path
    keys: list[Any]
    #: For each key whose value the container held before, the key that it had.
    kept: dict[Any, Any]


class WriteTracker:
    """Remembers the `traced` arguments before the function runs, to find its writes afterwards."""

    def __init__(self, given: Tree, traced: Tree) -> None:
        static = [path for path, node in _nodes(given) if type(node) is Static]
        self._boxes: list[tuple[Path, Traced, Value]] = []
        self._containers: list[tuple[Path, Any, dict[Any, Any]]] = []
        self._sparse: list[tuple[TracedSparse, Value]] = []
        for path, node in _nodes(traced):
            if any(path[: len(start)] == start for start in static):
                continue  # The function gets the caller's own object.
            if type(node) is Traced:
                self._boxes.append((path, node, node.value))
            elif type(node) is TracedSparse:
                self._sparse.append((node, unbox(node._entries.data)))
            # The first level is the tuple of arguments and the dict of keywords, which are ours.
            elif len(path) > 1 and (entries := _entries(node)) is not None:
                self._containers.append((path, node, entries))

    def writes(self) -> tuple[Writes | None, list[Value]]:
        """What the function has written, if anything, and the values for the plan to output."""
        if any(unbox(node._entries.data) is not value for node, value in self._sparse):
            raise ViewWriteError(
                "A jitted function cannot change a sparse matrix that is its argument.",
                "Start the function with A = A.copy(), and return the matrix if you need it.",
            )
        arrays = {path: box for path, box, value in self._boxes if box.value is not value}
        edits, added = [], []
        for path, node, old in self._containers:
            new, keys = _entries(node) or {}, {id(value): key for key, value in old.items()}
            if list(new) != list(old) or any(new[key] is not old[key] for key in old):
                kept = {key: keys[id(value)] for key, value in new.items() if id(value) in keys}
                edits.append(_Edit(path, list(new), kept))
                added.append({key: value for key, value in new.items() if key not in kept})
        if not (arrays or edits):
            return None, []
        contents = FlatTree((list(arrays.values()), added), is_array, exact=True)
        contents.check_leaves("What was stored in an argument, at ", "store it outside jit")
        values = contents.values
        return Writes(list(arrays), edits, contents.without_values()), values


class Writes(NamedTuple):
    """Where a function writes into its arguments."""

    arrays: list[Path]
    edits: list[_Edit]
    #: The tree of the arrays' new values, and of the edits' new entries.
    contents: FlatTree

    def store(self, f: Any, given: Tree, results: list[Any], captures: Captures) -> list[Any]:
        """Make the writes in the arguments of one call, and give the rest of the results."""
        nodes, count = dict(_nodes(given)), len(results) - len(self.contents.places)
        likes = (self.contents.leaves[place] for place in self.contents.places)
        arrays, added = self.contents.replaced(
            x.item() if is_weak(like) and isinstance(x, np.generic) else x
            for x, like in zip(results[count:], likes, strict=True)
        )
        targets = [nodes[path] for path in self.arrays]
        for target, array in zip(targets, arrays, strict=True):
            _check_target(f, target, array)
        check_unaliased("jit", f, targets, given, captures.arrays.values())
        counts = collections.Counter(map(id, nodes.values()))
        for edit in self.edits:
            if counts[id(nodes[edit.path])] > 1 or id(nodes[edit.path]) in captures.covered:
                raise aliased_error("jit", f, "another argument, or a variable that it names")
        for target, array in zip(targets, arrays, strict=True):
            target[...] = array if is_on_gpu(target) else on_host(array)
        for (path, keys, kept), new in zip(self.edits, added, strict=True):
            old = _entries(nodes[path]) or {}
            _refill(nodes[path], old, {k: old[kept[k]] if k in kept else new[k] for k in keys})
        return results[:count]


def _check_target(f: Any, target: Any, array: Any) -> None:
    if type(target) is Traced:
        return
    owner = unbox(target) if hasattr(type(target), "_as_operand") else target
    if not is_mutable_array(owner):
        what = f"a {type(target).__name__}, which the write cannot reach"
    elif isinstance(owner, np.ndarray) and not owner.flags.writeable:
        what = "read-only"
    elif has_tracer(array):
        what = "a plain array, which cannot hold a value of the enclosing transform"
    else:
        return
    raise ViewWriteError(
        f"{name_of(f)} writes into an argument that is {what}.",
        "Start the function with x = x.copy(), and return the array if you need it.",
    )
