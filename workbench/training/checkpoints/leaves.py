"""The leaves that a checkpoint holds: each as a node, and back."""

from __future__ import annotations

import enum
import math
from typing import Any

import numpy as np

from workbench.compiler.devices import off_gpu
from workbench.core.errors import ArgumentTypeError
from workbench.numpy._traced import Traced
from workbench.random import Key
from workbench.training.checkpoints.descriptions import describe_object, short_text
from workbench.training.checkpoints.file import SavedNode
from workbench.transforms.flat_tree import _is_function, is_array

_DTYPES = frozenset(
    ["bool", "float16", "float32", "float64", "complex64", "complex128"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)
#: The kinds that a node alone gives, with nothing from `like`.
PLAIN = (
    "none", "bool", "int", "float", "complex", "str", "bytes", "scalar", "array", "text", "key",
)  # fmt: skip


def _array_node(leaf: Any) -> SavedNode | None:
    if isinstance(leaf, np.ma.MaskedArray):
        return None
    array = np.asarray(off_gpu(leaf))
    if array.dtype.kind == "U":
        fields = {"shape": list(array.shape), "width": array.dtype.itemsize // 4}
        return SavedNode("text", {**fields, "value": array.ravel().tolist()})
    if array.dtype.name not in _DTYPES:
        return None
    if isinstance(leaf, np.generic):
        return SavedNode("scalar", array=array)
    # A product can round in another way in the other order.
    return SavedNode("array", {"order": "F"} if np.isfortran(array) else {}, array=array)


def _float_text(number: float) -> str:
    return "-nan" if math.isnan(number) and math.copysign(1, number) < 0 else repr(float(number))


def _known_node(leaf: Any) -> SavedNode | None:
    if leaf is None:
        return SavedNode("none")
    if isinstance(leaf, enum.Enum):
        if leaf.name not in type(leaf).__members__:
            return None  # a union of flags
        return SavedNode("enum", {"class": type(leaf).__name__, "value": leaf.name})
    if isinstance(leaf, str):
        return SavedNode("str", {"value": str(leaf)})
    if isinstance(leaf, bytes):
        return SavedNode("bytes", {"value": leaf.hex()})
    if isinstance(leaf, np.ndarray | np.generic):
        return _array_node(leaf)
    if isinstance(leaf, int):
        return SavedNode("bool" if isinstance(leaf, bool) else "int", {"value": leaf})
    if isinstance(leaf, float):
        return SavedNode("float", {"value": _float_text(leaf)})
    if isinstance(leaf, complex):
        return SavedNode("complex", {"value": [_float_text(leaf.real), _float_text(leaf.imag)]})
    if isinstance(leaf, Key):
        return SavedNode("key", array=np.asarray(off_gpu(leaf._bits)))
    return _array_node(leaf) if is_array(leaf) else None


def leaf_node(leaf: Any, where: str, is_constant: bool = False) -> SavedNode:
    """The node for a leaf. It shares the leaf's array."""
    if type(leaf) is Traced or (isinstance(leaf, Key) and type(leaf._bits) is Traced):
        raise ArgumentTypeError(
            f"{where} is a traced value, which cannot be stored.", "Do this outside the transform."
        )
    if (node := _known_node(leaf)) is not None:
        return node
    if is_constant or _is_function(leaf) or isinstance(leaf, np.dtype | slice | range):
        return SavedNode("outline", {"value": describe_object(leaf)})
    found = type(leaf).__name__
    if type(leaf) is np.ndarray:
        found += f" of dtype {leaf.dtype}"
    raise ArgumentTypeError(
        f"{where} is a {found}, which a checkpoint cannot hold.",
        "Keep numbers, arrays and text in dataclasses, @wb.tree classes, dicts, lists and tuples, "
        "and randomness in a wb.random key. Or if it is fixed, wrap it in wb.Const, and load takes "
        "it from like.",
    )


def leaf_value(node: SavedNode) -> Any:
    """The leaf for a node of a `PLAIN` kind. An array is a new one."""
    if node.array is not None:
        array = node.array.astype(node.array.dtype.name, order=node.fields.get("order", "C"))
        return {"array": array, "scalar": array[()], "key": Key(array[()])}[node.kind]
    value: Any = node.fields.get("value")
    if node.kind == "text":
        return np.array(value, f"U{node.fields['width']}").reshape(node.fields["shape"])
    if node.kind == "bytes":
        return bytes.fromhex(value)
    if node.kind == "complex":
        return complex(*map(float, value))
    return float(value) if node.kind == "float" else value


def _number_family(node: SavedNode) -> str | None:
    if node.kind in ("scalar", "array") and node.array is not None and not node.array.shape:
        return {"b": "flag", "c": "complex"}.get(node.array.dtype.kind, "number")
    return {"bool": "flag", "int": "number", "float": "number", "complex": "complex"}.get(node.kind)


def can_replace(saved: SavedNode, given: SavedNode) -> bool:
    """Whether a saved leaf fits the place of one in `like`.

    A Python number has no dtype, and a step may turn it into NumPy's, so either fits the other.
    """
    if saved.array is not None and given.array is not None:
        return described(saved) == described(given)
    if (family := _number_family(saved)) is not None:
        return family == _number_family(given)
    return saved.kind == given.kind and saved.fields.get("shape") == given.fields.get("shape")


def described(node: SavedNode) -> str:
    """A node in a few words, for errors."""
    if node.array is not None:
        dtype = "key" if node.kind == "key" else node.array.dtype.name
        return f"{dtype}{list(node.array.shape) or ''}"
    if node.kind == "text":
        return f"text{node.fields['shape']}"
    if node.kind == "outline":
        return short_text(node.fields["value"])
    if node.kind == "none":
        return "None"
    name = node.fields.get("class", node.kind)
    return f"{'an' if name[0] in 'AEIOUaeiou' else 'a'} {name}"
