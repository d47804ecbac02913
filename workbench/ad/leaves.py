"""What a transform makes of one leaf of a tree, on the way in and on the way out."""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError
from workbench.core.interpreter import check_alive
from workbench.core.op import Tracer, Value
from workbench.core.snapshots import snapshot
from workbench.core.trees import Const, Opaque, flatten
from workbench.core.watch import is_users_class
from workbench.numpy._convert import NUMPY_TYPES, is_weak, unbox
from workbench.numpy._traced import Traced

FLOAT = np.dtype(np.float64)
_PASSIVE = (
    str,
    bytes,
    bool,
    type(None),
    Const,
    Opaque,
    enum.Enum,
    np.dtype,
    slice,
    range,
    type(...),
)


def is_array(leaf: Any) -> bool:
    """Whether a leaf is a number or an array. Python's booleans count as flags, not numbers."""
    if type(leaf) in (Traced, float, int):
        return True
    if isinstance(leaf, NUMPY_TYPES):
        return leaf.dtype.kind not in "SUT"
    if isinstance(leaf, (*_PASSIVE, type)):
        return False
    if isinstance(leaf, int | float | complex) or hasattr(type(leaf), "__dlpack__"):
        return True
    return hasattr(type(leaf), "__array__") and not is_labelled(leaf)


def is_labelled(leaf: Any) -> bool:
    """Whether it is a pandas frame or series, whose indexing and statistics are not NumPy's."""
    return hasattr(type(leaf), "iloc")


def is_on_gpu(leaf: Any) -> bool:
    """Whether it is CuPy's array. Nobody can have one before CuPy is imported."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(leaf, getattr(cupy, "ndarray", ()))


def is_mutable_array(leaf: Any) -> bool:
    """Whether it is NumPy's array or CuPy's, which can be written into and can be tied."""
    return isinstance(leaf, np.ndarray) or is_on_gpu(leaf)


def spec_of(leaf: Any) -> Value:
    """What has the shape and dtype of an array or a number, wherever that lies."""
    return leaf if is_on_gpu(leaf) else unbox(leaf)


def refuse_if_on_gpu(leaf: Any) -> None:
    if is_on_gpu(leaf):
        raise ArgumentTypeError(
            "An array is on the GPU, but this runs on the CPU.",
            'Put wb.jit(..., device="cuda") outermost and pass it the array, or fetch that with '
            "wb.to_numpy.",
        ) from None


def is_differentiable(leaf: Any) -> bool:
    return is_array(leaf) and getattr(leaf, "dtype", None) != np.bool_


def _is_function(leaf: Any) -> bool:
    """An object of the user's that can be called, but holds arrays and can change, is a model."""
    if (
        not callable(leaf)
        or type(leaf).__hash__ is not object.__hash__
        or not is_users_class(type(leaf))
    ):
        return callable(leaf)
    held = flatten(getattr(leaf, "__dict__", None))[0]
    return not any(isinstance(x, np.ndarray | Traced) for x in held)


def check_leaf(leaf: Any, where: Callable[[], str], fix: str = "wrap it in wb.Const") -> None:
    """Refuse an object that may hide numbers from a transform."""
    if is_labelled(leaf):
        raise ArgumentTypeError(
            f"{where()} is a {type(leaf).__name__}, whose labels a traced value cannot keep.",
            "Pass its .to_numpy().",
        )
    if isinstance(leaf, np.ndarray) and not is_array(leaf):
        raise ArgumentTypeError(
            f"{where()} is an array of text, of dtype {leaf.dtype}.",
            f"Turn it into numbers; or if it is fixed, {fix}.",
        )
    if not (is_array(leaf) or isinstance(leaf, _PASSIVE) or _is_function(leaf)):
        raise ArgumentTypeError(
            f"{where()} is a {type(leaf).__name__}, which a transform cannot look into.",
            f"Hold its numbers in a dataclass, dict, list or tuple; or if it is fixed, {fix}.",
        )


def enter(leaf: Any) -> Value:
    """A leaf as an operand that no later write of the user's can change."""
    try:
        value = unbox(leaf)
    except TypeError:
        refuse_if_on_gpu(leaf)
        raise
    check_alive(value)
    return value if type(leaf) is Traced else snapshot(value)


def stand_in(value: Value, leaf: Any) -> Any:
    """What the function gets for `leaf`: a private array, or a number of the same sort."""
    if value.dtype.kind != "f" and not isinstance(value, Tracer):
        return release(value)
    array = Traced(value, is_weak(leaf))
    if isinstance(leaf, np.ndarray) or (type(leaf) is Traced and not leaf.is_scalar):
        array.is_scalar = False
    return array


def release(value: Value) -> Any:
    """A result that the caller owns: plain NumPy, unless an enclosing transform traces it."""
    if isinstance(value, Tracer):
        return Traced(value)
    return np.array(value, order="C") if value.shape else value[()]


def release_like(value: Value, leaf: Any) -> Any:
    """The same, but a Python number again if `leaf` is one."""
    if not is_weak(leaf):
        return release(value)
    return Traced(value, weak=True) if isinstance(value, Tracer) else value.item()


def float_dtype(value: Value) -> np.dtype:
    """The dtype of a value's derivative."""
    return value.dtype if value.dtype.kind == "f" else FLOAT
