"""Makes the warnings of NumPy and SciPy name the user's line, where they would name one of ours."""

from __future__ import annotations

import contextvars
import functools
import sys
import warnings
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np

from workbench.core.source import Source, is_library_file, user_source

_scratch = contextvars.Context()
_scratch.run(np.seterr, all="warn")
#: The variable in which NumPy keeps what `np.errstate` sets. Setting it takes a tenth of the time.
(error_state,) = _scratch


def _globals_of(source: Source) -> dict[str, Any]:
    """Those of the line's frame. If it has returned, those of the user's nearest frame."""
    nearest = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_filename == source.file:
            return frame.f_globals
        if nearest is None and not is_library_file(frame.f_code.co_filename):
            nearest = frame.f_globals
        frame = frame.f_back
    return globals() if nearest is None else nearest


def warn_as_numpy(message: str, category: type[Warning], source: Source | None = None) -> None:
    """Warn as if NumPy had been called from the user's line: by default once for that line."""
    source = source or user_source() or Source("workbench", 0, "")
    names = _globals_of(source)
    module, registry = names.get("__name__", ""), names.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, source.file, source.line, module, registry)


class _Log:
    """What NumPy writes a floating-point error to, in its mode "log"."""

    def write(self, text: str) -> None:
        frame = sys._getframe(1)
        source = Source(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        message = text.removeprefix("Warning: ").strip()
        warn_as_numpy(message, RuntimeWarning, None if is_library_file(source.file) else source)


_LOG = _Log()


@functools.lru_cache(maxsize=16)
def redirected(state: object) -> object:
    """NumPy's present error `state`, with each "warn" sent through `warn_as_numpy`."""
    modes: dict[str, Any] = {kind: "log" for kind, mode in np.geterr().items() if mode == "warn"}
    if not modes or np.geterrcall() not in (None, _LOG):  # NumPy has room for one handler.
        return state
    with np.errstate(call=_LOG, **modes):
        return error_state.get()


_CALL = (lambda function, args, kwargs: function(*args, **kwargs)).__code__


@functools.lru_cache(maxsize=1024)
def _code_at(file: str, line: int, function: str) -> CodeType:
    return _CALL.replace(co_filename=file, co_firstlineno=line, co_name=function)


def call_from(frame: FrameType, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a library's function from a stand-in for `frame`, since its warnings name the caller."""
    code = _code_at(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)
    try:
        return FunctionType(code, frame.f_globals)(function, args, kwargs)
    except BaseException as error:
        here = error.__traceback__
        BaseException.with_traceback(error, here and here.tb_next and here.tb_next.tb_next)
        raise


def call_for_user(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`call_from` the user's nearest frame."""
    frame = sys._getframe(1)
    while is_library_file(frame.f_code.co_filename) and frame.f_back is not None:
        frame = frame.f_back
    return call_from(frame, function, args, kwargs)
