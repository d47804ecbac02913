"""Finds how a library computes each of Workbench's operators."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from workbench import extend
from workbench_replay import arrays, elementwise, matrices
from workbench_replay.library import Array, Library

_SHARED = {**elementwise.RULES, **arrays.RULES, **matrices.RULES}
#: NumPy computes these. They have no derivative, and the libraries lack them or break ties
#: otherwise.
ON_HOST = frozenset(
    {"argpartition", "bitwise_count", "exponent", "partition_order", "searchsorted", "spacing"}
)


def translates(library: Library, name: str) -> bool:
    return name in library.own or name in _SHARED or name in ON_HOST


def apply(library: Library, line: Any, operands: Sequence[Array]) -> Array:
    """Compute a line that holds one of Workbench's operators."""
    op, params = extend.operators[line.name], dict(line.params)
    if op.derivative is None:
        operands = [library.own["stop_gradient"](x) for x in operands]
    if line.name in ON_HOST:
        result = library.on_host(
            functools.partial(op.impl, **params), operands, line.shape, line.dtype
        )
    elif line.name in library.own:
        result = library.own[line.name](*operands, **params)
    else:
        result = _SHARED[line.name](library, *operands, **params)
    return library.own["astype"](result, line.dtype)
