"""How a subclass of SciPy's holds traced arrays, and hands plain ones on to SciPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError
from workbench.core.interpreter import Tracer, inside_transform
from workbench.numpy._convert import has_traced, strong
from workbench.numpy._traced import Array, Traced
from workbench.scipy._dispatch import STAND_INS, call


class StandIn(type):
    """The metaclass of the stand-ins. To `isinstance`, each is the class that it stands for."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return issubclass(type(instance), cls)

    def __subclasscheck__(cls, subclass: type) -> bool:
        original = next((theirs for theirs, ours in STAND_INS.items() if ours is cls), cls)
        return type.__subclasscheck__(original, subclass)


class Attribute:
    """SciPy's attribute of the same name, unless the instance's own dict has that name.

    SciPy's would convert a traced array to NumPy's.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, instance: Any, kind: Any = None) -> Any:
        if instance is None:
            return self
        if self._name in vars(instance):
            return vars(instance)[self._name]
        return getattr(super(self._owner, instance), self._name)

    def __set__(self, instance: Any, value: Any) -> None:
        theirs = getattr(super(self._owner, type(instance)), self._name, None)
        if theirs is None or self._name in vars(instance):
            vars(instance)[self._name] = value
        else:
            theirs.__set__(instance, value)


def by_scipy(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call SciPy's method, on arguments that hold no tracer."""
    if not inside_transform() and not has_traced(args):
        return method(*args, **kwargs)
    return call(method, f"scipy.interpolate.{method.__qualname__}", args, kwargs)


def own(x: Array) -> Array:
    """A copy to keep, which a later write into `x` does not change."""
    value = strong(x).value
    return Traced(value if isinstance(value, Tracer) else np.array(value))


def doubles(x: Array) -> Array:
    x = strong(x)
    return x.astype(np.result_type(x.dtype, np.float64))


def positions(name: str, x: Array) -> Array:
    if (x := doubles(x)).dtype.kind == "c":
        raise ArgumentTypeError(f"{name} is complex.", "Give real numbers.")
    return x


def interval_of(x: Array, knots: Array) -> Array:
    """For rising knots, the i with knots[i] ≤ x < knots[i + 1], or else the nearest interval."""
    return np.searchsorted(knots[1:-1], x, "right")
