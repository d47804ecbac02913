"""The table of NumPy's functions that support traced values, and how calls go through it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.special

from workbench.core.errors import (
    ArgumentTypeError,
    DroppedDerivativeError,
    ShapeError,
    UnsupportedError,
)
from workbench.core.interpreter import Tracer, concrete, inside_transform
from workbench.core.snapshots import snapshot
from workbench.core.values import is_inexact
from workbench.numpy._convert import DTYPES, NUMPY_TYPES, has_traced, has_tracer, traced_in, unbox
from workbench.numpy._discrete import Discrete, as_plain
from workbench.numpy._methods import NO_RULE
from workbench.numpy._operators import handler
from workbench.numpy._squares import with_square
from workbench.numpy._subset_rules import function_on_subsets
from workbench.numpy._subsets import deferred, subset_of
from workbench.numpy._traced import Array, Traced, box, has_abstract_level, new_array
from workbench.numpy._ufunc_rules import unwrapped_ufunc
from workbench.ops.elementwise import cast
from workbench.ops.shape import broadcast

F = TypeVar("F", bound=Callable[..., Any])

_NOT_GIVEN = inspect.signature(np.sum).parameters["keepdims"].default
#: For a result with no axes, these give a writable 0-d array instead of a scalar.
_NEVER_SCALAR = frozenset([
    np.where, np.select, np.piecewise, np.apply_along_axis, np.tensordot, np.linalg.tensordot,
    np.linalg.tensorsolve, np.cov, np.resize, np.block, np.tile, np.roll, np.pad, np.isin,
])  # fmt: skip


class Rule(NamedTuple):
    function: Callable[..., Any]
    #: Whether the function boxes its results itself, because they are views or may be written to.
    boxes: bool


FUNCTIONS: dict[Callable[..., Any], Rule] = {}


def implements(*numpy_functions: Callable[..., Any], boxes: bool = False) -> Callable[[F], F]:
    """Register a rule for NumPy's functions. It takes their arguments, and may call NumPy.

    A rule has no `out`, which `call_function` handles. The parameters that follow `out` in NumPy
    are keyword-only in the rule, and are passed by name even if the user gave them by position.
    """

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(numpy_functions, Rule(function, boxes)))
        return function

    return register


def implements_family(*numpy_functions: Any, boxes: bool = False) -> Callable[[F], F]:
    """Like `implements`, for a rule that also gets, first, the NumPy function that was called."""

    def register(rule: F) -> F:
        for function in numpy_functions:
            FUNCTIONS[function] = Rule(functools.partial(rule, function), boxes)
        return rule

    return register


@functools.lru_cache(maxsize=1024)
def numpy_name(function: Any) -> str:
    module = getattr(function, "__module__", None) or "numpy"
    if isinstance(function, np.ufunc) and getattr(np, function.__name__, None) is not function:
        is_special = unwrapped_ufunc(getattr(scipy.special, function.__name__, None)) is function
        return f"{'scipy.special.' * is_special}{function.__name__}"
    return f"{module.replace('numpy', 'np', 1)}.{function.__name__}"


@handler
def call_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call the rule for a NumPy function, of which some argument is traced."""
    rule = FUNCTIONS.get(function)
    for x in args if rule else ():
        if type(x) is Traced and x.subset:
            if (result := function_on_subsets(function, rule.function, args, kwargs)) is not None:  # type: ignore[union-attr]
                return result
            break
    given = (*args, *kwargs.values())
    if rule is None and not any(is_inexact(x) and has_tracer(x) for x in traced_in(given)):
        return call_numpy(function, args, kwargs)
    if rule and not rule.boxes and not any(map(has_tracer, given)):
        return call_numpy(function, args, kwargs)
    if rule is None:
        raise UnsupportedError(f"{numpy_name(function)} has no rule for traced values.", NO_RULE)
    args, kwargs = _normalised_arguments(function, rule.function, args, kwargs)
    out = kwargs.pop("out", None)
    result = call_rule(numpy_name(function), rule.function, args, kwargs)
    if out is not None:
        return write_out(out, result)
    result = result if rule.boxes else box_result(result)
    return _as_array(result) if function in _NEVER_SCALAR else result


def _as_array(result: Any) -> Any:
    if type(result) is Traced:
        return new_array(result.value) if result.is_scalar else result
    return np.array(result) if isinstance(result, np.generic) else result


@functools.cache
def _extra_parameters(function: Any, rule: Any) -> tuple[int, dict[str, Any]]:
    """How many arguments a rule takes by position, and NumPy's further parameters."""
    own = inspect.signature(rule).parameters.values()
    count = sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in own)
    try:
        further = list(inspect.signature(function).parameters.values())[count:]
    except ValueError:  # Some versions of NumPy do not describe their C functions.
        further = []
    if any(p.kind == p.VAR_POSITIONAL for p in own):
        further = [p for p in further if p.kind == p.KEYWORD_ONLY]
    return count, {p.name: p for p in further}


