"""Settings that belong to the running thread or task."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from workbench.core.errors import ArgumentTypeError
from workbench.core.tracebacks import full_tracebacks


class Settings(NamedTuple):
    strong_zero: bool = False
    nested_switch: bool = True


settings: ContextVar[Settings] = ContextVar("settings", default=Settings())  # noqa: B039
_NAMES = (*Settings._fields, "full_tracebacks")


@contextlib.contextmanager
def config(**changes: bool) -> Iterator[None]:
    """Change settings inside a `with` block, for this thread or task alone.

    Parameters
    ----------
    strong_zero : bool
        Whether a zero factor in the chain rule wins over inf and NaN. It is off by default,
        since it also makes ``np.sqrt(x) ** 2`` flat at 0.
    nested_switch : bool
        Whether reverse mode, where it meets a call of `gradient` or `jacobian`, goes through it
        by forward mode over the gradient. It is on by default, and changes results by rounding.
    full_tracebacks : bool
        Whether an error's traceback keeps Workbench's own frames. By default it has just yours.

    Examples
    --------
    >>> def f(x):
    ...     return np.sum(1 / (1 + np.exp(-x)))
    >>> with wb.config(strong_zero=True), np.errstate(all="ignore"):
    ...     wb.grad(f)(np.array([-800.0, 0.0])) + 0
    array([0.  , 0.25])
    """
    for name, value in changes.items():
        if name not in _NAMES:
            known = ", ".join(_NAMES)
            raise ArgumentTypeError(f"config has no setting {name!r}.", f"Use one of: {known}.")
        if not isinstance(value, bool):
            raise ArgumentTypeError(f"config got {name}={value!r}.", "Use True or False.")
    before, was_full = settings.get(), full_tracebacks.get()
    try:
        full_tracebacks.set(changes.pop("full_tracebacks", was_full))
        settings.set(before._replace(**changes))
        yield
    finally:
        settings.set(before)
        full_tracebacks.set(was_full)
