"""Finds the function calls, loops and checkpoints that an operator runs in, from the stack."""

from __future__ import annotations

import ast
import inspect
import os
import sys
from collections.abc import Hashable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from workbench import nn
from workbench.core.source import Source, is_users_file
from workbench.transforms.checkpoint import checkpointed
from workbench.transforms.scan import scan
from workbench.transforms.while_loop import LoopFunctions, while_loop
from workbench.viz._tape.loops import COMPREHENSION_FRAMES, Loops

#: Scopes inside more than this many others are not told apart, which bounds a recursion.
DEEPEST = 24
_NN = os.path.dirname(nn.__file__) + os.sep
_SCOPE_KINDS = {"user": "call", "layer": "call"}
_TRANSFORMS = {
    inspect.unwrap(function).__code__: kind
    for function, kind in ((checkpointed, "checkpoint"), (scan, "tracing"), (while_loop, "tracing"))
}
_LOOP_TITLES = {ast.For: "for loop", ast.While: "while loop"}


class Scope(NamedTuple):
    """`kind` is "call", "library", "loop", "iteration", "checkpoint", "sweep" or "tracing".

    The last is a call of `scan` or `while_loop`, which traces its step.
    """

    #: Distinguishes it from other executions of the same code.
    identity: Hashable
    kind: str
    title: str
    source: Source | None = None


#: Scopes, from the outermost in.
ScopePath = tuple[Scope, ...]


def _kind_of(code: CodeType) -> str | None:
    """The kind of a stack frame, or None for one to skip, such as most of the library's own."""
    if code is LoopFunctions.step.__code__:
        return "step"
    if code in _TRANSFORMS:
        return _TRANSFORMS[code]
    if is_users_file(code.co_filename):
        return None if code.co_name == "<genexpr>" else "user"
    if not code.co_filename.startswith(_NN):
        return None
    return (
        "layer" if code.co_name == "__call__" else "library" if code.co_name in nn.__all__ else None
    )


def _name_of(code: CodeType) -> str:
    return code.co_qualname.removesuffix(".__call__").rpartition(".")[2].strip("<>")


class Scopes:
    """Finds the scopes of the running operator, in the stack frames inside `base`."""

    def __init__(self, base: FrameType) -> None:
        self._base = base
        self.loops = Loops()
        # Keyed by id, since hashing code is slow. The code is kept so that its id is not reused.
        self._kinds: dict[int, tuple[str | None, CodeType]] = {}
        #: A cache: the last frame, the path to its call, its loops, and the whole path.
        self._last: tuple[FrameType | None, ScopePath, Any, ScopePath] = (None, (), None, ())

    def _next(self, frame: FrameType | None) -> tuple[FrameType, str] | None:
        """The first frame from `frame` outwards that is not skipped, and its kind."""
        kinds = self._kinds
        while frame is not None and frame is not self._base:
            if id(code := frame.f_code) not in kinds:
                kinds[id(code)] = _kind_of(code), code
            if kind := kinds[id(code)][0]:
                return frame, kind
            frame = frame.f_back
        return None

    def _in_loops(self, frame: FrameType, loops: list[tuple[Any, int]]) -> ScopePath:
        path: ScopePath = ()
        for loop, count in loops:
            source = Source(frame.f_code.co_filename, loop.lineno, frame.f_code.co_name)
            title = _LOOP_TITLES.get(type(loop), "comprehension")
            path += (Scope((frame, loop), "loop", title, source),)
            path += (Scope(count, "iteration", "iteration", source),)
        return path

    def _into(self, innermost: FrameType) -> ScopePath:
        """The scopes from the outermost to the call that `innermost` runs."""
        frames, found = [], self._next(innermost)
        while found:
            frames.append(found)
            found = self._next(found[0].f_back)
        path: ScopePath = ()
        caller = None
        for frame, kind in frames[::-1][:DEEPEST]:
            code = frame.f_code
            if kind == "step":
                # A while_loop with a callback calls its step for each iteration, after tracing it.
                if frame.f_back and frame.f_back.f_code in _TRANSFORMS:
                    loop = path[-1]._replace(kind="loop")
                    path = (*path[:-1], loop, Scope(frame, "iteration", "iteration", caller))
            elif code.co_name not in COMPREHENSION_FRAMES:
                path += (Scope(frame, _SCOPE_KINDS.get(kind, kind), _name_of(code), caller),)
            if kind == "user" and frame is not innermost:
                caller = Source(code.co_filename, frame.f_lineno, code.co_name)
                path += self._in_loops(frame, self.loops.of(frame))
        return path

    def here(self) -> ScopePath:
        if (found := self._next(sys._getframe())) is None:
            return ()
        frame, kind = found
        last, into, last_loops, path = self._last
        # The callers of a frame cannot move on while it runs, unless it is a generator.
        if frame is not last or frame.f_code.co_flags & inspect.CO_GENERATOR:
            into, last_loops = self._into(frame), None
        loops = self.loops.of(frame) if kind == "user" else []
        if loops != last_loops:
            path = (into + self._in_loops(frame, loops))[:DEEPEST]
        self._last = frame, into, loops, path
        return path
