"""NumPy's functions that can work on a `Subset` without knowing its length.

A function that treats each selected element or row alone runs on the whole array, and gives a new
subset. A reduction leaves out what the mask does. A rule that needs the length gives None.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.interpreter import Tracer, running
from workbench.core.values import Shape, is_inexact
from workbench.numpy._arguments import as_axes
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import traced, unbox_as
from workbench.numpy._lengths import flattened
from workbench.numpy._operators import HANDLERS
from workbench.numpy._subsets import MOST_GROWTH, Subset, deferred, is_same_mask, subset_of
from workbench.numpy._traced import Array, Traced
from workbench.ops import elementwise as ew
from workbench.ops.reduce import limits, max_

_NOT_ARRAYS = (bool, int, float, str, type, np.dtype, np.generic, type(None))
#: A function's arguments by name, and a way to call it with some of them replaced.
Arguments = dict[str, Any]
Call = Callable[..., Array]


def common_subset(arrays: Sequence[Array]) -> tuple[Subset, list[Subset | None]] | None:
    """The first subset among arrays that broadcast together, and that of each, if any.

    None, unless all select along one axis by one mask, and the others are the same along it.
    """
    subsets = [subset_of(x) for x in arrays]
    first = next(filter(None, subsets), None)
    if first is None:
        return None
    place = first.axis - first.ndim
    for x, subset in zip(arrays, subsets, strict=True):
        if subset is None:
            if not is_constant_along(x, place):
                return None
        elif subset.axis - subset.ndim != place or not is_same_mask(subset.mask, first.mask):
            return None
    return first, subsets


def is_constant_along(x: Array, place: int) -> bool:
    """Whether `x` broadcasts along the axis at `place`, which is counted from the end."""
    shape = _shape(x)
    return len(shape) < -place or shape[place] == 1


def _shape(x: Array) -> Shape:
    return () if type(x) is not Traced and isinstance(x, _NOT_ARRAYS) else traced(x).value.shape


def _shared(x: Array, subset: Subset) -> Array:
    """An operand that every element gets. If none is selected, their NaN must not reach it."""
    if type(x) is not Traced or not isinstance(x.value, Tracer) or not is_inexact(x.value):
        return x
    is_used = max_(flattened(subset.mask), axes=(0,), keepdims=False)
    return Traced(ew.where(is_used, x.value, ew.stop_gradient(x.value)), x.weak)


def _like(subset: Subset, whole: Array, axis: int) -> Traced:
    return deferred(replace(subset, whole=traced(whole), axis=axis, is_filled=True))


def _grows_too_much(shape: Shape, operands: Sequence[Shape]) -> bool:
    return math.prod(shape) > max(map(math.prod, operands)) + MOST_GROWTH


@np.errstate(all="ignore")  # An empty selection must not warn of what it leaves out.
def map_elements(function: Call, arrays: Sequence[Array]) -> Array | None:
    """``function(*arrays)``, for a function that broadcasts and works on each element alone."""
    if (found := common_subset(arrays)) is None:
        return None
    first, subsets = found
    shapes = [s.whole.shape if s else _shape(x) for x, s in zip(arrays, subsets, strict=True)]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:  # The error should show the true shapes.
        return None
    if _grows_too_much(shape, shapes):
        return None
    wholes = {
        id(x): subset.filled() if subset else _shared(x, first)
        for x, subset in zip(arrays, subsets, strict=True)
    }
    operands = [wholes[id(x)] for x in arrays]
    if function is np.power and subsets[1] and subsets[1].dtype.kind == "i":
        operands[1] = subsets[1].padded(0)  # A negative one raises, even if none is selected.
    result = function(*operands)
    if result is operands[0]:  # as from np.asarray
        return arrays[0]
    return _like(first, result, first.axis - first.ndim + len(shape))


@np.errstate(all="ignore")
def _product(function: Call, x: Array, y: Array) -> Array | None:
    """``x @ y`` for a selection of rows, or for two vectors under one mask."""
    rows, other = subset_of(x), subset_of(y)
    if rows is None or rows.axis:
        return None
    if other is not None:
        if not (rows.ndim == other.ndim == 1 and is_same_mask(rows.mask, other.mask)):
            return None
        return function(rows.padded(0), other.padded(0))
    shape, right = rows.whole.shape, _shape(y)
    if len(shape) != 2 or len(right) not in (1, 2) or shape[1] != right[0]:
        return None
    if _grows_too_much((shape[0], *right[1:]), [shape]):
        return None
    return _like(rows, function(rows.filled(), _shared(y, rows)), 0)


@np.errstate(all="ignore")
def map_lines(function: Call, x: Array, axis: Any) -> Array | None:
    """``function(x, axis)``, for one like softmax, if `x` is a subset along another axis."""
    subset = subset_of(x)
    if subset is None or subset.axis in as_axes(axis, subset.ndim):
        return None
    return _like(subset, function(subset.filled(), axis), subset.axis)


def ufunc_on_subsets(ufunc: np.ufunc, args: Sequence[Array]) -> Array | None:
    if ufunc is np.matmul:
        return _product(ufunc, *args)
    return None if ufunc.signature else map_elements(ufunc, args)


def store_subset(x: Traced, result: Array) -> bool:
    """Finish ``x += y`` for a subset, and say whether that could be done."""
    old, new, level = x.subset, subset_of(result), next(running(), None)
    # An array from outside the running transform needs the checks of a real write.
    if type(old) is not Subset or new is None or level is None or x._born < level.number:
        return False
    if old.whole.shape != new.whole.shape or not np.can_cast(new.dtype, old.dtype, "same_kind"):
        return False
    x.subset = replace(new, whole=Traced(unbox_as(new.whole, old.dtype)))
    return True


def _elementwise(*names: str) -> Callable[[Any, Call, Arguments], Array | None]:
    """The rule for a function that works on each element of the arguments with these names."""

    def rule(function: Any, call: Call, arguments: Arguments) -> Array | None:
        given = [name for name in names if name in arguments]
        if arguments.get("shape") is not None or arguments.get("ndmin"):
            return None
        if function is np.nan_to_num and not arguments.get("copy", True):  # It writes in place.
            return None
        if function is np.where and len(given) == 1:
            return None
        return map_elements(
            lambda *wholes: call(**dict(zip(given, wholes, strict=True))),
            [arguments[name] for name in given],
        )

    return rule


def _by_where(function: Any, call: Call, subset: Subset, arguments: Arguments) -> Array:
    return call(subset.whole, where=Traced(subset.spread_mask()))


def _by_zeros(function: Any, call: Call, subset: Subset, arguments: Arguments) -> Array:
    return call(subset.padded(0))


def _extreme(function: Any, call: Call, subset: Subset, arguments: Arguments) -> Array | None:
    if arguments.get("initial") is not None:
        return _by_where(function, call, subset, arguments)
    lowest, highest = limits(subset.dtype)
    if function in (np.nanmax, np.nanmin) and is_inexact(subset):
        lowest = highest = np.nan
    result = call(subset.padded(lowest if function in (np.max, np.amax, np.nanmax) else highest))
    what = f"{function.__name__} has no value, since the mask selects nothing."
    is_empty = ~np.any(Traced(subset.mask))
    return raise_if_any(is_empty, result, what, "Check mask.any() first, or give initial=.")


def _norm(function: Any, call: Call, subset: Subset, arguments: Arguments) -> Array | None:
    order = arguments.get("ord")
    is_euclidean = order is None or (subset.ndim == 1 and type(order) is int and order == 2)
    return call(subset.padded(0)) if is_euclidean else None


def _reduction(across: Callable[..., Array | None] | None) -> Callable[..., Array | None]:
    """The rule for a reduction. `across` serves where that spans the selected axis."""

    def rule(function: Any, call: Call, arguments: Arguments) -> Array | None:
        name, array = next(iter(arguments.items()))
        subset = subset_of(array)
        if subset is None or {"where", "mean"} & arguments.keys():
            return None
        try:
            axes = as_axes(arguments.get("axis"), subset.ndim)
        except WorkbenchError:
            return None

        def on(whole: Array, **options: Any) -> Array:
            return call(**{name: whole}, **options)

        if subset.axis in axes:
            return across and across(function, on, subset, arguments)
        dropped = 0 if arguments.get("keepdims") else sum(axis < subset.axis for axis in axes)
        with np.errstate(all="ignore"):
            return _like(subset, on(subset.filled()), subset.axis - dropped)

    return rule


def _average(function: Any, call: Call, arguments: Arguments) -> Array | None:
    a, weights = subset_of(arguments["a"]), subset_of(arguments.get("weights"))
    if a is None or a.ndim != 1 or arguments.get("returned"):
        return None
    if arguments.get("weights") is None:
        return np.mean(arguments["a"], arguments.get("axis"), keepdims=arguments.get("keepdims", 0))
    if weights is None or weights.ndim != 1 or not is_same_mask(a.mask, weights.mask):
        return None
    return call(a=a.padded(0), weights=weights.padded(0))


def _bincount(function: Any, call: Call, arguments: Arguments) -> Array | None:
    bins, given = subset_of(arguments["x"]), arguments.get("weights")
    weights, least = subset_of(given), arguments.get("minlength")
    # The elements that are left out go to bin 0 with no weight, so that bin must be there anyway.
    if bins is None or bins.ndim != 1 or type(least) is not int or least < 1:
        return None
    if given is None:
        return call(x=bins.padded(0), weights=Traced(bins.spread_mask())).astype(np.int64)
    if weights is None or weights.ndim != 1 or not is_same_mask(bins.mask, weights.mask):
        return None
    return call(x=bins.padded(0), weights=weights.padded(0))


_RULES: dict[Any, Callable[[Any, Call, Arguments], Array | None]] = {
    np.where: _elementwise("condition", "x", "y"),
    np.clip: _elementwise("a", "a_min", "a_max", "min", "max"),
    np.isclose: _elementwise("a", "b", "rtol", "atol"),
    np.nan_to_num: _elementwise("x", "nan", "posinf", "neginf"),
    np.full_like: _elementwise("a", "fill_value"),
    np.array: _elementwise("object"),
    np.real: _elementwise("val"),
    **dict.fromkeys(
        [np.round, np.around, np.copy, np.asarray, np.asanyarray, np.zeros_like, np.ones_like],
        _elementwise("a"),
    ),
    **dict.fromkeys(
        [np.astype, np.sinc, np.fix, np.isposinf, np.isneginf, np.interp], _elementwise("x")
    ),
    np.polyval: lambda *args: None if np.ndim(args[2]["p"]) != 1 else _elementwise("x")(*args),
    **dict.fromkeys(
        [np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, np.nansum, np.nanprod,
         np.nanmean, np.nanvar, np.nanstd],
        _reduction(_by_where),
    ),
    **dict.fromkeys([np.max, np.amax, np.min, np.amin, np.nanmax, np.nanmin], _reduction(_extreme)),
    **dict.fromkeys([np.argmax, np.argmin, np.ptp], _reduction(None)),
    np.count_nonzero: _reduction(_by_zeros),
    np.linalg.norm: _reduction(_norm),
    np.average: _average,
    np.bincount: _bincount,
    np.dot: lambda function, call, arguments: _product(function, *arguments.values()),
    np.ndim: lambda function, call, arguments: arguments["a"].ndim,
}  # fmt: skip
_signature = functools.cache(inspect.signature)


def function_on_subsets(function: Any, rule: Call, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a NumPy function with a subset among `args`. Its general `rule` names the parameters."""
    if function not in _RULES:
        return None
    try:
        bound = _signature(rule).bind(*args, **kwargs)
    except TypeError:  # as with out=
        return None

    def call(**changes: Any) -> Array:
        changed = inspect.BoundArguments(bound.signature, bound.arguments | changes)  # type: ignore[arg-type]
        return HANDLERS["call_function"](function, changed.args, changed.kwargs)

    return _RULES[function](function, call, bound.arguments)
