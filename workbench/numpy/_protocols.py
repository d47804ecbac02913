"""Sends an operator, a ufunc or a function to our rules, to our pandas support, or to an operand.

An operand with its own arithmetic, such as a quantity with units, is called wherever NumPy would
call it. If it cannot handle a traced value, that is an error: it is never reduced to its numbers.
"""

from __future__ import annotations

import functools
import opcode
import operator
import sys
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.core.interpreter import Tracer
from workbench.core.source import is_our_file
from workbench.numpy import _pandas
from workbench.numpy._convert import concrete_or_none, has_tracer, traced
from workbench.numpy._diagnosis import in_object_arrays
from workbench.numpy._dispatch import call_function, numpy_name, write_out
from workbench.numpy._operand_types import has_own_arithmetic, is_sparse, refusal
from workbench.numpy._operators import handler
from workbench.numpy._pandas import Labelled, has_labels, without_labels, without_labels_in
from workbench.numpy._sparse import TracedSparse, sparse_operator
from workbench.numpy._subset_rules import store_subset
from workbench.numpy._traced import PLAIN_TYPES, Array, Traced
from workbench.numpy._ufuncs import apply_operator, call_ufunc

_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_COMPARE = opcode.opmap["COMPARE_OP"]


def _has_own_arithmetic(x: Any) -> bool:
    return type(x) not in PLAIN_TYPES and has_own_arithmetic(type(x))


def _holds_labels(things: Iterable[Any]) -> bool:
    for x in things:
        kind = type(x)
        if kind not in PLAIN_TYPES and (
            _holds_labels(x) if kind in (list, tuple) else has_labels(kind)
        ):
            return True
    return False


def _overrides(x: Any, name: str) -> bool:
    return getattr(type(x), name, None) not in (None, getattr(np.ndarray, name, None))


