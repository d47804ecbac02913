"""A value that raises on any use, for an array whose correct contents cannot be known."""

from __future__ import annotations

from collections.abc import Callable

from workbench.core.errors import WorkbenchError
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
