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

UNBOUND = object()
ATOMS = (int, float, complex, str, bytes, type(None), np.generic, np.dtype, range, slice)
#: Comparing one Python object takes about as long as comparing so many bytes of an array.
_BYTES_PER_OBJECT = 256
#: And fetching one column of a data frame, as long as comparing so many.
_BYTES_PER_COLUMN = 2**17

_layout = operator.attrgetter("shape", "dtype", "flags.writeable")


def same(old: Any, new: Any) -> bool:
    """Running a cell again makes new numbers and strings, but equal ones need no new trace."""
    if old is new:
        return True
    if type(old) is not type(new) or not issubclass(type(old), ATOMS):
        return False
    return old == new if isinstance(old, int | str | bytes) else repr(old) == repr(new)


def _all_same(old: Sequence[Any], new: Sequence[Any]) -> bool:
    return len(old) == len(new) and (all(map(operator.is_, old, new)) or all(map(same, old, new)))


class Guard:
    """A condition on one piece of state. Where it is not overridden, it never holds."""

    #: How the user's code reaches the state, such as ``config.rate``.
    name = ""
    #: What to say, after the name, when the guard fails.
    failure = "may have moved on"
    #: Whether the function may use the state for its result, and whether it may change it.
    is_read = is_written = False
    #: Whether it is a global or a closure variable, and whether it is inside a library's object.
    is_variable = is_internal = False
    #: The objects that it saw.
    seen: Sequence[Any] = ()
    #: The cost of a check, as the bytes that could be compared in that time.
    cost = 0

    def holds(self) -> bool:
        return False

    def has_data_of(self, other: Any) -> bool:
        """Whether a guard of the same kind remembers the same, apart from `seen`."""
        return False

    def __str__(self) -> str:
        return f"`{self.name}` {self.failure}"


class Binding(Guard):
    """A variable, an attribute or an entry of a dict refers to the same object."""

    failure = "was rebound"

    def __init__(self, read: Callable[[], Any]) -> None:
        self.read, self.value = read, read()
        self.seen = (self.value,)

    def holds(self) -> bool:
        return same(self.value, self.read())

    def has_data_of(self, other: Any) -> bool:
        return True


class Items(Guard):
    """Some collections, such as the keys and the values of a dict, hold the same objects."""

    def __init__(self, *collections: Collection[Any]) -> None:
        self.collections, self.lengths = collections, list(map(len, collections))
        self.seen = list(itertools.chain(*collections))
        self.cost = _BYTES_PER_OBJECT * len(self.seen)

    def holds(self) -> bool:
        now = list(itertools.chain.from_iterable(self.collections))
        return list(map(len, self.collections)) == self.lengths and _all_same(self.seen, now)

    def has_data_of(self, other: Any) -> bool:
        return True

    def __str__(self) -> str:
        return f"the contents of `{self.name}` changed"


class Computed(Guard):
    """A function lists the same things. It serves state that has no place to look at."""

    failure = "was changed"

    def __init__(self, read: Callable[[], Sequence[Any]], columns: int = 0) -> None:
        self._read, self.seen = read, read()
        sizes = (len(x) if type(x) is bytes else _BYTES_PER_OBJECT for x in self.seen)
        self.cost = sum(sizes) + _BYTES_PER_COLUMN * columns

    def holds(self) -> bool:
        return _all_same(self.seen, self._read())

    def has_data_of(self, other: Any) -> bool:
        return True


def contents(array: np.ndarray) -> list[Any]:
    """An array as a list for `Computed`."""
    data = array.ravel().tolist() if array.dtype.hasobject else [array.tobytes()]
    return [repr(array.shape), array.dtype, *data]


def digest(array: np.ndarray) -> list[Any]:
    """The same with a hash for the numbers, made without a copy of the whole."""
    hashed = hashlib.sha256()
    for part in np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], buffersize=2**16):
        hashed.update(np.asarray(part).tobytes())
    return [repr(array.shape), array.dtype, hashed.digest()]


class Fixed(Guard):
    """Stands for an array that is not checked, because it cannot change or is not of interest."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def holds(self) -> bool:
        return True

    def has_data_of(self, other: Any) -> bool:
        return _all_same(contents(self.array), contents(other.array))


class _Copy(bytearray):
    """Unlike its base, it can be referred to weakly."""


#: The last copy of each array, which all guards of that array share.
_copies: weakref.WeakValueDictionary[int, _Copy] = weakref.WeakValueDictionary()


class Contents(Guard):
    """An array has the same shape, dtype and bytes. A read-only one is taken not to change."""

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

    def has_data_of(self, other: Any) -> bool:
        return self._layout == other._layout and (
            self.array is other.array if self._copy is None else self._copy == other._copy
        )

    def old_array(self) -> np.ndarray:
        """The array as it was, read-only."""
        if self._copy is None:
            return self.array
        part = np.ndarray(self._part.shape, self._part.dtype, self._copy)
        return np.broadcast_to(part.T if self._is_transposed else part, self._layout[0])
