"""The checkpoint file: a tree of nodes as JSON in the metadata of a safetensors file.

docs/checkpoints.md has the format. What is written here must be read by every later release.
"""

from __future__ import annotations

import contextlib
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from workbench.core.errors import ArgumentValueError, WorkbenchError
from workbench.training.checkpoints.atomic import MissingFileError, replace_file

VERSION = 1
_VERSION, _TREE, _CHECKSUM = "workbench.version", "workbench.tree", "workbench.crc32"
#: The bytes that open the file, and hold the length of its header.
_PREFIX = 8
_LONGEST_HEADER = 100_000_000  # safetensors reads no more
_RECOVERY = "Copy it again from where it came, or load an earlier checkpoint."


class CheckpointError(WorkbenchError, ValueError):
    """A file is not a complete checkpoint, or does not fit what it is to be loaded into."""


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
        if len(tree) < _LONGEST_HEADER // 4:
            raise
        content = None
    if content is None or _header_length(content) > _LONGEST_HEADER:
        raise ArgumentValueError(
            "The tree has too many leaves for one file.", "Gather long lists of numbers in arrays."
        )
    replace_file(path, content)


def _header_length(content: bytes) -> int:
    return int.from_bytes(content[:_PREFIX], "little")


def _foreign(path: str, what: str) -> CheckpointError:
    return CheckpointError(
        f"{path!r} is not a Workbench checkpoint: {what}.", "Give a file that wb.save wrote."
    )


def _damaged(path: str, what: str) -> CheckpointError:
    return CheckpointError(f"{path!r} is damaged: {what}.", _RECOVERY)


def _truncated(path: str, where: str) -> CheckpointError:
    return CheckpointError(f"{path!r} is cut short: it ends {where}.", _RECOVERY)


def _content(path: str, header_only: bool = False) -> bytes:
    """The file's bytes, from one handle, so that a concurrent save cannot mix two versions."""
    try:
        with open(path, "rb") as file:
            start = file.read(_PREFIX + 1)
            if len(start) <= _PREFIX:
                raise _truncated(path, f"after {len(start)} bytes")
            if start[_PREFIX:] != b"{" or _header_length(start) > _LONGEST_HEADER:
                raise _foreign(path, "it is not in the safetensors format")
            file.seek(0)
            return file.read(_PREFIX + _header_length(start) if header_only else -1)
    except FileNotFoundError:
        raise MissingFileError(
            f"There is no file {path!r}.", "Give the path that wb.save was given."
        ) from None


def _checked_tree(path: str, metadata: Any) -> Any:
    if not isinstance(metadata, dict) or not metadata.keys() & {_VERSION, _TREE, _CHECKSUM}:
        raise _foreign(path, "it is a safetensors file from another program")
    version = metadata[_VERSION]
    if int(version) > VERSION:
        raise CheckpointError(
            f"{path!r} has format version {version}, which is newer than this Workbench reads "
            f"({VERSION}).",
            "Upgrade Workbench.",
        )
    if int(version) < 1 or metadata[_CHECKSUM] != str(zlib.crc32(metadata[_TREE].encode())):
        raise _damaged(path, "the description of its tree fails its checksum")
    return json.loads(metadata[_TREE])


def _header(path: str, content: bytes) -> tuple[Any, dict[str, Any]]:
    """The tree as JSON, and the offsets of each tensor."""
    # safetensors gives no metadata for bytes, and would not say where a file is cut.
    end = _PREFIX + _header_length(content)
    if len(content) < end:
        raise _truncated(path, "inside its header")
    header = json.loads(content[_PREFIX:end])
    return _checked_tree(path, header.pop("__metadata__", None)), header


def _node(file: str, entry: Any, path: str, seen: dict[str, SavedNode], tensors: Any) -> SavedNode:
    fields = dict(entry)
    kind, items, layout = fields.pop("kind"), fields.pop("items", {}), fields.pop("tensor", None)
    if kind == "same":
        return seen[fields["as"]]
    node = SavedNode(kind, fields)
    if layout is not None:
        node.array = tensors.get(name := _tensor_name(path))
        if node.array is None:
            raise _damaged(file, f"{name} is missing")
        if _layout(node.array) != layout:
            raise _damaged(file, f"{name} fails its checksum")
    node.items = {
        label: _node(file, part, path + label, seen, tensors) for label, part in items.items()
    }
    seen[path] = node
    return node


@contextlib.contextmanager
def _parsing(path: str) -> Iterator[None]:
    try:
        yield
    except CheckpointError:
        raise
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError, AttributeError) as why:
        raise _damaged(path, "its header cannot be read") from why


def read(path: str) -> SavedNode:
    """The tree in a file, once every part of it has been checked."""
    content = _content(path)
    with _parsing(path):
        tree, header = _header(path, content)
        start = _PREFIX + _header_length(content)
        for end, name in sorted((entry["data_offsets"][1], name) for name, entry in header.items()):
            if start + end > len(content):
                raise _truncated(path, f"before the end of {name}")
        return _node(path, tree, "", {}, safetensors.numpy.load(content))


class Summary(NamedTuple):
    #: The kind of the root node, and the step if that is a Run or a TrainState.
    kind: str
    step: int | None


def summary(path: str) -> Summary:
    """What a checkpoint holds, from its header alone."""
    content = _content(path, header_only=True)
    with _parsing(path):
        tree, _ = _header(path, content)
        state = tree["items"][".state"] if tree["kind"] == "Run" else tree
        step = state["items"][".step"].get("value") if state["kind"] == "TrainState" else None
        return Summary(tree["kind"], step)
