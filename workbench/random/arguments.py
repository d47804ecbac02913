"""Checks and converts the arguments of draws. What is not traced stays plain NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError
from workbench.core.interpreter import Tracer
from workbench.core.op import Op
from workbench.core.values import FLOAT, Shape, Value
from workbench.numpy._arguments import as_shape, numpy_errors
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Array, Traced
from workbench.ops.declare import broadcast_shapes


def _boxed(value: Value) -> Array:
    return Traced(value) if isinstance(value, Tracer) else value


def apply(op: Op, *arrays: Array) -> Array:
    return _boxed(op(*map(unbox, arrays)))


def as_array(x: Array, name: str) -> Array:
    """A parameter as an array of real numbers."""
    if isinstance(x, np.ndarray | np.generic) and x.dtype == np.float16:
        x = x.astype(np.float32)
    if (value := unbox(x)).dtype.kind == "c":
        raise ArgumentTypeError(f"{name} is complex.", "Give real numbers.")
    return _boxed(value)


def as_floats(x: Array, name: str) -> Array:
    return as_array(float(x) if type(x) is int else x, name).astype(FLOAT)


def _checked_dtype(dtype: Any, allowed: str, fix: str) -> np.dtype:
    with numpy_errors("np.dtype"):
        dtype = np.dtype(dtype)
    if dtype.char not in allowed:
        raise ArgumentTypeError(f"These random numbers cannot be {dtype}.", fix)
    return dtype


def float_dtype(dtype: Any) -> np.dtype:
    return _checked_dtype(dtype, "fd", "Use float32 or float64.")


def int_dtype(dtype: Any) -> np.dtype:
    return _checked_dtype(
        np.int64 if dtype is None else dtype, "bhilqBHILQ", "Use an integer type."
    )


def draw_shape(shape: Any, *parameters: Array) -> Shape:
    """`shape`, broadcast with the parameters' shapes, so that no two entries share a draw."""
    shape = () if shape is None else as_shape(shape)
    return broadcast_shapes("A random draw", shape, *map(np.shape, parameters))


def shaped(numbers: Array, shape: Shape) -> Array:
    """A draw as a scalar, if `shape` is (). Draws have an axis, since integer scalars warn."""
    return numbers if shape else numbers[0]
