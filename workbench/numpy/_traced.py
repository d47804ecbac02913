"""`Traced`, the array that user code holds inside a transform.

NumPy's arrays are mutable, and operators work on immutable values. So a `Traced` is a box that
holds one value, usually a tracer, and a write puts a new value in the box. What a tape has kept
therefore never changes.

A view, such as ``x[1:]``, is a box with a link to its parent. It is read again from the parent when
that has changed, and a write to it is applied to the parent.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from workbench.core.errors import ViewWriteError
from workbench.core.interpreter import (
    OPS,
    Interpreter,
    Tracer,
    capturing,
    dispatch,
    inside_transform,
    next_number,
    running,
)
from workbench.core.op import Op
from workbench.core.ownership import replacing
from workbench.core.values import Shape, Spec, Value, is_inexact
from workbench.numpy._discrete import Discrete
from workbench.numpy._exponents import traced_as_exponent
from workbench.numpy._methods import ArrayMethods
from workbench.numpy._operators import HANDLERS, Method, Operators
from workbench.numpy._type_tests import HidesMethods, apparent_class, check_has
from workbench.numpy._unusable import Undetermined
from workbench.numpy._windows import Window

Array: TypeAlias = Any  # a Traced, or anything that NumPy takes for an array
_SINGLE, _DOUBLE = map(np.dtype, "fd")


@dataclass(slots=True)
class _ViewLink:
    """How a view is computed from its parent, and how a write to it changes the parent."""

    parent: Traced
    root: Traced
    #: Gives the view's value from the parent's. None if NumPy might have made a copy instead.
    read: Callable[[Value], Value] | None
    #: Gives the parent's new value from its old one and the view's new one. None if read-only.
    write: Callable[[Value, Value], Value] | None
    #: The root's version when the view was last up to date.
    version: int
    #: Where it lies in the root, if it comes from slices and transposes alone.
    window: Window | None = None
    #: For a row ``x[i]``, the code and the offset of the instruction that indexed it.
    indexed_at: tuple[CodeType, int] | None = None


def _fast(op: Op, general: Method, reflected: bool = False) -> Method:
    """Give the operator method `general` a shortcut for the common case: floats of one dtype."""

    def arithmetic(self: Traced, other: Array) -> Array:
        kind = type(other)
        if self.subset is not None or (kind is Traced and other.subset is not None):
            return general(self, other)
        x, weak = self._value if self._link is None else self.value, self.weak
        dtype = x.dtype
        if self.square or self.was_int or not (dtype is _DOUBLE or (dtype is _SINGLE and not weak)):
            return general(self, other)
        if kind is float or (kind is int and abs(other) < 2**63):
            y = dtype.type(other)
        elif kind is Traced and (y := other.value).dtype is dtype:
            weak = weak and other.weak
        elif kind is np.ndarray and other.dtype is dtype:
            y, weak = other, False
        else:
            return general(self, other)
        result = dispatch(op, (y, x) if reflected else (x, y), {})
        return Traced(result, weak) if isinstance(result, Tracer) else box(result, weak)

    return arithmetic


def _fast_pair(ufunc: np.ufunc, plain: Method, reflected: Method) -> tuple[Method, Method]:
    op = OPS[ufunc.__name__]
    return _fast(op, plain), _fast(op, reflected, reflected=True)


@traced_as_exponent
class Traced(ArrayMethods, metaclass=HidesMethods):
    """A NumPy array or number, as a function sees it under a transform."""

    __slots__ = (
        "_born", "_link", "_value", "_version", "c_order", "is_scalar", "square", "subset",
        "was_int", "weak",
    )  # fmt: skip
    __class__ = property(apparent_class)  # type: ignore[assignment]

    def __init__(self, value: Value, weak: bool = False) -> None:
        # `_born` is numbered like levels, so it tells inside which transforms the array was made.
        self._value, self._born, shape = value, next_number(), value.shape
        self._link: _ViewLink | None = None
        self._version = 0  # It counts the writes.
        #: Whether it stands for a Python number, which takes the other operand's dtype.
        self.weak = weak
        #: Whether it stands for a Python integer, but is a float so that it can be differentiated.
        self.was_int = False
        #: Whether it is immutable like a NumPy scalar, as opposed to an array, even a 0-d one.
        self.is_scalar = not shape
        #: Whether NumPy would certainly hold it in C order, so that a reshape is a view.
        self.c_order = len(shape) <= 1
        #: For a norm or absolute value: that value, and a function that computes its square.
        self.square: tuple[Value, Callable[[], Array]] | None = None
        #: For ``x[mask]``, until its length is needed: what stands for its value. See `_subsets`.
        self.subset: Any = None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """NumPy calls this for ``np.sin(x)``. The work is done in `_ufuncs.call_ufunc`."""
        is_plain = not kwargs and PLAIN_TYPES.issuperset(map(type, args))
        return HANDLERS["call_ufunc" if is_plain else "dispatch_ufunc"](ufunc, method, args, kwargs)

    __add__, __radd__ = _fast_pair(np.add, Operators.__add__, Operators.__radd__)
    __sub__, __rsub__ = _fast_pair(np.subtract, Operators.__sub__, Operators.__rsub__)
    __mul__, __rmul__ = _fast_pair(np.multiply, Operators.__mul__, Operators.__rmul__)
    __truediv__, __rtruediv__ = _fast_pair(np.divide, Operators.__truediv__, Operators.__rtruediv__)
    __matmul__, __rmatmul__ = _fast_pair(np.matmul, Operators.__matmul__, Operators.__rmatmul__)

    @property
    def value(self) -> Value:
        """The current value. A view is first brought up to date with its root."""
        link = self._link
        if link is not None and link.root._version != link.version:
            self._refresh()
        return self._value

    @property
    def shape(self) -> Shape:
        if self.weak:
            check_has(self, "shape")
        return self._value.shape

    @property
    def dtype(self) -> Any:
        if self.weak:
            check_has(self, "dtype")
        return (self.subset or self._value).dtype

    @property
    def ndim(self) -> int:
        if self.weak:
            check_has(self, "ndim")
        return len(self._value.shape) if self.subset is None else self.subset.ndim

    @property
    def root(self) -> Traced:
        """The array that owns the memory: this one, or that of which it is a view."""
        return self._link.root if self._link else self

    @property
    def window(self) -> Window | None:
        """Where it lies in its root, if a `Window` can say that."""
        return self._link.window if self._link else Window.whole(self._value.shape)

    def view_of(
        self,
        value: Value,
        read: Callable[[Value], Value] | None,
        write: Callable[[Value, Value], Value] | None,
        window: Window | None = None,
    ) -> Traced:
        """Make a view of this array. `value` is what `read` gives for the current contents."""
        view = Traced(value)
        view.is_scalar = False
        if not self.is_scalar:
            root = self.root
            view._link = _ViewLink(self, root, read, write, root._version, window)
            view.c_order = False
        return view

    def note_indexing(self, caller: FrameType) -> None:
        """Remember the instruction that made this view, for `value_to_write`."""
        if self._link is not None:
            self._link.indexed_at = caller.f_code, caller.f_lasti

    def value_to_write(self, caller: FrameType) -> Value:
        """The value that ``other[i] = self`` stores, where `caller` is the frame that assigns.

        C code such as ``rng.shuffle`` treats a traced array as a list, and swaps rows with
        ``x[i], x[j] = x[j], x[i]``. Rows are views, so that would duplicate one. If one instruction
        both indexed and stores a row, it must be such a call, and the row's old value is stored.
        The same swap in Python takes several instructions, and duplicates a row as it does in
        NumPy.
        """
        link = self._link
        if link is not None and link.indexed_at == (caller.f_code, caller.f_lasti):
            return self._value
        return self.value

    def write(self, value: Value) -> None:
        """Replace the contents with `value`, which has the same shape and dtype."""
        if (link := self._link) and link.window and link.parent is link.root:
            self.change_root(functools.partial(link.window.write, new=value))
            self._set_value(value)
            return
        self._refresh()
        _check_write(self.root)
        boxes, values = [self], [value]
        while (link := boxes[-1]._link) is not None:
            if link.write is None:
                raise ViewWriteError("This view is read-only.", "Write into a .copy() of it.")
            old = link.parent._value
            is_determined = link.read is not None and not isinstance(values[-1], Undetermined)
            boxes.append(link.parent)
            values.append(link.write(old, values[-1]) if is_determined else Undetermined(old))
        for box, new in zip(reversed(boxes), reversed(values), strict=True):
            box._set_value(new)
        self.note_write()

    def change_root(self, change: Callable[[Value], Value]) -> None:
        """Write through this array, by replacing its root's value with ``change(value)``.

        That happens in place if nothing else needs the old numbers: see `core.ownership`.
        """
        root = self.root
        _check_write(root)
        if (link := self._link) is not None:  # Its value may be a view that holds the root's.
            self._value, link.version = Spec(self._value.shape, self._value.dtype), -1
        root._set_value(replacing(root, "_value", change))
        self.note_write()

    def note_write(self) -> None:
        """Add this array to the log of `logging_writes`, if one is kept."""
        if (log := _write_log.get()) is not None and not _is_local(self.root, log[0]):
            log[1][id(self)] = self

    def plain_view(self) -> np.ndarray | None:
        """For a view of a constant: a plain one, which lies in its root's memory as NumPy's would.

        Code such as ``scipy.linalg.circulant`` reads past the ends of a view, with ``as_strided``.
        """
        root = self.root._value
        if self._link is None or type(root) is not np.ndarray or not root.flags.forc:
            return None
        view = as_strided(root)  # It has a new base, so its parts are not `detached`.
        for read in reversed([box._link.read for box in self.lineage() if box._link]):
            if read is None:
                return None
            view = copy_context().run(_uncaptured, read, view)
        # The result is the base of its own views, so `export` can tell when the last one is gone.
        return as_strided(view, writeable=False) if type(view) is np.ndarray else None

    def export(self, copy: np.ndarray) -> np.ndarray:
        """Register a plain `copy` that NumPy expects to be a view. While it lives, writes raise."""
        copy.flags.writeable = False
        if not self.is_scalar:
            key = id(copy)
            alive = weakref.ref(copy, lambda _: _exported.pop(key, None))
            _exported[key] = self.root, alive
        return copy

    def has_exported(self, plain: Any) -> bool:
        """Whether `plain` is such a copy of this array, or a view of one."""
        owners = plain, getattr(plain, "base", None)
        return any(_exported.get(id(owner), (None,))[0] is self.root for owner in owners)

    def lineage(self) -> Iterator[Traced]:
        """This array, its parent, and so on up to the root."""
        box = self
        while box._link is not None:
            yield box
            box = box._link.parent
        yield box

    def substitute(self, equals: Mapping[int, Value]) -> None:
        """Replace values, looked up by id, with equal ones. This does not count as a write."""
        self._value = equals.get(id(self._value), self._value)

    def _refresh(self) -> None:
        """Read each stale view again, from the root down to this one."""
        stale, box = [], self
        while (link := box._link) is not None and link.root._version != link.version:
            stale.append((box, link))
            box = link.parent
        for box, link in reversed(stale):
            source = link.parent._value
            if link.read is None or isinstance(source, Undetermined):
                box._set_value(Undetermined(box))
            else:
                box._set_value(copy_context().run(_uncaptured, link.read, source))

    def _set_value(self, value: Value) -> None:
        self._value = value
        if (link := self._link) is None:
            self._version += 1
        else:
            link.version = link.root._version


#: The types that nearly all operands have, and that need no further checks.
PLAIN_TYPES = frozenset(
    [
        Traced,
        np.ndarray,
        Discrete,
        float,
        int,
        bool,
        str,
        type(None),
        np.float64,
        np.float32,
        complex,
        np.complex128,
        np.complex64,
    ]
)
#: For each living copy from `Traced.export`, by id: the root array, and a weak reference to it.
_exported: dict[int, tuple[Traced, Any]] = {}
_write_log: ContextVar[tuple[Interpreter, dict[int, Traced]] | None]
_write_log = ContextVar("write_log", default=None)


@contextlib.contextmanager
def logging_writes(level: Interpreter) -> Iterator[dict[int, Traced]]:
    """Gives a dict that gains, by id, each array that is written into and will outlive `level`."""
    written: dict[int, Traced] = {}
    token = _write_log.set((level, written))
    try:
        yield written
    finally:
        _write_log.reset(token)


def _check_write(root: Traced) -> None:
    if _exported and any(array is root for array, _ in list(_exported.values())):
        raise ViewWriteError(
            "Plain NumPy holds a view of this array, as from np.asarray, "
            "which would not see this write.",
            "Take a copy there, with np.array, or use `import workbench.numpy as np`.",
        )
    for level in running():
        if level.number < root._born:
            break
        if level.is_control_flow:
            raise ViewWriteError(
                f"This array comes from outside {level.name}, whose function is traced once "
                "instead of being run, so a write to it would happen at the wrong time.",
                "Pass it in the carry or as an operand, and return the changed array.",
            )


def _is_local(root: Traced, outer: Interpreter) -> bool:
    """Whether the array was made by a transform inside `outer`, and so ends with that one."""
    return any(outer.number < level.number < root._born for level in running())


def _uncaptured(read: Callable[[Value], Value], source: Value) -> Value:
    capturing.set(None)  # The view may outlive the level that is capturing.
    return read(source)


def has_abstract_level() -> bool:
    """Whether a `jit`, a `vmap` or the like is running, which traces booleans and integers too."""
    return any(level.is_abstract for level in running())


def box(value: Value, weak: bool = False) -> Array:
    """Wrap an operator's result for user code.

    Concrete floats are boxed too, because a traced value may later be written into them. So are
    arrays of booleans and integers, where those can be traced. Elsewhere they are `Discrete`.
    """
    if isinstance(value, Tracer) or weak or (is_inexact(value) and inside_transform()):
        return Traced(value, weak)
    if not value.shape:
        return value[()]
    if has_abstract_level():
        return Traced(value)
    return value.copy().view(Discrete) if inside_transform() else value.copy()


def new_array(value: Value) -> Traced:
    """Box the result of a function such as ``zeros``, which gives a C-ordered array."""
    array = Traced(value)
    array.is_scalar, array.c_order = False, True
    return array
