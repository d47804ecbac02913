"""IPython's magics for the views: ``%tape f(x)`` is ``wb.viz.tape(f, x)``."""

from __future__ import annotations

import ast
import functools
import inspect
import traceback
from collections.abc import Callable
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_magic, magics_class, needs_local_scope, no_var_expand

from workbench import notebook, viz
from workbench.core.boundary import boundary
from workbench.core.source import function_name
from workbench.transforms.calling import Function
from workbench.viz._arguments import bound_keywords

_HELP = """Show a call as ``wb.viz.{name}`` does: ``%{name} f(x)``.

The function and its arguments are ordinary Python, and are evaluated once.
To keep the view, write ``view = %{name} f(x)``.
"""


def _usage_error(what: str, fix: str) -> UsageError:
    """IPython shows this kind of error as its message alone."""
    return UsageError(f"{what}\n{fix}")


def _parse(name: str, line: str) -> ast.Call:
    fix = f"Write the function with its arguments, as in %{name} f(x)."
    try:
        statements = ast.parse(line).body
    except (SyntaxError, ValueError) as error:
        why = getattr(error, "msg", error)
        raise _usage_error(f"%{name} cannot read `{line}` as Python: {why}.", fix) from None
    match statements:
        case [ast.Expr(value=ast.Call() as call)]:
            return call
        case []:
            raise _usage_error(f"%{name} needs a call to show.", fix)
        case [ast.Expr(value=ast.BinOp() | ast.UnaryOp() | ast.Subscript())]:
            fix = f"Make it a function of its inputs, as in %{name} (lambda x: f(x) + 1)(x)."
    raise _usage_error(f"%{name} needs one call, but got `{line}`.", fix)


def _running_line(names: dict[str, Any]) -> tuple[str, int]:
    """The file and the running line of the cell that has these globals."""
    cells = (
        (frame.f_code.co_filename, number)
        for frame, number in traceback.walk_stack(None)
        if frame.f_globals is names and function_name(frame.f_code.co_name) == "<module>"
    )
    return next(cells, ("", 1))


def _evaluate(tree: ast.expr, location: ast.expr, file: str, names: dict[str, Any]) -> Any:
    whole = ast.fix_missing_locations(ast.Expression(ast.copy_location(tree, location)))
    return eval(compile(whole, file, "eval"), names)


def _split_inputs(
    f: Function, args: tuple[Any, ...], kwargs: dict[str, Any], most: int | None
) -> tuple[Function, tuple[Any, ...]]:
    """Sort the arguments into inputs, which are returned, and options, which are bound to `f`.

    A keyword is an input if it is for the next parameter, and that is the first or has no default.
    """
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    for each in parameters[len(args) : most]:
        is_input = each.default is each.empty or not args
        if each.kind is not each.POSITIONAL_OR_KEYWORD or each.name not in kwargs or not is_input:
            break
        args += (kwargs.pop(each.name),)
    return bound_keywords(f, kwargs) if kwargs else f, args


def _magic(name: str) -> Callable[..., Any]:
    @boundary
    def magic(self: Magics, line: str, local_ns: dict[str, Any] | None = None) -> Any:
        shell: Any = self.shell
        names, call = shell.user_global_ns, _parse(name, line := line.strip())
        # Register the line as a cell's source, so that the view and tracebacks can show it.
        cell, number = _running_line(names)
        file = notebook.add_part_of_cell(cell, "\n" * (number - 1) + line)
        ast.increment_lineno(call, number - 1)
        if local_ns is not None and local_ns is not names:
            names = {**names, **local_ns}  # A lambda in the line would not see eval's locals.
        # Python itself gathers the arguments and keywords, with any * and ** among them.
        gather = ast.parse("lambda *args, **kwargs: (args, kwargs)", mode="eval").body
        parts = ast.Tuple([call.func, ast.Call(gather, call.args, call.keywords)], ast.Load())
        f, (args, kwargs) = _evaluate(parts, call, file, names)
        if not callable(f):
            raise _usage_error(
                f"%{name} needs a function, but `{ast.unparse(call.func)}` is of type "
                f"{type(f).__name__}.",
                f"Write the function with its arguments, as in %{name} f(x).",
            )
        if name != "compiled":
            (f, args), kwargs = _split_inputs(f, args, kwargs, 1 if name == "hessian" else None), {}
        if name == "hessian" and len(args) != 1:
            raise _usage_error(
                f"%hessian needs a call with one input, but this has {len(args)}.",
                "Give those that are to stay fixed by keyword, as in %hessian loss(w, data=data).",
            )
        show = functools.partial(getattr(viz, name), f, *args, **kwargs)
        # Call it from that source, so that the view reports the user's line and not IPython's.
        return _evaluate(ast.Call(ast.Name("show", ast.Load()), [], []), call, file, {"show": show})

    magic.__name__, magic.__doc__ = name, _HELP.format(name=name)
    return line_magic(needs_local_scope(no_var_expand(magic)))


@magics_class
class ViewMagics(Magics):
    tape = _magic("tape")
    jacobian = _magic("jacobian")
    hessian = _magic("hessian")
    nested = _magic("nested")
    compiled = _magic("compiled")
    source = _magic("source")
