"""Keeps a rule that is called late from seeing variables that a loop has rebound since."""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Callable
from typing import Any

from workbench.ad.calling import Function, call
from workbench.core.call import captured_error
from workbench.core.errors import EscapedValueError
from workbench.core.source import is_users_file, name_of
from workbench.core.watch import UNBOUND, cell_contents, codes


@functools.lru_cache(maxsize=256)
def _names(code: types.CodeType, *opnames: str) -> set[str]:
    steps = (step for inner in codes(code) for step in dis.get_instructions(inner))
    return {step.argval for step in steps if step.opname in opnames}


class Closures:
    """The variables that some functions name, and those of the functions in these, as of now."""

    def __init__(self, *functions: Any) -> None:
        variables: list[tuple[str, Callable[[], Any], Callable[[Any], None]]] = []
        written: set[str] = set()  # What the functions rebind themselves is their own business.
        pending, seen = list(functions), set()
        while pending:
            function = pending.pop()
            if not isinstance(function, types.FunctionType) or function in seen:
                continue
            seen.add(function)
            code, scope, known = function.__code__, function.__globals__, len(variables)
            if not is_users_file(code.co_filename):
                continue
            written |= _names(code, "STORE_DEREF", "STORE_GLOBAL")
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                write = functools.partial(setattr, cell, "cell_contents")
                variables.append((name, functools.partial(cell_contents, cell), write))
            for name in _names(code, "LOAD_GLOBAL"):
                write = functools.partial(scope.__setitem__, name)
                variables.append((name, functools.partial(scope.get, name, UNBOUND), write))
            pending += [read() for _, read, _ in variables[known:]]
        self._variables = [
            (read, write, then)
            for name, read, write in variables
            if name not in written and (then := read()) is not UNBOUND
        ]

    def call(self, function: Function, *args: Any) -> Any:
        """Call one of the functions, with the variables as they were."""
        changed = [
            (write, then, now)
            for read, write, then in self._variables
            if (now := read()) is not then and now is not UNBOUND
        ]
        try:
            for write, then, _ in changed:
                write(then)
            return call(function, args, {})
        except EscapedValueError as error:
            raise captured_error(name_of(function)) from error
        finally:
            for write, _, now in changed:
                write(now)
