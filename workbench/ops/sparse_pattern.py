"""Where the entries of a sparse matrix lie. Operators take that as a parameter, and the entries'
numbers as an operand."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from workbench.core.locks import cached_property
from workbench.core.values import Shape

_TRANSPOSED = {"csr": "csc", "csc": "csr", "coo": "coo"}


class Contents:
    """A key for an array's numbers. It compares them all, but to save time hashes only some."""

    def __init__(self, array: np.ndarray) -> None:
        self._type, self._bytes = array.dtype, array.tobytes()

    def __eq__(self, other: Any) -> bool:
        return self._type == other._type and self._bytes == other._bytes

    def __hash__(self) -> int:
        return hash(self._bytes[:: len(self._bytes) // 4096 | 1])


class Pattern:
    """The index arrays of one of SciPy's formats, which nobody may write into afterwards.

    They are `indices` and `indptr` for "csr" and "csc", and the rows and columns for "coo". A place
    may have several entries, which add up. Patterns with the same contents are equal.
    """

    def __init__(self, format: str, shape: Shape, first: np.ndarray, second: np.ndarray) -> None:
        self.format, self.shape, self.arrays, self.size = format, shape, (first, second), len(first)
        first.flags.writeable = second.flags.writeable = False

    @classmethod
    def of(cls, matrix: Any) -> Pattern:
        """The pattern of a SciPy matrix in one of the three formats."""
        arrays = matrix.coords if matrix.format == "coo" else (matrix.indices, matrix.indptr)
        return cls(matrix.format, matrix.shape, *map(np.array, arrays))

    def matrix(self, data: np.ndarray) -> Any:
        """A SciPy sparse array that shares its memory with `data` and with the pattern."""
        parts = (data, self.arrays) if self.format == "coo" else (data, *self.arrays)
        return getattr(scipy.sparse, f"{self.format}_array")(parts, shape=self.shape)

    @cached_property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each entry."""
        first, second = (x.astype(np.int64, copy=False) for x in self.arrays)
        if self.format != "coo":
            second = np.repeat(np.arange(len(second) - 1), np.diff(second))
        first.flags.writeable = second.flags.writeable = False
        return (second, first) if self.format == "csr" else (first, second)

    @property
    def T(self) -> Pattern:
        """The pattern of the transpose, with the entries in the same order."""
        arrays = self.arrays[::-1] if self.format == "coo" else self.arrays
        return Pattern(_TRANSPOSED[self.format], self.shape[::-1], *arrays)

    def compressed(self, format: str) -> tuple[Pattern, np.ndarray | None]:
        """The sorted "csr" or "csc" pattern with one entry in a place, and where each entry goes.

        None stands for no change.
        """
        flags = self.matrix(np.ones(self.size, bool))
        if format == self.format and flags.has_canonical_format:
            return self, None
        merged = flags.asformat(format, copy=True)
        merged.sum_duplicates()
        merged.data = np.arange(merged.nnz)
        slots = merged[self.places] if self.size else merged.data
        return Pattern(format, self.shape, merged.indices, merged.indptr), slots

    @cached_property
    def contents(self) -> tuple[Contents, ...]:
        return tuple(map(Contents, self.arrays))

    def __eq__(self, other: object) -> bool:
        if type(other) is not Pattern or (self.format, self.shape) != (other.format, other.shape):
            return False
        return self.contents == other.contents

    def __hash__(self) -> int:
        return hash((self.format, self.shape, self.contents))

    def __repr__(self) -> str:
        return f"{self.format}[{self.shape[0]}, {self.shape[1]}; {self.size} entries]"
