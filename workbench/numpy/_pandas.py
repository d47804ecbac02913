"""`Labelled`: the result of combining a pandas series or frame with a traced value.

Each operation runs twice. pandas runs it on placeholders with the same labels, which gives the
result's labels. Then it runs on the traced arrays, aligned by label and with pandas' treatment of
NaN. An operation that is not written here raises.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import UnsupportedAttributeError, UnsupportedError
from workbench.numpy._arguments import numpy_errors
from workbench.numpy._convert import has_traced, has_tracer, require_concrete, traced, unbox
from workbench.numpy._diagnosis import check_columns, explain_column_error
from workbench.numpy._dispatch import call_function, call_rule
from workbench.numpy._operand_types import cached_by_class, is_pandas
from workbench.numpy._operators import Operators
from workbench.numpy._traced import Array
from workbench.numpy._type_tests import is_operand_of_sparse

USE_ARRAYS = "Call .to_numpy() on the series or frame first, and continue in NumPy."


class Labels(NamedTuple):
    """The index of a series and its name, or the index and the columns of a frame."""

    axes: Sequence[Any]
    name: Any = None

    @classmethod
    def of(cls, x: Any) -> Labels:
        return x._labels if type(x) is Labelled else cls(x.axes, x.name if x.ndim == 1 else None)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    def put_on(self, array: Array) -> Any:
        """`array` with these labels: pandas' own object, unless the numbers are traced."""
        if has_tracer(array):
            return Labelled(traced(array), self)
        pandas, numbers = sys.modules["pandas"], np.array(unbox(array))
        if len(self.axes) == 1:
            return pandas.Series(numbers, *self.axes, name=self.name)
        return pandas.DataFrame(numbers, *self.axes)


@cached_by_class
def has_labels(kind: type) -> bool:
    return kind is Labelled or is_pandas(kind, "Series", "DataFrame")


def without_labels(x: Any) -> Any:
    """`x`, with arrays for the series and frames in it."""
    if type(x) in (list, tuple):
        return type(x)(map(without_labels, x))
    if type(x) is Labelled:
        return x._array
    if not has_labels(type(x)):
        return x
    array = np.asarray(x)  # That of ``frame @ traced`` holds traced numbers as objects.
    if array.dtype.kind in "OmM":
        check_columns(x)
    return traced(array) if has_traced(array) else array


def _placeholder(x: Any) -> Any:
    """Plain numbers with the shape, dtype and labels of `x`."""
    if has_labels(type(x)):
        array = without_labels(x)
        return Labels.of(x).put_on(np.ones(x.shape, array.dtype)) if has_traced(array) else x
    if not has_traced(x):
        return x
    x = traced(x)
    ones = np.ones(x.shape, x.dtype)
    return ones.item() if x.weak else ones[()] if x.is_scalar else ones


def _on_placeholders(name: str, function: Callable[..., Any], *args: Any) -> Any:
    with numpy_errors(name), np.errstate(all="ignore"):
        try:
            return function(*map(_placeholder, args))
        except (TypeError, SystemError) as error:
            explain_column_error(error)
            raise


def _labelled_like(template: Any, result: Any) -> Any:
    """`result` with the labels and the precision that pandas gave `template`, if any."""
    if isinstance(template, tuple):
        return tuple(map(_labelled_like, template, result))
    if not has_labels(type(template)):
        return result
    dtype = np.asarray(template).dtype
    if dtype.kind == "O":
        raise UnsupportedError(
            "A series or frame of objects or with pd.NA cannot be combined with a traced value.",
            "Convert it with .astype(float).",
        )
    if dtype.kind == result.dtype.kind == "f":
        result = result.astype(dtype, copy=False)
    return Labels.of(template).put_on(result)


def _reindexed(array: Array, axis: int, old: Any, new: Any) -> Array:
    """`array` with its `axis` in the order of the labels `new`, and NaN for those that it lacks."""
    if old.equals(new):
        return array
    if old.is_unique and old.nlevels == new.nlevels:
        rows = old.get_indexer(new)
        if np.all(rows >= 0):
            return np.take(array, rows, axis)
        if len(old) and array.dtype.kind != "b":
            found = (rows >= 0).reshape(-1, *[1] * (array.ndim - 1 - axis))
            return np.where(found, np.take(array, rows, axis), np.nan)
    raise UnsupportedError(
        "These operands have different labels, which cannot be aligned on traced values.",
        "Give them the same labels first, as with .align or .reindex.",
    )


def aligned(x: Any, axes: Sequence[Any]) -> Any:
    """The numbers of `x`, in the order of the last of `axes`."""
    array = without_labels(x)
    if has_labels(type(x)):
        for axis, (old, new) in enumerate(zip(x.axes, axes[-x.ndim :], strict=True)):
            array = _reindexed(array, axis, old, new)
    return array


def elementwise(
    name: str, function: Callable[..., Any], args: Sequence[Any], **options: Any
) -> Any:
    """Apply an operator or a ufunc. `options`, such as ``out=``, do not affect the labels."""
    template = _on_placeholders(name, function, *args)
    first = template[0] if isinstance(template, tuple) else template
    if not has_labels(type(first)):
        return function(*without_labels(args), **options)
    return _labelled_like(template, function(*(aligned(x, first.axes) for x in args), **options))


