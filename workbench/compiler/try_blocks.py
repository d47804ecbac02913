"""Makes ``try`` around an operator that may fail a branch like any other.

``try: cholesky(a)`` is the usual test of a matrix. A staged operator raises only when the plan
runs, after the ``except`` is over, or never if its result is unused. So the trace asks beforehand
whether it `succeeds`, and a guard checks that answer. The same serves for an index, and for any
arithmetic under ``np.errstate(invalid="raise")`` and the like.
"""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from types import CodeType, FrameType
from typing import Any

import numpy as np

from workbench.core.errors import IndexingError, MatrixError
from workbench.core.interpreter import Interpreter
from workbench.core.node import Node
from workbench.core.numpy_warnings import error_state
from workbench.core.op import Op
from workbench.core.source import Source, is_users_file
from workbench.core.values import Spec, Value
from workbench.ops.index import check_index
from workbench.ops.matrices import FAILURES

#: An index is checked only in code that names one of these, since the check runs in Python.
_CATCH_AN_INDEX = frozenset(["IndexError", "LookupError", "IndexingError", "Exception"])


def _succeeds(*operands: Value, of: Op, params: Any, raising: tuple[str, ...]) -> Value:
    try:
        with np.errstate(all="ignore", **dict.fromkeys(raising, "raise")):  # type: ignore[arg-type]
            of.impl(*operands, **dict(params))
    except (MatrixError, IndexingError, FloatingPointError):
        return np.False_
    return np.True_


#: Whether the operator `of` has a result, and meets none of the floating-point errors in `raising`.
succeeds: Op = Op(
    "succeeds",
    _succeeds,
    lambda *operands, **_: Spec((), np.dtype(bool)),
    derivative=None,
    batch=lambda batched, *operands, **_: NotImplemented,  # Like a guard, it is never batched.
    source=Source(__file__, 0, "succeeds"),
)


@functools.lru_cache(maxsize=1024)
def _protected(code: CodeType) -> list[range]:
    """The offsets of the instructions whose errors an ``except`` in this code may catch."""
    bytecode: Any = dis.Bytecode(code)
    entries, instructions = bytecode.exception_entries, list(bytecode)
    # Each handler starts alike, and that of a `with` goes on to call ``__exit__``.
    catches = any(
        first.opname == "PUSH_EXC_INFO" and second.opname != "WITH_EXCEPT_START"
        for first, second in itertools.pairwise(instructions)
    )
    return [range(entry.start, entry.end) for entry in entries] if catches else []


@functools.lru_cache(maxsize=16)
def _raising(state: object) -> tuple[str, ...]:
    """The floating-point errors that raise in NumPy's present error `state`."""
    return tuple(kind for kind, mode in np.geterr().items() if mode == "raise")


def question_about(node: Node, level: Interpreter) -> Node | None:
    """Whether `node` `succeeds`, if the user's code may catch its error."""
    op = node.op
    has_own_error = op in FAILURES or op is check_index
    raising = () if has_own_error else _raising(error_state.get())
    names = _CATCH_AN_INDEX if op is check_index else None
    if not (has_own_error or raising) or not _is_in_try(level, names):
        return None
    params = {"of": op, "params": tuple(node.params.items()), "raising": raising}
    return Node.of(succeeds, node.operands, node.sources, **params)


def error_of(node: Node) -> Exception:
    """What a node that does not succeed raises."""
    if node.op in FAILURES:
        return MatrixError(*FAILURES[node.op])
    if node.op is check_index:
        what = "An index is out of range for axis {axis}, of size {size}.".format(**node.params)
        return IndexingError(what, "Use whole numbers within the axis.")
    return FloatingPointError(f"floating-point error encountered in {node.op.name}")


def _is_in_try(level: Interpreter, names: frozenset[str] | None) -> bool:
    """Whether a line of the user's, in the function that `level` traces, runs inside a ``try``.

    With `names`, the code of that ``try`` must use one of them.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if code is Interpreter._run.__code__ and frame.f_locals["self"] is level:
            break
        may_catch = is_users_file(code.co_filename) and not (
            names and names.isdisjoint(code.co_names)
        )
        if may_catch and any(frame.f_lasti in x for x in _protected(code)):
            return True
        frame = frame.f_back
    return False
