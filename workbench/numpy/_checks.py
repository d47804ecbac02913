"""Checks on an argument's numbers that hold under `jit` and `vmap` too."""

from __future__ import annotations

import numpy as np

from workbench.core.errors import ArgumentValueError
from workbench.core.interpreter import Tracer
from workbench.core.values import Value
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Array, Traced
from workbench.ops.elementwise import cast, where
from workbench.ops.index import check_bounds
from workbench.ops.reduce import sum_


def refusing(faults: Array, x: Array, what: str, fix: str) -> Array:
    """`x`, or an `ArgumentValueError` if any of the booleans `faults` is set.

    Under `jit` the check is a step of the plan. The result depends on it, so it is not dropped.
    """
    if not isinstance(flags := unbox(faults), Tracer):
        if flags.any():
            raise ArgumentValueError(what, fix)
        return x
    count: Value = cast(flags, np.dtype(np.int64))
    if count.shape:
        count = sum_(count, axes=tuple(range(count.ndim)), keepdims=False)
    zero, value = check_bounds(count, low=0, high=0, what=what, fix=fix), unbox(x)
    if isinstance(zero, Tracer):
        value = where(cast(zero, np.dtype(bool)), value.dtype.type(0), value)
    return Traced(value, type(x) is Traced and x.weak)
