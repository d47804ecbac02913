"""Gives `Traced` the manners of an array: NumPy's protocols, operators, methods and conversions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from workbench.core.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    DroppedDerivativeError,
    UnsupportedAttributeError,
    add_fix,
)
from workbench.core.interpreter import Tracer, check_alive, concrete, peek
from workbench.core.values import describe
from workbench.numpy._convert import as_int, check_casting, only, traced, unbox
from workbench.numpy._diagnosis import in_object_arrays
from workbench.numpy._dispatch import NO_RULE, call_function, call_numpy
from workbench.numpy._indexing import getitem, setitem
from workbench.numpy._pandas import Labelled, elementwise, in_place_with_labels
from workbench.numpy._protocols import (
    binary_operator,
    in_place_operator,
    serve_function,
    serve_ufunc,
)
from workbench.numpy._traced import Array, Traced
from workbench.numpy._type_tests import array_method
from workbench.numpy._ufunc_rules import UFUNCS
from workbench.numpy._ufuncs import apply_operator, array_ufunc_method, with_fast_path

#: An object array costs one operator for each element, each time that it is used.
MOST_OBJECTS = 1000

_ARITHMETIC = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "lshift": np.left_shift, "rshift": np.right_shift,
}  # fmt: skip
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_COMPARISONS = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "eq": np.equal, "ne": np.not_equal,
}  # fmt: skip
#: Methods that do what NumPy's function of the same name does.
_LIKE_FUNCTIONS = (
    "all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "clip", "cumprod",
    "cumsum", "diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "put", "ravel", "repeat",
    "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace", "var",
)  # fmt: skip
_UFUNCS_BY_NAME = {ufunc.__name__: ufunc for ufunc in UFUNCS}
_equal, _not_equal = (binary_operator(name, _COMPARISONS[name]) for name in ("eq", "ne"))


def _number(x: Traced, need: str) -> Any:
    value = concrete(x.value, need)
    if value.size != 1:
        raise ArgumentValueError(
            f"{need} needs one number, but the array has shape {x.shape}.",
            "Reduce it first, as with np.any, np.all or np.sum, or choose with np.where.",
        )
    return value.item()


def _refuse_if_traced(x: Traced, what: str, fix: str) -> None:
    value = x.value
    if not isinstance(value, Tracer):
        return
    check_alive(value)
    if not value.interpreter.is_abstract:
        raise DroppedDerivativeError(f"{what} would drop the derivative of a traced value.", fix)
    error = value.interpreter.unknown(what)
    add_fix(error, fix)
    raise error


_KEEP_IT_TRACED = (
    "Keep it a NumPy value: write np.sin(x) for math.sin(x), x.astype(float) for np.float64(x), "
    "f'{x:.3f}' to print it, and use "
    "`import workbench.numpy as np` to write it into an array. To drop the derivative on purpose, "
    "use wb.stop_gradient(x)."
)
_NO_SUBCLASSES = (
    "A traced array cannot become a np.matrix, a masked array or another subclass. Convert such "
    "operands with np.asarray, and write @ for a matrix product and np.where for a mask. For a "
    "plain view write x[...]."
)


def _one_tuple(args: tuple[Any, ...]) -> Any:
    """Methods take ``(2, 3)`` as well as ``2, 3``."""
    return args[0] if len(args) == 1 else args


class _Flat:
    """What ``x.flat`` gives: the elements in C order, to read and to write."""

    def __init__(self, base: Array) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Array]:
        return (self.base[place] for place in np.ndindex(self.base.shape))

    def __getitem__(self, key: Any) -> Array:
        return self.base.flatten()[key]

    def __setitem__(self, key: Any, new: Array) -> None:
        flat = self.base.flatten()
        shape = np.shape(flat[key])
        flat[key] = np.resize(traced(new), shape) if shape else new  # NumPy repeats the values.
        self.base[...] = flat.reshape(self.base.shape)


class _Methods:
    """Everything in this class is copied onto `Traced`."""

    __array_priority__ = __pandas_priority__ = 5000  # so that `series * x` comes here
    __hash__ = None  # type: ignore[assignment]
    __getitem__ = getitem
    __setitem__ = setitem
    __array_ufunc__ = array_ufunc_method(serve_ufunc)

    def __array_function__(self: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return serve_function(function, args, kwargs)

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        value = self.value
        if not isinstance(value, Tracer):
            array = np.array(value, dtype)
        else:
            fix = (
                "Use `import workbench.numpy as np`, whose functions keep it traced, "
                "and x.astype(float) for np.float64(x)."
            )
            if dtype is not None and dtype != np.dtype(object):
                _refuse_if_traced(self, f"Conversion to a plain {dtype} array", fix)
            if self.size > MOST_OBJECTS:
                _refuse_if_traced(self, f"Conversion of {self.size} elements to a plain array", fix)
            check_alive(value)
            in_object_arrays.add(value.interpreter)
            array = np.empty(self.shape, object)
            for place in np.ndindex(self.shape):
                array[place] = self[place]
        return array if copy else self.lend(array)

    def __bool__(self: Any) -> bool:
        return bool(_number(self, "`if`, `while` or bool()"))

    def __int__(self: Any) -> int:
        return int(_number(self, "int()"))

    def __floor__(self: Any) -> int:
        return math.floor(_number(self, "math.floor"))

    def __ceil__(self: Any) -> int:
        return math.ceil(_number(self, "math.ceil"))

    def __trunc__(self: Any) -> int:
        return math.trunc(_number(self, "math.trunc"))

    def __round__(self: Any, digits: int | None = None) -> Any:
        if digits is None:
            return round(_number(self, "round()"))
        rounded = np.round(self, digits)
        return Traced(unbox(rounded), weak=True) if self.weak else rounded

    def __index__(self: Any) -> int:
        need = "A count, size, axis or list index"
        if self.ndim or (self.dtype == bool and not self.weak):
            raise ArgumentTypeError(f"{need} cannot be {describe(self)}.", "Give a whole number.")
        number = _number(self, need)
        if not float(number).is_integer():
            raise ArgumentTypeError(
                f"{need} must be a whole number, but this traced value is {number}.",
                "Round it with int(x), or wrap the argument in wb.Const.",
            )
        return int(number)

    def __float__(self: Any) -> float:
        _refuse_if_traced(self, "Conversion to a Python float", _KEEP_IT_TRACED)
        return float(_number(self, "float()"))

    def item(self: Any, *place: Any) -> Any:
        _refuse_if_traced(self, ".item()", _KEEP_IT_TRACED)
        return self.value.item(*place)

    def tolist(self: Any) -> Any:
        if not isinstance(self.value, Tracer):
            return self.value.tolist()
        return [part.tolist() for part in self] if self.ndim else Traced(self.value, weak=True)

    def __reduce__(self: Any) -> Any:
        _refuse_if_traced(self, "Pickling", "Return the value from the transform, and save that.")
        return np.array(self.value).__reduce__()

    def __copy__(self: Any) -> Array:
        return self if self.is_scalar else np.copy(self)

    def __deepcopy__(self: Any, memo: Any) -> Array:
        return self.__copy__()

    def __repr__(self: Any) -> str:
        value = self.value
        if not isinstance(value, Tracer):
            return repr(np.array(value)[()])
        numbers = peek(value)
        shown = describe(value) if numbers is None else np.array2string(numbers, prefix="Traced(")
        return f"Traced({shown}, in {value.interpreter.name})"

    def __str__(self: Any) -> str:
        return format(self, "")

    def __format__(self: Any, spec: str) -> str:
        numbers = peek(self.value)
        known = numbers is not None and numbers.shape == self.shape
        return format(numbers, spec) if known else repr(self)

    @array_method
    def __len__(self: Any) -> int:
        if not self.ndim:
            raise ArgumentTypeError("A number has no length or items.", "Use np.atleast_1d(x).")
        return self.shape[0]

    @array_method
    def __iter__(self: Any) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __contains__(self: Any, item: Any) -> bool:
        return bool(np.any(self == item))

    def __eq__(self: Any, other: Any) -> Any:
        return False if other is None or isinstance(other, str) else _equal(self, other)

    def __ne__(self: Any, other: Any) -> Any:
        return True if other is None or isinstance(other, str) else _not_equal(self, other)

    def __divmod__(self: Any, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> Any:
        return other // self, other % self

    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real = property(lambda self: self)
    imag = property(lambda self: np.imag(self))
    flat = property(_Flat)

    def astype(
        self: Any,
        dtype: Any,
        order: str = "K",
        casting: str = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Array:
        only("order", order, "K")
        if casting != "unsafe":
            check_casting(self.dtype, dtype, casting)
        return call_function(np.astype, (self, dtype), {"copy": copy})

    def compress(self: Any, condition: Array, *args: Any, **options: Any) -> Array:
        return np.compress(condition, self, *args, **options)

    def sort(self: Any, axis: Any = -1, *args: Any, **options: Any) -> None:
        self[...] = np.sort(self, as_int(axis, "The axis"), *args, **options)

    def partition(self: Any, kth: Any, axis: Any = -1, *args: Any, **options: Any) -> None:
        self[...] = np.partition(self, kth, as_int(axis, "The axis"), *args, **options)

    def reshape(self: Any, *shape: Any, **options: Any) -> Array:
        return np.reshape(self, _one_tuple(shape), **options)

    def transpose(self: Any, *axes: Any) -> Array:
        return np.transpose(self, _one_tuple(axes) if axes else None)

    def flatten(self: Any, order: Any = "C") -> Array:
        return np.ravel(self, order).copy()

    def copy(self: Any, order: Any = "C") -> Array:
        return Traced(self.value) if self.is_scalar else np.copy(self, order)

    def conj(self: Any) -> Array:
        return self

    conjugate = conj

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def __getattr__(self: Any, name: str) -> Any:
        if name in _UFUNCS_BY_NAME and not self.ndim:
            # On an object array, np.sin calls each element's method `sin`.
            return lambda *others: _UFUNCS_BY_NAME[name](self, *others)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"A traced array has no attribute {name!r}.")
        if isinstance(self.value, Tracer):
            fix = _NO_SUBCLASSES if name == "view" else NO_RULE
            raise UnsupportedAttributeError(f".{name} has no rule for traced values.", fix)
        if not callable(method := getattr(np.ndarray, name)):
            return getattr(np.asarray(self), name)
        return lambda *args, **kwargs: call_numpy(method, (self, *args), kwargs)


def _unary(ufunc: np.ufunc) -> Callable[..., Array]:
    return lambda self: apply_operator(ufunc, (self,))


def _like_function(function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: serve_function(function, args, kwargs)


def _labelled_unary(name: str) -> Callable[..., Any]:
    return lambda self: elementwise(f"operator.{name}", getattr(operator, name), [self])


def _binary_operators() -> dict[str, Callable[..., Any]]:
    """The operators that `Traced` and `Labelled` share."""
    methods = {f"__{name}__": binary_operator(name, f) for name, f in _COMPARISONS.items()}
    for name, ufunc in _ARITHMETIC.items():
        methods[f"__{name}__"] = binary_operator(name, ufunc)
        methods[f"__r{name}__"] = binary_operator(name, ufunc, reflected=True)
    return methods


def install() -> None:
    own = ("__module__", "__doc__", "__dict__", "__weakref__", "__annotations__")
    members: dict[str, Any] = _binary_operators()
    members |= {name: member for name, member in vars(_Methods).items() if name not in own}
    members |= {name: _like_function(getattr(np, name)) for name in _LIKE_FUNCTIONS}
    members |= {f"__{name}__": _unary(ufunc) for name, ufunc in _UNARY.items()}
    labelled = _binary_operators() | {f"__{name}__": _labelled_unary(name) for name in _UNARY}
    for name, ufunc in _ARITHMETIC.items():
        forward, reflected, in_place = f"__{name}__", f"__r{name}__", f"__i{name}__"
        members[forward] = with_fast_path(members[forward], ufunc)
        members[reflected] = with_fast_path(members[reflected], ufunc, reflected=True)
        members[in_place] = in_place_operator(members[forward])
        labelled[in_place] = in_place_with_labels(labelled[forward])
    for name in ("__array_ufunc__", "__array_function__", "__divmod__", "__rdivmod__"):
        labelled[name] = members[name]
    for kind, table in ((Traced, members), (Labelled, labelled)):
        for name, member in table.items():
            setattr(kind, name, member)
