"""Turns the scalar expression of a `Map` or a `Fold` into vector code."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.compiler.cpu.ir import Code, Lanes, where
from workbench.compiler.cpu.kernels import NumbaKernel
from workbench.compiler.cpu.vector_math import FUNCTIONS
from workbench.compiler.loops import LANES
from workbench.compiler.program import Step
from workbench.core.op import Fold

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    # In 64 bits, since LLVM leaves a shift by more than the width undefined.
    ast.LShift: lambda x, y: _widened(x) << y,
    ast.RShift: lambda x, y: _widened(x) >> y,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.USub: operator.neg,
    ast.Not: lambda x: x == 0,
}
_CONSTANTS = {"np.inf": np.inf, "np.pi": np.pi}


def _widened(x: Lanes) -> Lanes:
    return x.astype(np.int64 if x.dtype.kind == "i" else np.uint64)


@functools.lru_cache(maxsize=1024)
def _parsed(expression: str) -> ast.expr | None:
    """The expression's tree, unless it calls what only Numba can compile."""
    tree = ast.parse(expression, mode="eval").body
    called = {ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return tree if called <= {"T", *FUNCTIONS} else None


class Formula(NamedTuple):
    """What a map or a fold does to one element."""

    expression: str
    #: Of the result, and then of the operands.
    dtypes: tuple[np.dtype, ...]
    #: For a fold, the total of no numbers.
    start: float | int | None = None

    @classmethod
    def of(cls, step: Step) -> Formula:
        dtypes, scalar = tuple([view.dtype for view in step.views]), step.scalar
        start = scalar.start(dtypes[0]).item() if type(scalar) is Fold else None
        return cls(scalar.expression, dtypes, start)

    @property
    def needs_numba(self) -> bool:
        return _parsed(self.expression) is None

    def helper(self, code: Code) -> Lanes | None:
        """Read the address of the Numba kernel that it needs, if any, from the arguments."""
        return code.argument() if self.needs_numba else None

    def apply(self, operands: Sequence[Lanes], helper: Lanes | None = None) -> Lanes:
        """The result. A fold takes the total and then the next term."""
        if helper is not None:
            return _through_numba(helper, operands, self.dtypes[0])
        names = ("x", "y", "z") if self.start is None else ("total", "x")
        tree: Any = _parsed(self.expression)
        return _value(tree, dict(zip(names, operands, strict=False)), operands[-1]).astype(
            self.dtypes[0]
        )


def helpers(steps: Sequence[Step]) -> list[NumbaKernel]:
    """The Numba kernels that these steps call, in order."""
    return [
        NumbaKernel("map", tuple(view.dtype for view in step.views), step.scalar)
        for step in steps
        if _parsed(step.scalar.expression) is None
    ]


def _value(node: ast.expr, names: dict[str, Lanes], last: Lanes) -> Any:
    """`last` is the last operand, whose dtype is `T`."""

    def of(part: ast.expr) -> Any:
        return _value(part, names, last)

    match node:
        case ast.Name():
            return names[node.id]
        case ast.Constant():
            return node.value
        case ast.Attribute():
            return _CONSTANTS[ast.unparse(node)]
        case ast.BinOp():
            return _OPERATORS[type(node.op)](of(node.left), of(node.right))
        case ast.UnaryOp():
            return _OPERATORS[type(node.op)](of(node.operand))
        case ast.Compare(ops=[test], comparators=[right]):
            return _OPERATORS[type(test)](of(node.left), of(right))
        case ast.IfExp():
            return where(of(node.test), of(node.body), of(node.orelse))
        case ast.Call(func=ast.Name(id="T"), args=[argument]):
            return last.like(of(argument))
        case ast.Call():
            given = (x if isinstance(x, Lanes) else last.like(x) for x in map(of, node.args))
            return FUNCTIONS[ast.unparse(node.func)](*given)
    raise SyntaxError(f"A kernel cannot hold {ast.unparse(node)}.")


def _through_numba(helper: Lanes, operands: Sequence[Lanes], dtype: np.dtype) -> Lanes:
    """Hand the lanes to a Numba kernel that loops over them."""
    code, width = helper.code, operands[0].width
    arrays = [code.scratch(each, LANES) for each in (dtype, *(x.dtype for x in operands))]
    for array, operand in zip(arrays[1:], operands, strict=True):
        array.store(operand)
    code.call_kernel(helper, arrays, width)
    return arrays[0].load(width)
