"""The table of NumPy functions that traced values support, and the calls through it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from workbench.core.errors import DroppedDerivativeError, ShapeError, UnsupportedError
from workbench.core.op import Tracer
from workbench.numpy._convert import DTYPES, has_traced, has_tracer, unbox
from workbench.numpy._traced import Array, Traced, box
from workbench.ops.elementwise import cast
from workbench.ops.shape import broadcast

F = TypeVar("F", bound=Callable[..., Any])

NO_RULE = (
    "Write it with supported functions (see docs/numpy.md). If no derivative should flow through "
    "it, pass wb.stop_gradient(x); that works except under jit and vmap."
)


class Rule(NamedTuple):
    function: Callable[..., Any]
    #: Whether the function boxes its results itself, because they are views or may be written to.
    boxes: bool


FUNCTIONS: dict[Callable[..., Any], Rule] = {}


def implements(*numpy_functions: Callable[..., Any], boxes: bool = False) -> Callable[[F], F]:
    """Enter a function in the table. It takes NumPy's arguments, and may be written in NumPy."""

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(numpy_functions, Rule(function, boxes)))
        return function

    return register


def numpy_name(function: Any) -> str:
    module = getattr(function, "__module__", None) or "numpy"
    if isinstance(function, np.ufunc) and getattr(np, function.__name__, None) is not function:
        return function.__name__
    return f"{module.replace('numpy', 'np', 1)}.{function.__name__}"


def call_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Serve a NumPy function of which some argument is traced."""
    rule = FUNCTIONS.get(function)
    if not (rule and rule.boxes) and not has_tracer([args, list(kwargs.values())]):
        return call_numpy(function, args, kwargs)
    if rule is None:
        raise UnsupportedError(f"{numpy_name(function)} has no rule for traced values.", NO_RULE)
    kwargs = dict(kwargs)
    out = kwargs.pop("out", None)
    try:
        result = rule.function(*args, **kwargs)
    except TypeError:
        _check_arguments(function, rule.function, args, kwargs)
        raise
    if out is not None:
        return write_out(out, result)
    return result if rule.boxes else _map_results(_own_box, result)


def _check_arguments(function: Any, rule: Any, args: Any, kwargs: dict[str, Any]) -> None:
    signature = inspect.signature(rule)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise UnsupportedError(
            f"{numpy_name(function)} cannot take these arguments with a traced value: {error}.",
            f"It supports: {', '.join(signature.parameters)}.",
        ) from None


def _map_results(change: Callable[[Any], Any], result: Any) -> Any:
    if not isinstance(result, list | tuple):
        return change(result)
    parts = [_map_results(change, part) for part in result]
    return type(result)(*parts) if hasattr(result, "_fields") else type(result)(parts)


def _own_box(result: Any) -> Any:
    """A result that is a view of nothing, whatever the rule was composed from."""
    if type(result) is Traced:
        result = result.value
    if isinstance(result, np.ndarray):
        result = result.copy()
    return box(result) if isinstance(result, Tracer | np.ndarray | np.generic) else result


def write_out(out: Array, result: Array) -> Array:
    """Serve ``out=`` and the in-place operators."""
    value = unbox(result)
    if type(out) is not Traced and isinstance(value, Tracer):
        raise DroppedDerivativeError(
            "A traced value cannot be written into a plain NumPy array.",
            "Write `a = a + x` for `a += x`, make the array with np.zeros_like(x), "
            "or use `import workbench.numpy as np`.",
        )
    if not np.can_cast(value.dtype, out.dtype, "same_kind"):
        raise UnsupportedError(
            f"A {value.dtype} result cannot be written in place into a {out.dtype} array.",
            "Write `a = a + x` for `a += x`, or make the array with a float dtype.",
        )
    try:
        value = broadcast(cast(value, out.dtype), out.shape)
    except ShapeError:
        raise ShapeError(
            f"A result of shape {value.shape} does not fit in place into shape {out.shape}.",
            "Write `a = a + x` for `a += x`.",
        ) from None
    if type(out) is Traced:
        out.write(value)
    else:
        out[...] = value
    return out


def call_numpy(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Let NumPy itself serve a call whose boxes all hold constants.

    It works on copies, and what it writes into them is written back.
    """
    lent: dict[int, tuple[Traced, np.ndarray]] = {}

    def lend(x: Any) -> Any:
        if type(x) is not Traced:
            if isinstance(x, np.ndarray) and has_traced(x):
                return unbox(x)
            return _map_results(lend, x) if isinstance(x, list | tuple) else x
        if x.is_scalar:
            return x.value.item() if x.weak else x.value[()]
        return lent.setdefault(id(x), (x, np.array(x.value)))[1]

    def take_back(result: Any) -> Any:
        if not isinstance(result, np.ndarray | np.floating):
            return result
        for array, copy in lent.values():
            if result is copy:
                return array
            if np.may_share_memory(result, copy):  # A write to it would not reach the box.
                result.flags.writeable = False
                return result
        return _own_box(result) if is_plain_float(result) else result

    result = function(*map(lend, args), **{name: lend(x) for name, x in kwargs.items()})
    for array, copy in lent.values():
        if copy.tobytes() != array.value.tobytes():
            array.write(copy.copy())
    return _map_results(take_back, result)


def is_plain_float(x: Any) -> bool:
    plain = type(x) is np.ndarray or isinstance(x, np.floating)
    return plain and x.dtype.kind == "f" and x.dtype in DTYPES
