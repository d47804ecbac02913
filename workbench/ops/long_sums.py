"""Long float32 sums, made in float64.

Added one by one, n equal terms lose up to n / 4 units in the last place: 2% over two million.
A user's own sum keeps NumPy's value, but a sum inside a derivative rule must stay accurate.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.values import Value
from workbench.ops.elementwise import cast

#: The most terms that are added in float32.
LONG_SUM = 4096
WIDER = {np.dtype(np.float32): np.dtype(float), np.dtype(np.complex64): np.dtype(complex)}


def dtype_of_total(dtype: np.dtype, terms: int) -> np.dtype:
    """The dtype in which to add this many terms of `dtype`."""
    return WIDER.get(dtype, dtype) if terms > LONG_SUM else dtype


def without_drift(terms: int, op: Callable[..., Value], *operands: Value, **params: Any) -> Value:
    """Apply `op`, in double precision if it would add too many `terms` in single precision."""
    if terms <= LONG_SUM or (narrow := operands[0].dtype) not in WIDER:
        return op(*operands, **params)
    wide = [cast(x, WIDER[narrow]) if x.dtype == narrow else x for x in operands]
    return cast(op(*wide, **params), narrow)
