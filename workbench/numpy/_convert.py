"""Converts what users pass (arrays, numbers and lists) to the values that operators take.

`unbox` is the main function. The others follow NumPy 2's type promotion, in which a Python number
is *weak*: it takes the dtype of the other operand, so that ``2.0 * x`` is float32 if `x` is.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.core.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    ShapeError,
    UnsupportedError,
)
from workbench.core.interpreter import Tracer, abstract_level, concrete, peek
from workbench.core.numpy_warnings import warn_as_numpy
from workbench.core.values import Value, is_inexact
from workbench.numpy._arguments import as_axis
from workbench.numpy._operand_types import has_own_arithmetic, is_sparse, refusal
from workbench.numpy._subsets import deferred, subset_of
from workbench.numpy._traced import Array, Traced
from workbench.ops.elementwise import cast, stop_gradient
from workbench.ops.index import check_bounds
from workbench.ops.shape import concatenate, reshaped, stack

#: The dtypes that operators support: booleans, integers, and single and double precision.
DTYPES = frozenset(map(np.dtype, "?bhilqBHILQfdFD"))
_MANY_NUMBERS = 32
_WIDER = "Cast the array to a wider dtype first."
OUT_OF_RANGE = (
    "Make it a float, as in 1.0 * n; or under jit list it in static_argnums or wrap it in "
    "wb.Const. For arithmetic that wraps around, pass np.int64(n)."
)
PYTHON_NUMBERS = (bool, int, float, complex)
NUMPY_TYPES = (np.ndarray, np.generic)


def checked_dtype(dtype: Any) -> np.dtype:
    """`dtype` in native byte order, or an error if operators do not support it."""
    dtype = np.dtype(dtype)
    if dtype in DTYPES:
        return dtype
    if (native := dtype.newbyteorder("=")) in DTYPES:
        return native
    raise UnsupportedError(
        f"Values of dtype {dtype} cannot be traced.",
        "Use float32, float64, their complex forms, integers or booleans: x.astype(np.float32).",
    )


def check_fits(number: Any) -> None:
    """Raise for a Python integer that is outside the range of int64."""
    if type(number) is int and not -(2**63) <= number < 2**63:
        raise ArgumentTypeError(
            "A Python integer is traced as an int64, and this one is too large.", OUT_OF_RANGE
        )


def traced_in(thing: Any) -> Iterator[Traced]:
    """The traced arrays in `thing`, or in its lists, tuples and object arrays."""
    if type(thing) is Traced:
        yield thing
    elif isinstance(thing, list | tuple):
        for part in thing:
            if type(part) not in PYTHON_NUMBERS:
                yield from traced_in(part)
    elif isinstance(thing, np.ndarray) and thing.dtype == object:
        yield from traced_in(list(thing.flat))
    elif hasattr(type(thing), "_as_operand"):
        yield from traced_in(thing._as_operand())


def has_traced(thing: Any) -> bool:
    return type(thing) is Traced or next(traced_in(thing), None) is not None


def has_tracer(thing: Any) -> bool:
    """Whether `thing` holds a tracer. A `Traced` may also hold a plain constant, which is none."""
    if type(thing) is Traced:
        return isinstance(thing.value, Tracer)
    return any(isinstance(array.value, Tracer) for array in traced_in(thing))


def unbox(x: Array) -> Value:
    """The value of `x`, for an operator: a tracer, or what ``np.asarray`` would give."""
    kind = type(x)
    if kind is Traced:
        return x.value
    if kind is not np.ndarray and not isinstance(x, np.generic):
        if isinstance(x, Tracer):
            return x
        if hasattr(kind, "_as_operand"):  # a wrapper of an array, such as a Param
            return unbox(x._as_operand())
        if isinstance(x, np.ndarray) and has_own_arithmetic(kind):
            raise refusal(x, "An array")
        if isinstance(x, list | tuple) and has_traced(x):
            return stacked([unbox(part) for part in x])
        x = _plain_array(x)
    if x.dtype in DTYPES:
        return x
    if x.dtype == object:
        return _from_objects(x)
    return x.astype(checked_dtype(x.dtype))


def _plain_array(x: Any) -> Value:
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise ShapeError(
            "The parts of a list have different shapes, so it cannot become an array.",
            "Give them one shape, or join them with np.concatenate.",
        ) from error
    return array if array.ndim or array.dtype == object else array[()]


def _from_objects(array: np.ndarray) -> Value:
    """Stack an object array of traced numbers, such as plain ``np.array([x[0], x[1]])`` makes."""
    items = list(array.flat)
    for item in items:
        check_fits(item)
        is_number = isinstance(item, (*PYTHON_NUMBERS, np.generic, np.ndarray, Traced))
        if is_sparse(type(item)):
            raise refusal(item)
        if not is_number or np.ndim(item):
            raise ArgumentTypeError(
                f"Expected a number or an array of numbers, but got a {type(item).__name__}.",
                "Pass numbers, or arrays of one shape.",
            )
    if not items:
        return np.zeros(array.shape)
    if not has_traced(items):
        return np.array(items, checked_dtype(np.array(items).dtype)).reshape(array.shape)
    # Arithmetic on object arrays turns NumPy numbers into Python's, so those are taken as weak.
    return reshaped(stacked(promote(*items)), array.shape)


def stacked(values: Sequence[Value], axis: int = 0) -> Value:
    """Join operands of one shape along a new axis."""
    shape = values[0].shape
    for value in values:
        if value.shape != shape:
            raise ShapeError(
                f"Arrays of shapes {shape} and {value.shape} cannot be stacked.",
                "Give them one shape, or join them with np.concatenate.",
            )
    dtype = np.result_type(*{value.dtype for value in values})
    if not shape and len(values) >= _MANY_NUMBERS:
        return stack(*(cast(value, dtype) for value in values))
    widened = (*shape[:axis], 1, *shape[axis:])
    return concatenate(*(reshaped(cast(value, dtype), widened) for value in values), axis=axis)


def traced(x: Array) -> Array:
    """`x` as a `Traced`, so that NumPy dispatches every operation on it to us."""
    return x if type(x) is Traced else Traced(unbox(x))


def strong(x: Array) -> Array:
    """`x` as a `Traced` that is not weak: a Python float becomes float64, as in ``np.asarray``."""
    return Traced(unbox(x))


def constant(x: Array) -> Array:
    """`x` as a `Traced` with no derivative."""
    if subset := subset_of(x):
        return deferred(replace(subset, whole=constant(subset.whole)))
    return Traced(stop_gradient(unbox(x)))


def concrete_or_none(x: Array) -> Any:
    """The numbers in `x`, or None if `jit` or `vmap` makes it abstract."""
    if type(x) is Traced and x.subset:  # Reading its value would ask for its length.
        return None
    value = unbox(x)
    return None if abstract_level(value) else peek(value)


def require_concrete(x: Array, need: str) -> Any:
    """The numbers in `x`. If it is abstract, raise an error that says that `need` requires them."""
    return concrete(unbox(x), need)


def concrete_indices(x: Array, need: str) -> Any:
    """Like `require_concrete`. Integers that became floats for a derivative are cast back."""
    numbers = require_concrete(x, need)
    is_whole = has_traced(x) and numbers.dtype.kind == "f" and not np.any(numbers % 1)
    return numbers.astype(np.int64) if is_whole else numbers


def is_weak(x: Any) -> bool:
    """Whether `x` is a Python number, or a traced one."""
    return x.weak if type(x) is Traced else type(x) in PYTHON_NUMBERS


def unbox_as(x: Array, dtype: np.dtype) -> Value:
    """The value of `x`, cast to `dtype`."""
    if type(x) in PYTHON_NUMBERS:
        return number_as(x, dtype)
    value = unbox(x)
    if value.dtype.kind == "c" and dtype.kind not in "bc":
        message = f"Casting complex values to {dtype} discards the imaginary part."
        warn_as_numpy(message, np.exceptions.ComplexWarning)
    return (cast_weak if type(x) is Traced and x.weak else cast)(value, dtype)


def number_as(x: complex, dtype: np.dtype) -> Value:
    try:
        return dtype.type(x)
    except (OverflowError, ValueError, TypeError):
        raise ArgumentValueError(f"The number {x} does not fit in {dtype}.", _WIDER) from None


def cast_weak(weak: Value, dtype: np.dtype) -> Value:
    """Cast the value of a traced Python number. As in NumPy, an integer must fit."""
    if weak.dtype.kind == "i" and dtype.kind in "iu" and dtype != weak.dtype:
        weak = check_bounds(
            weak, low=np.iinfo(dtype).min, high=min(np.iinfo(dtype).max, np.iinfo(weak.dtype).max),
            what=f"The number {{}} does not fit in {dtype}.", fix=_WIDER,
        )  # fmt: skip
    return cast(weak, dtype)


def result_type(*arrays: Array) -> np.dtype:
    """The common dtype of the operands. For a weak one, only its kind counts."""

    def stand_in(x: Array) -> Any:
        if type(x) is Traced and x.weak:
            return x.dtype.type(0).item()
        return x if type(x) in PYTHON_NUMBERS else unbox(x).dtype

    return np.result_type(*map(stand_in, arrays))


def promote(*arrays: Array) -> list[Value]:
    """The operands in their common dtype."""
    ready = [x if type(x) in PYTHON_NUMBERS else traced(x) for x in arrays]
    dtype = result_type(*ready)
    return [unbox_as(x, dtype) for x in ready]


def as_float(x: Array) -> Array:
    """`x`, as float64 unless it holds floats or complex numbers already."""
    x = traced(x)
    return x if is_inexact(x) else Traced(cast(x.value, np.dtype(float)))


def flat_or_axis(a: Array, axis: Any) -> tuple[Array, int]:
    """An array and one of its axes, where None means the flattened array."""
    a = traced(a)
    return (np.ravel(a), 0) if axis is None else (a, as_axis(axis, a.ndim))
