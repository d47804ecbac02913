"""The entries of reverse mode's tape. A value is known by its position on the tape."""

from __future__ import annotations

from typing import NamedTuple

from workbench.core.call import Call, Pullback
from workbench.core.config import Settings
from workbench.core.op import Op
from workbench.core.source import Source
from workbench.core.values import Params, Value, Values


class OpEntry(NamedTuple):
    """One operator, at the position of its result."""

    op: Op
    params: Params
    #: The residuals. Of an operand or result that the rule does not read, only a `Spec` is kept.
    operands: tuple[Value, ...]
    out: Value
    #: Which operands depend on the inputs, and where on the tape those are.
    wanted: tuple[int, ...]
    parents: tuple[int, ...]
    settings: Settings
    #: The user's line, if it will be shown: in a graph, or to an observer.
    sources: tuple[Source, ...]


class CallEntry(NamedTuple):
    """One call. Its results have the positions just after it."""

    call: Call
    operands: Values
    pullback: Pullback
    residuals: Values
    result_count: int
    wanted: tuple[int, ...]
    parents: tuple[int, ...]
    settings: Settings
    sources: tuple[Source, ...]
