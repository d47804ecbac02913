"""Computes an expression of the dialect with operators, which makes it a decomposition."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core import dialect
from workbench.core.interpreter import OPS
from workbench.core.values import Value

#: The dialect's functions that are not operators.
_IN_OPERATORS = {
    "abs": "absolute(x)",
    "copysign": "-abs(x) if signbit(y) else abs(x)",
    "fmod": "-(-x % abs(y)) if signbit(x) else x % abs(y)",
    "fma": "x * y + z",
}


def apply_expression(expression: str, *operands: Value) -> Value:
    """Compute an expression of the dialect on whole arrays, with operators."""
    names = dict(zip(dialect.OPERANDS, operands, strict=False))
    return _value(dialect.parse(expression), names, operands[-1].dtype)


def _value(term: dialect.Term, known: dict[dialect.Term, Value], dtype: np.dtype) -> Value:
    """`known` starts with the operands, by name, and collects the terms that are computed."""
    if term in known:
        return known[term]
    if type(term) is not tuple:
        return dtype.type(term)
    name, first, *rest = term
    x = _value(first, known, dtype)
    if name == "T":
        result = _cast(x, dtype)
    elif name == "where":
        result = _choice(_cast(x, np.dtype(bool)), rest, known, dtype)
    else:
        arguments = [x, *(_value(each, known, dtype) for each in rest)]
        formula = _IN_OPERATORS.get(name)
        result = apply_expression(formula, *arguments) if formula else OPS[name](*arguments)
    known[term] = result
    return result


def _choice(test: Value, sides: list[Any], known: dict[Any, Value], dtype: np.dtype) -> Value:
    """``a if test else b``.

    Both sides are computed everywhere, and one may have an infinite slope where it is not chosen.
    In reverse mode 0 · inf would then reach the operands, so there each side gets constants.
    """
    where, stop_gradient = OPS["where"], OPS["stop_gradient"]

    def guarded(x: Value, if_true: bool) -> Value:
        return where(test, x, stop_gradient(x)) if if_true else where(test, stop_gradient(x), x)

    def side(term: dialect.Term, if_true: bool) -> Value:
        names = [name for name in dialect.OPERANDS if name in dialect.walk(term)]
        return _value(term, {name: guarded(known[name], if_true) for name in names}, dtype)

    return where(test, side(sides[0], True), side(sides[1], False))


def _cast(x: Value, dtype: np.dtype) -> Value:
    return x if x.dtype == dtype else OPS["astype"](x, dtype=dtype)
