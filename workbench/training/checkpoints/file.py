"""The checkpoint file: a tree of nodes as JSON in the metadata of a safetensors file.

docs/checkpoints.md has the format. What is written here must be read by every later release.
"""

from __future__ import annotations

import json
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from workbench.core.errors import ArgumentValueError
from workbench.core.values import complex_dtype, real_dtype
from workbench.training.checkpoints.atomic import replace_file
from workbench.training.checkpoints.tensors import LONGEST_HEADER, damaged, header_length, opened
from workbench.training.checkpoints.tensors import CheckpointError as CheckpointError

VERSION = 1
_VERSION, _TREE, _CHECKSUM = "workbench.version", "workbench.tree", "workbench.crc32"


@dataclass(eq=False, slots=True)
class SavedNode:
    """One part of a stored tree. An object in several places of the tree is one node."""

    kind: str
    #: Plain JSON, such as a number's value or a class's name.
    fields: dict[str, Any] = field(default_factory=dict)
    #: The parts of a branch, by the label that each adds to a path, such as ``[0]`` or ``.step``.
    items: dict[str, SavedNode] = field(default_factory=dict)
    array: np.ndarray | None = None


def _tensor_name(path: str) -> str:
    return path.removeprefix(".") or "value"


def _layout(array: np.ndarray) -> dict[str, Any]:
    return {"dtype": array.dtype.name, "shape": list(array.shape), "crc32": zlib.crc32(array.data)}


def _entry(
    node: SavedNode, path: str, seen: dict[SavedNode, str], tensors: dict[str, np.ndarray]
) -> Any:
    if node in seen:
        return {"kind": "same", "as": seen[node]}
    seen[node] = path
    entry = {"kind": node.kind, **node.fields}
    if node.array is not None:
        # safetensors takes an array's memory as it is, and ignores its strides.
        plain = np.asarray(node.array, node.array.dtype.newbyteorder("<"), order="C")
        if plain.dtype.kind == "c":  # safetensors has no complex128, so the parts get an axis.
            plain = plain[..., None].view(real_dtype(plain.dtype).newbyteorder("<"))
            entry["complex"] = True
        tensors[_tensor_name(path)] = plain
        entry["tensor"] = _layout(plain)
    if node.items:
        entry["items"] = {
            label: _entry(part, path + label, seen, tensors) for label, part in node.items.items()
        }
    return entry


def write(path: str, root: SavedNode) -> None:
    tensors: dict[str, np.ndarray] = {}
    tree = json.dumps(_entry(root, "", {}, tensors), separators=(",", ":"), allow_nan=False)
    metadata = {_VERSION: str(VERSION), _TREE: tree, _CHECKSUM: str(zlib.crc32(tree.encode()))}
    try:
        content = safetensors.numpy.save(tensors, metadata)
    except safetensors.SafetensorError:
        if len(tree) < LONGEST_HEADER // 4:
            raise
        content = None
    if content is None or header_length(content) > LONGEST_HEADER:
        raise ArgumentValueError(
            "The tree has too many leaves for one file.", "Gather long lists of numbers in arrays."
        )
    replace_file(path, content)


def _is_ours(metadata: Any) -> bool:
    return isinstance(metadata, dict) and bool(metadata.keys() & {_VERSION, _TREE, _CHECKSUM})


def _checked_tree(path: str, metadata: Any) -> Any:
    if not _is_ours(metadata):
        raise CheckpointError(
            f"{path!r} is not a Workbench checkpoint: it is a safetensors file from another "
            "program.",
            "Read it as a dict of arrays, by wb.load(path) with no like.",
        )
    version = metadata[_VERSION]
    if int(version) > VERSION:
        raise CheckpointError(
            f"{path!r} has format version {version}, which is newer than this Workbench reads "
            f"({VERSION}).",
            "Upgrade Workbench.",
        )
    if int(version) < 1 or metadata[_CHECKSUM] != str(zlib.crc32(metadata[_TREE].encode())):
        raise damaged(path, "the description of its tree fails its checksum")
    return json.loads(metadata[_TREE])


def _node(file: str, entry: Any, path: str, seen: dict[str, SavedNode], tensors: Any) -> SavedNode:
    fields = dict(entry)
    kind, items, layout = fields.pop("kind"), fields.pop("items", {}), fields.pop("tensor", None)
    if kind == "same":
        return seen[fields["as"]]
    node = SavedNode(kind, fields)
    if layout is not None:
        node.array = tensors.get(name := _tensor_name(path))
        if node.array is None:
            raise damaged(file, f"{name} is missing")
        if _layout(node.array) != layout:
            raise damaged(file, f"{name} fails its checksum")
        if fields.pop("complex", False):
            node.array = tensors[name] = node.array.view(complex_dtype(node.array.dtype))[..., 0]
    node.items = {
        label: _node(file, part, path + label, seen, tensors) for label, part in items.items()
    }
    seen[path] = node
    return node


def read(path: str) -> SavedNode:
    """The tree in a file, once every part of it has been checked."""
    with opened(path) as file:
        return _node(path, _checked_tree(path, file.metadata), "", {}, file.tensors())


def read_tensors(path: str) -> dict[str, np.ndarray]:
    """The tensors in any safetensors file. Those of a checkpoint are checked as `read` does."""
    with opened(path) as file:
        if not _is_ours(file.metadata):
            return file.tensors()
        _node(path, _checked_tree(path, file.metadata), "", {}, tensors := file.tensors())
        return tensors


class Summary(NamedTuple):
    #: The kind of the root node, and the step if that is a Run or a TrainState.
    kind: str
    step: int | None


def summary(path: str) -> Summary:
    """What a checkpoint holds, from its header alone."""
    with opened(path) as file:
        tree = _checked_tree(path, file.metadata)
        state = tree["items"][".state"] if tree["kind"] == "Run" else tree
        step = state["items"][".step"].get("value") if state["kind"] == "TrainState" else None
        return Summary(tree["kind"], step)
