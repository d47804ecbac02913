"""Writes the scalar expression of a `Map` or a `Fold` as code for a CUDA thread.

Maths functions have CUDA's own names, so that ``tanhf`` is for float32 and ``tanh`` for float64.
On a GPU they are libdevice's. In the simulator they are NumPy's and SciPy's, since Python's `math`
raises where a GPU gives NaN or inf.
"""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import math
import re
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from workbench.compiler import scalar_math

_INVERSES = {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_ALIKE = (
    "exp exp2 expm1 log log2 log10 log1p sqrt cbrt hypot sin cos tan sinh cosh tanh "
    "floor ceil trunc rint copysign fmod"
)
#: libdevice's functions, each with what stands in for it in the simulator.
LIBDEVICE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _ALIKE.split()},
    **{name: getattr(np, theirs) for name, theirs in _INVERSES.items()},
    "atan2": np.arctan2,
    "pow": np.power,
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "erfinv": scipy.special.erfinv,
    "normcdfinv": scipy.special.ndtri,
    "lgamma": scipy.special.gammaln,
}
_CUDA_NAMES = {"arctan2": "atan2", "power": "pow"} | {b: a for a, b in _INVERSES.items()}

#: The functions that libdevice lacks. A kernel's source holds those that it calls.
_FOR_FLOATS = {
    "sign": """
def sign(x):
    return T(x > T(0)) - T(x < T(0)) if x == x else x
""",
    "expit": """
def expit(x):
    decay = exp(-abs(x))
    return (T(1) if x >= T(0) else decay) / (T(1) + decay)
""",
    "sech_squared": """
def sech_squared(x):
    decay = exp(T(-2) * abs(x))
    return T(4) * decay / ((T(1) + decay) * (T(1) + decay))
""",
    "remainder": """
def remainder(x, y):
    left = fmod(x, y)
    if left == T(0):
        return copysign(T(0), y)
    return left + y if (left < T(0)) != (y < T(0)) else left
""",
    # Flooring the rounded quotient would make 1 // 0.1 ten.
    "floor_divide": """
def floor_divide(x, y):
    if y == T(0):
        return x / y
    left = fmod(x, y)
    whole = rint((x - left) / y) - T((left != T(0)) & ((left < T(0)) != (y < T(0))))
    return copysign(whole, x / y)
""",
}
_FOR_INTEGERS = {
    "remainder": """
def remainder(x, y):
    return T(0) if y == T(0) else T(x % y)
""",
    "floor_divide": """
def floor_divide(x, y):
    return T(0) if y == T(0) else T(x // y)
""",
    "power": textwrap.dedent(inspect.getsource(scalar_math.functions(np.dtype(int))["power"])),
}
#: Numba's own division gives 0 for the most negative number over -1, where NumPy wraps round.
_FOR_SIGNED = _FOR_INTEGERS | {
    "floor_divide": """
def floor_divide(x, y):
    return T(0) if y == T(0) else T(-x) if y == T(-1) else T(x // y)
"""
}


def type_name(dtype: np.dtype) -> str:
    return f"np.{'bool_' if dtype.kind == 'b' else dtype.name}"


def literal(number: np.generic) -> str:
    """A bare literal would make float32 code float64."""
    value: Any = number.item()
    text = re.sub("inf|nan", r"np.\g<0>", repr(value)) if not math.isfinite(value) else repr(value)
    return f"{type_name(number.dtype)}({text})"


@functools.lru_cache(maxsize=1024)
def _parsed(code: str) -> ast.Module:
    return ast.parse(re.sub(r": Any| -> Any", "", code))


class Scalars:
    """The expressions of one kernel, and the functions that it needs for them."""

    def __init__(self) -> None:
        #: The source of each device function, by name.
        self.definitions: dict[str, str] = {}
        #: The scalar functions of the user's, by the names that the kernel has for them.
        self.functions: dict[str, Any] = {}

    def expression(self, scalar: Any, dtype: np.dtype, **names: str) -> str:
        """`dtype` is that of the last operand, and `names` says what to write for each operand."""
        if (function := getattr(scalar, "function", None)) is not None:
            known = {id(each): name for name, each in self.functions.items()}
            names["function"] = known.get(id(function), f"function{len(known)}")
            self.functions[names["function"]] = function
        return self._rewritten(scalar.expression, dtype, names)

    def _rewritten(self, code: str, dtype: np.dtype, names: dict[str, str]) -> str:
        rewriter = _Rewriter(self, dtype, names | {"T": type_name(dtype)})
        return ast.unparse(rewriter.visit(copy.deepcopy(_parsed(code))))

    def name_of(self, function: str, dtype: np.dtype) -> str | None:
        """What the kernel calls a maths function, or None if this is none."""
        own = {"f": _FOR_FLOATS, "i": _FOR_SIGNED}.get(dtype.kind, _FOR_INTEGERS)
        suffix = {"float32": "f", "float64": ""}.get(dtype.name, f"_{dtype.name}")
        if function in own:
            name = function + suffix
            if name not in self.definitions:
                code = self._rewritten(own[function], dtype, {})
                self.definitions[name] = code.replace(function, name, 1)
            return name
        function = _CUDA_NAMES.get(function, function)
        return function + suffix if function in LIBDEVICE else None


class _Rewriter(ast.NodeTransformer):
    def __init__(self, scalars: Scalars, dtype: np.dtype, names: dict[str, str]) -> None:
        self.scalars, self.dtype, self.names = scalars, dtype, names

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(self.names.get(node.id, node.id))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return ast.Name(literal(self.dtype.type(np.inf))) if node.attr == "inf" else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = ast.unparse(node.func).rpartition(".")[2]
        if function == "libm":
            function = ast.literal_eval(node.args.pop(0))
        if name := self.scalars.name_of(function, self.dtype):
            node.func = ast.Name(name)
        return self.generic_visit(node)
