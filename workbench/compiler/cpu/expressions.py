"""Turns the expression of a `Map` or a `Fold` into vector code for the CPU."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.compiler.cpu import complex_math
from workbench.compiler.cpu.complex_lanes import ComplexLanes
from workbench.compiler.cpu.ir import Code, Lanes, where
from workbench.compiler.cpu.library import UserFunction
from workbench.compiler.cpu.vector_math import FUNCTIONS
from workbench.compiler.loops import LANES
from workbench.compiler.program import Step
from workbench.core.dialect import OPERANDS, Term, called
from workbench.core.op import Fold


def _widened(x: Lanes) -> Lanes:
    return x.astype(np.int64 if x.dtype.kind == "i" else np.uint64)


#: The dialect's core, but for the cast `T`.
_CORE: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    # In 64 bits, since LLVM leaves a shift by more than the width undefined.
    "left_shift": lambda x, y: _widened(x) << y,
    "right_shift": lambda x, y: _widened(x) >> y,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "logical_not": lambda x: x == 0,
    "where": where,
    "complex": ComplexLanes,
    **FUNCTIONS,
}

_FOR_ANY_NUMBER = {"T", "where", "bitwise_and", "bitwise_or", "bitwise_xor", "logical_not"}


def takes_complex(term: Term) -> bool:
    """Whether a kernel can compute the term on complex numbers."""
    return term is not None and called(term) <= _FOR_ANY_NUMBER | complex_math.FUNCTIONS.keys()


class Formula(NamedTuple):
    """What a map or a fold does to one element."""

    #: None for a user's scalar function, which a Numba kernel, the helper, computes.
    term: Term
    #: Of the result, and then of the operands.
    dtypes: tuple[np.dtype, ...]
    #: For a fold, the total of no numbers.
    start: complex | None = None

    @classmethod
    def of(cls, step: Step) -> Formula:
        dtypes, scalar = tuple([view.dtype for view in step.views]), step.scalar
        start = scalar.start(dtypes[0]).item() if type(scalar) is Fold else None
        return cls(scalar.term(dtypes[-1]), dtypes, start)

    def helper(self, code: Code) -> Lanes | None:
        """Read the address of its helper, if it has one, from the kernel's arguments."""
        return code.argument() if self.term is None else None

    def apply(self, operands: Sequence[Lanes], helper: Lanes | None = None) -> Lanes:
        """The result. A fold takes the total and then the next term."""
        if helper is not None:
            return _through_numba(helper, operands, self.dtypes[0])
        names = OPERANDS if self.start is None else ("total", "x")
        known: dict[Term, Lanes] = dict(zip(names, operands, strict=False))
        like = operands[-1].like

        def value(term: Term) -> Lanes:
            if type(term) is tuple and term not in known:
                name, arguments = term[0], list(map(value, term[1:]))
                is_general = name in _FOR_ANY_NUMBER or type(arguments[0]) is not ComplexLanes
                functions = _CORE if is_general else complex_math.FUNCTIONS
                known[term] = (like if name == "T" else functions[name])(*arguments)
            return known[term] if term in known else like(term)

        return value(self.term).astype(self.dtypes[0])


def helpers(steps: Sequence[Step]) -> list[UserFunction]:
    """The helpers that these steps call, in order."""
    return [
        UserFunction(step.scalar.function, tuple(view.dtype for view in step.views))
        for step in steps
        if getattr(step.scalar, "function", None) is not None
    ]


def _through_numba(helper: Lanes, operands: Sequence[Lanes], dtype: np.dtype) -> Lanes:
    """Hand the lanes to a Numba kernel that loops over them."""
    code, width = helper.code, operands[0].width
    arrays = [code.scratch(each, LANES) for each in (dtype, *(x.dtype for x in operands))]
    for array, operand in zip(arrays[1:], operands, strict=True):
        array.store(operand)
    code.call_kernel(helper, arrays, width)
    return arrays[0].load(width)
