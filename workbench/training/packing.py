"""Joins the small parameters of a large tree into a few vectors, for the train step.

An update stages some fifty operators for each array, however small. But the built-in rules treat
each element alike, so one update of a joined vector does the same as one of each part. The vectors
stay joined from step to step, and are cut up only where a tree is asked for.

The step works on *units*: first the parameters that stay as they are, then the vectors.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.core.interpreter import Tracer
from workbench.core.values import Shape, real_dtype
from workbench.numpy._convert import DTYPES, unbox_as
from workbench.numpy._traced import Array, Traced
from workbench.ops.index import index
from workbench.ops.shape import concatenate, reshaped
from workbench.optim.applying import Recipe
from workbench.optim.calling import Moments
from workbench.optim.rule import is_built_in
from workbench.optim.slots import FlatParameters

#: A tree with so many parameters is packed. A smaller one is not worth a new trace whenever
#: `adjust` makes the settings of some part differ.
MANY = 128
#: A parameter with more elements is not worth the copy of its gradient.
_LARGEST = 2**14
_WEAK = (float, complex)
_PLAIN = (np.ndarray, np.float32, np.float64, np.complex64, np.complex128, *_WEAK)


class _Member(NamedTuple):
    #: Its index among the parameters.
    number: int
    shape: Shape
    #: One of `_PLAIN`.
    kind: type


class _Pack(NamedTuple):
    """Parameters with one dtype and one rule, which have had the same number of updates."""

    dtype: np.dtype
    members: tuple[_Member, ...]

    def joined(self, parts: Sequence[Array]) -> Array:
        """One vector of `parts`, which has an array for each member."""
        dtype = self.dtype
        if dtype.kind == "c" and not any(map(np.iscomplexobj, parts)):  # a second moment
            dtype = real_dtype(dtype)
        if Traced not in map(type, parts):
            return np.concatenate(parts, axis=None, dtype=dtype)
        values = (unbox_as(x, dtype) for x in parts)
        return Traced(concatenate(*(reshaped(x, (math.prod(x.shape),)) for x in values), axis=0))

    def parts(self, vector: Array, are_parameters: bool) -> Iterator[Array]:
        """Undo `joined`, into copies or read-only views. A parameter gets its own kind back."""
        start, value = 0, vector.value if type(vector) is Traced else vector
        for _, shape, kind in self.members:
            stop = start + math.prod(shape)
            if isinstance(value, Tracer):
                key = range(start, stop) if shape else start
                part = Traced(reshaped(index(value, key=(key,)), shape), kind in _WEAK)
                part.is_scalar = kind is not np.ndarray
                yield part
            elif shape or (are_parameters and kind is np.ndarray):
                part = value[start:stop].reshape(shape)
                yield part.copy() if part.flags.writeable else part
            else:
                yield kind(value[start]) if are_parameters else value[start]
            start = stop


class Packing(NamedTuple):
    """Which parameters are units by themselves, and which are joined."""

    single: tuple[int, ...]
    packs: tuple[_Pack, ...] = ()

    @classmethod
    def of(cls, flat: FlatParameters, groups: Sequence[int], recipes: Sequence[Recipe]) -> Packing:
        """Parameter i has the numbers of group ``groups[i]``, and that one's entry of `recipes`."""
        is_elementwise = [all(is_built_in(link.kind) for link in recipe) for recipe in recipes]
        alike: dict[Any, list[_Member]] = {}
        for i, (value, slot, group) in enumerate(zip(flat.values, flat.slots, groups, strict=True)):
            if is_elementwise[group] and type(value) in _PLAIN and len(flat.places[i]) == 1:
                array = np.asarray(value)
                if array.size <= _LARGEST and all(_is_like(x, array) for x in slot.moments):
                    key = group, array.dtype, *(x.dtype for x in slot.moments)
                    alike.setdefault(key, []).append(_Member(i, array.shape, type(value)))
        packs = [_Pack(key[1], tuple(x)) for key, x in alike.items() if key[1] in DTYPES]
        joined = {member.number for pack in packs for member in pack.members}
        return cls(tuple(i for i in range(len(groups)) if i not in joined), tuple(packs))

    @property
    def firsts(self) -> list[int]:
        """For each unit, a parameter in it."""
        return [*self.single, *(pack.members[0].number for pack in self.packs)]

    def packed(self, values: Sequence[Array]) -> list[Array]:
        """An array for each unit, from one for each parameter."""
        vectors = (pack.joined([values[x.number] for x in pack.members]) for pack in self.packs)
        return [*(values[i] for i in self.single), *vectors]

    def packed_tuples(self, tuples: Sequence[Sequence[Array]]) -> list[Any]:
        """The same for several arrays of each parameter, such as its moments."""
        columns = (
            zip(*(tuples[x.number] for x in pack.members), strict=True) for pack in self.packs
        )
        vectors = (tuple(map(pack.joined, x)) for pack, x in zip(self.packs, columns, strict=True))
        return [*(tuples[i] for i in self.single), *vectors]

    def unpacked(self, units: Sequence[Array]) -> list[Array]:
        """Undo `packed`, for the parameters' values."""
        pairs = zip(self.packs, units[len(self.single) :], strict=True)
        return self._in_order(units, [pack.parts(vector, True) for pack, vector in pairs])

    def unpacked_tuples(self, units: Sequence[Sequence[Array]]) -> list[Moments]:
        """Undo `packed_tuples`."""
        rows = [
            zip(*(pack.parts(x, False) for x in vectors), strict=True)
            if vectors
            else [()] * len(pack.members)
            for pack, vectors in zip(self.packs, units[len(self.single) :], strict=True)
        ]
        return self._in_order(units, rows)

    def _in_order(self, units: Sequence[Any], of_packs: Sequence[Any]) -> list[Any]:
        if not self.packs:
            return list(units)
        every = dict(zip(self.single, units, strict=False))
        for pack, parts in zip(self.packs, of_packs, strict=True):
            every.update(zip((member.number for member in pack.members), parts, strict=True))
        return [every[i] for i in range(len(every))]


def _is_like(moment: Array, value: np.ndarray) -> bool:
    is_plain = type(moment) in _PLAIN and type(moment) not in _WEAK
    dtypes = value.dtype, real_dtype(value.dtype)
    return is_plain and moment.shape == value.shape and moment.dtype in dtypes
