"""Finds how a library computes an operator: by its own rule, by a shared one, or in NumPy."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from workbench import extend
from workbench_replay import arrays, elementwise, matrices
from workbench_replay.library import Array, Library

_SHARED = {**elementwise.RULES, **arrays.RULES, **matrices.RULES}


def has_rule(library: Library, op: extend.Op) -> bool:
    is_ours = extend.operators.get(op.name) is op  # A user's may have the name of one of ours.
    return is_ours and (op.name in library.own or op.name in _SHARED)


def apply(library: Library, node: extend.Node, operands: Sequence[Array], params: Any) -> Array:
    """Compute a node with these params. Its operator has a rule, or else no derivative."""
    op, (like,) = node.op, node.results
    if op.derivative is None:
        operands = [library.own["stop_gradient"](x) for x in operands]
    if not has_rule(library, op):
        impl = functools.partial(op.impl, **params)
        result = library.on_host(impl, operands, like.shape, like.dtype)
    elif op.name in library.own:
        result = library.own[op.name](*operands, **params)
    else:
        result = _SHARED[op.name](library, *operands, **params)
    return library.own["astype"](result, like.dtype)
