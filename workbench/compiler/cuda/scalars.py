"""Writes the expression of a `Map` or a `Fold` as code for a CUDA thread.

Maths functions have CUDA's own names, so that ``tanhf`` is for float32 and ``tanh`` for float64.
On a GPU they are libdevice's. In the simulator they are NumPy's and SciPy's, since Python's `math`
raises where a GPU gives NaN or inf.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from workbench.core import dialect

#: The dialect's functions, each with its name in libdevice.
_CUDA_NAMES = {
    name: name.replace("arc", "a")
    for name in dialect.FUNCTIONS
    if name not in ("T", "abs", *dialect.SCIPY_FUNCTIONS)
} | {"power": "pow", "gammaln": "lgamma", "ndtri": "normcdfinv"}
#: libdevice's functions, each with what stands in for it in the simulator.
LIBDEVICE: dict[str, Callable[..., Any]] = {
    theirs: getattr(np if hasattr(np, name) else scipy.special, name)
    for name, theirs in _CUDA_NAMES.items()
    if name != "fma"
} | {"fma": lambda x, y, z: x * y + z}
_SIGNS: dict[str, Any] = {name: sign() for sign, name in dialect.SYNTAX.items()}

#: The bodies of device functions of `x` and `y`, which give NumPy's results where Numba would not.
_ON_INTEGERS = {
    "remainder": "return T(0) if y == T(0) else T(x % y)",
    # The most negative number over -1 wraps round.
    "floor_divide": "return T(0) if y == T(0) else T(T(0) - x) if y == -1 else T(x // y)",
    "power": """result, base, exponent = np.int64(1), np.int64(x), np.uint64(y)
    while exponent:
        if exponent & np.uint64(1):
            result *= base
        base *= base
        exponent >>= np.uint64(1)
    return result""",
}


def type_name(dtype: np.dtype) -> str:
    return f"np.{'bool_' if dtype.kind == 'b' else dtype.name}"


def literal(number: np.generic) -> str:
    """A number with its dtype. A bare literal would make float32 code float64."""
    value: Any = number.item()
    text = f"complex({value.real!r}, {value.imag!r})" if type(value) is complex else repr(value)
    text = re.sub("inf|nan", r"np.\g<0>", text)
    return f"{type_name(number.dtype)}({text})"


class Scalars:
    """Writes the expressions of one kernel, and collects the functions that they call."""

    def __init__(self) -> None:
        #: The source of each device function, by name.
        self.definitions: dict[str, str] = {}
        #: The user's scalar functions, by the names that the kernel has for them.
        self.functions: dict[str, Any] = {}

    def expression(
        self, scalar: Any, dtype: np.dtype, lines: list[str] | None = None, **names: str
    ) -> str:
        """`dtype` is that of the last operand, and `names` says what to write for each operand.

        A call that is needed twice gets a variable of its own, at the end of `lines`.
        """
        if (whole := scalar.term(dtype)) is None:
            known = {id(each): name for name, each in self.functions.items()}
            name = known.get(id(scalar.function), f"function{len(known)}")
            self.functions[name] = scalar.function
            return f"{name}({', '.join(names.values())})"
        uses, variables = Counter(dialect.walk(whole)), dict[dialect.Term, str](names)

        def written(term: dialect.Term) -> ast.expr:
            if term in variables:
                return ast.Name(variables[term])
            if type(term) is not tuple:
                return ast.Name(literal(dtype.type(term)))
            node = self._applied(term[0], list(map(written, term[1:])), dtype)
            if lines is None or uses[term] == 1 or term[0] not in _CUDA_NAMES:
                return node
            variables[term] = f"v{len(lines)}"
            lines.append(f"{variables[term]} = {ast.unparse(node)}")
            return written(term)

        return ast.unparse(written(whole))

    def _applied(self, name: str, arguments: list[ast.expr], dtype: np.dtype) -> ast.expr:
        if dtype.kind != "f" and name in _ON_INTEGERS:
            function = f"{name}_{dtype.name}"
            body = re.sub(r"\bT\b", type_name(dtype), _ON_INTEGERS[name])
            self.definitions[function] = f"def {function}(x, y):\n    {body}"
        elif name in _CUDA_NAMES:
            function = _CUDA_NAMES[name] + "f" * (dtype == np.float32)
        elif name in ("T", "abs", "complex"):
            function = type_name(dtype) if name == "T" else name
        elif name in ("real", "imag"):
            return ast.Attribute(arguments[0], name)
        elif name == "conjugate":
            return ast.Call(ast.Attribute(arguments[0], name), [], [])
        elif name == "where":
            return ast.IfExp(*arguments)
        elif isinstance(sign := _SIGNS[name], ast.cmpop):
            return ast.Compare(arguments[0], [sign], arguments[1:])
        elif isinstance(sign, ast.unaryop):
            return ast.UnaryOp(sign, *arguments)
        else:
            return ast.BinOp(arguments[0], sign, arguments[1])
        return ast.Call(ast.Name(function), arguments, [])
