"""The dialect of Python in which kernels are written: what an operator does to one element.

An expression, such as ``d = exp(-abs(x)); (1 if x >= 0 else d) / (1 + d)``, may hold:

- the operands' names, numbers, `inf`, `nan` and `pi`
- the signs in `SYNTAX`, and ``a if test else b``. Tests are joined with ``&`` and ``|``
- calls of the `FUNCTIONS`, and of the library's operators that have an expression themselves
- assignments before the result, for what is used twice

It is computed in the dtype of the last operand. Numbers have that dtype, and ``T(a)`` casts to it.
In arithmetic a test counts as 0 or 1. Both sides of an ``if`` may be computed.

A back end implements the `core` alone, since `inlined` replaces all else by its definition.
"""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Iterator
from typing import Any, TypeAlias

from workbench.core.errors import ArgumentValueError
from workbench.core.interpreter import OPS

#: A parsed expression: an operand's name, a number, or a tuple of a function's name and arguments.
Term: TypeAlias = Any

#: Python's signs, each with the name of its operator.
SYNTAX: dict[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide",
    ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.Pow: "power", ast.USub: "negative",
    ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor",
    ast.LShift: "left_shift", ast.RShift: "right_shift", ast.Not: "logical_not",
    ast.Eq: "equal", ast.NotEq: "not_equal", ast.Lt: "less", ast.LtE: "less_equal",
    ast.Gt: "greater", ast.GtE: "greater_equal",
}  # fmt: skip
_OF_ONE = """
    T abs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p erf erfc gammaln
    sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh erfinv ndtri
"""
_SCIPY_OF_ONE = "digamma gammasgn rgamma erfcinv erfcx log_ndtr i0 i1 i0e i1e j0 j1 y0 y1"
_SCIPY_OF_TWO = "beta betaln poch gammainc gammaincc rel_entr jv yv iv kv ive kve"
#: The functions that the CPU calls in SciPy. CUDA lacks them, and computes them on the host.
SCIPY_FUNCTIONS = dict.fromkeys(_SCIPY_OF_ONE.split(), 1) | dict.fromkeys(_SCIPY_OF_TWO.split(), 2)
#: The functions that back ends implement, each with its number of arguments. They mean what they
#: do in NumPy and SciPy, and ``fma(a, b, c)`` is ``a * b + c``, rounded once if the processor can.
FUNCTIONS = {
    **SCIPY_FUNCTIONS,
    **dict.fromkeys(_OF_ONE.split(), 1),
    **dict.fromkeys(["arctan2", "copysign", "fmod", "hypot"], 2),
    "fma": 3,
}
#: Those that only a back end with complex numbers implements.
COMPLEX_FUNCTIONS = {"real": 1, "imag": 1, "conjugate": 1, "complex": 2}
_ARITIES = FUNCTIONS | COMPLEX_FUNCTIONS
_CORE_ON_INTEGERS = frozenset([*SYNTAX.values(), "where", *_ARITIES])
_CORE_ON_FLOATS = _CORE_ON_INTEGERS - {"floor_divide", "remainder"}

OPERANDS = ("x", "y", "z")
_CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}
_COMPARISONS = {name for sign, name in SYNTAX.items() if issubclass(sign, ast.cmpop)}
_BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor"}
_ON_BITS = {*_BITWISE, "left_shift", "right_shift"}


def core(on_floats: bool) -> frozenset[str]:
    """The names of all that a back end implements. ``if`` is "where"."""
    return _CORE_ON_FLOATS if on_floats else _CORE_ON_INTEGERS


