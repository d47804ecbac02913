"""which: look up the code that serves a function of NumPy's or SciPy's."""

from __future__ import annotations

import ast
import importlib
import inspect
import linecache
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import UnsupportedError
from workbench.core.interpreter import OPS, name_of
from workbench.core.op import Op
from workbench.core.source import Source
from workbench.numpy._dispatch import FUNCTIONS
from workbench.numpy._methods import NO_RULE
from workbench.numpy._ufuncs import UFUNCS
from workbench.transforms.custom import custom_jvp, custom_vjp


@dataclass(frozen=True, repr=False)
class Served:
    """What serves a function.

    Attributes
    ----------
    function : str
        The function's name.
    op : str or None
        The operator's name, or None if the function is composed from several.
    rule : str
        The code that declares the operator with its derivative, or that composes the function.
    file, line
        Where that code is.
    """

    function: str
    op: str | None
    rule: str
    file: str
    line: int

    def __repr__(self) -> str:
        how = f"is the operator {self.op}, declared" if self.op else "is served by the code"
        return f'{self.function} {how} in File "{self.file}", line {self.line}:\n{self.rule}'


def _statement(source: Source) -> str:
    """The code of the function or top-level statement around a line."""
    text = "".join(linecache.getlines(source.file))
    for statement in ast.parse(text).body:
        start = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        if start <= source.line <= (statement.end_lineno or start):
            is_table = isinstance(getattr(statement, "value", None), ast.Dict)
            return (
                source.text if is_table else ast.get_source_segment(text, statement) or source.text
            )
    return source.text


def which(function: Any) -> Served:
    """Show the operator and rule that serve a function, with their file and line.

    Parameters
    ----------
    function : callable
        One of NumPy or SciPy, a distribution or its method, or one with a rule of your own.

    Returns
    -------
    Served
        It has `.op`, `.rule`, `.file` and `.line`, and prints them.

    Examples
    --------
    >>> found = wb.which(np.log)
    >>> found.op, "1 / x" in found.rule
    ('log', True)
    """
    if isinstance(function, custom_jvp | custom_vjp) and function._rules:
        server: Any = function._rules[-1]
    else:
        server = getattr(function, "_operator", None)
    for each in (function, getattr(function, "__wrapped__", None)):  # The drop-in's are wrapped.
        if server is None and isinstance(each, Hashable):
            server = UFUNCS.get(each) or (FUNCTIONS[each].function if each in FUNCTIONS else None)  # type: ignore[call-overload, index]
    if server is None:  # That package builds on this one, and is loaded only for those who use it.
        server = importlib.import_module("workbench.scipy._dispatch").server_of(function)
    if server is None:
        raise UnsupportedError(
            f"{name_of(function)} has no rule of its own for traced values.", NO_RULE
        )
    server = inspect.unwrap(server)
    op: str | None
    if isinstance(server, Op) and server.source is not None:
        op, source = server.name, server.source
    elif isinstance(server, type):
        file, line = inspect.getfile(server), inspect.getsourcelines(server)[1]
        op, source = None, Source(file, line, server.__name__)
    else:
        code = inspect.unwrap(getattr(server, "func", server)).__code__
        # A function such as np.sum prepares its arguments, and then is one operator.
        op = name_of(function) if name_of(function) in OPS else None
        source = Source(code.co_filename, code.co_firstlineno, code.co_name)
        source = (op and OPS[op].source) or source
    return Served(name_of(function), op, _statement(source), source.file, source.line)
