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


def apply(library: Library, node: extend.Node, operands: Sequence[Array], params: Any) -> Array:
    """Compute a node that holds one of Workbench's operators, with these params."""
    op, (like,) = node.op, node.results
    if op.derivative is None:
        operands = [library.own["stop_gradient"](x) for x in operands]
    if op.name in ON_HOST:
        result = library.on_host(
            functools.partial(op.impl, **params), operands, like.shape, like.dtype
        )
    elif op.name in library.own:
        result = library.own[op.name](*operands, **params)
    else:
        result = _SHARED[op.name](library, *operands, **params)
    return library.own["astype"](result, like.dtype)
