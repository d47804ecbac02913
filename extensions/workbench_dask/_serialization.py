"""Packs functions, classes and values for the way to a worker and back.

What a notebook defines travels by value. If such a class came back by value too, unpickling would
replace the methods of the user's own class with copies that no longer see the notebook's variables.
So both sides keep one list of the definitions sent, and later messages name them by position.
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
    seen: list[type] = []

    def look(x: Any) -> Any:
        seen.append(type(x))
        return x

    wb.grad(look)(0.0)
    return seen[0]


def has_strong_zero() -> bool:
    """Whether ``wb.config(strong_zero=True)`` is in force, as it then must be on the workers."""

    def root_times_zero(x: Any) -> Any:
        return np.sqrt(x) * np.zeros(())

    with np.errstate(all="ignore"):
        slope = wb.grad(root_times_zero)(0.0)
    return bool(slope == 0)


class _Packer(cloudpickle.Pickler):
    def __init__(self, known: list[Any]) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file)
        self._positions = {id(definition): i for i, definition in enumerate(known)}
        #: The classes and functions that it has written.
        self.met: list[Any] = []

    def persistent_id(self, thing: Any) -> int | None:
        return self._positions.get(id(thing))

    def reducer_override(self, thing: Any) -> Any:
        if type(thing) is _traced_type():
            raise ArgumentTypeError(
                "A traced value cannot go to a worker, which would drop its derivative.",
                "Call wb.dask outside all transforms. The function that you give it may use them.",
            )
        if isinstance(thing, type | types.FunctionType):
            self.met.append(thing)
        return super().reducer_override(thing)

    def write(self, thing: Any) -> None:
        try:
            self.dump(thing)
        except wb.WorkbenchError:
            raise
        except (TypeError, pickle.PicklingError) as error:
            raise ArgumentTypeError(
                f"Something cannot travel between processes: {error}.",
                "A function takes along every variable that it names. Keep clients, widgets, "
                "locks, open files and generators out of it, and out of the data.",
            ) from error


class _Finder(_Packer):
    """Goes through a value as if to pack it, but passes over its arrays."""

    def __init__(self, kind: type) -> None:
        super().__init__([])
        self._kind = kind
        self.found: dict[int, Any] = {}

    def persistent_id(self, thing: Any) -> int | None:
        if isinstance(thing, self._kind):
            self.found[id(thing)] = thing
        return 0 if type(thing) is np.ndarray else None


def instances_in(thing: Any, kind: type) -> list[Any]:
    """The objects of a `kind` that would travel with `thing`."""
    finder = _Finder(kind)
    finder.write(thing)
    return list(finder.found.values())


class _Unpacker(pickle.Unpickler):
    def __init__(self, message: bytes, known: list[Any]) -> None:
        super().__init__(io.BytesIO(message))
        self._known = known

    def persistent_load(self, position: int) -> Any:
        return self._known[position]


class Payload:
    """Some contents, their bytes, and the definitions in them, which messages need not repeat."""

    def __init__(self, contents: Any, packed: bytes, definitions: list[Any]) -> None:
        self.contents, self.packed, self._definitions = contents, packed, definitions

    @classmethod
    def of(cls, contents: Any) -> Payload:
        packer = _Packer([])
        packer.write(contents)
        definitions = list(packer.met)
        packer.write(definitions)
        return cls(contents, packer.file.getvalue(), definitions)

    @classmethod
    def opened(cls, packed: bytes) -> Payload:
        load: Callable[[], Any] = _Unpacker(packed, []).load
        return cls(load(), packed, load())

    def encode(self, thing: Any) -> bytes:
        packer = _Packer(self._definitions)
        packer.write(thing)
        return packer.file.getvalue()

    def decode(self, message: bytes) -> Any:
        return _Unpacker(message, self._definitions).load()
