"""Our errors. Each says what happened, at which line of the user's code, and what to write."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from workbench.core.source import Source, user_source


class WorkbenchError(Exception):
    """The base of every error that Workbench raises.

    Each one is also the fitting built-in error, such as a `TypeError` or a `ValueError`.

    Examples
    --------
    >>> try:
    ...     wb.grad(np.sin)(np.ones(3))
    ... except wb.WorkbenchError as error:
    ...     print(str(error).splitlines()[0])
    grad needs a scalar, but sin returned float64[3].
    """

    def __init__(self, what: str, fix: str = "", source: Source | None = None) -> None:
        self._what, self._fix, self._source = what, fix, source or user_source()
        super().__init__(self._message())

    def _message(self) -> str:
        lines = [self._what]
        if self._source is not None:
            lines.append(f"  {self._source}")
            if self._source.text:
                lines.append(f"    {self._source.text}")
        return "\n".join([*lines, self._fix] if self._fix else lines)

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling must not look for the user's line again.
        return _restore, (type(self), self.args), self.__dict__


def _restore(kind: type[WorkbenchError], args: tuple[Any, ...]) -> WorkbenchError:
    error = kind.__new__(kind)
    error.args = args
    return error


def add_fix(error: WorkbenchError, fix: str) -> None:
    """Add one more way out to an error's message, from a caller that knows of it."""
    error._fix = f"{error._fix}\n{fix}".strip()
    error.args = (error._message(),)


def restate(error: WorkbenchError, fix: str, source: Source | None) -> None:
    """Give an error another fix and line, from a caller that knows better."""
    error._fix, error._source = fix, source
    error.args = (error._message(),)


def install_hint(extra: str) -> str:
    # The package is in no registry, where its name could fetch someone else's.
    return f'Install the {extra} extra. In a clone of Workbench: pip install ".[{extra}]"'


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Give a warning that points at the user's line, however deep the call that gives it.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always")
    ...     wb.extend.warn("Each batch goes to one worker.")
    >>> caught[0].message
    UserWarning('Each batch goes to one worker.')
    """
    file, line, _ = user_source() or ("workbench", 0, "")
    warnings.warn_explicit(message, category, file, line)


class ArgumentTypeError(WorkbenchError, TypeError):
    """A value is of a kind that cannot be used here."""


class ArgumentValueError(WorkbenchError, ValueError):
    """A value is of the right kind, but cannot be used here."""


class ShapeError(WorkbenchError, ValueError):
    """Shapes or tree structures do not fit together."""


class AxisError(WorkbenchError, ValueError, IndexError):
    """An array has no such axis. Like NumPy's, it is both built-in errors."""


class IndexingError(WorkbenchError, IndexError):
    """An index is out of range, or is no index."""


class NonScalarError(WorkbenchError, TypeError, ValueError):
    """A gradient was asked of something other than one number."""


class UnsupportedError(WorkbenchError, TypeError):
    """A NumPy function, argument or dtype has no rule.

    An extension raises it for what it cannot translate.

    Parameters
    ----------
    what : str
        What happened.
    fix : str
        What to write instead.
    source : Source, optional
        The user's line, such as a node's ``.source``. By default the one that is running.

    Examples
    --------
    >>> error = wb.extend.UnsupportedError("erf has no translation.", "Use np.tanh.")
    >>> isinstance(error, wb.WorkbenchError), isinstance(error, TypeError)
    (True, True)
    """


class UnsupportedAttributeError(UnsupportedError, AttributeError):
    """An array method or attribute has no rule."""


class ConcreteValueError(WorkbenchError, TypeError):
    """Python needs a value that is staged or batched."""


class DroppedDerivativeError(WorkbenchError, TypeError):
    """A conversion would lose the derivative that a value carries."""


class EscapedValueError(WorkbenchError, ValueError):
    """A traced value was used after its transform had returned."""


class ViewWriteError(WorkbenchError, ValueError):
    """A write through a view cannot be followed."""


class ModeError(WorkbenchError, TypeError):
    """A custom rule cannot serve the mode that was asked for."""


class TooLargeError(WorkbenchError, ValueError, MemoryError):
    """A dense result cannot fit in memory."""


class MissingError(WorkbenchError, KeyError, ValueError):
    """A look-up found nothing."""

    __str__ = Exception.__str__  # KeyError's would put the message in quotes.


class GradientCheckError(WorkbenchError, ValueError, AssertionError):
    """A derivative disagrees with finite differences."""


class MatrixError(WorkbenchError, np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or its factorisation did not converge."""


class NotAnArrayError(ArgumentTypeError, AttributeError):
    """An array's attribute was asked of something else."""
