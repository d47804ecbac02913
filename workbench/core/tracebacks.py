"""Takes Workbench's frames out of an error's traceback, so that the user's own stand out."""

from __future__ import annotations

import contextlib
from contextvars import ContextVar
from types import TracebackType

from workbench.core.errors import WorkbenchError
from workbench.core.interpreter import inside_transform
from workbench.core.source import is_library_file, is_our_file

#: It is not among the `Settings`, which are part of a plan's key: it must not cause a trace.
full_tracebacks: ContextVar[bool] = ContextVar("full_tracebacks", default=False)

_NOTE = "To see Workbench's own frames, make the call in `with wb.config(full_tracebacks=True):`."


def _entries(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _file(entry: TracebackType) -> str:
    return entry.tb_frame.f_code.co_filename


def _drop_frames(error: BaseException) -> bool:
    """Drop our frames, and those of the libraries that we called. Say if the last one went."""
    kept, is_dropped = [], False
    for entry in _entries(error):
        is_dropped = is_our_file(_file(entry)) or (is_dropped and is_library_file(_file(entry)))
        if not is_dropped:
            kept.append(entry)
    # The frames themselves stay as they are, with their variables, for a debugger.
    shorter = None
    for entry in reversed(kept):
        shorter = TracebackType(shorter, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    BaseException.with_traceback(error, shorter)
    return is_dropped


def _shorten_chain(error: BaseException) -> bool:
    """Shorten the errors that led to `error` too. Say whether its own last frame went."""
    chain = [error]
    for each in chain:
        context = each.__context__
        caught_in = context and context.__traceback__
        if caught_in and is_our_file(_file(caught_in)):  # We dealt with it, as by tracing again.
            BaseException.__setattr__(each, "__suppress_context__", True)
        shown = each.__cause__ if each.__suppress_context__ else context
        if shown is not None and all(shown is not other for other in chain):
            chain.append(shown)
    for earlier in chain[1:]:
        _drop_frames(earlier)
    return _drop_frames(error)


def shorten(error: BaseException) -> None:
    """Shorten the traceback of an error that a public function has caught, and will raise again.

    A bare ``raise`` does not add that function's frame back. If Workbench made the call, or a
    transform is running, the traceback stays whole, since our diagnoses read it.
    """
    caller = error.__traceback__ and error.__traceback__.tb_frame.f_back
    is_inner = inside_transform() or (caller and is_our_file(caller.f_code.co_filename))
    if is_inner or full_tracebacks.get():
        return
    is_unexplained = isinstance(error, Exception) and not isinstance(
        error, WorkbenchError | Warning
    )
    if _shorten_chain(error) and is_unexplained and _NOTE not in getattr(error, "__notes__", ()):
        with contextlib.suppress(AttributeError):  # A frozen dataclass takes no note.
            error.add_note(_NOTE)
