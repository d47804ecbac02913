"""The rules by which a gradient moves a parameter.

A rule works in two parts. The first turns its settings and the count of updates into a few
numbers, and the second does the arithmetic on arrays. A compiled step holds only the second and
takes the numbers as input, so neither a new setting nor a schedule makes it trace again.
"""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.core.source import name_of
from workbench.numpy._traced import Array, Traced
from workbench.ops import maths

Moments: TypeAlias = tuple[Array, ...]
Rate: TypeAlias = float | Callable[[int], float]
Apply: TypeAlias = Callable[[Sequence[Array], Moments, Array, Array], tuple[Array, Moments]]


def _checked(name: str, value: Any, is_good: Callable[[float], bool], good: str) -> Any:
    """A setting as a Python float, or as it is if it is traced."""
    if type(value) is Traced and not value.shape:
        return value
    if isinstance(value, np.ndarray) and not value.shape:
        value = value[()]
    if isinstance(value, bool) or not isinstance(value, float | numbers.Real):
        raise ArgumentTypeError(f"{name} is {value!r}.", f"Give {good}.")
    if not is_good(number := float(value)):
        raise ArgumentValueError(f"{name} is {number}.", f"Give {good}.")
    return number


def _checked_rate(name: str, lr: Any) -> Any:
    return _checked(name, lr, lambda x: 0 <= x < math.inf, "a finite number, 0 or more")


@dataclass(frozen=True, repr=False)
class Rule:
    """The base of all rules. A rule is a tree of its settings, so they can be differentiated."""

    lr: Rate

    def __post_init__(self) -> None:
        if not callable(self.lr):
            object.__setattr__(self, "lr", _checked_rate("lr", self.lr))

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

    def _rate(self, count: Any) -> Any:
        """The learning rate after `count` updates."""
        if callable(self.lr):
            return _checked_rate(f"The schedule's learning rate at step {count}", self.lr(count))
        return self.lr

    def _start(self, shape: tuple[int, ...], dtype: np.dtype) -> Moments:
        """The moments of a parameter that has not been updated yet."""
        return ()

    def _coefficients(self, count: Any) -> tuple[Any, ...]:
        """The numbers that `_apply` needs for the update that follows `count` others."""
        raise NotImplementedError

    @staticmethod
    def _apply(
        coefficients: Sequence[Array], moments: Moments, value: Array, gradient: Array
    ) -> tuple[Array, Moments]:
        """The new value and moments. Padding may follow the rule's own coefficients."""
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class Descent(Rule):
    """Gradient descent: ``p - lr * gradient``.

    Parameters
    ----------
    lr : float or callable
        The learning rate, or a schedule: a function from the number of updates made so far to
        the learning rate.

    Examples
    --------
    >>> state = wb.optim.setup(wb.optim.Descent(0.5), 3.0)
    >>> wb.optim.update(state, 3.0, 2.0)[1]
    2.0
    """

    lr: Rate = 0.1

    def _coefficients(self, count: Any) -> tuple[Any, ...]:
        return (self._rate(count),)

    @staticmethod
    def _apply(
        coefficients: Sequence[Array], moments: Moments, value: Array, gradient: Array
    ) -> tuple[Array, Moments]:
        rate, *_ = coefficients
        return value - rate * gradient, ()


def _root(squares: Array) -> Array:
    """A square root with slope 0 at 0, where that of np.sqrt would turn 0 * inf into NaN."""
    return Traced(maths.root(squares.value)) if type(squares) is Traced else np.sqrt(squares)


@dataclass(frozen=True, repr=False)
class Adam(Rule):
    """Adam: ``p - lr * m / (sqrt(v) + eps)``.

    `m` and `v` are running means of the gradient and of its square, corrected for their start
    at zero.

    Parameters
    ----------
    lr : float or callable
        The learning rate, or a schedule: a function from the number of updates made so far to
        the learning rate.
    beta1, beta2 : float
        How much of `m` and of `v` each update keeps.
    eps : float
        Keeps the divisor above zero.

    Examples
    --------
    The first update moves each entry by about `lr`, whatever the size of its gradient.

    >>> p = np.zeros(2)
    >>> state = wb.optim.setup(wb.optim.Adam(0.1), p)
    >>> wb.optim.update(state, p, np.array([5.0, -300.0]))[1]
    array([-0.1,  0.1])
    """

    lr: Rate = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("beta1", "beta2"):
            beta = _checked(name, getattr(self, name), lambda x: 0 <= x < 1, "a number in [0, 1)")
            object.__setattr__(self, name, beta)
        eps = _checked("eps", self.eps, lambda x: 0 < x < math.inf, "a small number above 0")
        object.__setattr__(self, "eps", eps)

    def _start(self, shape: tuple[int, ...], dtype: np.dtype) -> Moments:
        return np.zeros(shape, dtype)[()], np.zeros(shape, dtype)[()]

    def _coefficients(self, count: Any) -> tuple[Any, ...]:
        # Both corrections are folded into the rate and eps, which spares two passes over arrays.
        beta1, beta2 = self.beta1, self.beta2
        correction = (1 - beta2 ** (count + 1)) ** 0.5
        rate = self._rate(count) * correction / (1 - beta1 ** (count + 1))
        return rate, self.eps * correction, beta1, 1 - beta1, beta2, 1 - beta2

    @staticmethod
    def _apply(
        coefficients: Sequence[Array], moments: Moments, value: Array, gradient: Array
    ) -> tuple[Array, Moments]:
        rate, eps, keep1, take1, keep2, take2, *_ = coefficients
        mean = keep1 * moments[0] + take1 * gradient
        squares = keep2 * moments[1] + take2 * gradient * gradient
        return value - rate * mean / (_root(squares) + eps), (mean, squares)
