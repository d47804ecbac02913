"""The kinds of guard. Each remembers one piece of state, and tells whether it is still the same."""

from __future__ import annotations

import hashlib
import itertools
import operator
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from workbench.core.snapshots import can_change, without_repeats

#: The value of a variable, attribute or key that does not exist.
UNBOUND = object()
#: The types of immutable values that hold no other objects.
ATOMS = (int, float, complex, str, bytes, type(None), np.generic, np.dtype, range, slice)
#: Comparing one Python object takes about as long as comparing so many bytes of an array.
_BYTES_PER_OBJECT = 256
#: Fetching one column of a data frame takes about as long as comparing so many bytes.
_BYTES_PER_COLUMN = 2**17

_layout = operator.attrgetter("shape", "dtype", "flags.writeable")


def same(old: Any, new: Any) -> bool:
    """Whether they are one object, or equal numbers or strings, as a rerun notebook cell makes."""
    if old is new:
        return True
    if type(old) is not type(new) or not issubclass(type(old), ATOMS):
        return False
    return old == new if isinstance(old, int | str | bytes) else repr(old) == repr(new)


def _all_same(old: Sequence[Any], new: Sequence[Any]) -> bool:
    return len(old) == len(new) and (all(map(operator.is_, old, new)) or all(map(same, old, new)))


class Guard:
    """A condition on one piece of state, which holds while that state is unchanged."""

    #: How the user's code reaches the state, such as ``config.rate``.
    name = ""
    #: What to say, after the name, when the guard fails.
    failure = "was changed"
    #: Whether the function may use the state for its result, and whether it may change it.
    is_read = is_written = False
    #: Whether it is a global or a closure variable, and whether it is inside a library's object.
    is_variable = is_in_library = False
    #: The objects that the state referred to when the guard was made.
    objects: Sequence[Any] = ()
    #: The time that a check takes, as the number of bytes that could be compared in it.
    cost = 0

    def holds(self) -> bool:
        raise NotImplementedError

    def has_same_data(self, other: Any) -> bool:
        """Whether `other`, a guard of the same kind, remembers the same apart from `objects`."""
        return True

    def __str__(self) -> str:
        return f"`{self.name}` {self.failure}"


class IteratorGuard(Guard):
    """Never holds: the position of an iterator, a file or a queue cannot be compared."""

    failure = "may have advanced"

    def holds(self) -> bool:
        return False

    def has_same_data(self, other: Any) -> bool:
        return False


class BindingGuard(Guard):
    """A variable, an attribute or an entry of a dict refers to the same object."""

    failure = "was rebound"

    def __init__(self, read: Callable[[], Any]) -> None:
        self.read, self.value = read, read()
        self.objects = (self.value,)

    def holds(self) -> bool:
        return same(self.value, self.read())


class ItemsGuard(Guard):
    """Some collections, such as the keys and the values of a dict, hold the same objects."""

    def __init__(self, *collections: Collection[Any]) -> None:
        self.collections, self.lengths = collections, list(map(len, collections))
        self.objects = list(itertools.chain(*collections))
        self.cost = _BYTES_PER_OBJECT * len(self.objects)

    def holds(self) -> bool:
        now = list(itertools.chain.from_iterable(self.collections))
        return list(map(len, self.collections)) == self.lengths and _all_same(self.objects, now)

    def __str__(self) -> str:
        return f"the contents of `{self.name}` changed"


class ComputedGuard(Guard):
    """`read` gives the same list. It is for state that must be computed, such as a data frame's."""

    def __init__(self, read: Callable[[], Sequence[Any]], columns: int = 0) -> None:
        self._read, self.objects = read, read()
        sizes = (len(x) if type(x) is bytes else _BYTES_PER_OBJECT for x in self.objects)
        self.cost = sum(sizes) + _BYTES_PER_COLUMN * columns

    def holds(self) -> bool:
        return _all_same(self.objects, self._read())


def contents(array: np.ndarray) -> list[Any]:
    """An array as a list for `ComputedGuard`."""
    data = array.ravel().tolist() if array.dtype.hasobject else [array.tobytes()]
    return [repr(array.shape), array.dtype, *data]


def digest(array: np.ndarray) -> list[Any]:
    """Like `contents`, with a hash in place of the bytes. It never copies the whole array."""
    hashed = hashlib.sha256()
    for part in np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], buffersize=2**16):
        hashed.update(np.asarray(part).tobytes())
    return [repr(array.shape), array.dtype, hashed.digest()]


class UncheckedArray(Guard):
    """Always holds. It records an array that cannot change, or whose numbers do not matter."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def holds(self) -> bool:
        return True

    def has_same_data(self, other: Any) -> bool:
        return _all_same(contents(self.array), contents(other.array))


class _Copy(bytearray):
    """A bytearray that supports weak references."""


#: The last copy of each array, which all guards of that array share.
_copies: weakref.WeakValueDictionary[int, _Copy] = weakref.WeakValueDictionary()


class ArrayGuard(Guard):
    """An array has the same shape, dtype and bytes. A read-only one is assumed not to change."""

    failure = "was updated in place"

    def __init__(self, array: np.ndarray) -> None:
        self.array, self._layout = array, _layout(array)
        self._copy: _Copy | None = None
        if can_change(array):
            part = without_repeats(np.asarray(array))
            self._is_transposed = part.flags.f_contiguous
            self._part = part.T if self._is_transposed else part
            flat = self._part.reshape(-1).view(np.uint8) if self._part.flags.c_contiguous else None
            self._bytes: Callable[[], Any] = self._part.tobytes if flat is None else lambda: flat
            self._copy, self.cost = _copies.get(id(array)), part.nbytes
            if self._copy is None or len(self._copy) != part.nbytes or not self.holds():
                self._copy = _copies[id(array)] = _Copy(self._bytes())

    def holds(self) -> bool:
        if _layout(self.array) != self._layout:
            return False
        # startswith compares memory, and copies nothing.
        return self._copy is None or self._copy.startswith(self._bytes())

    def has_same_data(self, other: Any) -> bool:
        return self._layout == other._layout and (
            self.array is other.array if self._copy is None else self._copy == other._copy
        )

    def old_array(self) -> np.ndarray:
        """The array as it was, read-only."""
        if self._copy is None:
            return self.array
        part = np.ndarray(self._part.shape, self._part.dtype, self._copy)
        return np.broadcast_to(part.T if self._is_transposed else part, self._layout[0])
