"""Pickles functions, classes and values for the trip to a worker and back.

cloudpickle sends what a notebook defines by value. If such a class came back by value too,
unpickling would replace the methods of the user's own class with copies that no longer see the
notebook's variables. So both sides keep the same list of the definitions that were sent, and later
messages refer to them by index.
"""

from __future__ import annotations

import functools
import io
import pickle
import types
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

import workbench as wb
from workbench_dask._errors import ArgumentTypeError


@functools.cache
def _traced_type() -> type:
    """The class of the values that a transform passes to a function. It has no public name."""
    seen: list[type] = []

    def note_type(x: Any) -> Any:
        seen.append(type(x))
        return x

    wb.grad(note_type)(0.0)
    return seen[0]


def has_strong_zero() -> bool:
    """Whether ``wb.config(strong_zero=True)`` is in force, as it then must be on the workers."""

    def root_times_zero(x: Any) -> Any:
        return np.sqrt(x) * np.zeros(())

    with np.errstate(all="ignore"):
        slope = wb.grad(root_times_zero)(0.0)
    return bool(slope == 0)


class _Pickler(cloudpickle.Pickler):
    """Writes each of the `definitions`, which the other side already has, as its index."""

    def __init__(self, definitions: list[Any]) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file)
        self._indices = {id(definition): i for i, definition in enumerate(definitions)}
        #: The classes and functions that were written in full.
        self.definitions_written: list[Any] = []

    def persistent_id(self, obj: Any) -> int | None:
        return self._indices.get(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is _traced_type():
            raise ArgumentTypeError(
                "A traced value cannot go to a worker, which would drop its derivative.",
                "Call wb.dask outside all transforms. The function that you give it may use them.",
            )
        if isinstance(obj, type | types.FunctionType):
            self.definitions_written.append(obj)
        return super().reducer_override(obj)

    def write(self, obj: Any) -> None:
        try:
            self.dump(obj)
        except wb.WorkbenchError:
            raise
        except (TypeError, pickle.PicklingError) as error:
            raise ArgumentTypeError(
                f"A value cannot be pickled for a worker: {error}.",
                "A function is pickled with every variable that it uses. Keep clients, widgets, "
                "locks, open files and generators out of it, and out of the data.",
            ) from error


class _InstanceFinder(_Pickler):
    """Visits all that pickling a value would, except its arrays, and collects one type."""

    def __init__(self, kind: type) -> None:
        super().__init__([])
        self._kind = kind
        self.found: dict[int, Any] = {}

    def persistent_id(self, obj: Any) -> int | None:
        if isinstance(obj, self._kind):
            self.found[id(obj)] = obj
        return 0 if type(obj) is np.ndarray else None


def instances_in(obj: Any, kind: type) -> list[Any]:
    """The instances of `kind` that would be pickled with `obj`."""
    finder = _InstanceFinder(kind)
    finder.write(obj)
    return list(finder.found.values())


class _Unpickler(pickle.Unpickler):
    def __init__(self, message: bytes, definitions: list[Any]) -> None:
        super().__init__(io.BytesIO(message))
        self._definitions = definitions

    def persistent_load(self, index: int) -> Any:
        return self._definitions[index]


class Payload:
    """An object and its pickle. `encode` and `decode` are for later messages, which refer to it.

    They write the classes and functions that came with the object as indices.
    """

    def __init__(self, contents: Any, pickled: bytes, definitions: list[Any]) -> None:
        self.contents, self.pickled, self._definitions = contents, pickled, definitions

    @classmethod
    def dump(cls, contents: Any) -> Payload:
        pickler = _Pickler([])
        pickler.write(contents)
        definitions = list(pickler.definitions_written)
        pickler.write(definitions)
        return cls(contents, pickler.file.getvalue(), definitions)

    @classmethod
    def load(cls, pickled: bytes) -> Payload:
        load: Callable[[], Any] = _Unpickler(pickled, []).load
        return cls(load(), pickled, load())

    def encode(self, obj: Any) -> bytes:
        pickler = _Pickler(self._definitions)
        pickler.write(obj)
        return pickler.file.getvalue()

    def decode(self, message: bytes) -> Any:
        return _Unpickler(message, self._definitions).load()
