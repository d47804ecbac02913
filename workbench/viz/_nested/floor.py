"""Shows an observer the operators that reach NumPy, which no interpreter sees.

They come by two ways: an `Op` is called on plain arrays, or a rule writes ``t * partial`` of them.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from workbench.core.interpreter import Tracer, observer
from workbench.core.op import Op
from workbench.core.values import Params, Value, Values

#: What Python's arithmetic on a tracer would call.
_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide, np.negative)
_dispatch = Op.__call__
_lock = threading.Lock()
_watchers = 0


class _Heard(np.ndarray):
    """A plain value on its way through a derivative rule. It reports the arithmetic done on it."""

    original: Value = None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        operands = [plain(x) for x in inputs]
        if "out" in options:
            options["out"] = tuple(map(plain, options["out"]))

        def run() -> Value:
            return getattr(ufunc, method)(*operands, **options)

        if ufunc not in _ARITHMETIC or method != "__call__":
            return run()
        values = [np.float64(x) if type(x) in (int, float) else x for x in operands]
        return heard(_computed(ufunc.__name__, values, {}, run))


def heard(value: Any) -> Any:
    """`value` for a rule. Tracers and all else that is not a float of NumPy's stay as they are."""
    if not (type(value) is np.ndarray or isinstance(value, np.generic)) or value.dtype.kind != "f":
        return value
    view = np.asarray(value).view(_Heard)
    view.original = value
    return view


def plain(value: Any) -> Any:
    """Undo `heard`."""
    if type(value) is not _Heard:
        return value
    return np.asarray(value) if value.original is None else value.original


class WithHeardRule:
    """An operator whose forward rule reports its arithmetic."""

    def __init__(self, op: Op) -> None:
        self._op = op
        self.derivative = op.derivative and op.derivative._replace(jvp=self._jvp)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._op, name)

    def __call__(self, *operands: Value, **params: Any) -> Value:
        return self._op(*operands, **params)

    def _jvp(self, tangents: Values, *values: Value, **params: Any) -> Value:
        assert self._op.derivative is not None
        rule = self._op.derivative.jvp
        return plain(rule(list(map(heard, tangents)), *map(heard, values), **params))


def _computed(name: str, operands: Values, params: Params, run: Callable[[], Value]) -> Value:
    hear = getattr(observer.get(), "computed", None)
    return run() if hear is None else hear(name, operands, params, run)


def _watched_dispatch(op: Op, *given: Value, **params: Any) -> Value:
    operands = tuple(map(plain, given))
    if any(isinstance(operand, Tracer) for operand in operands):
        return _dispatch(op, *operands, **params)
    result = _computed(op.name, operands, params, lambda: _dispatch(op, *operands, **params))
    return heard(result) if _Heard in map(type, given) else result


@contextlib.contextmanager
def watching_numpy() -> Iterator[None]:
    """Wrap the dispatch of operators for this long, so that it costs nothing at other times."""
    global _watchers
    try:
        with _lock:
            _watchers += 1
            Op.__call__ = _watched_dispatch  # type: ignore[method-assign, assignment]
        yield
    finally:
        with _lock:
            _watchers -= 1
            if not _watchers:
                Op.__call__ = _dispatch  # type: ignore[method-assign]
