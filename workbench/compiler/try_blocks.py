"""Makes ``try`` around a factorisation a branch like any other.

``try: cholesky(a)`` is the usual test of a matrix. A staged operator raises only when the plan
runs, after the ``except`` is over, or never if its result is unused. So the trace asks beforehand
whether it `succeeds`, and a guard checks that answer.
"""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from types import CodeType, FrameType
from typing import Any

import numpy as np

from workbench.core.errors import MatrixError
from workbench.core.interpreter import Interpreter
from workbench.core.op import Op
from workbench.core.source import Source, is_users_file
from workbench.core.values import Spec, Value


def _succeeds(*operands: Value, of: Op, params: Any) -> Value:
    try:
        of.impl(*operands, **dict(params))
    except MatrixError:
        return np.False_
    return np.True_


#: Whether the operator `of` has a result for these operands.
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


def is_in_try(level: Interpreter) -> bool:
    """Whether a line of the user's, in the function that `level` traces, runs inside a ``try``."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if code is Interpreter._run.__code__ and frame.f_locals["self"] is level:
            break
        if is_users_file(code.co_filename) and any(frame.f_lasti in x for x in _protected(code)):
            return True
        frame = frame.f_back
    return False
