"""The arithmetic of sparse matrices: SciPy works out the places, and operators the numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import ShapeError, UnsupportedError
from workbench.core.values import Shape
from workbench.numpy._convert import promote, traced, unbox
from workbench.numpy._traced import Array, Traced
from workbench.ops.declare import zeros
from workbench.ops.index import scatter_add, take
from workbench.ops.sparse_pattern import Pattern
from workbench.ops.sparse_product import sparse_matmul

#: The formats whose `data` is a vector with one number for each entry.
FLAT_FORMATS = ("csr", "csc", "coo")


class Entries(NamedTuple):
    """A sparse matrix of no particular class: the places of its entries, and their numbers."""

    pattern: Pattern
    data: Array

    @classmethod
    def of(cls, matrix: Any) -> Entries:
        """The entries of a SciPy matrix as they are now, or those of a traced one."""
        if hasattr(type(matrix), "_entries"):
            return matrix._entries
        if matrix.ndim != 2:
            raise UnsupportedError(
                f"A sparse array of shape {matrix.shape} cannot meet a traced value.",
                "Give it two axes, as with .reshape(1, -1).",
            )
        matrix = matrix if matrix.format in FLAT_FORMATS else matrix.tocsr()
        return cls(Pattern.of(matrix), matrix.data)

    @classmethod
    def at(cls, rows: np.ndarray, columns: np.ndarray, data: Array, shape: Shape) -> Entries:
        return cls(Pattern("coo", shape, rows, columns), data)

    @classmethod
    def of_dense(cls, x: Array) -> Entries:
        """Every element is an entry, since one that is 0 may still have a derivative."""
        x = np.atleast_2d(traced(x))
        if x.ndim != 2:
            raise ShapeError(f"A sparse matrix cannot have the shape {x.shape}.", "Give two axes.")
        rows, columns = np.indices(x.shape).reshape(2, -1)
        return cls.at(rows, columns, x.flatten(), x.shape)

    @property
    def shape(self) -> Shape:
        return self.pattern.shape

    @property
    def T(self) -> Entries:
        return Entries(self.pattern.T, self.data)

    def compressed(self, format: str = "csr") -> Entries:
        """The same matrix with its entries sorted, and those in one place added up."""
        pattern, slots = self.pattern.compressed(format)
        return self if slots is None else Entries(pattern, self.added_at(slots, pattern.size))

    def added_at(self, slots: np.ndarray, size: int) -> Array:
        data = unbox(self.data)
        return Traced(scatter_add(zeros((size,), data.dtype), _frozen(slots), data))

    def picked(self, which: np.ndarray) -> Array:
        return Traced(take(unbox(self.data), _frozen(which)))

    def dense(self) -> Array:
        (rows, columns), (height, width) = self.pattern.places, self.shape
        return self.added_at(rows * width + columns, height * width).reshape(self.shape)

    def numbered(self, first: int = 1) -> Any:
        """A SciPy array of the entries' numbers, which shows where a function puts each entry."""
        return self.pattern.matrix(np.arange(first, first + self.pattern.size)).copy()

    def by_numbers(self, numbers: np.ndarray) -> Array:
        """The entries with these numbers, which count from 1. The number 0 stands for a zero."""
        padded = np.concatenate([np.zeros(1, self.data.dtype), traced(self.data)])
        return Entries(self.pattern, padded).picked(numbers)


def _frozen(indices: np.ndarray) -> np.ndarray:
    """Indices, which nobody else holds, for an operator. A tape need not copy read-only ones."""
    indices = np.asarray(indices, np.int64)
    indices.flags.writeable = False
    return indices


def _mismatch(what: str, first: Shape, second: Shape, fix: str) -> ShapeError:
    return ShapeError(f"A sparse {what} cannot take the shapes {first} and {second}.", fix)


def _check_inner(first: Shape, second: Shape) -> None:
    if not 1 <= len(second) <= 2 or first[1] != second[0]:
        fix = "The left needs as many columns as the right has rows, and each one or two axes."
        raise _mismatch("product", first, second, fix)


def add(a: Entries, b: Entries) -> Entries:
    if a.shape != b.shape:
        raise _mismatch("sum", a.shape, b.shape, "Give both the same shape.")
    rows, columns = map(np.concatenate, zip(a.pattern.places, b.pattern.places, strict=True))
    return Entries.at(rows, columns, np.concatenate([traced(a.data), b.data]), a.shape)


def times_dense(a: Entries, x: Array) -> Array:
    x = traced(x)
    _check_inner(a.shape, x.shape)
    data, columns = promote(traced(a.data)[:, None], x[:, None] if x.ndim == 1 else x)
    product = Traced(sparse_matmul(data, columns, pattern=a.pattern))
    return product[:, 0] if x.ndim == 1 else product


def times_sparse(a: Entries, b: Entries) -> Entries:
    """One term for each entry of `a` in a column k, with each entry of `b` in the row k."""
    _check_inner(a.shape, b.shape)
    b = b.compressed("csr")
    (rows, inner), (columns, starts) = a.pattern.places, b.pattern.arrays
    counts = np.diff(starts)[inner]
    left = np.repeat(np.arange(len(inner)), counts)
    right = np.arange(len(left)) + (starts[inner] - (np.cumsum(counts) - counts))[left]
    terms = a.picked(left) * b.picked(right)
    return Entries.at(rows[left], columns[right].astype(np.int64), terms, (a.shape[0], b.shape[1]))


def with_dense(combine: Callable[[Array, Array], Array], a: Entries, x: Array) -> Entries:
    """Multiply or divide each entry by the element of `x` in its place."""
    x = np.atleast_2d(traced(x))
    if x.ndim != 2 or any(size not in (1, own) for size, own in zip(x.shape, a.shape, strict=True)):
        fix = "The dense one must broadcast to the shape of the sparse one. For a product, write @."
        raise _mismatch("elementwise product", a.shape, x.shape, fix)
    pairs = zip(a.pattern.places, x.shape, strict=True)
    rows, columns = (places * (size != 1) for places, size in pairs)
    return Entries.at(*a.pattern.places, combine(traced(a.data), x[rows, columns]), a.shape)


def multiply(a: Entries, b: Entries) -> Entries:
    """The elementwise product, which has an entry where both have one."""
    if a.shape != b.shape:
        fix = "Give both the same shape, or make a single row or column dense with .toarray()."
        raise _mismatch("elementwise product", a.shape, b.shape, fix)
    a, b = a.compressed(), b.compressed()
    flat = [rows * a.shape[1] + columns for rows, columns in (a.pattern.places, b.pattern.places)]
    _, left, right = np.intersect1d(flat[0], flat[1], assume_unique=True, return_indices=True)
    rows, columns = a.pattern.places
    return Entries.at(rows[left], columns[left], a.picked(left) * b.picked(right), a.shape)
