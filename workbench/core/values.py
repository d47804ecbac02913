"""The types of what operators take and give."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Value: TypeAlias = Any  # np.ndarray, np.generic or Tracer
Values: TypeAlias = Sequence[Value]
Shape: TypeAlias = tuple[int, ...]
#: An operator's keyword arguments, such as the axes of a sum. They are hashable, and never traced.
Params: TypeAlias = dict[str, Any]

FLOAT = np.dtype(np.float64)


class Spec(NamedTuple):
    """An array's shape and dtype, without its numbers."""

    shape: Shape
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)


def is_inexact(value: Value) -> bool:
    """Whether it holds floats or complex numbers, and so can have a derivative."""
    return value.dtype.kind in "fc"


def is_complex(value: Value) -> bool:
    return value.dtype.kind == "c"


@functools.cache
def real_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype of a number's real part."""
    return dtype.type(0).real.dtype


@functools.cache
def complex_dtype(dtype: np.dtype) -> np.dtype:
    """The smallest complex dtype that holds such numbers."""
    return np.promote_types(dtype, np.complex64)


def describe(value: Value) -> str:
    """A value's dtype and shape, as in ``float32[2, 3]``."""
    return f"{value.dtype}{list(value.shape) or ''}"
