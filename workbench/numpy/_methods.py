"""The methods of a traced array: those of `np.ndarray`, and conversions to Python values."""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import numpy as np

from workbench.core.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    ConcreteValueError,
    DroppedDerivativeError,
    UnsupportedAttributeError,
    add_fix,
)
from workbench.core.interpreter import Tracer, abstract_level, check_alive, concrete, peek
from workbench.core.op import Op
from workbench.core.source import is_our_file, is_users_file
from workbench.core.values import describe, is_complex, is_inexact
from workbench.numpy._arguments import as_int, check_casting, check_supported
from workbench.numpy._diagnosis import in_object_arrays, note_conversion
from workbench.numpy._object_arrays import check_conversion
from workbench.numpy._operators import HANDLERS, Method, Operators
from workbench.numpy._type_tests import array_api_method, array_method, is_operand_of_sparse
from workbench.numpy._ufunc_rules import UFUNCS
from workbench.ops import elementwise as ew

NO_RULE = (
    "Write it with supported functions (see docs/numpy.md), or call it on plain arrays with "
    "wb.callback(function, like, x). For a derivative, put wb.custom_jvp or wb.custom_vjp around "
    "that, or make a scalar function an operator with wb.elementwise. If no derivative should "
    "flow through it, pass wb.stop_gradient(x)."
)

#: The largest traced array that may become an object array, which costs one operator per element
#: each time that it is used.
MOST_OBJECTS = 1000

#: The instructions with which a statement ends.
_ENDS = ("POP_TOP", "STORE_", "RETURN_")
_UFUNCS_BY_NAME = {ufunc.__name__: ufunc for ufunc in UFUNCS}


def _python_number(x: ArrayMethods, need: str, rounding: Op | None = None) -> Any:
    """The one element of `x`. `need` names what asks for it, for messages.

    If the caller will round it, a plan should hold for all numbers that round alike.
    """
    value = x.value
    if math.prod(value.shape) != 1:
        raise ArgumentValueError(
            f"{need} needs one number, but the array has shape {x.shape}.",
            "Reduce it first, as with np.any, np.all or np.sum, or choose with np.where.",
        )
    if rounding and value.dtype.kind == "f" and abstract_level(value):
        value = rounding(value) + 0  # The sum turns -0.0 into 0.0.
    return concrete(value, need).item()


def _refuse_if_traced(x: ArrayMethods, what: str, fix: str) -> None:
    value = x.value
    if not isinstance(value, Tracer):
        return
    check_alive(value)
    if not value.interpreter.is_abstract:
        raise DroppedDerivativeError(f"{what} would drop the derivative of a traced value.", fix)
    note_conversion(value)  # A library may catch the error, and go on.
    error = value.interpreter.unknown(what)
    add_fix(error, fix)
    raise error


_KEEP_IT_TRACED = (
    "Keep it a NumPy value: write np.sin(x) for math.sin(x), x.astype(float) for np.float64(x), "
    "f'{x:.3f}' to print it, and use "
    "`import workbench.numpy as np` to write it into an array. To drop the derivative on purpose, "
    "use wb.stop_gradient(x)."
)
_KEEP_IT_COMPLEX = (
    "Keep it a NumPy value: write x + 1j * y for complex(x, y), np.exp(z) for cmath.exp(z), and "
    "use `import workbench.numpy as np` to write it into an array."
)
_NO_SUBCLASSES = (
    "A traced array cannot become a np.matrix, a masked array or another subclass. Convert such "
    "operands with np.asarray, and write @ for a matrix product and np.where for a mask. For a "
    "plain view write x[...]."
)


def _may_be_masked(key: Any) -> bool:
    """Whether an index holds a traced mask, or indices that one selects."""
    for part in key if type(key) is tuple else (key,):
        if type(part) in (int, slice) or not isinstance(part, ArrayMethods):
            continue
        if part.subset or (isinstance(mask := part.value, Tracer) and mask.dtype.kind == "b"):
            return True
    return False


@functools.lru_cache(maxsize=256)
def _is_printed(code: CodeType, offset: int) -> bool:
    """Whether the instruction at `offset` is within a statement that calls ``print``."""
    earlier = [x for x in dis.get_instructions(code) if x.offset < offset]
    statement = itertools.takewhile(lambda x: not x.opname.startswith(_ENDS), reversed(earlier))
    return any(x.argval == "print" and x.opname != "LOAD_CONST" for x in statement)


def _one_tuple(args: tuple[Any, ...]) -> Any:
    """A method such as `reshape` takes ``(2, 3)`` as well as ``2, 3``."""
    return args[0] if len(args) == 1 else args


def _same_as(function: Any) -> Method:
    """The method that does what NumPy's `function` does."""
    return lambda *args, **kwargs: HANDLERS["dispatch_function"](function, args, kwargs)


def _is_other_form(own: np.dtype, other: Any) -> bool:
    """Whether one dtype is complex, and the other is that of its parts."""
    if isinstance(other, type) and issubclass(other, np.ndarray):
        return False
    return {own.char, np.dtype(other).char} in ({"f", "F"}, {"d", "D"})


