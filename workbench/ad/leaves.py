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
from workbench.core.source import is_users_class
from workbench.core.trees import Const, Opaque, flatten
from workbench.numpy._convert import NUMPY_TYPES, check_fits, is_weak, unbox
from workbench.numpy._operand_types import has_own_arithmetic, refusal
from workbench.numpy._pandas import Labelled, Labels
from workbench.numpy._traced import Traced, new_array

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
    if type(leaf) in (Traced, float, int, Labelled):
        return True
    if isinstance(leaf, NUMPY_TYPES):
        return leaf.dtype.kind not in "SUT"
    if isinstance(leaf, (*_PASSIVE, type)):
        return False
    return _holds_numbers(leaf) and not has_own_arithmetic(type(leaf))


def _holds_numbers(leaf: Any) -> bool:
    is_number = isinstance(leaf, int | float | complex)
    return is_number or hasattr(type(leaf), "__dlpack__") or hasattr(type(leaf), "__array__")


def is_labelled(leaf: Any) -> bool:
    """Whether it is a pandas frame or series, whose indexing and statistics are not NumPy's."""
    return hasattr(type(leaf), "iloc") and type(leaf) is not Labelled


def is_on_gpu(leaf: Any) -> bool:
    """Whether it is CuPy's array. Nobody can have one before CuPy is imported."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(leaf, getattr(cupy, "ndarray", ()))


def is_mutable_array(leaf: Any) -> bool:
    """Whether it is NumPy's array or CuPy's, which can be written into and can be tied."""
    return isinstance(leaf, np.ndarray) or is_on_gpu(leaf)


def is_writable(leaf: Any) -> bool:
    """Whether it is or stands for a NumPy array, even one with no axes, and not a number."""
    return not leaf.is_scalar if type(leaf) is Traced else isinstance(leaf, np.ndarray)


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
    if is_array(leaf) or isinstance(leaf, (*_PASSIVE, type)):
        return
    if _holds_numbers(leaf):
        raise refusal(leaf, where())
    if not _is_function(leaf):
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
    return value if type(leaf) in (Traced, Labelled) else snapshot(value)


def stand_in(value: Value, leaf: Any) -> Any:
    """What the function gets for `leaf`: a private array, or a number of the same sort."""
    if type(leaf) is Labelled:
        return Labels.of(leaf).put_on(Traced(value))
    if value.dtype.kind != "f" and not isinstance(value, Tracer):
        return release_like(value, leaf)
    if value.dtype.kind != "f":
        check_fits(leaf)
    array = Traced(value, is_weak(leaf))
    array.is_scalar = array.is_scalar and not is_writable(leaf)
    array.was_int = type(leaf) is int or (type(leaf) is Traced and leaf.was_int)
    return array


def release(value: Value) -> Any:
    """A result that the caller owns: plain NumPy, unless an enclosing transform traces it."""
    if isinstance(value, Tracer):
        return Traced(value)
    return np.array(value, order="C") if value.shape else value[()]


def release_like(value: Value, leaf: Any) -> Any:
    """The same, but a Python number or an array with no axes again, if `leaf` is one."""
    if not value.shape and is_writable(leaf):
        return new_array(value) if isinstance(value, Tracer) else np.array(value)
    if not is_weak(leaf):
        return release(value)
    return Traced(value, weak=True) if isinstance(value, Tracer) else value.item()


def float_dtype(value: Value) -> np.dtype:
    """The dtype of a value's derivative."""
    return value.dtype if value.dtype.kind == "f" else FLOAT
