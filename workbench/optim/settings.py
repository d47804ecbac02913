"""The settings of rules and schedules: the values that each may have, and their checks."""

from __future__ import annotations

import dataclasses
import math
import numbers
import re
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.core.trees import Const
from workbench.numpy._traced import Traced

Rate: TypeAlias = float | Callable[[int], float]

_BOUND = r"\s*(-?(?:inf|\d+\.?\d*(?:e[-+]?\d+)?))\s*"
_INTERVAL = re.compile(rf"([\[(]){_BOUND},{_BOUND}([\])])")


class Range:
    """The numbers in an interval such as ``"[0, 1)"``, or only the whole ones if `kind` is int."""

    def __init__(self, interval: str = "[-inf, inf]", kind: type = float) -> None:
        if not isinstance(interval, str) or not (match := _INTERVAL.fullmatch(interval)):
            raise ArgumentValueError(
                f"{interval!r} is not an interval.", 'Write one such as "[0, 1)" or "(0, inf)".'
            )
        self.interval, self.kind = interval, kind
        self._low, self._high = float(match[2]), float(match[3])
        self._has_low, self._has_high = match[1] == "[", match[4] == "]"

    def __contains__(self, x: float) -> bool:
        is_above = x >= self._low if self._has_low else x > self._low
        is_below = x <= self._high if self._has_high else x < self._high
        return is_above and is_below and (self.kind is float or x.is_integer())

    def __str__(self) -> str:
        noun = "a whole number" if self.kind is int else "a number"
        return noun if -self._low == self._high == math.inf else f"{noun} in {self.interval}"

    def checked(self, name: str, value: Any) -> Any:
        """A setting as a Python number, or as it is if it is traced."""
        if type(value) is Traced and not value.value.shape:
            return value
        if isinstance(value, np.ndarray) and not value.shape:
            value = value[()]
        if isinstance(value, bool) or not isinstance(value, float | numbers.Real):
            fix = f"Give {self}."
            if name.startswith("beta") and isinstance(value, tuple | list):
                fix += " Each beta is a setting of its own, as in beta1=0.9, beta2=0.99."
            raise ArgumentTypeError(f"{name} is {value!r}.", fix)
        if float(value) not in self:
            raise ArgumentValueError(f"{name} is {value}.", f"Give {self}.")
        return self.kind(value)


NOT_NEGATIVE = Range("[0, inf)")
COUNT = Range("[1, inf)", int)


def setting(default: Any = dataclasses.MISSING, *, within: str) -> Any:
    """Declare a setting of a `Rule` with the range that its constructor and `adjust` accept.

    Parameters
    ----------
    default : float or int, optional
    within : str
        An interval, such as ``"[0, 1)"`` or ``"(0, inf)"``.

    Examples
    --------
    >>> class Shrink(wb.optim.Rule):
    ...     share: float = wb.optim.setting(0.1, within="[0, 1]")
    ...
    ...     def update(self, g, state, p, count):
    ...         return g + self.share * p, state
    >>> try:
    ...     Shrink(2)
    ... except ValueError as error:
    ...     print(str(error).splitlines()[-1])
    Give a number in [0, 1].
    """
    return dataclasses.field(default=default, metadata={"interval": Range(within).interval})


class KeptConst(Const):
    """The Const of a setting. A transform takes a plain one off, and the number is then traced."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, KeptConst):
            return False
        return type(self.value) is type(other.value) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.value)


def is_static(name: str, value: Any) -> bool:
    """Whether a trace depends on the value of a setting. Numbers and schedules are its inputs."""
    if type(value) is float or name == "lr":
        return False
    return value is None or isinstance(value, bool | np.bool_ | str | Const) or callable(value)


class Setting:
    """What a rule's class declares of one setting, by its annotation and by `setting`."""

    def __init__(self, field: dataclasses.Field[Any], inherited: Setting | None) -> None:
        self.name = field.name
        # An annotation may be a class, a union, or the text of either.
        annotation = field.type.__name__ if isinstance(field.type, type) else str(field.type)
        words = set(re.findall(r"\w+", annotation))
        self._is_number = self.name == "lr" or words <= {"float", "int"}
        kind = int if "int" in words and "float" not in words and self.name != "lr" else float
        usual = inherited.range if inherited else NOT_NEGATIVE if self.name == "lr" else Range()
        self.range: Range = Range(field.metadata.get("interval", usual.interval), kind)

    def checked(self, value: Any) -> Any:
        name = self.name
        if name == "lr" and callable(value):
            return value
        if isinstance(value, Const) and name != "lr":
            if isinstance(value.value, Hashable):
                bare = self.range.checked(name, value.value) if self._is_number else value.value
                return value if is_static(name, bare) else KeptConst(bare)
        elif self._is_number:
            return self.range.checked(name, value)
        elif is_static(name, value):
            return value
        elif isinstance(value, numbers.Real) or getattr(value, "shape", None) == ():
            return self.range.checked(name, value)
        raise ArgumentTypeError(
            f"{name} is a {type(getattr(value, 'value', value)).__name__}.",
            "A setting is one number, a boolean, a string, None or a function. Give each number a "
            "setting of its own, keep arrays in the rule's state, and join rules with Chain.",
        )

    def at(self, schedule: Callable[[Any], Any], count: Any) -> Any:
        """The value of a schedule after `count` updates."""
        return self.range.checked(f"The schedule's learning rate at step {count}", schedule(count))
