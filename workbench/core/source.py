"""Finds the line of the user's code that is running, for errors and tapes."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import sysconfig
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple, Protocol

import numpy as np
import optree
import scipy


def _folder(file: str) -> str:
    return os.path.dirname(file) + os.sep


def _resolved(path: str) -> str:
    """Homebrew's Python names its library through a link, and Windows in either case."""
    return os.path.normcase(os.path.realpath(path)) if os.path.isabs(path) else path


_OURS = _folder(os.path.dirname(__file__))
#: Where our own extensions lie: beside the package when installed, and in a folder in a clone.
_EXTENSIONS = [
    os.path.join(os.path.dirname(_OURS[:-1]), *folder, f"workbench_{name}", "")
    for folder in ((), ("extensions",))
    for name in ("dask", "jax", "replay", "torch")
]
_LIBRARIES = [_folder(str(module.__file__)) for module in (np, scipy, optree)]
_OUR_FOLDERS = (_OURS, *_EXTENSIONS)
_LIBRARY_FOLDERS = (*_OUR_FOLDERS, *_LIBRARIES, "<frozen")
_STANDARD_LIBRARY = _resolved(sysconfig.get_path("stdlib")) + os.sep
#: Functions that give a better name for a file of code than its path, or None.
file_namers: list[Callable[[str], str | None]] = []


class Source(NamedTuple):
    """A line of the user's code.

    Attributes
    ----------
    file : str
    line : int
        Counted from 1.
    function : str
        The name of the function that holds the line.
    """

    file: str
    line: int
    function: str

    @property
    def text(self) -> str:
        """The line itself, or "" where Python did not keep it."""
        return linecache.getline(self.file, self.line).strip()

    @property
    def place(self) -> str:
        """The file, as a traceback would name it."""
        names = (name_file(self.file) for name_file in file_namers)
        return next(filter(None, names), f'File "{self.file}"')

    def __str__(self) -> str:
        return f"{self.place}, line {self.line}, in {self.function}"


class Origin(Protocol):
    """A node of a graph, or an entry of a tape."""

    @property
    def sources(self) -> tuple[Source, ...]: ...


#: In a replay or a backward sweep, the user's line has finished. This is what remembers it.
current_origin: ContextVar[Origin | None] = ContextVar("current_origin", default=None)
#: In a thread that Workbench started, the user's line that had it started.
thread_origin: ContextVar[tuple[Source, ...]] = ContextVar("thread_origin", default=())


def _is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


@functools.lru_cache(maxsize=4096)
def is_library_file(file: str) -> bool:
    """Whether `file` is part of Workbench, NumPy, SciPy or the standard library."""
    standard = _resolved(file).startswith(_STANDARD_LIBRARY) and not _is_installed(file)
    return standard or file.startswith(_LIBRARY_FOLDERS)


def is_our_file(file: str) -> bool:
    """Whether `file` is part of Workbench or of its own extensions."""
    return file.startswith(_OUR_FOLDERS)


def is_third_party_file(file: str) -> bool:
    """Whether `file` is installed, and is no part of Workbench, NumPy or SciPy."""
    return _is_installed(file) and not is_library_file(file)


def is_users_file(file: str) -> bool:
    """Whether `file` is code that the user edits, as opposed to a library's."""
    return not (is_library_file(file) or _is_installed(file))


def function_name(code_name: str) -> str:
    """IPython 7 has a name of its own for the top level of a cell. This gives Python's."""
    return "<module>" if code_name.startswith("<cell line:") else code_name


@functools.lru_cache(maxsize=1024)  # The many nodes of a loop share one object.
def _one_source(file: str, line: int, function: str) -> tuple[Source]:
    return (Source(file, line, function_name(function)),)


def user_sources() -> tuple[Source, ...]:
    """The lines of the `current_origin`, or else the user's innermost running line, if any.

    That is a line outside Workbench, NumPy, SciPy and the standard library.
    """
    if (origin := current_origin.get()) is not None and (sources := origin.sources):
        return sources
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if not is_library_file(code.co_filename):
            return _one_source(code.co_filename, frame.f_lineno, code.co_name)
        frame = frame.f_back
    return thread_origin.get()


def user_source() -> Source | None:
    """The first of `user_sources`."""
    return next(iter(user_sources()), None)
