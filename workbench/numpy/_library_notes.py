"""The note on an error that a traced value caused inside SciPy's or scikit-learn's own code."""

from __future__ import annotations

import importlib
import sys
import traceback
from types import FrameType
from typing import Any

from workbench.core.errors import (
    ArgumentTypeError,
    ConcreteValueError,
    DroppedDerivativeError,
    UnsupportedError,
    WorkbenchError,
    restate,
)
from workbench.core.source import Source, is_our_file, is_users_file, user_source
from workbench.numpy._operand_types import is_sparse

_LIBRARIES = {"scipy": "SciPy", "sklearn": "scikit-learn"}
_REFUSALS = (ArgumentTypeError, ConcreteValueError, DroppedDerivativeError, UnsupportedError)
_CALLBACK = (
    "call it on plain arrays with wb.callback(function, like, x), and give its derivative with "
    "wb.custom_jvp or wb.custom_vjp."
)
_HAS_RULE = (
    "Import it from `workbench.scipy` instead of `scipy`: that version takes traced values. "
    f"For an option that it refuses, {_CALLBACK}"
)
_NO_RULE = (
    f"`workbench.scipy` has no rule for it either, so {_CALLBACK} The functions that "
    "docs/array-api.md lists as reached also work with SCIPY_ARRAY_API=1 in the environment."
)
_SPARSE_METHOD = (
    "A SciPy sparse matrix takes a traced value only through its operators, as in A @ x, or "
    "csr_array(A) * x for A.multiply(x). To put traced numbers into a matrix, build it with "
    f"`workbench.scipy`: sparse.csr_array((data, (rows, columns))). Or else {_CALLBACK}"
)
_ARRAY_API_OFF = (
    "Its code for the array API standard takes traced values: set SCIPY_ARRAY_API=1 in the "
    "environment before Python starts, and call sklearn.set_config(array_api_dispatch=True). "
    f"If that does not cover this function, {_CALLBACK}"
)
_ARRAY_API_ON = (
    "Convert plain arrays that go with a traced x by x.__array_namespace__().asarray. A regression "
    "metric needs multioutput='raw_values', or it ends by making a Python float. If its "
    f"array_api_dispatch setting does not cover this function, {_CALLBACK}"
)


def note_library(error: Exception, used_object_array: bool) -> bool:
    """Add the note if it applies, and say whether it does."""
    steps = list(traceback.walk_tb(error.__traceback__))
    users = [i for i, (frame, _) in enumerate(steps) if _is_users(frame)]
    after = [frame for frame, _ in steps[users[-1] if users else 0 :]]
    frames = [frame for frame in after if _package(frame) in _LIBRARIES]
    is_ours = isinstance(error, WorkbenchError)
    if not frames or (is_ours and not isinstance(error, _REFUSALS)):
        return False
    packages = [frame.f_globals.get("__name__", "") for frame in after[after.index(frames[0]) :]]
    if is_ours and any(name.startswith("workbench.scipy._stats") for name in packages):
        return False  # A frozen distribution has passed the call on to ours, whose fix is right.
    # An operator of ours may have called SciPy, on plain arrays.
    is_direct = not is_our_file(after[after.index(frames[0]) - 1].f_code.co_filename)
    is_refused = is_ours or isinstance(error.__cause__ or error.__context__, _REFUSALS)
    if not (is_refused or (used_object_array and is_direct) or any(map(_holds_traced, frames))):
        return False

    library = _LIBRARIES[_package(frames[0])]
    opening = f"A traced value was given to {library}'s own code."
    if any(note.startswith(opening) for note in getattr(error, "__notes__", ())):
        return True  # An inner transform has seen the error.
    source = user_source()
    if users:
        frame, line = steps[users[-1]]
        source = Source(frame.f_code.co_filename, line, frame.f_code.co_name)
    if isinstance(error, WorkbenchError):  # Its own fix is for code that the user can edit.
        restate(error, f"This happened inside {library}: see the note below.", source)
    elif used_object_array and type(error) in (TypeError, ValueError, AttributeError):
        # Alone, its text would describe the objects, which SciPy may take for complex numbers.
        error.args = (f"{library} failed on a traced value, which it held as objects: {error}",)
    fix = _fix_for_scipy(frames[0]) if library == "SciPy" else _fix_for_scikit_learn()
    error.add_note(str(WorkbenchError(opening, fix, source)))
    return True


def _package(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0]


def _is_users(frame: FrameType) -> bool:
    """The frames of Cython code have relative paths, as a user's may."""
    return is_users_file(frame.f_code.co_filename) and _package(frame) not in _LIBRARIES


def _holds_traced(frame: FrameType) -> bool:
    def is_traced(x: Any, depth: int = 2) -> bool:
        if type(x) in (list, tuple):
            return depth > 0 and any(is_traced(part, depth - 1) for part in x)
        if is_sparse(type(x)):
            x = vars(x).get("data")
        return type(x).__name__ in ("Traced", "TracedSparse")

    return any(map(is_traced, frame.f_locals.values()))


def _fix_for_scipy(frame: FrameType) -> str:
    """`frame` is the one that the user called."""
    owner, name = frame.f_locals.get("self"), frame.f_code.co_name
    if is_sparse(type(owner)) and name != "__init__":
        return _SPARSE_METHOD
    called = [frame.f_globals.get(name)]
    if owner is not None:  # A frozen distribution has a `dist`.
        called = [owner, type(owner), getattr(owner, "dist", None)]
    elif called[0] is None:  # It is a decorator's wrapper, or the dispatcher of `scipy.fft`.
        called = [x for x in frame.f_locals.values() if callable(x)]
    # That package builds on this one, and is loaded only for those who use it.
    has_rule = importlib.import_module("workbench.scipy._dispatch").has_rule
    return _HAS_RULE if any(map(has_rule, called)) else _NO_RULE


def _fix_for_scikit_learn() -> str:
    is_on = sys.modules["sklearn"].get_config().get("array_api_dispatch")
    return _ARRAY_API_ON if is_on else _ARRAY_API_OFF