@functools.lru_cache(maxsize=1024)
def parse(expression: str, operands: tuple[str, ...] = OPERANDS) -> Term:
    """The expression's term. It raises for anything that is not in the dialect."""
    try:
        *assignments, result = ast.parse(expression.strip()).body
    except (SyntaxError, ValueError):
        raise _error(expression, "is not valid Python", "Write a formula, as in x * x.") from None
    names: dict[str, Term] = {**_CONSTANTS, **{name: name for name in operands}}

    def term(node: ast.AST) -> Term:
        match node:
            case ast.Constant(value=int() | float() as number):
                return number
            case ast.Name(id=name) if name in names:
                return names[name]
            case ast.Name(id=name):
                raise _error(expression, f"uses the unknown name {name}", f"Use {_listed(names)}.")
            case ast.UnaryOp(op=sign, operand=x) if type(sign) in SYNTAX:
                return _applied(SYNTAX[type(sign)], term(x))
            case ast.BinOp(x, sign, y) | ast.Compare(x, [sign], [y]) if type(sign) in SYNTAX:
                return _applied(SYNTAX[type(sign)], term(x), term(y))
            case ast.IfExp(test, x, y):
                return _applied("where", term(test), term(x), term(y))
            case ast.Call(function, arguments, []):
                _check_call(expression, name := ast.unparse(function), len(arguments))
                return _applied(name, *map(term, arguments))
            case ast.Expr(value):
                return term(value)
        raise _error(
            expression,
            f"cannot hold `{ast.unparse(node)}`",
            "Use arithmetic, calls, `a if test else b`, and single comparisons joined by & and |.",
        )

    for statement in assignments:
        match statement:
            case ast.Assign([ast.Name(id=name)], value):
                names[name] = term(value)
            case _:
                raise _error(expression, "has more than one result", "Write `a = ...; result`.")
    return term(result)


def _error(expression: str, what: str, fix: str) -> ArgumentValueError:
    return ArgumentValueError(f"The expression {expression!r} {what}.", fix)


def _listed(names: Any) -> str:
    return ", ".join(sorted(names))


def _definition(name: str) -> Any:
    """The `Map` of the library's operator of this name, or None."""
    kernel = OPS[name].kernel if name in OPS else None
    return kernel if hasattr(kernel, "on_integers") else None


def _check_call(expression: str, name: str, count: int) -> None:
    if name in _ARITIES:
        needed = _ARITIES[name]
    elif kernel := _definition(name):
        needed = 1 + max(OPERANDS.index(x) for x in walk(parse(kernel.expression)) if x in OPERANDS)
    else:
        fix = f"Call an elementwise operator that has a kernel, or one of {_listed(FUNCTIONS)}."
        raise _error(expression, f"calls the unknown function {name}", fix)
    if count != needed:
        raise _error(expression, f"gives {name} {count} arguments", f"Give it {needed}.")


def _applied(name: str, *arguments: Term) -> Term:
    """A call, in which each test that stands for a number is cast to one."""
    if name in ("T", "logical_not", *_BITWISE):
        return name, *arguments
    kept = int(name == "where")
    return name, *arguments[:kept], *(("T", x) if is_test(x) else x for x in arguments[kept:])


def is_test(term: Term) -> bool:
    """Whether it is true or false, whatever the operands' dtype."""
    if type(term) is not tuple:
        return False
    name, *arguments = term
    if name in _CORE_ON_INTEGERS:
        joins_tests = name in _BITWISE and all(map(is_test, arguments))
        return joins_tests or name in _COMPARISONS or name == "logical_not"
    return is_test(parse(_definition(name).expression))


def check_on_floats(expression: str, operands: tuple[str, ...]) -> None:
    """Raise unless the expression makes a float from floats of these names."""
    whole = inlined(parse(expression, operands), on_floats=True)
    if is_test(whole):
        raise _error(expression, "gives True or False", "Give a number, as in 1 if x > 0 else 0.")
    for term in walk(whole):
        if type(term) is tuple and term[0] in _ON_BITS and not is_test(term):
            fix = "Use & and | on comparisons, each in parentheses."
            raise _error(expression, f"applies {term[0]} to a float", fix)


def inlined(term: Term, on_floats: bool, operands: dict[str, Term] | None = None) -> Term:
    """The term in the `core` alone, with these terms in the place of its operands."""
    if type(term) is not tuple:
        return operands.get(term, term) if operands else term
    name, arguments = term[0], [inlined(x, on_floats, operands) for x in term[1:]]
    if name in core(on_floats):
        return name, *arguments
    definition = parse(_definition(name).expression)
    return inlined(definition, on_floats, dict(zip(OPERANDS, arguments, strict=False)))


def walk(term: Term) -> Iterator[Term]:
    """The term and all that it holds."""
    yield term
    for argument in term[1:] if type(term) is tuple else ():
        yield from walk(argument)


@functools.lru_cache(maxsize=1024)
def called(term: Term) -> frozenset[str]:
    """The names of the functions that it calls."""
    return frozenset(x[0] for x in walk(term) if type(x) is tuple)
