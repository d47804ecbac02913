"""A value that raises on any use, for an array whose correct contents cannot be known."""

from __future__ import annotations

from collections.abc import Callable

from workbench.core.errors import ViewWriteError, WorkbenchError
from workbench.core.interpreter import Interpreter, Tracer
from workbench.core.values import Value


class _Closed(Interpreter):
    mode = "closed"

    def __init__(self, refusal: Callable[[], WorkbenchError]) -> None:
        super().__init__("no transform", None)
        self.closed, self._refusal = True, refusal

    def escaped(self) -> WorkbenchError:
        return self._refusal()


class Unusable(Tracer):
    """Has the shape and dtype of `like`. Any operator on it raises ``refusal()``."""

    def __init__(self, like: Value, refusal: Callable[[], WorkbenchError]) -> None:
        self.shape, self.dtype, self.interpreter = like.shape, like.dtype, _Closed(refusal)


def _undetermined_error() -> WorkbenchError:
    return ViewWriteError(
        "This array may share memory with one that was written into: they are related by "
        "reshape or ravel, where NumPy decides between view and copy by the memory layout.",
        "Call .copy() on the array before you write into it.",
    )


class Undetermined(Unusable):
    """Replaces a value that a write changed only if NumPy made a view, and not a copy."""

    def __init__(self, like: Value) -> None:
        super().__init__(like, _undetermined_error)
