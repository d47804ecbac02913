"""The usual schedules: functions from the number of updates made so far to a learning rate."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.interpreter import name_of
from workbench.numpy._traced import Traced
from workbench.optim.settings import COUNT, NOT_NEGATIVE, Range, Rate

_FACTOR = Range("(0, 1]")


class Schedule:
    """A formula with its settings. Unlike a closure it can be printed, compared and pickled.

    It is a leaf, as a number is, so that one can take the other's place in a saved state. The
    formulas do not branch, since a count or a setting may be traced.
    """

    def __init__(self, name: str, formula: Callable[..., Any], **settings: Any) -> None:
        self._formula, self._settings = formula, settings
        shown = (f"{key}={name_of(x) if callable(x) else x}" for key, x in settings.items())
        self.__name__ = f"{name}({', '.join(shown)})"

    def __call__(self, count: Any) -> Any:
        rate = self._formula(count, **self._settings)
        return float(rate) if isinstance(rate, np.generic) else rate

    def __repr__(self) -> str:
        return self.__name__

    def _key(self) -> tuple[Any, ...]:
        return self._formula, *(
            (id(x),) if type(x) is Traced else x for x in self._settings.values()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._formula)


def _cosine(count: Any, lr: Any, steps: Any, end: Any) -> Any:
    return end + (lr - end) * (1 + np.cos(np.pi * np.minimum(count / steps, 1))) / 2


def _exponential(count: Any, lr: Any, factor: Any, every: Any) -> Any:
    return lr * factor ** (count / every)


def _stepwise(count: Any, lr: Any, factor: Any, every: Any) -> Any:
    return lr * factor ** (count // every)


def _warmup(count: Any, lr: Rate, steps: Any) -> Any:
    rate = lr((count > steps) * (count - steps)) if callable(lr) else lr
    return np.minimum(count / steps, 1) * rate


def cosine_decay(lr: float, steps: int, end: float = 0.0) -> Callable[[int], float]:
    """Fall from `lr` to `end` along half a cosine in `steps` updates, and then stay at `end`.

    Examples
    --------
    >>> schedule = wb.optim.cosine_decay(1.0, steps=100)
    >>> [schedule(count) for count in (0, 50, 100, 150)]
    [1.0, 0.5, 0.0, 0.0]
    """
    lr, end = NOT_NEGATIVE.checked("lr", lr), NOT_NEGATIVE.checked("end", end)
    return Schedule("cosine_decay", _cosine, lr=lr, steps=COUNT.checked("steps", steps), end=end)


def _by_factor(
    name: str, formula: Callable[..., Any], lr: Any, factor: Any, every: Any
) -> Schedule:
    lr, factor = NOT_NEGATIVE.checked("lr", lr), _FACTOR.checked("factor", factor)
    return Schedule(name, formula, lr=lr, factor=factor, every=COUNT.checked("every", every))


def exponential_decay(lr: float, factor: float, every: int = 1) -> Callable[[int], float]:
    """Fall smoothly from `lr`, by `factor` in the course of `every` updates.

    Examples
    --------
    >>> schedule = wb.optim.exponential_decay(1.0, factor=0.25, every=10)
    >>> [schedule(count) for count in (0, 5, 10)]
    [1.0, 0.5, 0.25]
    """
    return _by_factor("exponential_decay", _exponential, lr, factor, every)


def step_decay(lr: float, factor: float, every: int) -> Callable[[int], float]:
    """Start at `lr`, and multiply by `factor` each time that `every` updates have been made.

    Examples
    --------
    >>> schedule = wb.optim.step_decay(1.0, factor=0.25, every=10)
    >>> [schedule(count) for count in (0, 9, 10)]
    [1.0, 1.0, 0.25]
    """
    return _by_factor("step_decay", _stepwise, lr, factor, every)


def warmup(lr: Rate, steps: int) -> Callable[[int], float]:
    """Rise from 0 in a straight line for `steps` updates, and then go on with `lr`.

    Parameters
    ----------
    lr : float or callable
        A schedule here starts from its own count 0 when the rise ends.
    steps : int

    Examples
    --------
    >>> schedule = wb.optim.warmup(wb.optim.cosine_decay(1.0, steps=100), steps=10)
    >>> [schedule(count) for count in (0, 5, 10, 60)]
    [0.0, 0.5, 1.0, 0.5]
    """
    lr = lr if callable(lr) else NOT_NEGATIVE.checked("lr", lr)
    return Schedule("warmup", _warmup, lr=lr, steps=COUNT.checked("steps", steps))