def _normalised_arguments(
    function: Any, rule: Any, args: Any, kwargs: Any
) -> tuple[Any, dict[str, Any]]:
    """Pass by name what the rule takes only by name, and drop options left at their defaults."""
    count, further = _extra_parameters(function, rule)
    if len(args) <= count and not kwargs:
        return args, {}
    if len(args) > count:
        names = [name for name, p in further.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        if len(args) <= count + len(names):
            args, kwargs = args[:count], dict(zip(names, args[count:], strict=False)) | kwargs
    return args, {
        name: value
        for name, value in kwargs.items()
        if value is not _NOT_GIVEN
        and not (name in further and value is further[name].default is None)
    }


def call_rule(name: str, rule: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a rule. If it does not take these arguments, raise an error that lists those it does."""
    try:
        return rule(*args, **kwargs)
    except TypeError:
        signature = inspect.signature(rule)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise UnsupportedError(
                f"{name} cannot take these arguments with a traced value: {error}.",
                f"It supports: {', '.join(signature.parameters)}. {NO_RULE}",
            ) from None
        raise


def map_results(change: Callable[[Any], Any], result: Any) -> Any:
    if not isinstance(result, list | tuple):
        return change(result)
    parts = [map_results(change, part) for part in result]
    return type(result)(*parts) if hasattr(result, "_fields") else type(result)(parts)


def box_result(result: Any) -> Any:
    """Box a rule's result anew, so that it is no view of an argument or an intermediate."""
    if type(result) is Traced:
        if subset := subset_of(result):
            return deferred(subset)
        if result.square and result.square[0] is result.value:
            return with_square(Traced(result.value), result.square[1])
        result = result.value
    elif isinstance(result, list | tuple):
        return map_results(box_result, result)
    if isinstance(result, np.ndarray):
        result = result.copy()
    return box(result) if isinstance(result, (Tracer, *NUMPY_TYPES)) else result


def writable(target: Array) -> Array:
    """Give `target`, or raise if it is a plain array, which cannot hold a traced value."""
    if type(target) is not Traced:
        raise DroppedDerivativeError(
            "A traced value cannot be written into a plain NumPy array.",
            "Write `a = a + x` for `a += x`, make the array with np.zeros_like(x), "
            "or use `import workbench.numpy as np`.",
        )
    return target


def check_in_place(result: np.dtype, target: np.dtype) -> None:
    if not np.can_cast(result, target, "same_kind"):
        raise UnsupportedError(
            f"A {result} result cannot be written in place into a {target} array.",
            "Write `a = a + x` for `a += x`, or make the array with a float dtype.",
        )


def write_out(out: Array, result: Array) -> Array:
    """Write `result` into `out`, for ``out=`` and the in-place operators."""
    value = unbox(result)
    if isinstance(value, Tracer):
        writable(out)
    if out.is_scalar if type(out) is Traced else not isinstance(out, np.ndarray):
        raise ArgumentTypeError("out= is not an array.", "Leave it out, and bind the result.")
    check_in_place(value.dtype, out.dtype)
    try:
        value = broadcast(cast(value, out.dtype), out.shape)
    except ShapeError:
        raise ShapeError(
            f"A result of shape {value.shape} does not fit in place into shape {out.shape}.",
            "Write `a = a + x` for `a += x`.",
        ) from None
    if type(out) is Traced:
        out.write(snapshot(value))
    else:
        out[...] = value
    return out


@handler
def call_numpy(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call NumPy's own function, when no traced argument has a derivative.

    It gets plain copies, and whatever it writes into them is written back.
    """
    copies: dict[int, tuple[Traced, np.ndarray]] = {}

    def numbers(x: Traced) -> Any:
        if not isinstance(x.value, Tracer):
            return x.value
        return concrete(x.value, f"{function.__name__}, which has no rule,")

    def to_plain(x: Any) -> Any:
        if type(x) is not Traced:
            if isinstance(x, np.ndarray) and has_traced(x):
                return unbox(x)
            return map_results(to_plain, x) if isinstance(x, list | tuple) else x
        if x.is_scalar:
            return numbers(x).item() if x.weak else numbers(x)[()]
        return copies.setdefault(id(x), (x, np.array(numbers(x))))[1]

    def from_plain(result: Any) -> Any:
        if not isinstance(result, np.ndarray | np.inexact):
            return result
        for array, copy in copies.values():
            if result is copy:
                return array
            if np.may_share_memory(result, copy):  # A write to it would not reach the box.
                array.export(copy)
                result.flags.writeable = False
                return result
        if not is_plain_float(result):
            return result if any(result is x for x in given) else box_new(result)
        return _as_array(box_result(result)) if type(result) is np.ndarray else box_result(result)

    given = (*args, *kwargs.values(), *(out if type(out := kwargs.get("out")) is tuple else ()))
    result = function(*map(to_plain, args), **{name: to_plain(x) for name, x in kwargs.items()})
    # All are compared first, since a write into one changes the views that overlap it.
    written = [(x, copy) for x, copy in copies.values() if copy.tobytes() != numbers(x).tobytes()]
    for array, copy in written:
        array.write(copy.copy())
    return map_results(from_plain, result)


@handler
def box_new(x: Any) -> Array:
    """Box an array that NumPy has just made, so that traced values can be written into it."""
    if type(x) not in (np.ndarray, Discrete) or x.dtype not in DTYPES or not inside_transform():
        return x
    is_traceable = is_inexact(x) or has_abstract_level()
    return box_array(as_plain(x)) if is_traceable else x.view(Discrete)


def box_array(x: np.ndarray) -> Traced:
    array = new_array(x if x.base is None else x.copy())
    array.c_order = x.flags.c_contiguous
    return array


def is_plain_float(x: Any) -> bool:
    plain = type(x) is np.ndarray or isinstance(x, np.inexact)
    return plain and is_inexact(x) and x.dtype in DTYPES
