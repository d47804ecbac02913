"""Python's operators and NumPy's protocols, which traced arrays and traced pandas data share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Method = Callable[..., Any]
F = TypeVar("F", bound=Method)

#: The functions that do the methods' work, by name. They make traced arrays, so their modules
#: import these classes and cannot be imported here. Each registers itself with `@handler`.
HANDLERS: dict[str, Method] = {}


def handler(function: F) -> F:
    HANDLERS[function.__name__] = function
    return function


def _unary(name: str, ufunc: np.ufunc) -> Method:
    return lambda self: HANDLERS["unary_operator"](self, name, ufunc)


def _binary(name: str, ufunc: np.ufunc, reflected: bool = False) -> Method:
    return lambda self, other: HANDLERS["binary_operator"](self, other, name, ufunc, reflected)


def _arithmetic(name: str, ufunc: np.ufunc) -> tuple[Method, Method, Method]:
    """The plain, reflected and in-place methods of an operator."""
    plain = f"__{name}__"

    def in_place(self: Any, other: Any) -> Any:
        return HANDLERS["store_in_place"](self, other, getattr(self, plain)(other))

    return _binary(name, ufunc), _binary(name, ufunc, reflected=True), in_place


class Operators:
    """The base of `Traced` and `Labelled`. Each operator stands for the ufunc beside it."""

    __slots__ = ()
    __array_priority__ = __pandas_priority__ = 5000  # so that `series * x` comes here

    __add__, __radd__, __iadd__ = _arithmetic("add", np.add)
    __sub__, __rsub__, __isub__ = _arithmetic("sub", np.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic("mul", np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("truediv", np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floordiv", np.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic("mod", np.remainder)
    __pow__, __rpow__, __ipow__ = _arithmetic("pow", np.power)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic("matmul", np.matmul)
    __and__, __rand__, __iand__ = _arithmetic("and", np.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic("or", np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic("xor", np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("lshift", np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic("rshift", np.right_shift)
    __lt__, __le__ = _binary("lt", np.less), _binary("le", np.less_equal)
    __gt__, __ge__ = _binary("gt", np.greater), _binary("ge", np.greater_equal)
    __eq__, __ne__ = _binary("eq", np.equal), _binary("ne", np.not_equal)
    __neg__, __pos__ = _unary("neg", np.negative), _unary("pos", np.positive)
    __abs__, __invert__ = _unary("abs", np.absolute), _unary("invert", np.invert)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return HANDLERS["dispatch_ufunc"](ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return HANDLERS["dispatch_function"](function, args, kwargs)
