"""Checks on an array's numbers that also work under `jit` and `vmap`."""

from __future__ import annotations

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.core.interpreter import Tracer
from workbench.core.values import Value
from workbench.numpy._convert import traced, unbox
from workbench.numpy._traced import Array, Traced
from workbench.ops.elementwise import cast, where
from workbench.ops.index import check_bounds
from workbench.ops.reduce import sum_


def raise_if_any(faults: Array, x: Array, what: str, fix: str) -> Array:
    """Give `x`, or raise an `ArgumentValueError` if any of the booleans `faults` is True.

    Under `jit` the check runs in the plan. Use the result: it depends on the check, which keeps the
    compiler from dropping that as dead code.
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


def check_real(what: str, *arrays: Array) -> None:
    """Refuse complex numbers, for a function that is defined on the reals alone."""
    if any(traced(x).dtype.kind == "c" for x in arrays):
        raise ArgumentTypeError(
            f"{what} cannot be complex.", "Give their .real, or np.abs of them."
        )
