"""Finds the expression in the user's code that is running, and the names of its operands."""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Hashable, Iterator
from types import CodeType, FrameType

import numpy as np

from workbench.core.interpreter import Tracer
from workbench.core.source import Source, user_source
from workbench.core.values import Value
from workbench.numpy._traced import Traced


def at_each_level(value: Value) -> Iterator[Value]:
    """A value, and the same value as each level below sees it."""
    while value is not None:
        yield value
        value = value.below() if isinstance(value, Tracer) else None


class CallSite:
    """The user's running expression. It holds a stack frame, so do not keep it."""

    def __init__(self) -> None:
        self.source = user_source()
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and not _is_at(frame, self.source):
            frame = frame.f_back
        self._frame = frame
        #: The same in each iteration of a loop, and different for two expressions on one line.
        self.key: Hashable = (self.source, frame and _position(frame))

    def columns(self) -> tuple[int, int] | None:
        first, last, start, stop = _position(self._frame) if self._frame else (None,) * 4
        return None if first != last or start is None or stop is None else (start, stop)

    def variables(self) -> dict[int, str]:
        """The names of the values that the running function can read, by their ids at any level."""
        if (frame := self._frame) is None:
            return {}
        shared = {x: frame.f_globals[x] for x in frame.f_code.co_names if x in frame.f_globals}
        values = [
            (name, value._value if type(value) is Traced else value)
            for name, value in (*shared.items(), *reversed(list(frame.f_locals.items())))
            if not name.startswith("_") and isinstance(value, Traced | np.ndarray | np.number)
        ]
        # In grad(lambda y: x * y)(x), the tracer of y holds that of x, which is still called x.
        names = {id(layer): name for name, value in values for layer in at_each_level(value)}
        return names | {id(value): name for name, value in values}

    def identifiers(self) -> set[str]:
        """All the names of the running function, of its module, and of its callers in that."""
        if (frame := self._frame) is None:
            return set()
        names = {name for name in frame.f_globals if isinstance(name, str)}
        for each, _ in traceback.walk_stack(frame):
            if each.f_globals is frame.f_globals:
                code = each.f_code
                names.update(code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars)
        return names


def _is_at(frame: FrameType, source: Source | None) -> bool:
    file = frame.f_code.co_filename
    return source is not None and file == source.file and frame.f_lineno == source.line


@functools.lru_cache(maxsize=64)
def _positions(code: CodeType, identity: int) -> list[tuple[int | None, ...]]:
    """`identity` is part of the cache's key, since code objects can be equal with other columns."""
    return list(code.co_positions())


def _position(frame: FrameType) -> tuple[int | None, ...]:
    return _positions(frame.f_code, id(frame.f_code))[frame.f_lasti // 2]
