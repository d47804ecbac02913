"""What all rules share: checked settings, and the two parts in which a rule works.

The first part turns the settings and the count of updates into a few numbers, and the second does
the arithmetic on arrays. A compiled step holds only the second and takes the numbers as input, so
neither a new setting nor a schedule makes it trace again.
"""

from __future__ import annotations

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.core.interpreter import name_of
from workbench.numpy._traced import Array, Traced

Moments: TypeAlias = tuple[Array, ...]
Rate: TypeAlias = float | Callable[[int], float]
R = TypeVar("R", bound="Rule")


class Range(NamedTuple):
    """The values that a setting may have."""

    holds: Callable[[float], bool]
    in_words: str
    kind: type = float

    def checked(self, name: str, value: Any) -> Any:
        """A setting as a Python number, or as it is if it is traced."""
        if type(value) is Traced and not value.shape:
            return value
        if isinstance(value, np.ndarray) and not value.shape:
            value = value[()]
        if isinstance(value, bool) or not isinstance(value, float | numbers.Real):
            fix = f"Give {self.in_words}."
            if name.startswith("beta") and isinstance(value, tuple | list):
                fix += " Each beta is a setting of its own, as in beta1=0.9, beta2=0.99."
            raise ArgumentTypeError(f"{name} is {value!r}.", fix)
        if not self.holds(float(value)):
            raise ArgumentValueError(f"{name} is {value}.", f"Give {self.in_words}.")
        return self.kind(value)


NOT_NEGATIVE = Range(lambda x: 0 <= x < math.inf, "a finite number, 0 or more")
POSITIVE = Range(lambda x: 0 < x < math.inf, "a finite number above 0")
FRACTION = Range(lambda x: 0 <= x < 1, "a number in [0, 1)")
COUNT = Range(lambda x: x >= 1 and x.is_integer(), "a whole number, 1 or more", int)

#: A name means the same in every rule, since `adjust` changes it in all of a chain.
_RANGES = {
    "lr": NOT_NEGATIVE,
    "weight_decay": NOT_NEGATIVE,
    "momentum": FRACTION,
    "rho": FRACTION,
    "beta1": FRACTION,
    "beta2": FRACTION,
    "eps": POSITIVE._replace(in_words="a small number above 0"),
    "max_value": POSITIVE,
    "max_norm": POSITIVE,
    "n": COUNT,
}


def rate_at(lr: Rate, count: Any) -> Any:
    """The learning rate after `count` updates."""
    if callable(lr):
        return NOT_NEGATIVE.checked(f"The schedule's learning rate at step {count}", lr(count))
    return lr


@dataclass(frozen=True, repr=False)
class Rule:
    """The base of all rules. A rule is a tree of its settings, so they can be differentiated.

    It turns a *step* into another. The first step is the gradient, and the last is subtracted
    from the parameter.
    """

    #: How many numbers `_coefficients` gives, and how many arrays each parameter keeps.
    _n_coefficients: ClassVar[int] = 1
    _n_moments: ClassVar[int] = 0
    #: Whether a step that is not finite may come out finite, so that it must be checked itself.
    _hides_faults: ClassVar[bool] = False
    #: The moments that the step is divided by. An inf there does not show in the parameter.
    _divisors: ClassVar[tuple[int, ...]] = ()

    def __post_init__(self) -> None:
        for name, value in self._settings().items():
            if name in _RANGES and not (name == "lr" and callable(value)):
                object.__setattr__(self, name, _RANGES[name].checked(name, value))

    def __repr__(self) -> str:
        shown = (
            f"{name}={name_of(value) if callable(value) else value}"
            for name, value in self._settings().items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def _settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _adjusted(self, changes: dict[str, Any]) -> Self:
        """The rule with those of `changes` that are its own."""
        own = changes.keys() & self._settings().keys()
        return dataclasses.replace(self, **{name: changes[name] for name in own})

    def _links(self) -> tuple[Rule, ...]:
        """The single rules that a step passes through, in order."""
        return (self,)

    def _current_rate(self, count: int) -> float | None:
        """The learning rate in force after `count` updates, or None if the rule has none."""
        lr = getattr(self, "lr", None)
        return None if lr is None else float(rate_at(lr, count))

    def _coefficients(self, count: Any) -> tuple[Any, ...]:
        """The numbers that `_apply` needs for the update that follows `count` others."""
        raise NotImplementedError

    @staticmethod
    def _apply(
        coefficients: Sequence[Array], moments: Moments, value: Array, step: Array
    ) -> tuple[Array, Moments]:
        """The new step and moments."""
        raise NotImplementedError


@dataclass_transform(frozen_default=True)
def with_settings(kind: type[R]) -> type[R]:
    """Make a rule's annotated attributes its settings, and the arguments of its class."""
    construct: Any = dataclass(frozen=True, repr=False)(kind).__init__
    # Generated code is from "<string>", which an error would take for the user's line.
    ours = os.path.join(os.path.dirname(__file__), "<generated>")
    construct.__code__ = construct.__code__.replace(co_filename=ours)
    return kind


def check_rule(rule: Any, what: str = "The optimiser") -> None:
    if isinstance(rule, type) and issubclass(rule, Rule):
        raise ArgumentTypeError(
            f"{what} is the class {rule.__name__}.",
            f"Call it, as in wb.optim.{rule.__name__}(...).",
        )
    if not isinstance(rule, Rule):
        raise ArgumentTypeError(
            f"{what} is a {type(rule).__name__}.",
            "Give a rule such as wb.optim.Adam(0.001), as in wb.optim.setup(rule, ps), "
            "wb.TrainState(model, ps, st, rule) or wb.optim.Chain(rule, another).",
        )


def read_only_view(x: Any) -> Any:
    """A view of a NumPy array that cannot be written into, and anything else as it is."""
    if isinstance(x, np.ndarray):
        x = x.view()
        x.setflags(write=False)
    return x
