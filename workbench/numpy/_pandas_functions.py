"""NumPy's functions on pandas data. As in NumPy, a few keep the labels and the rest do not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.numpy._dispatch import call_function, call_rule
from workbench.numpy._pandas import (
    SKIPPING_NAN,
    USE_ARRAYS,
    boxed,
    by_position,
    has_labels,
    matmul,
    reduction,
    without_labels,
    without_labels_in,
)


def _through_method(name: str) -> Callable[..., Any]:
    """NumPy's reductions call pandas' methods, but with NumPy's defaults."""

    def with_ddof(a: Any, axis: Any = None, *, ddof: int = 0) -> Any:
        return reduction(name, a, axis, ddof=ddof)

    return with_ddof if name in ("var", "std") else lambda a, axis=None: reduction(name, a, axis)


def _selecting(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, *args, **kwargs: a._selected(lambda p: function(p, *args, **kwargs))


def _by_position(function: Callable[..., Any]) -> Callable[..., Any]:
    name = f"np.{function.__name__}"
    return lambda a, *args, **kwargs: by_position(name, lambda a: function(a, *args, **kwargs), [a])


def _trim_zeros(*args: Any, **kwargs: Any) -> Any:
    raise UnsupportedError("np.trim_zeros has no rule for traced pandas data.", USE_ARRAYS)


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): _through_method(name) for name in SKIPPING_NAN if name != "median"},
    np.amax: _through_method("max"),
    np.amin: _through_method("min"),
    **{f: _selecting(f) for f in (np.squeeze, np.transpose, np.rollaxis, np.flip, np.repeat)},
    **{
        f: _by_position(f)
        for f in (np.round, np.around, np.fix, np.isposinf, np.isneginf, np.ptp, np.argsort)
    },
    np.trim_zeros: _trim_zeros,
}


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    if has_labels(type(a)):
        return boxed(a).clip(low, high)
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def call_with_labels(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a NumPy function that got pandas data."""
    name = f"np.{function.__name__} of pandas data"
    if function is np.clip or function is np.linalg.matmul:
        return call_rule(name, _clip if function is np.clip else matmul, args, kwargs)
    if function in _FUNCTIONS:
        kwargs = dict(kwargs)
        first, *rest = args or [kwargs.pop("a", None)]
        if has_labels(type(first)):
            return call_rule(name, _FUNCTIONS[function], (boxed(first), *rest), kwargs)
        args = [first, *rest]
    return call_function(function, without_labels(tuple(args)), without_labels_in(kwargs))