def _delegate(other: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    """Call the method `name` of an operand that has its own arithmetic."""
    if isinstance(other, np.ma.MaskedArray | np.matrix) or not hasattr(other, name):
        raise refusal(other)
    try:
        result = getattr(other, name)(*args, **kwargs)
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
        raise refusal(other) from error
    if result is NotImplemented:
        raise refusal(other)
    return result


def _has_priority(other: Any, name: str, x: Traced) -> bool:
    """Whether ``x op other`` would call the reflected method `name` of `other`."""
    if x.weak or getattr(type(other), "__array_ufunc__", True) is None:
        return True
    if hasattr(type(other), "__array_ufunc__"):
        return isinstance(other, np.ndarray) and not x.is_scalar and _overrides(other, name)
    is_object = x.is_scalar and not hasattr(other, "__array__") and not np.isscalar(other)
    return is_object or getattr(other, "__array_priority__", 0) > 0


def _check_ordered(x: Traced, other: Any, caller: FrameType) -> None:
    """Raise if a function such as ``max`` or ``sort`` compares a NaN in an object array.

    On objects those functions use only comparisons, so they do not propagate NaN as they do on
    floats. A comparison that the user wrote is allowed.
    """
    value, code = x.value, caller.f_code
    if not (isinstance(value, Tracer) and value.interpreter in in_object_arrays):
        return
    if code.co_code[caller.f_lasti] == _COMPARE or is_our_file(code.co_filename):
        return
    if any(
        number is not None and np.isnan(number).any()
        for number in map(concrete_or_none, (x, other))
    ):
        raise UnsupportedError(
            "Plain NumPy holds these traced numbers as objects, whose order ignores a NaN.",
            "Join them with np.stack, or use `import workbench.numpy as np`.",
        )


@handler
def unary_operator(x: Any, name: str, ufunc: np.ufunc) -> Array:
    if type(x) is Traced:
        return apply_operator(ufunc, (x,))
    return _pandas.elementwise(f"operator.{name}", getattr(operator, name), [x])


@handler
def binary_operator(x: Any, other: Any, name: str, ufunc: np.ufunc, reflected: bool) -> Array:
    """Python's operator `name`, such as "add". `x` is its right operand if it is `reflected`."""
    args = (other, x) if reflected else (x, other)
    if type(x) is Traced:
        if name in ("eq", "ne") and (other is None or isinstance(other, str)):
            return name == "ne"
        if type(other) in PLAIN_TYPES:
            if x.is_scalar and name in ("lt", "le", "gt", "ge"):
                _check_ordered(x, other, sys._getframe(2))  # the caller of __lt__
            return apply_operator(ufunc, args)
        if type(other) is TracedSparse or (is_sparse(type(other)) and has_tracer(x)):
            return sparse_operator(name, *args)
    elif reflected and is_sparse(type(other)) and has_tracer(x):  # SciPy ignores the labels.
        return sparse_operator(name, other, without_labels(x))
    if _has_own_arithmetic(other) and not has_labels(type(other)):
        if type(x) is Labelled:
            raise refusal(other)
        mirrored = f"__{_MIRRORED.get(name, 'r' + name)}__"
        if not reflected and _has_priority(other, mirrored, x):
            return _delegate(other, mirrored, x)
        return dispatch_ufunc(ufunc, "__call__", args, {})
    if type(x) is Traced and not has_labels(type(other)):
        return apply_operator(ufunc, args)
    if ufunc is np.matmul:
        return _pandas.matmul(*args)
    return _pandas.elementwise(f"operator.{name}", getattr(operator, f"__{name}__"), args)


@handler
def store_in_place(x: Any, other: Any, result: Array) -> Array:
    """Finish an operator such as ``x += other``, whose `result` is computed."""
    if type(x) is Labelled:  # It keeps its labels.
        x._array = traced(_pandas.aligned(result, x.axes))
        return x
    if x.is_scalar:
        return result
    if x.subset and store_subset(x, result):
        return x
    if type(result) is not Traced:
        if has_labels(type(result)):
            return _pandas.Labels.of(result).put_on(write_out(x, result))
        if _has_own_arithmetic(result):
            raise refusal(other)
    return write_out(x, result)


@handler
def dispatch_ufunc(ufunc: np.ufunc, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """``__array_ufunc__``, for any operands."""
    for x in (*args, *kwargs.get("out", ())):
        if _has_own_arithmetic(x) and not has_labels(type(x)):
            if _overrides(x, "__array_ufunc__"):
                return _delegate(x, "__array_ufunc__", ufunc, method, *args, **kwargs)
            if getattr(type(x), "__array_ufunc__", True) is None or hasattr(x, "__array_wrap__"):
                raise refusal(x)
    kwargs = without_labels_in(kwargs)
    if method == "at" or not any(has_labels(type(x)) for x in args):
        return call_ufunc(ufunc, method, without_labels(args), kwargs)
    if method != "__call__":
        function = functools.partial(getattr(ufunc, method), **kwargs)
        return _pandas.by_position(f"{numpy_name(ufunc)}.{method}", function, args)
    if ufunc is np.matmul and not kwargs:
        return _pandas.matmul(*args)
    return _pandas.elementwise(numpy_name(ufunc), ufunc, args, **kwargs)


@handler
def dispatch_function(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """``__array_function__``: call one of NumPy's functions, of which some argument is traced."""
    given = (*args, *kwargs.values()) if kwargs else args
    if PLAIN_TYPES.issuperset(map(type, given)):
        return call_function(function, tuple(args), kwargs)
    for x in given:
        for part in x if type(x) in (list, tuple) else (x,):
            if _has_own_arithmetic(part) and _overrides(part, "__array_function__"):
                types = (type(part), np.ndarray)
                return _delegate(part, "__array_function__", function, types, args, kwargs)
    if _holds_labels(given):
        return _pandas.call_with_labels(function, args, kwargs)
    return call_function(function, tuple(args), kwargs)
