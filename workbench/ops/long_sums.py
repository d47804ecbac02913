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
_NARROW, _WIDE = np.dtype(np.float32), np.dtype(np.float64)


def dtype_of_total(dtype: np.dtype, terms: int) -> np.dtype:
    """The dtype in which to add this many terms of `dtype`."""
    return _WIDE if terms > LONG_SUM and dtype == _NARROW else dtype


def without_drift(terms: int, op: Callable[..., Value], *operands: Value, **params: Any) -> Value:
    """Apply `op`, in float64 if it would add too many float32 `terms` into one number."""
    if terms <= LONG_SUM or operands[0].dtype != _NARROW:
        return op(*operands, **params)
    wide = [cast(x, _WIDE) if x.dtype == _NARROW else x for x in operands]
    return cast(op(*wide, **params), _NARROW)
