"""Which Python loops a running frame is in, and which iteration each of them is on."""

from __future__ import annotations

import ast
import dis
import functools
import sys
from collections.abc import Callable
from itertools import islice, pairwise
from threading import get_ident
from types import CodeType, FrameType
from typing import Any, TypeVar

from workbench.viz._listing import syntax_tree

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)
#: Before Python 3.12 a comprehension runs in a frame of its own.
COMPREHENSION_FRAMES = ("<listcomp>", "<setcomp>", "<dictcomp>")
_INLINED = _COMPREHENSIONS if sys.version_info >= (3, 12) else ()

T = TypeVar("T")
Position = tuple[int, int]  # line and column


def _holds(node: Any, position: Position) -> bool:
    return (node.lineno, node.col_offset) <= position < (node.end_lineno, node.end_col_offset)


def _around(tree: ast.AST, position: Position) -> list[Any]:
    """The pieces of syntax that hold a position, from the outermost in."""
    for child in ast.iter_child_nodes(tree):
        if not hasattr(child, "end_col_offset"):  # such as a `case`, which only its parts locate
            if inner := _around(child, position):
                return inner
        elif _holds(child, position):
            return [child, *_around(child, position)]
    return []


def _loops_at(tree: ast.AST, code: CodeType, offset: int) -> tuple[Any, ...]:
    line, _, column, _ = next(islice(code.co_positions(), offset // 2, None))
    if line is None:
        return ()
    around = _around(tree, (line, column or 0))
    if code.co_name in COMPREHENSION_FRAMES:
        return tuple(node for node in around if isinstance(node, _COMPREHENSIONS))[-1:]
    takes_next = dis.opname[code.co_code[offset]] == "FOR_ITER"
    loops: list[Any] = []
    for node, inner in pairwise([*around, None]):
        if isinstance(node, ast.FunctionDef | ast.Lambda) and node.lineno >= code.co_firstlineno:
            loops.clear()  # Those were around the function, not in it.
        elif isinstance(node, ast.For | ast.While) and inner not in node.orelse:
            if takes_next or inner is not getattr(node, "iter", node):
                loops.append(node)
        elif isinstance(node, _INLINED):
            loops.append(node)
    return tuple(loops)


def _ignore(*event: Any) -> None:
    """A trace function that follows no new frame."""


class Loops:
    """Counts iterations by watching frames jump back.

    Python reports each line of a frame only while a trace function is set. If a debugger has set
    its own, jumps are seen only from one operator to the next, and some iterations may merge.
    """

    def __init__(self) -> None:
        self._thread, self._may_trace, self._is_needed = get_ident(), sys.gettrace() is None, False
        self._tree = functools.cache(syntax_tree)
        self._found: dict[tuple[int, int], tuple[tuple[Any, ...], CodeType]] = {}
        self._offsets: dict[FrameType, int] = {}
        self._iterations: dict[tuple[FrameType, Any], int] = {}

    def of(self, frame: FrameType) -> list[tuple[Any, int]]:
        """The loops that `frame` is in, from the outermost, each with a count of iterations."""
        loops = self._at(frame.f_code, frame.f_lasti)
        if not loops:
            return []
        if frame not in self._offsets and self._may_trace and get_ident() == self._thread:
            frame.f_trace, self._is_needed = self._on_line, True
        self._moved(frame, again=False)
        return [(loop, self._iterations.get((frame, loop), 0)) for loop in loops]

    def unwatched(self, function: Callable[..., T], *args: Any) -> T:
        """Call a function of ours. The user's frames are watched from its end to the next call.

        All Python is much slower under a trace function. But from Python 3.12 on, setting one
        costs more than that, so there it stays set.
        """
        if sys.version_info < (3, 12) and sys.gettrace() is _ignore:
            sys.settrace(None)
        try:
            return function(*args)
        finally:
            if self._is_needed and sys.gettrace() is None and get_ident() == self._thread:
                sys.settrace(_ignore)

    def close(self) -> None:
        self._may_trace = self._is_needed = False
        if sys.gettrace() is _ignore:
            sys.settrace(None)
        self._offsets.clear()
        self._iterations.clear()

    def _on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        if event == "line":
            self._moved(frame, again=True)
        return self._on_line

    def _moved(self, frame: FrameType, again: bool) -> None:
        """Note where `frame` is. With `again`, the same offset means a new iteration."""
        before, now = self._offsets.get(frame, -1), frame.f_lasti
        self._offsets[frame] = now
        if now < before + again:
            left = self._at(frame.f_code, before)
            if both := [loop for loop in self._at(frame.f_code, now) if loop in left]:
                self._iterations[frame, both[-1]] = self._iterations.get((frame, both[-1]), 0) + 1

    def _at(self, code: CodeType, offset: int) -> tuple[Any, ...]:
        key = id(code), offset  # Hashing code is slow. It is kept, so its id is not used again.
        if key not in self._found:
            self._found[key] = _loops_at(self._tree(code.co_filename), code, offset), code
        return self._found[key][0]