def _part(function: Any) -> property:
    """The attribute `real` or `imag`, which can be assigned to."""
    return property(lambda self: function(self), lambda self, new: function(self).fill(new))


class ArrayMethods(Operators):
    """The base of `Traced`, which supplies `value`, `shape`, `dtype` and the other state."""

    __slots__ = ()
    __init__: Callable[..., None]
    subset: Any

    def __getitem__(self, key: Any) -> Any:
        is_masked = self.subset is not None or (type(key) is not int and _may_be_masked(key))
        return HANDLERS["getitem_by_mask" if is_masked else "getitem"](self, key)

    def __setitem__(self, key: Any, new: Any) -> None:
        is_masked = type(key) is not int and _may_be_masked(key)
        HANDLERS["setitem_by_mask" if is_masked else "setitem"](self, key, new)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        value = self.value
        if isinstance(value, Tracer) and is_operand_of_sparse(self, sys._getframe().f_back):
            return np.empty((), object)
        if not is_inexact(value) and (value.shape or dtype is not None):
            # It has no derivative to lose. So under jit it can index a plain array, by a guard.
            with contextlib.suppress(ConcreteValueError):
                value = concrete(value, "An index or operand of a plain array")
        if not isinstance(value, Tracer):
            view = None if copy else self.plain_view()
            array = np.array(value, dtype) if view is None else np.asarray(view, dtype)
        else:
            fix = (
                "Use `import workbench.numpy as np`, whose functions keep it traced, "
                "and x.astype(float) for np.float64(x). For a function of SciPy's, use "
                "`workbench.scipy`, or wb.callback where that has no rule."
            )
            if dtype is not None and dtype != np.dtype(object):
                _refuse_if_traced(self, f"Conversion to a plain {dtype} array", fix)
            if self.size > MOST_OBJECTS:
                _refuse_if_traced(self, f"Conversion of {self.size} elements to a plain array", fix)
            check_alive(value)
            check_conversion(value, sys._getframe().f_back)
            in_object_arrays.add(value.interpreter)
            note_conversion(value)
            array = np.empty(self.shape, object)
            for place in np.ndindex(self.shape):
                array[place] = self[place]
        return array if copy else self.export(array)

    @array_api_method
    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        return HANDLERS["array_namespace"](api_version, sys._getframe(1))

    device = "cpu"

    def to_device(self, device: Any, /, *, stream: Any = None) -> Any:
        HANDLERS["check_device"](device, stream)
        return self

    def __bool__(self) -> bool:
        is_staged_number = self.value.dtype.kind != "b" and abstract_level(self.value)
        truth = type(self)(ew.cast(self.value, np.dtype(bool))) if is_staged_number else self
        return bool(_python_number(truth, "`if`, `while` or bool()"))

    def __int__(self) -> int:
        return int(_python_number(self, "int()", ew.trunc))

    def __floor__(self) -> int:
        return math.floor(_python_number(self, "math.floor", ew.floor))

    def __ceil__(self) -> int:
        return math.ceil(_python_number(self, "math.ceil", ew.ceil))

    def __trunc__(self) -> int:
        return math.trunc(_python_number(self, "math.trunc", ew.trunc))

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return round(_python_number(self, "round()", ew.rint))
        rounded = np.round(self, digits)
        if not self.weak:
            return rounded
        return type(self)(rounded.value if type(rounded) is type(self) else rounded, weak=True)

    def __index__(self) -> int:
        need = "A count, size, axis or list index"
        if self.ndim or (self.dtype == bool and not self.weak):
            raise ArgumentTypeError(f"{need} cannot be {describe(self)}.", "Give a whole number.")
        number = _python_number(self, need)
        if not float(number).is_integer():
            raise ArgumentTypeError(
                f"{need} must be a whole number, but this traced value is {number}.",
                "Round it with int(x), or wrap the argument in wb.Const.",
            )
        return int(number)

    def __hash__(self) -> int:
        """Let an integer or boolean be a key of a dict or set. Under `jit` that needs a guard."""
        caller = sys._getframe(1)
        # A static argument must not be traced, and pandas would not find the label.
        is_static = isinstance(self.value, Tracer) and is_our_file(caller.f_code.co_filename)
        is_label = caller.f_globals.get("__name__", "").startswith("pandas.")
        if not self.is_scalar or is_inexact(self) or is_static or is_label:
            raise TypeError(f"unhashable type: traced {describe(self)}")
        number = concrete(self.value, "A key of a dict or set")
        self.substitute({id(self.value): number})  # The dict may outlive the trace.
        return hash(number.item())

    def __float__(self) -> float:
        if is_inexact(self.value):
            _refuse_if_traced(self, "Conversion to a Python float", _KEEP_IT_TRACED)
        return float(_python_number(self, "float()"))

    def __complex__(self) -> complex:
        if is_inexact(self.value):
            _refuse_if_traced(self, "Conversion to a Python complex", _KEEP_IT_COMPLEX)
        return complex(_python_number(self, "complex()"))

    def item(self, *place: Any) -> Any:
        if not is_inexact(self.value):
            return concrete(self.value, ".item()").item(*place)
        _refuse_if_traced(self, ".item()", _KEEP_IT_TRACED)
        return self.value.item(*place)

    def tolist(self) -> Any:
        if not isinstance(self.value, Tracer):
            return self.value.tolist()
        return [part.tolist() for part in self] if self.ndim else type(self)(self.value, weak=True)

    def __reduce__(self) -> Any:
        _refuse_if_traced(self, "Pickling", "Return the value from the transform, and save that.")
        return np.array(self.value).__reduce__()

    def __copy__(self) -> Any:
        return self if self.is_scalar else np.copy(self)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __repr__(self) -> str:
        if self.subset is not None:  # Printing must not ask for its length.
            note_conversion(self.subset.mask)
            return f"Traced({self.dtype}, selected by a mask)"
        value = self.value
        if not isinstance(value, Tracer):
            return repr(np.array(value)[()])
        note_conversion(value)
        numbers = peek(value)
        shown = describe(value) if numbers is None else np.array2string(numbers, prefix="Traced(")
        return f"Traced({shown}, in {value.interpreter.name})"

    def __str__(self) -> str:
        return self._text("", sys._getframe(1))

    def __format__(self, spec: str) -> str:
        return self._text(spec, sys._getframe(1))

    def _text(self, spec: str, caller: FrameType) -> str:
        """A whole number in text may be a key, as in ``f"layer{k}"``, unless it is just printed."""
        numbers = None if self.subset else peek(self.value)
        if numbers is None and self.is_scalar and not is_inexact(self.value):
            code = caller.f_code
            if is_users_file(code.co_filename) and not _is_printed(code, caller.f_lasti):
                with contextlib.suppress(ConcreteValueError):
                    numbers = concrete(self.value, "A number in a string")
        known = numbers is not None and numbers.shape == self.shape
        return format(numbers, spec) if known else repr(self)

    @array_method
    def __len__(self) -> int:
        if not self.ndim:
            raise ArgumentTypeError("A number has no length or items.", "Use np.atleast_1d(x).")
        return self.shape[0]

    @array_method
    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real, imag = _part(np.real), _part(np.imag)
    flat = property(lambda self: HANDLERS["Flat"](self))

    all, any, nonzero, choose = map(_same_as, (np.all, np.any, np.nonzero, np.choose))
    max, min, argmax, argmin = map(_same_as, (np.max, np.min, np.argmax, np.argmin))
    sum, prod, cumsum, cumprod = map(_same_as, (np.sum, np.prod, np.cumsum, np.cumprod))
    mean, var, std, dot, trace = map(_same_as, (np.mean, np.var, np.std, np.dot, np.trace))
    argsort, argpartition = map(_same_as, (np.argsort, np.argpartition))
    searchsorted, diagonal = map(_same_as, (np.searchsorted, np.diagonal))
    round, take, put, repeat = map(_same_as, (np.round, np.take, np.put, np.repeat))
    ravel, squeeze, swapaxes = map(_same_as, (np.ravel, np.squeeze, np.swapaxes))

    def astype(
        self,
        dtype: Any,
        order: str = "K",
        casting: str = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Any:
        check_supported("order", order, "K")
        if casting != "unsafe":
            check_casting(self.dtype, dtype, casting)
        return HANDLERS["call_function"](np.astype, (self, dtype), {"copy": copy})

    def clip(self, min: Any = None, max: Any = None, *args: Any, **options: Any) -> Any:
        return np.clip(self, min, max, *args, **options)

    def compress(self, condition: Any, *args: Any, **options: Any) -> Any:
        return np.compress(condition, self, *args, **options)

    def sort(self, axis: Any = -1, *args: Any, **options: Any) -> None:
        self[...] = np.sort(self, as_int(axis, "The axis"), *args, **options)

    def partition(self, kth: Any, axis: Any = -1, *args: Any, **options: Any) -> None:
        self[...] = np.partition(self, kth, as_int(axis, "The axis"), *args, **options)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, _one_tuple(shape), **options)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, _one_tuple(axes) if axes else None)

    def flatten(self, order: Any = "C") -> Any:
        return np.ravel(self, order).copy()

    def copy(self, order: Any = "C") -> Any:
        return type(self)(self.value) if self.is_scalar else np.copy(self, order)

    def conj(self) -> Any:
        return HANDLERS["unary_operator"](self, "conj", np.conj) if is_complex(self) else self

    conjugate = conj

    def view(self, *args: Any, **options: Any) -> Any:
        match (*args, *options.values()):
            case [dtype] if self.ndim and _is_other_form(self.dtype, dtype):
                return HANDLERS["reinterpreted"](self, np.dtype(dtype))
        return self.__getattr__("view")(*args, **options)

    def fill(self, value: Any) -> None:
        self[...] = value

    def __getattr__(self, name: str) -> Any:
        if name in ("_value", "_link") and self.subset is not None:  # It gets them when first read.
            array = self.subset.gathered()
            self._value, self._link, self.subset = array._value, array._link, None  # type: ignore[misc]
            return getattr(self, name)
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
        return lambda *args, **kwargs: HANDLERS["call_numpy"](method, (self, *args), kwargs)