def by_position(name: str, function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """Apply a function that ignores labels. Its result gets those that pandas would give it."""
    return _labelled_like(_on_placeholders(name, function, *args), function(*without_labels(args)))


def matmul(x: Any, y: Any) -> Any:
    template, right = _on_placeholders("np.matmul", np.matmul, x, y), without_labels(y)
    if has_labels(type(x)) and has_labels(type(y)):
        right = _reindexed(right, 0, y.axes[0], x.axes[-1])
    return _labelled_like(template, np.matmul(without_labels(x), right))


def _keeping_nan(running: Callable[..., Array]) -> Callable[..., Array]:
    return lambda a, axis: np.where(np.isnan(a), a, running(a, axis))


#: pandas' reductions, each with NumPy's function that skips NaN as it does.
SKIPPING_NAN: dict[str, Callable[..., Array]] = {
    "sum": np.nansum, "prod": np.nanprod, "mean": np.nanmean, "median": np.nanmedian,
    "var": np.nanvar, "std": np.nanstd, "max": np.nanmax, "min": np.nanmin,
    "argmax": np.nanargmax, "argmin": np.nanargmin,
    "cumsum": _keeping_nan(np.nancumsum), "cumprod": _keeping_nan(np.nancumprod),
    "any": lambda a, axis: np.any((a != 0) & ~np.isnan(a), axis), "all": np.all,
}  # fmt: skip
#: pandas' methods that only pick and move elements.
_SELECTIONS = frozenset([
    "copy", "drop", "droplevel", "head", "rename", "repeat", "set_axis", "sort_index", "squeeze",
    "tail", "take", "to_frame", "transpose",
])  # fmt: skip


def reduction(name: str, x: Labelled, axis: Any = 0, skipna: bool = True, **ddof: int) -> Any:
    if ddof.keys() - ({"ddof"} if name in ("var", "std") else set()):
        raise UnsupportedError(f".{name} of traced pandas data cannot take {ddof}.", USE_ARRAYS)
    ddof = {"ddof": 1} | ddof if name in ("var", "std") else {}
    template = _on_placeholders(
        f"pandas.DataFrame.{name}", lambda x: getattr(x, name)(axis=axis), x
    )
    axis = int(axis in (1, "columns")) if np.ndim(template) else None
    function = SKIPPING_NAN[name] if skipna else getattr(np, name)
    return _labelled_like(template, function(x._array, axis, **ddof))


def _key(key: Any) -> Any:
    """An index with concrete numbers in place of traced ones, for pandas."""
    if type(key) is tuple:
        return tuple(map(_key, key))
    if callable(key):
        raise UnsupportedError("A function cannot index traced pandas data.", USE_ARRAYS)
    return require_concrete(key, "An index into a series or frame") if has_traced(key) else key


class _Indexer:
    """``x.loc`` or ``x.iloc``, or with no `name` the brackets of `x` itself."""

    def __init__(self, x: Labelled, name: str = "") -> None:
        self._x, self._name = x, name

    def __getitem__(self, key: Any) -> Any:
        return self._x._selected(lambda p: (getattr(p, self._name) if self._name else p)[_key(key)])

    def __setitem__(self, key: Any, new: Any) -> None:
        x = self._x
        is_mask = np.ndim(key) and np.shape(key) == x.shape and unbox(key).dtype == bool
        if np.ndim(new) or not is_mask:
            raise UnsupportedError(
                "Traced pandas data takes just one kind of write: x[mask] = number.", USE_ARRAYS
            )
        x._array = x._array.copy()
        x._array[aligned(key, x.axes)] = new


class Labelled(Operators):
    """A series or frame whose numbers are traced."""

    __slots__ = ("_array", "_labels")

    def __init__(self, array: Array, labels: Labels) -> None:
        self._array, self._labels = array, labels

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        pandas = sys.modules["pandas"]
        return pandas.Series if self.ndim == 1 else pandas.DataFrame

    def _as_operand(self) -> Array:
        return self._array

    def _selected(self, select: Callable[[Any], Any]) -> Any:
        """Let pandas select among the elements' positions, and take those elements."""
        picked = select(self._labels.put_on(np.arange(self.size).reshape(self.shape)))
        if (positions := np.asarray(picked)).dtype.kind != "i":
            raise UnsupportedError("This selection from traced pandas data has gaps.", USE_ARRAYS)
        return _labelled_like(picked, self._array.flatten()[positions[()]])

    axes = property(lambda self: list(self._labels.axes))
    index = property(lambda self: self._labels.axes[0])
    shape = property(lambda self: self._labels.shape)
    ndim = property(lambda self: len(self._labels.axes))
    size = property(lambda self: math.prod(self.shape))
    values = property(_as_operand)
    T = property(lambda self: self.transpose())
    loc = property(lambda self: _Indexer(self, "loc"))
    iloc = property(lambda self: _Indexer(self, "iloc"))

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Array:
        return self._array.astype(dtype or self._array.dtype, copy=copy)

    def astype(self, dtype: Any) -> Any:
        return self._labels.put_on(self._array.astype(dtype))

    def abs(self) -> Any:
        return self._labels.put_on(np.abs(self._array))

    def round(self, decimals: int = 0) -> Any:
        return self._labels.put_on(np.round(self._array, decimals))

    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        if np.ndim(lower) or np.ndim(upper):
            raise UnsupportedError(
                "Traced pandas data can be clipped only to numbers.",
                "Use np.maximum or np.minimum.",
            )
        return self._labels.put_on(np.clip(self._array, lower, upper))

    def isna(self) -> Any:
        return self._labels.put_on(np.isnan(self._array))

    def fillna(self, value: float) -> Any:
        if np.ndim(value) or isinstance(value, dict):
            raise UnsupportedError("Traced pandas data is filled with one number.", USE_ARRAYS)
        return self._labels.put_on(np.where(np.isnan(self._array), value, self._array))

    dot = matmul

    def __getitem__(self, key: Any) -> Any:
        if self.ndim == 2 and np.ndim(key) == 2:
            raise UnsupportedError("A frame cannot index a traced frame.", USE_ARRAYS)
        return _Indexer(self)[key]

    def __setitem__(self, key: Any, new: Any) -> None:
        _Indexer(self)[key] = new

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._array.tolist() if self.ndim == 1 else self.axes[1])

    def __contains__(self, label: Any) -> bool:
        return label in self.axes[-1]

    def __bool__(self) -> bool:
        return _on_placeholders("bool", bool, self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if has_tracer(self._array) and is_operand_of_sparse(self, sys._getframe().f_back):
            return np.empty((), object)
        return self._array.__array__(dtype, copy=True)

    def __copy__(self, memo: Any = None) -> Labelled:
        return Labelled(self._array.copy(), self._labels)

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return f"{self.__class__.__name__}({self._array!r})"

    def __getattr__(self, name: str) -> Any:
        if name in SKIPPING_NAN:
            return functools.partial(reduction, name, self)
        if name in _SELECTIONS:
            return lambda *args, **kwargs: self._selected(
                lambda positions: getattr(positions, name)(*args, **kwargs)
            )
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("name", "dtype", "dtypes", "columns", "empty"):
            return getattr(_placeholder(self), name)
        if hasattr(self.__class__, name):
            raise UnsupportedAttributeError(
                f".{name} of a {self.__class__.__name__} has no rule for traced values.",
                USE_ARRAYS,
            )
        if name in self:
            return self[name]
        raise AttributeError(f"A {self.__class__.__name__} has no attribute {name!r}.")


def boxed(x: Any) -> Any:
    """A series or frame as a `Labelled`, and anything else as it is."""
    return Labelled(traced(x), Labels.of(x)) if has_labels(type(x)) else x


def without_labels_in(options: dict[str, Any]) -> dict[str, Any]:
    return {name: without_labels(x) for name, x in options.items()}


# NumPy's functions on pandas data. As in NumPy, a few keep the labels and the rest do not.


def _through_method(name: str) -> Callable[..., Any]:
    """NumPy's reductions call pandas' methods, but with NumPy's defaults."""

    def with_ddof(a: Any, axis: Any = None, *, ddof: int = 0) -> Any:
        return reduction(name, a, axis, ddof=ddof)

    return with_ddof if name in ("var", "std") else lambda a, axis=None: reduction(name, a, axis)


def _selecting(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, *args, **kwargs: a._selected(lambda p: function(p, *args, **kwargs))


def _ignoring_labels(function: Callable[..., Any]) -> Callable[..., Any]:
    name = f"np.{function.__name__}"
    return lambda a, *args, **kwargs: by_position(name, lambda a: function(a, *args, **kwargs), [a])


def _trim_zeros(*args: Any, **kwargs: Any) -> Any:
    raise UnsupportedError("np.trim_zeros has no rule for traced pandas data.", USE_ARRAYS)


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): _through_method(name) for name in SKIPPING_NAN if name != "median"},
    np.amax: _through_method("max"),
    np.amin: _through_method("min"),
    **{f: _selecting(f) for f in (np.squeeze, np.transpose, np.rollaxis, np.flip, np.repeat)},
    **{
        f: _ignoring_labels(f)
        for f in (np.round, np.around, np.fix, np.isposinf, np.isneginf, np.ptp, np.argsort)
    },
    np.trim_zeros: _trim_zeros,
}


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    if has_labels(type(a)):
        return boxed(a).clip(low, high)
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def call_with_labels(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a NumPy function that got pandas data."""
    name = f"np.{function.__name__} of pandas data"
    if function is np.clip or function is np.linalg.matmul:
        return call_rule(name, _clip if function is np.clip else matmul, args, kwargs)
    if function in _FUNCTIONS:
        kwargs = dict(kwargs)
        first, *rest = args or [kwargs.pop("a", None)]
        if has_labels(type(first)):
            return call_rule(name, _FUNCTIONS[function], (boxed(first), *rest), kwargs)
        args = [first, *rest]
    return call_function(function, without_labels(tuple(args)), without_labels_in(kwargs))
